//! The attributes of functions and calls, and their groups.

use std::collections::HashMap;

use tiedown_mir::{Inline, Result};

use super::table::{self, Meaning, Request};
use crate::Reader;
use crate::lexer::Kind;
use crate::outline::Item;

/// The attributes of a function or a call.
#[derive(Clone, Copy, Default)]
pub struct FunctionAttributes {
    pub cold: bool,
    pub returns_twice: bool,
    pub gc_leaf: bool,
    pub deopt_live_in: bool,
    pub frame_pointer: bool,
    pub no_tail_calls: bool,
    pub no_builtin: bool,
    pub no_merge: bool,
    pub wide_vectors: bool,
    pub fuses: bool,
    pub inline: Inline,
    pub reads_nothing: bool,
    pub writes_nothing: bool,
    pub no_unwind: bool,
    pub will_return: bool,
    /// A range of `Groups::notes`, with at most one note of each request.
    notes: (u32, u32),
}

impl FunctionAttributes {
    /// Adds all but the requests of `other`.
    pub fn merge_flags(&mut self, other: FunctionAttributes) {
        self.cold |= other.cold;
        self.returns_twice |= other.returns_twice;
        self.gc_leaf |= other.gc_leaf;
        self.deopt_live_in |= other.deopt_live_in;
        self.frame_pointer |= other.frame_pointer;
        self.no_tail_calls |= other.no_tail_calls;
        self.no_builtin |= other.no_builtin;
        self.no_merge |= other.no_merge;
        self.wide_vectors |= other.wide_vectors;
        self.fuses |= other.fuses;
        self.inline = self.inline.max(other.inline);
        self.reads_nothing |= other.reads_nothing;
        self.writes_nothing |= other.writes_nothing;
        self.no_unwind |= other.no_unwind;
        self.will_return |= other.will_return;
    }
}

/// A request, with the text that makes it.
#[derive(Clone, Copy)]
pub struct Note<'a> {
    pub request: Request,
    pub name: &'a [u8],
    pub value: &'a [u8],
    pub position: usize,
}

#[derive(Default)]
pub struct Groups<'a> {
    by_number: HashMap<u64, FunctionAttributes>,
    notes: Vec<Note<'a>>,
}

impl<'a> Groups<'a> {
    #[inline]
    pub fn notes(&self, attributes: FunctionAttributes) -> &[Note<'a>] {
        &self.notes[attributes.notes.0 as usize..attributes.notes.1 as usize]
    }

    #[inline]
    pub fn find(&self, attributes: FunctionAttributes, request: Request) -> Option<Note<'a>> {
        self.notes(attributes).iter().find(|note| note.request == request).copied()
    }

    /// Records what the attribute `name` at `position` means.
    pub fn add(
        &mut self,
        to: &mut FunctionAttributes,
        meaning: Meaning,
        [name, value]: [&'a [u8]; 2],
        position: usize,
    ) {
        match meaning {
            Meaning::Hint => {}
            Meaning::Cold => to.cold = true,
            Meaning::ReturnsTwice => to.returns_twice = true,
            Meaning::GcLeaf => to.gc_leaf = true,
            Meaning::DeoptLiveIn => to.deopt_live_in = true,
            Meaning::FramePointer => to.frame_pointer = true,
            Meaning::NoTailCalls => to.no_tail_calls = true,
            Meaning::NoBuiltin => to.no_builtin = true,
            Meaning::NoMerge => to.no_merge = true,
            Meaning::Inline(inline) => to.inline = to.inline.max(inline),
            Meaning::Memory { reads, writes } => (to.reads_nothing, to.writes_nothing) = (!reads, !writes),
            Meaning::NoUnwind => to.no_unwind = true,
            Meaning::WillReturn => to.will_return = true,
            Meaning::WideVectors => to.wide_vectors = true,
            Meaning::Fuses => (to.wide_vectors, to.fuses) = (true, true),
            Meaning::Request(request) => self.note(to, Note { request, name, value, position }),
        }
    }

    fn note(&mut self, to: &mut FunctionAttributes, note: Note<'a>) {
        if self.find(*to, note.request).is_some() {
            return;
        }
        let (mut start, end) = (to.notes.0 as usize, to.notes.1 as usize);
        if end != self.notes.len() {
            let old = std::mem::replace(&mut start, self.notes.len());
            self.notes.extend_from_within(old..end);
        }
        self.notes.push(note);
        to.notes = (start as u32, self.notes.len() as u32);
    }

    /// LLVM takes a group that is never defined to be empty.
    fn merge(&mut self, to: &mut FunctionAttributes, number: u64) {
        let Some(&group) = self.by_number.get(&number) else { return };
        to.merge_flags(group);
        if self.notes(*to).is_empty() {
            to.notes = group.notes;
        } else {
            (group.notes.0..group.notes.1).for_each(|index| self.note(to, self.notes[index as usize]));
        }
    }
}

