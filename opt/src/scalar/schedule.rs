//! Reorders a long block whose values outnumber the registers, so that each is computed when it is first needed.
//!
//! Needs generic MIR, and changes no edge. Only computations move, only down, and never past a call. A block
//! keeps its order unless the new one has clearly less pressure, since the author's order may hide latency.

use tiedown_mir::effects::Regions;
use tiedown_mir::entities::Table;
use tiedown_mir::{Block, Changed, Inst, MachineFunction, Opcode, Pass, PassContext, Result, Stage, VReg};

use super::pressure::{bank, registers};

/// A shorter block cannot have many more values than there are registers.
const LEAST_SIZE: usize = 32;
/// The new order must leave at most this share of the old one's surplus.
const MOST_SURPLUS: f32 = 0.75;

/// The `schedule` pass.
#[derive(Default)]
pub struct Schedule {
    /// Whether a register is live, while measuring, and whether its def is waiting, while reordering.
    marks: Table<VReg, bool>,
    waiting: Vec<Inst>,
    /// Instructions to place, each with how many of its uses have been seen to.
    stack: Vec<(Inst, usize)>,
    insts: Vec<Inst>,
}

impl Pass for Schedule {
    fn name(&self) -> &'static str {
        "schedule"
    }

    fn stages(&self) -> &'static [Stage] {
        &[Stage::Generic]
    }

    fn run(&mut self, f: &mut MachineFunction, cx: &mut PassContext<'_>) -> Result<Changed> {
        let mut changed = Changed::Nothing;
        for index in 0..f.layout.len() {
            let block = f.layout[index];
            if f.insts(block).len() < LEAST_SIZE {
                continue;
            }
            self.marks.grow(f.vregs.len(), false);
            let registers = registers(f, cx.target, false);
            let old = surplus(f, f.insts(block), registers, &mut self.marks);
            if old == 0 {
                continue;
            }
            self.reorder(f, block);
            if (surplus(f, &self.insts, registers, &mut self.marks) as f32) < old as f32 * MOST_SURPLUS {
                f.set_insts(block, &self.insts);
                changed = Changed::Instructions;
            }
        }
        Ok(changed)
    }
}

/// The values beyond `registers`, summed over the instructions. A value counts from its def, or from the top, to its
/// last use here; one that nothing here uses counts to the end. It leaves `live` as it found it, all false.
fn surplus(f: &MachineFunction, insts: &[Inst], registers: [u32; 2], live: &mut Table<VReg, bool>) -> u64 {
    let body = || insts.iter().skip_while(|&&inst| f.opcode(inst) == Opcode::PHI);
    let uses = |inst| f.uses(inst).iter().filter_map(|operand| operand.vreg());
    let defs = |inst| f.defs(inst).iter().filter_map(|operand| operand.vreg());
    let mut counts = [0u32; 2];
    body().for_each(|&inst| uses(inst).for_each(|vreg| live[vreg] = true));
    // A def that nothing here reads is live at the end, and the others are not.
    for vreg in body().flat_map(|&inst| defs(inst)) {
        counts[bank(f, vreg)] += u32::from(!live[vreg]);
    }
    body().for_each(|&inst| uses(inst).for_each(|vreg| live[vreg] = false));
    let mut total = 0;
    for &inst in insts.iter().rev().take_while(|&&inst| f.opcode(inst) != Opcode::PHI) {
        total += u64::from(counts[0].saturating_sub(registers[0]) + counts[1].saturating_sub(registers[1]));
        defs(inst).for_each(|vreg| counts[bank(f, vreg)] = counts[bank(f, vreg)].saturating_sub(1));
        uses(inst).for_each(|vreg| counts[bank(f, vreg)] += u32::from(!std::mem::replace(&mut live[vreg], true)));
    }
    body().for_each(|&inst| uses(inst).for_each(|vreg| live[vreg] = false));
    total
}

impl Schedule {
    fn reorder(&mut self, f: &MachineFunction, block: Block) {
        let insts = f.insts(block);
        self.insts.clear();
        let mut read = Regions::empty();
        for &inst in insts {
            let effects = f.effects(inst);
            if effects.is_computation() && f[inst].num_defs() == 1 {
                self.marks[f.result(inst)] = true;
                self.waiting.push(inst);
                read |= effects.reads;
                continue;
            }
            // Calls are anchored too. What waited past one would hold its operands in the few registers that survive.
            if effects.anchored || effects.writes.intersects(read) {
                for at in 0..self.waiting.len() {
                    if std::mem::take(&mut self.marks[f.result(self.waiting[at])]) {
                        self.place(f, self.waiting[at]);
                    }
                }
                self.waiting.clear();
            }
            self.place(f, inst);
        }
    }

    /// Places `inst` after the waiting instructions that it needs.
    fn place(&mut self, f: &MachineFunction, inst: Inst) {
        self.stack.push((inst, 0));
        while let Some((inst, seen)) = self.stack.last_mut() {
            let Some(operand) = f.uses(*inst).get(*seen) else {
                self.insts.push(*inst);
                self.stack.pop();
                continue;
            };
            *seen += 1;
            if let Some(vreg) = operand.vreg().filter(|&vreg| std::mem::take(&mut self.marks[vreg])) {
                self.stack.push((f.vregs[vreg].def, 0));
            }
        }
    }
}
