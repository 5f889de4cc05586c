//! Gives one name to values that may share a register, so that copies between them cost nothing.
//!
//! A copy within a bank, a half of a pair, and a statepoint's tied def all become other names for their source, and a
//! phi whose values then agree becomes one too. A copy of a constant becomes a name for the constant. A reference
//! never shares with a value that is not one, because the collector would change both.

use tiedown_mir::entities::Table;
use tiedown_mir::{Block, Flags, Inst, MachineFunction, Opcode, Operand, RegOperand, SubReg, VReg};

use crate::registers::Registers;

/// Phis are trivial from the inside of a loop nest outwards, one level a round. Stopping early only costs moves.
const MAX_PHI_ROUNDS: usize = 8;

/// Where a virtual register's value is found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// In this register, or in one half of it if it is a pair.
    Reg(VReg, SubReg),
    /// Nowhere: it is what this `copy` or `implicit_def` makes.
    Constant(Inst),
}

/// The source of every virtual register of one function.
#[derive(Default)]
pub struct Aliases {
    sources: Table<VReg, Source>,
    /// The phis that are no aliases.
    phis: Vec<Inst>,
    /// Whether some `reg_sequence` builds a pair.
    pub builds_pairs: bool,
}

impl Aliases {
    /// Finds the aliases in `order`, which has defs before their uses.
    pub fn compute(&mut self, f: &MachineFunction, order: &[Block], registers: &Registers) {
        self.sources.fill_with(f.vregs.len(), |vreg| Source::Reg(vreg, SubReg::WHOLE));
        self.phis.clear();
        self.builds_pairs = false;
        let mut has_roots = false;
        for &block in order {
            for &inst in f.insts(block) {
                if f.opcode(inst).row().is_none() && f[inst].num_defs() > 0 {
                    has_roots |= self.visit(f, registers, inst);
                }
            }
        }
        let mut phis = std::mem::take(&mut self.phis);
        for _ in 0..if has_roots { MAX_PHI_ROUNDS } else { 0 } {
            let before = phis.len();
            phis.retain(|&phi| !self.link_phi(f, registers, phi));
            if phis.len() == before {
                break;
            }
        }
        self.phis = phis;
    }

    /// Finds the aliases that `inst` makes, and tells whether it relocates roots.
    fn visit(&mut self, f: &MachineFunction, registers: &Registers, inst: Inst) -> bool {
        match (f.opcode(inst), f.operands(inst)) {
            (Opcode::COPY, &[Operand::Reg(def), value]) if value.is_constant() => {
                self.sources[def.vreg] = Source::Constant(inst);
            }
            (Opcode::COPY, &[Operand::Reg(def), Operand::Reg(value)])
            | (Opcode::REG_SEQUENCE, &[Operand::Reg(def), Operand::Reg(value), _]) => {
                self.link(f, registers, def.vreg, value);
            }
            (Opcode::REG_SEQUENCE, &[Operand::Reg(def), a, Operand::Sub(a_sub), b, Operand::Sub(b_sub)]) => {
                match (self.of_value(registers, a), self.of_value(registers, b)) {
                    (Some(Source::Reg(x, x_sub)), Some(Source::Reg(y, y_sub)))
                        if (x, x_sub, y_sub) == (y, a_sub, b_sub) =>
                    {
                        self.sources[def.vreg] = Source::Reg(x, SubReg::WHOLE);
                    }
                    _ => self.builds_pairs = true,
                }
            }
            (Opcode::IMPLICIT_DEF, &[Operand::Reg(def)]) => self.sources[def.vreg] = Source::Constant(inst),
            (Opcode::PHI, _) if !self.link_phi(f, registers, inst) => self.phis.push(inst),
            (Opcode::CALL | Opcode::INVOKE, _) if f.defs(inst).last().is_some_and(|def| def.is_tied()) => {
                let Some(call) = f.call_parts(inst) else { return false };
                for (def, root) in call.relocated.iter().zip(call.roots()) {
                    if let (Some(def), Some(pointer)) = (def.vreg(), root.pointer.vreg()) {
                        self.sources[def] = self.of(pointer);
                    }
                }
                return true;
            }
            _ => {}
        }
        false
    }

