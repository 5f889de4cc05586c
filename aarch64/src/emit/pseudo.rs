//! The instructions that become several.

use tiedown_mir::code::Via;
use tiedown_mir::{Inst, Operand, PReg, RmwOp, Scalar, Type};

use super::branch::when;
use super::copy::load_word;
use super::{Emit, encoded, imm, reg};
use crate::encode::branch::{ADRP, BLR, inverse};
use crate::registers::{IP0, IP1, number, x};
use crate::reloc;
use crate::table::{Cond, Extend, Op, Row, Size, Size::*};

impl Emit<'_> {
    pub(super) fn pseudo(&mut self, inst: Inst, row: &Row, operands: &[Operand]) {
        let (size, numbered) = (row.size, |number: i64| PReg(number as u8));
        match (row.op, operands) {
            (Op::TRAP_ZERO, _) => self.trap_if(encoded(Op::CBZ.row(size), operands), self.trap),
            (Op::TRAP_IF, _) => self.trap_if(encoded(Op::B_COND.row(D), operands), self.trap),
            (Op::RMW_LOOP, &[old, address, value, Operand::Imm(update), Operand::Imm(order)]) => {
                self.exclusively(size, old, address, order, |this| {
                    let op = match RmwOp::ALL[update as usize] {
                        RmwOp::Add => Op::ADD,
                        RmwOp::Sub => Op::SUB,
                        RmwOp::And => Op::AND,
                        RmwOp::Or => Op::ORR,
                        RmwOp::Xor => Op::EOR,
                        _ => return value,
                    };
                    this.put(op, size.wide(), &[reg(IP0), old, value]);
                    reg(IP0)
                });
            }
            (Op::CAS_LOOP, &[old, address, expected, new, Operand::Imm(order)]) => {
                let done = self.asm.new_mark();
                self.exclusively(size, old, address, order, |this| {
                    match size {
                        S | D => this.put(Op::CMP, size, &[old, expected]),
                        from => this.put(
                            Op::CMP_EXTENDED,
                            S,
                            &[old, expected, Extend { from, signed: false }.imm(), imm(0)],
                        ),
                    }
                    this.jump_if(when(Cond::NE), done);
                    new
                });
                self.asm.bind(done, self.code);
            }
            (Op::JUMP_TABLE, &[Operand::Phys(index, _), Operand::Table(table)]) => {
                self.jump_through_table(index, table)
            }
            (Op::B_FAULTED, &[Operand::Block(faulted, _), Operand::Block(otherwise, _)]) => {
                self.close_window(inst, None, faulted.into());
                self.jump(otherwise);
            }
            (Op::SET_FAULTED, &[Operand::Phys(d, _)]) => {
                self.number(d, 0);
                let after = self.here();
                self.compared = None;
                self.close_window(inst, Some(d), after);
            }
            (Op::ALLOCA, &[Operand::Phys(d, _), bytes, Operand::Imm(align_log2)]) => self.alloca(d, bytes, align_log2),
            (Op::GET_PINNED | Op::GET_FRAME, &[Operand::Phys(d, _), Operand::Imm(from)]) => {
                self.move_register(d, numbered(from))
            }
            (Op::SET_PINNED | Op::SET_FRAME, &[Operand::Phys(from, _), Operand::Imm(to)]) => {
                self.compared = None;
                self.move_register(numbered(to), from);
            }
            (Op::LDR_PATCHED, &[Operand::Phys(d, _), Operand::Imm(id), Operand::Imm(scalar)]) => {
                let mark = self.asm.patchable(id as u64, Type::of(Scalar::ALL[scalar as usize]));
                self.load_literal(d, size, mark);
            }
            (Op::THREAD_OFFSET, &[_, Operand::Symbol(symbol, _)]) => {
                let words = [
                    (ADRP, reloc::TLSDESC_ADR_PAGE21),
                    (load_word(x(1), x(0)), reloc::TLSDESC_LD64_LO12),
                    (Op::ADD_RI.row(D).bits, reloc::TLSDESC_ADD_LO12),
                    (BLR | number(x(1)) << 5, reloc::TLSDESC_CALL),
                ];
                words.into_iter().for_each(|(word, kind)| self.relocated(word, kind, Via::Thread, symbol, 0));
                self.compared = None;
            }
            _ => unreachable!("{:?} has other operands than {operands:?}", row.op),
        }
    }

    /// Loads `old` and stores what `update` gives, until nothing has come between.
    fn exclusively(
        &mut self,
        size: Size,
        old: Operand,
        address: Operand,
        order: i64,
        update: impl FnOnce(&mut Self) -> Operand,
    ) {
        let again = self.here();
        self.put(if order & 1 != 0 { Op::LDAXR } else { Op::LDXR }, size, &[old, address]);
        let new = update(self);
        self.put(if order & 2 != 0 { Op::STLXR } else { Op::STXR }, size, &[reg(IP1), new, address]);
        self.jump_if(inverse(encoded(Op::CBZ.row(S), &[reg(IP1)])), again);
    }
}
