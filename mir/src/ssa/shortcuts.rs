//! Lets the search for a variable's definitions skip the parts of a function that have none.
//!
//! In reverse postorder, the paths from a dominator to a block stay within one interval. If that holds no definition,
//! the block starts with what the dominator ends with. Myers's skew-binary jump pointers find the highest such dominator
//! in logarithmic time, so many variables that live across many joins do not cost their product.

use crate::analysis::{Cfg, Dominators};
use crate::entities::Table;
use crate::{Block, MachineFunction};

/// A way up the dominator tree.
#[derive(Clone, Copy)]
struct Hop {
    to: Block,
    /// The last place in reverse postorder on any path from `to` down.
    last: u32,
}

#[derive(Default)]
pub(super) struct Shortcuts {
    cfg: Cfg,
    dominators: Dominators,
    /// To a distant dominator, and to the immediate one.
    hops: Table<Block, [Hop; 2]>,
    /// The stretches that backward edges tie together, last first.
    cycles: Vec<(u32, u32)>,
    /// The places of the current variable's definitions, in order.
    definitions: Vec<u32>,
}

impl Shortcuts {
    pub fn compute(&mut self, f: &MachineFunction) {
        let Shortcuts { cfg, dominators, hops, cycles, .. } = self;
        cfg.compute(f);
        dominators.compute(cfg);
        hops.reset(f.blocks.len(), [Hop { to: f.entry(), last: 0 }; 2]);
        cycles.clear();
        // A path from a dominator does not pass it again, so only the cycles that start after it count.
        for &block in cfg.rpo().iter().rev() {
            for child in dominators.children(block) {
                let place = cfg.rpo_index(child);
                let around = cycles.get(cycles.partition_point(|cycle| cycle.0 > place)).filter(|it| it.1 >= place);
                hops[child][1] = Hop { to: block, last: around.map_or(place - 1, |cycle| cycle.1) };
            }
            let sources = cfg.preds(block).iter().filter(|&&pred| cfg.is_reachable(pred));
            let first = cfg.rpo_index(block);
            if let Some(mut last) = sources.map(|&pred| cfg.rpo_index(pred)).max().filter(|&last| last >= first) {
                while let Some(inner) = cycles.pop_if(|inner| inner.0 <= last) {
                    last = last.max(inner.1);
                }
                cycles.push((first, last));
            }
        }
        for &block in &cfg.rpo()[1..] {
            let near = hops[block][1];
            let second = hops[near.to][0];
            let third = hops[second.to][0];
            let [a, b, c] = [near, second, third].map(|hop| dominators.depth(hop.to));
            let joined = Hop { to: third.to, last: near.last.max(second.last).max(third.last) };
            hops[block][0] = if a - b == b - c { joined } else { near };
        }
    }

    /// Starts on a variable that these blocks define.
    pub fn define(&mut self, blocks: impl Iterator<Item = Block>) {
        self.definitions.clear();
        self.definitions.extend(blocks.map(|block| self.cfg.rpo_index(block)));
        self.definitions.sort_unstable();
    }

    /// A dominator at whose end the variable is what it is on entry to the reachable `block`.
    pub fn above(&self, block: Block) -> Option<Block> {
        let is_clear = |hop: &&Hop| {
            let after = self.definitions.partition_point(|&place| place <= self.cfg.rpo_index(hop.to));
            self.definitions.get(after).is_none_or(|&place| place > hop.last)
        };
        let hop_from = |from: Block| self.hops[from].iter().find(is_clear).map(|hop| hop.to).filter(|&to| to != from);
        let is_defined = |block: Block| self.definitions.binary_search(&self.cfg.rpo_index(block)).is_ok();
        std::iter::successors(hop_from(block), |&to| if is_defined(to) { None } else { hop_from(to) }).last()
    }
}
