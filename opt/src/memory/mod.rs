//! Passes that remove accesses to memory.

mod aggregates;
mod alias;
mod loads;
mod promote;
mod stores;

pub use aggregates::SplitAggregates;
pub(crate) use alias::Aliasing;
use alias::Reader;
pub use loads::ForwardLoads;
pub use promote::{PromoteReferences, PromoteStack};
pub use stores::DeadStores;
