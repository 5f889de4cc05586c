//! Copies regions of blocks. Peeling, unrolling, rotating and threading are all a copy and a few moved edges.
//!
//! A *region* is entered only at its first block, its head. The edges of a copy that lead to the head or out of the
//! region go where the original's do. A client makes copies of any regions that do not overlap, and then may send an edge
//! to a copy of its target, or fold a branch. Phis and SSA form are repaired once for all of that.

use tiedown_mir::analysis::Analyses;
use tiedown_mir::entities::Table;
use tiedown_mir::ssa::{Ssa, Variable};
use tiedown_mir::{Block, Changed, MachineFunction, Opcode, Operand, SharedSort, VReg};

#[derive(Default)]
pub(crate) struct Duplicator {
    /// For each original that has been copied, the head of its region.
    heads: Table<Block, Block>,
    /// For each copy, its original. Any other block is its own.
    originals: Table<Block, Block>,
    /// The latest copy of each block and register.
    blocks: Table<Block, Block>,
    vregs: Table<VReg, VReg>,
    /// Each register that was copied, with the copy.
    renamed: Vec<(VReg, VReg)>,
    variables: Table<VReg, Option<Variable>>,
    /// A phi's value for each predecessor.
    incoming: Table<Block, Operand>,
    places: Table<Block, u32>,
    operands: Vec<Operand>,
    ssa: Ssa,
    any: bool,
}

/// Whether the edges out of `block` can be sent elsewhere.
pub(crate) fn can_retarget(f: &MachineFunction, block: Block) -> bool {
    f.opcode(f.terminator(block)) != Opcode::INDIRECT_BR
}

/// How many instructions a copy of `blocks` has, unless that is more than `limit` or one of them must stay unique.
pub(crate) fn size_of_copy(f: &MachineFunction, blocks: &[Block], limit: usize) -> Option<usize> {
    let mut size = 0;
    for &inst in blocks.iter().flat_map(|&block| f.insts(block)) {
        let is_unique = matches!(f.opcode(inst), Opcode::INDIRECT_BR | Opcode::PARAMS)
            || f.callee(inst).is_some_and(|(site, _)| site.patchable || site.patch_bytes != 0 || site.returns_twice)
            || f.opcode(inst) == Opcode::INVOKE && f.defs(inst).iter().any(|&def| f.type_of(def).is_vector());
        size += usize::from(!matches!(f.opcode(inst), Opcode::PHI | Opcode::JUMP)) + f[inst].num_operands() / 8;
        if let Some(&Operand::Table(table)) = f.uses(inst).last() {
            size += f.tables[table].len() / 4;
        }
        if is_unique || size > limit {
            return None;
        }
    }
    Some(size)
}

impl Duplicator {
    /// Starts on a function that has no statepoints.
    pub fn begin(&mut self, f: &MachineFunction) {
        self.heads.reset(f.blocks.len(), Block::NONE);
        self.originals.fill_with(f.blocks.len(), |block| block);
        self.blocks.reset(f.blocks.len(), Block::NONE);
        self.vregs.reset(f.vregs.len(), VReg::NONE);
        self.renamed.clear();
        self.any = false;
    }

    /// Whether no region so far has any of these blocks.
    pub fn is_free(&self, blocks: &[Block]) -> bool {
        blocks.iter().all(|&block| self.heads[block] == Block::NONE)
    }

    /// The latest copy of a block.
    pub fn latest(&self, block: Block) -> Block {
        self.blocks[block]
    }

