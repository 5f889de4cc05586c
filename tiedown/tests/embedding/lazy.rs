//! Functions that are defined when they are called, and calls that find no definition.

use std::os::unix::process::ExitStatusExt;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Barrier, Mutex};

use tiedown::gc;
use tiedown::mir::Conv;
use tiedown::mir::builder::Call;

use super::*;

const CONVENTIONS: [Conv; 4] = [Conv::C, Conv::Tail, Conv::PreserveAll, Conv::PreserveNone];

#[test]
fn a_lazy_function_is_defined_once_and_gets_every_argument() {
    for conv in CONVENTIONS {
        let (jit, definitions) = (Jit::new().unwrap(), Arc::new(AtomicUsize::new(0)));
        let types = [[Type::I64; 14], [Type::F64; 14]].concat();
        let signature = Signature::new(&types, &[Type::I64]).with_conv(conv);
        let (count, own) = (definitions.clone(), signature.clone());
        let lazy = jit.declare_lazy("lazy", move |jit, symbol| {
            count.fetch_add(1, SeqCst);
            let mut b = Builder::new(Type::I64);
            b.start("lazy", symbol, &own);
            let hash = (0..28).fold(b.constant(Type::I64, 0), |hash, index| {
                let (param, tripled) = (b.param(index), b.mul(hash, 3));
                let number = if index < 14 { param } else { b.fptosi(Type::I64, param) };
                b.add(tripled, number)
            });
            b.ret(&[hash]);
            jit.define(&mut Context::new(&checked(OptLevel::O2)), b.finish()?).map(drop)
        });
        let lazy = lazy.unwrap();
        let (caller, _) = Compiler::new(&jit, &checked(OptLevel::O2)).add(|b, _| {
            let arguments: Vec<_> = types.iter().zip(1..).map(|(&ty, n)| b.constant(ty, n)).collect();
            b.call(lazy, &signature, &arguments).value()
        });
        let expected = (1..=28).fold(0, |hash, n| hash * 3 + n);
        std::thread::scope(|threads| {
            (0..4).for_each(|_| drop(threads.spawn(|| assert_eq!(call(&jit, caller, 0), expected))));
        });
        assert_eq!(definitions.load(SeqCst), 1);
        jit.free(lazy).unwrap();
        assert_eq!((call(&jit, caller, 0), definitions.load(SeqCst)), (expected, 2));
    }
}

#[test]
fn a_lazy_definer_that_fails_makes_the_call_panic() {
    let jit = Jit::new().unwrap();
    let failing = jit.declare_lazy("failing", |_, _| Err(tiedown::Error::new("no source"))).unwrap();
    let idle = jit.declare_lazy("idle", |_, _| Ok(())).unwrap();
    assert_eq!(panic_of(|| call(&jit, failing, 0)), "no source");
    assert_eq!(panic_of(|| call(&jit, idle, 0)), "@idle was called, but it is not defined");
}

/// Waits for other threads, and fails rather than hang.
fn wait_until(is_so: impl Fn() -> bool) {
    let pause = std::time::Duration::from_millis(1);
    let mut tries = (0..60_000).inspect(|_| std::thread::sleep(pause));
    assert!(tries.any(|_| is_so()), "the other threads never came");
}

/// Objects of one word, which each collection moves to the next space.
struct Heap([[AtomicUsize; 64]; 3], AtomicUsize);

impl Heap {
    /// The object at each index holds that index.
    fn new() -> Arc<Heap> {
        let space = |space| std::array::from_fn(|index| AtomicUsize::new(if space == 0 { index } else { 1 << 40 }));
        Arc::new(Heap(std::array::from_fn(space), AtomicUsize::new(0)))
    }

    fn object(&self, index: usize) -> usize {
        self.0[0][index].as_ptr() as usize
    }

