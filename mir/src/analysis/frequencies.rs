//! Estimates of how often each block and edge runs.
//!
//! An edge's probability comes from its branch's weights, or else from the shape of the graph: loops usually go round
//! again, and paths that can only end in a trap or a cold block are rare. Frequencies then follow by propagating
//! through each loop once, inner loops first, to learn how often it repeats.

use std::ops::Range;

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

/// A reachable block. These are kept in the order of [`Loops::order`], so that a loop is a slice of them.
#[derive(Clone, Debug)]
struct Node {
    edges: Range<usize>,
    frequency: f32,
    /// How often it runs for each entry to the loop that it heads. One for any other block.
    repeats: f32,
    is_marked_cold: bool,
    /// Every path from it ends in a trap or meets a block that is marked cold.
    is_doomed: bool,
    is_cold: bool,
}

/// How often blocks run, for each entry to the function.
#[derive(Debug, Default)]
pub struct Frequencies {
    /// Each block's frequency, and whether it is cold.
    blocks: Table<Block, (f32, bool)>,
    /// By edge number.
    probabilities: Vec<f32>,
    /// By edge number, the place of the node that it leads to.
    targets: Vec<u32>,
    nodes: Vec<Node>,
    /// The height of each loop's nest.
    heights: Table<Loop, u32>,
}

impl Frequencies {
    /// Makes the estimates.
    pub fn compute(&mut self, f: &MachineFunction, cfg: &Cfg, loops: &Loops) {
        let order = loops.order();
        self.targets.clear();
        self.targets.extend(cfg.destinations().iter().map(|&succ| loops.place(succ)));
        self.nodes.clear();
        self.nodes.extend(order.iter().map(|&block| {
            let (edges, is_marked_cold) = (cfg.edges_from(block), f.blocks[block].cold);
            Node { edges, frequency: 0.0, repeats: 1.0, is_marked_cold, is_doomed: false, is_cold: true }
        }));
        for (place, &block) in order.iter().enumerate().rev() {
            self.nodes[place].is_doomed = self.nodes[place].is_marked_cold
                || match &self.targets[self.nodes[place].edges.clone()] {
                    [] => matches!(f.opcode(f.terminator(block)), Opcode::TRAP | Opcode::UNREACHABLE),
                    succs => succs.iter().all(|&succ| self.nodes[succ as usize].is_doomed),
                };
        }
        self.nodes[0].is_cold = false;
        refill(&mut self.probabilities, cfg.num_edges(), 1.0);
        for (place, &block) in order.iter().enumerate() {
            let node = &mut self.nodes[place];
            node.is_cold |= node.is_marked_cold && place > 0;
            let is_cold = node.is_cold;
            match self.targets[node.edges.clone()] {
                [only] if only as usize > place => self.nodes[only as usize].is_cold &= is_cold,
                [] | [_] => {}
                _ => self.weigh_edges(f, loops, block, place),
            }
        }
        self.heights.reset(loops.iter().len(), 0);
        for this in loops.iter() {
            let (height, places) = (self.heights[this], loops.places(this));
            self.nodes[places.start].repeats = match height <= MAX_EXACT_HEIGHT {
                true => 1.0 / (1.0 - self.propagate(places.clone())).max(1.0 / MAX_REPEATS),
                false => DEFAULT_REPEATS,
            };
            if let Some(parent) = loops.parent(this) {
                self.heights[parent] = self.heights[parent].max(height + 1);
            }
        }
        self.propagate(0..order.len());
        self.blocks.reset(cfg.num_blocks(), (0.0, true));
        order.iter().zip(&self.nodes).for_each(|(&block, node)| self.blocks[block] = (node.frequency, node.is_cold));
    }

