//! The forward pass: keeps the set of values that are in registers, reloads what each node needs, and evicts whatever
//! is wanted least when there is no room. It only records what it does; much of that turns out to be unnecessary.

use std::ops::Range;

use tiedown_mir::{PReg, RegSet, refill};

use super::claims::{Claims, Group, only};
use super::frameless::Frameless;
use super::survey::{LATER, NEVER, SHOWN, Survey, Want};
use super::{Supply, find};
use crate::program::{Access, NONE, Need, Node, Program, Timing, span};

/// At a call, how much more a value counts that needs no copy to stay.
const CLAIM_BONUS: f32 = 1.3;
/// A value that needs a register within this many nodes may as well get it now.
const SOON_DUE: u32 = 3;

/// A value in a register.
#[derive(Clone, Copy, Debug)]
pub struct Held {
    pub value: u32,
    pub name: u32,
    /// The node of its next use.
    pub next: u32,
    pub bank: u8,
    /// It is in its home too, on every path here.
    pub clean: bool,
    /// The register that its group claims.
    pub claim: Option<PReg>,
}

/// One stay of a value in a register. The first names are the values' own defs.
#[derive(Clone, Copy, Debug)]
pub struct Name {
    pub value: u32,
    pub is_reload: bool,
    /// A call has shown regalloc2 its group's claim.
    pub is_pinned: bool,
    /// For a parameter or a copy, the first of what it is given, in [`Record::links`].
    pub links: u32,
}

/// When a store is made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occasion {
    /// The value leaves its register. Not needed if its web is stored at every def.
    Eviction,
    /// A phi in a register takes a value of another web. Needed only if its web is stored at every def.
    Def,
    /// A phi in memory takes a value of another web.
    Always,
}

/// Something done before a node.
#[derive(Clone, Copy, Debug)]
pub enum Action {
    Reload {
        name: u32,
    },
    /// Puts `name` in the home of `value`.
    Store {
        name: u32,
        value: u32,
        occasion: Occasion,
        frequency: f32,
    },
    /// Happens at once with the copy before it if `joined`.
    Copy {
        to: u32,
        from: u32,
        joined: bool,
    },
    /// Nothing is held across the node, a call, so its clobbers say nothing.
    Empty,
    /// Fixes `name` in `preg` during the node.
    Pin {
        name: u32,
        preg: PReg,
    },
}

/// What the walk did in one region.
#[derive(Clone, Default)]
pub struct Trail {
    /// In [`Record::actions`]: those among its nodes, and those for its edge.
    pub actions: Range<u32>,
    pub edge_actions: Range<u32>,
    /// In [`Record::lists`].
    pub params: Range<u32>,
    pub args: Range<u32>,
    /// In [`Walk::sets`]: what is held at its end, and at its start if that is a join.
    pub exit: Range<u32>,
    pub entry: Range<u32>,
}

/// Everything that the walk decided.
#[derive(Default)]
pub struct Record {
    pub names: Vec<Name>,
    /// A union-find forest of the names, and the group of each root.
    pub parents: Vec<u32>,
    pub groups: Vec<Group>,
    /// By operand: its name, or `NONE` for a use of the value's home.
    pub operands: Vec<u32>,
    /// Each with its node.
    pub actions: Vec<(u32, Action)>,
    /// Copies, each as its two names, that are needed only if those end up with different claims.
    pub optional_copies: Vec<(u32, u32)>,
    pub trails: Vec<Trail>,
    pub lists: Vec<u32>,
    /// A name that a parameter is given, and the next link.
    pub links: Vec<(u32, u32)>,
    /// By value, how often its def runs. Zero for a phi.
    pub def_frequencies: Vec<f32>,
}

impl Record {
    pub fn new_name(&mut self, value: u32, is_reload: bool, birth: u32) -> u32 {
        self.parents.push(self.names.len() as u32);
        self.groups.push(Group { birth, ..Group::default() });
        self.names.push(Name { value, is_reload, is_pinned: false, links: NONE });
        self.names.len() as u32 - 1
    }

    /// Joins two groups that have the same claim.
    #[inline]
    pub fn group(&mut self, a: u32, b: u32) {
        let (a, b) = (find(&mut self.parents, a) as usize, find(&mut self.parents, b) as usize);
        let (other, group) = (self.groups[b], &mut self.groups[a]);
        group.birth = group.birth.min(other.birth);
        group.is_hard |= other.is_hard;
        group.is_shy |= other.is_shy;
        self.parents[b] = a as u32;
    }

