//! LLVM's types: parsing, layout, and the machine types that hold their values.
//!
//! An integer of an odd width lives in the low bits of the next machine type, and the bits above it are undefined. A
//! struct or an array is its *parts*: the scalars and vectors in it, in order.

use std::collections::HashMap;
use std::ops::Index;

use tiedown_mir::limits::MAX_LANES;
use tiedown_mir::{Error, Result, Type};

use crate::lexer::{Kind, decimal};
use crate::outline::Item;
use crate::target::Target;
use crate::{MAX_AGGREGATE_PARTS, MAX_INTEGER_BITS, MAX_NESTING, Reader};

/// An interned type. An integer of up to 128 bits is its width.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Ty(u32);

impl Ty {
    pub const VOID: Ty = Ty(0);
    pub const I1: Ty = Ty(1);
    pub const I32: Ty = Ty(32);
    pub const FLOAT: Ty = Ty(129);
    pub const DOUBLE: Ty = Ty(130);
    pub const PTR: Ty = Ty(131);
    pub const REF: Ty = Ty(132);
    pub const TOKEN: Ty = Ty(133);
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Shape {
    Void,
    Token,
    Int(u32),
    Float,
    Double,
    Pointer(u64),
    Vector(Ty, u32),
    Array(Ty, u64),
    /// A range of `Types::fields`.
    Struct(u32, u32),
    /// Something that may have a size, but has no values here.
    Other(&'static str),
}

#[derive(Clone, Copy)]
pub struct Info {
    pub shape: Shape,
    /// The distance between elements of an array.
    pub size: u64,
    pub align: u32,
    /// The machine type, unless there are several parts or none.
    pub machine: Option<Type>,
    /// The width of an integer or pointer, or of each such lane.
    pub bits: u32,
    pub parts: u32,
    /// It is or holds an integer of more than 64 bits, other than `i128`.
    pub has_odd_wide: bool,
    depth: u32,
}

#[derive(Clone, Copy)]
enum Named {
    Unread(Item),
    Reading,
    Read(Ty),
}

pub struct Types<'a> {
    target: Target,
    widest_align: u32,
    infos: Vec<Info>,
    fields: Vec<(Ty, u64)>,
    by_shape: HashMap<Shape, Ty>,
    /// Unpacked structs, then packed ones.
    structs: [HashMap<Vec<Ty>, Ty>; 2],
    named: HashMap<&'a [u8], Named>,
    scratch: Vec<Ty>,
}

impl Index<Ty> for Types<'_> {
    type Output = Info;
    #[inline]
    fn index(&self, ty: Ty) -> &Info {
        &self.infos[ty.0 as usize]
    }
}

const OTHERS: [(&str, u64); 8] = [
    ("half", 2),
    ("bfloat", 2),
    ("x86_fp80", 16),
    ("fp128", 16),
    ("ppc_fp128", 16),
    ("x86_mmx", 8),
    ("metadata", 0),
    ("opaque", 0),
];

/// Whether a type starts with this word.
#[inline]
pub fn is_type_word(word: &[u8]) -> bool {
    matches!(word, [b'i', b'0'..=b'9', ..] | b"ptr" | b"void" | b"float" | b"double" | b"token" | b"target")
        || OTHERS.iter().any(|other| other.0.as_bytes() == word)
}

