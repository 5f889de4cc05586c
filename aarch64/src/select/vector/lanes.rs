//! Moving lanes into, out of and between vectors.

use arrayvec::ArrayVec;
use tiedown_mir::{Operand, Type};

use super::super::{Lower, imm, or_zero};
use super::{BYTES, last_at_most};
use crate::table::{Op, Size, Size::*};

/// For each byte of a result, the byte of two registers that it takes, if it matters.
type Picks = [Option<u32>; 16];

/// Whether each lane is the one that `source` names.
fn follows(picks: &Picks, lane: Size, modulus: u32, source: impl Fn(u32) -> u32) -> bool {
    let wanted = |byte: u32| (source(byte >> lane as u32) * lane.bytes() + byte % lane.bytes()) % modulus;
    (0..).zip(picks).all(|(byte, pick)| pick.is_none_or(|pick| pick == wanted(byte)))
}

impl Lower<'_, '_> {
    pub(super) fn splat(&mut self, lane: Size, value: Operand) -> Operand {
        match self.type_of(value).is_float() {
            true => self.neon(Op::VDUP_LANE, lane, &[value, imm(0)]),
            false => self.neon(Op::VDUP, lane, &[or_zero(value)]),
        }
    }

    pub(super) fn build_vector(&mut self, ty: Type) -> Operand {
        let lanes: ArrayVec<_, 16> = self.cx.f.uses(self.inst).iter().copied().collect();
        let (lane, is_known) = (Size::of(ty), |value: Operand| value.number().is_some());
        let constants = self
            .cx
            .f
            .constant_of_lanes(ty, |n| lanes[n].number().unwrap_or(0))
            .filter(|_| lanes.iter().copied().any(is_known));
        let start = constants.unwrap_or_else(|| self.splat(lane, lanes[0]));
        let is_missing = |value| {
            !is_known(value) && !matches!(value, Operand::Undef(_)) && (constants.is_some() || value != lanes[0])
        };
        let missing = (0..).zip(&lanes).filter(|&(_, &value)| is_missing(value));
        missing.fold(start, |vector, (index, &value)| self.insert_lane(lane, vector, value, index))
    }

    pub(super) fn extract_lane(&mut self, vector: Operand, index: i64) -> Operand {
        let ty = self.type_of(vector);
        match (ty.is_float(), last_at_most(ty, index)) {
            (true, 0) => vector,
            (true, index) => self.neon(Op::VDUP_LANE, Size::of(ty), &[vector, imm(index)]),
            (false, index) => self.compute(Op::VUMOV, Size::of(ty), &[vector, imm(index)]),
        }
    }

    pub(super) fn insert_lane(&mut self, lane: Size, vector: Operand, value: Operand, index: u32) -> Operand {
        match self.type_of(value).is_float() {
            true => self.neon(Op::VINS_LANE, lane, &[vector, imm(index), value, imm(0)]),
            false => self.neon(Op::VINS, lane, &[vector, imm(index), or_zero(value)]),
        }
    }

    pub(super) fn shuffle(&mut self, a: Operand, b: Operand) -> Operand {
        let (ty, mut picks) = (self.type_of(a), Picks::default());
        let (bytes, count) = (Size::of(ty).bytes(), ty.lanes());
        for (places, index) in picks.chunks_mut(bytes as usize).zip(&self.cx.f.uses(self.inst)[2..]) {
            let Some(index) = index.number().and_then(|index| u32::try_from(index).ok()) else { continue };
            let start = if index >= count && a != b { 16 } else { 0 } + index % count * bytes;
            (start..).zip(places).for_each(|(byte, place)| *place = Some(byte));
        }
        let [a, b] = [a, b].map(|value| if let Operand::Undef(ty) = value { Operand::Const(ty, 0) } else { value });
        let swapped = picks.map(|pick| pick.map(|pick| pick ^ 16));
        let is_single = |picks: &Picks| picks.iter().flatten().all(|&pick| pick < 16);
        let found = match (is_single(&picks), is_single(&swapped)) {
            (true, _) => self.permute_one(&picks, a),
            (_, true) => self.permute_one(&swapped, b),
            _ => self.permute(&picks, 32, a, b).or_else(|| self.permute(&swapped, 32, b, a)),
        };
        found.unwrap_or_else(|| {
            let mut indices = |picks: &Picks| {
                self.cx.f.constant_of_lanes(BYTES, |n| picks[n].unwrap_or(0).into()).expect("they are few enough")
            };
            let (first, second) = (indices(&picks), indices(&swapped));
            match (is_single(&picks), is_single(&swapped)) {
                (true, _) => self.neon(Op::VTBL, B, &[a, first]),
                (_, true) => self.neon(Op::VTBL, B, &[b, second]),
                _ => {
                    let partial = self.neon(Op::VTBL, B, &[a, first]);
                    self.neon(Op::VTBX, B, &[partial, b, second])
                }
            }
        })
    }

    fn permute_one(&mut self, picks: &Picks, a: Operand) -> Option<Operand> {
        if follows(picks, B, 16, |n| n) {
            return Some(a);
        }
        let first = picks.iter().flatten().next()?;
        for lane in [D, S, H, B] {
            if follows(picks, lane, 16, |_| first / lane.bytes()) {
                return Some(self.neon(Op::VDUP_LANE, lane, &[a, imm(first / lane.bytes())]));
            }
            let reverses = |&(_, within): &(Op, Size)| {
                lane < within && follows(picks, lane, 16, |n| n ^ (within.bytes() / lane.bytes() - 1))
            };
            if let Some((op, _)) = [(Op::VREV16, H), (Op::VREV32, S), (Op::VREV64, D)].into_iter().find(reverses) {
                return Some(self.neon(op, lane, &[a]));
            }
        }
        self.permute(picks, 16, a, a)
    }

    /// The one instruction on two registers that makes `picks`, if there is one.
    fn permute(&mut self, picks: &Picks, modulus: u32, a: Operand, b: Operand) -> Option<Operand> {
        type Source = fn(u32, u32) -> u32;
        const PATTERNS: [(Op, Source); 6] = [
            (Op::VZIP1, |n, count| n / 2 + n % 2 * count),
            (Op::VZIP2, |n, count| n / 2 + n % 2 * count + count / 2),
            (Op::VUZP1, |n, _| 2 * n),
            (Op::VUZP2, |n, _| 2 * n + 1),
            (Op::VTRN1, |n, count| (n & !1) + n % 2 * count),
            (Op::VTRN2, |n, count| (n | 1) + n % 2 * count),
        ];
        if let Some(start) = (1..16u32).find(|start| follows(picks, B, modulus, |n| n + start)) {
            return Some(self.neon(Op::VEXT, B, &[a, b, imm(start)]));
        }
        for lane in [D, S, H, B] {
            let count = 16 / lane.bytes();
            if let Some((op, _)) =
                PATTERNS.into_iter().find(|(_, source)| follows(picks, lane, modulus, |n| source(n, count)))
            {
                return Some(self.neon(op, lane, &[a, b]));
            }
            let (to, from) =
                (0..).zip(picks).find_map(|(byte, pick)| pick.filter(|&pick| pick != byte).map(|pick| (byte, pick)))?;
            let (to, from): (u32, u32) = (to / lane.bytes(), from / lane.bytes());
            if follows(picks, lane, modulus, |n| if n == to { from } else { n }) {
                return Some(self.neon(
                    Op::VINS_LANE,
                    lane,
                    &[a, imm(to), if from < count { a } else { b }, imm(from % count)],
                ));
            }
        }
        None
    }
}
