//! Which types and generic operations selection takes.

use tiedown_mir::target::{Legality, Optional};
use tiedown_mir::{Opcode, RegClass, Scalar, Type};

use crate::registers::{FPR64, FPR128, GPR32, GPR64};

fn bits(ty: Type) -> u32 {
    ty.lane_bits(Type::I64)
}

pub(crate) fn class_for(ty: Type) -> Option<RegClass> {
    if ty.is_vector() {
        let has_lanes = !ty.is_ref() && (8..=64).contains(&bits(ty)) && matches!(ty.lanes(), 2 | 4 | 8 | 16);
        return (has_lanes && ty.bytes(Type::I64) <= 16).then_some(FPR128);
    }
    match ty.scalar() {
        Scalar::I128 => None,
        Scalar::F32 | Scalar::F64 => Some(FPR64),
        _ => Some(if bits(ty) == 64 { GPR64 } else { GPR32 }),
    }
}

pub(crate) fn legality(opcode: Opcode, ty: Type, from: Type) -> Legality {
    use Opcode as O;
    let narrow = |ty| matches!(ty, Type::I1 | Type::I8 | Type::I16);
    match opcode {
        O::FREM | O::CONCAT => Legality::Expand,
        O::SITOFP | O::UITOFP if narrow(from) => Legality::Promote,
        _ if !narrow(ty) => Legality::Legal,
        O::ROTL | O::ROTR | O::UMULH | O::SMULH => Legality::Expand,
        O::SADDO | O::UADDO | O::SSUBO | O::USUBO | O::SMULO | O::UMULO => Legality::Expand,
        O::UDIV | O::SDIV | O::UREM | O::SREM | O::SHL | O::LSHR | O::ASHR | O::ICMP => Legality::Promote,
        O::SMIN | O::SMAX | O::UMIN | O::UMAX | O::ABS | O::CLZ | O::CTZ | O::POPCNT | O::BSWAP => Legality::Promote,
        O::FPTOSI | O::FPTOUI => Legality::Promote,
        _ => Legality::Legal,
    }
}

pub(crate) fn selects(Optional { opcode, ty, from, .. }: Optional) -> bool {
    use Opcode as O;
    if class_for(ty).is_none() || class_for(from).is_none() {
        return false;
    }
    match opcode {
        O::FMINIMUM | O::FMAXIMUM => true,
        _ if !from.is_vector() => false,
        O::SUM | O::BITMASK => true,
        _ if !ty.is_vector() => false,
        O::ADD | O::PTR_ADD | O::SUB | O::AND | O::OR | O::XOR | O::ABS | O::POPCNT | O::ICMP | O::BITSELECT => true,
        O::SHL | O::LSHR | O::ASHR | O::SADD_SAT | O::UADD_SAT | O::SSUB_SAT | O::USUB_SAT | O::SWIZZLE => true,
        O::ZEXT | O::SEXT | O::TRUNC | O::SNARROW | O::UNARROW | O::SDOT | O::UDOT | O::USAD => true,
        O::MUL | O::UMULH | O::SMULH | O::SMIN | O::SMAX | O::UMIN | O::UMAX | O::UAVG | O::CLZ => bits(ty) < 64,
        O::QMUL => matches!(bits(ty), 16 | 32),
        O::FADD | O::FSUB | O::FMUL | O::FDIV | O::FMA | O::FMIN | O::FMAX | O::FCMP | O::FNEG | O::FABS => true,
        O::SQRT | O::FLOOR | O::CEIL | O::FTRUNC | O::NEAREST | O::FPEXT | O::FPTRUNC | O::FPTOSI | O::FPTOUI => true,
        // Narrowing afterwards would round twice.
        O::SITOFP | O::UITOFP => bits(from) <= bits(ty),
        _ => false,
    }
}
