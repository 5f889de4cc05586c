//! Gives a register to everything that spilling left in one.
//!
//! At `-O2`, `ranges` joins intervals into live ranges, `global` has regalloc2 assign those, and `local` fits in what
//! lives within one block. At `-O0`, `residents` has regalloc2 assign the homes, and `runs` fits in the rest. On a
//! target with pairs, `division` first shares the registers between those and singles.

mod division;
mod global;
mod local;
mod problem;
mod ranges;
mod residents;
mod runs;
#[cfg(test)]
mod tests;

pub use division::Division;
use tiedown_mir::{RegSet, Result};

use self::problem::Solver;
use crate::input::Program;
use crate::liveness::Liveness;
use crate::registers::{ByBank, Supply};
use crate::rewrite::Rewriter;
use crate::spill::{Homes, NextUses, Plan};

/// The buffers of assignment.
#[derive(Default)]
pub struct Assigner {
    ranges: ranges::Ranges,
    global: global::Global,
    local: local::Local,
    residents: residents::Residents,
    runs: runs::Runs,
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
        self.pose(out);
        self.global.assign(program, plan, &mut self.ranges, supply, &mut self.solver)?;
        self.local.assign(program, plan, &self.ranges, &self.global, supply, out)
    }

    /// Assigns the `offered` registers to the residents of `homes`, and the `local` ones to all else.
    pub fn assign_runs(
        &mut self,
        program: &Program,
        (homes, next_uses): (&mut Homes, &NextUses),
        offered: RegSet,
        local: Supply,
        out: &mut Rewriter<'_>,
    ) -> Result<()> {
        self.pose(out);
        self.residents.assign(homes, offered, &mut self.solver)?;
        self.runs.assign(program, homes, next_uses, local, out)
    }

    fn pose(&mut self, out: &Rewriter<'_>) {
        self.solver.problem.reset(out.supply, ByBank::from_fn(|bank| out.area.words_for(out.area.widest[bank])));
        self.solver.is_checked = out.is_checked();
    }
}
