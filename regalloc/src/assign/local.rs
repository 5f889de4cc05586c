//! Walks forwards, puts each live range in the register that regalloc2 gave it, and fits the local intervals into the
//! gaps. So too the few ranges for which regalloc2 found no one register, which move when their gap ends.
//!
//! Spilling has left enough registers at every point, so whatever is in the way can be moved to another. All moves are
//! made here: into fixed registers, before tied defs, and on edges.

use cranelift_entity::EntityRef;
use tiedown_mir::entities::Table;
use tiedown_mir::{Bank, PReg, RegSet, Result, refill};

use super::global::{Global, TiedDef};
use super::ranges::Ranges;
use crate::input::{Block, Constraint, Demands, Edge, Node, NodeData, Operand, Program, Role, Value};
use crate::place::Place;
use crate::registers::{Supply, only};
use crate::rewrite::{Move, Rewriter, Source};
use crate::spill::{Interval, IntervalData, Occasion, Plan, Point};

/// Where an interval is, and where it would like to be.
#[derive(Clone, Copy)]
struct Seat {
    /// The register that regalloc2 gave it.
    assigned: Option<PReg>,
    hint: Option<PReg>,
    at_entry: PReg,
    now: PReg,
    /// How long its register should stay free: for it, and for the intervals that take that over.
    horizon: Point,
}

/// The buffers of the walk.
#[derive(Default)]
pub struct Local {
    seats: Table<Interval, Seat>,
    /// For each node's reloads, and then for its defs: the registers that something must have or would like from then.
    claims: Vec<RegSet>,
    /// Whether the registers at each block's entry are chosen.
    is_seated: Table<Block, bool>,
    places: Vec<Place>,
    moves: Vec<Move>,
}

/// One walk under way.
struct Walker<'a, 'f> {
    program: &'a Program,
    plan: &'a Plan,
    supply: Supply,
    state: &'a mut Local,
    out: &'a mut Rewriter<'f>,
    /// What remains of these lists.
    stores: &'a [(Node, Interval)],
    tied_defs: &'a [TiedDef],
    /// The first interval that has not started.
    next: Interval,
    busy: RegSet,
    occupants: [Interval; 64],
    /// The registers that cost nothing more to use: those that need no saving, and those that are saved anyway.
    paid: RegSet,
}

/// The place in [`Local::claims`] of what starts at `point`.
#[inline]
fn claim_at(point: Point) -> usize {
    2 * point.node().index() + usize::from(point >= Point::read(point.node()))
}

impl Local {
    pub fn assign(
        &mut self,
        program: &Program,
        plan: &Plan,
        (ranges, global): (&Ranges, &Global),
        supply: Supply,
        out: &mut Rewriter<'_>,
    ) -> Result<()> {
        let paid = self.look_ahead(program, plan, ranges, global) | (supply.all() - supply.preserved);
        self.is_seated.reset(program.blocks.len(), false);
        let (stores, tied_defs, next) = (&plan.stores[..], &global.tied_defs[..], Interval::new(0));
        let (busy, occupants) = (RegSet::EMPTY, [next; 64]);
        let mut walker =
            Walker { program, plan, supply, state: self, out, stores, tied_defs, next, busy, occupants, paid };
        program.blocks.keys().try_for_each(|block| walker.block(block))
    }

    /// Makes the seats and the claims, and gives the registers that regalloc2 used.
    fn look_ahead(&mut self, program: &Program, plan: &Plan, ranges: &Ranges, global: &Global) -> RegSet {
        refill(&mut self.claims, 2 * program.nodes.len(), RegSet::EMPTY);
        for demands in program.demands.values() {
            self.claims[claim_at(Point::write(demands.node))] = demands.taken();
        }
        self.seats.fill_with(plan.intervals.len(), |interval| {
            let (IntervalData { hint, end, .. }, segment) =
                (plan.intervals[interval], ranges.segment_of[interval].expand());
            let (assigned, horizon) = segment.map_or((None, end), |it| (global.registers[it], ranges.segments[it].end));
            Seat { assigned, hint, at_entry: PReg(0), now: PReg(0), horizon }
        });
        let mut used = RegSet::EMPTY;
        for (interval, data) in plan.intervals.iter().rev() {
            let Seat { assigned, hint, horizon, .. } = self.seats[interval];
            if let Some(reg) = assigned.or(hint).filter(|_| data.is_needed()) {
                self.claims[claim_at(data.start)] |= only(reg);
                used |= assigned.map_or(RegSet::EMPTY, only);
            }
            if let Some(input) = data.follows.map(|input| &mut self.seats[input]) {
                input.hint = assigned.or(hint).or(input.hint);
                input.horizon = if assigned.is_some() { input.horizon } else { horizon };
            }
        }
        used
    }
}

