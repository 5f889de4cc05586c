//! What a row of the instruction table says, and the vocabulary that rows are written in.

use tiedown_mir::{PReg, RegClass, RegSet, Role, Spec, Traits, Type};

use crate::registers::{FPR64, FPR128, GPR32, GPR64};

/// The size of an operation, of an access, or of a vector's lanes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Size {
    B,
    H,
    S,
    D,
    Q,
}

impl Size {
    pub const ALL: [Size; 5] = [Size::B, Size::H, Size::S, Size::D, Size::Q];

    #[inline]
    pub const fn of_bytes(bytes: u32) -> Size {
        Size::ALL[bytes.trailing_zeros() as usize]
    }

    /// The size of one lane in memory.
    #[inline]
    pub const fn of(ty: Type) -> Size {
        Size::of_bytes(ty.lane().bytes(Type::I64))
    }

    #[inline]
    pub const fn bytes(self) -> u32 {
        1 << self as u32
    }

    #[inline]
    pub const fn bits(self) -> u32 {
        8 << self as u32
    }

    /// The size at which integers of this size are computed.
    #[inline]
    pub const fn wide(self) -> Size {
        if matches!(self, Size::D) { self } else { Size::S }
    }

    pub const fn doubled(self) -> Size {
        Size::ALL[self as usize + 1]
    }

    #[inline]
    pub const fn int(self) -> Type {
        [Type::I8, Type::I16, Type::I32, Type::I64, Type::I128][self as usize]
    }
}

/// How an instruction sees a register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum View {
    /// A general register of the row's size.
    Int,
    W,
    X,
    /// The address of an atomic access.
    Base,
    /// The low end of a vector register, of the row's size.
    Float,
    Single,
    Double,
    /// The low eight bytes.
    LowBytes,
    /// 16 bytes, in lanes of the row's size.
    Lanes,
    /// The same in lanes of twice that size.
    Wide,
    /// The low eight bytes, in lanes of the row's size.
    Half,
    Bytes,
    /// The low lane.
    Low,
    /// The lane that the next operand names.
    Element,
    /// The table of a look-up.
    Table,
}

impl View {
    pub const fn class(self, size: Size) -> RegClass {
        match (self, size) {
            (View::Int, Size::D) | (View::X | View::Base, _) => GPR64,
            (View::Int | View::W, _) => GPR32,
            (View::Float, Size::Q) => FPR128,
            (View::Float | View::Single | View::Double | View::LowBytes, _) => FPR64,
            _ => FPR128,
        }
    }
}

/// What an operand is, with its lowest bit in the word where that varies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Field {
    /// A register, where 31 is the zero register.
    Reg(View, u8),
    /// A register, where 31 is the stack pointer.
    RegOrSp(View, u8),
    /// A register that is tied, or that a pseudo-instruction places.
    Implied(View),
    /// A number with this many bits.
    Number(u8, u8),
    /// A bit's number within the row's size.
    Position(u8),
    /// The same for a test and branch.
    TestedBit,
    /// Twelve bits, perhaps shifted by as many.
    Arithmetic,
    /// A repeated run of ones.
    Logical,
    /// Sixteen bits at a multiple of 16.
    Piece,
    /// The bits of a float that has eight significant ones.
    FloatBits,
    /// A byte that is repeated.
    Byte,
    /// 64 bits in which each byte is all zeros or all ones.
    ByteMask,
    Cond(u8),
    /// A [`Shift`](super::Shift), up to this one.
    Shift(u8),
    /// An [`Extend`](super::Extend).
    Extend,
    /// How far an extended register is shifted.
    Scale,
    /// One for acquiring plus two for releasing, with the bit for each.
    Order(u8, u8),
    /// The lane that is written, or the only one that is named.
    Lane,
    /// The lane that is read.
    SourceLane,
    LeftShift,
    RightShift,
    /// It has no bits, or the emitter places them.
    Other(Spec),
}

/// One operand of a row.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Arg {
    pub field: Field,
    pub role: Role,
    pub fixed: Option<PReg>,
}

impl Arg {
    pub const fn new(field: Field) -> Arg {
        Arg { field, role: Role::empty(), fixed: None }
    }

