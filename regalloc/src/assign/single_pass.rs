//! Has regalloc2's single-pass allocator assign the registers at `-O0`.
//!
//! Its problem is the values' stays in registers within runs (see [`Homes`]). None crosses a call or a join, so it gets
//! one straight block with no calls. Within a run a value is reloaded at most once.

use cranelift_entity::EntityRef;
use regalloc2::{Algorithm, Allocation, Edit, OperandConstraint, OperandKind, OperandPos, VReg};
use tiedown_mir::entities::Table;
use tiedown_mir::{Bank, RegSet, Result};

use super::problem::{Problem, Request, Solver, fixed_in, register};
use crate::input::{Block, Constraint, Node, NodeData, Operand, OperandData, Program, Role, Value};
use crate::place::Place;
use crate::rewrite::{Move, Rewriter, Source};
use crate::spill::Homes;

/// How an operand gets its place.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Binding {
    /// It has the node's next request. A def that has a home is stored there too.
    Requested,
    /// It is in its home, or is moved between that and its fixed register.
    Home,
    /// A use that is loaded from its home into the node's next request, which is an early def.
    Loaded,
    /// A tied use that is loaded from its home into the register of the node's only def.
    LoadedInDef,
}

/// An instruction of the problem.
#[derive(Clone, Copy)]
struct Step {
    node: Node,
    /// It comes before the node, and reloads this value.
    reloads: Option<Value>,
}

/// A value's latest stay in a register.
#[derive(Clone, Copy)]
struct Stay {
    register: VReg,
    run: u32,
}

/// The buffers of assignment.
#[derive(Default)]
pub struct SinglePass {
    stays: Table<Value, Stay>,
    run: u32,
    bindings: Table<Operand, Binding>,
    steps: Vec<Step>,
    /// The values that terminators keep in registers for their edges, in order.
    handed_over: Vec<(Block, Value)>,
    places: Vec<Place>,
    moves: Vec<Move>,
}

impl SinglePass {
    /// Writes the problem.
    pub fn state(&mut self, program: &Program, homes: &Homes, problem: &mut Problem) {
        self.run = 0;
        self.stays.reset(program.values.len(), Stay { register: VReg::invalid(), run: 0 });
        self.bindings.reset(program.operands.len(), Binding::Requested);
        self.steps.clear();
        self.handed_over.clear();
        for (block, data) in program.blocks.iter() {
            self.run += u32::from(!Homes::continues_run(program, block));
            for (node, details) in program.nodes.each(data.nodes) {
                let is_last = node == data.nodes.last();
                let clobbers = self.node(program, homes, (node, details), is_last, problem);
                if is_last {
                    self.hand_over(program, homes, block, problem);
                }
                if problem.pending() > 0 || !clobbers.is_empty() {
                    problem.end_instruction(clobbers);
                    self.steps.push(Step { node, reloads: None });
                }
            }
        }
    }

    /// Binds the uses that are in no register, and reloads those that must be in one before the node.
    #[inline]
    fn fetch(&mut self, program: &Program, homes: &Homes, (node, data): (Node, &NodeData), problem: &mut Problem) {
        for (at, operand) in program.operands.each(data.uses) {
            if self.stays[operand.value].run == self.run && !operand.is(Role::SHOWN) {
                continue;
            }
            let demands = program.demands_of(data);
            let reuse = Constraint::Reuse((at.index() - data.defs.first().index()) as u8);
            let is_tied = program.operands[data.defs].iter().any(|def| def.constraint == reuse);
            self.bindings[at] = match operand.constraint {
                Constraint::Any => Binding::Home,
                Constraint::Fixed(_) if demands.is_some_and(|demands| demands.is_open) => Binding::Home,
                Constraint::Reg if !is_tied && homes.of(operand.value).is_some_and(|it| it.as_reg().is_some()) => {
                    Binding::Home
                }
                Constraint::Reg if demands.is_none() && is_tied => Binding::LoadedInDef,
                Constraint::Reg if demands.is_none() => Binding::Loaded,
                _ => {
                    self.begin_stay(*operand, OperandConstraint::Reg, OperandPos::Late, problem);
                    problem.end_instruction(RegSet::EMPTY);
                    self.steps.push(Step { node, reloads: Some(operand.value) });
                    Binding::Requested
                }
            };
        }
    }

    #[inline(always)]
    fn begin_stay(
        &mut self,
        operand: OperandData,
        constraint: OperandConstraint,
        pos: OperandPos,
        problem: &mut Problem,
    ) {
        let register = problem.new_register(operand.bank);
        self.stays[operand.value] = Stay { register, run: self.run };
        problem.request(register, constraint, OperandKind::Def, pos);
    }

