//! Walks forwards, puts each live range in the register that regalloc2 gave it, and fits the local intervals into the
//! gaps. So too the ranges that are not global, and the few for which regalloc2 found no one register. These move when
//! their gap ends.
//!
//! Spilling has left enough registers at every point, so whatever is in the way can be moved to another. All moves are
//! made here: into fixed registers, before tied defs, and on edges.

mod choose;
mod demands;
mod edges;

use cranelift_entity::EntityRef;
use cranelift_entity::packed_option::PackedOption;
use tiedown_mir::entities::Table;
use tiedown_mir::{Bank, PReg, RegSet, Result};

use super::global::{Global, TiedDef};
use super::ranges::Ranges;
use crate::input::{Block, Constraint, Demands, Node, NodeData, OperandData, Program, Role, Value};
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
    /// Where the block's only edge leaves a copy of it.
    twin_at_entry: Option<PReg>,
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
    /// The free registers that still hold a copy of their last occupants, which may be wanted there again.
    twins: RegSet,
    occupants: [Interval; 64],
    /// The registers that cost nothing more to use: those that need no saving, and those that are saved anyway.
    paid: RegSet,
}

impl Local {
    pub fn assign(
        &mut self,
        program: &Program,
        plan: &Plan,
        ranges: &Ranges,
        global: &Global,
        supply: Supply,
        out: &mut Rewriter<'_>,
    ) -> Result<()> {
        let paid = self.look_ahead(program, plan, ranges, global) | (supply.all() - supply.preserved);
        self.is_seated.reset(program.blocks.len(), false);
        let (stores, tied_defs, next) = (&plan.stores[..], &global.tied_defs[..], Interval::new(0));
        let (busy, occupants) = (RegSet::EMPTY, [next; 64]);
        let mut walker = Walker {
            program,
            plan,
            supply,
            state: self,
            out,
            stores,
            tied_defs,
            next,
            busy,
            twins: busy,
            occupants,
            paid,
        };
        program.blocks.keys().try_for_each(|block| walker.block(block))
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
        self.twins = if plan.blocks[block].head == block { RegSet::EMPTY } else { self.twins };
        self.next = entering.at(entering.len());
        for (interval, _) in plan.intervals.each(entering).filter(|(_, data)| data.is_needed()) {
            let Seat { at_entry, twin_at_entry, .. } = self.state.seats[interval];
            self.occupy(interval, at_entry);
            if let Some(twin) = twin_at_entry {
                (self.twins, self.occupants[usize::from(twin.0)]) = (self.twins.with(twin), interval);
            }
        }
        self.out.begin_block(block);
        let last = data.nodes.last();
        for (node, data) in program.nodes.each(data.nodes) {
            self.spill_and_reload(node)?;
            self.node(node, data)?;
            if node != last && !data.defs.is_empty() {
                self.settle_defs(data);
            }
        }
        for (edge, data) in program.edges.each(data.succs) {
            if plan.blocks[data.to].head == data.to {
                self.edge(edge)?;
            }
        }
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
        (self.busy, self.twins) = (self.busy.with(reg), self.twins - only(reg));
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
    fn holder(&self, node: Node, operand: OperandData, binding: PackedOption<Interval>) -> Option<Interval> {
        binding.expand().filter(|&it| !operand.is(Role::SHOWN) || self.plan.intervals[it].end >= Point::write(node))
    }

    #[inline]
    fn node(&mut self, node: Node, data: &NodeData) -> Result<()> {
        let (program, plan, demands) = (self.program, self.plan, self.program.demands_of(data));
        if let Some(demands) = demands {
            self.meet(data, demands)?;
        }
        let (all, defs) = (data.operands(), data.defs.len());
        let (operands, bindings) = (&program.operands[all], all.within(&plan.bindings));
        if self.state.places.len() < operands.len() {
            self.state.places.resize(operands.len(), Place::slot(0));
        }
        let (mut read, mut ending, mut ending_late) = (RegSet::EMPTY, RegSet::EMPTY, RegSet::EMPTY);
        for index in defs..operands.len() {
            let operand = operands[index];
            let held = self
                .holder(node, operand, bindings[index])
                .map(|interval| (self.now(interval), plan.intervals[interval]));
            if let Some((reg, IntervalData { end, .. })) = held {
                if end == Point::write(node) {
                    ending_late = ending_late.with(reg);
                } else if end == Point::read(node) && operand.fixed().is_none() {
                    ending = ending.with(reg);
                }
            }
            let reg = operand.fixed().or(held.map(|(reg, _)| reg));
            read |= reg.map_or(RegSet::EMPTY, only);
            self.state.places[index] = reg.map_or_else(|| self.slot(operand.value), Place::from);
        }
        self.busy = self.busy - ending;
        let free = self.supply.all() - demands.map_or(RegSet::EMPTY, Demands::taken);
        for (index, def) in operands[..defs].iter().enumerate() {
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
        self.out.node(node, data.inst, &self.state.places[..operands.len()])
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
                    self.twins = self.twins.with(now);
                    is_astray = data.defs.len() > 1;
                }
            }
        }
    }
}
