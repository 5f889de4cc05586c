//! Copy propagation: the values that replace removed registers.

use tiedown_mir::collections::SparseMap;
use tiedown_mir::{Inst, MachineFunction, Operand, VReg};

#[derive(Default)]
pub(crate) struct Aliases(SparseMap<VReg, Operand>);

impl Aliases {
    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// An alias is followed one step, so `value` must keep its def.
    pub fn set(&mut self, vreg: VReg, value: Operand) {
        self.0.insert(vreg, value);
    }

    pub fn apply_everywhere(&self, f: &mut MachineFunction) {
        for index in 0..f.layout.len() {
            let block = f.layout[index];
            (0..f.insts(block).len()).for_each(|at| self.apply(f, f.insts(block)[at]));
        }
    }

    #[inline]
    pub fn apply(&self, f: &mut MachineFunction, inst: Inst) {
        if self.is_empty() {
            return;
        }
        for operand in f.uses_mut(inst) {
            if let Operand::Reg(reg) = operand
                && let Some(&value) = self.0.get(reg.vreg)
            {
                *operand = value;
            }
        }
    }
}
