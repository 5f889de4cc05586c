//! Scalar constants, loads, arithmetic and conversions. MIR takes the width from the operands, and its shifts, bit
//! counts and saturating conversions mean what WebAssembly's do.

use tiedown::mir::builder::{Builder, Value};
use tiedown::mir::{Flags, FloatCond, IntCond, Operand, TrapCode, Type};
use wasmparser::{MemArg, Operator};

use super::Translator;
use crate::Trap;

const ZERO: TrapCode = Trap::ZeroDivisor.code();
const OVERFLOW: TrapCode = Trap::Overflow.code();
const NAN: TrapCode = Trap::NotANumber.code();
const DIVISION: Flags = Flags { trap: Some(ZERO), ..Flags::NONE };

/// A conversion to a type, such as [`Builder::sext`].
pub type Conversion = fn(&mut Builder, Type, Value) -> Value;

impl Translator<'_> {
    pub(super) fn numeric(&mut self, operator: &Operator<'_>) -> Value {
        use Builder as B;
        use Operator::*;
        let [i8, i16, i32, i64, f32, f64] = [Type::I8, Type::I16, Type::I32, Type::I64, Type::F32, Type::F64];
        match *operator {
            I32Const { value } => self.b.constant(i32, value as i64),
            I64Const { value } => self.b.constant(i64, value),
            // As bits, since a NaN's payload counts.
            F32Const { value } => Operand::Const(f32, value.bits().into()),
            F64Const { value } => Operand::Const(f64, value.bits().cast_signed()),

            I32Load { memarg } => self.load(memarg, i32),
            I64Load { memarg } => self.load(memarg, i64),
            F32Load { memarg } => self.load(memarg, f32),
            F64Load { memarg } => self.load(memarg, f64),
            I32Load8S { memarg } => self.load_as(memarg, i8, B::sext, i32),
            I32Load8U { memarg } => self.load_as(memarg, i8, B::zext, i32),
            I32Load16S { memarg } => self.load_as(memarg, i16, B::sext, i32),
            I32Load16U { memarg } => self.load_as(memarg, i16, B::zext, i32),
            I64Load8S { memarg } => self.load_as(memarg, i8, B::sext, i64),
            I64Load8U { memarg } => self.load_as(memarg, i8, B::zext, i64),
            I64Load16S { memarg } => self.load_as(memarg, i16, B::sext, i64),
            I64Load16U { memarg } => self.load_as(memarg, i16, B::zext, i64),
            I64Load32S { memarg } => self.load_as(memarg, i32, B::sext, i64),
            I64Load32U { memarg } => self.load_as(memarg, i32, B::zext, i64),

            I32Eqz | I64Eqz => match self.pop_any() {
                x if self.b.type_of(x) == Type::I1 => self.b.not(x),
                x => self.b.icmp(IntCond::Eq, x, 0),
            },
            I32Eq | I64Eq => self.icmp(IntCond::Eq),
            I32Ne | I64Ne => self.icmp(IntCond::Ne),
            I32LtS | I64LtS => self.icmp(IntCond::Slt),
            I32LtU | I64LtU => self.icmp(IntCond::Ult),
            I32GtS | I64GtS => self.icmp(IntCond::Sgt),
            I32GtU | I64GtU => self.icmp(IntCond::Ugt),
            I32LeS | I64LeS => self.icmp(IntCond::Sle),
            I32LeU | I64LeU => self.icmp(IntCond::Ule),
            I32GeS | I64GeS => self.icmp(IntCond::Sge),
            I32GeU | I64GeU => self.icmp(IntCond::Uge),
            F32Eq | F64Eq => self.fcmp(FloatCond::Oeq),
            F32Ne | F64Ne => self.fcmp(FloatCond::Une),
            F32Lt | F64Lt => self.fcmp(FloatCond::Olt),
            F32Gt | F64Gt => self.fcmp(FloatCond::Ogt),
            F32Le | F64Le => self.fcmp(FloatCond::Ole),
            F32Ge | F64Ge => self.fcmp(FloatCond::Oge),

            I32Clz | I64Clz => self.unary(B::clz),
            I32Ctz | I64Ctz => self.unary(B::ctz),
            I32Popcnt | I64Popcnt => self.unary(B::popcnt),
            I32Add | I64Add => self.binary(B::add),
            I32Sub | I64Sub => self.binary(B::sub),
            I32Mul | I64Mul => self.binary(B::mul),
            I32DivS | I64DivS => self.binary(|b, x, y| b.trapping_sdiv(x, y, ZERO, OVERFLOW)),
            I32DivU | I64DivU => self.binary(|b, x, y| b.with(DIVISION).udiv(x, y)),
            I32RemS | I64RemS => self.binary(|b, x, y| b.with(DIVISION).wrapping_srem(x, y)),
            I32RemU | I64RemU => self.binary(|b, x, y| b.with(DIVISION).urem(x, y)),
            I32And | I64And => self.binary(B::and),
            I32Or | I64Or => self.binary(B::or),
            I32Xor | I64Xor => self.binary(B::xor),
            I32Shl | I64Shl => self.binary(B::shl),
            I32ShrS | I64ShrS => self.binary(B::ashr),
            I32ShrU | I64ShrU => self.binary(B::lshr),
            I32Rotl | I64Rotl => self.binary(B::rotl),
            I32Rotr | I64Rotr => self.binary(B::rotr),

            F32Abs | F64Abs => self.unary(B::fabs),
            F32Neg | F64Neg => self.unary(B::fneg),
            F32Ceil | F64Ceil => self.unary(B::ceil),
            F32Floor | F64Floor => self.unary(B::floor),
            F32Trunc | F64Trunc => self.unary(B::ftrunc),
            F32Nearest | F64Nearest => self.unary(B::nearest),
            F32Sqrt | F64Sqrt => self.unary(B::sqrt),
            F32Add | F64Add => self.binary(B::fadd),
            F32Sub | F64Sub => self.binary(B::fsub),
            F32Mul | F64Mul => self.binary(B::fmul),
            F32Div | F64Div => self.binary(B::fdiv),
            F32Min | F64Min => self.binary(B::fminimum),
            F32Max | F64Max => self.binary(B::fmaximum),
            F32Copysign | F64Copysign => self.binary(B::copysign),

            I32WrapI64 => self.convert(B::trunc, i32),
            I64ExtendI32S => self.convert(B::sext, i64),
            I64ExtendI32U => self.convert(B::zext, i64),
            I32Extend8S | I64Extend8S => self.extend_low_bits(i8),
            I32Extend16S | I64Extend16S => self.extend_low_bits(i16),
            I64Extend32S => self.extend_low_bits(i32),
            I32TruncF32S | I32TruncF64S => self.unary(|b, x| b.trapping_fptosi(i32, x, NAN, OVERFLOW)),
            I32TruncF32U | I32TruncF64U => self.unary(|b, x| b.trapping_fptoui(i32, x, NAN, OVERFLOW)),
            I64TruncF32S | I64TruncF64S => self.unary(|b, x| b.trapping_fptosi(i64, x, NAN, OVERFLOW)),
            I64TruncF32U | I64TruncF64U => self.unary(|b, x| b.trapping_fptoui(i64, x, NAN, OVERFLOW)),
            I32TruncSatF32S | I32TruncSatF64S => self.convert(B::fptosi, i32),
            I32TruncSatF32U | I32TruncSatF64U => self.convert(B::fptoui, i32),
            I64TruncSatF32S | I64TruncSatF64S => self.convert(B::fptosi, i64),
            I64TruncSatF32U | I64TruncSatF64U => self.convert(B::fptoui, i64),
            F32ConvertI32S | F32ConvertI64S => self.convert(B::sitofp, f32),
            F32ConvertI32U | F32ConvertI64U => self.convert(B::uitofp, f32),
            F64ConvertI32S | F64ConvertI64S => self.convert(B::sitofp, f64),
            F64ConvertI32U | F64ConvertI64U => self.convert(B::uitofp, f64),
            F32DemoteF64 => self.convert(B::fptrunc, f32),
            F64PromoteF32 => self.convert(B::fpext, f64),
            I32ReinterpretF32 => self.convert(B::bitcast, i32),
            I64ReinterpretF64 => self.convert(B::bitcast, i64),
            F32ReinterpretI32 => self.convert(B::bitcast, f32),
            F64ReinterpretI64 => self.convert(B::bitcast, f64),

            _ => self.vector(operator),
        }
    }

    /// Selection makes one instruction of the two.
    pub(super) fn load_as(&mut self, memarg: MemArg, stored: Type, conversion: Conversion, to: Type) -> Value {
        let value = self.load(memarg, stored);
        conversion(&mut self.b, to, value)
    }

    fn convert(&mut self, conversion: Conversion, to: Type) -> Value {
        self.unary(|b, x| conversion(b, to, x))
    }

    fn extend_low_bits(&mut self, low: Type) -> Value {
        self.unary(|b, x| {
            let low = b.trunc(low, x);
            b.sext(b.type_of(x), low)
        })
    }

    fn icmp(&mut self, condition: IntCond) -> Value {
        self.binary(|b, x, y| b.icmp(condition, x, y))
    }

    fn fcmp(&mut self, condition: FloatCond) -> Value {
        self.binary(|b, x, y| b.fcmp(condition, x, y))
    }
}
