//! Base pointers, statepoint rewriting and stack maps for Tiedown.
//!
//! A front end gives values the type `ref` and writes ordinary calls. [`PlacePolls`] may add polls, [`Rewrite`] makes
//! every relocation explicit, and after emission [`MapBuilder`] records where the references ended up. Runtimes read
//! the compact [`StackMaps`], or the [`LlvmSection`] that is made from them.
#![forbid(unsafe_code)]

pub mod maps;
mod polls;
mod rewrite;
mod thunk;

pub use maps::{LlvmSection, MapBuilder, SectionBytes, SectionReloc, StackMaps};
pub use polls::{PlacePolls, PollFlag, Polls};
pub use rewrite::Rewrite;
pub use thunk::thunk;

/// How an undefined deopt value reads. An undefined reference is null instead, since any other bits may be an address.
pub const UNDEFINED: i64 = 0xfefe_fefe;

/// The most references that a function's safepoints may have in all. Each costs about 100 bytes while compiling.
pub const MAX_ROOTS: usize = 1 << 23;
