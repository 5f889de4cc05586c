//! Tail duplication in SSA form: gives the predecessors that jump to a small block their own copies of it.
//!
//! It needs a generic or selected function, and leaves one in SSA form with no unreachable block. A round plans every
//! duplication, makes the copies, and then updates phis and repairs SSA once for all of them, which keeps it linear
//! however many tails share a successor. A tail always keeps a predecessor; if that is a lone jump, the two merge.

use tiedown_mir::collections::SparseSet;
use tiedown_mir::{Block, Changed, Inst, MachineFunction, Opcode, Operand, Pass, PassContext, Result, Stage};

use crate::plan::{Plan, Role, Tail};
use crate::remap::Remapper;
use crate::repair::Repair;
use crate::tail;

/// Rounds when duplicating every tail. A block is not both copied and copied into in one round.
const STRESS_ROUNDS: usize = 3;

/// The `tail-duplicate` pass.
#[derive(Default)]
pub struct TailDuplicate {
    plan: Plan,
    remapper: Remapper,
    repair: Repair,
    /// The tails and their successors: the blocks whose predecessors change.
    joins: SparseSet<Block>,
    /// For each receiver of the tail at hand, the value that it gives each phi.
    sources: Vec<Operand>,
    operands: Vec<Operand>,
    insts: Vec<Inst>,
}

impl Pass for TailDuplicate {
    fn name(&self) -> &'static str {
        "tail-duplicate"
    }

    fn stages(&self) -> &'static [Stage] {
        &[Stage::Generic, Stage::Selected]
    }

    fn run(&mut self, f: &mut MachineFunction, cx: &mut PassContext<'_>) -> Result<Changed> {
        let mut changed = Changed::Nothing;
        if f.layout.len() == 1 {
            return Ok(changed);
        }
        if cx.analyses.cfg(f).remove_unreachable(f) {
            changed = Changed::ControlFlow;
            cx.analyses.invalidate();
        }
        self.plan.set_budget(f, cx.options);
        for _ in 0..if cx.options.duplicate_every_tail { STRESS_ROUNDS } else { 1 } {
            self.plan.choose(f, cx, &mut self.repair);
            if self.plan.tails.is_empty() {
                break;
            }
            self.round(f, cx);
            changed = Changed::ControlFlow;
            cx.analyses.invalidate();
            if !self.plan.deferred {
                break;
            }
        }
        Ok(changed)
    }
}

impl TailDuplicate {
    fn round(&mut self, f: &mut MachineFunction, cx: &PassContext<'_>) {
        let first_new = f.num_insts();
        self.joins.reset(f.blocks.len());
        for index in 0..self.plan.tails.len() {
            let tail = self.plan.tails[index];
            for block in f.successors(tail.block).chain([tail.block]) {
                self.joins.insert(block);
            }
            self.gather_sources(f, tail);
            let phis = f.phis(tail.block).len();
            for (index, &receiver) in self.plan.receivers(tail).iter().enumerate() {
                let sources = &self.sources[index * phis..][..phis];
                self.remapper.duplicate(f, cx.target, tail.block, receiver, sources, &mut self.repair);
            }
        }
        self.update_phis(f);
        self.repair.finish(f, first_new);
        self.merge_tails(f);
    }

    fn gather_sources(&mut self, f: &MachineFunction, tail: Tail) {
        let phis = f.phis(tail.block);
        tiedown_mir::refill(&mut self.sources, phis.len() * self.plan.receivers(tail).len(), Operand::None);
        for (column, &phi) in phis.iter().enumerate() {
            for (value, pred) in f.incoming(phi) {
                if let Role::Receiver { tail: from, index } = self.plan.roles[pred]
                    && from == tail.block
                {
                    self.sources[index as usize * phis.len() + column] = value;
                }
            }
        }
    }

    /// A receiver leaves the phis of its tail, and joins those of the tail's successors with the tail's own operand.
    /// Repair then renames the register in that operand, and its subregister stays.
    fn update_phis(&mut self, f: &mut MachineFunction) {
        for &block in self.joins.as_slice() {
            for index in 0..f.phis(block).len() {
                let phi = f.insts(block)[index];
                f.defs(phi).clone_into(&mut self.operands);
                for (value, pred) in f.incoming(phi) {
                    let receivers = match self.plan.roles[pred] {
                        Role::Receiver { .. } => continue,
                        Role::Tail { index } => self.plan.receivers(self.plan.tails[index as usize]),
                        Role::None => &[],
                    };
                    let preds = std::iter::once(&pred).chain(receivers);
                    self.operands.extend(preds.flat_map(|&pred| [value, Operand::block(pred)]));
                }
                f.replace(phi, Opcode::PHI, &self.operands);
            }
        }
    }

    /// Moves each tail that is left with one jump to it into that predecessor.
    fn merge_tails(&mut self, f: &mut MachineFunction) {
        let plan = &self.plan;
        // A predecessor that was itself copied has brought its receivers along as further predecessors.
        let host = |block| match plan.roles[block] {
            Role::Tail { index } => plan.tails[index as usize].left.filter(|&left| plan.roles[left] == Role::None),
            _ => None,
        };
        for &Tail { block, .. } in &plan.tails {
            let Some(host) = host(block) else { continue };
            f.insts(block).clone_into(&mut self.insts);
            for &phi in &self.insts[..f.phis(block).len()] {
                let copy = [f.defs(phi)[0], f.uses(phi)[0]];
                f.replace(phi, Opcode::COPY, &copy);
            }
            f.set_insts(block, &[]);
            tail::replace_jump(f, host, self.insts.iter().copied());
        }
        f.layout.retain(|&block| host(block).is_none());
        for &block in self.joins.as_slice() {
            for index in 0..f.phis(block).len() {
                for operand in f.uses_mut(f.insts(block)[index]) {
                    if let Operand::Block(pred, _) = operand {
                        *pred = host(*pred).unwrap_or(*pred);
                    }
                }
            }
        }
    }
}
