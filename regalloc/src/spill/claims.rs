//! Keeps the demands for particular registers from conflicting.
//!
//! regalloc2 gives one register to a whole *group* of names that phis and ties join. One fixed operand binds the group,
//! and so in effect does crossing a call. Where two such demands meet, it splits the group and soon spills it
//! throughout. So a group may *claim* a register only if that has been free for all of its life so far. Otherwise the
//! value is copied to a new name, which starts a group of its own. Most groups claim nothing.
//!
//! A claim is *soft* while the fixed operands behind it could be made loose, and may then be withdrawn. The claim of a
//! callee-saved register reaches regalloc2 as a fixed use at the call.
//!
//! Time is counted in *ticks*: two for each node, one before it and one after.

use std::ops::Range;

use tiedown_mir::{PReg, RegSet};

use super::find;
use super::survey::NEVER;
use super::walk::{Action, Held, Walker};
use crate::program::{NONE, Program};

/// A group older than this many ticks is copied, which keeps the search for a free register linear.
const MAX_AGE: usize = 16384;
/// Below this frequency a copy is cheaper than saving one more register on entry.
const RARE: f32 = 0.6;
/// A value this likely to be used after a loop's header is worth a register throughout the loop.
const LASTING: f32 = 0.1;

/// A set of names that regalloc2 will try to give one register.
#[derive(Clone, Copy, Debug, Default)]
pub struct Group {
    /// The tick of its first def.
    pub birth: u32,
    pub claim: Option<PReg>,
    pub is_hard: bool,
    /// It is live on a path that needs no frame, so it takes no callee-saved register.
    pub is_shy: bool,
}

/// The state of the claims.
#[derive(Default)]
pub struct Claims {
    /// By tick, the registers that are claimed or clobbered.
    taken: Vec<RegSet>,
    /// The callee-saved registers that are claimed anywhere so far.
    paid: RegSet,
    /// By web, its last callee-saved register, which its other groups prefer so that they agree where they meet.
    favourites: Vec<Option<PReg>>,
}

#[inline]
pub fn only(claim: Option<PReg>) -> RegSet {
    claim.map_or(RegSet::EMPTY, |preg| RegSet::EMPTY.with(preg))
}

impl Claims {
    pub fn reset(&mut self, program: &Program) {
        tiedown_mir::refill(&mut self.taken, 2 * program.nodes.len(), RegSet::EMPTY);
        tiedown_mir::refill(&mut self.favourites, 2 * program.values.len(), None);
        self.paid = RegSet::EMPTY;
    }

    #[inline]
    pub fn mark(&mut self, tick: usize, taken: RegSet) {
        self.taken[tick] |= taken;
    }
}

