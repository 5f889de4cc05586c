//! The dominator tree.
//!
//! petgraph's algorithm hashes every block and is quadratic where many blocks branch to one. It is this one's oracle.

use super::Cfg;
use super::semi_nca::SemiNca;
use crate::Block;
use crate::entities::Table;

#[derive(Clone, Copy, Debug)]
struct Node {
    idom: Block,
    depth: u32,
    /// The node's place in `Dominators::preorder`, and the end of its subtree there.
    start: u32,
    end: u32,
}

/// Which blocks lie on every path from the entry to which. Unreachable blocks are not in the tree.
#[derive(Debug, Default)]
pub struct Dominators {
    nodes: Table<Block, Node>,
    preorder: Vec<Block>,
    solver: SemiNca,
}

impl Dominators {
    /// Builds the tree.
    pub fn compute(&mut self, cfg: &Cfg) {
        self.nodes.reset(cfg.num_blocks(), Node { idom: Block::NONE, depth: 0, start: u32::MAX, end: 0 });
        let preds = |place: usize| cfg.preds(cfg.preorder[place].0).iter().filter_map(|&pred| cfg.preorder_index(pred));
        let idoms = self.solver.solve(cfg.preorder.iter().map(|&(_, parent)| parent), preds);
        for (&(block, _), idom) in cfg.preorder.iter().zip(idoms).skip(1) {
            self.nodes[block].idom = cfg.preorder[idom].0;
        }
        self.number(cfg.rpo());
    }

    /// Lays the tree out in preorder. `end` first counts a node's descendants, and then is where its next child goes.
    fn number(&mut self, rpo: &[Block]) {
        for &block in rpo[1..].iter().rev() {
            let Node { idom, end: descendants, .. } = self.nodes[block];
            self.nodes[idom].end += descendants + 1;
        }
        crate::refill(&mut self.preorder, rpo.len(), rpo[0]);
        self.nodes[rpo[0]] = Node { idom: Block::NONE, depth: 0, start: 0, end: 1 };
        for &block in &rpo[1..] {
            let Node { idom, end: descendants, .. } = self.nodes[block];
            let Node { depth, end: start, .. } = self.nodes[idom];
            self.nodes[idom].end += descendants + 1;
            self.nodes[block] = Node { idom, depth: depth + 1, start, end: start + 1 };
            self.preorder[start as usize] = block;
        }
    }

    /// The nearest block that strictly dominates `block`.
    #[inline]
    pub fn idom(&self, block: Block) -> Option<Block> {
        Some(self.nodes[block].idom).filter(|&idom| idom != Block::NONE)
    }

    /// Whether both blocks are reachable and every path to `b` passes `a`. A block dominates itself.
    #[inline]
    pub fn dominates(&self, a: Block, b: Block) -> bool {
        let a = &self.nodes[a];
        (a.start..a.end).contains(&self.nodes[b].start)
    }

    /// How far below the entry the block is in the tree.
    #[inline]
    pub fn depth(&self, block: Block) -> u32 {
        self.nodes[block].depth
    }

    /// The nearest block that dominates both reachable blocks.
    pub fn common(&self, a: Block, b: Block) -> Block {
        let (mut higher, lower) = if self.depth(a) <= self.depth(b) { (a, b) } else { (b, a) };
        while !self.dominates(higher, lower) {
            higher = self.nodes[higher].idom;
        }
        higher
    }

    /// The reachable blocks, each followed by those that it dominates. Siblings are in reverse postorder.
    #[inline]
    pub fn preorder(&self) -> &[Block] {
        &self.preorder
    }

    /// Where the blocks that a reachable block dominates lie in [`preorder`](Self::preorder).
    #[inline]
    pub fn subtree(&self, block: Block) -> std::ops::Range<usize> {
        self.nodes[block].start as usize..self.nodes[block].end as usize
    }

    /// The blocks whose immediate dominator is `block`.
    pub fn children(&self, block: Block) -> impl Iterator<Item = Block> {
        let Node { start, end, .. } = self.nodes[block];
        let child_at = move |place: u32| (place < end).then(|| self.preorder[place as usize]);
        std::iter::successors(child_at(start.saturating_add(1)), move |&child| child_at(self.nodes[child].end))
    }
}
