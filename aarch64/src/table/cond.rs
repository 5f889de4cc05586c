//! The operands that name a condition, a shift or an extension.

use tiedown_mir::{IntCond, Operand};

use super::Size;

/// A condition on the flags, as it is encoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Cond(pub u8);

impl Cond {
    pub const EQ: Cond = Cond(0);
    pub const NE: Cond = Cond(1);
    pub const HS: Cond = Cond(2);
    pub const LO: Cond = Cond(3);
    pub const MI: Cond = Cond(4);
    pub const PL: Cond = Cond(5);
    pub const VS: Cond = Cond(6);
    pub const VC: Cond = Cond(7);
    pub const HI: Cond = Cond(8);
    pub const LS: Cond = Cond(9);
    pub const GE: Cond = Cond(10);
    pub const LT: Cond = Cond(11);
    pub const GT: Cond = Cond(12);
    pub const LE: Cond = Cond(13);

    #[inline]
    pub const fn inverse(self) -> Cond {
        Cond(self.0 ^ 1)
    }

    #[inline]
    pub const fn inverse_if(self, inverted: bool) -> Cond {
        Cond(self.0 ^ inverted as u8)
    }

    #[inline]
    pub const fn imm(self) -> Operand {
        Operand::Imm(self.0 as i64)
    }

    /// The condition that says the same of integers if the number that they are compared with takes this step.
    pub const fn with_neighbour(self) -> Option<(Cond, i64)> {
        Some(match self {
            Cond::LT => (Cond::LE, -1),
            Cond::GE => (Cond::GT, -1),
            Cond::LO => (Cond::LS, -1),
            Cond::HS => (Cond::HI, -1),
            Cond::LE => (Cond::LT, 1),
            Cond::GT => (Cond::GE, 1),
            Cond::LS => (Cond::LO, 1),
            Cond::HI => (Cond::HS, 1),
            _ => return None,
        })
    }

    /// Flags under which it holds, as a conditional comparison takes them.
    pub const fn satisfying(self) -> Operand {
        const N: i64 = 8;
        const Z: i64 = 4;
        const C: i64 = 2;
        const V: i64 = 1;
        Operand::Imm([Z, 0, C, 0, N, 0, V, 0, C, 0, 0, N, 0, Z][self.0 as usize])
    }
}

impl From<IntCond> for Cond {
    #[inline]
    fn from(cond: IntCond) -> Cond {
        use Cond as C;
        [C::EQ, C::NE, C::LT, C::GE, C::GT, C::LE, C::LO, C::HS, C::HI, C::LS][cond as usize]
    }
}

/// How an instruction shifts its last register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Shift {
    Lsl,
    Lsr,
    Asr,
    Ror,
}

impl Shift {
    #[inline]
    pub const fn imm(self) -> Operand {
        Operand::Imm(self as i64)
    }
}

/// How an instruction extends the low part of a register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Extend {
    pub from: Size,
    pub signed: bool,
}

impl Extend {
    /// The whole register.
    pub const NONE: Extend = Extend { from: Size::D, signed: false };

    #[inline]
    pub const fn bits(self) -> u32 {
        self.from as u32 | (self.signed as u32) << 2
    }

    #[inline]
    pub const fn imm(self) -> Operand {
        Operand::Imm(self.bits() as i64)
    }
}
