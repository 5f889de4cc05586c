//! Which values are in registers at the start of a block, and what each edge must do to agree with that.
//!
//! A value is held at a join if a use is likelier than the edges that would have to reload it. At a loop's header the
//! back edges are not known yet, so the chance of a use in one iteration is set against the chance of an eviction.

use cranelift_entity::EntityRef;
use cranelift_entity::packed_option::PackedOption;
use tiedown_mir::entities::Table;
use tiedown_mir::refill;

use super::walk::{Held, Walker};
use super::{Coupling, EdgeStore, Interval, Occasion, Point};
use crate::ids::Span;
use crate::input::{Block, Edge, EdgeData, Program, Value};
use crate::liveness::{LiveIn, Liveness, NextUse, Urgency};
use crate::registers::{BANKS, ByBank};

/// A value this likely to be used before any call is held at a header even if each iteration evicts it later.
const IMMINENT: f32 = 0.6;

/// A loop that runs this often for each call of its function may have registers saved for its constants.
const WORTH_SAVING: f32 = 32.0;

/// What the edges so far say of one value that is live into a join.
#[derive(Clone, Copy)]
struct Tally {
    /// The frequency and the number of the edges that hold it.
    frequency: f32,
    edges: u32,
    is_clean: bool,
    has_crossed_call: bool,
}

/// The buffers for joins.
#[derive(Default)]
pub struct Joins {
    /// Where each value is among those that are live into the block at hand, if it is there at all.
    index: Table<Value, LiveIn>,
    /// The interval that a value enters its block in.
    admitted: Table<LiveIn, PackedOption<Interval>>,
    /// In the order of the values that are live into the join at hand.
    tallies: Vec<Tally>,
    /// Those to admit, with their priority.
    chosen: Vec<(f32, LiveIn)>,
}

impl Joins {
    pub fn reset(&mut self, program: &Program, liveness: &Liveness) {
        self.index.grow(program.values.len(), LiveIn::new(0));
        self.admitted.reset(liveness.live_ins.len(), None.into());
    }
}

fn by_priority(a: &(f32, LiveIn), b: &(f32, LiveIn)) -> std::cmp::Ordering {
    b.0.total_cmp(&a.0).then(a.1.cmp(&b.1))
}

