//! Integer arithmetic, with the forms that fuse two operations.

use tiedown_mir::{Opcode, Operand, Type};

use super::{Matcher, ZERO, half, halves, imm, immediate, is_wide, signed};
use crate::isa;
use crate::registers::{HI, LO};

/// `x op= shift(y, n)` for `add`, `sub`, `and`, `or` and `xor`, by width and then by `shl`, `lshr` and `ashr`.
const WITH_SHIFT: [[&[Opcode]; 3]; 2] = [
    [
        &[isa::ADD_ASLI, isa::SUB_ASLI, isa::AND_ASLI, isa::OR_ASLI, isa::XOR_ASLI],
        &[isa::ADD_LSRI, isa::SUB_LSRI, isa::AND_LSRI, isa::OR_LSRI, isa::XOR_LSRI],
        &[isa::ADD_ASRI, isa::SUB_ASRI, isa::AND_ASRI, isa::OR_ASRI],
    ],
    [
        &[isa::ADD_ASLI64, isa::SUB_ASLI64, isa::AND_ASLI64, isa::OR_ASLI64, isa::XOR_ASLI64],
        &[isa::ADD_LSRI64, isa::SUB_LSRI64, isa::AND_LSRI64, isa::OR_LSRI64, isa::XOR_LSRI64],
        &[isa::ADD_ASRI64, isa::SUB_ASRI64, isa::AND_ASRI64, isa::OR_ASRI64],
    ],
];

/// `x op= op(y, z)` for `and`, `or` and `xor`.
const WITH_LOGIC: [[Opcode; 3]; 3] = [
    [isa::AND_AND, isa::AND_OR, isa::AND_XOR],
    [isa::OR_AND, isa::OR_OR, isa::OR_XOR],
    [isa::XOR_AND, isa::XOR_OR, isa::XOR_XOR],
];

const ACCUMULATING: [Opcode; 5] = [Opcode::ADD, Opcode::SUB, Opcode::AND, Opcode::OR, Opcode::XOR];
const SHIFTS: [Opcode; 3] = [Opcode::SHL, Opcode::LSHR, Opcode::ASHR];

fn place(opcode: Opcode, among: &[Opcode]) -> Option<usize> {
    among.iter().position(|&other| other == opcode)
}

/// How many ones a number has, if they are its lowest bits.
fn low_mask_width(mask: u32) -> Option<i32> {
    (mask != 0 && mask != u32::MAX && mask & (mask + 1) == 0).then(|| mask.count_ones() as i32)
}

impl Matcher<'_, '_> {
    /// Selects `d = opcode a, b`, and tells whether it is an integer operation that the target has.
    pub(super) fn integer(&mut self, opcode: Opcode, d: Operand, a: Operand, b: Operand, unchecked: bool) -> bool {
        use Opcode as O;
        let (ty, opcode) = (self.ty(d), if opcode == O::PTR_ADD { O::ADD } else { opcode });
        let commutes = opcode.desc(&[]).traits.contains(tiedown_mir::Traits::COMMUTES);
        let (a, b) = if commutes && a.is_constant() && b.number().is_none() { (b, a) } else { (a, b) };
        let wide = is_wide(ty);
        let [word, pair] = match opcode {
            O::ADD | O::SUB | O::AND | O::OR | O::XOR => {
                let fused = self.fused(opcode, d, a, b) || commutes && self.fused(opcode, d, b, a);
                if fused
                    || if wide { self.pair_with_constant(opcode, d, a, b) } else { self.with_constant(opcode, d, a, b) }
                {
                    return true;
                }
                match opcode {
                    O::ADD => [isa::ADD, isa::ADD64],
                    O::SUB => [isa::SUB, isa::SUB64],
                    O::AND => [isa::AND, isa::AND64],
                    O::OR => [isa::OR, isa::OR64],
                    _ => [isa::XOR, isa::XOR64],
                }
            }
            O::SMIN => [isa::MIN, isa::MIN64],
            O::SMAX => [isa::MAX, isa::MAX64],
            O::UMIN => [isa::MINU, isa::MINU64],
            O::UMAX => [isa::MAXU, isa::MAXU64],
            O::UMULH if !wide => [isa::MPYU_HIGH; 2],
            O::SMULH if !wide => [isa::MPY_HIGH; 2],
            _ => {
                match opcode {
                    O::MUL => self.multiply(d, a, b),
                    O::SHL | O::LSHR | O::ASHR => self.shift(opcode, d, a, b, unchecked),
                    O::ROTL | O::ROTR => self.rotate(d, a, b, opcode == O::ROTL),
                    O::ABS => self.emit(if wide { isa::ABS64 } else { isa::ABS }, &[d, a]),
                    O::CLZ | O::CTZ | O::POPCNT => self.count(opcode, d, a),
                    O::BSWAP => self.swap_bytes(d, a),
                    _ => return false,
                }
                return true;
            }
        };
        self.emit(if wide { pair } else { word }, &[d, a, b]);
        true
    }

