//! The `frame` pass: decides where an allocated function makes and undoes its frame.
//!
//! A block needs the frame if it calls, touches the stack, writes a register that must be saved, or has something live
//! in such a register or in a slot. At `-O2` the other blocks may run without it (shrink wrapping): an early exit skips
//! the prologue, and a cold call on the side of a hot path makes a frame of its own and drops it before rejoining.
//!
//! It leaves a `prologue` and an `epilogue` on every change of state, and each block's `framed` mark.

use tiedown_codegen as codegen;
use tiedown_mir::analysis::Estimates;
use tiedown_mir::entities::Table;
use tiedown_mir::{
    Block, Changed, Flags, Inst, InstDesc, MachineFunction, Opcode, Operand, OptLevel, Pass, PassContext, RegSet,
    Result, SourcePos, StackKind, Stage, Target, Traits,
};

/// What one more prologue or epilogue in the code costs, in runs of a prologue.
const COPY_COST: f32 = 0.04;
/// With more spill slots than this, a frame is never dropped before a return.
const MOST_SLOTS: u32 = 64;

/// Tells which instructions need a frame.
#[derive(Clone, Copy)]
struct Saves<'a> {
    target: &'a dyn Target,
    table: &'static [InstDesc],
    /// The frame saves whichever of these the function writes.
    preserved: RegSet,
    /// Those, with the pairs that overlap them.
    overlapping: RegSet,
    /// It saves the pinned registers, for an unwinder.
    pinned: bool,
}

impl<'a> Saves<'a> {
    fn of(f: &MachineFunction, target: &'a dyn Target) -> Self {
        let (file, preserved) = (target.registers(), codegen::to_preserve(f, target));
        let overlapping =
            preserved | file.pairs().iter().filter(|&it| !(file.units(it) & preserved).is_empty()).collect();
        let pinned = !codegen::pinned_to_save(f, target).is_empty();
        Saves { target, table: target.instructions(), preserved, overlapping, pinned }
    }

    fn is_needed_in(&self, f: &MachineFunction, block: Block) -> bool {
        let traits = if self.pinned { Traits::FRAME | Traits::SETS_PINNED } else { Traits::FRAME };
        let needs_frame = |&inst: &Inst| {
            let desc = f.opcode(inst).desc(self.table);
            desc.traits.intersects(traits)
                || !(desc.clobbers & self.preserved).is_empty()
                || f.operands(inst).iter().any(|operand| match *operand {
                    Operand::Slot(..) | Operand::Stack(..) => true,
                    Operand::Phys(preg, _) => operand.is_def() && self.overlapping.contains(preg),
                    _ => false,
                })
        };
        f.insts(block).iter().any(needs_frame) || codegen::emitter_makes_epilogue(f, self.target, f.terminator(block))
    }
}

/// Saved registers, and spill slots by word.
#[derive(Clone, Copy, Default, PartialEq)]
struct Held {
    regs: u64,
    slots: u64,
}

#[derive(Clone, Copy, Default)]
struct Facts {
    needs_frame: bool,
    /// What the block reads before writing it, which becomes what is live into it.
    live_in: Held,
    written: Held,
    /// Whether it follows, and whether it leads to, a block that keeps the frame.
    after: bool,
    before: bool,
    /// In each of the two plans.
    framed: [bool; 2],
}

/// Inserts prologues and epilogues.
#[derive(Default)]
pub struct PlaceFrame {
    facts: Table<Block, Facts>,
    edges: Vec<(Block, Block)>,
    work: Vec<Block>,
}

