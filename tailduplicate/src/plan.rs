//! The cost model: which tails to copy into which predecessors.
//!
//! A copy saves its receiver a jump each time that it runs. It costs its size, and a phi for each value that leaves the
//! tail. Those phis are free only while there are registers to spare. The best trades are taken first, until the
//! function's budget for growth is spent.

use tiedown_mir::analysis::Estimates;
use tiedown_mir::entities::Table;
use tiedown_mir::{Block, InstDesc, MachineFunction, Options, PassContext, SharedSort};

use crate::repair::Repair;
use crate::tail;

/// The largest tail, in instructions.
const MAX_SIZE: usize = 4;
/// The least jumps saved, for each entry to the function, that pay for one more instruction.
const MIN_PROFIT: f32 = 0.125;
/// The most values that may leave a tail.
const MAX_ESCAPING: usize = 3;
/// A larger function is taken to have no register to spare. Measuring it cost a fortieth of the compile time.
const MAX_BLOCKS_MEASURED: usize = 96;
/// A function may grow by this many instructions, and by one for each `GROWTH_DIVISOR` that it has.
const BASE_GROWTH: usize = 16;
const GROWTH_DIVISOR: usize = 32;
/// The same when duplicating every tail, where the only purpose of a budget is to keep the work linear.
const STRESS_BASE_GROWTH: usize = 4096;
const STRESS_GROWTH_FACTOR: usize = 4;

/// A block's part in a round.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    None,
    /// It is this entry of `Plan::tails`.
    Tail {
        index: u32,
    },
    /// It is this one of the receivers of `tail`.
    Receiver {
        tail: Block,
        index: u32,
    },
}

/// A block to copy.
#[derive(Clone, Copy)]
pub(crate) struct Tail {
    pub block: Block,
    /// The only predecessor that gets no copy, if there is only one and it ends in a jump.
    pub left: Option<Block>,
    receivers: (u32, u32),
}

#[derive(Clone, Copy)]
struct Candidate {
    block: Block,
    size: usize,
    /// The predecessor that keeps its jump, which layout will most likely remove.
    keeper: Option<Block>,
    /// The most that a copy saves, for each instruction that it adds.
    profit: f32,
}

#[derive(Default)]
pub(crate) struct Plan {
    pub tails: Vec<Tail>,
    pub roles: Table<Block, Role>,
    /// A copy was put off because its tail or receiver already had the other role.
    pub deferred: bool,
    receivers: Vec<Block>,
    candidates: Vec<Candidate>,
    budget: usize,
}

impl Plan {
    pub fn set_budget(&mut self, f: &MachineFunction, options: &Options) {
        self.budget = match options.duplicate_every_tail {
            true => STRESS_BASE_GROWTH + tail::function_size(f) * STRESS_GROWTH_FACTOR,
            false => BASE_GROWTH + tail::function_size(f) / GROWTH_DIVISOR,
        };
    }

    /// The predecessors that get a copy of `tail`.
    pub fn receivers(&self, tail: Tail) -> &[Block] {
        &self.receivers[tail.receivers.0 as usize..tail.receivers.1 as usize]
    }

    /// Plans a round, and has `repair` find the values that leave its tails.
    pub fn choose(&mut self, f: &MachineFunction, cx: &mut PassContext<'_>, repair: &mut Repair) {
        let (every, table) = (cx.options.duplicate_every_tail, cx.target.instructions());
        self.tails.clear();
        self.find_candidates(f, cx, table);
        if self.candidates.is_empty() {
            return;
        }
        if !every {
            self.weigh_candidates(f, cx.analyses.estimates(f));
        }
        repair.find_escapes(f, self.candidates.iter().map(|candidate| candidate.block));
        if !every {
            self.candidates.retain(|candidate| has_room(f, cx, repair, candidate.block));
        }
        self.assign_roles(f, cx.analyses.estimates(f), every);
    }