impl Walker<'_, '_> {
    fn block(&mut self, block: Block) -> Result<()> {
        let (program, plan) = (self.program, self.plan);
        let (entering, data) = (plan.blocks[block].entering, &program.blocks[block]);
        let goes_on =
            |reg: &PReg| plan.intervals[self.occupants[usize::from(reg.0)]].end >= Point::store(data.nodes.first());
        self.busy =
            if plan.blocks[block].head == block { RegSet::EMPTY } else { self.busy.iter().filter(goes_on).collect() };
        self.next = entering.at(entering.len());
        for (interval, _) in plan.intervals.each(entering).filter(|(_, data)| data.is_needed()) {
            self.occupy(interval, self.state.seats[interval].at_entry);
        }
        self.out.begin_block(block);
        for (node, data) in program.nodes.each(data.nodes) {
            self.spill_and_reload(node)?;
            self.node(node, data)?;
            if node != program.blocks[block].nodes.last() {
                self.settle_defs(data);
            }
        }
        data.succs.iter().try_for_each(|edge| self.edge(edge))?;
        self.out.end_block(block);
        Ok(())
    }

    #[inline]
    fn now(&self, interval: Interval) -> PReg {
        self.state.seats[interval].now
    }

    #[inline]
    fn occupy(&mut self, interval: Interval, reg: PReg) {
        debug_assert!(!self.busy.contains(reg), "a register holds one interval");
        (self.state.seats[interval].now, self.occupants[usize::from(reg.0 % 64)]) = (reg, interval);
        self.busy = self.busy.with(reg);
    }

    /// Where `value` is when it is in no register.
    #[inline]
    fn home(&self, value: Value) -> Source {
        match self.program.constant(value) {
            Some(_) => Source::Constant(value),
            None => Source::Place(self.slot(value)),
        }
    }

    #[inline]
    fn slot(&self, value: Value) -> Place {
        self.plan.home(value).expect("a value that leaves the registers has a home").slot
    }

    #[inline]
    fn source(&self, interval: Option<Interval>, value: Value) -> Source {
        interval.map_or_else(|| self.home(value), |interval| self.now(interval).into())
    }

    fn store(&mut self, interval: Interval) {
        let IntervalData { value, bank, .. } = self.plan.intervals[interval];
        self.out.copy(Move { to: self.slot(value), from: self.now(interval).into(), bank });
    }

    /// A register among `free` for `interval` from `point` on: that of regalloc2, or one that is hinted, or else one that
    /// stays free the longest, which is best among `liked`.
    #[inline]
    fn choose(&mut self, interval: Interval, point: Point, free: RegSet, liked: RegSet) -> Result<PReg> {
        let (seat, IntervalData { bank, end, .. }) = (self.state.seats[interval], self.plan.intervals[interval]);
        if let Some(reg) = seat.assigned.filter(|&reg| free.contains(reg)) {
            return Ok(reg);
        }
        let claims = |from: usize, to: Point| self.state.claims.get(from..claim_at(to.next())).unwrap_or_default();
        let after = claim_at(point) + 1;
        let stays_free =
            |&reg: &PReg| free.contains(reg) && !claims(after, end).iter().any(|claim| claim.contains(reg));
        if let Some(reg) = seat.hint.filter(stays_free) {
            return Ok(reg);
        }
        let free = free & self.supply.banks[bank];
        let mut best = if (free & self.paid).is_empty() { free } else { free & self.paid };
        for &claim in claims(after - usize::from(point < Point::read(point.node())), seat.horizon) {
            if best.is_subset(claim) {
                break;
            }
            best = best - claim;
        }
        let scratch = best - self.supply.preserved;
        let reg = [scratch & liked, scratch, best].into_iter().find_map(|regs| regs.iter().next());
        let reg = reg.ok_or_else(|| self.out.too_few_registers(point.node()))?;
        self.paid = self.paid.with(reg);
        Ok(reg)
    }

