//! Loads and stores of vectors, each one access of exactly the vector's bytes.

use tiedown_mir::{Flags, Operand, Type};

use super::size;
use crate::select::Lower;
use crate::select::address::Source;
use crate::table::{Op, Width::*};

impl Lower<'_, '_> {
    /// A short vector is followed by zeros in its register.
    #[inline(never)]
    pub(in crate::select) fn load_vector(&mut self, d: Operand, memory: Source, flags: Flags) {
        let bytes = size(self.type_of(d));
        let encoding = self.unit(bytes).encoding();
        let opcode = match bytes {
            2 => {
                let word = self.cx.temp(Type::I32);
                self.access(Op::MOVZX_16.at(W32), &[word], memory, &[], flags);
                return self.op(Op::MOVD_IN, encoding, &[d, word]);
            }
            4 => Op::MOVD_M.at(encoding),
            8 => Op::MOVQ_M.at(encoding),
            16 => Op::MOVUPS.at(W32),
            _ => Op::MOVDQU.at(encoding),
        };
        self.access(opcode, &[d], memory, &[], flags);
    }

    #[inline(never)]
    pub(in crate::select) fn store_vector(&mut self, value: Operand, memory: Source, flags: Flags) {
        let bytes = size(self.type_of(value));
        let mut unit = self.unit(bytes);
        let (opcode, value) = match bytes {
            2 => (Op::MOV_MR.at(W16), unit.op(Op::MOVD_LOW, &[value])),
            4 => (Op::MOVD_MR.at(unit.encoding()), value),
            8 => (Op::MOVQ_MR.at(unit.encoding()), value),
            16 => (Op::MOVUPS_MR.at(W32), value),
            _ => (Op::MOVDQU_MR.at(unit.encoding()), value),
        };
        self.access(opcode, &[], memory, &[value], flags);
    }
}
