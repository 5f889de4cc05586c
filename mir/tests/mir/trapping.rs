//! The builder's trapping divisions and conversions, at the ends of their ranges.

use tiedown_mir::builder::{self, Builder};
use tiedown_mir::interpret::{Interpreter, Stop, Value};
use tiedown_mir::{Linkage, Module, Signature, SymbolData, SymbolKind, TrapCode, Type};

const INVALID: TrapCode = TrapCode::new(1).unwrap();
const OVERFLOW: TrapCode = TrapCode::new(2).unwrap();

/// The result of `body` on `args`, or its trap code.
fn run(args: &[Value], ty: Type, body: impl FnOnce(&mut Builder) -> builder::Value) -> Result<Value, TrapCode> {
    let (mut module, mut b) = (Module::new("x86_64", Type::I64), Builder::new(Type::I64));
    let symbol = module.symbols.declare(SymbolData::new("f", SymbolKind::Function, Linkage::Export)).unwrap();
    b.start("f", symbol, &Signature::new(&args.iter().map(Value::ty).collect::<Vec<_>>(), &[ty]));
    let result = body(&mut b);
    b.ret(&[result]);
    module.functions.push(b.finish().unwrap().clone());
    match Interpreter::new(&module).unwrap().call("f", args).map_err(|stopped| stopped.stop) {
        Ok(results) => Ok(results[0].clone()),
        Err(Stop::Trap(Some(code))) => Err(code),
        Err(stop) => panic!("{args:?}: {stop}"),
    }
}

#[test]
fn a_conversion_traps_exactly_where_the_integer_does_not_fit() {
    for (ty, signed) in [Type::I8, Type::I32, Type::I64].into_iter().flat_map(|ty| [(ty, true), (ty, false)]) {
        let half = 1i128 << (ty.lane_bits(Type::I64) - 1);
        let range = if signed { -half..half } else { 0..2 * half };
        let ends = [range.start - 1, range.start, range.end].map(|end| end as f64);
        let doubles = ends.into_iter().flat_map(|end| [end.next_down(), end, end.next_up()]).chain([f64::NAN]);
        let singles = ends.map(|end| end as f32).into_iter().flat_map(|end| [end.next_down(), end, end.next_up()]);
        for (float, arg) in doubles.map(|x| (x, Value::from(x))).chain(singles.map(|x| (x.into(), x.into()))) {
            let convert = if signed { Builder::trapping_fptosi } else { Builder::trapping_fptoui };
            let expected = match float as i128 {
                _ if float.is_nan() => Err(INVALID),
                whole if range.contains(&whole) => Ok(Value::new(ty, whole as u128, Type::I64)),
                _ => Err(OVERFLOW),
            };
            assert_eq!(run(&[arg], ty, |b| convert(b, ty, b.param(0), INVALID, OVERFLOW)), expected, "{float} to {ty}");
        }
    }
}

#[test]
fn a_division_tells_a_zero_divisor_from_overflow() {
    let divide = |a: i32, d: i32| {
        run(&[a.into(), d.into()], Type::I32, |b| b.trapping_sdiv(b.param(0), b.param(1), INVALID, OVERFLOW))
    };
    assert_eq!([divide(7, -2), divide(7, 0), divide(i32::MIN, -1)], [Ok((-3).into()), Err(INVALID), Err(OVERFLOW)]);
}

#[test]
fn a_wrapping_remainder_traps_only_on_zero() {
    let flags = tiedown_mir::Flags { trap: Some(INVALID), ..Default::default() };
    let remainder = |a: i32, d: i32| {
        run(&[a.into(), d.into()], Type::I32, |b| {
            let (a, d) = (b.param(0), b.param(1));
            b.with(flags).wrapping_srem(a, d)
        })
    };
    assert_eq!(
        [remainder(-7, 2), remainder(i32::MIN, -1), remainder(7, 0)],
        [Ok((-1).into()), Ok(0.into()), Err(INVALID)]
    );
}