    /// Whether an instruction may overwrite `value` without copying it first.
    fn is_spent(&self, value: Operand) -> bool {
        let def = value.vreg().map(|vreg| self.cx.f.vregs[vreg].def);
        self.cx.use_count(value) == 1 && def.is_some_and(|def| self.cx.f[def].block() == self.cx.block())
    }

    /// Selects `d = opcode a, b` together with the instruction that makes `b`, if one does both.
    fn fused(&mut self, opcode: Opcode, d: Operand, a: Operand, b: Operand) -> bool {
        use Opcode as O;
        let Some((inner, [x, y, _])) = self.sole(b) else { return false };
        let (wide, inner) = (is_wide(self.ty(d)), if inner == O::PTR_ADD { O::ADD } else { inner });
        if wide {
            return self.fused_pairs(opcode, d, a, inner, [x, y]);
        }
        let (outer_number, number) = (if opcode == O::ADD { signed(a) } else { immediate(a) }, signed(y));
        let (in_register, spent) = (!a.is_constant(), self.is_spent(a));
        let amount = imm(number.unwrap_or(0) & 31);
        match (opcode, inner, outer_number, number) {
            (O::AND, O::LSHR | O::ASHR, Some(mask), Some(_)) => {
                let width = low_mask_width(mask as u32);
                match width.and_then(|width| Some((width, self.field_of(b, width)?))) {
                    Some((width, (source, offset))) => self.emit(isa::EXTRACTU, &[d, source, imm(width), imm(offset)]),
                    None if inner == O::LSHR && self.is_spent(x) => {
                        self.emit(isa::ANDI_LSRI, &[d, x, imm(mask), amount])
                    }
                    None => return false,
                }
            }
            (O::ADD | O::AND | O::OR, O::SHL | O::LSHR, Some(outer), Some(_)) if self.is_spent(x) => {
                let opcode = match (opcode, inner) {
                    (O::ADD, O::SHL) => isa::ADDI_ASLI,
                    (O::ADD, _) => isa::ADDI_LSRI,
                    (O::AND, O::SHL) => isa::ANDI_ASLI,
                    (O::OR, O::SHL) => isa::ORI_ASLI,
                    _ => return false,
                };
                // These take no negative number without an extender.
                if opcode != isa::ANDI_ASLI && outer < 0 {
                    return false;
                }
                self.emit(opcode, &[d, x, imm(outer), amount]);
            }
            (O::ADD, O::MUL, Some(outer @ 0..), Some(factor @ 0..64)) => {
                self.emit(isa::ADDI_MPYI_IMM, &[d, imm(outer), x, imm(factor)]);
            }
            (O::ADD, O::MUL, Some(outer @ 0..), _) => self.emit(isa::ADDI_MPYI, &[d, imm(outer), x, y]),
            (O::ADD, O::ADD, Some(outer @ -32..32), None) if !y.is_constant() && !x.is_constant() => {
                self.emit(isa::ADD_ADDI, &[d, x, y, imm(outer)]);
            }
            (O::ADD, O::SUB, Some(outer @ -32..32), None) if !x.is_constant() => {
                self.emit(isa::ADD_SUBI, &[d, x, imm(outer), y])
            }
            (_, _, Some(_), _) => return false,
            (O::ADD, O::SHL, _, Some(0..8)) => self.emit(isa::ADDASL, &[d, a, x, amount]),
            (O::ADD, O::MUL, _, Some(factor @ 0..)) => self.emit(isa::ADD_MPYI_IMM, &[d, a, x, imm(factor)]),
            (O::ADD, O::ADD, _, Some(number @ -32..32)) if in_register => {
                self.emit(isa::ADD_ADDI, &[d, a, x, imm(number)])
            }
            (O::SUB, O::ADD, _, Some(number @ -31..33)) if in_register => {
                self.emit(isa::ADD_SUBI, &[d, a, imm(-number), x])
            }
            (O::ADD, O::SUB, ..) if x.number() == Some(0) => self.emit(isa::SUB, &[d, a, y]),
            (O::AND | O::OR, O::XOR, _, Some(-1)) if self.ty(d) == Type::I32 => {
                self.emit(if opcode == O::AND { isa::ANDN } else { isa::ORN }, &[d, a, x]);
            }
            (O::OR, O::AND | O::SHL, ..) if self.insert(d, a, b) => {}
            _ if !spent => return false,
            (_, O::SHL | O::LSHR | O::ASHR, _, Some(_)) => {
                return self.with_shift(opcode, inner, [d, a, x, amount], false);
            }
            (O::ADD, O::MUL, ..) => self.emit(isa::ADD_MPYI, &[d, a, x, y]),
            (O::SUB, O::MUL, _, Some(factor @ 0..)) => self.emit(isa::SUB_MPYI_IMM, &[d, a, x, imm(factor)]),
            (O::SUB, O::MUL, ..) => self.emit(isa::SUB_MPYI, &[d, a, x, y]),
            (O::OR, O::AND, _, Some(_)) => self.emit(isa::OR_ANDI, &[d, a, x, imm(immediate(y).unwrap_or(0))]),
            (O::ADD | O::OR, O::SHL, ..) if self.cx.sole_def(b).is_some_and(|def| self.cx.f[def].flags.unchecked) => {
                self.emit(if opcode == O::ADD { isa::ADD_ASL } else { isa::OR_ASL }, &[d, a, x, y]);
            }
            _ if x.is_constant() || y.is_constant() => return false,
            (O::ADD, O::ADD, ..) => self.emit(isa::ADD_ADD, &[d, a, x, y]),
            (O::ADD, O::SUB, ..) => self.emit(isa::ADD_SUB, &[d, a, x, y]),
            (O::SUB, O::ADD, ..) => self.emit(isa::SUB_ADD, &[d, a, x, y]),
            _ => match (place(opcode, &ACCUMULATING[2..]), place(inner, &ACCUMULATING[2..])) {
                (Some(outer), Some(inner)) => self.emit(WITH_LOGIC[outer][inner], &[d, a, x, y]),
                _ => return false,
            },
        }
        true
    }

