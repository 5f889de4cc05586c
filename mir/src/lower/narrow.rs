//! Integers of fewer than 32 bits at calls and returns.
//!
//! clang and rustc read all 32 bits of such an argument. Tiedown's own code reads only the value's.

use super::{Rules, Selector};
use crate::{CallParts, Error, Extension, MachineFunction, Opcode, Operand, Passing, Result, Type};

/// Refuses an `i8` or `i16` argument that does not say how it is extended, unless both ways give the same.
pub(crate) fn check_narrow_arguments(f: &MachineFunction, call: CallParts<'_>) -> Result<()> {
    let is_unclear = |(value, passing): (Operand, Passing)| {
        f.type_of(value).is_narrow()
            && passing == Passing::Value
            && !matches!(value, Operand::Const(_, 0..) | Operand::Undef(_))
    };
    call.arguments().find(|&argument| is_unclear(argument)).map_or(Ok(()), |(value, _)| {
        Err(Error::new(format!(
            "an {} argument may reach native code, which relies on how it is extended: write `zext`, `sext` or `anyext` \
             before it (`Param::extended` or `Call::extend`)",
            f.type_of(value)
        )))
    })
}

impl Selector<'_> {
    /// `value` as it leaves the function: an `i32` if it is to be extended, and otherwise itself.
    #[inline]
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
