//! Gives the quick tier's busiest long-lived values a register each for the whole of their lives.
//!
//! A life is one interval of regions: from the def to the last use, and on to the end of each loop that is entered
//! between the two. Values whose intervals are apart share a register, which regalloc2 then does not get.

use regalloc2::Allocation;
use tiedown_mir::{Bank, RegSet, refill};

use super::Supply;
use crate::problem::Problem;
use crate::program::{NONE, Program};
use crate::registers::foreign;

/// How much more often a loop's code is taken to run than the code around it, by depth.
const WEIGHTS: [f32; 5] = [1.0, 6.0, 36.0, 216.0, 1296.0];
/// The accesses that a value must save to get a register, and to get one that must be saved first.
const LEAST_GAIN: f32 = 2.0;
const SAVING_COST: f32 = 4.0;
/// The search looks at this many regions for each that the function has, which keeps it linear.
const EFFORT: usize = 64;

/// A value that has a home.
#[derive(Clone, Copy)]
pub struct Life {
    pub value: u32,
    /// The region of its def, and the first and last that touch its home.
    pub def: u32,
    pub first: u32,
    pub last: u32,
    /// The accesses to memory that a register would save.
    pub gain: f32,
}

/// The buffers of the choice.
#[derive(Default)]
pub struct Residents {
    ranked: Vec<u64>,
    /// By region, the registers that are homes there.
    taken: Vec<RegSet>,
    /// By header, the last region of its loop.
    ends: Vec<u32>,
}

/// How often a region is taken to run.
#[inline]
pub fn weight(program: &Program, region: usize) -> f32 {
    WEIGHTS[(program.regions[region].depth as usize).min(WEIGHTS.len() - 1)]
}

/// The header of the innermost loop among whose regions `region` lies. An edge lies with its source.
fn innermost(program: &Program, mut region: usize) -> u32 {
    if program.regions[region].is_edge {
        region = program.preds_of(region)[0].index();
    }
    if program.regions[region].is_header { region as u32 } else { program.regions[region].within }
}

impl Residents {
    /// Makes some of the `spare` registers the homes of some of `lives`, and gives those registers.
    pub fn choose(&mut self, program: &Program, lives: &[Life], spare: Supply, problem: &mut Problem) -> RegSet {
        let clobbered = program.clobbers.iter().fold(RegSet::EMPTY, |all, &some| all | some);
        let offer = |life: &Life| spare.banks[usize::from(program.values[life.value as usize].bank)] - clobbered;
        self.ranked.clear();
        for (index, life) in (0..).zip(lives) {
            let gain = life.gain + weight(program, life.def as usize);
            if gain >= LEAST_GAIN && !offer(life).is_empty() {
                // The bits of positive floats sort as they do.
                self.ranked.push(u64::from(!gain.to_bits()) << 32 | index);
            }
        }
        if self.ranked.is_empty() {
            return RegSet::EMPTY;
        }
        self.ranked.sort_unstable();
        self.find_ends(program);
        let regions = program.regions.len();
        refill(&mut self.taken, regions, RegSet::EMPTY);
        let (mut used, mut effort) = (RegSet::EMPTY, EFFORT * regions);
        for &rank in &self.ranked {
            let (life, gain) = (&lives[rank as u32 as usize], f32::from_bits(!(rank >> 32) as u32));
            let paid = used | (offer(life) - spare.preserved);
            let mut free = if gain >= SAVING_COST { offer(life) } else { offer(life) & paid };
            let (mut last, mut around) = (life.last, innermost(program, life.last as usize));
            while around != NONE && around > life.def && effort > 0 {
                (last, around, effort) =
                    (self.ends[around as usize], program.regions[around as usize].within, effort - 1);
            }
            // A cycle that is no loop may lead anywhere.
            let last = if program.is_irreducible { regions - 1 } else { last as usize };
            let interval = &mut self.taken[life.first as usize..=last];
            for some in interval.chunks(16) {
                free = some.iter().fold(free, |free, &taken| free - taken);
                effort = effort.saturating_sub(some.len());
                if free.is_empty() {
                    break;
                }
            }
            if effort == 0 {
                break;
            }
            let Some(preg) = (free & paid).iter().chain(free.iter()).next() else { continue };
            interval.iter_mut().for_each(|taken| *taken = taken.with(preg));
            let bank = Bank(program.values[life.value as usize].bank);
            (problem.homes[life.value as usize], used) = (Allocation::reg(foreign(preg, bank)), used.with(preg));
        }
        used
    }

    fn find_ends(&mut self, program: &Program) {
        refill(&mut self.ends, program.regions.len(), 0);
        for (index, region) in program.regions.iter().enumerate().rev() {
            if let Some(end) = self.ends.get_mut(innermost(program, index) as usize) {
                *end = (index as u32).max(*end);
            }
            if region.is_header && region.within != NONE {
                self.ends[region.within as usize] = self.ends[region.within as usize].max(self.ends[index]);
            }
        }
    }
}
