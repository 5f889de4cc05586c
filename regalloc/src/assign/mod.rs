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
use regalloc2::Algorithm;
use tiedown_mir::Result;

use self::problem::Solver;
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
    requests: single_pass::Requests,
    answers: single_pass::Answers,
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
        self.pose(supply, out);
        self.global.assign(program, plan, &mut self.ranges, supply, &mut self.solver)?;
        self.local.assign(program, plan, &self.ranges, &self.global, supply, out)
    }

    /// Assigns the `local` registers to values on their ways between `homes`.
    pub fn assign_runs(
        &mut self,
        program: &Program,
        homes: &Homes,
        local: Supply,
        out: &mut Rewriter<'_>,
    ) -> Result<()> {
        self.pose(local, out);
        self.requests.write(program, homes, &mut self.solver.problem);
        self.solver.solve(local.all(), Algorithm::Fastalloc)?;
        self.answers.apply(program, homes, &self.requests, &self.solver, local.all(), out)
    }

    fn pose(&mut self, supply: Supply, out: &Rewriter<'_>) {
        self.solver.problem.reset(supply, out.area.slot_words);
        self.solver.is_checked = out.is_checked();
    }
}
