//! Puts regalloc2's answer back into the function: places for virtual registers, copies for its moves, blocks for
//! the edges that have code, and the roots of statepoints.

use regalloc2::{Allocation, Edit, Output, ProgPoint};
use tiedown_mir::entities::Table;
use tiedown_mir::{
    Bank, Block, Effects, Error, Flags, Inst, MachineFunction, Opcode, Operand, RegSet, Result, Role, Section,
    SourcePos, SpillSlot, Target, Type, lower,
};

use crate::problem::{Problem, span};
use crate::registers::{Registers, native};
use crate::roots::{Base, Root, Roots};

/// The buffers of rewriting.
#[derive(Default)]
pub struct Rewrite {
    out: Vec<Inst>,
    operands: Vec<Operand>,
    layout: Vec<Block>,
    /// For the successors of the block being finished, the block on the edge to each.
    redirects: Table<Block, Block>,
    /// The same for the successors of indirect branches, whose labels must follow.
    relabelled: Table<Block, Block>,
}

/// One rewriting under way.
pub struct Rewriter<'a> {
    pub f: &'a mut MachineFunction,
    pub target: &'a dyn Target,
    pub registers: &'a Registers,
    pub problem: &'a Problem,
    pub output: &'a Output,
    pub roots: &'a Roots,
    /// Whether two values may have had the same spill slot.
    pub shares_slots: bool,
    pub state: &'a mut Rewrite,
}