impl Types<'_> {
    pub fn new(target: Target, widest_align: u32) -> Self {
        let mut types = Types {
            target,
            widest_align,
            infos: Vec::new(),
            fields: Vec::new(),
            by_shape: HashMap::new(),
            structs: Default::default(),
            named: HashMap::new(),
            scratch: Vec::new(),
        };
        let rest = [Shape::Float, Shape::Double, Shape::Pointer(0), Shape::Pointer(1), Shape::Token];
        for shape in [Shape::Void].into_iter().chain((1..=128).map(Shape::Int)).chain(rest) {
            types.infos.push(types.describe(shape));
        }
        types
    }

    fn describe(&self, shape: Shape) -> Info {
        let scalar = |size: u64, machine, bits| Info {
            shape,
            size,
            align: size.max(1) as u32,
            machine,
            bits,
            parts: 1,
            has_odd_wide: false,
            depth: 0,
        };
        match shape {
            Shape::Void | Shape::Token | Shape::Struct(..) => Info { parts: 0, ..scalar(0, None, 0) },
            Shape::Int(bits) => {
                let container = if bits == 1 { 1 } else { bits.next_power_of_two().max(8) };
                let align = container.div_ceil(8).min(self.widest_align);
                let size = bits.div_ceil(8).next_multiple_of(align).into();
                let parts = if bits > 128 && bits <= MAX_INTEGER_BITS { bits.div_ceil(64) } else { 1 };
                Info {
                    align,
                    parts,
                    has_odd_wide: bits > 64 && bits != 128,
                    ..scalar(size, Type::int(container), bits)
                }
            }
            Shape::Float => scalar(4, Some(Type::F32), 0),
            Shape::Double => scalar(8, Some(Type::F64), 0),
            Shape::Pointer(space) => {
                let bytes = self.target.pointer_bytes(space);
                scalar(bytes, [Type::PTR, Type::REF].get(space as usize).copied(), 8 * bytes as u32)
            }
            Shape::Vector(lane, lanes) => {
                let lane = self[lane];
                let bits = if lane.bits == 0 { 8 * lane.size } else { lane.bits.into() };
                let size = (bits * u64::from(lanes)).div_ceil(8).next_power_of_two();
                scalar(size, lane.machine.map(|machine| machine.vector(lanes as u16)), lane.bits)
            }
            Shape::Array(element, count) => {
                let Info { size, align, parts, has_odd_wide, depth, .. } = self[element];
                let parts = count.saturating_mul(parts.into()).try_into().unwrap_or(u32::MAX);
                Info {
                    shape,
                    size: size.saturating_mul(count),
                    align,
                    machine: None,
                    bits: 0,
                    parts,
                    has_odd_wide,
                    depth: depth + 1,
                }
            }
            Shape::Other(name) => {
                scalar(OTHERS.iter().find(|other| other.0 == name).map_or(0, |other| other.1), None, 0)
            }
        }
    }

    fn add(&mut self, info: Info) -> Ty {
        self.infos.push(info);
        Ty(self.infos.len() as u32 - 1)
    }

    pub fn intern(&mut self, shape: Shape) -> Ty {
        if let Some(&ty) = self.by_shape.get(&shape) {
            return ty;
        }
        let ty = self.add(self.describe(shape));
        self.by_shape.insert(shape, ty);
        ty
    }

    pub fn integer(&mut self, bits: u32) -> Ty {
        if bits <= 128 { Ty(bits) } else { self.intern(Shape::Int(bits)) }
    }

    /// The integer as wide as a pointer.
    pub fn word(&self) -> Ty {
        Ty(self.target.word_bits())
    }

    pub fn structure(&mut self, fields: &[Ty], packed: bool) -> Ty {
        if let Some(&ty) = self.structs[usize::from(packed)].get(fields) {
            return ty;
        }
        let mut info = self.describe(Shape::Struct(self.fields.len() as u32, fields.len() as u32));
        let round = |size: u64, align: u32| size.checked_next_multiple_of(align.into()).unwrap_or(u64::MAX);
        for &ty in fields {
            let field = self[ty];
            let align = if packed { 1 } else { field.align };
            let offset = round(info.size, align);
            self.fields.push((ty, offset));
            info.has_odd_wide |= field.has_odd_wide;
            (info.size, info.align) = (offset.saturating_add(field.size), info.align.max(align));
            (info.parts, info.depth) = (info.parts.saturating_add(field.parts), info.depth.max(field.depth + 1));
        }
        info.size = round(info.size, info.align);
        let ty = self.add(info);
        self.structs[usize::from(packed)].insert(fields.to_vec(), ty);
        ty
    }

    /// The type and offset of a member, unless there is no such member.
    #[inline]
    pub fn member(&self, ty: Ty, index: u64) -> Option<(Ty, u64)> {
        match self[ty].shape {
            Shape::Struct(start, len) if index < len.into() => Some(self.fields[start as usize + index as usize]),
            Shape::Array(of, count) if index < count => Some((of, index.saturating_mul(self[of].size))),
            Shape::Vector(of, lanes) if index < lanes.into() => Some((of, index * self[of].size)),
            _ => None,
        }
    }

    pub fn is_aggregate(&self, ty: Ty) -> bool {
        matches!(self[ty].shape, Shape::Struct(..) | Shape::Array(..))
    }

    /// Whether this is an integer of several limbs.
    #[inline]
    pub fn is_wide(&self, ty: Ty) -> bool {
        matches!(self[ty].shape, Shape::Int(129..=MAX_INTEGER_BITS))
    }

    /// The type of a vector's lanes, or a scalar itself.
    pub fn lane(&self, ty: Ty) -> Ty {
        if let Shape::Vector(lane, _) = self[ty].shape { lane } else { ty }
    }

    /// The shape of `ty` with another type of lane.
    #[inline]
    pub fn with_lane(&mut self, ty: Ty, lane: Ty) -> Ty {
        if let Shape::Vector(_, lanes) = self[ty].shape { self.intern(Shape::Vector(lane, lanes)) } else { lane }
    }

    /// Appends each part of `ty` with its offset.
    fn flatten(&self, ty: Ty, offset: u64, parts: &mut Vec<(Ty, u64)>) {
        match self[ty].parts {
            0 => {}
            count if self.is_wide(ty) => {
                let limb =
                    |index: u32| (Ty((self[ty].bits - 64 * index).min(64)), offset.saturating_add((8 * index).into()));
                parts.extend((0..count).map(limb));
            }
            _ if !self.is_aggregate(ty) => parts.push((ty, offset)),
            _ => (0..).map_while(|index| self.member(ty, index)).for_each(|(member, at)| {
                self.flatten(member, offset.saturating_add(at), parts);
            }),
        }
    }

    pub fn name(&self, ty: Ty) -> String {
        match self[ty].shape {
            Shape::Void => "void".into(),
            Shape::Token => "token".into(),
            Shape::Int(bits) => format!("i{bits}"),
            Shape::Float => "float".into(),
            Shape::Double => "double".into(),
            Shape::Pointer(0) => "ptr".into(),
            Shape::Pointer(space) => format!("ptr addrspace({space})"),
            Shape::Vector(lane, lanes) => format!("<{lanes} x {}>", self.name(lane)),
            Shape::Array(element, count) => format!("[{count} x {}]", self.name(element)),
            Shape::Struct(_, len) => format!("{{ {len} fields }}"),
            Shape::Other(name) => name.into(),
        }
    }
}

