//! Copies one tail into one predecessor, renaming its registers.
//!
//! A use of one of the tail's phis reads the predecessor's own value, a register with a subregister index, if that
//! register's class can be narrowed to suit the use. Otherwise it reads a `copy` of the value. The copies come first
//! and read only what was there before the tail, so a phi that reads another still gets the old value.

use tiedown_mir::collections::SparseMap;
use tiedown_mir::{
    Block, Flags, Inst, MachineFunction, Opcode, Operand, RegClass, RegOperand, Spec, SubReg, Target, VReg,
};

use crate::repair::Repair;
use crate::tail;

/// What stands for one of the tail's registers in the copy at hand.
#[derive(Clone, Copy)]
enum Image {
    /// The new def.
    Def(VReg),
    /// The phi's value from this predecessor, and the last `copy` of it that was made.
    Phi { source: Operand, copy: Option<VReg> },
}

#[derive(Default)]
pub(crate) struct Remapper {
    /// What each register of the tail is in the copy.
    images: SparseMap<VReg, Image>,
    copies: Vec<Inst>,
    clones: Vec<Inst>,
    operands: Vec<Operand>,
}

impl Remapper {
    /// Replaces the jump of `receiver` with a copy of `tail`, whose phis have the values `sources` there.
    pub fn duplicate(
        &mut self,
        f: &mut MachineFunction,
        target: &dyn Target,
        tail: Block,
        receiver: Block,
        sources: &[Operand],
        repair: &mut Repair,
    ) {
        for (index, &source) in sources.iter().enumerate() {
            let phi = f.result(f.insts(tail)[index]);
            let copy = repair.escapes(phi).then(|| self.copy(f, phi, source, f.vregs[phi].class));
            copy.into_iter().for_each(|copy| repair.define(phi, receiver, copy));
            self.images.insert(phi, Image::Phi { source, copy });
        }
        tail::clone_body(f, tail, &mut self.clones);
        for index in 0..self.clones.len() {
            let clone = self.clones[index];
            let mut operands = std::mem::take(&mut self.operands);
            f.operands(clone).clone_into(&mut operands);
            for (at, operand) in operands.iter_mut().enumerate() {
                match operand {
                    Operand::Reg(def) if def.role.contains(tiedown_mir::Role::DEF) => {
                        let new = f.new_vreg_like(def.vreg);
                        if repair.escapes(def.vreg) {
                            repair.define(def.vreg, receiver, new);
                        }
                        self.images.insert(std::mem::replace(&mut def.vreg, new), Image::Def(new));
                    }
                    Operand::Reg(used) => (used.vreg, used.sub) = self.remap_use(f, target, clone, at, *used),
                    Operand::Table(table) => *table = f.tables.push(f.tables[*table].clone()),
                    _ => {}
                }
            }
            f.replace(clone, f.opcode(clone), &operands);
            self.operands = operands;
        }
        tail::replace_jump(f, receiver, self.copies.drain(..).chain(self.clones.drain(..)));
        self.images.clear();
    }

    /// The register and part that operand `at` of `inst` reads in the copy.
    fn remap_use(
        &mut self,
        f: &mut MachineFunction,
        target: &dyn Target,
        inst: Inst,
        at: usize,
        used: RegOperand,
    ) -> (VReg, SubReg) {
        let (source, copy) = match self.images.get(used.vreg).copied() {
            None => return (used.vreg, used.sub),
            Some(Image::Def(new)) => return (new, used.sub),
            Some(Image::Phi { source, copy }) => (source, copy),
        };
        let file = target.registers();
        let (class, is_call) = (f.vregs[used.vreg].class, f.opcode(inst).is_call());
        let needed = operand_class(f, target, inst, at).or_else(|| file.class_of_part(class?, used.sub));
        let mut suits = |vreg, sub| class.is_none() || needed.and_then(|to| f.constrain(vreg, sub, to, file)).is_some();

        // A call's operands stay registers of their own: a statepoint names no root twice, and the runtime is told the
        // type of each deopt value's register.
        if let Operand::Reg(source) = source
            && !is_call
            && let Some(sub) = file.compose(source.sub, used.sub)
            && suits(source.vreg, sub)
        {
            return (source.vreg, sub);
        }
        if let Some(copy) = copy.filter(|&copy| suits(copy, used.sub)) {
            return (copy, used.sub);
        }
        // The copy stands for the whole phi, so the operand keeps its own subregister.
        let class = needed.filter(|_| used.sub.is_whole()).or(class);
        let copy = self.copy(f, used.vreg, source, class);
        self.images.insert(used.vreg, Image::Phi { source, copy: Some(copy) });
        (copy, used.sub)
    }

    /// Queues a `copy` of `source` into a new register that stands for `phi`.
    fn copy(&mut self, f: &mut MachineFunction, phi: VReg, source: Operand, class: Option<RegClass>) -> VReg {
        let vreg = f.new_vreg_like(phi);
        f.vregs[vreg].class = class;
        let pos = f[f.vregs[phi].def].pos;
        self.copies.push(f.new_inst(Opcode::COPY, &[Operand::def(vreg), source], Flags::NONE, pos));
        vreg
    }
}

/// The class that a target instruction's row asks of operand `at`.
fn operand_class(f: &MachineFunction, target: &dyn Target, inst: Inst, at: usize) -> Option<RegClass> {
    let (operands, mut next) = (f.operands(inst), 0);
    for &spec in f.opcode(inst).desc(target.instructions()).operands {
        let is_address = matches!(operands.get(next)?, Operand::Address { .. });
        next += if is_address { 3 } else { 1 };
        if at < next {
            return match spec {
                Spec::RegOrAddress(_, class) if is_address => Some(class),
                Spec::Reg(class, ..) | Spec::Address(class) | Spec::RegOrAddress(class, _) => Some(class),
                _ => None,
            };
        }
    }
    None
}
