//! Stack maps: where each safepoint of a function keeps its references and deopt values.
//!
//! A function's table is one string of bytes, read in place. Numbers are LEB128, and signed ones are zigzag-coded.
//! Registers have their DWARF numbers.
//!
//! ```text
//! table     = version:u8 shape:u8 widths:u8 frame registers [id] [symbols] count row* records
//! frame     = cfa-register cfa-offset [size] [spill-register spill-offset]
//! registers = count register:u8* offset*
//! row       = return-offset roots-cell extras-cell
//! roots     = (skipped-groups << 7 | bits)* [256 (skipped-groups << 7 | bits)*] (0 | 128 (length base derived*)* 0)
//! extras    = (deopt-count << 1 | has-flags) [flags:u8 [id] [pad] [length slot*]] value* [count caller*]
//! caller    = id count value*
//! slot      = object-register object-offset offset-in-object
//! ```
//!
//! The registers are those that the frame saves or that hold roots. Each is saved one word below the one before, unless
//! its top bit is set; then it has an offset, which is zero if it is not saved.
//!
//! Rows have fixed widths and are in the order of their return offsets. A cell is zero or one more than the offset of a
//! record, and safepoints share equal records. A roots cell is doubled, and if it is odd it is itself a bitmap.
//!
//! A root is a *place number*: first the registers, then the words of the spill area. The bases that have no derived
//! pointer are a bitmap in groups of seven, and the compressed ones a second bitmap. A *slot* is a root that lives in a stack object.
//!
//! A *caller* is an inlined call that the safepoint lies in, innermost first. From version 3 on, all extras end with
//! theirs.
//!
//! A table has the lowest version that can say what it holds: 1, or 2 with slots, 3 with callers, and 4 with compressed
//! references.

mod build;
mod bytes;
mod llvm;
mod read;
mod validate;

pub use build::MapBuilder;
pub(crate) use build::mapped_call;
pub use llvm::{LlvmSection, SectionBytes, SectionReloc};
pub use read::{DeoptValues, Derived, FrameLayout, Roots, StackMap, Table};
use tiedown_mir::{Result, Symbol, Type};

const VERSION: u8 = 1;
const VERSION_WITH_SLOTS: u8 = 2;
const VERSION_WITH_CALLERS: u8 = 3;
const VERSION_WITH_COMPRESSED: u8 = 4;
/// Places in one byte of a bitmap.
const GROUP: u32 = 7;
/// In place of a group: derived pointers follow.
const DERIVED_FOLLOW: u32 = 1 << GROUP;
/// In place of a group: the bitmap of compressed roots follows.
const COMPRESSED_FOLLOW: u32 = 2 << GROUP;
/// In a register's byte: it has an offset of its own.
const HAS_OFFSET: u8 = 128;
/// A symbol's handle, then its address.
const SYMBOL_BYTES: usize = 12;

/// The bits of a table's second byte.
mod shape {
    pub const WIDE: u8 = 1;
    pub const REFERENCES: u8 = 2;
    /// The spill area does not start at the CFA's register.
    pub const SPILLS: u8 = 4;
    pub const ID: u8 = 8;
    pub const SYMBOLS: u8 = 16;
    pub const SIZE: u8 = 32;
    pub const DYNAMIC: u8 = 64;
    pub const STATEPOINTS: u8 = 128;
}

/// The bits of a safepoint's flags. The convention is in the top two.
mod flag {
    pub const TRANSITION: u8 = 1;
    pub const LIVE_IN: u8 = 2;
    pub const ID: u8 = 4;
    pub const PAD: u8 = 8;
    pub const LEAF: u8 = 16;
    pub const SLOTS: u8 = 32;
    pub const CONV_SHIFT: u8 = 6;
}

/// A deopt value's first byte has its scalar in the low four bits, then one of these, then whether lanes follow.
mod kind {
    pub const REGISTER: u8 = 0;
    pub const SPILL: u8 = 1;
    pub const ADDRESS: u8 = 2;
    pub const CONSTANT: u8 = 3;
    pub const SYMBOL: u8 = 4;
    pub const CODE: u8 = 5;
    pub const VECTOR: u8 = 128;
}

/// How an undefined deopt value reads. An undefined reference is null instead, since any other bits may be an address.
pub const UNDEFINED: i64 = 0xfefe_fefe;

/// A register, by its DWARF number.
pub type Register = u16;

/// A register's value plus an offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    /// The register, as it was at the call.
    pub register: Register,
    /// In bytes.
    pub offset: i32,
}

/// Where a value is stored during a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    /// In a register. A value of two words is in this register and the next.
    Register(Register),
    /// In the frame, at this address.
    Memory(Address),
}

/// How to find a deopt value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Location {
    /// It is stored here. Bits beyond its type's are undefined.
    Stored(Place),
    /// It is this address in the frame.
    Address(Address),
    /// It has these bits, as [`Type::wrap`] writes them.
    Constant(i64),
    /// It is a symbol's address plus an offset.
    Symbol {
        /// The symbol.
        symbol: Symbol,
        /// The symbol's address, or zero before [`StackMaps::link`].
        address: u64,
        /// In bytes.
        offset: i32,
    },
    /// It is the address at this offset in the function.
    Code(u32),
}

/// One value of a deopt state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeoptValue {
    /// Its type.
    pub ty: Type,
    /// How to find it.
    pub location: Location,
}

/// A function's stack maps and frame layout. A function that makes no call has none, which takes no memory.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct StackMaps(Box<[u8]>);

impl StackMaps {
    /// The table, ready for look-ups, unless the function makes no call.
    #[inline]
    pub fn table(&self) -> Option<Table<'_>> {
        Table::parse(&self.0)
    }

    /// The map of the call that returns to this offset in the function. Leaf calls have none, unless they are invokes.
    #[inline]
    pub fn find(&self, return_offset: u32) -> Option<StackMap<'_>> {
        self.table()?.find(return_offset)
    }

    /// The serialised form, which starts with its version and is the same on every host.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// Reads what [`as_bytes`](Self::as_bytes) gave. This checks the version and the whole structure, but cannot
    /// know whether the maps are those of the code that they are used with.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        validate::validate(bytes).map(|()| StackMaps(bytes.into()))
    }

    /// Whether a root or a deopt value is a compressed reference.
    pub(crate) fn has_compressed(&self) -> bool {
        self.0.first() == Some(&VERSION_WITH_COMPRESSED)
    }

    /// Replaces the symbols that are deopt values.
    #[cfg(feature = "serde")]
    pub(crate) fn rename(&mut self, mut new: impl FnMut(Symbol) -> Result<Symbol>) -> Result<()> {
        let Some(symbols) = self.table().map(|table| table.symbol_bytes()) else { return Ok(()) };
        for entry in self.0[symbols].chunks_exact_mut(SYMBOL_BYTES) {
            let symbol = new(read::symbol(entry).0)?;
            entry[..4].copy_from_slice(&build::handle(symbol));
        }
        Ok(())
    }

    /// Fills in the addresses of the symbols that are deopt values.
    pub fn link(&mut self, mut address_of: impl FnMut(Symbol) -> Result<u64>) -> Result<()> {
        let Some(symbols) = self.table().map(|table| table.symbol_bytes()) else { return Ok(()) };
        for entry in self.0[symbols].chunks_exact_mut(SYMBOL_BYTES) {
            let address = address_of(read::symbol(entry).0)?;
            entry[4..].copy_from_slice(&address.to_le_bytes());
        }
        Ok(())
    }
}
