//! Condition codes.

use tiedown_mir::{IntCond, Operand};

/// A test of the flags, numbered as in the encoding. The last two take two instructions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Cond(pub u8);

impl Cond {
    pub const O: Cond = Cond(0);
    pub const B: Cond = Cond(2);
    pub const AE: Cond = Cond(3);
    pub const E: Cond = Cond(4);
    pub const NE: Cond = Cond(5);
    pub const BE: Cond = Cond(6);
    pub const A: Cond = Cond(7);
    pub const S: Cond = Cond(8);
    pub const NS: Cond = Cond(9);
    pub const P: Cond = Cond(10);
    pub const NP: Cond = Cond(11);
    pub const L: Cond = Cond(12);
    pub const GE: Cond = Cond(13);
    pub const LE: Cond = Cond(14);
    pub const G: Cond = Cond(15);
    /// Floats that differ or are unordered.
    pub const NE_OR_P: Cond = Cond(16);
    /// Floats that are equal.
    pub const E_AND_NP: Cond = Cond(17);

    #[inline]
    pub const fn inverse(self) -> Cond {
        Cond(self.0 ^ 1)
    }

    #[inline]
    pub const fn imm(self) -> Operand {
        Operand::Imm(self.0 as i64)
    }

    /// The condition in an operand that [`imm`](Self::imm) made.
    #[inline]
    pub fn of(operand: Operand) -> Cond {
        Cond(operand.number().unwrap_or(0) as u8)
    }
}

impl From<IntCond> for Cond {
    #[inline]
    fn from(cond: IntCond) -> Cond {
        use Cond as C;
        [C::E, C::NE, C::L, C::GE, C::G, C::LE, C::B, C::AE, C::A, C::BE][cond as usize]
    }
}
