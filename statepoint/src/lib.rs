//! Polls, base pointers and statepoint rewriting for Tiedown.
//!
//! A front end gives values the type `ref` and writes ordinary calls. [`PlacePolls`] may add polls, and [`Rewrite`]
//! makes every relocation explicit.
#![forbid(unsafe_code)]

mod polls;
mod rewrite;
mod thunk;

pub use polls::{PlacePolls, PollFlag, Polls};
pub use rewrite::Rewrite;
pub use thunk::thunk;

/// The most references that a function's safepoints may have in all. Each costs about 100 bytes while compiling.
pub const MAX_ROOTS: usize = 1 << 23;
