//! Gives each statepoint every place that holds a reference during it.
//!
//! A value may be in several places at once and be read from any of them later, so the place of an operand is not
//! enough. This follows the trace backwards from each read of a reference, through the moves, to its def. What crosses
//! a statepoint on the way is a root, and no dead copy is reported.

use tiedown_mir::collections::SparseSet;
use tiedown_mir::entities::Table;
use tiedown_mir::{Error, Inst, MachineFunction, Opcode, Operand, Result, Role, Section, Type, refill};

use crate::program::{NONE, Program, span};
use crate::trace::{Event, Place, Trace};

/// In place of a base that turned out to be a constant, so that the pointer does not move.
const NULL_BASE: u32 = NONE - 1;

/// The buffers of the search.
#[derive(Default)]
pub struct Roots {
    /// For each region, the places that are read later as references, with the value in each, in place order.
    live_in: Vec<Vec<(Place, u32)>>,
    live: SparseSet<Place>,
    holds: Table<Place, u32>,
    sorted: Vec<(Place, u32)>,
    outdated: Vec<bool>,
    /// By value: what a phi's value is called before the edge, or a derived pointer's base.
    related: Vec<u32>,
    place_of: Vec<Option<Place>>,
    operands: Vec<Operand>,
}

impl Roots {
    /// Gives the statepoints of `f` a tied def and use for each of their roots.
    pub fn attach(&mut self, f: &mut MachineFunction, program: &Program, trace: &Trace) -> Result<()> {
        let regions = program.regions.len();
        self.live_in.iter_mut().for_each(Vec::clear);
        self.live_in.resize(regions.max(self.live_in.len()), Vec::new());
        self.holds.reset(trace.places(), NONE);
        refill(&mut self.related, program.values.len(), NONE);
        refill(&mut self.place_of, program.values.len(), None);
        // Only a back edge makes more than one sweep necessary.
        let has_cycles = (0..regions).any(|region| program.succs_of(region).iter().any(|succ| succ.index() <= region));
        refill(&mut self.outdated, regions, has_cycles);
        while self.outdated.contains(&true) {
            for region in (0..regions).rev() {
                if std::mem::take(&mut self.outdated[region]) {
                    self.follow(None, program, trace, region)?;
                }
            }
        }
        (0..regions).rev().try_for_each(|region| self.follow(Some(f), program, trace, region))
    }

    fn follow(
        &mut self,
        mut f: Option<&mut MachineFunction>,
        program: &Program,
        trace: &Trace,
        region: usize,
    ) -> Result<()> {
        self.live.reset(trace.places());
        program.given_by(region).for_each(|(param, arg)| self.related[param] = arg as u32);
        for &(place, value) in program.succs_of(region).iter().flat_map(|succ| &self.live_in[succ.index()]) {
            self.live.insert(place);
            self.holds[place] = Some(self.related[value as usize]).filter(|&arg| arg != NONE).unwrap_or(value);
        }
        program.given_by(region).for_each(|(param, _)| self.related[param] = NONE);
        for event in trace.of(region).iter().rev() {
            match *event {
                Event::Move { to, from } if self.live.remove(to) => {
                    self.live.insert(from);
                    self.holds[from] = self.holds[to];
                }
                Event::Write(place, _) => _ = self.live.remove(place),
                Event::Read(place, value, _) if program.values[value as usize].is_ref => {
                    self.live.insert(place);
                    self.holds[place] = value;
                }
                Event::Statepoint(index, call) => {
                    if let Some(f) = &mut f {
                        self.record(f, program, trace, index as usize, call)?;
                    }
                }
                Event::Move { .. } | Event::Read(..) | Event::Clobber(_) => {}
            }
        }
        self.sort_live();
        if self.sorted != self.live_in[region] {
            self.live_in[region].clone_from(&self.sorted);
            program.preds_of(region).iter().for_each(|pred| self.outdated[pred.index()] = true);
        }
        Ok(())
    }

    fn sort_live(&mut self) {
        self.sorted.clear();
        // With many places live, a scan of all of them is quicker than a sort.
        let places = self.holds.values().len();
        if self.live.as_slice().len() * 8 > places {
            let live = (0..places as u32).map(Place::from_u32).filter(|&place| self.live.contains(place));
            self.sorted.extend(live.map(|place| (place, self.holds[place])));
        } else {
            self.sorted.extend(self.live.as_slice().iter().map(|&place| (place, self.holds[place])));
            self.sorted.sort_unstable();
        }
    }

    fn record(
        &mut self,
        f: &mut MachineFunction,
        program: &Program,
        trace: &Trace,
        statepoint: usize,
        call: Inst,
    ) -> Result<()> {
        self.sort_live();
        if self.sorted.is_empty() {
            return Ok(());
        }
        let derived = &program.derived[span(&program.statepoints[statepoint].derived)];
        derived.iter().for_each(|&(pointer, base)| self.related[pointer as usize] = base.unwrap_or(NULL_BASE));
        let bases = if derived.is_empty() { &[] } else { self.sorted.as_slice() };
        bases.iter().for_each(|&(place, value)| self.place_of[value as usize] = Some(place));

        let (uses, operands) = (f.uses(call), &mut self.operands);
        let (uses, edges) = uses.split_at(uses.len() - if f.opcode(call) == Opcode::INVOKE { 2 } else { 0 });
        f.defs(call).clone_into(operands);
        operands.extend(self.sorted.iter().map(|&(place, _)| trace.operand(place, Role::DEF | Role::TIED)));
        operands.extend_from_slice(uses);
        if !uses.contains(&Operand::Section(Section::Gc)) {
            operands.push(Operand::Section(Section::Gc));
        }
        for &(place, value) in &self.sorted {
            operands.push(trace.operand(place, Role::TIED));
            match self.related[value as usize] {
                NONE => {}
                NULL_BASE => operands.push(Operand::Const(Type::REF, 0)),
                base => {
                    let place = self.place_of[base as usize]
                        .ok_or_else(|| Error::new("a derived pointer's base is not live").at(f, call))?;
                    operands.push(trace.operand(place, Role::empty()));
                }
            }
        }
        operands.extend_from_slice(edges);
        f.replace(call, f.opcode(call), operands);

        bases.iter().for_each(|&(_, value)| self.place_of[value as usize] = None);
        derived.iter().for_each(|&(pointer, _)| self.related[pointer as usize] = NONE);
        Ok(())
    }
}