    fn collect(&self, stacks: &[&gc::Stack<'_>]) -> Result<()> {
        let (from, to) = (&self.0[self.1.load(SeqCst)], &self.0[self.1.load(SeqCst) + 1]);
        let forward = |object: usize| {
            assert!(from.as_ptr_range().contains(&(object as _)), "{object:#x} is no object, or has moved already");
            object + size_of_val(from)
        };
        // SAFETY: the objects are about to move that far.
        stacks.iter().try_for_each(|stack| unsafe { stack.relocate(forward) })?;
        from.iter().zip(to).for_each(|(old, new)| new.store(old.swap(1 << 40, SeqCst), SeqCst));
        self.1.fetch_add(1, SeqCst);
        Ok(())
    }
}

/// References in registers and on the stack, among values that a collector must not see.
fn mixed(conv: Conv) -> Signature {
    let group = [Type::REF, Type::I64, Type::I128, Type::F64, Type::REF];
    Signature::new(&group.repeat(4), &[Type::I64]).with_conv(conv)
}

/// Defines the sum of the objects that are passed.
fn define_sum(jit: &Jit, symbol: Symbol, signature: &Signature) -> Result<()> {
    let mut b = Builder::new(Type::I64);
    b.start("sum", symbol, signature);
    let references = (0..signature.params.len()).filter(|&index| signature.params[index].ty == Type::REF);
    let sum = references.fold(b.constant(Type::I64, 0), |sum, index| {
        let word = b.load(Type::I64, b.param(index), 0);
        b.add(sum, word)
    });
    b.ret(&[sum]);
    jit.define(&mut Context::new(&checked(OptLevel::O0)), b.finish()?).map(drop)
}

/// Passes its object as every reference, and then adds 100 times what it holds.
fn define_caller(jit: &Jit, level: OptLevel, callee: Value, signature: &Signature) -> Symbol {
    let (symbol, mut b) = (jit.declare_anonymous().unwrap(), Builder::new(Type::I64));
    b.start("caller", symbol, &Signature::new(&[Type::REF], &[Type::I64]));
    let argument = |ty| if ty == Type::REF { b.param(0) } else { b.constant(ty, 5) };
    let arguments: Vec<_> = signature.params.iter().map(|param| argument(param.ty)).collect();
    let (sum, word) = (b.call(callee, signature, &arguments).value(), b.load(Type::I64, b.param(0), 0));
    let scaled = b.mul(word, 100);
    let result = b.add(sum, scaled);
    b.ret(&[result]);
    jit.define(&mut Context::new(&checked(level)), b.finish().unwrap()).unwrap();
    symbol
}

#[test]
pub fn a_collection_in_a_callback_updates_every_waiting_thread() {
    const THREADS: usize = 4;
    for (level, conv) in TIERS.into_iter().flat_map(|level| CONVENTIONS.map(|conv| (level, conv))) {
        let (jit, heap) = (Jit::new().unwrap(), Heap::new());
        let (own, mut tries) = (heap.clone(), 0);
        let lazy = jit.declare_lazy("lazy", move |jit, symbol| {
            // Each thread has its caller's frame, and one for the arguments.
            wait_until(|| gc::walk(|stack| stack.frames().count()) == 2 * (THREADS - tries));
            gc::walk(|stack| own.collect(&[stack]))?;
            tries += 1;
            // The first thread fails, and the others go on waiting for the second.
            if tries == 1 { std::panic::resume_unwind(Box::new(())) } else { define_sum(jit, symbol, &mixed(conv)) }
        });
        let caller = define_caller(&jit, level, lazy.unwrap().into(), &mixed(conv));
        let (jit, heap) = (&jit, &heap);
        std::thread::scope(|threads| {
            let spawn = |n| threads.spawn(move || call(jit, caller, heap.object(n) as i64) - 108 * n as i64);
            let errors = [1, 2, 3, THREADS].map(spawn).into_iter().filter_map(|thread| thread.join().ok());
            assert_eq!(errors.collect::<Vec<_>>(), [0; THREADS - 1], "{level:?} {conv}");
        });
    }
}

#[test]
fn a_runtime_can_park_the_threads_that_wait() {
    let (jit, heap, parked) = (Jit::new().unwrap(), Heap::new(), Arc::new(Mutex::new(Vec::new())));
    let (own, stacks) = (heap.clone(), parked.clone());
    jit.around_lazy_waits(move |wait| {
        gc::walk(|stack| {
            let address = &raw const *stack as usize;
            parked.lock().unwrap().push(address);
            wait();
            parked.lock().unwrap().retain(|&other| other != address);
        })
    });
    let lazy = jit.declare_lazy("lazy", move |jit, symbol| {
        wait_until(|| !stacks.lock().unwrap().is_empty());
        // SAFETY: that thread is in its walk until this callback returns.
        let other = unsafe { &*(stacks.lock().unwrap()[0] as *const gc::Stack<'_>) };
        gc::walk(|stack| own.collect(&[stack, other]))?;
        define_sum(jit, symbol, &mixed(Conv::C))
    });
    let caller = define_caller(&jit, OptLevel::O2, lazy.unwrap().into(), &mixed(Conv::C));
    std::thread::scope(|threads| {
        let other = threads.spawn(|| call(&jit, caller, heap.object(2) as i64));
        assert_eq!([call(&jit, caller, heap.object(1) as i64), other.join().unwrap()], [108, 216]);
    });
}

#[test]
fn the_arguments_are_an_error_until_something_gives_the_signature() {
    #[derive(Clone, Copy, PartialEq)]
    enum Known {
        Never,
        Declared,
        DefinedFirst,
    }
    for known in [Known::Never, Known::Declared, Known::DefinedFirst] {
        let (jit, heap, signature) = (Jit::new().unwrap(), Heap::new(), Signature::new(&[Type::REF], &[Type::I64]));
        let (own, shape) = (heap.clone(), signature.clone());
        let lazy = jit.declare_lazy("lazy", move |jit, symbol| {
            (known == Known::DefinedFirst).then(|| define_sum(jit, symbol, &shape)).transpose()?;
            gc::walk(|stack| own.collect(&[stack]))?;
            define_sum(jit, symbol, &shape)
        });
        let (lazy, object) = (lazy.unwrap(), heap.object(42) as i64);
        if known == Known::Declared {
            jit.declare_signature(&mut Context::new(&checked(OptLevel::O0)), lazy, &signature).unwrap();
        }
        match known {
            Known::Never => assert!(panic_of(|| call(&jit, lazy, object)).contains("with `declare_signature`")),
            _ => assert_eq!(call(&jit, lazy, object), 42),
        }
    }
}

#[test]
fn the_arguments_of_a_tail_call_are_updated() {
    let (jit, heap, signature) = (Jit::new().unwrap(), Heap::new(), mixed(Conv::Tail));
    let own = heap.clone();
    let lazy = jit.declare_lazy("lazy", move |jit, symbol| {
        gc::walk(|stack| own.collect(&[stack])).and_then(|()| define_sum(jit, symbol, &mixed(Conv::Tail)))
    });
    let (middle, short) = (jit.declare_anonymous().unwrap(), Signature::new(&[Type::I64, Type::REF], &[Type::I64]));
    let short = short.with_conv(Conv::Tail);
    let body = |b: &mut Builder| {
        let argument = |ty| if ty == Type::REF { b.param(1) } else { b.constant(ty, 5) };
        let (arguments, next): (Vec<_>, _) =
            (signature.params.iter().map(|param| argument(param.ty)).collect(), b.block());
        b.tail_call(Call::new(lazy.unwrap(), &signature, &arguments));
        b.switch_to(next);
    };
    define_with(&jit, middle, &short, body).unwrap();
    assert_eq!(call(&jit, define_caller(&jit, OptLevel::O2, middle.into(), &short), heap.object(3) as i64), 324);
}

#[test]
fn a_call_waits_for_the_data_that_a_callback_defines_last() {
    let jit = Jit::new().unwrap();
    let data = jit.declare_data("data", std::alloc::Layout::new::<i64>(), tiedown::Storage::Constant).unwrap();
    let (started, other) = std::sync::mpsc::channel();
    let lazy = jit.declare_lazy("lazy", move |jit, own| {
        let mut b = Builder::new(Type::I64);
        b.start("lazy", own, &Signature::new(&[Type::REF], &[Type::I64]));
        let word = b.load(Type::I64, data.into(), 0);
        b.ret(&[word]);
        jit.define(&mut Context::new(&checked(OptLevel::O0)), b.finish()?)?;
        let clone = jit.clone();
        let thread = std::thread::spawn(move || call(&clone, own, 0));
        wait_until(|| gc::walk(|stack| stack.frames().count()) == 2 || thread.is_finished());
        started.send(thread).unwrap();
        jit.define_data(data, &[42], &[])
    });
    assert_eq!([call(&jit, lazy.unwrap(), 0), other.recv().unwrap().join().unwrap()], [42; 2]);
}

#[test]
fn a_callback_that_would_wait_for_itself_is_an_error() {
    let jit = Jit::new().unwrap();
    let selfish = jit.declare_lazy("selfish", |jit, own| Ok(_ = call(jit, own, 0))).unwrap();
    for _ in 0..2 {
        assert_eq!(panic_of(|| call(&jit, selfish, 0)), "@selfish cannot be defined: its own lazy callback called it");
    }

    let meeting = Arc::new(Barrier::new(2));
    let [ping, pong] = [("ping", "pong"), ("pong", "ping")].map(|(name, other)| {
        let mut meeting = Some(meeting.clone());
        let callback = move |jit: &Jit, own| {
            if let Some(meeting) = meeting.take() {
                meeting.wait();
                call(jit, jit.find(other).unwrap(), 0);
            }
            define_with(jit, own, &unary(), |_| {}).map(drop)
        };
        jit.declare_lazy(name, callback).unwrap()
    });
    let jit = &jit;
    let ends =
        std::thread::scope(|threads| [ping, pong].map(|f| threads.spawn(move || call(jit, f, 0))).map(|t| t.join()));
    let failures: Vec<_> = ends.into_iter().filter_map(|end| end.err()?.downcast::<String>().ok()).collect();
    assert!(failures.len() == 1 && failures[0].contains("on another thread, waits for"), "{failures:?}");
}

const UNDEFINED: &str = "@freed was called, but it is not defined";

/// Calls a function that has been freed, through a pointer that cannot unwind.
fn aborts(cause: &str, enter: impl FnOnce(&Jit, Symbol) -> Symbol) {
    let output = in_own_process(
        |_| {},
        || {
            let jit = Jit::new().unwrap();
            let freed = define_with(&jit, jit.declare_function("freed").unwrap(), &unary(), |_| {}).unwrap().symbol();
            let (entry, scope) = (enter(&jit, freed), jit.enter());
            // SAFETY: that is its type.
            let entry = unsafe { scope.get::<extern "C" fn(i64) -> i64>(entry) }.unwrap();
            jit.free(freed).unwrap();
            _ = std::panic::catch_unwind(|| entry(0));
        },
    );
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(message.starts_with(cause) && message.contains("a pointer that cannot unwind\n"), "{message}");
    assert_eq!(output.status.signal(), Some(libc::SIGABRT));
}

#[test]
fn nothing_unwinds_through_a_plain_pointer_to_the_function() {
    aborts(UNDEFINED, |_, freed| freed);
}

#[test]
fn nothing_unwinds_through_a_plain_pointer_to_a_caller() {
    aborts(UNDEFINED, |jit, freed| {
        Compiler::new(jit, &checked(OptLevel::O2)).add(|b, x| b.call(freed, &unary(), &[x]).value()).0
    });
}

#[test]
fn nothing_unwinds_through_a_plain_pointer_to_a_tail_caller() {
    let text = "function @f(%x: i64) -> i64 {\n tail_call @freed(%x)\n}";
    aborts(UNDEFINED, |jit, _| load(jit, OptLevel::O2, text).unwrap().find("f").unwrap());
}

#[test]
fn a_callbacks_panic_does_not_unwind_through_a_plain_pointer() {
    aborts("a lazy callback panicked", |jit, _| {
        jit.declare_lazy("freed", |_, _| std::panic::resume_unwind(Box::new(()))).unwrap()
    });
}

#[test]
fn a_plain_pointer_to_another_function_leaves_the_panic() {
    in_each_tier(|jit, compiler| {
        let (missing, scope) = (jit.declare_function("missing").unwrap(), jit.enter());
        let [(other, _), (caller, _)] =
            [compiler.add(|_, x| x), compiler.add(|b, x| b.call(missing, &unary(), &[x]).value())];
        // SAFETY: that is their type.
        unsafe {
            (
                scope.get::<extern "C" fn(i64) -> i64>(other).unwrap(),
                jit.enter().get::<extern "C" fn(i64) -> i64>(caller).is_ok(),
            )
        };
        assert_eq!(panic_of(|| call(jit, caller, 0)), "@missing was called, but it is not defined");
    });
}
