//! What is known of the high bits of every lane.

use tiedown_mir::{Opcode as O, Operand};

use super::Unit;

/// How many defs deep a question goes.
const MAX_DEPTH: u32 = 4;

impl Unit<'_, '_, '_> {
    /// How many of the top bits are zero.
    pub(super) fn leading_zeros(&self, value: Operand) -> u32 {
        self.top_bits(value, false, MAX_DEPTH)
    }

    /// How many of the top bits are the same as the highest, or zero if nothing is known.
    pub(super) fn sign_bits(&self, value: Operand) -> u32 {
        self.top_bits(value, true, MAX_DEPTH).max(self.leading_zeros(value))
    }

    fn top_bits(&self, value: Operand, signed: bool, depth: u32) -> u32 {
        let (f, ty) = (&*self.lower.cx.f, self.type_of(value));
        let width = f.bits(ty);
        let Some(def) = self.lower.cx.def(value).filter(|_| depth > 0) else {
            let count = |bits: i64| (if signed && bits < 0 { !bits } else { bits } << (64 - width)).leading_zeros();
            let lanes = (0..ty.lanes() as usize).map(|lane| f.constant_lane(value, lane).map_or(0, count));
            return lanes.min().unwrap_or(0).min(width);
        };
        let [a, b, c] = self.lower.uses(def);
        let of = |value| self.top_bits(value, signed, depth - 1);
        let added = || width - f.bits(self.type_of(a));
        match (f.opcode(def), signed, b.number().map(|amount| amount as u32 & (width - 1))) {
            (O::ZEXT, ..) => added() + if signed { 0 } else { of(a) },
            (O::SPLAT, ..) => of(a),
            (O::SEXT, true, _) => added() + of(a).max(1),
            (O::LSHR, false, Some(amount)) | (O::ASHR, true, Some(amount)) => {
                (of(a).max(signed.into()) + amount).min(width)
            }
            (O::AND | O::UMIN, false, _) => of(a).max(of(b)),
            (O::AND | O::OR | O::XOR | O::SMIN | O::SMAX | O::UMIN | O::UMAX, ..) => of(a).min(of(b)),
            (O::ADD, ..) | (O::SUB, true, _) => of(a).min(of(b)).saturating_sub(1),
            (O::BITSELECT, ..) => of(b).min(of(c)) * u32::from(!signed || f[def].flags.unchecked),
            (O::ICMP | O::FCMP, true, _) => width,
            _ => 0,
        }
    }
}
