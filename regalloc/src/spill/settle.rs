//! Turns the walk's record into the problem.
//!
//! Parameters that merge one name go, and so do reloads that nothing reads. A web that is still read from memory gets
//! a slot, and is stored either at every def or at every eviction, whichever runs less.
//!
//! A fixed operand whose group does not claim its register is made loose: the move is made outside regalloc2.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use regalloc2::{Allocation, VReg};
use tiedown_mir::{PReg, RegSet, refill};

use super::claims::only;
use super::find;
use super::survey::Survey;
use super::walk::{Action, Occasion, Record};
use crate::problem::{Binding, Job, Problem};
use crate::program::{NONE, Need, Node, Program, Timing, span};

/// Parameters are trivial from the inside of a loop nest outwards, one level a round. Stopping early is harmless.
const MAX_ROUNDS: usize = 6;
/// What one more store in the code costs, against one that runs once for each call of the function.
const STORE_SIZE_COST: f32 = 0.01;
/// With no more homes than this, sharing them would not shorten any offset.
const FEW_HOMES: usize = 12;

#[derive(Clone, Copy)]
struct Web {
    /// How often stores would run if made at defs, and if made at evictions.
    at_defs: f32,
    at_evictions: f32,
    /// Its first store in `Settle::stores`.
    stores: u32,
    /// Its place in `Settle::homes`, once something reads it from memory.
    home: u32,
}

impl Web {
    fn makes(&self, occasion: Occasion) -> bool {
        let at_defs = self.at_defs <= self.at_evictions;
        self.home != NONE && (occasion == Occasion::Always || at_defs == (occasion == Occasion::Def))
    }
}

#[derive(Clone, Copy)]
struct Home {
    bank: u8,
    /// The first and last node at which the web may be live.
    first: u32,
    last: u32,
    slot: Allocation,
}

#[derive(Clone, Copy)]
struct Fate {
    needed: bool,
    /// regalloc2's name for it.
    foreign: VReg,
}

/// The buffers of settling.
#[derive(Default)]
pub struct Settle {
    /// A union-find forest over names, in which a trivial parameter points to the name that it merges.
    same: Vec<u32>,
    params: Vec<u32>,
    fates: Vec<Fate>,
    /// By web. Empty if nothing was evicted.
    webs: Vec<Web>,
    /// A stored name, its occasion, and the web's next store.
    stores: Vec<(u32, Occasion, u32)>,
    homes: Vec<Home>,
    work: Vec<u32>,
    /// Extra operands for the next node.
    pins: Vec<(VReg, PReg)>,
    /// Copies to follow it.
    moved: Vec<(VReg, VReg)>,
    preserved: RegSet,
    /// The last task is a copy that the next may join.
    is_copying: bool,
    /// Nothing is held across the next node.
    is_empty: bool,
}

impl Settle {
    pub fn run(
        &mut self,
        program: &Program,
        preserved: RegSet,
        survey: &Survey,
        record: &mut Record,
        problem: &mut Problem,
    ) {
        self.preserved = preserved;
        self.drop_trivial_params(record);
        self.weigh_stores(survey, record);
        self.mark_needed(program, survey, record);
        if !self.homes.is_empty() {
            self.place_homes(program, survey, problem);
        }
        (0..program.regions.len()).for_each(|region| self.write(program, survey, record, region, problem));
    }

    fn drop_trivial_params(&mut self, record: &mut Record) {
        self.same.clear();
        self.same.extend(0..record.names.len() as u32);
        for &(copy, name) in &record.optional_copies {
            let [a, b] = [copy, name].map(|name| record.groups[find(&mut record.parents, name) as usize].claim);
            if a == b {
                self.same[copy as usize] = name;
            }
        }
        self.params.clear();
        self.params.extend(record.trails.iter().flat_map(|trail| &record.lists[span(&trail.params)]));
        for _ in 0..MAX_ROUNDS {
            let before = self.params.len();
            self.params.retain(|&param| {
                let (mut link, mut only) = (record.names[param as usize].links, NONE);
                while let Some(&(name, next)) = record.links.get(link as usize) {
                    let name = find(&mut self.same, name);
                    if name != param && ![NONE, name].contains(&std::mem::replace(&mut only, name)) {
                        return true;
                    }
                    link = next;
                }
                self.same[param as usize] = if only == NONE { param } else { only };
                false
            });
            if self.params.len() == before {
                break;
            }
        }
    }

