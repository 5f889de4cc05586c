//! Integers of more than 128 bits, which long bit-fields and `_BitInt` make. Their parts are limbs of 64 bits, lowest
//! first, so loads, stores, phis, selects and calls treat them as they do structs.

use tiedown_mir::builder::Value;
use tiedown_mir::{IntCond, Opcode, Operand, Result, Type};

use super::locals::{Def, Made};
use crate::Reader;
use crate::types::Ty;

const ZERO: Value = Operand::Const(Type::I64, 0);

impl Reader<'_> {
    /// An integer of any width, as `count` limbs that are extended to fill them.
    fn limbs(&mut self, (ty, def): Made, count: usize, signed: bool) -> Result<Vec<Value>> {
        let (start, mut limbs) = (self.body.stack.len(), Vec::new());
        self.push_def(def, ty);
        let mut next = start;
        self.each_part(ty, |this, part, _, _| {
            let (value, bits) = (this.body.stack[next], this.types[part].bits);
            next += 1;
            limbs.push(this.resize(value, bits, Type::I64, signed));
            if bits > 64 {
                let high = this.b.lshr(value, 64);
                limbs.push(this.resize(high, bits - 64, Type::I64, signed));
            }
            Ok(())
        })?;
        self.body.stack.truncate(start);
        let fill = self.fill_above(&limbs, signed && count > limbs.len());
        limbs.resize(count, fill);
        Ok(limbs)
    }

    fn fill_above(&mut self, limbs: &[Value], signed: bool) -> Value {
        if signed { self.b.ashr(limbs[limbs.len() - 1], 63) } else { ZERO }
    }

    fn join_limbs(&mut self, ty: Ty, limbs: &[Value]) -> Result<Made> {
        self.gather(ty, |this, _, machine, offset| {
            let low = limbs[offset as usize / 8];
            Ok(if machine == Type::I128 { this.b.concat(low, limbs[1]) } else { this.resize(low, 64, machine, false) })
        })
    }

    pub(super) fn wide_literal(&mut self, ty: Ty) -> Result<Def> {
        let limbs = self.lex.long_integer(self.types[ty].parts as usize)?;
        let limbs: Vec<_> = limbs.into_iter().map(|limb| Operand::Const(Type::I64, limb as i64)).collect();
        Ok(self.join_limbs(ty, &limbs)?.1)
    }

    /// The two operands of an instruction.
    fn wide_operands(&mut self, ty: Ty, signed: bool) -> Result<(Vec<Value>, Vec<Value>)> {
        let count = self.types[ty].parts as usize;
        let a = self.def(ty)?;
        self.lex.expect(b',')?;
        let b = self.def(ty)?;
        Ok((self.limbs((ty, a), count, signed)?, self.limbs((ty, b), count, signed)?))
    }

    pub(super) fn wide_binary(&mut self, opcode: Opcode, ty: Ty) -> Result<Made> {
        let (mut a, b) = self.wide_operands(ty, opcode == Opcode::ASHR)?;
        match opcode {
            Opcode::AND | Opcode::OR | Opcode::XOR => {
                a.iter_mut().zip(b).for_each(|(a, b)| *a = self.b.binary(opcode, *a, b));
            }
            Opcode::ADD => self.carry_chain(Opcode::UADDO, &mut a, &b),
            Opcode::SUB => self.carry_chain(Opcode::USUBO, &mut a, &b),
            Opcode::MUL => {
                let factor = std::mem::replace(&mut a, vec![ZERO; b.len()]);
                for (at, &limb) in factor.iter().enumerate() {
                    for (half, from) in [(Opcode::MUL, at), (Opcode::UMULH, at + 1)] {
                        let row: Vec<_> = b[..b.len() - from].iter().map(|&b| self.b.binary(half, limb, b)).collect();
                        self.carry_chain(Opcode::UADDO, &mut a[from..], &row);
                    }
                }
            }
            Opcode::SHL | Opcode::LSHR | Opcode::ASHR => a = self.wide_shift(opcode, a, b[0]),
            _ => return Err(self.unsupported(format_args!("`{opcode:?}` on `{}`", self.types.name(ty)))),
        }
        self.join_limbs(ty, &a)
    }

    fn carry_chain(&mut self, opcode: Opcode, a: &mut [Value], b: &[Value]) {
        let mut carry = ZERO;
        for (a, &b) in a.iter_mut().zip(b) {
            let (partial, first) = self.b.overflowing(opcode, *a, b);
            let (total, second) = self.b.overflowing(opcode, partial, carry);
            let either = self.b.or(first, second);
            (*a, carry) = (total, self.b.zext(Type::I64, either));
        }
    }

    /// Moves whole limbs by each bit of the amount in turn, and then the bits within them.
    fn wide_shift(&mut self, opcode: Opcode, mut limbs: Vec<Value>, amount: Value) -> Vec<Value> {
        let (left, fill) = (opcode == Opcode::SHL, self.fill_above(&limbs, opcode == Opcode::ASHR));
        if left {
            limbs.reverse();
        }
        for distance in (0..limbs.len().next_power_of_two().ilog2()).map(|bit| 1 << bit) {
            let moves = amount.number().map_or_else(
                || {
                    let bit = self.b.and(amount, 64 * distance as i64);
                    self.b.icmp(IntCond::Ne, bit, 0)
                },
                |amount| Operand::Const(Type::I1, (amount & (64 * distance as i64) != 0).into()),
            );
            for at in 0..limbs.len() {
                let moved = limbs.get(at + distance).copied().unwrap_or(fill);
                limbs[at] = match moves.number() {
                    Some(0) => limbs[at],
                    Some(_) => moved,
                    None => self.b.select(moves, moved, limbs[at]),
                };
            }
        }
        for at in 0..limbs.len() {
            let (own, next) = (limbs[at], limbs.get(at + 1).copied().unwrap_or(fill));
            limbs[at] = self.funnel_shift(left, if left { [own, next, amount] } else { [next, own, amount] }, 64);
        }
        if left {
            limbs.reverse();
        }
        limbs
    }

    /// The highest limbs that differ decide.
    pub(super) fn wide_compare(&mut self, condition: IntCond, ty: Ty) -> Result<Made> {
        let (mut a, mut b) = self.wide_operands(ty, condition.is_signed())?;
        let (mut x, mut y) = (ZERO, ZERO);
        if condition.is_signed() {
            // With its sign bit flipped, a lower limb compares the same when signed.
            let top = a.len() - 1;
            a[..top].iter_mut().chain(&mut b[..top]).for_each(|limb| *limb = self.b.xor(*limb, i64::MIN));
        }
        for (a, b) in a.into_iter().zip(b) {
            let differ = self.b.icmp(IntCond::Ne, a, b);
            (x, y) = (self.b.select(differ, a, x), self.b.select(differ, b, y));
        }
        Ok((Ty::I1, Def::Value(self.b.icmp(condition, x, y))))
    }

    /// A cast from or to a wide integer.
    pub(super) fn wide_cast(&mut self, opcode: Opcode, (from, def): Made, to: Ty) -> Result<Made> {
        let is_integer =
            |ty| self.types.is_wide(ty) || self.types[ty].machine.is_some_and(|ty| ty.is_int() && !ty.is_vector());
        if !matches!(opcode, Opcode::ZEXT | Opcode::SEXT | Opcode::TRUNC) || !is_integer(from) || !is_integer(to) {
            let (from, to) = (self.types.name(from), self.types.name(to));
            return Err(self.unsupported(format_args!("a cast from `{from}` to `{to}`")));
        }
        let count = self.types[to].bits.div_ceil(64) as usize;
        let limbs = self.limbs((from, def), count, opcode == Opcode::SEXT)?;
        self.join_limbs(to, &limbs)
    }
}
