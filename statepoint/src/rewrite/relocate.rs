//! Gives statepoints their tied defs, and sends every use to the newest name of its reference.
//!
//! A safepoint renames every live reference at once. So instead of repairing SSA form for each of them, this builds it
//! for one variable, the *epoch*: a new one starts at each safepoint and wherever different ones meet. A use reads
//! its register's name in the current epoch, or the register itself if that is younger than the epoch. The phis of a
//! meeting are made when they are first read.

use std::ops::Range;

use cranelift_entity::PrimaryMap;
use tiedown_mir::analysis::{Cfg, Merges, Node};
use tiedown_mir::entities::Table;
use tiedown_mir::{
    Block, CallSite, Error, Flags, Inst, MachineFunction, Opcode, Operand, Result, Role, Safepoint, Section, Site,
    SourcePos, Type, VReg,
};

use super::live::{BaseTable, LiveSets, base_in};

struct Epoch {
    /// Its part of [`Relocate::names`].
    names: Range<usize>,
    /// The block that it starts with, if it is a meeting.
    block: Block,
}

#[derive(Default)]
pub(super) struct Relocate {
    epochs: PrimaryMap<Node, Epoch>,
    /// Each block's nodes on entry and on exit. Those between them are its safepoints.
    ends: Table<Block, (Node, Node)>,
    solver: Merges,
    /// For each epoch, the registers live at its start in id order, each with its name there if it has one yet.
    names: Vec<(VReg, VReg)>,
    /// Where the last look-up succeeded. Roots are read in order, so the next one is usually just after.
    last_found: usize,
    /// Phis that are named but not yet made: the block, the register and the name.
    wanted_phis: Vec<(Block, VReg, VReg)>,
    new_phis: Vec<(Block, Inst)>,
    statepoint_sites: Table<Site, Site>,
    operands: Vec<Operand>,
    insts: Vec<Inst>,
}

impl Relocate {
    pub(super) fn run(&mut self, f: &mut MachineFunction, cfg: &Cfg, live: &LiveSets, bases: &BaseTable) -> Result<()> {
        self.find_epochs(f, cfg, live, bases)?;
        self.statepoint_sites.reset(f.sites.len(), Site::NONE);
        let mut points = live.points().map(|(inst, _)| inst).peekable();
        for &block in cfg.rpo() {
            let mut node = self.ends[block].0;
            for index in 0..f.insts(block).len() {
                let (inst, epoch) = (f.insts(block)[index], self.solver.leader(node));
                if points.next_if_eq(&inst).is_some() {
                    node = Node::from_u32(node.as_u32() + 1);
                    self.make_statepoint(f, inst, epoch, node, bases);
                } else {
                    self.rename_uses(f, inst, epoch);
                }
            }
        }
        self.make_phis(f, cfg);
        Ok(())
    }

    fn find_epochs(&mut self, f: &mut MachineFunction, cfg: &Cfg, live: &LiveSets, bases: &BaseTable) -> Result<()> {
        self.epochs.clear();
        self.names.clear();
        self.ends.reset(f.blocks.len(), (Node::ROOT, Node::ROOT));
        self.epochs.push(Epoch { names: 0..0, block: Block::NONE });
        let mut points = live.points().peekable();
        for &block in cfg.rpo() {
            let entry = self.epochs.push(Epoch { names: 0..0, block });
            let mut exit = entry;
            while let Some((inst, roots)) = points.next_if(|&(inst, _)| f[inst].block() == block) {
                if let Some(vector) = roots.iter().find(|&&root| f.vregs[root].ty != Type::REF) {
                    let message =
                        format!("{vector} is a vector of references that is live at a safepoint: scalarise first");
                    return Err(Error::new(message).at(f, inst));
                }
                let start = self.names.len();
                self.names.extend(roots.iter().map(|&root| (root, f.new_vreg(Type::REF))));
                exit = self.epochs.push(Epoch { names: start..self.names.len(), block: Block::NONE });
            }
            self.ends[block] = (entry, exit);
        }
        let ends = &self.ends;
        let edges_to = |&block: &Block| cfg.preds(block).iter().map(move |&pred| (ends[block].0, ends[pred].1));
        self.solver.solve(self.epochs.len(), cfg.rpo().iter().flat_map(edges_to));
        for &block in cfg.rpo() {
            let (entry, start) = (self.ends[block].0, self.names.len());
            if self.solver.leader(entry) == entry {
                let live_in = live.live_in(block).iter().copied();
                let pointers = live_in.clone().chain(f.phis(block).iter().map(|&phi| f.result(phi)));
                let kept = pointers.filter_map(|vreg| base_in(bases, vreg));
                let kept = kept.filter(|&base| f[f.vregs[base].def].block() != block);
                self.names.extend(live_in.chain(kept).map(|vreg| (vreg, VReg::NONE)));
                // A base may be here twice. Look-ups all find the first.
                self.names[start..].sort();
                self.epochs[entry].names = start..self.names.len();
            }
        }
        Ok(())
    }