    /// Notes that `name` is needed if `taker` is.
    pub fn link(&mut self, taker: u32, name: u32) {
        self.links.push((name, self.names[taker as usize].links));
        self.names[taker as usize].links = self.links.len() as u32 - 1;
    }

    pub fn copy(&mut self, node: u32, to: u32, from: u32, joined: bool) {
        self.link(to, from);
        self.actions.push((node, Action::Copy { to, from, joined }));
    }
}

/// The buffers of the walk.
#[derive(Default)]
pub struct Walk {
    pub record: Record,
    pub(super) held: Vec<Held>,
    /// By value, its place in `held`, if it is there.
    places: Vec<u32>,
    counts: [i32; 3],
    /// The claims of what is held.
    pub(super) claimed: RegSet,
    pub(super) claims: Claims,
    pub(super) frameless: Frameless,
    pub(super) sets: Vec<Held>,
    pub(super) joins: super::joins::Joins,
    ranked: Vec<(f32, u32)>,
}

/// One walk under way.
pub struct Walker<'a> {
    pub program: &'a Program,
    pub survey: &'a mut Survey,
    pub supply: Supply,
    /// The registers of each bank.
    pub all: [i32; 3],
    pub state: &'a mut Walk,
    pub region: usize,
    /// Whether the survey has this region's wants at hand.
    gathered: bool,
    frequency: f32,
    /// Whether the region may run without a frame.
    is_shy: bool,
    /// The registers that a node last destroyed, and how many that left in each bank.
    last_taken: (RegSet, [i32; 3]),
}

impl Walk {
    pub fn run(&mut self, program: &Program, supply: Supply, survey: &mut Survey) {
        let (record, values) = (&mut self.record, program.values.len() as u32);
        record.names.clear();
        record.names.extend((0..values).map(|value| Name { value, is_reload: false, is_pinned: false, links: NONE }));
        record.parents.clear();
        record.parents.extend(0..values);
        refill(&mut record.groups, values as usize, Group::default());
        refill(&mut record.operands, program.operands.len(), NONE);
        refill(&mut record.trails, program.regions.len(), Trail::default());
        refill(&mut record.def_frequencies, values as usize, 0.0);
        record.actions.clear();
        record.optional_copies.clear();
        record.lists.clear();
        record.links.clear();
        refill(&mut self.places, values as usize, NONE);
        self.sets.clear();
        self.claims.reset(program);
        self.frameless.compute(program, survey);
        self.joins.reset(values as usize);
        let all = supply.without(RegSet::EMPTY);
        let (region, gathered, frequency, is_shy, last_taken) = (0, false, 1.0, false, (RegSet::EMPTY, all));
        let mut walker =
            Walker { program, survey, supply, all, state: self, region, gathered, frequency, is_shy, last_taken };
        (0..program.regions.len()).for_each(|region| walker.region(region));
    }

    #[inline]
    pub(super) fn place(&self, value: u32) -> Option<usize> {
        let place = self.places[value as usize] as usize;
        self.held.get(place).is_some_and(|held| held.value == value).then_some(place)
    }

    #[inline]
    pub(super) fn hold(&mut self, held: Held) {
        self.places[held.value as usize] = self.held.len() as u32;
        self.counts[usize::from(held.bank)] += 1;
        self.claimed |= only(held.claim);
        self.held.push(held);
    }

    #[inline]
    fn release(&mut self, place: usize) -> Held {
        let held = self.held.swap_remove(place);
        if let Some(moved) = self.held.get(place) {
            self.places[moved.value as usize] = place as u32;
        }
        self.counts[usize::from(held.bank)] -= 1;
        self.claimed = self.claimed - only(held.claim);
        held
    }

    /// Holds exactly what a saved set has, with any claims that were made since.
    pub(super) fn load(&mut self, set: &Range<u32>) {
        self.sets[span(set)].clone_into(&mut self.held);
        let (Record { parents, groups, .. }, mut claimed) = (&mut self.record, RegSet::EMPTY);
        let (parents, groups, places) = (&mut parents[..], &groups[..], &mut self.places[..]);
        self.counts = [0; 3];
        for (place, held) in (0..).zip(&mut self.held) {
            held.claim = groups[find(parents, held.name) as usize].claim;
            places[held.value as usize] = place;
            self.counts[usize::from(held.bank)] += 1;
            claimed |= only(held.claim);
        }
        self.claimed = claimed;
    }

    pub(super) fn save(&mut self) -> Range<u32> {
        let start = self.sets.len() as u32;
        self.sets.extend_from_slice(&self.held);
        start..self.sets.len() as u32
    }
}

