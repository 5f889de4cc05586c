//! Comparisons, and what reads their flags: branches, selections and truth values.
//!
//! A comparison is made again for each branch and `select` that reads it, so it seldom needs a register.

use tiedown_codegen::unsigned;
use tiedown_mir::{FloatCond, Inst, IntCond, Opcode, Operand, Type};

use super::integer::with_number;
use super::{Lower, ZERO, imm, number_last, or_zero};
use crate::encode::immediates::{logical, ones};
use crate::table::{Cond, Extend, Op, Shift, Size, Size::*};

/// The most conditional comparisons in a row.
const MAX_CHAIN: u32 = 6;

/// The question whether `value` has a bit of `mask`, or if `inverted`, none.
#[derive(Clone, Copy)]
struct Test {
    value: Operand,
    mask: u64,
    inverted: bool,
}

impl Test {
    /// The size at which it reads its register, and whether that is all of it.
    fn size(self) -> (Size, bool) {
        let size = if self.mask <= ones(32) { S } else { D };
        (size, self.mask == ones(size.bits()))
    }
}

impl Lower<'_, '_> {
    pub(super) fn branch(&mut self, condition: Operand, if_true: Operand, if_false: Operand) {
        let cond = if let Some(def) = self.cx.fuse_overflow(condition) {
            self.overflow_flags(def)
        } else if self.cx.fuse_state(condition, &[Opcode::FAULTED]).is_some() {
            return self.op(Op::B_FAULTED, D, &[if_true, if_false]);
        } else if let Some(test) = self.as_test(condition) {
            let (zero, other) = if test.inverted { (if_true, if_false) } else { (if_false, if_true) };
            match test.size() {
                (size, true) => return self.op(Op::CBZ, size, &[test.value, zero, other]),
                (size, _) if test.mask > 1 && self.bits(test.value) <= test.mask.trailing_ones() => {
                    return self.op(Op::CBZ, size, &[test.value, zero, other]);
                }
                (size, _) if test.mask.is_power_of_two() => {
                    return self.op(Op::TBZ, size, &[test.value, imm(test.mask.ilog2()), zero, other]);
                }
                _ => self.test(test),
            }
        } else {
            self.flags_for(condition)
        };
        self.op(Op::B_COND, D, &[cond.imm(), if_true, if_false]);
    }

    /// Defines `d` as one if `cond` holds, and as zero otherwise.
    pub(super) fn set(&mut self, d: Operand, cond: Cond) {
        self.op(Op::CSINC, S, &[d, ZERO, ZERO, cond.inverse().imm()]);
    }

    pub(super) fn choose(&mut self, d: Operand, condition: Operand, if_true: Operand, if_false: Operand) {
        let (ty, size) = (self.type_of(d), self.size(d).wide());
        if ty.is_vector() {
            let cond = self.flags_for(condition);
            let mask = self.compute(Op::CSINV, S, &[ZERO, ZERO, cond.inverse().imm()]);
            let mask = self.make(ty, Op::VDUP, S, &[mask]);
            return self.op(Op::VBSL, B, &[d, mask, if_true, if_false]);
        }
        let (op, kept, other, inverted) = if ty.is_float() {
            (Op::FCSEL, if_true, if_false, false)
        } else if let Some((op, other)) = self.varied(if_false) {
            (op, or_zero(if_true), other, false)
        } else if let Some((op, other)) = self.varied(if_true) {
            (op, or_zero(if_false), other, true)
        } else {
            (Op::CSEL, or_zero(if_true), or_zero(if_false), false)
        };
        let cond = self.flags_for(condition).inverse_if(inverted);
        self.op(op, size, &[d, kept, other, cond.imm()]);
    }

    /// The selection that makes `value` from another, and that other.
    fn varied(&self, value: Operand) -> Option<(Op, Operand)> {
        let def = match value.number() {
            Some(1) => return Some((Op::CSINC, ZERO)),
            Some(-1) => return Some((Op::CSINV, ZERO)),
            _ => self.cx.sole_def(value)?,
        };
        match (self.cx.f.opcode(def), self.cx.f.uses(def)) {
            (Opcode::ADD, &[a, Operand::Const(_, 1)]) => Some((Op::CSINC, a)),
            (Opcode::XOR, &[a, Operand::Const(_, -1)]) => Some((Op::CSINV, a)),
            (Opcode::SUB, &[Operand::Const(_, 0), a]) => Some((Op::CSNEG, a)),
            _ => None,
        }
    }

    /// A truth value without its negation, and whether it had one.
    fn affirmed(&self, condition: Operand) -> (Operand, bool) {
        match self.cx.pair(condition, Opcode::XOR) {
            Some((inner, Operand::Const(_, 1))) => (inner, true),
            _ => (condition, false),
        }
    }

    fn comparison(&self, condition: Operand) -> Option<Inst> {
        self.cx.def(condition).filter(|&def| matches!(self.cx.f.opcode(def), Opcode::ICMP | Opcode::FCMP))
    }

