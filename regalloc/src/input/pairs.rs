//! Lets the instructions that compute the halves of a `reg_sequence` write them straight into the pair.

use tiedown_mir::entities::Table;
use tiedown_mir::{Block, Inst, MachineFunction, Opcode, Operand, Role, SharedSort, SubReg, UseCounts, VReg};

use super::aliases::Aliases;
use crate::registers::Registers;

/// A def that writes one half of a pair in place of its own register.
#[derive(Clone, Copy, Debug)]
pub struct Half {
    pub pair: VReg,
    pub sub: SubReg,
    /// The pair that holds the other half already.
    pub partner: Option<VReg>,
}

#[derive(Default)]
pub struct Pairs {
    halves: Table<VReg, Option<Half>>,
    uses: UseCounts,
}

impl Pairs {
    /// The half of a pair that the def of `vreg` writes instead.
    #[inline]
    pub fn half(&self, vreg: VReg) -> Option<Half> {
        self.halves.get(vreg).copied().flatten()
    }

    pub fn compute(&mut self, f: &mut MachineFunction, order: &[Block], aliases: &Aliases, registers: &Registers) {
        self.halves.reset(if aliases.builds_pairs { f.vregs.len() } else { 0 }, None);
        if !aliases.builds_pairs {
            return;
        }
        self.uses.compute(f);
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
                parts.order_by_key(|part| std::cmp::Reverse(part.0));
                let [(Some(first_age), Operand::Reg(first), first_sub), (second_age, second, second_sub)] = parts
                else {
                    continue;
                };
                if !aliases.is_own(def.vreg) || !registers.is_half(first_sub) || second_age == Some(first_age) {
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
        let vreg = value.vreg().filter(|&vreg| value == vreg.into() && self.uses.of(value) == 1)?;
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
