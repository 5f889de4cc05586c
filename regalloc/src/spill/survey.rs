//! The backward pass: liveness, how much each live value is wanted, pressure, and webs.
//!
//! A *web* is a set of values that phis connect and that are never live together, so that one slot serves them all.
//!
//! Liveness is quadratic where very many values live through very many regions. There the least wanted are *banished*:
//! each is stored at its def in a slot of its own, and counts as live only within the regions that use it.

use std::ops::Range;

use tiedown_mir::refill;

use super::Supply;
use super::webs::Guess;
use crate::program::{NONE, Program, Timing, span};

/// In place of a next use: there is none in the region, but the value is live out of it.
pub const LATER: u32 = u32::MAX - 2;
/// The value is only shown to the runtime from here on.
pub const SHOWN: u32 = u32::MAX - 1;
/// The value is dead.
pub const NEVER: u32 = u32::MAX;

/// What is wanted after a loop counts for this little within it: one reload serves all of its iterations.
const EXIT_DISCOUNT: f32 = 0.1;
/// Keeps the arithmetic clear of subnormal numbers, which are slow.
const LEAST: f32 = 1e-12;
/// Values are banished once there are this many entries for each node, from regions with more than `CROWD` of them.
const ENTRIES_FOR_A_NODE: usize = 16;
const CROWD: usize = 64;

/// `f32::min` and `max` take several instructions to deal with NaN.
#[inline]
fn at_most(value: f32, limit: f32) -> f32 {
    if value < limit { value } else { limit }
}

#[inline]
fn at_least(value: f32, limit: f32) -> f32 {
    if value > limit { value } else { limit }
}

/// How much a value is wanted at some point: two chances of its being used, each fading with distance.
#[derive(Clone, Copy, Debug, Default)]
pub struct Want {
    /// That it is used at all. This fades slowly.
    pub ever: f32,
    /// That it is used before the next call. This fades quickly.
    pub soon: f32,
}

impl Want {
    /// The want this many nodes before a use.
    #[inline]
    pub fn at_distance(nodes: u32, call_between: bool) -> Want {
        let nodes = nodes as f32;
        let soon = 1.0 / (1.0 + nodes * 0.02);
        Want { ever: 1.0 / (1.0 + nodes * 0.005), soon: if call_between { 0.0 } else { soon * soon } }
    }

    #[inline]
    pub fn times(self, other: Want) -> Want {
        Want { ever: at_least(self.ever * other.ever, LEAST), soon: at_least(self.soon * other.soon, LEAST) }
    }

    /// One number to compare values by.
    #[inline]
    pub fn rank(self) -> f32 {
        self.ever + 3.0 * self.soon
    }
}

/// A value that is live on entry to a region, or is a live parameter of it.
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub value: u32,
    /// The node of its first use in the region.
    pub next: u32,
    pub want: Want,
}

/// What the survey knows of a region.
#[derive(Clone, Default)]
pub struct Facts {
    entries: Range<u32>,
    /// How many of those are its parameters, which come first.
    params: u32,
    /// By bank, the most values beyond what the registers hold at any point, calls included.
    pub excess: [i32; 3],
    /// By bank, the most values that live across one call.
    pub across_calls: [i32; 3],
    /// For a header, the greatest excess that is likely to be met on one visit to its loop, and how often that is made.
    pub loop_excess: [i32; 3],
    pub visits: f32,
    /// For a header, whether its loop makes a call that is not cold.
    pub loop_calls: bool,
    /// For a header, the first region directly within its loop; and for those, the next.
    pub first_member: u32,
    pub next_member: u32,
}

#[derive(Clone, Copy)]
struct Value {
    /// Its place in `Survey::live`, if it is there.
    place: u32,
    /// Its region, if it is a parameter.
    param_of: u32,
    is_banished: bool,
}

/// The place of `value` among the `live` ones, if it is there.
#[inline(always)]
fn place_in(values: &[Value], live: &[Entry], value: u32) -> Option<usize> {
    let place = values[value as usize].place as usize;
    live.get(place).is_some_and(|live| live.value == value).then_some(place)
}

