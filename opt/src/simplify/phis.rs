//! Phis that merge only one value.

use tiedown_mir::{Inst, Opcode, Operand};

use super::Simplifier;

impl Simplifier<'_> {
    pub(super) fn phi(&mut self, phi: Inst) -> Option<Operand> {
        let result = self.f.result(phi);
        let ty = self.f.vregs[result].ty;
        let others = self.f.incoming(phi).filter(|(value, _)| value.vreg() != Some(result));
        self.tables.zeros[result] = others.map(|(value, _)| self.zeros(value)).reduce(|a, b| a & b)?;
        let sole = self.f.sole_incoming(phi, |value| value)?;
        // An invoke's result exists only on its edge.
        let on_edge = || sole.vreg().is_some_and(|vreg| self.f.opcode(self.f.vregs[vreg].def) == Opcode::INVOKE);
        (!self.is_frozen(ty) && (self.f.uses(phi).len() == 2 || !on_edge())).then_some(sole)
    }
}
