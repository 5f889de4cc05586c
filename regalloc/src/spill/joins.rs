//! Which values are in registers where paths meet, and what each edge must do to agree with that.
//!
//! A value is held at a join if a use is likelier than the edges that would have to reload it. At a loop's header the
//! back edges are not known yet, so the chance of a use in one iteration is set against the chance of an eviction.

use tiedown_mir::refill;

use super::claims::{Group, only};
use super::find;
use super::survey::Want;
use super::walk::{Action, Held, Occasion, Record, Walker};
use crate::program::{NONE, span};

/// A value this likely to be used before any call is held at a header even if each iteration evicts it later.
const IMMINENT: f32 = 0.6;
/// A header with this many successors is a dispatch.
const HANDLERS: usize = 32;

/// What the edges so far say of one entry of a join.
#[derive(Clone, Copy)]
struct Tally {
    /// The frequency and the number of the edges that hold it.
    frequency: f32,
    edges: u32,
    /// Its name, if they agree on one.
    name: u32,
    clean: bool,
}

/// The buffers for joins.
#[derive(Default)]
pub struct Joins {
    /// By value, its place among the entries of the join at hand, if it is there.
    places: Vec<u32>,
    /// By value, its place in `Walk::sets` if it is held on entry to that join.
    admitted: Vec<u32>,
    tallies: Vec<Tally>,
    /// Entries with their priority.
    ranked: Vec<(f32, u32)>,
    /// By parameter, the value that the edge at hand gives it.
    sources: Vec<u32>,
    /// By web, the last edge that overwrites its home.
    overwritten: Vec<u32>,
}

impl Joins {
    pub fn reset(&mut self, values: usize) {
        refill(&mut self.places, values, NONE);
        refill(&mut self.admitted, values, NONE);
        refill(&mut self.sources, values, NONE);
        refill(&mut self.overwritten, 2 * values, NONE);
    }
}

