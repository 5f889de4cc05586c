//! Decides how each derived pointer gets across safepoints.
//!
//! One at a constant offset from its base is recomputed at each use, where the offset folds into an address. So is one
//! at an index that is live there anyway. One with no object crosses as a plain `ptr`. The rest become roots, and get
//! their bases. Offsets wrap, so nothing here assumes that a pointer is inside its object.

use tiedown_mir::analysis::Cfg;
use tiedown_mir::entities::{EntityRef, Table};
use tiedown_mir::{Block, Changed, Flags, Inst, MachineFunction, Opcode, Operand, Result, SourcePos, Type, VReg};

use super::bases::{Bases, Offset};
use super::live::{BaseTable, LiveSets};
use super::safepoint;

/// The most that an address can shift its index.
const MAX_SCALE_LOG2: i64 = 3;

/// How to make a pointer again.
#[derive(Clone, Copy, PartialEq)]
enum Recipe {
    /// Use it as it is.
    Keep,
    /// `base + (index << shift) + constant`.
    Add { base: Operand, offset: Offset, shift: u8 },
    /// Cast this value, which is no reference.
    Cast(Operand),
}

/// What is true at every safepoint that a derived pointer crosses.
#[derive(Clone, Copy)]
struct Crossing {
    index_is_live: bool,
    unscaled_is_live: bool,
}

#[derive(Default)]
pub(super) struct Recompute {
    tracked: Table<VReg, bool>,
    crossings: Table<VReg, Option<Crossing>>,
    recipes: Table<VReg, Recipe>,
    base_of: BaseTable,
    /// Each pointer's last recomputation, which serves for as long as `stretch` stays the same.
    made: Table<VReg, (u32, VReg)>,
    /// Counts the runs of instructions with no safepoint or block boundary.
    stretch: u32,
    insts: Vec<Inst>,
    after_phis: Vec<Inst>,
    /// For a predecessor of the block at hand, where the values of its phis are made.
    edge_blocks: Table<Block, (Block, Block)>,
}

/// The register that `index` is a small shift of, with the amount.
fn unscaled(f: &MachineFunction, index: VReg) -> Option<(VReg, u8)> {
    let def = f.vregs[index].def;
    match (f.opcode(def), f.uses(def)) {
        (Opcode::SHL, &[Operand::Reg(from), Operand::Const(_, shift @ 1..=MAX_SCALE_LOG2)]) => {
            Some((from.vreg, shift as u8))
        }
        _ => None,
    }
}

impl Recompute {
    pub(super) fn base_of(&self) -> &BaseTable {
        &self.base_of
    }

    pub(super) fn run(
        &mut self,
        f: &mut MachineFunction,
        cfg: &Cfg,
        bases: &mut Bases,
        live: &mut LiveSets,
    ) -> Result<Changed> {
        self.base_of.reset(0, VReg::NONE);
        if !bases.any_derived() || !self.find_crossings(f, cfg, bases, live)? {
            return Ok(Changed::Nothing);
        }
        self.choose_recipes(f, bases);
        self.made.reset(f.vregs.len(), (0, VReg::NONE));
        self.stretch = 0;
        for &block in cfg.rpo() {
            self.rewrite_block(f, block, bases);
        }
        let blocks = f.blocks.len();
        self.edge_blocks.reset(blocks, (Block::NONE, Block::NONE));
        for &block in cfg.rpo() {
            self.rewrite_phis(f, block);
        }
        Ok(if f.blocks.len() > blocks { Changed::ControlFlow } else { Changed::Instructions })
    }

    fn find_crossings(&mut self, f: &MachineFunction, cfg: &Cfg, bases: &Bases, live: &mut LiveSets) -> Result<bool> {
        let indices = |vreg| {
            let index = bases.offset(f, vreg).and_then(|offset| offset.index);
            (index, index.and_then(|index| Some(unscaled(f, index)?.0)))
        };
        self.tracked.reset(f.vregs.len(), false);
        for vreg in f.vregs.keys().filter(|&vreg| bases.is_derived(f, vreg)) {
            let (index, unscaled) = indices(vreg);
            [Some(vreg), index, unscaled].into_iter().flatten().for_each(|vreg| self.tracked[vreg] = true);
        }
        live.compute(f, cfg, |vreg| self.tracked[vreg], &self.base_of)?;
        self.crossings.reset(f.vregs.len(), None);
        let mut any = false;
        for (_, set) in live.points(f) {
            let is_live = |vreg: Option<VReg>| vreg.is_some_and(|vreg| set.binary_search(&vreg).is_ok());
            for &vreg in set.iter().filter(|&&vreg| f.vregs[vreg].ty == Type::REF) {
                let (index, unscaled) = indices(vreg);
                let crossing =
                    self.crossings[vreg].get_or_insert(Crossing { index_is_live: true, unscaled_is_live: true });
                crossing.index_is_live &= is_live(index);
                crossing.unscaled_is_live &= is_live(unscaled);
                any = true;
            }
        }
        Ok(any)
    }

