//! Comparisons, and what reads their flags: branches, conditional moves and truth values.
//!
//! A comparison is made again for each branch and `select` that reads it, so it seldom needs a register.

use tiedown_codegen::unsigned;
use tiedown_mir::{FloatCond, Inst, IntCond, Opcode, Operand, Type};

use super::address::Source;
use super::{Lower, immediate, number_last};
use crate::table::{Cond, Op, Width, Width::*};

impl Lower<'_, '_> {
    pub(super) fn branch(&mut self, condition: Operand, if_true: Operand, if_false: Operand) {
        let cond = match self.cx.fuse_overflow(condition) {
            Some(def) => self.overflow_flags(def),
            None => self.flags_for(condition),
        };
        self.op(Op::JCC, W32, &[cond.imm(), if_true, if_false]);
    }

    pub(super) fn truth_value(&mut self, d: Operand, comparison: Inst) {
        match self.compare(comparison, true) {
            cond @ (Cond::E_AND_NP | Cond::NE_OR_P) => {
                let (join, conds) =
                    if cond == Cond::E_AND_NP { (Op::AND, [Cond::E, Cond::NP]) } else { (Op::OR, [Cond::NE, Cond::P]) };
                let [first, second] = conds.map(|cond| self.compute(Op::SET, W8, &[cond.imm()]));
                self.op(join, W32, &[d, first, second]);
            }
            cond => self.op(Op::SET, W8, &[d, cond.imm()]),
        }
    }

    /// Selects a `select`.
    pub(super) fn choose(&mut self, d: Operand, condition: Operand, if_true: Operand, if_false: Operand) {
        let (ty, width) = (self.type_of(d), self.width(d).wide());
        if ty.is_float() && !ty.is_vector() && self.choose_by_floats(d, condition, if_true, if_false) {
            return;
        }
        let in_xmm = ty.is_float() || ty.is_vector();
        let folds = |value| !in_xmm && self.foldable(value, width).is_some();
        let swap =
            !folds(if_true) && (folds(if_false) || self.fitness_to_tie(if_true, d) > self.fitness_to_tie(if_false, d));
        let (kept, moved) = if swap { (if_true, if_false) } else { (if_false, if_true) };
        // Constants go first, where making a zero cannot disturb the flags.
        let [mut kept, mut moved] = [kept, moved].map(|value| self.cx.in_register(value));
        let cond = self.flags_for(condition);
        let mut cond = if swap { cond.inverse() } else { cond };
        if in_xmm {
            let op = if ty.bytes(Type::I64) > 16 { Op::VCMOV_Y } else { Op::VCMOV };
            return self.op(if ty.is_vector() { op } else { Op::FCMOV }, W64, &[d, kept, moved, cond.imm()]);
        }
        if cond == Cond::E_AND_NP {
            (kept, moved, cond) = (moved, kept, Cond::NE_OR_P);
        }
        if cond == Cond::NE_OR_P {
            let partial = self.compute(Op::CMOV, width, &[kept, moved, Cond::NE.imm()]);
            return self.op(Op::CMOV, width, &[d, partial, moved, Cond::P.imm()]);
        }
        let source = self.source(moved, width);
        self.op_with(Op::CMOV, width, &[d, kept], source, &[cond.imm()]);
    }

    /// Sets the flags from a truth value, and gives the condition under which it is true.
    fn flags_for(&mut self, mut condition: Operand) -> Cond {
        let (mut inverted, mut alone) = (false, self.is_sole(condition));
        if let Some((inner, Operand::Const(_, 1))) = self.matching(condition, Opcode::XOR) {
            (condition, inverted, alone) = (inner, true, alone && self.is_sole(inner));
        }
        let cond = match self.cx.def(condition).map(|def| (def, self.cx.f.opcode(def))) {
            Some((def, Opcode::ICMP | Opcode::FCMP)) => self.compare(def, alone),
            Some((def, Opcode::TRUNC)) => self.test_mask(self.uses(def)[0], 1, alone),
            _ => {
                let source = self.compared(condition, W8, alone);
                self.op_with(Op::TEST_ZERO, W8, &[], source, &[]);
                Cond::NE
            }
        };
        if inverted { cond.inverse() } else { cond }
    }

