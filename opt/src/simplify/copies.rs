//! Copy propagation: the values that replace removed registers, and phis that merge only one value.

use tiedown_mir::entities::Table;
use tiedown_mir::{Inst, MachineFunction, Opcode, Operand, VReg};

use super::Simplifier;

#[derive(Default)]
pub(super) struct Aliases {
    /// One more than the place in `values`, or zero.
    places: Table<VReg, u32>,
    values: Vec<Operand>,
}

impl Aliases {
    pub fn reset(&mut self, f: &MachineFunction) {
        self.places.reset(f.vregs.len(), 0);
        self.values.clear();
    }

    /// `value` has been visited and stays, so an alias never leads to another.
    pub fn set(&mut self, f: &MachineFunction, vreg: VReg, value: Operand) {
        self.places.grow(f.vregs.len(), 0);
        self.values.push(value);
        self.places[vreg] = self.values.len() as u32;
    }

    #[inline]
    pub fn apply(&self, f: &mut MachineFunction, inst: Inst) {
        for operand in f.uses_mut(inst) {
            if let Operand::Reg(reg) = operand
                && let Some(&place @ 1..) = self.places.get(reg.vreg)
            {
                *operand = self.values[place as usize - 1];
            }
        }
    }
}

impl Simplifier<'_> {
    pub(super) fn phi(&mut self, phi: Inst) -> Option<Operand> {
        let result = self.f.result(phi);
        let ty = self.f.vregs[result].ty;
        let mut values = self.f.uses(phi).iter().step_by(2).copied().filter(|value| value.vreg() != Some(result));
        let first = values.next()?;
        let (mut zeros, mut same) = (self.zeros(first), true);
        for value in values {
            zeros &= self.zeros(value);
            same &= value == first;
        }
        self.tables.zeros[result] = zeros;
        // An invoke's result exists only on its edge.
        let on_edge = || first.vreg().is_some_and(|vreg| self.f.opcode(self.f.vregs[vreg].def) == Opcode::INVOKE);
        (same && !self.is_frozen(ty) && (self.f.uses(phi).len() == 2 || !on_edge())).then_some(first)
    }
}
