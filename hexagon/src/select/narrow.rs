//! Finds the `i8` and `i16` values whose registers are zero above them, so that extending them costs nothing.
//!
//! It relies on how they are selected: loads, constants and `zext` clear those bits, and the operations that only
//! choose or mix bits work on whole registers.

use tiedown_mir::entities::Table;
use tiedown_mir::{Inst, MachineFunction, Opcode, Operand, Type, VReg};

/// Rounds after which the search gives up, so that a long chain of phis stays linear.
const MAX_ROUNDS: usize = 6;

#[derive(Default)]
pub(super) struct ZeroExtended {
    known: Table<VReg, bool>,
    candidates: Vec<VReg>,
}

impl ZeroExtended {
    /// Assumes it of every narrow value, then strikes out those for which it does not follow.
    pub(super) fn find(&mut self, f: &MachineFunction, search: bool) {
        self.known.reset(if search { f.vregs.len() } else { 0 }, false);
        if !search {
            return;
        }
        self.candidates.clear();
        let narrow =
            f.vregs.iter().filter(|(_, data)| matches!(data.ty, Type::I8 | Type::I16) && data.def != Inst::NONE);
        self.candidates.extend(narrow.map(|(vreg, _)| vreg));
        self.candidates.iter().for_each(|&vreg| self.known[vreg] = true);
        for _ in 0..MAX_ROUNDS {
            let mut changed = false;
            for index in 0..self.candidates.len() {
                let vreg = self.candidates[index];
                if self.known[vreg] && !self.follows(f, vreg) {
                    (self.known[vreg], changed) = (false, true);
                }
            }
            if !changed {
                return;
            }
        }
        self.known.reset(0, false);
    }

    fn follows(&self, f: &MachineFunction, vreg: VReg) -> bool {
        let def = f.vregs[vreg].def;
        match (f.opcode(def), f.uses(def)) {
            (Opcode::LOAD | Opcode::ZEXT, _) => true,
            (Opcode::PHI, _) => f.incoming(def).all(|(value, _)| self.holds(value)),
            (Opcode::AND, &[a, b]) => self.holds(a) || self.holds(b),
            (Opcode::OR | Opcode::XOR, &[a, b]) | (Opcode::SELECT, &[_, a, b]) => self.holds(a) && self.holds(b),
            _ => false,
        }
    }

    #[inline]
    pub(super) fn holds(&self, value: Operand) -> bool {
        matches!(value, Operand::Const(..)) || value.vreg().is_some_and(|vreg| self.known.get(vreg) == Some(&true))
    }
}
