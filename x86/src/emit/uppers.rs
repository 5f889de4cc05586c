//! The upper halves of the AVX registers, in a function that has vectors of 256 bits.
//!
//! While any of them may be in use, a move carries the whole register, and `vzeroupper` comes before control leaves the
//! function. Legacy SSE instructions would be slow then, so such a function has them all in the VEX encoding.

use tiedown_mir::entities::Table;
use tiedown_mir::{Block, Inst, MachineFunction, Opcode, Operand};

use super::Emit;
use crate::table::{Op, ROWS, Row, Width};

const VZEROUPPER: [u8; 3] = [0xC5, 0xF8, 0x77];

/// Whether an upper half may be in use after `inst`.
fn in_use_after(f: &MachineFunction, inst: Inst, before: bool) -> bool {
    match (f.opcode(inst), f.uses(inst)) {
        (Opcode::CALL | Opcode::INVOKE, _) => false,
        (Opcode::COPY, &[Operand::Slot(slot, _)]) => before || slot.bytes > 16,
        (Opcode::COPY, &[constant]) => before || f.type_of(constant).bytes(f.word) > 16,
        (opcode, _) => before || opcode.row().is_some_and(|row| fills_upper(&ROWS[row])),
    }
}

fn fills_upper(row: &Row) -> bool {
    row.defines && row.width == Width::V256
}

/// Finds the blocks on entry to which an upper half may be in use.
pub(super) fn find_uses(f: &MachineFunction, in_use: &mut Table<Block, bool>) {
    in_use.reset(f.blocks.len(), false);
    let mut work = f.layout.clone();
    while let Some(block) = work.pop() {
        if f.insts(block).iter().fold(in_use[block], |before, &inst| in_use_after(f, inst, before)) {
            work.extend(f.successors(block).filter(|&to| !std::mem::replace(&mut in_use[to], true)));
        }
    }
}

impl Emit<'_> {
    /// The row to emit for `row`, which it notes as emitted.
    #[inline(never)]
    pub(super) fn among_wide_vectors(&mut self, row: &Row) -> Row {
        self.uses_uppers |= fills_upper(row);
        row.with_vex().unwrap_or(*row)
    }

    /// The instruction that moves one SSE register to another.
    #[inline]
    pub(super) fn vector_move(&self) -> (Op, Width) {
        if self.uses_uppers { (Op::MOVDQU, Width::V256) } else { (Op::MOVAPS, Width::W32) }
    }

    #[inline]
    pub(super) fn clear_uppers(&mut self) {
        if std::mem::take(&mut self.uses_uppers) {
            self.code.bytes.extend_from_slice(&VZEROUPPER);
        }
    }
}
