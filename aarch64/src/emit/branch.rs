//! Branches, their relaxation, and references to places in the function.

use std::cell::Cell;

use tiedown_codegen::{Assembler, Encoding, Fixup, Mark, Relaxable, popped_bytes};
use tiedown_mir::{Block, Code, JumpTable, Opcode, Operand, PReg, TrapCode};

use super::{Emit, Trap, encoded, imm, reg};
use crate::encode::access::Access;
use crate::encode::branch::{ADR, B, NOP, RET, inverse, reach, with_distance};
use crate::registers::{IP0, IP1, number};
use crate::table::{Cond, Extend, Op, Row, Shift, Size, Size::*};

/// The kinds of fixup: one word, or the `movz` and `movk` that follow an `adr`.
const NEAR: u32 = 0;
const FAR: u32 = 1;

#[derive(Default)]
pub(super) struct Branches {
    /// Something did not reach its target.
    pub fell_short: Cell<bool>,
}

impl Branches {
    fn reaching(&self, word: u32, from: usize, target: u32) -> [u8; 4] {
        let word = with_distance(word, i64::from(target) - from as i64);
        self.fell_short.set(self.fell_short.get() || word.is_none());
        word.unwrap_or(0).to_le_bytes()
    }
}

impl Encoding for Branches {
    #[inline]
    fn branch(&self, out: &mut Vec<u8>, branch: &Relaxable, _: &[u8], long: bool, target: u32) {
        if long {
            out.extend(self.reaching(inverse(branch.kind), 0, 8));
        }
        out.extend(self.reaching(if long { B } else { branch.kind }, out.len(), target));
    }

    fn pad(&self, out: &mut Vec<u8>, bytes: u32) {
        (0..bytes / 4).for_each(|_| out.extend(NOP.to_le_bytes()));
    }

    fn fix(&self, bytes: &mut [u8], fixup: &Fixup, target: u32) {
        let (words, distance) = (bytes[fixup.offset as usize..].as_chunks_mut().0, target.wrapping_sub(fixup.offset));
        if fixup.kind == NEAR {
            words[0] = self.reaching(u32::from_le_bytes(words[0]), fixup.offset as usize, target);
            return;
        }
        words[1] = (u32::from_le_bytes(words[1]) | (distance & 0xFFFF) << 5).to_le_bytes();
        words[2] = (u32::from_le_bytes(words[2]) | 1 << 21 | (distance >> 16) << 5).to_le_bytes();
    }
}

/// The branch that is taken if `cond` holds.
pub(super) fn when(cond: Cond) -> u32 {
    encoded(Op::B_COND.row(D), &[cond.imm()])
}

/// The load of an entry of a jump table, whose address is in `x16`.
fn table_load(size: Size, index: PReg) -> u32 {
    Access::new(Op::LDR, size, IP1).indexed(IP0, index, Extend::NONE, true)
}

/// Turns the load of a byte at `load` into that of an entry of `table`.
pub(super) fn size_load(assembler: &Assembler, load: Mark, table: JumpTable, code: &mut Code) {
    let sized = table_load(Size::of_bytes(assembler.entry_bytes(table)), IP0) ^ table_load(Size::B, IP0);
    let offset = assembler.offset(load).expect("the mark is bound") as usize;
    code.bytes[offset..].iter_mut().zip(sized.to_le_bytes()).for_each(|(byte, bits)| *byte |= bits);
}

impl Emit<'_> {
    pub(super) fn jump_through_table(&mut self, index: PReg, table: JumpTable) {
        let start = self.asm.word_table(table);
        self.address_of(IP0, start);
        let load = self.here();
        self.table_loads.push((load, table));
        self.word(table_load(Size::B, index));
        self.put(Op::SUB_SHIFTED, D, &[reg(IP0), reg(IP0), reg(IP1), Shift::Lsl.imm(), imm(2)]);
        self.put(Op::BR, D, &[reg(IP0)]);
    }

    /// Emits a word that holds its distance from `target`.
    #[inline]
    pub(super) fn referring(&mut self, word: u32, target: Mark) {
        self.asm.fixup(Fixup { offset: self.offset(), target, kind: NEAR });
        self.word(word);
    }

    /// Puts the address of `target` in a register other than `x17`.
    pub(super) fn address_of(&mut self, to: PReg, target: Mark) {
        if !self.is_huge {
            return self.referring(ADR | number(to), target);
        }
        self.asm.fixup(Fixup { offset: self.offset(), target, kind: FAR });
        self.word(ADR | number(to));
        self.put(Op::MOVZ, S, &[reg(IP1), imm(0)]);
        self.put(Op::MOVK, S, &[reg(IP1), reg(IP1), imm(0)]);
        self.put(Op::ADD_EXTENDED, D, &[reg(to), reg(to), reg(IP1), Extend { from: S, signed: true }.imm(), imm(0)]);
    }

    /// Goes to `target`, unless it comes next.
    #[inline]
    pub(super) fn jump(&mut self, target: Block) {
        if Some(target) == self.next {
            return;
        }
        let only_returns = self.f.opcode(self.f.insts(target)[0]) == Opcode::RET;
        if only_returns && popped_bytes(self.target, &self.f.signature) == 0 {
            self.word(RET)
        } else {
            self.referring(B, target.into())
        }
    }

    /// Emits the conditional branch `word`.
    #[inline]
    pub(super) fn jump_if(&mut self, word: u32, target: Mark) {
        self.asm.branch(self.code, Relaxable { target, reach: reach(word), long_bytes: 8, kind: word }, &[0; 4]);
    }

    /// Traps with `code` where the conditional branch `word` would be taken.
    pub(super) fn trap_if(&mut self, word: u32, code: Option<TrapCode>) {
        let (pos, framed) = (self.pos, self.framed == Some(true));
        let known = self.traps.last().filter(|last| (last.code, last.pos, last.framed) == (code, pos, framed));
        let mark = known.map(|trap| trap.mark).unwrap_or_else(|| {
            let mark = self.asm.new_mark();
            self.traps.push(Trap { mark, code, pos, framed });
            mark
        });
        self.jump_if(word, mark);
    }

    /// A mark that is bound here.
    pub(super) fn here(&mut self) -> Mark {
        let mark = self.asm.new_mark();
        self.asm.bind(mark, self.code);
        mark
    }

    pub(super) fn branch(&mut self, row: &Row, operands: &[Operand]) {
        let &[.., Operand::Block(if_true, true_weight), Operand::Block(if_false, false_weight)] = operands else {
            return;
        };
        // Where neither comes next, the likelier one gets the path with one branch.
        let swap = Some(if_true) == self.next || (Some(if_false) != self.next && false_weight > true_weight);
        let word = self.branch_cond.take().map_or_else(|| encoded(row, operands), when);
        let (word, taken, other) = if swap { (inverse(word), if_false, if_true) } else { (word, if_true, if_false) };
        if taken != other {
            self.jump_if(word, taken.into());
        }
        self.jump(other);
    }
}
