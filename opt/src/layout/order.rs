//! Chains blocks by frequency in one greedy walk, and rotates and aligns each loop as the walk leaves it.
//!
//! A block is followed by its likeliest successor. A join waits for all of its predecessors unless one edge brings most
//! of its runs, because estimated frequencies are weak evidence and the topological order is never far from the best.
//! Costs count one for a taken branch and one more for a jump that could have been left out.

use tiedown_mir::analysis::{Estimates, Loop};
use tiedown_mir::entities::Table;
use tiedown_mir::{Block, MachineFunction, Opcode, Operand};

/// An edge this many times as frequent as those still to come may pull a join ahead of its other predecessors. The
/// costs break even at two.
const DOMINANT: f32 = 3.0;
/// An innermost loop is aligned if its header runs at least this often for each entry to the function.
const ALIGNED_FREQUENCY: f32 = 1.0;
const LOOP_ALIGN_LOG2: u8 = 4;

#[derive(Clone, Copy, Debug)]
struct Node {
    /// The next block in the order so far.
    next: Block,
    /// The block under this one on its ready stack.
    under: Block,
    /// The forward edges from warm blocks that are not placed yet, and their total frequency.
    waiting: u32,
    waiting_frequency: f32,
    placed: bool,
}

/// A loop whose header is placed, and whose other blocks may not all be.
#[derive(Clone, Copy, Debug)]
struct OpenLoop {
    id: Loop,
    /// The block before the header.
    before: Block,
    /// Where its own blocks start in `Orderer::members`.
    first_member: usize,
    innermost: bool,
}

#[derive(Debug, Default)]
pub(super) struct Orderer {
    nodes: Table<Block, Node>,
    /// For the function and then each loop, the top of a stack of blocks that wait for no predecessor.
    ready: Vec<Block>,
    open: Vec<OpenLoop>,
    /// The placed blocks of the open loops, in order, without those of closed inner loops.
    members: Vec<Block>,
}

impl Orderer {
    pub fn run(&mut self, f: &mut MachineFunction, flow: Estimates<'_>) {
        let node = Node { next: Block::NONE, under: Block::NONE, waiting: 0, waiting_frequency: 0.0, placed: false };
        self.nodes.reset(f.blocks.len(), node);
        tiedown_mir::refill(&mut self.ready, flow.loops.iter().len() + 1, Block::NONE);
        self.members.clear();
        for &block in flow.loops.order().iter().filter(|&&block| !flow.frequencies.is_cold(block)) {
            for (succ, frequency) in forward_edges(flow, block) {
                self.nodes[succ].waiting += 1;
                self.nodes[succ].waiting_frequency += frequency;
            }
        }

        let entry = f.entry();
        let mut last = entry;
        self.place(flow, entry);
        loop {
            let within = self.open.last().map(|open| open.id);
            if let Some(block) = self.best_successor(f, flow, last, within).or_else(|| self.pop_ready(within)) {
                if let Some(id) = flow.loops.headed_by(block) {
                    self.open.last_mut().into_iter().for_each(|outer| outer.innermost = false);
                    self.open.push(OpenLoop { id, before: last, first_member: self.members.len(), innermost: true });
                }
                self.nodes[last].next = block;
                self.place(flow, block);
                last = block;
            } else if let Some(open) = self.open.pop() {
                last = self.close(f, flow, open, last);
            } else {
                break;
            }
        }

        f.layout.clear();
        f.layout.extend(std::iter::successors(Some(entry), |&block| self.next(block)));
        f.layout.extend(flow.loops.order().iter().filter(|&&block| !self.nodes[block].placed));
    }

    fn next(&self, block: Block) -> Option<Block> {
        Some(self.nodes[block].next).filter(|&next| next != Block::NONE)
    }

    fn place(&mut self, flow: Estimates<'_>, block: Block) {
        self.nodes[block].placed = true;
        self.members.push(block);
        for (succ, frequency) in forward_edges(flow, block).rev() {
            let node = &mut self.nodes[succ];
            node.waiting -= 1;
            node.waiting_frequency -= frequency;
            if node.waiting == 0 {
                node.under = std::mem::replace(&mut self.ready[stack_of(surrounding(flow, succ))], succ);
            }
        }
    }

    fn best_successor(
        &self,
        f: &MachineFunction,
        flow: Estimates<'_>,
        block: Block,
        within: Option<Loop>,
    ) -> Option<Block> {
        if !may_fall_through(f, block) {
            return None;
        }
        let mut best: Option<(Block, f32)> = None;
        for (succ, frequency) in forward_edges(flow, block) {
            let node = &self.nodes[succ];
            let free = !node.placed && (node.waiting == 0 || frequency >= DOMINANT * node.waiting_frequency);
            if free && surrounding(flow, succ) == within && best.is_none_or(|(_, most)| frequency > most) {
                best = Some((succ, frequency));
            }
        }
        best.map(|(succ, _)| succ)
    }

