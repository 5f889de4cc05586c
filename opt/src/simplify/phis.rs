//! Phis that merge only one value, or the same values as another.

use tiedown_mir::{Inst, Opcode, Operand};

use super::Simplifier;

impl Simplifier<'_> {
    pub(super) fn phi(&mut self, phi: Inst) -> Option<Operand> {
        let result = self.f.result(phi);
        let ty = self.f.vregs[result].ty;
        let others = self.f.incoming(phi).filter(|(value, _)| value.vreg() != Some(result));
        self.tables.zeros[result] = others.map(|(value, _)| self.zeros(value)).reduce(|a, b| a & b)?;
        let Some(sole) = self.f.sole_incoming(phi, |value| value) else {
            // Twins are mostly made by `forward-loads`, one for each load that it replaces.
            let may_have_twin = self.is_top_tier && !self.is_frozen(ty);
            return may_have_twin.then(|| self.common_by_digest(phi, ty, self.f[phi].flags))?;
        };
        // An invoke's result exists only on its edge.
        let on_edge = || sole.vreg().is_some_and(|vreg| self.f.opcode(self.f.vregs[vreg].def) == Opcode::INVOKE);
        (!self.is_frozen(ty) && (self.f.uses(phi).len() == 2 || !on_edge())).then_some(sole)
    }
}
