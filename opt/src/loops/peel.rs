//! Runs the first iteration of a loop before it, where the loop repeats a check or a load that cannot simply be hoisted.
//!
//! Needs generic MIR with preheaders. The copy has every effect and every deopt state in its own place, and it dominates
//! the loop, so `simplify`, `forward-loads` and `remove-checks` then find the loop's own redundant.

use tiedown_mir::analysis::{Flow, Loop};
use tiedown_mir::collections::SparseSet;
use tiedown_mir::effects::Regions;
use tiedown_mir::{Block, Changed, Inst, MachineFunction, Opcode, Operand, Pass, PassContext, Result, Stage, VReg};

use super::{Exit, has_loops, is_innermost, preheader, spine};
use crate::checks::tag_mask;
use crate::flow::{Duplicator, size_of_copy};
use crate::memory::Aliasing;

/// How many instructions are copied to save one check, and one load, in each iteration.
const SIZE_FOR_A_CHECK: usize = 100;
const SIZE_FOR_A_LOAD: usize = 25;
const MAX_SIZE: usize = 500;
/// Inner loops go first, and a loop around one that was peeled waits for the next round.
const MAX_ROUNDS: usize = 2;
/// A mask up to this takes a tag.
const MAX_TAG: i64 = 7;

/// The `peel-loops` pass.
#[derive(Default)]
pub struct PeelLoops {
    aliasing: Aliasing,
    duplicator: Duplicator,
    /// The headers of the loops that have been peeled.
    done: SparseSet<Block>,
    chosen: Vec<(Loop, Block)>,
    around_chosen: SparseSet<Loop>,
    /// The loop's registers that are the same in every iteration.
    invariant: SparseSet<VReg>,
    writers: Vec<Inst>,
    spine: Vec<Block>,
}

impl Pass for PeelLoops {
    fn name(&self) -> &'static str {
        "peel-loops"
    }

    fn stages(&self) -> &'static [Stage] {
        &[Stage::Generic]
    }

    fn run(&mut self, f: &mut MachineFunction, cx: &mut PassContext<'_>) -> Result<Changed> {
        let (mut budget, mut changed) = (2 * MAX_SIZE + f.num_insts() / 2, Changed::Nothing);
        let originals = f.blocks.next_key();
        self.done.reset(f.blocks.len());
        for _ in 0..if has_loops(f, cx) { MAX_ROUNDS } else { 0 } {
            let flow = cx.analyses.frequencies(f);
            self.aliasing.compute(f, &flow.cfg);
            self.chosen.clear();
            self.around_chosen.reset(flow.loops.iter().len());
            let mut waits = false;
            for this in flow.loops.iter() {
                let (header, blocks) = (flow.loops.header(this), flow.loops.blocks(this));
                if header >= originals || self.done.contains(header) || flow.frequencies.is_cold(header) {
                    continue;
                }
                if let Some(entry) = preheader(f, flow, this)
                    && let Some(size) = size_of_copy(f, blocks, budget.min(MAX_SIZE))
                    && size <= self.worth(f, flow, this)
                {
                    if self.around_chosen.contains(this) {
                        waits = true;
                        continue;
                    }
                    budget -= size;
                    self.chosen.push((this, entry));
                    let mut outer = flow.loops.parent(this);
                    while let Some(around) = outer.filter(|&around| self.around_chosen.insert(around)) {
                        outer = flow.loops.parent(around);
                    }
                }
            }
            self.duplicator.begin(f);
            for &(this, entry) in &self.chosen {
                let blocks = flow.loops.blocks(this);
                if self.duplicator.is_free(blocks) {
                    let copy = self.duplicator.copy(f, blocks);
                    f.retarget(entry, blocks[0], copy);
                    self.done.insert(blocks[0]);
                }
            }
            if self.duplicator.finish(f, cx.analyses) {
                changed = Changed::Instructions;
            }
            if !waits {
                break;
            }
        }
        Ok(changed)
    }
}

