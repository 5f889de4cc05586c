//! The fixed-size part of an instruction.

use std::num::NonZeroU16;
use std::ops::Range;

use crate::{Block, Opcode, Region, SourcePos};

/// The front end's reason for a trap.
pub type TrapCode = NonZeroU16;

crate::named_enum! {
    /// The ordering of a memory access, as in C11.
    #[derive(Default)]
    Ordering {
        /// Not atomic.
        #[default]
        Plain = "plain",
        Relaxed = "relaxed", Acquire = "acquire", Release = "release", AcqRel = "acq_rel", SeqCst = "seq_cst",
    }
}

/// What an instruction promises or demands beyond its opcode. Selection hands them on to the target instruction
/// that makes the access.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Flags {
    /// The access may fault, or the division may trap; the code is then reported for the instruction's address. A
    /// store that faults writes nothing. No other instruction but `trap` takes one.
    pub trap: Option<TrapCode>,
    /// A promise that the address is a multiple of two to this power.
    pub align_log2: u8,
    /// The ordering of an atomic access or fence.
    pub ordering: Ordering,
    /// The access happens exactly as written: a load or store is one instruction, or is refused.
    pub volatile: bool,
    /// A promise that the operands need no check: a shift amount is below the width, a division cannot trap, a float
    /// fits its integer, a bit count's operand is not zero. If it is broken the result is undefined.
    ///
    /// On a load, a promise that the program does not change the memory while the function runs. A collector still
    /// may, and the load still stays behind the branches above it.
    pub unchecked: bool,
    /// A promise that a load cannot fault wherever its address is known, so that it may run before the branches above.
    pub dereferenceable: bool,
    /// A promise that the bytes of a load, store, copy or fill lie in this region. A volatile access with a mark is
    /// ordered only with other volatile accesses, and with those of its own bytes.
    pub region: Region,
    /// Unless it is zero, a promise about the size of a result. A loaded integer is below two to this power, read as
    /// unsigned. An `add`, `sub` or `mul` of up to 64 bits does not overflow as a signed number of this many bits, or of
    /// its type's if those are fewer; if it does, the result is undefined.
    pub value_bits: u8,
}

impl Flags {
    /// No promise and no demand.
    pub const NONE: Flags = Flags {
        trap: None,
        align_log2: 0,
        ordering: Ordering::Plain,
        volatile: false,
        unchecked: false,
        dereferenceable: false,
        region: Region::ANY,
        value_bits: 0,
    };
    /// The trap code of a load or store that, if it faults, continues up to its [`faulted`](Opcode::FAULTED).
    pub const CONTINUES: TrapCode = TrapCode::MAX;
    /// Only [`unchecked`](Self::unchecked).
    pub const UNCHECKED: Flags = Flags { unchecked: true, ..Flags::NONE };

    /// A plain access at a multiple of `bytes`, a power of two.
    #[inline]
    pub const fn aligned(bytes: u32) -> Flags {
        Flags { align_log2: bytes.trailing_zeros() as u8, ..Flags::NONE }
    }

    /// The promised alignment in bytes.
    #[inline]
    pub const fn align(self) -> u32 {
        1 << self.align_log2
    }

    /// Whether the access must not be dropped, merged or moved past another.
    #[inline]
    pub const fn is_pinned(self) -> bool {
        self.volatile || self.trap.is_some() || !matches!(self.ordering, Ordering::Plain)
    }
}

/// An instruction. Its operands lie in the function's operand pool, defs first.
#[derive(Clone, Copy, Debug)]
pub struct InstData {
    /// What it does.
    pub opcode: Opcode,
    /// What it promises or demands.
    pub flags: Flags,
    /// Where it came from.
    pub pos: SourcePos,
    pub(crate) block: Block,
    pub(crate) start: u32,
    pub(crate) len: u32,
    pub(crate) defs: u32,
}

impl InstData {
    /// The block that the instruction was last placed in.
    #[inline]
    pub fn block(&self) -> Block {
        self.block
    }

    /// How many of the operands are defs.
    #[inline]
    pub fn num_defs(&self) -> usize {
        self.defs as usize
    }

    /// How many operands there are, defs included.
    #[inline]
    pub fn num_operands(&self) -> usize {
        self.len as usize
    }

    #[inline]
    pub(crate) fn span(&self) -> Range<usize> {
        self.start as usize..self.start as usize + self.len as usize
    }

    #[inline]
    pub(crate) fn use_span(&self) -> Range<usize> {
        self.start as usize + self.defs as usize..self.span().end
    }
}

const _: () = assert!(size_of::<InstData>() == 32);
