//! Passes that drop, move and reorder single instructions, and what they share.

pub(crate) mod aliases;
mod dead_code;
mod freeze;
pub(crate) mod identities;
pub(crate) mod pressure;
mod reuse_compared;
mod schedule;
mod sink;

pub use dead_code::DeadCode;
pub use freeze::ResolveFreeze;
pub use reuse_compared::ReuseCompared;
pub use schedule::Schedule;
pub use sink::Sink;
