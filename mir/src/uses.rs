//! How often each virtual register is read.

use crate::entities::Table;
use crate::{MachineFunction, Operand, VReg};

/// A count for each virtual register, which its owner keeps current through its own edits.
#[derive(Debug, Default)]
pub struct UseCounts(Table<VReg, u32>);

impl UseCounts {
    /// Counts every use in `f`.
    pub fn compute(&mut self, f: &MachineFunction) {
        self.0.reset(f.vregs.len(), 0);
        for &block in &f.layout {
            for &inst in f.insts(block) {
                self.add(f, f.uses(inst));
            }
        }
    }

    /// Sets every count to zero.
    pub fn clear(&mut self) {
        self.0.reset(0, 0);
    }

    /// The count of a register, and zero for anything else.
    #[inline]
    pub fn of(&self, value: Operand) -> u32 {
        value.vreg().and_then(|vreg| self.0.get(vreg)).copied().unwrap_or(0)
    }

    /// Counts a use of each register among `operands`.
    #[inline]
    pub fn add(&mut self, f: &MachineFunction, operands: &[Operand]) {
        self.adjust(f, operands, 1);
    }

    /// Takes back a use of each register among `operands`.
    #[inline]
    pub fn remove(&mut self, f: &MachineFunction, operands: &[Operand]) {
        self.adjust(f, operands, -1);
    }

    /// Changes the count of each register among `operands`.
    #[inline(always)]
    pub fn adjust(&mut self, f: &MachineFunction, operands: &[Operand], change: i32) {
        for operand in operands {
            if let Operand::Reg(reg) = operand {
                match self.0.get(reg.vreg) {
                    Some(&count) => self.0[reg.vreg] = count.saturating_add_signed(change),
                    None => self.count_new(f, reg.vreg, change),
                }
            }
        }
    }

    #[cold]
    fn count_new(&mut self, f: &MachineFunction, vreg: VReg, change: i32) {
        // With room to spare, since whoever made this register will make more.
        self.0.grow(f.vregs.len() + f.vregs.len() / 4, 0);
        self.0[vreg] = 0u32.saturating_add_signed(change);
    }
}
