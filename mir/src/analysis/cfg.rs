//! The control flow graph: distinct successors and predecessors, and the orders of a depth-first search.

use std::ops::Range;

use crate::collections::Groups;
use crate::entities::Table;
use crate::{Block, MachineFunction, Operand};

const UNREACHED: u32 = u32::MAX;

/// The edges of a function. Several branches from one block to another count as one edge.
#[derive(Debug, Default)]
pub struct Cfg {
    /// Each edge as (to, from), those of one source together.
    edges: Vec<(Block, Block)>,
    succs: Vec<Block>,
    succ_ranges: Table<Block, (u32, u32)>,
    preds: Groups<Block, Block>,
    rpo: Vec<Block>,
    rpo_index: Table<Block, u32>,
    /// The search's blocks in the order found, each with its parent's place here.
    pub(super) preorder: Vec<(Block, u32)>,
    pub(super) preorder_index: Table<Block, u32>,
    stack: Vec<(u32, Range<u32>)>,
}

impl Cfg {
    /// Reads the edges of `f`, every block of which has its terminator.
    pub fn compute(&mut self, f: &MachineFunction) {
        let blocks = f.blocks.len();
        self.edges.clear();
        self.succs.clear();
        self.succ_ranges.reset(blocks, (0, 0));
        let last_source = &mut self.rpo_index;
        last_source.reset(blocks, UNREACHED);
        for &block in &f.layout {
            let start = self.succs.len() as u32;
            let mut add = |succ: Block| {
                if std::mem::replace(&mut last_source[succ], block.as_u32()) != block.as_u32() {
                    self.succs.push(succ);
                    self.edges.push((succ, block));
                }
            };
            for operand in f.uses(f.terminator(block)) {
                match *operand {
                    Operand::Block(succ, _) => add(succ),
                    Operand::Table(table) => f.tables[table].iter().copied().for_each(&mut add),
                    _ => {}
                }
            }
            self.succ_ranges[block] = (start, self.succs.len() as u32);
        }
        self.preds.fill(blocks, self.edges.iter().copied());
        self.search(f.entry(), blocks);
    }

    /// Visits last successors first, so that reverse postorder has first successors first.
    fn search(&mut self, entry: Block, blocks: usize) {
        self.rpo.clear();
        self.preorder.clear();
        self.preorder_index.reset(blocks, UNREACHED);
        let mut next = Some((entry, 0));
        loop {
            if let Some((block, parent)) = next.take() {
                let ((start, end), index) = (self.succ_ranges[block], self.preorder.len() as u32);
                self.preorder_index[block] = index;
                self.preorder.push((block, parent));
                self.stack.push((index, start..end));
            }
            let Some((index, edges)) = self.stack.last_mut() else { break };
            let mut succs = edges.rev().map(|edge| self.succs[edge as usize]);
            next = succs.find(|&succ| self.preorder_index[succ] == UNREACHED).map(|succ| (succ, *index));
            if next.is_none() {
                self.rpo.push(self.preorder[*index as usize].0);
                self.stack.pop();
            }
        }
        self.rpo.reverse();
        self.rpo_index.reset(blocks, UNREACHED);
        for (index, &block) in self.rpo.iter().enumerate() {
            self.rpo_index[block] = index as u32;
        }
    }

    /// One more than the highest block id.
    #[inline]
    pub fn num_blocks(&self) -> usize {
        self.rpo_index.values().len()
    }

    /// The number of edges.
    #[inline]
    pub fn num_edges(&self) -> usize {
        self.succs.len()
    }

    /// A block's distinct successors, in the order that its terminator named them when the graph was made.
    #[inline]
    pub fn succs(&self, block: Block) -> &[Block] {
        &self.succs[self.edges_from(block)]
    }

    /// The dense numbers of the edges to [`succs`](Self::succs), for tables keyed by edge.
    #[inline]
    pub fn edges_from(&self, block: Block) -> Range<usize> {
        let (start, end) = self.succ_ranges[block];
        start as usize..end as usize
    }

    /// A block's distinct predecessors in layout order, unreachable ones included.
    #[inline]
    pub fn preds(&self, block: Block) -> &[Block] {
        &self.preds[block]
    }

    /// The reachable blocks in reverse postorder.
    #[inline]
    pub fn rpo(&self) -> &[Block] {
        &self.rpo
    }

    /// A block's place in [`rpo`](Self::rpo), or `u32::MAX` if it is unreachable.
    #[inline]
    pub fn rpo_index(&self, block: Block) -> u32 {
        self.rpo_index[block]
    }

    /// Whether a path leads from the entry to the block.
    #[inline]
    pub fn is_reachable(&self, block: Block) -> bool {
        self.rpo_index[block] != UNREACHED
    }

    /// Whether some reachable block can run twice.
    pub fn has_cycles(&self) -> bool {
        self.edges.iter().any(|&(to, from)| self.rpo_index[to] <= self.rpo_index[from] && self.is_reachable(from))
    }

    /// Takes the unreachable blocks out of `f` and its phis, and tells whether there were any.
    pub fn remove_unreachable(&self, f: &mut MachineFunction) -> bool {
        if self.rpo.len() == f.layout.len() {
            return false;
        }
        for &block in &self.rpo {
            if !self.preds(block).iter().all(|&pred| self.is_reachable(pred)) {
                f.retain_predecessors(block, |pred| self.is_reachable(pred));
            }
        }
        f.layout.retain(|&block| self.is_reachable(block));
        true
    }

    pub(super) fn same_edges(&self, other: &Cfg, f: &MachineFunction) -> bool {
        let sorted = |succs: &[Block]| succs.iter().copied().collect::<std::collections::BTreeSet<_>>();
        self.num_blocks() == other.num_blocks()
            && self.num_edges() == other.num_edges()
            && f.layout.iter().all(|&block| sorted(self.succs(block)) == sorted(other.succs(block)))
    }
}
