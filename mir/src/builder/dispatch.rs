//! Keeps values valid where computed gotos with different targets share the dispatch block.
//!
//! Sharing adds paths that no run takes: from each goto to the targets of the others. A value that dominated its use
//! without them gets phis, which are undefined on those paths.

use super::Builder;
use crate::analysis::Analyses;
use crate::entities::Table;
use crate::{Block, Inst, MachineFunction, Opcode, Operand, VReg};

/// An operand that reads a register.
struct Use {
    vreg: VReg,
    inst: Inst,
    index: usize,
    /// The block in which it is read: for a phi, the predecessor.
    block: Block,
}

impl Builder {
    #[cold]
    pub(super) fn carry_through_dispatch(&mut self) {
        self.f.split_invoke_edges();
        let (uses, mut analyses) = (undominated_uses(&self.f), Analyses::default());
        if uses.is_empty() {
            return;
        }
        let (cfg, dominators) = analyses.dominators(&self.as_written());
        let (f, ssa, mut variables) = (&mut self.f, &mut self.variables.ssa, Table::default());
        ssa.clear();
        variables.reset(f.vregs.len(), None);
        for Use { vreg, inst, index, block } in uses {
            // Any other use is the front end's mistake, which the verifier will name.
            if !cfg.is_reachable(block) || dominators.dominates(home(f, vreg), block) {
                let variable = *variables[vreg].get_or_insert_with(|| {
                    let variable = ssa.variable(f.vregs[vreg].ty, None);
                    ssa.define(variable, home(f, vreg), vreg.into());
                    variable
                });
                ssa.rewrite_use(f, variable, inst, index);
            }
        }
        ssa.solve(f);
    }

    /// The function's control flow with each goto leading to the targets that it names.
    fn as_written(&self) -> MachineFunction {
        let mut f = self.f.clone();
        for edges in self.goto_targets.chunk_by(|a, b| a.0 == b.0) {
            let table = f.tables.push(edges.iter().map(|&(_, target)| target).collect());
            f.replace(f.terminator(edges[0].0), Opcode::INDIRECT_BR, &[Operand::None, Operand::Table(table)]);
        }
        f
    }
}

/// The block at whose end `vreg` first holds. For what an invoke defines, that is its own successor on that edge.
fn home(f: &MachineFunction, vreg: VReg) -> Block {
    let def = f.vregs[vreg].def;
    match f.call_parts(def).and_then(|call| Some((call.results, call.successors?))) {
        Some(([.., exception, selector], (_, pad))) if [exception.vreg(), selector.vreg()].contains(&Some(vreg)) => pad,
        Some((_, (normal, _))) => normal,
        None => f[def].block(),
    }
}

fn undominated_uses(f: &MachineFunction) -> Vec<Use> {
    let (mut analyses, mut uses) = (Analyses::default(), Vec::new());
    let (cfg, dominators) = analyses.dominators(f);
    for &inst in cfg.rpo().iter().flat_map(|&block| f.insts(block)) {
        let operands = f.operands(inst);
        for index in f[inst].num_defs()..operands.len() {
            let Some(vreg) = operands[index].vreg().filter(|&vreg| f.vregs[vreg].def != Inst::NONE) else { continue };
            let pred =
                operands.get(index + 1).and_then(|next| next.as_block()).filter(|_| f.opcode(inst) == Opcode::PHI);
            let block = pred.unwrap_or(f[inst].block());
            if cfg.is_reachable(block) && !dominators.dominates(home(f, vreg), block) {
                uses.push(Use { vreg, inst, index, block });
            }
        }
    }
    uses
}
