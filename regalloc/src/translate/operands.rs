//! The operands of ordinary instructions: aliases resolved, constants made, and needs stated.

use tiedown_mir::{
    Bank, Error, Flags, Inst, Opcode, Operand, PReg, RegOperand, RegSet, Result, Role, SubReg, Type, VReg,
};

use super::{Number, Translator};
use crate::aliases::Source;
use crate::program::{Access, Need, Program, Step, Timing};

/// What a reference holds when it has no value, so that a collector can tell.
const UNDEFINED_REF: i64 = 0xFEFE_FEFE;
/// How many constants are kept in registers for later uses in a block.
const MOST_KEPT: usize = 3;
/// Nodes after which a constant is made again, so that it adds little pressure.
const KEPT_FOR: u32 = 8;
/// All of a node's operands are in registers at once, so a chain has few.
const MOST_CHAINED_OPERANDS: usize = 4;

impl Translator<'_> {
    /// Makes a target instruction a node.
    #[inline]
    pub(super) fn instruction(&mut self, inst: Inst) -> Result<()> {
        let first = self.program.operands.len();
        if !self.add_plain_operands(inst) {
            self.program.operands.truncate(first);
            return self.demanding_instruction(inst, false);
        }
        let is_chained = self.chain(inst, first);
        self.program.steps.push(Step { inst, is_chained });
        if is_chained {
            let Program { nodes, steps, operands, .. } = self.program;
            nodes
                .last_mut()
                .into_iter()
                .for_each(|end| (end.steps, end.operands) = (steps.len() as u32, operands.len() as u32));
        } else if let Some(operand) = self.program.operands.get(first) {
            self.end_plain_node(operand.is_def().into());
        }
        Ok(())
    }

    /// Lets `inst`, whose operands start at `first`, join the last node if it alone reads that node's def and may as
    /// well overwrite it. That saves a value, and regalloc2's time goes mostly by values.
    #[inline]
    fn chain(&mut self, inst: Inst, first: usize) -> bool {
        let Program { regions, nodes, steps, operands, values, .. } = self.program;
        let (&[def, input, ref others @ ..], [.., last, _]) =
            (&operands[first..], &nodes[regions.last().map_or(0, |region| region.nodes.start as usize)..])
        else {
            return false;
        };
        let earlier = &operands[last.operands as usize..first];
        let [made, ..] = *earlier else { return false };
        if made.value != input.value || !(def.is_def() && made.is_def() && last.is_plain && def.bank == made.bank) {
            return false;
        }
        // An untied def keeps its freedom if it could share with another use, or would be bound to an older value.
        let is_free = match (def.need, made.need) {
            (Need::Reuse(_), Need::Reuse(_)) => others.iter().all(|other| other.value != earlier[1].value),
            (Need::Reuse(_), _) => true,
            (_, need) => others.is_empty() && need == Need::Reg,
        };
        let read = self.f.uses(inst).iter().find_map(|operand| operand.vreg());
        if !is_free
            || earlier.len() + others.len() > MOST_CHAINED_OPERANDS
            || !read.is_some_and(|read| self.state.numbers[read].has_sole_use)
        {
            return false;
        }
        // A def of half a pair has an operand for the other half, which no step names.
        let writes_half = |step: &Step| matches!(self.f.defs(step.inst), [Operand::Reg(def)] if !def.sub.is_whole());
        if self.registers.pairs.is_some() && steps[last.steps as usize..].iter().any(writes_half) {
            return false;
        }
        values.swap_remove(made.index());
        self.state.numbers[self.f.result(inst)].value = made.value;
        operands.drain(first..first + 2);
        operands[first..].iter_mut().for_each(|other| other.timing = Timing::LaterStep);
        true
    }

    /// Adds the operands of `inst` for as long as they suit a plain node as they are, and tells whether all did.
    #[inline]
    fn add_plain_operands(&mut self, inst: Inst) -> bool {
        let data = self.f[inst];
        if data.num_defs() > 1 || !data.opcode.desc(self.table).clobbers.is_empty() {
            return false;
        }
        let mut tied_at = usize::MAX;
        if let [Operand::Reg(RegOperand { vreg, role, fixed, .. })] = *self.f.defs(inst) {
            if fixed.is_some() || role - Role::TIED != Role::DEF || self.aliases.half(vreg).is_some() {
                return false;
            }
            let Number { value, bank, is_plain: true, .. } = self.number(vreg) else { return false };
            let need = if role == Role::DEF { Need::Reg } else { Need::Reuse(1) };
            self.program.operands.push(Access { value, bank, timing: Timing::Def, need });
            tied_at = if role == Role::DEF { usize::MAX } else { self.program.operands.len() };
        }
        for operand in self.f.uses(inst) {
            let &Operand::Reg(RegOperand { vreg, sub, role, fixed }) = operand else { continue };
            let Some(&Number { value, bank, is_plain: true, .. }) = self.state.numbers.get(vreg) else { return false };
            let expected = if self.program.operands.len() == tied_at { Role::TIED } else { role & Role::SLOT_OK };
            if role != expected || fixed.is_some() || self.registers.is_half(sub) {
                return false;
            }
            let need = if role == Role::SLOT_OK { Need::Any } else { Need::Reg };
            self.program.operands.push(Access { value, bank, timing: Timing::Use, need });
        }
        tied_at != self.program.operands.len()
    }

    /// Makes any instruction but a call a node.
    #[inline(never)]
    pub(super) fn demanding_instruction(&mut self, inst: Inst, ends_block: bool) -> Result<()> {
        self.resolve_uses(inst, 0..self.f[inst].num_operands())?;
        self.program.steps.push(inst.into());
        self.constrain(inst)?;
        let clobbers = self.f.opcode(inst).desc(self.table).clobbers;
        // With nothing to allocate, it rides with the next node.
        let has_operands =
            self.program.nodes.last().is_some_and(|node| self.program.operands.len() > node.operands as usize);
        if has_operands || ends_block || !clobbers.is_empty() {
            self.end_node(self.without_fixed_defs(inst, clobbers));
        }
        Ok(())
    }

    /// regalloc2 forbids a clobber of a register that the instruction defines.
    #[inline]
    pub(super) fn without_fixed_defs(&self, inst: Inst, clobbers: RegSet) -> RegSet {
        if clobbers.is_empty() {
            return clobbers;
        }
        let fixed =
            self.f.defs(inst).iter().filter_map(|def| if let Operand::Reg(reg) = def { reg.fixed } else { None });
        self.registers.overlapping(clobbers) - fixed.collect()
    }

    /// Makes each use among these operands name its source, after whatever must be computed for it.
    #[inline]
    pub(super) fn resolve_uses(&mut self, inst: Inst, operands: std::ops::Range<usize>) -> Result<()> {
        for at in operands.start.max(self.f[inst].num_defs())..operands.end {
            let Operand::Reg(reg) = self.f.operands(inst)[at] else { continue };
            let is_plain = self.state.numbers.get(reg.vreg).is_some_and(|number| number.is_plain);
            if !(reg.sub.is_whole() && (is_plain || self.aliases.is_own(reg.vreg))) {
                let resolved = self.resolve(inst, reg)?;
                self.f.operands_mut(inst)[at] = Operand::Reg(resolved);
            }
        }
        Ok(())
    }

    /// The operand with its source's register, and a subregister only if that is half of a pair.
    fn resolve(&mut self, inst: Inst, mut reg: RegOperand) -> Result<RegOperand> {
        let (named, own_half) = (reg.vreg, Some(reg.sub).filter(|&sub| self.registers.is_half(sub)));
        let (vreg, aliased_half) = match self.aliases.of(named) {
            Source::Reg(vreg, sub) => (vreg, sub),
            Source::Constant(copy) => {
                (self.constant_in_register(inst, self.constant_of(copy, named), named)?, SubReg::WHOLE)
            }
        };
        let narrow = self.registers.is_narrow(self.f, named);
        (reg.vreg, reg.sub) = (vreg, own_half.unwrap_or(aliased_half));
        let needs_own_register = reg.fixed.is_some() || reg.role.contains(Role::TIED) || (narrow && own_half.is_none());
        if !reg.sub.is_whole() && needs_own_register {
            let single = self.temporary(named, own_half.unwrap_or_default());
            self.copy(inst, Operand::def(single), Operand::part(vreg, reg.sub))?;
            (reg.vreg, reg.sub) = (single, SubReg::WHOLE);
        }
        if self.f.vregs[named].class != self.f.vregs[reg.vreg].class
            && (narrow || self.registers.is_narrow(self.f, reg.vreg))
        {
            // The class that binds this use is that of the name it had.
            reg.vreg = self.same_value_as(reg.vreg, named);
        }
        Ok(reg)
    }

    /// Another name for the value of `vreg`, in the class of `model` if that is of the same bank.
    fn same_value_as(&mut self, vreg: VReg, model: VReg) -> VReg {
        let same_bank = self.registers.bank(self.f, vreg) == self.registers.bank(self.f, model);
        let (number, name) = (self.number(vreg), self.f.new_vreg_like(if same_bank { model } else { vreg }));
        self.state.numbers.grow(self.f.vregs.len(), super::UNNUMBERED);
        self.state.numbers[name] =
            Number { is_plain: !self.registers.is_narrow(self.f, name), has_sole_use: false, ..number };
        name
    }

    /// The constant that `copy` makes for `vreg`.
    pub(super) fn constant_of(&self, copy: Inst, vreg: VReg) -> Operand {
        let ty = self.f.vregs[vreg].ty;
        self.defined(if copy == Inst::NONE { Operand::Undef(ty) } else { self.f.uses(copy)[0] })
    }

    fn defined(&self, constant: Operand) -> Operand {
        if constant == Operand::Undef(Type::REF) { self.f.constant(Type::REF, UNDEFINED_REF) } else { constant }
    }

    fn constant_in_register(&mut self, user: Inst, constant: Operand, model: VReg) -> Result<VReg> {
        let (bank, now) = (self.registers.bank(self.f, model), self.program.nodes.len() as u32);
        let is_ref = self.f.vregs[model].ty.is_ref();
        let fits = |vreg| self.registers.bank(self.f, vreg) == bank && self.f.vregs[vreg].ty.is_ref() == is_ref;
        let kept =
            self.state.made.iter_mut().find(|made| made.0 == constant && now - made.2 <= KEPT_FOR && fits(made.1));
        if let Some((_, vreg, last_use)) = kept {
            *last_use = now;
            return Ok(*vreg);
        }
        let vreg = self.temporary(model, SubReg::WHOLE);
        self.copy(user, Operand::def(vreg), constant)?;
        if self.state.made.len() == MOST_KEPT {
            self.state.made.remove(0);
        }
        self.state.made.push((constant, vreg, now));
        Ok(vreg)
    }

    /// Makes a node that copies a resolved value, for `user`.
    pub(super) fn copy(&mut self, user: Inst, to: Operand, from: Operand) -> Result<()> {
        let inst = self.f.new_inst(Opcode::COPY, &[to, from], Flags::NONE, self.f[user].pos);
        self.program.steps.push(inst.into());
        self.constrain(inst)?;
        self.end_node(RegSet::EMPTY);
        Ok(())
    }

    /// A whole register in the bank of `phi` that holds `value`.
    pub(super) fn phi_argument(&mut self, phi: Inst, value: Operand) -> Result<VReg> {
        let def = self.f.result(phi);
        let value = match value {
            Operand::Reg(reg) => match self.aliases.of(reg.vreg) {
                Source::Constant(copy) if !self.registers.is_half(reg.sub) => self.constant_of(copy, reg.vreg),
                _ => Operand::Reg(self.resolve(phi, reg)?),
            },
            constant => self.defined(constant),
        };
        let mut role = Role::DEF;
        match value {
            Operand::Reg(RegOperand { vreg, sub: SubReg::WHOLE, .. })
                if self.registers.bank(self.f, vreg) == self.registers.bank(self.f, def)
                    && self.f.vregs[vreg].ty.is_ref() == self.f.vregs[def].ty.is_ref() =>
            {
                return Ok(vreg);
            }
            Operand::Const(ty, bits) if !ty.is_float() && !ty.is_vector() && i32::try_from(bits).is_ok() => {
                role |= Role::SLOT_OK
            }
            Operand::Undef(_) => role |= Role::SLOT_OK,
            _ => {}
        }
        let vreg = self.temporary(def, SubReg::WHOLE);
        self.copy(phi, Operand::reg(vreg).with_role(role), value)?;
        Ok(vreg)
    }

    /// Translates a `reg_sequence` or an `insert_subreg` that is not an alias.
    pub(super) fn assemble(&mut self, inst: Inst) -> Result<()> {
        let inserting = self.f.opcode(inst) == Opcode::INSERT_SUBREG;
        for at in 1..self.f[inst].num_operands() {
            let operand = self.f.operands(inst)[at];
            let is_half =
                matches!(self.f.operands(inst).get(at + 1), Some(&Operand::Sub(sub)) if self.registers.is_half(sub));
            self.f.operands_mut(inst)[at] = match operand {
                Operand::Reg(reg) if is_half && !self.registers.is_half(reg.sub) => match self.aliases.of(reg.vreg) {
                    Source::Constant(copy) => self.constant_of(copy, reg.vreg),
                    Source::Reg(..) => operand,
                },
                _ if inserting && !is_half && operand.is_constant() => {
                    self.constant_in_register(inst, operand, self.f.result(inst))?.into()
                }
                _ => operand,
            };
        }
        if inserting {
            self.f.operands_mut(inst)[..2].iter_mut().for_each(|operand| *operand = operand.with_role(Role::TIED));
        } else {
            // The halves are written one after the other, so the first must not overwrite the source of the second.
            self.resolve_uses(inst, 0..self.f[inst].num_operands())?;
            if self.f.uses(inst).iter().any(|part| matches!(part, Operand::Reg(reg) if !reg.sub.is_whole())) {
                let def = &mut self.f.operands_mut(inst)[0];
                *def = def.with_role(Role::EARLY);
            }
        }
        self.demanding_instruction(inst, false)
    }

    /// Adds an operand for each virtual register of `inst`, whose uses are resolved.
    #[inline]
    pub(super) fn constrain(&mut self, inst: Inst) -> Result<()> {
        let first = self.program.operands.len();
        let (mut tied, mut narrow, mut partner) = (false, false, None);
        for at in 0..self.f[inst].num_operands() {
            let Operand::Reg(mut reg) = self.f.operands(inst)[at] else { continue };
            let timing = if reg.role.contains(Role::DEF) {
                if let Some(half) = self.aliases.half(reg.vreg) {
                    (reg.vreg, reg.sub, partner) = (half.pair, half.sub, half.partner);
                    self.f.operands_mut(inst)[at] = Operand::Reg(reg);
                }
                if reg.role & (Role::EARLY | Role::TIED) == Role::EARLY { Timing::EarlyDef } else { Timing::Def }
            } else if reg.role.contains(Role::LATE) {
                Timing::LateUse
            } else {
                Timing::Use
            };
            let Number { value, bank, is_plain, .. } = self.number(reg.vreg);
            tied |= reg.role.contains(Role::TIED);
            // The runtime reads a deopt value from any register.
            let is_narrow = !(is_plain || reg.role.contains(Role::SLOT_OK) && self.f.opcode(inst).is_call());
            narrow |= is_narrow;
            let need = match reg.fixed {
                Some(preg) => self.fixed_in(inst, preg, bank)?,
                None if !reg.role.contains(Role::SLOT_OK) || is_narrow => Need::Reg,
                None => Need::Any,
            };
            self.program.operands.push(Access { value, bank, timing, need });
        }
        if narrow {
            self.confine(inst, first)?;
        }
        if tied {
            self.tie(inst, first);
        }
        if let Some(partner) = partner {
            let Number { value, bank, .. } = self.number(partner);
            self.program.operands[first].need = Need::Reuse((self.program.operands.len() - first) as u8);
            self.program.operands.push(Access { value, bank, timing: Timing::Use, need: Need::Reg });
        }
        Ok(())
    }

    #[inline]
    fn fixed_in(&mut self, inst: Inst, preg: PReg, bank: u8) -> Result<Need> {
        if !(self.available & self.registers.members(Bank(bank))).contains(preg) {
            return Err(self.unavailable(inst, preg));
        }
        self.state.demand.fixed = self.state.demand.fixed.with(preg);
        Ok(Need::Fixed(preg))
    }

    #[cold]
    fn unavailable(&self, inst: Inst, preg: PReg) -> Error {
        let name = self.registers.file.register(preg).name;
        Error::new(format!("${name} is not free for allocation in this function")).at(self.f, inst)
    }

    /// The virtual registers of `inst`, each with the place of its operand, given that of the first.
    fn numbered(&self, inst: Inst, first: usize) -> impl Iterator<Item = (usize, RegOperand)> + Clone {
        let regs = self
            .f
            .operands(inst)
            .iter()
            .filter_map(|operand| if let Operand::Reg(reg) = operand { Some(*reg) } else { None });
        (first..).zip(regs)
    }

    /// Keeps operands within their narrow classes by picking a member for each. regalloc2's own bound on a register's
    /// number panics in its single-pass allocator, and gives wrong code beside a fixed use of the same value.
    #[cold]
    fn confine(&mut self, inst: Inst, first: usize) -> Result<()> {
        let regs: Vec<_> = self.numbered(inst, first).collect();
        let clobbers = self.f.opcode(inst).desc(self.table).clobbers;
        let mut taken = clobbers | regs.iter().filter_map(|(_, reg)| reg.fixed).collect();
        let mut narrow: Vec<_> =
            regs.iter().filter_map(|&(at, reg)| Some((at, reg, self.registers.narrow(self.f, reg.vreg)?))).collect();
        narrow.retain(|(_, reg, _)| {
            reg.fixed.is_none() && !(self.f.opcode(inst).is_call() && reg.role.contains(Role::SLOT_OK))
        });
        narrow.sort_by_key(|&(.., members)| members.len());
        for (at, reg, members) in narrow {
            let free = (members & self.available) - taken;
            // The lowest singles and the highest pairs are the least likely to overlap.
            let is_pair = Some(self.registers.bank(self.f, reg.vreg)) == self.registers.pairs;
            let preg = if is_pair { free.iter().last() } else { free.iter().next() };
            let preg = preg.ok_or_else(|| {
                Error::new("its operands need more registers than their classes have").at(self.f, inst)
            })?;
            taken = taken.with(preg);
            self.program.operands[at].need = self.fixed_in(inst, preg, self.program.operands[at].bank)?;
        }
        Ok(())
    }

    /// Puts each tied def where its use is: by reuse, or in the same register if either is fixed.
    fn tie(&mut self, inst: Inst, first: usize) {
        let mut from = 0;
        for nth in 0..self.f[inst].num_defs() {
            let Some((def, def_reg)) =
                self.numbered(inst, first).nth(nth).filter(|(_, reg)| reg.role.contains(Role::DEF | Role::TIED))
            else {
                continue;
            };
            let is_tied_use =
                |&(at, reg): &(usize, RegOperand)| at >= from && reg.role & (Role::DEF | Role::TIED) == Role::TIED;
            let Some((input, input_reg)) = self.numbered(inst, first).find(is_tied_use) else { return };
            from = input + 1;
            let needs = [def, input].map(|at| self.program.operands[at].need);
            let size = |reg: RegOperand| {
                if reg.fixed.is_some() {
                    0
                } else {
                    self.registers.narrow(self.f, reg.vreg).map_or(usize::MAX, RegSet::len)
                }
            };
            let (of_def, of_input) = match needs[usize::from(size(input_reg) < size(def_reg))] {
                fixed @ Need::Fixed(_) => (fixed, fixed),
                _ => (Need::Reuse((input - first) as u8), Need::Reg),
            };
            (self.program.operands[def].need, self.program.operands[input].need) = (of_def, of_input);
        }
    }
}