/// The results, and the buffers that make them.
#[derive(Default)]
pub struct Survey {
    pub facts: Vec<Facts>,
    entries: Vec<Entry>,
    /// By operand, the node of the next use of its value.
    pub next_uses: Vec<u32>,
    /// By node, the first call at or after it.
    pub next_calls: Vec<u32>,
    /// By value. A value alone is its own web; the others are numbered after the values.
    pub webs: Vec<u32>,
    /// Whether to banish values from small functions too, so that tests reach it.
    pub is_stressed: bool,
    most_entries: usize,
    crowd: usize,
    guess: Guess,
    has_one_bank: bool,
    pub banished: Vec<u32>,
    values: Vec<Value>,
    /// What is live during the scan of a region, with the wants at its end.
    live: Vec<Entry>,
    /// For each web of several values, the member that was last found live.
    owners: Vec<u32>,
    /// The registers of each bank, and those that each set of clobbers leaves.
    kept: Vec<[i32; 3]>,
}

impl Survey {
    #[inline]
    pub fn entries(&self, region: usize) -> &[Entry] {
        &self.entries[span(&self.facts[region].entries)]
    }

    #[inline]
    pub fn is_param(&self, value: u32, region: usize) -> bool {
        self.values[value as usize].param_of == region as u32
    }

    #[inline]
    pub fn region_of_param(&self, value: u32) -> Option<usize> {
        Some(self.values[value as usize].param_of).filter(|&region| region != NONE).map(|region| region as usize)
    }

    pub fn run(&mut self, program: &Program, supply: Supply) {
        let regions = program.regions.len();
        refill(&mut self.facts, regions, Facts { first_member: NONE, ..Facts::default() });
        self.entries.clear();
        self.banished.clear();
        (self.most_entries, self.crowd) = match self.is_stressed {
            true => (2 * program.nodes.len(), CROWD / 8),
            false => (ENTRIES_FOR_A_NODE * program.nodes.len(), CROWD),
        };
        refill(&mut self.next_uses, program.operands.len(), NEVER);
        refill(&mut self.next_calls, program.nodes.len(), NONE);
        for node in (0..program.nodes.len() - 1).rev() {
            self.next_calls[node] = if program.nodes[node].is_call { node as u32 } else { self.next_calls[node + 1] };
        }
        refill(&mut self.values, program.values.len(), Value { place: NONE, param_of: NONE, is_banished: false });
        for region in 0..regions {
            program.params_of(region).iter().for_each(|&param| self.values[param as usize].param_of = region as u32);
        }
        self.guess.run(program, |value| self.values[value as usize].param_of, &mut self.webs);
        refill(&mut self.owners, if program.lists.is_empty() { 0 } else { program.values.len() }, NONE);
        self.has_one_bank = program.values.iter().all(|value| value.bank == 0);
        self.kept.clear();
        self.kept.extend(program.clobbers.iter().map(|&clobbers| supply.without(clobbers)));

        // One sweep is exact outside loops. A second is exact within them, once each header has its outer loop's values.
        let mut growing = program.is_irreducible;
        while growing {
            growing = (0..regions).rev().fold(false, |grew, region| self.scan::<false>(program, supply, region) | grew);
        }
        let looped = |region: &usize| program.regions[*region].depth > 0;
        for region in (0..regions).rev() {
            match looped(&region) {
                true => self.scan::<false>(program, supply, region),
                false => self.scan::<true>(program, supply, region),
            };
        }
        for region in
            (0..regions).filter(|&region| program.regions[region].is_header && program.regions[region].within != NONE)
        {
            self.inherit(program, region);
        }
        for region in (0..regions).rev().filter(looped) {
            self.scan::<true>(program, supply, region);
            self.summarise(program, region);
        }
    }

    /// Adds to an inner loop's header the values that are live around the loop outside it.
    fn inherit(&mut self, program: &Program, header: usize) {
        let (own, outer) = (span(&self.facts[header].entries), program.regions[header].within as usize);
        self.live.clear();
        own.clone().for_each(|at| _ = self.add(self.entries[at].value));
        let start = self.entries.len() as u32;
        self.entries.extend_from_within(own);
        for at in span(&self.facts[outer].entries) {
            let value = self.entries[at].value;
            if !self.is_param(value, outer) && self.place(value).is_none() {
                self.entries.push(Entry { value, next: LATER, want: Want::default() });
            }
        }
        self.facts[header].entries = start..self.entries.len() as u32;
        self.thin_out(program, header);
    }

