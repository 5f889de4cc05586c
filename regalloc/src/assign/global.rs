//! Has regalloc2's backtracking allocator, Ion, assign the global live ranges.
//!
//! Liveness is known already, so Ion gets no control flow and no ordinary uses: only a def where each segment starts, a
//! use where it ends, the clobbers that ranges cross, and a use of each reference at each statepoint that it crosses.
//! What happens between two starts shares one instruction.

use cranelift_entity::packed_option::PackedOption;
use regalloc2::{Algorithm, OperandConstraint, OperandKind, OperandPos, VReg};
use tiedown_mir::entities::Table;
use tiedown_mir::{Bank, Error, PReg, RegSet, Result};

use super::problem::{Problem, Request, Solver, fixed_in, register};
use super::ranges::{Range, Ranges, Segment, SegmentData};
use crate::ids::Arena;
use crate::input::{Constraint, Demanding, Demands, Node, Program};
use crate::registers::{BANKS, ByBank, Supply, only};
use crate::spill::{Interval, Plan, Point};

/// A range that has started. It stays open past its end until something else happens, in case it starts again.
#[derive(Clone, Copy)]
struct Open {
    range: Range,
    bank: Bank,
    end: Point,
    def: Request,
}

/// A range as a virtual register of the problem.
#[derive(Clone, Copy)]
struct Variable {
    register: VReg,
    first_def: Request,
    /// The clobbers that it is known to cross.
    excluded: RegSet,
    last_use: Request,
}

/// A reference in a register during a statepoint, and regalloc2's choice of that register.
#[derive(Clone, Copy)]
pub struct TiedDef {
    pub statepoint: Node,
    pub interval: Interval,
    pub request: Request,
    pub register: PReg,
}

/// The answer, and the buffers that find it.
#[derive(Default)]
pub struct Global {
    /// A segment has none if its range is not global, or if no one register is free for all of that.
    pub registers: Table<Segment, Option<PReg>>,
    /// In order.
    pub tied_defs: Vec<TiedDef>,
    /// The def that opened each segment of a global range.
    defs: Arena<Segment, PackedOption<Request>>,
    variables: Table<Range, Option<Variable>>,
    open: Vec<Open>,
}

/// A number of ranges of each bank: of those that cross no call, and of all.
#[derive(Clone, Copy, Default)]
struct Census {
    between_calls: ByBank<i32>,
    all: ByBank<i32>,
}

/// One problem being written.
struct Writer<'a> {
    state: &'a mut Global,
    ranges: &'a mut Ranges,
    problem: &'a mut Problem,
    supply: Supply,
    /// No more registers than the ranges need. Ion would spread over all that it got, and probe each for every range.
    offered: RegSet,
    /// Whether the instruction at hand has a def, which no use may follow.
    has_defs: bool,
    /// How many ranges of each bank are open, and the most so far.
    counts: Census,
    peaks: Census,
}

impl Global {
    pub fn assign(
        &mut self,
        program: &Program,
        plan: &Plan,
        ranges: &mut Ranges,
        supply: Supply,
        solver: &mut Solver,
    ) -> Result<()> {
        self.defs.clear();
        self.tied_defs.clear();
        self.variables.reset(ranges.ranges.len(), None);
        if !ranges.ranges.values().any(|range| range.is_global) {
            self.registers.reset(ranges.segments.len(), None);
            return Ok(());
        }
        let (problem, offered, (counts, peaks)) = (&mut solver.problem, RegSet::EMPTY, Default::default());
        let offered =
            Writer { state: self, ranges, problem, supply, offered, has_defs: false, counts, peaks }.run(program, plan);
        solver.solve(offered, Algorithm::Ion)?;
        self.registers.fill_with(self.defs.len(), |segment| register(solver.answer(self.defs[segment].expand()?)));
        for tied in &mut self.tied_defs {
            tied.register = register(solver.answer(tied.request)).expect("it asked for a register");
        }
        if solver.is_checked && self.tied_defs.iter().map(|tied| tied.request).any(solver.problem.is_precoloured()) {
            return Err(Error::internal("the register of a tied def was chosen before regalloc2 ran"));
        }
        Ok(())
    }
}

