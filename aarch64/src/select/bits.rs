//! Logic, shifts, extensions and bit fields, and the operands that an instruction shifts or extends for nothing.

use tiedown_codegen::unsigned;
use tiedown_mir::{Opcode, Operand, Type};

use super::{Lower, ZERO, imm, number_last};
use crate::encode::immediates::{logical, ones};
use crate::table::{Extend, Op, Shift, Size, Size::*};

/// `width` bits of `source` from bit `from`, placed at bit `at` among zeros. One of the two positions is zero.
#[derive(Clone, Copy)]
struct Field {
    source: Operand,
    from: u32,
    width: u32,
    at: u32,
}

impl Field {
    /// The two numbers of a bit field instruction.
    fn numbers(self, size: Size) -> [Operand; 2] {
        [imm(self.from.wrapping_sub(self.at) & (size.bits() - 1)), imm(self.from + self.width - 1)]
    }
}

/// The length of a mask of low bits.
fn low_mask(mask: Operand) -> Option<u32> {
    let Operand::Const(ty, mask) = mask else { return None };
    let mask = unsigned(ty, mask);
    (mask != 0 && mask == ones(mask.trailing_ones())).then_some(mask.trailing_ones())
}

impl Lower<'_, '_> {
    /// `value` as another that is shifted by a number in this way.
    #[inline]
    fn shifted_by(&self, value: Operand, opcode: Opcode) -> Option<(Operand, u32)> {
        let (a, Operand::Const(ty, amount)) = self.cx.pair(value, opcode)? else { return None };
        Some((a, amount as u32 & (Size::of(ty).bits() - 1)))
    }

    /// `value` as another times two to some power.
    #[inline]
    pub(super) fn scaled(&self, value: Operand) -> Option<(Operand, u32)> {
        self.shifted_by(value, Opcode::SHL).or_else(|| match self.cx.pair(value, Opcode::MUL)? {
            (a, Operand::Const(_, factor @ 2..)) if factor.count_ones() == 1 => Some((a, factor.ilog2())),
            _ => None,
        })
    }

    /// `value` as the last three operands of an instruction that shifts, in no way later than `last`.
    pub(super) fn shifted(&self, value: Operand, last: Shift) -> Option<[Operand; 3]> {
        let def = self.cx.def(value).filter(|_| !self.rules.survey.is_invariant(self.cx, value))?;
        let (shift, (a, amount)) = match self.cx.f.opcode(def) {
            Opcode::SHL | Opcode::MUL => (Shift::Lsl, self.scaled(value)?),
            Opcode::LSHR => (Shift::Lsr, self.shifted_by(value, Opcode::LSHR)?),
            Opcode::ASHR => (Shift::Asr, self.shifted_by(value, Opcode::ASHR)?),
            Opcode::ROTR if last == Shift::Ror => (Shift::Ror, self.shifted_by(value, Opcode::ROTR)?),
            Opcode::ROTL if last == Shift::Ror => {
                let (a, amount) = self.shifted_by(value, Opcode::ROTL)?;
                (Shift::Ror, (a, amount.wrapping_neg() & (self.size(value).bits() - 1)))
            }
            _ => return None,
        };
        // Only a short shift to the left takes no time.
        (self.cx.use_count(value) == 1 || shift == Shift::Lsl && amount <= 4).then_some([a, shift.imm(), imm(amount)])
    }

    /// `value` as an extension of the low part of another, unless that would cost nothing by itself.
    pub(super) fn extension(&mut self, value: Operand) -> Option<(Operand, Extend)> {
        let def = self.cx.def(value)?;
        let [a, b, _] = self.cx.first_uses(def);
        let (signed, bits) = match self.cx.f.opcode(def) {
            Opcode::ZEXT => (false, self.cx.f.bits(self.type_of(a))),
            Opcode::SEXT if self.rules.survey.loaded_signed(self.cx.f, a).is_none() => {
                (true, self.cx.f.bits(self.type_of(a)))
            }
            Opcode::AND if self.cx.use_count(value) == 1 => (false, low_mask(b)?),
            _ => return None,
        };
        let is_needed =
            matches!(bits, 8 | 16 | 32) && bits < self.size(value).bits() && self.bits(a) + u32::from(signed) > bits;
        (is_needed && a.vreg().is_some()).then(|| (a, Extend { from: Size::of_bytes(bits / 8), signed }))
    }

