//! Integer arithmetic at any width up to 128 bits.
//!
//! The bits above an odd width are undefined, so an operation that would see them first *widens* its operands. An `i1`
//! is widened to an `i8`, since the machine IR does no arithmetic on it.

use tiedown_mir::builder::Value;
use tiedown_mir::{Flags, IntCond, Opcode, Operand, Result, Type};

use super::locals::{Def, Made};
use crate::Reader;
use crate::types::Ty;

impl Reader<'_> {
    #[inline]
    pub(super) fn machine_bits(&self, value: Value) -> u32 {
        self.b.function().bits(self.b.type_of(value))
    }

    /// `value`, whose low `bits` count, in a type that takes arithmetic and with the rest filled in.
    #[inline]
    pub(super) fn widen(&mut self, value: Value, bits: u32, signed: bool) -> Value {
        if is_dense(bits) { value } else { self.widen_odd(value, bits, signed) }
    }

    fn widen_odd(&mut self, value: Value, bits: u32, signed: bool) -> Value {
        let ty = self.b.type_of(value);
        if ty.lane() == Type::I1 {
            return self.resize(value, 1, ty.with_lane(Type::I8), signed);
        }
        if let Operand::Const(_, number) = value {
            return self.number(ty, extend(number, bits, signed));
        }
        if !signed {
            let mask = self.number(ty, extend(-1, bits, false));
            return self.b.and(value, mask);
        }
        let spare = i64::from(self.machine_bits(value) - bits);
        let top = self.b.with(Flags::UNCHECKED).shl(value, spare);
        self.b.with(Flags::UNCHECKED).ashr(top, spare)
    }

    /// Undoes [`widen`](Self::widen).
    pub(super) fn narrow(&mut self, value: Value, bits: u32) -> Value {
        if bits == 1 { self.resize(value, 8, self.b.type_of(value).with_lane(Type::I1), false) } else { value }
    }

    /// The integer in the low `bits` of `value`, extended or truncated to all of `to`.
    #[inline]
    pub(super) fn resize(&mut self, value: Value, bits: u32, to: Type, signed: bool) -> Value {
        let (held, wanted) = (self.machine_bits(value), self.b.function().bits(to));
        match value {
            Operand::Const(_, number) => return self.number(to, extend(number, bits, signed)),
            Operand::Undef(_) => return Operand::Const(to, 0),
            _ => {}
        }
        let value = if bits < held && bits < wanted { self.widen_odd(value, bits, signed) } else { value };
        match wanted.cmp(&held) {
            std::cmp::Ordering::Equal => value,
            std::cmp::Ordering::Less => self.b.trunc(to, value),
            std::cmp::Ordering::Greater if signed => self.b.sext(to, value),
            std::cmp::Ordering::Greater => self.b.zext(to, value),
        }
    }

    /// The width of `ty`, which must be an integer or a vector of them.
    #[inline]
    pub(crate) fn int_bits(&self, ty: Ty) -> Result<u32> {
        if self.machine(ty)?.is_int() {
            return Ok(self.types[ty].bits);
        }
        Err(self.error(format_args!("an integer is needed here, not `{}`", self.types.name(ty))))
    }

    pub(super) fn binary(&mut self, opcode: Opcode) -> Result<Made> {
        let (promises, ty) = (self.open_operation()?, self.ty()?);
        if self.types.is_wide(ty) {
            return self.wide_binary(opcode, ty);
        }
        let a = self.operand(ty)?;
        self.lex.expect(b',')?;
        if self.nesting > 0 {
            self.expect_type(ty)?;
        }
        let b = self.operand(ty)?;
        let value = match (opcode, b.number()) {
            (Opcode::FADD | Opcode::FSUB | Opcode::FMUL | Opcode::FDIV | Opcode::FREM, _) => {
                self.b.binary(opcode, a, b)
            }
            // Unrolled loops index this way, and an address absorbs the sum.
            (Opcode::OR, Some(1..=0xFFF)) if promises.disjoint && self.b.type_of(a) == self.b.word() => {
                self.b.add(a, b)
            }
            (Opcode::SDIV, Some(divisor @ 1..)) if promises.exact => {
                self.exact_division(a, divisor, self.int_bits(ty)?)
            }
            // C's indices are of this type, and the promise lets them be as wide as addresses.
            (Opcode::ADD | Opcode::SUB | Opcode::MUL, number)
                if promises.no_signed_wrap && self.types[ty].bits == 32 && self.b.type_of(a) == Type::I32 =>
            {
                let builder = self.b.with(Flags { value_bits: 32, ..Flags::NONE });
                match number {
                    Some(number @ 0..) if opcode == Opcode::SUB => builder.add(a, -number),
                    _ => builder.binary(opcode, a, b),
                }
            }
            _ => self.arithmetic(opcode, a, b, self.int_bits(ty)?),
        };
        Ok((ty, Def::Value(value)))
    }

    /// A shift, and a multiplication by the odd factor's inverse.
    fn exact_division(&mut self, a: Value, divisor: i64, bits: u32) -> Value {
        let (ty, zeros) = (self.b.type_of(a), divisor.trailing_zeros());
        let odd = i128::from(divisor >> zeros);
        let inverse = (0..6).fold(odd, |x, _| x.wrapping_mul(2i128.wrapping_sub(odd.wrapping_mul(x))));
        let (shift, inverse) = (self.number(ty, zeros.into()), self.number(ty, inverse));
        let shifted = if zeros == 0 { a } else { self.arithmetic(Opcode::ASHR, a, shift, bits) };
        if odd == 1 { shifted } else { self.arithmetic(Opcode::MUL, shifted, inverse, bits) }
    }

    /// An operation on two integers, with LLVM's rules for what is undefined.
    #[inline]
    pub(super) fn arithmetic(&mut self, opcode: Opcode, a: Value, b: Value, bits: u32) -> Value {
        let (signed, flags) = match opcode {
            Opcode::ADD | Opcode::SUB if bits == 1 => return self.b.xor(a, b),
            Opcode::MUL if bits == 1 => return self.b.and(a, b),
            Opcode::ADD | Opcode::SUB | Opcode::MUL | Opcode::AND | Opcode::OR | Opcode::XOR => {
                return self.b.binary(opcode, a, b);
            }
            Opcode::SMIN | Opcode::SMAX => (true, Flags::NONE),
            Opcode::UMIN | Opcode::UMAX => (false, Flags::NONE),
            Opcode::ASHR | Opcode::SDIV | Opcode::SREM => (true, Flags::UNCHECKED),
            _ => (false, Flags::UNCHECKED),
        };
        let a = if opcode == Opcode::SHL && bits > 1 { a } else { self.widen(a, bits, signed) };
        let b = self.widen(b, bits, signed && opcode != Opcode::ASHR);
        let result = self.b.with(flags).binary(opcode, a, b);
        self.narrow(result, bits)
    }

    pub(super) fn icmp(&mut self) -> Result<Made> {
        self.skip_flags()?;
        let condition = str::from_utf8(self.lex.word()).ok().and_then(IntCond::from_name);
        let condition = condition.ok_or_else(|| self.lex.expected("a condition"))?;
        self.lex.advance();
        let ty = self.ty()?;
        if self.types.is_wide(ty) {
            return self.wide_compare(condition, ty);
        }
        let a = self.operand(ty)?;
        self.lex.expect(b',')?;
        let b = self.operand(ty)?;
        let bits = if self.machine(ty)?.is_pointer() { self.types[ty].bits } else { self.int_bits(ty)? };
        Ok((self.types.with_lane(ty, Ty::I1), Def::Value(self.compare(condition, a, b, bits))))
    }

    #[inline]
    pub(super) fn compare(&mut self, condition: IntCond, a: Value, b: Value, bits: u32) -> Value {
        let (a, b) = (self.widen(a, bits, condition.is_signed()), self.widen(b, bits, condition.is_signed()));
        self.b.icmp(condition, a, b)
    }

    /// `abs`, `clz`, `ctz`, `popcnt` or `bswap`. `nonzero` promises a bit count that its operand is not zero.
    pub(super) fn unary(&mut self, opcode: Opcode, a: Value, bits: u32, nonzero: bool) -> Value {
        let mut a = self.widen(a, bits, opcode == Opcode::ABS);
        let (ty, spare) = (self.b.type_of(a), i64::from(self.machine_bits(a) - bits));
        if opcode == Opcode::CTZ && spare > 0 {
            let stop = self.number(ty, 1 << bits);
            a = self.b.or(a, stop);
        }
        let flags = Flags { unchecked: nonzero && opcode != Opcode::ABS, ..Flags::NONE };
        let result = self.b.with(flags).operation(opcode, ty, &[a]);
        let result = match opcode {
            Opcode::CLZ if spare > 0 => self.b.sub(result, spare),
            Opcode::BSWAP if spare > 0 => self.b.lshr(result, spare),
            _ => result,
        };
        self.narrow(result, bits)
    }

    pub(super) fn reverse_bits(&mut self, a: Value, bits: u32) -> Value {
        let a = self.widen(a, bits, false);
        let (ty, held) = (self.b.type_of(a), self.machine_bits(a));
        let mut value = if held > 8 { self.b.bswap(a) } else { a };
        for (distance, byte) in [(4, 0x0F), (2, 0x33), (1, 0x55)] {
            let mask = self.number(ty, i128::from_le_bytes([byte; 16]));
            let (high, low) = (self.b.lshr(value, distance), self.b.and(value, mask));
            let (down, up) = (self.b.and(high, mask), self.b.shl(low, distance));
            value = self.b.or(down, up);
        }
        let value = if held > bits { self.b.lshr(value, i64::from(held - bits)) } else { value };
        self.narrow(value, bits)
    }

    /// One half of `high:low` shifted by `amount` modulo the width.
    pub(super) fn funnel_shift(&mut self, left: bool, [high, low, amount]: [Value; 3], bits: u32) -> Value {
        let whole = bits == self.machine_bits(high);
        if bits == 1 {
            return if left { high } else { low };
        }
        if high == low && whole {
            return self.b.binary(if left { Opcode::ROTL } else { Opcode::ROTR }, high, amount);
        }
        let (low, amount, width) = (self.widen(low, bits, false), self.widen(amount, bits, false), i64::from(bits));
        let ((kept, towards), (other, away)) = match ((high, Opcode::SHL), (low, Opcode::LSHR)) {
            (high, low) if left => (high, low),
            (high, low) => (low, high),
        };
        let (kept, other) = match amount.number().map(|amount| extend(amount, bits, false) as u128 % bits as u128) {
            Some(0) => return kept,
            Some(by) => (self.b.binary(towards, kept, by as i64), self.b.binary(away, other, width - by as i64)),
            None => {
                let by = if whole { self.b.and(amount, width - 1) } else { self.b.urem(amount, width) };
                // Two steps, since a shift by the whole width would be no shift.
                let rest = self.b.sub(self.b.constant(self.b.type_of(by), width - 1), by);
                let other = self.b.binary(away, other, 1);
                let kept = self.b.with(Flags::UNCHECKED).binary(towards, kept, by);
                (kept, self.b.with(Flags::UNCHECKED).binary(away, other, rest))
            }
        };
        self.b.or(kept, other)
    }

    /// The wrapped result, and whether it overflowed.
    pub(super) fn overflowing(&mut self, opcode: Opcode, a: Value, b: Value, bits: u32) -> (Value, Value) {
        let signed = is_signed(opcode);
        let (a, b) = (self.widen(a, bits, signed), self.widen(b, bits, signed));
        let (result, overflowed) = self.b.overflowing(opcode, a, b);
        if bits == self.machine_bits(result) {
            return (result, overflowed);
        }
        let narrow = self.narrow(result, bits);
        let kept = self.widen(narrow, bits, signed);
        let lost = self.b.icmp(IntCond::Ne, kept, result);
        (narrow, self.b.or(overflowed, lost))
    }

    /// Saturating arithmetic, named by the operation that reports its overflow, or by the shift that undoes it.
    pub(super) fn saturating(&mut self, opcode: Opcode, a: Value, b: Value, bits: u32) -> Value {
        let ty = self.b.type_of(a);
        let is_whole = ty.is_vector() && is_dense(bits);
        let (result, overflowed) = match opcode {
            Opcode::SADDO if is_whole => return self.b.sadd_sat(a, b),
            Opcode::UADDO if is_whole => return self.b.uadd_sat(a, b),
            Opcode::SSUBO if is_whole => return self.b.ssub_sat(a, b),
            Opcode::USUBO if is_whole => return self.b.usub_sat(a, b),
            Opcode::USUBO => {
                let larger = self.arithmetic(Opcode::UMAX, a, b, bits);
                return self.arithmetic(Opcode::SUB, larger, b, bits);
            }
            Opcode::LSHR | Opcode::ASHR => {
                let result = self.arithmetic(Opcode::SHL, a, b, bits);
                let back = self.arithmetic(opcode, result, b, bits);
                (result, self.compare(IntCond::Ne, back, a, bits))
            }
            _ => self.overflowing(opcode, a, b, bits),
        };
        let limit = if is_signed(opcode) {
            let negative = self.compare(IntCond::Slt, a, Operand::Const(ty, 0), bits);
            let (least, most) = (self.number(ty, -1 << (bits - 1)), self.number(ty, !(-1 << (bits - 1))));
            self.b.select(negative, least, most)
        } else {
            self.number(ty, -1)
        };
        self.b.select(overflowed, limit, result)
    }

    /// Minus one, zero or one, as a `to`.
    pub(super) fn three_way(&mut self, greater: IntCond, a: Value, b: Value, bits: u32, to: Type) -> Value {
        let (above, below) = (self.compare(greater, a, b, bits), self.compare(greater.swapped(), a, b, bits));
        let (above, below) = (self.resize(above, 1, to, false), self.resize(below, 1, to, false));
        self.arithmetic(Opcode::SUB, above, below, self.machine_bits(above))
    }
}

/// Whether an integer of this width fills a type that takes arithmetic.
#[inline]
pub(super) fn is_dense(bits: u32) -> bool {
    bits >= 8 && bits.is_power_of_two()
}

fn is_signed(opcode: Opcode) -> bool {
    matches!(opcode, Opcode::SADDO | Opcode::SSUBO | Opcode::SMULO | Opcode::ASHR)
}

/// The number in the low `bits` of a constant.
#[inline]
pub fn extend(number: i64, bits: u32, signed: bool) -> i128 {
    let (top, spare) = (i128::from(number) << (128 - bits), 128 - bits);
    if signed { top >> spare } else { (top as u128 >> spare) as i128 }
}