impl Walker<'_> {
    fn index_entries(&mut self, region: usize) {
        for (place, entry) in (0..).zip(self.survey.entries(region)) {
            self.state.joins.places[entry.value as usize] = place;
        }
    }

    fn index_admitted(&mut self, region: usize) {
        let state = &mut *self.state;
        for at in span(&state.record.trails[region].entry) {
            state.joins.admitted[state.sets[at].value as usize] = at as u32;
        }
    }

    #[inline]
    fn entry_of(&self, region: usize, value: u32) -> Option<usize> {
        let place = self.state.joins.places[value as usize] as usize;
        self.survey.entries(region).get(place).is_some_and(|entry| entry.value == value).then_some(place)
    }

    /// Chooses what is held on entry to `region`, and completes the edges from earlier regions.
    pub(super) fn join(&mut self, region: usize) {
        let program = self.program;
        let preds = program.preds_of(region);
        let earlier = &preds[..preds.partition_point(|pred| pred.index() < region)];
        self.index_entries(region);
        let total = self.tally(region, earlier);
        self.state.joins.ranked.clear();
        if program.regions[region].is_header {
            self.choose_for_loop(region, total);
        } else {
            self.choose_for_join(region, earlier.len() as u32, total);
        }

        let state = &mut *self.state;
        state.load(&(0..0));
        let tick = 2 * program.regions[region].nodes.start as usize;
        let first_param = state.record.lists.len() as u32;
        for index in 0..state.joins.ranked.len() {
            let place = state.joins.ranked[index].1 as usize;
            let (entry, tally) = (self.survey.entries(region)[place], state.joins.tallies[place]);
            let (value, is_phi, all_known) =
                (entry.value, self.survey.is_param(entry.value, region), earlier.len() == preds.len());
            let mut name = tally.name;
            let is_shy = state.frameless.regions[region];
            let was_shy = name != NONE && state.record.groups[find(&mut state.record.parents, name) as usize].is_shy;
            if is_phi || !all_known || (was_shy && !is_shy) || tally.edges as usize != preds.len() || name == NONE {
                name = if is_phi { value } else { state.record.new_name(value, false, NONE) };
                state.record.groups[name as usize] = Group { birth: tick as u32, is_shy, ..Group::default() };
                state.record.lists.push(name);
            }
            let clean = tally.clean && (all_known || !is_phi);
            state.hold(Held {
                value,
                name,
                next: entry.next,
                bank: program.values[value as usize].bank,
                clean,
                claim: None,
            });
        }
        if self.is_dispatch(region) {
            self.claim_for_loop(tick);
        }
        let state = &mut *self.state;
        let entry = state.save();
        let trail = &mut state.record.trails[region];
        (trail.params, trail.entry) = (first_param..state.record.lists.len() as u32, entry.clone());
        self.index_admitted(region);
        // The likeliest edge goes first, so that its claims prevail.
        let frequency = |pred: &&regalloc2::Block| program.regions[pred.index()].frequency;
        let likeliest = earlier.iter().max_by(|a, b| frequency(a).total_cmp(&frequency(b)));
        let Record { parents, groups, .. } = &mut self.state.record;
        let claims = self.state.held.iter().filter_map(|held| groups[find(parents, held.name) as usize].claim);
        self.state.claims.mark(tick, claims.collect());
        for pred in likeliest.into_iter().chain(earlier.iter().filter(|&pred| Some(pred) != likeliest)) {
            self.edge(pred.index(), region, tick);
        }
        self.state.load(&entry);
    }

    /// Whether `region` heads a loop that makes calls, and branches to an interpreter's handlers.
    fn is_dispatch(&self, region: usize) -> bool {
        self.survey.facts[region].loop_calls && self.program.succs_of(region).len() >= HANDLERS
    }

    pub(super) fn back_edge(&mut self, from: usize, to: usize) {
        self.index_entries(to);
        self.index_admitted(to);
        self.edge(from, to, 2 * self.program.regions[from].nodes.end as usize - 1);
    }

    /// Counts what these edges hold, and gives their frequency.
    fn tally(&mut self, region: usize, preds: &[regalloc2::Block]) -> f32 {
        let blank = Tally { frequency: 0.0, edges: 0, name: NONE, clean: true };
        refill(&mut self.state.joins.tallies, self.survey.entries(region).len(), blank);
        let count = |tally: &mut Tally, held: Held, frequency: f32| {
            tally.name = if tally.edges == 0 || tally.name == held.name { held.name } else { NONE };
            (tally.frequency, tally.edges, tally.clean) =
                (tally.frequency + frequency, tally.edges + 1, tally.clean && held.clean);
        };
        let mut total = 0.0;
        for pred in preds.iter().map(|pred| pred.index()) {
            let (frequency, exit) = (self.program.regions[pred].frequency, self.state.record.trails[pred].exit.clone());
            total += frequency;
            for at in span(&exit) {
                let held = self.state.sets[at];
                if let Some(place) =
                    self.entry_of(region, held.value).filter(|_| !self.survey.is_param(held.value, region))
                {
                    count(&mut self.state.joins.tallies[place], held, frequency);
                }
            }
            if !self.program.regions[pred].args.is_empty() {
                self.state.load(&exit);
            }
            for (param, arg) in self.program.given_by(pred) {
                let Some(place) = self.entry_of(region, param as u32) else { continue };
                let same_web = self.survey.webs[param] == self.survey.webs[arg];
                self.state.joins.tallies[place].clean &= same_web;
                if let Some(at) = self.state.place(arg as u32) {
                    count(&mut self.state.joins.tallies[place], self.state.held[at], frequency);
                } else if !same_web {
                    // It must pass through a register either way.
                    self.state.joins.tallies[place].frequency += frequency;
                }
            }
        }
        total
    }

    fn choose_for_join(&mut self, region: usize, edges: u32, total: f32) {
        let joins = &mut self.state.joins;
        let mut counts = [0; 3];
        for (place, (entry, tally)) in (0..).zip(self.survey.entries(region).iter().zip(&joins.tallies)) {
            if tally.frequency == 0.0 {
                continue;
            }
            let (held, Want { ever, soon }) = (tally.frequency / total, entry.want);
            let saved_store = if !tally.clean && self.survey.is_param(entry.value, region) { held } else { 0.0 };
            let gain = soon.sqrt().max(ever * 0.4) * (1.0 + saved_store) - (1.0 - held);
            if gain > 0.0 || tally.edges == edges || held > 0.99 {
                joins.ranked.push((gain, place));
                counts[usize::from(self.program.values[entry.value as usize].bank)] += 1;
            }
        }
        if (0..3).any(|bank| counts[bank] > self.all[bank]) {
            self.sort_ranked();
            let mut left = self.all;
            self.state.joins.ranked.retain(|&(_, place)| {
                let value = self.survey.entries(region)[place as usize].value;
                let left = &mut left[usize::from(self.program.values[value as usize].bank)];
                *left -= 1;
                *left >= 0
            });
        }
    }

    fn sort_ranked(&mut self) {
        self.state.joins.ranked.sort_unstable_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1)));
    }

    fn choose_for_loop(&mut self, header: usize, entering: f32) {
        let (program, survey) = (self.program, &*self.survey);
        let (entries, frequency) = (survey.entries(header), program.regions[header].frequency);
        let bank_of = |place: u32| usize::from(program.values[entries[place as usize].value as usize].bank);
        let mut live = [0; 3];
        for (place, entry) in (0..).zip(entries) {
            // A phi in memory costs a store as well as a load.
            let weight = if survey.is_param(entry.value, header) { 2.0 } else { 1.0 };
            self.state.joins.ranked.push(((entry.want.ever + 0.1 * entry.want.soon) * weight, place));
            live[bank_of(place)] += 1;
        }
        self.state.joins.ranked.sort_unstable_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1)));

        // By bank and rank: the chance in one iteration of a place with room for exactly that many of these values.
        let mut squeezes = [[0.0f32; 64]; 3];
        let mut squeeze = |excess: [i32; 3], often: f32| {
            for bank in (0..3).filter(|&bank| excess[bank] > 0) {
                squeezes[bank][(live[bank] - excess[bank]).clamp(0, 63) as usize] += often / frequency;
            }
        };
        squeeze(survey.facts[header].excess, frequency);
        let mut member = survey.facts[header].first_member as usize;
        while let Some((facts, region)) = survey.facts.get(member).zip(program.regions.get(member)) {
            if region.is_header {
                squeeze(facts.loop_excess, facts.visits)
            } else {
                squeeze(facts.excess, region.frequency)
            }
            member = facts.next_member as usize;
        }

        let (mut ranks, mut evicted, mut left) = ([0; 3], [0.0; 3], self.all);
        let tallies = &self.state.joins.tallies;
        self.state.joins.ranked.retain(|&(priority, place)| {
            let (bank, want) = (bank_of(place), entries[place as usize].want);
            evicted[bank] += squeezes[bank].get(ranks[bank]).unwrap_or(&1.0);
            ranks[bank] += 1;
            // The reload before the loop is spread over its iterations.
            let fetching = (entering - tallies[place as usize].frequency).max(0.0) / frequency;
            let wanted = priority >= evicted[bank] + fetching * 0.9 || want.soon >= IMMINENT;
            left[bank] -= i32::from(wanted);
            wanted && left[bank] >= 0
        });
    }

    /// Makes the end of `from` agree with the start of `to`, whose entries are indexed. `now` is the latest tick.
    fn edge(&mut self, from: usize, to: usize, now: usize) {
        let (program, trails) = (self.program, &self.state.record.trails);
        let (entry, params) = (span(&trails[to].entry), span(&trails[to].params));
        let (node, frequency) = (program.regions[from].nodes.end - 1, program.regions[from].frequency);
        self.state.load(&trails[from].exit.clone());
        let first_action = self.state.record.actions.len() as u32;
        let admitted = |this: &Self, value: u32| {
            let at = this.state.joins.admitted[value as usize] as usize;
            entry.contains(&at).then(|| this.state.sets[at])
        };
        let store = |this: &mut Self, name, value, occasion| {
            this.state.record.actions.push((node, Action::Store { name, value, occasion, frequency }))
        };
        let must_be_home = |this: &Self, value: u32| admitted(this, value).is_none_or(|held| held.clean);
        let phis = program.given_by(from).map(|(param, arg)| (param as u32, arg as u32));

        // First the stores that free registers.
        for place in 0..self.state.held.len() {
            let Held { value, name, clean, .. } = self.state.held[place];
            if !clean
                && must_be_home(self, value)
                && !self.survey.is_param(value, to)
                && self.entry_of(to, value).is_some()
            {
                store(self, name, value, Occasion::Eviction);
            }
        }
        let mut crossing = false;
        for (param, arg) in phis.clone() {
            self.state.joins.sources[param as usize] = arg;
            if self.entry_of(to, param).is_none() {
                continue;
            }
            let web = self.survey.webs[param as usize];
            if web != self.survey.webs[arg as usize] {
                self.state.joins.overwritten[web as usize] = from as u32;
                crossing = true;
            } else if let Some(Held { name, clean: false, .. }) =
                self.state.place(arg).map(|place| self.state.held[place])
                && must_be_home(self, param)
            {
                store(self, name, arg, Occasion::Eviction);
            }
        }

        // Then the phis that take a value of another web. All read at once, so a home is read before it is overwritten.
        for at_risk in [true, false].into_iter().filter(|_| crossing) {
            for (param, arg) in phis.clone() {
                let source = self.survey.webs[arg as usize];
                if self.entry_of(to, param).is_none() || source == self.survey.webs[param as usize] {
                    continue;
                }
                if !at_risk {
                    let name = self.name_on_edge(node, arg);
                    store(
                        self,
                        name,
                        param,
                        if admitted(self, param).is_some() { Occasion::Def } else { Occasion::Always },
                    );
                } else if self.state.joins.overwritten[source as usize] == from as u32 {
                    self.name_on_edge(node, arg);
                }
            }
        }

        // Last the parameters: copies for those that cannot join the group of what they are given, and then reloads.
        let (first_arg, mut joined) = (self.state.record.lists.len() as u32, false);
        let source_of = |this: &Self, param: u32| {
            let value = this.state.record.names[param as usize].value;
            if this.survey.is_param(value, to) { this.state.joins.sources[value as usize] } else { value }
        };
        let left = 2 * node as usize;
        self.state.claims.mark(left, self.state.claimed);
        for at in params.clone() {
            let param = self.state.record.lists[at];
            let source = source_of(self, param);
            let mut name = self.state.place(source).map_or(NONE, |place| self.state.held[place].name);
            if name != NONE {
                let value = self.state.record.names[param as usize].value;
                let is_shared =
                    (source != value && !self.survey.is_param(source, to) && admitted(self, source).is_some())
                        || self.state.record.lists[first_arg as usize..].contains(&name);
                let original = name;
                if !is_shared
                    && !self.state.frameless.regions[to]
                    && self.group_of(name).is_shy
                    && let Some(place) = self.state.place(source)
                {
                    name = self.embolden(node, place, left + 1, std::mem::replace(&mut joined, true));
                }
                if is_shared || !self.try_to_join(param, name, from, left + usize::from(name != original), now) {
                    let copy = self.state.record.new_name(source, false, left as u32 + 1);
                    self.state.record.copy(node, copy, original, std::mem::replace(&mut joined, true));
                    self.state.record.group(param, copy);
                    name = copy;
                }
            }
            self.state.record.lists.push(name);
        }
        for (at, arg) in params.zip(first_arg as usize..) {
            let param = self.state.record.lists[at];
            if self.state.record.lists[arg] == NONE {
                let name = self.state.record.new_name(source_of(self, param), true, left as u32 + 1);
                self.state.record.actions.push((node, Action::Reload { name }));
                self.state.record.group(param, name);
                self.state.record.lists[arg] = name;
            }
            self.state.record.link(param, self.state.record.lists[arg]);
            let claim = self.group_of(param).claim;
            self.state.claims.mark(left + 1, only(claim));
        }
        let record = &mut self.state.record;
        record.trails[from].edge_actions = first_action..record.actions.len() as u32;
        record.trails[from].args = first_arg..record.lists.len() as u32;
    }

    /// The name of `value` at the end of an edge, reloaded there if it is not held.
    fn name_on_edge(&mut self, node: u32, value: u32) -> u32 {
        if let Some(place) = self.state.place(value) {
            return self.state.held[place].name;
        }
        let name = self.state.record.new_name(value, true, 2 * node);
        self.state.record.actions.push((node, Action::Reload { name }));
        self.state.hold(Held {
            value,
            name,
            next: node,
            bank: self.program.values[value as usize].bank,
            clean: true,
            claim: None,
        });
        name
    }
}
