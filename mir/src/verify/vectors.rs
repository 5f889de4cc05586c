//! The operands and types of the [optional](Opcode::is_optional) operations, which came with vector units.

use super::generic::{all_are, is_number, value_type};
use crate::{Inst, MachineFunction, Opcode, Operand, Type};

fn is_index(ty: Option<Type>) -> bool {
    ty.is_some_and(|ty| is_number(ty) && !ty.is_vector())
}

/// Whether a masked access of a `ty` at `place` is well formed, and the rule for it.
pub(super) fn masked_access(
    f: &MachineFunction,
    inst: Inst,
    ty: Option<Type>,
    place: &[Operand],
) -> (bool, &'static str) {
    let fits = |ty: Type| {
        let &[address, Operand::Imm(offset), mask] = place else { return None };
        let (address, mask) = (value_type(f, address)?, value_type(f, mask)?);
        let is_address = address.is_pointer() && (!address.is_vector() || address == ty.with_lane(address));
        let is_mask = mask == ty.with_lane(Type::I1) || mask == ty.as_int(f.word);
        Some(is_address && is_mask && ty.is_vector() && ty.lane() != Type::I1 && i32::try_from(offset).is_ok())
    };
    let rule = "moves a vector of lanes wider than i1, takes one address or one for each lane, a 32-bit offset and a mask, \
                and is neither volatile nor atomic";
    (ty.and_then(fits) == Some(true) && !f[inst].flags.is_pinned(), rule)
}

/// Whether the operation is well formed, and the rule for it.
#[inline(never)]
pub(super) fn check(f: &MachineFunction, opcode: Opcode, uses: &[Operand], result: Type) -> (bool, &'static str) {
    use Opcode as O;
    let ty = |index: usize| value_type(f, *uses.get(index)?);
    let same = |count| all_are(f, uses, count, result);
    let only = ty(0).filter(|_| uses.len() == 1);
    match opcode {
        O::SADD_SAT | O::UADD_SAT | O::SSUB_SAT | O::USUB_SAT | O::UAVG => {
            (is_number(result) && same(2), "takes two integers of the result's type, wider than i1")
        }
        O::QMUL => {
            let fits = is_number(result) && f.bits(result) <= 64 && same(2);
            (fits, "takes two integers of the result's type, of 8 to 64 bits")
        }
        O::FMINIMUM | O::FMAXIMUM => (result.is_float() && same(2), "takes two floats of the result's type"),
        O::FMULADD => (result.is_float() && same(3), "takes three floats of the result's type"),
        O::BITSELECT => {
            let fits = ty(0) == Some(result.as_int(f.word)) && all_are(f, &uses[1..], 2, result) && !result.is_ref();
            (fits, "takes integers as wide as the result's lanes, and two values of its type, which is not ref")
        }
        O::SNARROW | O::UNARROW => {
            let wide = Type::int(2 * f.bits(result)).map(|wide| result.with_lane(wide));
            (is_number(result) && wide.is_some() && only == wide, "takes an integer of twice the width")
        }
        O::SDOT | O::UDOT | O::USAD => {
            let groups = |from: Type| {
                is_number(from) && from.lanes() > result.lanes() && from.bytes(f.word) == result.bytes(f.word)
            };
            let fits = is_number(result) && ty(0).is_some_and(|from| groups(from) && all_are(f, uses, 2, from));
            (fits, "takes two vectors of integers of one type, and gives as many bits in fewer lanes")
        }
        O::SUM => {
            let fits = is_number(result) && only.is_some_and(|from| from.is_vector() && from.lane() == result);
            (fits, "takes a vector of integers wider than i1, and gives a lane")
        }
        O::BITMASK => {
            let fits = only.is_some_and(|from| from.is_vector() && from.is_int() && from.lanes() <= f.bits(result));
            (
                fits && is_index(Some(result)),
                "takes a vector of integers, and gives an integer with a bit for each lane",
            )
        }
        O::SWIZZLE => (result == Type::I8.vector(16) && same(2), "takes two i8x16 and gives a third"),
        O::SPLAT => (result.is_vector() && only == Some(result.lane()), "takes a lane"),
        O::BUILD_VECTOR => {
            (result.is_vector() && all_are(f, uses, result.lanes() as usize, result.lane()), "takes each lane")
        }
        O::EXTRACT_LANE => {
            let vector = ty(0).is_some_and(|vector| vector.is_vector() && vector.lane() == result);
            (vector && uses.len() == 2 && is_index(ty(1)), "takes a vector and an integer, and gives a lane")
        }
        O::INSERT_LANE => {
            let fits = result.is_vector() && ty(0) == Some(result) && ty(1) == Some(result.lane());
            (fits && uses.len() == 3 && is_index(ty(2)), "takes a vector of the result's type, a lane and an integer")
        }
        _ => {
            let from = ty(0).filter(|from| from.is_vector() && ty(1) == Some(*from) && from.lane() == result.lane());
            let picks = |from: Type| {
                let lanes = -i64::from(!from.is_ref())..2 * i64::from(from.lanes());
                uses[2..].iter().all(|pick| matches!(pick, Operand::Imm(lane) if lanes.contains(lane)))
            };
            let fits = from.is_some_and(picks) && result.is_vector() && uses.len() == 2 + result.lanes() as usize;
            (fits, "takes two vectors of one type, and the number of one of their lanes for each lane of the result")
        }
    }
}
