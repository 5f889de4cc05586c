//! Moves loop-invariant instructions out of their loops, while there are registers to hold the results.
//!
//! Needs generic MIR, and changes no edge: an instruction goes to the block that immediately dominates its loop. It
//! moves if the loop writes nothing that it depends on, and if it is safe anywhere or would have run anyway.

use arrayvec::ArrayVec;
use tiedown_mir::analysis::{Flow, Loop};
use tiedown_mir::effects::{Place, Regions};
use tiedown_mir::entities::Table;
use tiedown_mir::{Block, Changed, Inst, MachineFunction, Opcode, Pass, PassContext, Result, Stage, Target, VReg};

use crate::scalar::pressure::{bank, registers};

/// An instruction moves only from a block that runs this many times as often as its destination.
const MIN_GAIN: f32 = 1.5;

/// The `hoist` pass.
#[derive(Default)]
pub struct Hoist {
    summaries: Table<Loop, Summary>,
    /// The last loop that was found to read each register from outside, and how often it does.
    readers: Table<VReg, (Option<Loop>, u32)>,
    blocks: Vec<Block>,
    hoisted: Vec<Inst>,
    kept: Vec<Inst>,
}

/// What a loop does, its inner loops included.
#[derive(Clone, Default)]
struct Summary {
    stores: ArrayVec<Place, 6>,
    /// What it writes apart from `stores`.
    written: Regions,
    /// It makes a call that is not cold.
    calls: bool,
    /// The integer and float registers that stay occupied throughout.
    pressure: [u32; 2],
}

impl Summary {
    fn add_store(&mut self, place: Place) {
        if self.stores.try_push(place).is_err() {
            self.written |= Regions::MEMORY;
        }
    }

    fn absorb(&mut self, inner: &Summary) {
        inner.stores.iter().for_each(|&place| self.add_store(place));
        self.written |= inner.written;
        self.calls |= inner.calls;
        self.pressure = [0, 1].map(|bank| self.pressure[bank].max(inner.pressure[bank]));
    }
}

impl Pass for Hoist {
    fn name(&self) -> &'static str {
        "hoist"
    }

    fn stages(&self) -> &'static [Stage] {
        &[Stage::Generic]
    }

    fn run(&mut self, f: &mut MachineFunction, cx: &mut PassContext<'_>) -> Result<Changed> {
        if f.layout.len() == 1 || cx.analyses.loops(f).2.is_empty() {
            return Ok(Changed::Nothing);
        }
        let flow = cx.analyses.frequencies(f);
        self.summaries.reset(flow.loops.iter().len(), Summary::default());
        self.readers.reset(f.vregs.len(), (None, 0));
        let mut changed = Changed::Nothing;
        for this in flow.loops.iter() {
            let mut summary = std::mem::take(&mut self.summaries[this]);
            if self.survey(f, flow, this, &mut summary) && self.hoist(f, flow, cx.target, this, &mut summary) {
                changed = Changed::Instructions;
            }
            if let Some(parent) = flow.loops.parent(this) {
                self.summaries[parent].absorb(&summary);
            }
        }
        Ok(changed)
    }
}

fn is_outside(f: &MachineFunction, flow: &Flow, this: Loop, vreg: VReg) -> bool {
    !flow.loops.contains(this, f[f.vregs[vreg].def].block())
}

impl Hoist {
    /// Lists the blocks that are in no inner loop and adds them to the summary. Tells whether any has an invariant.
    fn survey(&mut self, f: &MachineFunction, flow: &Flow, this: Loop, summary: &mut Summary) -> bool {
        self.blocks.clear();
        let mut rest = flow.loops.blocks(this);
        while let Some(&block) = rest.first() {
            let inner = flow.loops.headed_by(block).filter(|&inner| inner != this);
            self.blocks.extend(inner.is_none().then_some(block));
            rest = &rest[inner.map_or(1, |inner| flow.loops.blocks(inner).len())..];
        }
        let (mut pressure, mut any) = ([0; 2], false);
        f.phis(self.blocks[0]).iter().for_each(|&phi| pressure[bank(f, f.result(phi))] += 1);
        for &block in &self.blocks {
            let cold = flow.frequencies.is_cold(block);
            for &inst in &f.insts(block)[f.phis(block).len()..] {
                let mut invariant = f[inst].num_defs() == 1;
                for vreg in f.uses(inst).iter().filter_map(|operand| operand.vreg()) {
                    if !is_outside(f, flow, this, vreg) {
                        invariant = false;
                    } else if self.readers[vreg].0 == Some(this) {
                        self.readers[vreg].1 += 1;
                    } else {
                        self.readers[vreg] = (Some(this), 1);
                        pressure[bank(f, vreg)] += 1;
                    }
                }
                let effects = f.effects(inst);
                if effects.writes.is_empty() {
                    any |= invariant;
                } else if f.opcode(inst) == Opcode::STORE && effects.writes == Regions::MEMORY {
                    summary.add_store(Place::of(f, inst));
                } else {
                    summary.written |= effects.writes;
                    summary.calls |= f.opcode(inst).is_call() && !cold;
                }
            }
        }
        summary.pressure = [0, 1].map(|bank| summary.pressure[bank].max(pressure[bank]));
        any
    }

