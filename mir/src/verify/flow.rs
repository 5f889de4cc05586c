//! What needs the control flow graph: phis, dominance, the edges of invokes, and stale references.

use super::{Verifier, fault};
use crate::analysis::{Analyses, Cfg, Dominators, Start};
use crate::{Block, FastSet, Inst, MachineFunction, Opcode, Result, Safepoint, Stage, VReg};

type Graph<'a> = (&'a Cfg, &'a Dominators);

impl Verifier {
    pub(super) fn flow(&mut self, f: &MachineFunction, analyses: &mut Analyses) -> Result<()> {
        if f.layout.len() == 1 && self.distant.is_empty() && self.statepoints.is_empty() {
            return Ok(());
        }
        let graph @ (cfg, _) = analyses.dominators(f);
        if self.has_invoke {
            self.find_entering_edges(f, graph);
        }
        for &(vreg, inst) in &self.distant {
            self.reaches(f, graph, vreg, f[inst].block(), None).map_err(|error| error.at(f, inst))?;
        }
        self.marks.reset(f.blocks.len(), Inst::NONE);
        for &branch in &self.indirect_branches {
            for &to in cfg.succs(f[branch].block()) {
                if std::mem::replace(&mut self.marks[to], branch) != Inst::NONE {
                    return Err(fault(format_args!("{to} is the successor of two indirect branches")).at(f, branch));
                }
            }
        }
        for index in 0..self.phis.len() {
            let phi = self.phis[index];
            self.phi(f, graph, f[phi].block(), phi).map_err(|error| error.at(f, phi))?;
        }
        if self.statepoints.is_empty() { Ok(()) } else { self.stale_references(f, cfg) }
    }

    fn find_entering_edges(&mut self, f: &MachineFunction, (cfg, dominators): Graph<'_>) {
        self.entered_from.reset(f.blocks.len(), Block::NONE);
        for &block in cfg.rpo() {
            let enters = |&&pred: &&Block| cfg.is_reachable(pred) && !dominators.dominates(block, pred);
            let mut preds = cfg.preds(block).iter().filter(enters);
            if let (Some(&pred), None) = (preds.next(), preds.next()) {
                self.entered_from[block] = pred;
            }
        }
    }

    fn phi(&mut self, f: &MachineFunction, graph @ (cfg, _): Graph<'_>, block: Block, phi: Inst) -> Result<()> {
        let preds = cfg.preds(block);
        preds.iter().for_each(|&pred| self.marks[pred] = phi);
        for (value, pred) in f.incoming(phi) {
            let expected = std::mem::replace(&mut self.marks[pred], Inst::NONE) == phi;
            ensure!(expected, "{pred} is not a predecessor, or has two entries");
            if let Some(vreg) = value.vreg() {
                self.reaches(f, graph, vreg, pred, Some(block))?;
            }
        }
        preds.iter().try_for_each(|&pred| {
            ensure!(self.marks[pred] != phi, "there is no entry for the predecessor {pred}");
            Ok(())
        })
    }

    /// Checks that `vreg` holds on entry to `block`, or else on the edge from it to `next`.
    #[inline(always)]
    fn reaches(
        &self,
        f: &MachineFunction,
        (cfg, dominators): Graph<'_>,
        vreg: VReg,
        block: Block,
        next: Option<Block>,
    ) -> Result<()> {
        let home = self.homes[vreg];
        ensure!(home != Block::NONE, "{vreg} is never defined");
        if !cfg.is_reachable(block) {
            return Ok(());
        }
        ensure!(home != block || next.is_some(), "{vreg} is used before it is defined");
        ensure!(dominators.dominates(home, block), "{vreg} is defined in {home}, which does not dominate {block}");
        let from_invoke = self.has_invoke && f.stage == Stage::Generic && f.opcode(f.vregs[vreg].def) == Opcode::INVOKE;
        if from_invoke { self.behind_edge(f, dominators, vreg, block, next) } else { Ok(()) }
    }

    /// The same for what an invoke defines, most of which holds on only one of its edges.
    fn behind_edge(
        &self,
        f: &MachineFunction,
        dominators: &Dominators,
        vreg: VReg,
        block: Block,
        next: Option<Block>,
    ) -> Result<()> {
        let (home, def) = (self.homes[vreg], f.vregs[vreg].def);
        let defs = f.defs(def);
        let results = defs.partition_point(|def| !def.is_tied());
        let thrown = defs[results - 2..results].iter().any(|def| def.vreg() == Some(vreg));
        let uses = f.uses(def);
        let edge = uses[uses.len() - if thrown { 1 } else { 2 }].as_block().unwrap_or(home);
        let behind = self.entered_from[edge] == home && dominators.dominates(edge, block);
        let holds = behind || home == block && next == Some(edge);
        let relocated = || f.vregs[vreg].ty.is_ref() && defs[..results].iter().all(|def| def.vreg() != Some(vreg));
        ensure!(holds || relocated(), "{vreg} holds only on the edge from {home} to {edge}");
        Ok(())
    }

    /// Whether `vreg` only names a constant, which no collector moves.
    pub(super) fn is_constant(&self, f: &MachineFunction, vreg: VReg) -> bool {
        let def = f.vregs[vreg].def;
        let Some(data) = f.insts.get(def) else { return false };
        let source = f.operands.get(data.start as usize + 1);
        data.opcode == Opcode::IMPLICIT_DEF || data.opcode == Opcode::COPY && source.is_some_and(|s| s.is_constant())
    }

    /// Checks that no reference is live across a statepoint.
    fn stale_references(&mut self, f: &MachineFunction, cfg: &Cfg) -> Result<()> {
        self.epochs.compute(f, cfg);
        let mut stale = None;
        for &inst in cfg.rpo().iter().flat_map(|&block| f.insts(block)) {
            self.epochs.for_each_read(f, inst, |vreg, epoch| {
                if f.vregs[vreg].ty.is_ref() && epoch != self.epochs.of_def(f, vreg) && !self.is_constant(f, vreg) {
                    stale.get_or_insert((vreg, epoch));
                }
            });
        }
        let Some((vreg, epoch)) = stale else { return Ok(()) };
        let (mut seen, mut work) = (FastSet::from_iter([self.epochs.of_def(f, vreg), epoch]), vec![epoch]);
        while let Some(epoch) = work.pop() {
            if let Start::Safepoint(inst) = self.epochs.start(epoch)
                && let Some(parts) = f.call_parts(inst)
            {
                if f.sites[parts.site].safepoint != Safepoint::Statepoint {
                    return Err(fault(format_args!("implicit safepoints cannot be mixed with statepoints")).at(f, inst));
                }
                let tie = parts.roots().zip(parts.relocated).find(|(root, _)| root.pointer.vreg() == Some(vreg));
                let cause = match tie.and_then(|(_, def)| def.vreg()) {
                    Some(new) => format!("which relocates it as {new}"),
                    None => "which does not relocate it".to_owned(),
                };
                return Err(fault(format_args!("{vreg} is used after this statepoint, {cause}")).at(f, inst));
            }
            work.extend(self.epochs.preceding(cfg, epoch).filter(|&earlier| seen.insert(earlier)));
        }
        unreachable!("epochs differ only where a safepoint lies between")
    }
}
