//! Integer arithmetic, logic and conversions.

use tiedown_codegen::unsigned;
use tiedown_mir::{Inst, IntCond, Opcode, Operand, Role, Type};

use super::address::{Address, Folding, Source};
use super::memory::SIGN_EXTENSIONS;
use super::{Lower, immediate, number_last};
use crate::table::{Cond, Op, Width, Width::*};

impl Lower<'_, '_> {
    /// How many low bits of the register that holds `value` may be set.
    pub(super) fn bits(&mut self, value: Operand) -> u32 {
        self.rules.zeros.bits(self.cx.f, &self.rules.survey, value)
    }

    pub(super) fn add(&mut self, d: Operand, a: Operand, b: Operand) {
        let width = self.width(d).wide();
        if self.add_truth(d, a, b, false) || self.add_truth(d, b, a, false) {
            return;
        }
        let (mut a, mut b) = number_last(a, b);
        if self.scaled(a).is_some() && b.vreg().is_some() {
            (a, b) = (b, a);
        }
        let plain = match immediate(b) {
            Some(offset) => Address { offset: offset as i32, ..Address::at(a) },
            None => Address { index: b, ..Address::at(a) },
        };
        let mut sum = plain;
        self.fold_index(&mut sum, Folding::Sum);
        self.fold_base(&mut sum, Folding::Sum);
        if sum.index == Operand::None && sum.scale == 1 {
            if let Some((index, scale)) = self.scaled(sum.base).filter(|_| self.is_sole(sum.base)) {
                sum = Address { base: if scale == 2 { index } else { Operand::None }, index, ..sum };
                sum.scale = if scale == 2 { 1 } else { scale };
            } else if sum.base.vreg().is_some() {
                return self.op(Op::SUM_RI, width, &[d, sum.base, Operand::Imm(sum.offset.into())]);
            }
        }
        if sum != plain || matches!(sum.base, Operand::Stack(..)) || sum.index == Operand::None {
            let sum = self.settle(sum);
            return self.lea(d, sum);
        }
        match self.commute(d, a, b, width) {
            (a, Source::Value(b)) => self.op(Op::SUM, width, &[d, a, b]),
            (a, memory) => self.op_with(Op::ADD, width, &[d, a], memory, &[]),
        }
    }

    /// Adds or subtracts `truth` as the carry flag, if it is an extended unsigned comparison.
    #[inline]
    fn add_truth(&mut self, d: Operand, a: Operand, truth: Operand, subtract: bool) -> bool {
        let Some((truth, _)) = self.sole(truth, Opcode::ZEXT) else { return false };
        let Some(&[x, y, Operand::IntCond(cond)]) = self.cx.matching(truth, Opcode::ICMP) else { return false };
        let (x, y, cond) = match cond {
            IntCond::Ult | IntCond::Uge => (x, y, cond),
            IntCond::Ugt | IntCond::Ule if y.vreg().is_some() => (y, x, cond.swapped()),
            IntCond::Eq if y.number() == Some(0) => (x, Operand::Imm(1), IntCond::Ult),
            IntCond::Ne if y.number() == Some(0) => (x, Operand::Imm(1), IntCond::Uge),
            _ => return false,
        };
        self.compare_values(x, y, cond, self.width(x), self.is_sole(truth));
        // The opposite of the carry is one less the carry.
        let op = if (cond == IntCond::Ult) == subtract { Op::SBB_RI } else { Op::ADC_RI };
        self.op(op, self.width(d).wide(), &[d, a, Operand::Imm(-i64::from(cond == IntCond::Uge))]);
        true
    }

    fn lea(&mut self, d: Operand, sum: Address) {
        self.op_with(Op::LEA, self.width(d).wide(), &[d], Source::Memory(sum), &[]);
    }

    pub(super) fn subtract(&mut self, d: Operand, a: Operand, b: Operand) {
        let width = self.width(d).wide();
        match (a.number(), immediate(b)) {
            _ if self.add_truth(d, a, b, true) => {}
            (Some(0), _) => self.op(Op::NEG, width, &[d, b]),
            (Some(-1), _) => self.op(Op::NOT, width, &[d, b]),
            (_, Some(number)) => self.add(d, a, self.cx.f.constant(width.int(), -number)),
            _ => {
                let source = self.source(b, width);
                self.op_with(Op::SUB, width, &[d, a], source, &[]);
            }
        }
    }