    /// An operand of a comparison. It is `alone` if no other copy of the comparison is made.
    fn compared(&mut self, value: Operand, width: Width, alone: bool) -> Source {
        if alone || value.is_constant() { self.source(value, width) } else { Source::Value(value) }
    }

    pub(super) fn compare(&mut self, comparison: Inst, alone: bool) -> Cond {
        match self.uses(comparison) {
            [a, b, Operand::IntCond(cond)] => self.compare_integers(a, b, cond, alone),
            [a, b, Operand::FloatCond(cond)] => self.compare_floats(a, b, cond, alone),
            _ => unreachable!("a comparison has a condition"),
        }
    }

    fn compare_integers(&mut self, mut a: Operand, mut b: Operand, mut cond: IntCond, alone: bool) -> Cond {
        use IntCond::*;
        let mut width = self.width(a);
        if self.type_of(a) == Type::I1 && cond.is_signed() {
            // True is minus one, so the signed order is the reverse of the bytes' own.
            cond = cond.swapped();
            return self.compare_values(a, b, cond, width, alone);
        }
        if a.number().is_some() {
            (a, b, cond) = (b, a, cond.swapped());
        }
        let against_zero = match (b.number(), cond) {
            (Some(0), Eq | Ule) | (Some(1), Ult) => return self.test_nonzero(a, alone).inverse(),
            (Some(0), Ne | Ugt) | (Some(1), Uge) => return self.test_nonzero(a, alone),
            (Some(0), Slt) | (Some(-1), Sle) => Cond::S,
            (Some(0), Sge) | (Some(-1), Sgt) => Cond::NS,
            (Some(0), Sgt) | (Some(1), Sge) => Cond::G,
            (Some(0), Sle) | (Some(1), Slt) => Cond::LE,
            // One less fits in a byte.
            (Some(128), Ult | Uge | Slt | Sge) => {
                let or_equal = [(Ult, Ule), (Uge, Ugt), (Slt, Sle), (Sge, Sgt)].into_iter().find(|pair| pair.0 == cond);
                return self.compare_values(a, Operand::Imm(127), or_equal.map_or(cond, |pair| pair.1), width, alone);
            }
            (number, _) => {
                // A 16-bit immediate stalls Intel's decoders.
                if let Some(number) = number.filter(|&number| width == W16 && i8::try_from(number).is_err())
                    && !cond.is_signed()
                    && self.foldable(a, width).is_none()
                    && self.bits(a) <= 16
                {
                    (b, width) = (Operand::Const(Type::I32, number & 0xFFFF), W32);
                }
                return self.compare_values(a, b, cond, width, alone);
            }
        };
        let source = self.compared(a, width, alone);
        self.op_with(Op::TEST_ZERO, width, &[], source, &[]);
        against_zero
    }

    pub(super) fn compare_values(&mut self, a: Operand, b: Operand, cond: IntCond, width: Width, alone: bool) -> Cond {
        match (self.compared(a, width, alone), immediate(b)) {
            (source, Some(number)) => self.op_with(Op::CMP_RI, width, &[], source, &[Operand::Imm(number)]),
            (memory @ Source::Memory(_), _) => self.op_with(Op::CMP_MR, width, &[], memory, &[b]),
            _ => {
                let source = self.compared(b, width, alone);
                self.op_with(Op::CMP, width, &[a], source, &[]);
            }
        }
        cond.into()
    }

