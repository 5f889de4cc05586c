//! The function as regalloc2 reads it: flat arrays of blocks, nodes and operands over densely numbered values.

use std::ops::Range;

use regalloc2::{Block, Function, Inst, InstRange, Operand, PRegSet, RegClass, VReg};
use tiedown_mir as mir;

/// A run of instructions that allocation sees as one. Their virtual registers are its first operands, in order.
#[derive(Clone, Copy, Debug)]
pub struct Node {
    /// The start of its instructions in [`Problem::steps`].
    pub steps: u32,
    /// The start of its operands.
    pub operands: u32,
    /// An index into [`Problem::clobbers`].
    pub clobbers: u16,
    pub end: End,
}

/// Whether a node ends its block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    No,
    Branch,
    Return,
}

/// A block of the function, or one on an edge.
#[derive(Clone, Debug)]
pub struct Region {
    /// The block, or the edge's destination.
    pub block: mir::Block,
    pub is_edge: bool,
    pub cold: bool,
    pub nodes: Range<u32>,
    pub succs: Range<u32>,
    /// Its parameters, and those that it hands to its one successor, in [`Problem::lists`].
    pub params: Range<u32>,
    pub args: Range<u32>,
}

/// The roots of one statepoint.
#[derive(Clone, Debug)]
pub struct Statepoint {
    pub node: u32,
    /// Its derived pointers, in [`Problem::derived`].
    pub derived: Range<u32>,
}

/// What regalloc2 is asked to solve.
#[derive(Default)]
pub struct Problem {
    pub regions: Vec<Region>,
    /// With one more at the end, whose starts are the ends of the arrays.
    pub nodes: Vec<Node>,
    pub steps: Vec<mir::Inst>,
    pub operands: Vec<Operand>,
    pub succs: Vec<Block>,
    pub preds: mir::collections::Groups<mir::Block, Block>,
    pub lists: Vec<VReg>,
    /// The distinct sets of clobbered registers, the empty one first.
    pub clobber_sets: Vec<mir::RegSet>,
    pub clobbers: Vec<PRegSet>,
    /// For each value, whether it is a reference that some statepoint may move.
    pub is_ref: Vec<bool>,
    /// In node order.
    pub statepoints: Vec<Statepoint>,
    /// Derived pointers with their bases. One with no base does not move.
    pub derived: Vec<(VReg, Option<VReg>)>,
    /// Each bank's spill slot, in words.
    pub slot_words: [u8; 3],
}

#[inline]
pub fn span(range: &Range<u32>) -> Range<usize> {
    range.start as usize..range.end as usize
}

impl Problem {
    pub fn clear(&mut self) {
        self.regions.clear();
        self.nodes.clear();
        self.steps.clear();
        self.operands.clear();
        self.succs.clear();
        self.lists.clear();
        mir::refill(&mut self.clobber_sets, 1, mir::RegSet::EMPTY);
        self.is_ref.clear();
        self.statepoints.clear();
        self.derived.clear();
    }

    /// Derives the predecessors from the successors.
    pub fn link(&mut self) {
        let edges = self.regions.iter().enumerate().flat_map(|(from, region)| {
            self.succs[span(&region.succs)].iter().map(move |to| (mir::Block::from_u32(to.raw_u32()), Block::new(from)))
        });
        self.preds.fill(self.regions.len(), edges);
    }

    #[inline]
    pub fn steps_of(&self, node: usize) -> &[mir::Inst] {
        &self.steps[self.nodes[node].steps as usize..self.nodes[node + 1].steps as usize]
    }

    #[inline]
    pub fn operands_of(&self, node: usize) -> &[Operand] {
        &self.operands[self.nodes[node].operands as usize..self.nodes[node + 1].operands as usize]
    }
}

impl Function for Problem {
    #[inline]
    fn num_insts(&self) -> usize {
        self.nodes.len() - 1
    }

    #[inline]
    fn num_blocks(&self) -> usize {
        self.regions.len()
    }

    #[inline]
    fn entry_block(&self) -> Block {
        Block::new(0)
    }

    #[inline]
    fn block_insns(&self, block: Block) -> InstRange {
        let nodes = &self.regions[block.index()].nodes;
        InstRange::new(Inst::new(nodes.start as usize), Inst::new(nodes.end as usize))
    }

    #[inline]
    fn block_succs(&self, block: Block) -> &[Block] {
        &self.succs[span(&self.regions[block.index()].succs)]
    }

    #[inline]
    fn block_preds(&self, block: Block) -> &[Block] {
        &self.preds[mir::Block::from_u32(block.raw_u32())]
    }

    #[inline]
    fn block_params(&self, block: Block) -> &[VReg] {
        &self.lists[span(&self.regions[block.index()].params)]
    }

    #[inline]
    fn is_ret(&self, inst: Inst) -> bool {
        self.nodes[inst.index()].end == End::Return
    }

    #[inline]
    fn is_branch(&self, inst: Inst) -> bool {
        self.nodes[inst.index()].end == End::Branch
    }

    #[inline]
    fn branch_blockparams(&self, block: Block, _: Inst, _: usize) -> &[VReg] {
        &self.lists[span(&self.regions[block.index()].args)]
    }

    #[inline]
    fn inst_operands(&self, inst: Inst) -> &[Operand] {
        self.operands_of(inst.index())
    }

    #[inline]
    fn inst_clobbers(&self, inst: Inst) -> PRegSet {
        self.clobbers[usize::from(self.nodes[inst.index()].clobbers)]
    }

    #[inline]
    fn num_vregs(&self) -> usize {
        self.is_ref.len()
    }

    #[inline]
    fn spillslot_size(&self, class: RegClass) -> usize {
        self.slot_words[class as usize].into()
    }

    #[inline]
    fn is_block_cold(&self, block: Block) -> bool {
        self.regions[block.index()].cold
    }
}
