//! Declaring, defining, replacing and freeing.

use std::sync::mpsc;

use tiedown::JitOptions;
use tiedown::mir::IntCond;

use super::*;

#[test]
fn functions_call_each_other_before_they_are_defined() {
    in_each_tier(|jit, compiler| {
        let [even, odd] = ["even", "odd"].map(|name| jit.declare_function(name).unwrap());
        for (symbol, other, at_zero) in [(even, odd, 1), (odd, even, 0)] {
            compiler.define(symbol, |b, n| {
                let (done, more, zero) = (b.block(), b.block(), b.icmp(IntCond::Eq, n, 0));
                b.branch(zero, done, more);
                b.switch_to(done);
                b.ret(&[b.constant(Type::I64, at_zero)]);
                b.switch_to(more);
                let less = b.sub(n, 1);
                b.call(other, &unary(), &[less]).value()
            });
        }
        assert_eq!([call(jit, even, 100), call(jit, even, 101)], [1, 0]);
        assert_eq!((jit.find("odd"), jit.declare_function("odd")), (Some(odd), Ok(odd)));
    });
}

#[test]
fn every_caller_and_pointer_reaches_a_replacement() {
    in_each_tier(|jit, compiler| {
        let (inner, _) = compiler.add(|b, x| b.add(x, 1));
        let (outer, _) = compiler.add(|b, x| b.call(inner, &unary(), &[x]).value());
        let (address_of, _) = compiler.add(|b, _| b.bitcast(Type::I64, inner.into()));
        let scope = jit.enter();
        // SAFETY: that is its type.
        let pointer = unsafe { scope.get::<Unary>(inner) }.unwrap();
        let new = compiler.define(inner, |b, x| b.add(x, 2));
        assert_eq!([call(jit, outer, 10), pointer(10)], [12, 12]);
        assert_eq!(call(jit, address_of, 0), jit.address(inner).unwrap() as i64);
        assert_eq!(jit.definition(inner), Some(new));
    });
}

#[test]
fn a_failed_definition_leaves_the_old_one() {
    in_each_tier(|jit, compiler| {
        let (f, _) = compiler.add(|b, x| b.add(x, 1));
        let stranger = Symbol::new(9999, tiedown::mir::Reach::Far);
        let before = jit.code_bytes();
        assert_fails(compiler.try_define(f, |b, x| b.call(stranger, &unary(), &[x]).value()), "not declared");
        assert_fails(compiler.try_define(f, |b, x| b.fadd(x, x)), "fadd");
        assert_eq!((call(jit, f, 1), jit.code_bytes()), (2, before));
    });
}

#[test]
fn calling_what_is_not_defined_panics() {
    in_each_tier(|jit, compiler| {
        let missing = jit.declare_function("missing").unwrap();
        let (caller, _) = compiler.add(|b, x| b.call(missing, &unary(), &[x]).value());
        assert_eq!(panic_of(|| call(jit, caller, 0)), "@missing was called, but it is not defined");
        // SAFETY: it gives no pointer.
        assert_fails(unsafe { jit.enter().get::<Unary>(missing).map(drop) }, "@missing is not defined");

        // The old caller must not reach a later function.
        jit.forget(missing).unwrap();
        compiler.add(|_, x| x);
        assert_eq!(jit.find("missing"), None);
        assert_eq!(panic_of(|| call(jit, caller, 0)), "a function was called after it was forgotten");
    });
}

#[test]
fn names_cannot_be_taken_twice() {
    let jit = Jit::new().unwrap();
    let host = jit.declare_host("f", std::ptr::null()).unwrap();
    assert_fails(jit.declare_host("f", std::ptr::null()), "@f is already declared");
    assert_fails(jit.declare_function("f"), "@f was not declared as a function that the JIT defines");
    assert_fails(jit.free(host), "@f was not declared as a function");
    assert_fails(jit.declare_import("no_such_routine"), "no library of this process has @no_such_routine");
}

/// Whether one of many short-lived functions comes to be at `start`.
fn is_reused(compiler: &mut Compiler, start: usize) -> bool {
    let f = compiler.jit.declare_anonymous().unwrap();
    (0..1000).any(|n| compiler.define(f, |b, x| b.add(x, n)).start() == start)
}