    /// Sets the probabilities of a block's edges, and warms the successors that it makes likely enough.
    #[inline]
    fn weigh_edges(&mut self, f: &MachineFunction, loops: &Loops, block: Block, place: usize) {
        let (Node { edges, is_doomed, is_cold, .. }, terminator) = (self.nodes[place].clone(), f.terminator(block));
        let (succs, weights) = (&self.targets[edges.clone()], &mut self.probabilities[edges]);
        // Until they are propagated, the frequencies are free to sum the weights of parallel edges.
        let mut weighed = false;
        for operand in f.operands(terminator) {
            if let Operand::Block(succ, weight @ 1..) = *operand {
                self.nodes[loops.place(succ) as usize].frequency += weight as f32;
                weighed = true;
            }
        }
        let within = loops.innermost(block).map_or(0..usize::MAX, |this| loops.places(this));
        let pad = (f.opcode(terminator) == Opcode::INVOKE).then(|| succs[1]);
        let (mut total, mut heaviest) = (0.0, 0.0);
        for (weight, &succ) in weights.iter_mut().zip(succs) {
            let node = &mut self.nodes[succ as usize];
            *weight = if weighed { std::mem::take(&mut node.frequency).max(0.5) } else { 1.0 };
            if (node.is_doomed && !is_doomed) || node.is_marked_cold || pad == Some(succ) {
                *weight *= COLD_WEIGHT;
            } else if !weighed && !within.contains(&(succ as usize)) {
                *weight = EXIT_WEIGHT;
            }
            total += *weight;
            heaviest = if *weight > heaviest { *weight } else { heaviest };
        }
        for (weight, &succ) in weights.iter_mut().zip(succs) {
            let node = &mut self.nodes[succ as usize];
            // However rarely a loop is left, what follows it runs as often as what came before.
            let is_exit = || !within.contains(&(succ as usize)) && !node.is_doomed && pad != Some(succ);
            if (*weight >= heaviest * COLD_RATIO || is_exit()) && succ as usize > place {
                node.is_cold &= is_cold;
            }
            *weight /= total;
        }
    }

    /// Sends one run of the first block through `region`, and gives the share that comes back to it.
    fn propagate(&mut self, region: Range<usize>) -> f32 {
        let (first, mut returning) = (region.start, 0.0);
        let (nodes, probabilities) = (&mut self.nodes[region], &self.probabilities[..self.targets.len()]);
        nodes.iter_mut().for_each(|node| node.frequency = 0.0);
        nodes[0].frequency = 1.0;
        for index in 0..nodes.len() {
            let node = &mut nodes[index];
            node.frequency = (node.frequency * node.repeats).clamp(1.0 / MAX_FREQUENCY, MAX_FREQUENCY);
            let frequency = node.frequency;
            for edge in node.edges.clone() {
                let (succ, share) =
                    ((self.targets[edge] as usize).wrapping_sub(first), frequency * probabilities[edge]);
                match nodes.get_mut(succ) {
                    Some(later) if succ > index => later.frequency += share,
                    _ if succ == 0 => returning += share,
                    _ => {}
                }
            }
        }
        returning
    }

    /// How often the block runs: one for the entry, and zero if it is unreachable.
    #[inline]
    pub fn block(&self, block: Block) -> f32 {
        self.blocks[block].0
    }

    /// The chance of going from `block` to each of [`Cfg::succs`].
    #[inline]
    pub fn probabilities(&self, cfg: &Cfg, block: Block) -> &[f32] {
        &self.probabilities[cfg.edges_from(block)]
    }

    /// How often control goes from `from` to `to`. This searches the successors.
    pub fn edge(&self, cfg: &Cfg, from: Block, to: Block) -> f32 {
        let index = cfg.succs(from).iter().position(|&succ| succ == to);
        index.map_or(0.0, |index| self.block(from) * self.probabilities(cfg, from)[index])
    }

    /// Whether the block is marked cold, or every path to it takes a rare edge.
    #[inline]
    pub fn is_cold(&self, block: Block) -> bool {
        self.blocks[block].1
    }
}
