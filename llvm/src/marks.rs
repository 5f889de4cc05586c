//! What metadata promises about an access: its region, from `!tbaa` and `!invariant.load`, and its `!range`.
//!
//! Such metadata may always be dropped, so whatever is not understood here promises nothing.

use tiedown_mir::{FastMap, Region, Result};

use crate::Reader;
use crate::lexer::Kind;

/// How deeply types may nest and derive from each other.
const MAX_DEPTH: usize = 32;

/// What a region stands for within its parent.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Part {
    Type(u64),
    /// A struct and an offset in it.
    Field(u64, u64),
    /// All the fields whose type is one that may stand for any other.
    UntypedFields,
}

#[derive(Default)]
pub struct Marks {
    by_tag: FastMap<u64, Region>,
    parts: FastMap<Part, Region>,
    children: FastMap<Region, u32>,
    /// That of the first tree of types. Nothing is known between trees, so the others are left unmarked.
    root: Option<u64>,
}

impl Marks {
    fn part(&mut self, parent: Region, part: Part) -> Region {
        *self.parts.entry(part).or_insert_with(|| {
            let count = self.children.entry(parent).or_default();
            parent.child(std::mem::replace(count, *count + 1))
        })
    }
}

/// One operand of a tuple.
#[derive(Clone, Copy)]
enum Item<'a> {
    Name(&'a [u8]),
    Node(u64),
    Number(u64),
}

impl<'a> Reader<'a> {
    fn items(&mut self, node: u64) -> Option<Vec<Item<'a>>> {
        let parse = |this: &mut Self| -> Result<_> {
            let mut items = Vec::new();
            this.lex.advance();
            this.lex.expect(b'{')?;
            while this.lex.more(b'}', items.is_empty())? {
                let item = (this.lex.kind == Kind::Meta).then(|| match this.lex.numbered() {
                    Some(node) if !this.lex.quoted => Item::Node(node),
                    _ => Item::Name(this.lex.name),
                });
                this.lex.advance();
                items.push(match item {
                    Some(item) => item,
                    None => Item::Number(this.lex.integer()? as u64),
                });
            }
            Ok(items)
        };
        self.parse_at(self.tuple(Some(node))?, parse).ok()
    }

    /// The region of an access with this `!tbaa` tag.
    pub(crate) fn region_of(&mut self, tag: u64) -> Region {
        if let Some(&region) = self.marks.by_tag.get(&tag) {
            return region;
        }
        let region = self.region_of_tag(tag).unwrap_or(Region::ANY);
        self.marks.by_tag.insert(tag, region);
        region
    }

    /// A field is a part of its type's region, and is known by the innermost struct that holds it.
    fn region_of_tag(&mut self, tag: u64) -> Option<Region> {
        let &[Item::Node(mut outer), Item::Node(accessed), Item::Number(mut offset), ..] = &self.items(tag)?[..] else {
            return None;
        };
        let (region, mut field) = (self.region_of_type(accessed, MAX_DEPTH)?, None);
        for _ in 0..MAX_DEPTH {
            if outer == accessed {
                let Some(field) = field else { return Some(region) };
                let parent = if region == Region::ANY { self.marks.part(region, Part::UntypedFields) } else { region };
                return Some(self.marks.part(parent, field));
            }
            let items = self.items(outer)?;
            let (inner, start) = items.get(1..)?.chunks_exact(2).rev().find_map(|field| match *field {
                [Item::Node(ty), Item::Number(start)] if start <= offset => Some((ty, start)),
                _ => None,
            })?;
            // A struct with one field is written just as a scalar with a parent is.
            field = (items.len() > 3).then_some(Part::Field(outer, offset));
            (outer, offset) = (inner, offset - start);
        }
        None
    }

    fn region_of_type(&mut self, ty: u64, depth: usize) -> Option<Region> {
        match self.items(ty)?[..] {
            [] | [Item::Name(_)] => (*self.marks.root.get_or_insert(ty) == ty).then_some(Region::ANY),
            [Item::Name(name), Item::Node(parent)] | [Item::Name(name), Item::Node(parent), Item::Number(0)] => {
                let parent = self.region_of_type(parent, depth.checked_sub(1)?)?;
                // All of C's types are below this one, so it is not worth a level.
                Some(if name == b"omnipotent char" { parent } else { self.marks.part(parent, Part::Type(ty)) })
            }
            _ => None,
        }
    }

    /// How many low bits can be set in an integer of `width` bits that has this `!range`.
    pub(crate) fn value_bits(&mut self, range: u64, width: u32) -> Option<u8> {
        let [Item::Number(low), Item::Number(end)] = self.items(range)?[..] else { return None };
        let mask = u64::MAX.checked_shr(64u32.checked_sub(width)?)?;
        (low & mask < end & mask).then(|| (64 - ((end & mask) - 1).leading_zeros()) as u8)
    }
}