    fn weigh_stores(&mut self, survey: &Survey, record: &Record) {
        self.stores.clear();
        self.homes.clear();
        let blank = Web { at_defs: 0.0, at_evictions: 0.0, stores: NONE, home: NONE };
        let is_idle =
            survey.banished.is_empty() && !record.actions.iter().any(|it| matches!(it.1, Action::Store { .. }));
        refill(&mut self.webs, if is_idle { 0 } else { 2 * survey.webs.len() }, blank);
        if is_idle {
            return;
        }
        for (&web, &frequency) in
            survey.webs.iter().zip(&record.def_frequencies).filter(|(_, frequency)| **frequency > 0.0)
        {
            self.webs[web as usize].at_defs += frequency + STORE_SIZE_COST;
        }
        survey.banished.iter().for_each(|&value| self.webs[value as usize].at_evictions = f32::INFINITY);
        for &(_, action) in &record.actions {
            let Action::Store { name, value, occasion, frequency } = action else { continue };
            let web = &mut self.webs[survey.webs[value as usize] as usize];
            match occasion {
                Occasion::Eviction => web.at_evictions += frequency + STORE_SIZE_COST,
                Occasion::Def => web.at_defs += frequency + STORE_SIZE_COST,
                Occasion::Always => {}
            }
            let older = std::mem::replace(&mut web.stores, self.stores.len() as u32);
            self.stores.push((name, occasion, older));
        }
    }

    /// Marks the names that an instruction reads, and from them the parameters, reloads, homes and stores that it takes.
    fn mark_needed(&mut self, program: &Program, survey: &Survey, record: &Record) {
        refill(&mut self.fates, record.names.len(), Fate { needed: false, foreign: VReg::invalid() });
        for (operand, &name) in program.operands.iter().zip(&record.operands).filter(|(operand, _)| !operand.is_def()) {
            match name {
                NONE => self.need_home(program, survey, operand.index()),
                _ if self.fates[name as usize].needed => continue,
                _ => self.work.push(name),
            }
            while let Some(name) = self.work.pop() {
                let name = find(&mut self.same, name) as usize;
                if std::mem::replace(&mut self.fates[name].needed, true) {
                    continue;
                }
                let data = record.names[name];
                if data.is_reload {
                    self.need_home(program, survey, data.value as usize);
                }
                let mut link = data.links;
                while let Some(&(given, next)) = record.links.get(link as usize) {
                    self.work.push(given);
                    link = next;
                }
            }
        }
    }

    fn need_home(&mut self, program: &Program, survey: &Survey, value: usize) {
        let web = &mut self.webs[survey.webs[value] as usize];
        if web.home != NONE {
            return;
        }
        web.home = self.homes.len() as u32;
        self.homes.push(Home { bank: program.values[value].bank, first: NONE, last: 0, slot: Allocation::none() });
        let mut store = web.stores;
        while let Some(&(name, occasion, next)) = self.stores.get(store as usize) {
            self.work.extend(web.makes(occasion).then_some(name));
            store = next;
        }
    }

    /// Gives the homes their slots. Two share one if all of one's life comes before the other's.
    fn place_homes(&mut self, program: &Program, survey: &Survey, problem: &mut Problem) {
        if self.homes.len() <= FEW_HOMES {
            self.homes.iter_mut().for_each(|home| home.slot = problem.new_slot(home.bank));
        } else {
            self.measure_lives(program, survey);
            self.work.extend(0..self.homes.len() as u32);
            self.work.sort_unstable_by_key(|&home| (self.homes[home as usize].first, home));
            let mut taken: [BinaryHeap<Reverse<(u32, Allocation)>>; 3] = Default::default();
            for home in self.work.drain(..) {
                let home = &mut self.homes[home as usize];
                let taken = &mut taken[usize::from(home.bank)];
                let is_free = taken.peek().is_some_and(|&Reverse((last, _))| last < home.first);
                let freed = if is_free { taken.pop() } else { None };
                home.slot = freed.map_or_else(|| problem.new_slot(home.bank), |Reverse((_, slot))| slot);
                taken.push(Reverse((home.last, home.slot)));
            }
        }
        for (slot, &web) in problem.homes.iter_mut().zip(&survey.webs) {
            *slot = self.homes.get(self.webs[web as usize].home as usize).map_or(*slot, |home| home.slot);
        }
    }

