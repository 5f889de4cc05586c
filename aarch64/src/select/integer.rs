//! Integer arithmetic.

use tiedown_mir::{Flags, Inst, Opcode, Operand, Role, Type};

use super::{Lower, ZERO, imm, number_last, or_zero};
use crate::encode::immediates::arithmetic;
use crate::table::{Cond, Extend, Op, Shift, Size::*};

/// The first operation with `number` or the second with its negation, whichever can hold it.
pub(super) fn with_number([positive, negative]: [Op; 2], number: Operand) -> Option<(Op, Operand)> {
    let number = number.number()?;
    arithmetic(number.unsigned_abs()).map(|_| (if number < 0 { negative } else { positive }, imm(number.abs())))
}

impl Lower<'_, '_> {
    pub(super) fn add(&mut self, d: Operand, a: Operand, b: Operand) {
        let (size, (a, b)) = (self.size(d).wide(), number_last(a, b));
        if let Some((op, number)) = with_number([Op::ADD_RI, Op::SUB_RI], b) {
            return self.op(op, size, &[d, a, number]);
        }
        if !self.accumulate(d, a, b, false) && !self.accumulate(d, b, a, false) {
            self.op(Op::ADD, size, &[d, a, b]);
        }
    }

    pub(super) fn subtract(&mut self, d: Operand, a: Operand, b: Operand) {
        let size = self.size(d).wide();
        if let Some((op, number)) = with_number([Op::SUB_RI, Op::ADD_RI], b) {
            self.op(op, size, &[d, a, number]);
        } else if a.number() == Some(-1) {
            self.op(Op::ORN, size, &[d, ZERO, b]);
        } else if !self.accumulate(d, a, b, true) {
            self.op(Op::SUB, size, &[d, or_zero(a), b]);
        }
    }

    /// Adds or subtracts `b` with the instruction that also computes it, if there is one.
    fn accumulate(&mut self, d: Operand, a: Operand, b: Operand, subtract: bool) -> bool {
        if self.cx.def(b).is_none() {
            return false;
        }
        let size = self.size(d).wide();
        let pick = |add, sub| if subtract { sub } else { add };
        if let Some([b, extend, amount]) = self.extended(b) {
            self.op(pick(Op::ADD_EXTENDED, Op::SUB_EXTENDED), size, &[d, a, b, extend, amount]);
        } else if let Some([b, shift, amount]) = self.shifted(b, Shift::Asr) {
            self.op(pick(Op::ADD_SHIFTED, Op::SUB_SHIFTED), size, &[d, or_zero(a), b, shift, amount]);
        } else if let Some((x, y)) =
            self.cx.sole(b, Opcode::MUL).filter(|&(_, y)| !y.number().is_some_and(is_near_power))
        {
            self.multiply_add(d, x, y, or_zero(a), subtract);
        } else if let Some((truth, _)) = self.cx.sole(b, Opcode::ZEXT)
            && !subtract
            && self.cx.sole(truth, Opcode::ICMP).is_some()
        {
            let (a, cond) = (self.cx.in_register(a), self.flags_for(truth));
            self.op(Op::CSINC, size, &[d, a, a, cond.inverse().imm()]);
        } else {
            return false;
        }
        true
    }

    pub(super) fn multiply(&mut self, d: Operand, a: Operand, b: Operand) {
        let (size, (a, b)) = (self.size(d).wide(), number_last(a, b));
        match b.number().filter(|_| a.vreg().is_some()) {
            Some(factor @ 2..) if factor.count_ones() == 1 => self.shift_left(d, a, factor.ilog2()),
            Some(factor) if is_near_power(factor) => {
                self.op(Op::ADD_SHIFTED, size, &[d, a, a, Shift::Lsl.imm(), imm(factor.ilog2())])
            }
            _ => self.multiply_add(d, a, b, ZERO, false),
        }
    }

