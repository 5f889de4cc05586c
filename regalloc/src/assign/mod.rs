//! Gives a register to everything that spilling left in one.
//!
//! At `-O2`, `ranges` joins intervals into live ranges, `global` has regalloc2 assign those, and `local` fits in what
//! lives within one block. At `-O0`, `single_pass` has regalloc2 assign the short lives between the homes. On a target
//! with pairs, `division` first shares the registers between those and singles.

mod division;
mod global;
mod local;
mod problem;
mod ranges;
mod single_pass;
#[cfg(test)]
mod tests;

pub use division::Division;
use tiedown_mir::{RegSet, Result};

use self::problem::{Problem, Solver};
use crate::input::Program;
use crate::liveness::Liveness;
use crate::registers::Supply;
use crate::rewrite::Rewriter;
use crate::spill::{Homes, Plan};

/// The buffers of assignment.
#[derive(Default)]
pub struct Assigner {
    ranges: ranges::Ranges,
    global: global::Global,
    local: local::Local,
    single_pass: single_pass::SinglePass,
    problem: Problem,
    solver: Solver,
}

impl Assigner {
    /// Assigns the intervals of `plan`.
    pub fn assign_intervals(
        &mut self,
        program: &Program,
        liveness: &Liveness,
        plan: &Plan,
        supply: Supply,
        out: &mut Rewriter<'_>,
    ) -> Result<()> {
        self.ranges.build(program, liveness, plan);
        self.problem.reset(supply, out.area.slot_words);
        self.global.assign(
            (program, plan),
            &mut self.ranges,
            supply,
            (&mut self.problem, &mut self.solver),
            out.is_checked(),
        )?;
        self.local.assign(program, plan, (&self.ranges, &self.global), supply, out)
    }

    /// Assigns the `local` registers to values on their ways between `homes`.
    pub fn assign_runs(
        &mut self,
        program: &Program,
        homes: &Homes,
        local: Supply,
        out: &mut Rewriter<'_>,
    ) -> Result<()> {
        self.problem.reset(local, out.area.slot_words);
        self.single_pass.state(program, homes, &mut self.problem);
        let regs: RegSet = local.all();
        self.single_pass.assign((program, homes), (&mut self.problem, &mut self.solver), regs, out.is_checked(), out)
    }
}
