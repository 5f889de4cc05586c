//! Attributes, calling conventions and metadata attachments.
//!
//! Most attributes are only promises, so one that is unknown is passed over. Those that change how a call is made are
//! all known, and are either honoured or refused.

use std::collections::HashMap;

use tiedown_mir::limits::MAX_ALIGN;
use tiedown_mir::{Conv, Result};

use crate::Reader;
use crate::lexer::{Kind, decimal};
use crate::outline::Item;
use crate::types::{Ty, is_type_word};

/// What fills the register above a narrow integer.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Extension {
    #[default]
    Any,
    Zero,
    Sign,
}

/// The attributes of a parameter, an argument or a result.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct ValueAttributes {
    pub extension: Extension,
    pub sret: bool,
    /// Zero if none is given.
    pub align: u32,
    pub byval: Option<Ty>,
    /// What a statepoint's callee returns, and whether it is variadic.
    pub callee: Option<(Ty, bool)>,
}

impl ValueAttributes {
    pub fn changes_call(self) -> bool {
        self.extension != Extension::Any || self.sret || self.byval.is_some()
    }
}

/// The attributes of a function or a call.
#[derive(Clone, Copy, Default)]
pub struct FunctionAttributes {
    pub cold: bool,
    pub returns_twice: bool,
    pub gc_leaf: bool,
    pub deopt_live_in: bool,
    pub frame_pointer: bool,
    pub no_tail_calls: bool,
    /// An attribute that would change the code or the call, and is not supported.
    pub refused: Option<&'static str>,
    pub statepoint_id: Option<u64>,
}

impl FunctionAttributes {
    pub fn merge(&mut self, other: FunctionAttributes) {
        self.cold |= other.cold;
        self.returns_twice |= other.returns_twice;
        self.gc_leaf |= other.gc_leaf;
        self.deopt_live_in |= other.deopt_live_in;
        self.frame_pointer |= other.frame_pointer;
        self.no_tail_calls |= other.no_tail_calls;
        self.refused = self.refused.or(other.refused);
        self.statepoint_id = self.statepoint_id.or(other.statepoint_id);
    }
}

const REFUSED: [&str; 7] = [
    "naked",
    "alignstack",
    "stackrealign",
    "split-stack",
    "use-soft-float",
    "no_caller_saved_registers",
    "no_callee_saved_registers",
];

pub type Groups = HashMap<u64, FunctionAttributes>;

/// What follows an instruction's operands.
#[derive(Clone, Copy, Default)]
pub struct Attachments {
    pub align: Option<u32>,
    /// The number of the `!prof` node.
    pub profile: Option<u64>,
}

/// Whether a constant starts with this word.
fn is_value_word(word: &[u8]) -> bool {
    matches!(
        word,
        b"null"
            | b"true"
            | b"false"
            | b"undef"
            | b"poison"
            | b"zeroinitializer"
            | b"none"
            | b"c"
            | b"splat"
            | b"getelementptr"
            | b"inttoptr"
            | b"ptrtoint"
            | b"ptrtoaddr"
            | b"bitcast"
            | b"addrspacecast"
            | b"trunc"
            | b"zext"
            | b"sext"
            | b"add"
            | b"sub"
            | b"mul"
            | b"shl"
            | b"xor"
            | b"icmp"
            | b"select"
            | b"blockaddress"
            | b"dso_local_equivalent"
            | b"no_cfi"
            | b"extractelement"
            | b"insertelement"
            | b"shufflevector"
            | [b'u', b'0', b'x', ..]
    )
}

