//! Finds a simpler way to each value: copy propagation, constant folding, algebra, division by constants, common
//! subexpressions and redundant loads, in one walk down the dominator tree.
//!
//! Needs scalarised generic MIR. Afterwards there is no unreachable block, no branch on a constant and almost no copy,
//! a constant is the second operand of whatever commutes, and constant offsets are in their loads and stores. What it
//! makes unnecessary it leaves for `dead-code`.
//!
//! A rule maps an operation to a value. It makes what it needs through [`Simplifier::build`], which applies the rules in
//! turn, so every instruction that a rule looks at is already as simple as it gets.

mod algebra;
mod available;
mod compare;

mod division;
mod known_bits;
mod memory;
mod packing;
mod phis;
mod vectors;

use std::hash::BuildHasher;

use arrayvec::ArrayVec;
use tiedown_mir::analysis::{Cfg, Dominators, Epoch, Epochs};
use tiedown_mir::effects::{Effects, Regions};
use tiedown_mir::entities::Table;
use tiedown_mir::eval::fold;
use tiedown_mir::target::Legality;
use tiedown_mir::{
    Block, Changed, FastHasher, Flags, Inst, MachineFunction, Opcode, Operand, Pass, PassContext, Result, Stage,
    Target, Type, UseCounts, VReg,
};

use self::available::{Available, Key};
use self::memory::Memory;
use crate::flow::edges::EdgeMoves;
use crate::legalise::parts::Output;
use crate::scalar::aliases::Aliases;

/// The walk is repeated, up to this many times in all, when it cuts an edge and so may have made phis trivial.
const MAX_WALKS: usize = 3;
/// Rules that keep firing on one another's results are stopped at this depth.
const MAX_DEPTH: u32 = 8;

/// The `simplify` pass.
#[derive(Default)]
pub struct Simplify {
    tables: Tables,

    edges: EdgeMoves,
    is_top_tier: bool,
}

#[derive(Default)]
struct Tables {
    aliases: Aliases,
    /// The bits of each register that are known to be zero.
    zeros: Table<VReg, u64>,
    uses: UseCounts,
    available: Available,
    memory: Memory,
    epochs: Epochs,
    /// The instructions that rules have made for the current one.
    out: Output,
    /// The block's new list, once it differs from the old.
    insts: Vec<Inst>,
    phis: Vec<Inst>,
}

impl Pass for Simplify {
    fn name(&self) -> &'static str {
        "simplify"
    }

    fn stages(&self) -> &'static [Stage] {
        &[Stage::Generic]
    }

    fn run(&mut self, f: &mut MachineFunction, cx: &mut PassContext<'_>) -> Result<Changed> {
        self.is_top_tier = cx.options.level == tiedown_mir::OptLevel::O3;
        for walks in 0.. {
            if cx.analyses.cfg(f).remove_unreachable(f) {
                cx.analyses.invalidate();
            }
            if walks == MAX_WALKS {
                break;
            }
            let (cfg, dominators) = cx.analyses.dominators(f);
            let (cut, swapped) = self.walk(f, cx.target, cfg, dominators);
            if cut || swapped {
                cx.analyses.invalidate();
            }
            if !cut {
                break;
            }
        }
        // Whatever is cached now is current.
        Ok(Changed::Instructions)
    }
}

impl Simplify {
    /// Tells whether it cut an edge, and whether it exchanged the successors of a branch.
    fn walk(
        &mut self,
        f: &mut MachineFunction,
        target: &dyn Target,
        cfg: &Cfg,
        dominators: &Dominators,
    ) -> (bool, bool) {
        let tables = &mut self.tables;
        tables.aliases.clear();
        tables.zeros.reset(f.vregs.len(), 0);
        tables.uses.compute(f);
        tables.available.reset(f.num_insts());
        tables.memory.reset(f.blocks.len());
        tables.phis.clear();
        let mut this = Simplifier {
            relocates: f.has_statepoints(),
            f,
            target,
            cfg,
            tables,
            block: Block::NONE,
            current: Inst::NONE,
            has_epochs: false,
            depth: 0,
            swapped_edges: false,
            is_top_tier: self.is_top_tier,
        };
        for &block in dominators.preorder() {
            this.block = block;
            this.tables.available.enter(dominators.depth(block));
            this.tables.memory.enter(cfg.preds(block));
            let mut entries = cfg.preds(block).iter().filter(|&&pred| !dominators.dominates(block, pred));
            if let (Some(&pred), None) = (entries.next(), entries.next()) {
                this.learn_from_edge(pred);
            }
            this.simplify_block(block);
            this.tables.memory.leave(block);
            self.edges.fold_terminator(this.f, block);
        }
        // Values on back edges were not known when their phis were visited.
        this.tables.phis.iter().for_each(|&phi| this.tables.aliases.apply(this.f, phi));
        (self.edges.apply(this.f), this.swapped_edges)
    }
}

