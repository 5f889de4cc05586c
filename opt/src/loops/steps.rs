//! Keeps a loop variable and its next value from being live together, so that the two share a register and the loop
//! needs no move.
//!
//! Needs generic MIR, and changes no edge. A step, which adds a constant to a phi, goes as late in its block as it can.
//! A load or store that still comes after the step is rebased on the stepped pointer.

use arrayvec::ArrayVec;
use tiedown_mir::entities::Table;
use tiedown_mir::{
    Changed, Inst, MachineFunction, Opcode, Operand, Pass, PassContext, Result, SharedSort, Stage, VReg,
};

/// The `delay-steps` pass.
#[derive(Default)]
pub struct DelaySteps {
    /// Whether a phi in a loop reads each register.
    carried: Table<VReg, bool>,
    /// The latest step of each pointer.
    steps: Table<VReg, Inst>,
    insts: Vec<Inst>,
}

/// Whether the instruction adds a constant to a phi.
pub(crate) fn is_step(f: &MachineFunction, inst: Inst) -> bool {
    matches!(f.opcode(inst), Opcode::ADD | Opcode::PTR_ADD)
        && matches!(*f.uses(inst), [Operand::Reg(old), Operand::Const(..)] if f.opcode(f.vregs[old.vreg].def) == Opcode::PHI)
}

impl Pass for DelaySteps {
    fn name(&self) -> &'static str {
        "delay-steps"
    }

    fn stages(&self) -> &'static [Stage] {
        &[Stage::Generic]
    }

    fn run(&mut self, f: &mut MachineFunction, cx: &mut PassContext<'_>) -> Result<Changed> {
        if f.layout.len() == 1 {
            return Ok(Changed::Nothing);
        }
        let (_, dominators, loops) = cx.analyses.loops(f);
        if loops.is_empty() {
            return Ok(Changed::Nothing);
        }
        let blocks = || loops.order().iter().filter_map(|&block| Some((block, loops.innermost(block)?)));
        self.carried.reset(f.vregs.len(), false);
        self.steps.reset(f.vregs.len(), Inst::NONE);
        for &phi in blocks().flat_map(|(block, _)| f.phis(block)) {
            f.uses(phi).iter().filter_map(|operand| operand.vreg()).for_each(|vreg| self.carried[vreg] = true);
        }
        // Whether a pointer has been stepped since the outermost loop began.
        let mut stepped = false;
        for (block, this) in blocks() {
            stepped &= loops.header(this) != block || loops.parent(this).is_some();
            if !stepped && !f.insts(block).iter().any(|&inst| is_step(f, inst)) {
                continue;
            }
            let mut waiting = ArrayVec::<Inst, 8>::new();
            let mut moved = false;
            self.insts.clear();
            for index in 0..f.insts(block).len() {
                let inst = f.insts(block)[index];
                if is_step(f, inst) && self.carried[f.result(inst)] && waiting.try_push(inst).is_ok() {
                    moved = true;
                    continue;
                }
                if !waiting.is_empty() {
                    let effects = f.effects(inst);
                    // A branch can use the flags of the step that it tests, if no other step comes between.
                    let reads = |value: Operand| f.uses(inst).contains(&value);
                    let is_last_test = f.opcode(inst) == Opcode::ICMP
                        && index + 2 == f.insts(block).len()
                        && waiting.iter().any(|&step| reads(f.result(step).into()));
                    if is_last_test {
                        waiting.order_by_key(|&step| reads(f.result(step).into()));
                    }
                    waiting.retain(|&mut step| {
                        let blocked = effects.anchored || !f.effects(step).may_sink_past(effects.writes);
                        let due = blocked || reads(f.result(step).into()) || is_last_test && !reads(f.uses(step)[0]);
                        if let Some(old) = f.uses(step)[0].vreg().filter(|_| due) {
                            self.insts.push(step);
                            self.steps[old] = step;
                            stepped |= f.opcode(step) == Opcode::PTR_ADD;
                        }
                        !due
                    });
                }
                self.insts.push(inst);

                if matches!(f.opcode(inst), Opcode::LOAD | Opcode::STORE)
                    && let &[_, Operand::Reg(old), Operand::Imm(offset)] = f.operands(inst)
                    && let step = self.steps[old.vreg]
                    && step != Inst::NONE
                    && f.effects(step).reads.is_empty()
                    && dominators.dominates(f[step].block(), block)
                    && loops.innermost(f[step].block()) == loops.innermost(block)
                    && let Some(Ok(offset)) =
                        f.uses(step)[1].number().map(|by| i32::try_from(offset.saturating_sub(by)))
                {
                    let base = f.result(step).into();
                    f.operands_mut(inst)[1..].copy_from_slice(&[base, Operand::Imm(offset.into())]);
                }
            }
            if moved {
                f.set_insts(block, &self.insts);
            }
        }
        Ok(Changed::Instructions)
    }
}