impl Walker<'_> {
    #[inline]
    pub(super) fn group_of(&mut self, name: u32) -> &mut Group {
        let record = &mut self.state.record;
        &mut record.groups[find(&mut record.parents, name) as usize]
    }

    /// The registers among `wanted` that have been free from the birth of the group of `name` to `tick`.
    fn free_since_birth(&mut self, name: u32, tick: usize, wanted: RegSet) -> RegSet {
        let group = *self.group_of(name);
        let birth = (group.birth as usize).min(tick);
        if group.is_hard || tick - birth > MAX_AGE {
            return RegSet::EMPTY;
        }
        let mut free = if group.is_shy { wanted - self.supply.preserved } else { wanted };
        for ticks in self.state.claims.taken[birth..=tick].rchunks(32) {
            free = free - ticks.iter().fold(RegSet::EMPTY, |all, &taken| all | taken);
            if free.is_empty() {
                break;
            }
        }
        free
    }

    /// Gives `preg` to the group of `name`, from its birth to `tick`.
    fn claim(&mut self, name: u32, tick: usize, preg: PReg, is_hard: bool) {
        let group = self.group_of(name);
        (group.claim, group.is_hard) = (Some(preg), is_hard);
        let birth = (group.birth as usize).min(tick);
        self.state.claims.taken[birth..=tick].iter_mut().for_each(|taken| *taken = taken.with(preg));
    }

    fn try_to_claim(&mut self, name: u32, tick: usize, preg: PReg, is_hard: bool) -> bool {
        let is_free = !self.free_since_birth(name, tick, only(Some(preg))).is_empty();
        if is_free {
            self.claim(name, tick, preg, is_hard);
        }
        is_free
    }

    /// A new name for a held value, copied from its own before `node`.
    fn copy_of(&mut self, node: usize, place: usize) -> u32 {
        let Held { value, name, .. } = self.state.held[place];
        let copy = self.new_name(value, false, 2 * node);
        self.state.record.copy(node as u32, copy, name, false);
        copy
    }

    /// Brings the claims of what is held up to date.
    pub(super) fn refresh_claims(&mut self) {
        self.state.claimed = RegSet::EMPTY;
        for place in 0..self.state.held.len() {
            let claim = self.group_of(self.state.held[place].name).claim;
            self.state.held[place].claim = claim;
            self.state.claimed |= only(claim);
        }
    }

    /// Before an instruction that is not open: clears the registers that it demands, and puts its fixed uses in theirs.
    /// It destroys `taken`, and if `overlapping` it does so before it has read everything. Gives the temporaries' banks.
    pub(super) fn meet_demands(
        &mut self,
        node: usize,
        uses: Range<usize>,
        taken: RegSet,
        overlapping: bool,
    ) -> [i32; 3] {
        let (program, tick) = (self.program, 2 * node);
        let value_at = |at: usize| program.operands[at].value;
        let demanded: RegSet = program.operands[uses.clone()].iter().filter_map(|&operand| operand.fixed()).collect();
        let is_call = program.nodes[node].is_call;
        for place in 0..self.state.held.len() {
            let Held { value, name, claim: Some(preg), next, .. } = self.state.held[place] else { continue };
            let is_own = uses.clone().any(|at| value_at(at) == value && program.operands[at].fixed() == Some(preg));
            let is_destroyed = taken.contains(preg) && !is_call && (next != NEVER || (overlapping && !is_own));
            if !(is_destroyed || (demanded.contains(preg) && !is_own)) {
                continue;
            }
            if self.group_of(name).is_hard {
                let copy = self.copy_of(node, place);
                self.state.held[place].name = copy;
                uses.clone().filter(|&at| value_at(at) == value).for_each(|at| self.state.record.operands[at] = copy);
            } else {
                self.group_of(name).claim = None;
            }
        }
        let mut temporaries = [0; 3];
        for at in uses {
            let (Some(preg), Some(place)) = (program.operands[at].fixed(), self.state.place(value_at(at))) else {
                continue;
            };
            let Held { name, next, bank, .. } = self.state.held[place];
            let group = *self.group_of(name);
            let is_brief =
                next == NEVER && group.claim.is_none() && group.birth > 2 * program.regions[self.region].nodes.start;
            if group.claim == Some(preg) {
                self.group_of(name).is_hard = true;
            } else if !(is_brief && self.try_to_claim(name, tick, preg, true)) {
                let copy = self.copy_of(node, place);
                self.claim(copy, tick, preg, true);
                self.state.record.operands[at] = copy;
                temporaries[usize::from(bank)] += i32::from(overlapping);
            }
        }
        self.refresh_claims();
        self.state.claims.mark(tick, demanded);
        self.state.claims.mark(tick + 1, if overlapping { demanded } else { RegSet::EMPTY });
        temporaries
    }

    /// Lets the names that end at an open node be made in the registers that it wants them in. The rest become loose.
    pub(super) fn claim_arguments(&mut self, node: usize, uses: Range<usize>) {
        for at in uses {
            let (operand, name) = (self.program.operands[at], self.state.record.operands[at]);
            let lives_on = self.state.place(operand.value).is_some_and(|place| self.state.held[place].name == name);
            if let Some(preg) =
                operand.fixed().filter(|_| name != NONE && !lives_on && self.group_of(name).claim.is_none())
            {
                self.try_to_claim(name, 2 * node, preg, false);
            }
        }
    }

    /// Gives each held value one of `kept`, the registers that the call at `node` preserves, or evicts it. `busy` are
    /// the claims of its operands.
    pub(super) fn cross_call(&mut self, node: usize, kept: RegSet, busy: RegSet) {
        let (region, tick) = (&self.program.regions[self.region], 2 * node);
        self.refresh_claims();
        let (mut busy, mut given) = (busy | self.state.claimed, RegSet::EMPTY);
        self.state.claims.mark(tick, busy);
        for place in (0..self.state.held.len()).rev() {
            let Held { value, mut name, bank, .. } = self.state.held[place];
            let web = self.survey.webs[value as usize] as usize;
            // Two members of a group may turn out to be live together. Only one can have its register.
            let mut preg = self.group_of(name).claim.filter(|&preg| (kept - given).contains(preg));
            if preg.is_none() {
                let (paid, open) = (self.state.claims.paid, (kept & self.supply.banks[usize::from(bank)]) - busy);
                let (free, any) =
                    if region.cold { Default::default() } else { (self.free_since_birth(name, tick, open), open) };
                let by_copy = if region.frequency < RARE { open & paid } else { RegSet::EMPTY };
                let choices = [free & paid, by_copy, free, open & paid, any];
                let choice = choices.into_iter().find(|choice| !choice.is_empty()).unwrap_or_default();
                preg = self.state.claims.favourites[web].filter(|&preg| choice.contains(preg)).or(choice.iter().next());
                if let Some(preg) = preg {
                    if !free.contains(preg) {
                        name = self.copy_of(node, place);
                    }
                    self.claim(name, tick, preg, true);
                    (self.state.claims.paid, self.state.claims.favourites[web]) = (paid.with(preg), Some(preg));
                }
            }
            let Some(preg) = preg else {
                self.evict(node, place);
                continue;
            };
            self.group_of(name).is_hard = true;
            (self.state.held[place].name, self.state.held[place].claim) = (name, Some(preg));
            (given, busy) = (given.with(preg), busy.with(preg));
            if !std::mem::replace(&mut self.state.record.names[name as usize].is_pinned, true) {
                self.state.record.actions.push((node as u32, Action::Pin { name, preg }));
            }
        }
        self.state.claimed = given;
        if given.is_empty() {
            self.state.record.actions.push((node as u32, Action::Empty));
        }
    }

    /// Gives callee-saved registers to the most wanted values at the header of an interpreter's loop, and leaves one for the
    /// rest. Claimed at the first call, a register would count as taken in all the code before, where it is often free.
    pub(super) fn claim_for_loop(&mut self, tick: usize) {
        self.survey.gather(self.program, self.region);
        let mut free = if self.state.frameless.regions[self.region] { RegSet::EMPTY } else { self.supply.preserved };
        for place in 0..self.state.held.len() {
            let Held { value, name, bank, .. } = self.state.held[place];
            let (offer, web) = (free & self.supply.banks[usize::from(bank)], self.survey.webs[value as usize] as usize);
            let favourite = self.state.claims.favourites[web].filter(|&preg| offer.contains(preg));
            if let Some(preg) = favourite.or(offer.iter().last())
                && offer.len() > 1
                && self.survey.want_out(value).ever > LASTING
            {
                self.claim(name, tick, preg, true);
                (self.state.claims.paid, self.state.claims.favourites[web]) =
                    (self.state.claims.paid.with(preg), Some(preg));
                free = free - only(Some(preg));
            }
        }
    }

    /// A new name for the held value at `place`, which is free of the old one's shyness. The copy is dropped if the two
    /// end up with the same claim.
    pub(super) fn embolden(&mut self, node: u32, place: usize, tick: usize, joined: bool) -> u32 {
        let Held { value, name, .. } = self.state.held[place];
        let (claim, copy) = (self.group_of(name).claim, self.state.record.new_name(value, false, tick as u32));
        self.group_of(copy).claim = claim;
        self.state.record.copy(node, copy, name, joined);
        self.state.record.optional_copies.push((copy, name));
        copy
    }

    /// Joins the groups of a parameter and of what it is given, unless their claims cannot be reconciled. The edge
    /// `from` ends at tick `left`, and the parameter's group has lived until `now`.
    pub(super) fn try_to_join(&mut self, param: u32, given: u32, from: usize, left: usize, now: usize) -> bool {
        let [param_web, given_web] =
            [param, given].map(|name| self.survey.webs[self.state.record.names[name as usize].value as usize]);
        let (taker, giver) = (*self.group_of(param), *self.group_of(given));
        let to = self.program.succs_of(from)[0].index();
        let is_rare = self.program.regions[from].cold && !self.program.regions[to].cold;
        let agreed = match (taker.claim, giver.claim) {
            // Such a value is often live alongside the phi.
            (None, None) if param_web != given_web => return true,
            (a, b) if a == b => true,
            (Some(preg), other) if other.is_none() || (taker.is_hard && !giver.is_hard) => {
                self.try_to_claim(given, left, preg, taker.is_hard)
            }
            (other, Some(preg)) if !is_rare && (other.is_none() || giver.is_hard) => {
                self.try_to_claim(param, now, preg, giver.is_hard)
            }
            _ => false,
        };
        // A move at a fixed operand is no worse than one on this edge, and on a back edge it may be far better.
        let withdrawn = !agreed
            && !taker.is_hard
            && !giver.is_hard
            && param_web == given_web
            && (taker.claim.is_none() || to <= from && giver.claim.is_none());
        if withdrawn {
            self.group_of(param).claim = None;
            self.group_of(given).claim = None;
        }
        if agreed || withdrawn {
            self.state.record.group(param, given);
        }
        agreed || withdrawn
    }
}