    fn measure_lives(&mut self, program: &Program, survey: &Survey) {
        let mut extend = |value: usize, first: u32, last: u32| {
            if let Some(home) = self.homes.get_mut(self.webs[survey.webs[value] as usize].home as usize) {
                (home.first, home.last) = (home.first.min(first), home.last.max(last));
            }
        };
        survey.banished.iter().for_each(|&value| extend(value as usize, 0, program.nodes.len() as u32));
        for (index, region) in program.regions.iter().enumerate().filter(|&(index, _)| !program.is_bare(index)) {
            // What is live into a region is live at the ends of its predecessors, or written there.
            let ends = program.preds_of(index).iter().map(|pred| program.regions[pred.index()].nodes.end - 1);
            let (first, last) = ends
                .fold((region.nodes.start, region.nodes.start), |(first, last), end| (first.min(end), last.max(end)));
            survey.entries(index).iter().for_each(|entry| extend(entry.value as usize, first, last));
            program.given_by(index).for_each(|(_, arg)| extend(arg, region.nodes.end - 1, region.nodes.end - 1));
            for node in region.nodes.clone() {
                program.operands_of(node as usize).iter().for_each(|operand| extend(operand.index(), node, node));
            }
            // What a terminator defines is stored at the start of each successor, even where it is dead.
            let last =
                program.succs_of(index).iter().map(|succ| program.regions[succ.index()].nodes.start).max().unwrap_or(0);
            let defs = program.defs_of(region.nodes.end as usize - 1);
            defs.iter().for_each(|def| extend(def.index(), region.nodes.end - 1, last));
        }
    }

    /// The name of `name` for regalloc2.
    #[inline(always)]
    fn foreign(&mut self, program: &Program, record: &Record, name: u32, problem: &mut Problem) -> VReg {
        match self.fates[name as usize].foreign {
            known if known != VReg::invalid() => known,
            _ => self.new_foreign(program, record, name, problem),
        }
    }

    #[inline]
    fn new_foreign(&mut self, program: &Program, record: &Record, name: u32, problem: &mut Problem) -> VReg {
        let fate = &mut self.fates[find(&mut self.same, name) as usize];
        if fate.foreign == VReg::invalid() {
            fate.foreign = problem.new_name(program.values[record.names[name as usize].value as usize].bank);
        }
        let foreign = fate.foreign;
        self.fates[name as usize].foreign = foreign;
        foreign
    }

    fn write(&mut self, program: &Program, survey: &Survey, record: &mut Record, region: usize, problem: &mut Problem) {
        let trail = record.trails[region].clone();
        let first_param = problem.lists.len();
        for &param in &record.lists[span(&trail.params)] {
            if self.fates[param as usize].needed {
                let name = self.foreign(program, record, param, problem);
                problem.lists.push(name);
            }
        }
        let (nodes, mut action) = (span(&program.regions[region].nodes), trail.actions.start as usize);
        for (node, data, operands) in program.nodes_of(region) {
            while action < trail.actions.end as usize && record.actions[action].0 as usize == node {
                self.write_action(program, survey, record, action, problem);
                action += 1;
            }
            if node + 1 == nodes.end {
                span(&trail.edge_actions)
                    .for_each(|action| self.write_action(program, survey, record, action, problem));
            }
            self.write_node(program, survey, record, (node, data, operands), node + 1 == nodes.end, problem);
        }
        let first_arg = problem.lists.len();
        if !trail.args.is_empty() {
            let params = &record.lists[span(&record.trails[program.succs_of(region)[0].index()].params)];
            for (&param, &arg) in params.iter().zip(&record.lists[span(&trail.args)]) {
                if self.fates[param as usize].needed {
                    let name = self.foreign(program, record, arg, problem);
                    problem.lists.push(name);
                }
            }
        }
        problem.end_stretch(program, first_param, first_arg);
    }

