//! The `allocate` pass: takes a selected function and leaves an allocated one, whose layout keeps loops together.

use regalloc2::{Algorithm, MachineEnv, RegallocOptions};
use tiedown_mir::collections::SparseSet;
use tiedown_mir::{
    Bank, Block, Changed, Error, MachineFunction, OptLevel, Pass, PassContext, RegSet, Result, Stage, VReg, lower,
};

use crate::aliases::Aliases;
use crate::problem::Problem;
use crate::registers::{Peaks, Registers};
use crate::rewrite::{Rewrite, Rewriter};
use crate::roots::Roots;
use crate::stats::in_core;
use crate::translate::{Translate, Translator};

/// Replaces virtual registers with physical ones and spill slots.
#[derive(Default)]
pub struct Allocate {
    registers: Option<Registers>,
    order: Vec<Block>,
    live: SparseSet<VReg>,
    aliases: Aliases,
    translate: Translate,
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
        let mut available = registers.available(f, target, || {
            let (cfg, liveness) = cx.analyses.liveness(f);
            Peaks::of(f, registers, cfg.rpo(), liveness, &mut self.live)
        });

        let (cfg, flow) = if single_pass {
            (cx.analyses.cfg(f), None)
        } else {
            let flow = cx.analyses.frequencies(f);
            (&flow.cfg, Some(flow))
        };
        flow.map_or(cfg.rpo(), |flow| flow.loops.order()).clone_into(&mut self.order);
        self.aliases.compute(f, &self.order, registers);
        let (aliases, problem, state) = (&self.aliases, &mut self.problem, &mut self.translate);
        Translator { f, target, registers, aliases, available, single_pass, problem, state }.run(
            &self.order,
            cfg,
            flow,
        )?;

        let (demand, preserved) = (&self.translate.demand, lower::to_preserve(f, target));
        if cx.options.few_registers {
            available = registers.fewest(available, demand, preserved);
        }
        // A clobber costs regalloc2 as much as an operand, so it hears of none in a bank with no values.
        let used_banks = (0..3).filter(|&bank| demand.bytes[usize::from(bank)] > 0);
        let contested = available & used_banks.fold(RegSet::EMPTY, |regs, bank| regs | registers.members(Bank(bank)));
        problem.clobbers.clear();
        problem.clobbers.extend(problem.clobber_sets.iter().map(|&set| registers.foreign_set(set & contested)));
        problem.slot_words = demand.bytes.map(|bytes| bytes.div_ceil(f.word.bytes(f.word) as u8).max(1));

        self.environment.take_if(|known| (known.0, known.1) != (available, preserved));
        let (.., environment) =
            self.environment.get_or_insert_with(|| (available, preserved, registers.environment(available, preserved)));
        let algorithm = if single_pass { Algorithm::Fastalloc } else { Algorithm::Ion };
        let options = RegallocOptions { algorithm, validate_ssa: cx.options.check, verbose_log: false };
        let output = match in_core(|| regalloc2::run_with_ctx(problem, environment, &options, &mut self.solver)) {
            Ok(output) => output,
            Err(error) => {
                // A failed run leaves its buffers in no state for another.
                self.solver = regalloc2::Ctx::default();
                return Err(Error::new(format!("its registers cannot be allocated: {error}")).in_function(f));
            }
        };
        if !problem.statepoints.is_empty() {
            self.roots.compute(problem, output).map_err(|error| error.in_function(f))?;
        }
        if cx.options.check {
            let mut checker = regalloc2::checker::Checker::new(problem, environment);
            checker.prepare(output);
            checker
                .run()
                .map_err(|errors| Error::new(format!("the allocation is wrong: {errors:?}")).in_function(f))?;
            if !problem.statepoints.is_empty() {
                crate::stale::check(f, problem, output, |statepoint| self.roots.of(statepoint))?;
            }
        }
        let (roots, state) = (&self.roots, &mut self.rewrite);
        Rewriter { f, target, registers, problem, output, roots, shares_slots: !single_pass, state }.run()?;
        f.stage = Stage::Allocated;
        Ok(Changed::ControlFlow)
    }
}
