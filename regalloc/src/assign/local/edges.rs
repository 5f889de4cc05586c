//! The moves on edges. The registers at the start of a block are settled by the first edge that reaches it.

use tiedown_mir::{RegSet, Result};

use super::Walker;
use crate::input::{Block, Edge};
use crate::registers::only;
use crate::rewrite::Move;
use crate::spill::{IntervalData, Occasion};

impl Walker<'_, '_> {
    /// Makes the moves on an edge to the head of a superblock.
    pub(super) fn edge(&mut self, edge: Edge) -> Result<()> {
        let (program, plan, data) = (self.program, self.plan, self.program.edges[edge]);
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
            let source = source.expand();
            kept = kept.with(to);
            if source.is_none_or(|source| self.now(source) != to) {
                self.state.moves.push(Move {
                    to: to.into(),
                    from: self.source(source, program.before(&data, value)),
                    bank,
                });
            }
        }
        let written = self.out.copy_at_once(&mut self.state.moves, self.paid - kept);
        if program.preds[data.to].len() == 1 && !(written | self.twins).is_empty() {
            self.hand_down_twins(edge, self.supply.all() - kept - written);
        }
        self.out.end_edge(edge);
        Ok(())
    }

    /// Notes the copies that an edge leaves in `untouched` registers of the intervals that it feeds.
    fn hand_down_twins(&mut self, edge: Edge, mut untouched: RegSet) {
        for (interval, source) in self.plan.fed_by(edge, self.program.edges[edge].to) {
            let Some(source) = source.expand() else { continue };
            let older = self.twins.iter().filter(|twin| self.occupants[usize::from(twin.0)] == source);
            let twin = older.chain([self.now(source)]).find(|&twin| untouched.contains(twin));
            (self.state.seats[interval].twin_at_entry, untouched) =
                (twin, untouched - twin.map_or(RegSet::EMPTY, only));
        }
    }

    /// Chooses the registers at the start of `block`. What regalloc2 did not assign stays where `edge` has it, if it can.
    fn seat_entering(&mut self, edge: Edge, block: Block) -> Result<()> {
        let (mut free, mut unseated) = (self.supply.all(), arrayvec::ArrayVec::<_, 64>::new());
        for (interval, source) in self.plan.fed_by(edge, block) {
            let seat = &mut self.state.seats[interval];
            match seat.assigned.filter(|&reg| free.contains(reg)) {
                Some(reg) => (seat.at_entry, free) = (reg, free - only(reg)),
                None => unseated.push((interval, source.expand())),
            }
        }
        if unseated.is_empty() {
            return Ok(());
        }
        // At a join the other edges must agree, so the register had better last.
        let is_join = self.program.preds[block].len() > 1;
        unseated.retain(|&mut (interval, source)| {
            let kept = source.map(|source| self.now(source)).filter(|&reg| free.contains(reg) && !is_join);
            if let Some(reg) = kept {
                (self.state.seats[interval].at_entry, free) = (reg, free - only(reg));
            }
            kept.is_none()
        });
        let mut others: RegSet = unseated.iter().filter_map(|it| it.1).map(|source| self.now(source)).collect();
        for &(interval, source) in &unseated {
            let liked = source.map_or(RegSet::EMPTY, |source| only(self.now(source)));
            others = others - liked;
            let spare = (free - others) & self.supply.banks[self.plan.intervals[interval].bank];
            let reg = self.choose(
                interval,
                self.plan.intervals[interval].start,
                if spare.is_empty() { free } else { spare },
                liked,
            )?;
            (self.state.seats[interval].at_entry, free) = (reg, free - only(reg));
        }
        Ok(())
    }
}
