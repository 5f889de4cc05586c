//! Finds what is live into each block, how urgently it is wanted, and where there are more live values than registers.
//!
//! In SSA form one backward sweep is exact outside loops. A second is exact within them, once each header has the
//! values that are live around its outer loop (Brandner and others, *Computing liveness sets for SSA-form programs*).
//!
//! Liveness is quadratic where very many values live through very many blocks. There the least urgent are *demoted*:
//! each is stored at its def in a slot of its own, and counts as live only within the blocks that use it.

mod loops;
mod next_use;
mod webs;
mod zones;

use cranelift_entity::EntityRef;
pub use next_use::{NextUse, Urgency};
use tiedown_mir::collections::{Keyed, SparseSet};
use tiedown_mir::entities::Table;
use tiedown_mir::{RegSet, SharedSort};
pub use webs::{Web, Webs};
pub use zones::{Zone, Zones};

use crate::ids::{Arena, Span, ids};
use crate::input::{Block, BlockData, Constraint, Node, NodeData, Operand, Origin, Program, Role, Value};
use crate::registers::{ByBank, Supply};

/// What is wanted after a loop counts for this little within it: one reload serves all of its iterations.
const EXIT_DISCOUNT: f32 = 0.1;
/// The urgency of a new value that a back edge gives, before its header has been reached.
const GIVEN_BACK: Urgency = Urgency { ever: 0.7, soon: 0.4 };
/// So many values may be live into any block. More may, if all blocks together have few for the function's size.
const ALWAYS_TRACKED: usize = 64;
const TRACKED_FOR_A_NODE: usize = 16;
/// Cycles that are not loops need sweeps until nothing changes. After this many, all values are demoted instead.
const MOST_SWEEPS: usize = 12;

ids! {
    /// A [`Live`] value at the start of a block.
    LiveIn;
}

/// A live value.
#[derive(Clone, Copy, Debug)]
pub struct Live {
    pub value: Value,
    pub next: NextUse,
    pub urgency: Urgency,
}

impl Keyed<Value> for Live {
    #[inline]
    fn key(&self) -> Value {
        self.value
    }
}

/// What is known of a block.
#[derive(Clone, Copy, Default)]
pub struct Facts {
    /// Its phis, in order and even if they are dead, and then the values that are live into it.
    pub live_in: Span<LiveIn>,
    /// By bank, the most values beyond what the registers hold at any point, calls included.
    pub excess: ByBank<i32>,
    /// By bank, the most values that live across one call.
    pub across_calls: ByBank<i32>,
}

/// The results, and the buffers that make them.
#[derive(Default)]
pub struct Liveness {
    pub facts: Table<Block, Facts>,
    pub live_ins: Arena<LiveIn, Live>,
    /// The next use of each operand's value. Of a node's uses of one value, only the last looks beyond the node.
    pub next_uses: Table<Operand, NextUse>,
    /// The first call at or after each node, or else the end of the nodes.
    pub next_calls: Table<Node, Node>,
    pub webs: Webs,
    pub zones: Zones,
    pub demoted: Vec<Value>,
    /// Empty while nothing is demoted.
    is_demoted: Table<Value, bool>,
    /// How many values besides phis may be live into a block.
    most_tracked: usize,
    loops: loops::Loops,
    /// Whether more is live out of each block than when it was last scanned.
    is_stale: Table<Block, bool>,
    /// What is live during the scan of a block, with the urgency at its end.
    live: SparseSet<Value, Live>,
    /// Whether all that is live has claimed its web. That waits for the block's first def in a web.
    has_claimed: bool,
    supply: Supply,
    /// The registers that were last taken by a node, and how many that left.
    last_taken: (RegSet, ByBank<i32>),
    registers: ByBank<i32>,
}

