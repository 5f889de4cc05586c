//! Float operations that the machine IR lacks.

use tiedown_mir::builder::{Call, Value};
use tiedown_mir::{FloatCond, IntCond, Opcode, Operand, Result, Signature, Type};

use super::locals::{Def, Made};
use crate::Reader;

/// The form of `fmin` or `fmax` in which a NaN wins.
pub(super) fn spreading(opcode: Opcode) -> Opcode {
    if opcode == Opcode::FMIN { Opcode::FMINIMUM } else { Opcode::FMAXIMUM }
}

impl Reader<'_> {
    pub(super) fn fneg(&mut self) -> Result<Made> {
        self.skip_flags()?;
        let (ty, value) = self.typed_operand()?;
        Ok((ty, Def::Value(self.b.fneg(value))))
    }

    /// The integer type with the shape of the float `value`.
    fn pattern_type(&self, value: Value) -> Type {
        let ty = self.b.type_of(value);
        ty.with_lane(if ty.lane() == Type::F32 { Type::I32 } else { Type::I64 })
    }

    /// IEEE 754's minimum or maximum, where minus zero is below zero. A NaN wins if it `spreads`.
    pub(super) fn ordered_extreme(&mut self, opcode: Opcode, a: Value, b: Value, spreads: bool) -> Value {
        if spreads {
            return self.b.binary(spreading(opcode), a, b);
        }
        let (ty, pattern) = (self.b.type_of(a), self.pattern_type(a));
        let (a_bits, b_bits) = (self.bitcast(pattern, a), self.bitcast(pattern, b));
        let merged = self.b.binary(if opcode == Opcode::FMIN { Opcode::OR } else { Opcode::AND }, a_bits, b_bits);
        let (tie, equal, plain) =
            (self.bitcast(ty, merged), self.b.fcmp(FloatCond::Oeq, a, b), self.b.binary(opcode, a, b));
        self.b.select(equal, tie, plain)
    }

    /// Rounds to an integer, with ties away from zero.
    pub(super) fn round_away(&mut self, value: Value) -> Value {
        let ty = self.b.type_of(value);
        // Adding a whole half would round the float just below it up to one.
        let half = if ty.lane() == Type::F32 { 0.5f32.to_bits().into() } else { 0.5f64.to_bits() as i64 };
        let step = self.b.binary(Opcode::COPYSIGN, Operand::Const(ty, half - 1), value);
        let sum = self.b.fadd(value, step);
        self.b.operation(Opcode::FTRUNC, ty, &[sum])
    }

    /// Whether `value` is in one of the classes of `llvm.is.fpclass`, each of which is a range of bit patterns.
    pub(super) fn is_class(&mut self, value: Value, classes: i64) -> Value {
        let pattern = self.pattern_type(value);
        let (fraction, width) = if pattern.lane() == Type::I32 { (23, 32) } else { (52, 64) };
        let sign = 1i128 << (width - 1);
        let (normal, infinity) = (1i128 << fraction, sign - (1 << fraction));
        let quiet = infinity + (normal >> 1);
        // The first and last magnitude, then the class's bit when positive and when negative.
        let ranges = [
            (0, 0, 6, 5),
            (1, normal - 1, 7, 4),
            (normal, infinity - 1, 8, 3),
            (infinity, infinity, 9, 2),
            (infinity + 1, quiet - 1, 0, 0),
            (quiet, sign - 1, 1, 1),
        ];
        let bits = self.bitcast(pattern, value);
        let magnitude = self.b.and(bits, (sign - 1) as i64);
        let mut result = Operand::Const(pattern.with_lane(Type::I1), 0);
        for (first, last, positive, negative) in ranges {
            let (tested, start) = match (classes >> positive & 1, classes >> negative & 1) {
                (0, 0) => continue,
                (1, 1) => (magnitude, first),
                (1, _) => (bits, first),
                _ => (bits, first + sign),
            };
            let distance = self.b.sub(tested, start as i64);
            let within = self.b.icmp(IntCond::Ule, distance, (last - first) as i64);
            result = self.b.or(result, within);
        }
        result
    }

    /// `ldexp`, whose exponent is an `int` in C. One past that range has the effect of its end.
    pub(super) fn scale(&mut self, value: Value, exponent: Value, bits: u32) -> Result<Value> {
        let mut exponent = self.widen(exponent, bits, true);
        if bits > 32 {
            let bounded = self.b.smax(exponent, i64::from(i32::MIN));
            exponent = self.b.smin(bounded, i64::from(i32::MAX));
        }
        let int = self.b.type_of(exponent).with_lane(Type::I32);
        let exponent = self.resize(exponent, self.machine_bits(exponent), int, true);
        self.call_library("ldexp", &[value, exponent], Some(self.b.type_of(value)))
    }

    /// `powi`, by the routine that LLVM calls.
    pub(super) fn integer_power(&mut self, base: Value, exponent: Value, bits: u32) -> Result<Value> {
        if bits > 32 {
            return Err(self.unsupported("`llvm.powi` with an exponent of more than 32 bits"));
        }
        let (ty, exponent) = (self.b.type_of(base), self.resize(exponent, bits, Type::I32, true));
        self.call_on_lanes(if ty.lane() == Type::F32 { "__powisf2" } else { "__powidf2" }, &[base, exponent], Some(ty))
    }

    /// Calls the C library's `name`, or `namef` for `f32`, on each lane.
    pub(super) fn call_library(&mut self, name: &str, args: &[Value], result: Option<Type>) -> Result<Value> {
        let suffix = if self.b.type_of(args[0]).lane() == Type::F32 { "f" } else { "" };
        let integer = result.filter(|ty| ty.is_int()).map(|ty| self.b.function().bits(ty));
        if integer > Some(64) {
            return Err(self.unsupported(format_args!("`llvm.{name}` with a result of more than 64 bits")));
        }
        // `lround` and `lrint` give a `long`, which may be too narrow.
        let prefix = if integer > Some(self.target.word_bits()) && !name.starts_with("ll") { "l" } else { "" };
        self.call_on_lanes(&format!("{prefix}{name}{suffix}"), args, result)
    }

    fn call_on_lanes(&mut self, name: &str, args: &[Value], result: Option<Type>) -> Result<Value> {
        let (first, symbol) = (self.b.type_of(args[0]), self.routine(name)?);
        let params: Vec<_> = args.iter().map(|&arg| self.b.type_of(arg).lane()).collect();
        let signature = Signature::new(&params, result.map(Type::lane).as_slice());
        let mut results = Vec::new();
        for index in 0..first.lanes() {
            let lanes: Vec<_> = args.iter().map(|&arg| self.lane(arg, index)).collect();
            results.push(self.b.call_with(Call::new(symbol, &signature, &lanes).leaf()).value());
        }
        Ok(if first.is_vector() { self.b.build_vector(&results) } else { results[0] })
    }

    /// The two results of `frexp`, `modf` or `sincos`, which C gives through pointers.
    pub(super) fn call_library_for_pair(&mut self, name: &str, value: Value, second: Type) -> Result<[Value; 2]> {
        if name == "sincos" {
            return Ok([
                self.call_library("sin", &[value], Some(second))?,
                self.call_library("cos", &[value], Some(second))?,
            ]);
        }
        if second.is_vector() {
            return Err(self.unsupported(format_args!("`llvm.{name}` on a vector")));
        }
        let place = self.b.stack_object(8, 8);
        let first = self.call_library(name, &[value, place], Some(self.b.type_of(value)))?;
        Ok([first, self.b.load(second, place, 0)])
    }
}
