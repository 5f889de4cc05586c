//! Tiedown's target-independent passes.
//!
//! [`Scalarise`] and [`Legalise`] run in both tiers and leave only what a target can select. [`Layout`] orders the
//! blocks after allocation. The rest optimise generic MIR between scalarising and statepoint rewriting.
#![forbid(unsafe_code)]

mod aliases;
mod dead_code;
mod edges;
mod effects;
mod fold_branches;
mod hoist;
mod identities;
mod if_convert;
mod layout;
mod legalise;
mod merge;
mod parts;
mod pressure;
mod promote_stack;
mod reuse_compared;
mod scalarise;
mod schedule;
mod simplify;
mod sink;
mod split_branches;
mod steps;
mod thread;
mod uses;

pub use dead_code::DeadCode;
pub use fold_branches::FoldBranches;
pub use hoist::Hoist;
pub use if_convert::IfConvert;
pub use layout::Layout;
pub use legalise::Legalise;
pub use merge::MergeAccesses;
pub use promote_stack::PromoteStack;
pub use reuse_compared::ReuseCompared;
pub use scalarise::Scalarise;
pub use schedule::Schedule;
pub use simplify::Simplify;
pub use sink::Sink;
pub use split_branches::SplitBranches;
pub use steps::DelaySteps;
