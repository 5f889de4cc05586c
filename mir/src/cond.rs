//! The conditions of comparisons, and the operations of atomic updates.

use std::cmp::Ordering;

crate::named_enum! {
    /// A relation between two integers or pointers: `s` is signed and `u` unsigned.
    IntCond { Eq = "eq", Ne = "ne", Slt = "slt", Sge = "sge", Sgt = "sgt", Sle = "sle",
              Ult = "ult", Uge = "uge", Ugt = "ugt", Ule = "ule", }
}

impl IntCond {
    /// The condition that holds exactly when this one does not.
    #[inline]
    pub const fn inverse(self) -> Self {
        Self::ALL[self as usize ^ 1]
    }

    /// The condition that gives the same answer with the operands exchanged.
    #[inline]
    pub const fn swapped(self) -> Self {
        use IntCond::*;
        [Eq, Ne, Sgt, Sle, Slt, Sge, Ugt, Ule, Ult, Uge][self as usize]
    }

    /// Whether the operands are read as signed.
    #[inline]
    pub const fn is_signed(self) -> bool {
        matches!(self, Self::Slt | Self::Sge | Self::Sgt | Self::Sle)
    }

    /// Whether the condition holds for operands in this order, compared with its own signedness.
    pub const fn holds(self, order: Ordering) -> bool {
        match self {
            Self::Eq => order.is_eq(),
            Self::Ne => order.is_ne(),
            Self::Slt | Self::Ult => order.is_lt(),
            Self::Sge | Self::Uge => order.is_ge(),
            Self::Sgt | Self::Ugt => order.is_gt(),
            Self::Sle | Self::Ule => order.is_le(),
        }
    }
}

crate::named_enum! {
    /// A relation between two floats. With a NaN operand the `o` forms are false and the `u` forms true.
    FloatCond { Oeq = "oeq", Ogt = "ogt", Oge = "oge", Olt = "olt", Ole = "ole", One = "one", Ord = "ord",
                Uno = "uno", Ueq = "ueq", Ugt = "ugt", Uge = "uge", Ult = "ult", Ule = "ule", Une = "une", }
}

impl FloatCond {
    const EQUAL: u8 = 1;
    const GREATER: u8 = 2;
    const LESS: u8 = 4;
    const UNORDERED: u8 = 8;

    /// The outcomes for which the condition holds. The variants are declared in this order.
    const fn outcomes(self) -> u8 {
        self as u8 + 1
    }

    /// The condition that holds exactly when this one does not.
    pub const fn inverse(self) -> Self {
        Self::ALL[(self.outcomes() ^ 15) as usize - 1]
    }

    /// The condition that gives the same answer with the operands exchanged.
    pub const fn swapped(self) -> Self {
        let set = self.outcomes();
        let kept = set & (Self::EQUAL | Self::UNORDERED);
        Self::ALL[(kept | (set & Self::GREATER) << 1 | (set & Self::LESS) >> 1) as usize - 1]
    }

    /// Whether the condition holds for operands in this order, where `None` is unordered.
    pub const fn holds(self, order: Option<Ordering>) -> bool {
        let outcome = match order {
            Some(Ordering::Equal) => Self::EQUAL,
            Some(Ordering::Greater) => Self::GREATER,
            Some(Ordering::Less) => Self::LESS,
            None => Self::UNORDERED,
        };
        self.outcomes() & outcome != 0
    }
}

crate::named_enum! {
    /// What an atomic read-modify-write stores, given the old value and its operand.
    RmwOp { Xchg = "xchg", Add = "add", Sub = "sub", And = "and", Nand = "nand", Or = "or", Xor = "xor",
            Smin = "smin", Smax = "smax", Umin = "umin", Umax = "umax", }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ORDERS: [Ordering; 3] = [Ordering::Less, Ordering::Equal, Ordering::Greater];

    #[test]
    fn inverse_and_swapped_agree_with_holds() {
        for &cond in IntCond::ALL {
            for order in ORDERS {
                assert_eq!(cond.inverse().holds(order), !cond.holds(order));
                assert_eq!(cond.swapped().holds(order.reverse()), cond.holds(order));
            }
            assert_eq!(cond.swapped().is_signed(), cond.is_signed());
        }
        for &cond in FloatCond::ALL {
            for order in ORDERS.map(Some).into_iter().chain([None]) {
                assert_eq!(cond.inverse().holds(order), !cond.holds(order));
                assert_eq!(cond.swapped().holds(order.map(Ordering::reverse)), cond.holds(order));
            }
        }
    }
}