    /// Lists the joins that may be copied and are small enough, later blocks first.
    fn find_candidates(&mut self, f: &MachineFunction, cx: &mut PassContext<'_>, table: &[InstDesc]) {
        let (every, cfg) = (cx.options.duplicate_every_tail, cx.analyses.cfg(f));
        self.candidates.clear();
        for &block in cfg.rpo().iter().rev().filter(|&&block| cfg.preds(block).len() > 1) {
            let preds = cfg.preds(block);
            let jumps = preds.iter().filter(|&&pred| tail::ends_in_jump(f, pred)).count();
            // A lone jump falls through, so copying it away saves nothing.
            if jumps <= usize::from(!every) || preds.contains(&block) || tail::ends_in_goto(f, table, block) {
                continue;
            }
            let Some(size) = tail::size(f, table, block, if every { usize::MAX } else { MAX_SIZE }) else { continue };
            if every {
                let entries = tail::jump_table(f, block).map_or(0, |table| f.tables[table].len());
                // A back edge gets a copy, in which the tail's phis read each other.
                let is_forward = |&pred: &Block| cfg.rpo_index(pred) < cfg.rpo_index(block);
                let keeper = preds.iter().copied().rfind(is_forward).filter(|_| jumps == preds.len());
                let succ_phis: usize = cfg.succs(block).iter().map(|&succ| f.phis(succ).len()).sum();
                let size = f.insts(block).len() + entries + succ_phis;
                self.candidates.push(Candidate { block, size, keeper, profit: 0.0 });
            } else if tail::jump_table(f, block).is_none() && f.insts(block).len() <= 4 * MAX_SIZE {
                self.candidates.push(Candidate { block, size: size.max(1), keeper: None, profit: 0.0 });
            }
        }
    }

    /// Drops the candidates that pay for no copy, and puts the best first.
    fn weigh_candidates(&mut self, f: &MachineFunction, flow: Estimates<'_>) {
        self.candidates.retain_mut(|candidate| {
            let block = candidate.block;
            let (mut most, mut second) = (0.0, 0.0f32);
            for &pred in flow.cfg.preds(block).iter().filter(|&&pred| tail::ends_in_jump(f, pred)) {
                let frequency = flow.frequencies.block(pred);
                second = second.max(frequency.min(most));
                if frequency >= most {
                    (most, candidate.keeper) = (frequency, Some(pred));
                }
            }
            candidate.profit = second / candidate.size as f32;
            // Copying a loop's header would give the loop a second entry, and layout rotates loops for nothing.
            candidate.profit >= MIN_PROFIT && flow.loops.headed_by(block).is_none() && !flow.frequencies.is_cold(block)
        });
        self.candidates.order_by(|a, b| b.profit.total_cmp(&a.profit).then(a.block.cmp(&b.block)));
    }

    fn assign_roles(&mut self, f: &MachineFunction, flow: Estimates<'_>, every: bool) {
        self.roles.reset(f.blocks.len(), Role::None);
        self.receivers.clear();
        self.deferred = false;
        for &Candidate { block, size, keeper, .. } in &self.candidates {
            if self.roles[block] != Role::None {
                self.deferred = true;
                continue;
            }
            let (start, preds) = (self.receivers.len() as u32, flow.cfg.preds(block));
            for &pred in preds.iter().filter(|&&pred| Some(pred) != keeper && tail::ends_in_jump(f, pred)) {
                let pays = every || flow.frequencies.block(pred) >= MIN_PROFIT * size as f32;
                if self.roles[pred] != Role::None {
                    self.deferred = true;
                } else if pays && size <= self.budget {
                    self.budget -= size;
                    self.roles[pred] = Role::Receiver { tail: block, index: self.receivers.len() as u32 - start };
                    self.receivers.push(pred);
                }
            }
            let end = self.receivers.len() as u32;
            if end > start {
                self.roles[block] = Role::Tail { index: self.tails.len() as u32 };
                let left = keeper.filter(|_| (end - start) as usize + 1 == preds.len());
                self.tails.push(Tail { block, left, receivers: (start, end) });
            }
        }
    }
}

/// Whether the values that leave `tail` are few, and each has a free register in its bank for the phi that it needs.
fn has_room(f: &MachineFunction, cx: &mut PassContext<'_>, repair: &Repair, tail: Block) -> bool {
    let file = cx.target.registers();
    let bank = |vreg| f.vregs[vreg].class.map_or(0, |class| usize::from(file.class(class).bank.0));
    repair.escaping(f, tail).count() <= if f.layout.len() <= MAX_BLOCKS_MEASURED { MAX_ESCAPING } else { 0 }
        && repair.escaping(f, tail).all(|vreg| {
            let registers = (file.banks[bank(vreg)].members & cx.target.allocatable(f)).len();
            let live = cx.analyses.liveness(f).1.live_out(tail);
            live.iter().filter(|&&other| bank(other) == bank(vreg)).take(registers).count() < registers
        })
}
