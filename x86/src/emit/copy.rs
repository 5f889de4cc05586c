//! Moves, spills, reloads and constants. None of them changes flags that something still reads.

use tiedown_mir::{Error, Operand, PReg, Reach, Result, SpillSlot, SubReg, Type};

use super::{Emit, NEAR_OFFSETS, at, reg};
use crate::abi::reloc;
use crate::registers::{RSP, SUB8, SUB16, XMM};
use crate::table::{Op, Width, Width::*};

impl Emit<'_> {
    #[inline]
    pub(super) fn copy(&mut self, operands: &[Operand; 2]) -> Result<()> {
        // These three are a third of all instructions.
        let is_word = |reg: PReg, bytes: u8| !XMM.contains(reg) && bytes == 8;
        match *operands {
            [Operand::Phys(to, _), Operand::Phys(from, _)] if to == from => {}
            [Operand::Phys(to, _), Operand::Phys(from, _)] if is_word(to, 8) && is_word(from, 8) => {
                self.put_exactly(&const { *Op::MOV.row(W64) }, &[reg(to), reg(from)])
            }
            [Operand::Phys(to, _), from @ Operand::Slot(slot, _)] if is_word(to, slot.bytes) => {
                self.put_exactly(&const { *Op::MOV.row(W64) }, &[reg(to), from])
            }
            [to @ Operand::Slot(slot, _), Operand::Phys(from, _)] if is_word(from, slot.bytes) => {
                self.put_exactly(&const { *Op::MOV_MR.row(W64) }, &[to, reg(from)])
            }
            _ => return self.copy_other(operands),
        }
        Ok(())
    }

    fn copy_other(&mut self, operands: &[Operand; 2]) -> Result<()> {
        let (op, width) = match operands {
            [Operand::Phys(to, _), Operand::Phys(from, _)] => self.register_move(*to, *from),
            [Operand::Phys(into, _), Operand::Slot(slot, _)] => {
                Self::slot_access(*into, *slot, [Op::MOV, Op::MOVS, Op::MOVUPS, Op::MOVDQU])
            }
            [Operand::Slot(slot, _), Operand::Phys(held, _)] => {
                Self::slot_access(*held, *slot, [Op::MOV_MR, Op::MOVS_MR, Op::MOVUPS_MR, Op::MOVDQU_MR])
            }
            _ => return self.make_constant(operands),
        };
        self.put(op, width, operands);
        Ok(())
    }

    #[inline(never)]
    fn make_constant(&mut self, &[to, from]: &[Operand; 2]) -> Result<()> {
        match (to, from) {
            (_, Operand::Undef(_)) => {}
            (Operand::Phys(into, _), Operand::Const(ty, _) | Operand::Pooled(ty, _))
                if ty.is_vector() && XMM.contains(into) =>
            {
                self.vector(to, from, ty.bytes(Type::I64) > 16)
            }
            (Operand::Phys(to, _), Operand::Const(ty, bits)) => self.number(to, ty, bits),
            (Operand::Phys(to, _), Operand::Symbol(..) | Operand::Stack(..) | Operand::Label(_)) => {
                self.address(to, from)
            }
            (Operand::Slot(slot, _), Operand::Const(ty, bits)) if !ty.is_vector() => {
                self.number_in_slot(slot, ty, bits)
            }
            _ => return Err(Error::unsupported("x86-64 cannot make this copy without a register")),
        }
        Ok(())
    }

    /// Which of the instructions for an integer, a float, a vector and a wide one moves `reg` to or from `slot`.
    #[inline]
    fn slot_access(reg: PReg, slot: SpillSlot, [int, float, vector, wide]: [Op; 4]) -> (Op, Width) {
        let width = if slot.bytes < 8 { W32 } else { W64 };
        match XMM.contains(reg) {
            false => (int, width),
            true if slot.bytes < 16 => (float, width),
            true if slot.bytes == 16 => (vector, W32),
            true => (wide, V256),
        }
    }

    /// The instruction that moves a whole register.
    #[inline]
    fn register_move(&self, to: PReg, from: PReg) -> (Op, Width) {
        match (XMM.contains(to), XMM.contains(from)) {
            (false, false) => (Op::MOV, W64),
            (true, true) => self.vector_move(),
            (true, false) => (Op::MOVQ, W64),
            (false, true) => (Op::MOVQ_OUT, W64),
        }
    }

    pub(super) fn move_register(&mut self, to: PReg, from: PReg) {
        if to != from {
            let (op, width) = self.register_move(to, from);
            self.put(op, width, &[reg(to), reg(from)]);
        }
    }

    /// Replaces the low end of `whole`. No instruction does that for 32 bits, so it goes through the red zone.
    pub(super) fn insert_part(&mut self, whole: Operand, part: Operand, sub: SubReg) {
        let width = match sub {
            SUB8 => W8,
            SUB16 => W16,
            _ => W32,
        };
        self.put(Op::MOV_MR, W64, &[at(-8), reg(RSP), Operand::None, whole]);
        self.put(Op::MOV_MR, width, &[at(-8), reg(RSP), Operand::None, part]);
        self.put(Op::MOV, W64, &[whole, at(-8), reg(RSP), Operand::None]);
    }

    pub(super) fn clear(&mut self, to: Operand) {
        let op = if to.preg().is_some_and(|to| XMM.contains(to)) { Op::XORPS } else { Op::XOR };
        self.put(op, W32, &[to, to, to]);
    }

    fn vector(&mut self, to: Operand, constant: Operand, is_wide: bool) {
        let encoding = if is_wide {
            V256
        } else if self.f.wide_vectors {
            V128
        } else {
            Sse
        };
        match constant {
            Operand::Const(_, 0) if !is_wide => self.clear(to),
            Operand::Const(_, 0) => self.put(Op::PXOR, V256, &[to; 3]),
            Operand::Const(_, -1) => self.put(Op::PCMPEQD, encoding, &[to; 3]),
            _ => self.put(Op::MOVDQU, encoding, &[to, at(0), constant, Operand::None]),
        }
    }

    pub(super) fn number(&mut self, into: PReg, ty: Type, bits: i64) {
        let (to, width, in_xmm) = (reg(into), Width::of(ty), XMM.contains(into));
        if bits == 0 && (in_xmm || self.flag_readers().next().is_none()) {
            return self.clear(to);
        }
        if in_xmm {
            return self.put(Op::MOVS, width.wide(), &[to, at(0), Operand::Const(ty, bits), Operand::None]);
        }
        match zero_extended(ty, bits) {
            bits @ 0..=0xFFFF_FFFF => self.put(Op::MOV_RI, W32, &[to, Operand::Imm(bits)]),
            bits @ -0x8000_0000..0 => self.put(Op::MOV_SIGNED, W64, &[to, Operand::Imm(bits)]),
            bits => self.put(Op::MOV_RI, W64, &[to, Operand::Imm(bits)]),
        }
    }

    fn number_in_slot(&mut self, slot: SpillSlot, ty: Type, bits: i64) {
        let (bits, (base, offset)) = (zero_extended(ty, bits), self.code.frame.slot(slot));
        let mut store = |width, within, bits| {
            self.put(Op::MOV_MI, width, &[at(offset + within), reg(base), Operand::None, Operand::Imm(bits)]);
        };
        if slot.bytes >= 8 && i32::try_from(bits).is_ok() {
            return store(W64, 0, bits);
        }
        store(W32, 0, (bits as i32).into());
        if slot.bytes >= 8 {
            store(W32, 4, bits >> 32);
        }
    }

    fn address(&mut self, to: PReg, address: Operand) {
        let (start, offset) = match address {
            Operand::Symbol(symbol, offset) => (Operand::Symbol(symbol, 0), offset),
            Operand::Stack(object, offset) => (Operand::Stack(object, 0), offset),
            _ => (address, 0),
        };
        let to = reg(to);
        match start {
            Operand::Symbol(symbol, _) if symbol.reach() != Reach::Near => {
                self.through_table(Op::MOV, &[to], reloc::REX_GOTPCRELX, symbol);
            }
            _ if NEAR_OFFSETS.contains(&offset.into()) => {
                return self.put(Op::LEA, W64, &[to, at(offset), start, Operand::None]);
            }
            _ => self.put(Op::LEA, W64, &[to, at(0), start, Operand::None]),
        }
        if offset != 0 {
            self.put(Op::LEA, W64, &[to, at(offset), to, Operand::None]);
        }
    }
}

/// Selection counts on a narrow constant's register having zeros above it.
fn zero_extended(ty: Type, bits: i64) -> i64 {
    bits & (u64::MAX >> (64 - Width::of(ty).bits())) as i64
}