impl Reader<'_> {
    /// Whether an attribute of a call is next, and not the next instruction.
    #[inline]
    pub(crate) fn at_call_attribute(&self) -> bool {
        match self.lex.kind {
            Kind::Hash => !self.lex.name.starts_with(b"dbg_"),
            Kind::Word => table::keyword(self.lex.name, self.target).is_some(),
            kind => kind == Kind::Text,
        }
    }

    /// Parses one attribute of a function, a call or a variable, or a reference to a group of them.
    pub(crate) fn function_attribute(&mut self, attributes: &mut FunctionAttributes) -> Result<()> {
        let (kind, name, position) = (self.lex.kind, self.lex.name, self.lex.start);
        if kind == Kind::Hash {
            let number = self.group_number()?;
            self.groups.merge(attributes, number);
            return Ok(());
        }
        if !matches!(kind, Kind::Word | Kind::Text) {
            return Err(self.lex.expected("an attribute"));
        }
        if self.lex.eat_word("memory") {
            let meaning = self.memory_effects()?;
            self.groups.add(attributes, meaning, [name, b""], position);
            return Ok(());
        }
        let value = self.skip_attribute()?;
        if kind == Kind::Word {
            match table::keyword(name, self.target) {
                Some(meaning) => self.groups.add(attributes, meaning, [name, value], position),
                None => self.warn_of_unknown(position),
            }
        } else if name == b"target-features" {
            for feature in value.split(|&byte| byte == b',') {
                self.groups.add(attributes, table::feature(feature), [name, feature], position);
            }
        } else {
            self.groups.add(attributes, table::string(name, value, self.target), [name, value], position);
        }
        Ok(())
    }

    /// Parses the list after `memory`. Whichever memory an entry speaks of counts as all.
    fn memory_effects(&mut self) -> Result<Meaning> {
        let (mut reads, mut writes, mut first) = (false, false, true);
        self.lex.expect(b'(')?;
        while self.lex.more(b')', std::mem::take(&mut first))? {
            self.lex.advance_if(self.lex.kind == Kind::Label);
            let access = self.lex.take(Kind::Word, "a kind of access")?;
            reads |= !matches!(access, b"none" | b"write");
            writes |= !matches!(access, b"none" | b"read");
        }
        Ok(Meaning::Memory { reads, writes })
    }

    fn group_number(&mut self) -> Result<u64> {
        let number = self.lex.numbered().ok_or_else(|| self.lex.expected("a group's number"))?;
        self.lex.take(Kind::Hash, "a group's number").map(|_| number)
    }

    pub(crate) fn attribute_group(&mut self, item: &Item) -> Result<()> {
        item.enter(&mut self.lex);
        self.lex.advance();
        let number = self.group_number()?;
        self.lex.expect(b'=')?;
        self.lex.expect(b'{')?;
        // A second definition adds to the first.
        let mut attributes = self.groups.by_number.get(&number).copied().unwrap_or_default();
        while !self.lex.eat(b'}') {
            self.function_attribute(&mut attributes)?;
        }
        self.groups.by_number.insert(number, attributes);
        item.leave(&self.lex)
    }
}