    /// The name of `vreg` in `epoch`.
    #[inline]
    fn name(&mut self, f: &mut MachineFunction, epoch: Node, vreg: VReg) -> VReg {
        let Epoch { ref names, block } = self.epochs[epoch];
        let mut at = self.last_found + 1;
        if !(names.contains(&at) && self.names[at].0 == vreg && self.names[at - 1].0 != vreg) {
            at = names.start + self.names[names.clone()].partition_point(|&(other, _)| other < vreg);
            if at == names.end || self.names[at].0 != vreg {
                return vreg;
            }
        }
        self.last_found = at;
        if self.names[at].1 == VReg::NONE {
            self.names[at].1 = f.new_vreg_like(vreg);
            self.wanted_phis.push((block, vreg, self.names[at].1));
        }
        self.names[at].1
    }

    #[inline]
    fn renamed(&mut self, f: &mut MachineFunction, epoch: Node, value: Operand) -> Operand {
        match value {
            Operand::Reg(reg) if f.vregs[reg.vreg].ty.is_ref() => self.name(f, epoch, reg.vreg).into(),
            _ => value,
        }
    }

    fn epoch_after(&self, block: Block) -> Node {
        self.solver.leader(self.ends[block].1)
    }

    fn rename_uses(&mut self, f: &mut MachineFunction, inst: Inst, epoch: Node) {
        match (f.opcode(inst), f.uses(inst)) {
            (Opcode::DERIVE, &[pointer, _]) => {
                let opcode = if f.type_of(pointer) == Type::REF { Opcode::COPY } else { Opcode::BITCAST };
                let operands = [f.defs(inst)[0], self.renamed(f, epoch, pointer)];
                f.replace(inst, opcode, &operands);
            }
            (opcode, uses) => {
                for at in 0..uses.len() {
                    let value @ Operand::Reg(_) = f.uses(inst)[at] else { continue };
                    let pred = if opcode == Opcode::PHI { f.uses(inst)[at + 1].as_block() } else { None };
                    let epoch = pred.map_or(epoch, |pred| self.epoch_after(pred));
                    f.uses_mut(inst)[at] = self.renamed(f, epoch, value);
                }
            }
        }
    }

    fn make_statepoint(&mut self, f: &mut MachineFunction, inst: Inst, before: Node, after: Node, bases: &BaseTable) {
        let Some(call) = f.call_parts(inst) else { return };
        let (site, successors) = (call.site, if call.successors.is_some() { 2 } else { 0 });
        let (uses, roots) = (f.uses(inst).len(), self.epochs[after].names.clone());
        let objects = call.objects.len();
        let gc = f.uses(inst).iter().position(|&operand| operand == Operand::Section(Section::Gc));
        let mut operands = std::mem::take(&mut self.operands);
        operands.clear();
        operands.extend_from_slice(f.defs(inst));
        operands.extend(self.names[roots.clone()].iter().map(|&(_, name)| Operand::def(name).with_role(Role::TIED)));
        if self.statepoint_sites[site] == Site::NONE {
            let statepoint = CallSite { safepoint: Safepoint::Statepoint, ..f.sites[site].clone() };
            self.statepoint_sites[site] = f.sites.push(statepoint);
        }
        operands.push(Operand::Site(self.statepoint_sites[site]));
        for at in 1..gc.unwrap_or(uses - successors) {
            operands.push(self.renamed(f, before, f.uses(inst)[at]));
        }
        if !roots.is_empty() || objects > 0 {
            operands.push(Operand::Section(Section::Gc));
            operands.extend(gc.iter().flat_map(|gc| &f.uses(inst)[gc + 1..][..objects]));
        }
        for at in roots {
            let root = self.names[at].0;
            operands.push(Operand::reg(self.name(f, before, root)).with_role(Role::TIED));
            operands.extend(base_in(bases, root).map(|base| Operand::reg(self.name(f, before, base))));
        }
        operands.extend_from_slice(&f.uses(inst)[uses - successors..]);
        f.replace(inst, f.opcode(inst), &operands);
        self.operands = operands;
    }

    fn make_phis(&mut self, f: &mut MachineFunction, cfg: &Cfg) {
        self.new_phis.clear();
        while let Some((block, vreg, name)) = self.wanted_phis.pop() {
            self.operands.clear();
            self.operands.push(Operand::def(name));
            for &pred in cfg.preds(block) {
                let value = self.name(f, self.epoch_after(pred), vreg);
                self.operands.extend([value.into(), Operand::block(pred)]);
            }
            self.new_phis.push((block, f.new_inst(Opcode::PHI, &self.operands, Flags::NONE, SourcePos::default())));
        }
        self.new_phis.sort_unstable();
        for phis in self.new_phis.chunk_by(|a, b| a.0 == b.0) {
            let block = phis[0].0;
            self.insts.clear();
            self.insts.extend(phis.iter().map(|&(_, phi)| phi));
            self.insts.extend_from_slice(f.insts(block));
            f.set_insts(block, &self.insts);
        }
    }
}