impl Rewriter<'_> {
    pub fn run(&mut self) -> Result<()> {
        let (problem, word) = (self.problem, self.word_bytes());
        let widest = problem.slot_words.into_iter().max().unwrap_or(1);
        self.f.spill_bytes = (self.output.num_spillslots as u32).next_multiple_of(widest.into()) * word;
        let spilled_bytes = self.f.spill_bytes;
        self.state.redirects.fill_with(self.f.blocks.len(), |block| block);
        self.state.relabelled.fill_with(if self.f.labels.is_empty() { 0 } else { self.f.blocks.len() }, |block| block);
        self.state.layout.clear();
        let (mut edits, mut statepoints) = (self.output.edits.as_slice(), 0);
        let (mut source, mut first_edge) = (Block::NONE, 0);
        for region in &problem.regions {
            self.state.out.clear();
            for node in span(&region.nodes) {
                let (inst, steps) = (regalloc2::Inst::new(node), problem.steps_of(node));
                let pos = steps.first().map_or(SourcePos(0), |&step| self.f[step].pos);
                while let [(point, Edit::Move { from, to }), rest @ ..] = edits
                    && *point <= ProgPoint::before(inst)
                {
                    // The single-pass allocator repeats in each successor the moves that it puts after a branch.
                    if point.inst().raw_u32() >= region.nodes.start {
                        self.make_move(*from, *to, pos);
                    }
                    edits = rest;
                }
                let mut places = self.output.inst_allocs(inst).iter().zip(problem.operands_of(node));
                for &step in steps {
                    for at in 0..self.f[step].num_operands() {
                        if let Operand::Reg(reg) = self.f.operands(step)[at]
                            && let Some((&place, operand)) = places.next()
                        {
                            let role = reg.role & (Role::DEF | Role::TIED | Role::EARLY);
                            self.f.operands_mut(step)[at] = match self.place(place, Bank(operand.class() as u8), role) {
                                Operand::Phys(preg, role) => {
                                    Operand::Phys(self.registers.file.part_of(preg, reg.sub).unwrap_or(preg), role)
                                }
                                Operand::Slot(slot, role) if !reg.sub.is_whole() => {
                                    Operand::Slot(self.half_of(slot, reg.sub), role)
                                }
                                whole => whole,
                            };
                        }
                    }
                    if self.f.opcode(step).row().is_some() {
                        self.state.out.push(step);
                        continue;
                    }
                    if self.f.opcode(step).is_call()
                        && problem.statepoints.get(statepoints).is_some_and(|next| next.node as usize == node)
                    {
                        self.attach_roots(step, self.roots.of(statepoints));
                        statepoints += 1;
                    }
                    self.pseudo(step, spilled_bytes)?;
                }
            }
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

    fn word_bytes(&self) -> u32 {
        self.f.word.bytes(self.f.word)
    }

    #[inline]
    fn place(&self, place: Allocation, bank: Bank, role: Role) -> Operand {
        match place.as_reg() {
            Some(reg) => Operand::Phys(native(reg), role),
            None => {
                let (word, words) = (self.word_bytes(), self.problem.slot_words[usize::from(bank.0)]);
                Operand::Slot(SpillSlot { offset: place.index() as u32 * word, bytes: words * word as u8 }, role)
            }
        }
    }

    fn half_of(&self, slot: SpillSlot, sub: tiedown_mir::SubReg) -> SpillSlot {
        let part = self.registers.file.subreg(sub);
        part.map_or(slot, |part| SpillSlot {
            offset: slot.offset + u32::from(part.offset / 8),
            bytes: (part.bits / 8) as u8,
        })
    }

    fn make_move(&mut self, from: Allocation, to: Allocation, pos: SourcePos) {
        let bank = Bank(from.as_reg().or(to.as_reg()).map_or(0, |reg| reg.class() as u8));
        self.copy(self.place(to, bank, Role::DEF), self.place(from, bank, Role::empty()), pos);
    }

    fn copy(&mut self, to: Operand, from: Operand, pos: SourcePos) {
        if to.plain() != from.plain() && !matches!(from, Operand::Undef(_)) {
            let operands = [to.plain().with_role(Role::DEF), from.plain()];
            self.state.out.push(self.f.new_inst(Opcode::COPY, &operands, Flags::NONE, pos));
        }
    }

    /// Emits an instruction that is not the target's own, whose operands have their places.
    fn pseudo(&mut self, inst: Inst, spilled_bytes: u32) -> Result<()> {
        let (file, pos) = (self.registers.file, self.f[inst].pos);
        match (self.f.opcode(inst), self.f.operands(inst)) {
            (Opcode::COPY, &[to, from]) if to.plain() == from.plain() || matches!(from, Operand::Undef(_)) => {}
            (Opcode::INSERT_SUBREG, &[.., Operand::Sub(sub)]) if !self.registers.is_half(sub) => {
                self.state.out.push(inst)
            }
            (opcode @ (Opcode::REG_SEQUENCE | Opcode::INSERT_SUBREG), &[Operand::Phys(whole, _), ..]) => {
                for at in (1 + usize::from(opcode == Opcode::INSERT_SUBREG)..self.f[inst].num_operands()).step_by(2) {
                    let (part, Operand::Sub(sub)) = (self.f.operands(inst)[at], self.f.operands(inst)[at + 1]) else {
                        continue;
                    };
                    if at > 2 && !self.registers.is_half(sub) {
                        return Err(Error::new("the parts of a reg_sequence overlap").at(self.f, inst));
                    }
                    self.copy(Operand::Phys(file.part_of(whole, sub).unwrap_or(whole), Role::DEF), part, pos);
                }
            }
            (Opcode::CALL | Opcode::INVOKE, _)
                if self.shares_slots
                    && self.f.call_parts(inst).is_some_and(|call| self.f.sites[call.site].returns_twice) =>
            {
                self.around_second_return(inst, spilled_bytes)?;
            }
            _ => self.state.out.push(inst),
        }
        Ok(())
    }

    /// Keeps a copy of the spill area for the second return of `call`, by when its slots may hold other values.
    fn around_second_return(&mut self, call: Inst, bytes: u32) -> Result<()> {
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
        let (shadow, word, pos) = (self.f.spill_bytes, self.word_bytes(), self.f[call].pos);
        self.f.spill_bytes += bytes;
        let copy_area = |this: &mut Self, from: u32, to: u32| {
            let slot = |offset| Operand::Slot(SpillSlot { offset, bytes: word as u8 }, Role::empty());
            for offset in (0..bytes).step_by(word as usize) {
                this.copy(Operand::Phys(scratch, Role::DEF), slot(from + offset), pos);
                this.copy(slot(to + offset), Operand::Phys(scratch, Role::empty()), pos);
            }
        };
        copy_area(self, 0, shadow);
        self.state.out.push(call);
        copy_area(self, shadow, 0);
        Ok(())
    }

    /// Gives a statepoint a tied def and use for each place that holds a reference.
    fn attach_roots(&mut self, call: Inst, roots: &[Root]) {
        if roots.is_empty() {
            return;
        }
        let mut operands = std::mem::take(&mut self.state.operands);
        let uses = self.f.uses(call);
        let (uses, edges) = uses.split_at(uses.len() - if self.f.opcode(call) == Opcode::INVOKE { 2 } else { 0 });
        self.f.defs(call).clone_into(&mut operands);
        operands.extend(roots.iter().map(|root| self.place(root.place, Bank(0), Role::DEF | Role::TIED)));
        operands.extend_from_slice(uses);
        operands.push(Operand::Section(Section::Gc));
        for root in roots {
            operands.push(self.place(root.place, Bank(0), Role::TIED));
            operands.extend(match root.base {
                Base::Itself => None,
                Base::In(place) => Some(self.place(place, Bank(0), Role::empty())),
                Base::Null => Some(Operand::Const(Type::REF, 0)),
            });
        }
        operands.extend_from_slice(edges);
        self.f.replace(call, self.f.opcode(call), &operands);
        self.state.operands = operands;
    }
}
