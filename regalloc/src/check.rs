//! Proves that allocated code reads each value from a place that holds it, and never reads a stale reference.
//!
//! regalloc2's checker sees neither spilling nor staleness: to it a reference is the same value before and after a
//! statepoint. This check shares nothing with spilling or with the search for roots. It runs forwards over the trace,
//! knows which values each place must hold on every path, and reads the roots from the finished calls.

use std::collections::BTreeSet;

use tiedown_mir::{Error, Inst, MachineFunction, Operand, Result, Role};

use crate::program::Program;
use crate::trace::{Event, Place, Trace};

/// Each place with each value that it holds, in order.
type State = Vec<(Place, u32)>;

struct Checker<'a> {
    f: &'a MachineFunction,
    program: &'a Program,
    trace: &'a Trace,
    state: State,
}

pub fn check(f: &MachineFunction, program: &Program, trace: &Trace) -> Result<()> {
    let mut checker = Checker { f, program, trace, state: State::new() };
    let mut entries: Vec<Option<State>> = vec![None; program.regions.len()];
    let mut work = BTreeSet::from([0]);
    // What a place holds only ever shrinks, so a fault that is found early is a fault in the end.
    while let Some(region) = work.pop_first() {
        checker.state = entries[region].clone().unwrap_or_default();
        trace.of(region).iter().try_for_each(|&event| checker.apply(event))?;
        checker.give(region);
        for succ in program.succs_of(region) {
            let known = entries[succ.index()].as_ref().map(Vec::len);
            let entry = entries[succ.index()].get_or_insert_with(|| checker.state.clone());
            entry.retain(|fact| checker.state.binary_search(fact).is_ok());
            if known != Some(entry.len()) {
                work.insert(succ.index());
            }
        }
    }
    Ok(())
}

impl Checker<'_> {
    fn held_in(&self, place: Place) -> std::ops::Range<usize> {
        self.state.partition_point(|fact| fact.0 < place)..self.state.partition_point(|fact| fact.0 <= place)
    }

    fn set(&mut self, place: Place, values: impl IntoIterator<Item = u32>) {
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
                let what = if self.program.values[value as usize].is_ref {
                    "a stale or wrong reference"
                } else {
                    "a wrong value"
                };
                return Err(self.fault(format!("reads {what} from"), place, inst));
            }
            Event::Read(..) => {}
            Event::Clobber(regs) => regs
                .iter()
                .filter_map(|reg| self.trace.place(Operand::Phys(reg, Role::empty())))
                .for_each(|place| self.set(place, [])),
            Event::Statepoint(_, call) => self.relocate(call)?,
        }
        Ok(())
    }

    /// Every reported place must hold a reference, and every other copy of one goes stale.
    fn relocate(&mut self, call: Inst) -> Result<()> {
        let gc = self.f.call_parts(call).map_or(&[][..], |call| call.gc);
        let reported: BTreeSet<_> =
            gc.iter().filter(|root| root.is_tied()).filter_map(|&root| self.trace.place(root)).collect();
        let is_ref = |value: u32| self.program.values[value as usize].is_ref;
        self.state.retain(|(place, value)| !is_ref(*value) || reported.contains(place));
        let is_sound = |place: &Place| self.state[self.held_in(*place)].iter().any(|fact| is_ref(fact.1));
        match gc.iter().filter_map(|&root| self.trace.place(root)).find(|place| !is_sound(place)) {
            Some(place) => Err(self.fault("shows the collector no reference in".to_owned(), place, call)),
            None => Ok(()),
        }
    }

    /// Whatever holds a value that the region gives to a phi now holds the phi, and nothing holds its old value.
    fn give(&mut self, region: usize) {
        let mut given: Vec<_> = self.program.given_by(region).map(|(param, arg)| (arg as u32, param as u32)).collect();
        given.sort_unstable();
        let params: BTreeSet<_> = given.iter().map(|&(_, param)| param).collect();
        let takers = |value: u32| {
            given[given.partition_point(|gift| gift.0 < value)..].iter().take_while(move |gift| gift.0 == value)
        };
        let renamed: Vec<_> =
            self.state.iter().flat_map(|&(place, value)| takers(value).map(move |gift| (place, gift.1))).collect();
        self.state.retain(|(_, value)| !params.contains(value));
        self.state.extend(renamed);
        self.state.sort_unstable();
    }

    fn fault(&self, what: String, place: Place, inst: Inst) -> Error {
        let place = match self.trace.operand(place, Role::empty()) {
            Operand::Slot(slot, _) => format!("the slot at {}", slot.offset),
            register => format!("register {}", register.preg().map_or(0, |preg| preg.0)),
        };
        Error::new(format!("the allocated code {what} {place}")).at(self.f, inst)
    }
}