    fn with_shift(&mut self, opcode: Opcode, shift: Opcode, operands: [Operand; 4], wide: bool) -> bool {
        let places = place(shift, &SHIFTS).zip(place(opcode, &ACCUMULATING));
        let fused = places.and_then(|(shift, outer)| WITH_SHIFT[usize::from(wide)][shift].get(outer));
        fused.inspect(|&&fused| self.emit(fused, &operands)).is_some()
    }

    /// Selects `d = or kept, field` as an `insert`, if `kept` has a run of bits cleared and `field` fills just those.
    fn insert(&mut self, d: Operand, kept: Operand, field: Operand) -> bool {
        let operands = || {
            let (Opcode::AND, [whole, keep, _]) = self.sole(kept).filter(|_| self.ty(d) == Type::I32)? else {
                return None;
            };
            let hole = !signed(keep)? as u32;
            let (offset, width) =
                (hole.trailing_zeros() as i32, low_mask_width(hole.checked_shr(hole.trailing_zeros())?)?);
            let masked = |value, mask: u32| match self.sole(value)? {
                (Opcode::AND, [source, found, _]) if signed(found) == Some(mask as i32) => Some(source),
                _ => None,
            };
            let shifted = |value| match self.sole(value) {
                Some((Opcode::SHL, [source, amount, _])) if signed(amount) == Some(offset) => Some(source),
                _ => (offset == 0).then_some(value),
            };
            let source = masked(field, hole).and_then(shifted).or_else(|| masked(shifted(field)?, hole >> offset))?;
            Some([d, whole, source, imm(width), imm(offset)])
        };
        operands().inspect(|operands| self.emit(isa::INSERT, operands)).is_some()
    }

