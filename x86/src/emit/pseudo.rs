//! Target instructions whose bytes depend on their registers or their neighbours.

use tiedown_mir::code::Via;
use tiedown_mir::{Inst, Libcall, Operand, PReg};

use super::{Emit, at, reg};
use crate::abi::reloc;
use crate::registers::{RAX, RDX};
use crate::table::{Cond, Op, Row, Width, Width::*};

impl Emit<'_> {
    #[inline(always)]
    pub(super) fn instruction(&mut self, inst: Inst, row: &Row, operands: &[Operand]) {
        match (row.op, operands) {
            (Op::JCC, [cond, blocks @ ..]) => self.branch(Cond::of(*cond), blocks),
            (Op::SUM_RI, &[d, a, Operand::Imm(number)]) => self.add_number(row.width, d, a, number),
            (Op::SUM, [d, a, b @ ..]) => self.add(row.width, *d, *a, b),
            (Op::TEST_ZERO, _) => self.test_zero(row.width, operands),
            (Op::CMP | Op::CMP_MR | Op::CMP_RI | Op::TEST | Op::TEST_RI | Op::UCOMIS, _) => self.compare(row, operands),
            (Op::MOV | Op::MOV_MR | Op::MOV_MI | Op::MOVZX_8 | Op::LEA, _) => self.put_row(row, operands),
            _ => self.rarer_instruction(inst, row, operands),
        }
    }

    /// The rest is apart, so that the common ones pay for no frame.
    #[inline(never)]
    fn rarer_instruction(&mut self, inst: Inst, row: &Row, operands: &[Operand]) {
        let numbered = |number: i64| PReg(number as u8);
        match (row.op, operands) {
            (Op::SET_WIDE, &[d, _]) => {
                self.put(Op::SET, W8, operands);
                if self.cleared_for != inst {
                    self.put(Op::MOVZX_8, W32, &[d, d]);
                }
            }
            (Op::MOVAPS, &[Operand::Phys(d, _), Operand::Phys(from, _)]) if d == from => {}
            (Op::MOVSXD, &[Operand::Phys(RAX, _), Operand::Phys(RAX, _)]) => self.put(Op::CDQE, W64, &operands[..1]),
            (Op::JMP_FAULTED, &[Operand::Block(faulted, _), Operand::Block(next, _)]) => {
                self.jump_if_faulted(inst, faulted, next)
            }
            (Op::SET_FAULTED, &[d]) => self.set_if_faulted(inst, d),
            (Op::JMP_PATCHED, &[Operand::Imm(id), Operand::Block(set, _), Operand::Block(unset, _)]) => {
                self.jump_patched(id, set, unset)
            }
            (Op::MOV_PATCHED, &[d, Operand::Imm(id), Operand::Imm(scalar)]) => {
                self.load_patched(row.width, d, id, scalar)
            }
            (Op::JMP_TABLE, &[index, table]) => self.jump_through_table(index, table),
            (Op::UDIVREM | Op::SDIVREM, _) => self.divide(row, operands),
            (Op::FCMOV | Op::VCMOV | Op::VCMOV_Y, &[d, _, moved, cond]) => {
                let (op, width) = if row.op == Op::VCMOV_Y { self.vector_move() } else { (Op::MOVAPS, W32) };
                self.unless(Cond::of(cond).inverse(), |this| this.put(op, width, &[d, moved]));
            }
            (Op::MOVZX_HIGH, &[Operand::Phys(d, _), Operand::Phys(from, _)]) => {
                self.code.bytes.extend_from_slice(&[0x0F, 0xB6, 0xC4 | d.0 << 3 | from.0]);
                self.forget_flags();
            }
            (Op::ALLOCA, &[d, bytes, Operand::Imm(align_log2)]) => self.alloca(d, bytes, align_log2),
            (Op::GET_RESERVED | Op::GET_FRAME, &[Operand::Phys(d, _), Operand::Imm(from)]) => {
                self.move_register(d, numbered(from));
            }
            (Op::SET_RESERVED | Op::SET_FRAME, &[Operand::Phys(from, _), Operand::Imm(to)]) => {
                self.move_register(numbered(to), from);
            }
            (Op::THREAD_LOCAL, &[_, Operand::Symbol(symbol, _)]) => {
                self.clear_uppers();
                // The idle prefixes give a linker the room that it expects.
                self.relocated(&[0x66, 0x48, 0x8D, 0x3D], reloc::TLSGD, Via::Thread, symbol);
                self.relocated(&[0x66, 0x66, 0x48, 0xE8], reloc::PLT32, Via::Call, Libcall::TlsGetAddr.symbol());
                self.forget_flags();
            }
            (
                Op::CVTSI2SS | Op::CVTSI2SD | Op::CVTSS2SD | Op::CVTSD2SS | Op::SQRTS | Op::ROUNDS | Op::POPCNT,
                [d, sources @ ..],
            ) => {
                // These wait for their destination's old value, which a zero makes ready at once.
                if sources.iter().all(|source| source.preg() != d.preg()) {
                    self.clear(*d);
                }
                self.put_row(row, operands);
            }
            _ => self.put_row(row, operands),
        }
    }

    pub(super) fn add_number(&mut self, width: Width, d: Operand, a: Operand, number: i64) {
        match number {
            _ if d.preg() != a.preg() => self.put(Op::LEA, width, &[d, at(number as i32), a, Operand::None]),
            1 => self.put(Op::INC, width, &[d, d]),
            -1 => self.put(Op::DEC, width, &[d, d]),
            128 => self.put(Op::SUB_RI, width, &[d, d, Operand::Imm(-128)]),
            _ => self.put(Op::ADD_RI, width, &[d, d, Operand::Imm(number)]),
        }
    }

    fn add(&mut self, width: Width, d: Operand, a: Operand, b: &[Operand]) {
        let with = |operands: &[Operand]| -> arrayvec::ArrayVec<_, 5> { operands.iter().chain(b).copied().collect() };
        match b[0].preg() {
            _ if d.preg() == a.preg() => self.put(Op::ADD, width, &with(&[d, d])),
            Some(b) if Some(b) == d.preg() => self.put(Op::ADD, width, &[d, d, a]),
            Some(b) => self.put(Op::LEA, width, &[d, at(0), a, reg(b)]),
            None => {
                self.put(Op::MOV, width, &with(&[d]));
                self.put(Op::ADD, width, &[d, d, a]);
            }
        }
    }

    fn divide(&mut self, row: &Row, operands: &[Operand]) {
        let op = if row.op == Op::UDIVREM {
            self.clear(reg(RDX));
            Op::DIV
        } else {
            self.put(if row.width == W64 { Op::CQO } else { Op::CDQ }, row.width, &[reg(RDX), reg(RAX)]);
            Op::IDIV
        };
        let fixed = [RAX, RDX, RAX, RDX].map(reg);
        let operands: arrayvec::ArrayVec<_, 7> = fixed.iter().chain(&operands[3..]).copied().collect();
        self.put(op, row.width, &operands);
    }
}
