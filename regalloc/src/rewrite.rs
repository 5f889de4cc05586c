//! Puts regalloc2's answer back into the function: places for virtual registers, copies for moves, reloads and stores,
//! and blocks for the edges that have code. In a function with statepoints it also writes the trace.

use std::ops::Range;

use regalloc2::{Allocation, Edit, Output};
use tiedown_mir::entities::Table;
use tiedown_mir::{
    Bank, Block, Effects, Error, Flags, Inst, MachineFunction, Opcode, Operand, RegOperand, RegSet, Result, Role,
    SourcePos, SpillSlot, SubReg, Target, lower, refill,
};

use crate::problem::{Binding, Job, Problem};
use crate::program::{Access, Program, Step, Timing, span};
use crate::registers::{Registers, foreign, native};
use crate::trace::{Event, Trace};

/// A copy of a value in `bank`.
#[derive(Clone, Copy)]
struct Move {
    to: Allocation,
    from: Allocation,
    bank: u8,
}

/// The buffers of rewriting.
#[derive(Default)]
pub struct Rewrite {
    pub trace: Trace,
    out: Vec<Inst>,
    /// The place of each operand of the node at hand.
    places: Vec<Allocation>,
    before: Vec<Move>,
    after: Vec<Move>,
    /// By region, the moves in `deferred` that its predecessor's terminator left for it.
    owed: Vec<Range<u32>>,
    deferred: Vec<Move>,
    layout: Vec<Block>,
    /// For the successors of the block being finished, the block on the edge to each.
    redirects: Table<Block, Block>,
    /// The same for the successors of indirect branches, whose labels must follow.
    relabelled: Table<Block, Block>,
    /// Where the homes start after regalloc2's own slots, and where they end, in words.
    homes: Range<u32>,
    /// The invokes that return twice, each with the copies that are to start its normal edge.
    second_returns: Vec<(Inst, Vec<Inst>)>,
    is_traced: bool,
    statepoints: usize,
    pos: SourcePos,
}

/// One rewriting under way.
pub struct Rewriter<'a> {
    pub f: &'a mut MachineFunction,
    pub target: &'a dyn Target,
    pub registers: &'a Registers,
    pub program: &'a Program,
    pub problem: &'a Problem,
    pub output: &'a Output,
    /// Whether to trace every value, for checking.
    pub check: bool,
    pub state: &'a mut Rewrite,
}

