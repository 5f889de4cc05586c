//! Operations across the lanes of vectors.

use super::{Builder, IntoValue, Value};
use crate::{IntCond, Opcode, Operand, Type};

impl Builder {
    /// A pick of [`shuffle`](Self::shuffle) for a lane whose value does not matter.
    pub const ANY_LANE: u32 = u32::MAX;

    /// The vector with these lanes.
    pub fn build_vector(&mut self, lanes: &[Value]) -> Value {
        let lane = lanes.first().map_or(Type::I8, |&first| self.type_of(first));
        let ty = self.vector_of(lane, lanes.len());
        self.operation(Opcode::BUILD_VECTOR, ty, lanes)
    }

    /// The vector of type `ty` with `lane` in every lane.
    pub fn splat(&mut self, ty: Type, lane: impl IntoValue) -> Value {
        match self.typed(lane, ty.lane(), "a lane") {
            Operand::Const(_, bits) => Operand::Const(ty, bits),
            lane => self.operation(Opcode::SPLAT, ty, &[lane]),
        }
    }

    /// The vector that memory with these bytes holds. It has up to 32, in integers or floats of 8 to 64 bits.
    pub fn vector_constant(&mut self, ty: Type, bytes: &[u8]) -> Value {
        let constant = self.f.constant_of_bytes(ty, bytes).filter(|_| bytes.len() == ty.bytes(self.f.word) as usize);
        constant.unwrap_or_else(|| {
            self.fail(format_args!("{} bytes do not make a constant of type {ty}", bytes.len()));
            Operand::Undef(ty)
        })
    }

    /// One lane of a vector. An index past the end means the last lane.
    pub fn extract_lane(&mut self, vector: Value, index: impl IntoValue) -> Value {
        let index = self.constant(Type::I32, index);
        self.operation(Opcode::EXTRACT_LANE, self.type_of(vector).lane(), &[vector, index])
    }

    /// `vector` with one lane replaced. An index past the end means the last lane.
    pub fn insert_lane(&mut self, vector: Value, value: impl IntoValue, index: impl IntoValue) -> Value {
        let ty = self.type_of(vector);
        let uses = [vector, self.typed(value, ty.lane(), "a lane"), self.constant(Type::I32, index)];
        self.operation(Opcode::INSERT_LANE, ty, &uses)
    }

    /// The vector whose lanes `picks` chooses from those of `a` followed by those of `b`. A pick may be
    /// [`ANY_LANE`](Self::ANY_LANE).
    pub fn shuffle(&mut self, a: Value, b: Value, picks: &[u32]) -> Value {
        let ty = self.vector_of(self.type_of(a), picks.len());
        self.typed(b, self.type_of(a), "the second operand of `shuffle`");
        let picks: Vec<_> = picks.iter().map(|&pick| Operand::Imm(pick.cast_signed().into())).collect();
        self.define(Opcode::SHUFFLE, ty, &[a, b], &picks)
    }

    /// The first half of the lanes.
    pub fn low_half(&mut self, vector: Value) -> Value {
        self.lane_range(vector, 0..self.type_of(vector).lanes() / 2)
    }

    /// The lanes after [`low_half`](Self::low_half).
    pub fn high_half(&mut self, vector: Value) -> Value {
        let lanes = self.type_of(vector).lanes();
        self.lane_range(vector, lanes / 2..lanes)
    }

    /// The lanes of `low` followed by those of `high`.
    pub fn join(&mut self, low: Value, high: impl IntoValue) -> Value {
        let ty = self.type_of(low);
        self.shuffle(low, self.constant(ty, high), &Vec::from_iter(0..2 * ty.lanes()))
    }

    /// The bytes of `table` that `indices` names, with zero for an index of 16 or more. Both are `i8x16`.
    pub fn swizzle(&mut self, table: Value, indices: Value) -> Value {
        self.binary(Opcode::SWIZZLE, table, indices)
    }

    /// Multiplies signed lanes, and adds neighbouring products. `ty` has as many bits as `a`, in fewer lanes.
    pub fn sdot(&mut self, ty: Type, a: Value, b: impl IntoValue) -> Value {
        self.by_groups(Opcode::SDOT, ty, a, b)
    }

    /// The same for unsigned lanes.
    pub fn udot(&mut self, ty: Type, a: Value, b: impl IntoValue) -> Value {
        self.by_groups(Opcode::UDOT, ty, a, b)
    }