    fn fused_pairs(&mut self, opcode: Opcode, d: Operand, a: Operand, inner: Opcode, [x, y]: [Operand; 2]) -> bool {
        use Opcode as O;
        match (opcode, inner, signed(y)) {
            (O::OR | O::ADD | O::XOR, O::SHL, Some(32)) if let Some(low) = self.extended_word(a, O::ZEXT) => {
                let high = self.extended_word(x, O::ZEXT).or(self.extended_word(x, O::SEXT)).unwrap_or(half(x, LO));
                self.combine(d, high, low);
            }
            (O::AND, O::LSHR, Some(offset @ 0..64)) if let Some(mask @ 1..) = a.number() => {
                let width = mask.count_ones() as i32;
                if mask & mask.wrapping_add(1) != 0 || offset + width > 64 {
                    return false;
                }
                self.emit(isa::EXTRACTU64, &[d, x, imm(width), imm(offset)]);
            }
            _ if !self.is_spent(a) => return false,
            (_, O::SHL | O::LSHR | O::ASHR, Some(amount)) => {
                return self.with_shift(opcode, inner, [d, a, x, imm(amount & 63)], true);
            }
            (O::ADD, O::MUL, _) if let Some((is_signed, [x, y])) = self.widened(x, y) => {
                self.emit(if is_signed { isa::ADD_MPY64 } else { isa::ADD_MPYU64 }, &[d, a, x, y]);
            }
            _ => return false,
        }
        true
    }

    fn with_constant(&mut self, opcode: Opcode, d: Operand, a: Operand, b: Operand) -> bool {
        use Opcode as O;
        let is_short = |number: i32| (-512..512).contains(&number);
        match (opcode, a, b) {
            (O::ADD, _, Operand::Symbol(..)) => self.emit(isa::ADDI, &[d, a, b]),
            (O::SUB, Operand::Const(_, number), _) => self.emit(isa::SUBI, &[d, imm(number as i32), b]),
            (O::ADD, _, Operand::Const(_, number)) => self.emit(isa::ADDI, &[d, a, imm(number as i32)]),
            (O::SUB, _, Operand::Const(_, number)) => {
                self.emit(isa::ADDI, &[d, a, imm((number as i32).wrapping_neg())])
            }
            _ => match (opcode, immediate(b)) {
                (O::AND, Some(0xff)) => self.emit(isa::ZXTB, &[d, a]),
                (O::AND, Some(0xffff)) => self.emit(isa::ZXTH, &[d, a]),
                (O::AND, Some(mask)) if !is_short(mask) && mask.count_zeros() == 1 => {
                    self.emit(isa::CLRBIT, &[d, a, imm(mask.trailing_ones())]);
                }
                (O::AND, Some(mask)) if let Some(width @ 10..) = low_mask_width(mask as u32) => {
                    self.emit(isa::EXTRACTU, &[d, a, imm(width), imm(0)]);
                }
                (O::AND, Some(mask)) => self.emit(isa::ANDI, &[d, a, imm(mask)]),
                (O::OR, Some(bit)) if !is_short(bit) && bit.count_ones() == 1 => {
                    self.emit(isa::SETBIT, &[d, a, imm(bit.trailing_zeros())]);
                }
                (O::OR, Some(bits)) => self.emit(isa::ORI, &[d, a, imm(bits)]),
                (O::XOR, Some(-1)) => self.emit(isa::SUBI, &[d, imm(-1), a]),
                (O::XOR, Some(bit)) if bit.count_ones() == 1 => {
                    self.emit(isa::TOGGLEBIT, &[d, a, imm(bit.trailing_zeros())])
                }
                _ => return false,
            },
        }
        true
    }

