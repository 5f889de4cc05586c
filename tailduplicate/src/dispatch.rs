//! Gives each handler of an interpreter its own dispatch jump, which the processor then predicts on its own.
//!
//! It needs an allocated function in its final order. A dispatch is a computed goto, or a jump through a table in a hot
//! loop, together with the short likely path that leads to it: the fetch, the bounds check. Each handler that would
//! jump onto that path gets a copy of the rest of it instead, placed right after it.
//!
//! The copies share the original's jump table, so the function stays linear in size while its edges do not. Nothing
//! after this pass may list every block's successors.

use tiedown_mir::analysis::Estimates;
use tiedown_mir::collections::SparseSet;
use tiedown_mir::entities::Table;
use tiedown_mir::{
    Block, BlockData, Changed, Inst, InstDesc, JumpTable, MachineFunction, Opcode, Operand, Pass, PassContext, Result,
    Stage,
};

use crate::tail;

/// The most instructions in one copy of the path to a computed goto, and of that to a table jump.
const MAX_GOTO_PATH: usize = 32;
const MAX_SWITCH_PATH: usize = 14;
/// A table jump is hot if it runs this often for each entry to the function, and is a dispatch if it has this many
/// successors.
const HOT: f32 = 4.0;
const MIN_HANDLERS: usize = 4;
/// A way out of a handler gets a copy of the path if it has this share of the handler's runs for each instruction.
const GOTO_SHARE: f32 = 0.02;
const SWITCH_SHARE: f32 = 0.04;
/// Nor does a way to a table jump get one unless it has this share of all dispatches. A copy may be larger than its
/// handler, so very many equally likely handlers would double in size for runs that each has seldom.
const LEAST_SWITCH_SHARE: f32 = 1.0 / 96.0;
/// A join with fewer predecessors lies within one handler.
const MIN_JOIN: usize = 3;
/// Table jumps may grow a function by this many instructions, and by one for each `GROWTH_DIVISOR` that it has. A
/// computed goto is the author's request for a jump in every handler, so it has no budget.
const BASE_GROWTH: usize = 64;
const GROWTH_DIVISOR: usize = 3;

/// A block on the way to a dispatch jump.
#[derive(Clone, Copy)]
struct Step {
    /// The next block on the way, unless this one has the jump.
    onward: Option<Block>,
    /// The size of the way from here on.
    size: usize,
    /// The jump is a computed goto.
    goto: bool,
    /// How often the dispatch's average handler runs.
    handler: f32,
    /// How often the dispatch runs.
    frequency: f32,
}

impl Step {
    /// How often an edge to this block must run to pay for a copy.
    fn least_frequency(self) -> f32 {
        let share = self.handler * self.size as f32;
        if self.goto { share * GOTO_SHARE } else { (share * SWITCH_SHARE).max(self.frequency * LEAST_SWITCH_SHARE) }
    }
}

/// The `duplicate-dispatch` pass.
#[derive(Default)]
pub struct DuplicateDispatch {
    steps: Table<Block, Option<Step>>,
    /// The blocks with a step, each after its onward block.
    queue: Vec<Block>,
    tables: SparseSet<JumpTable>,
    /// The block that follows each in the layout.
    next: Table<Block, Block>,
    places: Table<Block, u32>,
    /// The blocks that have been given a copy.
    served: SparseSet<Block>,
    clones: Vec<Inst>,
}

impl Pass for DuplicateDispatch {
    fn name(&self) -> &'static str {
        "duplicate-dispatch"
    }

    fn stages(&self) -> &'static [Stage] {
        &[Stage::Allocated]
    }

    fn run(&mut self, f: &mut MachineFunction, cx: &mut PassContext<'_>) -> Result<Changed> {
        if f.tables.is_empty() || !self.find_jumps(f) || !self.may_be_dispatch(f, cx) {
            return Ok(Changed::Nothing);
        }
        let (flow, every) = (cx.analyses.estimates(f), cx.options.duplicate_every_tail);
        self.find_paths(f, cx.target.instructions(), flow, every);
        self.next.reset(f.blocks.len(), Block::NONE);
        f.layout.windows(2).for_each(|pair| self.next[pair[0]] = pair[1]);
        self.served.reset(f.blocks.len());

        let mut budget = BASE_GROWTH + tail::function_size(f) / GROWTH_DIVISOR;
        // Farthest first, so that a path is still as it was found when it is copied.
        while let Some(join) = self.queue.pop() {
            let (Some(step), preds) = (self.steps[join], flow.cfg.preds(join)) else { continue };
            let cost = if step.goto { 0 } else { step.size };
            let mut left = preds.len();
            if left < MIN_JOIN && step.onward.is_some() {
                continue;
            }
            for &pred in preds {
                if left > 1
                    && cost <= budget
                    && self.wants_copy(f, flow, pred, join, if every { 0.0 } else { step.least_frequency() })
                {
                    (left, budget) = (left - 1, budget - cost);
                    self.served.insert(pred);
                    self.copy_path(f, pred, join);
                }
            }
        }
        if self.served.as_slice().is_empty() {
            return Ok(Changed::Nothing);
        }
        let next = |&block: &Block| Some(self.next[block]).filter(|&next| next != Block::NONE);
        let order = std::iter::successors(Some(f.entry()), next);
        f.layout.clear();
        f.layout.extend(order);
        Ok(Changed::ControlFlow)
    }
}

