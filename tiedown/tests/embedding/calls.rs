//! The kinds of call that the builder offers, run.

use tiedown::mir::builder::Call;
use tiedown::mir::{Conv, IntCond, Param, Passing};

use super::*;

#[test]
fn tail_calls_with_stack_arguments_take_no_stack() {
    for conv in [Conv::Tail, Conv::PreserveNone] {
        in_each_tier(|jit, compiler| {
            let signature = |count| Signature::new(&vec![Type::I64; count], &[Type::I64]).with_conv(conv);
            let (few, many) = ((jit.declare_anonymous().unwrap(), 2), (jit.declare_anonymous().unwrap(), 21));
            for ((symbol, count), (other, other_count)) in [(few, many), (many, few)] {
                let b = &mut compiler.builder;
                b.start("step", symbol, &signature(count));
                let (left, sum, done, more) = (b.param(0), b.param(count - 1), b.block(), b.block());
                let finished = b.icmp(IntCond::Eq, left, 0);
                b.branch(finished, done, more);
                b.switch_to(done);
                b.ret(&[sum]);
                b.switch_to(more);
                let mut arguments = vec![b.sub(left, 1); other_count];
                arguments[other_count - 1] = b.add(sum, left);
                b.tail_call(Call::new(other, &signature(other_count), &arguments));
                jit.define(&mut compiler.cx, b.finish().unwrap()).unwrap();
            }
            let (f, _) = compiler.add(|b, n| b.call(few.0, &signature(2), &[n, b.constant(Type::I64, 0)]).value());
            assert_eq!(call(jit, f, 3_000_001), 3_000_001 * 3_000_002 / 2);
        });
    }
}

#[test]
fn a_function_gives_more_results_than_there_are_registers() {
    in_each_tier(|jit, compiler| {
        let (multiples, signature) = (jit.declare_anonymous().unwrap(), Signature::new(&[Type::I64], &[Type::I64; 20]));
        let b = &mut compiler.builder;
        b.start("multiples", multiples, &signature);
        let results: Vec<_> = (0..20).map(|n| b.mul(b.param(0), n)).collect();
        b.ret(&results);
        jit.define(&mut compiler.cx, b.finish().unwrap()).unwrap();
        let (f, _) = compiler.add(|b, x| {
            b.call(multiples, &signature, &[x]).iter().fold(x, |hash, result| {
                let doubled = b.shl(hash, 1);
                b.add(doubled, result)
            })
        });
        assert_eq!(call(jit, f, 3), (0..20).fold(3, |hash, n| 2 * hash + 3 * n));
    });
}

#[test]
fn structs_and_unnamed_arguments_reach_c() {
    #[repr(C)]
    struct Triple([i64; 3]);
    extern "C" fn digits(Triple([a, b, c]): Triple) -> i64 {
        100 * a + 10 * b + c
    }
    in_each_tier(|jit, compiler| {
        let (digits, print) =
            (jit.declare_host("digits", digits as *const ()).unwrap(), jit.declare_import("sprintf").unwrap());
        let format = jit.declare_host("format", c"%ld %.1f".as_ptr().cast()).unwrap();
        // AArch64 passes the address of a large struct.
        let by_value =
            Param { ty: Type::PTR, passing: by_processor(Passing::ByVal { size: 24, align: 8 }, Passing::Value) };
        let (f, _) = compiler.add(|b, text| {
            let (triple, text) = (b.stack_object(24, 8), b.bitcast(Type::PTR, text));
            (0..3).for_each(|n| b.store(b.constant(Type::I64, i64::from(n) + 4), triple, 8 * n));
            let number = b.call(digits, &Signature { params: vec![by_value], ..unary() }, &[triple]).value();
            let signature = Signature { variadic: true, ..Signature::new(&[Type::PTR; 2], &[Type::I32]) };
            let length = b.call(print, &signature, &[text, format.into(), number, b.constant(Type::F64, 2.5)]).value();
            b.sext(Type::I64, length)
        });
        let mut text = [0u8; 32];
        let length = call(jit, f, text.as_mut_ptr() as i64);
        assert_eq!(&text[..length as usize], b"456 2.5");
    });
}

#[test]
fn a_pinned_register_carries_state_between_functions() {
    in_each_tier(|jit, compiler| {
        let (bump, _) = compiler.add(|b, x| {
            b.pin_registers(1);
            let state = b.get_pinned(Type::I64, 0);
            let state = b.add(state, x);
            b.set_pinned(state, 0);
            x
        });
        let (f, _) = compiler.add(|b, x| {
            b.pin_registers(1);
            let callers = b.get_pinned(Type::I64, 0);
            b.set_pinned(x, 0);
            (1..=3).for_each(|n| _ = b.call(bump, &unary(), &[b.constant(Type::I64, n)]));
            let state = b.get_pinned(Type::I64, 0);
            b.set_pinned(callers, 0);
            state
        });
        assert_eq!(call(jit, f, 100), 106);
    });
}
