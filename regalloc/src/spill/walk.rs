//! The forward walk: reloads what each node needs, and evicts the value with the least spill weight when there is no room.

use cranelift_entity::EntityRef;
use tiedown_mir::collections::{Keyed, SparseSet};
use tiedown_mir::entities::Table;
use tiedown_mir::{Bank, PReg, RegSet};

use super::joins::Joins;
use super::{BlockIntervals, Coupling, Interval, IntervalData, Plan, Point};
use crate::ids::{Pool, Span};
use crate::input::{Block, Constraint, Demands, Node, NodeData, Operand, OperandData, Program, Role, Value};
use crate::liveness::{Liveness, NextUse, Urgency};
use crate::registers::{BANKS, ByBank, Supply};

/// At a call, how much more a value weighs that has stayed in a register across another.
const CROSSING_BONUS: f32 = 1.3;
/// The cost of making a constant again, against that of a reload.
const REMATERIALISING: f32 = 0.2;
/// A value that needs a register within this many nodes may as well get it now.
const SOON_DUE: usize = 3;
/// Only calls have more operands than this.
const MOST_SEARCHED: usize = 8;

/// A value in a register.
#[derive(Clone, Copy, Debug)]
pub struct Held {
    pub value: Value,
    pub interval: Interval,
    pub next: NextUse,
    pub bank: Bank,
    pub is_clean: bool,
    pub has_crossed_call: bool,
    /// The node at hand has a use of it that outlasts the defs.
    pub outlasts: bool,
}

impl Keyed<Value> for Held {
    #[inline]
    fn key(&self) -> Value {
        self.value
    }
}

/// The buffers of the walk.
#[derive(Default)]
pub struct Walk {
    held: SparseSet<Value, Held>,
    counts: ByBank<i32>,
    /// What is held at the end of each block.
    pub(super) exits: Table<Block, Span<Held>>,
    pub(super) sets: Pool<Held>,
    pub(super) joins: Joins,
    ranked: Vec<(f32, Value)>,
}

/// One walk under way.
pub struct Walker<'a> {
    pub program: &'a Program,
    pub liveness: &'a mut Liveness,
    pub plan: &'a mut Plan,
    pub state: &'a mut Walk,
    /// How many registers each bank has.
    pub registers: ByBank<i32>,
    /// How many values may cross a cold call. It is not worth saving more registers for than other calls are.
    across_cold_calls: ByBank<i32>,
    /// How many registers the function has without saving any more than those.
    pub paid: ByBank<i32>,
    block: Block,
    /// Whether liveness has this block's urgencies at hand.
    has_gathered: bool,
}

impl Walk {
    pub fn run(&mut self, program: &Program, liveness: &mut Liveness, supply: Supply, plan: &mut Plan) {
        plan.intervals.clear();
        plan.blocks.clear();
        plan.bindings.grow(program.operands.len(), None.into());
        plan.stores.clear();
        plan.shown.clear();
        plan.couplings.grow(program.edges.len(), Coupling::default());
        plan.sources.clear();
        plan.edge_stores.clear();
        self.exits.grow(program.blocks.len(), Span::default());
        self.sets.clear();
        self.held.reset(program.values.len());
        self.joins.reset(program, liveness);
        let warm = program.blocks.iter().filter(|(_, block)| !block.is_cold);
        let across_cold_calls =
            warm.fold(ByBank::default(), |most, (block, _)| most.max(liveness.facts[block].across_calls));
        let (registers, block) = (supply.without(RegSet::EMPTY), Block::new(0));
        let paid = ByBank::from_fn(|bank| supply.without(supply.preserved)[bank] + across_cold_calls[bank]);
        let mut walker = Walker {
            program,
            liveness,
            plan,
            state: self,
            registers,
            across_cold_calls,
            paid,
            block,
            has_gathered: false,
        };
        program.blocks.keys().for_each(|block| walker.block(block));
    }
}

