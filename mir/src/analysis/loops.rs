//! Natural loops. A cycle with several entries is not a loop here.

use cranelift_entity::{PrimaryMap, entity_impl};

use super::{Cfg, Dominators};
use crate::Block;
use crate::entities::Table;

/// A loop: a header, and the blocks that it dominates and that lead back to it.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Loop(u32);
entity_impl!(Loop, "loop");

#[derive(Clone, Copy, Debug)]
struct LoopData {
    header: Block,
    parent: Option<Loop>,
    /// A short cut towards the outermost loop found so far.
    outer: Loop,
    depth: u32,
    /// Where the loop's blocks lie in `Loops::order`.
    start: u32,
    len: u32,
    placed: u32,
}

/// The loops of a function, and a block order that keeps each together.
#[derive(Debug, Default)]
pub struct Loops {
    loops: PrimaryMap<Loop, LoopData>,
    innermost: Table<Block, Option<Loop>>,
    order: Vec<Block>,
    place: Table<Block, u32>,
    is_irreducible: bool,
    work: Vec<Block>,
}

/// Whether the edge from `pred` to `block` goes back in reverse postorder.
#[inline]
fn retreats(cfg: &Cfg, block: Block, pred: Block) -> bool {
    cfg.is_reachable(pred) && cfg.rpo_index(pred) >= cfg.rpo_index(block)
}

impl Loops {
    /// Finds the loops.
    pub fn compute(&mut self, cfg: &Cfg, dominators: &Dominators) {
        self.find(cfg, |header, pred| dominators.dominates(header, pred));
        let enters_aside = |block: Block, pred: Block| retreats(cfg, block, pred) && !dominators.dominates(block, pred);
        self.is_irreducible =
            cfg.rpo().iter().any(|&block| cfg.preds(block).iter().any(|&pred| enters_aside(block, pred)));
    }

    /// The same with no dominators, unless some cycle is no loop. Tells whether it could be done.
    pub(super) fn compute_if_reducible(&mut self, cfg: &Cfg) -> bool {
        self.is_irreducible = !self.find(cfg, |header, pred| retreats(cfg, header, pred));
        !self.is_irreducible
    }

    /// Gives up if a block that `is_latch` of a header can be reached without passing that.
    fn find(&mut self, cfg: &Cfg, is_latch: impl Fn(Block, Block) -> bool) -> bool {
        self.loops.clear();
        self.work.clear();
        self.innermost.reset(cfg.num_blocks(), None);
        for &header in cfg.rpo().iter().rev().take_while(|_| cfg.has_cycles()) {
            self.work.extend(cfg.preds(header).iter().filter(|&&pred| is_latch(header, pred)));
            if !self.work.is_empty() && !self.collect(header, cfg) {
                return false;
            }
        }
        self.arrange(cfg);
        true
    }

    /// Walks back from the latches in `work`, stepping over the inner loops, which were found first.
    fn collect(&mut self, header: Block, cfg: &Cfg) -> bool {
        let this = self.loops.next_key();
        self.loops.push(LoopData { header, parent: None, outer: this, depth: 1, start: 0, len: 1, placed: 0 });
        self.innermost[header] = Some(this);
        while let Some(mut block) = self.work.pop() {
            if cfg.rpo_index(block) < cfg.rpo_index(header) {
                return false;
            }
            match self.innermost[block].map(|inner| self.outermost(inner)) {
                Some(inner) if inner == this => continue,
                Some(inner) => {
                    (self.loops[inner].parent, self.loops[inner].outer) = (Some(this), this);
                    self.loops[this].len += self.loops[inner].len;
                    block = self.loops[inner].header;
                }
                None => {
                    self.innermost[block] = Some(this);
                    self.loops[this].len += 1;
                }
            }
            self.work.extend(cfg.preds(block).iter().filter(|&&pred| cfg.is_reachable(pred)));
        }
        true
    }

    fn outermost(&mut self, mut inner: Loop) -> Loop {
        while self.loops[inner].outer != inner {
            let skipped = self.loops[self.loops[inner].outer].outer;
            self.loops[inner].outer = skipped;
            inner = skipped;
        }
        inner
    }

    fn arrange(&mut self, cfg: &Cfg) {
        crate::refill(&mut self.order, cfg.rpo().len(), Block::NONE);
        self.place.reset(cfg.num_blocks(), u32::MAX);
        let mut placed_outside = 0;
        for &block in cfg.rpo() {
            let mut reserve = |loops: &mut PrimaryMap<Loop, LoopData>, within: Option<Loop>, len| {
                let start = within.map_or(0, |within| loops[within].start);
                let placed = within.map_or(&mut placed_outside, |within| &mut loops[within].placed);
                start + std::mem::replace(placed, *placed + len)
            };
            if let Some(this) = self.headed_by(block) {
                let LoopData { parent, len, .. } = self.loops[this];
                self.loops[this].start = reserve(&mut self.loops, parent, len);
                self.loops[this].depth = 1 + parent.map_or(0, |parent| self.loops[parent].depth);
            }
            let place = reserve(&mut self.loops, self.innermost[block], 1);
            self.order[place as usize] = block;
            self.place[block] = place;
        }
    }

    /// Every loop, inner ones before those around them.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Loop> + ExactSizeIterator + use<> {
        self.loops.keys()
    }

    /// Whether some cycle is not a loop.
    pub fn is_irreducible(&self) -> bool {
        self.is_irreducible
    }

    /// Whether the function has no loop.
    pub fn is_empty(&self) -> bool {
        self.loops.is_empty()
    }

    /// The innermost loop that holds the block.
    #[inline]
    pub fn innermost(&self, block: Block) -> Option<Loop> {
        self.innermost[block]
    }

    /// The loop whose header the block is.
    #[inline]
    pub fn headed_by(&self, block: Block) -> Option<Loop> {
        self.innermost[block].filter(|&inner| self.loops[inner].header == block)
    }

    /// How many loops hold the block.
    #[inline]
    pub fn depth(&self, block: Block) -> u32 {
        self.innermost[block].map_or(0, |inner| self.loops[inner].depth)
    }

    /// The block through which the loop is entered.
    #[inline]
    pub fn header(&self, this: Loop) -> Block {
        self.loops[this].header
    }

    /// The loop directly around this one.
    #[inline]
    pub fn parent(&self, this: Loop) -> Option<Loop> {
        self.loops[this].parent
    }

    /// The blocks of the loop and of its inner loops, as they lie in [`order`](Self::order).
    #[inline]
    pub fn blocks(&self, this: Loop) -> &[Block] {
        &self.order[self.places(this)]
    }

    /// The [places](Self::place) of those blocks.
    #[inline]
    pub(super) fn places(&self, this: Loop) -> std::ops::Range<usize> {
        let LoopData { start, len, .. } = self.loops[this];
        start as usize..start as usize + len as usize
    }

    /// Whether the block is in the loop or in one inside it.
    #[inline]
    pub fn contains(&self, this: Loop, block: Block) -> bool {
        self.place[block].wrapping_sub(self.loops[this].start) < self.loops[this].len
    }

    /// A reverse postorder of the reachable blocks in which each loop is one run that starts with its header.
    #[inline]
    pub fn order(&self) -> &[Block] {
        &self.order
    }

    /// The block's place in [`order`](Self::order), or `u32::MAX` if it is unreachable.
    #[inline]
    pub fn place(&self, block: Block) -> u32 {
        self.place[block]
    }
}