impl DuplicateDispatch {
    /// Queues the blocks that branch through a table. Tells whether there are any, and no table is shared already.
    fn find_jumps(&mut self, f: &MachineFunction) -> bool {
        self.queue.clear();
        self.tables.reset(f.tables.len());
        for &block in &f.layout {
            if let Some(table) = tail::jump_table(f, block) {
                if !self.tables.insert(table) {
                    return false;
                }
                self.queue.push(block);
            }
        }
        !self.queue.is_empty()
    }

    /// Whether some queued jump is a computed goto, or has enough handlers and a backward branch around it. That spares
    /// most functions with a `switch` their analyses.
    fn may_be_dispatch(&mut self, f: &MachineFunction, cx: &PassContext<'_>) -> bool {
        let is_goto = |&block: &Block| tail::ends_in_goto(f, cx.target.instructions(), block);
        if cx.options.duplicate_every_tail || self.queue.iter().any(is_goto) {
            return true;
        }
        let is_wide = |&block: &Block| tail::jump_table(f, block).is_some_and(|it| f.tables[it].len() >= MIN_HANDLERS);
        let (mut latest, mut jumps) = (None, self.queue.iter().copied().filter(is_wide).peekable());
        self.places.reset(f.blocks.len(), u32::MAX);
        jumps.peek().is_some()
            && f.layout.iter().zip(0..).any(|(&block, place)| {
                self.places[block] = place;
                latest = jumps.next_if_eq(&block).map_or(latest, |_| Some(place));
                latest.is_some_and(|latest| f.successors(block).any(|succ| self.places[succ] <= latest))
            })
    }

    /// Keeps the queued jumps that are dispatches, and adds the blocks that most likely go on to one soon.
    fn find_paths(&mut self, f: &MachineFunction, table: &[InstDesc], flow: Estimates<'_>, every: bool) {
        let limit = |goto| if goto { MAX_GOTO_PATH } else { MAX_SWITCH_PATH };
        self.steps.reset(f.blocks.len(), None);
        self.queue.retain(|&block| {
            let goto = tail::ends_in_goto(f, table, block);
            let frequency = flow.frequencies.block(block);
            let hot = frequency >= HOT && flow.cfg.succs(block).len() >= MIN_HANDLERS;
            let handler = frequency / flow.cfg.succs(block).len() as f32;
            let size = tail::size(f, table, block, limit(goto)).filter(|_| goto || hot || every);
            self.steps[block] = size.map(|size| Step { onward: None, size, goto, handler, frequency });
            size.is_some()
        });
        let mut done = 0;
        while let Some(&block) = self.queue.get(done) {
            done += 1;
            let Some(step @ Step { size, goto, .. }) = self.steps[block] else { continue };
            for &pred in flow.cfg.preds(block) {
                if self.steps[pred].is_none()
                    && chance(f, flow, pred, block).is_some_and(|chance| chance >= 0.5)
                    && size < limit(goto)
                    && let Some(own) = tail::size(f, table, pred, limit(goto) - size)
                {
                    // Even an empty block counts, or a chain of them would make the copying quadratic.
                    self.steps[pred] = Some(Step { onward: Some(block), size: size + own.max(1), ..step });
                    self.queue.push(pred);
                }
            }
        }
    }

    /// Whether `pred` branches to `join` with at least this frequency, and had better fall into a copy.
    fn wants_copy(&self, f: &MachineFunction, flow: Estimates<'_>, pred: Block, join: Block, least: f32) -> bool {
        let next = self.next[pred];
        let pays = |chance: &f32| flow.frequencies.block(pred) * chance >= least;
        !self.served.contains(pred)
            && next != join
            && !flow.frequencies.is_cold(pred)
            && chance(f, flow, pred, join)
                .filter(pays)
                .is_some_and(|chance| chance >= 0.5 || !flow.cfg.succs(pred).contains(&next))
    }

    /// Sends `block` to a copy of the path from `first` to the dispatch jump.
    fn copy_path(&mut self, f: &mut MachineFunction, mut block: Block, first: Block) {
        let mut onward = Some(first);
        while let Some(original) = onward {
            if !tail::ends_in_jump(f, block) {
                let mut data = BlockData::default();
                data.framed = f.blocks[original].framed;
                let landing = f.blocks.push(data);
                f.append(landing, Opcode::JUMP, &[Operand::block(original)]);
                f.retarget(block, original, landing);
                self.next.grow(f.blocks.len(), Block::NONE);
                self.next[landing] = std::mem::replace(&mut self.next[block], landing);
                block = landing;
            }
            tail::clone_body(f, original, &mut self.clones);
            tail::replace_jump(f, block, self.clones.drain(..));
            onward = self.steps[original].and_then(|step| step.onward);
        }
    }
}

/// The probability of going from `from` to `to`, if a jump or a two-way branch leads there.
fn chance(f: &MachineFunction, flow: Estimates<'_>, from: Block, to: Block) -> Option<f32> {
    let succs = flow.cfg.succs(from);
    let plain =
        succs.len() <= 2 && f.opcode(f.terminator(from)) != Opcode::INVOKE && tail::jump_table(f, from).is_none();
    let index = plain.then(|| succs.iter().position(|&succ| succ == to))??;
    Some(flow.frequencies.probabilities(flow.cfg, from)[index])
}