    #[inline]
    fn spill_and_reload(&mut self, node: Node) -> Result<()> {
        while let [(at, interval), ref rest @ ..] = *self.stores
            && at == node
        {
            self.stores = rest;
            self.store(interval);
            if self.plan.intervals[interval].end == Point::store(node) {
                self.busy = self.busy - only(self.now(interval));
            }
        }
        while let Some(&IntervalData { value, bank, start, .. }) = self.plan.intervals.get(self.next)
            && start == Point::reload(node)
        {
            let interval = self.next;
            self.next = Interval::new(interval.index() + 1);
            // It may have been evicted again before it was read.
            if self.plan.intervals[interval].is_needed() {
                let reg = self.choose(interval, start, self.supply.all() - self.busy, RegSet::EMPTY)?;
                self.occupy(interval, reg);
                self.out.copy(Move { to: reg.into(), from: self.home(value), bank });
            }
        }
        Ok(())
    }

    /// The interval that holds a use when it is read.
    #[inline]
    fn interval_of(&self, node: Node, at: Operand) -> Option<Interval> {
        let is_shown = self.program.operands[at].is(Role::SHOWN);
        self.plan.bindings[at].expand().filter(|&it| !is_shown || self.plan.intervals[it].end >= Point::write(node))
    }

    #[inline]
    fn node(&mut self, node: Node, data: &NodeData) -> Result<()> {
        let (program, plan, demands) = (self.program, self.plan, self.program.demands_of(data));
        if let Some(demands) = demands {
            self.meet(data, demands)?;
        }
        self.state.places.clear();
        self.state.places.resize(data.defs.len(), Place::slot(0));
        let (mut read, mut ending, mut ending_late) = (RegSet::EMPTY, RegSet::EMPTY, RegSet::EMPTY);
        for (at, operand) in program.operands.each(data.uses) {
            let held = self.interval_of(node, at).map(|interval| (self.now(interval), plan.intervals[interval]));
            if let Some((reg, IntervalData { end, .. })) = held {
                if end == Point::write(node) {
                    ending_late = ending_late.with(reg);
                } else if end == Point::read(node) && operand.fixed().is_none() {
                    ending = ending.with(reg);
                }
            }
            let reg = operand.fixed().or(held.map(|(reg, _)| reg));
            read |= reg.map_or(RegSet::EMPTY, only);
            self.state.places.push(reg.map_or_else(|| self.slot(operand.value), Place::from));
        }
        self.busy = self.busy - ending;
        let free = self.supply.all() - demands.map_or(RegSet::EMPTY, Demands::taken);
        for (index, def) in program.operands[data.defs].iter().enumerate() {
            let (interval, point) = (self.next, Point::write(node));
            self.next = Interval::new(interval.index() + 1);
            let reg = match def.constraint {
                Constraint::Fixed(reg) => reg,
                Constraint::Reuse(input) => self.reuse(interval, input.into(), def.bank, free - self.busy, read)?,
                // A node's only def may have the register of a use that has ended.
                _ if demands.is_none() => self.choose(interval, point, free - self.busy, ending)?,
                _ => self.choose(interval, point, free - self.busy - read, RegSet::EMPTY)?,
            };
            self.occupy(interval, reg);
            self.state.places[index] = reg.into();
        }
        self.busy = self.busy - ending_late;
        if let Some(demands) = demands {
            self.show_homes(demands);
        }
        self.out.node(node, &self.state.places)
    }

    /// The register of a def that is tied to the operand at `input`, which is copied unless it has ended.
    #[inline]
    fn reuse(&mut self, def: Interval, input: usize, bank: Bank, free: RegSet, read: RegSet) -> Result<PReg> {
        let from = self.state.places[input];
        if let Some(reg) = from.as_reg().filter(|&reg| free.contains(reg)) {
            return Ok(reg);
        }
        let reg = self.choose(def, self.plan.intervals[def].start, free - read, RegSet::EMPTY)?;
        self.out.copy(Move { to: reg.into(), from: Source::Place(from), bank });
        self.state.places[input] = reg.into();
        Ok(reg)
    }

