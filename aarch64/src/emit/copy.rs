//! Moves, spills, reloads and constants. None of them changes the flags.

use tiedown_codegen::{Mark, unsigned};
use tiedown_mir::code::Via;
use tiedown_mir::{Error, Inst, Operand, PReg, Reach, Result};

use super::access::{Placed, whole};
use super::{Emit, encoded, imm, reg};
use crate::encode::branch::{ADRP, LDR_FP_LITERAL, LDR_LITERAL};
use crate::encode::immediates::{arithmetic, byte_mask, float, logical, ones};
use crate::registers::{IP0, IP1, SP, VECTORS, XZR, number};
use crate::reloc;
use crate::table::{Op, Size, Size::*};

/// The offsets from a symbol that a relocation takes along.
const NEAR_OFFSETS: std::ops::Range<i32> = 0..1 << 20;

impl Emit<'_> {
    #[inline]
    pub(super) fn copy(&mut self, inst: Inst, to: Operand, from: Operand) -> Result<()> {
        match (to, from) {
            (Operand::Phys(to, _), Operand::Phys(from, _)) => self.move_register(to, from),
            (Operand::Phys(into, _), Operand::Slot(slot, _)) => self.joined(inst, self.in_slot(into, slot, true)),
            (Operand::Slot(slot, _), Operand::Phys(held, _)) => self.joined(inst, self.in_slot(held, slot, false)),
            (_, Operand::Undef(_)) => {}
            (Operand::Phys(to, _), Operand::Const(ty, bits)) if !VECTORS.contains(to) => {
                self.number(to, unsigned(ty, bits))
            }
            (Operand::Phys(to, _), Operand::Const(..) | Operand::Pooled(..)) => self.vector_constant(to, from),
            (Operand::Phys(to, _), Operand::Symbol(..) | Operand::Stack(..) | Operand::Label(_)) => {
                self.address(to, from)
            }
            (Operand::Slot(slot, _), Operand::Const(ty, bits)) if !ty.is_vector() && slot.bytes <= 8 => {
                let mut placed = self.in_slot(IP1, slot, false);
                if bits == 0 {
                    placed.access.reg = XZR
                } else {
                    self.number(IP1, unsigned(ty, bits))
                }
                self.single(placed);
            }
            _ => return Err(Error::unsupported("AArch64 cannot make this copy without a register")),
        }
        Ok(())
    }

    pub(super) fn move_register(&mut self, to: PReg, from: PReg) {
        match (VECTORS.contains(to), VECTORS.contains(from)) {
            _ if to == from => {}
            _ if to == SP || from == SP => self.put(Op::ADD_RI, D, &[reg(to), reg(from), imm(0)]),
            (false, false) => self.put(Op::MOV, D, &[reg(to), reg(from)]),
            (true, true) => self.put(Op::VORR, B, &[reg(to), reg(from), reg(from)]),
            (true, false) => self.put(Op::FMOV_IN, D, &[reg(to), reg(from)]),
            (false, true) => self.put(Op::FMOV_OUT, D, &[reg(to), reg(from)]),
        }
    }

    /// Puts `bits` in a general register.
    pub(super) fn number(&mut self, into: PReg, bits: u64) {
        let (to, size) = (reg(into), if bits <= ones(32) { S } else { D });
        let pieces =
            |bits: u64| (0..size.bits()).step_by(16).map(|at| 0xFFFF << at).filter(move |mask| bits & mask != 0);
        let (set, clear) = (pieces(bits).count(), pieces(!bits).count());
        if set.min(clear) > 1 && logical(bits, size).is_some() {
            return self.put(Op::ORR_RI, size, &[to, reg(XZR), imm(bits as i64)]);
        }
        if set.min(clear) == 4 && !self.is_huge {
            let mark = self.asm.constant(bits.into(), 8);
            return self.load_literal(into, D, mark);
        }
        let (op, odd) = if clear < set { (Op::MOVN, !bits) } else { (Op::MOVZ, bits) };
        let mut masks = pieces(odd);
        self.put(op, size, &[to, imm((odd & masks.next().unwrap_or(0)) as i64)]);
        for mask in masks {
            // A piece of zeros does not say where it is.
            let word = encoded(Op::MOVK.row(size), &[to, to, imm((bits & mask) as i64)]);
            self.word(word | (mask.trailing_zeros() / 16) << 21);
        }
    }

    pub(super) fn vector_constant(&mut self, into: PReg, constant: Operand) {
        let (ty, to, mut bytes) = (self.f.type_of(constant), reg(into), [0; 16]);
        let len = ty.bytes(self.f.word) as usize;
        if let Some(known) = self.f.constant_bytes(constant) {
            bytes[..len].copy_from_slice(&known[..len]);
        }
        let (bits, size) = (u128::from_le_bytes(bytes), Size::of_bytes(len.max(4) as u32));
        let (low, repeats) = (bits as u64, size < Q || bits as u64 == (bits >> 64) as u64);
        if repeats && byte_mask(low).is_some() {
            self.put(Op::VMOVI_MASK, D, &[to, imm(low as i64)]);
        } else if bytes[..len].iter().all(|&byte| byte == bytes[0]) {
            self.put(Op::VMOVI, B, &[to, imm(bytes[0])]);
        } else if size < Q && float(low, size).is_some() {
            self.put(Op::FMOV_RI, size, &[to, imm(low as i64)]);
        } else {
            let mark = self.asm.constant(bits, size.bytes() as u8);
            self.load_literal(into, size, mark);
        }
    }

    pub(super) fn load_literal(&mut self, into: PReg, size: Size, mark: Mark) {
        if self.is_huge {
            self.address_of(IP0, mark);
            return self.single(Placed { access: whole(into, size.bytes(), true), base: IP0, offset: 0 });
        }
        let words = if VECTORS.contains(into) { &LDR_FP_LITERAL[..] } else { &LDR_LITERAL };
        self.referring(words[size as usize - S as usize] | number(into), mark);
    }

    /// Emits `to = from + amount`. Either may be the stack pointer, which then changes in one step.
    pub(super) fn add_number(&mut self, to: PReg, from: PReg, amount: i64) {
        if amount == 0 {
            self.move_register(to, from);
        } else if arithmetic(amount.unsigned_abs()).is_some() {
            self.put(if amount < 0 { Op::SUB_RI } else { Op::ADD_RI }, D, &[reg(to), reg(from), imm(amount.abs())]);
        } else {
            let scratch = if from == IP0 { IP1 } else { IP0 };
            self.number(scratch, amount as u64);
            self.put(Op::ADD_SP, D, &[reg(to), reg(from), reg(scratch)]);
        }
    }

    pub(super) fn address(&mut self, to: PReg, address: Operand) {
        let (page, both) = (ADRP | number(to), number(to) << 5 | number(to));
        match address {
            Operand::Stack(object, within) => {
                let (base, start) = self.code.frame.object(object);
                self.add_number(to, base, i64::from(start) + i64::from(within));
            }
            Operand::Symbol(symbol, offset) if symbol.reach() == Reach::Near => {
                let addend = if NEAR_OFFSETS.contains(&offset) { offset.into() } else { 0 };
                self.relocated(page, reloc::ADR_PREL_PG_HI21, Via::Direct, symbol, addend);
                self.relocated(Op::ADD_RI.row(D).bits | both, reloc::ADD_ABS_LO12_NC, Via::Direct, symbol, addend);
                self.add_number(to, to, i64::from(offset) - addend);
            }
            Operand::Symbol(symbol, offset) => {
                self.relocated(page, reloc::ADR_GOT_PAGE, Via::Table, symbol, 0);
                self.relocated(load_word(to, to), reloc::LD64_GOT_LO12_NC, Via::Table, symbol, 0);
                self.add_number(to, to, offset.into());
            }
            Operand::Label(label) => self.address_of(to, self.f.labels[label].into()),
            _ => unreachable!("{address:?} is no address"),
        }
    }
}

/// `ldr to, [base]`.
pub(super) fn load_word(to: PReg, base: PReg) -> u32 {
    whole(to, 8, true).at(base, 0, crate::encode::access::Mode::Offset).expect("every access can hold zero")
}
