//! Every expansion of the legaliser, and division by constants, on edge values.

use tiedown_mir::builder::Builder;
use tiedown_mir::interpret::Value;
use tiedown_mir::target::Legality;
use tiedown_mir::{
    Flags, IntCond, MachineFunction, Module, Opcode, Opcode as O, Operand, Ordering, RmwOp, Target, TrapCode, Type,
};

use crate::sparse::targets;
use crate::{assert_same, edge_inputs, edge_values, lowering, module, optimising, transform};

const INTS: [Type; 5] = [Type::I8, Type::I16, Type::I32, Type::I64, Type::I128];
const FLOATS: [Type; 2] = [Type::F32, Type::F64];
const BINARY: [Opcode; 21] = [
    O::ADD,
    O::SUB,
    O::MUL,
    O::UMULH,
    O::SMULH,
    O::AND,
    O::OR,
    O::XOR,
    O::SHL,
    O::LSHR,
    O::ASHR,
    O::ROTL,
    O::ROTR,
    O::SMIN,
    O::SMAX,
    O::UMIN,
    O::UMAX,
    O::UDIV,
    O::SDIV,
    O::UREM,
    O::SREM,
];
const OVERFLOWING: [Opcode; 6] = [O::SADDO, O::UADDO, O::SSUBO, O::USUBO, O::SMULO, O::UMULO];

pub fn assert_legal(f: &MachineFunction, target: &dyn Target) {
    for &inst in f.layout.iter().flat_map(|&block| f.insts(block)) {
        let (opcode, flags) = (f.opcode(inst), f[inst].flags);
        assert!(f.operands(inst).iter().all(|&operand| target.class_for(f.type_of(operand)).is_some()), "{opcode:?}");
        let is_always_legal =
            opcode.survives_selection() || matches!(opcode, O::BRANCH | O::INDIRECT_BR) || f.uses(inst).is_empty();
        if is_always_legal || (opcode == O::FPTOSI && flags.unchecked) {
            continue;
        }
        let from = f.type_of(f.uses(inst)[0]);
        let ty = if matches!(opcode, O::ICMP | O::FCMP) { from } else { f.type_of(f.operands(inst)[0]) };
        assert_eq!(target.legality(opcode, ty, from), Legality::Legal, "{opcode:?} {ty} {from}");
        if matches!(opcode, O::LOAD | O::STORE) && !target.allows_misaligned() && !flags.volatile {
            assert!(flags.align() >= ty.bytes(f.word), "a misaligned {opcode:?} of {ty}");
        }
    }
}

fn check_on(before: &Module, inputs: &[Vec<Value>]) {
    for target in targets() {
        let after = transform(before, &mut lowering(), &target);
        assert_legal(&after.functions[0], &target);
        assert_same(before, &after, inputs);
    }
}

fn check(params: &[Type], results: &[Type], body: impl FnOnce(&mut Builder, Operand, &[Operand]) -> Vec<Operand>) {
    let before = module(params, results, |b, buffer, params| {
        let results = body(b, buffer, params);
        b.ret(&results);
    });
    check_on(&before, &edge_inputs(params));
}

fn check_operation(opcode: Opcode, params: &[Type], result: Type) {
    let divides = matches!(opcode, O::UDIV | O::SDIV | O::UREM | O::SREM);
    let flags = Flags { trap: TrapCode::new(if divides { 7 } else { 0 }), ..Flags::NONE };
    check(params, &[result], |b, _, params| vec![b.with(flags).operation(opcode, result, params)]);
}

#[test]
fn integer_arithmetic() {
    for ty in INTS {
        BINARY.into_iter().for_each(|opcode| check_operation(opcode, &[ty, ty], ty));
        [O::ABS, O::CLZ, O::CTZ, O::POPCNT].into_iter().for_each(|opcode| check_operation(opcode, &[ty], ty));
        for opcode in OVERFLOWING {
            check(&[ty, ty], &[ty, Type::I1], |b, _, x| <[_; 2]>::from(b.overflowing(opcode, x[0], x[1])).to_vec());
        }
        for opcode in [O::SHL, O::LSHR, O::ASHR, O::ROTL, O::ROTR, O::MUL] {
            let amounts = [0, 1, 7, 8, 63, 64, 65, 127, 128, -1];
            check(&[ty], &[ty; 10], |b, _, x| amounts.map(|amount| b.binary(opcode, x[0], amount)).to_vec());
        }
    }
    for pair in INTS.windows(2) {
        check_operation(O::BSWAP, &pair[1..], pair[1]);
        check_operation(O::CONCAT, &[pair[0]; 2], pair[1]);
    }
    for extension in [O::ZEXT, O::SEXT] {
        check(&[Type::I64; 2], &[Type::I128], |b, _, x| {
            let (x, y) = (b.operation(extension, Type::I128, &x[..1]), b.operation(extension, Type::I128, &x[1..]));
            vec![b.mul(x, y)]
        });
    }
}