    /// Moves all else out of the registers that a node takes, and its fixed uses and tied defs into theirs.
    fn meet(&mut self, data: &NodeData, demands: &Demands) -> Result<()> {
        let (program, plan, node, all) = (self.program, self.plan, demands.node, self.supply.all());
        let uses = || program.operands.each(data.uses).filter(|(_, operand)| !operand.is(Role::SHOWN));
        let ending = |at: Operand| plan.bindings[at].expand().filter(|&it| plan.intervals[it].end == Point::read(node));
        let (occupants, mut taken, mut passed, mut brief) =
            (self.occupants, demands.taken(), RegSet::EMPTY, RegSet::EMPTY);
        for (at, operand) in uses() {
            let now = ending(at).map_or(RegSet::EMPTY, |interval| only(self.now(interval)));
            let Some(reg) = operand.fixed() else {
                brief |= now;
                continue;
            };
            let from = self.source(plan.bindings[at].expand(), operand.value);
            self.state.moves.push(Move { to: reg.into(), from, bank: operand.bank });
            passed |= now;
            if from == reg.into() && !demands.destroyed.contains(reg) {
                taken = taken - only(reg);
            }
        }
        // What ends in a fixed register is read from there by the other operands too.
        for (at, operand) in uses().filter(|_| !(passed & brief).is_empty()) {
            if let (Some(interval), Some(reg)) = (ending(at), operand.fixed()) {
                self.state.seats[interval].now = reg;
            }
        }
        (self.busy, brief) = (self.busy - passed - brief, brief - passed);
        let leaving = self.place_tied_defs(node, self.busy & taken);
        for interval in leaving.iter().map(|reg| occupants[usize::from(reg.0)]) {
            let free = all - demands.taken() - self.busy;
            let spare = (free - brief) & self.supply.banks[plan.intervals[interval].bank];
            let to =
                self.choose(interval, Point::write(node), if spare.is_empty() { free } else { spare }, RegSet::EMPTY)?;
            self.relocate(interval, to);
        }
        // The other uses that end here may be in registers that the node destroys.
        let in_the_way = brief & (self.busy | demands.fixed_uses);
        self.busy |= brief - in_the_way;
        for interval in in_the_way.iter().map(|reg| occupants[usize::from(reg.0)]) {
            let to = self.choose(interval, Point::read(node), all - demands.fixed_uses - self.busy, RegSet::EMPTY)?;
            self.relocate(interval, to);
        }
        self.out.copy_at_once(&mut self.state.moves, self.paid - self.busy);
        Ok(())
    }

    /// Vacates `leaving`, and moves each tied def of a statepoint into the register that regalloc2 gave it. Gives the
    /// registers whose occupants still need others.
    #[inline]
    fn place_tied_defs(&mut self, node: Node, mut leaving: RegSet) -> RegSet {
        let count = self.tied_defs.iter().take_while(|tied| tied.statepoint == node).count();
        let tied_defs;
        (tied_defs, self.tied_defs) = self.tied_defs.split_at(count);
        for tied in tied_defs.iter().filter(|tied| self.now(tied.interval) != tied.register) {
            leaving |= self.busy & only(tied.register).with(self.now(tied.interval));
        }
        self.busy = self.busy - leaving;
        for tied in tied_defs {
            if self.now(tied.interval) != tied.register {
                leaving = leaving - only(self.now(tied.interval));
                self.relocate(tied.interval, tied.register);
            }
        }
        leaving
    }

    fn relocate(&mut self, interval: Interval, to: PReg) {
        self.state.moves.push(Move {
            to: to.into(),
            from: self.now(interval).into(),
            bank: self.plan.intervals[interval].bank,
        });
        self.occupy(interval, to);
    }

    /// Lists the homes of the roots that are in registers, where those may be read later.
    fn show_homes(&mut self, demands: &Demands) {
        for at in self.program.roots(demands).iter() {
            if let Some(data) = self.interval_of(demands.node, at).map(|interval| self.plan.intervals[interval])
                && (data.is_clean || self.plan.stores_on(Occasion::Def, data.value))
            {
                self.out.root_is_also_in(at, self.slot(data.value));
            }
        }
    }

