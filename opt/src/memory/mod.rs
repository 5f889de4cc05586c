//! Passes that remove accesses, across blocks and loops.

mod aggregates;
mod alias;
mod loads;
mod stores;

pub use aggregates::SplitAggregates;
pub(crate) use alias::Aliasing;
use alias::Reader;
pub use loads::ForwardLoads;
pub use stores::DeadStores;