impl Reader<'_> {
    pub(crate) fn named_types(&mut self, items: &[Item]) -> Result<()> {
        for item in items {
            item.enter(&mut self.lex);
            if self.types.named.insert(self.lex.name, Named::Unread(*item)).is_some() {
                return Err(self.lex.error(format_args!("the type `{}` is defined twice", self.lex.spelling())));
            }
        }
        // A type is usually printed before those in it, so this order keeps the nesting shallow.
        for item in items.iter().rev() {
            item.enter(&mut self.lex);
            self.named_type()?;
        }
        Ok(())
    }

    /// Parses a type. A function type's parameters are left for the caller.
    #[inline(always)]
    pub(crate) fn ty(&mut self) -> Result<Ty> {
        let ty = match self.lex.word() {
            b"ptr" => {
                self.lex.advance();
                return if self.lex.word() == b"addrspace" { self.address_space() } else { Ok(Ty::PTR) };
            }
            b"i32" => Ty(32),
            b"i64" => Ty(64),
            b"i8" => Ty(8),
            b"i1" => Ty(1),
            b"void" => Ty::VOID,
            _ => return self.rarer_type(),
        };
        self.lex.advance();
        Ok(ty)
    }

    /// Parses `addrspace(n)`, and gives the type of pointers into it.
    pub(crate) fn address_space(&mut self) -> Result<Ty> {
        self.lex.advance();
        self.lex.expect(b'(')?;
        let space = self.lex.count()?;
        self.lex.expect(b')')?;
        Ok(match space {
            0 => Ty::PTR,
            1 => Ty::REF,
            _ => self.types.intern(Shape::Pointer(space)),
        })
    }

    /// Parses `addrspace(0)` on `what`.
    pub(crate) fn default_address_space(&mut self, what: &str) -> Result<()> {
        let token = self.lex;
        if self.address_space()? == Ty::PTR {
            Ok(())
        } else {
            Err(token.unsupported(format_args!("{what} in another address space")))
        }
    }

    #[inline(never)]
    fn rarer_type(&mut self) -> Result<Ty> {
        let ty = match (self.lex.kind, self.lex.word()) {
            (Kind::Local, _) => self.named_type()?,
            (Kind::Punct(b'[' | b'<' | b'{'), _) => {
                let ty = self.nested(Self::compound_type)?;
                return if self.types[ty].depth > MAX_NESTING { Err(self.too_deep()) } else { Ok(ty) };
            }
            (_, b"float") => Ty::FLOAT,
            (_, b"double") => Ty::DOUBLE,
            (_, b"token") => Ty::TOKEN,
            (_, b"target") => return Err(self.unsupported("a target extension type")),
            (_, word) => match word.strip_prefix(b"i").and_then(decimal) {
                Some(bits @ 1..0x80_0000) => self.types.integer(bits as u32),
                _ => match OTHERS.iter().find(|other| other.0.as_bytes() == word) {
                    Some(other) => self.types.intern(Shape::Other(other.0)),
                    None => return Err(self.lex.expected("a type")),
                },
            },
        };
        self.lex.advance();
        Ok(ty)
    }

    fn named_type(&mut self) -> Result<Ty> {
        let token = self.lex;
        let item = match self.types.named.get(token.name) {
            Some(&Named::Read(ty)) => return Ok(ty),
            Some(&Named::Unread(item)) => item,
            Some(Named::Reading) => {
                self.lex.advance();
                let message = format_args!("the type `{}` contains itself", token.spelling());
                return Err(if self.lex.at(b'*') { self.lex.expected("") } else { token.error(message) });
            }
            None => return Err(token.error(format_args!("the type `{}` is not defined", token.spelling()))),
        };
        self.types.named.insert(token.name, Named::Reading);
        let ty = self.parse_at(item.start, |this| {
            this.lex.advance();
            this.lex.expect(b'=')?;
            this.lex.expect_word("type")?;
            let ty = if this.lex.kind == Kind::Local { this.nested(Self::ty)? } else { this.ty()? };
            item.leave(&this.lex).map(|()| ty)
        })?;
        self.types.named.insert(token.name, Named::Read(ty));
        Ok(ty)
    }

    fn compound_type(&mut self) -> Result<Ty> {
        let angled = self.lex.eat(b'<');
        if self.lex.eat(b'{') {
            let start = self.types.scratch.len();
            while self.lex.more(b'}', self.types.scratch.len() == start)? {
                let field = self.ty()?;
                self.types.scratch.push(field);
            }
            if angled {
                self.lex.expect(b'>')?;
            }
            let mut fields = std::mem::take(&mut self.types.scratch);
            let ty = self.types.structure(&fields[start..], angled);
            fields.truncate(start);
            self.types.scratch = fields;
            return Ok(ty);
        }
        self.lex.advance_if(!angled);
        if self.lex.word() == b"vscale" {
            return Err(self.unsupported("a scalable vector"));
        }
        let token = self.lex;
        let count = self.lex.count()?;
        self.lex.expect_word("x")?;
        let element = self.ty()?;
        self.lex.expect(if angled { b'>' } else { b']' })?;
        if !angled {
            return Ok(self.types.intern(Shape::Array(element, count)));
        }
        if count == 0 || count > MAX_LANES.into() {
            return Err(token.past_limit(format_args!("a vector has from 1 to {MAX_LANES} lanes")));
        }
        if self.types[element].parts == 0 || self.types.member(element, 0).is_some() {
            return Err(token.error("a vector's lanes must be scalars"));
        }
        Ok(self.types.intern(Shape::Vector(element, count as u32)))
    }

    /// The machine type of a scalar or vector.
    #[inline]
    pub(crate) fn machine(&self, ty: Ty) -> Result<Type> {
        self.types[ty].machine.ok_or_else(|| self.no_values(ty))
    }

    #[cold]
    fn no_values(&self, ty: Ty) -> Error {
        let name = self.types.name(ty);
        if self.types.is_aggregate(ty) || self.types[ty].parts == 0 {
            self.error(format_args!("a value of type `{name}` cannot be used here"))
        } else if self.types.is_wide(ty) {
            self.unsupported(format_args!("this operation on `{name}`, an integer of more than 128 bits,"))
        } else {
            self.unsupported(format_args!("a value of type `{name}`"))
        }
    }

    /// Calls `visit` with each part of `ty`, its machine type and its offset.
    #[inline]
    pub(crate) fn each_part(
        &mut self,
        ty: Ty,
        mut visit: impl FnMut(&mut Self, Ty, Type, u64) -> Result<()>,
    ) -> Result<()> {
        if let Some(machine) = self.types[ty].machine {
            return visit(self, ty, machine, 0);
        }
        self.parts_of(ty)?.into_iter().try_for_each(|(part, offset)| visit(self, part, self.machine(part)?, offset))
    }

    pub(crate) fn parts_of(&self, ty: Ty) -> Result<Vec<(Ty, u64)>> {
        if self.types[ty].parts > MAX_AGGREGATE_PARTS {
            return Err(self.past_limit(format_args!("a value may have at most {MAX_AGGREGATE_PARTS} members")));
        }
        let mut parts = Vec::new();
        self.types.flatten(ty, 0, &mut parts);
        Ok(parts)
    }
}
