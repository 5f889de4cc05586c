//! What the readers of each vector need of it.

use tiedown_mir::entities::Table;
use tiedown_mir::{Block, Inst, MachineFunction, Opcode, Type, VReg};

#[derive(Clone, Copy, Default)]
struct Needs {
    /// Something reads its lanes for more than their sum.
    lanes: bool,
    /// Something reads it other than to widen it.
    itself: bool,
    /// The narrowest type that it is widened to.
    widened: Option<Type>,
}

#[derive(Default)]
pub(super) struct Survey {
    needs: Table<VReg, Needs>,
    work: Vec<VReg>,
}

fn vectors_read(f: &MachineFunction, inst: Inst) -> impl Iterator<Item = VReg> {
    f.uses(inst).iter().filter_map(|value| value.vreg()).filter(|&vreg| f.vregs[vreg].ty.is_vector())
}

fn only_adds(f: &MachineFunction, inst: Inst) -> bool {
    matches!(f.opcode(inst), Opcode::ADD | Opcode::PHI | Opcode::SUM)
}

impl Survey {
    pub fn compute(&mut self, f: &MachineFunction, blocks: &[Block]) {
        use Opcode as O;
        self.needs.reset(f.vregs.len(), Needs::default());
        for &inst in blocks.iter().flat_map(|&block| f.insts(block)) {
            for vreg in vectors_read(f, inst) {
                let widens = matches!(f.opcode(inst), O::ZEXT | O::SEXT | O::FPEXT | O::SITOFP | O::UITOFP);
                let needs = &mut self.needs[vreg];
                needs.itself |= !widens;
                let to = widens.then(|| f.vregs[f.result(inst)].ty);
                needs.widened = needs.widened.into_iter().chain(to).min_by_key(|&ty| f.bits(ty));
                self.work.extend((!only_adds(f, inst)).then_some(vreg));
            }
        }
        while let Some(vreg) = self.work.pop() {
            if !std::mem::replace(&mut self.needs[vreg].lanes, true) && only_adds(f, f.vregs[vreg].def) {
                self.work.extend(vectors_read(f, f.vregs[vreg].def));
            }
        }
    }

    /// Whether only the sum of its lanes matters, as with the terms of a loop's reduction.
    pub fn is_summed(&self, vreg: VReg) -> bool {
        !self.needs[vreg].lanes
    }

    /// The narrowest type that it is widened to, if nothing else is done with it.
    pub fn only_widened(&self, vreg: VReg) -> Option<Type> {
        self.needs[vreg].widened.filter(|_| !self.needs[vreg].itself)
    }
}
