//! Copies bodies into their caller, without what the constant arguments make needless.
//!
//! Each safepoint of a body gets the deopt values of the call that it replaces before its own, closed by that call's id,
//! and keeps alive what that call kept alive. Where that call was an invoke, each call of the body becomes one.

use tiedown_mir::entities::{EntityRef, Table};
use tiedown_mir::inlining::{InlinedCall, Position, Scope};
use tiedown_mir::{
    Block, BlockData, CallParts, CallSite, FastMap, Flags, Inst, MachineFunction, Opcode, Operand, Passing, Safepoint,
    Section, SourcePos, StackKind, StackObject, StackObjectData, VReg,
};

use super::cost::{Estimator, known_arguments};
use crate::flow::edges::EdgeMoves;

#[derive(Default)]
pub(super) struct Splicer {
    edges: EdgeMoves,
    layout: Vec<Block>,
    /// The caller's name for each of the body's.
    blocks: Table<Block, Block>,
    values: Table<VReg, Operand>,
    objects: Table<StackObject, Option<StackObject>>,
    estimator: Estimator,
    /// Each block that returns, and each that throws, with its values.
    returns: Exits,
    throws: Exits,
    operands: Vec<Operand>,
}

#[derive(Default)]
struct Exits {
    blocks: Vec<Block>,
    values: Vec<Operand>,
}

/// The caller's number for each `pos` of one function.
struct Renumbering(FastMap<SourcePos, SourcePos>);

impl Renumbering {
    fn for_function(f: &MachineFunction) -> Renumbering {
        let size = f.layout.iter().map(|&block| f.insts(block).len()).sum();
        Renumbering(FastMap::with_capacity_and_hasher(size, Default::default()))
    }

    fn get(&mut self, f: &mut MachineFunction, old: SourcePos, position: impl FnOnce() -> Position) -> SourcePos {
        *self.0.entry(old).or_insert_with(|| f.inlining.number(position()))
    }
}

/// One body on its way into the caller.
struct Splice<'a> {
    f: &'a mut MachineFunction,
    body: &'a MachineFunction,
    tables: &'a mut Splicer,
    /// The call that it replaces.
    opcode: Opcode,
    call: CallParts<'a>,
    site: CallSite,
    scope: Scope,
    positions: Renumbering,
    /// The block that takes instructions.
    current: Block,
    /// Where the body's throws go.
    pad: Block,
}

impl Splicer {
    /// Replaces each of these calls with its body.
    pub fn run(&mut self, f: &mut MachineFunction, chosen: &FastMap<Inst, &MachineFunction>) {
        self.layout.clear();
        for index in 0..f.layout.len() {
            let block = f.layout[index];
            self.layout.push(block);
            if !f.insts(block).iter().any(|inst| chosen.contains_key(inst)) {
                continue;
            }
            let (insts, mut current) = (f.insts(block).to_vec(), block);
            let successors: Vec<_> = f.successors(block).collect();
            f.set_insts(block, &[]);
            for &inst in &insts {
                match chosen.get(&inst) {
                    Some(body) => current = self.splice(f, inst, body, [block, current]),
                    None => f.push(current, inst),
                }
            }
            if insts.last().is_some_and(|last| !chosen.contains_key(last)) {
                successors.into_iter().for_each(|to| self.edges.add(block, to, current));
            }
        }
        std::mem::swap(&mut f.layout, &mut self.layout);
        self.edges.apply(f);
    }

