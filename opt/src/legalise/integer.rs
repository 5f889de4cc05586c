//! Integer operations in terms of simpler ones of the same width.

use tiedown_mir::{IntCond, Libcall, Opcode, Operand, Type};

use super::{Legaliser, Op};

impl Legaliser<'_> {
    pub(super) fn expand_integer(&mut self, op: Op<'_>) -> Option<Operand> {
        use Opcode as O;
        let (ty, width) = (op.ty, i128::from(self.f.bits(op.ty)));
        let zero = Operand::Const(ty, 0);
        Some(match (op.opcode, op.uses) {
            (O::SMIN, &[a, b]) => self.pick(IntCond::Slt, a, b),
            (O::SMAX, &[a, b]) => self.pick(IntCond::Sgt, a, b),
            (O::UMIN, &[a, b]) => self.pick(IntCond::Ult, a, b),
            (O::UMAX, &[a, b]) => self.pick(IntCond::Ugt, a, b),
            (O::ABS, &[a]) => {
                let sign = self.with(O::ASHR, a, width - 1);
                let flipped = self.binary(O::XOR, a, sign);
                self.binary(O::SUB, flipped, sign)
            }
            (O::ROTL | O::ROTR, &[a, amount]) => {
                let (reverse, along, against) =
                    if op.opcode == O::ROTL { (O::ROTR, O::SHL, O::LSHR) } else { (O::ROTL, O::LSHR, O::SHL) };
                let back = match amount {
                    Operand::Const(_, amount) => Operand::Const(ty, amount.wrapping_neg() & (width as i64 - 1)),
                    _ => self.binary(O::SUB, zero, amount),
                };
                if self.has(reverse, ty) {
                    return Some(self.binary(reverse, a, back));
                }
                let (kept, wrapped) = (self.binary(along, a, amount), self.binary(against, a, back));
                self.binary(O::OR, kept, wrapped)
            }
            (O::UMULH | O::SMULH, &[a, b]) => self.high_half_of_product(op.opcode, a, b)?,
            (O::UDIV, _) if ty == Type::I128 => self.call_for(op, Libcall::DivU128),
            (O::SDIV, _) if ty == Type::I128 => self.call_for(op, Libcall::DivI128),
            (O::UREM, _) if ty == Type::I128 => self.call_for(op, Libcall::RemU128),
            (O::SREM, _) if ty == Type::I128 => self.call_for(op, Libcall::RemI128),
            (O::UREM | O::SREM, &[a, b]) => {
                let quotient = self.emit(Op { opcode: if op.opcode == O::UREM { O::UDIV } else { O::SDIV }, ..op });
                let product = self.binary(O::MUL, quotient, b);
                self.binary(O::SUB, a, product)
            }
            (O::CLZ, &[mut a]) => {
                for step in 0..width.ilog2() {
                    let shifted = self.with(O::LSHR, a, 1 << step);
                    a = self.binary(O::OR, a, shifted);
                }
                let leading = self.with(O::XOR, a, -1);
                self.unary(O::POPCNT, leading)
            }
            (O::CTZ, &[a]) => {
                let (inverse, below) = (self.with(O::XOR, a, -1), self.with(O::ADD, a, -1));
                let trailing = self.binary(O::AND, inverse, below);
                self.unary(O::POPCNT, trailing)
            }
            (O::POPCNT, &[a]) => self.count_bits(a, width),
            (O::BSWAP, &[mut a]) => {
                for (step, mask) in [(8, 0x00ff_00ff_00ff_00ff), (16, 0x0000_ffff_0000_ffff)] {
                    if step < width / 2 {
                        let (low, high) = (self.with(O::AND, a, mask), self.with(O::LSHR, a, step));
                        let (up, down) = (self.with(O::SHL, low, step), self.with(O::AND, high, mask));
                        a = self.binary(O::OR, up, down);
                    }
                }
                if width == 8 { a } else { self.with(O::ROTL, a, width / 2) }
            }
            (O::CONCAT, &[low, high]) => {
                let (low, high) = (self.resize(O::ZEXT, ty, low), self.resize(O::ZEXT, ty, high));
                let high = self.with(O::SHL, high, width / 2);
                self.binary(O::OR, low, high)
            }
            (O::ZEXT | O::SEXT, &[a]) if self.f.type_of(a) == Type::I1 => {
                self.select(a, Operand::Const(ty, if op.opcode == O::ZEXT { 1 } else { -1 }), zero)
            }
            (O::SELECT, &[condition, a, b]) if ty.is_float() => {
                let bits = self.int_like(ty);
                let (a, b) = (self.cast(bits, a), self.cast(bits, b));
                let chosen = self.select(condition, a, b);
                self.cast(ty, chosen)
            }
            _ => return self.promote(op),
        })
    }

    /// `a` if it stands in the relation to `b`, else `b`.
    fn pick(&mut self, cond: IntCond, a: Operand, b: Operand) -> Operand {
        let holds = self.compare(cond, a, b);
        self.select(holds, a, b)
    }

    fn count_bits(&mut self, a: Operand, width: i128) -> Operand {
        use Opcode as O;
        let bytes = |byte: i128| byte * 0x0101_0101_0101_0101;
        let odd = self.with(O::LSHR, a, 1);
        let odd = self.with(O::AND, odd, bytes(0x55));
        let pairs = self.binary(O::SUB, a, odd);
        let (low, high) = (self.with(O::AND, pairs, bytes(0x33)), self.with(O::LSHR, pairs, 2));
        let high = self.with(O::AND, high, bytes(0x33));
        let nibbles = self.binary(O::ADD, low, high);
        let high = self.with(O::LSHR, nibbles, 4);
        let sums = self.binary(O::ADD, nibbles, high);
        let sums = self.with(O::AND, sums, bytes(0x0f));
        let total = self.with(O::MUL, sums, bytes(1));
        self.with(O::LSHR, total, width - 8)
    }

    fn high_half_of_product(&mut self, opcode: Opcode, a: Operand, b: Operand) -> Option<Operand> {
        use Opcode as O;
        let ty = self.f.type_of(a);
        let bits = self.f.bits(ty);
        let width = i128::from(bits);
        if let Some(wide) = Type::int((2 * bits).max(32)).filter(|&wide| !ty.is_vector() && self.has(O::MUL, wide)) {
            let extension = if opcode == O::SMULH { O::SEXT } else { O::ZEXT };
            let (a, b) = (self.resize(extension, wide, a), self.resize(extension, wide, b));
            let product = self.binary(O::MUL, a, b);
            let high = self.with(O::LSHR, product, width);
            return Some(self.resize(extension, ty, high));
        }
        if opcode == O::SMULH {
            let mut high = self.binary(O::UMULH, a, b);
            for (x, y) in [(a, b), (b, a)] {
                let sign = self.with(O::ASHR, x, width - 1);
                let excess = self.binary(O::AND, sign, y);
                high = self.binary(O::SUB, high, excess);
            }
            return Some(high);
        }
        // Long multiplication of two digits by two. Digits are extended halves, which targets multiply cheaply.
        let half = Type::int(bits / 2)?;
        let low_digit = |this: &mut Self, value: Operand| {
            let digit = this.resize(O::ZEXT, half, value);
            this.resize(O::ZEXT, ty, digit)
        };
        let high_digit = |this: &mut Self, value: Operand| this.with(O::LSHR, value, width / 2);
        let multiply_add = |this: &mut Self, x: Operand, y: Operand, carry: Operand| {
            let product = this.binary(O::MUL, x, y);
            this.binary(O::ADD, product, carry)
        };
        let (a0, a1, b0, b1) = (low_digit(self, a), high_digit(self, a), low_digit(self, b), high_digit(self, b));
        let lowest = self.binary(O::MUL, a0, b0);
        let carry = high_digit(self, lowest);
        let first = multiply_add(self, a1, b0, carry);
        let carry = low_digit(self, first);
        let second = multiply_add(self, a0, b1, carry);
        let (first, second) = (high_digit(self, first), high_digit(self, second));
        let highest = multiply_add(self, a1, b1, first);
        Some(self.binary(O::ADD, highest, second))
    }

    /// The two results of an operation that reports overflow.
    pub(super) fn overflowing(&mut self, opcode: Opcode, a: Operand, b: Operand) -> (Operand, Operand) {
        use Opcode as O;
        let ty = self.f.type_of(a);
        if self.has(opcode, ty) {
            let (value, flag) = (self.f.new_vreg(ty), self.f.new_vreg(Type::I1));
            self.effect(opcode, &[Operand::def(value), Operand::def(flag), a, b]);
            return (value.into(), flag.into());
        }
        let plain = match opcode {
            O::SADDO | O::UADDO => O::ADD,
            O::SSUBO | O::USUBO => O::SUB,
            _ => O::MUL,
        };
        let value = self.binary(plain, a, b);
        let flag = match opcode {
            O::UADDO => self.compare(IntCond::Ult, value, a),
            O::USUBO => self.compare(IntCond::Ult, a, b),
            O::SADDO | O::SSUBO => {
                let changed = self.binary(O::XOR, value, a);
                let opposed = self.binary(O::XOR, if opcode == O::SADDO { value } else { a }, b);
                let both = self.binary(O::AND, changed, opposed);
                self.compare_with(IntCond::Slt, both, 0)
            }
            O::UMULO => {
                let high = self.binary(O::UMULH, a, b);
                self.compare_with(IntCond::Ne, high, 0)
            }
            _ => {
                let (high, sign) =
                    (self.binary(O::SMULH, a, b), self.with(O::ASHR, value, (self.f.bits(ty) - 1).into()));
                self.compare(IntCond::Ne, high, sign)
            }
        };
        (value, flag)
    }

    /// Whether `a / b`, read as signed, overflows. `None` if it cannot.
    pub(super) fn quotient_overflows(&mut self, a: Operand, b: Operand) -> Option<Operand> {
        if b.number().is_some_and(|divisor| divisor != -1) {
            return None;
        }
        let lowest = self.compare_with(IntCond::Eq, a, -1 << (self.f.bits(self.f.type_of(a)) - 1));
        let negates = self.compare_with(IntCond::Eq, b, -1);
        Some(self.binary(Opcode::AND, lowest, negates))
    }
}
