//! State of the embedder's that compiled code reads by itself.

use crate::{Symbol, TrapCode};

/// Where the embedder keeps a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VmField {
    /// A global or a thread-local.
    Symbol(Symbol),
    /// A field of what a pinned register points to.
    Pinned {
        /// Which of the function's pinned registers.
        register: u8,
        /// In bytes.
        offset: i32,
    },
}

/// A check before a function makes its frame, and before each `alloca`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StackLimit {
    /// Holds the lowest address that the stack may reach. It is no thread-local.
    pub field: VmField,
    /// What to trap with.
    pub code: TrapCode,
}

impl StackLimit {
    /// A frame of at most this many bytes is checked only at its start, so it may end that far past the limit.
    pub const SLACK: u32 = 256;

    /// The symbol that it reads, if any.
    pub fn symbol(&self) -> Option<&Symbol> {
        if let VmField::Symbol(symbol) = &self.field { Some(symbol) } else { None }
    }
}
