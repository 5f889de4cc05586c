//! Selection of operations on vectors.
//!
//! A vector of fewer than 16 bytes fills the low end of its register, and the rest may hold anything. A pattern is a
//! function from values to a value, in which a register has no type but its size.

mod bits;
mod compare;
mod convert;
mod float;
mod integer;
mod lanes;
mod legality;
mod memory;
mod permute;
mod picks;
mod shuffle;

pub(crate) use legality::selects;

use arrayvec::ArrayVec;
use tiedown_mir::{Error, Flags, Opcode, Operand, Result, Spec, Type};

use super::Lower;
use super::address::Address;
use crate::features::Level;
use crate::registers::{GR32, GR64, VR256};
use crate::table::{DESCS, FAMILIES, Op, Width, Width::*};

/// In a loop whose block is no longer, the allocator is likely to find a register to keep each constant in.
const SHORT_BLOCK: usize = 64;

/// Emits instructions on vectors of one size.
struct Unit<'l, 'a, 'f> {
    lower: &'l mut Lower<'a, 'f>,
    level: Level,
    /// 16 or 32.
    bytes: usize,
}

impl<'a, 'f> Lower<'a, 'f> {
    /// The unit for vectors of up to `bytes` bytes.
    fn unit(&mut self, bytes: u32) -> Unit<'_, 'a, 'f> {
        self.cx.f.wide_vectors |= bytes > 16;
        Unit { level: self.rules.features.level(), lower: self, bytes: bytes.max(16) as usize }
    }

    /// Selects an optional operation, or one that takes or gives a vector and is no load or store.
    #[inline(never)]
    pub(super) fn vector(&mut self, opcode: Opcode, d: Operand, flags: Flags) -> Result<()> {
        use Opcode as O;
        let mut uses = self.uses(self.inst);
        // A pattern may read an operand twice, and must see the same value.
        for value in uses.iter_mut().filter(|_| opcode < O::SPLAT) {
            *value = if let Operand::Undef(ty) = *value { Operand::Const(ty, 0) } else { *value };
        }
        let ([a, b, c], ty, from) = (uses, self.type_of(d), self.type_of(uses[0]));
        let (lane, unchecked) = (Width::of(ty), flags.unchecked);
        let mut unit = self.unit(size(ty).max(size(from)));
        let value = match opcode {
            O::SELECT => {
                self.choose(d, a, b, c);
                return Ok(());
            }
            O::MASKED_LOAD | O::MASKED_STORE => {
                self.masked_access(d);
                return Ok(());
            }
            O::BITCAST => Some(unit.bitcast(ty, a)),
            O::AND => Some(unit.and(d, a, b)),
            O::ICMP | O::FCMP => Some(unit.mask(uses)),
            O::BITSELECT => Some(unit.bitselect(uses, unchecked)),
            O::SHL | O::LSHR | O::ASHR => unit.shift(opcode, lane, a, b, unchecked),
            O::ZEXT | O::SEXT => Some(unit.extend(opcode == O::SEXT, lane, a)),
            O::TRUNC => Some(unit.truncate(ty, a)),
            O::SNARROW | O::UNARROW => Some(unit.narrow(opcode, a)),
            O::FPEXT | O::FPTRUNC | O::SITOFP => Some(unit.convert_to_floats(opcode, lane, a)),
            O::FPTOSI => Some(unit.floats_to_signed(a, unchecked)),
            O::FPTOUI => Some(unit.floats_to_unsigned(a)),
            O::FNEG => Some(unit.negate(lane, a)),
            O::FMA => Some(unit.fused_multiply_add(d, uses)),
            O::FMINIMUM | O::FMAXIMUM => Some(unit.ordered_extreme(opcode == O::FMAXIMUM, lane, [a, b])),
            O::NEAREST | O::FLOOR | O::CEIL | O::FTRUNC => Some(unit.round(opcode, lane, a)),
            O::BITMASK => Some(unit.bitmask(a)),
            O::SWIZZLE => Some(unit.swizzle(a, b)),
            O::SPLAT => Some(unit.splat(a)),
            O::BUILD_VECTOR => Some(unit.build_vector()),
            O::EXTRACT_LANE => b.number().map(|index| unit.extract_lane(a, index as u32)),
            O::INSERT_LANE => c.number().map(|index| unit.insert_lane(a, b, index as u32)),
            O::SHUFFLE => Some(unit.select_shuffle(ty, a, b)),
            _ => unit.arithmetic(opcode, d, a, b),
        };
        let illegal = || Error::unsupported(format!("`{opcode:?}` of {ty} has not been legalised for x86-64"));
        self.cx.copy(d, value.ok_or_else(illegal)?);
        Ok(())
    }
}

fn size(ty: Type) -> u32 {
    ty.bytes(Type::I64)
}

fn imm(number: impl TryInto<i64>) -> Operand {
    Operand::Imm(number.try_into().unwrap_or(0))
}

