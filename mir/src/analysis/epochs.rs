//! Tells whether a safepoint lies between two places.
//!
//! This is minimal SSA form for [`Regions::ADDRESSES`](crate::effects::Regions::ADDRESSES). An *epoch* starts at the
//! entry, after each safepoint, and wherever different epochs meet. If one place dominates another, they have the same
//! epoch exactly when objects cannot have moved since the first was last passed.

use super::{Cfg, Merges, Node};
use crate::entities::{EntityRef, Table};
use crate::{Block, Inst, MachineFunction};

/// A stretch of a function in which no object moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Epoch(Node);

impl Epoch {
    /// That of unreachable code, and of an instruction that was made since and not [placed](Epochs::place).
    pub const NONE: Epoch = Epoch(Node::ROOT);
}

/// The epoch of each place in the reachable blocks. It stays true while no edge or safepoint is added.
#[derive(Debug, Default)]
pub struct Epochs {
    /// Each block's nodes on entry and on exit. Those between them are its safepoints.
    ends: Table<Block, (Node, Node)>,
    /// The node that each instruction starts in.
    insts: Table<Inst, Node>,
    merges: Merges,
}

impl Epochs {
    /// Finds the epochs.
    pub fn compute(&mut self, f: &MachineFunction, cfg: &Cfg) {
        self.ends.reset(f.blocks.len(), (Node::ROOT, Node::ROOT));
        self.insts.reset(f.num_insts(), Node::ROOT);
        let mut last = 0;
        for &block in cfg.rpo() {
            last += 1;
            let entry = Node::new(last);
            for &inst in f.insts(block) {
                self.insts[inst] = Node::new(last);
                last += usize::from(f.is_safepoint(inst));
            }
            self.ends[block] = (entry, Node::new(last));
        }
        let ends = &self.ends;
        let edges_to = |&block: &Block| cfg.preds(block).iter().map(move |&pred| (ends[block].0, ends[pred].1));
        self.merges.solve(last + 1, cfg.rpo().iter().flat_map(edges_to).filter(|&(_, from)| from != Node::ROOT));
    }

    /// The epoch in which a block starts.
    #[inline]
    pub fn on_entry(&self, block: Block) -> Epoch {
        Epoch(self.merges.leader(self.ends[block].0))
    }

    /// The epoch on the edges out of a block.
    #[inline]
    pub fn on_exit(&self, block: Block) -> Epoch {
        Epoch(self.merges.leader(self.ends[block].1))
    }

    /// The epoch in which an instruction reads its operands.
    #[inline]
    pub fn before(&self, inst: Inst) -> Epoch {
        Epoch(self.insts.get(inst).map_or(Node::ROOT, |&node| self.merges.leader(node)))
    }

    /// Records that a new or moved instruction, which is no safepoint, now runs in `epoch`.
    #[inline]
    pub fn place(&mut self, inst: Inst, epoch: Epoch) {
        self.insts.grow(inst.index() + 1, Node::ROOT);
        self.insts[inst] = epoch.0;
    }
}
