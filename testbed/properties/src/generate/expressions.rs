//! Values without side effects. Trees are made whole, so that the shapes which selection folds are common.

use tiedown::mir::builder::Value;
use tiedown::mir::{Flags, FloatCond, IntCond, Opcode, Operand, Type};

use super::{Generator, SCALARS};

const FLOATS: [f64; 18] = [
    0.0,
    1.0,
    -0.0,
    -1.0,
    0.5,
    2.0,
    2.5,
    -3.5,
    255.9,
    -128.9,
    2147483648.0,
    4294967296.0,
    9.223372036854776e18,
    1.8446744073709552e19,
    1e-40,
    1e300,
    f64::INFINITY,
    f64::NAN,
];

impl Generator<'_> {
    pub(super) fn constant(&mut self, ty: Type) -> Value {
        if ty.is_vector() && ty.is_poolable() && self.choose.one_in(3) {
            return self.pooled_constant(ty);
        }
        if ty.is_float() && !self.choose.one_in(4) {
            return self.b.constant(ty, self.choose.pick(&FLOATS));
        }
        self.b.constant(ty, self.choose.number())
    }

    /// A variable or an earlier value of the type, if there is one.
    pub(super) fn existing(&mut self, ty: Type) -> Option<Value> {
        let recent = self.scope.recent.iter().copied().filter(|&value| self.b.type_of(value) == ty);
        if let Some(value) = self.choose.one_in(3).then(|| self.choose.pick_any(recent)).flatten() {
            return Some(value);
        }
        let (_, variable) = self.choose.pick_any(self.scope.variables.iter().copied().filter(|(own, _)| *own == ty))?;
        Some(self.b.get(variable))
    }

    /// A value of any type that a variable may have.
    pub(super) fn expression(&mut self, ty: Type, depth: usize) -> Value {
        let value = match ty {
            Type::PTR => self.region(depth),
            _ if ty.is_ref() => self.object(ty, depth),
            _ if depth == 0 || !self.choose.one_in(2) && !self.choose.one_in(2) => return self.leaf(ty),
            _ => self.operation(ty, depth - 1),
        };
        self.scope.recent.push(value);
        value
    }

    fn leaf(&mut self, ty: Type) -> Value {
        if self.choose.one_in(6) {
            return self.constant(ty);
        }
        self.existing(ty).unwrap_or_else(|| self.converted_variable(ty))
    }

    /// A value that the compiler cannot know, for a type that no variable has.
    fn converted_variable(&mut self, ty: Type) -> Value {
        let scalars = self.scope.variables.iter().copied().filter(|(own, _)| own.is_int() && !own.is_vector());
        match self.choose.pick_any(scalars) {
            Some((_, variable)) if ty.is_int() && !ty.is_vector() => {
                let value = self.b.get(variable);
                self.resize(value, ty)
            }
            _ => self.load(ty, 0),
        }
    }

    /// An operand that is a constant as often as in real code.
    pub(super) fn second(&mut self, ty: Type, depth: usize) -> Value {
        if self.choose.one_in(3) { self.constant(ty) } else { self.expression(ty, depth) }
    }

    pub(super) fn bits(&self, ty: Type) -> u32 {
        ty.lane_bits(self.word)
    }

    /// The integer `value` at another width.
    pub(super) fn resize(&mut self, value: Value, ty: Type) -> Value {
        let opcode = match self.bits(self.b.type_of(value)).cmp(&self.bits(ty)) {
            std::cmp::Ordering::Equal => return value,
            std::cmp::Ordering::Less => self.choose.pick(&[Opcode::ZEXT, Opcode::SEXT]),
            std::cmp::Ordering::Greater => Opcode::TRUNC,
        };
        self.b.operation(opcode, ty, &[value])
    }

    /// `value`, with a number in place of any NaN, whose bits are unspecified.
    pub(super) fn settled(&mut self, value: Value) -> Value {
        let ty = self.b.type_of(value);
        if !ty.is_float() {
            return value;
        }
        let nan = self.b.fcmp(FloatCond::Uno, value, value);
        self.b.select(nan, self.b.constant(ty, 77), value)
    }

    /// One of the program's scalar types that `accept` takes, in the shape of `ty`.
    pub(super) fn related(&mut self, ty: Type, accept: fn(Type) -> bool) -> Type {
        let own = self.choose.pick_any(self.types.iter().map(|ty| ty.lane()).filter(|&ty| accept(ty)));
        ty.with_lane(own.or(SCALARS.into_iter().find(|&ty| accept(ty))).unwrap_or(Type::I32))
    }

    fn operation(&mut self, ty: Type, depth: usize) -> Value {
        if self.choose.one_in(if ty.is_vector() { 3 } else { 12 })
            && let Some(value) = self.optional_operation(ty, depth)
        {
            return value;
        }
        match self.choose.within(0..=15) {
            10 => self.selection(ty, depth),
            11 | 12 => self.load(ty, depth),
            13 => self.reinterpretation(ty, depth),
            14 | 15 if ty.is_vector() => self.of_lanes(ty, depth),
            14 => {
                match self.choose.pick_any(self.types.iter().copied().filter(|own| own.is_vector() && own.lane() == ty))
                {
                    Some(vector) => {
                        let (vector, index) = (self.expression(vector, depth), self.lane_index(depth));
                        self.b.extract_lane(vector, index)
                    }
                    None => self.partial_value(ty),
                }
            }
            _ if ty.is_float() => self.float_operation(ty, depth),
            _ if ty.lane() == Type::I1 => self.truth(ty, depth),
            _ => self.integer_operation(ty, depth),
        }
    }

    pub(super) fn condition_for(&mut self, ty: Type, depth: usize) -> Value {
        let shape = if self.choose.one_in(2) { ty.with_lane(Type::I1) } else { Type::I1 };
        if self.choose.one_in(5) { self.expression(shape, depth) } else { self.truth(shape, depth) }
    }

    pub(super) fn selection(&mut self, ty: Type, depth: usize) -> Value {
        let (a, b) = (self.expression(ty, depth), self.expression(ty, depth));
        let condition = match self.choose.one_in(3) {
            true if ty.is_float() => self.b.fcmp(self.choose.pick(FloatCond::ALL), a, b),
            true if ty.is_int() => self.b.icmp(self.choose.pick(IntCond::ALL), a, b),
            _ => self.condition_for(ty, depth),
        };
        let (a, b) = if self.choose.one_in(2) { (b, a) } else { (a, b) };
        self.b.select(condition, a, b)
    }

    pub(super) fn lane_index(&mut self, depth: usize) -> Value {
        if !self.choose.one_in(3) {
            return self.b.constant(Type::I32, self.choose.pick(&[0, 1, 2, 3, 4, 7, 9, 15, 22, 31]));
        }
        let ty = self.related(Type::I32, is_number);
        let index = self.expression(ty, depth);
        if self.choose.one_in(4) { index } else { self.b.and(index, 7) }
    }

    pub(super) fn of_lanes(&mut self, ty: Type, depth: usize) -> Value {
        match self.choose.within(0..=2) {
            0 => {
                let lanes: Vec<_> = (0..ty.lanes()).map(|_| self.expression(ty.lane(), 0)).collect();
                self.b.build_vector(&lanes)
            }
            1 if depth > 0 => {
                let (vector, lane) = (self.expression(ty, depth - 1), self.expression(ty.lane(), depth - 1));
                let index = self.lane_index(depth - 1);
                self.b.insert_lane(vector, lane, index)
            }
            _ if depth > 0 => self.shuffle(ty, depth - 1),
            _ => self.of_lanes(ty, 1),
        }
    }

    fn reinterpretation(&mut self, ty: Type, depth: usize) -> Value {
        let total = self.bits(ty) * ty.lanes();
        let lane = self.choose.pick(&SCALARS);
        let from = match total / self.bits(lane) {
            lanes if lanes * self.bits(lane) != total || lanes > 32 => ty,
            1 => lane,
            _ if self.types.iter().all(|ty| !ty.is_vector()) => ty,
            lanes => lane.vector(lanes as u16),
        };
        let value = self.expression(from, depth);
        let value = self.settled(value);
        self.b.operation(if from == ty { Opcode::COPY } else { Opcode::BITCAST }, ty, &[value])
    }

    /// An `i1`, or a vector of them.
    pub(super) fn truth(&mut self, ty: Type, depth: usize) -> Value {
        let from = ty.with_lane(self.number_type().lane());
        match self.choose.within(0..=11) {
            5 | 6 if depth > 0 => {
                let a = self.truth(ty, depth - 1);
                let b = if self.choose.one_in(4) { self.constant(ty) } else { self.truth(ty, depth - 1) };
                self.b.binary(self.choose.pick(&[Opcode::AND, Opcode::OR, Opcode::XOR]), a, b)
            }
            7 if is_number(from) => {
                let value = self.expression(from, depth);
                self.resize(value, ty)
            }
            8 if is_number(from) => self.overflowing(from, depth).1,
            9 if is_number(from) => {
                let (value, mut mask) = (self.expression(from, depth), self.second(from, 0));
                if self.choose.one_in(3) {
                    mask = self.b.shl(self.b.constant(from, 1), mask);
                }
                let bits = self.b.and(value, mask);
                self.b.icmp(self.choose.pick(&[IntCond::Eq, IntCond::Ne, IntCond::Slt, IntCond::Sgt]), bits, 0)
            }
            10 if !ty.is_vector() => {
                let pointer = if self.references { self.choose.pick(&[Type::REF, Type::PTR]) } else { Type::PTR };
                let (a, b) = (self.expression(pointer, 0), self.expression(pointer, 0));
                self.b.icmp(self.choose.pick(&[IntCond::Eq, IntCond::Ne]), a, b)
            }
            _ => {
                let (a, b) = (self.expression(from, depth), self.second(from, depth));
                let (a, b) = if self.choose.one_in(5) { (b, a) } else { (a, b) };
                if from.is_float() {
                    self.b.fcmp(self.choose.pick(FloatCond::ALL), a, b)
                } else {
                    self.b.icmp(self.choose.pick(IntCond::ALL), a, b)
                }
            }
        }
    }

    fn overflowing(&mut self, ty: Type, depth: usize) -> (Value, Value) {
        use Opcode as O;
        let (a, b) = (self.expression(ty, depth), self.second(ty, depth));
        let results =
            self.b.overflowing(self.choose.pick(&[O::SADDO, O::UADDO, O::SSUBO, O::USUBO, O::SMULO, O::UMULO]), a, b);
        self.scope.recent.extend([results.0, results.1]);
        results
    }

    pub(super) fn integer_binary(&mut self) -> Opcode {
        use Opcode as O;
        let rare = [O::UMULH, O::SMULH, O::SMIN, O::SMAX, O::UMIN, O::UMAX];
        let opcodes = if self.choose.one_in(5) { rare } else { [O::ADD, O::SUB, O::MUL, O::AND, O::OR, O::XOR] };
        self.choose.pick(&opcodes)
    }

    fn integer_operation(&mut self, ty: Type, depth: usize) -> Value {
        use Opcode as O;
        let choice = self.choose.within(0..=19);
        if choice >= 14 {
            return self.integer_conversion(ty, depth);
        }
        let a = if self.choose.one_in(12) { self.constant(ty) } else { self.expression(ty, depth) };
        match choice {
            6..=8 => {
                let (opcode, last) =
                    (self.choose.pick(&[O::SHL, O::LSHR, O::ASHR, O::ROTL, O::ROTR]), self.bits(ty) - 1);
                let is_uniform = ty.is_vector() && self.choose.one_in(2);
                let mut amount = if is_uniform { self.splat(ty, depth) } else { self.second(ty, depth) };
                if self.choose.one_in(2) {
                    amount = match amount {
                        Operand::Const(_, bits) => self.b.constant(ty, bits & i64::from(last)),
                        _ => self.b.and(amount, i64::from(last)),
                    };
                    self.perhaps_unchecked();
                }
                self.b.binary(opcode, a, amount)
            }
            9 if self.has_routines(ty) => {
                let divisor = self.divisor(ty, depth);
                self.perhaps_unchecked();
                self.b.binary(self.choose.pick(&[O::UDIV, O::SDIV, O::UREM, O::SREM]), a, divisor)
            }
            10 => {
                let opcode = self.choose.pick(&[O::ABS, O::CLZ, O::CTZ, O::POPCNT, O::BSWAP]);
                let promised = matches!(opcode, O::CLZ | O::CTZ) && self.choose.one_in(2);
                let a = if promised { self.b.or(a, 16) } else { a };
                self.b.with(if promised { Flags::UNCHECKED } else { Flags::NONE }).operation(opcode, ty, &[a])
            }
            11 if self.choose.one_in(3) => self.with_a_frozen_zero(a),
            11 => self.overflowing(ty, depth).0,
            12 | 13 => self.idiom(a, depth),
            _ => {
                let (b, opcode) = (self.second(ty, depth), self.integer_binary());
                self.b.binary(opcode, a, b)
            }
        }
    }

    /// `a`, plus a zero that is only zero if every use of a frozen value sees the same bits.
    fn with_a_frozen_zero(&mut self, a: Value) -> Value {
        let ty = self.b.type_of(a);
        let doubtful = match self.choose.within(0..=3) {
            0 => self.b.undefined(ty),
            1 => self.b.add(self.b.undefined(ty), a),
            2 => self.b.with(Flags::UNCHECKED).shl(Operand::Const(ty, 1), a),
            _ => {
                let often_zero = self.b.and(a, 16);
                self.b.with(Flags::UNCHECKED).operation(
                    self.choose.pick(&[Opcode::CTZ, Opcode::CLZ]),
                    ty,
                    &[often_zero],
                )
            }
        };
        let frozen = self.b.freeze(doubtful);
        let mask = i64::from(self.bits(ty)) - 1;
        let (low, high) = (self.b.and(frozen, mask), self.b.and(frozen, !mask));
        let whole = self.b.add(low, high);
        let zero = self.b.xor(whole, frozen);
        self.b.add(a, zero)
    }

    /// Whether a C library divides and converts the type. On 32-bit targets none does so for `i128`.
    pub(super) fn has_routines(&self, ty: Type) -> bool {
        self.bits(ty) <= 2 * self.bits(self.word)
    }

    fn perhaps_unchecked(&mut self) {
        if self.choose.one_in(2) {
            self.b.with(Flags::UNCHECKED);
        }
    }

    /// A number that is neither 0 nor -1.
    fn divisor(&mut self, ty: Type, depth: usize) -> Value {
        match self.second(ty, depth) {
            Operand::Const(_, 0 | -1) => self.b.constant(ty, 7),
            constant @ Operand::Const(..) => constant,
            value => {
                let even = self.b.and(value, -2);
                self.b.or(even, 2)
            }
        }
    }

    /// Shapes for which processors have one instruction.
    fn idiom(&mut self, a: Value, depth: usize) -> Value {
        let (ty, width) = (self.b.type_of(a), self.bits(self.b.type_of(a)) as usize);
        let shift = (self.choose.pick(&[8, 1, 2, 3, 16, 32, 5, 24, 31, 63]) % width) as i64;
        let (b, opcode) = (self.expression(ty, depth), self.integer_binary());
        let (inner, outer, other) = match self.choose.within(0..=9) {
            0 => (
                self.b.lshr(a, shift),
                Opcode::AND,
                self.b.constant(ty, (1i64 << self.choose.pick(&[8, 1, 5, 16, 32])) - 1),
            ),
            1 => (self.b.shl(a, shift), opcode, b),
            2 => {
                (self.b.shl(a, shift), self.choose.pick(&[Opcode::ASHR, Opcode::LSHR]), self.b.constant(ty, shift + 1))
            }
            3 => (self.b.not(a), opcode, b),
            4 => (self.b.add(a, -1), Opcode::AND, a),
            5 => {
                let low = self.choose.pick(&[a, b]);
                (self.b.shl(a, shift), Opcode::OR, self.b.lshr(low, width as i64 - shift))
            }
            6 => (self.b.mul(a, b), opcode, self.second(ty, 0)),
            7 => {
                let bit = self.b.shl(self.b.constant(ty, 1), a);
                (self.b.add(bit, self.choose.pick(&[-1, 0])), opcode, b)
            }
            8 => (self.b.neg(a), opcode, self.choose.pick(&[a, b])),
            _ => {
                let (first, second) = (self.constant(ty), self.constant(ty));
                (self.b.binary(opcode, a, first), opcode, second)
            }
        };
        if outer != Opcode::SUB || self.choose.one_in(2) {
            self.b.binary(outer, inner, other)
        } else {
            self.b.sub(other, inner)
        }
    }

    fn integer_conversion(&mut self, ty: Type, depth: usize) -> Value {
        let half = Type::int(self.bits(ty) / 2).map(|half| ty.with_lane(half));
        match (self.choose.within(0..=7), half) {
            (4, Some(half)) => {
                let (low, high) = (self.expression(half, depth), self.second(half, depth));
                self.b.concat(low, high)
            }
            (5, _) if self.has_routines(ty) && self.types.iter().any(|ty| ty.is_float()) => {
                let from = self.related(ty, Type::is_float);
                let mut value = self.expression(from, depth);
                if self.choose.one_in(3) {
                    let (above, below) =
                        (self.b.fcmp(FloatCond::Oge, value, 0), self.b.fcmp(FloatCond::Ole, value, 127));
                    let fits = self.b.and(above, below);
                    value = self.b.select(fits, value, 3);
                    self.b.with(Flags::UNCHECKED);
                }
                self.b.operation(self.choose.pick(&[Opcode::FPTOSI, Opcode::FPTOUI]), ty, &[value])
            }
            (6, _) if self.references && !ty.is_vector() => {
                let distance = self.derived_distance(depth);
                self.resize(distance, ty)
            }
            (choice, _) => {
                let from = self.related(ty, Type::is_int);
                let mut value = self.expression(from, depth);
                if choice == 3 && self.bits(from) > self.bits(ty) {
                    value = self.b.lshr(value, i64::from(self.bits(from) / 2));
                }
                self.resize(value, ty)
            }
        }
    }

    fn float_operation(&mut self, ty: Type, depth: usize) -> Value {
        use Opcode as O;
        let choice = self.choose.within(0..=11);
        if choice >= 9 {
            let from = if choice == 9 { self.related(ty, Type::is_float) } else { self.related(ty, is_number) };
            let from = if self.has_routines(from) { from } else { from.with_lane(Type::I64) };
            let value = self.expression(from, depth);
            let opcode = match from.lane() {
                _ if from == ty => O::COPY,
                Type::F32 => O::FPEXT,
                Type::F64 => O::FPTRUNC,
                _ => self.choose.pick(&[O::SITOFP, O::UITOFP]),
            };
            return self.b.operation(opcode, ty, &[value]);
        }
        let a = self.expression(ty, depth);
        if choice >= 7 {
            let opcode = self.choose.pick(&[O::FNEG, O::FABS, O::SQRT, O::FLOOR, O::CEIL, O::FTRUNC, O::NEAREST]);
            return self.b.operation(opcode, ty, &[a]);
        }
        let b = if self.choose.one_in(3) { self.load(ty, 1) } else { self.second(ty, depth) };
        match choice {
            4 => {
                // Either of two zeros may win, and adding zero makes them one.
                let winner = self.b.binary(self.choose.pick(&[O::FMIN, O::FMAX]), a, b);
                self.b.fadd(winner, 0.0)
            }
            5 => {
                let sign = self.settled(b);
                self.b.copysign(a, sign)
            }
            6 if self.choose.one_in(3) => self.b.binary(O::FREM, a, b),
            6 => {
                let c = self.second(ty, depth);
                self.b.fma(a, b, c)
            }
            _ => self.b.binary(self.choose.pick(&[O::FADD, O::FSUB, O::FMUL, O::FDIV]), a, b),
        }
    }
}

pub(super) fn is_number(ty: Type) -> bool {
    ty.is_int() && ty.lane() != Type::I1
}
