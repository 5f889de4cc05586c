//! Which virtual registers are live at the ends of blocks, and how many at each instruction.
//!
//! Each register is traced back from its uses to its one def, so the work is the size of the answer.

use super::Cfg;
use crate::collections::{Groups, SparseSet};
use crate::entities::Table;
use crate::{Block, Inst, MachineFunction, Opcode, RegisterFile, VReg};

/// A count of live registers for each [`Bank`](crate::Bank). A register with no class counts in bank zero, or in bank
/// one if it is a float or a vector.
pub type Pressure = [u32; 3];

/// The live virtual registers of the reachable blocks.
#[derive(Debug, Default)]
pub struct Liveness {
    live_in: Groups<Block, VReg>,
    live_out: Groups<Block, VReg>,
    /// Each use outside its def's block: the block, and whether the use is at its end, for a phi.
    uses: Vec<(VReg, (Block, bool))>,
    uses_by_vreg: Groups<VReg, (Block, bool)>,
    found_in: Vec<(Block, VReg)>,
    found_out: Vec<(Block, VReg)>,
    /// The last register found live into and out of each block.
    marks: Table<Block, (VReg, VReg)>,
    work: Vec<(Block, bool)>,
}

impl Liveness {
    /// Traces the registers that `wanted` accepts.
    pub fn compute(&mut self, f: &MachineFunction, cfg: &Cfg, wanted: impl Fn(VReg) -> bool) {
        let home = |vreg: VReg| f[f.vregs[vreg].def].block();
        self.uses.clear();
        for &block in cfg.rpo() {
            for &inst in f.insts(block) {
                if f.opcode(inst) == Opcode::PHI {
                    let uses = f.incoming(inst).filter_map(|(value, pred)| Some((value.vreg()?, (pred, true))));
                    self.uses.extend(uses.filter(|&(vreg, (pred, _))| wanted(vreg) && cfg.is_reachable(pred)));
                } else {
                    let uses = f.uses(inst).iter().filter_map(|operand| operand.vreg());
                    let outside = uses.filter(|&vreg| wanted(vreg) && home(vreg) != block);
                    self.uses.extend(outside.map(|vreg| (vreg, (block, false))));
                }
            }
        }
        self.uses_by_vreg.fill(f.vregs.len(), self.uses.iter().copied());
        self.found_in.clear();
        self.found_out.clear();
        self.marks.reset(cfg.num_blocks(), (VReg::NONE, VReg::NONE));
        for vreg in f.vregs.keys().filter(|&vreg| !self.uses_by_vreg[vreg].is_empty()) {
            let home = home(vreg);
            self.work.extend_from_slice(&self.uses_by_vreg[vreg]);
            while let Some((block, at_end)) = self.work.pop() {
                let (marked_in, marked_out) = &mut self.marks[block];
                if at_end && std::mem::replace(marked_out, vreg) != vreg {
                    self.found_out.push((block, vreg));
                }
                if block != home && std::mem::replace(marked_in, vreg) != vreg {
                    self.found_in.push((block, vreg));
                    let preds = cfg.preds(block).iter().filter(|&&pred| cfg.is_reachable(pred));
                    self.work.extend(preds.map(|&pred| (pred, true)));
                }
            }
        }
        self.live_in.fill(cfg.num_blocks(), self.found_in.iter().copied());
        self.live_out.fill(cfg.num_blocks(), self.found_out.iter().copied());
    }

    /// The registers that are live on entry to the block, in id order. Its own phis are not among them.
    #[inline]
    pub fn live_in(&self, block: Block) -> &[VReg] {
        &self.live_in[block]
    }

    /// The registers that are live on leaving the block, in id order, with those that it hands to phis.
    #[inline]
    pub fn live_out(&self, block: Block) -> &[VReg] {
        &self.live_out[block]
    }

    /// Whether `vreg` is among [`live_in`](Self::live_in).
    pub fn is_live_in(&self, block: Block, vreg: VReg) -> bool {
        self.live_in(block).binary_search(&vreg).is_ok()
    }

    /// Whether `vreg` is among [`live_out`](Self::live_out).
    pub fn is_live_out(&self, block: Block, vreg: VReg) -> bool {
        self.live_out(block).binary_search(&vreg).is_ok()
    }

    /// Calls `visit` with each instruction of the block, last first, and the pressure just after it. `live` is scratch.
    pub fn pressure(
        &self,
        f: &MachineFunction,
        file: &RegisterFile,
        block: Block,
        live: &mut SparseSet<VReg>,
        mut visit: impl FnMut(Inst, Pressure),
    ) {
        let bank = |vreg: VReg| {
            let data = &f.vregs[vreg];
            let unselected = u8::from(data.ty.is_float() || data.ty.is_vector());
            usize::from(data.class.map_or(unselected, |class| file.class(class).bank.0))
        };
        let mut pressure = Pressure::default();
        live.reset(f.vregs.len());
        for &vreg in self.live_out(block) {
            pressure[bank(vreg)] += u32::from(live.insert(vreg));
        }
        for &inst in f.insts(block).iter().rev() {
            visit(inst, pressure);
            if f.opcode(inst) != Opcode::PHI {
                for vreg in f.defs(inst).iter().filter_map(|def| def.vreg()) {
                    pressure[bank(vreg)] -= u32::from(live.remove(vreg).is_some());
                }
                for vreg in f.uses(inst).iter().filter_map(|operand| operand.vreg()) {
                    pressure[bank(vreg)] += u32::from(live.insert(vreg));
                }
            }
        }
    }
}
