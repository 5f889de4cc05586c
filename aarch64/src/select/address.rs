//! Folds arithmetic into addresses.

use tiedown_mir::{Opcode, Operand, Type};

use super::{Lower, imm, number_last};
use crate::encode::access::holds_offset;
use crate::table::{Op, Size};

/// A base with an offset or with an index.
#[derive(Clone, Copy)]
pub(super) struct Address {
    pub parts: [Operand; 3],
    /// Whether the index has a sign, if only 32 bits of it count.
    pub extended: Option<bool>,
}

impl Address {
    pub fn at(base: Operand, offset: i64) -> Address {
        Address { parts: [Operand::Address { scale: 1, offset: offset as i32 }, base, Operand::None], extended: None }
    }
}

impl Lower<'_, '_> {
    /// The address of an access of `size` to `base` plus the `Imm` `offset`.
    pub(super) fn address(&mut self, mut base: Operand, offset: Operand, size: Size) -> Address {
        let mut offset = offset.number().unwrap_or(0);
        // The bound keeps a long chain from being quadratic.
        for _ in 0..4 {
            let Some((a, b)) = self.addends(base) else { break };
            match b.number().and_then(|amount| amount.checked_add(offset)) {
                Some(sum) if holds_offset(size, sum) => (base, offset) = (a, sum),
                None if offset == 0 && self.is_worth_indexing(base) => return self.indexed(a, b, size),
                _ => break,
            }
        }
        match base {
            Operand::Stack(_, within) if (offset + i64::from(within)).abs() < 1 << 24 => {
                return Address::at(base, offset);
            }
            // Every access to the symbol can then share one register.
            Operand::Symbol(symbol, within) if holds_offset(size, offset + i64::from(within)) => {
                (base, offset) = (Operand::Symbol(symbol, 0), offset + i64::from(within));
            }
            _ => {}
        }
        let (base, low) = (self.cx.in_register(base), offset & 0xFFF);
        if holds_offset(size, offset) {
            Address::at(base, offset)
        } else if (0x1_0000..1 << 24).contains(&offset) && holds_offset(size, low) {
            Address::at(self.make(self.type_of(base), Op::ADD_RI, Size::D, &[base, imm(offset - low)]), low)
        } else {
            self.indexed(base, Operand::Const(Type::I64, offset), size)
        }
    }

    /// The operands of the addition that defines `sum`, with a number second, if an access may read them instead.
    #[inline]
    fn addends(&self, sum: Operand) -> Option<(Operand, Operand)> {
        let (a, b) = self.cx.pair(sum, Opcode::PTR_ADD).or_else(|| {
            let (a, b) = self.cx.pair(sum, Opcode::ADD)?;
            Some(number_last(a, b))
        })?;
        // Reading a loop variable in place of its next value would keep both alive.
        (!self.cx.steps(a, sum)).then_some((a, b))
    }

    /// Two registers in place of one pay only if the sum is then never made.
    fn is_worth_indexing(&self, sum: Operand) -> bool {
        let (survey, usage) = (&self.rules.survey, self.rules.survey.usage(sum));
        !usage.is_displaced && (self.cx.is_sole(sum) || !(usage.escapes || survey.is_invariant(self.cx, sum)))
    }

    fn indexed(&mut self, base: Operand, mut index: Operand, size: Size) -> Address {
        let (mut scale, mut extended) = (1, None);
        if let Some((scaled, _)) = self.scaled(index).filter(|&(_, amount)| amount == size as u32) {
            (index, scale) = (scaled, size.bytes() as u8);
        }
        if let Some((narrow, extend)) = self.extension(index).filter(|(_, extend)| extend.from == Size::S) {
            (index, extended) = (self.widened(narrow), Some(extend.signed));
        }
        let (base, index) = (self.cx.in_register(base), self.cx.in_register(index));
        Address { parts: [Operand::Address { scale, offset: 0 }, base, index], extended }
    }

    /// `pointer` plus the `Imm` `offset` in one register.
    pub(super) fn whole_address(&mut self, pointer: Operand, offset: Operand) -> Operand {
        let pointer = self.cx.in_register(pointer);
        let Some(offset) = offset.number().filter(|&offset| offset != 0) else { return pointer };
        let sum = self.cx.temp(self.type_of(pointer));
        self.add(sum, pointer, Operand::Const(Type::I64, offset));
        sum
    }
}
