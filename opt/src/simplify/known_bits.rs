//! Which bits of an integer are known to be zero.
//!
//! The bits above a value's width count as zero, so the complement of the answer bounds its unsigned value. Nothing is
//! known of an `i128`.

use tiedown_mir::{Opcode, Operand, Type};

use super::{Op, Simplifier};

/// The bits above the highest that a number up to `bound` can have.
fn above(bound: u64) -> u64 {
    !u64::MAX.checked_shr(bound.leading_zeros()).unwrap_or(0)
}

fn lowest(count: u32) -> u64 {
    !u64::MAX.checked_shl(count).unwrap_or(0)
}

impl Simplifier<'_> {
    /// The bits that a value of the type has, up to 64.
    #[inline]
    pub(super) fn mask(&self, ty: Type) -> u64 {
        lowest(self.f.bits(ty))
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
        use Opcode as O;
        if op.ty == Type::I128 {
            return 0;
        }
        let (a, b, width) = (self.zeros(op.a), self.zeros(op.b), self.f.bits(op.ty));
        let bounded = |bound: Option<u64>| bound.filter(|&bound| bound <= self.mask(op.ty)).map_or(0, above);
        let amount = op.b.number().map(|amount| amount as u32 & (width - 1));
        let zeros = match (op.opcode, amount) {
            (O::AND, _) => a | b,
            (O::OR | O::XOR, _) => a & b,
            (O::ZEXT | O::TRUNC, _) => a,
            (O::ADD, _) => bounded((!a).checked_add(!b)) | lowest((a & b).trailing_ones()),
            (O::MUL, _) => bounded((!a).checked_mul(!b)) | lowest(a.trailing_ones() + b.trailing_ones()),
            (O::SHL, Some(amount)) => !(!a << amount),
            (O::LSHR, Some(amount)) => !(!a >> amount),
            (O::LSHR | O::UDIV, _) => above(!a),
            (O::UREM | O::UMIN, _) => above(!a) | above(!b),
            (O::UMAX, _) => above(!a | !b),
            (O::CLZ | O::CTZ | O::POPCNT, _) => {
                above((width - u32::from(op.flags.unchecked && op.opcode != O::POPCNT)).into())
            }
            (O::SELECT, _) => b & self.zeros(op.c),
            _ => 0,
        };
        zeros | !self.mask(op.ty)
    }
}
