//! Making an instruction in steps, for selection and allocation, which make most.
//!
//! Its operands are written once, where they will lie. Building them elsewhere costs a call to copy them, and a stall,
//! since the processor cannot forward the narrow stores to the wide loads.

use cranelift_entity::PrimaryMap;

use crate::{Block, Flags, Inst, InstData, MachineFunction, Opcode, Operand, SourcePos, VReg, VRegData};

/// The operands of an instruction that is not made yet. No other may be made or replaced until it is finished.
#[must_use]
pub struct Draft {
    start: usize,
}

impl MachineFunction {
    /// Starts an instruction with these operands.
    #[inline(always)]
    pub fn draft(&mut self, operands: &[Operand]) -> Draft {
        let draft = Draft { start: self.operands.len() };
        self.extend_draft(&draft, operands);
        draft
    }

    /// Adds further operands.
    #[inline(always)]
    pub fn extend_draft(&mut self, _: &Draft, operands: &[Operand]) {
        self.operands.extend_from_slice(operands);
    }

    /// Makes the instruction, in no block yet. `finish` may edit the operands. It makes the instruction the def of the
    /// virtual registers that they write, and counts the defs.
    ///
    /// Vector and `i128` constants go unnoticed by [`contains_type`](Self::contains_type), so it must be a selected one.
    #[inline(always)]
    pub fn finish_draft(
        &mut self,
        Draft { start }: Draft,
        (opcode, flags, pos): (Opcode, Flags, SourcePos),
        finish: impl FnOnce(&mut PrimaryMap<VReg, VRegData>, Inst, &mut [Operand]) -> u32,
    ) -> Inst {
        let operands = &mut self.operands[start..];
        let (len, defs) = (operands.len() as u32, finish(&mut self.vregs, self.insts.next_key(), operands));
        self.summary.add_opcode(opcode);
        self.insts.push(InstData { opcode, flags, pos, block: Block::NONE, start: start as u32, len, defs })
    }
}
