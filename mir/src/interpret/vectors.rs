//! The operations that work across lanes.

use super::Value;
use crate::eval::signed;
use crate::{Opcode, Type};

/// The result, of type `ty`, of an operation from `sdot` to `splat`.
pub(super) fn across_lanes(opcode: Opcode, ty: Type, a: &Value, b: &Value, word: Type) -> Value {
    let (width, group) = (a.ty().lane_bits(word), (a.ty().lanes() / ty.lanes()) as usize);
    let term = |lane: usize| match (opcode, a.lane(lane), b.lane(lane)) {
        (Opcode::SDOT, a, b) => signed(a, width).wrapping_mul(signed(b, width)) as u128,
        (Opcode::UDOT, a, b) => a * b,
        (Opcode::USAD, a, b) => a.abs_diff(b),
        (Opcode::BITMASK, a, _) => a >> (width - 1) << lane,
        (_, a, _) => a,
    };
    Value::from_lanes(ty, word, |lane| match opcode {
        Opcode::SPLAT => a.bits(),
        Opcode::SWIZZLE => a.lanes().get(b.lane(lane) as usize).copied().unwrap_or(0),
        _ => (lane * group..(lane + 1) * group).map(term).fold(0, u128::wrapping_add),
    })
}