    pub(super) fn multiply(&mut self, d: Operand, a: Operand, b: Operand) {
        let (width, (a, b)) = (self.width(d).wide(), number_last(a, b));
        match (b.number().filter(|_| a.vreg().is_some()), immediate(b)) {
            (Some(factor @ 2..), _) if factor.count_ones() == 1 => self.shift_left(d, a, factor.ilog2().into()),
            (Some(factor @ (3 | 5 | 9)), _) => {
                self.lea(d, Address { index: a, scale: factor as u8 - 1, ..Address::at(a) })
            }
            (_, Some(number)) => {
                let source = self.source(a, width);
                self.op_with(Op::IMUL_RI, width, &[d], source, &[Operand::Imm(number)]);
            }
            _ => self.commutative(Op::IMUL, width, d, a, b),
        }
    }

    fn commutative(&mut self, op: Op, width: Width, d: Operand, a: Operand, b: Operand) {
        let (a, source) = self.commute(d, a, b, width);
        self.op_with(op, width, &[d, a], source, &[]);
    }

    pub(super) fn multiply_high(&mut self, signed: bool, d: Operand, a: Operand, b: Operand) {
        let width = self.width(d);
        let (low, (a, source)) = (self.cx.temp(width.int()), self.commute(d, a, b, width));
        self.op_with(if signed { Op::IMUL_WIDE } else { Op::MUL_WIDE }, width, &[low, d, a], source, &[]);
    }

    pub(super) fn divide(&mut self, inst: Inst, d: Operand, a: Operand, b: Operand) {
        let (width, flags, opcode) = (self.width(d), self.cx.f[inst].flags, self.cx.f.opcode(inst));
        let (op, partner, remainder) = match opcode {
            Opcode::UDIV => (Op::UDIVREM, Opcode::UREM, false),
            Opcode::UREM => (Op::UDIVREM, Opcode::UDIV, true),
            Opcode::SDIV => (Op::SDIVREM, Opcode::SREM, false),
            _ => (Op::SDIVREM, Opcode::SDIV, true),
        };
        // A fault in a folded load would be reported as the division's trap.
        let source = if flags.trap.is_some() { Source::Value(b) } else { self.source(b, width) };
        let other = self.cx.temp(width.int());
        let results = if remainder { [other, d, a] } else { [d, other, a] };
        let emitted = self.access(op.at(width), &results, source, &[], flags);
        // One division gives both results, so a later one for the other result becomes a copy.
        let f = &mut *self.cx.f;
        if let Some((later, its_division)) = self.rules.division.replace((inst, emitted))
            && (f.opcode(later), f[later].flags, f[later].block()) == (partner, flags, f[inst].block())
            && f.uses(later) == [a, b]
        {
            f.replace(its_division, Opcode::COPY, &[f.defs(later)[0].plain().with_role(Role::DEF), other]);
            self.rules.division = None;
        }
    }

    pub(super) fn and(&mut self, d: Operand, a: Operand, b: Operand) {
        let (width, (a, b)) = (self.width(d).wide(), number_last(a, b));
        let Some(mask) = b.number() else { return self.and_registers(width, d, a, b) };
        // Within a narrow type a negative mask is shorter, but it leaves the bits above as they were.
        match mask {
            0xFF => self.extend_part(Op::MOVZX_8, W8, d, a),
            0xFFFF => self.extend_part(Op::MOVZX_16, W16, d, a),
            0xFFFF_FFFF => self.extend_part(Op::MOV, W32, d, a),
            0..=0xFFFF_FFFF => {
                let mask = Operand::Imm((mask as i32).into());
                self.define_low(d, |this, low| this.op(Op::AND_RI, W32, &[low, a, mask]));
            }
            _ if immediate(b).is_some() => self.op(Op::AND_RI, width, &[d, a, Operand::Imm(mask)]),
            _ if mask.count_zeros() == 1 => {
                self.op(Op::BTR_RI, W64, &[d, a, Operand::Imm(mask.trailing_ones().into())])
            }
            _ => self.commutative(Op::AND, width, d, a, b),
        }
    }