    /// A truth value as a test of bits, unless it is better made by comparing.
    fn as_test(&self, condition: Operand) -> Option<Test> {
        let (value, inverted) = self.affirmed(condition);
        let test = match self.comparison(value) {
            Some(def) => self.compared_with_zero(def)?,
            None if self.cx.use_count(value) == 1 && self.is_chain(value) => return None,
            None => self.narrowed(Test { value, mask: 1, inverted: false }),
        };
        Some(Test { inverted: test.inverted != inverted, ..test })
    }

    fn compared_with_zero(&self, comparison: Inst) -> Option<Test> {
        use IntCond::*;
        let [value, Operand::Const(ty, number), Operand::IntCond(cond)] = self.cx.first_uses(comparison) else {
            return None;
        };
        let (all, sign) = (ones(Size::of(ty).bits()), 1 << (Size::of(ty).bits() - 1));
        let (mask, inverted) = match (number, cond) {
            (0, Eq | Ule) | (1, Ult) => (all, true),
            (0, Ne | Ugt) | (1, Uge) => (all, false),
            (0, Slt) | (-1, Sle) => (sign, false),
            (0, Sge) | (-1, Sgt) => (sign, true),
            _ => return None,
        };
        Some(self.narrowed(Test { value, mask, inverted }))
    }

    /// The same test of whatever value the bits come from.
    fn narrowed(&self, mut test: Test) -> Test {
        for _ in 0..4 {
            let Some(def) = self.cx.def(test.value).filter(|_| self.cx.use_count(test.value) == 1) else { break };
            let (value, mask) = match (self.cx.f.opcode(def), self.cx.f.uses(def)) {
                (Opcode::AND, &[a, Operand::Const(ty, mask)]) => (a, test.mask & unsigned(ty, mask)),
                (Opcode::ZEXT, &[a]) => (a, test.mask & ones(self.cx.f.bits(self.type_of(a)))),
                (Opcode::SEXT, &[a]) => {
                    let low = ones(self.cx.f.bits(self.type_of(a)) - 1);
                    (a, test.mask & low | if test.mask > low { low + 1 } else { 0 })
                }
                (Opcode::TRUNC, &[a]) => (a, test.mask),
                (Opcode::LSHR, &[a, Operand::Const(ty, amount)]) => {
                    let bits = Size::of(ty).bits();
                    (a, test.mask << (amount as u32 & (bits - 1)) & ones(bits))
                }
                _ => break,
            };
            let next = Test { value, mask, ..test };
            if !next.size().1 && logical(mask, next.size().0).is_none() {
                break;
            }
            test = next;
        }
        test
    }

    fn test(&mut self, test: Test) -> Cond {
        match (test.size(), self.cx.pair(test.value, Opcode::AND).filter(|_| self.cx.use_count(test.value) == 1)) {
            ((size, true), Some((a, b))) => self.op(Op::TST, size, &[a, b]),
            ((size, true), None) => self.op(Op::CMP_RI, size, &[test.value, imm(0)]),
            // An addition may be able to take this over.
            ((size, false), _) if test.mask == 1 << (size.bits() - 1) => {
                self.op(Op::CMP_RI, size, &[test.value, imm(0)]);
                return Cond::MI.inverse_if(test.inverted);
            }
            ((size, false), _) => self.op(Op::TST_RI, size, &[test.value, imm(test.mask as i64)]),
        }
        Cond::NE.inverse_if(test.inverted)
    }

    /// Sets the flags from a truth value, and gives the condition under which it is true.
    pub(super) fn flags_for(&mut self, condition: Operand) -> Cond {
        self.chain(condition, MAX_CHAIN)
    }

    /// Whether a truth value joins a comparison to something else.
    pub(super) fn is_chain(&self, condition: Operand) -> bool {
        self.links(condition).is_some()
    }

    /// The rest of a chain, its last comparison, and whether either is enough.
    fn links(&self, condition: Operand) -> Option<(Operand, Inst, bool)> {
        let either = self.cx.pair(condition, Opcode::OR);
        let (a, b) = either.or_else(|| self.cx.pair(condition, Opcode::AND))?;
        let last = |value| {
            let def = self.comparison(value).filter(|_| self.cx.is_sole(value))?;
            (!matches!(self.cx.f.uses(def)[2], Operand::FloatCond(FloatCond::One | FloatCond::Ueq))).then_some(def)
        };
        last(b).map(|def| (a, def, either.is_some())).or_else(|| Some((b, last(a)?, either.is_some())))
    }

