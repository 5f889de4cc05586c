//! Conversions between integer widths.

use tiedown_mir::{Opcode, Operand, Type};

use super::{Matcher, ZERO, half, imm, is_wide, signed};
use crate::isa;
use crate::registers::{HI, LO};

impl Matcher<'_, '_> {
    pub(super) fn extend(&mut self, d: Operand, value: Operand, is_signed: bool) {
        let from = self.ty(value);
        if is_wide(self.ty(d)) {
            let mut word = value;
            if from != Type::I32 {
                word = self.cx.temp(Type::I32);
                self.extend(word, value, is_signed);
            }
            return if is_signed { self.emit(isa::SXTW, &[d, word]) } else { self.combine(d, ZERO, word) };
        }
        if from == Type::I1 {
            return self.truth_as_number(d, value, if is_signed { -1 } else { 1 });
        }
        let bits = self.cx.f.bits(from) as i32;
        if is_signed && let Some(load) = self.cx.foldable_load(value) {
            return self.load(d, load, true);
        }
        if !is_signed && self.narrow.holds(value) {
            return self.cx.copy(d, value);
        }
        if let Some((Opcode::TRUNC, [word, ..])) = self.sole(value)
            && let Some((source, offset)) = self.field_of(word, bits)
        {
            return self
                .emit(if is_signed { isa::EXTRACT } else { isa::EXTRACTU }, &[d, source, imm(bits), imm(offset)]);
        }
        let opcode = [[isa::ZXTB, isa::ZXTH], [isa::SXTB, isa::SXTH]][usize::from(is_signed)][usize::from(bits == 16)];
        self.emit(opcode, &[d, value]);
    }

    /// The word and offset of the low `bits` of `value`, if that is a word shifted right by a constant.
    pub(super) fn field_of(&self, value: Operand, bits: i32) -> Option<(Operand, i32)> {
        let (Opcode::LSHR | Opcode::ASHR, [source, amount, _]) = self.local(value)? else { return None };
        let offset = signed(amount)? & 31;
        (self.ty(value) == Type::I32 && offset + bits <= 32).then_some((source, offset))
    }

    pub(super) fn truncate(&mut self, d: Operand, mut value: Operand) {
        if is_wide(self.ty(value)) {
            value = match self.cx.def(value).map(|def| self.parts(def)) {
                Some((Opcode::LSHR | Opcode::ASHR, [pair, Operand::Const(_, 32), _])) => half(pair, HI),
                _ => half(value, LO),
            };
        }
        if self.ty(d) == Type::I1 { self.emit(isa::TSTBIT, &[d, value, imm(0)]) } else { self.cx.copy(d, value) }
    }

    pub(super) fn concat(&mut self, d: Operand, low: Operand, high: Operand) {
        match self.ty(low) {
            Type::I8 => self.emit(isa::INSERT, &[d, low, high, imm(8), imm(8)]),
            Type::I16 => self.emit(isa::COMBINE_LL, &[d, high, low]),
            _ => self.combine(d, high, low),
        }
    }

    /// The word that the 64-bit `value` extends with `extension`.
    pub(super) fn extended_word(&self, value: Operand, extension: Opcode) -> Option<Operand> {
        match value {
            Operand::Const(_, bits) => {
                let fits =
                    if extension == Opcode::SEXT { i32::try_from(bits).is_ok() } else { u32::try_from(bits).is_ok() };
                fits.then(|| half(value, LO))
            }
            _ => match *self.cx.matching(value, extension)? {
                [word] if self.ty(word) == Type::I32 => Some(word),
                _ => Some(half(value, LO)),
            },
        }
    }
}