impl Walker<'_> {
    /// Indexes the values other than phis that are live into `block`, and gives them.
    #[inline]
    fn index(&mut self, block: Block) -> Span<LiveIn> {
        let others = self.liveness.facts[block].live_in.split_at(self.program.blocks[block].phis.len()).1;
        self.liveness.live_ins.each(others).for_each(|(at, live)| self.state.joins.index[live.value] = at);
        others
    }

    #[inline]
    fn find(&self, indexed: Span<LiveIn>, value: Value) -> Option<LiveIn> {
        Some(self.state.joins.index[value])
            .filter(|&at| indexed.contains(at) && self.liveness.live_ins[at].value == value)
    }

    #[inline]
    fn held_at_exit(&self, block: Block, value: Value) -> Option<Held> {
        self.state.sets[self.state.exits[block]].iter().find(|held| held.value == value).copied()
    }

    /// Holds what enters `block`, and couples its forward edges. Gives the head of its superblock.
    pub(super) fn enter(&mut self, block: Block) -> Block {
        let (program, others) = (self.program, self.index(block));
        let sole_edge = match program.preds[block] {
            [edge] if program.blocks[block].phis.is_empty() => Some(edge),
            _ => None,
        };
        if let Some(edge) = sole_edge.filter(|&edge| self.stays_in_superblock(edge)) {
            self.fall_through(edge, others);
            return self.plan.blocks[program.edges[edge].from].head;
        }
        self.release_all();
        match sole_edge {
            Some(edge) => self.branch_along(edge, others),
            None => self.join(block, others),
        }
        block
    }

    fn stays_in_superblock(&self, edge: Edge) -> bool {
        let (EdgeData { from, to, .. }, program, zones) =
            (self.program.edges[edge], self.program, &self.liveness.zones.of);
        from.index() + 1 == to.index()
            && zones[from] == zones[to]
            && program.nodes[program.blocks[from].nodes.last()].defs.is_empty()
    }

    /// Goes on with the intervals of the block before, less those that are dead here.
    fn fall_through(&mut self, edge: Edge, live_in: Span<LiveIn>) {
        let exit = self.state.exits[self.program.edges[edge].from];
        for index in 0..exit.len() {
            let value = self.state.sets[exit][index].value;
            match self.find(live_in, value) {
                Some(at) => self.keep(value, self.liveness.live_ins[at].next),
                None => _ = self.release(value),
            }
        }
        self.plan.couplings[edge] = Coupling::default();
    }

    /// Couples the back edges of `block`.
    pub(super) fn leave(&mut self, block: Block) {
        let program = self.program;
        for edge in program.blocks[block].succs.iter().filter(|&edge| program.edges[edge].is_backward()) {
            let to = program.edges[edge].to;
            let others = self.index(to);
            self.couple(edge, others, self.plan.blocks[to].entering);
        }
    }

    /// Starts new intervals for what the only predecessor ended with, less what is dead here.
    fn branch_along(&mut self, edge: Edge, live_in: Span<LiveIn>) {
        let (data, program) = (self.program.edges[edge], self.program);
        let (start, exit) = (Point::store(program.blocks[data.to].nodes.first()), self.state.exits[data.from]);
        for index in 0..exit.len() {
            let held = self.state.sets[exit][index];
            if let Some(at) = self.find(live_in, held.value) {
                let interval = self.begin(held.value, held.bank, start, held.is_clean);
                self.hold(interval, self.liveness.live_ins[at].next, held.has_crossed_call);
                self.plan.sources.push(held.interval.into());
            }
        }
        self.plan.couplings[edge] = Coupling { sources: self.plan.sources.close(), stores: Span::default() };
    }

    fn join(&mut self, block: Block, others: Span<LiveIn>) {
        let (program, live_in) = (self.program, self.liveness.facts[block].live_in);
        let (data, preds) = (&program.blocks[block], &program.preds[block]);
        let forward = &preds[..preds.partition_point(|&edge| !program.edges[edge].is_backward())];
        let blank = Tally { frequency: 0.0, edges: 0, is_clean: true, has_crossed_call: false };
        refill(&mut self.state.joins.tallies, live_in.len(), blank);
        forward.iter().for_each(|&edge| self.tally(edge, live_in, others));
        let entering = forward.iter().map(|&edge| program.edges[edge].frequency).sum();
        self.state.joins.chosen.clear();
        if data.is_header {
            self.choose_for_loop(block, entering);
        } else {
            self.choose_for_join(block, forward.len() as u32, entering);
        }

        let (first, start) = (self.plan.intervals.next_key(), Point::store(data.nodes.first()));
        for index in 0..self.state.joins.chosen.len() {
            let at = self.state.joins.chosen[index].1;
            let (live, tally) =
                (self.liveness.live_ins[at], self.state.joins.tallies[at.index() - live_in.first().index()]);
            // What the back edges give to a phi is not known yet.
            let is_clean = tally.is_clean && (forward.len() == preds.len() || others.contains(at));
            let interval = self.begin(live.value, program.values[live.value].bank, start, is_clean);
            self.hold(interval, live.next, tally.has_crossed_call);
            self.state.joins.admitted[at] = interval.into();
        }
        let entering = Span::new(first, self.plan.intervals.next_key());
        forward.iter().for_each(|&edge| self.couple(edge, others, entering));
    }

    /// Counts what `edge` holds.
    fn tally(&mut self, edge: Edge, live_in: Span<LiveIn>, others: Span<LiveIn>) {
        let data = self.program.edges[edge];
        let count = |tally: &mut Tally, held: &Held| {
            (tally.frequency, tally.edges) = (tally.frequency + data.frequency, tally.edges + 1);
            tally.is_clean &= held.is_clean;
            tally.has_crossed_call |= held.has_crossed_call;
        };
        for held in &self.state.sets[self.state.exits[data.from]] {
            if let Some(at) = self.find(others, held.value) {
                count(&mut self.state.joins.tallies[at.index() - live_in.first().index()], held);
            }
        }
        for (index, (phi, arg)) in self.program.given(edge).enumerate() {
            let (held, tally) = (self.held_at_exit(data.from, arg), &mut self.state.joins.tallies[index]);
            let shares_home = self.liveness.webs.are_together(phi, arg);
            tally.is_clean &= shares_home;
            match held {
                Some(held) => count(tally, &held),
                // It must pass through a register either way.
                None if !shares_home => tally.frequency += data.frequency,
                None => {}
            }
        }
    }

    fn choose_for_join(&mut self, block: Block, edges: u32, total: f32) {
        let (program, liveness, joins) = (self.program, &*self.liveness, &mut self.state.joins);
        let (live_in, mut left) = (liveness.facts[block].live_in, self.registers);
        for ((at, live), tally) in liveness.live_ins.each(live_in).zip(&joins.tallies) {
            if tally.frequency == 0.0 || live.next == NextUse::NEVER {
                continue;
            }
            let (held, Urgency { ever, soon }) = (tally.frequency / total, live.urgency);
            let saved_store =
                if !tally.is_clean && program.blocks[block].phis.contains(live.value) { held } else { 0.0 };
            let gain = soon.sqrt().max(ever * 0.4) * (1.0 + saved_store) - (1.0 - held);
            let gain = if program.constant(live.value).is_some() { held - 0.9 } else { gain };
            if gain > 0.0 || tally.edges == edges || held > 0.99 {
                joins.chosen.push((gain, at));
                left[program.values[live.value].bank] -= 1;
            }
        }
        if left.0.iter().any(|&left| left < 0) {
            joins.chosen.sort_unstable_by(by_priority);
            left = self.registers;
            joins.chosen.retain(|&(_, at)| {
                let left = &mut left[program.values[liveness.live_ins[at].value].bank];
                *left -= 1;
                *left >= 0
            });
        }
    }

    fn choose_for_loop(&mut self, header: Block, entering: f32) {
        let (program, liveness, joins) = (self.program, &*self.liveness, &mut self.state.joins);
        let (live_in, data) = (liveness.facts[header].live_in, &program.blocks[header]);
        let mut counts = ByBank::<i32>::default();
        for (at, live) in liveness
            .live_ins
            .each(live_in)
            .filter(|(_, it)| it.next != NextUse::NEVER && program.constant(it.value).is_none())
        {
            // A phi in memory costs a store as well as a load.
            let accesses = if data.phis.contains(live.value) { 2.0 } else { 1.0 };
            joins.chosen.push(((live.urgency.ever + 0.1 * live.urgency.soon) * accesses, at));
            counts[program.values[live.value].bank] += 1;
        }
        joins.chosen.sort_unstable_by(by_priority);

        // By bank and rank: the chance in one iteration of a place with room for exactly that many of these values.
        let mut squeezes = ByBank([[0.0f32; 64]; 3]);
        for (excess, frequency) in liveness.crowded_parts(program, header) {
            for bank in BANKS.into_iter().filter(|&bank| excess[bank] > 0) {
                squeezes[bank][(counts[bank] - excess[bank]).clamp(0, 63) as usize] += frequency / data.frequency;
            }
        }
        let (mut ranks, mut evicted, mut left) = (ByBank([0; 3]), ByBank([0.0; 3]), self.registers);
        joins.chosen.retain(|&(priority, at)| {
            let live = liveness.live_ins[at];
            let bank = program.values[live.value].bank;
            evicted[bank] += squeezes[bank].get(ranks[bank]).unwrap_or(&1.0);
            ranks[bank] += 1;
            // The reload before the loop is spread over its iterations.
            let held = joins.tallies[at.index() - live_in.first().index()].frequency;
            let fetching = (entering - held).max(0.0) / data.frequency;
            let is_wanted = priority >= evicted[bank] + fetching * 0.9 || live.urgency.soon >= IMMINENT;
            left[bank] -= i32::from(is_wanted);
            is_wanted && left[bank] >= 0
        });
        self.choose_invariants(header, left);
    }

    /// Gives the loop's constants the registers that it never needs, of which `left` are not taken at its header.
    fn choose_invariants(&mut self, header: Block, mut left: ByBank<i32>) {
        let (program, liveness, chosen) = (self.program, &*self.liveness, &mut self.state.joins.chosen);
        let first = chosen.len();
        for (at, live) in liveness.live_ins.each(liveness.facts[header].live_in) {
            chosen.extend(program.constant(live.value).map(|_| (live.urgency.ever, at)));
        }
        chosen[first..].sort_unstable_by(by_priority);
        let is_worth_saving = program.blocks[header].frequency >= WORTH_SAVING;
        for bank in BANKS {
            let unpaid = if is_worth_saving { 0 } else { (self.registers[bank] - self.paid[bank]).max(0) };
            // One stays for the constants that are not held, and for the copies of tied uses.
            left[bank] = left[bank].min(-liveness.summary(header).own_excess[bank] - 1 - unpaid);
        }
        chosen.retain(|&(_, at)| {
            let value = liveness.live_ins[at].value;
            program.constant(value).is_none() || {
                left[program.values[value].bank] -= 1;
                left[program.values[value].bank] >= 0
            }
        });
    }

    /// Makes the end of `edge` agree with its start. `others` is indexed.
    fn couple(&mut self, edge: Edge, others: Span<LiveIn>, entering: Span<Interval>) {
        let (program, data) = (self.program, self.program.edges[edge]);
        let sources = self.plan.sources.close_with(entering.iter().map(|_| None.into()));
        // Lets `held` feed the interval of a live value, and tells whether the value must be in its home as well.
        let feed = |this: &mut Self, at: LiveIn, held: Option<Held>| {
            let Some(interval) = this.state.joins.admitted[at].expand() else { return true };
            this.plan.sources[sources][interval.index() - entering.first().index()] = held.map(|it| it.interval).into();
            this.plan.intervals[interval].is_clean
        };
        let store = |this: &mut Self, to, from, held: Option<Held>, occasion| {
            this.plan.edge_stores.push(EdgeStore { to, from, source: held.map(|it| it.interval).into(), occasion })
        };
        let exit = self.state.exits[data.from];
        for index in 0..exit.len() {
            let held = self.state.sets[exit][index];
            if self.find(others, held.value).is_some_and(|at| feed(self, at, Some(held))) && !held.is_clean {
                store(self, held.value, held.value, Some(held), Occasion::Eviction);
            }
        }
        for (at, (phi, arg)) in self.liveness.facts[data.to].live_in.iter().zip(program.given(edge)) {
            if self.liveness.live_ins[at].next == NextUse::NEVER && !self.liveness.is_demoted(phi) {
                continue;
            }
            let held = self.held_at_exit(data.from, arg);
            let must_be_home = feed(self, at, held);
            if !self.liveness.webs.are_together(phi, arg) {
                store(self, phi, arg, held, if must_be_home { Occasion::Always } else { Occasion::Def });
            } else if must_be_home && held.is_some_and(|held| !held.is_clean) {
                store(self, phi, arg, held, Occasion::Eviction);
            }
        }
        self.plan.couplings[edge] = Coupling { sources, stores: self.plan.edge_stores.close() };
    }
}
