//! The operands of an instruction: aliases resolved, and constraints stated.

use tiedown_mir::{
    self as mir, Error, Inst, MachineFunction, Opcode, PReg, RegOperand, RegSet, Result, SharedSort, SubReg,
};

use super::aliases::Source;
use super::{Constraint, Demands, Name, NodeData, Operand, OperandData, Origin, Reader, Role};
use crate::ids::Span;

/// What the operands of a node that is being read have asked for.
#[derive(Clone, Copy)]
pub(super) struct Asked {
    first: Operand,
    defs: usize,
    /// The roles of all of them together.
    roles: mir::Role,
    fixed_defs: RegSet,
    fixed_uses: RegSet,
}

/// The tied operands of a node, by their places. Only a call has more operands than this holds, and it has no ties.
#[derive(Clone, Copy, Default)]
struct Places(u64);

impl Places {
    #[inline]
    fn within(self, places: std::ops::Range<usize>) -> impl Iterator<Item = usize> {
        let rests = std::iter::successors(Some(self.0), |&bits| Some(bits & bits.wrapping_sub(1)));
        rests
            .map(|bits| bits.trailing_zeros() as usize)
            .take_while(move |&at| at < places.end.min(64))
            .filter(move |&at| at >= places.start)
    }
}

/// What an early def or a late use adds to its role.
fn timing(reg: RegOperand, constraint: Constraint) -> Role {
    match (reg.role.contains(mir::Role::DEF), constraint, reg.fixed) {
        (true, ..) if reg.role.contains(mir::Role::EARLY) => Role::EARLY,
        (false, Constraint::Any, None) if reg.role.contains(mir::Role::LATE) => {
            Role::LATE | Role::OUTLASTS | Role::SHOWN
        }
        (false, ..) if reg.role.contains(mir::Role::LATE) => Role::LATE | Role::OUTLASTS,
        _ => Role::empty(),
    }
}

