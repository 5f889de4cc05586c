//! Integer operations in terms of two halves: always for `i128`, and for `i64` where a 32-bit target asks.

use tiedown_mir::{IntCond, Opcode, Operand, Type};

use super::{Legaliser, Op};

type Halves = (Operand, Operand);

impl Legaliser<'_> {
    /// The low and high halves of an `i128` or an `i64`.
    pub(super) fn split(&mut self, value: Operand) -> Halves {
        match (value, self.f.type_of(value)) {
            (Operand::Const(_, bits), Type::I128) => {
                (Operand::Const(Type::I64, bits), Operand::Const(Type::I64, bits >> 63))
            }
            (Operand::Reg(reg), Type::I128) => {
                let halves = self.buffers.halves.of(self.f, reg.vreg, 2, Type::I64);
                (halves[0].with_role(reg.role), halves[1].with_role(reg.role))
            }
            (_, Type::I128) => (Operand::Undef(Type::I64), Operand::Undef(Type::I64)),
            (Operand::Const(_, bits), _) => (self.f.constant(Type::I32, bits), self.f.constant(Type::I32, bits >> 32)),
            _ => {
                let high = self.with(Opcode::LSHR, value, 32);
                (self.op(Opcode::TRUNC, Type::I32, &[value]), self.op(Opcode::TRUNC, Type::I32, &[high]))
            }
        }
    }

    /// The integer with these halves. An `i128` is only a name for them, which no instruction defines.
    pub(super) fn join(&mut self, low: Operand, high: Operand) -> Operand {
        if self.f.type_of(low) != Type::I64 {
            return self.op(Opcode::CONCAT, Type::I64, &[low, high]);
        }
        let whole = self.f.new_vreg(Type::I128);
        self.buffers.halves.bind(self.f, &mut self.buffers.out, whole, &[low, high]);
        whole.into()
    }

    pub(super) fn by_halves(&mut self, op: Op<'_>) -> Option<Operand> {
        use Opcode as O;
        let from = self.f.type_of(*op.uses.first()?);
        let ty = if matches!(op.opcode, O::ICMP | O::TRUNC) { from } else { op.ty };
        let (half, width) = match ty {
            Type::I128 => (Type::I64, 64),
            Type::I64 if matches!(op.opcode, O::ADD | O::SUB | O::MUL | O::ICMP) => (Type::I32, 32),
            Type::I64 if matches!(op.opcode, O::CLZ | O::CTZ | O::POPCNT | O::BSWAP | O::SELECT) => {
                self.has(op.opcode, Type::I32).then_some((Type::I32, 32))?
            }
            _ => return None,
        };
        let zero = Operand::Const(half, 0);
        let (low, high) = match (op.opcode, op.uses) {
            (O::BITCAST, &[a]) => return Some(a),
            (O::CONCAT, &[low, high]) => (low, high),
            (O::TRUNC, &[a]) => {
                let (low, _) = self.split(a);
                return Some(self.resize(O::ZEXT, op.ty, low));
            }
            (O::ZEXT, &[a]) => (self.resize(O::ZEXT, half, a), zero),
            (O::SEXT, &[a]) => {
                let low = self.resize(O::SEXT, half, a);
                (low, self.with(O::ASHR, low, width - 1))
            }
            (O::AND | O::OR | O::XOR, &[a, b]) => {
                let (a, b) = (self.split(a), self.split(b));
                (self.binary(op.opcode, a.0, b.0), self.binary(op.opcode, a.1, b.1))
            }
            (O::SELECT, &[condition, a, b]) => {
                let (a, b) = (self.split(a), self.split(b));
                (self.select(condition, a.0, b.0), self.select(condition, a.1, b.1))
            }
            (O::ADD | O::SUB, &[a, b]) => {
                let (a, b) = (self.split(a), self.split(b));
                let high = self.binary(op.opcode, a.1, b.1);
                let (low, carry) = self.overflowing(if op.opcode == O::ADD { O::UADDO } else { O::USUBO }, a.0, b.0);
                let carry = self.resize(O::ZEXT, half, carry);
                (low, self.binary(op.opcode, high, carry))
            }
            (O::MUL, &[a, b]) => {
                let (a, b) = (self.split(a), self.split(b));
                (self.binary(O::MUL, a.0, b.0), self.high_product(a, b))
            }
            (O::SHL | O::LSHR | O::ASHR, &[a, amount]) => {
                let (a, (amount, _)) = (self.split(a), self.split(amount));
                self.shift_halves(op.opcode, a, amount)
            }
            (O::BSWAP, &[a]) => {
                let (low, high) = self.split(a);
                (self.unary(O::BSWAP, high), self.unary(O::BSWAP, low))
            }
            (O::POPCNT, &[a]) => {
                let (low, high) = self.split(a);
                let (low, high) = (self.unary(O::POPCNT, low), self.unary(O::POPCNT, high));
                (self.binary(O::ADD, low, high), zero)
            }
            (O::CLZ | O::CTZ, &[a]) => {
                let (low, high) = self.split(a);
                let (first, second) = if op.opcode == O::CLZ { (high, low) } else { (low, high) };
                let (near, far) = (self.unary(op.opcode, first), self.unary(op.opcode, second));
                let far = self.with(O::ADD, far, width);
                let empty = self.compare(IntCond::Eq, first, zero);
                (self.select(empty, far, near), zero)
            }
            (O::ICMP, &[a, b, Operand::IntCond(cond)]) => {
                let (a, b) = (self.split(a), self.split(b));
                return Some(self.compare_halves(cond, a, b));
            }
            _ => return None,
        };
        Some(self.join(low, high))
    }

    fn high_product(&mut self, a: Halves, b: Halves) -> Operand {
        if self.is_sign_extended(a) && self.is_sign_extended(b) {
            return self.binary(Opcode::SMULH, a.0, b.0);
        }
        let mut high = self.binary(Opcode::UMULH, a.0, b.0);
        for (x, y) in [(a.0, b.1), (a.1, b.0)] {
            let cross = self.binary(Opcode::MUL, x, y);
            high = self.binary(Opcode::ADD, high, cross);
        }
        high
    }

    fn is_sign_extended(&self, (low, high): Halves) -> bool {
        match (low, high) {
            (Operand::Const(_, low), Operand::Const(_, high)) => low >> 63 == high,
            (_, Operand::Reg(high)) => {
                let def = self.f.vregs[high.vreg].def;
                def != tiedown_mir::Inst::NONE
                    && self.f.opcode(def) == Opcode::ASHR
                    && self.f.uses(def) == [low, Operand::Const(Type::I64, 63)]
            }
            _ => false,
        }
    }

    /// Shifts an `i128` by the low seven bits of `amount`.
    fn shift_halves(&mut self, opcode: Opcode, (low, high): Halves, amount: Operand) -> Halves {
        use Opcode as O;
        // Bits leave the `source` half and enter the `sink` half.
        let (source, sink, along, against) =
            if opcode == O::SHL { (low, high, O::SHL, O::LSHR) } else { (high, low, O::LSHR, O::SHL) };
        let fill = |this: &mut Self| {
            if opcode == O::ASHR { this.with(O::ASHR, source, 63) } else { Operand::Const(Type::I64, 0) }
        };
        let (source, sink) = match amount.number().map(|amount| i128::from(amount & 127)) {
            Some(0) => (source, sink),
            Some(amount @ 64..) => (fill(self), self.with(opcode, source, amount - 64)),
            Some(amount) => {
                let (kept, crossing) = (self.with(along, sink, amount), self.with(against, source, 64 - amount));
                (self.with(opcode, source, amount), self.binary(O::OR, kept, crossing))
            }
            None => {
                // Two steps, because a shift by 64 would be one by zero.
                let (stepped, rest) = (self.with(against, source, 1), self.with(O::XOR, amount, -1));
                let (kept, crossing) = (self.binary(along, sink, amount), self.binary(against, stepped, rest));
                let (shifted, merged) = (self.binary(opcode, source, amount), self.binary(O::OR, kept, crossing));
                let (fill, far) = (fill(self), self.with(O::AND, amount, 64));
                let far = self.compare_with(IntCond::Ne, far, 0);
                (self.select(far, fill, shifted), self.select(far, shifted, merged))
            }
        };
        if opcode == O::SHL { (source, sink) } else { (sink, source) }
    }

    fn compare_halves(&mut self, cond: IntCond, a: Halves, b: Halves) -> Operand {
        use IntCond::*;
        let unsigned = match cond {
            Eq | Ne => {
                let (low, high) = (self.binary(Opcode::XOR, a.0, b.0), self.binary(Opcode::XOR, a.1, b.1));
                let difference = self.binary(Opcode::OR, low, high);
                return self.compare_with(cond, difference, 0);
            }
            Slt | Sge | Ult | Uge if b.0.number() == Some(0) => return self.compare(cond, a.1, b.1),
            Slt | Ult => Ult,
            Sge | Uge => Uge,
            Sgt | Ugt => Ugt,
            Sle | Ule => Ule,
        };
        let (low, high) = (self.compare(unsigned, a.0, b.0), self.compare(cond, a.1, b.1));
        let tied = self.compare(Eq, a.1, b.1);
        self.select(tied, low, high)
    }
}
