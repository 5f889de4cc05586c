//! What compiled code and the runtime agree on: an instance's state, and the regions of memory.
//!
//! The state is one data symbol of the compiled module. Each instance has its own copy of both, so code finds it
//! relative to itself. No register or argument carries it, and a call to another instance has nothing to switch.

use std::cell::Cell;

use tiedown::mir::Region;

use crate::instance::InstanceData;
use crate::memory::Memory;
use crate::parse::Info;
use crate::table::{Reference, Table};
use crate::value::Slot;

/// The name of the state's symbol.
pub const STATE: &str = "state";

/// The first slot of the state.
#[repr(C)]
pub struct Header {
    /// Prologues compare the stack pointer with the symbol's first word.
    pub stack_limit: usize,
    pub instance: *const InstanceData,
}

pub struct MemorySlot {
    pub base: *mut u8,
    pub memory: *const Memory,
}

pub struct TableSlot {
    /// It stays true only of a table that cannot grow.
    pub elements: *const Cell<Reference>,
    pub table: *const Table,
}

/// What a `funcref` points to.
#[derive(Clone, Copy)]
pub struct FunctionRecord {
    pub code: *const u8,
    pub type_id: TypeId,
}

/// The number that a store gives to a function type, so that equal types of two modules have equal numbers.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct TypeId(pub u32);

/// A slot of the state, by what it holds.
#[derive(Clone, Copy)]
pub enum Field {
    Header,
    Memory(u32),
    Table(u32),
    /// The value, or the address of the value if the global is both imported and mutable.
    Global(u32),
    Type(u32),
    Function(u32),
    /// Where the state ends.
    End,
}

impl Field {
    /// In bytes from the start of the state.
    pub fn offset(self, info: &Info) -> usize {
        let counts =
            [1, info.memories.len(), info.tables.len(), info.globals.len(), info.types.len(), info.functions.len()];
        let (kind, index) = match self {
            Field::Header => (0, 0),
            Field::Memory(index) => (1, index),
            Field::Table(index) => (2, index),
            Field::Global(index) => (3, index),
            Field::Type(index) => (4, index),
            Field::Function(index) => (5, index),
            Field::End => (6, 0),
        };
        size_of::<Slot>() * (counts[..kind].iter().sum::<usize>() + index as usize)
    }
}

/// An access in one region cannot change what is in another, so a store to linear memory leaves the optimiser all that
/// it knows about tables and globals. No collector runs here, which makes every region plain.
pub mod region {
    use super::Region;

    const ALL: Region = Region::ANY.child(0).plain();
    /// Whatever is set when an instance is made.
    pub const FIXED: Region = ALL.child(0).invariant();
    /// One memory may be imported under two indices, so all share a region. The same goes for tables, and for
    /// imported globals.
    pub const MEMORY: Region = ALL.child(1);
    pub const MEMORY_SIZE: Region = ALL.child(2);
    pub const ELEMENTS: Region = ALL.child(3);
    /// Where a table's elements are, and how many.
    pub const TABLE_SHAPE: Region = ALL.child(4);
    pub const IMPORTED_GLOBALS: Region = ALL.child(5);

    pub const fn own_global(index: u32) -> Region {
        ALL.child(6).child(index)
    }
}
