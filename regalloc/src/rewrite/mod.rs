//! Writes an assignment into the function: places for virtual registers, copies for moves, reloads and stores, blocks
//! for the edges that have code, and the roots of statepoints. No other phase writes allocated MIR.
//!
//! Assignment drives it block by block: the nodes in order, and then the edges that leave the block.

mod moves;
mod roots;

use cranelift_entity::packed_option::PackedOption;
pub use moves::{Move, Source};
use tiedown_mir::entities::Table;
use tiedown_mir::{
    self as mir, Changed, Error, Flags, Inst, InstData, MachineFunction, Opcode, Operand, PReg, RegOperand, Result,
    Role, SourcePos, SpillSlot, Stage, SubReg, Target, Traits,
};

use crate::check::Trace;
use crate::ids::{Pool, Span};
use crate::input::{Block, Edge, Node, Program};
use crate::place::{Place, SpillArea};
use crate::registers::{Registers, Supply};

/// An edge with less than this share of its destination's runs may have the block of one of the last few others.
const RARE_EDGE: f32 = 0.125;
const MOST_COMPARED: usize = 4;

/// The buffers of rewriting.
#[derive(Default)]
pub struct Rewrite {
    /// The block at hand, and after that the edge at hand.
    out: Vec<Inst>,
    edge_start: usize,
    /// The code that a block's only edge left for its start.
    prefixes: Table<Block, Span<Inst>>,
    deferred: Pool<Inst>,
    layout: Vec<mir::Block>,
    /// The successors of the block at hand whose edges got blocks, with those.
    detours: Vec<(mir::Block, mir::Block)>,
    /// The latest blocks that were made for the edges to each block. Edges with the same code share one.
    made: Table<Block, [PackedOption<mir::Block>; MOST_COMPARED]>,
    /// What stands for each of those while the block's terminator is edited.
    redirects: Table<mir::Block, mir::Block>,
    /// The same for the successors of indirect branches, whose labels must follow.
    relabelled: Table<mir::Block, mir::Block>,
    moves: moves::Buffers,
    roots: roots::Buffers,
}

/// One rewriting under way.
pub struct Rewriter<'a> {
    f: &'a mut MachineFunction,
    target: &'a dyn Target,
    registers: &'a Registers,
    program: &'a Program,
    pub supply: Supply,
    pub area: &'a mut SpillArea,
    /// What the code does, if it is to be checked.
    trace: Option<&'a mut Trace>,
    state: &'a mut Rewrite,
    /// No operand is half of a pair, and nothing is traced.
    is_plain: bool,
    pos: SourcePos,
}

impl Rewrite {
    pub fn begin<'a>(
        &'a mut self,
        f: &'a mut MachineFunction,
        target: &'a dyn Target,
        registers: &'a Registers,
        program: &'a Program,
        supply: Supply,
        area: &'a mut SpillArea,
    ) -> Rewriter<'a> {
        self.prefixes.reset(program.blocks.len(), Span::default());
        self.made.reset(program.blocks.len(), Default::default());
        self.deferred.clear();
        self.layout.clear();
        self.detours.clear();
        self.redirects.fill_with(f.blocks.len(), |block| block);
        self.relabelled.fill_with(if f.labels.is_empty() { 0 } else { f.blocks.len() }, |block| block);
        self.moves.reset();
        self.roots.reset();
        Rewriter {
            f,
            target,
            registers,
            program,
            supply,
            area,
            trace: None,
            state: self,
            is_plain: registers.pairs.is_none(),
            pos: SourcePos(0),
        }
    }
}

impl<'a> Rewriter<'a> {
    /// Records what the code does in `trace`, if there is one.
    pub fn traced(self, mut trace: Option<&'a mut Trace>) -> Self {
        trace.iter_mut().for_each(|trace| trace.reset(self.program));
        Rewriter { is_plain: self.is_plain && trace.is_none(), trace, ..self }
    }

    pub fn is_checked(&self) -> bool {
        self.trace.is_some()
    }

    #[cold]
    pub fn too_few_registers(&self, node: Node) -> Error {
        Error::unsupported("its operands need more registers than there are").at(self.f, self.program.nodes[node].inst)
    }

