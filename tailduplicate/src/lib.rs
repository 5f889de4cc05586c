//! Tail duplication: replaces a jump to a block with a copy of the block.
//!
//! Two passes share one way of judging and copying a tail. [`TailDuplicate`] works in SSA form, before allocation.
//! [`DuplicateDispatch`] gives each handler of an interpreter its own dispatch jump; it waits until after allocation
//! and layout, because `n` handlers then have `n * n` edges.
#![forbid(unsafe_code)]

mod dispatch;
mod duplicate;
mod plan;
mod remap;
mod repair;
mod tail;

pub use dispatch::DuplicateDispatch;
pub use duplicate::TailDuplicate;