impl Pass for PlaceFrame {
    fn name(&self) -> &'static str {
        "frame"
    }

    fn stages(&self) -> &'static [Stage] {
        &[Stage::Allocated]
    }

    fn run(&mut self, f: &mut MachineFunction, cx: &mut PassContext<'_>) -> Result<Changed> {
        // The stage does not tell whether a function was saved before this pass or after it.
        if f.contains(Opcode::PROLOGUE) {
            return Ok(Changed::Nothing);
        }
        let target = cx.target;
        let saves = Saves::of(f, target);
        let needs = |block: &Block| saves.is_needed_in(f, *block);
        let everywhere = f.frame_pointer || needs(&f.entry());
        if !everywhere && !f.layout[1..].iter().any(needs) {
            return Ok(Changed::Nothing);
        }
        let plan = if everywhere || cx.options.level == OptLevel::O0 { None } else { self.shrink_wrap(f, cx, saves) };
        let Some(plan) = plan else {
            for index in 0..f.layout.len() {
                f.blocks[f.layout[index]].framed = index > 0;
                undo_before_return(f, target, f.layout[index]);
            }
            insert_at_start(f, f.entry(), Opcode::PROLOGUE);
            return Ok(Changed::Instructions);
        };

        let cfg = cx.analyses.cfg(f);
        let framed = |block| self.facts[block].framed[plan];
        self.edges.clear();
        for &block in cfg.rpo() {
            let changes = |pred: &&Block| cfg.is_reachable(**pred) && framed(**pred) != framed(block);
            let on_every_edge = cfg.preds(block).iter().all(|pred| changes(&pred));
            f.blocks[block].framed = framed(block) != (on_every_edge && block != f.entry());
            if !on_every_edge {
                self.edges.extend(cfg.preds(block).iter().filter(changes).map(|&pred| (pred, block)));
            } else if block != f.entry() {
                insert_at_start(f, block, change_to(framed(block)));
            }
            if framed(block) {
                undo_before_return(f, target, block);
            }
        }
        for &(from, to) in &self.edges {
            let mut block = from;
            if f.opcode(f.terminator(from)) != Opcode::JUMP {
                block = f.split_edge(from, to);
                f.blocks[block].framed = framed(from);
            }
            insert_at_end(f, block, change_to(framed(to)));
        }
        Ok(Changed::ControlFlow)
    }
}

fn change_to(framed: bool) -> Opcode {
    if framed { Opcode::PROLOGUE } else { Opcode::EPILOGUE }
}

fn insert_at_start(f: &mut MachineFunction, block: Block, opcode: Opcode) {
    let index = usize::from(f.opcode(f.insts(block)[0]) == Opcode::PARAMS);
    let inst = f.new_inst(opcode, &[], Flags::NONE, SourcePos(0));
    f.insert(block, index, inst);
}

fn insert_at_end(f: &mut MachineFunction, block: Block, opcode: Opcode) {
    let inst = f.new_inst(opcode, &[], Flags::NONE, f[f.terminator(block)].pos);
    f.insert(block, f.insts(block).len() - 1, inst);
}

fn returns(f: &MachineFunction, block: Block) -> bool {
    matches!(f.opcode(f.terminator(block)), Opcode::RET | Opcode::TAIL_CALL)
}

fn undo_before_return(f: &mut MachineFunction, target: &dyn Target, block: Block) {
    if returns(f, block) && !codegen::emitter_makes_epilogue(f, target, f.terminator(block)) {
        insert_at_end(f, block, Opcode::EPILOGUE);
    }
}

impl PlaceFrame {
    /// The plan that beats a frame around everything, if either does.
    fn shrink_wrap(&mut self, f: &MachineFunction, cx: &mut PassContext<'_>, saves: Saves<'_>) -> Option<usize> {
        let (target, flow) = (cx.target, cx.analyses.estimates(f));
        let is_indirect =
            |&block: &Block| f.opcode(f.terminator(block)).desc(saves.table).traits.contains(Traits::INDIRECT);
        if f.layout.iter().any(is_indirect) || f.sites.values().any(|site| site.returns_twice) {
            return None;
        }
        // An object's address may be anywhere, so a frame that has one is kept once it is made. So is one that holds
        // what the pinned registers were on entry.
        let word = f.word.bytes(f.word);
        let kept = saves.pinned
            || f.stack.values().any(|object| object.kind == StackKind::Local)
            || f.spill_bytes > MOST_SLOTS * word;
        self.find_needs(f, target, flow, saves);
        let whole = 1.0 + COPY_COST * (1 + f.layout.iter().filter(|&&block| returns(f, block)).count()) as f32;
        let plans = if kept || f.layout.iter().all(|&block| !flow.frequencies.is_cold(block)) { 1 } else { 2 };
        let costs = (0..plans).map(|plan| (plan, self.plan(f, flow, plan, kept)));
        costs.filter(|&(_, cost)| cost < whole * 0.95).min_by(|a, b| a.1.total_cmp(&b.1)).map(|(plan, _)| plan)
    }