    pub const fn role(self, role: Role) -> Arg {
        Arg { role: self.role.union(role), ..self }
    }

    pub const fn fixed(self, reg: PReg) -> Arg {
        Arg { fixed: Some(reg), ..self }
    }

    pub const fn or_sp(self) -> Arg {
        let Field::Reg(view, at) = self.field else { panic!("it is no register") };
        Arg { field: Field::RegOrSp(view, at), ..self }
    }

    pub const fn spec(&self, size: Size) -> Spec {
        let bits = size.bits() as i64;
        match self.field {
            Field::Reg(view, _) | Field::RegOrSp(view, _) | Field::Implied(view) => {
                Spec::Reg(view.class(size), self.role, self.fixed)
            }
            Field::Number(_, bits) => Spec::Imm(0, (1 << bits) - 1),
            Field::Position(_) | Field::TestedBit | Field::LeftShift => Spec::Imm(0, bits - 1),
            Field::RightShift => Spec::Imm(1, bits),
            Field::Arithmetic => Spec::Imm(0, 0xFF_F000),
            Field::Logical | Field::Piece | Field::FloatBits | Field::ByteMask => Spec::Imm(i64::MIN, i64::MAX),
            Field::Byte => Spec::Imm(0, 0xFF),
            Field::Cond(_) => Spec::Imm(0, 13),
            Field::Shift(last) => Spec::Imm(0, last as i64),
            Field::Extend => Spec::Imm(0, 6),
            Field::Scale => Spec::Imm(0, 4),
            Field::Order(..) => Spec::Imm(0, 3),
            Field::Lane | Field::SourceLane => Spec::Imm(0, 128 / bits - 1),
            Field::Other(spec) => spec,
        }
    }
}

/// What the emitter does with a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// It encodes the operands.
    Plain,
    /// The same, unless the flags hold the answer already.
    Comparison,
    /// It chooses an addressing mode, and may join it with another.
    Access,
    /// It chooses a polarity.
    Branch,
    /// It expands it into others.
    Pseudo,
}

/// The rows of one operation at a range of sizes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Family {
    pub sizes: (Size, Size),
    pub bits: u32,
    /// The bits that each size adds.
    pub sized: [u32; 5],
    pub args: &'static [Arg],
    pub kind: Kind,
    pub traits: Traits,
    pub clobbers: RegSet,
}

impl Family {
    pub const fn new(sizes: (Size, Size), sized: [u32; 5], bits: u32, args: &'static [Arg]) -> Family {
        Family { sizes, bits, sized, args, kind: Kind::Plain, traits: Traits::empty(), clobbers: RegSet::EMPTY }
    }

    pub const fn sizes(self, first: Size, last: Size) -> Family {
        Family { sizes: (first, last), ..self }
    }

    /// With these bits for 64 in place of the usual one.
    pub const fn double(self, bits: u32) -> Family {
        Family { sized: [0, 0, 0, bits, 0], ..self }
    }

    pub const fn kind(self, kind: Kind) -> Family {
        Family { kind, ..self }
    }

    pub const fn with(self, traits: Traits) -> Family {
        Family { traits: self.traits.union(traits), ..self }
    }

    pub const fn sets_flags(self) -> Family {
        self.with(Traits::SETS_FLAGS)
    }

    pub const fn reads_flags(self) -> Family {
        self.with(Traits::READS_FLAGS)
    }

    pub const fn compares(self) -> Family {
        self.sets_flags().kind(Kind::Comparison)
    }

    pub const fn reads(self) -> Family {
        self.with(Traits::READS)
    }

    pub const fn writes(self) -> Family {
        self.with(Traits::WRITES)
    }

    pub const fn branches(self) -> Family {
        self.with(Traits::TERMINATOR).kind(Kind::Branch)
    }

    pub const fn clobbers(self, clobbers: RegSet) -> Family {
        Family { clobbers, ..self }
    }

    pub const fn len(&self) -> usize {
        self.sizes.1 as usize - self.sizes.0 as usize + 1
    }
}

/// One encoding, in the form that the encoder reads.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Row {
    pub op: super::Op,
    pub size: Size,
    pub kind: Kind,
    pub traits: Traits,
    pub bits: u32,
    pub args: &'static [Arg],
}
