//! Gives each statepoint a tied def and use for every place that holds one of its roots.

use cranelift_entity::EntityRef;
use tiedown_mir::{self as mir, Opcode, Role, Section, Type};

use super::Rewriter;
use crate::input::{Base, Demands, Operand};
use crate::place::Place;

#[derive(Default)]
pub struct Buffers {
    /// The places of the roots of the statepoint at hand.
    places: Vec<(Place, Operand)>,
    operands: Vec<mir::Operand>,
}

impl Buffers {
    pub fn reset(&mut self) {
        self.places.clear();
    }
}

impl Rewriter<'_> {
    /// Notes a second place of a root of the next node.
    pub fn root_is_also_in(&mut self, root: Operand, place: Place) {
        self.state.roots.places.push((place, root));
    }

    /// Rewrites a statepoint whose operands are in `places`.
    pub(super) fn attach_roots(&mut self, demands: &Demands, places: &[Place]) {
        let (program, mut state) = (self.program, std::mem::take(&mut self.state.roots));
        let (node, roots, bases) =
            (&program.nodes[demands.node], program.roots(demands), &program.bases[demands.bases]);
        let place_of = |root: Operand| places[root.index() - node.defs.first().index()];
        state.places.extend(roots.iter().map(|root| (place_of(root), root)));
        state.places.sort_unstable();

        let (uses, opcode) = (self.f.uses(node.inst), self.f.opcode(node.inst));
        let (uses, edges) = uses.split_at(uses.len() - if opcode == Opcode::INVOKE { 2 } else { 0 });
        self.f.defs(node.inst).clone_into(&mut state.operands);
        state.operands.extend(state.places.iter().map(|&(place, _)| self.operand(place, Role::DEF | Role::TIED)));
        state.operands.extend_from_slice(uses);
        if !uses.contains(&mir::Operand::Section(Section::Gc)) {
            state.operands.push(mir::Operand::Section(Section::Gc));
        }
        for (place, root) in state.places.drain(..) {
            state.operands.push(self.operand(place, Role::TIED));
            state.operands.extend(match bases[root.index() - roots.first().index()] {
                Base::Itself => None,
                Base::Compressed => Some(mir::Operand::Const(Type::REF32, 0)),
                Base::Null => Some(mir::Operand::Const(Type::REF, 0)),
                Base::Root(base) => Some(self.operand(place_of(base), Role::empty())),
            });
        }
        state.operands.extend_from_slice(edges);
        self.f.replace(node.inst, opcode, &state.operands);
        self.state.roots = state;
    }
}
