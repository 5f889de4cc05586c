//! Vectors that enter or leave the function.
//!
//! One travels whole if the target says so, and otherwise as its lanes. In deopt state it is always its lanes. So
//! functions that were compiled for different vector units can call each other.

use tiedown_mir::{Block, Extension, Inst, Opcode, Operand, Param, Passing, Type};

use super::Splitter;

impl Splitter<'_> {
    pub(super) fn flatten_signature(&mut self) {
        let flatten = |ty: Type| {
            let whole = !ty.is_vector() || self.target.passes_whole(ty);
            if whole { std::iter::repeat_n(ty, 1) } else { std::iter::repeat_n(ty.lane(), ty.lanes() as usize) }
        };
        let signature = &mut self.f.signature;
        signature.params =
            signature.params.iter().flat_map(|&param| flatten(param.ty).map(move |ty| Param { ty, ..param })).collect();
        signature.results = signature.results.iter().copied().flat_map(flatten).collect();
    }

    /// Rewrites a call, a return or the parameters.
    pub(super) fn boundary(&mut self, block: Block, inst: Inst, operands: &[Operand]) {
        let (mut flat, mut received) = (Vec::new(), Vec::new());
        let (mut in_arguments, mut in_section) = (false, false);
        for &operand in operands {
            let (ty, role) = (self.f.type_of(operand), operand.role());
            in_arguments |= matches!(operand, Operand::Site(_));
            in_section |= matches!(operand, Operand::Section(_));
            let is_whole = ty.is_vector() && !in_section && self.target.passes_whole(ty);
            if !ty.is_vector() {
                flat.push(operand);
            } else if operand.is_def() {
                received.push((operand, flat.len(), is_whole));
                let (ty, count) = if is_whole { (ty, 1) } else { (ty.lane(), ty.lanes()) };
                flat.extend((0..count).map(|_| Operand::reg(self.f.new_vreg(ty)).with_role(role)));
            } else if is_whole {
                flat.push(self.whole(operand));
            } else {
                // No C compiler passes a vector as its lanes, so the callee is Tiedown's.
                let is_marked = in_arguments && !in_section && ty.lane().is_narrow();
                flat.pop_if(|last| matches!(last, Operand::Pass(Passing::Members { .. })));
                let mark = is_marked.then_some(Operand::Pass(Passing::Extended(Extension::Any)));
                let value = self.split_of(operand);
                let value = self.held_as(value, ty);
                for lane in 0..ty.lanes() {
                    flat.extend(mark.into_iter().chain([self.slice(value, lane, 1).with_role(role)]));
                }
            }
        }
        self.f.replace(inst, self.f.opcode(inst), &flat);
        self.tables.out.insts.push(inst);
        let start = self.tables.out.insts.len();
        for &(def, at, is_whole) in &received {
            let ty = self.f.type_of(def);
            let value = self.collect(ty, if is_whole { self.step(ty) } else { 1 }, |this, lane, piece| match piece {
                _ if !is_whole => flat[at + lane as usize].plain(),
                _ if piece == ty => flat[at].plain(),
                _ => this.op(Opcode::EXTRACT_LANE, piece, &[flat[at].plain(), Operand::Const(Type::I32, lane.into())]),
            });
            self.bind(def, value);
        }
        // A phi may yet add the conversion of a mask to the edge.
        if let Some((normal, _)) = self.f.call_parts(inst).and_then(|call| call.successors)
            && !received.is_empty()
        {
            let edge = self.f.split_edge(block, normal);
            let mut insts = self.tables.out.insts.split_off(start);
            insts.push(self.f.terminator(edge));
            self.f.set_insts(edge, &insts);
        }
    }

    /// A vector that travels whole, even if the target cannot compute with it.
    fn whole(&mut self, vector: Operand) -> Operand {
        let (ty, value) = (self.f.type_of(vector), self.split_of(vector));
        if self.step(ty) > 1 {
            return self.slice(value, 0, ty.lanes());
        }
        let lanes: Vec<_> = (0..ty.lanes()).map(|lane| self.slice(value, lane, 1)).collect();
        self.long_op(Opcode::BUILD_VECTOR, ty, lanes.into_iter())
    }
}
