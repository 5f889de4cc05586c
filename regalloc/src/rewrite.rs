//! Puts regalloc2's answer back into the function: places for virtual registers, copies for moves, reloads and stores,
//! and blocks for the edges that have code. In a function with statepoints it also writes the trace.

use std::ops::Range;

use regalloc2::{Allocation, Edit, OperandKind, OperandPos, Output, ProgPoint};
use tiedown_mir::entities::Table;
use tiedown_mir::{
    Bank, Block, Effects, Error, Flags, Inst, MachineFunction, Opcode, Operand, RegSet, Result, Role, SourcePos,
    SpillSlot, SubReg, Target, lower, refill,
};

use crate::problem::{Binding, Job, Problem, fixed};
use crate::program::{Program, span};
use crate::registers::{Registers, native};
use crate::trace::{Event, Trace};

/// A copy, as its destination and its source.
type Move = (Operand, Operand);

/// The buffers of rewriting.
#[derive(Default)]
pub struct Rewrite {
    pub trace: Trace,
    out: Vec<Inst>,
    /// The place of each operand of the node at hand.
    places: Vec<Operand>,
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
    /// Where regalloc2's own slots start, and where they end, in words.
    slots: Range<u32>,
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
        let first = problem.home_words.next_multiple_of(widest);
        let state = &mut *self.state;
        state.slots = first..(first + self.output.num_spillslots as u32).next_multiple_of(widest);
        self.f.spill_bytes = state.slots.end.saturating_mul(word);
        state.trace.events.clear();
        state.trace.ends.clear();
        (state.trace.word_bytes, state.statepoints, state.pos) = (word, 0, SourcePos(0));
        refill(&mut state.owed, program.regions.len(), 0..0);
        state.deferred.clear();
        state.redirects.fill_with(self.f.blocks.len(), |block| block);
        state.relabelled.fill_with(if self.f.labels.is_empty() { 0 } else { self.f.blocks.len() }, |block| block);
        state.layout.clear();

