//! Which operations on vectors selection takes, and which of them are one instruction.

use tiedown_mir::Opcode as O;
use tiedown_mir::target::Optional;

use crate::Features;
use crate::features::Level::{self, *};
use crate::table::{Op, Op::*, Width, Width::*};

pub(crate) fn selects(features: Features, Optional { opcode, ty, from, uniform }: Optional) -> bool {
    let (level, lane, source) = (features.level(), Width::of(ty), Width::of(from));
    match opcode {
        O::FMINIMUM | O::FMAXIMUM => true,
        O::MASKED_LOAD | O::MASKED_STORE => level >= Avx2 && lane >= W32 && super::size(ty) >= 16,
        _ if !from.is_vector() => false,
        O::MUL | O::AND | O::ICMP | O::FCMP | O::BITSELECT | O::BITMASK => true,
        O::ZEXT | O::SEXT | O::TRUNC | O::FPEXT | O::FPTRUNC | O::FNEG => true,
        O::UMULH => lane != W64,
        O::SMULH => lane == W16 || lane == W32 && level >= Sse41,
        O::SHL | O::LSHR => uniform || lane >= W32,
        O::ASHR => uniform && lane == W16 || lane == W32,
        O::SNARROW => source != W64,
        O::UNARROW => source == W16 || source == W32 && level >= Sse41,
        O::POPCNT | O::SWIZZLE => level >= Ssse3,
        O::QMUL => lane == W16 && level >= Ssse3,
        O::SDOT => (source, lane) == (W16, W32),
        O::USAD => (source, lane) == (W8, W64),
        O::SITOFP => source == W32,
        O::FPTOSI => lane == W32,
        O::FPTOUI => lane == W32 && (source == W32 || level >= Sse41),
        O::FMA => features.fma && level >= Avx,
        O::NEAREST | O::FLOOR | O::CEIL | O::FTRUNC => level >= Sse41,
        _ => instruction(opcode, lane, level).is_some(),
    }
}

/// The one instruction that does `opcode` with results of this width.
pub(super) fn instruction(opcode: O, lane: Width, level: Level) -> Option<Op> {
    // From the narrowest lane that has one.
    let (narrowest, forms): (Width, &[(Op, Level)]) = match opcode {
        O::OR => return Some(POR),
        O::XOR => return Some(PXOR),
        O::ADD | O::PTR_ADD => (W8, &[(PADDB, Sse2), (PADDW, Sse2), (PADDD, Sse2), (PADDQ, Sse2)]),
        O::SUB => (W8, &[(PSUBB, Sse2), (PSUBW, Sse2), (PSUBD, Sse2), (PSUBQ, Sse2)]),
        O::MUL => (W16, &[(PMULLW, Sse2), (PMULLD, Sse41)]),
        O::UMULH => (W16, &[(PMULHUW, Sse2)]),
        O::SMULH => (W16, &[(PMULHW, Sse2)]),
        O::SMIN => (W8, &[(PMINSB, Sse41), (PMINSW, Sse2), (PMINSD, Sse41)]),
        O::SMAX => (W8, &[(PMAXSB, Sse41), (PMAXSW, Sse2), (PMAXSD, Sse41)]),
        O::UMIN => (W8, &[(PMINUB, Sse2), (PMINUW, Sse41), (PMINUD, Sse41)]),
        O::UMAX => (W8, &[(PMAXUB, Sse2), (PMAXUW, Sse41), (PMAXUD, Sse41)]),
        O::ABS => (W8, &[(PABSB, Ssse3), (PABSW, Ssse3), (PABSD, Ssse3)]),
        O::SADD_SAT => (W8, &[(PADDSB, Sse2), (PADDSW, Sse2)]),
        O::UADD_SAT => (W8, &[(PADDUSB, Sse2), (PADDUSW, Sse2)]),
        O::SSUB_SAT => (W8, &[(PSUBSB, Sse2), (PSUBSW, Sse2)]),
        O::USUB_SAT => (W8, &[(PSUBUSB, Sse2), (PSUBUSW, Sse2)]),
        O::UAVG => (W8, &[(PAVGB, Sse2), (PAVGW, Sse2)]),
        O::SDOT => (W32, &[(PMADDWD, Sse2)]),
        O::USAD => (W64, &[(PSADBW, Sse2)]),
        O::SHL => (W32, &[(PSLLVD, Avx2), (PSLLVQ, Avx2)]),
        O::LSHR => (W32, &[(PSRLVD, Avx2), (PSRLVQ, Avx2)]),
        O::ASHR => (W32, &[(PSRAVD, Avx2)]),
        O::FADD => (W32, &[(ADDPS, Sse2), (ADDPD, Sse2)]),
        O::FSUB => (W32, &[(SUBPS, Sse2), (SUBPD, Sse2)]),
        O::FMUL => (W32, &[(MULPS, Sse2), (MULPD, Sse2)]),
        O::FDIV => (W32, &[(DIVPS, Sse2), (DIVPD, Sse2)]),
        O::SQRT => (W32, &[(SQRTPS, Sse2), (SQRTPD, Sse2)]),
        _ => return None,
    };
    let &(op, least) = forms.get((lane as usize).checked_sub(narrowest as usize)?)?;
    (level >= least).then_some(op)
}
