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

    /// Selects a `masked_load` into `d`, or a `masked_store`.
    pub(super) fn masked_access(&mut self, d: Operand) {
        let (op, pointer, offset, registers) = match *self.cx.f.uses(self.inst) {
            [value, pointer, offset, mask] => (Op::PMASKMOVD_MR, pointer, offset, [mask, value]),
            [pointer, offset, mask] => (Op::PMASKMOVD, pointer, offset, [d, mask]),
            _ => unreachable!("a masked access has an address, an offset and a mask"),
        };
        let (memory, bytes) = (Source::Memory(self.address(pointer, offset)), size(self.type_of(registers[0])));
        let encoding = self.unit(bytes).encoding();
        self.op_with(op, encoding, &registers, memory, &[]);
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
