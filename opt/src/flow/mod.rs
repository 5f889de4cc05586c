//! Changes to the control flow that copy code.

mod duplicate;
mod thread;
mod unbox;

pub(crate) use duplicate::{Duplicator, can_retarget, size_of_copy};
pub use thread::ThreadJumps;
pub use unbox::UnboxPhis;
