//! Operations on `i1`, `i8` and `i16` in terms of the same on `i32`.

use tiedown_mir::{Flags, Opcode, Operand, Type};

use super::{Legaliser, Op};

const WIDE: Type = Type::I32;

impl Legaliser<'_> {
    pub(super) fn promote(&mut self, op: Op<'_>) -> Option<Operand> {
        use Opcode as O;
        let from = self.f.type_of(*op.uses.first()?);
        let narrow =
            if matches!(op.opcode, O::ICMP | O::SITOFP | O::UITOFP | O::ZEXT | O::SEXT) { from } else { op.ty };
        let width = i128::from(self.f.bits(narrow));
        if width >= 32 {
            return None;
        }
        let extension = match (op.opcode, op.uses) {
            (O::SDIV | O::SREM | O::ASHR | O::SMIN | O::SMAX | O::ABS | O::SITOFP | O::SEXT, _) => O::SEXT,
            (O::ICMP, [.., Operand::IntCond(cond)]) if cond.is_signed() => O::SEXT,
            _ => O::ZEXT,
        };
        let widen = |this: &mut Self, value: Operand| this.resize(extension, WIDE, value);
        let wide = match (op.opcode, op.uses) {
            (O::ICMP, &[a, b, cond]) => {
                let uses = [widen(self, a), widen(self, b), cond];
                return Some(self.op(O::ICMP, Type::I1, &uses));
            }
            (O::SITOFP | O::UITOFP, &[a]) => {
                let a = widen(self, a);
                return Some(self.op(O::SITOFP, op.ty, &[a]));
            }
            (O::FPTOSI | O::FPTOUI, _) => return self.expand_float(op),
            (O::ROTL | O::ROTR | O::UMULH | O::SMULH | O::CONCAT, _) => return self.expand_integer(op),
            (O::ZEXT | O::SEXT, &[a]) if op.ty != WIDE => widen(self, a),
            (O::SELECT, &[condition, a, b]) => {
                let (a, b) = (widen(self, a), widen(self, b));
                self.select(condition, a, b)
            }
            (O::SHL | O::LSHR | O::ASHR, &[a, amount]) => {
                let amount = match self.resize(O::ZEXT, WIDE, amount) {
                    Operand::Const(_, amount) => Operand::Const(WIDE, amount % width as i64),
                    amount if op.flags.unchecked => amount,
                    amount => self.with(O::AND, amount, width - 1),
                };
                let a = widen(self, a);
                self.unchecked(op.opcode, WIDE, &[a, amount])
            }
            (O::UDIV | O::UREM | O::SDIV | O::SREM, &[a, b]) => {
                let mut uses = [widen(self, a), widen(self, b)];
                // The wide quotient never overflows, so a zero divisor makes it trap instead.
                if extension == O::SEXT
                    && !op.flags.unchecked
                    && let Some(overflows) = self.quotient_overflows(a, b)
                {
                    uses[1] = self.select(overflows, Operand::Const(WIDE, 0), uses[1]);
                }
                self.emit(Op { ty: WIDE, uses: &uses, ..op })
            }
            (O::CLZ, &[a]) => {
                let a = widen(self, a);
                let count = self.emit(Op { ty: WIDE, uses: &[a], ..op });
                self.with(O::ADD, count, width - 32)
            }
            (O::CTZ, &[a]) => {
                let a = widen(self, a);
                let stopped = self.with(O::OR, a, 1 << width);
                self.unchecked(O::CTZ, WIDE, &[stopped])
            }
            (O::BSWAP, &[a]) => {
                let a = widen(self, a);
                let swapped = self.unary(O::BSWAP, a);
                self.with(O::LSHR, swapped, 32 - width)
            }
            (O::ABS | O::POPCNT, &[a]) => {
                let a = widen(self, a);
                self.unary(op.opcode, a)
            }
            (O::ADD | O::SUB | O::MUL | O::AND | O::OR | O::XOR | O::SMIN | O::SMAX | O::UMIN | O::UMAX, &[a, b]) => {
                let uses = [widen(self, a), widen(self, b)];
                self.emit(Op { opcode: op.opcode, ty: WIDE, uses: &uses, flags: Flags::NONE })
            }
            _ => return None,
        };
        Some(self.resize(extension, op.ty, wide))
    }
}
