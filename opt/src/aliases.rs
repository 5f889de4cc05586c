//! Copy propagation: the values that replace removed registers.

use tiedown_mir::entities::Table;
use tiedown_mir::{Inst, MachineFunction, Operand, VReg};

#[derive(Default)]
pub(crate) struct Aliases {
    /// One more than the place in `values`, or zero.
    places: Table<VReg, u32>,
    values: Vec<Operand>,
}

impl Aliases {
    pub fn clear(&mut self) {
        self.places.reset(0, 0);
        self.values.clear();
    }

    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    /// An alias is followed one step, so `value` must keep its def.
    pub fn set(&mut self, f: &MachineFunction, vreg: VReg, value: Operand) {
        self.places.grow(f.vregs.len(), 0);
        self.values.push(value);
        self.places[vreg] = self.values.len() as u32;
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
                && let Some(&place @ 1..) = self.places.get(reg.vreg)
            {
                *operand = self.values[place as usize - 1];
            }
        }
    }
}
