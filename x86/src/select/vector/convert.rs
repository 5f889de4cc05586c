//! Conversions between lanes of different types.

use tiedown_mir::{FloatCond, Opcode, Operand, Type};

use super::float::by_width;
use super::picks::Picks;
use super::shuffle::{HIGH_UNPACKS, LOW_UNPACKS};
use super::{Unit, imm, size};
use crate::features::Level;
use crate::table::{Op, Op::*, Width, Width::*};

const TWO_TO_31: f64 = (1u64 << 31) as f64;

/// The instruction for `snarrow` or `unarrow` of lanes of this width.
pub(super) fn pack(opcode: Opcode, from: Width) -> Op {
    match (opcode, from) {
        (Opcode::SNARROW, W16) => PACKSSWB,
        (Opcode::SNARROW, _) => PACKSSDW,
        (_, W16) => PACKUSWB,
        _ => PACKUSDW,
    }
}

impl Unit<'_, '_, '_> {
    pub(super) fn extend(&mut self, signed: bool, to: Width, a: Operand) -> Operand {
        let (from, whole) = (self.lower.width(a), self.high_half_of(a).filter(|_| !self.is_wide()));
        let is_one_unpack = whole.is_some() && !signed && to as u8 == from as u8 + 1;
        if self.level >= Level::Sse41 && !is_one_unpack {
            let [zero, sign] = match (from, to) {
                (W8, W16) => [PMOVZXBW, PMOVSXBW],
                (W8, W32) => [PMOVZXBD, PMOVSXBD],
                (W8, _) => [PMOVZXBQ, PMOVSXBQ],
                (W16, W32) => [PMOVZXWD, PMOVSXWD],
                (W16, _) => [PMOVZXWQ, PMOVSXWQ],
                _ => [PMOVZXDQ, PMOVSXDQ],
            };
            return self.folding(if signed { sign } else { zero }, &[a]);
        }
        (from as usize..to as usize).fold(whole.unwrap_or(a), |value, lane| {
            let filler =
                if signed { self.op([PCMPGTB, PCMPGTW, PCMPGTD][lane], &[self.zero(), value]) } else { self.zero() };
            let unpacks = if whole.is_some() && lane == from as usize { HIGH_UNPACKS } else { LOW_UNPACKS };
            self.op(unpacks[lane], &[value, filler])
        })
    }

    /// The vector of 16 bytes whose high half is `value`.
    fn high_half_of(&self, value: Operand) -> Option<Operand> {
        let &[whole @ Operand::Reg(_), _, ref picks @ ..] = self.lower.cx.matching(value, Opcode::SHUFFLE)? else {
            return None;
        };
        let is_high = picks.iter().copied().eq((picks.len()..2 * picks.len()).map(imm));
        (is_high && [value, whole].map(|value| size(self.type_of(value))) == [8, 16]).then_some(whole)
    }

    pub(super) fn truncate(&mut self, to: Type, a: Operand) -> Operand {
        let ratio = size(self.type_of(a)) / size(to);
        let picks = Picks::of_lanes(Width::of(to), (0..to.lanes()).map(|lane| Some((lane * ratio) as usize)));
        self.shuffle(a, a, picks)
    }

    pub(super) fn narrow(&mut self, opcode: Opcode, a: Operand) -> Operand {
        let (op, is_wide) = (pack(opcode, self.lower.width(a)), self.is_wide());
        let halves = [self.half_of(a, false), self.half_of(a, is_wide)];
        self.half().op(op, &halves)
    }

    pub(super) fn convert_to_floats(&mut self, opcode: Opcode, lane: Width, a: Operand) -> Operand {
        let forms = if opcode == Opcode::SITOFP { [CVTDQ2PS, CVTDQ2PD] } else { [CVTPD2PS, CVTPS2PD] };
        self.folding(by_width(lane, forms), &[a])
    }

    /// The instructions give the lowest integer for whatever does not fit.
    pub(super) fn floats_to_signed(&mut self, a: Operand, unchecked: bool) -> Operand {
        let from = self.lower.width(a);
        if unchecked {
            return self.folding(by_width(from, [CVTTPS2DQ, CVTTPD2DQ]), &[a]);
        }
        let (ordered, _) = self.compare_floats(from, a, a, FloatCond::Ord);
        let number = self.op(PAND, &[ordered, a]);
        if from == W64 {
            let bounded = self.op(MINPD, &[number, self.float(W64, i32::MAX.into())]);
            return self.op(CVTTPD2DQ, &[bounded]);
        }
        let (too_high, _) = self.compare_floats(W32, a, self.float(W32, TWO_TO_31), FloatCond::Oge);
        let converted = self.op(CVTTPS2DQ, &[number]);
        self.op(PXOR, &[converted, too_high])
    }

    pub(super) fn floats_to_unsigned(&mut self, a: Operand) -> Operand {
        let (from, ty) = (self.lower.width(a), self.type_of(a));
        // A NaN gives the second operand.
        let a = self.op(by_width(from, [MAXPS, MAXPD]), &[a, self.zero()]);
        if from == W64 {
            let bounded = self.op(MINPD, &[a, self.float(W64, u32::MAX.into())]);
            let whole = self.round(Opcode::FTRUNC, W64, bounded);
            // From this magnitude on, the low bits of a float are those of its integer.
            let aligned = self.op(ADDPD, &[whole, self.float(W64, (1u64 << 52) as f64)]);
            return self.shuffle(
                aligned,
                aligned,
                Picks::of_lanes(W32, (0..ty.lanes() as usize).map(|lane| Some(2 * lane))),
            );
        }
        let [large, too_large] =
            [1.0, 2.0].map(|times| self.compare_floats(W32, a, self.float(W32, times * TWO_TO_31), FloatCond::Oge).0);
        let excess = self.op(PAND, &[large, self.float(W32, TWO_TO_31)]);
        let reduced = self.op(SUBPS, &[a, excess]);
        let parts = [self.op(CVTTPS2DQ, &[reduced]), self.op(PSLLD_RI, &[large, imm(31)])];
        let converted = self.op(POR, &parts);
        self.op(POR, &[converted, too_large])
    }
}
