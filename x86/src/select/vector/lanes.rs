//! Scalars into vectors and out of them.

use arrayvec::ArrayVec;
use tiedown_mir::{Operand, Type};

use super::picks::Picks;
use super::shuffle::LOW_UNPACKS;
use super::{Unit, imm, size};
use crate::features::Level;
use crate::table::{Op, Op::*, Width, Width::*};

pub(super) const BROADCASTS: [Op; 4] = [PBROADCASTB, PBROADCASTW, PBROADCASTD, PBROADCASTQ];

impl Unit<'_, '_, '_> {
    /// A vector whose first lane is `scalar`. An integer of 32 bits or more is followed by zeros.
    fn first_lane(&mut self, scalar: Operand) -> Operand {
        let ty = self.type_of(scalar);
        if ty.is_float() {
            return self.lower.cx.in_register(scalar);
        }
        self.half().folding(if Width::of(ty) == W64 { MOVQ_IN } else { MOVD_IN }, &[scalar])
    }

    /// The low bytes of a vector, as a scalar.
    fn low_end(&mut self, ty: Type, vector: Operand) -> Operand {
        if !ty.is_float() {
            return self.half().op(if Width::of(ty) == W64 { MOVQ_LOW } else { MOVD_LOW }, &[vector]);
        }
        // With a copy, a stack map could come to name a constant vector as this scalar.
        let scalar = self.lower.cx.temp(ty);
        self.lower.op(MOVAPS, W32, &[scalar, vector]);
        scalar
    }

    pub(super) fn bitcast(&mut self, to: Type, a: Operand) -> Operand {
        match self.lower.cx.f.cast_constant(to, a) {
            Some(constant) => constant,
            None if !self.type_of(a).is_vector() => self.first_lane(a),
            None if !to.is_vector() => self.low_end(to, a),
            None => a,
        }
    }

    pub(super) fn splat(&mut self, scalar: Operand) -> Operand {
        let lane = self.lower.width(scalar);
        if self.level >= Level::Avx2 {
            let op = BROADCASTS[lane as usize];
            let source = if self.load_for(op, scalar).is_some() { scalar } else { self.first_lane(scalar) };
            return self.folding(op, &[source]);
        }
        let first = self.first_lane(scalar);
        self.within_halves(first, first, Picks::in_each_half(16, lane, |_| 0))
    }

    pub(super) fn build_vector(&mut self) -> Operand {
        let lanes: ArrayVec<Operand, 32> = self.lower.cx.f.uses(self.lower.inst).iter().copied().collect();
        if !self.is_wide() {
            return self.build(&lanes);
        }
        let (low, high) = lanes.split_at(lanes.len() / 2);
        let [low, high] = [low, high].map(|lanes| self.half().build(lanes));
        self.op(INSERTI128, &[low, high, imm(1)])
    }

    fn build(&mut self, lanes: &[Operand]) -> Operand {
        let ty = self.type_of(lanes[0]);
        let is_undefined = |lane: &Operand| matches!(lane, Operand::Undef(_));
        let is_known = |lane: &Operand| lane.number().is_some();
        if let Some((low, high)) = lanes.split_at_checked(lanes.len() / 2).filter(|_| self.inserter(ty).is_none())
            && !low.is_empty()
        {
            let (low, rest) = (self.build(low), high.iter().any(|lane| !is_undefined(lane)).then(|| self.build(high)));
            let unpack = LOW_UNPACKS[(size(ty) * high.len() as u32).ilog2() as usize];
            return rest.map_or(low, |high| self.op(unpack, &[low, high]));
        }
        let ints = Width::of(ty).int().vector(lanes.len() as u16);
        let known = self.lower.cx.f.constant_of_lanes(ints, |lane| lanes[lane].number().unwrap_or(0));
        let (start, done) = match known.filter(|_| lanes.iter().any(is_known)) {
            Some(constant) => (constant, 0),
            None => (self.first_lane(lanes[0]), 1),
        };
        let rest = (0..).zip(lanes).skip(done).filter(|(_, lane)| !is_undefined(lane) && !is_known(lane));
        rest.fold(start, |vector, (index, &lane)| self.insert(vector, lane, index))
    }

    /// The instruction that replaces a lane of this type.
    fn inserter(&self, ty: Type) -> Option<Op> {
        match Width::of(ty) {
            W16 => Some(PINSRW),
            _ if self.level < Level::Sse41 || ty == Type::F64 => None,
            _ if ty == Type::F32 => Some(INSERTPS),
            lane => Some([PINSRB, PINSRW, PINSRD, PINSRQ][lane as usize]),
        }
    }

    pub(super) fn insert_lane(&mut self, vector: Operand, scalar: Operand, index: u32) -> Operand {
        let (is_high, index) = self.place_of(vector, index);
        let half = self.half_of(vector, is_high);
        let changed = self.half().insert(half, scalar, index);
        if self.is_wide() { self.op(INSERTI128, &[vector, changed, imm(is_high)]) } else { changed }
    }

    fn insert(&mut self, vector: Operand, scalar: Operand, index: usize) -> Operand {
        let (ty, lane) = (self.type_of(scalar), self.lower.width(scalar));
        match self.inserter(ty) {
            _ if index == 0 && vector.number() == Some(0) && lane >= W32 && !ty.is_float() => self.first_lane(scalar),
            Some(op) => self.folding(op, &[vector, scalar, imm(if op == INSERTPS { index << 4 } else { index })]),
            None => {
                let (first, count) = (self.first_lane(scalar), 16 >> lane as usize);
                self.within_halves(
                    vector,
                    first,
                    Picks::in_each_half(16, lane, |at| if at == index { count } else { at }),
                )
            }
        }
    }

    /// Whether a lane is in the high half, and its number within its half.
    fn place_of(&self, vector: Operand, index: u32) -> (bool, usize) {
        let ty = self.type_of(vector);
        let (index, count) = (index.min(ty.lanes() - 1) as usize, 16 >> Width::of(ty) as usize);
        (index >= count, index % count)
    }

    pub(super) fn extract_lane(&mut self, vector: Operand, index: u32) -> Operand {
        let (ty, lane) = (self.type_of(vector).lane(), self.lower.width(vector));
        let (is_high, index) = self.place_of(vector, index);
        let half = self.half_of(vector, is_high);
        let mut unit = self.half();
        if index > 0 && !ty.is_float() && (lane == W16 || unit.level >= Level::Sse41) {
            return unit.op([PEXTRB, PEXTRW, PEXTRD, PEXTRQ][lane as usize], &[half, imm(index)]);
        }
        let moved = unit.within_halves(half, half, Picks::of_lanes(lane, [Some(index)]));
        unit.low_end(ty, moved)
    }

    pub(super) fn bitmask(&mut self, a: Operand) -> Operand {
        let (ty, is_wide) = (self.type_of(a), self.is_wide());
        let (bits, count) = match Width::of(ty) {
            W16 => {
                let halves = [self.half_of(a, false), self.half_of(a, is_wide)];
                let bytes = self.half().op(PACKSSWB, &halves);
                (self.half().op(PMOVMSKB, &[bytes]), 16)
            }
            W8 => (self.op(PMOVMSKB, &[a]), self.bytes),
            W32 => (self.op(MOVMSKPS, &[a]), self.bytes / 4),
            _ => (self.op(MOVMSKPD, &[a]), self.bytes / 8),
        };
        if count == ty.lanes() as usize {
            bits
        } else {
            self.lower.compute(AND_RI, W32, &[bits, imm((1 << ty.lanes()) - 1)])
        }
    }

    pub(super) fn swizzle(&mut self, table: Operand, indices: Operand) -> Operand {
        // `pshufb` gives zero where the top bit is set, which this sum does for 16 and more.
        let in_range = self.leading_zeros(indices) >= 4;
        let indices = if in_range { indices } else { self.op(PADDUSB, &[indices, self.constant(W8, 0x70)]) };
        self.op(PSHUFB, &[table, indices])
    }
}
