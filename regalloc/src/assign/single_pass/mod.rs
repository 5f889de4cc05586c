//! Has regalloc2's single-pass allocator assign the registers at `-O0`.
//!
//! Its problem is the values' stays in registers within runs (see [`Homes`]). None crosses a call or a join, so it gets
//! one straight block with no calls. Within a run a value is reloaded at most once.

mod answers;

pub use answers::Answers;
use cranelift_entity::EntityRef;
use cranelift_entity::packed_option::PackedOption;
use regalloc2::{OperandConstraint, OperandKind, OperandPos, VReg};
use tiedown_mir::RegSet;
use tiedown_mir::entities::Table;

use super::problem::{Problem, fixed_in};
use crate::ids::ids;
use crate::input::{Block, Constraint, Node, NodeData, Operand, OperandData, Program, Role, Value};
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
    reloads: PackedOption<Value>,
}

ids! {
    /// Straight code with no call in it.
    Run;
}

/// A value's latest stay in a register.
#[derive(Clone, Copy)]
struct Stay {
    register: VReg,
    run: PackedOption<Run>,
}

/// What regalloc2 is asked.
#[derive(Default)]
pub struct Requests {
    stays: Table<Value, Stay>,
    run: PackedOption<Run>,
    bindings: Table<Operand, Binding>,
    steps: Vec<Step>,
    /// The values that terminators keep in registers for their edges, in order.
    handed_over: Vec<(Block, Value)>,
}

impl Requests {
    pub fn write(&mut self, program: &Program, homes: &Homes, problem: &mut Problem) {
        self.run = None.into();
        self.stays.reset(program.values.len(), Stay { register: VReg::invalid(), run: None.into() });
        self.bindings.reset(program.operands.len(), Binding::Requested);
        self.steps.clear();
        self.handed_over.clear();
        for (block, data) in program.blocks.iter() {
            if !Homes::continues_run(program, block) {
                self.begin_run();
            }
            for (node, details) in program.nodes.each(data.nodes) {
                let is_last = node == data.nodes.last();
                let clobbers = self.node(program, homes, node, details, is_last, problem);
                if is_last {
                    self.hand_over(program, homes, block, problem);
                }
                if problem.pending() > 0 || !clobbers.is_empty() {
                    problem.end_instruction(clobbers);
                    self.steps.push(Step { node, reloads: None.into() });
                }
            }
        }
    }

    #[inline]
    fn begin_run(&mut self) {
        self.run = Run::new(self.run.expand().map_or(0, |run| run.index() + 1)).into();
    }

    /// Binds the uses that are in no register, and reloads those that must be in one before the node.
    #[inline]
    fn fetch(&mut self, program: &Program, homes: &Homes, node: Node, data: &NodeData, problem: &mut Problem) {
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
                    self.steps.push(Step { node, reloads: operand.value.into() });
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
        node: Node,
        data: &NodeData,
        is_last: bool,
        problem: &mut Problem,
    ) -> RegSet {
        self.fetch(program, homes, node, data, problem);
        let demands = program.demands_of(data);
        // Uses come first, so that a def knows which request it reuses.
        for (at, &operand) in program.operands.each(data.uses) {
            match self.bindings[at] {
                Binding::Requested => {
                    let pos = if operand.is(Role::LATE) { OperandPos::Late } else { OperandPos::Early };
                    problem.request(self.stays[operand.value].register, constraint(operand), OperandKind::Use, pos);
                }
                Binding::Loaded => self.begin_stay(operand, OperandConstraint::Reg, OperandPos::Early, problem),
                Binding::Home | Binding::LoadedInDef => {}
            }
        }
        let ends_run = demands.is_some_and(Homes::ends_run);
        if ends_run {
            self.begin_run();
        }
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
                        && (is_in_register || !homes.is_used_nearby(def.value))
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
            if is_last {
                // What a terminator defines is stored on its edges.
                self.stays[def.value].run = None.into();
            }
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