    fn write_action(
        &mut self,
        program: &Program,
        survey: &Survey,
        record: &Record,
        action: usize,
        problem: &mut Problem,
    ) {
        match record.actions[action].1 {
            Action::Reload { name } if self.fates[name as usize].needed => {
                let foreign = self.foreign(program, record, name, problem);
                problem.reload(record.names[name as usize].value as usize, foreign);
            }
            Action::Store { name, value, occasion, .. }
                if self.webs[survey.webs[value as usize] as usize].makes(occasion) =>
            {
                let foreign = self.foreign(program, record, name, problem);
                problem.store(value as usize, foreign);
            }
            Action::Copy { to, from, joined } => {
                self.is_copying &= joined;
                if self.fates[to as usize].needed {
                    let [to, from] = [to, from].map(|name| self.foreign(program, record, name, problem));
                    problem.copy(to, from, std::mem::replace(&mut self.is_copying, true));
                }
            }
            Action::Pin { name, preg } if self.fates[find(&mut self.same, name) as usize].needed => {
                let name = self.foreign(program, record, name, problem);
                self.pins.push((name, preg));
            }
            Action::Empty => self.is_empty = true,
            _ => {}
        }
    }

    #[inline]
    fn write_node(
        &mut self,
        program: &Program,
        survey: &Survey,
        record: &mut Record,
        (node, data, operands): (usize, Node, Range<usize>),
        is_last: bool,
        problem: &mut Problem,
    ) {
        // A group may claim a register on an early edge, though another has it here.
        let mut spoken_for: RegSet = self.pins.iter().map(|&(_, preg)| preg).collect();
        for (at, &operand) in operands.clone().zip(&program.operands[operands]) {
            let (name, mut need) = (record.operands[at], operand.need);
            let loose = if operand.fixed().is_some() { Binding::LOOSE } else { Binding::empty() };
            if name == NONE {
                problem.bindings[at] = Binding::HOME | loose;
                continue;
            }
            if operand.is_def()
                && problem.homes[name as usize] != Allocation::none()
                && self.webs[survey.webs[name as usize] as usize].makes(Occasion::Def)
            {
                if !self.fates[name as usize].needed && (need == Need::Any || program.can_loosen(node, operand)) {
                    problem.bindings[at] = Binding::HOME | loose;
                    continue;
                }
                problem.bindings[at] |= Binding::HOME;
                need = if need == Need::Any { Need::Reg } else { need };
            }
            let mut foreign = self.foreign(program, record, name, problem);
            if let Need::Fixed(preg) = need
                && let claim = record.groups[find(&mut record.parents, name) as usize].claim
                && claim != Some(preg)
            {
                let is_saved = claim.is_some_and(|claim| (self.preserved - spoken_for).contains(claim));
                if !operand.is_def() && data.is_open {
                    (problem.bindings[at], need) = (problem.bindings[at] | Binding::LOOSE, Need::Any);
                } else if operand.is_def() && is_saved && program.can_loosen(node, operand) {
                    spoken_for |= only(claim);
                    (problem.bindings[at], need) = (problem.bindings[at] | Binding::LOOSE, Need::Reg);
                } else if operand.is_def() && !is_last {
                    // A loose def needs a register that the node leaves alone, and there may be none.
                    let brief = problem.new_name(operand.bank);
                    self.moved.push((std::mem::replace(&mut foreign, brief), brief));
                }
            }
            problem.push_operand(foreign, operand.timing, need);
        }
        if data.is_plain {
            return problem.push_job(Job::Node(node as u32), 0);
        }
        self.pins.drain(..).for_each(|(name, preg)| problem.push_operand(name, Timing::LateUse, Need::Fixed(preg)));
        let is_spared = |at: usize| {
            let operand = program.operands[at];
            !problem.bindings[at].contains(Binding::NAMED)
                || operand.timing == Timing::Use
                || (operand.is_def() && operand.fixed().is_some() && !problem.bindings[at].contains(Binding::LOOSE))
        };
        let nothing_lives_on = std::mem::take(&mut self.is_empty) && program.operand_span(node).all(is_spared);
        problem.push_demanding_node(program, node, nothing_lives_on);
        self.moved.drain(..).enumerate().for_each(|(index, (to, from))| problem.copy(to, from, index > 0));
    }
}
