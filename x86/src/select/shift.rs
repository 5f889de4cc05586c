//! Shifts and rotations.

use tiedown_mir::{Opcode, Operand, Type};

use super::Lower;
use super::memory::SIGN_EXTENSIONS;
use crate::table::{Op, Width::*};

impl Lower<'_, '_> {
    pub(super) fn shift(&mut self, opcode: Opcode, d: Operand, mut a: Operand, amount: Operand, unchecked: bool) {
        if opcode == Opcode::ASHR && self.extend_in_place(d, a, amount) {
            return;
        }
        let (own, bmi2) = (self.width(d), self.rules.features.bmi2);
        let (by_register, by_number, by_any) = match opcode {
            Opcode::SHL => (Op::SHL, Op::SHL_RI, Some(Op::SHLX)),
            Opcode::LSHR => (Op::SHR, Op::SHR_RI, Some(Op::SHRX)),
            Opcode::ASHR => (Op::SAR, Op::SAR_RI, Some(Op::SARX)),
            Opcode::ROTL => (Op::ROL, Op::ROL_RI, None),
            _ => (Op::ROR, Op::ROR_RI, None),
        };
        let (rotates, last) = (by_any.is_none(), i64::from(own.bits()) - 1);
        let width = if rotates { own } else { own.wide() };
        if own < W32 && matches!(opcode, Opcode::LSHR | Opcode::ASHR) {
            let extended = self.cx.temp(Type::I32);
            if opcode == Opcode::LSHR {
                self.zero_extend(extended, a)
            } else {
                self.sign_extend(extended, a)
            }
            a = extended;
        }
        match amount.number().map(|amount| amount & last) {
            Some(amount) if opcode == Opcode::SHL => self.shift_left(d, a, amount),
            Some(amount) if rotates && bmi2 && own >= W32 => {
                let (right, source) =
                    (if opcode == Opcode::ROTL { -amount & last } else { amount }, self.source(a, own));
                self.op_with(Op::RORX, own, &[d], source, &[Operand::Imm(right)]);
            }
            Some(amount) => self.op(by_number, width, &[d, a, Operand::Imm(amount)]),
            None => {
                let amount = if own < W32 && !rotates && !unchecked {
                    self.compute(Op::AND_RI, W32, &[amount, Operand::Imm(last)])
                } else {
                    self.shift_amount(amount, if rotates { last } else { i64::from(width.bits()) - 1 })
                };
                match by_any.filter(|_| bmi2) {
                    Some(op) => {
                        let source = if own < W32 { super::Source::Value(a) } else { self.source(a, width) };
                        self.op_with(op, width, &[d], source, &[amount]);
                    }
                    None => self.op(by_register, width, &[d, a, amount]),
                }
            }
        }
    }

    /// Selects a shift up and an arithmetic one down as a sign extension, if the first keeps a whole part.
    fn extend_in_place(&mut self, d: Operand, shifted: Operand, down: Operand) -> bool {
        let (Some((value, Operand::Const(_, up))), Some(down)) = (self.matching(shifted, Opcode::SHL), down.number())
        else {
            return false;
        };
        let (width, bits) = (self.width(d), i64::from(self.width(d).bits()));
        let part =
            [W8, W16, W32].into_iter().find(|&part| part < width && i64::from(part.bits()) == bits.wrapping_sub(up));
        let Some(part) = part.filter(|_| width >= W32 && (1..=up).contains(&down)) else { return false };
        let extended = if down == up { d } else { self.cx.temp(width.int()) };
        self.op(SIGN_EXTENSIONS[part as usize], width, &[extended, value]);
        if down < up {
            self.op(Op::SHL_RI, width, &[d, extended, Operand::Imm(up - down)]);
        }
        true
    }

    pub(super) fn shift_left(&mut self, d: Operand, a: Operand, amount: i64) {
        let width = self.width(d).wide();
        if let Some((source, right, mask)) = self.field(a).filter(|&(_, right, _)| amount <= right)
            && mask.leading_zeros() > 32 + amount as u32
        {
            // Moving a bit field takes one shift.
            let moved = match right - amount {
                0 => source,
                rest => self.compute(Op::SHR_RI, self.width(source), &[source, Operand::Imm(rest)]),
            };
            self.define_low(d, |this, low| this.op(Op::AND_RI, W32, &[low, moved, Operand::Imm(mask << amount)]));
        } else if amount == 1 {
            let a = self.cx.in_register(a);
            self.op(Op::SUM, width, &[d, a, a]);
        } else {
            self.op(Op::SHL_RI, width, &[d, a, Operand::Imm(amount)]);
        }
    }

    /// `value` as `source >> amount & mask`, where nothing else needs the steps.
    fn field(&self, value: Operand) -> Option<(Operand, i64, i64)> {
        let value = self.sole(value, Opcode::ZEXT).map_or(value, |(narrow, _)| narrow);
        let (shifted, mask) = self.sole(value, Opcode::AND)?;
        let (source, amount) = self.sole(shifted, Opcode::LSHR).filter(|_| self.width(value) >= W32)?;
        Some((source, amount.number()? & (i64::from(self.width(value).bits()) - 1), mask.number()?))
    }

    /// A value that agrees with `amount` in the bits of `read`, which are all that the instruction looks at.
    pub(super) fn shift_amount(&self, amount: Operand, read: i64) -> Operand {
        match self.matching(self.low_bits(amount), Opcode::AND) {
            Some((inner, Operand::Const(_, mask))) if mask & read == read && self.cx.use_count(amount) == 1 => {
                self.low_bits(inner)
            }
            _ => self.low_bits(amount),
        }
    }

    /// A value with the low byte of `value`, from before it was extended.
    pub(super) fn low_bits(&self, value: Operand) -> Operand {
        let extended = self.matching(value, Opcode::ZEXT).or_else(|| self.matching(value, Opcode::SEXT));
        extended.map(|(inner, _)| inner).filter(|&inner| self.type_of(inner) != Type::I1).unwrap_or(value)
    }
}