impl Reader<'_> {
    /// Parses the attributes between a type and a value.
    #[inline]
    pub(crate) fn value_attributes(&mut self) -> Result<ValueAttributes> {
        let mut attributes = ValueAttributes::default();
        loop {
            match (self.lex.kind, self.lex.name) {
                (Kind::Word, b"noundef" | b"nonnull") => self.lex.advance(),
                (Kind::Word, word) if is_value_word(word) => return Ok(attributes),
                (Kind::Word | Kind::Text, _) => self.value_attribute(&mut attributes)?,
                _ => return Ok(attributes),
            }
        }
    }

    /// Parses what comes before the result type of a function or a call.
    pub(crate) fn result_attributes(&mut self) -> Result<(Conv, ValueAttributes)> {
        let (mut conv, mut attributes) = (Conv::C, ValueAttributes::default());
        while self.lex.kind == Kind::Text || self.lex.kind == Kind::Word && !is_type_word(self.lex.name) {
            conv = match self.lex.word() {
                // LLVM gives these conventions only to functions whose every caller is in the module.
                b"fastcc" | b"coldcc" | b"ccc" | b"x86_64_sysvcc" => Conv::C,
                b"tailcc" => Conv::Tail,
                b"preserve_allcc" | b"preserve_mostcc" => Conv::PreserveAll,
                b"preserve_nonecc" => Conv::PreserveNone,
                [.., b'c', b'c'] | [b'c', b'c', b'0'..=b'9', ..] => {
                    return Err(self.unsupported(format_args!("the calling convention `{}`", self.lex.spelling())));
                }
                _ => {
                    self.value_attribute(&mut attributes)?;
                    continue;
                }
            };
            self.lex.advance();
        }
        Ok((conv, attributes))
    }

    fn value_attribute(&mut self, attributes: &mut ValueAttributes) -> Result<()> {
        match self.lex.word() {
            b"zeroext" => attributes.extension = Extension::Zero,
            b"signext" => attributes.extension = Extension::Sign,
            b"sret" => attributes.sret = true,
            b"align" => {
                self.lex.advance();
                let bracketed = self.lex.eat(b'(');
                // This is only a promise, so a smaller one is as true.
                attributes.align = 1 << self.lex.count()?.trailing_zeros().min(MAX_ALIGN.ilog2());
                return if bracketed { self.lex.expect(b')') } else { Ok(()) };
            }
            word @ (b"byval" | b"elementtype") => {
                self.lex.advance();
                self.lex.expect(b'(')?;
                let ty = self.ty()?;
                match word {
                    b"byval" => attributes.byval = Some(ty),
                    _ => attributes.callee = Some((ty, self.function_type()?)),
                }
                return self.lex.expect(b')');
            }
            b"inreg" | b"nest" | b"inalloca" | b"preallocated" | b"swiftself" | b"swifterror" | b"swiftasync" => {
                return Err(self.unsupported(format_args!("the attribute `{}`", self.lex.spelling())));
            }
            _ => {}
        }
        self.skip_attribute().map(drop)
    }

    /// Parses the parameters of a function type, if they follow, and says whether it is variadic.
    pub(crate) fn function_type(&mut self) -> Result<bool> {
        let (mut variadic, mut first) = (false, true);
        if self.lex.eat(b'(') {
            while self.lex.more(b')', std::mem::take(&mut first))? {
                variadic = self.lex.eat_word("...");
                if !variadic {
                    self.ty()?;
                }
            }
        }
        Ok(variadic)
    }

    /// Passes an attribute, and gives what follows its `=`.
    fn skip_attribute(&mut self) -> Result<&[u8]> {
        self.lex.advance();
        if self.lex.at(b'(') {
            self.lex.skip()?;
        } else if self.lex.eat(b'=') {
            let value = self.lex.name;
            self.lex.advance();
            return Ok(value);
        }
        Ok(&[])
    }

    /// Parses one attribute of a function or a call, or a reference to a group of them.
    pub(crate) fn function_attribute(&mut self, attributes: &mut FunctionAttributes) -> Result<()> {
        let (kind, name) = (self.lex.kind, self.lex.name);
        if kind == Kind::Hash {
            let group = self.lex.numbered().and_then(|number| self.groups.get(&number));
            attributes.merge(*group.ok_or_else(|| self.error("this attribute group is not defined"))?);
            self.lex.advance();
            return Ok(());
        }
        if !matches!(kind, Kind::Word | Kind::Text) {
            return Err(self.lex.expected("an attribute"));
        }
        let value = self.skip_attribute()?;
        match name {
            b"cold" => attributes.cold = true,
            b"returns_twice" => attributes.returns_twice = true,
            b"gc-leaf-function" => attributes.gc_leaf = true,
            b"deopt-lowering" => attributes.deopt_live_in = value == b"live-in",
            b"frame-pointer" => attributes.frame_pointer = value == b"all" || value.starts_with(b"non-leaf"),
            b"disable-tail-calls" => attributes.no_tail_calls = value == b"true",
            b"statepoint-id" => attributes.statepoint_id = decimal(value),
            _ if value == b"false" => {}
            _ => attributes.refused = attributes.refused.or(REFUSED.into_iter().find(|known| known.as_bytes() == name)),
        }
        Ok(())
    }

    pub(crate) fn attribute_group(&mut self, item: &Item) -> Result<()> {
        item.enter(&mut self.lex);
        self.lex.advance();
        let number = self.lex.numbered().ok_or_else(|| self.lex.expected("a group's number"))?;
        self.lex.take(Kind::Hash, "a group's number")?;
        self.lex.expect(b'=')?;
        self.lex.expect(b'{')?;
        let mut attributes = FunctionAttributes::default();
        while !self.lex.eat(b'}') {
            self.function_attribute(&mut attributes)?;
        }
        self.groups.insert(number, attributes);
        item.leave(&self.lex)
    }

    pub(crate) fn alignment(&mut self) -> Result<u32> {
        let token = self.lex.start;
        match self.lex.count()? {
            align if align.is_power_of_two() => Ok(align.min(1 << 31) as u32),
            _ => Err(self.lex.token_at(token).error("an alignment must be a power of two")),
        }
    }

    /// Whether a comma and another operand follow. It takes the comma, even before an attachment.
    #[inline]
    pub(crate) fn another_operand(&mut self) -> bool {
        self.lex.eat(b',') && self.lex.kind != Kind::Meta && !matches!(self.lex.word(), b"align" | b"addrspace")
    }

    #[inline]
    pub(crate) fn attachments(&mut self) -> Result<Attachments> {
        let mut attachments = Attachments::default();
        loop {
            let comma = self.lex.eat(b',');
            if self.lex.kind == Kind::Meta {
                let profile = self.lex.name == b"prof";
                self.lex.advance();
                if profile {
                    attachments.profile = self.lex.numbered();
                }
                self.skip_metadata()?;
            } else if self.lex.eat_word("align") {
                attachments.align = Some(self.alignment()?);
            } else if self.lex.word() == b"addrspace" {
                return Err(self.unsupported("a stack in another address space"));
            } else if comma {
                return Err(self.lex.expected("`align` or metadata"));
            } else {
                return Ok(attachments);
            }
        }
    }

    #[inline]
    pub(crate) fn skip_metadata(&mut self) -> Result<()> {
        let name = self.lex.take(Kind::Meta, "metadata")?;
        if name.first().is_none_or(|first| !first.is_ascii_digit()) { self.lex.skip() } else { Ok(()) }
    }

    /// The branch weights in a metadata node, or none if it holds something else.
    pub(crate) fn weights(&mut self, node: Option<u64>) -> Result<Vec<u32>> {
        let found = node.and_then(|node| self.metadata.binary_search_by_key(&node, |entry| entry.0).ok());
        let Some(index) = found else { return Ok(Vec::new()) };
        self.parse_at(self.metadata[index].1, |this| {
            let mut weights = Vec::new();
            this.lex.advance();
            if this.lex.eat(b'{') && this.lex.advance_if(this.lex.name == b"branch_weights") {
                while this.lex.more(b'}', false)? {
                    if !this.lex.advance_if(this.lex.kind == Kind::Meta) {
                        this.ty()?;
                        weights.push(this.lex.integer()? as u32);
                    }
                }
            }
            Ok(weights)
        })
    }
}
