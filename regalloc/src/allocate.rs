//! The `allocate` pass: takes a selected function and leaves an allocated one, whose layout keeps loops together.

use tiedown_codegen as codegen;
use tiedown_mir::{Changed, Conv, MachineFunction, OptLevel, Pass, PassContext, RegSet, Result, Stage};

use crate::assign::{Assigner, Division};
use crate::check::{Trace, check};
use crate::input::{Input, Program};
use crate::liveness::Liveness;
use crate::place::SpillArea;
use crate::registers::{Registers, Supply};
use crate::rewrite::Rewrite;
use crate::spill::{Homes, NextUses, Plan, Spiller};

/// Replaces virtual registers with physical ones and spill slots.
#[derive(Default)]
pub struct Allocate {
    registers: Option<Registers>,
    input: Input,
    program: Program,
    liveness: Liveness,
    spiller: Spiller,
    plan: Plan,
    area: SpillArea,
    homes: Homes,
    next_uses: NextUses,
    pub(crate) assigner: Assigner,
    rewrite: Rewrite,
    trace: Trace,
}

impl Pass for Allocate {
    fn name(&self) -> &'static str {
        "allocate"
    }

    fn stages(&self) -> &'static [Stage] {
        &[Stage::Selected]
    }

    fn run(&mut self, f: &mut MachineFunction, cx: &mut PassContext<'_>) -> Result<Changed> {
        let (target, is_quick, is_stressed) = (cx.target, cx.options.level == OptLevel::O0, cx.options.few_registers);
        self.registers.take_if(|known| !std::ptr::eq(known.file, target.registers()));
        let registers = &*self.registers.get_or_insert_with(|| Registers::new(target.registers()));
        let (c, preserved) = (target.convention(Conv::C), codegen::to_preserve(f, target));
        let mut available = target.allocatable(f) - registers.overlapping(codegen::reserved(f, target.abi()));
        if let Some(pairs) = registers.pairs {
            available = available - (registers.overlapping(RegSet::of(c.int_args)) & registers.members(pairs));
        }

        let usage = self.input.read(f, cx, registers, available, &mut self.program)?;
        let program = &self.program;
        if let Some(pairs) = registers.pairs {
            let division = Division::new(registers, pairs, program, &usage, available, c);
            available = if is_quick {
                division.least()
            } else {
                self.liveness.compute(program, Supply::default(), false);
                division.best(program, &self.liveness)
            };
        }
        if is_stressed {
            available = registers.fewest(available, &usage, preserved);
        }
        let supply = registers.supply(available, preserved);
        let area = &mut self.area;
        area.reset(f.word.bytes(f.word) as u8, usage.bytes);
        let trace = cx.options.check.then_some(&mut self.trace);
        let result = if is_quick {
            // No run crosses a call, so it has no use for a register that must be saved.
            let local = registers.topped_up(available - preserved, available, &usage);
            // The second return of a call would find other values in the registers.
            let spare = if program.returns_twice {
                RegSet::EMPTY
            } else {
                available - registers.kept_for_locals(local, &usage)
            };
            let offered = self.homes.choose(program, registers.supply(spare, preserved), area, &mut self.next_uses);
            let (homes, local) = ((&mut self.homes, &self.next_uses), registers.supply(local - offered, preserved));
            let mut out = self.rewrite.begin(f, target, registers, program, supply, area).traced(trace);
            self.assigner.assign_runs(program, homes, offered, local, &mut out).map(|()| out.finish())
        } else {
            self.liveness.compute(program, supply, is_stressed);
            self.spiller.run(program, &mut self.liveness, supply, area, &mut self.plan);
            let mut out = self.rewrite.begin(f, target, registers, program, supply, area).traced(trace);
            self.assigner.assign_intervals(program, &self.liveness, &self.plan, supply, &mut out).map(|()| out.finish())
        };
        let changed = result.map_err(|error| error.in_function(f))?;
        if cx.options.check {
            check(f, program, &self.trace)?;
        }
        Ok(changed)
    }
}
