//! Gives one name to values that may share a register, so that copies between them cost nothing.
//!
//! A copy within a bank, a half of a pair, and a statepoint's tied def all become other names for their source, and a
//! phi whose values then agree becomes one too. A copy of a constant becomes a name for the constant. A reference
//! never shares with a value that is not one, because the collector would change both.

use tiedown_mir::entities::Table;
use tiedown_mir::{Block, Inst, MachineFunction, Opcode, Operand, RegOperand, Role, SubReg, VReg};

use crate::registers::Registers;

/// Phis are trivial from the inside of a loop nest outwards, one level a round. Stopping early only costs moves.
const MAX_PHI_ROUNDS: usize = 8;

/// Where a virtual register's value is found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// In this register, or in one half of it if it is a pair.
    Reg(VReg, SubReg),
    /// Nowhere: it is the operand of this `copy`, or any value if there is none.
    Constant(Inst),
}

/// A def that writes one half of a pair in place of its own register.
#[derive(Clone, Copy, Debug)]
pub struct Half {
    pub pair: VReg,
    pub sub: SubReg,
    /// The pair that holds the other half already.
    pub partner: Option<VReg>,
}

/// The source of every virtual register of one function.
#[derive(Default)]
pub struct Aliases {
    sources: Table<VReg, Source>,
    halves: Table<VReg, Option<Half>>,
    use_counts: Table<VReg, u32>,
    phis: Vec<Inst>,
    /// Whether the function has a statepoint with roots.
    pub has_roots: bool,
}

impl Aliases {
    /// Finds the aliases in `order`, which has defs before their uses.
    pub fn compute(&mut self, f: &mut MachineFunction, order: &[Block], registers: &Registers) {
        self.sources.fill_with(f.vregs.len(), |vreg| Source::Reg(vreg, SubReg::WHOLE));
        self.halves.reset(0, None);
        self.phis.clear();
        self.has_roots = false;
        let mut sequences = false;
        self.use_counts.reset(f.vregs.len(), 0);
        order.iter().flat_map(|&block| f.insts(block)).for_each(|&inst| {
            f.uses(inst).iter().filter_map(|operand| operand.vreg()).for_each(|vreg| self.use_counts[vreg] += 1);
            if f.opcode(inst) > Opcode::INVOKE {
                return;
            }
            match (f.opcode(inst), f.operands(inst)) {
                (Opcode::COPY, &[Operand::Reg(def), value]) if value.is_constant() => {
                    self.sources[def.vreg] = Source::Constant(inst);
                }
                (Opcode::COPY, &[Operand::Reg(def), Operand::Reg(value)])
                | (Opcode::REG_SEQUENCE, &[Operand::Reg(def), Operand::Reg(value), _]) => {
                    self.link(f, registers, def.vreg, value);
                }
                (Opcode::REG_SEQUENCE, &[Operand::Reg(def), a, Operand::Sub(a_sub), b, Operand::Sub(b_sub)]) => {
                    match (self.of_value(registers, a), self.of_value(registers, b)) {
                        (Some(Source::Reg(x, x_sub)), Some(Source::Reg(y, y_sub)))
                            if (x, x_sub, y_sub) == (y, a_sub, b_sub) =>
                        {
                            self.sources[def.vreg] = Source::Reg(x, SubReg::WHOLE);
                        }
                        _ => sequences = true,
                    }
                }
                (Opcode::IMPLICIT_DEF, &[Operand::Reg(def)]) => self.sources[def.vreg] = Source::Constant(Inst::NONE),
                (Opcode::PHI, _) if !self.link_phi(f, registers, inst) => self.phis.push(inst),
                (Opcode::CALL | Opcode::INVOKE, _) if f.defs(inst).last().is_some_and(|def| def.is_tied()) => {
                    let Some(call) = f.call_parts(inst) else { return };
                    self.has_roots = true;
                    for (def, root) in call.relocated.iter().zip(call.roots()) {
                        if let (Some(def), Some(pointer)) = (def.vreg(), root.pointer.vreg()) {
                            self.sources[def] = self.of(pointer);
                        }
                    }
                }
                _ => {}
            }
        });
        let mut phis = std::mem::take(&mut self.phis);
        for _ in 0..if self.has_roots { MAX_PHI_ROUNDS } else { 0 } {
            let before = phis.len();
            phis.retain(|&phi| !self.link_phi(f, registers, phi));
            if phis.len() == before {
                break;
            }
        }
        phis.sort_by_key(|&phi| f[phi].block());
        self.phis = phis;
        if sequences {
            self.build_pairs_in_place(f, order, registers);
        }
    }

    /// The phis that are no aliases, by the id of their block and then in order.
    pub fn phis(&self) -> &[Inst] {
        &self.phis
    }

    /// Where `vreg` is found.
    #[inline]
    pub fn of(&self, vreg: VReg) -> Source {
        let Some(&(mut source)) = self.sources.get(vreg) else { return Source::Reg(vreg, SubReg::WHOLE) };
        let mut name = vreg;
        // Only a phi that was found trivial late makes a chain.
        while let Source::Reg(next, sub) = source
            && next != name
        {
            name = next;
            match self.sources[next] {
                Source::Reg(further, further_sub) => source = Source::Reg(further, sub.max(further_sub)),
                constant => return constant,
            }
        }
        source
    }

