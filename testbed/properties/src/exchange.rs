//! Every sort of operand, opcode, type and class in every sort of place. Random damage tries a given pair too seldom to
//! find the one that the verifier lets through.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use tiedown::mir::builder::Builder;
use tiedown::mir::entities::EntityRef;
use tiedown::mir::verify::Verifier;
use tiedown::mir::{
    FloatCond, Inst, IntCond, Label, MachineFunction, Module, Opcode, Operand, PReg, Passing, RegClass, RegOperand,
    RmwOp, Role, Scalar, SpillSlot, StackObject, Stage, SubReg, Target, Type, VReg,
};
use tiedown::{Context, Result};

use crate::case::without_panic;
use crate::changes::after_each_change;
use crate::{Case, Check, Setup, bytes_from_seed, program, short_bytes_from_seed};

fn types() -> impl Iterator<Item = Type> {
    let vectors = [(Type::I8, 2), (Type::I1, 4), (Type::I32, 3), (Type::I32, 4), (Type::F64, 4), (Type::I64, 8)];
    Scalar::ALL.iter().map(|&lane| Type::of(lane)).chain(vectors.map(|(lane, lanes)| lane.vector(lanes)))
}

/// One operand of each sort, type, size and bank, whether or not it suits `f`.
pub(crate) fn strangers(f: &MachineFunction, target: &dyn Target) -> Vec<Operand> {
    let mut all = vec![
        Operand::None,
        Operand::Sub(SubReg(1)),
        Operand::IntCond(IntCond::Eq),
        Operand::FloatCond(FloatCond::ALL[0]),
        Operand::Rmw(RmwOp::ALL[0]),
        Operand::Pass(Passing::Split),
        Operand::Label(Label::new(0)),
        Operand::block(*f.layout.last().expect("a function has a block")),
    ];
    for extreme in [0, -1, 3, i32::MAX, i32::MIN] {
        all.extend([Operand::Imm(i64::from(extreme)), Operand::Stack(StackObject::new(0), extreme)]);
        all.push(Operand::Address { scale: extreme as u8, offset: extreme });
    }
    for ty in types() {
        all.extend([f.constant(ty, 0), f.constant(ty, -0x1234_5678_9abc), Operand::Undef(ty), Operand::Type(ty)]);
    }
    all.extend((0..=6).map(|log| Operand::Slot(SpillSlot { offset: 0, bytes: 1 << log }, Role::empty())));
    let (file, abi) = (target.registers(), target.abi());
    let members = file.all_classes().map(|class| file.class(class).members);
    let registers = members.flat_map(|set| [set.iter().next(), set.iter().last()]).flatten();
    let classless = (0..file.registers.len() as u8)
        .map(PReg)
        .filter(|&reg| file.all_classes().all(|class| !file.class(class).members.contains(reg)));
    let mut registers: Vec<_> = registers.chain(classless).chain([abi.stack_pointer, abi.frame_pointer]).collect();
    registers.sort_by_key(|reg| reg.0);
    registers.dedup();
    all.extend(registers.into_iter().map(|reg| Operand::Phys(reg, Role::empty())));
    all
}

/// `operand` with another role, part, register, weight or offset.
fn variants(operand: Operand) -> Vec<Operand> {
    match operand {
        Operand::Reg(reg) => {
            let parts = (0..4).map(|sub| RegOperand { sub: SubReg(sub), ..reg });
            let fixed = [None, Some(PReg(0)), Some(PReg(40))].map(|fixed| RegOperand { fixed, ..reg });
            let roles = Role::all().iter().map(|role| RegOperand { role: reg.role ^ role, ..reg });
            parts.chain(fixed).chain(roles).map(Operand::Reg).collect()
        }
        Operand::Phys(..) | Operand::Slot(..) => {
            Role::all().iter().map(|role| operand.plain().with_role(operand.role() ^ role)).collect()
        }
        Operand::Block(block, _) => [0, 3, u32::MAX].map(|weight| Operand::Block(block, weight)).into(),
        Operand::Symbol(symbol, _) => [1, i32::MIN, i32::MAX].map(|offset| Operand::Symbol(symbol, offset)).into(),
        _ => Vec::new(),
    }
}

/// An operand's sort, with its bank or class.
fn sort_of(f: &MachineFunction, target: &dyn Target, operand: Option<&Operand>) -> String {
    match operand {
        Some(&Operand::Phys(reg, role)) => format!("{:?} {role:?}", target.registers().bank_of(reg)),
        Some(Operand::Reg(reg)) => format!("{:?} {:?}", f.vregs[reg.vreg].class, reg.role),
        other => format!("{:?}", other.map(std::mem::discriminant)),
    }
}

/// An operand of a module's first function.
struct Place {
    module: Rc<Module>,
    inst: Inst,
    index: usize,
}

