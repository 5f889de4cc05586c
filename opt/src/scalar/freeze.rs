//! Removes `freeze`, by making its operand defined.
//!
//! Needs generic MIR in which no more stores will be forwarded to loads. Whatever a frozen value is computed from loses
//! its promises, and reads zero where it read `undef`. That is one of the values that it could have had, and
//! no later pass can take it for two.

use tiedown_mir::entities::Table;
use tiedown_mir::{Changed, Inst, MachineFunction, Opcode, Operand, Pass, PassContext, Result, Stage};

use super::aliases::Aliases;

/// The `resolve-freeze` pass.
#[derive(Default)]
pub struct ResolveFreeze {
    seen: Table<Inst, bool>,
    work: Vec<Inst>,
    freezes: Vec<Inst>,
    aliases: Aliases,
}

impl Pass for ResolveFreeze {
    fn name(&self) -> &'static str {
        "resolve-freeze"
    }

    fn stages(&self) -> &'static [Stage] {
        &[Stage::Generic]
    }

    fn run(&mut self, f: &mut MachineFunction, _: &mut PassContext<'_>) -> Result<Changed> {
        if !f.contains(Opcode::FREEZE) {
            return Ok(Changed::Nothing);
        }
        self.freezes.clear();
        let placed = f.layout.iter().flat_map(|&block| f.insts(block));
        self.freezes.extend(placed.filter(|&&inst| f.opcode(inst) == Opcode::FREEZE));
        self.seen.reset(f.num_insts(), false);
        self.work.clone_from(&self.freezes);
        while let Some(inst) = self.work.pop() {
            if !std::mem::replace(&mut self.seen[inst], true) {
                self.define(f, inst);
            }
        }
        // A copy would hide a comparison from the branch that selection fuses it with.
        self.aliases.clear();
        for &freeze in &self.freezes {
            f.set_opcode(freeze, Opcode::COPY);
            if let value @ Operand::Reg(reg) = f.uses(freeze)[0]
                && !f.vregs[reg.vreg].ty.is_ref()
            {
                self.aliases.set(f.result(freeze), value);
            }
        }
        self.aliases.apply_everywhere(f);
        Ok(Changed::Instructions)
    }
}

impl ResolveFreeze {
    /// Makes the results of `inst` defined if its operands are, and queues those.
    fn define(&mut self, f: &mut MachineFunction, inst: Inst) {
        let effects = f.effects(inst);
        // What comes from memory or from a call is in a register, which holds one value.
        if effects.reads.intersects(tiedown_mir::effects::Regions::LIFETIMES) {
            return;
        }
        if f.opcode(inst) == Opcode::IMPLICIT_DEF {
            let result = f.defs(inst)[0];
            return f.replace(inst, Opcode::COPY, &[result, Operand::Const(f.type_of(result), 0)]);
        }
        // A division's broken promise is a fault, not a value.
        f[inst].flags.unchecked &= effects.control_dependent;
        f[inst].flags.value_bits = 0;
        for index in 0..f.uses(inst).len() {
            match f.uses(inst)[index] {
                Operand::Undef(ty) => f.uses_mut(inst)[index] = Operand::Const(ty, 0),
                Operand::Imm(-1) if f.opcode(inst) == Opcode::SHUFFLE => f.uses_mut(inst)[index] = Operand::Imm(0),
                Operand::Reg(reg) => self.work.push(f.vregs[reg.vreg].def),
                _ => {}
            }
        }
    }
}
