//! Finds the values that leave the tails, and brings them back into SSA form once each has several defs.

use tiedown_mir::entities::{EntityRef, Table};
use tiedown_mir::ssa::{Ssa, Variable};
use tiedown_mir::{Block, Inst, MachineFunction, Opcode, VReg};

#[derive(Clone, Copy, PartialEq)]
enum Reach {
    /// No tail defines it.
    Unrelated,
    /// Only the instructions of its own tail read it.
    Local,
    /// Another block or a phi reads it.
    Escapes,
    /// It escapes, and has been given more defs.
    Repaired(Variable),
}

#[derive(Default)]
pub(crate) struct Repair {
    ssa: Ssa,
    reach: Table<VReg, Reach>,
    /// The instructions through which values escape.
    readers: Vec<Inst>,
    /// Each escaping value's stand-in at the end of a receiver.
    defs: Vec<(VReg, Block, VReg)>,
}

impl Repair {
    /// Finds out which of the registers that `tails` define escape.
    pub fn find_escapes(&mut self, f: &MachineFunction, tails: impl Iterator<Item = Block>) {
        self.reach.reset(f.vregs.len(), Reach::Unrelated);
        self.readers.clear();
        // Nothing can escape a block with no successor.
        let mut open =
            tails.filter(|&tail| f.successors(tail).next().is_some()).flat_map(|tail| defs(f, tail)).peekable();
        if open.peek().is_none() {
            return;
        }
        open.for_each(|vreg| self.reach[vreg] = Reach::Local);
        for &inst in f.layout.iter().flat_map(|&block| f.insts(block)) {
            for vreg in f.uses(inst).iter().filter_map(|operand| operand.vreg()) {
                if self.reach[vreg] != Reach::Unrelated && reads_from_outside(f, inst, vreg) {
                    self.reach[vreg] = Reach::Escapes;
                    if self.readers.last() != Some(&inst) {
                        self.readers.push(inst);
                    }
                }
            }
        }
    }

    pub fn escapes(&self, vreg: VReg) -> bool {
        self.reach[vreg] == Reach::Escapes
    }

    /// The registers that escape from `tail`.
    pub fn escaping(&self, f: &MachineFunction, tail: Block) -> impl Iterator<Item = VReg> {
        defs(f, tail).filter(|&vreg| self.escapes(vreg))
    }

    /// Says that `stand_in` is the value of `vreg` at the end of `receiver`.
    pub fn define(&mut self, vreg: VReg, receiver: Block, stand_in: VReg) {
        self.defs.push((vreg, receiver, stand_in));
    }

    /// Rewrites every outside use of an escaping value, those in the instructions from `first_new` on included.
    pub fn finish(&mut self, f: &mut MachineFunction, first_new: usize) {
        if self.defs.is_empty() {
            return;
        }
        self.ssa.clear();
        for (vreg, receiver, stand_in) in self.defs.drain(..) {
            let data = f.vregs[vreg];
            let variable = match self.reach[vreg] {
                Reach::Repaired(variable) => variable,
                _ => {
                    let variable = self.ssa.variable(data.ty, data.class);
                    self.ssa.define(variable, f[data.def].block(), vreg.into());
                    self.reach[vreg] = Reach::Repaired(variable);
                    variable
                }
            };
            // A use in another copy may have narrowed the value's class since, and any stand-in may reach that use.
            f.vregs[stand_in].class = data.class;
            self.ssa.define(variable, receiver, stand_in.into());
        }
        for inst in self.readers.iter().copied().chain((first_new..f.num_insts()).map(Inst::new)) {
            for (at, operand) in f.operands(inst).iter().enumerate().skip(f[inst].num_defs()) {
                if let Some(vreg) = operand.vreg()
                    && let Some(&Reach::Repaired(variable)) = self.reach.get(vreg)
                    && reads_from_outside(f, inst, vreg)
                {
                    self.ssa.rewrite_use(f, variable, inst, at);
                }
            }
        }
        self.ssa.solve(f);
    }
}

fn defs(f: &MachineFunction, block: Block) -> impl Iterator<Item = VReg> {
    f.insts(block).iter().flat_map(|&inst| f.defs(inst)).filter_map(|def| def.vreg())
}

fn reads_from_outside(f: &MachineFunction, inst: Inst, vreg: VReg) -> bool {
    f.opcode(inst) == Opcode::PHI || f[f.vregs[vreg].def].block() != f[inst].block()
}