    #[inline]
    pub fn begin_block(&mut self, block: Block) {
        self.state.out.clear();
        if !self.state.prefixes[block].is_empty() {
            self.state.out.extend_from_slice(&self.state.deferred[self.state.prefixes[block]]);
        }
        self.state.layout.push(self.program.blocks[block].original);
    }

    /// Writes a node whose operands are in `places`.
    #[inline(always)]
    pub fn node(&mut self, node: Node, inst: Inst, places: &[Place]) -> Result<()> {
        let (InstData { opcode, pos, .. }, is_plain, mut rest) = (self.f[inst], self.is_plain, places.iter());
        self.pos = pos;
        for operand in self.f.operands_mut(inst) {
            let &mut Operand::Reg(RegOperand { sub, role, .. }) = operand else { continue };
            let Some(&place) = rest.next() else { break };
            name(self.area, place, role & (Role::DEF | Role::TIED | Role::EARLY), operand);
            if !is_plain && self.registers.is_half(sub) {
                narrow_to_half(self.registers, operand, sub);
            }
        }
        if is_plain && (opcode.row().is_some() || opcode == Opcode::JUMP) {
            self.state.out.push(inst);
            return Ok(());
        }
        self.finish_node(node, places)
    }

    #[inline(never)]
    fn finish_node(&mut self, node: Node, places: &[Place]) -> Result<()> {
        let data = &self.program.nodes[node];
        let inst = data.inst;
        if let Some(trace) = &mut self.trace {
            trace.node(self.program, node, places);
        }
        if let Some(demands) = self.program.demands_of(data).filter(|demands| !demands.bases.is_empty()) {
            self.attach_roots(demands, places);
        }
        self.write(inst)
    }

    /// Writes an instruction whose operands have their places.
    #[inline]
    fn write(&mut self, inst: Inst) -> Result<()> {
        match (self.f.opcode(inst), self.f.operands(inst)) {
            (Opcode::COPY, &[to, from]) if is_idle(to, from) => {}
            (Opcode::INSERT_SUBREG, &[.., Operand::Sub(sub)]) if !self.registers.is_half(sub) => {
                self.state.out.push(inst)
            }
            (opcode @ (Opcode::REG_SEQUENCE | Opcode::INSERT_SUBREG), &[whole, ..]) => {
                for at in (1 + usize::from(opcode == Opcode::INSERT_SUBREG)..self.f[inst].num_operands()).step_by(2) {
                    let &[part, Operand::Sub(sub), ..] = &self.f.operands(inst)[at..] else { continue };
                    if at > 2 && !self.registers.is_half(sub) {
                        return Err(Error::invalid_ir("the parts of a reg_sequence overlap").at(self.f, inst));
                    }
                    self.push_copy(half_of(self.registers, whole.plain(), sub), part.plain());
                }
            }
            _ => self.state.out.push(inst),
        }
        Ok(())
    }

    fn operand(&self, place: Place, role: Role) -> Operand {
        let mut operand = Operand::None;
        name(self.area, place, role, &mut operand);
        operand
    }

    /// Adds a copy whose operands `write` gives it.
    #[inline(always)]
    fn push_copy_with(&mut self, write: impl FnOnce(&SpillArea, &mut [Operand])) {
        let draft = self.f.draft(&[Operand::None; 2]);
        let inst = self.f.finish_draft(draft, (Opcode::COPY, Flags::NONE, self.pos), |_, _, operands| {
            write(self.area, operands);
            1
        });
        self.state.out.push(inst);
    }

    fn push_copy(&mut self, to: Operand, from: Operand) {
        if !is_idle(to, from) {
            self.push_copy_with(|_, operands| operands.copy_from_slice(&[to.with_role(Role::DEF), from]));
        }
    }

    /// Lets the copies that follow be on an edge of the block, all of whose nodes are written.
    #[inline]
    pub fn begin_edge(&mut self) {
        self.state.edge_start = self.state.out.len();
        self.trace.iter_mut().for_each(|trace| trace.end_nodes());
    }

    #[inline]
    pub fn end_edge(&mut self, edge: Edge) {
        self.trace.iter_mut().for_each(|trace| trace.end_edge(edge));
        if self.state.out.len() > self.state.edge_start {
            self.place_edge_code(edge);
        }
    }