    fn find_needs(&mut self, f: &MachineFunction, target: &dyn Target, flow: Estimates<'_>, saves: Saves<'_>) {
        let (file, word, order) = (target.registers(), f.word.bytes(f.word), flow.loops.order());
        let held = |operands: &[Operand]| {
            operands.iter().fold(Held::default(), |held, operand| match *operand {
                Operand::Phys(preg, _) => Held { regs: held.regs | (file.units(preg) & saves.preserved).0, ..held },
                Operand::Slot(slot, _) => {
                    let words = (1u64 << u32::from(slot.bytes).div_ceil(word)) - 1;
                    Held { slots: held.slots | words.rotate_left(slot.offset / word), ..held }
                }
                _ => held,
            })
        };
        self.facts.reset(f.blocks.len(), Facts::default());
        for &block in order {
            let facts = &mut self.facts[block];
            facts.needs_frame = saves.is_needed_in(f, block);
            for &inst in f.insts(block) {
                facts.live_in = facts.live_in.with_unwritten(held(f.uses(inst)), facts.written);
                facts.written = facts.written.with_unwritten(held(f.defs(inst)), Held::default());
            }
        }
        self.work.clear();
        self.work.extend_from_slice(order);
        while let Some(block) = self.work.pop() {
            let live = self.facts[block].live_in;
            self.facts[block].needs_frame |= live != Held::default();
            for &pred in flow.cfg.preds(block) {
                let Facts { live_in, written, .. } = self.facts[pred];
                self.facts[pred].live_in = live_in.with_unwritten(live, written);
                self.work.extend((self.facts[pred].live_in != live_in).then_some(pred));
            }
        }
    }

    /// Keeps the frame between the blocks that need it; in plan one, only between those that are not cold. Gives the cost.
    fn plan(&mut self, f: &MachineFunction, flow: Estimates<'_>, plan: usize, kept: bool) -> f32 {
        let (Estimates { cfg, frequencies, .. }, order) = (flow, flow.loops.order());
        for forwards in [true, false] {
            let reached: fn(&mut Facts) -> &mut bool =
                if forwards { |facts| &mut facts.after } else { |facts| &mut facts.before };
            order.iter().for_each(|&block| *reached(&mut self.facts[block]) = false);
            self.work.extend(
                order
                    .iter()
                    .filter(|&&block| self.facts[block].needs_frame && !(plan == 1 && frequencies.is_cold(block))),
            );
            while let Some(block) = self.work.pop() {
                if !std::mem::replace(reached(&mut self.facts[block]), true) {
                    self.work.extend_from_slice(if forwards { cfg.succs(block) } else { cfg.preds(block) });
                }
            }
        }
        for &block in order {
            let Facts { needs_frame, after, before, .. } = self.facts[block];
            // An epilogue waits for a join or a return, where it serves the most paths.
            let earlier =
                |&pred: &Block| flow.loops.place(pred) < flow.loops.place(block) && self.facts[pred].framed[plan];
            let inherited = block != f.entry() && cfg.preds(block).iter().all(earlier);
            self.facts[block].framed[plan] = needs_frame || inherited || (after && (before || kept));
        }
        // Likewise a prologue comes before a branch all of whose ways need it.
        for &block in order.iter().rev().filter(|&&block| !cfg.succs(block).is_empty()) {
            let later =
                |&succ: &Block| flow.loops.place(succ) > flow.loops.place(block) && self.facts[succ].framed[plan];
            self.facts[block].framed[plan] |= cfg.succs(block).iter().all(later);
        }
        if self.facts[f.entry()].framed[plan] {
            return f32::INFINITY;
        }
        let mut cost = 0.0;
        for &block in order {
            let framed = self.facts[block].framed[plan];
            cost += if framed && returns(f, block) { COPY_COST } else { 0.0 };
            for (&succ, probability) in cfg.succs(block).iter().zip(frequencies.probabilities(cfg, block)) {
                cost += match (framed, self.facts[succ].framed[plan]) {
                    (false, true) => COPY_COST + frequencies.block(block) * probability,
                    (true, false) => COPY_COST,
                    _ => 0.0,
                };
            }
        }
        cost
    }
}

impl Held {
    /// This, with whatever of `other` is not in `written`.
    fn with_unwritten(self, other: Held, written: Held) -> Held {
        Held { regs: self.regs | other.regs & !written.regs, slots: self.slots | other.slots & !written.slots }
    }
}