    fn pop_ready(&mut self, within: Option<Loop>) -> Option<Block> {
        let top = &mut self.ready[stack_of(within)];
        while *top != Block::NONE {
            let block = *top;
            *top = self.nodes[block].under;
            if !self.nodes[block].placed {
                return Some(block);
            }
        }
        None
    }

    /// Rotates and aligns a loop that ends with `last`, and gives the block that ends it then.
    fn close(&mut self, f: &mut MachineFunction, flow: Estimates<'_>, open: OpenLoop, mut last: Block) -> Block {
        let header = flow.loops.header(open.id);
        let mut top = header;
        if let Some((bottom, latch)) = self.rotation(f, flow, open) {
            // header..bottom, top..latch, rest..last becomes rest..last, top..latch, header..bottom.
            top = std::mem::replace(&mut self.nodes[bottom].next, Block::NONE);
            self.nodes[open.before].next = self.next(latch).unwrap_or(top);
            self.nodes[last].next = top;
            self.nodes[latch].next = header;
            last = bottom;
        }
        if open.innermost && flow.frequencies.block(header) >= ALIGNED_FREQUENCY {
            f.blocks[top].align_log2 = f.blocks[top].align_log2.max(LOOP_ALIGN_LOG2);
        }
        self.members.truncate(open.first_member);
        last
    }

    /// The block that should come last in a loop and the latch that should fall into the header, if that pays.
    fn rotation(&self, f: &MachineFunction, flow: Estimates<'_>, open: OpenLoop) -> Option<(Block, Block)> {
        let members = &self.members[open.first_member..];
        let header = members[0];
        let mut entries = flow.frequencies.block(header);
        let (mut cheapest, mut least_loss) = (header, f32::INFINITY);
        let (mut best, mut most_gain) = (None, 0.0);
        for &block in members {
            let falls = self.next(block).and_then(|next| fall_through_saving(f, flow, open.id, block, next));
            entries -= flow.frequencies.edge(flow.cfg, block, header);
            if let (None, Some(saving)) = (falls, fall_through_saving(f, flow, open.id, block, header))
                && saving - least_loss > most_gain
            {
                (best, most_gain) = (Some((cheapest, block)), saving - least_loss);
            }
            if falls.unwrap_or(0.0) < least_loss {
                (cheapest, least_loss) = (block, falls.unwrap_or(0.0));
            }
        }
        // A rotated loop is entered by a jump.
        best.filter(|_| most_gain > 2.0 * entries)
    }
}

/// What it saves to have `to` follow `from` in the loop `within`, unless `from` cannot fall into `to`.
fn fall_through_saving(f: &MachineFunction, flow: Estimates<'_>, within: Loop, from: Block, to: Block) -> Option<f32> {
    let succs = flow.cfg.succs(from);
    if !may_fall_through(f, from) || !succs.contains(&to) {
        return None;
    }
    let frequency = flow.frequencies.edge(flow.cfg, from, to);
    let rest = flow.frequencies.block(from) - frequency;
    Some(match succs.iter().find(|&&other| other != to) {
        // At the bottom of the loop, the block would fall into its exit instead.
        Some(&exit) if !flow.loops.contains(within, exit) && !flow.frequencies.is_cold(exit) => frequency - rest,
        Some(_) if f.opcode(f.terminator(from)) != Opcode::INVOKE => frequency + frequency.min(rest),
        _ => 2.0 * frequency,
    })
}

fn may_fall_through(f: &MachineFunction, block: Block) -> bool {
    matches!(f.uses(f.terminator(block)).last(), Some(Operand::Block(..)))
}

/// The edges from `block` to later warm blocks, with their frequencies.
#[inline(always)]
fn forward_edges(flow: Estimates<'_>, block: Block) -> impl DoubleEndedIterator<Item = (Block, f32)> {
    let (frequency, place) = (flow.frequencies.block(block), flow.loops.place(block));
    let edges = flow.cfg.succs(block).iter().zip(flow.frequencies.probabilities(flow.cfg, block));
    edges
        .filter(move |&(&succ, _)| flow.loops.place(succ) > place && !flow.frequencies.is_cold(succ))
        .map(move |(&succ, probability)| (succ, frequency * probability))
}

/// The loop that must be open when `block` is placed.
fn surrounding(flow: Estimates<'_>, block: Block) -> Option<Loop> {
    flow.loops.headed_by(block).map_or(flow.loops.innermost(block), |headed| flow.loops.parent(headed))
}

fn stack_of(within: Option<Loop>) -> usize {
    within.map_or(0, |id| id.as_u32() as usize + 1)
}
