//! The operands of calls and returns.
//!
//! A statepoint's tied defs are aliases of their uses, so a reference is one value on both sides of the call. Each root
//! becomes an operand that is only shown, and the ties are written again once it is known where the roots are.

use tiedown_codegen::CallKind;
use tiedown_mir::collections::{Keyed, SparseSet};
use tiedown_mir::{
    self as mir, Bank, Error, Inst, MachineFunction, Opcode, RegOperand, RegSet, Result, Safepoint, Section,
};

use super::aliases::Source;
use super::{Base, Constraint, Operand, OperandData, Reader, Role, Value};
use crate::ids::Span;

const MOST_CLOBBERED_BY_A_CHEAP_CALL: usize = 2;

/// A root of the statepoint at hand.
struct Root {
    value: Value,
    operand: Operand,
    base: Base,
}

impl Keyed<Value> for Root {
    fn key(&self) -> Value {
        self.value
    }
}

/// What a kind of call destroys.
#[derive(Clone, Copy, Default)]
struct Damage {
    clobbers: RegSet,
    /// With the pairs that overlap those.
    destroyed: RegSet,
    is_severe: bool,
}

#[derive(Default)]
pub struct Buffers {
    /// The kind of the function's last call.
    latest: Option<(CallKind, Damage)>,
    kept: Vec<mir::Operand>,
    /// The pointers that the call lists, each with its base if it is derived.
    listed: Vec<(mir::Operand, Option<mir::Operand>)>,
    roots: SparseSet<Value, Root>,
}

impl Buffers {
    pub fn reset(&mut self) {
        self.latest = None;
    }
}

