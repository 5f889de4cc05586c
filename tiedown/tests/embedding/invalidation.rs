//! Frames of invalidated functions go to the runtime's handler.

use std::cell::{Cell, RefCell};
use std::sync::Barrier;

use tiedown::gc::{self, Invalidated, Results, Throw};
use tiedown::mir::builder::Call;
use tiedown::mir::{Conv, IntCond};
use tiedown::statepoint::{Polls, thunk};

use super::*;

static OLD: i64 = 1000;
static NEW: i64 = 2000;

thread_local! {
    static VICTIM: RefCell<Option<(Jit, Function)>> = const { RefCell::new(None) };
    static RETHROWS: Cell<bool> = const { Cell::new(false) };
    static HANDLER: Cell<gc::InvalidationHandler> = const { Cell::new(finish) };
}

fn move_the_object() {
    // SAFETY: the programs only read their one object.
    gc::walk(|stack| unsafe { stack.relocate(|_| &raw const NEW as usize) }).unwrap();
}

/// Gives the id, the outcome and the deopt values as one number, after a collection.
fn finish(invalidated: &Invalidated<'_>) -> std::result::Result<Results, Throw> {
    let outcome = invalidated.outcome().map_or_else(|throw| 100 * throw.selector as u64, |results| results.int(0));
    move_the_object();
    let number = |value: gc::Value| match value.ty {
        // SAFETY: it is the object.
        Type::REF => unsafe { *(value.bits as *const u64) },
        Type::F64 => f64::from_bits(value.bits as u64) as u64,
        _ => value.bits as u64,
    };
    let frame = invalidated.frame();
    let sum = frame.map().unwrap().id + outcome + frame.deopt_values().map(|value| number(value.unwrap())).sum::<u64>();
    if RETHROWS.get() { Err(Throw { exception: sum as usize, selector: 1 }) } else { Ok(Results::of_ints(&[sum])) }
}

fn invalidate_victim() {
    // SAFETY: the victims return one integer.
    VICTIM
        .with_borrow(|victim| victim.iter().for_each(|(jit, f)| unsafe { jit.invalidate(f, HANDLER.get()) }.unwrap()));
}

tiedown::runtime_function! {
    /// Returns 7 for 0, and otherwise throws.
    fn assign(selector: i64) -> Result<i64, Throw> {
        invalidate_victim();
        move_the_object();
        if selector == 0 { Ok(7) } else { Err(Throw { exception: 0, selector: selector as i32 }) }
    }
}

extern "C-unwind" fn foreign() {
    invalidate_victim();
    throw_foreign();
}

/// `@test` keeps values of its own across `@victim`, which makes `call` and must not get past it.
fn program(convention: &str, call: &str) -> String {
    let padding = ", i64 0".repeat(9);
    let unused: String = (0..9).map(|n| format!(", %p{n}: i64")).collect();
    format!(
        "function @relay(%x: i64) -> i64 conv(preserve_all) {{\n %r:i64 = call @assign(%x)\n ret %r\n}}
         function @victim(%o: ref, %x: i64{unused}) -> i64 conv({convention}) {{
         entry:
             %f:f64 = copy f64 30.0
             %g:f64 = sitofp %x
             %h = fadd %f, %g
             {call} deopt(%o, %h, i32 5) !id(40000) !invalidatable
             ret -1
         }}
         function @test(%x: i64) -> i64 {{
         entry:
             %o:ref = bitcast @old
             %own:i64 = load %o !volatile
             %r:i64, %e:ptr, %s:i32 = invoke @victim(%o, %x{padding}) to ok unwind pad !conv({convention})
         ok:
             %now:i64 = load %o
             %kept = sub %now, %own
             %sum = add %r, %kept
             ret %sum
         pad:
             %thrown:i64 = bitcast %e
             %negated = sub %own, %thrown
             ret %negated
         }}"
    )
}

fn outcome(level: OptLevel, text: &str, argument: i64) -> i64 {
    let jit = Jit::new().unwrap();
    for (name, address) in
        [("assign", assign as *const ()), ("foreign", foreign as _), ("old", (&raw const OLD).cast())]
    {
        jit.declare_host(name, address).unwrap();
    }
    let loaded = load(&jit, level, text).unwrap_or_else(|error| panic!("{error}\n{text}"));
    VICTIM.set(Some((jit.clone(), loaded.functions()[1].clone())));
    let result = call(&jit, loaded.find("test").unwrap(), argument);
    VICTIM.set(None);
    result
}

