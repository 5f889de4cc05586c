//! The types of virtual registers.

use std::fmt;

crate::named_enum! {
    /// The type of one lane.
    Scalar {
        /// A truth value.
        I1 = "i1",
        /// An 8-bit integer.
        I8 = "i8",
        /// A 16-bit integer.
        I16 = "i16",
        /// A 32-bit integer.
        I32 = "i32",
        /// A 64-bit integer.
        I64 = "i64",
        /// A 128-bit integer.
        I128 = "i128",
        /// An IEEE 754 binary32.
        F32 = "f32",
        /// An IEEE 754 binary64.
        F64 = "f64",
        /// An address that the collector ignores.
        Ptr = "ptr",
        /// A GC reference, or a pointer derived from one. Its bits may change at any safepoint.
        Ref = "ref",
        /// A compressed GC reference: null, or the start of an object. Its bits too may change at any safepoint.
        Ref32 = "ref32",
    }
}

/// A scalar or a vector. Integers have no sign: operations do.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Type {
    scalar: Scalar,
    /// Zero for a scalar.
    lanes: u16,
}

macro_rules! scalar_types {
    ($($name:ident = $scalar:ident),*) => {$(
        #[doc = concat!("See [`Scalar::", stringify!($scalar), "`].")]
        pub const $name: Type = Type::of(Scalar::$scalar);
    )*};
}

impl Type {
    scalar_types!(I1 = I1, I8 = I8, I16 = I16, I32 = I32, I64 = I64, I128 = I128);
    scalar_types!(F32 = F32, F64 = F64, PTR = Ptr, REF = Ref, REF32 = Ref32);

    /// The scalar type.
    #[inline]
    pub const fn of(scalar: Scalar) -> Type {
        Type { scalar, lanes: 0 }
    }

    /// The integer type of this many bits.
    pub const fn int(bits: u32) -> Option<Type> {
        Some(match bits {
            1 => Type::I1,
            8 => Type::I8,
            16 => Type::I16,
            32 => Type::I32,
            64 => Type::I64,
            128 => Type::I128,
            _ => return None,
        })
    }

    /// A vector of `lanes` lanes of this type's scalar.
    #[inline]
    pub const fn vector(self, lanes: u16) -> Type {
        Type { scalar: self.scalar, lanes }
    }

    /// This type's shape with `lane`'s scalar.
    #[inline]
    pub const fn with_lane(self, lane: Type) -> Type {
        lane.vector(self.lanes)
    }

    /// This type's shape with integers as wide as its lanes, where pointers are as wide as `word`.
    #[inline]
    pub const fn as_int(self, word: Type) -> Type {
        match self.scalar {
            Scalar::F32 | Scalar::Ref32 => self.with_lane(Type::I32),
            Scalar::F64 => self.with_lane(Type::I64),
            Scalar::Ptr | Scalar::Ref => self.with_lane(word),
            _ => self,
        }
    }

    /// The scalar of each lane.
    #[inline]
    pub const fn scalar(self) -> Scalar {
        self.scalar
    }

    /// The type of one lane.
    #[inline]
    pub const fn lane(self) -> Type {
        Type::of(self.scalar)
    }

    /// The number of lanes: one for a scalar.
    #[inline]
    pub const fn lanes(self) -> u32 {
        if self.lanes == 0 { 1 } else { self.lanes as u32 }
    }

    /// Whether this is a vector, even of one lane.
    #[inline]
    pub const fn is_vector(self) -> bool {
        self.lanes != 0
    }

    /// Whether the lanes are integers, `i1` included.
    #[inline]
    pub const fn is_int(self) -> bool {
        self.scalar as u8 <= Scalar::I128 as u8
    }

    /// Whether this is `i8` or `i16`, which C extends at a call.
    #[inline]
    pub const fn is_narrow(self) -> bool {
        matches!(self, Type::I8 | Type::I16)
    }

    /// Whether the lanes are floats.
    #[inline]
    pub const fn is_float(self) -> bool {
        matches!(self.scalar, Scalar::F32 | Scalar::F64)
    }

    /// Whether the lanes are `ptr` or `ref`.
    #[inline]
    pub const fn is_pointer(self) -> bool {
        matches!(self.scalar, Scalar::Ptr | Scalar::Ref)
    }

    /// Whether the lanes are GC references, compressed or not.
    #[inline]
    pub const fn is_ref(self) -> bool {
        matches!(self.scalar, Scalar::Ref | Scalar::Ref32)
    }

    /// The bits in one lane, where pointers are as wide as the integer type `word`.
    #[inline]
    pub const fn lane_bits(self, word: Type) -> u32 {
        const BITS: [u8; 11] = [1, 8, 16, 32, 64, 128, 32, 64, 64, 64, 32];
        BITS[if self.is_pointer() { word.scalar } else { self.scalar } as usize] as u32
    }

    /// The bytes that a load or store moves. An `i1` lane takes one byte.
    #[inline]
    pub const fn bytes(self, word: Type) -> u32 {
        self.lane_bits(word).div_ceil(8) * self.lanes()
    }

    /// The one way to write `bits` in a constant of this type: `i1` is 0 or 1, `f32` is zero-extended, and everything
    /// else is sign-extended from its width.
    #[inline]
    pub const fn wrap(self, bits: i64, word: Type) -> i64 {
        match (self.scalar, self.lane_bits(word)) {
            (Scalar::I1, _) => bits & 1,
            (Scalar::F32, _) => bits as u32 as i64,
            (_, 64..) => bits,
            (_, width) => bits << (64 - width) >> (64 - width),
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.lanes {
            0 => write!(out, "{}", self.scalar),
            lanes => write!(out, "{}x{lanes}", self.scalar),
        }
    }
}

impl fmt::Debug for Type {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}
