//! Finds every place that holds a reference during each statepoint.
//!
//! regalloc2 may leave a value in several places at once and read any of them later, so the place of an operand is not
//! enough. This traces the allocated code backwards from each read of a reference, through the moves, to its def. What
//! crosses a statepoint on the way is a root, and no dead copy is reported.

use regalloc2::{Allocation, Block, Edit, Function, OperandKind, OperandPos, Output, ProgPoint, VReg};
use tiedown_mir::collections::SparseSet;
use tiedown_mir::{Error, Result, refill};

use crate::problem::{Problem, span};

const REGISTERS: u32 = regalloc2::PReg::NUM_INDEX as u32;

/// A dense number for a register or a spill slot.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place(u32);
cranelift_entity::entity_impl!(Place);

impl Place {
    pub fn of(allocation: Allocation) -> Place {
        Place(allocation.index() as u32 + if allocation.is_stack() { REGISTERS } else { 0 })
    }

    pub fn count(output: &Output) -> usize {
        REGISTERS as usize + output.num_spillslots
    }

    fn allocation(self) -> Allocation {
        match self.0.checked_sub(REGISTERS) {
            Some(slot) => Allocation::stack(regalloc2::SpillSlot::new(slot as usize)),
            None => Allocation::reg(regalloc2::PReg::from_index(self.0 as usize)),
        }
    }
}

/// The object that a root moves with.
#[derive(Clone, Copy)]
pub enum Base {
    Itself,
    In(Allocation),
    /// The base turned out to be a constant, so the root does not move.
    Null,
}

/// A place that holds a reference.
#[derive(Clone, Copy)]
pub struct Root {
    pub place: Allocation,
    pub base: Base,
}

/// The roots of every statepoint of a solved problem.
#[derive(Default)]
pub struct Roots {
    /// By statepoint.
    ranges: Vec<std::ops::Range<u32>>,
    roots: Vec<Root>,
    /// For each region, the places that are read later as references, with the value in each, in place order.
    live_in: Vec<Vec<(Place, VReg)>>,
    live: SparseSet<Place>,
    holds: Vec<VReg>,
    sorted: Vec<(Place, VReg)>,
    stale_regions: Vec<bool>,
    /// By value: what a phi's value is called before the edge, or a derived pointer's base.
    related: Vec<Option<VReg>>,
    place_of: Vec<Option<Place>>,
}

/// The moves before and after a node, given those of all nodes up to it. Takes them off the end of `edits`.
fn take_edits<'a>(edits: &mut &'a [(ProgPoint, Edit)], point: ProgPoint) -> &'a [(ProgPoint, Edit)] {
    let (rest, taken) = edits.split_at(edits.len() - edits.iter().rev().take_while(|edit| edit.0 >= point).count());
    *edits = rest;
    taken
}

impl Roots {
    /// The roots of the `index`-th statepoint, in place order.
    pub fn of(&self, index: usize) -> &[Root] {
        &self.roots[span(&self.ranges[index])]
    }

    pub fn compute(&mut self, problem: &Problem, output: &Output) -> Result<()> {
        let regions = problem.regions.len();
        self.live_in.iter_mut().for_each(Vec::clear);
        self.live_in.resize(regions.max(self.live_in.len()), Vec::new());
        refill(&mut self.holds, Place::count(output), VReg::invalid());
        refill(&mut self.related, problem.num_vregs(), None);
        refill(&mut self.place_of, problem.num_vregs(), None);
        refill(&mut self.stale_regions, regions, true);
        refill(&mut self.ranges, problem.statepoints.len(), 0..0);
        self.roots.clear();
        // Only a back edge makes another sweep necessary.
        let has_loops = (0..regions)
            .any(|region| problem.block_succs(Block::new(region)).iter().any(|succ| succ.index() <= region));
        while has_loops && self.stale_regions.contains(&true) {
            for region in (0..regions).rev() {
                if std::mem::take(&mut self.stale_regions[region]) {
                    self.trace(problem, output, region, false)?;
                }
            }
        }
        (0..regions).rev().try_for_each(|region| self.trace(problem, output, region, true))
    }