#[test]
fn a_frame_goes_to_the_handler_however_its_call_ends() {
    const STATE: i64 = 40_000 + 2000 + 30 + 5;
    for (level, convention) in TIERS.into_iter().flat_map(|level| ["c", "tail", "preserve_none"].map(|it| (level, it)))
    {
        let plain = program(convention, "%r:i64 = call @assign(%x)");
        let relayed = program(convention, "%r:i64 = call @relay(%x)").replace("!id", "!conv(preserve_all) !id");
        let invoke = |callee: &str| {
            program(convention, &format!("%r:i64, %e:ptr, %s:i32 = invoke {callee}(%x)"))
                .replace("!id(40000) !invalidatable", "to a unwind b !id(40000) !invalidatable\n a:\n ret -2\n b:")
        };
        for text in [plain, relayed, invoke("@assign")] {
            RETHROWS.set(false);
            assert_eq!([0, 3].map(|x| outcome(level, &text, x)), [STATE + 1007, STATE + 1303], "{level:?}\n{text}");
            RETHROWS.set(true);
            assert_eq!(outcome(level, &text, 0), 1000 - (STATE + 7), "{level:?}\n{text}");
        }
        RETHROWS.set(false);
        assert_eq!(outcome(level, &invoke("@foreign"), 0), STATE + 1100, "{level:?} {convention}");
    }
}

#[test]
fn inlining_loses_no_point_of_invalidation() {
    let program = |inner: &str, outer: &str| {
        format!(
            "function @inner(%x: i64) -> i64 inline(always) {{
                 %r:i64 = call @assign(%x) deopt(i64 20) !id(1) {inner}
                 ret 9
             }}
             function @test(%x: i64) -> i64 {{
                 %r:i64 = call @inner(%x) deopt(i64 300) !id(2) {outer}
                 ret %r
             }}"
        )
    };
    HANDLER.set(|invalidated| {
        let state = |frame: &gc::Frame<'_>| frame.deopt_values().map(|it| it.unwrap().bits as u64).sum::<u64>();
        Ok(Results::of_ints(&[invalidated.frames().iter().map(state).sum()]))
    });
    assert_eq!(outcome(OptLevel::O3, &program("!invalidatable", "!invalidatable"), 0), 320);
    assert_eq!(outcome(OptLevel::O3, &program("", "!invalidatable"), 0), 300);

    let module = parse(&program("!invalidatable", ""));
    assert!(checked(OptLevel::O3).compile_module(&module, Batch::default()).unwrap()[1].inlined.calls.is_empty());
}

#[test]
fn every_frame_of_every_thread_is_diverted() {
    static MEETING: Barrier = Barrier::new(4);
    extern "C-unwind" fn wait(_: i64) -> i64 {
        (0..2).for_each(|_| _ = MEETING.wait());
        0
    }
    in_each_tier(|jit, compiler| {
        let (f, wait) = (jit.declare_function("f").unwrap(), jit.declare_host("wait", wait as _).unwrap());
        let function = compiler.define(f, |b, x| {
            let (last, less) = (b.icmp(IntCond::Eq, x, 0), b.sub(x, 1));
            let callee = b.select(last, wait.into(), b.address_of(f));
            b.call_with(Call::new(callee, &unary(), &[less]).deopt(&[x]).invalidatable());
            b.constant(Type::I64, -1)
        });
        std::thread::scope(|threads| {
            let depths = [0, 10, 100].map(|depth| threads.spawn(move || call(jit, f, depth)));
            MEETING.wait();
            // SAFETY: it returns one integer.
            unsafe { jit.invalidate(&function, finish) }.unwrap();
            assert_eq!(jit.definition(f), None);
            MEETING.wait();
            assert_eq!(depths.map(|thread| thread.join().unwrap()), [0, 55, 5050]);
        });
    });
}

#[test]
fn a_frame_in_another_call_runs_on_to_one_that_can_be_invalidated() {
    // The branch leads to what follows the first marked call, which must not divert.
    let text = "function @unused() {\n ret\n}
    function @test(%x: i64) -> i64 {
    entry:
        %r:i64 = call @assign(i64 0)
        %never = icmp %x, 1, eq
        branch %never, skipped(9), join(1)
    skipped:
        call @labs(%x) !id(100) !invalidatable
        jump join
    join:
        %a:i64 = call @labs(%r) !id(200) !invalidatable
        ret -1
    }";
    assert_eq!(TIERS.map(|level| outcome(level, text, 0)), [207; 2]);
    assert_eq!(TIERS.map(|level| outcome(level, text, 1)), [101; 2]);
}

#[test]
fn direct_callers_of_a_final_function_reach_its_next_definition() {
    in_each_tier(|jit, compiler| {
        let (f, labs) = (jit.declare_function("f").unwrap(), jit.declare_import("labs").unwrap());
        jit.make_final(f).unwrap();
        let old = compiler.define(f, |b, x| b.call_with(Call::new(labs, &unary(), &[x]).invalidatable()).value());
        let (caller, plain) = compiler.add(|b, x| b.call(f, &unary(), &[x]).value());
        assert_eq!(call(jit, caller, -4), 4);
        // SAFETY: they return one integer.
        unsafe {
            jit.invalidate(&old, finish).unwrap();
            jit.make_final(caller).unwrap();
            assert_fails(jit.invalidate(&plain, finish), "is called directly");
            assert_fails(Jit::new().unwrap().invalidate(&old, finish), "another JIT's");
        }
        compiler.define(f, |b, x| b.mul(x, 10));
        assert_eq!(call(jit, caller, -4), -40);
    });
}

