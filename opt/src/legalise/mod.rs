//! Rewrites what the target cannot select into what it can.
//!
//! Needs scalarised MIR, and runs after statepoint rewriting: ties and sections are kept, and its own calls are leaves.
//! Afterwards there is no `i128` or `switch`, no access that the target finds misaligned, and no operation that
//! [`Target::selects`] or [`Target::legality`] refuses, with two exceptions because the latter sees no flag or operand:
//!
//! - where `fptosi` is to be expanded, its unchecked form stays;
//! - where `atomic_rmw` is legal, only `xchg`, `add` and `sub` stay, and the rest loop on `cmpxchg`.
//!
//! An expansion is a function from values to a value. It asks for each operation that it needs through
//! [`Legaliser::op`], which emits the operation or expands it in turn, so an expansion never asks what is legal and no
//! illegal instruction is ever made.

mod atomic;
mod calls;
mod clusters;
mod doubts;
mod float;
mod halves;
mod integer;
mod memory;
mod optional;
pub(crate) mod parts;
mod promote;
mod switch;
mod vector;

use arrayvec::ArrayVec;
use tiedown_mir::entities::EntityRef;
use tiedown_mir::target::{Legality, Optional};
use tiedown_mir::{
    Block, BlockData, Changed, Error, Flags, Inst, IntCond, MachineFunction, Opcode, Operand, Pass, PassContext,
    Result, Scalar, Site, StackObject, Stage, Target, Type,
};

use self::doubts::Scope;
use self::parts::{Output, Parts};
use crate::flow::edges::EdgeMoves;
use crate::scalar::identities::identity;

/// Expansions nest less deeply than this unless a target refuses operations that are defined by one another.
const MAX_DEPTH: u32 = 24;

/// The `legalise` pass.
#[derive(Default)]
pub struct Legalise {
    layout: Vec<Block>,
    old: Vec<Inst>,
    buffers: Buffers,
    doubts: doubts::Doubts,
}

#[derive(Default)]
struct Buffers {
    out: Output,
    halves: Parts,
    operands: Vec<Operand>,
    edges: EdgeMoves,
    switch: switch::Buffers,
}

impl Pass for Legalise {
    fn name(&self) -> &'static str {
        "legalise"
    }

    fn stages(&self) -> &'static [Stage] {
        &[Stage::Generic]
    }

    fn run(&mut self, f: &mut MachineFunction, cx: &mut PassContext<'_>) -> Result<Changed> {
        self.buffers.halves.clear();
        self.buffers.edges.clear();
        calls::split_signature(&mut f.signature);
        let scope = self.doubts.scope(f, cx.target);
        if scope == Scope::Nothing {
            return Ok(Changed::Nothing);
        }
        self.layout.clear();
        std::mem::swap(&mut self.layout, &mut f.layout);
        let mut legaliser = Legaliser {
            target: cx.target,
            misaligned: cx.target.allows_misaligned(),
            old_blocks: f.blocks.len(),
            f,
            buffers: &mut self.buffers,
            block: Block::NONE,
            depth: 0,
            error: None,
            leaf_site: None,
            scratch: None,
            stored_vector: None,
            changed: Changed::Nothing,
        };
        for &block in &self.layout {
            legaliser.f.layout.push(block);
            let insts = legaliser.f.insts(block);
            let is_illegal = |&inst: &Inst| {
                (scope == Scope::Everything || self.doubts.has(legaliser.f.opcode(inst))) && !legaliser.is_legal(inst)
            };
            let start = if scope == Scope::Switches { insts.len() - 1 } else { 0 };
            if let Some(first) = insts[start..].iter().position(is_illegal).map(|at| start + at) {
                legaliser.f.insts(block).clone_into(&mut self.old);
                legaliser.rewrite_block(block, &self.old, first)?;
            }
        }
        legaliser.buffers.edges.apply(legaliser.f);
        Ok(legaliser.changed)
    }
}

/// An operation that is not yet an instruction.
#[derive(Clone, Copy)]
struct Op<'a> {
    opcode: Opcode,
    /// Of the first result, or of the value that is stored.
    ty: Type,
    uses: &'a [Operand],
    flags: Flags,
}