    fn pair_with_constant(&mut self, opcode: Opcode, d: Operand, a: Operand, b: Operand) -> bool {
        match (opcode, a.number(), b.number()) {
            (Opcode::SUB, Some(0), _) => self.emit(isa::NEG64, &[d, b]),
            (Opcode::XOR, _, Some(-1)) => self.emit(isa::NOT64, &[d, a]),
            (Opcode::AND, _, Some(mask @ 1..)) if mask & mask.wrapping_add(1) == 0 => {
                self.emit(isa::EXTRACTU64, &[d, a, imm(mask.count_ones()), imm(0)]);
            }
            _ => return false,
        }
        true
    }

    /// The words that two 64-bit values both extend, and whether they do so by their signs.
    fn widened(&self, a: Operand, b: Operand) -> Option<(bool, [Operand; 2])> {
        let both = |extension| Some([self.extended_word(a, extension)?, self.extended_word(b, extension)?]);
        both(Opcode::ZEXT).map(|words| (false, words)).or_else(|| both(Opcode::SEXT).map(|words| (true, words)))
    }

    fn multiply(&mut self, d: Operand, a: Operand, b: Operand) {
        if !is_wide(self.ty(d)) {
            return match signed(b) {
                Some(factor) => self.emit(isa::MPYI_IMM, &[d, a, imm(factor)]),
                None => self.emit(isa::MPYI, &[d, a, b]),
            };
        }
        if let Some((is_signed, [a, b])) = self.widened(a, b) {
            return self.emit(if is_signed { isa::MPY64 } else { isa::MPYU64 }, &[d, a, b]);
        }
        let ([a_low, a_high], [b_low, b_high]) = (halves(a), halves(b));
        let b_low = self.cx.in_register(b_low);
        let low = self.pair(isa::MPYU64, &[a_low, b_low]);
        let mut cross = self.word(isa::MPYI, &[a_high, b_low]);
        if b_high.number() != Some(0) {
            cross = self.word(isa::ADD_MPYI, &[cross, a_low, b_high]);
        }
        let high = self.word(isa::ADD, &[cross, half(low, HI)]);
        self.combine(d, high, half(low, LO));
    }

