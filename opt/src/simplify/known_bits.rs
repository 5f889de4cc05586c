//! Which bits of an integer are known to be zero.
//!
//! The bits above a value's width count as zero, so the complement of the answer bounds its unsigned value. Nothing is
//! known of an `i128`.

use tiedown_mir::analysis::{KnownBits, lowest_bits};
use tiedown_mir::{Opcode, Operand, Type};

use super::{Op, Simplifier};

impl Simplifier<'_> {
    /// The bits that a value of the type has, up to 64.
    #[inline]
    pub(super) fn mask(&self, ty: Type) -> u64 {
        lowest_bits(self.f.bits(ty))
    }

    #[inline]
    pub(super) fn zeros(&self, value: Operand) -> u64 {
        match value {
            Operand::Reg(reg) => self.tables.zeros[reg.vreg] | !self.mask(self.f.vregs[reg.vreg].ty),
            Operand::Const(ty, bits) if ty != Type::I128 => !(bits as u64 & self.mask(ty)),
            _ => 0,
        }
    }

    pub(super) fn is_non_negative(&self, value: Operand) -> bool {
        let bits = self.f.bits(self.f.type_of(value));
        bits <= 64 && self.zeros(value) >> (bits - 1) & 1 == 1
    }

    #[inline]
    pub(super) fn zeros_of_result(&self, op: Op) -> u64 {
        let width = self.f.bits(op.ty);
        let operands = match op.opcode {
            _ if op.ty == Type::I128 => return 0,
            Opcode::CLZ | Opcode::CTZ if op.flags.unchecked => return KnownBits::at_most((width - 1).into()).zeros,
            Opcode::SELECT => (op.b, op.c),
            _ => (op.a, op.b),
        };
        let known = [KnownBits::clear(self.zeros(operands.0)), KnownBits::clear(self.zeros(operands.1))];
        KnownBits::of_result(op.opcode, width, known, op.b.number()).zeros
    }
}
