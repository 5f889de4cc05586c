//! The control flow graph: distinct successors and predecessors, and the orders of a depth-first search.

use std::ops::Range;

use crate::entities::Table;
use crate::{Block, MachineFunction, Operand, refill};

const UNREACHED: u32 = u32::MAX;

#[derive(Clone, Copy, Debug)]
struct Node {
    /// Where its successors and its predecessors lie in their lists.
    succs: (u32, u32),
    preds: (u32, u32),
    /// Its places in the two orders. Until the search, the first is the last block that was seen to branch here.
    rpo_index: u32,
    preorder_index: u32,
}

/// The edges of a function. Several branches from one block to another count as one edge.
#[derive(Debug, Default)]
pub struct Cfg {
    nodes: Table<Block, Node>,
    succs: Vec<Block>,
    preds: Vec<Block>,
    rpo: Vec<Block>,
    /// The search's blocks in the order found, each with its parent's place here.
    pub(super) preorder: Vec<(Block, u32)>,
    has_cycles: bool,
    /// The blocks that the search is in, each with the end of its edges that are still to follow.
    stack: Vec<(Block, u32)>,
}

impl Cfg {
    /// Reads the edges of `f`, every block of which has its terminator.
    pub fn compute(&mut self, f: &MachineFunction) {
        let Cfg { nodes, succs, preds, .. } = self;
        nodes.reset(
            f.blocks.len(),
            Node { succs: (0, 0), preds: (0, 0), rpo_index: UNREACHED, preorder_index: UNREACHED },
        );
        succs.clear();
        for &block in &f.layout {
            let start = succs.len() as u32;
            for operand in f.uses(f.terminator(block)) {
                let targets = match operand {
                    Operand::Block(succ, _) => std::slice::from_ref(succ),
                    Operand::Table(table) => &f.tables[*table],
                    _ => continue,
                };
                for &succ in targets {
                    let node = &mut nodes[succ];
                    if std::mem::replace(&mut node.rpo_index, block.as_u32()) != block.as_u32() {
                        node.preds.1 += 1;
                        succs.push(succ);
                    }
                }
            }
            nodes[block].succs = (start, succs.len() as u32);
        }
        let mut end = 0;
        for block in f.blocks.keys() {
            let node = &mut nodes[block];
            (node.preds, node.rpo_index, end) = ((end, end), UNREACHED, end + node.preds.1);
        }
        refill(preds, succs.len(), Block::NONE);
        for &block in &f.layout {
            let (start, end) = nodes[block].succs;
            for &succ in &succs[start as usize..end as usize] {
                let (_, end) = &mut nodes[succ].preds;
                preds[*end as usize] = block;
                *end += 1;
            }
        }
        self.search(f.entry());
    }

    /// Visits last successors first, so that reverse postorder has first successors first.
    fn search(&mut self, entry: Block) {
        let Cfg { nodes, succs, rpo, preorder, has_cycles, stack, .. } = self;
        rpo.clear();
        refill(preorder, 1, (entry, 0));
        (nodes[entry].preorder_index, *has_cycles) = (0, false);
        let (mut block, mut edge) = (entry, nodes[entry].succs.1);
        loop {
            let Node { succs: (first, _), preorder_index: place, .. } = nodes[block];
            if edge == first {
                // Any place marks it as finished.
                nodes[block].rpo_index = 0;
                rpo.push(block);
                let Some(parent) = stack.pop() else { break };
                (block, edge) = parent;
                continue;
            }
            edge -= 1;
            let succ = succs[edge as usize];
            let node = &mut nodes[succ];
            if node.preorder_index == UNREACHED {
                node.preorder_index = preorder.len() as u32;
                preorder.push((succ, place));
                stack.push((block, edge));
                (block, edge) = (succ, node.succs.1);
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

    /// The dense numbers of the edges to [`succs`](Self::succs), for tables keyed by edge.
    #[inline]
    pub fn edges_from(&self, block: Block) -> Range<usize> {
        let (start, end) = self.nodes[block].succs;
        start as usize..end as usize
    }

    /// A block's distinct predecessors in layout order, unreachable ones included.
    #[inline]
    pub fn preds(&self, block: Block) -> &[Block] {
        let (start, end) = self.nodes[block].preds;
        &self.preds[start as usize..end as usize]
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
        let sorted = |succs: &[Block]| succs.iter().copied().collect::<std::collections::BTreeSet<_>>();
        self.num_blocks() == other.num_blocks()
            && self.num_edges() == other.num_edges()
            && f.layout.iter().all(|&block| sorted(self.succs(block)) == sorted(other.succs(block)))
    }
}