    fn shift(&mut self, opcode: Opcode, d: Operand, value: Operand, amount: Operand, unchecked: bool) {
        use Opcode as O;
        let (wide, which) = (is_wide(self.ty(d)), place(opcode, &SHIFTS).unwrap_or(0));
        let mask = if wide { 63 } else { 31 };
        let Some(amount) = signed(amount).map(|amount| amount & mask) else {
            let mut amount =
                if wide { self.extended_word(amount, O::ZEXT).unwrap_or(half(amount, LO)) } else { amount };
            if !unchecked {
                amount = self.word(isa::ANDI, &[amount, imm(mask)]);
            }
            return match (opcode, signed(value)) {
                _ if wide => self.emit([isa::ASL64, isa::LSR64, isa::ASR64][which], &[d, value, amount]),
                (O::SHL, Some(number @ -32..32)) => self.emit(isa::ASL_OF_IMM, &[d, imm(number), amount]),
                _ => self.emit([isa::ASL, isa::LSR, isa::ASR][which], &[d, value, amount]),
            };
        };
        if opcode != O::SHL
            && let Some((O::SHL, [source, up, _])) = self.sole(value)
            && let Some(up @ 1..) = signed(up).map(|up| up & mask).filter(|&up| up <= amount)
        {
            let extract =
                [[isa::EXTRACTU, isa::EXTRACT], [isa::EXTRACTU64, isa::EXTRACT64]][usize::from(wide)][which - 1];
            return self.emit(extract, &[d, source, imm(mask + 1 - amount), imm(amount - up)]);
        }
        match (opcode, amount) {
            (O::LSHR, 32) => self.emit(isa::COMBINE_IR, &[d, imm(0), half(value, HI)]),
            (O::SHL, 32) => self.emit(isa::COMBINE_RI, &[d, half(value, LO), imm(0)]),
            _ if wide => self.emit([isa::ASLI64, isa::LSRI64, isa::ASRI64][which], &[d, value, imm(amount)]),
            (O::SHL, 16) => self.emit(isa::ASLH, &[d, value]),
            (O::ASHR, 16) => self.emit(isa::ASRH, &[d, value]),
            _ => self.emit([isa::ASLI, isa::LSRI, isa::ASRI][which], &[d, value, imm(amount)]),
        }
    }

    fn rotate(&mut self, d: Operand, value: Operand, amount: Operand, left: bool) {
        let wide = is_wide(self.ty(d));
        let mask = if wide { 63 } else { 31 };
        if let Some(amount) = signed(amount) {
            let amount = if left { amount } else { amount.wrapping_neg() } & mask;
            return self.emit(if wide { isa::ROLI64 } else { isa::ROLI }, &[d, value, imm(amount)]);
        }
        let (value, amount) = (self.cx.in_register(value), if wide { half(amount, LO) } else { amount });
        let [toward, away] = if left { [isa::ASL64, isa::LSR64] } else { [isa::LSR64, isa::ASL64] };
        let near = self.word(isa::ANDI, &[amount, imm(mask)]);
        if wide {
            let opposite = self.word(isa::SUBI, &[imm(0), amount]);
            let far = self.word(isa::ANDI, &[opposite, imm(mask)]);
            let (first, second) = (self.pair(toward, &[value, near]), self.pair(away, &[value, far]));
            self.emit(isa::OR64, &[d, first, second]);
        } else {
            let twice = self.pair(isa::COMBINE, &[value, value]);
            let shifted = self.pair(toward, &[twice, near]);
            self.cx.copy(d, half(shifted, if left { HI } else { LO }));
        }
    }

    fn count(&mut self, opcode: Opcode, d: Operand, mut value: Operand) {
        let wide = is_wide(self.ty(d));
        let opcode = match opcode {
            Opcode::CLZ => [isa::CL0, isa::CL0_64][usize::from(wide)],
            Opcode::CTZ => [isa::CT0, isa::CT0_64][usize::from(wide)],
            _ => isa::POPCOUNT,
        };
        if wide {
            let count = self.word(opcode, &[value]);
            return self.combine(d, ZERO, count);
        }
        if opcode == isa::POPCOUNT {
            value = self.pair(isa::COMBINE_IR, &[imm(0), value]);
        }
        self.emit(opcode, &[d, value]);
    }

    fn swap_bytes(&mut self, d: Operand, value: Operand) {
        match self.ty(d) {
            Type::I8 => self.cx.copy(d, value),
            Type::I16 => {
                let swapped = self.word(isa::SWIZ, &[value]);
                self.emit(isa::LSRI, &[d, swapped, imm(16)]);
            }
            Type::I64 => {
                let [high, low] = halves(value).map(|half| self.word(isa::SWIZ, &[half]));
                self.combine(d, high, low);
            }
            _ => self.emit(isa::SWIZ, &[d, value]),
        }
    }
}
