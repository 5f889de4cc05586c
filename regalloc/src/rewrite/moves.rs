//! Copies, one at a time and in parallel.

use tiedown_mir::entities::Table;
use tiedown_mir::{Bank, Operand, PReg, RegSet, Role};

use super::{Rewriter, name};
use crate::input::Value;
use crate::place::Place;
use crate::registers::{ByBank, only};

/// What a move reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Place(Place),
    /// A value that is rematerialised.
    Constant(Value),
}

impl From<PReg> for Source {
    #[inline]
    fn from(reg: PReg) -> Source {
        Source::Place(reg.into())
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Move {
    pub to: Place,
    pub from: Source,
    pub bank: Bank,
}

/// The part of one place in the parallel move at hand. All is blank between those.
#[derive(Clone, Copy, Default)]
struct Part {
    /// How many moves that read it are yet to be made.
    readers: u32,
    /// The move that writes it, until that is made.
    writer: Option<(Source, Bank)>,
}

#[derive(Default)]
pub struct Buffers {
    parts: Table<Place, Part>,
    /// Slots for a value that a cycle has in hand, and for a register that is borrowed.
    cycle_slots: ByBank<Option<Place>>,
    borrow_slots: ByBank<Option<Place>>,
}

impl Buffers {
    pub fn reset(&mut self) {
        (self.cycle_slots, self.borrow_slots) = Default::default();
    }
}

#[inline]
fn registers_in(place: Place) -> RegSet {
    place.as_reg().map_or(RegSet::EMPTY, only)
}

impl<'a> Rewriter<'a> {
    /// Makes a move that needs no other register.
    pub fn copy(&mut self, Move { to, from, .. }: Move) {
        if from == Source::Place(to) {
            return;
        }
        let constant = if let Source::Constant(value) = from { self.constant(value) } else { &Operand::None };
        if !matches!(constant, Operand::Undef(_)) {
            self.push_copy_with(|area, operands| {
                name(area, to, Role::DEF, &mut operands[0]);
                match from {
                    Source::Place(from) => name(area, from, Role::empty(), &mut operands[1]),
                    Source::Constant(_) => operands[1] = *constant,
                }
            });
        }
        self.trace.iter_mut().for_each(|trace| trace.copy(to, from));
    }

    #[inline]
    fn constant(&self, value: Value) -> &'a Operand {
        &self.program.constants[self.program.constant(value).expect("only a constant is rematerialised")]
    }

    /// Makes and drains `moves`, all of which read before any writes. Those of `spare` that they do not touch are dead.
    /// Gives the registers that were written.
    #[inline]
    pub fn copy_at_once(&mut self, moves: &mut Vec<Move>, spare: RegSet) -> RegSet {
        let written = if moves.is_empty() { RegSet::EMPTY } else { self.sequence(moves, spare) };
        moves.clear();
        written
    }

    fn sequence(&mut self, moves: &[Move], mut spare: RegSet) -> RegSet {
        self.state.moves.parts.grow(self.area.places(), Part::default());
        let (parts, mut read, mut has_stores) = (&mut self.state.moves.parts, RegSet::EMPTY, false);
        for &Move { to, from, bank } in moves {
            debug_assert!(parts[to].writer.is_none(), "a parallel move writes each place once");
            if from == Source::Place(to) {
                spare = spare - registers_in(to);
                continue;
            }
            parts[to].writer = Some((from, bank));
            (spare, has_stores) = (spare | registers_in(to), has_stores | to.as_reg().is_none());
            if let Source::Place(from) = from {
                parts[from].readers += 1;
                read |= registers_in(from);
            }
        }
        let mut sequencer = Sequencer { out: self, spare, read, written: RegSet::EMPTY };
        // Stores go first, while the most registers are idle.
        moves.iter().filter(|it| has_stores && it.to.as_reg().is_none()).for_each(|it| sequencer.unwind(it.to));
        moves.iter().for_each(|it| sequencer.unwind(it.to));
        moves.iter().for_each(|it| sequencer.break_cycle(it.to));
        sequencer.written
    }
}

/// One parallel move under way.
struct Sequencer<'a, 'f> {
    out: &'a mut Rewriter<'f>,
    /// The registers that do not hold their final values, and those that are yet to be read.
    spare: RegSet,
    read: RegSet,
    written: RegSet,
}

impl Sequencer<'_, '_> {
    #[inline]
    fn part(&mut self, place: Place) -> &mut Part {
        &mut self.out.state.moves.parts[place]
    }

    /// Writes `to` if nothing is yet to read it, and then likewise the place that it was read from.
    #[inline]
    fn unwind(&mut self, mut to: Place) {
        while self.part(to).readers == 0
            && let Some((from, bank)) = self.part(to).writer.take()
        {
            self.make(Move { to, from, bank });
            let Source::Place(from) = from else { return };
            self.finish_reading(from);
            to = from;
        }
    }

    #[inline]
    fn finish_reading(&mut self, place: Place) {
        self.part(place).readers -= 1;
        if self.part(place).readers == 0 {
            self.read = self.read - registers_in(place);
        }
    }

    /// If `to` is yet to be written it is on a cycle. Its new value then waits aside while the rest unwinds.
    #[inline]
    fn break_cycle(&mut self, to: Place) {
        let Some((from @ Source::Place(last), bank)) = self.part(to).writer.take() else { return };
        let Rewriter { state, area, .. } = self.out;
        let aside = match ((self.spare - self.read) & self.out.supply.banks[bank]).iter().next() {
            Some(reg) => reg.into(),
            None => *state.moves.cycle_slots[bank].get_or_insert_with(|| area.new_slot_for(bank)),
        };
        self.make(Move { to: aside, from, bank });
        self.finish_reading(last);
        self.unwind(last);
        self.make(Move { to, from: Source::Place(aside), bank });
        self.spare |= registers_in(aside);
    }

    #[inline]
    fn make(&mut self, it: Move) {
        let is_direct = it.to.as_reg().is_some()
            || match it.from {
                Source::Place(from) => from.as_reg().is_some(),
                Source::Constant(value) => match *self.out.constant(value) {
                    Operand::Const(ty, bits) => !ty.is_float() && !ty.is_vector() && i32::try_from(bits).is_ok(),
                    constant => matches!(constant, Operand::Undef(_)),
                },
            };
        if is_direct {
            self.out.copy(it)
        } else {
            self.make_through_register(it)
        }
        (self.spare, self.written) = (self.spare - registers_in(it.to), self.written | registers_in(it.to));
    }

    fn make_through_register(&mut self, Move { to, from, bank }: Move) {
        let Rewriter { state, area, supply, .. } = self.out;
        let idle = (self.spare - self.read) & supply.banks[bank];
        let choices = [idle - supply.preserved, idle, supply.banks[bank] - supply.preserved, supply.banks[bank]];
        let reg = choices.into_iter().find_map(|regs| regs.iter().next()).expect("a bank with values has registers");
        let saved =
            idle.is_empty().then(|| *state.moves.borrow_slots[bank].get_or_insert_with(|| area.new_slot_for(bank)));
        saved.into_iter().for_each(|slot| self.out.copy(Move { to: slot, from: reg.into(), bank }));
        self.written = self.written.with(reg);
        self.out.copy(Move { to: reg.into(), from, bank });
        self.out.copy(Move { to, from: reg.into(), bank });
        saved.into_iter().for_each(|slot| self.out.copy(Move { to: reg.into(), from: Source::Place(slot), bank }));
    }
}
