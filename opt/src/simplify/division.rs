//! Division by a constant as multiplication and shifts, after Granlund and Montgomery, "Division by invariant integers
//! using multiplication".

use tiedown_mir::{Opcode, Operand, Type};

use super::{Op, Simplifier};

/// The multiplier `m` and the least shift `s` for which `n * m >> (width + s)` is `n / divisor` for every `n` of at most
/// `precision` bits. `m` may need `width + 1` bits. The divisor is no power of two and is below `2^(width - 1)`.
fn reciprocal(divisor: u64, width: u32, precision: u32) -> (u128, u32) {
    let divisor = u128::from(divisor);
    let mut shift = 0;
    loop {
        let scale = 1u128 << (width + shift);
        let multiplier = scale.div_ceil(divisor);
        // Rounding up errs by `excess / divisor` for each unit of `n`, and the total must stay below `scale / divisor`.
        let excess = multiplier * divisor - scale;
        if excess <= scale >> precision {
            return (multiplier, shift);
        }
        shift += 1;
    }
}

impl Simplifier<'_> {
    pub(super) fn divide(&mut self, op: Op) -> Option<Operand> {
        use Opcode as O;
        let (a, ty) = (op.a, op.ty);
        let (signed, remainder) = (matches!(op.opcode, O::SDIV | O::SREM), matches!(op.opcode, O::UREM | O::SREM));
        if signed && self.is_non_negative(a) && self.is_non_negative(op.b) {
            return Some(self.build_with(if remainder { O::UREM } else { O::UDIV }, ty, &[a, op.b], op.flags));
        }
        // These two may trap.
        let divisor = op.b.number().filter(|&divisor| divisor != 0 && !(signed && divisor == -1))?;
        let magnitude = if signed { divisor.unsigned_abs() } else { divisor as u64 & self.mask(ty) };
        if matches!(a, Operand::Undef(_)) || (ty == Type::I128 && !(divisor > 0 && magnitude.is_power_of_two())) {
            return None;
        }
        if !signed && magnitude.is_power_of_two() {
            let (opcode, constant) =
                if remainder { (O::AND, (magnitude - 1) as i64) } else { (O::LSHR, magnitude.ilog2().into()) };
            return Some(self.with(opcode, a, constant));
        }
        if self.f.bits(ty) < 32 && !ty.is_vector() {
            let uses = [a, op.b].map(|value| self.build(if signed { O::SEXT } else { O::ZEXT }, Type::I32, &[value]));
            let wide = self.build(op.opcode, Type::I32, &uses);
            return Some(self.build(O::TRUNC, ty, &[wide]));
        }
        let quotient = if signed { self.signed_quotient(a, magnitude) } else { self.unsigned_quotient(a, magnitude) };
        Some(if remainder {
            let product = self.with(O::MUL, quotient, magnitude as i64);
            self.binary(O::SUB, a, product)
        } else if signed && divisor < 0 {
            self.binary(O::SUB, Operand::Const(ty, 0), quotient)
        } else {
            quotient
        })
    }

    /// The high half of `a * multiplier`, shifted right. Where registers are twice as wide, one shift does both.
    fn high_product(&mut self, a: Operand, multiplier: u128, shift: u32, signed: bool) -> Operand {
        use Opcode as O;
        let ty = self.f.type_of(a);
        let (extension, high, right) = if signed { (O::SEXT, O::SMULH, O::ASHR) } else { (O::ZEXT, O::UMULH, O::LSHR) };
        if ty == Type::I32 && self.f.word == Type::I64 {
            let wide = self.build(extension, Type::I64, &[a]);
            let product = self.with(O::MUL, wide, multiplier as i64);
            let shifted = self.with(right, product, (32 + shift).into());
            return self.build(O::TRUNC, ty, &[shifted]);
        }
        let mut product = self.with(high, a, multiplier as i64);
        if signed && multiplier >> (self.f.bits(ty) - 1) != 0 {
            // The multiplier was read as negative.
            product = self.binary(O::ADD, product, a);
        }
        self.with(right, product, shift.into())
    }

    fn unsigned_quotient(&mut self, a: Operand, divisor: u64) -> Operand {
        use Opcode as O;
        let ty = self.f.type_of(a);
        let width = self.f.bits(ty);
        if divisor >> (width - 1) != 0 {
            let uses = [a, self.f.constant(ty, divisor as i64), Operand::IntCond(tiedown_mir::IntCond::Uge)];
            let fits = self.build(O::ICMP, Type::I1, &uses);
            return self.build(O::ZEXT, ty, &[fits]);
        }
        let (multiplier, shift) = reciprocal(divisor, width, 64 - self.zeros(a).leading_ones());
        if multiplier >> width == 0 {
            return self.high_product(a, multiplier, shift, false);
        }
        if divisor.is_multiple_of(2) {
            let reduced = self.with(O::LSHR, a, divisor.trailing_zeros().into());
            return self.unsigned_quotient(reduced, divisor >> divisor.trailing_zeros());
        }
        // The multiplier's top bit adds `a`, in a way that cannot overflow.
        let low = self.high_product(a, multiplier - (1 << width), 0, false);
        let rest = self.binary(O::SUB, a, low);
        let half = self.with(O::LSHR, rest, 1);
        let mean = self.binary(O::ADD, half, low);
        self.with(O::LSHR, mean, (shift - 1).into())
    }

    /// `a / magnitude`, rounded towards zero.
    fn signed_quotient(&mut self, a: Operand, magnitude: u64) -> Operand {
        use Opcode as O;
        let width = self.f.bits(self.f.type_of(a));
        if magnitude.is_power_of_two() {
            let power = magnitude.ilog2();
            let sign = if power == 1 { a } else { self.with(O::ASHR, a, (width - 1).into()) };
            let bias = self.with(O::LSHR, sign, (width - power).into());
            let biased = self.binary(O::ADD, a, bias);
            return self.with(O::ASHR, biased, power.into());
        }
        let (multiplier, shift) = reciprocal(magnitude, width, width - 1);
        let floor = self.high_product(a, multiplier, shift, true);
        let negative = self.with(O::LSHR, a, (width - 1).into());
        self.binary(O::ADD, floor, negative)
    }

    /// Multiplies by the reciprocal of a power of two, which is exact.
    pub(super) fn divide_float(&mut self, op: Op) -> Option<Operand> {
        let bits = op.b.number()? as u64;
        let (fraction, bias) = if op.ty.lane() == Type::F32 { (23, 127) } else { (52, 1023) };
        let exponent = bits >> fraction & (2 * bias + 1);
        (bits.trailing_zeros() >= fraction && (1..2 * bias).contains(&exponent)).then(|| {
            let inverse = bits ^ (exponent ^ (2 * bias - exponent)) << fraction;
            self.binary(Opcode::FMUL, op.a, Operand::Const(op.ty, inverse as i64))
        })
    }
}
