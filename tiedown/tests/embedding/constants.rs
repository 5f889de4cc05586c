//! Patchable constants, jumps and tail calls, objects in code, and compressed references.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tiedown::gc::{self, Compression};
use tiedown::mir::builder::Call;

use super::continuing::hot_path;
use super::*;

/// The first is what references are compressed from.
static OBJECTS: [i64; 4] = [0, 10, 200, 3000];

fn object(index: usize) -> usize {
    &raw const OBJECTS[index] as usize
}

fn compressing_jit() -> (Jit, Symbol) {
    let jit = Jit::new().unwrap();
    jit.set_compression(Compression { base: object(0), shift: 3 }).unwrap();
    let heap = jit.declare_host("heap", object(0) as _).unwrap();
    (jit, heap)
}

#[test]
fn constants_jumps_and_tail_calls_are_patched_while_threads_run_them() {
    const PATTERNS: [u64; 2] = [0x1111_1111_1111_1000, 0x2222_2222_2222_2000];
    in_each_tier(|jit, compiler| {
        let callees = [1, 2].map(|added| compiler.add(|b, x| b.add(x, added)).0);
        let (f, b) = (jit.declare_anonymous().unwrap(), &mut compiler.builder);
        b.start("f", f, &unary());
        let (arms, constant) = ([b.block(), b.block()], b.patchable_const(Type::I64, u64::MAX));
        b.patchable_jump(2, arms[0], arms[1]);
        for (arm, added) in arms.into_iter().zip([0x10, 0x20]) {
            b.switch_to(arm);
            let sum = b.add(constant, added);
            b.tail_call(Call::new(callees[0], &unary(), &[sum]).id(3).patchable());
        }
        let compiled = compiler.cx.compile(b.finish().unwrap()).unwrap();
        let function = jit.install_with("f", compiled, &[(u64::MAX, PATTERNS[0])]).unwrap();
        assert_eq!(call(jit, f, 0) as u64, PATTERNS[0] + 0x21);
        assert!(!jit.set_constant(&function, 3, 0).unwrap());
        let is_done = AtomicBool::new(false);
        std::thread::scope(|threads| {
            threads.spawn(|| {
                while !is_done.load(Relaxed) {
                    let result = call(jit, f, 0) as u64;
                    assert!(
                        PATTERNS.contains(&(result & !0xff)) && [0x11, 0x12, 0x21, 0x22].contains(&(result & 0xff))
                    );
                }
            });
            let rounds = (0..repeats(4000) as usize).map(|round| {
                let [pattern, jump, callee] = [0, 1, 2].map(|bit| round >> bit & 1);
                jit.set_constant(&function, u64::MAX, PATTERNS[pattern]).unwrap();
                jit.set_constant(&function, 2, jump as u64).unwrap();
                jit.patch(&function, 3, callees[callee]).unwrap();
                call(jit, f, 0) as u64 == PATTERNS[pattern] + [0x20, 0x10][jump] + 1 + callee as u64
            });
            // The other thread must be told to stop even after a failure.
            let results = std::panic::catch_unwind(|| Vec::from_iter(rounds));
            is_done.store(true, Relaxed);
            assert!(results.unwrap().iter().all(|&is_right| is_right));
        });
    });
}

#[test]
fn a_collector_lists_and_updates_the_objects_in_code() {
    for level in TIERS {
        let (jit, heap) = compressing_jit();
        let (f, function) = Compiler::new(&jit, &checked(level)).add(|b, _| {
            let (whole, compressed) = (b.patchable_const(Type::REF, 1), b.patchable_const(Type::REF32, 2));
            let other = b.decompress(compressed, heap.into(), 3);
            let [first, second] = [whole, other].map(|object| b.load(Type::I64, object, 0));
            b.sub(first, second)
        });
        assert_eq!(function.objects().count(), 0);
        assert!(
            jit.set_constant(&function, 1, object(2) as u64).unwrap() && jit.set_constant(&function, 2, 1).unwrap()
        );
        assert_eq!((Vec::from_iter(function.objects()), call(&jit, f, 0)), (vec![(1, object(2)), (2, object(1))], 190));
        // SAFETY: the objects stay.
        unsafe { jit.relocate_objects(|object| object + 8) }.unwrap();
        assert_eq!(call(&jit, f, 0), 2800);

        let scope = jit.enter();
        drop((function, jit.free(f)));
        assert_eq!(jit.functions_with_objects().len(), 1);
        drop(scope);
        assert_eq!(jit.functions_with_objects(), []);
    }
}

extern "C-unwind" fn move_all_along() -> i64 {
    let mut compressed = 0;
    gc::walk(|stack| {
        for frame in stack.frames() {
            for root in frame.unwrap().roots().unwrap() {
                compressed += i64::from(root.is_compressed());
                // SAFETY: the objects stay.
                unsafe { root.set(root.get() + 8) };
            }
        }
    });
    compressed
}

#[test]
fn compressed_references_are_roots_in_registers_slots_and_arguments() {
    for level in TIERS {
        let (jit, heap) = compressing_jit();
        let (collect, mut compiler) =
            (jit.declare_host("collect", move_all_along as _).unwrap(), Compiler::new(&jit, &checked(level)));
        let taking = Signature::new(&[Type::REF32], &[Type::I64]);
        let define = move |jit: &Jit, symbol| {
            assert_eq!(move_all_along(), 1);
            let mut b = Builder::new(Type::I64);
            b.start("lazy", symbol, &Signature::new(&[Type::REF32], &[Type::I64]));
            let object = b.decompress(b.param(0), heap.into(), 3);
            let value = b.load(Type::I64, object, 0);
            b.ret(&[value]);
            jit.define(&mut Context::new(&checked(level)), b.finish()?).map(drop)
        };
        let lazy = jit.declare_lazy("lazy", define).unwrap();
        let (f, function) = compiler.add(|b, x| {
            let fields = b.bitcast(Type::PTR, x);
            let all: Vec<_> = (0..20).map(|index| b.load(Type::REF32, fields, 4 * index)).collect();
            let mut sum = b.call(collect, &Signature::new(&[], &[Type::I64]), &[]).value();
            for &compressed in &all[1..] {
                let object = b.decompress(compressed, heap.into(), 3);
                let value = b.load(Type::I64, object, 0);
                sum = b.add(sum, value);
            }
            let last = b.call(lazy, &taking, &all[..1]).value();
            b.add(sum, last)
        });
        assert_eq!(call(&jit, f, [1u32; 20].as_ptr() as i64), 20 + 19 * 200 + 3000);
        assert_eq!(
            &tiedown::statepoint::StackMaps::from_bytes(function.stack_maps().as_bytes()).unwrap(),
            function.stack_maps()
        );
    }
}

#[test]
fn decoding_folds_into_the_address() {
    let text = "function @f(%o: ref, %heap: ptr) -> i64 {
        %field:ref32 = load %o, 12
        %next = decompress %field, %heap, 3
        %v:i64 = load %next, 16
        ret %v
    }";
    let lines = hot_path(OptLevel::O2, text);
    // An address on AArch64 has an index or an offset, and not both.
    let (count, start, end) = by_processor((2, "mov rax, [rsi+", "*8+0x10]"), (3, "add x", " #3"));
    assert!(lines.len() == count && lines[1].starts_with(start) && lines[1].ends_with(end), "{lines:?}");
    assert_fails(load(&Jit::new().unwrap(), OptLevel::O2, text), "set_compression");
    assert_fails(compressing_jit().0.set_compression(Compression { base: 0, shift: 3 }), "in another way");
}
