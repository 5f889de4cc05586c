//! Vector constants, lanes, reductions and masked accesses.

use tiedown_mir::builder::{Builder, Value};
use tiedown_mir::{Flags, Opcode, Operand, Result, Type};

use super::floats::spreading;
use super::integers::is_dense;
use super::locals::{Def, Made, NOTHING};
use crate::Reader;
use crate::types::{Shape, Ty};

impl Reader<'_> {
    /// The vector whose lanes are on the stack from `start`.
    pub(super) fn pop_vector(&mut self, ty: Ty, start: usize) -> Result<Def> {
        let (machine, lanes) = (self.machine(ty)?, &self.body.stack[start..]);
        let value = match lanes[0] {
            Operand::Const(_, bits) if lanes.iter().all(|lane| *lane == lanes[0]) => Operand::Const(machine, bits),
            _ => self.b.build_vector(lanes),
        };
        self.body.stack.truncate(start);
        Ok(Def::Value(value))
    }

    /// A vector with `value` in every lane, unless it is a vector already.
    pub(super) fn splat(&mut self, value: Value, lanes: u32) -> Value {
        let ty = self.b.type_of(value);
        if ty.is_vector() { value } else { self.b.splat(ty.vector(lanes as u16), value) }
    }

    /// One lane of a vector, or a scalar itself.
    pub(super) fn lane(&mut self, value: Value, index: u32) -> Value {
        if self.b.type_of(value).is_vector() { self.b.extract_lane(value, i64::from(index)) } else { value }
    }

    fn vector_shape(&self, ty: Ty) -> Result<(Ty, u32)> {
        match self.types[ty].shape {
            Shape::Vector(lane, lanes) => Ok((lane, lanes)),
            _ => Err(self.error(format_args!("a vector is needed here, not `{}`", self.types.name(ty)))),
        }
    }

    fn lane_index(&mut self) -> Result<Value> {
        let (ty, index) = self.next_operand()?;
        let bits = self.int_bits(ty)?;
        Ok(self.resize(index, bits, Type::I32, false))
    }

    pub(super) fn extract_element(&mut self) -> Result<Made> {
        let (ty, vector) = self.typed_operand()?;
        let (lane, index) = (self.vector_shape(ty)?.0, self.lane_index()?);
        Ok((lane, Def::Value(self.b.extract_lane(vector, index))))
    }

    pub(super) fn insert_element(&mut self) -> Result<Made> {
        let (ty, vector) = self.typed_operand()?;
        self.vector_shape(ty)?;
        let (value, index) = (self.next_operand()?.1, self.lane_index()?);
        Ok((ty, Def::Value(self.b.insert_lane(vector, value, index))))
    }

    pub(super) fn shuffle(&mut self) -> Result<Made> {
        let (ty, a) = self.typed_operand()?;
        let (lane, b) = (self.vector_shape(ty)?.0, self.next_operand()?.1);
        self.lex.expect(b',')?;
        let mask = self.ty()?;
        let (index, lanes) = self.vector_shape(mask)?;
        let undefined = if self.b.type_of(a).is_ref() { 0 } else { Builder::ANY_LANE };
        let pick =
            |this: &mut Self, ty| this.operand(ty).map(|pick| pick.number().map_or(undefined, |pick| pick as u32));
        let mut picks = Vec::new();
        if self.lex.at(b'<') {
            self.members(mask, |this, _, _| pick(this, index).map(|pick| picks.push(pick)))?;
        } else {
            picks = vec![pick(self, mask)?; lanes as usize];
        }
        Ok((self.types.intern(Shape::Vector(lane, lanes)), Def::Value(self.b.shuffle(a, b, &picks))))
    }

    /// Combines the lanes. A float sum or product has a starting value, and then takes them in order.
    pub(super) fn reduce(&mut self, opcode: Opcode, spreads: bool, ty: Ty, args: &[Value]) -> Result<Value> {
        let (vector, bits) = (args[args.len() - 1], self.types[ty].bits);
        let (mut lanes, own) = (args[..args.len() - 1].to_vec(), self.b.type_of(vector));
        let mut types = lanes.iter().map(|&start| self.b.type_of(start)).chain([own.lane()]);
        if types.any(|lane| Some(lane) != self.types[ty].machine) {
            return Err(self.error("a reduction must have the type of its lanes"));
        }
        let opcode = if spreads { spreading(opcode) } else { opcode };
        let is_whole = bits == 0 || is_dense(bits) || matches!(opcode, Opcode::AND | Opcode::OR | Opcode::XOR);
        if lanes.is_empty() && is_whole && own.is_vector() {
            return Ok(self.b.reduce(opcode, vector));
        }
        lanes.extend((0..own.lanes()).map(|index| self.lane(vector, index)));
        Ok(lanes[1..].iter().fold(lanes[0], |total, &lane| match bits {
            0 => self.b.binary(opcode, total, lane),
            _ => self.arithmetic(opcode, total, lane, bits),
        }))
    }

    /// The index of the first lane of `mask` that is true, or else the number of lanes.
    pub(super) fn first_set_lane(&mut self, mask: Value, ty: Type) -> Value {
        let lanes = self.b.type_of(mask).lanes();
        if (2..u64::BITS).contains(&lanes) {
            let bits = self.b.bitmask(Type::I64, mask);
            let stopped = self.b.or(bits, 1 << lanes);
            let index = self.b.with(Flags::UNCHECKED).ctz(stopped);
            return self.resize(index, u64::BITS, ty, false);
        }
        (0..lanes).rev().fold(self.b.constant(ty, i64::from(lanes)), |later, index| {
            let is_set = self.lane(mask, index);
            self.b.select(is_set, self.b.constant(ty, i64::from(index)), later)
        })
    }

    /// A masked load, store, gather or scatter. `data` is what is stored, or what a load's lanes are when they are off.
    pub(super) fn masked_access(&mut self, loads: bool, ty: Ty, [data, place, mask]: [Value; 3]) -> Result<Made> {
        self.vector_shape(ty)?;
        self.check_lanes_are_bytes(ty)?;
        if !loads {
            self.b.masked_store(data, place, mask);
            return Ok(NOTHING);
        }
        let loaded = self.b.masked_load(self.machine(ty)?, place, mask);
        let is_complete = matches!(data, Operand::Undef(_) | Operand::Const(_, 0));
        Ok((ty, Def::Value(if is_complete { loaded } else { self.b.select(mask, loaded, data) })))
    }
}
