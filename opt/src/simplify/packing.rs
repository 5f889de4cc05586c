//! Rules of the top tier for values that are packed and unpacked again: tagged integers, structs in registers, and
//! narrow indices.

use tiedown_mir::{IntCond, Opcode, Operand, Type};

use super::{Op, Simplifier};
use crate::checks::promised;

/// How many sums deep a number may be from the tagged values that it was made of.
const MAX_DEPTH: u32 = 3;

impl Simplifier<'_> {
    #[inline(never)]
    pub(super) fn unpack(&mut self, op: Op) -> Option<Operand> {
        use Opcode as O;
        let from = self.f.type_of(op.a);
        (from.is_int() && !from.is_vector() && from != Type::I128).then_some(())?;
        let amount = op.b.number().filter(|amount| (1..self.f.bits(from).into()).contains(amount));
        match op.opcode {
            O::SHL => self.is_untagged(op.a, amount?, MAX_DEPTH).then(|| self.retag(op.a, amount.unwrap_or(0))),
            // An address then absorbs the constant, and neighbouring elements share the extension.
            O::SEXT if op.ty == self.f.word => {
                let (index, by) = self.with_constant(op.a, O::ADD)?;
                promised(self.f, self.f.vregs[op.a.vreg()?].def)?;
                let wide = self.build(O::SEXT, op.ty, &[index]);
                Some(self.with(O::ADD, wide, by))
            }
            O::TRUNC => {
                let part = self.part_with(op.a, self.mask(op.ty))?;
                Some(self.build(O::TRUNC, op.ty, &[part]))
            }
            O::ICMP => {
                let (&[wide], Operand::Const(_, bits), Operand::IntCond(IntCond::Eq | IntCond::Ne)) =
                    (self.matching(op.a, O::TRUNC)?, op.b, op.c)
                else {
                    return None;
                };
                let ty = self.f.type_of(wide);
                (ty != Type::I128 && self.zeros(wide) | self.mask(from) == u64::MAX && bits >= 0)
                    .then(|| self.build(O::ICMP, Type::I1, &[wide, Operand::Const(ty, bits), op.c]))
            }
            O::AND => {
                let part = self.part_with(op.a, op.b.number()? as u64)?;
                Some(self.binary(O::AND, part, op.b))
            }
            O::LSHR | O::ASHR => {
                if let Some(part) = self.part_with(op.a, u64::MAX << amount?) {
                    return Some(self.binary(op.opcode, part, op.b));
                }
                let (value, by) = self.with_constant(op.a, O::SHL).filter(|&(_, by)| Some(by) == amount)?;
                let kept = self.mask(from) >> by >> u32::from(op.opcode == O::ASHR);
                let extended = self.matching(value, O::SEXT).filter(|_| op.opcode == O::ASHR);
                let has_room =
                    extended.is_some_and(|uses| self.f.bits(self.f.type_of(uses[0])) + by as u32 <= self.f.bits(from));
                (has_room || self.zeros(value) | kept == u64::MAX).then_some(value)
            }
            // The distance between a pointer and an offset from it.
            O::SUB => {
                let [end, start] = [op.a, op.b].map(|bits| self.matching(bits, O::BITCAST).map(|uses| uses[0]));
                let &[base, offset] = self.matching(end?, O::PTR_ADD)? else { return None };
                (Some(base) == start && base.vreg().is_some()).then_some(offset)
            }
            _ => None,
        }
    }

    /// The one side of an `or` that may have any of these bits.
    fn part_with(&self, value: Operand, bits: u64) -> Option<Operand> {
        let &[a, b] = self.matching(value, Opcode::OR)? else { return None };
        [(a, b), (b, a)].into_iter().find(|&(_, other)| bits & !self.zeros(other) == 0).map(|(part, _)| part)
    }

    /// Whether `value` is a sum or a bitwise mix of constants, and of values that were shifted right by `amount`.
    fn is_untagged(&self, value: Operand, amount: i64, depth: u32) -> bool {
        match self.def(value) {
            Some((Opcode::LSHR | Opcode::ASHR, &[_, by])) => by.number() == Some(amount) && amount < 32,
            Some((Opcode::ADD | Opcode::SUB | Opcode::AND | Opcode::OR | Opcode::XOR, &[a, b]))
                if depth > 0 && self.is_sole_use(value) =>
            {
                [a, b].into_iter().all(|term| term.number().is_some() || self.is_untagged(term, amount, depth - 1))
            }
            _ => false,
        }
    }

    /// Such a value shifted left again, with no shift.
    fn retag(&mut self, value: Operand, amount: i64) -> Operand {
        match self.def(value) {
            Some((Opcode::LSHR | Opcode::ASHR, &[tagged, _])) => self.with(Opcode::AND, tagged, -1 << amount),
            Some((opcode, &[a, b])) => {
                let [a, b] = [a, b].map(|term| self.retag(term, amount));
                self.binary(opcode, a, b)
            }
            _ => self.with(Opcode::SHL, value, amount),
        }
    }
}