#[test]
fn comparisons_and_selects() {
    for ty in INTS.into_iter().chain([Type::I1]) {
        for &cond in IntCond::ALL {
            check(&[ty, ty], &[Type::I1; 2], |b, _, x| vec![b.icmp(cond, x[0], x[1]), b.icmp(cond, x[0], 0)]);
        }
        check_operation(O::SELECT, &[Type::I1, ty, ty], ty);
    }
    for ty in FLOATS {
        check(&[Type::I1, ty], &[ty], |b, _, x| vec![b.select(x[0], x[1], 2.5)]);
    }
}

#[test]
fn conversions() {
    let ints = [&[Type::I1], &INTS[..]].concat();
    for (index, &narrow) in ints.iter().enumerate() {
        for &wide in &ints[index + 1..] {
            check_operation(O::ZEXT, &[narrow], wide);
            check_operation(O::SEXT, &[narrow], wide);
            check_operation(O::TRUNC, &[wide], narrow);
        }
        for float in FLOATS.into_iter().filter(|_| narrow != Type::I1) {
            [O::SITOFP, O::UITOFP].into_iter().for_each(|opcode| check_operation(opcode, &[narrow], float));
            [O::FPTOSI, O::FPTOUI].into_iter().for_each(|opcode| check_operation(opcode, &[float], narrow));
        }
    }
}

#[test]
fn float_arithmetic() {
    for ty in FLOATS {
        for opcode in [O::FNEG, O::FABS, O::SQRT, O::FLOOR, O::CEIL, O::FTRUNC, O::NEAREST] {
            check_operation(opcode, &[ty], ty);
        }
        for opcode in [O::FMIN, O::FMAX, O::FREM, O::COPYSIGN] {
            for other in [1.5, -3.0, f64::NAN] {
                check(&[ty], &[ty; 2], |b, _, x| {
                    let other = b.constant(ty, other);
                    vec![b.binary(opcode, x[0], other), b.binary(opcode, other, x[0])]
                });
            }
        }
        check(&[ty], &[ty], |b, _, x| vec![b.fma(x[0], x[0], -1.0)]);
    }
}

#[test]
fn misaligned_accesses() {
    for ty in INTS.into_iter().chain(FLOATS).chain([Type::I1]) {
        for align in [1, 2, 4, 8] {
            check(&[ty], &[ty], |b, buffer, x| {
                b.with(Flags::aligned(align)).store(x[0], buffer, 3 * align as i32);
                vec![b.with(Flags::aligned(align)).load(ty, buffer, 3 * align as i32)]
            });
        }
    }
}

#[test]
fn atomics() {
    for ty in INTS[..4].iter().copied() {
        let bytes = i64::from(ty.bytes(Type::I64));
        for offset in [0, bytes, 3 * bytes] {
            for &update in RmwOp::ALL {
                check(&[ty], &[ty], |b, buffer, x| {
                    let address = b.ptr_add(buffer, offset);
                    vec![b.atomic_rmw(update, address, x[0], Ordering::SeqCst)]
                });
            }
            check(&[ty, ty], &[ty], |b, buffer, x| {
                let address = b.ptr_add(buffer, offset);
                b.atomic_store(x[0], address, Ordering::Relaxed);
                vec![b.cmpxchg(address, x[1], -77, Ordering::AcqRel)]
            });
        }
    }
}

#[test]
fn vectors() {
    let mut random = fastrand::Rng::with_seed(1);
    let (vector, floats) = (Type::I16.vector(4), Type::F32.vector(2));
    let results = [vector, vector, Type::I16, floats, Type::I8.vector(8), Type::I64, Type::I128.vector(1), Type::I8];
    let before = module(&[vector, vector, Type::I8], &results, |b, buffer, x| {
        let (sum, overflowed) = b.overflowing(O::UADDO, x[0], x[1]);
        let saturated = b.select(overflowed, b.constant(vector, -1), sum);
        b.store(saturated, buffer, 8);
        b.store(b.constant(vector, 9), buffer, 0);
        let loaded = b.load(vector, buffer, 4);
        let lane = b.extract_lane(x[0], x[2]);
        let inserted = b.insert_lane(loaded, lane, x[2]);
        let long = b.shuffle(x[0], sum, &[7, 0, 3, 4, 1, 1, 6, 2]);
        let signs = b.icmp(IntCond::Slt, long, 0);
        let casts = [(floats, sum), (results[4], sum), (Type::I64, sum), (results[6], long), (Type::I8, signs)];
        let casts = casts.map(|(ty, value)| b.bitcast(ty, value));
        b.ret(&[&[saturated, inserted, lane], &casts[..]].concat());
    });
    let mut lanes = || Value::from_lanes(vector, Type::I64, |_| random.u16(..).into());
    let inputs: Vec<_> = (-2..8i8).map(|index| vec![lanes(), lanes(), index.into()]).collect();
    check_on(&before, &inputs);
}