    /// `value` as an extension of the compressed reference whose bits it is.
    fn compressed(&self, value: Operand) -> Option<(Operand, Extend)> {
        let (reference, _) = self.cx.pair(self.cx.pair(value, Opcode::ZEXT)?.0, Opcode::BITCAST)?;
        let is_compressed = reference.vreg().is_some() && self.type_of(reference) == Type::REF32;
        is_compressed.then_some((reference, Extend { from: S, signed: false }))
    }

    /// `value` as the last three operands of an instruction that extends and scales.
    pub(super) fn extended(&mut self, value: Operand) -> Option<[Operand; 3]> {
        let (inner, amount) = self.scaled(value).unwrap_or((value, 0));
        let is_worth = amount <= 4 && !self.rules.survey.is_invariant(self.cx, value) && self.cx.use_count(value) <= 2;
        let (a, extend) = self.compressed(inner).or_else(|| self.extension(inner)).filter(|_| is_worth)?;
        Some([a, extend.imm(), imm(amount)])
    }

    /// The value of which `value` is the complement.
    pub(super) fn complement(&self, value: Operand) -> Option<Operand> {
        self.cx.pair(value, Opcode::XOR).filter(|(_, mask)| mask.number() == Some(-1)).map(|(a, _)| a)
    }

    pub(super) fn logic(&mut self, opcode: Opcode, d: Operand, a: Operand, b: Operand) {
        let (size, (mut a, mut b)) = (self.size(d).wide(), number_last(a, b));
        let (with_number, plain, inverted) = match opcode {
            Opcode::AND => (Op::AND_RI, [Op::AND, Op::AND_SHIFTED], [Op::BIC, Op::BIC_SHIFTED]),
            Opcode::OR => (Op::ORR_RI, [Op::ORR, Op::ORR_SHIFTED], [Op::ORN, Op::ORN_SHIFTED]),
            _ => (Op::EOR_RI, [Op::EOR, Op::EOR_SHIFTED], [Op::EON, Op::EON_SHIFTED]),
        };
        if self.type_of(d) == Type::I1 && self.is_chain(d) {
            let cond = self.flags_for(d);
            return self.set(d, cond);
        }
        if let Operand::Const(ty, number) = b {
            let bits = unsigned(ty, number);
            match (opcode, low_mask(b)) {
                (Opcode::XOR, _) if number == -1 => {
                    return match self.cx.sole(a, Opcode::XOR) {
                        Some((x, y)) => self.with_last(inverted, d, x, y, Shift::Ror),
                        None => self.with_last([Op::ORN, Op::ORN_SHIFTED], d, ZERO, a, Shift::Ror),
                    };
                }
                (Opcode::AND, Some(width)) if self.bits(a) <= width => return self.cx.alias(d, a),
                (Opcode::AND, Some(width)) if self.size(d) >= S => {
                    return self.extract(d, self.low_field(a, width), false);
                }
                _ if let Some(mask) = self.holdable_mask(opcode, a, (bits, number), size) => {
                    return self.op(with_number, size, &[d, a, imm(mask as i64)]);
                }
                (Opcode::AND, _) if bits <= ones(32) && logical(bits, S).is_some() => {
                    return self.define(d, with_number, S, &[a, imm(bits as i64)]);
                }
                _ => {}
            }
        }
        if opcode == Opcode::OR && self.size(d) >= S && (self.join(d, a, b) || self.join(d, b, a)) {
            return;
        }
        let folds = |value| self.complement(value).is_some() || self.shifted(value, Shift::Ror).is_some();
        if folds(a) && self.complement(b).is_none() {
            (a, b) = (b, a);
        }
        match self.complement(b) {
            Some(b) => self.with_last(inverted, d, a, b, Shift::Ror),
            None => self.with_last(plain, d, a, b, Shift::Ror),
        }
    }

    /// A mask that an instruction can hold, and that does to `a` what the number does. It is given with zeros above it,
    /// and with its sign.
    fn holdable_mask(&mut self, opcode: Opcode, a: Operand, (bits, signed): (u64, i64), size: Size) -> Option<u64> {
        let holdable = |mask: u64| Some(mask & ones(size.bits())).filter(|&mask| logical(mask, size).is_some());
        // It makes no difference what an `and` keeps of the zeros above a value.
        let mut kept_zeros = || if opcode == Opcode::AND { holdable(bits | !ones(self.bits(a))) } else { None };
        holdable(bits).or_else(|| holdable(signed as u64)).or_else(&mut kept_zeros)
    }

