//! Integer operations whose result is one of their operands, or a constant, whatever the other operand is.

use tiedown_mir::{Opcode, Operand, Type};

/// The constant of an integer type with every bit set.
pub(crate) fn ones(ty: Type) -> Operand {
    Operand::Const(ty, if ty.lane() == Type::I1 { 1 } else { -1 })
}

/// The value of `opcode a, b`, of type `ty`, if it needs no instruction.
#[inline]
pub(crate) fn identity(opcode: Opcode, ty: Type, a: Operand, b: Operand) -> Option<Operand> {
    use Opcode as O;
    let zero = Operand::Const(ty, 0);
    let (other, constant) = match (a, b) {
        (_, Operand::Const(_, bits)) => (a, bits),
        (Operand::Const(_, 0), _) if matches!(opcode, O::SHL | O::LSHR | O::ASHR | O::ROTL | O::ROTR) => {
            return Some(zero);
        }
        (Operand::Const(_, bits), _) if opcode.commutes() => (b, bits),
        (Operand::Reg(x), Operand::Reg(y)) if x.vreg == y.vreg => {
            return match opcode {
                O::AND | O::OR | O::SMIN | O::SMAX | O::UMIN | O::UMAX => Some(a),
                O::SUB | O::XOR => Some(zero),
                _ => None,
            };
        }
        _ => return None,
    };
    match (opcode, constant) {
        (O::ADD | O::SUB | O::OR | O::XOR | O::UMAX | O::PTR_ADD, 0)
        | (O::SHL | O::LSHR | O::ASHR | O::ROTL | O::ROTR, 0)
        | (O::MUL | O::UDIV | O::SDIV, 1) => Some(other),
        (O::AND | O::MUL | O::UMULH | O::SMULH | O::UMIN, 0) | (O::UREM | O::SREM | O::UMULH, 1) => Some(zero),
        (O::AND | O::UMIN, _) if Operand::Const(ty, constant) == ones(ty) => Some(other),
        (O::OR | O::UMAX, _) if Operand::Const(ty, constant) == ones(ty) => Some(ones(ty)),
        _ => None,
    }
}