    #[inline]
    fn place(&self, value: u32) -> Option<usize> {
        place_in(&self.values, &self.live, value)
    }

    /// The place of `value` among the live ones, where it is added if need be.
    #[inline]
    fn add(&mut self, value: u32) -> usize {
        self.place(value).unwrap_or_else(|| {
            self.values[value as usize].place = self.live.len() as u32;
            self.live.push(Entry { value, next: NEVER, want: Want::default() });
            self.live.len() - 1
        })
    }

    /// Finds the values that are live out of `region`, for `want_out`.
    pub fn gather(&mut self, program: &Program, region: usize) {
        self.live.clear();
        let this = &program.regions[region];
        for succ in program.succs_of(region) {
            let (mut succ, next) = (succ.index(), &program.regions[succ.index()]);
            let chance = if this.succs.len() == 1 { 1.0 } else { (next.frequency / this.frequency).min(1.0) };
            let share = if next.depth < this.depth { chance * EXIT_DISCOUNT } else { chance };
            if program.is_bare(succ) {
                succ = program.succs_of(succ)[0].index();
            }
            let Facts { entries, params, .. } = &self.facts[succ];
            let (params, others) = self.entries[span(entries)].split_at(*params as usize);
            let (values, live) = (&mut self.values[..], &mut self.live);
            let scaled = |want: Want| Want { ever: want.ever * share, soon: want.soon * share };
            let mut add = |live: &mut Vec<Entry>, value: u32, want: Want| match place_in(values, live, value) {
                Some(place) => {
                    let sum = &mut live[place].want;
                    *sum = Want { ever: at_most(sum.ever + want.ever, 1.0), soon: at_most(sum.soon + want.soon, 1.0) };
                }
                None => {
                    values[value as usize].place = live.len() as u32;
                    live.push(Entry { value, next: LATER, want });
                }
            };
            if live.is_empty() && params.is_empty() {
                live.extend((0..).zip(others).map(|(place, &Entry { value, want, .. })| {
                    values[value as usize].place = place;
                    Entry { value, next: LATER, want: scaled(want) }
                }));
                continue;
            }
            others.iter().for_each(|entry| add(live, entry.value, scaled(entry.want)));
            // The entries of parameters are in the order of the values that they are given.
            let mut args = program.given_by(region);
            for entry in params {
                if let Some((_, arg)) = args.find(|&(param, _)| param == entry.value as usize) {
                    add(live, arg as u32, scaled(entry.want));
                }
            }
        }
    }

    /// Makes what a back edge gives live, though its phis may not have been found live yet.
    fn give_back(&mut self, program: &Program, region: usize) {
        for (_, arg) in program.given_by(region) {
            let place = self.add(arg as u32);
            if std::mem::replace(&mut self.live[place].next, LATER) == NEVER {
                self.live[place].want = Want { ever: 0.7, soon: 0.4 };
            }
        }
    }

    /// How much `value` is wanted at the end of the region that was last gathered.
    #[inline]
    pub fn want_out(&self, value: u32) -> Want {
        self.place(value).map_or(Want::default(), |place| self.live[place].want)
    }