    /// The same with the distances between unsigned lanes in place of products.
    pub fn usad(&mut self, ty: Type, a: Value, b: impl IntoValue) -> Value {
        self.by_groups(Opcode::USAD, ty, a, b)
    }

    /// The integer of type `ty` whose bit `n` is the top bit of lane `n`.
    pub fn bitmask(&mut self, ty: Type, vector: Value) -> Value {
        self.operation(Opcode::BITMASK, ty, &[vector])
    }

    /// Reads the lanes for which the vector of `i1` is true, and gives zero in the others, which cannot fault. `address` is
    /// that of the vector, or a vector with that of each lane. It needs no alignment.
    pub fn masked_load(&mut self, ty: Type, address: Value, mask: Value) -> Value {
        self.check_value(mask);
        self.define(Opcode::MASKED_LOAD, ty, &[address], &[Operand::Imm(0), mask])
    }

    /// Writes those lanes, and does not touch the others.
    pub fn masked_store(&mut self, value: Value, address: Value, mask: Value) {
        self.check_value(mask);
        self.effect(Opcode::MASKED_STORE, &[value, address], &[Operand::Imm(0), mask]);
    }

    /// Whether any lane of a vector of integers is not zero.
    pub fn any_true(&mut self, vector: Value) -> Value {
        self.test_lanes(Opcode::OR, vector)
    }

    /// Whether no lane of a vector of integers is zero.
    pub fn all_true(&mut self, vector: Value) -> Value {
        self.test_lanes(Opcode::AND, vector)
    }

    /// Combines the lanes with a binary operation: the two halves lane by lane, until one lane is left. The last of an
    /// odd number is set aside, and combined with what the others give.
    pub fn reduce(&mut self, opcode: Opcode, vector: Value) -> Value {
        let (ty, lanes) = (self.type_of(vector), self.type_of(vector).lanes());
        match opcode {
            Opcode::AND | Opcode::OR if ty.lane() == Type::I1 => self.test_lanes(opcode, vector),
            Opcode::ADD => self.operation(Opcode::SUM, ty.lane(), &[vector]),
            _ if lanes == 1 => self.extract_lane(vector, 0),
            _ if lanes == 2 || lanes % 2 == 1 => {
                let others = self.lane_range(vector, 0..lanes - 1);
                let (total, last) = (self.reduce(opcode, others), self.extract_lane(vector, i64::from(lanes - 1)));
                self.binary(opcode, total, last)
            }
            _ => {
                let (low, high) = (self.low_half(vector), self.high_half(vector));
                let combined = self.binary(opcode, low, high);
                self.reduce(opcode, combined)
            }
        }
    }

    /// The `and` or the `or` of whether each lane is not zero.
    fn test_lanes(&mut self, join: Opcode, vector: Value) -> Value {
        let (ty, lanes) = (self.type_of(vector), self.type_of(vector).lanes());
        if lanes > u32::BITS {
            let halves = [self.low_half(vector), self.high_half(vector)];
            let [low, high] = halves.map(|half| self.test_lanes(join, half));
            return self.binary(join, low, high);
        }
        // Processors test lanes for equality, so the bits of integers say which are zero.
        let are_truths = ty.lane() == Type::I1;
        let tested = if are_truths { vector } else { self.icmp(IntCond::Eq, vector, 0) };
        let (bits, wants_all) = (self.bitmask(Type::I32, tested), join == Opcode::AND);
        let full = if wants_all == are_truths { (1 << lanes) - 1 } else { 0 };
        self.icmp(if wants_all { IntCond::Eq } else { IntCond::Ne }, bits, full)
    }

    fn by_groups(&mut self, opcode: Opcode, ty: Type, a: Value, b: impl IntoValue) -> Value {
        let b = self.typed(b, self.type_of(a), format_args!("the second operand of `{opcode:?}`"));
        self.operation(opcode, ty, &[a, b])
    }

    fn lane_range(&mut self, vector: Value, lanes: std::ops::Range<u32>) -> Value {
        self.shuffle(vector, Operand::Undef(self.type_of(vector)), &Vec::from_iter(lanes))
    }

    fn vector_of(&mut self, lane: Type, lanes: usize) -> Type {
        let count = u16::try_from(lanes).unwrap_or(0);
        if count == 0 {
            self.fail(format_args!("a vector cannot have {lanes} lanes"));
        }
        lane.vector(count)
    }
}