    fn choose_recipes(&mut self, f: &mut MachineFunction, bases: &mut Bases) {
        self.recipes.reset(f.vregs.len(), Recipe::Keep);
        self.base_of.reset(f.vregs.len(), VReg::NONE);
        for vreg in (0..f.vregs.len()).map(VReg::new) {
            let Some(crossing) = self.crossings[vreg] else { continue };
            let offset = bases.offset(f, vreg).and_then(|offset| match offset.index {
                Some(index) if !crossing.index_is_live => {
                    let (index, shift) = unscaled(f, index).filter(|_| crossing.unscaled_is_live)?;
                    Some((Offset { index: Some(index), ..offset }, shift))
                }
                _ => Some((offset, 0)),
            });
            let base = bases.base(f, vreg);
            match (base.vreg(), offset) {
                (Some(_), Some((offset, shift))) => self.recipes[vreg] = Recipe::Add { base, offset, shift },
                (Some(base), None) => self.base_of[vreg] = base,
                (None, _) => self.recipes[vreg] = Recipe::Cast(f.new_vreg(Type::PTR).into()),
            }
        }
    }

    fn recipe(&self, value: Operand) -> Recipe {
        value.vreg().and_then(|vreg| self.recipes.get(vreg)).copied().unwrap_or(Recipe::Keep)
    }

    fn rewrite_block(&mut self, f: &mut MachineFunction, block: Block, bases: &Bases) {
        self.stretch += 1;
        for index in 0..f.insts(block).len() {
            let inst = f.insts(block)[index];
            let (result, opcode) = (f.result(inst), f.opcode(inst));
            if opcode != Opcode::PHI {
                self.insts.append(&mut self.after_phis);
            }
            self.insts.extend(bases.twin(result));
            let recipe = self.recipe(result.into());
            if matches!(recipe, Recipe::Add { .. }) {
                f.remove(inst);
                continue;
            }
            if opcode != Opcode::PHI {
                self.rewrite_uses(f, inst);
            }
            self.insts.push(inst);
            if let Recipe::Cast(Operand::Reg(raw)) = recipe {
                let cast =
                    f.new_inst(Opcode::BITCAST, &[Operand::def(raw.vreg), result.into()], Flags::NONE, f[inst].pos);
                self.after_phis.push(cast);
            }
        }
        f.set_insts(block, &self.insts);
        self.insts.clear();
    }

    fn rewrite_uses(&mut self, f: &mut MachineFunction, inst: Inst) {
        let (uses, pos) = (f.uses(inst).len(), f[inst].pos);
        let is_access = matches!(f.opcode(inst), Opcode::LOAD | Opcode::STORE);
        let call = safepoint(f, inst).map(|call| (2 + call.args.len(), call.gc.len(), call.successors.is_some()));
        let (state, kept_alive) = match call {
            Some((state, gc, is_invoke)) => (state, uses - gc - if is_invoke { 2 } else { 0 }),
            None => (uses, uses),
        };
        for at in 0..uses {
            let value = f.uses(inst)[at];
            f.uses_mut(inst)[at] = match self.recipe(value) {
                Recipe::Keep => continue,
                Recipe::Cast(raw) if at >= state => raw,
                Recipe::Add { base, .. } if at >= kept_alive => base,
                Recipe::Add { base, offset, shift } if is_access && at + 2 == uses => {
                    let sum = f.uses(inst)[at + 1].number().and_then(|own| own.checked_add(offset.constant));
                    match sum.filter(|&sum| i32::try_from(sum).is_ok()) {
                        Some(sum) => {
                            f.uses_mut(inst)[at + 1] = Operand::Imm(sum);
                            self.cook(f, Recipe::Add { base, offset: Offset { constant: 0, ..offset }, shift }, pos)
                        }
                        None => self.remake(f, value, pos),
                    }
                }
                _ => self.remake(f, value, pos),
            };
        }
        self.stretch += u32::from(call.is_some());
    }