impl Reader<'_> {
    /// Makes a node of any instruction but a call.
    #[inline(never)]
    pub(super) fn instruction(&mut self, f: &mut MachineFunction, inst: Inst) -> Result<()> {
        self.clobbering_instruction(f, inst, f.opcode(inst).desc(self.table).clobbers)
    }

    #[inline(always)]
    pub(super) fn clobbering_instruction(
        &mut self,
        f: &mut MachineFunction,
        inst: Inst,
        clobbers: RegSet,
    ) -> Result<()> {
        let asked = self.read_operands(f, inst)?;
        let is_timed = asked.roles.intersects(mir::Role::EARLY | mir::Role::LATE);
        if is_timed | (asked.defs > 1) | !(clobbers | asked.fixed_defs | asked.fixed_uses).is_empty() {
            self.outlast_defs(asked, |_| true);
            self.push_demanding_node(inst, asked, self.registers.overlapping(clobbers));
        } else {
            self.push_node(inst, asked.first, asked.defs);
        }
        Ok(())
    }

    #[inline(always)]
    pub(super) fn push_node(&mut self, inst: Inst, first: Operand, defs: usize) -> super::Node {
        let (defs, uses) = Span::new(first, self.program.operands.next_key()).split_at(defs);
        self.program.nodes.push(NodeData { inst, defs, uses, demands: None.into() })
    }

    #[inline]
    pub(super) fn push_demanding_node(&mut self, inst: Inst, asked: Asked, clobbers: RegSet) -> &mut Demands {
        let node = self.push_node(inst, asked.first, asked.defs);
        let demands = self.program.demands.push(Demands {
            node,
            destroyed: clobbers | asked.fixed_defs,
            fixed_defs: asked.fixed_defs,
            fixed_uses: asked.fixed_uses,
            is_call: false,
            is_open: false,
            is_statepoint: false,
            bases: Span::default(),
        });
        self.program.nodes[node].demands = demands.into();
        &mut self.program.demands[demands]
    }

    /// Keeps the defs out of the registers of the uses that are neither fixed nor tied to them.
    #[inline]
    pub(super) fn outlast_defs(&mut self, asked: Asked, among: impl Fn(OperandData) -> bool) {
        let all = Span::new(asked.first, self.program.operands.next_key());
        let operands = &mut self.program.operands[all];
        for at in asked.defs..operands.len() {
            let reuses = |def: &OperandData| match def.constraint {
                Constraint::Reuse(input) => {
                    usize::from(input) == at
                        || (operands[usize::from(input)].value == operands[at].value && !def.is(Role::EARLY))
                }
                _ => false,
            };
            if among(operands[at]) && operands[at].fixed().is_none() && !operands[..asked.defs].iter().any(reuses) {
                operands[at].role |= Role::OUTLASTS;
            }
        }
    }

    /// Adds an operand for each virtual register of `inst`, with all that it and their classes ask for.
    #[inline(always)]
    pub(super) fn read_operands(&mut self, f: &mut MachineFunction, inst: Inst) -> Result<Asked> {
        let partner = if self.registers.pairs.is_some() { self.name_halves(f, inst)? } else { None };
        let (f, first, none) = (&*f, self.program.operands.next_key(), RegSet::EMPTY);
        let mut asked = Asked { first, defs: 0, roles: mir::Role::empty(), fixed_defs: none, fixed_uses: none };
        let (mut tied, mut is_narrow) = (Places::default(), false);
        for operand in f.operands(inst) {
            let mir::Operand::Reg(reg) = operand else { continue };
            let (Name { value, bank, is_plain }, role, constraint) = if reg.role.contains(mir::Role::DEF) {
                asked.defs += 1;
                let role = if f.opcode(inst) == Opcode::COPY { Role::DEF | Role::COPIED } else { Role::DEF };
                (self.define(f, reg.vreg, Origin::Def), role, Constraint::Reg)
            } else {
                let constraint = if reg.role.contains(mir::Role::SLOT_OK) { Constraint::Any } else { Constraint::Reg };
                (self.state.names[reg.vreg], Role::empty(), constraint)
            };
            let at = self.program.operands.push(OperandData { value, bank, role, constraint });
            if !is_plain {
                is_narrow |= self.resolve(f, reg, at);
            }
            if reg.role.intersects(mir::Role::EARLY | mir::Role::LATE | mir::Role::TIED) {
                let operand = &mut self.program.operands[at];
                (operand.role, asked.roles) = (operand.role | timing(*reg, operand.constraint), asked.roles | reg.role);
                tied.0 |= u64::from(reg.role.contains(mir::Role::TIED)).unbounded_shl(at.as_u32() - first.as_u32());
            }
            if let Some(fixed) = reg.fixed {
                self.fix(f, inst, at, fixed, &mut asked)?;
            }
        }
        if is_narrow {
            asked = self.confine(f, inst, asked)?;
        }
        if tied.0 != 0 || partner.is_some() {
            asked = self.tie(f, inst, asked, tied, partner)?;
        }
        Ok(asked)
    }

    /// Gives a use the value that it reads, which may be a constant, or half of a pair. Tells whether the operand's class
    /// is narrow.
    #[inline(never)]
    fn resolve(&mut self, f: &MachineFunction, reg: &RegOperand, at: Operand) -> bool {
        let (class, operand) = (self.registers.class(f, reg.vreg), self.program.operands[at]);
        let operand = match self.state.aliases.of(reg.vreg) {
            _ if operand.is(Role::DEF) => operand,
            Source::Reg(source, sub) => {
                let value = self.widened(source, class.bytes);
                let bank = self.program.values[value].bank;
                if sub.is_whole() && class.narrow.is_none() {
                    self.state.names[reg.vreg] = Name { value, bank, is_plain: true };
                }
                OperandData { value, bank, ..operand }
            }
            Source::Constant(maker) => {
                let constant = self.constant_of(f, maker, reg.vreg);
                let (value, gained) = self.use_constant(f, constant, class.bank, reg.fixed.is_some());
                OperandData { value, bank: class.bank, role: gained, constraint: Constraint::Reg }
            }
        };
        self.usage.bytes[operand.bank] = self.usage.bytes[operand.bank].max(class.bytes);
        self.program.operands[at] = operand;
        class.narrow.is_some()
    }

    /// Makes each operand that is half of a pair say so, and copies one that must be in a particular register into a
    /// single. Gives the pair that the def completes, if it does.
    fn name_halves(&mut self, f: &mut MachineFunction, inst: Inst) -> Result<Option<mir::VReg>> {
        for at in f[inst].num_defs()..f[inst].num_operands() {
            let mir::Operand::Reg(reg) = f.operands(inst)[at] else { continue };
            let is_bound = reg.fixed.is_some() || reg.role.contains(mir::Role::TIED);
            let half = match self.state.aliases.of(reg.vreg) {
                _ if self.registers.is_half(reg.sub) && is_bound => mir::Operand::part(reg.vreg, reg.sub),
                Source::Reg(pair, sub) if !sub.is_whole() && (is_bound || self.registers.is_narrow(f, reg.vreg)) => {
                    mir::Operand::part(pair, sub)
                }
                Source::Reg(_, sub) if !sub.is_whole() => {
                    f.operands_mut(inst)[at] = mir::Operand::Reg(RegOperand { sub, ..reg });
                    continue;
                }
                _ => continue,
            };
            let single = self.copy_for(f, inst, reg.vreg, self.registers.bank_of_part(f, reg.vreg, reg.sub), half)?;
            if !self.registers.is_half(reg.sub) {
                // The class that binds this use is that of the name it had.
                (f.vregs[single].class, self.state.names[single].is_plain) = (f.vregs[reg.vreg].class, false);
            }
            f.operands_mut(inst)[at] = mir::Operand::Reg(RegOperand { vreg: single, sub: SubReg::WHOLE, ..reg });
        }
        let [mir::Operand::Reg(def), ..] = f.operands_mut(inst) else { return Ok(None) };
        let Some(half) = self.state.pairs.half(def.vreg).filter(|_| def.role.contains(mir::Role::DEF)) else {
            return Ok(None);
        };
        (def.vreg, def.sub) = (half.pair, half.sub);
        Ok(half.partner)
    }

    /// Makes a node of a `reg_sequence` or an `insert_subreg` that is not an alias.
    pub(super) fn assemble(&mut self, f: &mut MachineFunction, inst: Inst) -> Result<()> {
        let (whole, is_insertion) = (f.result(inst), f.opcode(inst) == Opcode::INSERT_SUBREG);
        let mut reads_half = false;
        for at in 1..f[inst].num_operands() {
            let (operand, next) = (f.operands(inst)[at], f.operands(inst).get(at + 1));
            let fills_half = matches!(next, Some(&mir::Operand::Sub(sub)) if self.registers.is_half(sub));
            match operand {
                mir::Operand::Reg(reg) if self.registers.is_half(reg.sub) => reads_half = true,
                mir::Operand::Reg(reg) => match self.state.aliases.of(reg.vreg) {
                    Source::Constant(maker) if fills_half => {
                        f.operands_mut(inst)[at] = self.constant_of(f, maker, reg.vreg)
                    }
                    Source::Constant(_) => {}
                    Source::Reg(_, sub) => reads_half |= !sub.is_whole(),
                },
                _ if is_insertion && !fills_half && operand.is_constant() => {
                    let made = self.copy_for(f, inst, whole, self.registers.bank(f, whole), operand)?;
                    f.operands_mut(inst)[at] = made.into();
                }
                _ => {}
            }
        }
        let operands = f.operands_mut(inst);
        if is_insertion {
            operands[..2].iter_mut().for_each(|operand| *operand = operand.with_role(mir::Role::TIED));
        } else if reads_half {
            // The halves are written one after the other, so the first must not overwrite the source of the second.
            operands[0] = operands[0].with_role(mir::Role::EARLY);
        }
        self.instruction(f, inst)
    }

    #[inline(always)]
    fn fix(&mut self, f: &MachineFunction, inst: Inst, operand: Operand, reg: PReg, asked: &mut Asked) -> Result<()> {
        let operand = &mut self.program.operands[operand];
        if !(self.available & self.registers.members(operand.bank)).contains(reg) {
            return Err(self.unavailable(f, inst, reg));
        }
        operand.constraint = Constraint::Fixed(reg);
        match operand.is(Role::DEF) {
            true => asked.fixed_defs = asked.fixed_defs.with(reg),
            false => asked.fixed_uses = asked.fixed_uses.with(reg),
        }
        self.usage.fixed = self.usage.fixed.with(reg);
        Ok(())
    }

    #[cold]
    fn unavailable(&self, f: &MachineFunction, inst: Inst, reg: PReg) -> Error {
        let name = self.registers.file.register(reg).name;
        Error::invalid_ir(format!("${name} is not free for allocation in this function")).at(f, inst)
    }

    /// The virtual registers of `inst`, each with its operand.
    fn numbered<'f>(
        &self,
        f: &'f MachineFunction,
        inst: Inst,
        asked: Asked,
    ) -> impl Iterator<Item = (Operand, RegOperand)> + use<'f> {
        let reg = |operand: &mir::Operand| if let mir::Operand::Reg(reg) = *operand { Some(reg) } else { None };
        (asked.first.as_u32()..).map(Operand::from_u32).zip(f.operands(inst).iter().filter_map(reg))
    }

    /// Keeps operands within their narrow classes by picking a member for each. Such classes are rare.
    #[cold]
    fn confine(&mut self, f: &MachineFunction, inst: Inst, mut asked: Asked) -> Result<Asked> {
        // The runtime reads a deopt value from any register.
        let is_deopt = |reg: RegOperand| f.opcode(inst).is_call() && reg.role.contains(mir::Role::SLOT_OK);
        let loose = self.numbered(f, inst, asked).filter(|&(_, reg)| reg.fixed.is_none() && !is_deopt(reg));
        let mut narrow: Vec<_> =
            loose.filter_map(|(operand, reg)| Some((operand, self.registers.narrow(f, reg.vreg)?))).collect();
        narrow.order_by_key(|&(_, members)| members.len());
        let clobbers = f.opcode(inst).desc(self.table).clobbers;
        for (operand, members) in narrow {
            let free = (members & self.available) - clobbers - asked.fixed_defs - asked.fixed_uses;
            // The lowest singles and the highest pairs are the least likely to overlap.
            let is_pair = Some(self.program.operands[operand].bank) == self.registers.pairs;
            let Some(reg) = (if is_pair { free.iter().last() } else { free.iter().next() }) else {
                return Err(Error::unsupported("its operands need more registers than their classes have").at(f, inst));
            };
            self.fix(f, inst, operand, reg, &mut asked)?;
        }
        Ok(asked)
    }

    /// Puts each tied def where its use is: by reuse, or in the same register if either is fixed. A def that completes a
    /// pair reuses its `partner`.
    #[inline(never)]
    fn tie(
        &mut self,
        f: &MachineFunction,
        inst: Inst,
        mut asked: Asked,
        tied: Places,
        partner: Option<mir::VReg>,
    ) -> Result<Asked> {
        let all = Span::new(asked.first, self.program.operands.next_key());
        for places in tied.within(0..asked.defs).zip(tied.within(asked.defs..all.len())) {
            let (def, input) = (all.at(places.0), all.at(places.1));
            let fixed = [self.program.operands[def].fixed(), self.program.operands[input].fixed()];
            let freedom = |place: usize| match self.numbered(f, inst, asked).nth(place) {
                Some((_, reg)) if reg.fixed.is_none() => {
                    self.registers.narrow(f, reg.vreg).map_or(usize::MAX, RegSet::len)
                }
                _ => 0,
            };
            if fixed == [None; 2] {
                self.program.operands[def].constraint = Constraint::Reuse(places.1 as u8);
                self.program.operands[input].constraint = Constraint::Reg;
            } else if let Some(reg) = fixed[usize::from(freedom(places.1) < freedom(places.0))] {
                self.fix(f, inst, def, reg, &mut asked)?;
                self.fix(f, inst, input, reg, &mut asked)?;
            }
        }
        if let Some(partner) = partner {
            let (value, bank) = (self.value_of(partner), self.program.operands[asked.first].bank);
            self.program.operands.push(OperandData { value, bank, role: Role::empty(), constraint: Constraint::Reg });
            self.program.operands[asked.first].constraint = Constraint::Reuse(all.len() as u8);
        }
        self.outlast_defs(asked, |_| true);
        Ok(asked)
    }
}
