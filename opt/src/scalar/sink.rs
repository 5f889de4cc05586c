//! Moves each instruction down to the block where it is needed, if that runs less often or frees a register.
//!
//! Needs generic MIR, and changes no edge. Nothing moves into a loop, and an instruction does not move far if that would
//! keep more registers live than it frees. What reads memory moves only into a successor, and nothing passes a
//! write of what it reads.

use tiedown_mir::analysis::{Epochs, Flow};
use tiedown_mir::effects::{Effects, Regions};
use tiedown_mir::entities::Table;
use tiedown_mir::{
    Block, Changed, Inst, MachineFunction, Opcode, Operand, Pass, PassContext, Result, SharedSort, Stage, VReg,
};

use crate::loops::steps::is_step;

/// How far up the dominator tree one question is followed.
const MAX_STEPS: usize = 16;
/// A block runs less often than another if its frequency is below this share.
const RARER: f32 = 0.9;

/// The `sink` pass.
#[derive(Default)]
pub struct Sink {
    /// A block that dominates all the uses of each register that have been met.
    needed: Table<VReg, Block>,
    /// The instructions that move, uses before defs.
    moved: Vec<(Block, Inst)>,
    insts: Vec<Inst>,
    epochs: Epochs,
    /// Whether `epochs` are this function's. Only references need them.
    has_epochs: bool,
}

/// What lies between an instruction and the end of its block.
#[derive(Clone, Copy, Default)]
struct Below {
    written: Regions,
    call: bool,
}

impl Pass for Sink {
    fn name(&self) -> &'static str {
        "sink"
    }

    fn stages(&self) -> &'static [Stage] {
        &[Stage::Generic]
    }

    fn run(&mut self, f: &mut MachineFunction, cx: &mut PassContext<'_>) -> Result<Changed> {
        if f.layout.len() == 1 {
            return Ok(Changed::Nothing);
        }
        let flow = cx.analyses.frequencies(f);
        self.has_epochs = false;
        self.needed.reset(f.vregs.len(), Block::NONE);
        self.moved.clear();
        for &block in flow.cfg.rpo() {
            for (value, pred) in f.phis(block).iter().flat_map(|&phi| f.incoming(phi)) {
                if let Some(vreg) = value.vreg().filter(|_| flow.cfg.is_reachable(pred)) {
                    self.need(f, flow, vreg, pred);
                }
            }
        }
        for &block in flow.dominators.preorder().iter().rev() {
            let (first_moved, mut below) = (self.moved.len(), Below::default());
            for &inst in f.insts(block).iter().rev().take_while(|&&inst| f.opcode(inst) != Opcode::PHI) {
                let mut home = block;
                if f.may_write(inst)
                    && let writes = f.effects(inst).writes
                    && !writes.is_empty()
                {
                    below = Below { written: below.written | writes, call: below.call || f.opcode(inst).is_call() };
                } else if let [Operand::Reg(result)] = f.defs(inst)
                    && let needed = self.needed[result.vreg]
                    && needed != block
                    && needed != Block::NONE
                    && let effects = f.effects(inst)
                    && effects.may_sink_past(below.written)
                    && let Some(to) = self.destination(f, flow, (inst, effects), needed, below)
                {
                    self.moved.push((to, inst));
                    home = to;
                }
                for operand in f.uses(inst) {
                    if let Operand::Reg(reg) = operand {
                        self.need(f, flow, reg.vreg, home);
                    }
                }
            }
            if self.moved.len() > first_moved {
                let mut gone = self.moved[first_moved..].iter().rev().map(|moved| moved.1).peekable();
                self.insts.clear();
                self.insts.extend(f.insts(block).iter().filter(|inst| gone.next_if_eq(inst).is_none()));
                f.set_insts(block, &self.insts);
            }
        }
        self.moved.order_by_key(|moved| moved.0);
        for arrivals in self.moved.chunk_by(|a, b| a.0 == b.0) {
            let block = arrivals[0].0;
            f.insts(block).clone_into(&mut self.insts);
            let start = f.phis(block).len();
            self.insts.splice(start..start, arrivals.iter().rev().map(|arrival| arrival.1));
            f.set_insts(block, &self.insts);
        }
        Ok(if self.moved.is_empty() { Changed::Nothing } else { Changed::Instructions })
    }
}

impl Sink {
    #[inline]
    fn need(&mut self, f: &MachineFunction, flow: &Flow, vreg: VReg, block: Block) {
        let needed = &mut self.needed[vreg];
        if *needed == Block::NONE {
            *needed = block;
        } else if *needed != block && !flow.dominators.dominates(*needed, block) {
            let common = ancestors(flow, block).find(|&above| flow.dominators.dominates(above, *needed));
            *needed = common.unwrap_or_else(|| f[f.vregs[vreg].def].block());
        }
    }

    fn destination(
        &mut self,
        f: &MachineFunction,
        flow: &Flow,
        (inst, effects): (Inst, Effects),
        needed: Block,
        below: Below,
    ) -> Option<Block> {
        let (home, Flow { cfg, loops, frequencies, dominators }) = (f[inst].block(), flow);
        let mut path = ancestors(flow, needed).take_while(|&block| block != home);
        let is_next = |block: Block| cfg.preds(block) == [home];
        if !effects.is_computation() {
            return path.find(|&block| is_next(block));
        }
        let meets_collector = effects.reads.intersects(Regions::COLLECTOR);
        if meets_collector && !std::mem::replace(&mut self.has_epochs, true) {
            self.epochs.compute(f, cfg);
        }
        path.find(|&block| {
            if loops.innermost(block).is_some_and(|inner| !loops.contains(inner, home)) {
                return false;
            }
            if meets_collector && self.epochs.on_entry(block) != self.epochs.on_exit(home) {
                return false;
            }
            let live_there =
                |vreg: VReg| self.needed[vreg] != Block::NONE && dominators.dominates(block, self.needed[vreg]);
            let lengthened = f.uses(inst).iter().filter_map(|operand| operand.vreg()).filter(|&vreg| !live_there(vreg));
            let share = frequencies.block(block) / frequencies.block(home);
            match lengthened.map(|vreg| if f.vregs[vreg].ty.is_ref() { 2 } else { 1 }).sum() {
                _ if is_next(block) && !below.call => true,
                0 => share < 1.0 / RARER,
                1 => share < RARER || (share < 1.0 / RARER && is_step(f, inst)),
                _ => false,
            }
        })
    }
}

/// `block` and the nearest blocks that dominate it.
fn ancestors(flow: &Flow, block: Block) -> impl Iterator<Item = Block> {
    std::iter::successors(Some(block), |&block| flow.dominators.idom(block)).take(MAX_STEPS)
}
