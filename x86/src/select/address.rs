//! Folds arithmetic into addresses, and loads into their users. Nothing here emits more than a copy.

use tiedown_mir::{Inst, Opcode, Operand, Reach, Type};

use super::{Lower, immediate, number_last};
use crate::emit::NEAR_OFFSETS;
use crate::table::Width;

/// A loop that carries more floats than this needs the rest of the 16 registers for its temporaries.
const MOST_CARRIED: u32 = 12;

/// `base + index * scale + offset`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Address {
    pub base: Operand,
    pub index: Operand,
    pub scale: u8,
    pub offset: i32,
}

/// An operand that may be in memory.
#[derive(Clone, Copy, Debug)]
pub(super) enum Source {
    Value(Operand),
    Memory(Address),
}

impl Address {
    #[inline]
    pub const fn at(base: Operand) -> Address {
        Address { base, index: Operand::None, scale: 1, offset: 0 }
    }

    #[inline]
    pub fn operands(self) -> [Operand; 3] {
        [Operand::Address { scale: self.scale, offset: self.offset }, self.base, self.index]
    }

    /// Adds `amount` times `scale` to the offset, if it is a number and the sum fits.
    #[inline]
    fn displace(&mut self, amount: Operand, scale: u8) -> bool {
        let sum =
            immediate(amount).and_then(|amount| i32::try_from(amount * i64::from(scale) + i64::from(self.offset)).ok());
        sum.map(|sum| self.offset = sum).is_some()
    }
}

/// How far a pattern may reach.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Folding {
    /// An access computes an address for nothing, so it takes what other instructions need too.
    Access,
    /// A `lea` is worth it only where it saves instructions.
    Sum,
}

impl Lower<'_, '_> {
    /// The load that `value` comes from, if an operand of this width may read its memory instead.
    #[inline]
    pub(super) fn foldable(&self, value: Operand, width: Width) -> Option<Inst> {
        let is_whole = || self.width(value) == width && !self.type_of(value).is_vector();
        let trapping = || self.cx.foldable_trapping_load(value).filter(|_| is_whole());
        self.cx.foldable_load(value).filter(|_| self.width(value) >= width).or_else(trapping)
    }

    /// The low `width` of `value`, from memory where that saves an instruction. The current instruction must be the
    /// only way to `value`.
    #[inline]
    pub(super) fn source(&mut self, value: Operand, width: Width) -> Source {
        match (value, self.foldable(value, width)) {
            (_, Some(load)) => {
                let [pointer, offset, _] = self.uses(load);
                Source::Memory(self.address(pointer, offset))
            }
            // A loop with registers to spare leaves the constant to allocation, which keeps it in one.
            (Operand::Const(Type::F32 | Type::F64, _), _)
                if self.rules.survey.carried_floats(self.cx.block()).is_none_or(|count| count > MOST_CARRIED) =>
            {
                Source::Memory(Address::at(value))
            }
            _ => Source::Value(value),
        }
    }

    /// The address of an access to `pointer` plus the `Imm` `offset`.
    pub(super) fn address(&mut self, pointer: Operand, offset: Operand) -> Address {
        let mut address = Address { offset: offset.number().unwrap_or(0) as i32, ..Address::at(pointer) };
        self.fold_base(&mut address, Folding::Access);
        address.index = self.compressed_index(address.index);
        self.settle(address)
    }

    /// The operands of the addition that defines `value`, with a number second.
    #[inline]
    fn addends(&self, value: Operand) -> Option<(Operand, Operand)> {
        let opcode = self.cx.f.opcode(self.cx.f.vregs[value.vreg()?].def);
        let (a, b) = self.matching(value, Some(opcode).filter(|&op| op == Opcode::ADD || op == Opcode::PTR_ADD)?)?;
        Some(if opcode == Opcode::ADD { number_last(a, b) } else { (a, b) })
    }

    /// Whether to compute the `sum` of `a` and `b` within an address.
    fn absorbs(&self, sum: Operand, a: Operand, b: Operand, folding: Folding) -> bool {
        if self.is_sole(sum) {
            return true;
        }
        // Reading a loop variable in place of its next value would keep both alive.
        if folding == Folding::Sum || self.steps(a, sum) {
            return false;
        }
        // Two registers in place of one pay only if the sum is then never made.
        let one_register = b.number().is_some() || matches!(a, Operand::Stack(..));
        one_register || !(self.rules.survey.usage(sum).escapes || self.is_invariant(sum))
    }

    pub(super) fn fold_base(&self, address: &mut Address, folding: Folding) {
        // Chains are short once constants are folded, and the bound keeps a long one from being quadratic.
        for _ in 0..4 {
            let Some((a, b)) = self.addends(address.base) else { return };
            if !self.absorbs(address.base, a, b, folding) {
                return;
            }
            if !address.displace(b, 1) {
                if address.index != Operand::None {
                    return;
                }
                address.index = b;
                self.fold_index(address, folding);
            }
            address.base = a;
        }
    }

    pub(super) fn fold_index(&self, address: &mut Address, folding: Folding) {
        for _ in 0..3 {
            let index = address.index;
            if let Some((a, b)) = self.addends(index)
                && self.absorbs(index, a, b, folding)
                && address.displace(b, address.scale)
            {
                address.index = a;
            } else if let Some((a, scale)) = self.scaled(index).filter(|&(_, scale)| scale * address.scale <= 8)
                && (folding == Folding::Access || self.cx.use_count(index) <= 2)
            {
                (address.index, address.scale) = (a, scale * address.scale);
            } else {
                return;
            }
        }
    }

    /// `value` as another times 2, 4 or 8.
    #[inline]
    pub(super) fn scaled(&self, value: Operand) -> Option<(Operand, u8)> {
        if let Some((a, Operand::Const(_, amount @ 1..=3))) = self.matching(value, Opcode::SHL) {
            return Some((a, 1 << amount));
        }
        let Some((a, Operand::Const(_, scale @ (2 | 4 | 8)))) = self.matching(value, Opcode::MUL) else { return None };
        Some((a, scale as u8))
    }

    /// Makes the base something that an instruction can name.
    pub(super) fn settle(&mut self, mut address: Address) -> Address {
        let Address { base, offset, .. } = address;
        let near = |within: i32| NEAR_OFFSETS.contains(&(i64::from(within) + i64::from(offset)));
        address.base = match base {
            Operand::Reg(_) | Operand::None => return address,
            Operand::Stack(_, within) if near(within) => return address,
            Operand::Symbol(symbol, within)
                if symbol.reach() == Reach::Near && address.index == Operand::None && near(within) =>
            {
                return address;
            }
            // Every access to the symbol can then share one register.
            Operand::Symbol(symbol, within) if address.displace(Operand::Imm(within.into()), 1) => {
                self.cx.in_register(Operand::Symbol(symbol, 0))
            }
            base if address.displace(base, 1) => Operand::None,
            base => self.cx.in_register(base),
        };
        if address.base == Operand::None && address.scale == 1 && address.index.vreg().is_some() {
            (address.base, address.index) = (address.index, Operand::None);
        }
        address
    }
}
