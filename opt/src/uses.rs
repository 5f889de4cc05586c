//! How often each virtual register is read.

use tiedown_mir::entities::Table;
use tiedown_mir::{MachineFunction, Operand, VReg};

#[derive(Default)]
pub(crate) struct UseCounts(Table<VReg, u32>);

impl UseCounts {
    pub fn compute(&mut self, f: &MachineFunction) {
        self.0.reset(f.vregs.len(), 0);
        for &block in &f.layout {
            for &inst in f.insts(block) {
                for operand in f.uses(inst) {
                    if let Operand::Reg(reg) = operand {
                        self.0[reg.vreg] += 1;
                    }
                }
            }
        }
    }

    /// The count of a register, and zero for anything else.
    #[inline]
    pub fn of(&self, value: Operand) -> u32 {
        value.vreg().and_then(|vreg| self.0.get(vreg)).copied().unwrap_or(0)
    }

    #[inline]
    pub fn adjust(&mut self, f: &MachineFunction, value: Operand, change: i32) {
        if let Operand::Reg(reg) = value {
            self.0.grow(f.vregs.len(), 0);
            self.0[reg.vreg] = self.0[reg.vreg].saturating_add_signed(change);
        }
    }
}