impl Liveness {
    /// With `is_stressed`, values of small functions are demoted too, so that tests reach that.
    pub fn compute(&mut self, program: &Program, supply: Supply, is_stressed: bool) {
        let size = program.nodes.len() + program.args.all().len();
        let (always, for_a_node) = if is_stressed { (8, 2) } else { (ALWAYS_TRACKED, TRACKED_FOR_A_NODE) };
        self.most_tracked = always.max(for_a_node * size / program.blocks.len());
        (self.supply, self.registers) = (supply, supply.without(RegSet::EMPTY));
        self.last_taken = (RegSet::EMPTY, self.registers);
        self.facts.reset(program.blocks.len(), Facts::default());
        self.live_ins.clear();
        self.live.reset(program.values.len());
        self.next_uses.grow(program.operands.len(), NextUse::NEVER);
        self.demoted.clear();
        self.is_demoted.reset(0, false);
        self.find_calls(program);
        self.webs.guess(program);

        if program.is_irreducible {
            self.sweep_until_stable(program);
            program.blocks.keys().rev().for_each(|block| self.scan::<true>(program, block));
        } else {
            self.sweep_twice(program);
        }
        self.summarise_loops(program);
        let mut zones = std::mem::take(&mut self.zones);
        zones.compute(program, self);
        self.zones = zones;
    }

    #[inline]
    pub fn is_demoted(&self, value: Value) -> bool {
        self.is_demoted.get(value) == Some(&true)
    }

    #[inline]
    pub fn makes_call(&self, block: &BlockData) -> bool {
        self.next_calls[block.nodes.first()] <= block.nodes.last()
    }

    /// How many registers of each bank are not among `taken`.
    #[inline]
    pub fn registers_without(&mut self, taken: RegSet) -> ByBank<i32> {
        if taken != self.last_taken.0 {
            self.last_taken = (taken, self.supply.without(taken));
        }
        self.last_taken.1
    }

    fn find_calls(&mut self, program: &Program) {
        self.next_calls.reset(0, Node::new(0));
        for call in program.demands.values().filter(|demands| demands.is_call) {
            self.next_calls.grow(call.node.index() + 1, call.node);
        }
        self.next_calls.grow(program.nodes.len() + 1, program.nodes.next_key());
    }

    fn sweep_twice(&mut self, program: &Program) {
        for (block, data) in program.blocks.iter().rev() {
            if data.depth > 0 {
                self.scan::<false>(program, block)
            } else {
                self.scan::<true>(program, block)
            };
        }
        for (block, data) in program.blocks.iter().filter(|(_, data)| data.is_header) {
            data.within.map(|outer| self.inherit(program, block, outer));
        }
        for (block, _) in program.blocks.iter().rev().filter(|(_, data)| data.depth > 0) {
            self.scan::<true>(program, block);
        }
    }

    fn sweep_until_stable(&mut self, program: &Program) {
        self.is_stale.reset(program.blocks.len(), true);
        let mut is_settled = true;
        for sweeps in 1.. {
            let demoted = self.demoted.len();
            for block in program.blocks.keys().rev() {
                if std::mem::take(&mut self.is_stale[block]) {
                    let before = self.facts[block].live_in.len();
                    self.scan::<false>(program, block);
                    if self.facts[block].live_in.len() > before {
                        program.preds[block].iter().for_each(|&edge| self.is_stale[program.edges[edge].from] = true);
                    }
                }
            }
            // Sizes tell of changes only once a whole sweep has dropped what was demoted.
            if !(std::mem::replace(&mut is_settled, demoted == self.demoted.len()) && is_settled) {
                self.is_stale.reset(program.blocks.len(), true);
            } else if !self.is_stale.values().contains(&true) {
                return;
            }
            if sweeps == MOST_SWEEPS {
                self.most_tracked = 0;
            }
        }
    }

    /// Adds to an inner loop's header the values that are live around the loop outside it.
    fn inherit(&mut self, program: &Program, header: Block, outer: Block) {
        let (own, first) = (self.facts[header].live_in, self.live_ins.next_key());
        self.live.clear();
        for at in own.iter() {
            let live = self.live_ins[at];
            self.live.push(live);
            self.live_ins.push(live);
        }
        for at in self.facts[outer].live_in.split_at(program.blocks[outer].phis.len()).1.iter() {
            let value = self.live_ins[at].value;
            if !self.live.contains(value) {
                self.live_ins.push(Live { value, next: NextUse::LATER, urgency: Urgency::default() });
            }
        }
        self.facts[header].live_in = Span::new(first, self.live_ins.next_key());
        self.thin_out(program, header);
    }

