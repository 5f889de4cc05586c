//! What a row of the instruction table says, and the vocabulary that rows are written in.

use tiedown_codegen::RowText;
use tiedown_mir::{PReg, RegClass, RegSet, Role, Spec, Traits, Type};

use super::Op;
use crate::registers::{FR64, GR8, GR16, GR32, GR64, VR128, VR256};

/// The size of an operation. That of a vector one is also its encoding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Width {
    W8,
    W16,
    W32,
    W64,
    /// 128 bits, without VEX.
    Sse,
    V128,
    V256,
}

impl Width {
    pub const ALL: [Width; 7] = [Width::W8, Width::W16, Width::W32, Width::W64, Width::Sse, Width::V128, Width::V256];

    /// The width of a scalar or a lane in memory.
    #[inline]
    pub fn of(ty: Type) -> Width {
        use Width::*;
        [W8, W8, W16, W32, W64, W64, W32, W64, W64, W64, W32][ty.scalar() as usize]
    }

    #[inline]
    pub const fn bits(self) -> u32 {
        8 << self as u32
    }

    /// The width at which registers are computed, so that no instruction merges with an old value.
    #[inline]
    pub const fn wide(self) -> Width {
        if matches!(self, Width::W64) { self } else { Width::W32 }
    }

    #[inline]
    pub const fn int(self) -> Type {
        [Type::I8, Type::I16, Type::I32, Type::I64][self as usize]
    }

    #[inline]
    pub const fn class(self) -> RegClass {
        if matches!(self, Width::W64) { GR64 } else { GR32 }
    }
}

/// Where an operand goes in the encoding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Field {
    /// Nowhere: it is tied or fixed, or the row is a pseudo-instruction.
    Implied,
    /// ModRM's `reg`.
    Reg,
    /// ModRM's `rm`.
    Rm,
    /// VEX's `vvvv`.
    Vvvv,
    /// The high bits of an immediate byte.
    Is4,
    /// The opcode's low bits.
    Opcode,
    /// A [`Cond`](super::Cond), in the opcode's low bits.
    Cond,
    /// An immediate byte.
    Byte,
    /// A shift count, which has a shorter form for one.
    Count,
    /// An immediate of the row's width, up to 32 bits.
    Imm,
    /// The same, which has a shorter form for a signed byte.
    ShortImm,
    /// An immediate of the row's whole width.
    WholeImm,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Register,
    Memory,
    Either,
    /// An address that is computed at the row's width and not accessed.
    Sum,
    Other(Spec),
}

/// One operand of a row.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Arg {
    pub field: Field,
    pub kind: Kind,
    pub role: Role,
    pub fixed: Option<PReg>,
    /// Unless it is the general class of the operand's width.
    pub class: Option<RegClass>,
    /// Unless it is the row's.
    pub width: Option<Width>,
}

impl Arg {
    pub const fn new(field: Field, kind: Kind, role: Role) -> Arg {
        Arg { field, kind, role, fixed: None, class: None, width: None }
    }

    pub const fn other(field: Field, spec: Spec) -> Arg {
        Arg::new(field, Kind::Other(spec), Role::empty())
    }

    pub const fn field(self, field: Field) -> Arg {
        Arg { field, ..self }
    }

    pub const fn role(self, role: Role) -> Arg {
        Arg { role: self.role.union(role), ..self }
    }

    pub const fn fixed(self, reg: PReg) -> Arg {
        Arg { fixed: Some(reg), field: Field::Implied, ..self }
    }

    pub const fn class(self, class: RegClass) -> Arg {
        Arg { class: Some(class), ..self }
    }

    pub const fn xmm(self) -> Arg {
        self.class(FR64)
    }

    pub fn is_xmm(&self) -> bool {
        matches!(self.class, Some(FR64 | VR128 | VR256))
    }

    pub const fn width(self, width: Width) -> Arg {
        Arg { width: Some(width), ..self }
    }

    /// The source of an extension, which names the part that it reads.
    pub const fn part(self, width: Width) -> Arg {
        self.width(width).class([GR8, GR16, GR32, GR64][width as usize])
    }

    pub const fn width_in(&self, row: Width) -> Width {
        if let Some(width) = self.width { width } else { row }
    }

    const fn spec(&self, row: Width) -> Spec {
        let width = self.width_in(row);
        let class = if let Some(class) = self.class { class } else { width.class() };
        match (self.kind, self.field) {
            (Kind::Register, _) => Spec::Reg(class, self.role, self.fixed),
            (Kind::Memory, _) => Spec::Address(GR64),
            (Kind::Either, _) => Spec::RegOrAddress(class, GR64),
            (Kind::Sum, _) => Spec::Address(class),
            (_, Field::Count) => Spec::Imm(0, width.bits() as i64 - 1),
            (_, Field::Imm | Field::ShortImm | Field::WholeImm) => {
                let bits = if width.bits() < 32 || matches!(self.field, Field::WholeImm) { width.bits() } else { 32 };
                Spec::Imm(i64::MIN >> (64 - bits), i64::MAX >> (64 - bits))
            }
            (Kind::Other(spec), _) => spec,
        }
    }
}