    fn multiply_add(&mut self, d: Operand, a: Operand, b: Operand, addend: Operand, subtract: bool) {
        let size = self.size(d).wide();
        let pick = |add, sub| if subtract { sub } else { add };
        for (a, b) in [(a, b), (b, a)] {
            if size == D
                && let Some((x, Extend { from: S, signed })) = self.extension(a)
                && let Some(y) = self.low_half(b, signed)
            {
                let op = if signed { pick(Op::SMADDL, Op::SMSUBL) } else { pick(Op::UMADDL, Op::UMSUBL) };
                return self.op(op, D, &[d, x, y, addend]);
            }
        }
        self.op(pick(Op::MADD, Op::MSUB), size, &[d, a, b, addend]);
    }

    /// An operand whose low 32 bits give `value` when they are extended in this way.
    fn low_half(&mut self, value: Operand, signed: bool) -> Option<Operand> {
        if let Some(number) = value.number() {
            let fits = if signed { i32::try_from(number).is_ok() } else { u32::try_from(number).is_ok() };
            return fits.then(|| self.cx.f.constant(Type::I32, number));
        }
        match self.extension(value) {
            Some((low, extend))
                if extend == (Extend { from: S, signed }) && !self.rules.survey.is_invariant(self.cx, value) =>
            {
                Some(low)
            }
            _ if signed && self.cx.pair(value, Opcode::SEXT).is_some() => Some(value),
            _ => (self.bits(value) + u32::from(signed) <= 32).then_some(value),
        }
    }

    fn long_product(&mut self, signed: bool, a: Operand, b: Operand) -> Operand {
        self.compute(if signed { Op::SMADDL } else { Op::UMADDL }, D, &[a, b, ZERO])
    }

    pub(super) fn multiply_high(&mut self, signed: bool, d: Operand, a: Operand, b: Operand) {
        if self.size(d) == D {
            return self.op(if signed { Op::SMULH } else { Op::UMULH }, D, &[d, a, b]);
        }
        let product = self.long_product(signed, a, b);
        self.define(d, Op::UBFM, D, &[product, imm(32), imm(63)]);
    }

    pub(super) fn divide(&mut self, opcode: Opcode, d: Operand, a: Operand, b: Operand, flags: Flags) {
        let (size, signed, known) = (self.size(d), matches!(opcode, Opcode::SDIV | Opcode::SREM), b.number());
        let (x, y) = (self.cx.in_register(a), self.cx.in_register(b));
        // The instruction itself never traps.
        if !flags.unchecked && known.is_none_or(|number| number == 0) {
            self.cx.emit_with(Op::TRAP_ZERO.at(size), &[y], flags);
        }
        if !flags.unchecked && signed && known.is_none_or(|number| number == -1) {
            self.op(Op::CMN_RI, size, &[y, imm(1)]);
            self.op(Op::CCMP_RI, size, &[x, imm(1), Cond::VC.satisfying(), Cond::EQ.imm()]);
            self.cx.emit_with(Op::TRAP_IF.at(D), &[Cond::VS.imm()], flags);
        }
        let remainder = matches!(opcode, Opcode::UREM | Opcode::SREM);
        let quotient = if remainder { self.cx.temp(size.int()) } else { d };
        let emitted = self.cx.emit(if signed { Op::SDIV } else { Op::UDIV }.at(size), &[quotient, x, y]);
        if remainder {
            self.op(Op::MSUB, size, &[d, quotient, y, x]);
        }
        // A later division of the same operands becomes a copy.
        let f = &mut *self.cx.f;
        if let Some((later, its_division)) = self.rules.division.replace((self.inst, emitted))
            && f.opcode(its_division) == f.opcode(emitted)
            && f[later].block() == f[self.inst].block()
            && f.uses(later) == [a, b]
        {
            f.replace(its_division, Opcode::COPY, &[f.defs(its_division)[0].plain().with_role(Role::DEF), quotient]);
        }
    }

