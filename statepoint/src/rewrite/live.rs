//! The registers that are live across or during each safepoint. A derived pointer keeps its base live.
//!
//! Each register is traced back from its uses through [`Epochs`], not through blocks, so the work is the size of the
//! answer however much control flow lies between the safepoints.

use tiedown_mir::analysis::{Cfg, Epoch, Epochs, Start};
use tiedown_mir::collections::Groups;
use tiedown_mir::entities::Table;
use tiedown_mir::{Error, Inst, MachineFunction, Result, VReg};

use super::safepoint;
use crate::MAX_ROOTS;

/// The base of each derived pointer that is a root. Any other register is missing or has [`VReg::NONE`].
pub(super) type BaseTable = Table<VReg, VReg>;

#[inline]
pub(super) fn base_in(table: &BaseTable, vreg: VReg) -> Option<VReg> {
    table.get(vreg).copied().filter(|&base| base != VReg::NONE)
}

#[derive(Default)]
pub(super) struct LiveSets {
    epochs: Epochs,
    /// The safepoints, in reverse postorder.
    points: Vec<Inst>,
    /// The epochs in which each register is read, other than the one that defines it.
    reads: Vec<(VReg, Epoch)>,
    reads_by_vreg: Groups<VReg, Epoch>,
    found: Vec<(Epoch, VReg)>,
    live: Groups<Epoch, VReg>,
    /// The last register that was found live at the start of each epoch.
    marks: Table<Epoch, VReg>,
    work: Vec<Epoch>,
}

impl LiveSets {
    /// Lists the registers that `wanted` accepts.
    pub(super) fn compute(
        &mut self,
        f: &MachineFunction,
        cfg: &Cfg,
        wanted: impl Fn(VReg) -> bool,
        bases: &BaseTable,
    ) -> Result<()> {
        let Self { epochs, points, reads, .. } = self;
        epochs.compute(f, cfg);
        points.clear();
        reads.clear();
        for &inst in cfg.rpo().iter().flat_map(|&block| f.insts(block)) {
            let mut read = |vreg: VReg, epoch: Epoch| {
                if wanted(vreg) && epoch != epochs.of_def(f, vreg) {
                    reads.push((vreg, epoch));
                }
            };
            epochs.for_each_read(f, inst, &mut read);
            if let Some(call) = safepoint(f, inst) {
                points.push(inst);
                let during = call.deopt.iter().chain(call.gc).filter_map(|value| value.vreg());
                during.for_each(|vreg| read(vreg, epochs.after(f, inst)));
            }
        }
        if !bases.values().is_empty() {
            self.trace(f, cfg, |vreg| base_in(bases, vreg).is_some())?;
            let roots = self.found.iter().filter(|found| matches!(self.epochs.start(found.0), Start::Safepoint(_)));
            self.reads.extend(roots.map(|&(epoch, derived)| (bases[derived], epoch)));
        }
        self.trace(f, cfg, |_| true)?;
        self.live.fill(self.epochs.bound(), self.found.iter().copied());
        Ok(())
    }

    /// Finds the epochs at whose start each of the `chosen` registers is live.
    fn trace(&mut self, f: &MachineFunction, cfg: &Cfg, chosen: impl Fn(VReg) -> bool) -> Result<()> {
        let Self { epochs, reads, reads_by_vreg, found, marks, work, .. } = self;
        reads_by_vreg.fill(f.vregs.len(), reads.iter().copied());
        marks.reset(epochs.bound(), VReg::NONE);
        found.clear();
        let mut roots = 0;
        for vreg in f.vregs.keys().filter(|&vreg| !reads_by_vreg[vreg].is_empty() && chosen(vreg)) {
            let defined = epochs.of_def(f, vreg);
            work.extend_from_slice(&reads_by_vreg[vreg]);
            while let Some(epoch) = work.pop() {
                if epoch != defined && std::mem::replace(&mut marks[epoch], vreg) != vreg {
                    found.push((epoch, vreg));
                    roots += usize::from(matches!(epochs.start(epoch), Start::Safepoint(_)));
                    work.extend(epochs.preceding(cfg, epoch));
                }
            }
            if roots > MAX_ROOTS {
                let message = format!("its safepoints have more than {MAX_ROOTS} live references in all");
                return Err(Error::limit(message).in_function(f));
            }
        }
        Ok(())
    }

    pub(super) fn epochs(&self) -> &Epochs {
        &self.epochs
    }

    /// Each safepoint in reverse postorder, with its registers in id order.
    pub(super) fn points(&self, f: &MachineFunction) -> impl Iterator<Item = (Inst, &[VReg])> {
        self.points.iter().map(|&inst| (inst, &self.live[self.epochs.after(f, inst)]))
    }

    /// The registers that are live at the start of each epoch, in id order.
    pub(super) fn at_starts(&self) -> &Groups<Epoch, VReg> {
        &self.live
    }
}
