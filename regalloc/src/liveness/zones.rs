//! Says how much it would cost each block to keep its values in callee-saved registers for the sake of calls elsewhere.

use tiedown_mir::entities::Table;

use super::Liveness;
use crate::input::{Block, Program};

/// The share of runs that must return without a call for that to be worth some copies.
const EARLY_EXITS: f32 = 0.2;

/// Each edge out of the frameless zone has copies. The zone may have this many, if all runs stay within it.
const MOST_BORDERS: f32 = 12.0;

/// A live range is not made to cross a call in a lower zone than its own. It is split where the zones meet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Zone {
    Cold,
    Warm,
    /// On a likely path from the entry to a return that makes no call, and so can skip the prologue.
    Frameless,
}

#[derive(Default)]
pub struct Zones {
    pub of: Table<Block, Zone>,
    /// The share of each block's runs that have made no call by its end.
    reach: Table<Block, f32>,
}

impl Zones {
    pub(super) fn compute(&mut self, program: &Program, liveness: &Liveness) {
        let blocks = &program.blocks;
        let by_heat = |block: Block| if blocks[block].is_cold { Zone::Cold } else { Zone::Warm };
        self.of.fill_with(blocks.len(), by_heat);
        let calls = |block: Block| liveness.makes_call(&blocks[block]) || liveness.summary(block).calls;
        if blocks.keys().next().is_some_and(calls) || !program.demands.values().any(|demands| demands.is_call) {
            return;
        }
        self.reach.reset(blocks.len(), 0.0);
        let mut early = 0.0;
        for (block, data) in blocks.iter().filter(|&(block, _)| !calls(block)) {
            let forward = program.preds[block].iter().map(|&edge| program.edges[edge]).filter(|it| !it.is_backward());
            let (free, all) = forward.fold((0.0, 0.0), |(free, all), edge| {
                (free + edge.frequency * self.reach[edge.from], all + edge.frequency)
            });
            self.reach[block] = if all == 0.0 { 1.0 } else { free / all };
            early += if data.succs.is_empty() { data.frequency * self.reach[block] } else { 0.0 };
        }
        for (block, data) in blocks.iter().rev().filter(|_| early >= EARLY_EXITS) {
            let succs = &program.edges[data.succs];
            let returns =
                succs.is_empty() || succs.iter().any(|it| it.is_backward() || self.of[it.to] == Zone::Frameless);
            if self.reach[block] > 0.0 && returns {
                self.of[block] = Zone::Frameless;
            }
        }
        let borders = program
            .edges
            .values()
            .filter(|edge| self.of[edge.from] == Zone::Frameless && self.of[edge.to] == Zone::Warm);
        if early >= EARLY_EXITS && borders.count() as f32 > MOST_BORDERS * early {
            self.of.fill_with(blocks.len(), by_heat);
        }
    }
}
