//! A pass for tests that makes selected code harder for tail duplication and allocation, without changing what it does.

use tiedown::hexagon::registers::LOW_SINGLE;
use tiedown::mir::entities::EntityRef;
use tiedown::mir::{Changed, MachineFunction, Opcode, Operand, Pass, PassContext, Result, Stage, SubReg, Target, VReg};

/// Reads subregisters straight in phis, and gives some phis, copies and additions narrower classes.
#[derive(Default)]
pub struct Narrow;

impl Pass for Narrow {
    fn name(&self) -> &'static str {
        "narrow"
    }

    fn stages(&self) -> &'static [Stage] {
        &[Stage::Selected]
    }

    fn run(&mut self, f: &mut MachineFunction, cx: &mut PassContext<'_>) -> Result<Changed> {
        let file = cx.target.registers();
        for inst in f.layout.iter().flat_map(|&block| f.insts(block)).copied().collect::<Vec<_>>() {
            let (opcode, result) = (f.opcode(inst), f.result(inst));
            if !matches!(opcode, Opcode::PHI | Opcode::COPY) || result == VReg::NONE || f.vregs[result].ty.is_ref() {
                continue;
            }
            for index in 0..f.uses(inst).len() {
                if let Operand::Reg(reg) = f.uses(inst)[index]
                    && let (Opcode::PHI, SubReg::WHOLE) = (opcode, reg.sub)
                    && let def = f.vregs[reg.vreg].def
                    && let (Opcode::COPY, &[Operand::Reg(source)]) = (f.opcode(def), f.uses(def))
                    && !source.sub.is_whole()
                    && !f.vregs[source.vreg].ty.is_ref()
                    && let Some(part) =
                        f.vregs[source.vreg].class.and_then(|class| file.class_of_part(class, source.sub))
                    && f.vregs[result].class.is_some_and(|class| file.common_subclass(class, part).is_some())
                {
                    f.uses_mut(inst)[index] = Operand::Reg(source);
                }
            }
            let Some(class) = f.vregs[result].class else { continue };
            let narrower: Vec<_> = file.all_classes().filter(|&inner| file.is_subclass(inner, class)).collect();
            f.vregs[result].class = narrower.get(result.index() % 5).copied().or(Some(class));
        }
        if cx.target.name() == "hexagon" {
            narrow_additions(f, cx.target);
        }
        Ok(Changed::Instructions)
    }
}

/// Makes additions of phis need a narrow class, which what the phis take may lack.
fn narrow_additions(f: &mut MachineFunction, target: &dyn Target) {
    let named = |name| target.instructions().iter().position(|row| row.name == name).map(Opcode::target);
    let (Some(add), Some(add_low)) = (named("ADD"), named("ADD_LOW")) else { unreachable!("Hexagon has both rows") };
    for inst in f.layout.iter().flat_map(|&block| f.insts(block)).copied().collect::<Vec<_>>() {
        let is_phi = |operand: &Operand| operand.vreg().is_some_and(|vreg| f.opcode(f.vregs[vreg].def) == Opcode::PHI);
        if f.opcode(inst) != add || !f.uses(inst).iter().any(is_phi) {
            continue;
        }
        let operands = f.operands(inst).to_vec();
        let constrain = |operand: &Operand| match operand {
            Operand::Reg(reg) => f.constrain(reg.vreg, reg.sub, LOW_SINGLE, target.registers()).is_some(),
            _ => false,
        };
        if operands.iter().all(constrain) {
            f.replace(inst, add_low, &operands);
        }
    }
}
