//! What allocated code does with the program's values, as a list of events for each block and each edge.

use tiedown_mir::entities::Table;
use tiedown_mir::{Inst, RegSet};

use crate::ids::{Pool, Span};
use crate::input::{Block, Edge, Node, Program, Role, Value};
use crate::place::Place;
use crate::rewrite::Source;

/// One thing that the code does.
#[derive(Clone, Copy, Debug)]
pub enum Event {
    /// A place gets what another holds.
    Move {
        to: Place,
        from: Place,
    },
    Write(Place, Value),
    Read(Place, Value, Inst),
    Clobber(RegSet),
    /// Objects may move.
    Statepoint(Inst),
}

#[derive(Default)]
pub struct Trace {
    pub(super) events: Pool<Event>,
    pub(super) blocks: Table<Block, Span<Event>>,
    pub(super) edges: Table<Edge, Span<Event>>,
    /// The events of the nodes of the block at hand, once they are complete.
    nodes: Option<Span<Event>>,
}

impl Trace {
    pub fn reset(&mut self, program: &Program) {
        self.events.clear();
        self.blocks.reset(program.blocks.len(), Span::default());
        self.edges.reset(program.edges.len(), Span::default());
        self.nodes = None;
    }

    #[cold]
    pub fn copy(&mut self, to: Place, from: Source) {
        self.events.push(match from {
            Source::Place(from) => Event::Move { to, from },
            Source::Constant(value) => Event::Write(to, value),
        });
    }

    #[cold]
    pub fn node(&mut self, program: &Program, node: Node, places: &[Place]) {
        let (data, demands) = (&program.nodes[node], program.demands_of(&program.nodes[node]));
        let accesses = |events: &mut Pool<Event>, wanted: Role| {
            for (operand, &place) in program.operands[data.operands()].iter().zip(places) {
                let is_tied = matches!(operand.constraint, crate::input::Constraint::Reuse(_));
                let early = if is_tied { Role::empty() } else { Role::EARLY };
                if operand.role & (Role::DEF | Role::LATE | early) == wanted {
                    let is_def = operand.is(Role::DEF);
                    events.push(if is_def {
                        Event::Write(place, operand.value)
                    } else {
                        Event::Read(place, operand.value, data.inst)
                    });
                }
            }
        };
        accesses(&mut self.events, Role::DEF | Role::EARLY);
        accesses(&mut self.events, Role::empty());
        if let Some(demands) = demands {
            let early =
                program.operands[data.defs].iter().filter(|def| def.is(Role::EARLY)).filter_map(|def| def.fixed());
            self.events.push(Event::Clobber(demands.destroyed - early.collect()));
            if demands.is_statepoint {
                self.events.push(Event::Statepoint(data.inst));
            }
        }
        accesses(&mut self.events, Role::DEF);
        accesses(&mut self.events, Role::LATE);
    }

    #[cold]
    pub fn end_nodes(&mut self) {
        self.nodes.get_or_insert_with(|| self.events.close());
    }

    #[cold]
    pub fn end_edge(&mut self, edge: Edge) {
        self.edges[edge] = self.events.close();
    }

    #[cold]
    pub fn end_block(&mut self, block: Block) {
        self.blocks[block] = self.nodes.take().unwrap_or_else(|| self.events.close());
    }
}
