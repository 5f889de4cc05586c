//! Proves that allocated code reads each value from a place that holds it, and never reads a stale reference.
//!
//! regalloc2's checker sees only its own problem, and not spilling, control flow or staleness. This check shares nothing
//! with the other phases but the program. It runs forwards over the trace, knows which values each place must hold on
//! every path, and reads the roots from the finished calls.

mod trace;

use std::collections::BTreeSet;

use tiedown_mir::entities::Table;
use tiedown_mir::{Error, FastSet, Inst, MachineFunction, Operand, Result, SharedSort};

use self::trace::Event;
pub use self::trace::Trace;
use crate::input::{Block, Edge, Program, Value};
use crate::place::Place;

/// Each place with each value that it holds, in order.
type State = Vec<(Place, Value)>;

struct Checker<'a> {
    f: &'a MachineFunction,
    program: &'a Program,
    state: State,
}

pub fn check(f: &MachineFunction, program: &Program, trace: &Trace) -> Result<()> {
    let mut checker = Checker { f, program, state: State::new() };
    let mut entries = Table::<Block, Option<State>>::default();
    entries.reset(program.blocks.len(), None);
    // Collecting into a tree would compile a sort of its own.
    let mut work = BTreeSet::new();
    work.extend(program.blocks.keys().next());
    // What a place holds only ever shrinks, so a fault that is found early is a fault in the end.
    while let Some(block) = work.pop_first() {
        checker.state = entries[block].clone().unwrap_or_default();
        trace.events[trace.blocks[block]].iter().try_for_each(|&event| checker.apply(event))?;
        let exit = checker.state.clone();
        for edge in program.blocks[block].succs.iter() {
            checker.state.clone_from(&exit);
            trace.events[trace.edges[edge]].iter().try_for_each(|&event| checker.apply(event))?;
            checker.give(edge);
            let to = program.edges[edge].to;
            let known = entries[to].as_ref().map(Vec::len);
            let entry = entries[to].get_or_insert_with(|| checker.state.clone());
            entry.retain(|fact| checker.state.binary_search(fact).is_ok());
            if known != Some(entry.len()) {
                work.insert(to);
            }
        }
    }
    Ok(())
}

impl Checker<'_> {
    fn held_in(&self, place: Place) -> std::ops::Range<usize> {
        self.state.partition_point(|fact| fact.0 < place)..self.state.partition_point(|fact| fact.0 <= place)
    }

    fn set(&mut self, place: Place, values: impl IntoIterator<Item = Value>) {
        let old = self.held_in(place);
        self.state.splice(old, values.into_iter().map(|value| (place, value)));
    }

    fn apply(&mut self, event: Event) -> Result<()> {
        match event {
            Event::Move { to, from } => {
                let values: Vec<_> = self.state[self.held_in(from)].iter().map(|fact| fact.1).collect();
                self.set(to, values);
            }
            Event::Write(place, value) => self.set(place, [value]),
            Event::Read(place, value, inst) if self.state.binary_search(&(place, value)).is_err() => {
                let what =
                    if self.program.values[value].is_ref { "a stale or wrong reference" } else { "a wrong value" };
                return Err(self.fault(format!("reads {what} from"), place, inst));
            }
            Event::Read(..) => {}
            Event::Clobber(regs) => regs.iter().for_each(|reg| self.set(reg.into(), [])),
            Event::Statepoint(call) => self.relocate(call)?,
        }
        Ok(())
    }

    /// Every reported place must hold a reference, and every other copy of one goes stale.
    fn relocate(&mut self, call: Inst) -> Result<()> {
        let gc = self.f.call_parts(call).map_or(&[][..], |call| call.gc);
        let reported: FastSet<_> =
            gc.iter().filter(|root| root.is_tied()).filter_map(|&root| self.place(root)).collect();
        let is_ref = |value: Value| self.program.values[value].is_ref;
        self.state.retain(|(place, value)| !is_ref(*value) || reported.contains(place));
        let is_sound = |place: &Place| self.state[self.held_in(*place)].iter().any(|fact| is_ref(fact.1));
        match gc.iter().filter_map(|&root| self.place(root)).find(|place| !is_sound(place)) {
            Some(place) => Err(self.fault("shows the collector no reference in".to_owned(), place, call)),
            None => Ok(()),
        }
    }

    /// Whatever holds a value that the edge gives to a phi now holds the phi, and nothing holds its old value.
    fn give(&mut self, edge: Edge) {
        let mut given: Vec<_> = self.program.given(edge).map(|(phi, arg)| (arg, phi)).collect();
        given.order();
        let phis: FastSet<_> = given.iter().map(|&(_, phi)| phi).collect();
        let takers = |value: Value| {
            given[given.partition_point(|gift| gift.0 < value)..].iter().take_while(move |gift| gift.0 == value)
        };
        let renamed: Vec<_> =
            self.state.iter().flat_map(|&(place, value)| takers(value).map(move |gift| (place, gift.1))).collect();
        self.state.retain(|(_, value)| !phis.contains(value));
        self.state.extend(renamed);
        self.state.sort_unstable();
    }

    fn place(&self, operand: Operand) -> Option<Place> {
        match operand {
            Operand::Slot(slot, _) => Some(Place::slot(slot.offset / self.f.word.bytes(self.f.word))),
            _ => operand.preg().map(Place::from),
        }
    }

    fn fault(&self, what: String, place: Place, inst: Inst) -> Error {
        let place = match place.as_slot() {
            Some(word) => format!("the slot at {}", word * self.f.word.bytes(self.f.word)),
            None => format!("register {}", place.as_u32()),
        };
        Error::internal(format!("the allocated code {what} {place}")).at(self.f, inst)
    }
}
