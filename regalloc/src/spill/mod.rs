//! Decides which values wait in memory, and where, before regalloc2 assigns registers.
//!
//! regalloc2's backtracking allocator knows loop depth but not frequency, splits a value twice before it gives up on
//! it altogether, and pays for every live value in every block. Left to itself it made 1.4 times LLVM's loads and
//! stores. So it gets a problem that already fits in the registers, and it spills only where it cannot colour that.
//!
//! 1. `survey` finds what is live where, how soon it will be wanted, and which of the `webs` can share a slot.
//! 2. `walk` goes forwards with the set of values in registers, and evicts the one that is wanted least; `joins`
//!    chooses that set where paths meet, and `claims` adds copies where demands for registers would conflict.
//! 3. `settle` drops the reloads that proved useless, places the stores, and writes the problem.
//!
//! `quick` and `residents` do the job for the single-pass allocator, with no liveness analysis.

mod claims;
mod frameless;
mod joins;
mod quick;
mod residents;
mod settle;
mod survey;
mod walk;
mod webs;

pub use quick::QuickSpiller;
use tiedown_mir::RegSet;

use crate::problem::Problem;
use crate::program::Program;

/// The registers on offer, by bank.
#[derive(Clone, Copy)]
pub struct Supply {
    pub banks: [RegSet; 3],
    /// Those that the function must save before it uses them.
    pub preserved: RegSet,
}

impl Supply {
    /// How many registers of each bank are not among `taken`.
    #[inline]
    fn without(&self, taken: RegSet) -> [i32; 3] {
        self.banks.map(|bank| (bank - taken).len() as i32)
    }
}

/// The spiller of the optimising tier.
#[derive(Default)]
pub struct Spiller {
    survey: survey::Survey,
    walk: walk::Walk,
    settle: settle::Settle,
}

impl Spiller {
    /// For each region, how often it runs, and by bank the most values that are live at once and across a call.
    pub fn pressures<'a>(&'a mut self, program: &'a Program) -> impl Iterator<Item = (f32, [i32; 3], [i32; 3])> + 'a {
        self.survey.is_stressed = false;
        self.survey.run(program, Supply { banks: [RegSet::EMPTY; 3], preserved: RegSet::EMPTY });
        program
            .regions
            .iter()
            .zip(&self.survey.facts)
            .map(|(region, facts)| (region.frequency, facts.excess, facts.across_calls))
    }

    /// Fills `problem`, which is reset.
    pub fn run(&mut self, program: &Program, supply: Supply, is_stressed: bool, problem: &mut Problem) {
        self.survey.is_stressed = is_stressed;
        self.survey.run(program, supply);
        self.walk.run(program, supply, &mut self.survey);
        self.settle.run(program, supply.preserved, &self.survey, &mut self.walk.record, problem);
    }
}

/// The representative of `member` in a union-find forest.
#[inline]
fn find(parents: &mut [u32], mut member: u32) -> u32 {
    while parents[member as usize] != member {
        let grandparent = parents[parents[member as usize] as usize];
        parents[member as usize] = grandparent;
        member = grandparent;
    }
    member
}
