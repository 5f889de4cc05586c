//! Chooses a register for an interval by looking ahead at what will be claimed.

use cranelift_entity::EntityRef;
use tiedown_mir::{PReg, RegSet, Result, refill};

use super::{Local, Seat, Walker};
use crate::assign::global::Global;
use crate::assign::ranges::Ranges;
use crate::input::Program;
use crate::registers::only;
use crate::spill::{Interval, IntervalData, Plan, Point};

/// How many claims a choice looks at, which keeps the walk linear.
const MOST_FORESEEN: usize = 256;

/// The place in [`Local::claims`] of what starts at `point`.
#[inline]
fn claim_at(point: Point) -> usize {
    2 * point.node().index() + usize::from(point >= Point::read(point.node()))
}

impl Local {
    /// Makes the seats and the claims, and gives the registers that regalloc2 used.
    pub(super) fn look_ahead(&mut self, program: &Program, plan: &Plan, ranges: &Ranges, global: &Global) -> RegSet {
        refill(&mut self.claims, 2 * program.nodes.len(), RegSet::EMPTY);
        for demands in program.demands.values() {
            self.claims[claim_at(Point::write(demands.node))] = demands.taken();
        }
        self.seats.fill_with(plan.intervals.len(), |interval| {
            let (IntervalData { hint, end, .. }, segment) =
                (plan.intervals[interval], ranges.segment_of[interval].expand());
            let (assigned, horizon) = segment.map_or((None, end), |it| (global.registers[it], ranges.segments[it].end));
            Seat { assigned, hint, at_entry: PReg(0), twin_at_entry: None, now: PReg(0), horizon }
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
    /// A register among `free` for `interval` from `point` on: that of regalloc2, or one that is hinted, or else one that
    /// stays free the longest, which is best among `liked`.
    #[inline]
    pub(super) fn choose(&mut self, interval: Interval, point: Point, free: RegSet, liked: RegSet) -> Result<PReg> {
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
        for &claim in
            claims(after - usize::from(point < Point::read(point.node())), seat.horizon).iter().take(MOST_FORESEEN)
        {
            if best.is_subset(claim) {
                break;
            }
            best = best - claim;
        }
        let scratch = best - self.supply.preserved;
        let liked = if point < Point::reload(point.node()) { best & liked } else { scratch & liked };
        let reg = [liked, scratch - self.twins, scratch, best].into_iter().find_map(|regs| regs.iter().next());
        let reg = reg.ok_or_else(|| self.out.too_few_registers(point.node()))?;
        self.paid = self.paid.with(reg);
        Ok(reg)
    }
}
