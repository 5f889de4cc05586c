//! Finds the regions on likely paths from the entry to a return that make no call. Values are kept out of callee-saved
//! registers there, so that those paths can skip the prologue.

use tiedown_mir::refill;

use super::survey::Survey;
use crate::program::{NONE, Program};

/// The share of runs that must return without a call for this to be worth some copies.
const EARLY_EXITS: f32 = 0.2;

#[derive(Default)]
pub struct Frameless {
    pub regions: Vec<bool>,
    /// By region, the share of its runs that have made no call by its end.
    reach: Vec<f32>,
}

impl Frameless {
    pub fn compute(&mut self, program: &Program, survey: &Survey) {
        let calls = |index: usize| {
            let region = &program.regions[index];
            survey.next_calls[region.nodes.start as usize] < region.nodes.end || survey.facts[index].loop_calls
        };
        refill(&mut self.regions, program.regions.len(), false);
        if survey.next_calls[0] == NONE || calls(0) {
            return;
        }
        refill(&mut self.reach, program.regions.len(), 0.0);
        let mut early = 0.0;
        for (index, region) in program.regions.iter().enumerate().filter(|&(index, _)| !calls(index)) {
            let earlier = program.preds_of(index).iter().map(|pred| pred.index()).filter(|&pred| pred < index);
            let (free, all) = earlier.fold((0.0, 0.0), |(free, all), pred| {
                let frequency = program.regions[pred].frequency;
                (free + frequency * self.reach[pred], all + frequency)
            });
            self.reach[index] = if index == 0 { 1.0 } else { free / all };
            early += if region.succs.is_empty() { region.frequency * self.reach[index] } else { 0.0 };
        }
        for index in (0..program.regions.len()).rev().filter(|_| early >= EARLY_EXITS) {
            let succs = program.succs_of(index);
            let returns =
                succs.is_empty() || succs.iter().any(|succ| succ.index() <= index || self.regions[succ.index()]);
            self.regions[index] = self.reach[index] > 0.0 && returns;
        }
    }
}
