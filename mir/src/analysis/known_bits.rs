//! Which bits of an integer result follow from the known bits of its operands.
//!
//! These rules are all that `simplify`, the ranges of the top tier and selection know about bits. Each keeps its own
//! answers for registers, and inlines the rules, so it pays only for the part that it reads.

use crate::Opcode;

/// What is known of an integer of up to 64 bits. The bits above its width count as clear.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct KnownBits {
    /// The bits that are clear.
    pub zeros: u64,
    /// The bits that are set.
    pub ones: u64,
}

/// The lowest `count` bits.
#[inline]
pub fn lowest_bits(count: u32) -> u64 {
    !u64::MAX.checked_shl(count).unwrap_or(0)
}

impl KnownBits {
    /// Only that these bits are clear.
    #[inline]
    pub const fn clear(zeros: u64) -> KnownBits {
        KnownBits { zeros, ones: 0 }
    }

    /// Only that the unsigned number is at most `bound`.
    #[inline]
    pub fn at_most(bound: u64) -> KnownBits {
        KnownBits::clear(!lowest_bits(64 - bound.leading_zeros()))
    }

    /// The most that the unsigned number can be.
    #[inline]
    pub const fn max(self) -> u64 {
        !self.zeros
    }

    /// What is known of the result of `opcode`, which is `width` bits wide. `a` and `b` are its first operands, or a
    /// select's choices, and `amount` is the second as a number, if it is one.
    #[inline(always)]
    pub fn of_result(opcode: Opcode, width: u32, [a, b]: [KnownBits; 2], amount: Option<i64>) -> KnownBits {
        use Opcode as O;
        let (mask, amount) = (lowest_bits(width), amount.map(|amount| amount as u32 & (width - 1)));
        // Carries go only upwards, so the low bits that both operands fix are those of the exact result.
        let arithmetic = |exact: u64, bound: Option<u64>, trailing_zeros: u32| {
            let fixed = lowest_bits(((a.zeros | a.ones) & (b.zeros | b.ones)).trailing_ones());
            let high = bound.filter(|&bound| bound <= mask).map_or(0, |bound| KnownBits::at_most(bound).zeros);
            KnownBits { zeros: high | lowest_bits(trailing_zeros) | fixed & !exact, ones: fixed & exact }
        };
        let KnownBits { zeros, ones } = match (opcode, amount) {
            (O::AND, _) => KnownBits { zeros: a.zeros | b.zeros, ones: a.ones & b.ones },
            (O::OR, _) => KnownBits { zeros: a.zeros & b.zeros, ones: a.ones | b.ones },
            (O::XOR, _) => {
                KnownBits { zeros: a.zeros & b.zeros | a.ones & b.ones, ones: a.zeros & b.ones | a.ones & b.zeros }
            }
            (O::SELECT, _) => KnownBits { zeros: a.zeros & b.zeros, ones: a.ones & b.ones },
            (O::ZEXT | O::TRUNC, _) => a,
            (O::ADD, _) => arithmetic(a.ones.wrapping_add(b.ones), a.max().checked_add(b.max()), 0),
            (O::SUB, _) => arithmetic(a.ones.wrapping_sub(b.ones), None, 0),
            (O::MUL, _) => {
                let trailing_zeros = a.zeros.trailing_ones() + b.zeros.trailing_ones();
                arithmetic(a.ones.wrapping_mul(b.ones), a.max().checked_mul(b.max()), trailing_zeros)
            }
            (O::SHL, Some(amount)) => KnownBits { zeros: !(a.max() << amount), ones: a.ones << amount },
            (O::LSHR, Some(amount)) => KnownBits { zeros: !(a.max() >> amount), ones: a.ones >> amount },
            (O::LSHR | O::UDIV, _) => KnownBits::at_most(a.max()),
            (O::UREM | O::UMIN, _) => KnownBits::at_most(a.max().min(b.max())),
            (O::UMAX, _) => KnownBits::at_most(a.max() | b.max()),
            (O::CLZ | O::CTZ | O::POPCNT, _) => KnownBits::at_most(width.into()),
            _ => KnownBits::default(),
        };
        KnownBits { zeros: zeros | !mask, ones: ones & mask }
    }
}
