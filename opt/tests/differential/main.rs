//! Runs functions on the interpreter before and after the passes, and compares what they give and what they store.

mod expansions;
mod programs;
mod sizes;
mod sparse;

use tiedown_mir::analysis::Analyses;
use tiedown_mir::builder::Builder;
use tiedown_mir::interpret::{Interpreter, Stop, Value};
use tiedown_mir::text::print_module;
use tiedown_mir::verify::Verifier;
use tiedown_mir::{
    Linkage, Module, Operand, Options, Pass, PassContext, Signature, SymbolData, SymbolKind, Target, Type,
};
use tiedown_opt::*;

/// The size of the memory that a function's first parameter points to.
const BUFFER: u64 = 64;

/// A module whose function `f` takes a pointer to [`BUFFER`] bytes and then `params`.
fn module(params: &[Type], results: &[Type], body: impl FnOnce(&mut Builder, Operand, &[Operand])) -> Module {
    let mut module = Module::new("x86_64", Type::I64);
    let symbol = module.symbols.declare(SymbolData::new("f", SymbolKind::Function, Linkage::Export)).unwrap();
    let mut b = Builder::new(Type::I64);
    b.start("f", symbol, &Signature::new(&[&[Type::PTR], params].concat(), results));
    let values: Vec<_> = (0..=params.len()).map(|index| b.param(index)).collect();
    body(&mut b, values[0], &values[1..]);
    module.functions.push(b.finish().unwrap().clone());
    module
}

fn lowering() -> Vec<Box<dyn Pass>> {
    vec![Box::new(Scalarise::default()), Box::new(Legalise::default())]
}

fn optimising() -> Vec<Box<dyn Pass>> {
    vec![
        Box::new(Scalarise::default()),
        Box::new(PromoteStack::default()),
        Box::new(Simplify::default()),
        Box::new(DeadCode::default()),
        Box::new(FoldBranches::default()),
        Box::new(IfConvert::default()),
        Box::new(MergeAccesses::default()),
        Box::new(SplitBranches::default()),
        Box::new(Hoist::default()),
        Box::new(Sink::default()),
        Box::new(Schedule::default()),
        Box::new(DelaySteps::default()),
        Box::new(ReuseCompared),
        Box::new(Legalise::default()),
    ]
}

fn transform(original: &Module, passes: &mut [Box<dyn Pass>], target: &dyn Target) -> Module {
    let mut module = original.clone();
    let (mut analyses, mut verifier) = (Analyses::default(), Verifier::default());
    for pass in passes {
        let mut cx = PassContext { target, options: &Options::default(), analyses: &mut analyses };
        let f = &mut module.functions[0];
        let outcome = pass.run(f, &mut cx).map(|changed| analyses.changed(changed));
        if let Err(error) = outcome.and_then(|()| verifier.function(f, None)) {
            panic!("{}: {error}\n{}\n{}", pass.name(), print_module(original, None), print_module(&module, None));
        }
        assert!(analyses.is_current(f), "{} changed more than it reported", pass.name());
    }
    module
}

/// The values as they travel after legalising, on a target that passes no vector whole.
fn flatten(values: &[Value]) -> Vec<Value> {
    let parts = |ty: Type, bits: u128| match ty {
        Type::I128 => vec![Value::from(bits as i64), Value::from((bits >> 64) as i64)],
        _ => vec![Value::new(ty, bits, Type::I64)],
    };
    values.iter().flat_map(|value| value.lanes().iter().flat_map(|&bits| parts(value.ty().lane(), bits))).collect()
}

fn call(interpreter: &mut Interpreter<'_>, args: &[Value]) -> Result<(Vec<Value>, Vec<u8>), Stop> {
    let buffer = interpreter.memory.allocate(BUFFER, 16)?;
    interpreter.memory.write(buffer, &(0..BUFFER as u8).map(|at| at.wrapping_mul(73) ^ 0x5a).collect::<Vec<_>>())?;
    let args = [&[Value::new(Type::PTR, buffer.into(), Type::I64)], args].concat();
    let results = interpreter.call("f", &args).map_err(|stopped| stopped.stop)?;
    Ok((flatten(&results), interpreter.memory.bytes(buffer, BUFFER)?.to_vec()))
}

/// Checks that `after`, which is legalised, does what `before` does on every list of arguments.
fn assert_same(before: &Module, after: &Module, inputs: &[Vec<Value>]) {
    let (mut reference, mut subject) = (Interpreter::new(before).unwrap(), Interpreter::new(after).unwrap());
    for args in inputs {
        let (expected, found) = (call(&mut reference, args), call(&mut subject, &flatten(args)));
        let same = match (&expected, &found) {
            (Ok(a), Ok(b)) => {
                a.1 == b.1 && a.0.len() == b.0.len() && a.0.iter().zip(&b.0).all(|(a, b)| a.agrees_with(b))
            }
            (Err(Stop::Trap(a)), Err(Stop::Trap(b))) => a == b,
            _ => false,
        };
        assert!(
            same,
            "{args:?}: {expected:?} became {found:?}\n{}\n{}",
            print_module(before, None),
            print_module(after, None)
        );
    }
}

/// The values of a scalar type at which expansions go wrong.
fn edge_values(ty: Type) -> Vec<Value> {
    let width = ty.lane_bits(Type::I64);
    if ty.is_float() {
        let powers = [7, 8, 15, 16, 23, 31, 32, 52, 63, 64, 127, 128].map(|power| 2f64.powi(power));
        let near = powers
            .into_iter()
            .flat_map(|power| [power, power - 0.5, power.next_down(), (power as f32).next_down().into()]);
        let plain = [0.0, 0.3, 0.5, 0.7, 1.0, 1.5, 2.5, 1e-310, f64::INFINITY, f64::NAN];
        let all = near.chain(plain).flat_map(|value| [value, -value]);
        return all.map(|value| if ty == Type::F32 { (value as f32).into() } else { value.into() }).collect();
    }
    let (top, middle) = (1u128 << (width - 1), 1u128 << (width / 2));
    let mut bits = vec![0, 1, 2, 7, 63, 64, 65, top, top - 1, top + 1, middle, middle - 1, middle / 2, !0, !1, !6];
    bits.extend([0x0123_4567_89ab_cdef_fedc_ba98_7654_3211, 0xf0e1_d2c3_b4a5_9687_8000_0080_0000_0401]);
    let mut values: Vec<_> = bits.into_iter().map(|bits| bits & (top | (top - 1))).collect();
    values.sort_unstable();
    values.dedup();
    values.into_iter().map(|bits| Value::new(ty, bits, Type::I64)).collect()
}

/// Every combination of edge values of these types.
fn edge_inputs(types: &[Type]) -> Vec<Vec<Value>> {
    types.iter().fold(vec![vec![]], |lists, &ty| {
        let extended = |value: Value| lists.iter().map(move |list| [&list[..], std::slice::from_ref(&value)].concat());
        edge_values(ty).into_iter().flat_map(extended).collect()
    })
}
