//! Panics and backtraces across JIT frames.

use std::ffi::{c_int, c_void};

use tiedown::mir::builder::Call;

use super::*;

extern "C-unwind" fn fail(x: i64) -> i64 {
    std::panic::resume_unwind(Box::new(format!("failed with {x}")))
}

/// Calls `callee` with `live` values kept across the call, so that frames differ in size and in what they save.
fn crowded(b: &mut Builder, x: Value, callee: Symbol, live: i64) -> Value {
    let values: Vec<_> = (0..live).map(|n| b.mul(x, 1000 + n)).collect();
    let next = b.add(x, 1);
    let result = b.call(callee, &unary(), &[next]).value();
    values.into_iter().fold(result, |sum, value| b.xor(sum, value))
}

#[test]
pub fn a_panic_crosses_frames_of_every_size_also_in_reused_slots() {
    in_each_tier(|jit, compiler| {
        let fail = jit.declare_host("fail", fail as *const ()).unwrap();
        let symbols: Vec<_> = (0..30).map(|_| jit.declare_anonymous().unwrap()).collect();
        for round in 0..3 {
            let outer = symbols.iter().zip(0..).fold(fail, |callee, (&symbol, n)| {
                compiler.define(symbol, |b, x| crowded(b, x, callee, (n * 7 + round * 11) % 40));
                symbol
            });
            assert_eq!(panic_of(|| call(jit, outer, round)), format!("failed with {}", round + 30));
        }
    });
}

#[test]
pub fn unwinding_restores_the_registers_of_a_jit_caller() {
    extern "C" fn shield(callee: i64) -> i64 {
        // SAFETY: the test passes such a function.
        let callee = unsafe { std::mem::transmute::<i64, Unary>(callee) };
        panic_of(|| callee(0)).len() as i64
    }
    in_each_tier(|jit, compiler| {
        let [fail, shield] = [("fail", fail as *const ()), ("shield", shield as *const ())]
            .map(|(name, address)| jit.declare_host(name, address).unwrap());
        let (inner, _) = compiler.add(|b, x| crowded(b, x, fail, 12));
        let (outer, _) = compiler.add(|b, x| crowded(b, x, shield, 12));
        let x = jit.address(inner).unwrap() as i64 - 1;
        assert_eq!(call(jit, outer, x), (0..12).fold("failed with 1".len() as i64, |sum, n| sum ^ (x * (1000 + n))));
    });
}

#[test]
fn a_panic_passes_a_pad_that_has_no_personality() {
    in_each_tier(|jit, compiler| {
        let fail = jit.declare_host("fail", fail as *const ()).unwrap();
        let (f, _) = compiler.add(|b, x| {
            let (next, pad) = (b.block(), b.block());
            b.invoke(Call::new(fail, &unary(), &[x]), next, pad);
            b.switch_to(pad);
            b.ret(&[x]);
            b.switch_to(next);
            x
        });
        assert_eq!(panic_of(|| call(jit, f, 3)), "failed with 3");
    });
}

#[test]
fn a_backtrace_finds_each_jit_frame_and_the_frames_beyond() {
    unsafe extern "C" {
        fn backtrace(addresses: *mut *mut c_void, capacity: c_int) -> c_int;
    }
    extern "C" fn record(out: &mut (Vec<Symbol>, String)) -> i64 {
        let mut addresses = [std::ptr::null_mut(); 16];
        // SAFETY: that is its capacity.
        let count = unsafe { backtrace(addresses.as_mut_ptr(), 16) } as usize;
        out.0 = addresses[..count].iter().filter_map(|&pc| Function::at(pc as usize - 1)).map(|f| f.symbol()).collect();
        out.1 = std::backtrace::Backtrace::force_capture().to_string();
        0
    }
    in_each_tier(|jit, compiler| {
        let record = jit.declare_host("record", record as *const ()).unwrap();
        let (inner, _) = compiler.add(|b, x| crowded(b, x, record, 9));
        let (outer, _) = compiler.add(|b, x| crowded(b, x, inner, 2));
        let mut found = (Vec::<Symbol>::new(), String::new());
        call(jit, outer, &raw mut found as i64 - 2);
        assert_eq!(found.0, [inner, outer]);
        assert!(found.1.contains("test::run_test"), "{}", found.1);
    });
}
