//! Saturating arithmetic and the other optional operations, in terms of those that every target has. Each expansion
//! serves scalars and vectors.

use tiedown_mir::{FloatCond, IntCond, Opcode, Operand};

use super::{Legaliser, Op};

impl Legaliser<'_> {
    pub(super) fn expand_optional(&mut self, op: Op<'_>) -> Option<Operand> {
        use Opcode as O;
        let (ty, width) = (op.ty, i128::from(self.f.bits(op.ty)));
        let lowest = -1 << (width - 1);
        Some(match (op.opcode, op.uses) {
            (O::UADD_SAT, &[a, b]) => {
                let room = self.with(O::XOR, a, -1);
                let added = self.binary(O::UMIN, b, room);
                self.binary(O::ADD, a, added)
            }
            (O::USUB_SAT, &[a, b]) => {
                let larger = self.binary(O::UMAX, a, b);
                self.binary(O::SUB, larger, b)
            }
            (O::SADD_SAT | O::SSUB_SAT, &[a, b]) => {
                let (value, overflowed) =
                    self.overflowing(if op.opcode == O::SADD_SAT { O::SADDO } else { O::SSUBO }, a, b);
                let sign = self.with(O::ASHR, a, width - 1);
                let limit = self.with(O::XOR, sign, !lowest);
                self.select(overflowed, limit, value)
            }
            (O::UAVG, &[a, b]) => {
                let (either, differing) = (self.binary(O::OR, a, b), self.binary(O::XOR, a, b));
                let excess = self.with(O::LSHR, differing, 1);
                self.binary(O::SUB, either, excess)
            }
            (O::QMUL, &[a, b]) => {
                let (high, low) = (self.binary(O::SMULH, a, b), self.binary(O::MUL, a, b));
                let (doubled, halves) = (self.binary(O::ADD, high, high), self.with(O::LSHR, low, width - 2));
                let rounded = self.binary(O::UAVG, halves, Operand::Const(ty, 0));
                let product = self.binary(O::ADD, doubled, rounded);
                // Only the square of the lowest value wraps, and only that gives the lowest value.
                let (wrapped, highest) = (self.compare_with(IntCond::Eq, product, lowest), self.int(ty, !lowest));
                self.select(wrapped, highest, product)
            }
            (O::FMINIMUM | O::FMAXIMUM, &[a, b]) => {
                let (int, is_least) = (self.int_like(ty), op.opcode == O::FMINIMUM);
                // The two orders differ only for zeros, whose signs are then combined.
                let [first, second] = [(a, b), (b, a)].map(|(a, b)| {
                    let wins = self.fcmp(if is_least { FloatCond::Olt } else { FloatCond::Ogt }, a, b);
                    let winner = self.select(wins, a, b);
                    self.cast(int, winner)
                });
                let bits = self.binary(if is_least { O::OR } else { O::AND }, first, second);
                let (number, nan) = (self.cast(ty, bits), self.binary(O::FADD, a, b));
                let unordered = self.fcmp(FloatCond::Uno, a, b);
                self.select(unordered, nan, number)
            }
            (O::FMULADD, uses) if self.has(O::FMA, ty.lane()) => self.op(O::FMA, ty, uses),
            (O::FMULADD, &[a, b, c]) => {
                let product = self.binary(O::FMUL, a, b);
                self.binary(O::FADD, product, c)
            }
            (O::BITSELECT, &[mask, a, b]) => {
                let [a, b] = [a, b].map(|value| self.cast(self.int_like(ty), value));
                let differing = self.binary(O::XOR, a, b);
                let flipped = self.binary(O::AND, differing, mask);
                let bits = self.binary(O::XOR, flipped, b);
                self.cast(ty, bits)
            }
            (O::SNARROW | O::UNARROW, &[a]) => {
                let (least, most) = if op.opcode == O::SNARROW { (lowest, !lowest) } else { (0, (1 << width) - 1) };
                let raised = self.with(O::SMAX, a, least);
                let clamped = self.with(O::SMIN, raised, most);
                self.op(O::TRUNC, ty, &[clamped])
            }
            _ => return None,
        })
    }
}
