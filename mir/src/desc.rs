//! The description of an instruction, from which verifying, printing, parsing and constraints derive.

use crate::{PReg, RegClass, RegSet, Role};

bitflags::bitflags! {
    /// What passes must know about an instruction that they do not understand.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Traits: u16 {
        /// It ends a block. Its `Block` and `Table` operands are all of the block's successors.
        const TERMINATOR = 1;
        /// It reads memory, or other state that `WRITES` changes.
        const READS = 1 << 1;
        /// It writes memory or other state, so it stays even if its results are unused.
        const WRITES = 1 << 2;
        /// It traps on some operands unless it is [`unchecked`](crate::Flags::unchecked), and is never speculated.
        const MAY_TRAP = 1 << 3;
        /// It has the operands of [`CallParts`](crate::CallParts).
        const CALL = 1 << 4;
        /// Its first two uses may be exchanged.
        const COMMUTES = 1 << 5;
        /// It changes the processor's condition flags.
        const SETS_FLAGS = 1 << 6;
        /// It reads condition flags that were set earlier in its block. Only copies may come between the two.
        const READS_FLAGS = 1 << 7;
        /// It jumps to a computed [`Label`](crate::Label); its table lists the blocks that it may reach.
        const INDIRECT = 1 << 8;
        /// It must not be duplicated.
        const UNIQUE = 1 << 9;
        /// It needs the function's frame, though no operand shows that.
        const FRAME = 1 << 10;
        /// It changes a pinned register.
        const SETS_PINNED = 1 << 11;
    }
}

/// What one operand of a target instruction must be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spec {
    /// A register of the class or of a subclass, with this role, and in this physical register if one is given.
    Reg(RegClass, Role, Option<PReg>),
    /// An [`Address`](crate::Operand::Address) with its base and index, whose registers are of the class.
    Address(RegClass),
    /// A use of the first class that may be a spill slot, or an address with registers of the second.
    RegOrAddress(RegClass, RegClass),
    /// An `Imm` in this inclusive range.
    Imm(i64, i64),
    /// An `Imm` or a constant, which the target checks.
    Constant,
    /// A successor.
    Block,
    /// A jump table.
    Table,
}

impl Spec {
    /// A plain use.
    pub const fn read(class: RegClass) -> Spec {
        Spec::Reg(class, Role::empty(), None)
    }

    /// A plain def.
    pub const fn write(class: RegClass) -> Spec {
        Spec::Reg(class, Role::DEF, None)
    }
}

/// One row of an instruction table.
#[derive(Clone, Copy, Debug)]
pub struct InstDesc {
    /// The name in the text form. Generic names are in lower case and target names in upper case.
    pub name: &'static str,
    /// What the instruction does besides defining registers.
    pub traits: Traits,
    /// The operands of a target instruction, defs first. Empty for a generic one.
    pub operands: &'static [Spec],
    /// Physical registers that it destroys, apart from its defs.
    pub clobbers: RegSet,
}
