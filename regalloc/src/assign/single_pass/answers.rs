//! Writes out the single-pass allocator's answer, with the moves to and from the homes.

use cranelift_entity::EntityRef;
use regalloc2::{Allocation, Edit, ProgPoint};
use tiedown_mir::{Bank, RegSet, Result};

use super::{Binding, Requests};
use crate::assign::problem::{Request, Solver, register};
use crate::input::{Block, Node, NodeData, OperandData, Program, Value};
use crate::place::Place;
use crate::rewrite::{Move, Rewriter, Source};
use crate::spill::Homes;

/// The buffers of writing.
#[derive(Default)]
pub struct Answers {
    places: Vec<Place>,
    /// Those of the last node's defs into their homes.
    stores: Vec<Move>,
    moves: Vec<Move>,
}

/// One writing under way.
struct Writer<'a, 'f> {
    program: &'a Program,
    homes: &'a Homes,
    requests: &'a Requests,
    solver: &'a Solver,
    state: &'a mut Answers,
    out: &'a mut Rewriter<'f>,
    /// Where regalloc2's slots start in the spill area.
    first_word: u32,
    /// What is yet to be read of the answer.
    edits: &'a [(ProgPoint, Edit)],
    handed_over: &'a [(Block, Value)],
    request: Request,
    step: usize,
}

impl Answers {
    /// `local` are the registers that regalloc2 had.
    pub fn apply(
        &mut self,
        program: &Program,
        homes: &Homes,
        requests: &Requests,
        solver: &Solver,
        local: RegSet,
        out: &mut Rewriter<'_>,
    ) -> Result<()> {
        let (first_word, request) = (out.area.reserve(solver.slot_words()), Request::new(0));
        let (edits, handed_over, state) = (solver.edits(), &requests.handed_over[..], self);
        let mut writer =
            Writer { program, homes, requests, solver, state, out, first_word, edits, handed_over, request, step: 0 };
        program.blocks.keys().try_for_each(|block| writer.block(block, local))
    }
}

impl Writer<'_, '_> {
    fn block(&mut self, block: Block, local: RegSet) -> Result<()> {
        self.out.begin_block(block);
        self.state.stores.clear();
        for (node, data) in self.program.nodes.each(self.program.blocks[block].nodes) {
            self.state.stores.drain(..).for_each(|store| self.out.copy(store));
            self.begin_node(node);
            self.node(node, data)?;
        }
        self.edges(block, local);
        self.out.end_block(block);
        Ok(())
    }

    #[inline]
    fn place(&self, answer: Allocation) -> Place {
        register(answer).map_or_else(|| Place::slot(self.first_word + answer.index() as u32), Place::from)
    }

    /// The place of the next request.
    #[inline]
    fn next(&mut self) -> Place {
        let request = self.request;
        self.request = Request::new(request.index() + 1);
        self.place(self.solver.answer(request))
    }

    #[inline]
    fn home(&self, value: Value) -> Place {
        self.homes.of(value).expect("a value that is in no register has a home")
    }

    #[inline]
    fn source(&self, value: Value) -> Source {
        self.homes.of(value).map_or(Source::Constant(value), Source::Place)
    }

    #[inline]
    fn load(&mut self, to: Place, operand: &OperandData) -> Place {
        self.out.copy(Move { to, from: self.source(operand.value), bank: operand.bank });
        to
    }

    /// Makes regalloc2's moves and the reloads that come before `node`.
    #[inline]
    fn begin_node(&mut self, node: Node) {
        // Each step has two points, one before it and one after.
        self.make_moves_before(2 * self.step);
        while let Some(step) = self.requests.steps.get(self.step).filter(|step| step.node == node) {
            self.make_moves_before(2 * self.step + 1);
            self.step += 1;
            let Some(value) = step.reloads.expand() else { break };
            let to = self.next();
            self.out.copy(Move { to, from: self.source(value), bank: self.program.values[value].bank });
        }
    }

    #[inline]
    fn make_moves_before(&mut self, point: usize) {
        while let [(at, Edit::Move { from, to }), rest @ ..] = self.edits
            && (at.to_index() as usize) < point
        {
            let bank = Bank(from.as_reg().or(to.as_reg()).map_or(0, |reg| reg.class() as u8));
            self.out.copy(Move { to: self.place(*to), from: Source::Place(self.place(*from)), bank });
            self.edits = rest;
        }
    }

    #[inline]
    fn node(&mut self, node: Node, data: &NodeData) -> Result<()> {
        let (program, bindings, mut tied) = (self.program, &self.requests.bindings, None);
        self.state.places.clear();
        self.state.places.resize(data.defs.len(), Place::slot(0));
        for (at, operand) in program.operands.each(data.uses) {
            let place = match (bindings[at], operand.fixed()) {
                (Binding::Requested, _) => self.next(),
                (Binding::Loaded, _) => {
                    let place = self.next();
                    self.load(place, operand)
                }
                (Binding::Home, Some(reg)) => self.load(reg.into(), operand),
                (Binding::Home, None) => self.home(operand.value),
                (Binding::LoadedInDef, _) => {
                    tied = Some((self.state.places.len(), operand));
                    Place::slot(0)
                }
            };
            self.state.places.push(place);
        }
        for (index, (at, def)) in program.operands.each(data.defs).enumerate() {
            let place = match (bindings[at], def.fixed()) {
                (Binding::Home, Some(reg)) => reg.into(),
                (Binding::Home, None) => self.home(def.value),
                _ => self.next(),
            };
            self.state.places[index] = place;
            if let Some(to) = self.homes.of(def.value).filter(|&home| home != place) {
                self.state.stores.push(Move { to, from: Source::Place(place), bank: def.bank });
            }
        }
        if let Some((index, operand)) = tied {
            self.state.places[index] = self.load(self.state.places[0], operand);
        }
        self.out.node(node, &self.state.places)
    }

    /// Stores the terminator's defs and fills the phis' homes.
    fn edges(&mut self, block: Block, local: RegSet) {
        let (program, count) = (self.program, self.handed_over.iter().take_while(|it| it.0 == block).count());
        let kept;
        (kept, self.handed_over) = self.handed_over.split_at(count);
        self.state.places.clear();
        for _ in kept {
            let place = self.next();
            self.state.places.push(place);
        }
        for (edge, data) in program.edges.each(program.blocks[block].succs) {
            if data.args.is_empty() && self.state.stores.is_empty() {
                continue;
            }
            self.out.begin_edge();
            self.state.stores.iter().for_each(|&store| self.out.copy(store));
            for (phi, arg) in program.given(edge) {
                let kept = kept.iter().position(|it| it.1 == arg).map(|index| Source::Place(self.state.places[index]));
                let (to, from) = (self.home(phi), kept.unwrap_or_else(|| self.source(arg)));
                self.state.moves.push(Move { to, from, bank: program.values[phi].bank });
            }
            // No run goes on into a block with phis.
            self.out.copy_at_once(&mut self.state.moves, local);
            self.out.end_edge(edge);
        }
    }
}