struct Legaliser<'a> {
    f: &'a mut MachineFunction,
    target: &'a dyn Target,
    buffers: &'a mut Buffers,
    misaligned: bool,
    /// How many blocks had been made before the pass.
    old_blocks: usize,
    /// The block that `buffers.out` will fill.
    block: Block,
    depth: u32,
    error: Option<Error>,
    leaf_site: Option<Site>,
    /// Where vectors are joined and taken apart.
    scratch: Option<StackObject>,
    /// The vector that the scratch object holds, as long as this is the last instruction.
    stored_vector: Option<(Operand, Option<Inst>)>,
    changed: Changed,
}

impl Legaliser<'_> {
    #[inline(always)]
    fn is_legal(&self, inst: Inst) -> bool {
        let f = &*self.f;
        let data = &f[inst];
        let operands = || f.operands(inst);
        match data.opcode {
            Opcode::JUMP | Opcode::BRANCH | Opcode::BR_TABLE | Opcode::INDIRECT_BR => true,
            Opcode::MEMCPY | Opcode::MEMMOVE | Opcode::MEMSET => true,
            Opcode::PHI | Opcode::COPY => f.type_of(operands()[0]) != Type::I128,
            opcode if opcode.survives_selection() => operands().iter().all(|&operand| f.type_of(operand) != Type::I128),
            Opcode::SWITCH => false,
            opcode => {
                let operands = operands();
                let Some(&first) = operands.first() else { return true };
                let op = Op { opcode, ty: f.type_of(first), uses: &operands[data.num_defs()..], flags: data.flags };
                matches!(self.legality(op), Legality::Legal)
            }
        }
    }

    #[inline(always)]
    fn legality(&self, op: Op<'_>) -> Legality {
        let from = op.uses.first().map_or(op.ty, |&first| self.f.type_of(first));
        if op.ty.scalar() == Scalar::I128 || from.scalar() == Scalar::I128 {
            return Legality::Expand;
        }
        if op.ty.is_vector() | from.is_vector() | op.opcode.is_optional() {
            return self.optional_legality(op, from);
        }
        let ty = if matches!(op.opcode, Opcode::ICMP | Opcode::FCMP) { from } else { op.ty };
        let legality = self.target.legality(op.opcode, ty, from);
        match (op.opcode, legality) {
            (Opcode::LOAD | Opcode::STORE, _) if !self.misaligned && self.is_misaligned(op) => Legality::Expand,
            (Opcode::FPTOSI, Legality::Expand) if op.flags.unchecked && self.f.bits(ty) >= 32 => Legality::Legal,
            (Opcode::ATOMIC_RMW, Legality::Legal) => match op.uses {
                [.., Operand::Rmw(update)] if self.target.updates_atomically(*update) => Legality::Legal,
                _ => Legality::Expand,
            },
            _ => legality,
        }
    }

    /// Whether the target selects `opcode` on `ty` as it is.
    fn has(&self, opcode: Opcode, ty: Type) -> bool {
        if ty.is_vector() {
            return self.target.selects(Optional::new(opcode, ty, ty));
        }
        ty != Type::I128 && self.target.legality(opcode, ty, ty) == Legality::Legal
    }

    fn rewrite_block(&mut self, block: Block, old: &[Inst], first_illegal: usize) -> Result<()> {
        self.changed = self.changed.max(Changed::Instructions);
        self.block = block;
        let first_piece = self.f.layout.len() - 1;
        let terminator = old[old.len() - 1];
        let is_switch = self.f.opcode(terminator) == Opcode::SWITCH;
        if is_switch {
            self.f.successors(block).for_each(|to| self.buffers.edges.cut(block, to));
        }
        old[..first_illegal].clone_into(&mut self.buffers.out.insts);
        for &inst in &old[first_illegal..] {
            if self.is_legal(inst) {
                self.buffers.out.insts.push(inst);
                continue;
            }
            self.rewrite(inst);
            if let Some(error) = self.error.take() {
                self.f.set_insts(block, old);
                return Err(error.at(self.f, inst));
            }
        }
        self.f.set_insts(self.block, &self.buffers.out.insts);
        if is_switch || self.block != block {
            self.changed = Changed::ControlFlow;
            for &piece in &self.f.layout[first_piece..] {
                let outside = self.f.successors(piece).filter(|to| to.index() < self.old_blocks);
                outside.for_each(|to| self.buffers.edges.add(block, to, piece));
            }
        }
        Ok(())
    }

    fn rewrite(&mut self, inst: Inst) {
        let data = self.f[inst];
        self.buffers.out.pos = data.pos;
        match data.opcode {
            Opcode::SWITCH => return self.switch(inst),
            Opcode::BUILD_VECTOR | Opcode::EXTRACT_LANE => return self.lane_operation(inst),
            Opcode::PHI | Opcode::COPY | Opcode::IMPLICIT_DEF => return self.for_each_half(inst),
            opcode if opcode.survives_selection() => return self.split_operands(inst),
            _ => {}
        }
        // An expansion may read an operand twice, and must see the same value.
        let operands: ArrayVec<Operand, 5> = (self.f.operands(inst).iter().take(5))
            .map(|&operand| if let Operand::Undef(ty) = operand { Operand::Const(ty, 0) } else { operand })
            .collect();
        let (defs, uses) = operands.split_at(data.num_defs());
        let op = Op { opcode: data.opcode, ty: self.f.type_of(operands[0]), uses, flags: data.flags };
        let first_new = self.f.vregs.len();
        let must_stay_whole = matches!(op.opcode, Opcode::LOAD | Opcode::STORE) && op.flags.is_pinned();
        match *defs {
            [] if must_stay_whole => _ = self.untorn(op),
            [] => self.store(op),
            [result] => {
                let value = if must_stay_whole { self.untorn(op) } else { self.emit(op) };
                self.define(result, value, first_new);
            }
            _ => {
                let (value, flag) = self.overflowing(op.opcode, uses[0], uses[1]);
                self.define(defs[1], flag, first_new);
                self.define(defs[0], value, usize::MAX);
            }
        }
    }

    fn define(&mut self, def: Operand, value: Operand, first_new: usize) {
        let Some(result) = def.vreg() else { return };
        if self.f.vregs[result].ty == Type::I128 {
            let (low, high) = self.split(value);
            self.buffers.halves.bind(self.f, &mut self.buffers.out, result, &[low, high]);
        } else {
            self.buffers.out.define(self.f, result, value, first_new);
        }
    }

    /// The value of an operation with one result, made of legal instructions.
    fn emit(&mut self, op: Op<'_>) -> Operand {
        if let &[a, b] = op.uses
            && let Some(value) = identity(op.opcode, op.ty, a, b)
        {
            return value;
        }
        let legality = self.legality(op);
        if legality == Legality::Legal {
            return self.buffers.out.value(self.f, op.opcode, op.ty, op.uses, op.flags);
        }
        if self.depth > MAX_DEPTH || self.error.is_some() {
            return self.refuse(op);
        }
        self.depth += 1;
        let value = match (op.opcode, legality) {
            (Opcode::LOAD, _) => Some(self.load(op)),
            (Opcode::ATOMIC_RMW, _) => self.update_in_loop(op),
            (Opcode::CMPXCHG, _) => self.exchange_in_word(op),
            (_, Legality::Libcall(routine)) => Some(self.call_for(op, routine)),
            _ if op.ty.is_vector() => self.expand_vector(op),
            (opcode, _) if opcode.is_optional() => self.expand_optional(op),
            (_, Legality::Promote) => self.promote(op),
            _ => self.expand_float(op).or_else(|| self.by_halves(op)).or_else(|| self.expand_integer(op)),
        };
        self.depth -= 1;
        value.unwrap_or_else(|| self.refuse(op))
    }

    #[cold]
    fn refuse(&mut self, op: Op<'_>) -> Operand {
        let (opcode, ty, target) = (op.opcode, op.ty, self.target.name());
        let atomic = if op.flags.ordering == tiedown_mir::Ordering::Plain { "" } else { "atomic " };
        self.error.get_or_insert_with(|| Error::unsupported(format!("{target} has no {atomic}{opcode:?} of {ty}")));
        Operand::Const(op.ty, 0)
    }

    fn op(&mut self, opcode: Opcode, ty: Type, uses: &[Operand]) -> Operand {
        self.emit(Op { opcode, ty, uses, flags: Flags::NONE })
    }

    fn unchecked(&mut self, opcode: Opcode, ty: Type, uses: &[Operand]) -> Operand {
        self.emit(Op { opcode, ty, uses, flags: Flags::UNCHECKED })
    }

    fn unary(&mut self, opcode: Opcode, a: Operand) -> Operand {
        self.op(opcode, self.f.type_of(a), &[a])
    }

    fn binary(&mut self, opcode: Opcode, a: Operand, b: Operand) -> Operand {
        self.op(opcode, self.f.type_of(a), &[a, b])
    }

    /// `opcode a, constant`, where a shift's amount is below the width.
    fn with(&mut self, opcode: Opcode, a: Operand, constant: i128) -> Operand {
        let ty = self.f.type_of(a);
        let constant = self.int(ty, constant);
        let flags = Flags { unchecked: matches!(opcode, Opcode::SHL | Opcode::LSHR | Opcode::ASHR), ..Flags::NONE };
        self.emit(Op { opcode, ty, uses: &[a, constant], flags })
    }

    fn compare(&mut self, cond: IntCond, a: Operand, b: Operand) -> Operand {
        self.op(Opcode::ICMP, self.truth_like(a), &[a, b, Operand::IntCond(cond)])
    }

    /// What comparing `value` gives: an `i1`, or for a vector a mask.
    fn truth_like(&self, value: Operand) -> Type {
        Some(self.f.type_of(value)).filter(|ty| ty.is_vector()).map_or(Type::I1, |ty| self.int_like(ty))
    }

    fn compare_with(&mut self, cond: IntCond, a: Operand, constant: i128) -> Operand {
        let constant = self.int(self.f.type_of(a), constant);
        self.compare(cond, a, constant)
    }

    fn select(&mut self, condition: Operand, a: Operand, b: Operand) -> Operand {
        match self.f.type_of(a) {
            _ if a == b => a,
            ty if ty.is_vector() => self.unchecked(Opcode::BITSELECT, ty, &[condition, a, b]),
            ty => self.op(Opcode::SELECT, ty, &[condition, a, b]),
        }
    }

    /// `value` truncated to `ty`, or widened by `extension`.
    fn resize(&mut self, extension: Opcode, ty: Type, value: Operand) -> Operand {
        let from = self.f.type_of(value);
        let (from_bits, to_bits) = (self.f.bits(from), self.f.bits(ty));
        match value {
            _ if from_bits == to_bits => value,
            Operand::Const(_, bits) if from_bits <= 64 => {
                let spare = 64 - from_bits;
                let top = bits << spare;
                self.int(
                    ty,
                    if extension == Opcode::SEXT { (top >> spare).into() } else { (top as u64 >> spare).into() },
                )
            }
            _ => self.op(if from_bits < to_bits { extension } else { Opcode::TRUNC }, ty, &[value]),
        }
    }

    fn cast(&mut self, ty: Type, value: Operand) -> Operand {
        match value {
            _ if self.f.type_of(value) == ty => value,
            _ if ty.is_vector()
                && let Some(constant) = self.f.cast_constant(ty, value) =>
            {
                constant
            }
            _ => self.op(Opcode::BITCAST, ty, &[value]),
        }
    }

    /// The integer type with lanes as wide as those of `ty`.
    fn int_like(&self, ty: Type) -> Type {
        ty.as_int(self.f.word)
    }

    /// The low bits of `bits` as a value of type `ty`.
    fn int(&mut self, ty: Type, bits: i128) -> Operand {
        if ty != Type::I128 || i64::try_from(bits).is_ok() {
            return self.f.constant(ty, bits as i64);
        }
        self.join(Operand::Const(Type::I64, bits as i64), Operand::Const(Type::I64, (bits >> 64) as i64))
    }

    /// A block that [`start`](Self::start) will place.
    fn new_block(&mut self) -> Block {
        let block = self.f.blocks.push(BlockData::default());
        self.f.blocks[block].cold = self.f.blocks[self.block].cold;
        block
    }

    /// Finishes the current block, which has its terminator, and goes on in `block`.
    fn start(&mut self, block: Block) {
        self.f.set_insts(self.block, &self.buffers.out.insts);
        self.buffers.out.insts.clear();
        self.f.layout.push(block);
        self.block = block;
    }

    fn effect(&mut self, opcode: Opcode, operands: &[Operand]) -> Inst {
        self.buffers.out.emit(self.f, opcode, operands, Flags::NONE)
    }
}
