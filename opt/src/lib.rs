//! Tiedown's target-independent passes.
//!
//! [`Scalarise`], [`ResolveFreeze`] and [`Legalise`] run in both tiers and leave only what a target can select, and
//! [`PromoteReferences`] makes roots of private stack slots. [`Layout`] orders the blocks after allocation. The rest
//! optimise generic MIR, and ask [`tiedown_mir::effects`] what they may move, merge or drop.
#![forbid(unsafe_code)]

mod aliases;
mod checks;
mod dead_code;
mod edges;
mod flow;
mod fold_branches;
mod freeze;
mod hoist;
mod identities;
mod if_convert;
mod inline;
mod layout;
mod legalise;
mod loops;
mod memory;
mod merge;
mod parts;
mod pressure;
mod promote;
mod reuse_compared;
mod scalarise;
mod schedule;
mod simplify;
mod sink;
mod split_branches;
mod steps;
mod thread;

pub use checks::RemoveChecks;
pub use dead_code::DeadCode;
pub use flow::{ThreadJumps, UnboxPhis};
pub use fold_branches::FoldBranches;
pub use freeze::ResolveFreeze;
pub use hoist::Hoist;
pub use if_convert::IfConvert;
pub use inline::{Callees, Candidate, Inliner, empty_unused_functions, inline_module};
pub use layout::Layout;
pub use legalise::Legalise;
pub use loops::{PeelLoops, Preheaders, RewriteCounters, RotateLoops, UnrollLoops};
pub use memory::{DeadStores, ForwardLoads, SplitAggregates};
pub use merge::MergeAccesses;
pub use promote::{PromoteReferences, PromoteStack};
pub use reuse_compared::ReuseCompared;
pub use scalarise::Scalarise;
pub use schedule::Schedule;
pub use simplify::Simplify;
pub use sink::Sink;
pub use split_branches::SplitBranches;
pub use steps::DelaySteps;