    /// Adds the requests of a node, and gives the clobbers that regalloc2 must know of.
    #[inline]
    fn node(
        &mut self,
        program: &Program,
        homes: &Homes,
        (node, data): (Node, &NodeData),
        is_last: bool,
        problem: &mut Problem,
    ) -> RegSet {
        self.fetch(program, homes, (node, data), problem);
        let demands = program.demands_of(data);
        // Uses come first, so that a def knows which request it reuses.
        for (at, &operand) in program.operands.each(data.uses) {
            match self.bindings[at] {
                Binding::Requested => {
                    let pos = if operand.is(Role::LATE) { OperandPos::Late } else { OperandPos::Early };
                    problem.request(self.stays[operand.value].register, constraint(operand), OperandKind::Use, pos);
                }
                Binding::Loaded => {
                    // Another use in this node may have the stay that it had before.
                    self.begin_stay(operand, OperandConstraint::Reg, OperandPos::Early, problem)
                }
                Binding::Home | Binding::LoadedInDef => {}
            }
        }
        let ends_run = demands.is_some_and(Homes::ends_run);
        self.run += u32::from(ends_run);
        let mut clobbers = demands.filter(|_| !ends_run).map_or(RegSet::EMPTY, |it| it.destroyed - it.fixed_defs);
        for (at, &def) in program.operands.each(data.defs) {
            let (home, mut wanted) = (homes.of(def.value), constraint(def));
            let mut is_early = def.is(Role::EARLY);
            if let Constraint::Reuse(input) = def.constraint {
                let (before, _) = data.uses.split_at(usize::from(input) - data.defs.len());
                is_early = self.bindings[data.operands().at(input.into())] == Binding::LoadedInDef;
                let requests = before
                    .within(&self.bindings)
                    .iter()
                    .filter(|it| matches!(it, Binding::Requested | Binding::Loaded));
                wanted = if is_early { OperandConstraint::Reg } else { OperandConstraint::Reuse(requests.count()) };
            }
            let is_in_register = home.is_some_and(|home| home.as_reg().is_some());
            let stays_home = match wanted {
                OperandConstraint::Reg => is_in_register,
                OperandConstraint::FixedReg(_) => {
                    home.is_some()
                        && (is_in_register || homes.near_uses(def.value) == 0)
                        && demands.is_some_and(|it| it.is_open)
                }
                _ => false,
            };
            if stays_home {
                self.bindings[at] = Binding::Home;
                clobbers |= def.fixed().filter(|_| !ends_run).into_iter().collect();
                continue;
            }
            self.begin_stay(def, wanted, if is_early { OperandPos::Early } else { OperandPos::Late }, problem);
            // What a terminator defines is stored on its edges.
            self.stays[def.value].run -= u32::from(is_last);
        }
        clobbers
    }

    /// Keeps the values that have no home in their registers for the phis that take them.
    #[inline]
    fn hand_over(&mut self, program: &Program, homes: &Homes, block: Block, problem: &mut Problem) {
        let first = self.handed_over.len();
        for &arg in program.edges[program.blocks[block].succs].iter().flat_map(|edge| &program.args[edge.args]) {
            let is_homeless = homes.of(arg).is_none() && program.constant(arg).is_none();
            if is_homeless && !self.handed_over[first..].contains(&(block, arg)) {
                debug_assert_eq!(self.stays[arg].run, self.run);
                problem.request(self.stays[arg].register, OperandConstraint::Any, OperandKind::Use, OperandPos::Late);
                self.handed_over.push((block, arg));
            }
        }
    }