/// A pure operation with one result.
#[derive(Clone, Copy)]
struct Op {
    opcode: Opcode,
    ty: Type,
    /// The operands. Those that it lacks are `None`.
    a: Operand,
    b: Operand,
    c: Operand,
    flags: Flags,
}

struct Simplifier<'a> {
    f: &'a mut MachineFunction,
    target: &'a dyn Target,
    cfg: &'a Cfg,
    tables: &'a mut Tables,
    block: Block,
    /// The instruction that is being visited. Rules make theirs just before it.
    current: Inst,
    /// The epochs have been found, which is done at the first computation that reads what a collector writes.
    has_epochs: bool,
    /// The function already has statepoints, so its references must keep their names.
    relocates: bool,
    depth: u32,
    swapped_edges: bool,
    is_top_tier: bool,
}

impl Simplifier<'_> {
    fn simplify_block(&mut self, block: Block) {
        // How many of the old instructions the new list accounts for.
        let mut done = 0;
        self.tables.insts.clear();
        for index in 0..self.f.insts(block).len() {
            let inst = self.f.insts(block)[index];
            self.tables.aliases.apply(self.f, inst);
            self.current = inst;
            let value = self.visit(inst);
            if value.is_some() || !self.tables.out.insts.is_empty() {
                let Tables { insts, out, .. } = self.tables;
                insts.extend_from_slice(&self.f.insts(block)[done..index]);
                insts.append(&mut out.insts);
                insts.extend(value.is_none().then_some(inst));
                done = index + 1;
            }
            if let Some(value) = value {
                self.replace(inst, value);
            }
        }
        if done > 0 {
            self.tables.insts.extend_from_slice(&self.f.insts(block)[done..]);
            self.f.set_insts(block, &self.tables.insts);
        }
    }

    /// The value that makes `inst` unnecessary, if there is one. It may also improve `inst` in place.
    #[inline]
    fn visit(&mut self, inst: Inst) -> Option<Operand> {
        let opcode = self.f.opcode(inst);
        match opcode {
            Opcode::LOAD => self.load(inst),
            Opcode::STORE => self.store(inst),
            Opcode::PHI => {
                self.tables.phis.push(inst);
                self.phi(inst)
            }
            Opcode::JUMP => None,
            Opcode::BRANCH => self.branch(inst),
            _ => {
                let effects = self.effects(inst);
                if effects.writes.intersects(Regions::MEMORY) {
                    self.tables.memory.clobber();
                }
                // An operation that may trap merges like any other: had it trapped, so would the earlier one.
                if effects.anchored || !effects.writes.is_empty() || !Regions::COLLECTOR.contains(effects.reads) {
                    return None;
                }
                match opcode {
                    Opcode::PTR_ADD if self.is_plain_offset(inst) => None,
                    _ if self.f[inst].num_defs() == 1 => self.operation(inst, effects),
                    _ => self.overflowing(inst),
                }
            }
        }
    }

    /// The effects of an instruction that is at the current place, whose epoch is known afterwards if it matters.
    #[inline(always)]
    fn effects(&mut self, inst: Inst) -> Effects {
        let effects = self.f.effects(inst);
        if !effects.reads.is_empty() && Regions::COLLECTOR.contains(effects.reads) {
            let epoch = self.epoch();
            self.tables.epochs.place(inst, epoch);
        }
        effects
    }

    /// The epoch of the current place.
    fn epoch(&mut self) -> Epoch {
        if !std::mem::replace(&mut self.has_epochs, true) {
            self.tables.epochs.compute(self.f, self.cfg);
        }
        self.tables.epochs.before(self.current)
    }

    /// The epoch to which the result of a visited computation belongs, or none if it holds in all.
    #[inline]
    fn epoch_of(&self, inst: Inst, effects: Effects) -> Epoch {
        if effects.inputs().is_empty() { Epoch::NONE } else { self.tables.epochs.before(inst) }
    }

    /// Whether `inst` adds a constant to a pointer that has no offset of its own. Those are the commonest instructions,
    /// and accesses absorb most. The rest are cheaper to repeat than to keep in a register.
    #[inline]
    fn is_plain_offset(&self, inst: Inst) -> bool {
        matches!(*self.f.uses(inst), [base @ Operand::Reg(_), Operand::Const(_, offset)]
            if offset != 0 && self.with_constant(base, Opcode::PTR_ADD).is_none())
    }

    #[inline]
    fn operation(&mut self, inst: Inst, effects: Effects) -> Option<Operand> {
        let (result, data) = (self.f.result(inst), self.f[inst]);
        let ty = self.f.vregs[result].ty;
        if self.is_frozen(ty) {
            return None;
        }
        let uses = self.f.uses_mut(inst);
        if uses.len() >= 2 && matches!(uses[0], Operand::Const(..)) && !matches!(uses[1], Operand::Const(..)) {
            if data.opcode.commutes() {
                uses.swap(0, 1);
            } else if let [a, b, Operand::IntCond(cond)] = uses {
                (*a, *b, *cond) = (*b, *a, cond.swapped());
            }
        }
        let operand = |index: usize| uses.get(index).copied().unwrap_or(Operand::None);
        let op = Op { opcode: data.opcode, ty, a: operand(0), b: operand(1), c: operand(2), flags: data.flags };
        if op.opcode == Opcode::COPY {
            // A copy of `undef` is one value, and `undef` itself is a new one at each use.
            return Some(op.a).filter(|value| !matches!(value, Operand::Undef(_)));
        }
        if self.involves_vectors(inst, ty) {
            return self.vector_operation(inst, op);
        }
        if matches!(op.a, Operand::Const(..))
            && let Some((value, _)) = fold(op.opcode, ty, self.f.uses(inst), self.f.word)
        {
            return Some(value);
        }
        if self.depth < MAX_DEPTH {
            self.tables.out.pos = data.pos;
            self.depth += 1;
            let simpler = self.rewrite(op).or_else(|| self.is_top_tier.then(|| self.unpack(op))?);
            self.depth -= 1;
            if simpler.is_some() {
                return simpler;
            }
        }
        if ty.is_int() && ty != Type::I1 {
            let zeros = self.zeros_of_result(op);
            if zeros == u64::MAX && !effects.exits {
                return Some(Operand::Const(ty, 0));
            }
            self.tables.zeros[result] = zeros;
        }
        self.common(op, result, self.epoch_of(inst, effects))
    }

    /// An earlier result of the same operation, or else `None` after making `result` that.
    #[inline]
    fn common(&mut self, op: Op, result: VReg, epoch: Epoch) -> Option<Operand> {
        let key = Key::of(op)?;
        if let Some(found) = self.tables.available.find(key).filter(|found| found.epoch == epoch) {
            let worth_keeping = match found.value {
                // Comparing again is cheaper than keeping a truth value.
                Operand::Reg(reg) if matches!(op.opcode, Opcode::ICMP | Opcode::FCMP) => {
                    [self.block, Block::NONE].contains(&self.f[self.f.vregs[reg.vreg].def].block())
                }
                // The earlier result now serves where its promise may not have been made.
                Operand::Reg(reg) => {
                    let def = self.f.vregs[reg.vreg].def;
                    if self.f[def].flags.value_bits != op.flags.value_bits {
                        self.f[def].flags.value_bits = 0;
                    }
                    true
                }
                _ => true,
            };
            if worth_keeping {
                return Some(found.value);
            }
        }
        self.tables.available.insert(key, result.into(), 0, epoch);
        None
    }

    /// An earlier result of the same operation, or else `None` after making that of `inst` so. It is for operands that
    /// do not fit in a key, so the table is only asked for a candidate.
    fn common_by_digest(&mut self, inst: Inst, ty: Type, flags: Flags) -> Option<Operand> {
        let (f, opcode, uses) = (&*self.f, self.f.opcode(inst), self.f.uses(inst));
        let digest = FastHasher::default().hash_one((ty, uses));
        let key = Key::new(opcode, ty, Operand::Imm(digest as i64), Operand::None, 1 << 40)?;
        let is_same = |earlier: &Operand| {
            earlier.vreg().map(|vreg| f.vregs[vreg].def).is_some_and(|def| {
                (f.opcode(def), f.type_of(*earlier), f.uses(def), f[def].flags) == (opcode, ty, uses, flags)
                    && (opcode != Opcode::PHI || f[def].block() == self.block)
            })
        };
        let found = self.tables.available.find(key).map(|found| found.value).filter(is_same);
        if found.is_none() {
            self.tables.available.insert(key, f.result(inst).into(), 0, Epoch::NONE);
        }
        found
    }

    fn replace(&mut self, inst: Inst, value: Operand) {
        let result = self.f.result(inst);
        let Tables { uses, aliases, .. } = self.tables;
        uses.adjust(self.f, &[value], uses.of(result.into()) as i32);
        uses.remove(self.f, self.f.uses(inst));
        aliases.set(result, value);
        self.f.remove(inst);
    }

    /// The simplest value of an operation, with any instructions that it needs placed before the current one.
    fn build_with(&mut self, opcode: Opcode, ty: Type, uses: &[Operand], flags: Flags) -> Operand {
        let result = self.f.new_vreg(ty);
        let operands: ArrayVec<Operand, 4> = [Operand::def(result)].iter().chain(uses).copied().collect();
        let inst = self.f.new_inst(opcode, &operands, flags, self.tables.out.pos);
        self.tables.zeros.grow(self.f.vregs.len(), 0);
        let effects = self.effects(inst);
        if let Some(value) = self.operation(inst, effects) {
            self.f.remove(inst);
            return value;
        }
        self.tables.uses.add(self.f, uses);
        self.tables.out.insts.push(inst);
        result.into()
    }

    fn build(&mut self, opcode: Opcode, ty: Type, uses: &[Operand]) -> Operand {
        self.build_with(opcode, ty, uses, Flags::NONE)
    }

    fn binary(&mut self, opcode: Opcode, a: Operand, b: Operand) -> Operand {
        self.build(opcode, self.f.type_of(a), &[a, b])
    }

    /// `opcode a, constant`.
    fn with(&mut self, opcode: Opcode, a: Operand, constant: i64) -> Operand {
        self.binary(opcode, a, self.f.constant(self.f.type_of(a), constant))
    }

    /// The operands of the instruction that defines `value`, if it has this opcode, which must be pure.
    #[inline(always)]
    fn matching(&self, value: Operand, opcode: Opcode) -> Option<&[Operand]> {
        let def = self.f.vregs[value.vreg()?].def;
        if self.f.opcode(def) == opcode { self.def(value).map(|(_, uses)| uses) } else { None }
    }

    /// The opcode and operands of the instruction that defines `value`, unless a safepoint forbids redoing it here.
    #[inline(always)]
    fn def(&self, value: Operand) -> Option<(Opcode, &[Operand])> {
        let def = self.f.vregs[value.vreg()?].def;
        (!self.has_epochs || self.may_redo(def)).then(|| (self.f.opcode(def), self.f.uses(def)))
    }

    fn may_redo(&self, inst: Inst) -> bool {
        let epochs = &self.tables.epochs;
        self.f.effects(inst).may_sink_past(Regions::COLLECTOR) || epochs.before(inst) == epochs.before(self.current)
    }

    /// Whether a reference is known to be null or the start of an object, and so may stand for one that must be.
    fn is_base(&self, value: Operand) -> bool {
        value.vreg().map_or(value.number() == Some(0), |vreg| self.f.opcode(self.f.vregs[vreg].def).yields_bases())
    }

    /// The variable operand and the constant, if `value` is `opcode x, constant`.
    #[inline]
    fn with_constant(&self, value: Operand, opcode: Opcode) -> Option<(Operand, i64)> {
        match *self.matching(value, opcode)? {
            [x, Operand::Const(_, constant)] => Some((x, constant)),
            _ => None,
        }
    }

    /// Whether the current instruction is all that reads `value`, so that looking through it makes it dead.
    #[inline]
    fn is_sole_use(&self, value: Operand) -> bool {
        self.tables.uses.of(value) <= 1
    }

    #[inline]
    fn is_frozen(&self, ty: Type) -> bool {
        self.relocates && ty.is_ref()
    }

    fn has(&self, opcode: Opcode, ty: Type) -> bool {
        ty != Type::I128 && self.target.legality(opcode, ty, ty) == Legality::Legal
    }
}