impl Walker<'_> {
    fn region(&mut self, region: usize) {
        let program = self.program;
        (self.region, self.gathered) = (region, false);
        (self.frequency, self.is_shy) = (program.regions[region].frequency, self.state.frameless.regions[region]);
        match program.preds_of(region) {
            [pred] if program.is_bare(region) => {
                self.state.record.trails[region].exit = self.state.record.trails[pred.index()].exit.clone();
            }
            preds => {
                match preds {
                    [] => self.state.load(&(0..0)),
                    [pred] if program.params_of(region).is_empty() => self.follow(pred.index()),
                    _ => self.join(region),
                }
                let start = self.state.record.actions.len() as u32;
                if matches!(preds, [pred] if self.state.frameless.regions[pred.index()]) && !self.is_shy {
                    self.enter_frame();
                }
                for (node, data, operands) in program.nodes_of(region) {
                    self.node(node, data, operands);
                }
                let exit = self.state.save();
                let trail = &mut self.state.record.trails[region];
                (trail.actions, trail.exit) = (start..self.state.record.actions.len() as u32, exit);
            }
        }
        if let [succ] = program.succs_of(region)
            && succ.index() <= region
        {
            self.back_edge(region, succ.index());
        }
    }

    /// A name for `value` that starts at `tick` in this region.
    pub(super) fn new_name(&mut self, value: u32, is_reload: bool, tick: usize) -> u32 {
        let name = self.state.record.new_name(value, is_reload, tick as u32);
        self.state.record.groups[name as usize].is_shy = self.is_shy;
        name
    }

    /// Gives what is held names that may take callee-saved registers.
    fn enter_frame(&mut self) {
        let node = self.program.regions[self.region].nodes.start;
        for place in 0..self.state.held.len() {
            self.state.held[place].name = self.embolden(node, place, 2 * node as usize, place > 0);
        }
    }

    /// Starts with what the only predecessor ended with, less what is dead here.
    fn follow(&mut self, pred: usize) {
        let state = &mut *self.state;
        state.load(&state.record.trails[pred].exit.clone());
        state.held.iter_mut().for_each(|held| held.next = NEVER);
        for entry in self.survey.entries(self.region) {
            if let Some(place) = state.place(entry.value) {
                state.held[place].next = entry.next;
            }
        }
        for place in (0..state.held.len()).rev() {
            if state.held[place].next == NEVER {
                state.release(place);
            }
        }
    }

    /// Names the uses that are held and moves on to their next uses. Tells whether any is not held, and whether any dies.
    #[inline(always)]
    fn read(&mut self, uses: Range<usize>) -> (bool, bool) {
        let (mut missing, mut dying, state) = (false, false, &mut *self.state);
        let (operands, nexts) = (&self.program.operands[uses.clone()], &self.survey.next_uses[uses.clone()]);
        for ((operand, &next), at) in operands.iter().zip(nexts).zip(uses) {
            match state.place(operand.value) {
                Some(place) => {
                    let held = &mut state.held[place];
                    (state.record.operands[at], held.next, dying) = (held.name, next, dying | (next == NEVER));
                }
                None => missing = true,
            }
        }
        (missing, dying)
    }

    #[inline]
    fn node(&mut self, node: usize, data: Node, operands: Range<usize>) {
        let (program, first_use) = (self.program, operands.start + usize::from(data.defs));
        let (defs, uses) = (operands.start..first_use, first_use..operands.end);
        let (missing, mut dying) = self.read(uses.clone());
        if missing {
            self.fetch(node, uses.clone());
            dying = self.read(uses.clone()).1;
        }

        // What the defs and clobbers leave for the values that live on, and for inputs that must outlast the defs.
        let (mut room, mut taken) = (self.all, RegSet::EMPTY);
        let (mut reused, mut overlapping, mut shown) = (None, false, false);
        for &def in &program.operands[defs.clone()] {
            match def.need {
                Need::Fixed(preg) => taken = taken.with(preg),
                Need::Reuse(input) => {
                    reused = Some((def.value, program.operands[operands.start + usize::from(input)].value))
                }
                Need::Any | Need::Reg => {}
            }
            room[usize::from(def.bank)] -= i32::from(def.fixed().is_none());
            overlapping |= reused.is_some() || def.timing == Timing::EarlyDef;
        }
        if !data.is_plain {
            taken |= program.clobbers[usize::from(data.clobbers)];
            shown = self.prepare(node, uses.clone(), taken, overlapping, &mut room);
        }

        let (before, mut inherited, mut read, mut outlasting) = (self.state.claimed, None, RegSet::EMPTY, taken);
        for &operand in if dying || data.is_call { &program.operands[uses.clone()] } else { &[] } {
            let Some(place) = self.state.place(operand.value) else { continue };
            if data.is_call && !operand.is_shown() {
                read |= only(self.state.held[place].claim);
            }
            if self.state.held[place].next != NEVER {
                continue;
            }
            let Held { name, claim, .. } = self.state.release(place);
            match reused {
                Some((def, input)) if input == operand.value => inherited = Some((def, name, claim)),
                _ if (overlapping && operand.fixed().is_none()) || operand.is_late() => {
                    room[usize::from(operand.bank)] -= 1;
                    outlasting |= only(claim);
                }
                _ => {}
            }
        }
        let counts = self.state.counts;
        if (counts[0] > room[0]) | (counts[1] > room[1]) | (counts[2] > room[2]) {
            let spared = if overlapping { uses.clone() } else { 0..0 };
            (0..3).for_each(|bank| self.make_room(node, bank, room[bank], spared.clone(), true));
        }
        if data.is_call {
            let all = self.supply.banks.into_iter().fold(RegSet::EMPTY, RegSet::union);
            self.cross_call(node, all - taken, read);
        }
        self.state.claims.mark(2 * node, if data.is_call { self.state.claimed | read } else { before });
        if data.is_open {
            self.claim_arguments(node, uses.clone());
        }
        outlasting |= self.state.claimed;
        if shown {
            self.settle_shown(uses);
        }

        for at in defs {
            let (def, next) = (program.operands[at], self.survey.next_uses[at]);
            let (value, record, mut claim) = (def.value, &mut self.state.record, def.fixed());
            record.operands[at] = value;
            record.def_frequencies[value as usize] = self.frequency;
            let is_hard = claim.is_some() && !program.can_loosen(node, def);
            record.groups[value as usize] = Group { birth: 2 * node as u32 + 1, claim, is_hard, is_shy: self.is_shy };
            if let Some((_, name, inherited)) = inherited.filter(|input| input.0 == value) {
                record.group(name, value);
                claim = inherited;
            }
            if next != NEVER {
                self.state.hold(Held { value, name: value, next, bank: def.bank, clean: false, claim });
            }
        }
        self.state.claims.mark(2 * node + 1, self.state.claimed | outlasting);
    }

    /// Meets the demands of a node that destroys `taken`, and takes what that costs from `room`. Tells whether it shows
    /// a held value to the runtime.
    #[inline(never)]
    fn prepare(
        &mut self,
        node: usize,
        uses: Range<usize>,
        taken: RegSet,
        overlapping: bool,
        room: &mut [i32; 3],
    ) -> bool {
        let data = self.program.nodes[node];
        if taken != self.last_taken.0 {
            self.last_taken = (taken, self.supply.without(taken));
        }
        *room = std::array::from_fn(|bank| room[bank] + self.last_taken.1[bank] - self.all[bank]);
        let (mut shown, mut is_demanding) = (false, !taken.is_empty() && !data.is_call);
        for operand in self.program.operands[uses.clone()].iter().filter(|it| it.is_shown() || !data.is_open) {
            let Some(place) = self.state.place(operand.value) else { continue };
            is_demanding |= operand.fixed().is_some();
            if operand.is_shown() {
                (self.state.held[place].next, shown) = (self.state.held[place].next.min(SHOWN), true);
            }
        }
        if is_demanding && !data.is_open {
            let temporaries = self.meet_demands(node, uses, taken, overlapping);
            *room = std::array::from_fn(|bank| room[bank] - temporaries[bank]);
        }
        shown
    }

    /// Shows the runtime the homes of the values that were just evicted, and lets go of those that are now dead.
    fn settle_shown(&mut self, uses: Range<usize>) {
        let operands = &self.program.operands;
        for at in uses.clone().filter(|&at| operands[at].is_shown()) {
            let place = self.state.place(operands[at].value);
            self.state.record.operands[at] = place.map_or(NONE, |place| self.state.held[place].name);
        }
        for at in uses.filter(|&at| self.survey.next_uses[at] == NEVER) {
            if let Some(place) = self.state.place(operands[at].value) {
                self.state.release(place);
            }
        }
    }

    /// Reloads the uses that are not held, unless they can be read from memory and are not worth a register.
    fn fetch(&mut self, node: usize, uses: Range<usize>) {
        let program = self.program;
        for optional in [false, true] {
            for at in uses.clone() {
                let operand = program.operands[at];
                let (value, bank) = (operand.value, usize::from(operand.bank));
                let can_stay = operand.need == Need::Any || (program.nodes[node].is_open && operand.fixed().is_some());
                if can_stay != optional {
                    continue;
                }
                if self.state.place(value).is_none() {
                    if can_stay && !self.is_worth_reloading(node, at) {
                        continue;
                    }
                    self.make_room(node, bank, self.all[bank] - 1, uses.clone(), false);
                    let name = self.new_name(value, true, 2 * node);
                    self.state.record.actions.push((node as u32, Action::Reload { name }));
                    self.state.hold(Held {
                        value,
                        name,
                        next: node as u32,
                        bank: bank as u8,
                        clean: true,
                        claim: None,
                    });
                }
            }
        }
    }

    /// Whether a use that could read memory had better put its value in a register, for the uses after it.
    fn is_worth_reloading(&mut self, node: usize, at: usize) -> bool {
        let (program, next) = (self.program, self.survey.next_uses[at]);
        let Access { value, bank, .. } = program.operands[at];
        let has_room = self.state.counts[usize::from(bank)] + 1 < self.all[usize::from(bank)];
        let needs_register = |operand: &Access| operand.value == value && operand.need == Need::Reg;
        let is_due = next.wrapping_sub(node as u32) <= SOON_DUE
            && self.survey.next_calls[node] > next
            && program.operands_of(next as usize).iter().any(needs_register);
        is_due || (has_room && !program.nodes[node].is_call && self.want(value, next, node).soon > 0.5)
    }

    /// How much a value whose next use is `next` is wanted just after `node`.
    fn want(&mut self, value: u32, next: u32, node: usize) -> Want {
        let call = self.survey.next_calls[node + 1];
        match next {
            SHOWN | NEVER => Want::default(),
            LATER => {
                if !std::mem::replace(&mut self.gathered, true) {
                    self.survey.gather(self.program, self.region);
                }
                let end = self.program.regions[self.region].nodes.end;
                self.survey.want_out(value).times(Want::at_distance(end - node as u32, call < end))
            }
            next => Want::at_distance(next - node as u32, call < next),
        }
    }

    /// Evicts values of `bank` until at most `room` are held, sparing the operands in `spared` if others will do.
    fn make_room(&mut self, node: usize, bank: usize, room: i32, spared: Range<usize>, may_take_spared: bool) {
        let surplus = self.state.counts[bank] - room.max(0);
        if surplus <= 0 {
            return;
        }
        let frequency = self.frequency;
        let mut ranked = std::mem::take(&mut self.state.ranked);
        ranked.clear();
        for place in 0..self.state.held.len() {
            let Held { value, next, clean, bank: own, claim, .. } = self.state.held[place];
            if usize::from(own) != bank {
                continue;
            }
            let is_spared = self.program.operands[spared.clone()]
                .iter()
                .any(|&operand| operand.value == value && !operand.is_shown());
            if is_spared && !may_take_spared {
                continue;
            }
            // A store is made here or at the def, whichever is rarer.
            let def = self.state.record.def_frequencies[value as usize];
            let store = if clean {
                0.0
            } else if def == 0.0 {
                self.phi_store(value, frequency)
            } else {
                (def / frequency).min(1.0)
            };
            let want = self.want(value, next, node);
            let settled = if !(only(claim) & self.supply.preserved).is_empty() && self.program.nodes[node].is_call {
                CLAIM_BONUS
            } else {
                1.0
            };
            ranked
                .push((if is_spared { f32::MAX } else { want.rank() * settled * (1.0 + store) + store * 0.05 }, value));
        }
        ranked.sort_unstable_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
        for &(_, value) in ranked.iter().take(surplus as usize) {
            if let Some(place) = self.state.place(value) {
                self.evict(node, place);
            }
        }
        self.state.ranked = ranked;
    }

    pub(super) fn evict(&mut self, node: usize, place: usize) {
        let (Held { name, value, clean, .. }, frequency) = (self.state.release(place), self.frequency);
        let store = Action::Store { name, value, occasion: Occasion::Eviction, frequency };
        self.state.record.actions.extend((!clean).then_some((node as u32, store)));
    }

    /// The cost of storing a phi, against that of one access here.
    fn phi_store(&self, value: u32, frequency: f32) -> f32 {
        self.survey
            .region_of_param(value)
            .map_or(1.0, |region| (self.program.regions[region].frequency / frequency).min(1.0))
    }
}
