//! Float operations and conversions in terms of arithmetic, comparisons, bit operations and the C library.

use tiedown_mir::{FloatCond, IntCond, Libcall, Opcode, Operand, Type};

use super::{Legaliser, Op};

pub(super) fn float(ty: Type, value: f64) -> Operand {
    Operand::Const(ty, if ty.lane() == Type::F32 { (value as f32).to_bits().into() } else { value.to_bits() as i64 })
}

pub(super) fn two_to(power: u32) -> f64 {
    f64::from_bits(u64::from(1023 + power) << 52)
}

fn by_width(ty: Type, single: Libcall, double: Libcall) -> Libcall {
    if ty == Type::F32 { single } else { double }
}

impl Legaliser<'_> {
    pub(super) fn expand_float(&mut self, op: Op<'_>) -> Option<Operand> {
        use Opcode as O;
        let ty = op.ty;
        Some(match (op.opcode, op.uses) {
            (O::FREM, _) => self.call_for(op, by_width(ty, Libcall::Fmodf, Libcall::Fmod)),
            (O::FMA, _) => self.call_for(op, by_width(ty, Libcall::Fmaf, Libcall::Fma)),
            (O::SQRT, _) => self.call_for(op, by_width(ty, Libcall::Sqrtf, Libcall::Sqrt)),
            (O::FMIN | O::FMAX, &[a, b]) => {
                let (a, b) = if a.is_ordered() { (b, a) } else { (a, b) };
                let wins = self.fcmp(if op.opcode == O::FMIN { FloatCond::Olt } else { FloatCond::Ogt }, a, b);
                let winner = self.select(wins, a, b);
                if b.is_ordered() {
                    return Some(winner);
                }
                let a = self.binary(O::FADD, a, float(ty, -0.0));
                let b_is_nan = self.fcmp(FloatCond::Uno, b, b);
                self.select(b_is_nan, a, winner)
            }
            (O::FNEG | O::FABS | O::COPYSIGN, &[a, ref rest @ ..]) => {
                let (int, sign) = (self.int_like(ty), 1 << (self.f.bits(ty) - 1));
                let a = self.cast(int, a);
                let mut bits =
                    if op.opcode == O::FNEG { self.with(O::XOR, a, sign) } else { self.with(O::AND, a, !sign) };
                if let &[model] = rest {
                    let model = self.cast(int, model);
                    let sign = self.with(O::AND, model, sign);
                    bits = self.binary(O::OR, bits, sign);
                }
                self.cast(ty, bits)
            }
            (O::NEAREST, &[a]) => {
                // From this magnitude on every float is an integer, so adding it rounds the fraction away.
                let whole = float(ty, two_to(if ty.lane() == Type::F32 { 23 } else { 52 }));
                let magnitude = self.unary(O::FABS, a);
                let sum = self.binary(O::FADD, magnitude, whole);
                let rounded = self.binary(O::FSUB, sum, whole);
                let rounded = self.binary(O::COPYSIGN, rounded, a);
                // A NaN goes through the arithmetic, which makes it quiet.
                let small = self.fcmp(FloatCond::Ult, magnitude, whole);
                self.select(small, rounded, a)
            }
            (O::FLOOR | O::CEIL, &[a]) => {
                let (overshot, step) =
                    if op.opcode == O::FLOOR { (FloatCond::Ogt, -1.0) } else { (FloatCond::Olt, 1.0) };
                let nearest = self.unary(O::NEAREST, a);
                let stepped = self.binary(O::FADD, nearest, float(ty, step));
                let overshot = self.fcmp(overshot, nearest, a);
                let rounded = self.select(overshot, stepped, nearest);
                if op.opcode == O::CEIL { self.binary(O::COPYSIGN, rounded, a) } else { rounded }
            }
            (O::FTRUNC, &[a]) => {
                let magnitude = self.unary(O::FABS, a);
                let rounded = self.unary(O::FLOOR, magnitude);
                self.binary(O::COPYSIGN, rounded, a)
            }
            (O::SITOFP | O::UITOFP, &[a]) => self.int_to_float(op, a)?,
            (O::FPTOSI | O::FPTOUI, &[a]) if op.flags.unchecked => self.float_to_int(op, a)?,
            (O::FPTOSI | O::FPTOUI, &[a]) => self.saturate(op, a),
            _ => return None,
        })
    }

    pub(super) fn fcmp(&mut self, cond: FloatCond, a: Operand, b: Operand) -> Operand {
        self.op(Opcode::FCMP, self.truth_like(a), &[a, b, Operand::FloatCond(cond)])
    }

    fn int_to_float(&mut self, op: Op<'_>, a: Operand) -> Option<Operand> {
        use Opcode as O;
        let signed = op.opcode == O::SITOFP;
        Some(match self.f.type_of(a) {
            Type::I128 if signed => self.call_for(op, by_width(op.ty, Libcall::I128ToF32, Libcall::I128ToF64)),
            Type::I128 => self.call_for(op, by_width(op.ty, Libcall::U128ToF32, Libcall::U128ToF64)),
            Type::I64 if signed => return None,
            Type::I64 => {
                // Halving keeps the lost bit as a sticky one, so the value is rounded only once.
                let (half, sticky) = (self.with(O::LSHR, a, 1), self.with(O::AND, a, 1));
                let half = self.binary(O::OR, half, sticky);
                let large = self.compare_with(IntCond::Slt, a, 0);
                let source = self.select(large, half, a);
                let converted = self.op(O::SITOFP, op.ty, &[source]);
                let doubled = self.binary(O::FADD, converted, converted);
                self.select(large, doubled, converted)
            }
            Type::I32 => {
                let wide = self.resize(if signed { O::SEXT } else { O::ZEXT }, Type::I64, a);
                self.op(O::SITOFP, op.ty, &[wide])
            }
            _ => return self.promote(op),
        })
    }

    /// Converts a float that is promised to fit.
    fn float_to_int(&mut self, op: Op<'_>, a: Operand) -> Option<Operand> {
        use Opcode as O;
        let (from, signed) = (self.f.type_of(a), op.opcode == O::FPTOSI);
        Some(match op.ty {
            Type::I128 if signed => self.call_for(op, by_width(from, Libcall::F32ToI128, Libcall::F64ToI128)),
            Type::I128 => self.call_for(op, by_width(from, Libcall::F32ToU128, Libcall::F64ToU128)),
            Type::I64 if signed => return None,
            Type::I64 => {
                let top = float(from, two_to(63));
                let (large, reduced) = (self.fcmp(FloatCond::Oge, a, top), self.binary(O::FSUB, a, top));
                let source = self.select(large, reduced, a);
                let converted = self.unchecked(O::FPTOSI, Type::I64, &[source]);
                let restored = self.with(O::XOR, converted, 1 << 63);
                self.select(large, restored, converted)
            }
            narrow => {
                let wide = self.unchecked(O::FPTOSI, if narrow == Type::I32 { Type::I64 } else { Type::I32 }, &[a]);
                self.op(O::TRUNC, narrow, &[wide])
            }
        })
    }

    fn saturate(&mut self, op: Op<'_>, a: Operand) -> Operand {
        let (from, signed) = (self.f.type_of(a), op.opcode == Opcode::FPTOSI);
        let digits = self.f.bits(op.ty) - u32::from(signed);
        let largest = u128::MAX.checked_shr(128 - digits).unwrap_or(0) as i128;
        let mut value = self.unchecked(op.opcode, op.ty, &[a]);
        let mut clamp = |this: &mut Self, cond: FloatCond, bound: Operand, result: i128| {
            let (result, outside) = (this.int(op.ty, result), this.fcmp(cond, a, bound));
            value = this.select(outside, result, value);
        };
        clamp(self, FloatCond::Oge, float(from, two_to(digits)), largest);
        if signed {
            clamp(self, FloatCond::Olt, float(from, -two_to(digits)), !largest);
            clamp(self, FloatCond::Uno, a, 0);
        } else {
            clamp(self, FloatCond::Ult, float(from, 0.0), 0);
        }
        value
    }
}