impl<'a, 'f> Unit<'_, 'a, 'f> {
    /// The unit for 128 bits.
    fn half(&mut self) -> Unit<'_, 'a, 'f> {
        self.lower.unit(16)
    }

    fn is_wide(&self) -> bool {
        self.bytes > 16
    }

    fn encoding(&self) -> Width {
        match self.level {
            _ if self.is_wide() => V256,
            Level::Avx | Level::Avx2 => V128,
            _ => Sse,
        }
    }

    fn type_of(&self, value: Operand) -> Type {
        self.lower.type_of(value)
    }

    /// The constant with `bits` in each lane of this width.
    fn constant(&self, lane: Width, bits: i64) -> Operand {
        self.lower.cx.f.constant(lane.int().vector((self.bytes >> lane as usize) as u16), bits)
    }

    fn zero(&self) -> Operand {
        self.constant(W64, 0)
    }

    /// The constant whose byte `n` is `byte(n)`.
    fn byte_constant(&mut self, byte: impl Fn(usize) -> i8) -> Operand {
        let constant = self.lower.cx.f.constant_of_lanes(Type::I8.vector(self.bytes as u16), |at| byte(at).into());
        constant.expect("a register's bytes are one constant")
    }

    /// Emits `op`, and gives its result.
    fn op(&mut self, op: Op, uses: &[Operand]) -> Operand {
        self.emit(op, uses, false)
    }

    /// The same, where nothing but this instruction reads the operands, so that it may take over a load.
    fn folding(&mut self, op: Op, uses: &[Operand]) -> Operand {
        self.emit(op, uses, true)
    }

    fn emit(&mut self, op: Op, uses: &[Operand], folds: bool) -> Operand {
        let opcode = op.at(self.encoding());
        let specs = opcode.desc(&DESCS).operands;
        let result = self.lower.cx.temp(match specs[0] {
            Spec::Reg(GR32, ..) => Type::I32,
            Spec::Reg(GR64, ..) => Type::I64,
            Spec::Reg(VR256, ..) => Type::I64.vector(4),
            _ => Type::I64.vector(2),
        });
        let mut operands = ArrayVec::<_, 8>::from_iter([result]);
        for (&value, spec) in uses.iter().zip(&specs[1..]) {
            match matches!(spec, Spec::RegOrAddress(..)).then(|| self.memory(op, value, folds)).flatten() {
                Some(address) => operands.extend(address.operands()),
                None => operands.push(value),
            }
        }
        self.lower.cx.emit(opcode, &operands);
        result
    }

    /// Where `op` may read `value` in memory.
    fn memory(&mut self, op: Op, value: Operand, folds: bool) -> Option<Address> {
        let ty = self.type_of(value);
        if let Operand::Const(_, ..-1 | 1..) | Operand::Pooled(..) = value {
            let block = self.lower.cx.block();
            let in_loop = self.lower.rules.survey.depth(block) > 0 && self.lower.cx.f.insts(block).len() <= SHORT_BLOCK;
            return (ty.is_vector() && !in_loop && self.reads(op) <= size(ty).max(16)).then_some(Address::at(value));
        }
        let [pointer, offset, _] = self.lower.uses(self.load_for(op, value).filter(|_| folds)?);
        Some(self.lower.address(pointer, offset))
    }

    fn reads(&self, op: Op) -> u32 {
        FAMILIES[op as usize].2.memory_bytes[usize::from(self.is_wide())].into()
    }

    /// The load of `value`, if `op` can make it without reading more, and without faulting where it would not.
    fn load_for(&self, op: Op, value: Operand) -> Option<tiedown_mir::Inst> {
        let cast = self.lower.sole(value, Opcode::BITCAST).filter(|cast| self.type_of(cast.0).is_vector());
        let (cx, loaded) = (&self.lower.cx, cast.map_or(value, |cast| cast.0));
        let is_whole = self.reads(op) == size(self.type_of(value));
        let load = cx.foldable_load(loaded).or_else(|| is_whole.then(|| cx.foldable_trapping_load(loaded))?)?;
        let is_aligned = self.encoding() != Sse || self.reads(op) < 16 || self.lower.cx.f[load].flags.align() >= 16;
        (is_aligned && self.reads(op) <= size(self.type_of(value))).then_some(load)
    }

    /// The operands of the commutative `op`, with the one that is best tied to `d` first and one in memory last.
    fn commuted(&self, op: Op, d: Operand, a: Operand, b: Operand) -> [Operand; 2] {
        let goes_last = |value: Operand| value.is_constant() || self.load_for(op, value).is_some();
        let swap = !goes_last(b) && (goes_last(a) || self.lower.fitness_to_tie(b, d) > self.lower.fitness_to_tie(a, d));
        if swap { [b, a] } else { [a, b] }
    }

    /// The low or the high 16 bytes of a vector.
    fn half_of(&mut self, value: Operand, is_high: bool) -> Operand {
        let (f, ty) = (&mut *self.lower.cx.f, Type::I64.vector(2));
        let constant =
            f.constant_bytes(value).and_then(|all| f.constant_of_bytes(ty, &all[16 * usize::from(is_high)..]));
        constant
            .unwrap_or_else(|| if is_high { self.lower.unit(32).op(Op::EXTRACTI128, &[value, imm(1)]) } else { value })
    }
}