#[test]
fn switches() {
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let ty = random.choice(INTS).unwrap();
        let (mut cases, destinations, weighted) = (Vec::new(), random.usize(1..8), random.bool());
        for _ in 0..random.usize(..6) {
            let starts = [0, 3, 40, -5, 1000, i64::MAX - 9, i64::MIN, i32::MAX.into(), random.i64(..)];
            let (mut at, spread) = (random.choice(starts).unwrap(), random.choice([2, 3, 8, 100]).unwrap());
            for _ in 0..random.usize(1..12) {
                cases.push(ty.wrap(at, Type::I64));
                at = at.wrapping_add(random.i64(1..spread));
            }
        }
        cases.sort_unstable();
        cases.dedup();
        random.shuffle(&mut cases);
        let exhaustive = !cases.is_empty() && seed % 4 == 0;
        let before = module(&[ty], &[Type::I32], |b, _, x| {
            let (result, join, never) = (b.variable(Type::I32), b.block(), b.block());
            let blocks: Vec<_> = (0..destinations).map(|_| b.block()).chain([join]).collect();
            let mut edge = |to| (to, if weighted { random.u32(..) >> random.u32(..32) } else { 0 });
            let edges: Vec<_> =
                cases.iter().map(|&case| (case, edge(blocks[(case >> (seed % 3)) as usize % blocks.len()]))).collect();
            b.set(result, -1);
            b.switch(x[0], edge(if exhaustive { never } else { blocks[destinations * (seed as usize % 2)] }), &edges);
            for (index, &block) in blocks[..destinations].iter().enumerate() {
                b.switch_to(block);
                b.set(result, index as i64);
                b.jump(join);
            }
            b.switch_to(never);
            b.unreachable();
            b.switch_to(join);
            let result = b.get(result);
            b.ret(&[result]);
        });
        let around: &[i128] = if exhaustive { &[0] } else { &[-1, 0, 1, 1 << 64] };
        let near = cases.iter().flat_map(|&case| around.iter().map(move |step| i128::from(case) + step));
        let mut inputs: Vec<_> = near.map(|bits| vec![Value::new(ty, bits as u128, Type::I64)]).collect();
        inputs.extend(edge_inputs(&[ty]).into_iter().filter(|_| !exhaustive));
        check_on(&before, &inputs);
    }
}

#[test]
fn division_by_constants() {
    let mut random = fastrand::Rng::with_seed(2);
    let [target, ..] = targets();
    for ty in INTS {
        let large = edge_values(ty).into_iter().map(|value| value.bits() as i64);
        let spread: Vec<_> = (0..30).map(|_| random.i64(..) >> random.u32(..64)).collect();
        for divisor in (-15..30).chain([100, 641, 1000, 1 << 20]).chain(large).chain(spread) {
            let mut inputs = edge_inputs(&[ty]);
            // A wrong multiplier shows first beside the largest multiples.
            for limit in [u128::MAX, u128::MAX >> 1].map(|limit| limit >> (128 - ty.lane_bits(Type::I64))) {
                let multiple = limit - limit % u128::from(ty.wrap(divisor, Type::I64).unsigned_abs().max(1));
                let near =
                    [multiple, multiple.wrapping_sub(1)].into_iter().flat_map(|bits| [bits, bits.wrapping_neg()]);
                inputs.extend(near.map(|bits| vec![Value::new(ty, bits, Type::I64)]));
            }
            for opcodes in [[O::UDIV, O::UREM], [O::SDIV, O::SREM]] {
                let before = module(&[ty], &[ty; 4], |b, _, x| {
                    let small = b.binary(O::LSHR, x[0], 3);
                    let results = [x[0], small].map(|value| opcodes.map(|opcode| b.binary(opcode, value, divisor)));
                    b.ret(results.as_flattened());
                });
                let after = transform(&before, &mut optimising(), &target);
                let f = &after.functions[0];
                let divides =
                    f.layout.iter().flat_map(|&block| f.insts(block)).any(|&inst| opcodes.contains(&f.opcode(inst)));
                assert!(!divides || matches!(ty.wrap(divisor, Type::I64), 0 | -1), "{ty} by {divisor}");
                assert_same(&before, &after, &inputs);
            }
        }
    }
}