/// How the width shows in the encoding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sizing {
    /// The opcode's low bit is clear for 8 bits; 16 take a prefix; 64 take REX.W.
    Int,
    /// F3 for `f32` and F2 for `f64`.
    Scalar,
    /// 66 for `f64`.
    Packed,
    /// VEX.W for `f64`.
    Fused,
    /// The next opcode for `f64`.
    Next,
    /// VEX and its length bit.
    Vector,
    /// Not at all.
    Fixed,
    /// The emitter expands the row into others.
    Pseudo,
}

/// The rows of one operation at a range of widths.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Family {
    pub widths: (Width, Width),
    pub sizing: Sizing,
    /// With the escape bytes above it, as in `0x0F38F7`.
    pub opcode: u32,
    /// Mandatory, or `lock`. Zero if there is none.
    pub prefix: u8,
    /// ModRM's `reg`, where no operand fills it.
    pub digit: u8,
    /// The opcode of a shorter form for the accumulator and an immediate, or zero.
    pub accumulator: u8,
    pub vex: bool,
    /// REX.W or VEX.W at every width.
    pub rex_w: bool,
    /// How much memory a vector row reads or writes, at 128 bits and at 256.
    pub memory_bytes: [u8; 2],
    /// The zero and sign flags describe the result.
    pub tests_result: bool,
    pub args: &'static [Arg],
    pub traits: Traits,
    pub clobbers: RegSet,
}

impl Family {
    pub const fn new(sizing: Sizing, widths: (Width, Width), opcode: u32, args: &'static [Arg]) -> Family {
        let (traits, clobbers) = (Traits::empty(), RegSet::EMPTY);
        Family {
            widths,
            sizing,
            opcode,
            prefix: 0,
            digit: 0,
            accumulator: 0,
            vex: false,
            rex_w: false,
            memory_bytes: [0; 2],
            tests_result: false,
            args,
            traits,
            clobbers,
        }
    }

    pub const fn prefix(self, prefix: u8) -> Family {
        Family { prefix, ..self }
    }

    pub const fn digit(self, digit: u8) -> Family {
        Family { digit, ..self }
    }

    pub const fn accumulator(self, accumulator: u8) -> Family {
        Family { accumulator, ..self }
    }

    pub const fn vex(self) -> Family {
        Family { vex: true, ..self }
    }

    pub const fn rex_w(self) -> Family {
        Family { rex_w: true, ..self }
    }

    pub const fn only(self, first: Width, last: Width) -> Family {
        Family { widths: (first, last), ..self }
    }

    pub const fn reading(self, short: u8, long: u8) -> Family {
        Family { memory_bytes: [short, long], ..self }
    }

    /// An operand as the row of this width has it.
    pub const fn arg(&self, index: usize, width: Width) -> Arg {
        let mut arg = self.args[index];
        if !matches!(self.sizing, Sizing::Vector) {
            return arg;
        }
        if matches!(arg.class, Some(VR256)) && !matches!(arg.width_in(width), Width::V256) {
            arg = arg.class(VR128);
        }
        // With no `vvvv`, the destination is also the first source.
        let names_both =
            matches!(self.args, [Arg { field: Field::Vvvv, .. }, ..] | [_, Arg { field: Field::Vvvv, .. }, ..]);
        match (index, arg.field) {
            _ if !names_both || !matches!(width, Width::Sse) => arg,
            (0, Field::Vvvv) => arg.role(Role::TIED).field(Field::Rm),
            (0, _) => arg.role(Role::TIED),
            (1, _) => arg.role(Role::TIED).field(Field::Implied),
            _ => arg,
        }
    }

    pub const fn with(self, traits: Traits) -> Family {
        Family { traits: self.traits.union(traits), ..self }
    }

    pub const fn flags(self) -> Family {
        self.with(Traits::SETS_FLAGS)
    }

    pub const fn tests_result(self) -> Family {
        Family { tests_result: true, ..self.flags() }
    }

    pub const fn writes(self) -> Family {
        self.with(Traits::WRITES)
    }

    pub const fn clobbers(self, clobbers: RegSet) -> Family {
        Family { clobbers, ..self }
    }

    pub const fn len(&self) -> usize {
        self.widths.1 as usize - self.widths.0 as usize + 1
    }
}

/// An operand after `rm`, whose index depends on whether that is an address.
const LAST: u8 = u8::MAX - 1;
pub(crate) const ABSENT: u8 = u8::MAX;

/// Up to two bytes, the first lowest.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Bytes {
    pub bits: u16,
    pub len: u8,
}

impl Bytes {
    /// Those of the two that are not zero.
    const fn of(first: u8, second: u8) -> Bytes {
        let bits = if first == 0 { second as u16 } else { u16::from_le_bytes([first, second]) };
        Bytes { bits, len: (first != 0) as u8 + (second != 0) as u8 }
    }
}