    /// Solves the problem with the `local` registers, and writes the answer out.
    pub fn assign(
        &mut self,
        (program, homes): (&Program, &Homes),
        (problem, solver): (&mut Problem, &mut Solver),
        local: RegSet,
        check: bool,
        out: &mut Rewriter<'_>,
    ) -> Result<()> {
        solver.solve(problem, local, Algorithm::Fastalloc, check)?;
        let first_word = out.area.reserve(solver.slot_words());
        let mut answer = Answer { solver, first_word, edits: solver.edits(), request: Request::new(0), step: 0 };
        let home = |value: Value| homes.of(value).map_or(Source::Constant(value), Source::Place);
        let mut handed_over = &self.handed_over[..];
        for (block, data) in program.blocks.iter() {
            out.begin_block(block);
            for (node, details) in program.nodes.each(data.nodes) {
                answer.make_moves_before(2 * answer.step, out);
                while let Some(step) = self.steps.get(answer.step).filter(|step| step.node == node) {
                    answer.make_moves_before(2 * answer.step + 1, out);
                    answer.step += 1;
                    if let Some(value) = step.reloads {
                        out.copy(Move { to: answer.next(), from: home(value), bank: program.values[value].bank });
                    }
                }
                self.places.clear();
                self.places.resize(details.defs.len(), Place::slot(0));
                let mut tied = None;
                for (operand, binding) in program.operands[details.uses].iter().zip(details.uses.within(&self.bindings))
                {
                    let place = match (binding, operand.fixed()) {
                        (Binding::Requested, _) => {
                            self.places.push(answer.next());
                            continue;
                        }
                        (Binding::Loaded, _) => answer.next(),
                        (Binding::Home, Some(reg)) => reg.into(),
                        (Binding::Home, None) => homes.of(operand.value).expect("it is bound to its home"),
                        (Binding::LoadedInDef, _) => {
                            tied = Some((self.places.len(), operand));
                            self.places.push(Place::slot(0));
                            continue;
                        }
                    };
                    out.copy(Move { to: place, from: home(operand.value), bank: operand.bank });
                    self.places.push(place);
                }
                for (index, (def, binding)) in
                    program.operands[details.defs].iter().zip(details.defs.within(&self.bindings)).enumerate()
                {
                    let home = homes.of(def.value);
                    let place = match binding {
                        Binding::Home => def.fixed().map(Place::from).or(home).expect("it is bound to its home"),
                        _ => answer.next(),
                    };
                    self.places[index] = place;
                    self.moves.extend(home.map(|to| Move { to, from: Source::Place(place), bank: def.bank }));
                }
                if let Some((index, operand)) = tied {
                    self.places[index] = self.places[0];
                    out.copy(Move { to: self.places[0], from: home(operand.value), bank: operand.bank });
                }
                out.node(node, &self.places)?;
                if node != data.nodes.last() {
                    self.moves.drain(..).for_each(|store| out.copy(store));
                }
            }
            let count = handed_over.iter().take_while(|it| it.0 == block).count();
            let (kept, stores) = (&handed_over[..count], self.moves.len());
            handed_over = &handed_over[count..];
            self.places.clear();
            self.places.extend(kept.iter().map(|_| answer.next()));
            let mut moves = std::mem::take(&mut self.moves);
            for edge in data.succs.iter() {
                out.begin_edge();
                moves[..stores].iter().for_each(|&store| out.copy(store));
                for (phi, arg) in program.given(edge) {
                    let kept = kept.iter().position(|it| it.1 == arg).map(|index| Source::Place(self.places[index]));
                    let (to, bank) = (homes.of(phi).expect("a phi has a home"), program.values[phi].bank);
                    self.moves.push(Move { to, from: kept.unwrap_or_else(|| home(arg)), bank });
                }
                // No run goes on into a block with phis.
                out.copy_at_once(&mut self.moves, local);
                out.end_edge(edge);
            }
            moves.clear();
            self.moves = moves;
            out.end_block(block);
        }
        Ok(())
    }
}

/// What a request for `operand` says, unless it is a tied def.
#[inline(always)]
fn constraint(operand: OperandData) -> OperandConstraint {
    match operand.constraint {
        Constraint::Any => OperandConstraint::Any,
        Constraint::Fixed(reg) => fixed_in(reg, operand.bank),
        Constraint::Reg | Constraint::Reuse(_) => OperandConstraint::Reg,
    }
}

/// Reads regalloc2's answer in order.
struct Answer<'a> {
    solver: &'a Solver,
    /// Where its slots start in the spill area.
    first_word: u32,
    edits: &'a [(regalloc2::ProgPoint, Edit)],
    request: Request,
    step: usize,
}

impl Answer<'_> {
    #[inline]
    fn place(&self, answer: Allocation) -> Place {
        register(answer).map_or_else(|| Place::slot(self.first_word + answer.index() as u32), Place::from)
    }

    #[inline]
    fn next(&mut self) -> Place {
        let next = Request::new(self.request.index() + 1);
        let request = std::mem::replace(&mut self.request, next);
        self.place(self.solver.answer(request))
    }

    /// Each step has two points, one before it and one after.
    #[inline]
    fn make_moves_before(&mut self, point: usize, out: &mut Rewriter<'_>) {
        while let [(at, Edit::Move { from, to }), rest @ ..] = self.edits
            && (at.to_index() as usize) < point
        {
            let bank = Bank(from.as_reg().or(to.as_reg()).map_or(0, |reg| reg.class() as u8));
            out.copy(Move { to: self.place(*to), from: Source::Place(self.place(*from)), bank });
            self.edits = rest;
        }
    }
}
