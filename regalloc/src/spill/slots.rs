//! Gives the homes their slots. Two share one if all of one's life comes before the other's.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use cranelift_entity::EntityRef;
use tiedown_mir::entities::Table;

use super::{Home, Plan};
use crate::input::{Node, Program, Value};
use crate::liveness::Liveness;
use crate::place::{Place, SpillArea};
use crate::registers::ByBank;

/// With no more homes than this, sharing them would not shorten any offset.
const FEW_HOMES: usize = 12;

#[derive(Default)]
pub struct Slots {
    /// The first and last node at which each home may be in use.
    lives: Table<Home, (Node, Node)>,
    order: Vec<Home>,
    /// The slots so far, each with the last node of its latest home.
    taken: ByBank<BinaryHeap<Reverse<(Node, Place)>>>,
}

impl Slots {
    pub fn place(&mut self, program: &Program, liveness: &Liveness, area: &mut SpillArea, plan: &mut Plan) {
        if plan.homes.len() <= FEW_HOMES || program.returns_twice {
            return plan.homes.values_mut().for_each(|home| home.slot = area.new_slot(home.bank));
        }
        self.measure_lives(program, liveness, plan);
        self.order.extend(plan.homes.keys());
        self.order.sort_unstable_by_key(|&home| (self.lives[home].0, home));
        self.taken.0.iter_mut().for_each(BinaryHeap::clear);
        for home in self.order.drain(..) {
            let ((first, last), home) = (self.lives[home], &mut plan.homes[home]);
            let taken = &mut self.taken[home.bank];
            let is_free = taken.peek().is_some_and(|&Reverse((until, _))| until < first);
            let freed = if is_free { taken.pop() } else { None };
            home.slot = freed.map_or_else(|| area.new_slot(home.bank), |Reverse((_, slot))| slot);
            taken.push(Reverse((last, home.slot)));
        }
    }

    fn measure_lives(&mut self, program: &Program, liveness: &Liveness, plan: &Plan) {
        let (start, end) = (Node::new(0), program.nodes.next_key());
        self.lives.reset(plan.homes.len(), (end, start));
        let mut extend = |value: Value, first: Node, last: Node| {
            if let Some(home) = plan.home_of[value].expand() {
                self.lives[home] = (self.lives[home].0.min(first), self.lives[home].1.max(last));
            }
        };
        liveness.demoted.iter().for_each(|&value| extend(value, start, end));
        for (block, data) in program.blocks.iter() {
            // What is live into a block is live at the ends of its predecessors, or written there.
            let (mut first, mut last) = (data.nodes.first(), data.nodes.first());
            for edge in program.preds[block].iter().map(|&edge| program.edges[edge]) {
                let exit = program.blocks[edge.from].nodes.last();
                (first, last) = (first.min(exit), last.max(exit));
                program.args[edge.args].iter().for_each(|&arg| extend(arg, exit, exit));
            }
            liveness.live_ins[liveness.facts[block].live_in].iter().for_each(|live| extend(live.value, first, last));
        }
        for (node, data) in program.nodes.iter() {
            program.operands[data.operands()].iter().for_each(|operand| extend(operand.value, node, node));
        }
    }
}
