//! Gives statepoints their tied defs, and sends every use to the newest name of its reference.
//!
//! A safepoint renames every live reference at once. So instead of repairing SSA form for each of them, this follows
//! the epochs. A use reads its register's name in the current epoch, or the register itself if that is younger than the
//! epoch. Where epochs meet, a name is a phi, which is made when it is first read.

use tiedown_mir::analysis::{Cfg, Epoch, Start};
use tiedown_mir::entities::Table;
use tiedown_mir::{
    Block, CallSite, Error, Flags, Inst, MachineFunction, Opcode, Operand, Result, Role, Safepoint, Section,
    SharedSort, Site, SourcePos, Type, VReg,
};

use super::live::{BaseTable, LiveSets, base_in};
use super::safepoint;

#[derive(Default)]
pub(super) struct Relocate {
    /// For each register that is live at the start of an epoch, its name there if it has one yet.
    names: Vec<VReg>,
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
        for (inst, roots) in live.points(f) {
            if let Some(vector) = roots.iter().find(|&&root| f.vregs[root].ty.is_vector()) {
                let message =
                    format!("{vector} is a vector of references that is live at a safepoint: scalarise first");
                return Err(Error::pipeline(message).at(f, inst));
            }
        }
        tiedown_mir::refill(&mut self.names, live.at_starts().values().len(), VReg::NONE);
        self.statepoint_sites.reset(f.sites.len(), Site::NONE);
        for &block in cfg.rpo() {
            for index in 0..f.insts(block).len() {
                let inst = f.insts(block)[index];
                if safepoint(f, inst).is_some() {
                    self.make_statepoint(f, live, inst, bases);
                } else {
                    self.rename_uses(f, live, inst);
                }
            }
        }
        self.make_phis(f, cfg, live);
        Ok(())
    }

    /// The name of `vreg` in `epoch`.
    #[inline]
    fn name(&mut self, f: &mut MachineFunction, live: &LiveSets, epoch: Epoch, vreg: VReg) -> VReg {
        let (all, own) = (live.at_starts().values(), live.at_starts().range(epoch));
        let mut at = self.last_found + 1;
        if !(own.contains(&at) && all[at] == vreg) {
            let Ok(index) = all[own.clone()].binary_search(&vreg) else { return vreg };
            at = own.start + index;
        }
        self.last_found = at;
        if self.names[at] == VReg::NONE {
            self.names[at] = f.new_vreg_like(vreg);
            if let Start::Block(block) = live.epochs().start(epoch) {
                self.wanted_phis.push((block, vreg, self.names[at]));
            }
        }
        self.names[at]
    }

    #[inline]
    fn renamed(&mut self, f: &mut MachineFunction, live: &LiveSets, epoch: Epoch, value: Operand) -> Operand {
        match value {
            Operand::Reg(reg) if f.vregs[reg.vreg].ty.is_ref() => self.name(f, live, epoch, reg.vreg).into(),
            _ => value,
        }
    }

    fn rename_uses(&mut self, f: &mut MachineFunction, live: &LiveSets, inst: Inst) {
        let epoch = live.epochs().before(inst);
        match (f.opcode(inst), f.uses(inst)) {
            (Opcode::DERIVE, &[pointer, _]) => {
                let opcode = if f.type_of(pointer) == Type::REF { Opcode::COPY } else { Opcode::BITCAST };
                let operands = [f.defs(inst)[0], self.renamed(f, live, epoch, pointer)];
                f.replace(inst, opcode, &operands);
            }
            (opcode, uses) => {
                for at in 0..uses.len() {
                    let value @ Operand::Reg(_) = f.uses(inst)[at] else { continue };
                    let pred = if opcode == Opcode::PHI { f.uses(inst)[at + 1].as_block() } else { None };
                    let epoch = pred.map_or(epoch, |pred| live.epochs().on_exit(pred));
                    f.uses_mut(inst)[at] = self.renamed(f, live, epoch, value);
                }
            }
        }
    }

    fn make_statepoint(&mut self, f: &mut MachineFunction, live: &LiveSets, inst: Inst, bases: &BaseTable) {
        let (before, after) = (live.epochs().before(inst), live.epochs().after(f, inst));
        let Some(call) = f.call_parts(inst) else { return };
        let (site, successors) = (call.site, if call.successors.is_some() { 2 } else { 0 });
        let (uses, roots) = (f.uses(inst).len(), &live.at_starts()[after]);
        let objects = call.objects.len();
        let gc = f.uses(inst).iter().position(|&operand| operand == Operand::Section(Section::Gc));
        let mut operands = std::mem::take(&mut self.operands);
        operands.clear();
        operands.extend_from_slice(f.defs(inst));
        operands.extend(roots.iter().map(|&root| Operand::def(self.name(f, live, after, root)).with_role(Role::TIED)));
        if self.statepoint_sites[site] == Site::NONE {
            let statepoint = CallSite { safepoint: Safepoint::Statepoint, ..f.sites[site].clone() };
            self.statepoint_sites[site] = f.sites.push(statepoint);
        }
        operands.push(Operand::Site(self.statepoint_sites[site]));
        for at in 1..gc.unwrap_or(uses - successors) {
            operands.push(self.renamed(f, live, before, f.uses(inst)[at]));
        }
        if !roots.is_empty() || objects > 0 {
            operands.push(Operand::Section(Section::Gc));
            operands.extend(gc.iter().flat_map(|gc| &f.uses(inst)[gc + 1..][..objects]));
        }
        for &root in roots {
            operands.push(Operand::reg(self.name(f, live, before, root)).with_role(Role::TIED));
            operands.extend(base_in(bases, root).map(|base| Operand::reg(self.name(f, live, before, base))));
        }
        operands.extend_from_slice(&f.uses(inst)[uses - successors..]);
        f.replace(inst, f.opcode(inst), &operands);
        self.operands = operands;
    }

    fn make_phis(&mut self, f: &mut MachineFunction, cfg: &Cfg, live: &LiveSets) {
        self.new_phis.clear();
        while let Some((block, vreg, name)) = self.wanted_phis.pop() {
            self.operands.clear();
            self.operands.push(Operand::def(name));
            for &pred in cfg.preds(block) {
                let value = self.name(f, live, live.epochs().on_exit(pred), vreg);
                self.operands.extend([value.into(), Operand::block(pred)]);
            }
            self.new_phis.push((block, f.new_inst(Opcode::PHI, &self.operands, Flags::NONE, SourcePos::default())));
        }
        self.new_phis.order();
        for phis in self.new_phis.chunk_by(|a, b| a.0 == b.0) {
            let block = phis[0].0;
            self.insts.clear();
            self.insts.extend(phis.iter().map(|&(_, phi)| phi));
            self.insts.extend_from_slice(f.insts(block));
            f.set_insts(block, &self.insts);
        }
    }
}