    /// Ends `current`, a piece of `home`, with the body of the call `inst`. Gives the block where the caller goes on.
    fn splice(
        &mut self,
        f: &mut MachineFunction,
        inst: Inst,
        body: &MachineFunction,
        [home, current]: [Block; 2],
    ) -> Block {
        let (opcode, operands) = (f.opcode(inst), f.operands(inst).to_vec());
        let (defs, uses) = operands.split_at(f[inst].num_defs());
        let Some(call) = CallParts::parse(opcode, defs, uses) else { return current };
        let scope = record(f, inst, call.symbol().unwrap_or(body.symbol), body);
        let (pos, cold, first_placed) = (f[inst].pos, f.blocks[home].cold, self.layout.len());
        f.remove(inst);
        f.frame_pointer |= body.frame_pointer;
        f.tag_bits = f.tag_bits.max(body.tag_bits);
        if body.layout.iter().any(|&block| body.opcode(body.terminator(block)) == Opcode::INVOKE) {
            f.personality = body.personality;
            let known = f.catch_types.len();
            f.catch_types.extend(body.catch_types.iter().skip(known));
        }
        self.estimator.run(body, known_arguments(&call), u32::MAX);
        self.values.reset(body.vregs.len(), Operand::None);
        self.objects.reset(body.stack.len(), None);
        self.blocks.reset(body.blocks.len(), Block::NONE);
        for &block in body.layout.iter().filter(|&&block| self.estimator.reaches(block)) {
            self.blocks[block] =
                if block == body.entry() { current } else { new_block(f, cold || body.blocks[block].cold) };
        }
        let pad = if opcode == Opcode::INVOKE { new_block(f, cold) } else { Block::NONE };
        let (site, positions) = (f.sites[call.site].clone(), Renumbering::for_function(body));
        let mut splice = Splice { f, body, tables: self, opcode, call, site, scope, positions, current, pad };
        body.layout.iter().for_each(|&block| splice.copy_block(block));
        if opcode == Opcode::TAIL_CALL {
            return current;
        }

        let (results, thrown) = defs.split_at(defs.len() - if opcode == Opcode::INVOKE { 2 } else { 0 });
        let next = match self.returns.blocks[..] {
            [only] if f.blocks[only].cold == cold => only,
            _ => new_block(f, cold),
        };
        for &block in self.returns.blocks.iter().filter(|&&block| block != next) {
            let jump = f.new_inst(Opcode::JUMP, &[Operand::block(next)], Flags::NONE, pos);
            f.push(block, jump);
        }
        if next != current {
            let placed = self.layout[first_placed..].iter().position(|&block| block == next);
            placed.into_iter().for_each(|index| _ = self.layout.remove(first_placed + index));
            self.layout.push(next);
        }
        self.returns.merge(f, next, results, pos);
        if let Some((normal, outer_pad)) = call.successors {
            self.layout.push(pad);
            self.throws.merge(f, pad, thrown, pos);
            for (from, to) in [(next, normal), (pad, outer_pad)] {
                f.append(from, Opcode::JUMP, &[Operand::block(to)]);
                self.edges.add(home, to, from);
            }
        }
        next
    }
}

fn new_block(f: &mut MachineFunction, cold: bool) -> Block {
    let block = f.blocks.push(BlockData::default());
    f.blocks[block].cold = cold;
    block
}

/// Gives the call `inst` a scope, which is followed by those of the calls that `body` has inlined itself.
fn record(f: &mut MachineFunction, inst: Inst, callee: tiedown_mir::Symbol, body: &MachineFunction) -> Scope {
    let (is_first, at) = (f.inlining.is_empty(), f.inlining.position(f[inst].pos));
    let scope = f.inlining.add(InlinedCall { callee, at });
    if is_first {
        let mut positions = Renumbering::for_function(f);
        for inst in (0..f.num_insts()).map(Inst::new) {
            let pos = f[inst].pos;
            if f.opcode(inst) != Opcode::NOP {
                f[inst].pos = positions.get(f, pos, || Position { pos, scope: None });
            }
        }
    }
    for inner in body.inlining.calls() {
        f.inlining.add(InlinedCall { at: within(scope, inner.at), ..*inner });
    }
    scope
}

/// A position of a body, once the body is in `scope`.
fn within(scope: Scope, position: Position) -> Position {
    let scope = position.scope.map_or(scope, |inner| Scope::new(scope.index() + 1 + inner.index()));
    Position { scope: Some(scope), ..position }
}

impl Exits {
    /// Defines `defs` in `block`, where the exits meet. It may be the only exit itself.
    fn merge(&mut self, f: &mut MachineFunction, block: Block, defs: &[Operand], pos: SourcePos) {
        for (index, &def) in defs.iter().enumerate() {
            let (opcode, operands) = match self.blocks.len() {
                0 => (Opcode::COPY, vec![def, Operand::Undef(f.type_of(def))]),
                1 if self.blocks[0] == block => (Opcode::COPY, vec![def, self.values[index]]),
                _ => {
                    let values = self.values.iter().skip(index).step_by(defs.len()).zip(&self.blocks);
                    let entries = values.flat_map(|(&value, &from)| [value, Operand::block(from)]);
                    (Opcode::PHI, [def].into_iter().chain(entries).collect())
                }
            };
            let inst = f.new_inst(opcode, &operands, Flags::NONE, pos);
            f.push(block, inst);
        }
        self.blocks.clear();
        self.values.clear();
    }
}