#[test]
fn a_placed_poll_carries_its_id_and_state() {
    static FLAG: std::sync::atomic::AtomicI32 = std::sync::atomic::AtomicI32::new(0);
    extern "C-unwind" fn stop() {
        invalidate_victim();
    }
    for level in TIERS {
        let (jit, mut pipeline) = (Jit::new().unwrap(), checked(level));
        let (flag, poll) = (jit.declare_host("flag", FLAG.as_ptr().cast()).unwrap(), jit.declare_anonymous().unwrap());
        let signature = Signature::default().with_conv(Conv::PreserveAll);
        pipeline.place_polls(Polls { conv: signature.conv, ..Polls::new(flag, poll) }).unwrap();
        let (mut compiler, stop) = (Compiler::new(&jit, &pipeline), jit.declare_host("stop", stop as _).unwrap());
        jit.define(&mut compiler.cx, &thunk("poll", poll, signature.clone(), stop, Type::I64)).unwrap();
        // Counts up for ever, and asks for a poll on reaching its argument.
        let (f, function) = compiler.add(|b, x| {
            let (count, head, end) = (b.variable(Type::I64), b.block(), b.block());
            b.set(count, 0);
            b.jump(head);
            b.switch_to(head);
            let now = b.get(count);
            b.call_with(Call::new(poll, &signature, &[]).deopt(&[now]).id(5000).invalidatable().poll());
            let next = b.add(now, 1);
            let (reached, lost) = (b.icmp(IntCond::Eq, next, x), b.icmp(IntCond::Sgt, next, 1000));
            let asked = b.zext(Type::I32, reached);
            b.atomic_store(asked, flag.into(), tiedown::mir::Ordering::Relaxed);
            b.set(count, next);
            b.branch(lost, end, head);
            b.switch_to(end);
            b.constant(Type::I64, -1)
        });
        let ids: Vec<_> = function.stack_maps().table().unwrap().maps().map(|map| map.id).collect();
        assert_eq!(ids.iter().filter(|&&id| id == 0).count(), 1, "only the entry needs a poll of the pass's own");
        FLAG.store(0, std::sync::atomic::Ordering::Relaxed);
        fn state(invalidated: &Invalidated<'_>) -> std::result::Result<Results, Throw> {
            let frame = invalidated.frame();
            Ok(Results::of_ints(&[frame.map().unwrap().id + frame.deopt_value(0).unwrap().bits as u64]))
        }
        HANDLER.set(state);
        VICTIM.set(Some((jit.clone(), function)));
        assert_eq!(call(&jit, f, 42), 5042);
        VICTIM.set(None);
    }
}

#[test]
fn a_call_that_can_be_invalidated_adds_at_most_a_no_op() {
    let text = "function @f(%o: ref, %n: i64) -> i64 {
    entry:
        jump head
    head:
        %i = phi [%n, entry], [%next, head]
        %r:i64 = call @g(%i) deopt(%o, %i) MARK
        %next = sub %i, %r
        %again = icmp %next, 0, sgt
        branch %again, head, end
    end:
        ret %next
    }";
    for level in TIERS {
        let [plain, marked] = ["", "!invalidatable"].map(|mark| {
            Context::new(&checked(level)).compile(&parse(&text.replace("MARK", mark)).functions[0]).unwrap().clone()
        });
        // AArch64 can replace only a `nop` while it runs. There is one at the entry too.
        assert_eq!(marked.code.bytes.len(), plain.code.bytes.len() + by_processor(0, 8));
        assert!(by_processor(plain.code.bytes == marked.code.bytes, true));
        assert_eq!((plain.invalidation_points.len(), marked.invalidation_points.len()), (0, 1));
    }
}

/// Installs a function, patches a constant in it, and invalidates it from within, again and again.
fn memory_stays_flat(cycles: usize) {
    let jit = Jit::new().unwrap();
    let (f, assign) = (jit.declare_function("f").unwrap(), jit.declare_host("assign", assign as _).unwrap());
    let mut b = Builder::new(Type::I64);
    b.start("f", f, &unary());
    let state = [b.patchable_const(Type::REF, 1), b.patchable_const(Type::I64, 2)];
    b.call_with(Call::new(assign, &unary(), &[b.param(0)]).deopt(&state).invalidatable());
    b.unreachable();
    let compiled = Context::new(&checked(OptLevel::O2)).compile(b.finish().unwrap()).unwrap().clone();
    let mut before = 0;
    for cycle in 0..cycles {
        let function = jit.install_with("f", &compiled, &[(1, &raw const OLD as u64)]).unwrap();
        assert!(jit.set_constant(&function, 2, cycle as u64).unwrap());
        VICTIM.set(Some((jit.clone(), function)));
        assert_eq!(call(&jit, f, 0), 2007 + cycle as i64);
        before = if cycle == 2000 { held_bytes() } else { before };
    }
    assert!(held_bytes() < before + (256 << 10) && jit.code_bytes() < 1024);
    VICTIM.set(None);
}

#[test]
fn patching_and_invalidating_hold_memory_flat() {
    alone(|_| {}, || memory_stays_flat(repeats(10_000).max(4000) as usize));
}

#[test]
#[ignore = "slow"]
fn a_million_cycles_of_patching_and_invalidating_hold_memory_flat() {
    alone(|_| {}, || memory_stays_flat(1_000_000));
}
