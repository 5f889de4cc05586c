//! The optional operations, and the shapes in which vectorisers write shuffles and narrow arithmetic.

use tiedown::mir::builder::{Builder, Value};
use tiedown::mir::{IntCond, Opcode, Opcode as O, Type};

use super::Generator;
use super::expressions::is_number;
use super::memory::Address;

impl Generator<'_> {
    pub(super) fn pooled_constant(&mut self, ty: Type) -> Value {
        let size = ty.lane().bytes(self.word) as usize;
        let lanes: Vec<_> = (0..ty.lanes()).map(|_| self.constant(ty.lane()).number().unwrap_or(0)).collect();
        let bytes: Vec<_> = lanes.iter().flat_map(|lane| lane.to_le_bytes().into_iter().take(size)).collect();
        self.b.vector_constant(ty, &bytes)
    }

    pub(super) fn splat(&mut self, ty: Type, depth: usize) -> Value {
        let lane = self.expression(ty.lane(), depth);
        self.b.splat(ty, lane)
    }

    pub(super) fn shuffle(&mut self, ty: Type, depth: usize) -> Value {
        let lanes = ty.lanes();
        let width = self.choose.pick(&[lanes, lanes, lanes, 2, lanes.div_ceil(2), 2 * lanes]);
        let width = if ty.is_ref() { lanes } else { width };
        let from = ty.vector(width as u16);
        let a = self.expression(from, depth);
        let b = match self.choose.one_in(4) {
            _ if ty.is_ref() => self.expression(from, depth),
            true => self.b.constant(from, 0),
            false => self.second(from, depth),
        };
        let reach = width * self.choose.pick(&[2, 2, 1]);
        let mut random = fastrand::Rng::with_seed(self.choose.number() as u64);
        let (start, group) = (random.u32(..reach) * random.u32(..2), 1 << random.u32(..4));
        let (pattern, order) = (self.choose.within(0..=8), [(); 64].map(|()| random.u32(..64)));
        let pick = |lane: u32| match pattern {
            0 => start + lane,
            1 => start,
            2 => start + lane * (2 + group / 4),
            3 => start / group * group + lane / (2 * group) * group + lane % group + lane / group % 2 * width,
            4 => lane + order[(lane / group) as usize % 64] % 2 * width,
            5 => lane ^ start,
            6 => order[(lane / group) as usize % 64] * group + lane % group,
            7 => {
                lane / group * group
                    + order[(lane % group) as usize] % group
                    + order[(lane % group) as usize] / 32 * width
            }
            _ => order[lane as usize % 64],
        };
        let mut picks: Vec<_> = (0..lanes).map(|lane| pick(lane) % reach).collect();
        if !is_number(ty) || !self.choose.one_in(4) {
            return self.b.shuffle(a, b, &picks);
        }
        picks.iter_mut().filter(|_| random.bool()).for_each(|pick| *pick = Builder::ANY_LANE);
        let kept: Vec<_> = picks.iter().map(|&pick| self.b.constant(ty.lane(), -i64::from(pick < reach))).collect();
        let (partial, kept) = (self.b.shuffle(a, b, &picks), self.b.build_vector(&kept));
        self.b.and(partial, kept)
    }

    /// One that gives a `ty`, unless the one that is chosen cannot.
    pub(super) fn optional_operation(&mut self, ty: Type, depth: usize) -> Option<Value> {
        match self.choose.within(0..=7) {
            0 if ty.is_vector() => Some(self.splat(ty, depth)),
            0..=2 if !ty.is_vector() => self.reduction(ty, depth),
            2 if ty.is_vector() && ty.lane() != Type::I1 && ty.bytes(self.word) <= 32 => {
                Some(self.masked_access(ty, depth))
            }
            1 if ty.is_vector() => Some(self.shuffle(ty, depth)),
            3 => {
                let mask = self.expression(ty.as_int(self.word), depth);
                let values = [self.expression(ty, depth), self.second(ty, depth)].map(|value| self.settled(value));
                Some(self.b.bitselect(mask, values[0], values[1]))
            }
            _ if ty.is_float() => Some(self.optional_float(ty, depth)),
            _ if is_number(ty) => self.optional_integer(ty, depth),
            _ => None,
        }
    }

    /// A masked load, perhaps after a masked store to the same place.
    fn masked_access(&mut self, ty: Type, depth: usize) -> Value {
        let Address { base, offset, .. } = self.address(ty.bytes(self.word), false, 0);
        let mut address = self.b.ptr_add(base, i64::from(offset));
        if self.choose.one_in(4) {
            let stride = i64::from(ty.lane().bytes(self.word));
            let lanes: Vec<_> =
                (0..i64::from(ty.lanes())).rev().map(|lane| self.b.ptr_add(address, lane * stride)).collect();
            address = self.b.build_vector(&lanes);
        }
        if self.choose.one_in(2) {
            let (value, mask) = (self.expression(ty, 0), self.truth(ty.with_lane(Type::I1), 0));
            let value = self.settled(value);
            self.b.masked_store(value, address, mask);
        }
        let mask = self.truth(ty.with_lane(Type::I1), depth);
        self.b.masked_load(ty, address, mask)
    }

    fn optional_float(&mut self, ty: Type, depth: usize) -> Value {
        if self.choose.one_in(3) {
            // Nothing is rounded, so it does not matter whether the operation is fused.
            let [a, b, c] = [(); 3].map(|()| {
                let small = self.expression(ty.with_lane(Type::I8), 0);
                self.b.sitofp(ty, small)
            });
            return self.b.fmuladd(a, b, c);
        }
        let (a, b) = (self.expression(ty, depth), self.second(ty, depth));
        self.b.binary(self.choose.pick(&[O::FMINIMUM, O::FMAXIMUM]), a, b)
    }

    fn optional_integer(&mut self, ty: Type, depth: usize) -> Option<Value> {
        const BYTES: Type = Type::I8.vector(16);
        let (width, bytes) = (self.bits(ty), ty.bytes(self.word));
        let wide = Type::int(width << self.choose.within(1..=2)).map(|wide| ty.with_lane(wide));
        Some(match self.choose.within(0..=9) {
            0 => {
                let value = self.expression(ty.with_lane(Type::int(2 * width)?), depth);
                self.b.operation(self.choose.pick(&[O::SNARROW, O::UNARROW]), ty, &[value])
            }
            1 | 2 => {
                let lane = Type::int(width >> self.choose.pick(&[1, 1, 2, 3])).filter(|&lane| lane != Type::I1)?;
                let from = lane.vector((bytes / lane.bytes(self.word)) as u16);
                let uses = [self.expression(from, depth), self.second(from, depth)];
                self.b.operation(self.choose.pick(&[O::SDOT, O::UDOT, O::USAD]), ty, &uses)
            }
            6 if ty.is_vector() => {
                let (table, indices) = (self.expression(BYTES, depth), self.second(BYTES, depth));
                let indices = if self.choose.one_in(2) { self.b.and(indices, 0x9f) } else { indices };
                let picked = self.b.swizzle(table, indices);
                let lanes = self.b.shuffle(picked, picked, &Vec::from_iter((0..ty.lanes()).map(|lane| lane % 16)));
                if width == 8 { lanes } else { self.b.operation(O::SEXT, ty, &[lanes]) }
            }
            3..=5 if ty.is_vector() => self.promoted(ty, wide?, depth),
            3 if self.has_routines(ty) => {
                let (a, b) = (self.expression(ty, depth), self.second(ty, depth));
                let odd = self.b.or(b, 1);
                self.b.wrapping_srem(a, odd)
            }
            _ => {
                let opcodes = [O::SADD_SAT, O::UADD_SAT, O::SSUB_SAT, O::USUB_SAT, O::UAVG, O::QMUL];
                let (a, b) = (self.expression(ty, depth), self.second(ty, depth));
                self.b.binary(self.choose.pick(&opcodes[..5 + usize::from(width <= 64)]), a, b)
            }
        })
    }

    /// Arithmetic on `wide` lanes that gives a `ty`, as C writes it.
    fn promoted(&mut self, ty: Type, wide: Type, depth: usize) -> Value {
        let (width, extension) = (self.bits(ty), self.choose.pick(&[O::ZEXT, O::SEXT]));
        let [a, b] = [self.expression(ty, depth), self.second(ty, depth)].map(|narrow| match narrow.number() {
            Some(number) => self.b.constant(wide, number),
            None => self.b.operation(extension, wide, &[narrow]),
        });
        let result = match self.choose.within(0..=7) {
            5.. => self.small_arithmetic(a, b),
            0 => {
                let sum = self.b.add(a, self.choose.pick(&[1, 1, 2]));
                let sum = self.b.add(sum, b);
                self.b.lshr(sum, 1)
            }
            1 => {
                let product = self.b.mul(a, b);
                self.b.lshr(product, i64::from(width) - self.choose.pick(&[0, 0, 1]))
            }
            2 => {
                let difference = self.b.sub(a, b);
                self.b.abs(difference)
            }
            _ => {
                let (value, half) =
                    (self.b.binary(self.choose.pick(&[O::SUB, O::MUL]), a, b), 1i64 << (width.min(32) - 1));
                let (least, most) = self.choose.pick(&[(-half, half - 1), (0, 2 * half - 1), (0, half - 1)]);
                let raised = self.b.smax(value, least);
                self.b.binary(self.choose.pick(&[O::SMIN, O::UMIN]), raised, most)
            }
        };
        self.b.trunc(ty, result)
    }

    /// A few steps on two values and constants, whose results may or may not fit in 16 bits.
    fn small_arithmetic(&mut self, mut a: Value, mut b: Value) -> Value {
        for _ in 0..self.choose.within(1..=4) {
            let constant =
                self.b.constant(self.b.type_of(a), self.choose.pick(&[3, 8, 1, 15, 16, 127, 129, 255, 257, -2, -128]));
            let other = self.choose.pick(&[b, constant]);
            let next = match self.choose.within(0..=5) {
                0 => {
                    let opcodes = [O::SHL, O::LSHR, O::ASHR, O::UDIV, O::SDIV];
                    let count = if self.has_routines(self.b.type_of(a)) { opcodes.len() } else { 3 };
                    self.b.binary(self.choose.pick(&opcodes[..count]), a, constant)
                }
                1 => {
                    let holds = self.b.icmp(self.choose.pick(IntCond::ALL), a, other);
                    self.b.select(holds, a, b)
                }
                2 => self.b.binary(self.choose.pick(&[O::SMIN, O::SMAX, O::UMIN, O::UMAX]), a, other),
                _ => self.b.binary(self.choose.pick(&[O::ADD, O::SUB, O::MUL, O::AND, O::OR, O::XOR]), a, other),
            };
            (a, b) = (if self.choose.one_in(8) { self.b.abs(next) } else { next }, self.choose.pick(&[a, b]));
        }
        a
    }

    /// A scalar made of all the lanes of a vector.
    fn reduction(&mut self, ty: Type, depth: usize) -> Option<Value> {
        let shape = self.choose.pick_any(self.types.iter().copied().filter(|ty| ty.is_vector()))?;
        let from = if self.choose.one_in(2) { shape.with_lane(Type::I1) } else { shape.as_int(self.word) };
        Some(match (ty, self.choose.within(0..=3)) {
            (Type::I1, _) => {
                let vector = self.expression(from, depth);
                if self.choose.one_in(2) { self.b.any_true(vector) } else { self.b.all_true(vector) }
            }
            (_, 0) if ty.is_int() && shape.lanes() <= self.bits(ty) => {
                let vector = self.expression(from, depth);
                self.b.bitmask(ty, vector)
            }
            (Type::I32, 1) => {
                let (extension, narrow) = self.choose.pick(&[(O::ZEXT, Type::I8), (O::SEXT, Type::I16)]);
                let [a, b] = [(); 2].map(|()| {
                    let narrow = self.expression(shape.with_lane(narrow), depth);
                    self.b.operation(extension, shape.with_lane(ty), &[narrow])
                });
                let difference = self.b.sub(a, b);
                let terms = if extension == O::ZEXT { self.b.abs(difference) } else { self.b.mul(a, b) };
                let terms = self.b.add(terms, self.choose.pick(&[a, difference]));
                self.scope.recent.extend(self.choose.one_in(4).then_some(terms));
                self.b.reduce(O::ADD, terms)
            }
            _ => {
                let opcodes: [Opcode; 2] =
                    if ty.is_float() { [O::FADD, O::FMAXIMUM] } else { [O::ADD, self.integer_binary()] };
                let vector = self.expression(shape.with_lane(ty), depth);
                self.b.reduce(self.choose.pick(&opcodes), vector)
            }
        })
    }
}
