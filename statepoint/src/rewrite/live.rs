//! The registers that are live across or during each safepoint. A derived pointer keeps its base live.

use std::ops::Range;

use tiedown_mir::analysis::{Cfg, Liveness};
use tiedown_mir::entities::Table;
use tiedown_mir::{Block, Error, Inst, MachineFunction, Operand, Result, VReg};

use super::safepoint;
use crate::MAX_ROOTS;

/// The base of each derived pointer that is a root or a phi. Any other register is missing or has [`VReg::NONE`].
pub(super) type BaseTable = Table<VReg, VReg>;

#[inline]
pub(super) fn base_in(table: &BaseTable, vreg: VReg) -> Option<VReg> {
    table.get(vreg).copied().filter(|&base| base != VReg::NONE)
}

#[derive(Default)]
pub(super) struct LiveSets {
    liveness: Liveness,
    /// Each safepoint with its part of `members`, in reverse postorder.
    points: Vec<(Inst, Range<u32>)>,
    members: Vec<VReg>,
    /// The live registers while a block is read backwards, and some that have died since the last safepoint.
    current: Vec<VReg>,
    is_live: Table<VReg, bool>,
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
        self.liveness.compute(f, cfg, &wanted);
        self.points.clear();
        self.members.clear();
        self.is_live.reset(f.vregs.len(), false);
        let Self { liveness, points, members, current, is_live } = self;
        for &block in cfg.rpo().iter().rev() {
            let insts = f.insts(block);
            let Some(first) = insts.iter().position(|&inst| safepoint(f, inst).is_some()) else { continue };
            let add = |current: &mut Vec<VReg>, is_live: &mut Table<VReg, bool>, vreg: VReg| {
                for vreg in std::iter::once(vreg).chain(base_in(bases, vreg)) {
                    if !std::mem::replace(&mut is_live[vreg], true) {
                        current.push(vreg);
                    }
                }
            };
            let add_uses = |current: &mut Vec<VReg>, is_live: &mut Table<VReg, bool>, uses: &[Operand]| {
                let vregs = uses.iter().filter_map(|operand| operand.vreg());
                vregs.filter(|&vreg| wanted(vreg)).for_each(|vreg| add(current, is_live, vreg));
            };
            liveness.live_out(block).iter().for_each(|&vreg| add(current, is_live, vreg));
            for &inst in insts[first..].iter().rev() {
                f.defs(inst).iter().filter_map(|def| def.vreg()).for_each(|vreg| is_live[vreg] = false);
                if let Some(call) = safepoint(f, inst) {
                    add_uses(current, is_live, call.deopt);
                    add_uses(current, is_live, call.gc);
                    current.retain(|&vreg| is_live[vreg]);
                    // All but the newest are in order already, which the stable sort exploits.
                    current.sort();
                    let start = members.len() as u32;
                    members.extend_from_slice(current);
                    if members.len() > MAX_ROOTS {
                        let message = format!("its safepoints have more than {MAX_ROOTS} live references in all");
                        return Err(Error::new(message).in_function(f));
                    }
                    points.push((inst, start..members.len() as u32));
                }
                add_uses(current, is_live, f.uses(inst));
            }
            current.drain(..).for_each(|vreg| is_live[vreg] = false);
        }
        points.reverse();
        Ok(())
    }

    /// Each safepoint in reverse postorder, with its registers in id order.
    pub(super) fn points(&self) -> impl Iterator<Item = (Inst, &[VReg])> {
        self.points.iter().map(|(inst, range)| (*inst, &self.members[range.start as usize..range.end as usize]))
    }

    /// The registers that are live into a block, without the bases that they keep live.
    pub(super) fn live_in(&self, block: Block) -> &[VReg] {
        self.liveness.live_in(block)
    }
}