impl Splice<'_> {
    fn copy_block(&mut self, block: Block) {
        let (body, first) = (self.body, self.tables.blocks[block]);
        if first == Block::NONE {
            return;
        }
        self.current = first;
        self.tables.layout.extend((block != body.entry()).then_some(first));
        let (mut operands, taken) =
            (std::mem::take(&mut self.tables.operands), self.tables.estimator.taken(body, block));
        for &inst in body.insts(block) {
            let (mut opcode, mut flags) = (body.opcode(inst), body[inst].flags);
            operands.clear();
            match (opcode, taken) {
                (Opcode::PARAMS, _) => operands.extend_from_slice(body.defs(inst)),
                _ if self.tables.estimator.number(body.result(inst)).is_some() => continue,
                (Opcode::BRANCH | Opcode::SWITCH, Some(to)) => {
                    opcode = Opcode::JUMP;
                    operands.push(Operand::block(self.tables.blocks[to]));
                }
                (Opcode::PHI, _) => {
                    operands.push(self.rename(body.defs(inst)[0]));
                    for (value, pred) in body.incoming(inst) {
                        if self.is_live(pred, block) {
                            operands.extend([value, Operand::block(pred)].map(|operand| self.rename(operand)));
                        }
                    }
                }
                _ => operands.extend(body.operands(inst).iter().map(|&operand| self.rename(operand))),
            }
            let position = || within(self.scope, body.inlining.position(body[inst].pos));
            let pos = self.positions.get(self.f, body[inst].pos, position);
            // Memory that is constant while the callee runs need not be while the caller does.
            flags.unchecked &= opcode != Opcode::LOAD;
            match opcode {
                Opcode::PARAMS => self.pass_arguments(&operands, pos),
                Opcode::RET => self.leave(&operands, pos),
                _ if opcode.is_call() => {
                    if self.copy_call(inst, &operands, pos) {
                        break;
                    }
                }
                _ => self.emit(opcode, &operands, flags, pos),
            }
        }
        self.tables.operands = operands;
        if self.current != first {
            for to in body.successors(block).filter(|&to| taken.is_none_or(|taken| taken == to)) {
                self.tables.edges.add(first, self.tables.blocks[to], self.current);
            }
        }
    }

    /// Whether an edge of the body is copied.
    fn is_live(&self, from: Block, to: Block) -> bool {
        let estimator = &self.tables.estimator;
        estimator.reaches(from) && estimator.taken(self.body, from).is_none_or(|taken| taken == to)
    }

    #[inline]
    fn rename(&mut self, operand: Operand) -> Operand {
        let Splicer { blocks, values, objects, estimator, .. } = self.tables;
        match operand {
            Operand::Reg(reg) => {
                if matches!(values[reg.vreg], Operand::None) {
                    let fresh = || self.f.new_vreg(self.body.vregs[reg.vreg].ty).into();
                    values[reg.vreg] = estimator.number(reg.vreg).unwrap_or_else(fresh);
                }
                values[reg.vreg].with_role(reg.role)
            }
            Operand::Stack(object, offset) => Operand::Stack(
                *objects[object].get_or_insert_with(|| self.f.stack.push(self.body.stack[object])),
                offset,
            ),
            Operand::Block(block, weight) => Operand::Block(blocks[block], weight),
            Operand::Table(table) => {
                Operand::Table(self.f.tables.push(self.body.tables[table].iter().map(|&to| blocks[to]).collect()))
            }
            other => self.f.adopt_constant(self.body, other),
        }
    }

    fn emit(&mut self, opcode: Opcode, operands: &[Operand], flags: Flags, pos: SourcePos) {
        let inst = self.f.new_inst(opcode, operands, flags, pos);
        self.f.push(self.current, inst);
    }

    fn pass_arguments(&mut self, params: &[Operand], pos: SourcePos) {
        for (&param, (mut value, passing)) in params.iter().zip(self.call.arguments()) {
            if let Passing::ByVal { size, align } = passing {
                let copy =
                    Operand::Stack(self.f.stack.push(StackObjectData { size, align, kind: StackKind::Local }), 0);
                self.emit(Opcode::MEMCPY, &[copy, value, Operand::Const(self.f.word, size.into())], Flags::NONE, pos);
                value = copy;
            }
            // A parameter is one value, and `undef` is a new one at each use.
            if let Operand::Undef(_) = value {
                let def = self.rename(param);
                self.emit(Opcode::COPY, &[def, value], Flags::NONE, pos);
            } else if let Some(param) = param.vreg() {
                self.tables.values[param] = value;
            }
        }
    }

    /// Returns from the body. Unless the call was a tail call, the block is left open.
    fn leave(&mut self, values: &[Operand], pos: SourcePos) {
        if self.opcode == Opcode::TAIL_CALL {
            return self.emit(Opcode::RET, values, Flags::NONE, pos);
        }
        self.tables.returns.blocks.push(self.current);
        self.tables.returns.values.extend_from_slice(values);
    }

    /// Copies a call, whose operands have been renamed. Tells whether that has ended the block.
    fn copy_call(&mut self, inst: Inst, renamed: &[Operand], pos: SourcePos) -> bool {
        let (opcode, (defs, uses)) = (self.body.opcode(inst), renamed.split_at(self.body[inst].num_defs()));
        let Some(inner) = CallParts::parse(opcode, defs, uses) else { return false };
        let mut site = self.site_for(opcode, &inner);
        let result_types = match opcode {
            Opcode::TAIL_CALL => Some(self.body.signature.results.clone()),
            _ => site.finishes_callers.then(|| self.f.signature.results.clone()),
        };
        let mut operands = match &result_types {
            Some(types) => types.iter().map(|&ty| Operand::def(self.f.new_vreg(ty))).collect(),
            None => defs.to_vec(),
        };
        let results: Vec<_> = operands.iter().map(|def| def.plain()).collect();
        let finishes_callers = site.finishes_callers;
        let becomes_invoke = self.opcode == Opcode::INVOKE
            && opcode != Opcode::INVOKE
            && !finishes_callers
            && !site.effects.only_computes;
        if becomes_invoke {
            site.handlers.clone_from(&self.site.handlers);
            self.tables.throws.blocks.push(self.current);
            for &def in &self.call.results[self.call.results.len() - 2..] {
                let thrown = self.f.new_vreg(self.f.type_of(def));
                operands.push(Operand::def(thrown));
                self.tables.throws.values.push(thrown.into());
            }
        }
        let is_safepoint = site.safepoint != Safepoint::Leaf;
        operands.extend([Operand::Site(self.f.sites.push(site)), inner.callee]);
        operands.extend_from_slice(inner.args);
        self.add_sections(&mut operands, opcode, &inner, is_safepoint);

        if becomes_invoke {
            let cold = self.f.blocks[self.current].cold;
            let normal = new_block(self.f, cold);
            operands.extend([normal, self.pad].map(Operand::block));
            self.emit(Opcode::INVOKE, &operands, Flags::NONE, pos);
            self.current = normal;
            self.tables.layout.push(normal);
        } else if opcode == Opcode::INVOKE {
            operands.extend_from_slice(&uses[uses.len() - 2..]);
            self.emit(opcode, &operands, Flags::NONE, pos);
        } else {
            self.emit(Opcode::CALL, &operands, Flags::NONE, pos);
        }
        if finishes_callers {
            self.emit(Opcode::RET, &results, Flags::NONE, pos);
        } else if opcode == Opcode::TAIL_CALL {
            self.leave(&results, pos);
        }
        result_types.is_some()
    }

    /// The record of one of the body's calls, in its new place.
    fn site_for(&self, opcode: Opcode, inner: &CallParts<'_>) -> CallSite {
        let (mut site, outer) = (self.body.sites[inner.site].clone(), &self.site);
        if opcode == Opcode::TAIL_CALL {
            // The body's frame was gone during this call, and the caller waited in its own.
            let safepoint = if site.effects.only_computes { Safepoint::Leaf } else { outer.safepoint };
            return CallSite { safepoint, id: outer.id, deopt_live_in: outer.deopt_live_in, ..site };
        }
        site.deopt_live_in &= self.call.deopt.is_empty();
        // In a function with references, a leaf call has promised this for everything below it.
        let has_state = !(inner.deopt.is_empty() && inner.objects.is_empty() && inner.gc.is_empty());
        if outer.safepoint == Safepoint::Leaf
            && self.opcode != Opcode::TAIL_CALL
            && self.f.has_references()
            && !has_state
        {
            site.safepoint = Safepoint::Leaf;
        }
        site
    }

    /// Adds the deopt values and the roots of one of the body's calls to its `operands`.
    fn add_sections(&self, operands: &mut Vec<Operand>, opcode: Opcode, inner: &CallParts<'_>, is_safepoint: bool) {
        let is_chained = is_safepoint && self.opcode != Opcode::TAIL_CALL && self.site.safepoint != Safepoint::Leaf;
        let outer = if is_chained { self.call } else { CallParts { deopt: &[], objects: &[], gc: &[], ..self.call } };
        let id = [Operand::Imm(self.site.id as i64)];
        let closing = if is_chained && opcode != Opcode::TAIL_CALL { &id[..] } else { &[] };
        let sections = [
            (Section::Deopt, [outer.deopt, closing, inner.deopt, &[]]),
            (Section::Gc, [outer.objects, inner.objects, outer.gc, inner.gc]),
        ];
        for (section, lists) in sections.iter().filter(|(_, lists)| lists.iter().any(|list| !list.is_empty())) {
            operands.push(Operand::Section(*section));
            operands.extend(lists.iter().copied().flatten());
        }
    }
}
