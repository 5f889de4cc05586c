//! Gives the homes their slots. Two share one if all of one's life comes before the other's, and the slots
//! that most instructions name get the shortest offsets.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use cranelift_entity::EntityRef;
use tiedown_mir::SharedSort;
use tiedown_mir::entities::Table;

use super::{Home, Plan, Point};
use crate::ids::{Arena, ids};
use crate::input::{Node, Program, Value};
use crate::liveness::Liveness;
use crate::place::{Place, SpillArea};

/// With no more homes than this, sharing them would not shorten any offset.
const FEW_HOMES: usize = 12;

ids! {
    /// A slot that has no place yet.
    Slot;
}

struct SlotData {
    bytes: u8,
    accesses: u32,
    place: Place,
}

#[derive(Default)]
pub struct Slots {
    /// The first and last node at which each home may be in use.
    lives: Table<Home, (Node, Node)>,
    order: Vec<Home>,
    slot_of: Table<Home, Slot>,
    slots: Arena<Slot, SlotData>,
    ranked: Vec<Slot>,
    /// By the logarithm of their words, the slots so far, each with the last node of its latest home.
    taken: [BinaryHeap<Reverse<(Node, Slot)>>; 8],
}

impl Slots {
    pub fn place(&mut self, program: &Program, liveness: &Liveness, area: &mut SpillArea, plan: &mut Plan) {
        if plan.homes.len() <= FEW_HOMES || program.returns_twice {
            return plan.homes.values_mut().for_each(|home| home.slot = area.new_slot(home.bytes));
        }
        self.measure_lives(program, liveness, plan);
        self.share(plan, area);
        self.count_accesses(program, plan);
        self.ranked.extend(self.slots.keys());
        self.ranked.order_by_key(|&slot| (Reverse(self.slots[slot].accesses), slot));
        self.ranked.drain(..).for_each(|slot| self.slots[slot].place = area.new_slot(self.slots[slot].bytes));
        plan.homes.iter_mut().for_each(|(home, data)| data.slot = self.slots[self.slot_of[home]].place);
    }

    fn share(&mut self, plan: &Plan, area: &SpillArea) {
        self.slots.clear();
        self.slot_of.grow(plan.homes.len(), Slot::new(0));
        self.order.extend(plan.homes.keys());
        self.order.order_by_key(|&home| (self.lives[home].0, home));
        self.taken.iter_mut().for_each(BinaryHeap::clear);
        for home in self.order.drain(..) {
            let ((first, last), bytes) = (self.lives[home], plan.homes[home].bytes);
            let taken = &mut self.taken[area.words_for(bytes).ilog2() as usize];
            let is_free = taken.peek().is_some_and(|&Reverse((until, _))| until < first);
            let freed = if is_free { taken.pop() } else { None };
            let new = || self.slots.push(SlotData { bytes, accesses: 0, place: Place::slot(0) });
            self.slot_of[home] = freed.map_or_else(new, |Reverse((_, slot))| slot);
            taken.push(Reverse((last, self.slot_of[home])));
        }
    }

    /// Counts the reloads, and the stores at evictions and on edges.
    fn count_accesses(&mut self, program: &Program, plan: &Plan) {
        let mut count = |value: Value| {
            plan.home_of[value].map(|home| self.slots[self.slot_of[home]].accesses += 1);
        };
        let reloads = plan.intervals.values().filter(|it| it.start == Point::reload(it.start.node()));
        reloads.chain(plan.stores.iter().map(|store| &plan.intervals[store.1])).for_each(|it| count(it.value));
        let unbound = program.operands.values().zip(plan.bindings.values()).filter(|(_, binding)| binding.is_none());
        unbound.for_each(|(operand, _)| count(operand.value));
        for (edge, data) in program.edges.iter() {
            plan.stores_along(edge).for_each(|store| count(store.to));
            let reloaded = plan.fed_by(edge, data.to).filter(|(_, source)| source.is_none());
            reloaded.for_each(|(interval, _)| count(plan.intervals[interval].value));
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