impl Walker<'_> {
    fn block(&mut self, block: Block) {
        let (program, first) = (self.program, self.plan.intervals.next_key());
        (self.block, self.has_gathered) = (block, false);
        let head = self.enter(block);
        let (entering, nodes) = (Span::new(first, self.plan.intervals.next_key()), program.blocks[block].nodes);
        for (node, data) in program.nodes.each(nodes) {
            self.node(node, data);
        }
        self.plan.blocks.push(BlockIntervals { head, all: Span::new(first, self.plan.intervals.next_key()), entering });
        self.state.exits[block] = self.state.sets.close_with(self.state.held.as_slice().iter().copied());
        self.leave(block);
    }

    pub(super) fn release_all(&mut self) {
        self.state.held.clear();
        self.state.counts = ByBank::default();
    }

    /// Keeps a held value until its `next` use in a new block.
    #[inline]
    pub(super) fn keep(&mut self, value: Value, next: NextUse) {
        self.state.held.get_mut(value).into_iter().for_each(|held| held.next = next);
    }

    /// Starts an interval. It is not needed until something extends it.
    #[inline]
    pub(super) fn begin(&mut self, value: Value, bank: Bank, start: Point, is_clean: bool) -> Interval {
        let (end, follows) = (Point::default(), None.into());
        let data = IntervalData { value, start, end, follows, bank, hint: None, is_clean, is_live_out: false };
        self.plan.intervals.push(data)
    }

    #[inline]
    pub(super) fn hold(&mut self, interval: Interval, next: NextUse, has_crossed_call: bool) {
        let IntervalData { value, bank, is_clean, .. } = self.plan.intervals[interval];
        self.state.counts[bank] += 1;
        self.state.held.push(Held { value, interval, next, bank, is_clean, has_crossed_call, outlasts: false });
    }

    #[inline]
    pub(super) fn release(&mut self, value: Value) -> Option<Held> {
        self.state.held.remove(value).inspect(|held| self.state.counts[held.bank] -= 1)
    }

    #[inline]
    fn node(&mut self, node: Node, data: &NodeData) {
        let (program, uses) = (self.program, data.uses);
        if program.operands[uses].iter().any(|operand| !self.state.held.contains(operand.value)) {
            self.reload(node, uses);
        }
        let demands = program.demands_of(data);
        if let Some(demands) = demands.filter(|demands| !demands.is_open) {
            self.make_way(demands, uses);
        }
        let mut roles = Role::empty();
        for (at, &operand) in program.operands.each(uses) {
            roles |= operand.role;
            self.read(node, at, operand);
        }
        let mut room = self.registers;
        if let Some(demands) = demands {
            room = self.meet(demands, uses);
        }
        for def in program.operands[data.defs].iter().filter(|def| def.fixed().is_none()) {
            room[def.bank] -= 1;
            self.make_room(node, def.bank, room[def.bank], uses, Point::write(node));
        }
        if roles.contains(Role::OUTLASTS) {
            self.read_late(node, uses);
        }
        for (at, &def) in program.operands.each(data.defs) {
            self.write(node, data, at, def);
        }
    }

    #[inline]
    fn read(&mut self, node: Node, at: Operand, operand: OperandData) {
        let Some(held) = self.state.held.get_mut(operand.value) else { return self.plan.bindings[at] = None.into() };
        held.next = self.liveness.next_uses[at];
        held.outlasts |= operand.is(Role::OUTLASTS);
        let Held { interval, next, outlasts, .. } = *held;
        self.plan.bindings[at] = interval.into();
        if !operand.is(Role::OUTLASTS) {
            self.plan.intervals[interval].end = Point::read(node);
        }
        if let Some(reg) = operand.fixed() {
            self.hint(interval, reg);
        }
        if next == NextUse::NEVER && !outlasts {
            self.release(operand.value);
        }
    }

    /// Hints `reg` to an interval and to those that it follows.
    fn hint(&mut self, interval: Interval, reg: PReg) {
        let mut next = Some(interval);
        while let Some(data) = next.map(|interval| &mut self.plan.intervals[interval]).filter(|it| it.hint.is_none()) {
            (data.hint, next) = (Some(reg), data.follows.expand());
        }
    }

    /// Leaves registers for the fixed uses, if there are others that the defs do not make room for.
    fn make_way(&mut self, demands: &Demands, uses: Span<Operand>) {
        if self.program.operands[uses].iter().any(|it| it.constraint == Constraint::Any && !it.is(Role::OUTLASTS)) {
            let room = self.liveness.registers_without(demands.fixed_uses);
            for bank in BANKS {
                self.make_room(demands.node, bank, room[bank], uses, Point::reload(demands.node));
            }
        }
    }

    /// Evicts what cannot live through a node with demands, and gives the room that is left beside those.
    fn meet(&mut self, demands: &Demands, uses: Span<Operand>) -> ByBank<i32> {
        let room = self.liveness.registers_without(demands.taken());
        let is_cold_call = demands.is_call && self.program.blocks[self.block].is_cold;
        for index in (0..if demands.is_call { self.state.held.as_slice().len() } else { 0 }).rev() {
            let Held { value, outlasts, .. } = self.state.held.as_slice()[index];
            if !outlasts && self.program.constant(value).is_some() {
                self.release(value);
            }
        }
        for bank in BANKS {
            let most = if is_cold_call { room[bank].min(self.across_cold_calls[bank]) } else { room[bank] };
            self.make_room(demands.node, bank, most, uses, Point::write(demands.node));
        }
        if demands.is_call {
            self.state.held.as_mut_slice().iter_mut().for_each(|held| held.has_crossed_call = true);
        }
        room
    }

    /// Extends the intervals of the uses that outlast the defs and were not evicted for them, and ends those that die.
    #[inline]
    fn read_late(&mut self, node: Node, uses: Span<Operand>) {
        let late = || self.program.operands.each(uses).filter(|(_, operand)| operand.is(Role::OUTLASTS));
        for (at, operand) in late() {
            match self.state.held.get(operand.value) {
                None => self.plan.bindings[at] = None.into(),
                Some(held) if operand.is(Role::SHOWN) => {
                    self.plan.shown.extend((!held.is_clean).then_some((node, held.interval)))
                }
                Some(held) => self.plan.intervals[held.interval].end = Point::write(node),
            }
        }
        for (_, operand) in late() {
            match self.state.held.get_mut(operand.value) {
                Some(held) if held.next == NextUse::NEVER => _ = self.release(operand.value),
                Some(held) => held.outlasts = false,
                None => {}
            }
        }
    }

    #[inline]
    fn write(&mut self, node: Node, data: &NodeData, at: Operand, def: OperandData) {
        let interval = self.begin(def.value, def.bank, Point::write(node), self.liveness.is_demoted(def.value));
        let input = match def.constraint {
            Constraint::Reuse(input) => Some(data.operands().at(input.into())),
            _ => data.uses.iter().next().filter(|_| def.is(Role::COPIED)),
        };
        let ends_here = |&input: &Interval| {
            let IntervalData { value, bank, .. } = self.plan.intervals[input];
            bank == def.bank && !self.state.held.contains(value)
        };
        let follows = input.and_then(|input| self.plan.bindings[input].expand()).filter(ends_here);
        let hint = def.fixed().or_else(|| self.plan.intervals[follows?].hint);
        let own = &mut self.plan.intervals[interval];
        (own.end, own.follows, own.hint) = (own.start, follows.into(), hint);
        self.plan.bindings[at] = interval.into();
        if self.liveness.next_uses[at] != NextUse::NEVER {
            self.hold(interval, self.liveness.next_uses[at], false);
        }
    }

    /// Reloads the uses that are not held, unless they can be read from their homes and are not worth a register.
    fn reload(&mut self, node: Node, uses: Span<Operand>) {
        for is_needed in [true, false] {
            for (at, &operand) in self.program.operands.each(uses) {
                let OperandData { value, bank, .. } = operand;
                if (operand.constraint == Constraint::Reg) == is_needed
                    && !self.state.held.contains(value)
                    && (is_needed || self.is_worth_reloading(node, operand, self.liveness.next_uses[at]))
                    && (self.make_room(node, bank, self.registers[bank] - 1, uses, Point::reload(node)) || is_needed)
                {
                    let interval = self.begin(value, bank, Point::reload(node), true);
                    self.hold(interval, NextUse::at(node), false);
                }
            }
        }
    }

    /// Whether a use that could read its home had better put its value in a register, for the uses after it.
    fn is_worth_reloading(&mut self, node: Node, operand: OperandData, next: NextUse) -> bool {
        let (program, call) = (self.program, self.liveness.next_calls[node]);
        if operand.is(Role::SHOWN) || call == node || next == NextUse::NEVER {
            return false;
        }
        let needs_register = |it: &OperandData| it.value == operand.value && it.constraint == Constraint::Reg;
        let is_due = next.node().is_some_and(|next| {
            next.index() - node.index() <= SOON_DUE
                && next < call
                && program.operands[program.nodes[next].uses].iter().take(MOST_SEARCHED).any(needs_register)
        });
        let has_room = self.state.counts[operand.bank] + 1 < self.registers[operand.bank];
        is_due || (has_room && self.urgency(operand.value, next, node).soon > 0.5)
    }

    /// The urgency, just after `node`, of a value whose next use is `next`.
    fn urgency(&mut self, value: Value, next: NextUse, node: Node) -> Urgency {
        let (after, nodes) = (Node::new(node.index() + 1), self.program.blocks[self.block].nodes);
        let call = self.liveness.next_calls[after];
        match next.node() {
            Some(next) => Urgency::between(node, next, call),
            None if next == NextUse::LATER => {
                if !std::mem::replace(&mut self.has_gathered, true) {
                    self.liveness.gather(self.program, self.block);
                }
                self.liveness.urgency_out(value).beyond(Urgency::between(node, nodes.at(nodes.len()), call))
            }
            None => Urgency::default(),
        }
    }

    /// Evicts values of `bank` until at most `room` are held at `point`, and tells whether that could be done.
    #[inline(always)]
    fn make_room(&mut self, node: Node, bank: Bank, room: i32, uses: Span<Operand>, point: Point) -> bool {
        self.state.counts[bank] <= room || self.evict(node, bank, room, uses, point)
    }

    #[inline(never)]
    fn evict(&mut self, node: Node, bank: Bank, room: i32, uses: Span<Operand>, point: Point) -> bool {
        let mut ranked = std::mem::take(&mut self.state.ranked);
        ranked.clear();
        for index in 0..self.state.held.as_slice().len() {
            let held = self.state.held.as_slice()[index];
            if held.bank == bank {
                ranked.extend(self.spill_weight(held, node, uses, point).map(|weight| (weight, held.value)));
            }
        }
        ranked.sort_unstable_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
        for &(_, value) in ranked.iter().take((self.state.counts[bank] - room) as usize) {
            let dirty = self.release(value).filter(|held| !held.is_clean);
            self.plan.stores.extend(dirty.map(|held| (node, held.interval)));
        }
        self.state.ranked = ranked;
        self.state.counts[bank] <= room
    }

    /// What it would cost to evict `held` by `point`, unless the node needs it in a register then.
    fn spill_weight(&mut self, held: Held, node: Node, uses: Span<Operand>, point: Point) -> Option<f32> {
        let (program, mut urgency) = (self.program, self.urgency(held.value, held.next, node));
        let is_read = point == Point::write(node);
        for operand in if is_read && !held.outlasts { &[] } else { &program.operands[uses] } {
            if operand.value == held.value && !operand.is(Role::SHOWN) && (!is_read || operand.is(Role::OUTLASTS)) {
                if operand.constraint != Constraint::Any {
                    return None;
                }
                urgency = Urgency { ever: 2.0, soon: 2.0 };
            }
        }
        if program.constant(held.value).is_some() {
            return Some(urgency.weight() * REMATERIALISING);
        }
        // A store is made here or at the def, whichever is rarer.
        let at_def = program.blocks[program.values[held.value].block].frequency;
        let store = if held.is_clean { 0.0 } else { (at_def / program.blocks[self.block].frequency).min(1.0) };
        let bonus = if held.has_crossed_call && self.liveness.next_calls[node] == node { CROSSING_BONUS } else { 1.0 };
        Some(urgency.weight() * bonus * (1.0 + store) + store * 0.05)
    }
}
