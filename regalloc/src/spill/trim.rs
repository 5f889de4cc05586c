//! Finds how far each interval is needed.
//!
//! The walk keeps a value in its register until something else wants that, and has extended each interval only to its
//! last use so far. This extends it to the stores that are made of it, and out of its block if it feeds one that is needed.

use super::{Interval, Occasion, Plan, Point};
use crate::input::{Block, Program};

#[derive(Default)]
pub struct Trim {
    /// Needed intervals that enter a block, whose sources are yet to be extended.
    work: Vec<(Block, Interval)>,
}

impl Trim {
    pub fn run(&mut self, program: &Program, plan: &mut Plan) {
        for &(node, interval) in &plan.stores {
            plan.intervals[interval].end = plan.intervals[interval].end.max(Point::store(node));
        }
        for &(node, interval) in &plan.shown {
            if !plan.stores_on(Occasion::Def, plan.intervals[interval].value) {
                plan.intervals[interval].end = plan.intervals[interval].end.max(Point::write(node));
            }
        }
        for (block, intervals) in plan.blocks.iter() {
            let needed = intervals.entering.iter().filter(|&interval| plan.intervals[interval].is_needed());
            self.work.extend(needed.map(|interval| (block, interval)));
        }
        for (edge, data) in program.edges.iter() {
            let stores = plan.couplings[edge].stores;
            for index in 0..stores.len() {
                let store = plan.edge_stores[stores][index];
                if let Some(source) = store.source.expand().filter(|_| plan.stores_on(store.occasion, store.to)) {
                    self.extend_out(program, plan, data.from, source);
                }
            }
        }
        while let Some((block, interval)) = self.work.pop() {
            let Some(index) = plan.blocks[block].entering.position(interval) else { continue };
            for &edge in &program.preds[block] {
                if let Some(source) = plan.sources[plan.couplings[edge].sources][index].expand() {
                    self.extend_out(program, plan, program.edges[edge].from, source);
                }
            }
        }
    }

    #[inline]
    fn extend_out(&mut self, program: &Program, plan: &mut Plan, block: Block, interval: Interval) {
        let data = &mut plan.intervals[interval];
        if !data.is_needed() {
            self.work.push((plan.blocks[block].head, interval));
        }
        (data.end, data.is_live_out) = (data.end.max(Point::write(program.blocks[block].nodes.last())), true);
    }
}