    /// Stores the defs that are stored at once, drops those that have ended, and moves the rest where they belong.
    #[inline]
    fn settle_defs(&mut self, data: &NodeData) {
        let defs = || data.defs.within(&self.plan.bindings).iter().filter_map(|binding| binding.expand());
        let mut is_astray = false;
        for interval in defs() {
            let IntervalData { value, start, end, .. } = self.plan.intervals[interval];
            if self.plan.stores_on(Occasion::Def, value) {
                self.store(interval);
            }
            let Seat { now, assigned, .. } = self.state.seats[interval];
            if end == start {
                self.busy = self.busy - only(now);
            }
            is_astray |= assigned.is_some_and(|assigned| assigned != now);
        }
        // One move may free the register for another.
        while std::mem::take(&mut is_astray) {
            for interval in defs().filter(|&it| self.plan.intervals[it].end > self.plan.intervals[it].start) {
                let Seat { now, assigned, .. } = self.state.seats[interval];
                if let Some(reg) = assigned.filter(|&reg| !self.busy.contains(reg)) {
                    self.out.copy(Move { to: reg.into(), from: now.into(), bank: self.plan.intervals[interval].bank });
                    self.busy = self.busy - only(now);
                    self.occupy(interval, reg);
                    is_astray = data.defs.len() > 1;
                }
            }
        }
    }

    fn edge(&mut self, edge: Edge) -> Result<()> {
        let (program, plan, data) = (self.program, self.plan, self.program.edges[edge]);
        if plan.blocks[data.to].head != data.to {
            return Ok(());
        }
        if !std::mem::replace(&mut self.state.is_seated[data.to], true) {
            self.seat_entering(edge, data.to)?;
        }
        self.out.begin_edge();
        let defs = program.nodes[program.blocks[data.from].nodes.last()].defs;
        for interval in defs.within(&plan.bindings).iter().filter_map(|binding| binding.expand()) {
            if plan.stores_on(Occasion::Def, plan.intervals[interval].value) {
                self.store(interval);
            }
        }
        for store in plan.stores_along(edge) {
            let (from, bank) = (self.source(store.source.expand(), store.from), program.values[store.to].bank);
            self.state.moves.push(Move { to: self.slot(store.to), from, bank });
        }
        let mut kept = RegSet::EMPTY;
        for (interval, source) in plan.fed_by(edge, data.to) {
            let (to, IntervalData { value, bank, .. }) =
                (self.state.seats[interval].at_entry, plan.intervals[interval]);
            kept = kept.with(to);
            if source.is_none_or(|source| self.now(source) != to) {
                self.state.moves.push(Move {
                    to: to.into(),
                    from: self.source(source, program.before(&data, value)),
                    bank,
                });
            }
        }
        self.out.copy_at_once(&mut self.state.moves, self.paid - kept);
        self.out.end_edge(edge);
        Ok(())
    }

    /// Chooses the registers at the start of `block`. What regalloc2 did not assign stays where `edge` has it, if it can.
    fn seat_entering(&mut self, edge: Edge, block: Block) -> Result<()> {
        let (mut free, mut unseated) = (self.supply.all(), arrayvec::ArrayVec::<_, 64>::new());
        for (interval, source) in self.plan.fed_by(edge, block) {
            let seat = &mut self.state.seats[interval];
            match seat.assigned.filter(|&reg| free.contains(reg)) {
                Some(reg) => (seat.at_entry, free) = (reg, free - only(reg)),
                None => unseated.push((interval, source)),
            }
        }
        unseated.retain(|&mut (interval, source)| {
            let Some(reg) = source.map(|source| self.now(source)).filter(|&reg| free.contains(reg)) else {
                return true;
            };
            (self.state.seats[interval].at_entry, free) = (reg, free - only(reg));
            false
        });
        for (interval, _) in unseated {
            let reg = self.choose(interval, self.plan.intervals[interval].start, free, RegSet::EMPTY)?;
            (self.state.seats[interval].at_entry, free) = (reg, free - only(reg));
        }
        Ok(())
    }
}
