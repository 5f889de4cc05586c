//! Passes that change the control flow, and the tools that keep phis right meanwhile.

mod constant_phis;
mod duplicate;
pub(crate) mod edges;
mod fold_branches;
mod if_convert;
mod split_branches;
mod thread;
mod unbox;

pub(crate) use duplicate::{Duplicator, can_retarget, size_of_copy};
pub use fold_branches::FoldBranches;
pub use if_convert::IfConvert;
pub use split_branches::SplitBranches;
pub use thread::ThreadJumps;
pub use unbox::UnboxPhis;