    /// Gives the condition under which `value` is not zero.
    fn test_nonzero(&mut self, value: Operand, alone: bool) -> Cond {
        let width = self.width(value);
        let masked = self.matching(value, Opcode::AND).filter(|_| self.cx.use_count(value) == 1);
        let alone_within = alone && self.is_sole(value);
        match masked.map(|(a, b)| number_last(a, b)) {
            Some((a, Operand::Const(ty, mask))) if width != W64 || encodes_as_test(mask) => {
                return self.test_mask(a, unsigned(ty, mask), alone_within);
            }
            Some((a, b)) => {
                for (word, bit) in [(a, b), (b, a)] {
                    if let Some((Operand::Const(_, 1), index)) =
                        self.matching(bit, Opcode::SHL).filter(|_| width >= W32)
                    {
                        return self.test_bit(word, index, width);
                    }
                }
                let (a, b) = if self.foldable(b, width).is_some() { (b, a) } else { (a, b) };
                let source = self.compared(a, width, alone_within);
                self.op_with(Op::TEST, width, &[], source, &[b]);
            }
            None => {
                let source = self.compared(value, width, alone);
                self.op_with(Op::TEST_ZERO, width, &[], source, &[]);
            }
        }
        Cond::NE
    }

    fn test_bit(&mut self, word: Operand, index: Operand, width: Width) -> Cond {
        let index = self.shift_amount(index, i64::from(width.bits()) - 1);
        self.op(Op::BT, width, &[word, index]);
        Cond::B
    }

    /// Gives the condition under which `value` has a bit of `mask`, testing as few bytes as it can.
    fn test_mask(&mut self, value: Operand, mut mask: u64, alone: bool) -> Cond {
        let own = self.width(value);
        if let Some((word, index)) = self.sole(value, Opcode::LSHR).filter(|_| mask == 1 && own >= W32)
            && index.vreg().is_some()
        {
            return self.test_bit(word, index, own);
        }
        let byte = (mask.trailing_zeros() & 63) / 8;
        let in_one_byte = mask >> (byte * 8) <= 0xFF;
        let mut width = match mask {
            0..=0xFF => W8,
            0xFFFF => W16,
            _ if in_one_byte && alone && self.foldable(value, own).is_some() => W8,
            0x100..=0xFFFF_FFFF => W32,
            _ => W64,
        };
        let mut source = self.compared(value, width, alone);
        if width == W8 && mask > 0xFF {
            match &mut source {
                Source::Memory(address) if address.offset < i32::MAX - 8 => {
                    (address.offset, mask) = (address.offset + byte as i32, mask >> (byte * 8));
                }
                _ => (source, width) = (Source::Value(value), own.wide()),
            }
        }
        if width == W64 && mask.is_power_of_two() {
            self.op_with(Op::BT_RI, W64, &[], source, &[Operand::Imm(mask.trailing_zeros().into())]);
            return Cond::B;
        }
        match width.int().wrap(mask as i64, Type::I64) {
            -1 => self.op_with(Op::TEST_ZERO, width, &[], source, &[]),
            mask => self.op_with(Op::TEST_RI, width, &[], source, &[Operand::Imm(mask)]),
        }
        Cond::NE
    }

    fn compare_floats(&mut self, mut a: Operand, mut b: Operand, mut cond: FloatCond, alone: bool) -> Cond {
        use FloatCond::*;
        // Unordered operands look both below and equal, so only these directions can tell them apart.
        if matches!(cond, Olt | Ole | Ugt | Uge) {
            (a, b, cond) = (b, a, cond.swapped());
        }
        let width = self.width(a);
        let source = match b.number() {
            _ if matches!(cond, Ord | Uno) && b.is_ordered() => Source::Value(a),
            Some(0) => Source::Value(b),
            _ => self.compared(b, width, alone),
        };
        self.op_with(Op::UCOMIS, width, &[a], source, &[]);
        match cond {
            Oeq => Cond::E_AND_NP,
            Une => Cond::NE_OR_P,
            Ogt | Olt => Cond::A,
            Oge | Ole => Cond::AE,
            Ult | Ugt => Cond::B,
            Ule | Uge => Cond::BE,
            One => Cond::NE,
            Ueq => Cond::E,
            Ord => Cond::NP,
            Uno => Cond::P,
        }
    }
}

/// Whether a 64-bit mask needs no register.
fn encodes_as_test(mask: i64) -> bool {
    (i64::from(i32::MIN)..=i64::from(u32::MAX)).contains(&mask) || mask.count_ones() == 1
}