    /// Finds the values that are live out of `block`, for [`Self::urgency_out`].
    pub fn gather(&mut self, program: &Program, block: Block) {
        let (this, live) = (&program.blocks[block], &mut self.live);
        live.clear();
        for edge in &program.edges[this.succs] {
            let chance = if this.succs.len() == 1 { 1.0 } else { edge.frequency / this.frequency };
            let share = if program.blocks[edge.to].depth < this.depth { chance * EXIT_DISCOUNT } else { chance };
            let (live_in, args) = (&self.live_ins[self.facts[edge.to].live_in], &program.args[edge.args]);
            let passed = |value, urgency: Urgency| Live { value, next: NextUse::LATER, urgency: urgency.times(share) };
            let add = |live: &mut SparseSet<Value, Live>, new: Live| match live.get_mut(new.value) {
                Some(known) => known.urgency = known.urgency.plus(new.urgency),
                None => live.push(new),
            };
            let others = live_in.get(args.len()..).unwrap_or_default().iter().map(|it| passed(it.value, it.urgency));
            if program.blocks[edge.to].is_header && !edge.is_backward() {
                others.filter(|other| program.constant(other.value).is_none()).for_each(|other| add(live, other));
            } else if live.as_slice().is_empty() {
                live.fill(others);
            } else {
                others.for_each(|other| add(live, other));
            }
            for (index, &arg) in args.iter().enumerate().filter(|&(_, &arg)| program.constant(arg).is_none()) {
                let guess = if program.values[arg].origin == Origin::Phi { Urgency::default() } else { GIVEN_BACK };
                add(live, passed(arg, live_in.get(index).map_or(guess, |phi| phi.urgency)));
            }
        }
    }

    /// The urgency of `value` at the end of the block that was last gathered.
    #[inline]
    pub fn urgency_out(&self, value: Value) -> Urgency {
        self.live.get(value).map_or(Urgency::default(), |live| live.urgency)
    }

    /// Recomputes what is live into a block. If `EXACT`, what is live out of it is final, and the rest is found too.
    fn scan<const EXACT: bool>(&mut self, program: &Program, block: Block) {
        self.gather(program, block);
        self.has_claimed = false;
        let (data, mut pressure) = (&program.blocks[block], ByBank::<i32>::default());
        if EXACT {
            for value in self.live.as_slice().iter().map(|live| &program.values[live.value]) {
                pressure[value.bank] += i32::from(!matches!(value.origin, Origin::Constant(_)));
            }
        }
        let (mut peak, mut excess) = (pressure, ByBank([i32::MIN; 3]));
        for (node, &NodeData { defs, uses, demands, .. }) in program.nodes.each(data.nodes).rev() {
            if EXACT {
                program.operands[defs].iter().for_each(|def| self.claim_at_def(program, def.value));
            }
            for (at, def) in program.operands.each(defs) {
                let next = self.live.remove(def.value).map_or(NextUse::NEVER, |live| live.next);
                if EXACT {
                    self.next_uses[at] = next;
                    pressure[def.bank] -= i32::from(next != NextUse::NEVER);
                }
            }
            if EXACT && let Some(demands) = demands.map(|demands| &program.demands[demands]) {
                let mut left = self.registers_without(demands.destroyed);
                for operand in program.operands[defs].iter().chain(&program.operands[uses]).filter(|_| !demands.is_call)
                {
                    let ends_late = operand.is(Role::OUTLASTS) && !self.live.contains(operand.value);
                    left[operand.bank] -=
                        i32::from(operand.constraint == Constraint::Reg && (operand.is(Role::DEF) || ends_late));
                }
                excess = excess.max(ByBank::from_fn(|bank| pressure[bank] - left[bank]));
                if demands.is_call {
                    self.facts[block].across_calls = self.facts[block].across_calls.max(pressure);
                }
            }
            for (at, &operand) in program.operands.each(uses).rev() {
                let here = if operand.is(Role::SHOWN) { NextUse::SHOWN } else { NextUse::at(node) };
                let mut next = NextUse::NEVER;
                if let Some(live) = self.live.get_mut(operand.value) {
                    (next, live.next) = (live.next, live.next.min(here));
                    if operand.is(Role::FIRST) {
                        self.live.remove(operand.value);
                        pressure[operand.bank] -= i32::from(EXACT);
                    }
                } else if !operand.is(Role::FIRST) {
                    self.live.push(Live { value: operand.value, next: here, urgency: Urgency::default() });
                    if EXACT {
                        pressure[operand.bank] += i32::from(!operand.is(Role::INVARIANT));
                        peak[operand.bank] = peak[operand.bank].max(pressure[operand.bank]);
                        if self.has_claimed {
                            self.webs.claim(program, operand.value, |rival| self.live.contains(rival));
                        }
                    }
                }
                if EXACT {
                    self.next_uses[at] = next;
                }
            }
        }
        if EXACT {
            self.facts[block].excess = excess.max(ByBank::from_fn(|bank| peak[bank] - self.registers[bank]));
            data.phis.iter().for_each(|phi| self.claim_at_def(program, phi));
        }
        self.store_live_in(program, block);
    }

