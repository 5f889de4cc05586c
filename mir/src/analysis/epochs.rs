//! Tells whether a safepoint lies between two places.
//!
//! This is minimal SSA form for [`Regions::ADDRESSES`](crate::effects::Regions::ADDRESSES). An *epoch* starts at the
//! entry, after each safepoint, and wherever different epochs meet. If one place dominates another, they have the same
//! epoch exactly when objects cannot have moved since the first was last passed.

use super::{Cfg, Merges, Node};
use crate::entities::{EntityRef, Table};
use crate::{Block, Inst, MachineFunction, Opcode, VReg};

/// A stretch of a function in which no object moves.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Epoch(u32);
cranelift_entity::entity_impl!(Epoch, "epoch");

impl Epoch {
    /// That of unreachable code, and of an instruction that was made since and not [placed](Epochs::place).
    pub const NONE: Epoch = Epoch(0);
}

/// What an epoch starts with.
#[derive(Clone, Copy, Debug)]
pub enum Start {
    /// The return of this call.
    Safepoint(Inst),
    /// The function's entry, or a block whose predecessors end in different epochs.
    Block(Block),
}

/// The epoch of each place in the reachable blocks. It stays true while no edge or safepoint is added.
#[derive(Debug, Default)]
pub struct Epochs {
    /// A node for each block, followed by one for each of its safepoints. An epoch is a node that leads.
    starts: Vec<Start>,
    /// Each block's first and last node.
    ends: Table<Block, (Node, Node)>,
    /// The node that each instruction starts in.
    insts: Table<Inst, Node>,
    merges: Merges,
}

impl Epochs {
    /// Finds the epochs.
    pub fn compute(&mut self, f: &MachineFunction, cfg: &Cfg) {
        let Epochs { starts, ends, insts, merges } = self;
        ends.reset(f.blocks.len(), (Node::ROOT, Node::ROOT));
        insts.reset(f.num_insts(), Node::ROOT);
        crate::refill(starts, 1, Start::Block(Block::NONE));
        for &block in cfg.rpo() {
            let entry = Node::new(starts.len());
            starts.push(Start::Block(block));
            for &inst in f.insts(block) {
                insts[inst] = Node::new(starts.len() - 1);
                if f.is_safepoint(inst) {
                    starts.push(Start::Safepoint(inst));
                }
            }
            ends[block] = (entry, Node::new(starts.len() - 1));
        }
        let ends = &*ends;
        let edges_to = |&block: &Block| cfg.preds(block).iter().map(move |&pred| (ends[block].0, ends[pred].1));
        merges.solve(starts.len(), cfg.rpo().iter().flat_map(edges_to).filter(|&(_, from)| from != Node::ROOT));
    }

    #[inline]
    fn of_node(&self, node: Node) -> Epoch {
        Epoch(self.merges.leader(node).as_u32())
    }

    /// One more than the highest epoch, for sizing tables.
    pub fn bound(&self) -> usize {
        self.starts.len()
    }

    /// What an epoch starts with.
    #[inline]
    pub fn start(&self, epoch: Epoch) -> Start {
        self.starts[epoch.index()]
    }

    /// The epochs that lead straight to `epoch`.
    #[inline]
    pub fn preceding(&self, cfg: &Cfg, epoch: Epoch) -> impl Iterator<Item = Epoch> {
        let (before, preds) = match self.start(epoch) {
            Start::Safepoint(inst) => (Some(self.before(inst)), &[][..]),
            Start::Block(block) => (None, cfg.preds(block)),
        };
        before.into_iter().chain(preds.iter().map(|&pred| self.on_exit(pred)).filter(|&epoch| epoch != Epoch::NONE))
    }

    /// The epoch in which a block starts.
    #[inline]
    pub fn on_entry(&self, block: Block) -> Epoch {
        self.of_node(self.ends[block].0)
    }

    /// The epoch on the edges out of a block.
    #[inline]
    pub fn on_exit(&self, block: Block) -> Epoch {
        self.of_node(self.ends[block].1)
    }

    /// The epoch in which an instruction starts.
    #[inline]
    pub fn before(&self, inst: Inst) -> Epoch {
        self.insts.get(inst).map_or(Epoch::NONE, |&node| self.of_node(node))
    }

    /// The epoch in which a reachable instruction's results appear.
    #[inline]
    pub fn after(&self, f: &MachineFunction, inst: Inst) -> Epoch {
        self.of_node(Node::new(self.insts[inst].index() + usize::from(f.is_safepoint(inst))))
    }

    /// The epoch in which a register gets its value.
    #[inline]
    pub fn of_def(&self, f: &MachineFunction, vreg: VReg) -> Epoch {
        self.after(f, f.vregs[vreg].def)
    }

    /// Calls `read` with each register that a reachable instruction reads, and the epoch in which it does.
    #[inline]
    pub fn for_each_read(&self, f: &MachineFunction, inst: Inst, mut read: impl FnMut(VReg, Epoch)) {
        if f.opcode(inst) == Opcode::PHI {
            let entries = f.incoming(inst).filter_map(|(value, pred)| Some((value.vreg()?, self.on_exit(pred))));
            entries.filter(|entry| entry.1 != Epoch::NONE).for_each(|(vreg, epoch)| read(vreg, epoch));
        } else {
            let epoch = self.before(inst);
            f.uses(inst).iter().filter_map(|value| value.vreg()).for_each(|vreg| read(vreg, epoch));
        }
    }

    /// Records that a new or moved instruction, which is no safepoint, now runs in `epoch`.
    #[inline]
    pub fn place(&mut self, inst: Inst, epoch: Epoch) {
        self.insts.grow(inst.index() + 1, Node::ROOT);
        self.insts[inst] = Node::from_u32(epoch.0);
    }
}
