//! For each feature, one step of a function that uses it.

use tiedown::mir::builder::{Builder, Call, Value};
use tiedown::mir::{IntCond, Linkage, Module, Region, Signature, SourcePos, Symbol, SymbolData, SymbolKind};
use tiedown::mir::{TrapCode, Type};
use tiedown::{Error, OptLevel};

pub struct Feature {
    pub name: &'static str,
    pub level: OptLevel,
    /// Gives the next value of [`Step::x`].
    step: fn(&mut Builder, Step) -> Value,
}

#[derive(Clone, Copy)]
struct Step {
    index: i32,
    /// An `i64` that every step depends on.
    x: Value,
    memory: Value,
    object: Value,
    /// A small function of the module.
    helper: Symbol,
    /// A function of the host.
    handler: Symbol,
}

#[rustfmt::skip]
pub const ALL: &[Feature] = &[
    Feature { name: "None: a load and a sum", level: OptLevel::O2, step: plain },
    Feature { name: "The same at `-O3`", level: OptLevel::O3, step: plain },
    Feature { name: "The same at `-O0`", level: OptLevel::O0, step: plain },
    Feature { name: "Vectors", level: OptLevel::O2, step: vectors },
    Feature { name: "Regions and checks", level: OptLevel::O3, step: checked },
    Feature { name: "Inlining", level: OptLevel::O3, step: inlined },
    Feature { name: "Guards", level: OptLevel::O2, step: guarded },
    Feature { name: "Guards at `-O3`", level: OptLevel::O3, step: guarded },
    Feature { name: "Faults that continue", level: OptLevel::O2, step: faulting },
    Feature { name: "Traps with positions", level: OptLevel::O2, step: trapping },
    Feature { name: "Invalidatable calls", level: OptLevel::O2, step: invalidatable },
    Feature { name: "Patchable calls", level: OptLevel::O2, step: patchable_call },
    Feature { name: "Patchable constants", level: OptLevel::O2, step: patchable_constant },
    Feature { name: "Compressed references", level: OptLevel::O2, step: compressed },
];

impl Feature {
    /// A module whose function `f` takes this many steps, and whose `main` does nothing.
    pub fn build(&self, b: &mut Builder, target: &str, steps: i32) -> Result<Module, Error> {
        let mut module = Module::new(target, Type::I64);
        let mut declare = |name, linkage| module.symbols.declare(SymbolData::new(name, SymbolKind::Function, linkage));
        let (f, main) = (declare("f", Linkage::Export)?, declare("main", Linkage::Export)?);
        let (helper, handler) = (declare("helper", Linkage::Local)?, declare("labs", Linkage::Import)?);

        b.start("main", main, &Signature::new(&[], &[Type::I32]));
        let zero = b.constant(Type::I32, 0);
        b.ret(&[zero]);
        module.functions.push(b.finish()?.clone());

        b.start("helper", helper, &unary());
        let square = b.mul(b.param(0), b.param(0));
        let next = b.add(square, 1);
        b.ret(&[next]);
        module.functions.push(b.finish()?.clone());

        b.start("f", f, &Signature::new(&[Type::I64, Type::PTR, Type::REF], &[Type::I64]));
        let (memory, object) = (b.param(1), b.param(2));
        let x =
            (0..steps).fold(b.param(0), |x, index| (self.step)(b, Step { index, x, memory, object, helper, handler }));
        b.ret(&[x]);
        module.functions.push(b.finish()?.clone());
        Ok(module)
    }
}

fn unary() -> Signature {
    Signature::new(&[Type::I64], &[Type::I64])
}

fn plain(b: &mut Builder, step: Step) -> Value {
    let loaded = b.load(Type::I64, step.memory, 8 * step.index);
    b.add(step.x, loaded)
}

fn vectors(b: &mut Builder, step: Step) -> Value {
    let [left, right] = [0, 16].map(|offset| b.load(Type::I8.vector(16), step.memory, 32 * step.index + offset));
    let sum = b.uadd_sat(left, right);
    b.store(sum, step.memory, 32 * step.index);
    let signs = b.bitmask(Type::I64, sum);
    b.add(step.x, signs)
}

fn checked(b: &mut Builder, step: Step) -> Value {
    const LENGTHS: Region = Region::ANY.child(0).invariant().plain();
    const ELEMENTS: Region = Region::ANY.child(1).plain();
    let length = b.in_region(LENGTHS).load(Type::I64, step.object, 0);
    let outside = b.icmp(IntCond::Ule, length, i64::from(step.index % 16));
    b.trap_if(outside, TrapCode::MIN);
    let element = b.in_region(ELEMENTS).load(Type::I64, step.object, 8 + 8 * (step.index % 16));
    b.in_region(ELEMENTS).store(step.x, step.object, 8 + 8 * (step.index % 16));
    b.add(step.x, element)
}

fn inlined(b: &mut Builder, step: Step) -> Value {
    b.call(step.helper, &unary(), &[step.x]).value()
}

fn guarded(b: &mut Builder, step: Step) -> Value {
    let x = plain(b, step);
    let positive = b.icmp(IntCond::Sge, x, 0);
    b.guard(positive, Call::new(step.handler, &unary(), &[x]).id(step.index as u64).deopt(&[x, step.object]));
    x
}

fn faulting(b: &mut Builder, step: Step) -> Value {
    let loaded = b.load(Type::I64, step.object, 8 * (step.index % 256));
    b.deoptimize_on_fault(Call::new(step.handler, &unary(), &[step.x]).id(step.index as u64).deopt(&[step.x]));
    b.add(step.x, loaded)
}

fn trapping(b: &mut Builder, step: Step) -> Value {
    b.set_position(SourcePos(step.index as u32));
    let loaded = b.trapping_load(Type::I64, step.memory, 8 * step.index, TrapCode::MIN);
    b.add(step.x, loaded)
}

fn invalidatable(b: &mut Builder, step: Step) -> Value {
    b.call_with(Call::new(step.handler, &unary(), &[step.x]).deopt(&[step.x, step.object]).invalidatable()).value()
}

fn patchable_call(b: &mut Builder, step: Step) -> Value {
    b.call_with(Call::new(step.handler, &unary(), &[step.x]).id(step.index as u64).patchable()).value()
}

fn patchable_constant(b: &mut Builder, step: Step) -> Value {
    let constant = b.patchable_const(Type::I64, step.index as u64);
    b.add(step.x, constant)
}

fn compressed(b: &mut Builder, step: Step) -> Value {
    let field = b.load(Type::REF32, step.object, 4 * step.index);
    let other = b.decompress(field, step.memory, 3);
    let loaded = b.load(Type::I64, other, 8);
    b.add(step.x, loaded)
}
