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
                self.adjust_one(f.vregs.len(), reg.vreg, change);
            }
        }
    }

    /// Changes the count of one of a function's `vregs` registers.
    #[inline(always)]
    pub fn adjust_one(&mut self, vregs: usize, vreg: VReg, change: i32) {
        match self.0.get_mut(vreg) {
            Some(count) if change >= 0 => *count += change as u32,
            Some(count) => *count = count.saturating_sub(change.unsigned_abs()),
            None => self.count_new(vregs, vreg, change),
        }
    }

    #[cold]
    fn count_new(&mut self, vregs: usize, vreg: VReg, change: i32) {
        // With room to spare, since whoever made this register will make more.
        self.0.grow(vregs + vregs / 2, 0);
        self.0[vreg] = 0u32.saturating_add_signed(change);
    }
}