    fn and_registers(&mut self, width: Width, d: Operand, a: Operand, b: Operand) {
        let features = self.rules.features;
        let ones = |(value, constant): (Operand, Operand)| (constant.number() == Some(-1)).then_some(value);
        for (value, mask) in [(a, b), (b, a)]
            .into_iter()
            .filter(|_| features.bmi1 && self.width(d) >= W32)
            .collect::<arrayvec::ArrayVec<_, 2>>()
        {
            let inverted = self.sole(mask, Opcode::XOR).and_then(ones);
            let lessened = self.sole(mask, Opcode::ADD).and_then(ones);
            let shifted = |value: Option<Operand>, base| {
                let (from, amount) = self.sole(value?, Opcode::SHL)?;
                let unchecked = self.cx.f[self.cx.def(value?)?].flags.unchecked;
                (features.bmi2 && unchecked && from.number() == Some(base)).then_some(amount)
            };
            if let Some(count) = shifted(inverted, -1).or(shifted(lessened, 1)) {
                let (count, source) = (self.low_bits(count), self.source(value, width));
                self.op_with(Op::BZHI, width, &[d], source, &[count]);
            } else if let Some(inverted) = inverted {
                let source = self.source(value, width);
                self.op_with(Op::ANDN, width, &[d, inverted], source, &[]);
            } else if lessened == Some(value) {
                self.op(Op::BLSR, width, &[d, value]);
            } else {
                continue;
            }
            return;
        }
        self.commutative(Op::AND, width, d, a, b);
    }

    pub(super) fn or_xor(&mut self, op: Op, d: Operand, a: Operand, b: Operand) {
        let (width, (a, b)) = (self.width(d).wide(), number_last(a, b));
        let (with_immediate, with_bit) = if op == Op::OR { (Op::OR_RI, Op::BTS_RI) } else { (Op::XOR_RI, Op::BTC_RI) };
        match (immediate(b), b.number()) {
            (Some(-1), _) if op == Op::XOR => self.op(Op::NOT, width, &[d, a]),
            // Tagging a small integer is one `lea`.
            (Some(tag @ 1..), _) if self.is_sole(a) && self.scaled(a).is_some_and(|(_, scale)| tag < scale.into()) => {
                self.add(d, a, b)
            }
            (Some(number), _) => self.op(with_immediate, width, &[d, a, Operand::Imm(number)]),
            (_, Some(bit)) if bit.count_ones() == 1 => {
                self.op(with_bit, W64, &[d, a, Operand::Imm(bit.trailing_zeros().into())]);
            }
            _ => {
                for (word, bit) in [(a, b), (b, a)] {
                    if let Some((Operand::Const(Type::I64, 1), index)) = self.sole(bit, Opcode::SHL) {
                        let op = if op == Op::OR { Op::BTS } else { Op::BTC };
                        return self.op(op, width, &[d, word, self.shift_amount(index, 63)]);
                    }
                }
                self.commutative(op, width, d, a, b);
            }
        }
    }

    /// Defines `d` as the low `part` of `value`, zero-extended by `op` unless it already is.
    fn extend_part(&mut self, op: Op, part: Width, d: Operand, value: Operand) {
        if self.bits(value) <= part.bits() {
            return self.alias(d, value);
        }
        let source = self.source(value, part);
        self.define_low(d, |this, low| this.op_with(op, W32, &[low], source, &[]));
    }

    pub(super) fn zero_extend(&mut self, d: Operand, value: Operand) {
        if let Operand::Const(ty, number) = value {
            return self.cx.copy(d, self.cx.f.constant(self.type_of(d), unsigned(ty, number) as i64));
        }
        if let Some(def) = self.cx.sole_def(value).filter(|&def| self.cx.f.opcode(def) == Opcode::ICMP) {
            let cond = self.compare(def, true);
            return self.define_low(d, |this, low| this.op(Op::SET_WIDE, W32, &[low, cond.imm()]));
        }
        let part = self.width(value);
        self.extend_part([Op::MOVZX_8, Op::MOVZX_16, Op::MOV][part as usize], part, d, value);
    }

    pub(super) fn sign_extend(&mut self, d: Operand, value: Operand) {
        let (part, width) = (self.width(value), self.width(d).wide());
        if self.type_of(value) == Type::I1 {
            let extended = self.cx.temp(width.int());
            self.zero_extend(extended, value);
            self.op(Op::NEG, width, &[d, extended]);
        } else if self.bits(value) < part.bits()
            || (self.loaded_signed(value).is_some() && self.foldable(value, part).is_none())
        {
            self.alias(d, value);
        } else {
            let source = self.source(value, part);
            self.op_with(SIGN_EXTENSIONS[part as usize], width, &[d], source, &[]);
        }
    }

    pub(super) fn truncate(&mut self, d: Operand, value: Operand) {
        if self.type_of(d) == Type::I1 {
            self.op(Op::AND_RI, W32, &[d, value, Operand::Imm(1)]);
        } else {
            self.alias(d, value);
        }
    }

