//! The moves before a node that demands particular registers, and the roots of a statepoint.

use tiedown_mir::{PReg, RegSet, Result};

use super::Walker;
use crate::input::{Demands, Node, NodeData, Operand, Role};
use crate::registers::only;
use crate::rewrite::Move;
use crate::spill::{Interval, Occasion, Point};

impl Walker<'_, '_> {
    /// Moves all else out of the registers that a node takes, and its fixed uses and tied defs into theirs.
    pub(super) fn meet(&mut self, data: &NodeData, demands: &Demands) -> Result<()> {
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
            let interval = plan.bindings[at].expand();
            let is_there = self.twins.contains(reg) && interval == Some(occupants[usize::from(reg.0)]);
            let from = if is_there { reg.into() } else { self.source(interval, operand.value) };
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
        let written = self.out.copy_at_once(&mut self.state.moves, self.paid - self.busy);
        // A collector would not know of the twin of a reference.
        self.twins = if demands.is_statepoint { RegSet::EMPTY } else { self.twins - written - demands.destroyed };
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
    pub(super) fn show_homes(&mut self, demands: &Demands) {
        for at in self.program.roots(demands).iter() {
            let holder = self.holder(demands.node, self.program.operands[at], self.plan.bindings[at]);
            if let Some(data) = holder.map(|interval| self.plan.intervals[interval])
                && (data.is_clean || self.plan.stores_on(Occasion::Def, data.value))
            {
                self.out.root_is_also_in(at, self.slot(data.value));
            }
        }
    }
}
