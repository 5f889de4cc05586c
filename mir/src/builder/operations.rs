//! Arithmetic, comparisons and conversions.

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
        /// The signed `a + b`, or the nearest integer that fits.
        sadd_sat SADD_SAT;
        /// The unsigned `a + b`, or the largest integer.
        uadd_sat UADD_SAT;
        /// The signed `a - b`, or the nearest integer that fits.
        ssub_sat SSUB_SAT;
        /// The unsigned `a - b`, or zero.
        usub_sat USUB_SAT;
        /// The unsigned mean, rounded up.
        uavg UAVG;
        /// The product of two signed fixed-point fractions, rounded and saturated: Q15 for `i16`.
        qmul QMUL;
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
        /// The smaller float. A NaN wins, and minus zero is below zero.
        fminimum FMINIMUM;
        /// The larger float. A NaN wins, and minus zero is below zero.
        fmaximum FMAXIMUM;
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
        self.multiply_add(Opcode::FMA, a, b, c)
    }

    /// `a * b + c`, with one rounding if the target has an instruction for that and otherwise with two.
    pub fn fmuladd(&mut self, a: Value, b: impl IntoValue, c: impl IntoValue) -> Value {
        self.multiply_add(Opcode::FMULADD, a, b, c)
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

    /// Each bit from `if_set` or `if_clear`, by that bit of `mask`, whose lanes are integers as wide as theirs.
    pub fn bitselect(&mut self, mask: Value, if_set: Value, if_clear: impl IntoValue) -> Value {
        let ty = self.type_of(if_set);
        let if_clear = self.typed(if_clear, ty, "the second choice of `bitselect`");
        self.operation(Opcode::BITSELECT, ty, &[mask, if_set, if_clear])
    }

    /// The signed integer of half the width that is nearest to the signed `a`.
    pub fn snarrow(&mut self, a: Value) -> Value {
        self.narrow(Opcode::SNARROW, a)
    }

    /// The unsigned integer of half the width that is nearest to the signed `a`.
    pub fn unarrow(&mut self, a: Value) -> Value {
        self.narrow(Opcode::UNARROW, a)
    }

    fn narrow(&mut self, opcode: Opcode, a: Value) -> Value {
        let ty = self.type_of(a);
        let Some(half) = Type::int(self.f.bits(ty) / 2) else {
            self.fail(format_args!("there is no integer half as wide as {}", ty.lane()));
            return a;
        };
        self.operation(opcode, ty.with_lane(half), &[a])
    }

    fn multiply_add(&mut self, opcode: Opcode, a: Value, b: impl IntoValue, c: impl IntoValue) -> Value {
        let ty = self.type_of(a);
        let b = self.typed(b, ty, format_args!("a factor of `{opcode:?}`"));
        let c = self.typed(c, ty, format_args!("the addend of `{opcode:?}`"));
        self.operation(opcode, ty, &[a, b, c])
    }

    #[inline]
    fn compare(&mut self, opcode: Opcode, condition: Operand, a: Value, b: impl IntoValue) -> Value {
        let ty = self.type_of(a);
        let b = self.typed(b, ty, "the second operand of a comparison");
        self.define(opcode, ty.with_lane(Type::I1), &[a, b], &[condition])
    }
}