    /// Two SSA values interfere only if one is live at the def of the other.
    #[inline]
    fn claim_at_def(&mut self, program: &Program, value: Value) {
        if self.webs.of(value).is_none() {
            return;
        }
        let is_live = |rival| self.live.contains(rival);
        if !std::mem::replace(&mut self.has_claimed, true) {
            self.live.as_slice().iter().for_each(|live| self.webs.claim(program, live.value, is_live));
        }
        self.webs.claim(program, value, is_live);
    }

    /// Saves what is live at the top of a block.
    fn store_live_in(&mut self, program: &Program, block: Block) {
        let BlockData { nodes, phis, .. } = program.blocks[block];
        let (first, call) = (nodes.first(), self.next_calls[nodes.first()]);
        let through = Urgency::between(first, nodes.at(nodes.len()), call);
        let at_top = |live: Live| {
            let urgency = match live.next.node() {
                Some(next) => Urgency::between(first, next, call),
                None if live.next == NextUse::LATER => live.urgency.beyond(through),
                None => Urgency::default(),
            };
            Live { urgency, ..live }
        };
        let start = self.live_ins.next_key();
        for value in phis.iter() {
            let dead = Live { value, next: NextUse::NEVER, urgency: Urgency::default() };
            self.live_ins.push(self.live.remove(value).map_or(dead, at_top));
        }
        self.live_ins.extend(self.live.as_slice().iter().map(|&live| at_top(live)));
        self.facts[block].live_in = Span::new(start, self.live_ins.next_key());
        if self.live.as_slice().len() > self.most_tracked || !self.demoted.is_empty() {
            self.thin_out(program, block);
        }
    }

    /// Drops the demoted values from what is live into `block`, and demotes more if there are still too many.
    fn thin_out(&mut self, program: &Program, block: Block) {
        let (live_in, phis) = (self.facts[block].live_in, program.blocks[block].phis.len());
        let (others, mut kept) = (&mut self.live_ins[live_in][phis..], 0);
        for at in 0..others.len() {
            others[kept] = others[at];
            kept += usize::from(self.is_demoted.get(others[at].value) != Some(&true));
        }
        if kept > self.most_tracked {
            others[..kept].order_by(|a, b| b.urgency.weight().total_cmp(&a.urgency.weight()));
            self.is_demoted.grow(program.values.len(), false);
            let all = std::mem::replace(&mut kept, self.most_tracked * 3 / 4);
            for &Live { value, .. } in &others[kept..all] {
                self.is_demoted[value] = true;
                self.demoted.push(value);
                self.webs.expel(value);
            }
        }
        self.facts[block].live_in = live_in.split_at(phis + kept).0;
    }
}