    /// Copies a region, which is [free](Self::is_free) or has been copied before, and gives the copy's head.
    pub fn copy(&mut self, f: &mut MachineFunction, region: &[Block]) -> Block {
        let head = region[0];
        self.any = true;
        for &block in region {
            let copy = f.new_block();
            f.blocks[copy].cold = f.blocks[block].cold;
            self.originals.grow(f.blocks.len(), block);
            (self.heads[block], self.blocks[block]) = (head, copy);
            for index in 0..f.insts(block).len() {
                let inst = f.insts(block)[index];
                for at in 0..f[inst].num_defs() {
                    let Some(vreg) = f.defs(inst)[at].vreg() else { continue };
                    self.vregs[vreg] = f.new_vreg_like(vreg);
                    self.renamed.push((vreg, self.vregs[vreg]));
                }
            }
        }
        let is_inside = |block: Block| self.heads.get(block) == Some(&head);
        let successor = |to: Block| if to != head && is_inside(to) { self.blocks[to] } else { to };
        for &block in region {
            for index in 0..f.insts(block).len() {
                let inst = f.insts(block)[index];
                f.operands(inst).clone_into(&mut self.operands);
                // The entries of phis keep the originals' names until the edges are final.
                let renamed = if f.opcode(inst) == Opcode::PHI { 1 } else { self.operands.len() };
                for operand in &mut self.operands[..renamed] {
                    match operand {
                        Operand::Reg(reg) if is_inside(f[f.vregs[reg.vreg].def].block()) => {
                            reg.vreg = self.vregs[reg.vreg]
                        }
                        Operand::Block(to, _) => *to = successor(*to),
                        Operand::Table(table) => {
                            *table = f.tables.push(f.tables[*table].iter().map(|&to| successor(to)).collect());
                        }
                        _ => {}
                    }
                }
                let copy = f.new_inst(f.opcode(inst), &self.operands, f[inst].flags, f[inst].pos);
                f.push(self.blocks[block], copy);
            }
        }
        self.blocks[head]
    }

    /// Makes `f` valid again, with no unreachable block, and tells whether anything was copied. Whatever `analyses` has
    /// afterwards is current.
    pub fn finish(&mut self, f: &mut MachineFunction, analyses: &mut Analyses) -> bool {
        if !self.any {
            return false;
        }
        self.places.reset(f.blocks.len(), 0);
        (0..).zip(&f.layout).for_each(|(place, &block)| self.places[block] = place);
        // Copies go just before the region that they are of.
        f.layout.order_by_key(|&block| match self.originals[block] {
            original if original == block => (self.places[block], true),
            original => (self.places[self.heads[original]], false),
        });
        analyses.invalidate();
        let cfg = analyses.cfg(f);
        let drops_blocks = cfg.rpo().len() != f.layout.len();
        f.layout.retain(|&block| cfg.is_reachable(block));
        self.incoming.reset(f.blocks.len(), Operand::None);
        let is_involved = |block: Block| self.heads.get(block) != Some(&Block::NONE) || !cfg.is_reachable(block);
        let has_new_edges = |block: Block| is_involved(block) || cfg.preds(block).iter().any(|&pred| is_involved(pred));
        for &block in cfg.rpo().iter().filter(|&&block| has_new_edges(block)) {
            for index in 0..f.phis(block).len() {
                let phi = f.insts(block)[index];
                f.incoming(phi).for_each(|(value, pred)| self.incoming[pred] = value);
                f.defs(phi).clone_into(&mut self.operands);
                let preds = cfg.preds(block).iter().filter(|&&pred| cfg.is_reachable(pred));
                self.operands
                    .extend(preds.flat_map(|&pred| [self.incoming[self.originals[pred]], Operand::block(pred)]));
                f.replace(phi, Opcode::PHI, &self.operands);
            }
        }
        self.repair(f);
        analyses.changed(if drops_blocks { Changed::ControlFlow } else { Changed::Instructions });
        true
    }

    /// Makes each use of a copied register from outside its region see whichever copy ran last.
    fn repair(&mut self, f: &mut MachineFunction) {
        let Duplicator { ssa, variables, heads, .. } = self;
        let home = |vreg: VReg| f[f.vregs[vreg].def].block();
        ssa.clear();
        variables.reset(f.vregs.len(), None);
        for &block in &f.layout {
            for &inst in f.insts(block) {
                let operands = f.operands(inst);
                for (index, operand) in operands.iter().enumerate().skip(f[inst].num_defs()) {
                    let is_copied = |&vreg: &VReg| self.vregs.get(vreg).is_some_and(|&copy| copy != VReg::NONE);
                    let Some(vreg) = operand.vreg().filter(is_copied) else { continue };
                    let pred = if f.opcode(inst) == Opcode::PHI { operands[index + 1].as_block() } else { None };
                    if heads.get(pred.unwrap_or(block)) != Some(&heads[home(vreg)]) {
                        let variable = *variables[vreg].get_or_insert_with(|| {
                            let variable = ssa.variable(f.vregs[vreg].ty, None);
                            ssa.define(variable, home(vreg), vreg.into());
                            variable
                        });
                        ssa.rewrite_use(f, variable, inst, index);
                    }
                }
            }
        }
        for &(vreg, copy) in &self.renamed {
            variables[vreg].into_iter().for_each(|variable| ssa.define(variable, home(copy), copy.into()));
        }
        ssa.solve(f);
    }
}