    /// Recomputes a region's entries, and tells whether there are more than before. If `EXACT`, what is live out of it
    /// is final, so its webs are checked.
    fn scan<const EXACT: bool>(&mut self, program: &Program, supply: Supply, region: usize) -> bool {
        if program.is_bare(region) {
            return false;
        }
        self.gather(program, region);
        if !program.regions[region].args.is_empty() && program.succs_of(region)[0].index() <= region {
            self.give_back(program, region);
        }
        // By bank, the live values less the registers.
        let mut surplus = self.kept[0].map(|registers| -registers);
        if EXACT {
            self.count_live(program, &mut surplus);
        }
        let mut excess = surplus;
        for (node, data, operands) in program.nodes_of(region).rev() {
            let first = operands.start;
            let (defs, uses) = program.operands[operands].split_at(data.defs.into());
            for (at, def) in (first..).zip(defs) {
                let mut next = NEVER;
                if let Some(place) = self.place(def.value) {
                    next = self.live.swap_remove(place).next;
                    if let Some(moved) = self.live.get(place) {
                        self.values[moved.value as usize].place = place as u32;
                    }
                    surplus[usize::from(def.bank)] -= i32::from(EXACT);
                } else if EXACT {
                    self.claim_web(program, def.value);
                }
                if EXACT {
                    self.next_uses[at] = next;
                }
            }
            if EXACT && data.clobbers != 0 {
                let mut kept = self.kept[usize::from(data.clobbers)];
                for def in defs {
                    let bank = usize::from(def.bank);
                    kept[bank] -= i32::from(def.fixed().is_some_and(|preg| supply.banks[bank].contains(preg)));
                }
                let pressure: [i32; 3] = std::array::from_fn(|bank| surplus[bank] + self.kept[0][bank]);
                excess = std::array::from_fn(|bank| excess[bank].max(pressure[bank] - kept[bank]));
                if data.is_call {
                    let across = &mut self.facts[region].across_calls;
                    *across = std::array::from_fn(|bank| across[bank].max(pressure[bank]));
                }
            }
            for (at, &operand) in (first + defs.len()..).zip(uses) {
                let (known, bank) = (self.live.len(), usize::from(operand.bank));
                let place = self.add(operand.value);
                if EXACT {
                    self.next_uses[at] = self.live[place].next;
                }
                if EXACT && place == known {
                    surplus[bank] += 1;
                    excess[bank] = excess[bank].max(surplus[bank]);
                    self.claim_web(program, operand.value);
                    if operand.timing == Timing::LateUse {
                        self.part_from_defs(program, node, operand.value);
                    }
                }
            }
            // A node may use a value twice, and both uses have the same next one.
            for operand in uses {
                let next = &mut self.live[self.values[operand.index()].place as usize].next;
                *next = if operand.is_shown() { SHOWN.min(*next) } else { node as u32 };
            }
        }
        self.facts[region].excess = excess;
        self.store_entries(program, region)
    }

    /// Adds what is live to `counts`, and checks its webs.
    #[inline]
    fn count_live(&mut self, program: &Program, counts: &mut [i32; 3]) {
        counts[0] += self.live.len() as i32;
        for live in if self.has_one_bank { &[] } else { &self.live[..] } {
            counts[0] -= 1;
            counts[usize::from(program.values[live.value as usize].bank)] += 1;
        }
        for place in 0..if self.owners.is_empty() { 0 } else { self.live.len() } {
            self.claim_web(program, self.live[place].value);
        }
    }

    /// Makes entries of what is live at the top of a region: parameters first, in their order.
    fn store_entries(&mut self, program: &Program, region: usize) -> bool {
        let nodes = &program.regions[region].nodes;
        let first_call = self.next_calls[nodes.start as usize];
        let through = Want::at_distance(nodes.len() as u32, first_call < nodes.end);
        let mut placed = 0;
        for &param in program.params_of(region) {
            if self.values[param as usize].is_banished && self.place(param).is_none() {
                let place = self.add(param);
                self.live[place].next = LATER;
            }
            if let Some(place) = self.place(param) {
                self.live.swap(place, placed);
                self.values[self.live[place].value as usize].place = place as u32;
                placed += 1;
            }
        }
        let entries = self.live.iter().map(|live| {
            let want = match live.next {
                LATER => live.want.times(through),
                SHOWN => Want::default(),
                next => Want::at_distance(next - nodes.start, first_call < next),
            };
            Entry { want, ..*live }
        });
        let (facts, count) = (&mut self.facts[region], self.live.len());
        let grew = count > facts.entries.len();
        if grew {
            facts.entries.start = self.entries.len() as u32;
            self.entries.extend(entries);
        } else {
            self.entries[span(&facts.entries)].iter_mut().zip(entries).for_each(|(old, new)| *old = new);
        }
        (facts.entries.end, facts.params) = (facts.entries.start + count as u32, placed as u32);
        self.thin_out(program, region);
        grew
    }

