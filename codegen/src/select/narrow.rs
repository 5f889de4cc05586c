//! Integers of fewer than 32 bits at calls and returns.
//!
//! clang and rustc read all 32 bits of such an argument. Tiedown's own code reads only the value's.

use tiedown_mir::{Extension, Opcode, Operand, Result, Type};

use super::{Rules, Selector};

impl Selector<'_> {
    /// `value` as it leaves the function: an `i32` if it is to be extended, and otherwise itself.
    #[inline(always)]
    pub(super) fn extended(
        &mut self,
        rules: &mut impl Rules,
        value: Operand,
        how: Option<Extension>,
    ) -> Result<Operand> {
        let ty = self.f.type_of(value);
        let opcode = match (ty, how, value) {
            (Type::I1, ..) | (Type::I8 | Type::I16, Some(Extension::Zero), _) => Opcode::ZEXT,
            (Type::I8 | Type::I16, Some(Extension::Sign), _) => Opcode::SEXT,
            _ => return Ok(value),
        };
        match value {
            Operand::Reg(_) => self.compute(rules, opcode, Type::I32, &[value]),
            Operand::Const(_, bits) if opcode == Opcode::SEXT => Ok(Operand::Const(Type::I32, bits)),
            _ => Ok(Operand::Const(Type::I32, value.number().unwrap_or(0) & ((1 << self.f.bits(ty)) - 1))),
        }
    }
}