    /// Emits the first operation, or the second if it can shift `b`.
    pub(super) fn with_last(&mut self, [plain, shifting]: [Op; 2], d: Operand, a: Operand, b: Operand, last: Shift) {
        let size = self.size(d).wide();
        match self.shifted(b, last) {
            Some([b, shift, amount]) => self.op(shifting, size, &[d, a, b, shift, amount]),
            None => self.op(plain, size, &[d, a, b]),
        }
    }

    /// Selects `a | b` as a double shift or as the insertion of `b`, if it is one.
    fn join(&mut self, d: Operand, a: Operand, b: Operand) -> bool {
        let size = self.size(d);
        if let (Some((high, left)), Some((low, right))) =
            (self.shifted_by(a, Opcode::SHL), self.shifted_by(b, Opcode::LSHR))
            && left + right == size.bits()
        {
            self.op(Op::EXTR, size, &[d, high, low, imm(right)]);
            return true;
        }
        let Some((old, Operand::Const(ty, kept))) = self.cx.sole(a, Opcode::AND) else { return false };
        let field = match (self.scaled(b), self.cx.sole(b, Opcode::AND)) {
            (Some((inner, at)), _) => self.left_field(inner, at, size),
            (_, Some((inner, mask))) if let Some(width) = low_mask(mask) => self.low_field(inner, width),
            _ => return false,
        };
        let fits = unsigned(ty, !kept) == ones(field.width) << field.at;
        if fits {
            let (source, [rotation, last]) = (self.at_size(field.source, size), field.numbers(size));
            self.op(Op::BFM, size, &[d, old, source, rotation, last]);
        }
        fits
    }

    fn at_size(&mut self, value: Operand, size: Size) -> Operand {
        if size == D { self.widened(value) } else { value }
    }

    /// The low `width` bits of `value`.
    fn low_field(&self, value: Operand, width: u32) -> Field {
        let shifted = self.shifted_by(value, Opcode::LSHR).filter(|_| self.cx.use_count(value) == 1);
        let (source, from) = shifted.unwrap_or((value, 0));
        Field { source, from, width: width.min(self.size(value).bits() - from), at: 0 }
    }

    /// `value` shifted left by `at`.
    fn left_field(&mut self, value: Operand, at: u32, size: Size) -> Field {
        let masked = self.cx.sole(value, Opcode::AND).and_then(|(a, mask)| Some((a, low_mask(mask)?)));
        let extended = self.cx.pair(value, Opcode::ZEXT).map(|(a, _)| (a, self.cx.f.bits(self.type_of(a))));
        let narrow = masked
            .or(extended)
            .filter(|&(a, _)| a.vreg().is_some() && (masked.is_some() || self.cx.use_count(value) == 1));
        let (source, width) = narrow.unwrap_or((value, size.bits()));
        Field { source, from: 0, width: width.min(size.bits() - at), at }
    }

    fn extract(&mut self, d: Operand, field: Field, signed: bool) {
        let is_low = !signed && field.from + field.at + field.width <= 32;
        let size = if is_low {
            S
        } else if signed {
            self.size(d).wide()
        } else {
            D
        };
        let (source, [rotation, last]) = (self.at_size(field.source, size), field.numbers(size));
        self.define(d, if signed { Op::SBFM } else { Op::UBFM }, size, &[source, rotation, last]);
    }

    pub(super) fn shift_left(&mut self, d: Operand, a: Operand, at: u32) {
        let size = self.size(d).wide();
        match self.extension(a).filter(|(_, extend)| extend.signed && self.cx.use_count(a) == 1) {
            Some((source, extend)) => {
                self.extract(d, Field { source, from: 0, width: extend.from.bits().min(size.bits() - at), at }, true)
            }
            None => {
                let field = self.left_field(a, at, size);
                self.extract(d, field, false);
            }
        }
    }

