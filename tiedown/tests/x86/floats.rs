//! Every float operation on the values where inline sequences go wrong, against `mir::eval`.

use tiedown::mir::builder::Builder;
use tiedown::mir::eval::{Operation, eval};
use tiedown::mir::{Opcode as O, Operand, Signature, Type};
use tiedown::{Context, Jit};

/// Zeros, ties, the ends of each integer type and of the fractions, infinities, and both kinds of NaN.
fn edges(ty: Type) -> Vec<u64> {
    let bits = |value: f64| if ty == Type::F32 { (value as f32).to_bits().into() } else { value.to_bits() };
    let powers = [7, 8, 15, 16, 23, 31, 32, 52, 63, 64].map(|power| 2f64.powi(power));
    let near = [0.5, 1.0, 1.5, 2.5, f64::INFINITY].into_iter().chain(powers).map(bits);
    let nans = [bits(f64::NAN), bits(f64::INFINITY) | bits(f64::NAN) >> 1];
    let positive = near.flat_map(|bits| [bits - 1, bits, bits + 1]).chain([0, 1]).chain(nans);
    positive.flat_map(|magnitude| [magnitude, magnitude | bits(-0.0)]).collect()
}

fn integer_like(ty: Type) -> Type {
    Type::int(ty.lane_bits(Type::I64)).unwrap()
}

/// Compiles `opcode` as a function from bits to bits, and compares it on every pair of edges.
fn compare(cx: &mut Context, jit: &Jit, opcode: O, from: Type, result: Type, operands: usize) {
    let (mut b, symbol) = (Builder::new(Type::I64), jit.declare_anonymous().unwrap());
    b.start("f", symbol, &Signature::new(&[integer_like(from); 2], &[Type::I64]));
    let values = [0, 1].map(|index| b.bitcast(from, b.param(index)));
    let value = b.operation(opcode, result, &values[..operands]);
    let bits = if result.is_float() { b.bitcast(integer_like(result), value) } else { value };
    let bits = if integer_like(result) == Type::I64 { bits } else { b.zext(Type::I64, bits) };
    b.ret(&[bits]);
    jit.define(cx, b.finish().unwrap()).unwrap();
    let scope = jit.enter();
    // SAFETY: the function computes with the low bits of its two arguments.
    let f = unsafe { scope.get::<extern "C" fn(u64, u64) -> u64>(symbol) }.unwrap();

    let (edges, op) = (edges(from), Operation { opcode, result, from, word: Type::I64, condition: Operand::None });
    let quiet_nan = if result == Type::F32 { 0x7fc0_0000 } else { 0x7ff8 << 48 };
    let is_quiet_nan = |bits| bits & quiet_nan == quiet_nan;
    let is_zero = |bits: u64| bits << (65 - result.lane_bits(Type::I64)) == 0;
    for (&x, &y) in edges.iter().flat_map(|x| edges[..edges.len().pow(operands as u32 - 1)].iter().map(move |y| (x, y)))
    {
        let (found, expected) = (f(x, y), eval(op, [x.into(), y.into(), 0]).unwrap().bits as u64);
        let agrees = match opcode {
            O::FNEG | O::FABS | O::COPYSIGN | O::FPTOSI | O::FPTOUI => false,
            O::FMIN | O::FMAX if is_zero(x) && is_zero(y) => is_zero(found),
            _ => is_quiet_nan(found) && is_quiet_nan(expected),
        };
        assert!(agrees || found == expected, "{opcode:?} of {from} {x:#x}, {y:#x} is {expected:#x}, not {found:#x}");
    }
}

#[test]
fn floats_agree_with_eval_at_their_edges() {
    let jit = Jit::new().unwrap();
    for (_, pipeline) in crate::pipelines() {
        let cx = &mut Context::new(&pipeline);
        for ty in [Type::F32, Type::F64] {
            for opcode in [O::FNEG, O::FABS, O::SQRT, O::FLOOR, O::CEIL, O::FTRUNC, O::NEAREST] {
                compare(cx, &jit, opcode, ty, ty, 1);
            }
            for opcode in [O::FADD, O::FSUB, O::FMUL, O::FDIV, O::FREM, O::FMIN, O::FMAX, O::COPYSIGN] {
                compare(cx, &jit, opcode, ty, ty, 2);
            }
            for int in [Type::I8, Type::I16, Type::I32, Type::I64] {
                [O::FPTOSI, O::FPTOUI].into_iter().for_each(|opcode| compare(cx, &jit, opcode, ty, int, 1));
            }
        }
        compare(cx, &jit, O::FPEXT, Type::F32, Type::F64, 1);
        compare(cx, &jit, O::FPTRUNC, Type::F64, Type::F32, 1);
    }
}
