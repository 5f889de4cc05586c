//! The operands of calls and returns.
//!
//! A constant argument is made straight in its register, unseen by regalloc2. A statepoint's ties are gone by now, and
//! a reference that is read later needs no operand: it stays live by itself, in a register or a slot as it deserves.

use tiedown_mir::{
    Bank, Block, Error, Flags, Inst, Opcode, Operand, RegOperand, RegSet, Result, Role, Safepoint, Section, VReg, lower,
};

use super::{Number, Translator};
use crate::aliases::Source;
use crate::program::{Access, Need, Statepoint, Step, Timing};

const MOST_CLOBBERED_BY_A_CHEAP_CALL: usize = 2;

impl Translator<'_> {
    /// Makes a call or a return a node.
    pub(super) fn call(&mut self, inst: Inst) -> Result<()> {
        let clobbers = lower::clobbers(self.f, self.target, inst);
        let mut operands = std::mem::take(&mut self.state.operands);
        let (mut arguments, mut roots) = (0..self.f[inst].num_operands(), 0..0);
        let mut is_statepoint = false;
        if let Some(call) = self.f.call_parts(inst) {
            let site = &self.f.sites[call.site];
            is_statepoint = site.safepoint == Safepoint::Statepoint;
            if site.returns_twice && !call.gc.is_empty() {
                return Err(Error::new("no reference may be live across a call that returns twice").at(self.f, inst));
            }
            arguments = call.results.len() + 1..call.results.len() + 2 + call.args.len();
            if !(call.deopt.is_empty() && call.gc.is_empty()) {
                self.f.operands(inst).clone_into(&mut operands);
                roots = self.set_aside_roots(inst, &operands);
            }
        }

        let leaves = matches!(self.f.opcode(inst), Opcode::RET | Opcode::TAIL_CALL);
        let is_open = self.open(inst, if leaves { RegSet(u64::MAX) } else { clobbers });
        let mut direct = arrayvec::ArrayVec::<Inst, 32>::new();
        for at in arguments {
            if let Operand::Reg(reg) = self.f.operands(inst)[at]
                && let Some(preg) =
                    reg.fixed.filter(|_| is_open && !self.registers.is_half(reg.sub) && !direct.is_full())
                && let Source::Constant(copy) = self.aliases.of(reg.vreg)
            {
                let made = [Operand::Phys(preg, Role::DEF), self.constant_of(copy, reg.vreg)];
                direct.push(self.f.new_inst(Opcode::COPY, &made, Flags::NONE, self.f[inst].pos));
                self.f.operands_mut(inst)[at] = Operand::Phys(preg, Role::empty());
            }
        }
        self.resolve_uses(inst, 0..self.f[inst].num_operands())?;
        self.program.steps.extend(direct.into_iter().chain([inst]).map(Step::from));
        self.constrain(inst)?;
        if is_statepoint && self.aliases.has_roots {
            self.record_roots(&operands, roots);
        }
        let is_call =
            (clobbers & self.available & self.registers.members(Bank(0))).len() > MOST_CLOBBERED_BY_A_CHEAP_CALL;
        let node = self.end_node(self.without_fixed_defs(inst, clobbers));
        (node.is_open, node.is_call, node.is_plain) = (is_open, is_call, false);
        self.state.operands = operands;
        self.state.made.clear();
        Ok(())
    }

    /// Whether the registers of the fixed uses are all among `dead` and can hold nothing else just before `inst`. A
    /// callee in a register is fixed in a spare one even if not, since values that cross the call may take all others.
    fn open(&mut self, inst: Inst, dead: RegSet) -> bool {
        let (mut fixed, mut loose, mut others) = (RegSet::EMPTY, None, false);
        for (at, operand) in self.f.uses(inst).iter().enumerate() {
            match *operand {
                Operand::Reg(RegOperand { fixed: Some(preg), .. }) => fixed = fixed.with(preg),
                Operand::Reg(reg) if reg.role.contains(Role::LATE) => {}
                Operand::Reg(reg)
                    if at == 1 && self.f.opcode(inst).is_call() && !self.registers.is_narrow(self.f, reg.vreg) =>
                {
                    loose = Some(at)
                }
                Operand::Reg(_) => others = true,
                _ => {}
            }
        }
        let spare = ((dead & self.available & self.registers.members(Bank(0))) - fixed).iter().next();
        match (loose, spare) {
            _ if !fixed.is_subset(dead) => return false,
            (Some(at), Some(spare)) => self.f.uses_mut(inst)[at] = self.f.uses(inst)[at].fixed(spare),
            (Some(_), None) => return false,
            (None, _) => {}
        }
        !others
    }

    /// Takes the ties and the roots out of a call and gives its deopt values their types and roles. Gives the place of
    /// the roots in `before`, its operands.
    fn set_aside_roots(&mut self, inst: Inst, before: &[Operand]) -> std::ops::Range<usize> {
        let (defs, uses) = before.split_at(self.f[inst].num_defs());
        let Some(call) = tiedown_mir::CallParts::parse(self.f.opcode(inst), defs, uses) else { return 0..0 };
        let edges = &uses[uses.len() - if call.successors.is_some() { 2 } else { 0 }..];
        let mut kept = std::mem::take(&mut self.state.kept);
        call.results.clone_into(&mut kept);
        kept.extend_from_slice(&uses[..2 + call.args.len()]);
        kept.extend((!call.deopt.is_empty()).then_some(Operand::Section(Section::Deopt)));
        let live_in = self.f.sites[call.site].deopt_live_in;
        for &value in call.deopt {
            let Operand::Reg(reg) = value else {
                kept.push(value);
                continue;
            };
            let ty = self.f.vregs[reg.vreg].ty;
            let role = if live_in && !ty.is_ref() { Role::SLOT_OK } else { Role::SLOT_OK | Role::LATE };
            match self.aliases.of(reg.vreg) {
                Source::Constant(copy)
                    if reg.sub.is_whole() && self.constant_of(copy, reg.vreg) == Operand::Undef(ty) =>
                {
                    kept.push(Operand::Undef(ty))
                }
                Source::Constant(copy)
                    if reg.sub.is_whole() && self.f.type_of(self.constant_of(copy, reg.vreg)) == ty =>
                {
                    kept.push(self.constant_of(copy, reg.vreg));
                }
                _ => kept.extend([Operand::Type(ty), value.plain().with_role(role)]),
            }
        }
        kept.extend((!call.objects.is_empty()).then_some(Operand::Section(Section::Gc)));
        kept.extend_from_slice(call.objects);
        kept.extend_from_slice(edges);
        self.f.replace(inst, self.f.opcode(inst), &kept);
        self.state.kept = kept;
        let end = before.len() - edges.len();
        end - call.gc.len()..end
    }

    /// Records a statepoint's derived pointers, and keeps alive the roots that nothing reads after it.
    fn record_roots(&mut self, before: &[Operand], roots: std::ops::Range<usize>) {
        let first = self.program.derived.len() as u32;
        let relocated = before.iter().take_while(|operand| operand.is_def()).filter(|def| def.is_tied());
        for (def, root) in relocated.zip(before.get(roots).unwrap_or_default().chunk_by(|_, next| !next.is_tied())) {
            let Some(pointer) = self.moving(root[0]) else { continue };
            if !def.vreg().is_some_and(|def| self.state.read[def]) {
                let Number { value, bank, .. } = self.number(pointer);
                self.program.operands.push(Access { value, bank, timing: Timing::LateUse, need: Need::Any });
            }
            if let Some(&base) = root.get(1) {
                let (pointer, base) =
                    (self.number(pointer).value, self.moving(base).map(|base| self.number(base).value));
                self.program.derived.extend((base != Some(pointer)).then_some((pointer, base)));
            }
        }
        let node = self.program.nodes.len() as u32 - 1;
        self.program.statepoints.push(Statepoint { node, derived: first..self.program.derived.len() as u32 });
    }

    /// The register that holds a root, unless it has turned out to be a constant.
    fn moving(&self, root: Operand) -> Option<VReg> {
        if let Source::Reg(vreg, _) = self.aliases.of(root.vreg()?) { Some(vreg) } else { None }
    }

    /// Marks the references that an instruction reads, or that reach one through copies, phis and ties.
    pub(super) fn find_read_references(&mut self, order: &[Block]) {
        let (f, state) = (&*self.f, &mut *self.state);
        state.read.reset(f.vregs.len(), false);
        state.tied_to.reset(f.vregs.len(), VReg::NONE);
        let passes_on = |inst| {
            matches!(f.opcode(inst), Opcode::COPY | Opcode::PHI | Opcode::REG_SEQUENCE)
                && f.result(inst) != VReg::NONE
                && f.vregs[f.result(inst)].ty.is_ref()
        };
        let references = |operands: &[Operand], work: &mut Vec<VReg>| {
            work.extend(operands.iter().filter_map(|operand| operand.vreg()).filter(|&vreg| f.vregs[vreg].ty.is_ref()));
        };
        for &inst in order.iter().flat_map(|&block| f.insts(block)).filter(|&&inst| !passes_on(inst)) {
            let Some(call) = f.call_parts(inst) else {
                references(f.uses(inst), &mut state.work);
                continue;
            };
            [&[call.callee], call.args, call.deopt]
                .into_iter()
                .for_each(|operands| references(operands, &mut state.work));
            for (def, root) in call.relocated.iter().zip(call.roots()) {
                if let (Some(def), Some(pointer)) = (def.vreg(), root.pointer.vreg()) {
                    state.tied_to[def] = pointer;
                }
            }
        }
        while let Some(vreg) = state.work.pop() {
            if std::mem::replace(&mut state.read[vreg], true) {
                continue;
            }
            if state.tied_to[vreg] != VReg::NONE {
                state.work.push(state.tied_to[vreg]);
            } else if passes_on(f.vregs[vreg].def) {
                references(f.uses(f.vregs[vreg].def), &mut state.work);
            }
        }
    }
}
