//! Branches, their relaxation, and padding.

use tiedown_codegen::{Encoding, Fixup, Mark, Relaxable};
use tiedown_mir::{Block, Operand};

use super::{Emit, at, reg};
use crate::registers::{R10, R11};
use crate::table::{Cond, Op, Width::*};

const JMP_SHORT: u8 = 0xEB;
pub(super) const JMP: u8 = 0xE9;
const JCC_SHORT: u8 = 0x70;

/// The no-ops that Intel and AMD recommend, by length less one.
const NOPS: [&[u8]; 10] = [
    &[0x90],
    &[0x66, 0x90],
    &[0x0F, 0x1F, 0x00],
    &[0x0F, 0x1F, 0x40, 0x00],
    &[0x0F, 0x1F, 0x44, 0x00, 0x00],
    &[0x66, 0x0F, 0x1F, 0x44, 0x00, 0x00],
    &[0x0F, 0x1F, 0x80, 0x00, 0x00, 0x00, 0x00],
    &[0x0F, 0x1F, 0x84, 0x00, 0x00, 0x00, 0x00, 0x00],
    &[0x66, 0x0F, 0x1F, 0x84, 0x00, 0x00, 0x00, 0x00, 0x00],
    &[0x66, 0x2E, 0x0F, 0x1F, 0x84, 0x00, 0x00, 0x00, 0x00, 0x00],
];

pub(super) struct Branches;

impl Encoding for Branches {
    #[inline]
    fn branch(&self, out: &mut Vec<u8>, branch: &Relaxable, draft: &[u8], long: bool, target: u32) {
        let distance = target.wrapping_sub(out.len() as u32 + if long { branch.long_bytes.into() } else { 2 });
        let [a, b, c, d] = distance.to_le_bytes();
        match draft[0] {
            opcode if !long => out.extend_from_slice(&[opcode, a]),
            JMP_SHORT => out.extend_from_slice(&[JMP, a, b, c, d]),
            opcode => out.extend_from_slice(&[0x0F, opcode + 0x10, a, b, c, d]),
        }
    }

    fn pad(&self, out: &mut Vec<u8>, mut bytes: u32) {
        while bytes > 0 {
            let nop = NOPS[(bytes as usize).min(NOPS.len()) - 1];
            out.extend_from_slice(nop);
            bytes -= nop.len() as u32;
        }
    }

    fn fix(&self, bytes: &mut [u8], fixup: &Fixup, target: u32) {
        let distance = target.wrapping_sub(fixup.offset).wrapping_add(fixup.kind);
        bytes[fixup.offset as usize..][..4].copy_from_slice(&distance.to_le_bytes());
    }
}

impl Emit<'_> {
    #[inline]
    fn relaxable(&mut self, opcode: u8, long_bytes: u8, target: Mark) {
        self.asm.branch(self.code, Relaxable { target, reach: (-126, 129), long_bytes, kind: 0 }, &[opcode, 0]);
    }

    #[inline]
    pub(super) fn jump_to(&mut self, target: Mark) {
        self.relaxable(JMP_SHORT, 5, target);
    }

    /// Goes to `target`, unless it comes next.
    #[inline]
    pub(super) fn jump(&mut self, target: Block) {
        self.hand_on_flags(target);
        if Some(target) != self.next {
            self.jump_to(target.into());
        }
    }

    pub(super) fn jump_if(&mut self, cond: Cond, target: Mark) {
        match cond {
            Cond::NE_OR_P => [Cond::NE, Cond::P].into_iter().for_each(|cond| self.jump_if(cond, target)),
            Cond::E_AND_NP => self.unless(Cond::P, |this| this.jump_if(Cond::E, target)),
            _ => self.relaxable(JCC_SHORT + cond.0, 6, target),
        }
    }

    /// Emits `body` with a branch around it.
    pub(super) fn unless(&mut self, cond: Cond, body: impl FnOnce(&mut Self)) {
        let after = self.asm.new_mark();
        self.jump_if(cond, after);
        body(self);
        self.asm.bind(after, self.code);
    }

    /// A mark that is bound here.
    pub(super) fn here(&mut self) -> Mark {
        let mark = self.asm.new_mark();
        self.asm.bind(mark, self.code);
        mark
    }

    pub(super) fn branch(&mut self, cond: Cond, operands: &[Operand]) {
        let &[Operand::Block(if_true, true_weight), Operand::Block(if_false, false_weight)] = operands else { return };
        // Where neither comes next, the likelier one gets the path with one branch.
        let swap = Some(if_true) == self.next
            || (Some(if_false) != self.next && (cond == Cond::E_AND_NP || false_weight > true_weight));
        let (cond, taken, other) = if swap { (cond.inverse(), if_false, if_true) } else { (cond, if_true, if_false) };
        if taken != other {
            self.hand_on_flags(taken);
            self.jump_if(cond, taken.into());
        }
        self.jump(other);
    }

    pub(super) fn jump_through_table(&mut self, index: Operand, table: Operand) {
        let (start, target) = if index.preg() == Some(R10) { (reg(R11), reg(R10)) } else { (reg(R10), reg(R11)) };
        self.put(Op::LEA, W64, &[start, at(0), table, Operand::None]);
        self.put(Op::MOVSXD, W64, &[target, Operand::Address { scale: 4, offset: 0 }, start, index]);
        self.put(Op::ADD, W64, &[target, target, start]);
        self.put(Op::JMP_RM, W64, &[target]);
    }
}
