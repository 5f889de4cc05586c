//! The control flow graph: distinct successors and predecessors, and the orders of a depth-first search.

use std::ops::Range;

use crate::entities::Table;
use crate::{Block, FastSet, MachineFunction, Operand, refill};

const UNREACHED: u32 = u32::MAX;

/// Where one block's neighbours lie in a list.
#[derive(Clone, Copy, Debug, Default)]
struct Run {
    start: u32,
    len: u32,
}

impl Run {
    #[inline]
    fn range(self) -> Range<usize> {
        self.start as usize..self.start as usize + self.len as usize
    }
}

#[derive(Clone, Copy, Debug)]
struct Node {
    succs: Run,
    preds: Run,
    /// Its places in the two orders. Until the search, the first is the last block that was seen to branch here.
    rpo_index: u32,
    preorder_index: u32,
}

/// The edges of a function. Several branches from one block to another count as one edge.
#[derive(Debug, Default)]
pub struct Cfg {
    nodes: Table<Block, Node>,
    succs: Vec<Block>,
    /// The block that each of those edges leaves.
    sources: Vec<Block>,
    preds: Vec<Block>,
    rpo: Vec<Block>,
    /// The search's blocks in the order found, each with its parent's place here.
    pub(super) preorder: Vec<(Block, u32)>,
    has_cycles: bool,
    /// The blocks that the search is in, each with its place in the preorder and the edges that are still to follow.
    stack: Vec<(Block, u32, Run)>,
}

impl Cfg {
    /// Reads the edges of `f`, every block of which has its terminator.
    pub fn compute(&mut self, f: &MachineFunction) {
        let Cfg { nodes, succs, sources, preds, .. } = self;
        let (none, unreached) = (Run::default(), UNREACHED);
        nodes.reset(f.blocks.len(), Node { succs: none, preds: none, rpo_index: unreached, preorder_index: unreached });
        succs.clear();
        sources.clear();
        for &block in &f.layout {
            let start = succs.len() as u32;
            let mut add = |succ: Block| {
                let node = &mut nodes[succ];
                if std::mem::replace(&mut node.rpo_index, block.as_u32()) != block.as_u32() {
                    node.preds.len += 1;
                    succs.push(succ);
                    sources.push(block);
                }
            };
            for operand in f.operands(f.terminator(block)) {
                match *operand {
                    Operand::Block(succ, _) => add(succ),
                    Operand::Table(table) => f.tables[table].iter().copied().for_each(&mut add),
                    _ => {}
                }
            }
            nodes[block].succs = Run { start, len: succs.len() as u32 - start };
        }
        let mut end = 0;
        for node in nodes.values_mut() {
            end += node.preds.len;
            (node.preds.start, node.rpo_index) = (end, UNREACHED);
        }
        preds.resize(succs.len(), Block::NONE);
        for (&succ, &source) in succs.iter().zip(&*sources).rev() {
            let start = &mut nodes[succ].preds.start;
            *start -= 1;
            preds[*start as usize] = source;
        }
        self.search(f.entry());
    }

    /// Visits last successors first, so that reverse postorder has first successors first.
    fn search(&mut self, entry: Block) {
        let Cfg { nodes, succs, rpo, preorder, has_cycles, stack, .. } = self;
        rpo.clear();
        refill(preorder, 1, (entry, 0));
        (nodes[entry].preorder_index, *has_cycles) = (0, false);
        let (mut block, mut place, mut edges) = (entry, 0, nodes[entry].succs);
        loop {
            if edges.len == 0 {
                // Any place marks it as finished.
                nodes[block].rpo_index = 0;
                rpo.push(block);
                let Some(parent) = stack.pop() else { break };
                (block, place, edges) = parent;
                continue;
            }
            edges.len -= 1;
            let succ = succs[edges.range().end];
            let node = &mut nodes[succ];
            if node.preorder_index == UNREACHED {
                node.preorder_index = preorder.len() as u32;
                preorder.push((succ, place));
                stack.push((block, place, edges));
                (block, place, edges) = (succ, node.preorder_index, node.succs);
            } else {
                *has_cycles |= node.rpo_index == UNREACHED;
            }
        }
        rpo.reverse();
        for (index, &block) in rpo.iter().enumerate() {
            nodes[block].rpo_index = index as u32;
        }
    }

    /// A block's place in the search's preorder, if it is reachable.
    #[inline]
    pub(super) fn preorder_index(&self, block: Block) -> Option<u32> {
        Some(self.nodes[block].preorder_index).filter(|&index| index != UNREACHED)
    }

    /// One more than the highest block id.
    #[inline]
    pub fn num_blocks(&self) -> usize {
        self.nodes.values().len()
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

    /// Where each edge leads, by its number.
    pub(super) fn destinations(&self) -> &[Block] {
        &self.succs
    }

    /// The dense numbers of the edges to [`succs`](Self::succs), for tables keyed by edge.
    #[inline]
    pub fn edges_from(&self, block: Block) -> Range<usize> {
        self.nodes[block].succs.range()
    }

    /// A block's distinct predecessors in layout order, unreachable ones included.
    #[inline]
    pub fn preds(&self, block: Block) -> &[Block] {
        &self.preds[self.nodes[block].preds.range()]
    }

    /// The reachable blocks in reverse postorder.
    #[inline]
    pub fn rpo(&self) -> &[Block] {
        &self.rpo
    }

    /// A block's place in [`rpo`](Self::rpo), or `u32::MAX` if it is unreachable.
    #[inline]
    pub fn rpo_index(&self, block: Block) -> u32 {
        self.nodes[block].rpo_index
    }

    /// Whether a path leads from the entry to the block.
    #[inline]
    pub fn is_reachable(&self, block: Block) -> bool {
        self.rpo_index(block) != UNREACHED
    }

    /// Whether some reachable block can run twice.
    pub fn has_cycles(&self) -> bool {
        self.has_cycles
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
        let set = |succs: &[Block]| succs.iter().copied().collect::<FastSet<_>>();
        self.num_blocks() == other.num_blocks()
            && self.num_edges() == other.num_edges()
            && f.layout.iter().all(|&block| set(self.succs(block)) == set(other.succs(block)))
    }
}
