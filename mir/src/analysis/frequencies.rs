//! Estimates of how often each block and edge runs.
//!
//! An edge's probability comes from its branch's weights, or else from the shape of the graph: loops usually go round
//! again, and paths that can only end in a trap or a cold block are rare. Frequencies then follow by propagating
//! through each loop once, inner loops first, to learn how often it repeats.

use super::{Cfg, Loop, Loops};
use crate::entities::Table;
use crate::{Block, MachineFunction, Opcode, Operand, refill};

/// The weight of a loop's exit, where staying in the loop has weight one.
const EXIT_WEIGHT: f32 = 1.0 / 15.0;
/// The weight of an edge into cold code.
const COLD_WEIGHT: f32 = 1.0 / 4096.0;
/// An edge this much less likely than a sibling leads to cold code.
const COLD_RATIO: f32 = 1.0 / 200.0;
const MAX_REPEATS: f32 = 256.0;
const MAX_FREQUENCY: f32 = 1e24;
/// Loops with more levels than this inside them get `DEFAULT_REPEATS`, which keeps deep nests linear.
const MAX_EXACT_HEIGHT: u32 = 8;
const DEFAULT_REPEATS: f32 = 16.0;

/// How often blocks run, for each entry to the function.
#[derive(Debug, Default)]
pub struct Frequencies {
    blocks: Table<Block, f32>,
    /// By edge number.
    probabilities: Vec<f32>,
    cold: Table<Block, bool>,
    doomed: Table<Block, bool>,
    /// The height of each loop's nest, and how often its header runs for each entry.
    repeats: Table<Loop, (u32, f32)>,
}

impl Frequencies {
    /// Makes the estimates.
    pub fn compute(&mut self, f: &MachineFunction, cfg: &Cfg, loops: &Loops) {
        self.doomed.reset(cfg.num_blocks(), false);
        for &block in loops.order().iter().rev() {
            self.doomed[block] = f.blocks[block].cold
                || match cfg.succs(block) {
                    [] => matches!(f.opcode(f.terminator(block)), Opcode::TRAP | Opcode::UNREACHABLE),
                    succs => succs.iter().all(|&succ| self.doomed[succ]),
                };
        }
        self.blocks.reset(cfg.num_blocks(), 0.0);
        self.cold.reset(cfg.num_blocks(), true);
        self.cold[f.entry()] = false;
        refill(&mut self.probabilities, cfg.num_edges(), 1.0);
        for &block in loops.order() {
            self.cold[block] |= f.blocks[block].cold && block != f.entry();
            match cfg.succs(block) {
                [] => {}
                &[only] if loops.place(only) > loops.place(block) => self.cold[only] &= self.cold[block],
                [_] => {}
                _ => self.weigh_edges(f, cfg, loops, block),
            }
        }
        self.repeats.reset(loops.iter().len(), (0, DEFAULT_REPEATS));
        for this in loops.iter() {
            let height = self.repeats[this].0;
            if height <= MAX_EXACT_HEIGHT {
                let returning = self.propagate(cfg, loops, loops.blocks(this));
                self.repeats[this].1 = 1.0 / (1.0 - returning).max(1.0 / MAX_REPEATS);
            }
            if let Some(parent) = loops.parent(this) {
                self.repeats[parent].0 = self.repeats[parent].0.max(height + 1);
            }
        }
        self.propagate(cfg, loops, loops.order());
    }

    /// Sets the probabilities of a block's edges, and warms the successors that it makes likely enough.
    fn weigh_edges(&mut self, f: &MachineFunction, cfg: &Cfg, loops: &Loops, block: Block) {
        let (succs, terminator) = (cfg.succs(block), f.terminator(block));
        // Until frequencies are propagated, their table is free to sum the weights of parallel edges.
        let stated = &mut self.blocks;
        succs.iter().for_each(|&succ| stated[succ] = 0.0);
        let mut weighed = false;
        for operand in f.uses(terminator) {
            if let Operand::Block(succ, weight @ 1..) = *operand {
                stated[succ] += weight as f32;
                weighed = true;
            }
        }
        let leaves = |succ| loops.innermost(block).is_some_and(|this| !loops.contains(this, succ));
        let pad = (f.opcode(terminator) == Opcode::INVOKE).then(|| succs[1]);
        let weights = &mut self.probabilities[cfg.edges_from(block)];
        let (mut total, mut heaviest) = (0.0, 0.0f32);
        for (weight, &succ) in weights.iter_mut().zip(succs) {
            *weight = if weighed { stated[succ].max(0.5) } else { 1.0 };
            if (self.doomed[succ] && !self.doomed[block]) || f.blocks[succ].cold || pad == Some(succ) {
                *weight *= COLD_WEIGHT;
            } else if !weighed && leaves(succ) {
                *weight = EXIT_WEIGHT;
            }
            total += *weight;
            heaviest = heaviest.max(*weight);
        }
        for (weight, &succ) in weights.iter_mut().zip(succs) {
            // However rarely a loop is left, what follows it runs as often as what came before.
            let likely = *weight >= heaviest * COLD_RATIO || (leaves(succ) && !self.doomed[succ] && pad != Some(succ));
            if likely && loops.place(succ) > loops.place(block) {
                self.cold[succ] &= self.cold[block];
            }
            *weight /= total;
        }
    }

    /// Sends one run of the first block through `region`, and gives the share that comes back to it.
    fn propagate(&mut self, cfg: &Cfg, loops: &Loops, region: &[Block]) -> f32 {
        region.iter().for_each(|&block| self.blocks[block] = 0.0);
        self.blocks[region[0]] = 1.0;
        let mut returning = 0.0;
        for (index, &block) in region.iter().enumerate() {
            let repeats = loops.headed_by(block).filter(|_| index > 0).map_or(1.0, |inner| self.repeats[inner].1);
            let frequency = (self.blocks[block] * repeats).clamp(1.0 / MAX_FREQUENCY, MAX_FREQUENCY);
            self.blocks[block] = frequency;
            for (&succ, probability) in cfg.succs(block).iter().zip(&self.probabilities[cfg.edges_from(block)]) {
                if succ == region[0] {
                    returning += frequency * probability;
                } else if loops.place(succ) > loops.place(block) {
                    self.blocks[succ] += frequency * probability;
                }
            }
        }
        returning
    }

    /// How often the block runs: one for the entry, and zero if it is unreachable.
    #[inline]
    pub fn block(&self, block: Block) -> f32 {
        self.blocks[block]
    }

    /// The chance of going from `block` to each of [`Cfg::succs`].
    #[inline]
    pub fn probabilities(&self, cfg: &Cfg, block: Block) -> &[f32] {
        &self.probabilities[cfg.edges_from(block)]
    }

    /// How often control goes from `from` to `to`. This searches the successors.
    pub fn edge(&self, cfg: &Cfg, from: Block, to: Block) -> f32 {
        let index = cfg.succs(from).iter().position(|&succ| succ == to);
        index.map_or(0.0, |index| self.blocks[from] * self.probabilities(cfg, from)[index])
    }

    /// Whether the block is marked cold, or every path to it takes a rare edge.
    #[inline]
    pub fn is_cold(&self, block: Block) -> bool {
        self.cold[block]
    }
}
