//! Attributes and calling conventions. Each is honoured, refused, reported or known for a hint, as [`table`] says.

mod function;
mod requests;
pub mod table;

pub use function::{FunctionAttributes, Groups, Note};
pub use table::{Contents, Convention, Request};
use tiedown_mir::Result;
use tiedown_mir::limits::MAX_ALIGN;

use crate::Reader;
use crate::lexer::Kind;
use crate::target::Target;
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
    /// Only of a parameter or an argument.
    pub noalias: bool,
    /// Zero if none is given.
    pub align: u32,
    /// The same on the stack.
    pub stack_align: u32,
    pub byval: Option<Ty>,
    /// What a statepoint's callee returns, and its number of named parameters if it is variadic.
    pub callee: Option<(Ty, Option<u32>)>,
}

impl ValueAttributes {
    pub fn changes_call(self) -> bool {
        self.extension != Extension::Any || self.sret || self.byval.is_some() || self.stack_align != 0
    }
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
            | [b'u' | b's', b'0', b'x', ..]
    )
}

impl<'a> Reader<'a> {
    /// Parses the attributes between a type and a value.
    #[inline]
    pub(crate) fn value_attributes(&mut self) -> Result<ValueAttributes> {
        let mut attributes = ValueAttributes::default();
        loop {
            match (self.lex.kind, self.lex.name) {
                (Kind::Word, b"noundef" | b"nonnull") => self.lex.advance(),
                (Kind::Word, b"noalias") => attributes.noalias = self.lex.advance_if(true),
                (Kind::Word, word) if is_value_word(word) => return Ok(attributes),
                (Kind::Word | Kind::Text, _) => self.value_attribute(&mut attributes)?,
                _ => return Ok(attributes),
            }
        }
    }

    /// Parses what comes before the result type of a function or a call.
    pub(crate) fn result_attributes(&mut self) -> Result<(Convention, ValueAttributes)> {
        let (mut convention, mut attributes) = (Convention::C, ValueAttributes::default());
        while self.lex.kind == Kind::Text || self.lex.kind == Kind::Word && !is_type_word(self.lex.name) {
            if Convention::is_keyword(self.lex.word()) {
                convention = self.convention()?;
            } else {
                self.value_attribute(&mut attributes)?;
            }
        }
        Ok((convention, attributes))
    }

    /// Parses `fastcc`, `cc 8` or `cc8`.
    fn convention(&mut self) -> Result<Convention> {
        let spaced = self.lex.eat_word("cc");
        let number = self.lex.name.strip_prefix(b"cc").filter(|rest| rest.iter().all(u8::is_ascii_digit));
        let convention = Convention::named(number.unwrap_or(self.lex.name)).ok_or_else(|| {
            let prefix = if spaced { "cc " } else { "" };
            self.unsupported(format_args!("the calling convention `{prefix}{}`", self.lex.spelling()))
        })?;
        self.lex.advance();
        Ok(convention)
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
            b"alignstack" if self.target == Target::AArch64 => {
                self.lex.advance();
                self.lex.expect(b'(')?;
                attributes.stack_align = 1 << self.lex.count()?.trailing_zeros().min(MAX_ALIGN.ilog2());
                return self.lex.expect(b')');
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
            word if self.lex.kind == Kind::Text || table::is_value_hint(word) => {}
            b"addrspace" => return self.default_address_space("a call"),
            word if table::is_refused_on_value(word) => {
                return Err(self.unsupported(format_args!("the attribute `{}`", self.lex.spelling())));
            }
            _ => self.warn_of_unknown(self.lex.start),
        }
        self.skip_attribute().map(drop)
    }

    /// Parses the parameters of a function type, if they follow. If it is variadic, gives how many are named.
    pub(crate) fn function_type(&mut self) -> Result<Option<u32>> {
        let (mut variadic, mut named) = (false, 0u32);
        if self.lex.eat(b'(') {
            while self.lex.more(b')', named == 0 && !variadic)? {
                variadic = self.lex.eat_word("...");
                if !variadic {
                    self.ty()?;
                    named = named.saturating_add(1);
                }
            }
        }
        Ok(variadic.then_some(named))
    }

    /// Passes an attribute, and gives what follows its `=`.
    fn skip_attribute(&mut self) -> Result<&'a [u8]> {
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
}
