//! Faults that continue: what lies between an access and its `faulted` is repeated out of line.

use tiedown_codegen::Mark;
use tiedown_mir::{Flags, Inst, MachineFunction, Operand, PReg, Result, Type};

use super::{Emit, reg};
use crate::encode::branch::B;
use crate::registers::VECTORS;

/// Selection gives the code only to the instructions that access memory.
pub(super) fn continues(f: &MachineFunction, inst: Inst) -> bool {
    f[inst].flags.trap == Some(Flags::CONTINUES)
}

impl Emit<'_> {
    pub(super) fn close_window(&mut self, inst: Inst, flag: Option<PReg>, next: Mark) {
        let (f, framed) = (self.f, self.framed == Some(true));
        self.asm.close_window(f, (inst, self.rest.len()), framed, (flag.map(reg), next), |inst| continues(f, inst));
    }

    /// Stands for an access after a fault: a load gives zero, and a store does nothing.
    pub(super) fn skip_access(&mut self, inst: Inst) {
        self.asm.continue_here(self.code);
        self.compared = None;
        match self.f.defs(inst).first().and_then(|def| def.preg()) {
            Some(loaded) if VECTORS.contains(loaded) => self.vector_constant(loaded, Operand::Const(Type::F64, 0)),
            Some(loaded) => self.number(loaded, 0),
            None => {}
        }
    }

    #[inline]
    pub(super) fn repeat_windows(&mut self) -> Result<()> {
        let windows = self.asm.take_windows();
        for window in &windows {
            self.describe_frame(window.framed);
            self.insts(window.insts(self.f), true)?;
            window.flag.and_then(|flag| flag.preg()).into_iter().for_each(|flag| self.number(flag, 1));
            self.referring(B, window.next);
        }
        if windows.is_empty() { Ok(()) } else { self.asm.check_windows(self.f, self.code) }
    }
}
