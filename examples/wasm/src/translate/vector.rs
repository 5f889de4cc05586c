//! SIMD and relaxed SIMD.
//!
//! MIR's arithmetic works on vectors of any length, so most instructions are a cast to the right lanes and one
//! operation. The rest are put together from halves, joins and conversions, which selection matches whole.

use tiedown::mir::builder::{Builder, Value};
use tiedown::mir::{FloatCond, IntCond, Type};
use wasmparser::{MemArg, Operator};

use super::numeric::Conversion;
use super::{Translator, V128};

const I8X16: Type = Type::I8.vector(16);
const I16X8: Type = Type::I16.vector(8);
const I32X4: Type = Type::I32.vector(4);
const I64X2: Type = Type::I64.vector(2);
const F32X4: Type = Type::F32.vector(4);
const F64X2: Type = Type::F64.vector(2);

type Unary = fn(&mut Builder, Value) -> Value;

impl Translator<'_> {
    pub(super) fn vector(&mut self, operator: &Operator<'_>) -> Value {
        use Builder as B;
        use Operator::*;
        match *operator {
            V128Const { value } => self.b.vector_constant(V128, value.bytes()),
            V128Load { memarg } => self.load(memarg, V128),
            V128Load8x8S { memarg } => self.load_as(memarg, Type::I8.vector(8), B::sext, I16X8),
            V128Load8x8U { memarg } => self.load_as(memarg, Type::I8.vector(8), B::zext, I16X8),
            V128Load16x4S { memarg } => self.load_as(memarg, Type::I16.vector(4), B::sext, I32X4),
            V128Load16x4U { memarg } => self.load_as(memarg, Type::I16.vector(4), B::zext, I32X4),
            V128Load32x2S { memarg } => self.load_as(memarg, Type::I32.vector(2), B::sext, I64X2),
            V128Load32x2U { memarg } => self.load_as(memarg, Type::I32.vector(2), B::zext, I64X2),
            V128Load8Splat { memarg } => self.load_as(memarg, Type::I8, B::splat, I8X16),
            V128Load16Splat { memarg } => self.load_as(memarg, Type::I16, B::splat, I16X8),
            V128Load32Splat { memarg } => self.load_as(memarg, Type::I32, B::splat, I32X4),
            V128Load64Splat { memarg } => self.load_as(memarg, Type::I64, B::splat, I64X2),
            V128Load32Zero { memarg } => self.load_as(memarg, Type::I32, alone, I32X4),
            V128Load64Zero { memarg } => self.load_as(memarg, Type::I64, alone, I64X2),
            V128Load8Lane { memarg, lane } => self.load_lane(memarg, I8X16, lane),
            V128Load16Lane { memarg, lane } => self.load_lane(memarg, I16X8, lane),
            V128Load32Lane { memarg, lane } => self.load_lane(memarg, I32X4, lane),
            V128Load64Lane { memarg, lane } => self.load_lane(memarg, I64X2, lane),

            I8x16Splat => self.splat(I8X16),
            I16x8Splat => self.splat(I16X8),
            I32x4Splat => self.splat(I32X4),
            I64x2Splat => self.splat(I64X2),
            F32x4Splat => self.splat(F32X4),
            F64x2Splat => self.splat(F64X2),
            I8x16ExtractLaneS { lane } => self.extract_narrow_lane(I8X16, lane, B::sext),
            I8x16ExtractLaneU { lane } => self.extract_narrow_lane(I8X16, lane, B::zext),
            I16x8ExtractLaneS { lane } => self.extract_narrow_lane(I16X8, lane, B::sext),
            I16x8ExtractLaneU { lane } => self.extract_narrow_lane(I16X8, lane, B::zext),
            I32x4ExtractLane { lane } => self.extract_lane(I32X4, lane),
            I64x2ExtractLane { lane } => self.extract_lane(I64X2, lane),
            F32x4ExtractLane { lane } => self.extract_lane(F32X4, lane),
            F64x2ExtractLane { lane } => self.extract_lane(F64X2, lane),
            I8x16ReplaceLane { lane } => self.replace_lane(I8X16, lane),
            I16x8ReplaceLane { lane } => self.replace_lane(I16X8, lane),
            I32x4ReplaceLane { lane } => self.replace_lane(I32X4, lane),
            I64x2ReplaceLane { lane } => self.replace_lane(I64X2, lane),
            F32x4ReplaceLane { lane } => self.replace_lane(F32X4, lane),
            F64x2ReplaceLane { lane } => self.replace_lane(F64X2, lane),
            I8x16Shuffle { lanes } => self.zip(I8X16, |b, x, y| b.shuffle(x, y, &lanes.map(u32::from))),
            I8x16Swizzle | I8x16RelaxedSwizzle => self.zip(I8X16, B::swizzle),

            V128Not => self.unary(B::not),
            V128And => self.binary(B::and),
            V128Or => self.binary(B::or),
            V128Xor => self.binary(B::xor),
            V128AndNot => self.binary(and_not),
            V128Bitselect
            | I8x16RelaxedLaneselect
            | I16x8RelaxedLaneselect
            | I32x4RelaxedLaneselect
            | I64x2RelaxedLaneselect => {
                let [if_set, if_clear, mask] = self.pop_each();
                self.b.bitselect(mask, if_set, if_clear)
            }
            V128AnyTrue => self.map(I8X16, B::any_true),
            I8x16AllTrue => self.map(I8X16, B::all_true),
            I16x8AllTrue => self.map(I16X8, B::all_true),
            I32x4AllTrue => self.map(I32X4, B::all_true),
            I64x2AllTrue => self.map(I64X2, B::all_true),
            I8x16Bitmask => self.map(I8X16, |b, x| b.bitmask(Type::I32, x)),
            I16x8Bitmask => self.map(I16X8, |b, x| b.bitmask(Type::I32, x)),
            I32x4Bitmask => self.map(I32X4, |b, x| b.bitmask(Type::I32, x)),
            I64x2Bitmask => self.map(I64X2, |b, x| b.bitmask(Type::I32, x)),

            I8x16Eq => self.compare_ints(I8X16, IntCond::Eq),
            I8x16Ne => self.compare_ints(I8X16, IntCond::Ne),
            I8x16LtS => self.compare_ints(I8X16, IntCond::Slt),
            I8x16LtU => self.compare_ints(I8X16, IntCond::Ult),
            I8x16GtS => self.compare_ints(I8X16, IntCond::Sgt),
            I8x16GtU => self.compare_ints(I8X16, IntCond::Ugt),
            I8x16LeS => self.compare_ints(I8X16, IntCond::Sle),
            I8x16LeU => self.compare_ints(I8X16, IntCond::Ule),
            I8x16GeS => self.compare_ints(I8X16, IntCond::Sge),
            I8x16GeU => self.compare_ints(I8X16, IntCond::Uge),
            I16x8Eq => self.compare_ints(I16X8, IntCond::Eq),
            I16x8Ne => self.compare_ints(I16X8, IntCond::Ne),
            I16x8LtS => self.compare_ints(I16X8, IntCond::Slt),
            I16x8LtU => self.compare_ints(I16X8, IntCond::Ult),
            I16x8GtS => self.compare_ints(I16X8, IntCond::Sgt),
            I16x8GtU => self.compare_ints(I16X8, IntCond::Ugt),
            I16x8LeS => self.compare_ints(I16X8, IntCond::Sle),
            I16x8LeU => self.compare_ints(I16X8, IntCond::Ule),
            I16x8GeS => self.compare_ints(I16X8, IntCond::Sge),
            I16x8GeU => self.compare_ints(I16X8, IntCond::Uge),
            I32x4Eq => self.compare_ints(I32X4, IntCond::Eq),
            I32x4Ne => self.compare_ints(I32X4, IntCond::Ne),
            I32x4LtS => self.compare_ints(I32X4, IntCond::Slt),
            I32x4LtU => self.compare_ints(I32X4, IntCond::Ult),
            I32x4GtS => self.compare_ints(I32X4, IntCond::Sgt),
            I32x4GtU => self.compare_ints(I32X4, IntCond::Ugt),
            I32x4LeS => self.compare_ints(I32X4, IntCond::Sle),
            I32x4LeU => self.compare_ints(I32X4, IntCond::Ule),
            I32x4GeS => self.compare_ints(I32X4, IntCond::Sge),
            I32x4GeU => self.compare_ints(I32X4, IntCond::Uge),
            I64x2Eq => self.compare_ints(I64X2, IntCond::Eq),
            I64x2Ne => self.compare_ints(I64X2, IntCond::Ne),
            I64x2LtS => self.compare_ints(I64X2, IntCond::Slt),
            I64x2GtS => self.compare_ints(I64X2, IntCond::Sgt),
            I64x2LeS => self.compare_ints(I64X2, IntCond::Sle),
            I64x2GeS => self.compare_ints(I64X2, IntCond::Sge),
            F32x4Eq => self.compare_floats(F32X4, FloatCond::Oeq),
            F32x4Ne => self.compare_floats(F32X4, FloatCond::Une),
            F32x4Lt => self.compare_floats(F32X4, FloatCond::Olt),
            F32x4Gt => self.compare_floats(F32X4, FloatCond::Ogt),
            F32x4Le => self.compare_floats(F32X4, FloatCond::Ole),
            F32x4Ge => self.compare_floats(F32X4, FloatCond::Oge),
            F64x2Eq => self.compare_floats(F64X2, FloatCond::Oeq),
            F64x2Ne => self.compare_floats(F64X2, FloatCond::Une),
            F64x2Lt => self.compare_floats(F64X2, FloatCond::Olt),
            F64x2Gt => self.compare_floats(F64X2, FloatCond::Ogt),
            F64x2Le => self.compare_floats(F64X2, FloatCond::Ole),
            F64x2Ge => self.compare_floats(F64X2, FloatCond::Oge),

            I8x16Abs => self.map(I8X16, B::abs),
            I8x16Neg => self.map(I8X16, B::neg),
            I8x16Popcnt => self.map(I8X16, B::popcnt),
            I8x16Shl => self.shift(I8X16, B::shl),
            I8x16ShrS => self.shift(I8X16, B::ashr),
            I8x16ShrU => self.shift(I8X16, B::lshr),
            I8x16Add => self.zip(I8X16, B::add),
            I8x16Sub => self.zip(I8X16, B::sub),
            I8x16MinS => self.zip(I8X16, B::smin),
            I8x16MinU => self.zip(I8X16, B::umin),
            I8x16MaxS => self.zip(I8X16, B::smax),
            I8x16MaxU => self.zip(I8X16, B::umax),
            I8x16AddSatS => self.zip(I8X16, B::sadd_sat),
            I8x16AddSatU => self.zip(I8X16, B::uadd_sat),
            I8x16SubSatS => self.zip(I8X16, B::ssub_sat),
            I8x16SubSatU => self.zip(I8X16, B::usub_sat),
            I8x16AvgrU => self.zip(I8X16, B::uavg),

            I16x8Abs => self.map(I16X8, B::abs),
            I16x8Neg => self.map(I16X8, B::neg),
            I16x8Shl => self.shift(I16X8, B::shl),
            I16x8ShrS => self.shift(I16X8, B::ashr),
            I16x8ShrU => self.shift(I16X8, B::lshr),
            I16x8Add => self.zip(I16X8, B::add),
            I16x8Sub => self.zip(I16X8, B::sub),
            I16x8Mul => self.zip(I16X8, B::mul),
            I16x8MinS => self.zip(I16X8, B::smin),
            I16x8MinU => self.zip(I16X8, B::umin),
            I16x8MaxS => self.zip(I16X8, B::smax),
            I16x8MaxU => self.zip(I16X8, B::umax),
            I16x8AddSatS => self.zip(I16X8, B::sadd_sat),
            I16x8AddSatU => self.zip(I16X8, B::uadd_sat),
            I16x8SubSatS => self.zip(I16X8, B::ssub_sat),
            I16x8SubSatU => self.zip(I16X8, B::usub_sat),
            I16x8AvgrU => self.zip(I16X8, B::uavg),
            I16x8Q15MulrSatS | I16x8RelaxedQ15mulrS => self.zip(I16X8, B::qmul),

            I32x4Abs => self.map(I32X4, B::abs),
            I32x4Neg => self.map(I32X4, B::neg),
            I32x4Shl => self.shift(I32X4, B::shl),
            I32x4ShrS => self.shift(I32X4, B::ashr),
            I32x4ShrU => self.shift(I32X4, B::lshr),
            I32x4Add => self.zip(I32X4, B::add),
            I32x4Sub => self.zip(I32X4, B::sub),
            I32x4Mul => self.zip(I32X4, B::mul),
            I32x4MinS => self.zip(I32X4, B::smin),
            I32x4MinU => self.zip(I32X4, B::umin),
            I32x4MaxS => self.zip(I32X4, B::smax),
            I32x4MaxU => self.zip(I32X4, B::umax),

            I64x2Abs => self.map(I64X2, B::abs),
            I64x2Neg => self.map(I64X2, B::neg),
            I64x2Shl => self.shift(I64X2, B::shl),
            I64x2ShrS => self.shift(I64X2, B::ashr),
            I64x2ShrU => self.shift(I64X2, B::lshr),
            I64x2Add => self.zip(I64X2, B::add),
            I64x2Sub => self.zip(I64X2, B::sub),
            I64x2Mul => self.zip(I64X2, B::mul),

            I8x16NarrowI16x8S => self.narrow(I16X8, B::snarrow),
            I8x16NarrowI16x8U => self.narrow(I16X8, B::unarrow),
            I16x8NarrowI32x4S => self.narrow(I32X4, B::snarrow),
            I16x8NarrowI32x4U => self.narrow(I32X4, B::unarrow),
            I16x8ExtendLowI8x16S => self.extend(I8X16, B::low_half, B::sext, I16X8),
            I16x8ExtendLowI8x16U => self.extend(I8X16, B::low_half, B::zext, I16X8),
            I16x8ExtendHighI8x16S => self.extend(I8X16, B::high_half, B::sext, I16X8),
            I16x8ExtendHighI8x16U => self.extend(I8X16, B::high_half, B::zext, I16X8),
            I32x4ExtendLowI16x8S => self.extend(I16X8, B::low_half, B::sext, I32X4),
            I32x4ExtendLowI16x8U => self.extend(I16X8, B::low_half, B::zext, I32X4),
            I32x4ExtendHighI16x8S => self.extend(I16X8, B::high_half, B::sext, I32X4),
            I32x4ExtendHighI16x8U => self.extend(I16X8, B::high_half, B::zext, I32X4),
            I64x2ExtendLowI32x4S => self.extend(I32X4, B::low_half, B::sext, I64X2),
            I64x2ExtendLowI32x4U => self.extend(I32X4, B::low_half, B::zext, I64X2),
            I64x2ExtendHighI32x4S => self.extend(I32X4, B::high_half, B::sext, I64X2),
            I64x2ExtendHighI32x4U => self.extend(I32X4, B::high_half, B::zext, I64X2),
            I16x8ExtMulLowI8x16S => self.multiply_extended(I8X16, B::low_half, B::sext, I16X8),
            I16x8ExtMulLowI8x16U => self.multiply_extended(I8X16, B::low_half, B::zext, I16X8),
            I16x8ExtMulHighI8x16S => self.multiply_extended(I8X16, B::high_half, B::sext, I16X8),
            I16x8ExtMulHighI8x16U => self.multiply_extended(I8X16, B::high_half, B::zext, I16X8),
            I32x4ExtMulLowI16x8S => self.multiply_extended(I16X8, B::low_half, B::sext, I32X4),
            I32x4ExtMulLowI16x8U => self.multiply_extended(I16X8, B::low_half, B::zext, I32X4),
            I32x4ExtMulHighI16x8S => self.multiply_extended(I16X8, B::high_half, B::sext, I32X4),
            I32x4ExtMulHighI16x8U => self.multiply_extended(I16X8, B::high_half, B::zext, I32X4),
            I64x2ExtMulLowI32x4S => self.multiply_extended(I32X4, B::low_half, B::sext, I64X2),
            I64x2ExtMulLowI32x4U => self.multiply_extended(I32X4, B::low_half, B::zext, I64X2),
            I64x2ExtMulHighI32x4S => self.multiply_extended(I32X4, B::high_half, B::sext, I64X2),
            I64x2ExtMulHighI32x4U => self.multiply_extended(I32X4, B::high_half, B::zext, I64X2),
            I16x8ExtAddPairwiseI8x16S => self.map(I8X16, |b, x| b.sdot(I16X8, x, 1)),
            I16x8ExtAddPairwiseI8x16U => self.map(I8X16, |b, x| b.udot(I16X8, x, 1)),
            I32x4ExtAddPairwiseI16x8S => self.map(I16X8, |b, x| b.sdot(I32X4, x, 1)),
            I32x4ExtAddPairwiseI16x8U => self.map(I16X8, |b, x| b.udot(I32X4, x, 1)),
            I32x4DotI16x8S => self.zip(I16X8, |b, x, y| b.sdot(I32X4, x, y)),
            I16x8RelaxedDotI8x16I7x16S => self.zip(I8X16, |b, x, y| b.sdot(I16X8, x, y)),
            I32x4RelaxedDotI8x16I7x16AddS => {
                let (addend, sums) = (self.pop_as(I32X4), self.zip(I8X16, |b, x, y| b.sdot(I32X4, x, y)));
                self.b.add(sums, addend)
            }

            F32x4Abs => self.map(F32X4, B::fabs),
            F32x4Neg => self.map(F32X4, B::fneg),
            F32x4Sqrt => self.map(F32X4, B::sqrt),
            F32x4Ceil => self.map(F32X4, B::ceil),
            F32x4Floor => self.map(F32X4, B::floor),
            F32x4Trunc => self.map(F32X4, B::ftrunc),
            F32x4Nearest => self.map(F32X4, B::nearest),
            F32x4Add => self.zip(F32X4, B::fadd),
            F32x4Sub => self.zip(F32X4, B::fsub),
            F32x4Mul => self.zip(F32X4, B::fmul),
            F32x4Div => self.zip(F32X4, B::fdiv),
            F32x4Min => self.zip(F32X4, B::fminimum),
            F32x4Max => self.zip(F32X4, B::fmaximum),
            F32x4PMin | F32x4RelaxedMin => self.zip(F32X4, |b, x, y| second_if(b, FloatCond::Ogt, x, y)),
            F32x4PMax | F32x4RelaxedMax => self.zip(F32X4, |b, x, y| second_if(b, FloatCond::Olt, x, y)),
            F32x4RelaxedMadd => self.multiply_add(F32X4, |_, x| x),
            F32x4RelaxedNmadd => self.multiply_add(F32X4, B::fneg),

            F64x2Abs => self.map(F64X2, B::fabs),
            F64x2Neg => self.map(F64X2, B::fneg),
            F64x2Sqrt => self.map(F64X2, B::sqrt),
            F64x2Ceil => self.map(F64X2, B::ceil),
            F64x2Floor => self.map(F64X2, B::floor),
            F64x2Trunc => self.map(F64X2, B::ftrunc),
            F64x2Nearest => self.map(F64X2, B::nearest),
            F64x2Add => self.zip(F64X2, B::fadd),
            F64x2Sub => self.zip(F64X2, B::fsub),
            F64x2Mul => self.zip(F64X2, B::fmul),
            F64x2Div => self.zip(F64X2, B::fdiv),
            F64x2Min => self.zip(F64X2, B::fminimum),
            F64x2Max => self.zip(F64X2, B::fmaximum),
            F64x2PMin | F64x2RelaxedMin => self.zip(F64X2, |b, x, y| second_if(b, FloatCond::Ogt, x, y)),
            F64x2PMax | F64x2RelaxedMax => self.zip(F64X2, |b, x, y| second_if(b, FloatCond::Olt, x, y)),
            F64x2RelaxedMadd => self.multiply_add(F64X2, |_, x| x),
            F64x2RelaxedNmadd => self.multiply_add(F64X2, B::fneg),

            I32x4TruncSatF32x4S | I32x4RelaxedTruncF32x4S => self.map(F32X4, |b, x| b.fptosi(I32X4, x)),
            I32x4TruncSatF64x2SZero | I32x4RelaxedTruncF64x2SZero => self.shrink_doubles(B::fptosi, Type::I32),
            I32x4TruncSatF32x4U | I32x4RelaxedTruncF32x4U => self.map(F32X4, |b, x| b.fptoui(I32X4, x)),
            I32x4TruncSatF64x2UZero | I32x4RelaxedTruncF64x2UZero => self.shrink_doubles(B::fptoui, Type::I32),
            F32x4ConvertI32x4S => self.map(I32X4, |b, x| b.sitofp(F32X4, x)),
            F64x2ConvertLowI32x4S => self.extend(I32X4, B::low_half, B::sitofp, F64X2),
            F32x4ConvertI32x4U => self.map(I32X4, |b, x| b.uitofp(F32X4, x)),
            F64x2ConvertLowI32x4U => self.extend(I32X4, B::low_half, B::uitofp, F64X2),
            F32x4DemoteF64x2Zero => self.shrink_doubles(B::fptrunc, Type::F32),
            F64x2PromoteLowF32x4 => self.extend(F32X4, B::low_half, B::fpext, F64X2),

            _ => unreachable!("the validator refuses other proposals"),
        }
    }

    pub(super) fn store_lane(&mut self, memarg: MemArg, lane: Type, index: u8) {
        let value = self.extract_lane(lane.vector((V128.bytes(Type::I64) / lane.bytes(Type::I64)) as u16), index);
        self.stack.push(value);
        self.store(memarg, |_, value| value);
    }

    fn pop_as(&mut self, ty: Type) -> Value {
        let value = self.pop_any();
        self.cast(ty, value)
    }

    /// A scalar, cut to the width of `ty`'s lanes.
    fn pop_lane(&mut self, ty: Type) -> Value {
        self.unary(|b, x| if ty.lane().is_narrow() { b.trunc(ty.lane(), x) } else { x })
    }

    fn map(&mut self, ty: Type, build: impl FnOnce(&mut Builder, Value) -> Value) -> Value {
        let x = self.pop_as(ty);
        build(&mut self.b, x)
    }

    fn zip(&mut self, ty: Type, build: impl FnOnce(&mut Builder, Value, Value) -> Value) -> Value {
        let (y, x) = (self.pop_as(ty), self.pop_as(ty));
        build(&mut self.b, x, y)
    }

    fn splat(&mut self, ty: Type) -> Value {
        let lane = self.pop_lane(ty);
        self.b.splat(ty, lane)
    }

    fn extract_lane(&mut self, ty: Type, index: u8) -> Value {
        self.map(ty, |b, x| b.extract_lane(x, i64::from(index)))
    }

    fn extract_narrow_lane(&mut self, ty: Type, index: u8, extend: Conversion) -> Value {
        let lane = self.extract_lane(ty, index);
        extend(&mut self.b, Type::I32, lane)
    }

    fn replace_lane(&mut self, ty: Type, index: u8) -> Value {
        let lane = self.pop_lane(ty);
        self.map(ty, |b, x| b.insert_lane(x, lane, i64::from(index)))
    }

    fn load_lane(&mut self, memarg: MemArg, ty: Type, index: u8) -> Value {
        let (vector, lane) = (self.pop_as(ty), self.load(memarg, ty.lane()));
        self.b.insert_lane(vector, lane, i64::from(index))
    }

    /// A comparison gives a vector of `i1`, whose sign extension is WebAssembly's mask.
    fn compare_ints(&mut self, ty: Type, condition: IntCond) -> Value {
        let truths = self.zip(ty, |b, x, y| b.icmp(condition, x, y));
        self.b.sext(ty, truths)
    }

    fn compare_floats(&mut self, ty: Type, condition: FloatCond) -> Value {
        let truths = self.zip(ty, |b, x, y| b.fcmp(condition, x, y));
        self.b.sext(if ty == F32X4 { I32X4 } else { I64X2 }, truths)
    }

    fn shift(&mut self, ty: Type, shift: fn(&mut Builder, Value, Value) -> Value) -> Value {
        let amount = self.pop_lane(ty);
        let amount = if ty == I64X2 { self.widen(amount) } else { amount };
        let amounts = self.b.splat(ty, amount);
        self.map(ty, |b, x| shift(b, x, amounts))
    }

    fn narrow(&mut self, from: Type, narrow: Unary) -> Value {
        let (high, low) = (self.map(from, narrow), self.map(from, narrow));
        self.b.join(low, high)
    }

    fn extend(&mut self, from: Type, half: Unary, conversion: Conversion, to: Type) -> Value {
        let half = self.map(from, half);
        conversion(&mut self.b, to, half)
    }

    fn multiply_extended(&mut self, from: Type, half: Unary, conversion: Conversion, to: Type) -> Value {
        let [y, x] = [(); 2].map(|()| self.extend(from, half, conversion, to));
        self.b.mul(x, y)
    }

    fn multiply_add(&mut self, ty: Type, sign: Unary) -> Value {
        let (addend, y, x) = (self.pop_as(ty), self.pop_as(ty), self.map(ty, sign));
        self.b.fmuladd(x, y, addend)
    }

    /// Converts two doubles to lanes of half the width, and fills the rest with zeros.
    fn shrink_doubles(&mut self, conversion: Conversion, lane: Type) -> Value {
        let low = self.map(F64X2, |b, x| conversion(b, lane.vector(2), x));
        self.b.join(low, 0)
    }
}

/// The vector with `lane` first, and then zeros.
fn alone(b: &mut Builder, ty: Type, lane: Value) -> Value {
    b.insert_lane(b.constant(ty, 0), lane, 0)
}

fn and_not(b: &mut Builder, x: Value, y: Value) -> Value {
    let cleared = b.not(y);
    b.and(x, cleared)
}

/// `y` in the lanes where the comparison holds, and `x` in the others.
fn second_if(b: &mut Builder, condition: FloatCond, x: Value, y: Value) -> Value {
    let holds = b.fcmp(condition, x, y);
    b.select(holds, y, x)
}