impl PeelLoops {
    /// How many instructions are worth copying for what the loop would lose.
    fn worth(&mut self, f: &MachineFunction, flow: &Flow, this: Loop) -> usize {
        let blocks = flow.loops.blocks(this);
        self.writers.clear();
        self.writers.extend(blocks.iter().flat_map(|&block| f.insts(block)).filter(|&&inst| f.may_write(inst)));
        let collects = self.writers.iter().any(|&inst| f.is_safepoint(inst));
        self.invariant.reset(f.vregs.len());
        self.spine.clear();
        self.spine.extend(spine(flow, this));
        // What comes before the first exit can be hoisted, and rotation makes a second iteration's start of that exit.
        let (mut worth, mut exits, load_worth) = (0, 0, if is_innermost(flow, this) { SIZE_FOR_A_LOAD } else { 0 });
        for &block in self.spine.iter().rev() {
            for &inst in &f.insts(block)[f.phis(block).len()..f.insts(block).len() - 1] {
                let (effects, uses) = (f.effects(inst), f.uses(inst));
                let is_fixed = |&value: &Operand| is_invariant(f, flow, this, &self.invariant, value);
                let is_steady = |value| is_fixed(&value) || is_phi_of(f, value, blocks[0]);
                let is_invariant = match self.aliasing.reader(f, inst) {
                    // The loop is likely to keep the tag of a phi as it was.
                    _ if tagged_value(f, inst, collects).is_some_and(is_steady) => true,
                    _ if !uses.iter().all(is_fixed) => false,
                    Some(reader) => {
                        let reader = if f[inst].flags.region.is_invariant() { reader.unwritten() } else { reader };
                        let mut changers = self.writers.iter().filter(|&&it| self.aliasing.may_change(f, it, &reader));
                        let first = changers.clone().next();
                        let is_stuck = exits > 1 || !effects.is_movable();
                        if is_stuck && changers.all(|&writer| flow.frequencies.is_cold(f[writer].block())) {
                            worth += if f.opcode(inst) == Opcode::CALL { SIZE_FOR_A_CHECK } else { load_worth };
                        }
                        first.is_none()
                    }
                    None => {
                        let moves = collects && !effects.inputs().is_empty();
                        let is_pure = effects.writes.is_empty() && Regions::COLLECTOR.contains(effects.reads) && !moves;
                        worth += if is_pure && effects.exits { SIZE_FOR_A_CHECK } else { 0 };
                        is_pure
                    }
                };
                exits += 2 * usize::from(effects.exits);
                if is_invariant {
                    f.defs(inst).iter().filter_map(|def| def.vreg()).for_each(|vreg| _ = self.invariant.insert(vreg));
                }
            }
            if let Some(exit) = Exit::of(f, flow, this, block) {
                worth +=
                    if is_invariant(f, flow, this, &self.invariant, exit.condition) { SIZE_FOR_A_CHECK } else { 0 };
                exits += if block == blocks[0] && !flow.frequencies.is_cold(exit.to) { 1 } else { 2 };
            }
        }
        worth
    }
}

fn is_invariant(f: &MachineFunction, flow: &Flow, this: Loop, known: &SparseSet<VReg>, value: Operand) -> bool {
    value.vreg().is_none_or(|vreg| known.contains(vreg) || !flow.loops.contains(this, f[f.vregs[vreg].def].block()))
}

fn is_phi_of(f: &MachineFunction, value: Operand, block: Block) -> bool {
    value.vreg().map(|vreg| f[f.vregs[vreg].def]).is_some_and(|def| def.opcode == Opcode::PHI && def.block() == block)
}

/// The value whose tag `inst` takes. It looks through a cast unless a collector could change the answer.
fn tagged_value(f: &MachineFunction, inst: Inst, collects: bool) -> Option<Operand> {
    let (Opcode::AND, &[tagged, Operand::Const(_, mask @ 1..=MAX_TAG)]) = (f.opcode(inst), f.uses(inst)) else {
        return None;
    };
    let def = f.vregs[tagged.vreg()?].def;
    let is_lasting = !collects || mask as u64 & !tag_mask(f) == 0;
    Some(if f.opcode(def) == Opcode::BITCAST && is_lasting { f.uses(def)[0] } else { tagged })
}
