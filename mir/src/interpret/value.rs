//! The values that the interpreter computes with.

use std::fmt;
use std::sync::Arc;

use crate::eval::{mask, signed, widen};
use crate::{Inst, Type};

/// A scalar or a vector, with its type.
#[derive(Clone, Eq)]
pub struct Value {
    ty: Type,
    width: u8,
    lanes: Lanes,
    /// The instruction whose broken promise made the value undefined. That is a fault only if the value is used.
    pub(super) undefined_by: Option<Inst>,
    /// The objects that a reference's lanes move with, unless each is its own.
    base: Option<Arc<Value>>,
}

impl PartialEq for Value {
    fn eq(&self, other: &Value) -> bool {
        (self.ty, &self.lanes, self.undefined_by) == (other.ty, &other.lanes, other.undefined_by)
    }
}

#[derive(Clone, PartialEq, Eq)]
enum Lanes {
    One([u128; 1]),
    Many(Arc<[u128]>),
}

impl Value {
    /// The value with the low bits of `bits` in every lane, where pointers are as wide as `word`.
    pub fn new(ty: Type, bits: u128, word: Type) -> Value {
        Value::from_lanes(ty, word, |_| bits)
    }

    /// The value whose lane `n` has the low bits of `lane(n)`.
    pub fn from_lanes(ty: Type, word: Type, mut lane: impl FnMut(usize) -> u128) -> Value {
        let width = ty.lane_bits(word);
        let lanes = match ty.lanes() as usize {
            1 => Lanes::One([lane(0) & mask(width)]),
            lanes => Lanes::Many((0..lanes).map(|index| lane(index) & mask(width)).collect()),
        };
        Value { ty, width: width as u8, lanes, undefined_by: None, base: None }
    }

    /// The value that these bytes hold in memory. An `i1` is the low bit of its byte.
    pub fn from_bytes(ty: Type, bytes: &[u8], word: Type) -> Value {
        let mut lanes = bytes.chunks(ty.lane().bytes(word) as usize);
        let number = |lane: &[u8]| lane.iter().rev().fold(0, |high, &byte| high << 8 | u128::from(byte));
        Value::from_lanes(ty, word, |_| lanes.next().map_or(0, number))
    }

    /// The bytes that a store of the value writes.
    pub fn bytes(&self) -> impl Iterator<Item = u8> {
        self.lanes().iter().flat_map(|lane| lane.to_le_bytes().into_iter().take(self.width.div_ceil(8).into()))
    }

    /// The same bits, lowest lane first, as another type. Here an `i1` lane is one bit.
    pub(super) fn bitcast(&self, ty: Type, word: Type) -> Value {
        let (from, to) = (usize::from(self.width), ty.lane_bits(word) as usize);
        Value::from_lanes(ty, word, |lane| {
            let pieces = (0..to).step_by(from);
            pieces.map(|at| self.lane((lane * to + at) / from) >> ((lane * to + at) % from) << at).sum()
        })
    }

    /// The object that a reference moves with. Any other value gives itself.
    pub(super) fn base(&self) -> Value {
        Value { undefined_by: self.undefined_by, ..self.base.as_deref().unwrap_or(self).clone() }
    }

    /// The same reference, moving with the object `base`.
    pub(super) fn based_on(self, base: Value) -> Value {
        Value { base: (base.lanes != self.lanes).then(|| Arc::new(Value { base: None, ..base })), ..self }
    }

    /// Its type.
    pub fn ty(&self) -> Type {
        self.ty
    }

    /// The lanes, each zero-extended.
    pub fn lanes(&self) -> &[u128] {
        match &self.lanes {
            Lanes::One(lane) => lane,
            Lanes::Many(lanes) => lanes,
        }
    }

    /// A lane, or the last one for an index past the end.
    pub fn lane(&self, index: usize) -> u128 {
        let lanes = self.lanes();
        lanes[index.min(lanes.len() - 1)]
    }

    /// The first lane, zero-extended.
    pub fn bits(&self) -> u128 {
        self.lanes()[0]
    }

    /// The low 64 bits of the first lane, as an address or a size.
    pub fn address(&self) -> u64 {
        self.bits() as u64
    }

    /// Whether a correct compilation may give `other` in place of this: it is equal, but for the bits of NaNs.
    pub fn agrees_with(&self, other: &Value) -> bool {
        let nan = |bits| self.ty.is_float() && widen(bits, self.ty).is_nan();
        self.ty == other.ty && self.lanes().iter().zip(other.lanes()).all(|(&a, &b)| a == b || nan(a) && nan(b))
    }
}

macro_rules! from_numbers {
    ($($number:ty, $ty:ident, $bits:expr;)*) => {$(
        impl From<$number> for Value {
            fn from(number: $number) -> Value {
                Value::new(Type::$ty, $bits(number) as u128, Type::I64)
            }
        }
    )*};
}
from_numbers! {
    bool, I1, u8::from; i8, I8, i128::from; i16, I16, i128::from; i32, I32, i128::from; i64, I64, i128::from;
    i128, I128, i128::cast_unsigned; f32, F32, f32::to_bits; f64, F64, f64::to_bits;
}

impl fmt::Display for Value {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}", self.ty)?;
        self.lanes().iter().try_for_each(|&bits| match self.width {
            _ if self.ty.is_float() => write!(out, " {:?}", widen(bits, self.ty)),
            _ if self.ty.is_pointer() => write!(out, " {bits:#x}"),
            1 => write!(out, " {bits}"),
            width => write!(out, " {}", signed(bits, width.into())),
        })
    }
}

impl fmt::Debug for Value {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}