    fn rewrite_phis(&mut self, f: &mut MachineFunction, block: Block) {
        let (phis, mut split) = (f.phis(block).len(), false);
        for index in 0..phis {
            let phi = f.insts(block)[index];
            for at in (0..f.uses(phi).len()).step_by(2) {
                let (recipe, pred) = (self.recipe(f.uses(phi)[at]), f.uses(phi)[at + 1].as_block());
                let (Some(mut pred), false) = (pred, recipe == Recipe::Keep) else { continue };
                // What is made before an invoke would have to cross it.
                if safepoint(f, f.terminator(pred)).is_some() {
                    pred = self.edge_block(f, pred, block);
                    split = true;
                }
                f.uses_mut(phi)[at] = self.cook(f, recipe, f[phi].pos);
                for inst in self.insts.drain(..) {
                    f.insert(pred, f.insts(pred).len() - 1, inst);
                }
            }
        }
        for index in 0..if split { phis } else { 0 } {
            for operand in f.uses_mut(f.insts(block)[index]) {
                let edge = operand.as_block().and_then(|pred| self.edge_blocks.get(pred));
                if let Some(&(_, middle)) = edge.filter(|&&(to, _)| to == block) {
                    *operand = Operand::block(middle);
                }
            }
        }
    }

    /// Splits an edge once, leaving the phis to the caller, who renames all of a shared pad's edges in one walk.
    fn edge_block(&mut self, f: &mut MachineFunction, from: Block, to: Block) -> Block {
        if self.edge_blocks[from].0 != to {
            let middle = f.new_block();
            f.blocks[middle].cold = f.blocks[from].cold || f.blocks[to].cold;
            f.append(middle, Opcode::JUMP, &[Operand::block(to)]);
            f.retarget(from, to, middle);
            self.edge_blocks[from] = (to, middle);
        }
        self.edge_blocks[from].1
    }

    fn remake(&mut self, f: &mut MachineFunction, value: Operand, pos: SourcePos) -> Operand {
        let Some(vreg) = value.vreg() else { return value };
        if self.made[vreg].0 != self.stretch {
            let made = self.cook(f, self.recipes[vreg], pos).vreg().unwrap_or(vreg);
            self.made[vreg] = (self.stretch, made);
        }
        self.made[vreg].1.into()
    }

    fn cook(&mut self, f: &mut MachineFunction, recipe: Recipe, pos: SourcePos) -> Operand {
        let mut emit = |f: &mut MachineFunction, opcode, ty, uses: &[Operand]| {
            let result = f.new_vreg(ty);
            let operands = [Operand::def(result), uses[0], uses[uses.len() - 1]];
            self.insts.push(f.new_inst(opcode, &operands[..1 + uses.len()], Flags::NONE, pos));
            Operand::reg(result)
        };
        let (base, offset, shift) = match recipe {
            Recipe::Keep => return Operand::None,
            Recipe::Cast(raw) => return emit(f, Opcode::BITCAST, Type::REF, &[raw]),
            Recipe::Add { base, offset, shift } => (base, offset, shift),
        };
        let (mut pointer, word) = (base, f.word);
        if let Some(mut index) = offset.index.map(Operand::reg) {
            if shift != 0 {
                index = emit(f, Opcode::SHL, word, &[index, Operand::Const(word, shift.into())]);
            }
            pointer = emit(f, Opcode::PTR_ADD, Type::REF, &[pointer, index]);
        }
        if offset.constant != 0 {
            pointer = emit(f, Opcode::PTR_ADD, Type::REF, &[pointer, Operand::Const(word, offset.constant)]);
        }
        // As a deopt value, the new pointer is a root during its call.
        if let (Some(made), Some(base)) = (pointer.vreg().filter(|_| pointer != base), base.vreg()) {
            self.base_of.grow(f.vregs.len(), VReg::NONE);
            self.base_of[made] = base;
        }
        pointer
    }
}