        let mut edits = self.output.edits.as_slice();
        let (mut source, mut first_edge) = (Block::NONE, 0);
        for (index, (region, stretch)) in program.regions.iter().zip(&problem.stretches).enumerate() {
            self.state.out.clear();
            span(&self.state.owed[index]).for_each(|at| self.copy(self.state.deferred[at]));
            for task in span(&stretch.tasks) {
                while let [(point, Edit::Move { from, to }), rest @ ..] = edits
                    && *point <= ProgPoint::before(regalloc2::Inst::new(task))
                {
                    let bank = from.as_reg().or(to.as_reg()).map_or(0, |reg| reg.class() as usize);
                    self.copy((self.place(*to, bank), self.place(*from, bank)));
                    edits = rest;
                }
                self.task(task, (task + 1 == stretch.tasks.end as usize).then_some(index))?;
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
    fn slot(&self, offset: u32, bank: usize) -> Operand {
        let word = self.state.trace.word_bytes;
        Operand::Slot(
            SpillSlot { offset: offset.wrapping_mul(word), bytes: self.problem.slot_words[bank] * word as u8 },
            Role::empty(),
        )
    }

    #[inline]
    fn home(&self, value: usize) -> Operand {
        self.slot(self.problem.homes[value], self.program.values[value].bank.into())
    }

    #[inline]
    fn place(&self, place: Allocation, bank: usize) -> Operand {
        match place.as_reg() {
            Some(reg) => Operand::Phys(native(reg), Role::empty()),
            None => self.slot(self.state.slots.start + place.index() as u32, bank),
        }
    }

    /// Emits a task, which is the last of the region `ends` if there is one.
    #[inline]
    fn task(&mut self, task: usize, ends: Option<usize>) -> Result<()> {
        let allocations = &self.output.allocs[self.problem.operand_span(task)];
        match self.problem.tasks[task].job {
            Job::Node(node) => return self.node(node as usize, allocations, ends),
            Job::Reload(value) => self.copy((self.place(allocations[0], 0), self.home(value as usize))),
            Job::Store(value) => self.copy((self.home(value as usize), self.place(allocations[0], 0))),
            Job::Copy => {
                for pair in allocations.chunks_exact(2) {
                    let bank = pair[0].as_reg().map_or(0, |reg| reg.class() as usize);
                    self.state.before.push((self.place(pair[0], bank), self.place(pair[1], bank)));
                }
                self.move_at_once();
            }
        }
        Ok(())
    }

    #[inline]
    fn node(&mut self, node: usize, allocations: &[Allocation], ends: Option<usize>) -> Result<()> {
        let (program, steps) = (self.program, self.program.steps_of(node));
        if let Some(&last) = steps.last() {
            self.state.pos = self.f[last].pos;
        }
        self.state.places.clear();
        let mut allocations = allocations.iter();
        for at in program.operand_span(node) {
            let (operand, binding) = (program.operands[at], self.problem.bindings[at]);
            let named = if binding.contains(Binding::NAMED) { allocations.next() } else { None };
            let mut place = named
                .map_or_else(|| self.home(operand.vreg().vreg()), |&named| self.place(named, operand.class() as usize));
            if binding != Binding::NAMED {
                place = self.bind(operand, binding, place);
            }
            self.state.places.push(place);
        }
        if !self.state.before.is_empty() {
            self.move_at_once();
        }
        if self.is_traced() {
            self.trace_node(node);
        }
        let mut next = 0;
        for &step in steps {
            for operand in self.f.operands_mut(step) {
                if let Operand::Reg(reg) = *operand {
                    let whole = self.state.places[next];
                    let place = if reg.sub.is_whole() { whole } else { half_of(self.registers, whole, reg.sub) };
                    *operand = place.with_role(reg.role & (Role::DEF | Role::TIED | Role::EARLY));
                    next += 1;
                }
            }
            if self.f.opcode(step).row().is_some() { self.state.out.push(step) } else { self.pseudo(step)? }
        }
        if !self.state.after.is_empty() {
            let start = self.state.deferred.len();
            self.state.deferred.append(&mut self.state.after);
            let moves = start as u32..self.state.deferred.len() as u32;
            match ends {
                Some(region) => {
                    program.succs_of(region).iter().for_each(|succ| self.state.owed[succ.index()] = moves.clone())
                }
                None => span(&moves).for_each(|at| self.copy(self.state.deferred[at])),
            }
        }
        Ok(())
    }

    /// Plans the moves between an operand's register, its name's `place` and its home. Gives where the instruction has it.
    fn bind(&mut self, operand: regalloc2::Operand, binding: Binding, place: Operand) -> Operand {
        let register =
            fixed(operand).filter(|_| binding.contains(Binding::LOOSE)).map(|preg| Operand::Phys(preg, Role::empty()));
        if operand.kind() == OperandKind::Use {
            self.state.before.extend(register.map(|register| (register, place)));
        } else {
            let home = binding
                .contains(Binding::NAMED | Binding::HOME)
                .then(|| (self.home(operand.vreg().vreg()), register.unwrap_or(place)));
            self.state.after.extend(register.map(|register| (place, register)).into_iter().chain(home));
        }
        register.unwrap_or(place)
    }

    /// Makes the moves in `before` as if at once. A cycle is broken through a new slot.
    fn move_at_once(&mut self) {
        let mut moves = std::mem::take(&mut self.state.before);
        moves.retain(|(to, from)| to != from);
        while let Some(&(blocked, _)) = moves.first() {
            if let Some(ready) = moves.iter().position(|(to, _)| moves.iter().all(|(_, from)| from != to)) {
                self.copy(moves.remove(ready));
                continue;
            }
            let bank =
                blocked.preg().and_then(|preg| self.registers.file.bank_of(preg)).map_or(0, |bank| usize::from(bank.0));
            let word = self.state.trace.word_bytes;
            let spare = self.slot(self.f.spill_bytes / word, bank);
            self.f.spill_bytes += u32::from(self.problem.slot_words.into_iter().max().unwrap_or(1)) * word;
            self.copy((spare, blocked));
            moves.iter_mut().filter(|(_, from)| *from == blocked).for_each(|(_, from)| *from = spare);
        }
        self.state.before = moves;
    }

    #[inline]
    fn is_traced(&self) -> bool {
        self.check || !self.program.statepoints.is_empty()
    }

    fn trace_node(&mut self, node: usize) {
        let (program, Rewrite { trace, places, statepoints, .. }) = (self.program, &mut *self.state);
        let Some(&inst) = program.steps_of(node).last() else { return };
        let is_statepoint = program.statepoints.get(*statepoints).is_some_and(|next| next.node as usize == node);
        for (kind, pos) in [
            (OperandKind::Use, Some(OperandPos::Early)),
            (OperandKind::Use, Some(OperandPos::Late)),
            (OperandKind::Def, None),
        ] {
            if pos == Some(OperandPos::Late) {
                let clobbers = program.clobbers[usize::from(program.nodes[node].clobbers)];
                trace.events.extend((!clobbers.is_empty()).then_some(Event::Clobber(clobbers)));
                trace.events.extend(is_statepoint.then_some(Event::Statepoint(*statepoints as u32, inst)));
                *statepoints += usize::from(is_statepoint);
            }
            for (operand, &place) in program.operands_of(node).iter().zip(places.iter()) {
                let (value, Some(place)) = (operand.vreg().vreg(), trace.place(place)) else { continue };
                let is_wanted = self.check || program.values[value].is_ref;
                match operand.kind() {
                    OperandKind::Def if kind == OperandKind::Def => {
                        trace.events.push(Event::Write(place, value as u32))
                    }
                    OperandKind::Use if is_wanted && pos == Some(operand.pos()) => {
                        trace.events.push(Event::Read(place, value as u32, inst))
                    }
                    _ => {}
                }
            }
        }
    }

    #[inline]
    fn copy(&mut self, (to, from): Move) {
        if to != from && !matches!(from, Operand::Undef(_)) {
            let inst = self.f.new_inst(Opcode::COPY, &[to.with_role(Role::DEF), from], Flags::NONE, self.state.pos);
            self.state.out.push(inst);
            let (is_traced, trace) = (self.is_traced(), &mut self.state.trace);
            if is_traced && let (Some(to), Some(from)) = (trace.place(to), trace.place(from)) {
                trace.events.push(Event::Move { to, from });
            }
        }
    }

    /// Emits an instruction that is not the target's own, whose operands have their places.
    fn pseudo(&mut self, inst: Inst) -> Result<()> {
        match (self.f.opcode(inst), self.f.operands(inst)) {
            (Opcode::COPY, &[to, from]) if to.plain() == from.plain() || matches!(from, Operand::Undef(_)) => {}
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
                    self.copy((half_of(self.registers, whole.plain(), sub), part.plain()));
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
        let (Some(scratch), Opcode::CALL) = (free.iter().last(), self.f.opcode(call)) else {
            return Err(
                Error::new("a call that returns twice must be a plain call that clobbers a register").at(self.f, call)
            );
        };
        let (words, word, events) = (self.state.slots.end, self.state.trace.word_bytes, self.state.trace.events.len());
        let (shadow, scratch) = (self.f.spill_bytes / word, Operand::Phys(scratch, Role::empty()));
        self.f.spill_bytes += words * word;
        let copy_area = |this: &mut Self, from: u32, to: u32| {
            let slot = |index: u32| Operand::Slot(SpillSlot { offset: index * word, bytes: word as u8 }, Role::empty());
            for index in 0..words {
                this.copy((scratch, slot(from + index)));
                this.copy((slot(to + index), scratch));
            }
        };
        copy_area(self, 0, shadow);
        self.state.out.push(call);
        copy_area(self, shadow, 0);
        self.state.trace.events.truncate(events);
        Ok(())
    }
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