    pub(super) fn shift(&mut self, opcode: Opcode, d: Operand, a: Operand, b: Operand) {
        let (size, bits) = (self.size(d).wide(), self.size(d).bits());
        let Some(amount) = b.number().map(|amount| amount as u32 & (bits - 1)) else {
            let is_implied =
                |&(_, mask): &(Operand, Operand)| low_mask(mask).is_some_and(|width| width >= bits.ilog2());
            let mut b = self.cx.pair(b, Opcode::AND).filter(is_implied).map_or(b, |(b, _)| b);
            if let Some((narrow @ Operand::Reg(_), _)) =
                self.cx.pair(b, Opcode::ZEXT).filter(|&(b, _)| self.type_of(b) != Type::I1)
            {
                b = self.at_size(narrow, size);
            }
            let (op, b) = match opcode {
                Opcode::SHL => (Op::LSLV, b),
                Opcode::LSHR => (Op::LSRV, b),
                Opcode::ASHR => (Op::ASRV, b),
                Opcode::ROTR => (Op::RORV, b),
                _ => (Op::RORV, self.compute(Op::SUB, size, &[ZERO, b])),
            };
            return self.op(op, size, &[d, a, b]);
        };
        match opcode {
            Opcode::SHL => self.shift_left(d, a, amount),
            Opcode::LSHR | Opcode::ASHR
                if self.cx.use_count(a) == 1
                    && let Some((source, Extend { from, signed })) = self.extension(a)
                    && amount < from.bits()
                    && (opcode == Opcode::ASHR || !signed) =>
            {
                self.extract(d, Field { source, from: amount, width: from.bits() - amount, at: 0 }, signed)
            }
            Opcode::LSHR | Opcode::ASHR => {
                let inner = self.shifted_by(a, Opcode::SHL).filter(|&(_, left)| left <= amount && self.cx.is_sole(a));
                let (source, left) = inner.unwrap_or((a, 0));
                self.extract(
                    d,
                    Field { source, from: amount - left, width: bits - amount, at: 0 },
                    opcode == Opcode::ASHR,
                );
            }
            _ => {
                let (a, right) = (self.cx.in_register(a), if opcode == Opcode::ROTR { amount } else { bits - amount });
                self.op(Op::EXTR, size, &[d, a, a, imm(right & (bits - 1))]);
            }
        }
    }

    pub(super) fn zero_extend(&mut self, d: Operand, value: Operand) {
        let width = self.cx.f.bits(self.type_of(value));
        if let Operand::Const(ty, number) = value {
            self.cx.copy(d, self.cx.f.constant(self.type_of(d), unsigned(ty, number) as i64));
        } else if self.bits(value) <= width {
            self.cx.alias(d, value);
        } else if width == 32 {
            self.define(d, Op::MOV, S, &[value]);
        } else {
            let whole = self.cx.sole(value, Opcode::TRUNC).map_or(value, |(whole, _)| whole);
            self.extract(d, self.low_field(whole, width), false);
        }
    }

    pub(super) fn sign_extend(&mut self, d: Operand, value: Operand) {
        let width = self.cx.f.bits(self.type_of(value));
        if self.cx.sole(value, Opcode::ICMP).is_some() {
            let cond = self.flags_for(value);
            self.op(Op::CSINV, self.size(d).wide(), &[d, ZERO, ZERO, cond.inverse().imm()]);
        } else if self.rules.survey.loaded_signed(self.cx.f, value).is_some() || self.bits(value) < width {
            self.cx.alias(d, value);
        } else {
            let (source, from) =
                self.shifted_by(value, Opcode::ASHR).filter(|_| self.cx.is_sole(value)).unwrap_or((value, 0));
            self.extract(d, Field { source, from, width: width - from, at: 0 }, true);
        }
    }

    pub(super) fn count_bits(&mut self, opcode: Opcode, d: Operand, mut a: Operand) {
        let size = self.size(d);
        if opcode == Opcode::POPCNT {
            let bytes = self.make(Type::F64, Op::FMOV_IN, size, &[a]);
            let counts = self.make(Type::F64, Op::CNT, B, &[bytes]);
            let sum = self.make(Type::F64, Op::ADDV, B, &[counts]);
            return self.op(Op::FMOV_OUT, size, &[d, sum]);
        }
        if opcode == Opcode::CTZ {
            a = self.compute(Op::RBIT, size, &[a]);
        }
        self.op(Op::CLZ, size, &[d, a]);
    }
}