    /// Defines `d` as `a` if `keep` holds between `a` and `b`, and as `b` otherwise.
    pub(super) fn extreme(&mut self, keep: IntCond, d: Operand, a: Operand, b: Operand) {
        let width = self.width(d);
        let swap = self.fitness_to_tie(b, d) > self.fitness_to_tie(a, d);
        let [a, b] = (if swap { [b, a] } else { [a, b] }).map(|value| self.cx.in_register(value));
        self.op(Op::CMP, width, &[a, b]);
        self.op(Op::CMOV, width.wide(), &[d, a, b, Cond::from(keep.inverse()).imm()]);
    }

    pub(super) fn absolute(&mut self, d: Operand, a: Operand) {
        let (width, a) = (self.width(d), self.cx.in_register(a));
        let negated = self.compute(Op::NEG, width, &[a]);
        self.op(Op::CMOV, width, &[d, negated, a, Cond::S.imm()]);
    }

    pub(super) fn count_bits(&mut self, opcode: Opcode, d: Operand, a: Operand, unchecked: bool) {
        let (width, features) = (self.width(d), self.rules.features);
        let (bits, source) = (i64::from(width.bits()), self.source(a, width));
        let (scan, for_zero) = match opcode {
            Opcode::CLZ if !features.lzcnt => (Op::BSR, 2 * bits - 1),
            Opcode::CTZ if !features.bmi1 && !unchecked => (Op::BSF, bits),
            _ => {
                // A processor without `tzcnt` runs it as `bsf`, which differs only for zero.
                let op = match opcode {
                    Opcode::CTZ => Op::TZCNT,
                    Opcode::CLZ => Op::LZCNT,
                    _ => Op::POPCNT,
                };
                return self.op_with(op, width, &[d], source, &[]);
            }
        };
        let mut index = self.cx.temp(width.int());
        self.op_with(scan, width, &[index], source, &[]);
        if !unchecked {
            index = self.compute(Op::CMOV, width, &[index, Operand::Const(width.int(), for_zero), Cond::E.imm()]);
        }
        if scan == Op::BSR {
            self.op(Op::XOR_RI, width, &[d, index, Operand::Imm(bits - 1)])
        } else {
            self.alias(d, index)
        }
    }

    pub(super) fn swap_bytes(&mut self, d: Operand, a: Operand) {
        match self.width(d) {
            W8 => self.alias(d, a),
            W16 => self.op(Op::ROL_RI, W16, &[d, a, Operand::Imm(8)]),
            width => self.op(Op::BSWAP, width, &[d, a]),
        }
    }

    pub(super) fn with_overflow(&mut self, inst: Inst) {
        if !self.cx.is_fused(inst) {
            let (cond, overflowed) = (self.overflow_flags(inst), self.cx.f.defs(inst)[1].plain());
            if self.cx.use_count(overflowed) > 0 {
                self.op(Op::SET, W8, &[overflowed, cond.imm()]);
            }
        }
    }

    /// Emits an operation with an overflow result, and gives the condition that stands for that.
    pub(super) fn overflow_flags(&mut self, inst: Inst) -> Cond {
        use Opcode as O;
        let (opcode, d, [a, b, _]) = (self.cx.f.opcode(inst), self.cx.f.defs(inst)[0].plain(), self.uses(inst));
        let (width, subtracts) = (self.width(d), matches!(opcode, O::SSUBO | O::USUBO));
        let (a, b) = if subtracts { (a, b) } else { number_last(a, b) };
        match (opcode, immediate(b).map(Operand::Imm)) {
            (O::UMULO, _) => {
                let (high, (a, source)) = (self.cx.temp(width.int()), self.commute(d, a, b, width));
                self.op_with(Op::MUL_WIDE, width, &[d, high, a], source, &[]);
            }
            (O::SMULO, Some(number)) => self.op(Op::IMUL_RI, width, &[d, a, number]),
            (O::SMULO, None) => self.commutative(Op::IMUL, width, d, a, b),
            (_, Some(number)) => self.op(if subtracts { Op::SUB_RI } else { Op::ADD_RI }, width, &[d, a, number]),
            _ if subtracts => self.op(Op::SUB, width, &[d, a, b]),
            _ => self.commutative(Op::ADD, width, d, a, b),
        }
        if matches!(opcode, O::UADDO | O::USUBO) { Cond::B } else { Cond::O }
    }
}