/// One encoding, in the form that the encoder reads.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Row {
    pub op: Op,
    pub width: Width,
    /// The operand that fills each field: an index, [`LAST`] or [`ABSENT`].
    pub reg: u8,
    pub vvvv: u8,
    pub rm: u8,
    /// The register is in the opcode, and there is no ModRM byte.
    pub rm_in_opcode: bool,
    /// What the last operand is, if it is a number.
    pub number: Field,
    /// The bytes before REX, or VEX's `L` and `pp`.
    pub prefixes: Bytes,
    /// The bytes between REX and the opcode, or VEX's map.
    pub escapes: Bytes,
    pub opcode: u8,
    pub digit: u8,
    pub accumulator: u8,
    pub rex_w: bool,
    pub vex: bool,
    pub byte_reg: bool,
    pub byte_rm: bool,
    /// The first operand is a def.
    pub defines: bool,
    pub tests_result: bool,
    pub traits: Traits,
}

impl Row {
    pub const fn new(op: Op, family: &Family, width: Width) -> Row {
        let (int, double) = (matches!(family.sizing, Sizing::Int), matches!(width, Width::W64));
        let byte = (int && matches!(width, Width::W8) && family.len() > 1) as u8;
        let prefix = match family.sizing {
            Sizing::Scalar => 0xF3 - double as u8,
            Sizing::Packed if double => 0x66,
            _ => family.prefix,
        };
        let vex = family.vex || matches!(width, Width::V128 | Width::V256);
        let long = if matches!(width, Width::V256) { 4 } else { 0 };
        let mut row = Row {
            op,
            width,
            reg: ABSENT,
            vvvv: ABSENT,
            rm: ABSENT,
            rm_in_opcode: false,
            number: Field::Implied,
            prefixes: match (vex, prefix) {
                (true, 0x66) => Bytes::of(0, long | 1),
                (true, 0xF3) => Bytes::of(0, long | 2),
                (true, 0xF2) => Bytes::of(0, long | 3),
                (true, _) => Bytes::of(0, long),
                _ => Bytes::of(if int && matches!(width, Width::W16) { 0x66 } else { 0 }, prefix),
            },
            escapes: match (vex, family.opcode >> 8) {
                (true, 0x0F) => Bytes::of(0, 1),
                (true, 0x0F38) => Bytes::of(0, 2),
                (true, _) => Bytes::of(0, 3),
                (false, escapes) => Bytes::of((escapes >> 8) as u8, escapes as u8),
            },
            opcode: family.opcode as u8 - byte + (double && matches!(family.sizing, Sizing::Next)) as u8,
            digit: family.digit,
            accumulator: family.accumulator.saturating_sub(byte),
            rex_w: family.rex_w || double && (int || matches!(family.sizing, Sizing::Fused)),
            vex,
            byte_reg: false,
            byte_rm: false,
            defines: matches!(family.args, [first, ..] if first.role.contains(Role::DEF)),
            tests_result: family.tests_result,
            traits: family.traits,
        };
        let mut index = 0;
        while index < family.args.len() {
            let arg = family.arg(index, width);
            let byte = matches!(arg.width_in(width), Width::W8);
            let is_fixed = row.rm == ABSENT || matches!(family.args[row.rm as usize].kind, Kind::Register);
            let place = if is_fixed || matches!(family.sizing, Sizing::Pseudo) { index as u8 } else { LAST };
            assert!(place != LAST || index + 1 == family.args.len() || matches!(arg.field, Field::Implied));
            match arg.field {
                Field::Implied => {}
                Field::Reg => row.reg = place,
                Field::Vvvv => row.vvvv = place,
                Field::Rm => row.rm = place,
                Field::Opcode => (row.rm, row.rm_in_opcode) = (place, true),
                number => row.number = number,
            }
            row.byte_reg |= byte && matches!(arg.field, Field::Reg);
            row.byte_rm |= byte && matches!(arg.field, Field::Rm);
            if matches!(arg.kind, Kind::Memory | Kind::Either) {
                row.traits = row.traits.union(Traits::READS);
            }
            index += 1;
        }
        row
    }
}

/// A row's name and operands. The name is the family's, with the width before its first underscore if the family has
/// several. That of a vector row has a `V` before it for VEX, and `_Y` after it for 256 bits.
pub(super) const fn text(name: &str, family: &Family, width: Width) -> RowText {
    let size = match family.sizing {
        _ if family.len() == 1 || matches!(family.sizing, Sizing::Vector) => "",
        Sizing::Int | Sizing::Pseudo => ["8", "16", "32", "64"][width as usize],
        _ => ["", "", "S", "D"][width as usize],
    };
    let prefix = if matches!(width, Width::V128 | Width::V256) { "V" } else { "" };
    let (mut text, mut at) =
        (RowText::new(prefix, name, size, if matches!(width, Width::V256) { "_Y" } else { "" }), 0);
    while at < family.args.len() {
        text.push(family.arg(at, width).spec(width));
        at += 1;
    }
    text
}