    fn hoist(
        &mut self,
        f: &mut MachineFunction,
        flow: &Flow,
        target: &dyn Target,
        this: Loop,
        summary: &mut Summary,
    ) -> bool {
        let header = flow.loops.header(this);
        let Some(before) = flow.dominators.idom(header) else { return false };
        let exit = f.terminator(before);
        if f.opcode(exit) == Opcode::INVOKE {
            return false;
        }
        // Blocks between there and the header may write anything.
        let enters = |&&pred: &&Block| flow.cfg.is_reachable(pred) && !flow.loops.contains(this, pred);
        let adjacent = flow.cfg.preds(header).iter().filter(enters).eq([&before]);
        let written = if adjacent { summary.written } else { Regions::all() };
        let registers = registers(f, target, summary.calls);
        let floor = MIN_GAIN * flow.frequencies.block(before);
        self.hoisted.clear();
        for &block in self.blocks.iter().filter(|&&block| flow.frequencies.block(block) > floor) {
            // Whether reaching the end of `before` means reaching this instruction.
            let mut certain = block == header && f.opcode(exit) == Opcode::JUMP;
            self.kept.clear();
            for index in 0..f.insts(block).len() {
                let inst = f.insts(block)[index];
                let reads = || f.uses(inst).iter().filter_map(|operand| operand.vreg());
                let arrived = |vreg| self.readers[vreg].0 == Some(this);
                if !reads().all(arrived) || !may_move(f, inst, written, &summary.stores, certain) {
                    certain = certain && !f.effects(inst).exits;
                    self.kept.push(inst);
                    continue;
                }
                let result = f.result(inst);
                let bank = bank(f, result);
                let freed = reads().filter(|&vreg| self.readers[vreg].1 == 1).count().min(1) as u32;
                if freed == 0 && summary.pressure[bank] >= registers[bank] && !is_dearer_than_reload(f.opcode(inst)) {
                    self.kept.push(inst);
                    continue;
                }
                summary.pressure[bank] += 1 - freed;
                reads().for_each(|vreg| self.readers[vreg].1 = self.readers[vreg].1.saturating_sub(1));
                // A hoisted result is guessed to have one reader, so a chain that starts goes on.
                self.readers[result] = (Some(this), 1);
                self.hoisted.push(inst);
            }
            if self.kept.len() != f.insts(block).len() {
                f.set_insts(block, &self.kept);
            }
        }
        for &inst in &self.hoisted {
            f.insert(before, f.insts(before).len() - 1, inst);
        }
        !self.hoisted.is_empty()
    }
}

fn may_move(f: &MachineFunction, inst: Inst, written: Regions, stores: &[Place], certain: bool) -> bool {
    let effects = f.effects(inst);
    let overwritten = || stores.iter().any(|store| store.may_overlap(Place::of(f, inst)));
    effects.is_movable()
        && (certain || !effects.control_dependent)
        && !effects.inputs().intersects(written)
        && !(effects.inputs().intersects(Regions::MEMORY) && overwritten())
        && is_worth_a_register(f, inst)
}

fn is_worth_a_register(f: &MachineFunction, inst: Inst) -> bool {
    match (f.opcode(inst), f.defs(inst)) {
        (Opcode::GET_PINNED | Opcode::STACK_SAVE, _) => false,
        (_, defs) => defs.len() == 1,
    }
}

fn is_dearer_than_reload(opcode: Opcode) -> bool {
    use Opcode as O;
    matches!(opcode, O::MUL | O::UMULH | O::SMULH | O::FMUL | O::FDIV | O::FREM | O::SQRT | O::SITOFP | O::UITOFP)
        || matches!(opcode, O::UDIV | O::SDIV | O::UREM | O::SREM | O::THREAD_ADDRESS)
}