    fn trace(&mut self, problem: &Problem, output: &Output, region: usize, record: bool) -> Result<()> {
        let (block, nodes) = (Block::new(region), span(&problem.regions[region].nodes));
        self.live.reset(self.holds.len());
        for &succ in problem.block_succs(block) {
            let phis = problem.block_params(succ).iter().zip(&problem.lists[span(&problem.regions[region].args)]);
            phis.clone().for_each(|(param, &arg)| self.related[param.vreg()] = Some(arg));
            for &(place, value) in &self.live_in[succ.index()] {
                self.live.insert(place);
                self.holds[place.0 as usize] = self.related[value.vreg()].unwrap_or(value);
            }
            phis.for_each(|(param, _)| self.related[param.vreg()] = None);
        }
        let last = ProgPoint::before(regalloc2::Inst::new(nodes.end - 1));
        let mut edits = &output.edits[..output.edits.partition_point(|edit| edit.0 <= last)];
        let mut statepoints = problem.statepoints.partition_point(|statepoint| (statepoint.node as usize) < nodes.end);
        for node in nodes.rev() {
            let inst = regalloc2::Inst::new(node);
            self.undo(take_edits(&mut edits, ProgPoint::after(inst)));
            let operands = problem.operands_of(node).iter().zip(output.inst_allocs(inst));
            for (_, &place) in operands.clone().filter(|(operand, _)| operand.kind() == OperandKind::Def) {
                self.live.remove(Place::of(place));
            }
            let reads = operands
                .filter(|(operand, _)| operand.kind() == OperandKind::Use && problem.is_ref[operand.vreg().vreg()]);
            if statepoints > 0 && problem.statepoints[statepoints - 1].node as usize == node {
                statepoints -= 1;
                reads.clone().filter(|(operand, _)| operand.pos() == OperandPos::Late).for_each(|read| self.read(read));
                if record {
                    self.record(problem, statepoints)?;
                }
            }
            reads.for_each(|read| self.read(read));
            self.undo(take_edits(&mut edits, ProgPoint::before(inst)));
        }
        self.sort_live();
        if self.sorted != self.live_in[region] {
            self.live_in[region].clone_from(&self.sorted);
            problem.block_preds(block).iter().for_each(|pred| self.stale_regions[pred.index()] = true);
        }
        Ok(())
    }

    fn read(&mut self, (operand, &place): (&regalloc2::Operand, &Allocation)) {
        self.live.insert(Place::of(place));
        self.holds[Place::of(place).0 as usize] = operand.vreg();
    }

    fn undo(&mut self, edits: &[(ProgPoint, Edit)]) {
        for &(_, Edit::Move { from, to }) in edits.iter().rev() {
            let (from, to) = (Place::of(from), Place::of(to));
            if self.live.remove(to) {
                self.live.insert(from);
                self.holds[from.0 as usize] = self.holds[to.0 as usize];
            }
        }
    }

    fn sort_live(&mut self) {
        self.sorted.clear();
        // With many places live, a scan of all of them is quicker than a sort.
        if self.live.as_slice().len() * 8 > self.holds.len() {
            let places = (0..self.holds.len() as u32).map(Place).filter(|&place| self.live.contains(place));
            self.sorted.extend(places.map(|place| (place, self.holds[place.0 as usize])));
        } else {
            self.sorted.extend(self.live.as_slice().iter().map(|&place| (place, self.holds[place.0 as usize])));
            self.sorted.sort_unstable_by_key(|&(place, _)| place);
        }
    }

    fn record(&mut self, problem: &Problem, statepoint: usize) -> Result<()> {
        self.sort_live();
        let derived = &problem.derived[span(&problem.statepoints[statepoint].derived)];
        derived
            .iter()
            .for_each(|&(pointer, base)| self.related[pointer.vreg()] = Some(base.unwrap_or(VReg::invalid())));
        self.sorted.iter().for_each(|&(place, value)| self.place_of[value.vreg()] = Some(place));
        let start = self.roots.len() as u32;
        for &(place, value) in &self.sorted {
            let base = match self.related[value.vreg()] {
                Some(base) if base == VReg::invalid() => Base::Null,
                Some(base) => {
                    let place =
                        self.place_of[base.vreg()].ok_or_else(|| Error::new("a derived pointer's base is not live"))?;
                    Base::In(place.allocation())
                }
                None => Base::Itself,
            };
            self.roots.push(Root { place: place.allocation(), base });
        }
        self.ranges[statepoint] = start..self.roots.len() as u32;
        self.sorted.iter().for_each(|&(_, value)| self.place_of[value.vreg()] = None);
        derived.iter().for_each(|&(pointer, _)| self.related[pointer.vreg()] = None);
        Ok(())
    }
}