impl Writer<'_> {
    /// Gives the registers to offer.
    fn run(mut self, program: &Program, plan: &Plan) -> RegSet {
        let mut demanding = program.demands.iter().peekable();
        for segment in self.ranges.segments.keys() {
            let segment = self.ranges.segments[segment];
            while let Some((id, demands)) = demanding.next_if(|(_, it)| Point::write(it.node) <= segment.start) {
                self.cross(program, plan, id, demands);
            }
            self.start(segment);
        }
        demanding.for_each(|(id, demands)| self.cross(program, plan, id, demands));
        self.close_before(Point::store(program.nodes.next_key()));
        self.problem.end_instruction(RegSet::EMPTY);
        for bank in BANKS {
            self.offer(bank, self.peaks.between_calls[bank] + 1, self.supply.preserved);
            self.offer(bank, self.peaks.all[bank], RegSet::EMPTY);
        }
        for (range, variable) in self.ranges.ranges.values().zip(self.state.variables.values()) {
            if let (Some((reg, _)), Some(variable)) = (range.wish(), variable)
                && !variable.excluded.contains(reg)
            {
                self.problem.constrain(variable.first_def, fixed_in(reg, range.bank));
            }
        }
        self.offered
    }

    #[inline]
    fn start(&mut self, SegmentData { range, start, end, .. }: SegmentData) {
        if !self.ranges.ranges[range].is_global {
            self.state.defs.push(None.into());
            return;
        }
        if let Some(open) = self.state.open.iter_mut().find(|open| open.range == range) {
            open.end = open.end.max(end);
            self.state.defs.push(open.def.into());
            return;
        }
        self.close_before(start);
        let (bank, def) = (self.ranges.ranges[range].bank, self.problem.next_request());
        let variable = self.state.variables[range].get_or_insert_with(|| Variable {
            register: self.problem.new_register(bank),
            first_def: def,
            excluded: RegSet::EMPTY,
            last_use: def,
        });
        // Ion takes a use and a def in one instruction for one unbroken range, and then splits that wrongly.
        if variable.last_use < def && self.problem.is_pending(variable.last_use) {
            self.problem.end_instruction(RegSet::EMPTY);
        }
        self.problem.request(variable.register, OperandConstraint::Any, OperandKind::Def, OperandPos::Late);
        self.settle_hints(range);
        self.state.open.push(Open { range, bank, end, def });
        self.state.defs.push(def.into());
        self.has_defs = true;
        self.count(range, 1);
        self.peaks.all[bank] = self.peaks.all[bank].max(self.counts.all[bank]);
        self.peaks.between_calls[bank] = self.peaks.between_calls[bank].max(self.counts.between_calls[bank]);
    }

    /// A hint is a constraint to Ion, so of two that would conflict only the weightier is kept.
    #[inline]
    fn settle_hints(&mut self, range: Range) {
        let ranges = &mut self.ranges.ranges;
        let Some((reg, weight)) = ranges[range].wish() else { return };
        let same = |open: &Open| ranges[open.range].wish().filter(|it| it.0 == reg).map(|it| (open.range, it.1));
        if let Some((rival, against)) = self.state.open.iter().find_map(same) {
            ranges[if weight > against { rival } else { range }].hint = None;
        }
    }

    #[inline]
    fn count(&mut self, range: Range, change: i32) {
        let range = &self.ranges.ranges[range];
        self.counts.all[range.bank] += change;
        self.counts.between_calls[range.bank] += if range.call_zone.is_none() { change } else { 0 };
    }

    /// Closes the ranges that have ended.
    #[inline]
    fn close_before(&mut self, point: Point) {
        let mut index = 0;
        while let Some(&Open { range, end, .. }) = self.state.open.get(index) {
            if end >= point {
                index += 1;
                continue;
            }
            self.state.open.swap_remove(index);
            self.count(range, -1);
            self.add_use(range, OperandConstraint::Any, OperandPos::Early);
        }
    }

    #[inline]
    fn add_use(&mut self, range: Range, constraint: OperandConstraint, pos: OperandPos) -> Request {
        self.end_defs();
        let variable = self.state.variables[range].as_mut().expect("a range starts before it is used");
        variable.last_use = self.problem.request(variable.register, constraint, OperandKind::Use, pos);
        variable.last_use
    }

    #[inline]
    fn end_defs(&mut self) {
        if std::mem::take(&mut self.has_defs) {
            self.problem.end_instruction(RegSet::EMPTY);
        }
    }

    /// Keeps the ranges that live through a node out of the registers that it takes.
    fn cross(&mut self, program: &Program, plan: &Plan, id: Demanding, demands: &Demands) {
        let (point, mut taken) = (Point::write(demands.node), demands.taken());
        let uses = program.nodes[demands.node].uses;
        let roots = self.ranges.roots[self.state.tied_defs.len()..].iter().take_while(|root| root.0 == id).count();
        for (at, operand) in program.operands.each(uses).filter(|_| !demands.is_open) {
            let Some(interval) = plan.bindings[at].expand() else { continue };
            let lives_on = plan.intervals[interval].end >= point;
            match (operand.constraint, self.ranges.range_of(interval)) {
                // A value may stay in the register that it is fixed in, unless Ion could give that to a tied def.
                (Constraint::Fixed(reg), _) if lives_on && roots == 0 => {
                    taken = taken - (only(reg) - demands.destroyed)
                }
                // A tied use is in its def's register.
                (Constraint::Reg, Some(range)) if !lives_on => {
                    self.state.open.iter_mut().filter(|it| it.range == range).for_each(|it| it.end = it.end.max(point))
                }
                _ => {}
            }
        }
        let (mut news, mut counts) = (RegSet::EMPTY, ByBank::<i32>::default());
        for open in self.state.open.iter().filter(|open| open.end >= point) {
            let Some(variable) = &mut self.state.variables[open.range] else { continue };
            news |= (taken & self.supply.banks[open.bank]) - variable.excluded;
            variable.excluded |= taken;
            counts[open.bank] += 1;
        }
        BANKS.into_iter().for_each(|bank| self.offer(bank, counts[bank], taken));
        if news.is_empty() && roots == 0 {
            return;
        }
        self.close_before(point);
        self.end_defs();
        for _ in 0..roots {
            let (_, interval) = self.ranges.roots[self.state.tied_defs.len()];
            let range = self.ranges.range_of(interval).expect("a root is not local");
            let request = self.add_use(range, OperandConstraint::Reg, OperandPos::Late);
            self.state.tied_defs.push(TiedDef { statepoint: demands.node, interval, request, register: PReg(0) });
            (self.ranges.ranges[range].hint, news) =
                (None, news | (taken & self.supply.banks[self.ranges.ranges[range].bank]));
        }
        self.problem.end_instruction(news);
    }

    /// Makes sure that `count` registers of `bank` are on offer besides those in `taken`.
    #[inline]
    fn offer(&mut self, bank: Bank, count: i32, taken: RegSet) {
        if count > 0 {
            let left = self.supply.banks[bank] - taken;
            let missing = (count as usize).saturating_sub((left & self.offered).len());
            let [scratch, saved] =
                [left - self.supply.preserved, left & self.supply.preserved].map(|it| it - self.offered);
            self.offered |= scratch.iter().chain(saved.iter()).take(missing).collect();
        }
    }
}
