//! Sums up the pressure and the calls of each loop at its header.

use cranelift_entity::packed_option::PackedOption;
use tiedown_mir::entities::Table;

use super::Liveness;
use crate::input::{Block, Program};
use crate::registers::ByBank;

/// What is known of the loop that a block heads.
#[derive(Clone, Copy, Default)]
pub struct Summary {
    /// By bank, the greatest excess that is likely to be met on one visit.
    pub excess: ByBank<i32>,
    /// The greatest in any of its own blocks that is not cold.
    pub own_excess: ByBank<i32>,
    /// How often it is entered.
    pub visits: f32,
    /// It makes a call that is not cold.
    pub calls: bool,
    /// The first block or inner loop that has an excess; and for one of those, the next.
    first_crowded: PackedOption<Block>,
    next_crowded: PackedOption<Block>,
}

#[derive(Default)]
pub struct Loops {
    summaries: Table<Block, Summary>,
}

impl Liveness {
    /// The summary of a header's loop.
    pub fn summary(&self, header: Block) -> &Summary {
        &self.loops.summaries[header]
    }

    /// The parts of a loop that may not fit in the registers, each with its excess and how often it runs.
    pub fn crowded_parts(&self, program: &Program, header: Block) -> impl Iterator<Item = (ByBank<i32>, f32)> {
        let next = |&part: &Block| self.summary(part).next_crowded.expand();
        let parts = std::iter::successors(self.summary(header).first_crowded.expand(), next);
        let own = (self.facts[header].excess, program.blocks[header].frequency);
        parts.map(move |part| self.crowding(program, part)).chain([own])
    }

    fn crowding(&self, program: &Program, part: Block) -> (ByBank<i32>, f32) {
        match program.blocks[part].is_header {
            true => (self.summary(part).excess, self.summary(part).visits),
            false => (self.facts[part].excess, program.blocks[part].frequency),
        }
    }

    pub(super) fn summarise_loops(&mut self, program: &Program) {
        self.loops.summaries.reset(program.blocks.len(), Summary::default());
        for (header, _) in program.blocks.iter().filter(|(_, block)| block.is_header) {
            let entering = program.preds[header].iter().map(|&edge| program.edges[edge]).filter(|it| !it.is_backward());
            let summary = &mut self.loops.summaries[header];
            (summary.visits, summary.excess) = (entering.map(|edge| edge.frequency).sum(), self.facts[header].excess);
            summary.own_excess = summary.excess;
        }
        // An inner loop is complete by the time that its header is reached.
        for (block, data) in program.blocks.iter().rev().filter(|(_, block)| block.depth > 0) {
            let calls = self.summary(block).calls || (!data.is_cold && self.makes_call(data));
            self.loops.summaries[block].calls = calls && data.is_header;
            let Some(header) = data.within.expand() else { continue };
            let ((excess, frequency), outer) = (self.crowding(program, block), &mut self.loops.summaries[header]);
            outer.calls |= calls;
            if !data.is_cold {
                outer.own_excess = outer.own_excess.max(excess);
            }
            if excess.0.iter().any(|&excess| excess > 0) {
                if frequency >= outer.visits * 0.5 {
                    outer.excess = outer.excess.max(excess);
                }
                self.loops.summaries[block].next_crowded = std::mem::replace(&mut outer.first_crowded, block.into());
            }
        }
    }
}
