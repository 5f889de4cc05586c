//! The `allocate` pass: takes a selected function and leaves an allocated one, whose layout keeps loops together.

use regalloc2::{Algorithm, MachineEnv, Output, RegallocOptions};
use tiedown_mir::analysis::Flow;
use tiedown_mir::{
    Bank, Changed, Conv, Error, MachineFunction, OptLevel, Pass, PassContext, RegSet, Result, Stage, lower,
};

use crate::aliases::Aliases;
use crate::division::Division;
use crate::problem::{Problem, View};
use crate::program::Program;
use crate::registers::Registers;
use crate::rewrite::{Rewrite, Rewriter};
use crate::roots::Roots;
use crate::spill::{QuickSpiller, Spiller};
use crate::stats::in_core;
use crate::translate::{Shape, Translate, Translator};

/// Replaces virtual registers with physical ones and spill slots.
#[derive(Default)]
pub struct Allocate {
    registers: Option<Registers>,
    aliases: Aliases,
    translate: Translate,
    program: Program,
    spiller: Spiller,
    quick_spiller: QuickSpiller,
    problem: Problem,
    /// The last environment, with the available and preserved registers that it was made from.
    environment: Option<(RegSet, RegSet, MachineEnv)>,
    solver: regalloc2::Ctx,
    roots: Roots,
    rewrite: Rewrite,
}

impl Pass for Allocate {
    fn name(&self) -> &'static str {
        "allocate"
    }

    fn stages(&self) -> &'static [Stage] {
        &[Stage::Selected]
    }

    fn run(&mut self, f: &mut MachineFunction, cx: &mut PassContext<'_>) -> Result<Changed> {
        let (target, single_pass) = (cx.target, cx.options.level == OptLevel::O0);
        self.registers.take_if(|known| !std::ptr::eq(known.file, target.registers()));
        let registers = &*self.registers.get_or_insert_with(|| Registers::new(target.registers()));
        if cx.analyses.cfg(f).remove_unreachable(f) {
            cx.analyses.invalidate();
        }
        let shape = if !single_pass {
            let Flow { cfg, dominators, loops, frequencies } = cx.analyses.frequencies(f);
            Shape { cfg, loops: Some((dominators, loops)), frequencies: Some(frequencies) }
        } else if cx.analyses.cfg(f).has_cycles() {
            let (cfg, dominators, loops) = cx.analyses.loops(f);
            Shape { cfg, loops: Some((dominators, loops)), frequencies: None }
        } else {
            Shape { cfg: cx.analyses.cfg(f), loops: None, frequencies: None }
        };
        let mut available = target.allocatable(f) - registers.overlapping(lower::reserved(f, target.abi()));
        if let Some(pairs) = registers.pairs {
            available = available
                - (registers.overlapping(RegSet::of(target.convention(Conv::C).int_args)) & registers.members(pairs));
        }
        self.aliases.compute(f, shape.order(), registers);
        let (aliases, program, state) = (&self.aliases, &mut self.program, &mut self.translate);
        Translator { f, target, table: target.instructions(), registers, aliases, available, program, state }
            .run(shape)?;

        let (demand, preserved) = (&self.translate.demand, lower::to_preserve(f, target));
        if let Some(pairs) = registers.pairs {
            let division = Division::new(registers, pairs, program, demand, available, target.convention(Conv::C));
            available = if single_pass { division.least() } else { division.best(self.spiller.pressures(program)) };
        }
        if cx.options.few_registers {
            available = registers.fewest(available, demand, preserved);
        }
        let problem = &mut self.problem;
        problem.reset(
            program,
            demand.bytes.map(|bytes| bytes.div_ceil(f.word.bytes(f.word) as u8).max(1)),
            single_pass,
        );
        if single_pass {
            // Nothing is named across a call, and that allocator would use a saved register as readily as another.
            let local = registers.topped_up(available - preserved, available, demand);
            // The second return of a call would find other values in the registers.
            let spare = match f.sites.values().any(|site| site.returns_twice) {
                true => RegSet::EMPTY,
                false => available - registers.kept_for_locals(local, demand),
            };
            available = local - self.quick_spiller.run(program, registers.supply(spare, preserved), problem);
            problem.scratch = registers.supply(available, preserved).banks.map(|bank| bank.iter().next());
        } else {
            self.spiller.run(program, registers.supply(available, preserved), cx.options.few_registers, problem);
        }
        // A clobber costs regalloc2 as much as an operand, so it hears of none in a bank with no values.
        let used_banks = (0..3).filter(|&bank| demand.bytes[usize::from(bank)] > 0);
        let contested = available & used_banks.fold(RegSet::EMPTY, |regs, bank| regs | registers.members(Bank(bank)));
        problem.clobbers.clear();
        problem.clobbers.extend(problem.clobber_sets.iter().map(|&set| registers.foreign_set(set & contested)));

        self.environment.take_if(|known| (known.0, known.1) != (available, preserved));
        let (.., environment) =
            self.environment.get_or_insert_with(|| (available, preserved, registers.environment(available, preserved)));
        let output = solve(&View(program, problem), environment, &mut self.solver, cx.options.check)
            .map_err(|error| error.in_function(f))?;
        Rewriter { f, target, registers, program, problem, output, check: cx.options.check, state: &mut self.rewrite }
            .run()?;
        f.stage = Stage::Allocated;
        if !program.statepoints.is_empty() {
            self.roots.attach(f, program, &self.rewrite.trace)?;
        }
        if cx.options.check {
            crate::check::check(f, program, &self.rewrite.trace)?;
        }
        Ok(Changed::ControlFlow)
    }
}

/// Runs regalloc2, and with `check` its checker too.
fn solve<'a>(
    view: &View<'_>,
    environment: &MachineEnv,
    solver: &'a mut regalloc2::Ctx,
    check: bool,
) -> Result<&'a Output> {
    let algorithm = if view.1.is_flat { Algorithm::Fastalloc } else { Algorithm::Ion };
    let options = RegallocOptions { algorithm, validate_ssa: check, verbose_log: false };
    if let Err(error) = in_core(|| regalloc2::run_with_ctx(view, environment, &options, solver).map(|_| ())) {
        // A failed run leaves its buffers in no state for another.
        *solver = regalloc2::Ctx::default();
        return Err(Error::new(format!("its registers cannot be allocated: {error}")));
    }
    if check {
        let mut checker = regalloc2::checker::Checker::new(view, environment);
        checker.prepare(&solver.output);
        checker.run().map_err(|errors| Error::new(format!("the allocation is wrong: {errors:?}")))?;
    }
    Ok(&solver.output)
}
