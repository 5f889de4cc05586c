//! Phis that merge only one value.

use tiedown_mir::{Inst, Opcode, Operand};

use super::Simplifier;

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
