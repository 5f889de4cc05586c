//! Which types and generic operations selection takes.

use tiedown_mir::target::Legality;
use tiedown_mir::{Libcall, Opcode, RegClass, Scalar, Type};

use crate::registers::{PAIR, PREDICATE, SINGLE};

/// The bits of a register above a narrow integer are undefined.
pub(crate) fn class_for(ty: Type) -> Option<RegClass> {
    match ty.scalar() {
        _ if ty.is_vector() => None,
        Scalar::I128 => None,
        Scalar::I1 => Some(PREDICATE),
        Scalar::I64 | Scalar::F64 => Some(PAIR),
        _ => Some(SINGLE),
    }
}

pub(crate) fn legality(opcode: Opcode, ty: Type, from: Type) -> Legality {
    use {Legality::*, Opcode as O};
    let narrow = |ty| matches!(ty, Type::I8 | Type::I16);
    let helper = |single, double| Libcall(if ty == Type::I64 { double } else { single });
    match opcode {
        O::UDIV | O::SDIV | O::UREM | O::SREM | O::UMULH | O::SMULH if narrow(ty) => Promote,
        O::SHL | O::LSHR | O::ASHR | O::SMIN | O::SMAX | O::UMIN | O::UMAX if narrow(ty) => Promote,
        O::ABS | O::CLZ | O::CTZ | O::POPCNT | O::FPTOSI | O::FPTOUI if narrow(ty) => Promote,
        O::SITOFP | O::UITOFP if narrow(from) || from == Type::I1 => Promote,
        O::FPTOSI | O::FPTOUI if ty == Type::I1 => Promote,
        O::UDIV => helper(self::Libcall::HexagonDivU32, self::Libcall::HexagonDivU64),
        O::SDIV => helper(self::Libcall::HexagonDivI32, self::Libcall::HexagonDivI64),
        O::UREM => helper(self::Libcall::HexagonRemU32, self::Libcall::HexagonRemU64),
        O::SREM => helper(self::Libcall::HexagonRemI32, self::Libcall::HexagonRemI64),
        O::FDIV if ty == Type::F64 => Libcall(self::Libcall::HexagonDivF64),
        O::ROTL | O::ROTR | O::CMPXCHG if narrow(ty) => Expand,
        O::UMULH | O::SMULH if ty == Type::I64 => Expand,
        O::FMA if ty == Type::F64 => Expand,
        O::SADDO | O::UADDO | O::SSUBO | O::USUBO | O::SMULO | O::UMULO | O::ATOMIC_RMW => Expand,
        O::FREM | O::SQRT | O::FLOOR | O::CEIL | O::FTRUNC | O::NEAREST => Expand,
        O::SWITCH => Expand,
        _ => Legal,
    }
}