    /// Copies each value that is not a whole register in the bank of its phi into one. Tells whether that split an edge.
    pub fn conform_phis(&self, f: &mut MachineFunction, registers: &Registers) -> bool {
        let mut has_split = false;
        for &phi in &self.phis {
            let (def, bank) = (f.result(phi), registers.bank(f, f.result(phi)));
            for at in (0..f.uses(phi).len()).step_by(2) {
                let &[value @ Operand::Reg(reg), Operand::Block(mut pred, _), ..] = &f.uses(phi)[at..] else {
                    continue;
                };
                let source = self.of(reg.vreg);
                let is_half = registers.is_half(reg.sub) || matches!(source, Source::Reg(_, sub) if !sub.is_whole());
                if !is_half && registers.bank(f, reg.vreg) == bank {
                    continue;
                }
                if matches!(source, Source::Reg(vreg, _) if f.vregs[vreg].def == f.terminator(pred)) {
                    (pred, has_split) = (f.split_edge(pred, f[phi].block()), true);
                }
                let whole = f.new_vreg_like(def);
                f.vregs[whole].class = Some(registers.widest_class(bank));
                let copy = f.new_inst(Opcode::COPY, &[Operand::def(whole), value], Flags::NONE, f[phi].pos);
                f.insert(pred, f.insts(pred).len() - 1, copy);
                f.uses_mut(phi)[at] = whole.into();
            }
        }
        has_split
    }

    /// Where `vreg` is found.
    #[inline]
    pub fn of(&self, vreg: VReg) -> Source {
        let Some(&(mut source)) = self.sources.get(vreg) else { return Source::Reg(vreg, SubReg::WHOLE) };
        let mut name = vreg;
        // Only a phi that was found trivial late makes a chain.
        while let Source::Reg(next, sub) = source
            && next != name
        {
            name = next;
            match self.sources[next] {
                Source::Reg(further, further_sub) => source = Source::Reg(further, sub.max(further_sub)),
                constant => return constant,
            }
        }
        source
    }

    /// Whether `vreg` has a register of its own.
    #[inline]
    pub fn is_own(&self, vreg: VReg) -> bool {
        self.sources.get(vreg).is_none_or(|&source| source == Source::Reg(vreg, SubReg::WHOLE))
    }

    /// Where a register operand is found, unless it is half of a constant.
    fn of_value(&self, registers: &Registers, value: Operand) -> Option<Source> {
        let Operand::Reg(RegOperand { vreg, sub, .. }) = value else { return None };
        match self.of(vreg) {
            source if !registers.is_half(sub) => Some(source),
            Source::Reg(pair, SubReg::WHOLE) => Some(Source::Reg(pair, sub)),
            _ => None,
        }
    }

    fn link(&mut self, f: &MachineFunction, registers: &Registers, def: VReg, value: RegOperand) -> bool {
        let Some(source) = self.of_value(registers, Operand::Reg(value)) else { return false };
        let same_bank = registers.bank(f, def) == registers.bank_of_part(f, value.vreg, value.sub);
        let linked = same_bank && f.vregs[def].ty.is_ref() == f.vregs[value.vreg].ty.is_ref();
        if linked {
            self.sources[def] = source;
        }
        linked
    }

    fn link_phi(&mut self, f: &MachineFunction, registers: &Registers, phi: Inst) -> bool {
        let sole = f.sole_incoming(phi, |value| self.of_value(registers, value));
        let Some(Operand::Reg(value)) = sole else { return false };
        // The halves of a pair may have names by now, and a constant has no halves.
        let is_constant_pair = Some(registers.bank(f, f.result(phi))) == registers.pairs
            && matches!(self.of(value.vreg), Source::Constant(_));
        !is_constant_pair && self.link(f, registers, f.result(phi), value)
    }
}