    /// Defines `d` as `a` if `keep` holds between `a` and `b`, and as `b` otherwise.
    pub(super) fn extreme(&mut self, keep: Cond, d: Operand, a: Operand, b: Operand) {
        let (size, (a, b)) = (self.size(d), number_last(a, b));
        if b.number() == Some(0) && matches!(keep, Cond::GT | Cond::LT) {
            let (op, a) = (if keep == Cond::GT { Op::BIC_SHIFTED } else { Op::AND_SHIFTED }, self.cx.in_register(a));
            return self.op(op, size, &[d, a, a, Shift::Asr.imm(), imm(size.bits() - 1)]);
        }
        let (a, b) = (self.cx.in_register(a), self.cx.in_register(or_zero(b)));
        self.op(Op::CMP, size, &[a, b]);
        self.op(Op::CSEL, size, &[d, a, b, keep.imm()]);
    }

    pub(super) fn absolute(&mut self, d: Operand, a: Operand) {
        let (size, a) = (self.size(d), self.cx.in_register(a));
        self.op(Op::CMP_RI, size, &[a, imm(0)]);
        self.op(Op::CSNEG, size, &[d, a, a, Cond::PL.imm()]);
    }

    pub(super) fn with_overflow(&mut self) {
        if !self.cx.is_fused(self.inst) {
            let (cond, overflowed) = (self.overflow_flags(self.inst), self.cx.f.defs(self.inst)[1].plain());
            if self.cx.use_count(overflowed) > 0 {
                self.set(overflowed, cond);
            }
        }
    }

    /// Emits an operation with an overflow result, and gives the condition that stands for that.
    pub(super) fn overflow_flags(&mut self, inst: Inst) -> Cond {
        use Opcode as O;
        let (opcode, d, [a, b, _]) =
            (self.cx.f.opcode(inst), self.cx.f.defs(inst)[0].plain(), self.cx.first_uses(inst));
        let (size, subtracts) = (self.size(d), matches!(opcode, O::SSUBO | O::USUBO));
        if matches!(opcode, O::SMULO | O::UMULO) {
            self.multiply_checked(opcode == O::SMULO, d, a, b);
            return Cond::NE;
        }
        let (a, b) = if subtracts { (a, b) } else { number_last(a, b) };
        match with_number(if subtracts { [Op::SUBS_RI, Op::ADDS_RI] } else { [Op::ADDS_RI, Op::SUBS_RI] }, b) {
            Some((op, number)) => self.op(op, size, &[d, a, number]),
            None => self.op(if subtracts { Op::SUBS } else { Op::ADDS }, size, &[d, or_zero(a), b]),
        }
        match opcode {
            O::UADDO => Cond::HS,
            O::USUBO => Cond::LO,
            _ => Cond::VS,
        }
    }

    /// Defines the product, and compares it with the whole one.
    fn multiply_checked(&mut self, signed: bool, d: Operand, a: Operand, b: Operand) {
        let (a, b) = (self.cx.in_register(a), self.cx.in_register(b));
        if self.size(d) == S {
            let product = self.long_product(signed, a, b);
            self.cx.alias(d, product);
            return self.op(Op::CMP_EXTENDED, D, &[product, product, Extend { from: S, signed }.imm(), imm(0)]);
        }
        let high = self.compute(if signed { Op::SMULH } else { Op::UMULH }, D, &[a, b]);
        self.op(Op::MADD, D, &[d, a, b, ZERO]);
        match signed {
            true => self.op(Op::CMP_SHIFTED, D, &[high, d, Shift::Asr.imm(), imm(63)]),
            false => self.op(Op::CMP_RI, D, &[high, imm(0)]),
        }
    }
}

/// Whether it is one more than a power of two, so that one addition multiplies by it.
fn is_near_power(factor: i64) -> bool {
    factor > 2 && (factor - 1).count_ones() == 1
}
