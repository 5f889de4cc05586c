//! Tiedown's target-independent passes.
//!
//! [`Scalarise`], [`ResolveFreeze`] and [`Legalise`] run in both tiers and leave only what a target can select, and
//! [`PromoteReferences`] makes roots of private stack slots. [`Layout`] orders the blocks after allocation. The rest
//! optimise generic MIR, and ask [`tiedown_mir::effects`] what they may move, merge or drop.
#![forbid(unsafe_code)]

mod checks;
mod flow;
mod inline;
mod layout;
mod legalise;
mod loops;
mod memory;
mod merge;
mod scalar;
mod scalarise;
mod simplify;

pub use checks::RemoveChecks;
pub use flow::{FoldBranches, IfConvert, SplitBranches, ThreadJumps, UnboxPhis};
pub use inline::{Callees, Candidate, Inliner, empty_unused_functions, inline_module};
pub use layout::Layout;
pub use legalise::Legalise;
pub use loops::{DelaySteps, Hoist, PeelLoops, Preheaders, RewriteCounters, RotateLoops, UnrollLoops};
pub use memory::{DeadStores, ForwardLoads, PromoteReferences, PromoteStack, SplitAggregates};
pub use merge::MergeAccesses;
pub use scalar::{DeadCode, ResolveFreeze, ReuseCompared, Schedule, Sink};
pub use scalarise::Scalarise;
pub use simplify::Simplify;
