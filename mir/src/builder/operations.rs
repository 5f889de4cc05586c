//! Arithmetic, comparisons, conversions and vectors.

use super::{Builder, IntoValue, Value};
use crate::{FloatCond, IntCond, Opcode, Operand, Type};

macro_rules! unary {
    ($($(#[$meta:meta])* $name:ident $opcode:ident;)*) => {$(
        $(#[$meta])*
        #[inline]
        pub fn $name(&mut self, a: Value) -> Value {
            self.operation(Opcode::$opcode, self.type_of(a), &[a])
        }
    )*};
}

macro_rules! binary {
    ($($(#[$meta:meta])* $name:ident $opcode:ident;)*) => {$(
        $(#[$meta])*
        #[inline]
        pub fn $name(&mut self, a: Value, b: impl IntoValue) -> Value {
            self.binary(Opcode::$opcode, a, b)
        }
    )*};
}

macro_rules! overflowing {
    ($($(#[$meta:meta])* $name:ident $opcode:ident;)*) => {$(
        $(#[$meta])*
        pub fn $name(&mut self, a: Value, b: impl IntoValue) -> (Value, Value) {
            self.overflowing(Opcode::$opcode, a, b)
        }
    )*};
}

macro_rules! conversions {
    ($($(#[$meta:meta])* $name:ident $opcode:ident;)*) => {$(
        $(#[$meta])*
        #[inline]
        pub fn $name(&mut self, to: Type, a: Value) -> Value {
            self.operation(Opcode::$opcode, to, &[a])
        }
    )*};
}

/// Both operands of an operation have one type, and the second may be a Rust number. Integer arithmetic wraps. Float
/// arithmetic is IEEE 754, rounding to nearest. Vectors work lane by lane. [`Flags::UNCHECKED`](crate::Flags::UNCHECKED)
/// drops the checks that shifts, divisions, bit counts and conversions otherwise make.
impl Builder {
    binary! {
        /// `a + b`.
        add ADD;
        /// `a - b`.
        sub SUB;
        /// The low half of `a * b`.
        mul MUL;
        /// The high half of the unsigned `a * b`.
        umulh UMULH;
        /// The high half of the signed `a * b`.
        smulh SMULH;
        /// The unsigned `a / b`. Traps if `b` is zero.
        udiv UDIV;
        /// The signed `a / b`, rounded towards zero. Traps if `b` is zero or the quotient overflows.
        sdiv SDIV;
        /// The unsigned `a % b`. Traps if `b` is zero.
        urem UREM;
        /// The signed `a % b`, with the sign of `a`. Traps when [`sdiv`](Self::sdiv) does.
        srem SREM;
        /// `a & b`. Of the arithmetic, only `and`, `or`, `xor` and `not` take `i1`.
        and AND;
        /// `a | b`.
        or OR;
        /// `a ^ b`.
        xor XOR;
        /// `a << b`, with `b` taken modulo the width.
        shl SHL;
        /// `a >> b`, shifting in zeros, with `b` taken modulo the width.
        lshr LSHR;
        /// `a >> b`, shifting in the sign, with `b` taken modulo the width.
        ashr ASHR;
        /// `a` rotated left by `b` modulo the width.
        rotl ROTL;
        /// `a` rotated right by `b` modulo the width.
        rotr ROTR;
        /// The signed minimum.
        smin SMIN;
        /// The signed maximum.
        smax SMAX;
        /// The unsigned minimum.
        umin UMIN;
        /// The unsigned maximum.
        umax UMAX;
        /// `a + b` on floats.
        fadd FADD;
        /// `a - b` on floats.
        fsub FSUB;
        /// `a * b` on floats.
        fmul FMUL;
        /// `a / b` on floats. Dividing by zero gives an infinity or NaN.
        fdiv FDIV;
        /// C's `fmod`.
        frem FREM;
        /// The smaller float. A NaN loses to a number; of two zeros either may win.
        fmin FMIN;
        /// The larger float. A NaN loses to a number; of two zeros either may win.
        fmax FMAX;
        /// The magnitude of `a` with the sign of `b`.
        copysign COPYSIGN;
    }

    unary! {
        /// The absolute value. The most negative integer gives itself.
        abs ABS;
        /// The number of leading zeros, which is the width for zero.
        clz CLZ;
        /// The number of trailing zeros, which is the width for zero.
        ctz CTZ;
        /// The number of bits that are set.
        popcnt POPCNT;
        /// The bytes in reverse order.
        bswap BSWAP;
        /// The float with its sign bit flipped.
        fneg FNEG;
        /// The float with its sign bit clear.
        fabs FABS;
        /// The square root, which is NaN below zero.
        sqrt SQRT;
        /// The float rounded down to an integer.
        floor FLOOR;
        /// The float rounded up to an integer.
        ceil CEIL;
        /// The float rounded towards zero to an integer.
        ftrunc FTRUNC;
        /// The float rounded to the nearest integer, ties to even.
        nearest NEAREST;
    }

    overflowing! {
        /// The wrapped `a + b`, and an `i1` that says whether it overflowed as signed.
        saddo SADDO;
        /// The wrapped `a + b`, and whether it carried.
        uaddo UADDO;
        /// The wrapped `a - b`, and whether it overflowed as signed.
        ssubo SSUBO;
        /// The wrapped `a - b`, and whether it borrowed.
        usubo USUBO;
        /// The wrapped `a * b`, and whether it overflowed as signed.
        smulo SMULO;
        /// The wrapped `a * b`, and whether it overflowed as unsigned.
        umulo UMULO;
    }

    conversions! {
        /// A wider integer, filled with zeros.
        zext ZEXT;
        /// A wider integer, filled with the sign.
        sext SEXT;
        /// The low bits, as a narrower integer.
        trunc TRUNC;
        /// An `f32` as an `f64`.
        fpext FPEXT;
        /// An `f64` rounded to an `f32`.
        fptrunc FPTRUNC;
        /// The float nearest to a signed integer.
        sitofp SITOFP;
        /// The float nearest to an unsigned integer.
        uitofp UITOFP;
        /// A float rounded towards zero to a signed integer. It saturates, and NaN gives zero.
        fptosi FPTOSI;
        /// A float rounded towards zero to an unsigned integer. It saturates, and NaN gives zero.
        fptoui FPTOUI;
        /// The same bits in another type. The bits of a `ref` are those of this moment, and a `ref` made this way is
        /// the base of an object.
        bitcast BITCAST;
    }

    /// Any operation on two values of one type that gives a third.
    #[inline]
    pub fn binary(&mut self, opcode: Opcode, a: Value, b: impl IntoValue) -> Value {
        let ty = self.type_of(a);
        let b = self.typed(b, ty, format_args!("the second operand of `{opcode:?}`"));
        self.operation(opcode, ty, &[a, b])
    }

    /// Any operation that gives a result and whether it overflowed.
    pub fn overflowing(&mut self, opcode: Opcode, a: Value, b: impl IntoValue) -> (Value, Value) {
        let ty = self.type_of(a);
        let b = self.typed(b, ty, format_args!("the second operand of `{opcode:?}`"));
        let (result, overflowed) = (self.f.new_vreg(ty), self.f.new_vreg(ty.with_lane(Type::I1)));
        self.operands.clear();
        self.operands.extend([Operand::def(result), Operand::def(overflowed)]);
        self.push_values(&[a, b]);
        self.emit_operands(opcode);
        (result.into(), overflowed.into())
    }

    /// `-a` on integers.
    pub fn neg(&mut self, a: Value) -> Value {
        self.sub(self.constant(self.type_of(a), 0), a)
    }

    /// Every bit of `a` flipped.
    pub fn not(&mut self, a: Value) -> Value {
        self.xor(a, -1)
    }

    /// The integer of twice the width with these halves.
    pub fn concat(&mut self, low: Value, high: impl IntoValue) -> Value {
        let half = self.type_of(low);
        let high = self.typed(high, half, "the high half");
        let Some(whole) = Type::int(2 * self.f.bits(half)) else {
            self.fail(format_args!("there is no integer twice as wide as {half}"));
            return low;
        };
        self.operation(Opcode::CONCAT, half.with_lane(whole), &[low, high])
    }

    /// `a * b + c` with one rounding.
    pub fn fma(&mut self, a: Value, b: impl IntoValue, c: impl IntoValue) -> Value {
        let ty = self.type_of(a);
        let uses = [a, self.typed(b, ty, "a factor of `fma`"), self.typed(c, ty, "the addend of `fma`")];
        self.operation(Opcode::FMA, ty, &uses)
    }

    /// Compares integers or pointers, giving an `i1`.
    #[inline]
    pub fn icmp(&mut self, condition: IntCond, a: Value, b: impl IntoValue) -> Value {
        self.compare(Opcode::ICMP, Operand::IntCond(condition), a, b)
    }

    /// Compares floats, giving an `i1`. With a NaN the ordered conditions are false and the unordered ones true.
    #[inline]
    pub fn fcmp(&mut self, condition: FloatCond, a: Value, b: impl IntoValue) -> Value {
        self.compare(Opcode::FCMP, Operand::FloatCond(condition), a, b)
    }

    /// One of two values, by an `i1`. Vectors take one condition, or one for each lane.
    #[inline]
    pub fn select(&mut self, condition: Value, if_true: Value, if_false: impl IntoValue) -> Value {
        let ty = self.type_of(if_true);
        let if_false = self.typed(if_false, ty, "the second choice of `select`");
        self.operation(Opcode::SELECT, ty, &[condition, if_true, if_false])
    }

    /// The vector with these lanes.
    pub fn build_vector(&mut self, lanes: &[Value]) -> Value {
        let lane = lanes.first().map_or(Type::I8, |&first| self.type_of(first));
        let ty = self.vector_of(lane, lanes.len());
        self.operation(Opcode::BUILD_VECTOR, ty, lanes)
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

    /// The vector whose lanes `picks` chooses from those of `a` followed by those of `b`.
    pub fn shuffle(&mut self, a: Value, b: Value, picks: &[u32]) -> Value {
        let ty = self.vector_of(self.type_of(a), picks.len());
        self.typed(b, self.type_of(a), "the second operand of `shuffle`");
        let picks: Vec<_> = picks.iter().map(|&pick| Operand::Imm(pick.into())).collect();
        self.define(Opcode::SHUFFLE, ty, &[a, b], &picks)
    }

    #[inline]
    fn compare(&mut self, opcode: Opcode, condition: Operand, a: Value, b: impl IntoValue) -> Value {
        let ty = self.type_of(a);
        let b = self.typed(b, ty, "the second operand of a comparison");
        self.define(opcode, ty.with_lane(Type::I1), &[a, b], &[condition])
    }

    fn vector_of(&mut self, lane: Type, lanes: usize) -> Type {
        let count = u16::try_from(lanes).unwrap_or(0);
        if count == 0 {
            self.fail(format_args!("a vector cannot have {lanes} lanes"));
        }
        lane.vector(count)
    }
}