impl Rewriter<'_> {
    pub fn run(&mut self) -> Result<()> {
        let (program, problem, word) = (self.program, self.problem, self.f.word.bytes(self.f.word));
        let widest = u32::from(problem.slot_words.into_iter().max().unwrap_or(1));
        let first = (self.output.num_spillslots as u32).next_multiple_of(widest);
        let state = &mut *self.state;
        state.homes = first..(first + problem.home_words).next_multiple_of(widest);
        state.is_traced = self.check || !program.statepoints.is_empty();
        self.f.spill_bytes = state.homes.end.saturating_mul(word);
        state.trace.events.clear();
        state.trace.ends.clear();
        (state.trace.word_bytes, state.statepoints, state.pos) = (word, 0, SourcePos(0));
        refill(&mut state.owed, program.regions.len(), 0..0);
        state.deferred.clear();
        state.redirects.fill_with(self.f.blocks.len(), |block| block);
        state.relabelled.fill_with(if self.f.labels.is_empty() { 0 } else { self.f.blocks.len() }, |block| block);
        state.layout.clear();
        state.second_returns.clear();

        let (mut edits, mut task) = (self.output.edits.as_slice(), 0);
        let (mut source, mut first_edge) = (Block::NONE, 0);
        for (index, (region, stretch)) in program.regions.iter().zip(&problem.stretches).enumerate() {
            self.state.out.clear();
            span(&self.state.owed[index]).for_each(|at| self.make(self.state.deferred[at]));
            for (job, &what) in stretch.jobs.clone().zip(&problem.jobs[span(&stretch.jobs)]) {
                let operands = problem.tasks.get(task).filter(|task| task.job == job).map(|task| task.operands);
                // Each task has two points, one before it and one after.
                while let [(point, Edit::Move { from, to }), rest @ ..] = edits
                    && (point.to_index() as usize) < 2 * task + usize::from(operands.is_some())
                {
                    let bank = from.as_reg().or(to.as_reg()).map_or(0, |reg| reg.class() as u8);
                    self.make(Move { to: *to, from: *from, bank });
                    edits = rest;
                }
                task += usize::from(operands.is_some());
                let (start, end) = operands.unwrap_or_default();
                let allocations = &self.output.allocs[start as usize..end as usize];
                self.job(what, allocations, (job + 1 == stretch.jobs.end).then_some(index))?;
            }
            self.state.trace.ends.push(self.state.trace.events.len() as u32);
            if !region.is_edge {
                self.redirect(source, first_edge);
                self.f.set_insts(region.block, &self.state.out);
                self.state.layout.push(region.block);
                (source, first_edge) = (region.block, self.state.layout.len());
            } else if !self.state.out.is_empty() {
                let block = self.f.blocks.push(Default::default());
                self.f.blocks[block].cold = self.f.blocks[source].cold || self.f.blocks[region.block].cold;
                self.f.set_insts(block, &self.state.out);
                self.f.append(block, Opcode::JUMP, &[Operand::block(region.block)]);
                self.state.layout.push(block);
                self.state.redirects[region.block] = block;
            }
        }
        self.redirect(source, first_edge);
        std::mem::swap(&mut self.f.layout, &mut self.state.layout);
        for block in self.f.labels.values_mut() {
            *block = self.state.relabelled.get(*block).copied().unwrap_or(*block);
        }
        for (invoke, mut copies) in self.state.second_returns.drain(..) {
            let Some((normal, _)) = self.f.call_parts(invoke).and_then(|call| call.successors) else { continue };
            let edge = self.f.split_edge(self.f[invoke].block(), normal);
            copies.push(self.f.terminator(edge));
            self.f.set_insts(edge, &copies);
        }
        self.state.trace.spill_bytes = self.f.spill_bytes;
        Ok(())
    }

    /// Sends the edges of `source` through the blocks that were made for them, which end the layout from `first_edge`.
    fn redirect(&mut self, source: Block, first_edge: usize) {
        let Rewrite { layout, redirects, relabelled, .. } = self.state;
        if layout.len() == first_edge {
            return;
        }
        let terminator = self.f.terminator(source);
        self.f.map_successors(terminator, |succ| redirects[succ]);
        let indirect = self.f.opcode(terminator).desc(self.target.instructions()).effects.contains(Effects::INDIRECT);
        for succ in layout[first_edge..].iter().flat_map(|&edge| self.f.successors(edge)) {
            let edge = std::mem::replace(&mut redirects[succ], succ);
            if indirect && !self.f.labels.is_empty() {
                relabelled[succ] = edge;
            }
        }
    }

    #[inline]
    fn home(&self, value: u32) -> Allocation {
        let home = self.problem.homes[value as usize];
        if home.is_reg() { home } else { slot(self.state.homes.start + home.index() as u32) }
    }

    /// Emits a job, which is the last of the region `ends` if there is one.
    #[inline]
    fn job(&mut self, job: Job, allocations: &[Allocation], ends: Option<usize>) -> Result<()> {
        let (to, from, value) = match job {
            Job::Node(node) => return self.node(node as usize, allocations, ends),
            Job::Reload(value) => (allocations[0], self.home(value), value),
            Job::Store(value) => (self.home(value), allocations[0], value),
            Job::Transfer(value, from) => {
                let (to, mut from, bank) =
                    (self.home(value), self.home(from), self.program.values[value as usize].bank);
                if let Some(scratch) = self.problem.scratch[usize::from(bank)]
                    && to != from
                    && !(to.is_reg() || from.is_reg())
                {
                    let scratch = Allocation::reg(foreign(scratch, Bank(bank)));
                    self.make(Move { to: scratch, from: std::mem::replace(&mut from, scratch), bank });
                }
                (to, from, value)
            }
            Job::Copy => {
                for pair in allocations.chunks_exact(2) {
                    let bank = pair[0].as_reg().map_or(0, |reg| reg.class() as u8);
                    self.state.before.push(Move { to: pair[0], from: pair[1], bank });
                }
                self.move_at_once();
                return Ok(());
            }
        };
        self.make(Move { to, from, bank: self.program.values[value as usize].bank });
        Ok(())
    }

    #[inline]
    fn node(&mut self, node: usize, allocations: &[Allocation], ends: Option<usize>) -> Result<()> {
        let (program, steps, span_of_operands) =
            (self.program, self.program.steps_of(node), self.program.operand_span(node));
        let Some(&last) = steps.last() else { return Ok(()) };
        self.state.pos = self.f[last.inst].pos;
        let (operands, bindings) =
            (&program.operands[span_of_operands.clone()], &self.problem.bindings[span_of_operands]);
        if bindings.iter().all(|&binding| binding == Binding::NAMED) {
            return self.emit(node, steps, operands, allocations);
        }
        let (mut places, mut allocations) = (std::mem::take(&mut self.state.places), allocations.iter().copied());
        places.clear();
        for (&operand, &binding) in operands.iter().zip(bindings) {
            let named = if binding.contains(Binding::NAMED) { allocations.next() } else { None };
            let place = named.unwrap_or_else(|| self.home(operand.value));
            let is_in_place = binding == Binding::NAMED || binding == Binding::HOME;
            places.push(if is_in_place { place } else { self.bind(operand, binding, place) });
        }
        if !self.state.before.is_empty() {
            self.move_at_once();
        }
        self.emit(node, steps, operands, &places)?;
        self.state.places = places;
        let start = self.state.deferred.len() as u32;
        for at in 0..self.state.after.len() {
            if ends.is_some() {
                self.state.deferred.push(self.state.after[at])
            } else {
                self.make(self.state.after[at])
            }
        }
        if let Some(region) = ends.filter(|_| !self.state.after.is_empty()) {
            let moves = start..self.state.deferred.len() as u32;
            program.succs_of(region).iter().for_each(|succ| self.state.owed[succ.index()] = moves.clone());
        }
        self.state.after.clear();
        Ok(())
    }

    /// Emits the instructions of a node whose operands are in `places`.
    #[inline(always)]
    fn emit(&mut self, node: usize, steps: &[Step], operands: &[Access], places: &[Allocation]) -> Result<()> {
        if self.state.is_traced {
            self.trace_node(node, places);
        }
        let (mut next, word) = (0, self.state.trace.word_bytes);
        for &Step { inst: step, is_chained } in steps {
            let mut chained = if is_chained { 2 } else { 0 };
            for operand in self.f.operands_mut(step) {
                if let Operand::Reg(RegOperand { sub, role, .. }) = *operand {
                    let at = if chained > 0 { 0 } else { next };
                    (next, chained) = (next + usize::from(chained <= 0), chained - 1);
                    let (access, place) = (&operands[at], places[at]);
                    let role = role & (Role::DEF | Role::TIED | Role::EARLY);
                    *operand = operand_in(self.problem, word, place, access.bank, role);
                    if self.registers.is_half(sub) {
                        *operand = half_of(self.registers, *operand, sub);
                    }
                }
            }
            match self.f.opcode(step) {
                opcode if opcode.row().is_some() || opcode == Opcode::JUMP => self.state.out.push(step),
                _ => self.pseudo(step)?,
            }
        }
        Ok(())
    }

    /// Plans the moves between an operand's register, its name's `place` and its home. Gives where the instruction has it.
    #[inline]
    fn bind(&mut self, operand: Access, binding: Binding, place: Allocation) -> Allocation {
        let (bank, mut register) = (operand.bank, place);
        if let Some(preg) = operand.fixed().filter(|_| binding.contains(Binding::LOOSE)) {
            register = Allocation::reg(foreign(preg, Bank(bank)));
            match operand.is_def() {
                true => self.state.after.push(Move { to: place, from: register, bank }),
                false => self.state.before.push(Move { to: register, from: place, bank }),
            }
        }
        if binding.contains(Binding::FILLED) {
            self.make(Move { to: place, from: self.home(operand.value), bank });
        } else if binding.contains(Binding::NAMED | Binding::HOME) {
            let to = self.home(operand.value);
            self.state.after.push(Move { to, from: register, bank });
        }
        register
    }

    /// Makes the moves in `before` as if at once. A cycle is broken through a new slot.
    fn move_at_once(&mut self) {
        let mut moves = std::mem::take(&mut self.state.before);
        moves.retain(|it| it.to != it.from);
        while let Some(&Move { to: blocked, bank, .. }) = moves.first() {
            if let Some(ready) = moves.iter().position(|it| moves.iter().all(|other| other.from != it.to)) {
                self.make(moves.remove(ready));
                continue;
            }
            let word = self.state.trace.word_bytes;
            let spare = slot(self.f.spill_bytes / word);
            self.f.spill_bytes += u32::from(self.problem.slot_words.into_iter().max().unwrap_or(1)) * word;
            self.make(Move { to: spare, from: blocked, bank });
            moves.iter_mut().filter(|it| it.from == blocked).for_each(|it| it.from = spare);
        }
        self.state.before = moves;
    }

    fn trace_node(&mut self, node: usize, places: &[Allocation]) {
        let (program, Rewrite { trace, statepoints, .. }) = (self.program, &mut *self.state);
        let Some(&Step { inst, .. }) = program.steps_of(node).last() else { return };
        let is_statepoint = program.statepoints.get(*statepoints).is_some_and(|next| next.node as usize == node);
        for timing in [Timing::Use, Timing::LateUse, Timing::Def] {
            if timing == Timing::LateUse {
                let clobbers = program.clobbers[usize::from(program.nodes[node].clobbers)];
                trace.events.extend((!clobbers.is_empty()).then_some(Event::Clobber(clobbers)));
                trace.events.extend(is_statepoint.then_some(Event::Statepoint(*statepoints as u32, inst)));
                *statepoints += usize::from(is_statepoint);
            }
            for (operand, &place) in program.operands_of(node).iter().zip(places) {
                let place = operand_in(self.problem, trace.word_bytes, place, operand.bank, Role::empty());
                let Some(place) = trace.place(place) else { continue };
                if operand.is_def() {
                    trace.events.extend((timing == Timing::Def).then_some(Event::Write(place, operand.value)));
                } else if timing == if operand.is_late() { Timing::LateUse } else { Timing::Use }
                    && (self.check || program.values[operand.index()].is_ref)
                {
                    trace.events.push(Event::Read(place, operand.value, inst));
                }
            }
        }
    }

    #[inline]
    fn make(&mut self, Move { to, from, bank }: Move) {
        if to != from {
            let at = |place, role| operand_in(self.problem, self.state.trace.word_bytes, place, bank, role);
            self.push_copy([at(to, Role::DEF), at(from, Role::empty())]);
        }
    }

    fn copy(&mut self, to: Operand, from: Operand) {
        if to != from && !matches!(from, Operand::Undef(_)) {
            self.push_copy([to.with_role(Role::DEF), from]);
        }
    }

    #[inline]
    fn push_copy(&mut self, operands: [Operand; 2]) {
        let inst = self.f.new_inst(Opcode::COPY, &operands, Flags::NONE, self.state.pos);
        let Rewrite { out, trace, is_traced, .. } = self.state;
        out.push(inst);
        if *is_traced && let [Some(to), Some(from)] = operands.map(|operand| trace.place(operand)) {
            trace.events.push(Event::Move { to, from });
        }
    }

    /// Emits an instruction that is not the target's own, whose operands have their places.
    fn pseudo(&mut self, inst: Inst) -> Result<()> {
        match (self.f.opcode(inst), self.f.operands(inst)) {
            (Opcode::COPY, &[_, Operand::Undef(_)]) => {}
            (Opcode::COPY, &[to, from]) if !from.is_constant() && to.plain() == from.plain() => {}
            (Opcode::INSERT_SUBREG, &[.., Operand::Sub(sub)]) if !self.registers.is_half(sub) => {
                self.state.out.push(inst)
            }
            (opcode @ (Opcode::REG_SEQUENCE | Opcode::INSERT_SUBREG), &[whole, ..]) => {
                for at in (1 + usize::from(opcode == Opcode::INSERT_SUBREG)..self.f[inst].num_operands()).step_by(2) {
                    let (part, Operand::Sub(sub)) = (self.f.operands(inst)[at], self.f.operands(inst)[at + 1]) else {
                        continue;
                    };
                    if at > 2 && !self.registers.is_half(sub) {
                        return Err(Error::new("the parts of a reg_sequence overlap").at(self.f, inst));
                    }
                    // The trace has the node's write already.
                    let events = self.state.trace.events.len();
                    self.copy(half_of(self.registers, whole.plain(), sub), part.plain());
                    self.state.trace.events.truncate(events);
                }
            }
            (Opcode::CALL | Opcode::INVOKE, &[..]) if !self.problem.is_flat && self.returns_twice(inst) => {
                self.around_second_return(inst)?
            }
            _ => self.state.out.push(inst),
        }
        Ok(())
    }

    fn returns_twice(&self, call: Inst) -> bool {
        matches!(self.f.uses(call), [Operand::Site(site), ..] if self.f.sites[*site].returns_twice)
    }

    /// Keeps a copy of the spill area for the second return of `call`, by when its slots may hold other values.
    fn around_second_return(&mut self, call: Inst) -> Result<()> {
        let busy: RegSet = self.f.operands(call).iter().filter_map(|operand| operand.preg()).collect();
        let free = (lower::clobbers(self.f, self.target, call)
            & self.target.allocatable(self.f)
            & self.registers.members(Bank(0)))
            - self.registers.overlapping(busy);
        let Some(scratch) = free.iter().last() else {
            return Err(Error::new("a call that returns twice must clobber a register").at(self.f, call));
        };
        let (words, word, events) = (self.state.homes.end, self.state.trace.word_bytes, self.state.trace.events.len());
        let (shadow, scratch) = (self.f.spill_bytes / word, Operand::Phys(scratch, Role::empty()));
        self.f.spill_bytes += words * word;
        let copy_area = |this: &mut Self, from: u32, to: u32| {
            let slot = |index: u32| Operand::Slot(SpillSlot { offset: index * word, bytes: word as u8 }, Role::empty());
            for index in 0..words {
                this.copy(scratch, slot(from + index));
                this.copy(slot(to + index), scratch);
            }
        };
        copy_area(self, 0, shadow);
        self.state.out.push(call);
        let after = self.state.out.len();
        copy_area(self, shadow, 0);
        if self.f.opcode(call) == Opcode::INVOKE {
            let copies = self.state.out.split_off(after);
            self.state.second_returns.push((call, copies));
        }
        self.state.trace.events.truncate(events);
        Ok(())
    }
}

#[inline]
fn slot(word: u32) -> Allocation {
    Allocation::stack(regalloc2::SpillSlot::new(word as usize))
}

/// The MIR operand for a register or a slot of `bank`.
#[inline(always)]
fn operand_in(problem: &Problem, word_bytes: u32, place: Allocation, bank: u8, role: Role) -> Operand {
    if place.is_reg() {
        return Operand::Phys(native(regalloc2::PReg::from_index(place.index())), role);
    }
    let bytes = problem.slot_words[usize::from(bank)] * word_bytes as u8;
    Operand::Slot(SpillSlot { offset: (place.index() as u32).wrapping_mul(word_bytes), bytes }, role)
}

/// The `sub` part of a register or a slot.
fn half_of(registers: &Registers, whole: Operand, sub: SubReg) -> Operand {
    match (whole, registers.file.subreg(sub)) {
        (Operand::Phys(preg, role), _) => Operand::Phys(registers.file.part_of(preg, sub).unwrap_or(preg), role),
        (Operand::Slot(slot, role), Some(part)) => Operand::Slot(
            SpillSlot { offset: slot.offset + u32::from(part.offset / 8), bytes: (part.bits / 8) as u8 },
            role,
        ),
        _ => whole,
    }
}