    /// Banishes values from a crowded region if liveness is becoming costly, and drops those that are banished.
    #[inline]
    fn thin_out(&mut self, program: &Program, region: usize) {
        let Facts { entries, params, .. } = &mut self.facts[region];
        let others = &mut self.entries[span(entries)][*params as usize..];
        let is_costly = !self.banished.is_empty() || entries.end as usize > self.most_entries;
        // The search for a fixed point counts on entries never going away.
        if !is_costly || program.is_irreducible {
            return;
        }
        let mut kept = 0;
        for at in 0..others.len() {
            others[kept] = others[at];
            kept += usize::from(!self.values[others[at].value as usize].is_banished);
        }
        if kept > self.crowd {
            others[..kept].sort_by(|a, b| b.want.rank().total_cmp(&a.want.rank()));
            for &Entry { value, .. } in &others[self.crowd * 3 / 4..kept] {
                (self.values[value as usize].is_banished, self.webs[value as usize]) = (true, value);
                self.banished.push(value);
            }
            kept = self.crowd * 3 / 4;
        }
        entries.end = entries.start + *params + kept as u32;
    }

    /// Notes that `value` is live or written here. If another member of its web is live too, one of them leaves it.
    #[inline(always)]
    fn claim_web(&mut self, program: &Program, value: u32) {
        let web = self.webs[value as usize];
        if let Some(owner) = self.owners.get_mut((web as usize).wrapping_sub(self.webs.len()))
            && let owner = std::mem::replace(owner, value)
            && owner != value
        {
            self.settle_rivals(program, value, owner);
        }
    }

    fn settle_rivals(&mut self, program: &Program, value: u32, owner: u32) {
        let web = self.webs[value as usize];
        let index = web as usize - self.webs.len();
        if owner != NONE && self.webs[owner as usize] == web && self.place(owner).is_some() {
            // The phi of the deepest loop stays.
            let standing = |value: u32| {
                program
                    .regions
                    .get(self.values[value as usize].param_of as usize)
                    .map(|region| (region.depth, region.is_header))
            };
            let (stays, leaves) = if standing(value) > standing(owner) { (value, owner) } else { (owner, value) };
            (self.owners[index], self.webs[leaves as usize]) = (stays, leaves);
        }
    }

    /// A late use is read after the node's defs are written, so it cannot share their slots.
    fn part_from_defs(&mut self, program: &Program, node: usize, value: u32) {
        if program.defs_of(node).iter().any(|def| self.webs[def.index()] == self.webs[value as usize]) {
            self.webs[value as usize] = value;
        }
    }

    /// Adds a region to the summary of its loop. An inner loop is complete by the time that its header is.
    fn summarise(&mut self, program: &Program, region: usize) {
        let this = &program.regions[region];
        let visits = |header: usize| {
            let entering = program.preds_of(header).iter().take_while(|pred| pred.index() < header);
            entering.map(|pred| program.regions[pred.index()].frequency).sum::<f32>()
        };
        let mut counts = (self.facts[region].excess, this.frequency);
        if this.is_header {
            let facts = &mut self.facts[region];
            facts.loop_excess = std::array::from_fn(|bank| facts.loop_excess[bank].max(facts.excess[bank]));
            facts.visits = visits(region);
            counts = (facts.loop_excess, facts.visits);
        }
        let calls = self.facts[region].loop_calls
            || (!this.cold && self.next_calls[this.nodes.start as usize] < this.nodes.end);
        self.facts[region].loop_calls = calls && this.is_header;
        if let Some(outer) = self.facts.get_mut(this.within as usize) {
            outer.loop_calls |= calls;
        }
        if this.within != NONE && counts.0.iter().any(|&excess| excess > 0) {
            let outer = &mut self.facts[this.within as usize];
            if outer.first_member == NONE {
                outer.visits = visits(this.within as usize);
            }
            if counts.1 >= outer.visits * 0.5 {
                outer.loop_excess = std::array::from_fn(|bank| outer.loop_excess[bank].max(counts.0[bank]));
            }
            self.facts[region].next_member =
                std::mem::replace(&mut self.facts[this.within as usize].first_member, region as u32);
        }
    }
}
