//! Which opcodes and types a function has, so that a pass with nothing to do need not walk it.

use crate::opcode::GENERIC;
use crate::{MachineFunction, Opcode, Operand, Scalar, Stage, Type};

/// Making a register or an instruction adds to it, and removing one takes nothing away.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Summary {
    opcodes: [u64; GENERIC.len().div_ceil(64)],
    /// A bit for each scalar, and [`VECTORS`].
    types: u32,
}

const VECTORS: u32 = 1 << 31;

impl Summary {
    #[inline]
    pub fn add_type(&mut self, ty: Type) {
        self.types |= 1 << ty.scalar() as u32 | if ty.is_vector() { VECTORS } else { 0 };
    }

    #[inline]
    pub fn add_opcode(&mut self, opcode: Opcode) {
        if opcode.row().is_none() && opcode != Opcode::NOP {
            self.opcodes[opcode.index() / 64] |= 1 << (opcode.index() % 64);
        }
    }

    #[inline]
    pub fn add_constants(&mut self, stage: Stage, operands: &[Operand]) {
        for operand in if stage == Stage::Generic { operands } else { &[] } {
            // Passes put other constants in place as they please.
            if let Operand::Const(ty, _) | Operand::Pooled(ty, _) | Operand::Undef(ty) = *operand
                && (ty.is_vector() || ty == Type::I128)
            {
                self.add_type(ty);
            }
        }
    }

    fn of(f: &MachineFunction) -> Summary {
        let mut summary = Summary::default();
        f.vregs.values().for_each(|vreg| summary.add_type(vreg.ty));
        for data in f.insts.values() {
            summary.add_opcode(data.opcode);
            summary.add_constants(f.stage, &f.operands[data.span()]);
        }
        summary
    }
}

impl MachineFunction {
    /// Whether the function has, or once had, an instruction with this generic opcode.
    #[inline]
    pub fn contains(&self, opcode: Opcode) -> bool {
        self.summary.opcodes[opcode.index() / 64] >> (opcode.index() % 64) & 1 != 0
    }

    /// Every opcode that it [contains](Self::contains).
    pub fn opcodes(&self) -> impl Iterator<Item = Opcode> + use<> {
        self.summary.opcodes.into_iter().enumerate().flat_map(|(word, bits)| {
            let rests = std::iter::successors(Some(bits), |&bits| Some(bits & bits.wrapping_sub(1)));
            rests
                .take_while(|&bits| bits != 0)
                .map(move |bits| Opcode::generic(64 * word + bits.trailing_zeros() as usize))
        })
    }

    /// Whether it has, or once had, a register with lanes of this type. A vector or `i128` constant counts too.
    #[inline]
    pub fn contains_type(&self, scalar: Scalar) -> bool {
        self.summary.types >> scalar as u32 & 1 != 0
    }

    /// Whether it has, or once had, a vector.
    #[inline]
    pub fn contains_vectors(&self) -> bool {
        self.summary.types & VECTORS != 0
    }

    /// Whether it has, or once had, a reference.
    #[inline]
    pub fn has_references(&self) -> bool {
        self.contains_type(Scalar::Ref) | self.contains_type(Scalar::Ref32)
    }

    /// Works out afresh what the function [contains](Self::contains). Its methods keep that current, but a direct write
    /// of an opcode or a type does not. A context calls this on what it verifies, and after each pass of an embedder's.
    pub fn summarise(&mut self) {
        self.summary = Summary::of(self);
    }

    /// Whether [`contains`](Self::contains) and its like miss nothing.
    pub fn is_summarised(&self) -> bool {
        let (fresh, kept) = (Summary::of(self), &self.summary);
        fresh.types & !kept.types == 0 && fresh.opcodes.iter().zip(kept.opcodes).all(|(fresh, kept)| fresh & !kept == 0)
    }
}
