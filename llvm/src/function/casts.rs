//! Conversions.

use tiedown_mir::builder::Value;
use tiedown_mir::{Flags, FloatCond, Opcode, Operand, Result, Type};

use super::integers::is_dense;
use super::locals::{Def, Made};
use crate::Reader;
use crate::types::Ty;

impl Reader<'_> {
    /// `TRUNC` also stands for the casts between pointers and integers, which resize without a sign.
    pub(super) fn cast(&mut self, opcode: Opcode) -> Result<Made> {
        let promises = self.open_operation()?;
        let from = self.ty()?;
        let def = self.def(from)?;
        self.lex.expect_word("to")?;
        let to = self.ty()?;
        if self.types.is_wide(from) || self.types.is_wide(to) {
            return self.wide_cast(opcode, (from, def), to);
        }
        let (source, target, value) = (self.machine(from)?, self.machine(to)?, self.value_of(def));
        let (from_bits, to_bits) = (self.types[from].bits, self.types[to].bits);
        let valid = match opcode {
            Opcode::BITCAST => self.total_bits(from) == self.total_bits(to),
            _ if source.with_lane(target) != target => false,
            Opcode::ZEXT | Opcode::SEXT | Opcode::TRUNC => from_bits != 0 && to_bits != 0,
            Opcode::SITOFP | Opcode::UITOFP => source.is_int() && target.is_float(),
            Opcode::FPTOSI | Opcode::FPTOUI => source.is_float() && target.is_int(),
            _ => source.is_float() && target.is_float(),
        };
        if !valid {
            let (from, to) = (self.types.name(from), self.types.name(to));
            return Err(self.error(format_args!("this cast cannot turn `{from}` into `{to}`")));
        }
        let value = match opcode {
            Opcode::BITCAST => self.reinterpret(value, from, to)?,
            Opcode::ZEXT | Opcode::SEXT | Opcode::TRUNC => {
                let word = source.with_lane(self.b.word());
                let integer = if source.is_pointer() { self.bitcast(word, value) } else { value };
                let wanted = if target.is_pointer() { word } else { target };
                // A truncation leaves the bits above an odd width as they are.
                let kept = if to_bits <= from_bits { self.machine_bits(integer) } else { from_bits };
                let resized = self.resize(integer, kept, wanted, opcode == Opcode::SEXT);
                self.bitcast(target, resized)
            }
            Opcode::SITOFP | Opcode::UITOFP => {
                let signed = opcode == Opcode::SITOFP || promises.non_negative;
                let wide = self.widen(value, from_bits, signed);
                self.b.operation(if signed { Opcode::SITOFP } else { Opcode::UITOFP }, target, &[wide])
            }
            Opcode::FPTOSI | Opcode::FPTOUI => {
                let wide = if to_bits == 1 { target.with_lane(Type::I8) } else { target };
                let integer = self.b.with(Flags::UNCHECKED).operation(opcode, wide, &[value]);
                self.narrow(integer, to_bits)
            }
            _ => self.b.operation(opcode, target, &[value]),
        };
        Ok((to, Def::Value(value)))
    }

    /// A float as the nearest integer that a `to` holds.
    pub(super) fn saturating_cast(&mut self, opcode: Opcode, value: Value, to: Ty) -> Result<Value> {
        let (bits, target) = (self.int_bits(to)?, self.machine(to)?);
        let wide = if bits == 1 { target.with_lane(Type::I8) } else { target };
        let mut integer = self.b.operation(opcode, wide, &[value]);
        if bits < self.machine_bits(integer) {
            let magnitude = bits - u32::from(opcode == Opcode::FPTOSI);
            let (least, most) = (self.number(wide, -1 << magnitude), self.number(wide, !(-1 << magnitude)));
            integer = if opcode == Opcode::FPTOSI {
                let bounded = self.b.smax(integer, least);
                self.b.smin(bounded, most)
            } else {
                self.b.umin(integer, most)
            };
        }
        Ok(self.narrow(integer, bits))
    }

    pub(super) fn fcmp(&mut self) -> Result<Made> {
        self.skip_flags()?;
        let word = self.lex.word();
        let condition = str::from_utf8(word).ok().and_then(FloatCond::from_name);
        if !self.lex.advance_if(condition.is_some() || word == b"true" || word == b"false") {
            return Err(self.lex.expected("a condition"));
        }
        let (ty, a) = self.typed_operand()?;
        self.lex.expect(b',')?;
        let b = self.operand(ty)?;
        let value = match condition {
            Some(condition) => self.b.fcmp(condition, a, b),
            None => Operand::Const(self.machine(ty)?.with_lane(Type::I1), (word == b"true").into()),
        };
        Ok((self.types.with_lane(ty, Ty::I1), Def::Value(value)))
    }

    /// The same bits in another machine type.
    #[inline]
    pub(super) fn bitcast(&mut self, to: Type, value: Value) -> Value {
        match value {
            _ if self.b.type_of(value) == to => value,
            Operand::Undef(_) => Operand::Undef(to),
            Operand::Const(from, bits) if bits == 0 || from.lanes() == to.lanes() => {
                self.b.function().constant(to, bits)
            }
            _ => self.b.bitcast(to, value),
        }
    }

    pub(super) fn lane_bits(&self, ty: Ty) -> u32 {
        let lane = self.types[self.types.lane(ty)];
        if lane.bits == 0 { 8 * lane.size as u32 } else { lane.bits }
    }

    pub(super) fn total_bits(&self, ty: Ty) -> u32 {
        self.lane_bits(ty) * self.types[ty].machine.map_or(1, Type::lanes)
    }

    /// LLVM's `bitcast`, where lanes and odd widths have no gaps between them.
    pub(super) fn reinterpret(&mut self, value: Value, from: Ty, to: Ty) -> Result<Value> {
        let (source, target) = (self.machine(from)?, self.machine(to)?);
        let dense = |ty| is_dense(self.lane_bits(ty));
        if source == target || dense(from) && dense(to) {
            return Ok(self.bitcast(target, value));
        }
        let total = self.total_bits(from);
        let Some(whole) = Type::int(total.next_power_of_two().max(8)) else {
            return Err(self.unsupported(format_args!(
                "a cast of `{}`, which has more than 128 bits and odd lanes,",
                self.types.name(from)
            )));
        };
        if source.lane() == Type::I1 && source.lanes() > 1 && target == whole {
            return Ok(self.b.bitmask(whole, value));
        }
        let (from_bits, to_bits) = (self.lane_bits(from), self.lane_bits(to));
        let as_int = |ty: Type, bits| if ty.is_int() { ty.lane() } else { Type::int(bits).unwrap_or(ty) };
        let mut packed = Operand::None;
        for index in 0..source.lanes() {
            let lane = if source.is_vector() { self.b.extract_lane(value, i64::from(index)) } else { value };
            let lane = self.bitcast(as_int(source, from_bits), lane);
            let lane = self.resize(lane, from_bits, whole, false);
            packed = if index == 0 {
                lane
            } else {
                let shifted = self.b.shl(lane, i64::from(index * from_bits));
                self.b.or(packed, shifted)
            };
        }
        let mut lanes = Vec::new();
        for index in 0..target.lanes() {
            let lane = if index == 0 { packed } else { self.b.lshr(packed, i64::from(index * to_bits)) };
            let lane = self.resize(lane, self.machine_bits(lane), as_int(target, to_bits), false);
            lanes.push(self.bitcast(target.lane(), lane));
        }
        Ok(if target.is_vector() { self.b.build_vector(&lanes) } else { lanes[0] })
    }
}