impl Reader<'_> {
    /// Makes a node of a call or a return.
    #[inline(never)]
    pub(super) fn call(&mut self, f: &mut MachineFunction, inst: Inst) -> Result<()> {
        let (mut damage, mut is_statepoint) = (Damage::default(), false);
        self.state.calls.listed.clear();
        if let Some(call) = f.call_parts(inst) {
            let site = &f.sites[call.site];
            damage = self.damage(f, CallKind::of(f.opcode(inst), site));
            is_statepoint = site.safepoint == Safepoint::Statepoint;
            self.program.returns_twice |= site.returns_twice;
            if site.returns_twice && !call.gc.is_empty() {
                return Err(Error::unsupported("no reference may be live across a call that returns twice").at(f, inst));
            }
            if !(call.deopt.is_empty() && call.gc.is_empty()) {
                self.set_aside_roots(f, inst);
                self.make_deopt_constants(f, inst)?;
            }
        }
        let leaves = matches!(f.opcode(inst), Opcode::RET | Opcode::TAIL_CALL);
        let is_open = self.open(f, inst, if leaves { RegSet(u64::MAX) } else { damage.clobbers });
        let asked = self.read_operands(f, inst)?;
        if !is_open {
            // Deopt values that are read before the call may be in registers that it destroys.
            self.outlast_defs(asked, |operand| operand.constraint != Constraint::Any);
        }
        let bases = self.read_roots(f, inst)?;
        let demands = self.push_demanding_node(inst, asked, damage.destroyed);
        (demands.is_call, demands.is_open, demands.is_statepoint) = (damage.is_severe, is_open, is_statepoint);
        demands.bases = bases;
        self.state.constants.forget();
        Ok(())
    }

    #[inline]
    fn damage(&mut self, f: &MachineFunction, kind: CallKind) -> Damage {
        if let Some((_, damage)) = self.state.calls.latest.filter(|latest| latest.0 == kind) {
            return damage;
        }
        let clobbers = kind.clobbers(f, self.target);
        let lost = (clobbers & self.available & self.registers.members(Bank(0))).len();
        let (destroyed, is_severe) = (self.registers.overlapping(clobbers), lost > MOST_CLOBBERED_BY_A_CHEAP_CALL);
        self.state.calls.latest.insert((kind, Damage { clobbers, destroyed, is_severe })).1
    }

    /// Whether the registers of the fixed uses are all among `dead`, and there is no other early use. A callee in a
    /// register is fixed in a spare one of those, since values that cross the call may take all others.
    fn open(&mut self, f: &mut MachineFunction, inst: Inst, dead: RegSet) -> bool {
        let (mut fixed, mut callee, mut has_others) = (RegSet::EMPTY, None, false);
        for (at, operand) in f.uses(inst).iter().enumerate() {
            match *operand {
                mir::Operand::Reg(RegOperand { fixed: Some(reg), .. }) => fixed = fixed.with(reg),
                mir::Operand::Reg(reg) if reg.role.contains(mir::Role::LATE) => {}
                mir::Operand::Reg(reg)
                    if at == 1 && f.opcode(inst).is_call() && !self.registers.is_narrow(f, reg.vreg) =>
                {
                    callee = Some(at)
                }
                mir::Operand::Reg(_) => has_others = true,
                _ => {}
            }
        }
        let spare = ((dead & self.available & self.registers.members(Bank(0))) - fixed).iter().next();
        match (callee, spare) {
            (Some(at), Some(spare)) => f.uses_mut(inst)[at] = f.uses(inst)[at].fixed(spare),
            (Some(_), None) => return false,
            (None, _) => {}
        }
        !has_others && fixed.is_subset(dead)
    }

    /// Takes the ties and the roots out of a call, and gives its deopt values their types and roles.
    fn set_aside_roots(&mut self, f: &mut MachineFunction, inst: Inst) {
        let mut kept = std::mem::take(&mut self.state.calls.kept);
        let (Some(call), uses) = (f.call_parts(inst), f.uses(inst)) else { return };
        self.state.calls.listed.extend(call.roots().map(|root| (root.pointer, root.base)));
        call.results.clone_into(&mut kept);
        kept.extend_from_slice(&uses[..2 + call.args.len()]);
        kept.extend((!call.deopt.is_empty()).then_some(mir::Operand::Section(Section::Deopt)));
        let is_live_in = f.sites[call.site].deopt_live_in;
        for &value in call.deopt {
            let mir::Operand::Reg(reg) = value else {
                kept.push(value);
                continue;
            };
            let ty = f.vregs[reg.vreg].ty;
            let constant = match self.state.aliases.of(reg.vreg) {
                Source::Constant(maker) if reg.sub.is_whole() => Some(self.constant_of(f, maker, reg.vreg)),
                _ => None,
            };
            let late = if is_live_in && !ty.is_ref() { mir::Role::empty() } else { mir::Role::LATE };
            match constant.filter(|&constant| f.type_of(constant) == ty) {
                Some(constant) => kept.push(constant),
                None => kept.extend([mir::Operand::Type(ty), value.plain().with_role(mir::Role::SLOT_OK | late)]),
            }
        }
        kept.extend((!call.objects.is_empty()).then_some(mir::Operand::Section(Section::Gc)));
        kept.extend_from_slice(call.objects);
        kept.extend_from_slice(&uses[uses.len() - if call.successors.is_some() { 2 } else { 0 }..]);
        f.replace(inst, f.opcode(inst), &kept);
        self.state.calls.kept = kept;
    }

    /// Gives a def to each constant that is left among the deopt values, so that it can wait in a slot.
    fn make_deopt_constants(&mut self, f: &mut MachineFunction, inst: Inst) -> Result<()> {
        for at in 0..f.uses(inst).len() {
            if let mir::Operand::Reg(reg) = f.uses(inst)[at]
                && let Source::Constant(maker) = self.state.aliases.of(reg.vreg)
                && reg.role.contains(mir::Role::SLOT_OK)
            {
                let (bank, constant) = (self.registers.bank(f, reg.vreg), self.constant_of(f, maker, reg.vreg));
                let vreg = self.copy_for(f, inst, reg.vreg, bank, constant)?;
                f.uses_mut(inst)[at] = mir::Operand::Reg(RegOperand { vreg, ..reg });
            }
        }
        Ok(())
    }

    /// Adds an operand for each value among the roots that were set aside, and gives their bases.
    fn read_roots(&mut self, f: &MachineFunction, inst: Inst) -> Result<Span<Base>> {
        if self.state.calls.listed.is_empty() {
            return Ok(Span::default());
        }
        let Buffers { listed, roots, .. } = &mut self.state.calls;
        // A root that has turned out to be a constant does not move.
        let moving = |root: mir::Operand| match self.state.aliases.of(root.vreg()?) {
            Source::Reg(vreg, _) => Some(self.state.names[vreg].value).filter(|&value| value != Value::UNKNOWN),
            Source::Constant(_) => None,
        };
        roots.reset(self.program.values.len());
        for (pointer, value) in listed.iter().filter_map(|&(pointer, _)| Some((pointer, moving(pointer)?))) {
            if !roots.contains(value) {
                let (bank, role) = (self.program.values[value].bank, Role::LATE | Role::SHOWN | Role::OUTLASTS);
                let operand =
                    self.program.operands.push(OperandData { value, bank, role, constraint: Constraint::Any });
                let base = if f.type_of(pointer) == mir::Type::REF32 { Base::Compressed } else { Base::Itself };
                roots.push(Root { value, operand, base });
            }
        }
        for (pointer, base) in listed.iter().filter_map(|&(pointer, base)| Some((moving(pointer)?, moving(base?)))) {
            let base = match base.map(|base| roots.get(base)) {
                None => Base::Null,
                Some(Some(base)) if base.value == pointer => continue,
                Some(Some(base)) => Base::Root(base.operand),
                Some(None) => return Err(Error::invalid_ir("a derived pointer's base is not a root").at(f, inst)),
            };
            roots.get_mut(pointer).into_iter().for_each(|root| root.base = base);
        }
        Ok(self.program.bases.close_with(roots.as_slice().iter().map(|root| root.base)))
    }
}