    fn chain(&mut self, condition: Operand, room: u32) -> Cond {
        let (value, inverted) = self.affirmed(condition);
        let is_own = self.cx.use_count(value) == 1 || self.cx.def(value) == Some(self.inst);
        let cond = if let Some(def) = self.comparison(value) {
            self.compare(def)
        } else if let Some((rest, last, either)) = self.links(value).filter(|_| room > 0 && is_own) {
            let undecided = self.chain(rest, room - 1).inverse_if(either);
            self.compare_if(undecided, last, either)
        } else {
            self.test(self.narrowed(Test { value, mask: 1, inverted: false }))
        };
        cond.inverse_if(inverted)
    }

    /// Makes `comparison` if `guard` holds, and otherwise gives it this answer.
    fn compare_if(&mut self, guard: Cond, comparison: Inst, otherwise: bool) -> Cond {
        let [a, b, cond] = self.cx.first_uses(comparison);
        let (op, a, b, cond) = match (cond, b.number()) {
            (Operand::IntCond(cond), Some(number @ 0..32)) => (Op::CCMP_RI, a, imm(number), cond.into()),
            (Operand::IntCond(cond), Some(number @ -31..0)) => (Op::CCMN_RI, a, imm(-number), cond.into()),
            (Operand::IntCond(cond), _) => (Op::CCMP, a, b, cond.into()),
            (Operand::FloatCond(cond), _) => (Op::FCCMP, a, b, float_cond(cond)),
            _ => unreachable!("a comparison has a condition"),
        };
        self.op(op, self.size(a), &[a, b, cond.inverse_if(!otherwise).satisfying(), guard.imm()]);
        cond
    }

    pub(super) fn compare(&mut self, comparison: Inst) -> Cond {
        if let Some(test) = self.compared_with_zero(comparison) {
            return self.test(test);
        }
        match self.cx.first_uses(comparison) {
            [a, b, Operand::IntCond(cond)] => self.compare_integers(a, b, cond),
            [a, b, Operand::FloatCond(cond)] => self.compare_floats(a, b, cond),
            _ => unreachable!("a comparison has a condition"),
        }
    }

    fn compare_integers(&mut self, a: Operand, b: Operand, cond: IntCond) -> Cond {
        let mut size = self.size(a);
        let folds = self.shifted(a, Shift::Asr).is_some() || self.extended(a).is_some();
        let swap = number_last(a, b).0 != a || folds && b.number().is_none();
        let (mut a, mut b, cond) = if swap { (b, a, cond.swapped()) } else { (a, b, cond) };
        // The low half needs no extending, and more numbers fit beside it.
        if let Some(number) = b.number().filter(|&number| size == D && !cond.is_signed() && number >> 32 == 0) {
            let low = self.extension(a).filter(|(_, extend)| *extend == Extend { from: S, signed: false });
            if let Some(low) = low.map(|(low, _)| low).or_else(|| (self.bits(a) <= 32).then_some(a)) {
                (a, b, size) = (low, self.cx.f.constant(Type::I32, number), S);
            }
        }
        let held = |number| with_number([Op::CMP_RI, Op::CMN_RI], number);
        if let Some((op, number)) = held(b) {
            self.op(op, size, &[a, number]);
        } else if let Some((other, step)) = Cond::from(cond).with_neighbour()
            && let Some((op, number)) = b.number().and_then(|number| held(imm(number.checked_add(step)?)))
        {
            self.op(op, size, &[a, number]);
            return other;
        } else if let Some([b, extend, amount]) = self.extended(b) {
            self.op(Op::CMP_EXTENDED, size, &[a, b, extend, amount]);
        } else if let Some([b, shift, amount]) = self.shifted(b, Shift::Asr) {
            self.op(Op::CMP_SHIFTED, size, &[a, b, shift, amount]);
        } else {
            self.op(Op::CMP, size, &[a, b]);
        }
        cond.into()
    }

    fn compare_floats(&mut self, a: Operand, b: Operand, cond: FloatCond) -> Cond {
        let size = self.size(a);
        if matches!(cond, FloatCond::One | FloatCond::Ueq) {
            // Unordered operands are made to look equal.
            let (a, b) = (self.cx.in_register(a), self.cx.in_register(b));
            self.op(Op::FCMP, size, &[a, b]);
            self.op(Op::FCCMP, size, &[a, b, Cond::EQ.satisfying(), Cond::VC.imm()]);
        } else if matches!(b, Operand::Const(Type::F32 | Type::F64, 0)) {
            self.op(Op::FCMP_ZERO, size, &[a]);
        } else {
            self.op(Op::FCMP, size, &[a, b]);
        }
        float_cond(cond)
    }
}

fn float_cond(cond: FloatCond) -> Cond {
    use FloatCond::*;
    match cond {
        Oeq | Ueq => Cond::EQ,
        Une | One => Cond::NE,
        Ogt => Cond::GT,
        Oge => Cond::GE,
        Olt => Cond::MI,
        Ole => Cond::LS,
        Ugt => Cond::HI,
        Uge => Cond::PL,
        Ult => Cond::LT,
        Ule => Cond::LE,
        Ord => Cond::VC,
        Uno => Cond::VS,
    }
}