    /// Whether exactly one operand reads `vreg`.
    #[inline]
    pub fn has_sole_use(&self, vreg: VReg) -> bool {
        self.use_counts.get(vreg) == Some(&1)
    }

    /// Whether `vreg` has a register of its own.
    #[inline]
    pub fn is_own(&self, vreg: VReg) -> bool {
        self.sources.get(vreg).is_none_or(|&source| source == Source::Reg(vreg, SubReg::WHOLE))
    }

    /// The half of a pair that the def of `vreg` writes instead.
    #[inline]
    pub fn half(&self, vreg: VReg) -> Option<Half> {
        self.halves.get(vreg).copied().flatten()
    }

    /// Where a register operand is found, unless it is half of a constant.
    fn of_value(&self, registers: &Registers, value: Operand) -> Option<Source> {
        let Operand::Reg(RegOperand { vreg, sub, .. }) = value else { return None };
        match self.of(vreg) {
            source if !registers.is_half(sub) => Some(source),
            Source::Reg(pair, SubReg::WHOLE) => Some(Source::Reg(pair, sub)),
            _ => None,
        }
    }

    fn link(&mut self, f: &MachineFunction, registers: &Registers, def: VReg, value: RegOperand) -> bool {
        let Some(source) = self.of_value(registers, Operand::Reg(value)) else { return false };
        let same_bank = registers.bank(f, def) == registers.bank_of_part(f, value.vreg, value.sub);
        let linked = same_bank && f.vregs[def].ty.is_ref() == f.vregs[value.vreg].ty.is_ref();
        if linked {
            self.sources[def] = source;
        }
        linked
    }

    fn link_phi(&mut self, f: &MachineFunction, registers: &Registers, phi: Inst) -> bool {
        let def = f.result(phi);
        let mut only = None;
        for (value, _) in f.incoming(phi) {
            let (Operand::Reg(value), Some(source)) = (value, self.of_value(registers, value)) else { return false };
            if source != Source::Reg(def, SubReg::WHOLE) && only.get_or_insert((source, value)).0 != source {
                return false;
            }
        }
        only.is_some_and(|(_, value)| self.link(f, registers, def, value))
    }

    /// Lets the instructions that compute the halves of a `reg_sequence` write them straight into the pair.
    fn build_pairs_in_place(&mut self, f: &mut MachineFunction, order: &[Block], registers: &Registers) {
        self.halves.reset(f.vregs.len(), None);
        for &block in order {
            for index in 0..f.insts(block).len() {
                let inst = f.insts(block)[index];
                let (Opcode::REG_SEQUENCE, &[Operand::Reg(def), a, Operand::Sub(a_sub), b, Operand::Sub(b_sub)]) =
                    (f.opcode(inst), f.operands(inst))
                else {
                    continue;
                };
                let age = |value| self.writer_distance(f, registers, &f.insts(block)[..index], value);
                let mut parts = [(age(a), a, a_sub), (age(b), b, b_sub)];
                parts.sort_by_key(|part| std::cmp::Reverse(part.0));
                let [(Some(first_age), Operand::Reg(first), first_sub), (second_age, second, second_sub)] = parts
                else {
                    continue;
                };
                if !self.is_own(def.vreg) || !registers.is_half(first_sub) || second_age == Some(first_age) {
                    continue;
                }
                let begun = f.new_vreg_like(def.vreg);
                self.halves[first.vreg] = Some(Half { pair: begun, sub: first_sub, partner: None });
                if let Some(second) =
                    second.vreg().filter(|_| second_age.is_some() && !registers.is_narrow(f, def.vreg))
                {
                    self.halves[second] = Some(Half { pair: def.vreg, sub: second_sub, partner: Some(begun) });
                    f.remove(inst);
                } else {
                    f.replace(
                        inst,
                        Opcode::INSERT_SUBREG,
                        &[Operand::def(def.vreg), begun.into(), second, Operand::Sub(second_sub)],
                    );
                }
            }
        }
    }

    /// How far back in `before` the instruction is that computes `value`, if it is free to write it anywhere.
    fn writer_distance(
        &self,
        f: &MachineFunction,
        registers: &Registers,
        before: &[Inst],
        value: Operand,
    ) -> Option<usize> {
        /// A pair that is begun early is twice the pressure of a single.
        const WINDOW: usize = 12;
        let vreg = value.vreg().filter(|&vreg| value == vreg.into() && self.has_sole_use(vreg))?;
        let writer = f.vregs[vreg].def;
        let free = f.opcode(writer).row().is_some()
            && f.defs(writer) == [Operand::def(vreg)]
            && f.uses(writer).iter().all(|operand| !operand.role().contains(Role::TIED))
            && !registers.is_narrow(f, vreg)
            && !f.vregs[vreg].ty.is_ref();
        let recent = before.iter().rev().take(WINDOW).take_while(|&&inst| !f.opcode(inst).is_call());
        recent.copied().position(|inst| inst == writer).filter(|_| free)
    }
}