    /// Puts an edge's copies before its jump, or at the start of the only block that it leads to, or in a new block.
    fn place_edge_code(&mut self, edge: Edge) {
        let (Rewrite { out, edge_start, prefixes, deferred, made, layout, .. }, edge) =
            (&mut *self.state, self.program.edges[edge]);
        if self.f.opcode(out[*edge_start - 1]) == Opcode::JUMP {
            return out[*edge_start - 1..].rotate_left(1);
        }
        if self.program.preds[edge.to].len() == 1 {
            prefixes[edge.to] = deferred.close_with(out.drain(*edge_start..));
            return;
        }
        let [from, to] = [edge.from, edge.to].map(|block| self.program.blocks[block].original);
        let (f, code) = (&mut *self.f, &out[*edge_start..]);
        let is_cold = f.blocks[from].cold || f.blocks[to].cold;
        let is_same = |&detour: &mir::Block| {
            let made = f.insts(detour);
            (made.len(), f.blocks[detour].cold) == (code.len() + 1, is_cold)
                && made.iter().zip(code).all(|(&a, &b)| f.operands(a) == f.operands(b))
        };
        // Only one edge can fall into a shared block, and a pad is entered only by unwinding.
        let is_rare = edge.frequency < RARE_EDGE * self.program.blocks[edge.to].frequency;
        let may_share = f.opcode(out[*edge_start - 1]) != Opcode::INVOKE && is_rare;
        let detour =
            made[edge.to].iter().filter_map(|made| made.expand()).filter(|_| may_share).find(is_same).unwrap_or_else(
                || {
                    let detour = f.blocks.push(Default::default());
                    f.blocks[detour].cold = is_cold;
                    f.set_insts(detour, code);
                    f.append(detour, Opcode::JUMP, &[Operand::block(to)]);
                    layout.push(detour);
                    if may_share {
                        made[edge.to].rotate_right(1);
                        made[edge.to][0] = detour.into();
                    }
                    detour
                },
            );
        out.truncate(*edge_start);
        self.state.detours.push((to, detour));
    }

    #[inline]
    pub fn end_block(&mut self, block: Block) {
        self.trace.iter_mut().for_each(|trace| trace.end_block(block));
        let original = self.program.blocks[block].original;
        self.f.set_insts(original, &self.state.out);
        if !self.state.detours.is_empty() {
            self.redirect(self.f.terminator(original));
        }
    }

    /// Sends the edges of `terminator` through the blocks that were made for them.
    fn redirect(&mut self, terminator: Inst) {
        let Rewrite { detours, redirects, relabelled, .. } = self.state;
        detours.iter().for_each(|&(succ, detour)| redirects[succ] = detour);
        self.f.map_successors(terminator, |succ| redirects[succ]);
        let is_indirect = self.f.opcode(terminator).desc(self.target.instructions()).traits.contains(Traits::INDIRECT);
        for (succ, detour) in detours.drain(..) {
            redirects[succ] = succ;
            if is_indirect && !self.f.labels.is_empty() {
                relabelled[succ] = detour;
            }
        }
    }

    pub fn finish(self) -> Changed {
        let has_detours = self.state.layout.len() > self.program.blocks.len();
        std::mem::swap(&mut self.f.layout, &mut self.state.layout);
        for block in self.f.labels.values_mut() {
            *block = self.state.relabelled.get(*block).copied().unwrap_or(*block);
        }
        (self.f.spill_bytes, self.f.stage) = (self.area.bytes(), Stage::Allocated);
        if has_detours { Changed::ControlFlow } else { Changed::Instructions }
    }
}

/// Whether a copy would change nothing that matters.
#[inline]
fn is_idle(to: Operand, from: Operand) -> bool {
    match (to, from) {
        (Operand::Phys(to, _), Operand::Phys(from, _)) => to == from,
        (_, from) => matches!(from, Operand::Undef(_)),
    }
}

/// Makes `operand` name `place`. It is written where it lies, since one that is chosen as a value moves a byte at a time.
#[inline(always)]
fn name(area: &SpillArea, place: Place, role: Role, operand: &mut Operand) {
    match place.as_slot() {
        None => *operand = Operand::Phys(PReg(place.as_u32() as u8), role),
        Some(word) => *operand = Operand::Slot(area.slot(word), role),
    }
}

#[inline(never)]
fn narrow_to_half(registers: &Registers, operand: &mut Operand, sub: SubReg) {
    *operand = half_of(registers, *operand, sub);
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