#[test]
fn code_that_is_freed_while_it_runs_keeps_its_memory_until_the_scope_closes() {
    type Meeting = (mpsc::Sender<()>, mpsc::Receiver<()>);
    extern "C" fn wait((arrived, resume): &Meeting) -> i64 {
        arrived.send(()).unwrap();
        resume.recv().unwrap();
        40
    }
    in_each_tier(|jit, compiler| {
        let wait = jit.declare_host("wait", wait as *const ()).unwrap();
        let (f, function) = compiler.add(|b, x| {
            let waited = b.call(wait, &unary(), &[x]).value();
            b.add(waited, 2)
        });
        let start = function.start();
        drop(function);
        let ((arrived, arrivals), (resume, resumes)) = (mpsc::channel(), mpsc::channel());
        std::thread::scope(|threads| {
            let running = threads.spawn(move || call(jit, f, &(arrived, resumes) as *const Meeting as i64));
            arrivals.recv().unwrap();
            jit.free(f).unwrap();
            assert!(!is_reused(compiler, start) && Function::at(start).is_some());
            resume.send(()).unwrap();
            assert_eq!(running.join().unwrap(), 42);
        });
        assert!(Function::at(start).is_none() && is_reused(compiler, start));
    });
}

#[test]
fn a_runtime_that_knows_its_stacks_reclaims_within_a_scope() {
    in_each_tier(|jit, compiler| {
        let _scope = jit.enter();
        let [(busy, kept), (idle, gone)] = [1, 2].map(|n| compiler.add(|b, x| b.add(x, n)));
        let (kept_start, gone_size, before) = (kept.start(), gone.size(), jit.code_bytes());
        drop((kept, gone));
        [busy, idle].into_iter().for_each(|symbol| jit.free(symbol).unwrap());
        assert_eq!(jit.code_bytes(), before);
        // SAFETY: nothing is running.
        unsafe { jit.reclaim(|f| f.start() == kept_start) };
        assert_eq!(before - jit.code_bytes(), gone_size.next_multiple_of(64));
        assert_eq!(Function::at(kept_start).map(|f| f.symbol()), Some(busy));
    });
}

#[test]
fn running_out_of_code_memory_is_an_error_and_freeing_cures_it() {
    let jit = Jit::with_options(JitOptions { code_bytes: 64 << 10, ..JitOptions::default() }).unwrap();
    let (mut compiler, mut defined) = (Compiler::new(&jit, &Pipeline::host(OptLevel::O0)), Vec::new());
    let error = loop {
        let n = defined.len() as i64;
        match jit.declare_anonymous().and_then(|f| compiler.try_define(f, |b, x| b.add(x, n))) {
            Ok(function) => defined.push(function.symbol()),
            Err(error) => break error,
        }
    };
    assert!(error.to_string().contains("out of code memory"), "{error}");
    // A slot and a stub take 96 bytes, so no function has a page of its own.
    assert!(defined.len() > 600, "{}", defined.len());
    for (&f, n) in defined.iter().zip(0..) {
        assert_eq!(call(&jit, f, 7), 7 + n);
        jit.forget(f).unwrap();
    }
    // The same pages now serve a size that they never held.
    let (large, function) = compiler.add(|b, x| (0..800).fold(x, |hash, n| b.xor(hash, n << 40)));
    assert!(function.size() > 4096);
    assert_eq!(call(&jit, large, 0), (0..800).fold(0, |hash, n| hash ^ n << 40));
}

#[test]
fn no_mapping_is_writable_and_executable_and_host_symbols_may_be_far() {
    extern "C" fn double(x: i64) -> i64 {
        2 * x
    }
    static FAR: i64 = 5;
    in_each_tier(|jit, compiler| {
        let double = jit.declare_host("double", double as *const ()).unwrap();
        let far = jit.declare_host("far", (&raw const FAR).cast()).unwrap();
        let labs = jit.declare_import("labs").unwrap();
        let (f, function) = compiler.add(|b, x| {
            let (size, offset) = (b.call(labs, &unary(), &[x]).value(), b.load(Type::I64, far.into(), 0));
            let doubled = b.call(double, &unary(), &[size]).value();
            b.add(doubled, offset)
        });
        assert!(function.start().abs_diff(&raw const FAR as usize) > 1 << 32);
        assert_eq!(call(jit, f, -20), 45);
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        assert!(maps.contains("r-xs") && !maps.contains(" rwx"), "{maps}");
    });
}