/// `module` with `f` as its first function, and the others emptied unless data may name their labels.
fn alone(module: &Module, f: &MachineFunction) -> Result<Module> {
    let (mut functions, mut b) = (vec![f.clone()], Builder::new(module.word));
    for other in module.functions.iter().filter(|other| other.symbol != f.symbol) {
        b.start(&other.name, other.symbol, &other.signature);
        b.unreachable();
        functions.push(if other.labels.is_empty() { b.finish()? } else { other }.clone());
    }
    Ok(Module { functions, ..module.clone() })
}

/// Each sort of place in the programs of `seeds`, at any stage, in the smallest function that has it.
fn places(setup: &Setup, target: &dyn Target, seeds: Range<u64>) -> Result<Vec<Place>> {
    let found = RefCell::new(BTreeMap::<String, Place>::new());
    let note = |module: &Module| {
        for f in &module.functions {
            let alone = Rc::new(alone(module, f)?);
            for &inst in f.layout.iter().flat_map(|&block| f.insts(block)) {
                for index in 0..f.operands(inst).len() {
                    let around = [index.wrapping_sub(1), index, index + 1];
                    let sorts = around.map(|at| sort_of(f, target, f.operands(inst).get(at)));
                    let (key, found) =
                        (format!("{} {:?} {sorts:?}", f.stage, f.opcode(inst)), &mut *found.borrow_mut());
                    if found.get(&key).is_none_or(|known| known.module.functions[0].num_insts() > f.num_insts()) {
                        found.insert(key, Place { module: alone.clone(), inst, index });
                    }
                }
            }
        }
        Ok(())
    };
    for seed in seeds {
        let bytes = if seed % 4 < 2 { short_bytes_from_seed(seed) } else { bytes_from_seed(seed) };
        let module = program(&bytes, target, seed % 2 == 1);
        note(&module)?;
        after_each_change(&mut Context::new(&setup.pipeline_for(&module)?), &module, Stage::Allocated, note)?;
    }
    Ok(found.into_inner().into_values().collect())
}

/// A change at one place.
#[derive(Clone, Copy)]
enum Edit {
    Exchange(Operand),
    Remove,
    Repeat,
    Opcode(Opcode),
    Type(VReg, Type),
    Class(VReg, RegClass),
}

impl Edit {
    fn all(f: &MachineFunction, target: &dyn Target, inst: Inst, index: usize) -> Vec<Edit> {
        let old = f.operands(inst)[index];
        let before = f.insts(f[inst].block()).iter().rev().skip_while(|&&other| other != inst).take(4);
        let neighbours = before.flat_map(|&other| f.operands(other).iter().take(4)).map(|operand| operand.plain());
        let operands = strangers(f, target).into_iter().chain(neighbours);
        let mut all: Vec<_> = operands.map(|new| Edit::Exchange(new.with_role(old.role()))).collect();
        all.extend(variants(old).into_iter().map(Edit::Exchange));
        all.extend([Edit::Remove, Edit::Repeat]);
        if index == 0 {
            let rows = (0..target.instructions().len()).map(Opcode::target);
            all.extend(Opcode::all_generic().chain(rows).map(Edit::Opcode));
        }
        if let Some(vreg) = old.vreg() {
            all.extend(types().map(|ty| Edit::Type(vreg, ty)));
            all.extend(target.registers().all_classes().map(|class| Edit::Class(vreg, class)));
        }
        all
    }

    fn apply(self, f: &mut MachineFunction, inst: Inst, index: usize) {
        let (opcode, mut operands) = (f.opcode(inst), f.operands(inst).to_vec());
        match self {
            Edit::Exchange(new) => f.operands_mut(inst)[index] = new,
            Edit::Remove => {
                operands.remove(index);
                f.replace(inst, opcode, &operands);
            }
            Edit::Repeat => {
                operands.insert(index, operands[index]);
                f.replace(inst, opcode, &operands);
            }
            Edit::Opcode(opcode) => f[inst].opcode = opcode,
            Edit::Type(vreg, ty) => f.vregs[vreg].ty = ty,
            Edit::Class(vreg, class) => f.vregs[vreg].class = Some(class),
        }
    }
}

/// Shows `check` each function that the verifier accepts after one edit. It takes one sort of place in `stride`, from the
/// programs of `seeds`.
pub fn exchanges(
    setup: &Setup,
    seeds: Range<u64>,
    stride: usize,
    mut check: impl FnMut(Case) -> Result<()>,
) -> Result<()> {
    let (target, mut verifier) = (setup.target()?, Verifier::default());
    for Place { module, inst, index } in places(setup, &*target, seeds)?.into_iter().step_by(stride) {
        // Otherwise every edit would pass by being refused.
        verifier.module(&module, Some(&*target))?;
        let (original, mut edited) = (&module.functions[0], Module::clone(&module));
        for edit in Edit::all(original, &*target, inst, index) {
            let f = &mut edited.functions[0];
            f.copy_from(original);
            edit.apply(f, inst, index);
            // A panic of the verifier comes again in the case.
            if without_panic(|| Ok(verifier.function(f, Some(&*target)).is_ok())).unwrap_or(true) {
                check(Case { check: Check::Survive, setup: setup.clone(), module: edited.clone() })?;
            }
        }
    }
    Ok(())
}
