//! Removes instructions that nothing needs, cycles of phis included.
//!
//! Needs generic MIR. Afterwards every instruction has an effect or leads to one.

use tiedown_mir::entities::Table;
use tiedown_mir::{Block, Changed, Inst, MachineFunction, Operand, Pass, PassContext, Result, Stage, VReg};

#[derive(Clone, Copy, PartialEq)]
enum Mark {
    Unread,
    /// Its def was passed while it was unread.
    Passed,
    Needed,
}

/// The `dead-code` pass.
#[derive(Default)]
pub struct DeadCode {
    marks: Table<VReg, Mark>,
    passed: Vec<Inst>,
    revived: Vec<Inst>,
}

impl DeadCode {
    #[inline]
    fn need_operands(&mut self, f: &MachineFunction, inst: Inst) {
        for operand in f.uses(inst) {
            if let Operand::Reg(reg) = operand
                && std::mem::replace(&mut self.marks[reg.vreg], Mark::Needed) == Mark::Passed
            {
                self.revived.push(f.vregs[reg.vreg].def);
            }
        }
    }

    #[inline]
    fn is_read(&self, f: &MachineFunction, inst: Inst) -> bool {
        f.defs(inst).iter().filter_map(|def| def.vreg()).any(|vreg| self.marks[vreg] == Mark::Needed)
    }
}

impl Pass for DeadCode {
    fn name(&self) -> &'static str {
        "dead-code"
    }

    fn stages(&self) -> &'static [Stage] {
        &[Stage::Generic]
    }

    fn run(&mut self, f: &mut MachineFunction, _: &mut PassContext<'_>) -> Result<Changed> {
        self.marks.reset(f.vregs.len(), Mark::Unread);
        self.passed.clear();
        // Going backwards meets most uses before their defs, so few instructions are visited twice.
        for &block in f.layout.iter().rev() {
            for &inst in f.insts(block).iter().rev() {
                if self.is_read(f, inst) || f.effects(inst).must_stay() {
                    self.need_operands(f, inst);
                } else {
                    f.defs(inst).iter().filter_map(|def| def.vreg()).for_each(|vreg| self.marks[vreg] = Mark::Passed);
                    self.passed.push(inst);
                }
            }
        }
        while let Some(inst) = self.revived.pop() {
            self.need_operands(f, inst);
        }
        let mut unswept = Block::NONE;
        for &inst in &self.passed {
            if !self.is_read(f, inst) {
                if unswept != f[inst].block() && unswept != Block::NONE {
                    f.sweep(unswept);
                }
                unswept = f[inst].block();
                f.remove(inst);
            }
        }
        if unswept == Block::NONE {
            return Ok(Changed::Nothing);
        }
        f.sweep(unswept);
        Ok(Changed::Instructions)
    }
}
