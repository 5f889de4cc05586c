//! Guesses the webs before liveness is known. The survey then expels each member that is live beside another.
//!
//! One expulsion costs a few stores, but two variables that are taken for one lose nearly all of their members. So
//! webs that both have a phi in the same region stay apart.

use tiedown_mir::refill;

use super::find;
use crate::program::{NONE, Program};

/// How many phis of a region are searched for one of another web, which keeps the guess near linear.
const MOST_SEARCHED: usize = 64;

#[derive(Clone, Copy)]
struct Member {
    /// The next phi of its web, in a ring, and for a root how many there are.
    next: u32,
    phis: u32,
    is_taken: bool,
}

#[derive(Default)]
pub struct Guess {
    members: Vec<Member>,
}

impl Guess {
    /// Gives each value its web: itself if it is alone, or else a number after those of the values. `region_of` is
    /// `NONE` for a value that is no phi.
    pub fn run(&mut self, program: &Program, region_of: impl Fn(u32) -> u32, webs: &mut Vec<u32>) {
        let count = program.values.len() as u32;
        webs.clear();
        webs.extend(0..count);
        if program.lists.is_empty() {
            return;
        }
        refill(&mut self.members, count as usize, Member { next: NONE, phis: 1, is_taken: false });
        // Last edges first, since those are the back edges of loops.
        for region in (0..program.regions.len()).rev() {
            for (param, arg) in program.given_by(region) {
                // Any other value joins the first phi that takes it. A phi may feed several, as where a variable is
                // left alone on some paths.
                if region_of(arg as u32) != NONE {
                    self.unite(program, &region_of, webs, [param as u32, arg as u32]);
                } else if !self.members[arg].is_taken {
                    webs[arg] = param as u32;
                }
                (self.members[param].is_taken, self.members[arg].is_taken) = (true, true);
            }
        }
        for &value in &program.lists {
            webs[value as usize] = find(webs, value);
        }
        for (web, member) in webs.iter_mut().zip(&self.members) {
            *web += if member.is_taken { count } else { 0 };
        }
    }

    fn unite(&mut self, program: &Program, region_of: impl Fn(u32) -> u32, webs: &mut [u32], phis: [u32; 2]) {
        let [mut small, mut large] = phis.map(|phi| find(webs, phi));
        if self.members[small as usize].phis > self.members[large as usize].phis {
            (small, large) = (large, small);
        }
        let next = |phi: u32| Some(self.members[phi as usize].next).filter(|&next| next != NONE).unwrap_or(phi);
        let mut ring = std::iter::successors(Some(small), |&phi| Some(next(phi)).filter(|&next| next != small));
        let mut meets_large = |phi: u32| {
            let neighbours = program.params_of(region_of(phi) as usize);
            neighbours.len() <= MOST_SEARCHED && neighbours.iter().any(|&other| find(webs, other) == large)
        };
        if small == large || ring.any(&mut meets_large) {
            return;
        }
        let (after_small, after_large) = (next(small), next(large));
        webs[small as usize] = large;
        self.members[large as usize].phis += self.members[small as usize].phis;
        (self.members[small as usize].next, self.members[large as usize].next) = (after_large, after_small);
    }
}
