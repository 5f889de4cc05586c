//! Lets petgraph's algorithms run on the control flow graph without a copy.

use petgraph::visit::{GraphBase, IntoNeighbors, Visitable};

use super::Cfg;
use crate::{Block, FastSet};

impl GraphBase for Cfg {
    type EdgeId = (Block, Block);
    type NodeId = Block;
}

impl<'a> IntoNeighbors for &'a Cfg {
    type Neighbors = std::iter::Copied<std::slice::Iter<'a, Block>>;
    fn neighbors(self, block: Block) -> Self::Neighbors {
        self.succs(block).iter().copied()
    }
}

impl Visitable for Cfg {
    type Map = FastSet<Block>;
    fn visit_map(&self) -> Self::Map {
        FastSet::default()
    }
    fn reset_map(&self, map: &mut Self::Map) {
        map.clear();
    }
}
