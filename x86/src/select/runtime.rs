//! Faults that continue, patchable constants and compressed references.

use tiedown_mir::{Opcode, Operand, Scalar, Type};

use super::Lower;
use crate::table::{Op, Width::*};

impl Lower<'_, '_> {
    /// Selects a branch that needs no test, because a fault or a patch decides it. Tells whether this is one.
    #[inline]
    pub(super) fn branch_from_outside(&mut self, condition: Operand, if_true: Operand, if_false: Operand) -> bool {
        let Some(def) = self.cx.fuse_state(condition, &[Opcode::FAULTED, Opcode::PATCHABLE_CONST]) else {
            return false;
        };
        match *self.cx.f.uses(def) {
            [id] => self.op(Op::JMP_PATCHED, W32, &[id, if_true, if_false]),
            _ => self.op(Op::JMP_FAULTED, W32, &[if_true, if_false]),
        }
        true
    }

    pub(super) fn faulted(&mut self, d: Operand) {
        if !self.cx.is_fused(self.inst) {
            self.op(Op::SET_FAULTED, W32, &[d]);
        }
    }

    pub(super) fn patchable_const(&mut self, d: Operand, id: Operand) {
        let scalar = Operand::Imm(self.type_of(d).scalar() as i64);
        self.op(Op::MOV_PATCHED, self.width(d).wide(), &[d, id, scalar]);
    }

    /// An address's index as the register of the compressed reference whose bits it is, if it is that.
    #[inline]
    pub(super) fn compressed_index(&mut self, index: Operand) -> Operand {
        if !self.cx.f.contains_type(Scalar::Ref32) {
            return index;
        }
        let source = self.matching(index, Opcode::ZEXT).and_then(|(bits, _)| self.matching(bits, Opcode::BITCAST));
        match source {
            Some((compressed @ Operand::Reg(_), _))
                if self.type_of(compressed) == Type::REF32 && self.bits(compressed) <= 32 =>
            {
                // Only a reference may share a register with another.
                let whole = self.cx.temp(Type::REF);
                self.alias(whole, compressed);
                whole
            }
            _ => index,
        }
    }
}
