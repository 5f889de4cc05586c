//! Reads textual LLVM IR into Tiedown's machine IR. It links no LLVM.
//!
//! ```
//! let module = tiedown_llvm::read("define i32 @main() {\n  ret i32 42\n}")?;
//! assert_eq!(module.functions[0].name, "main");
//! # Ok::<(), tiedown_mir::Error>(())
//! ```
//!
//! One quick scan finds where each top-level item starts. Items are then parsed in the order that they depend on one
//! another, and each instruction goes straight to the [`Builder`], with no tree in between. An instruction's source
//! position is its line.
#![forbid(unsafe_code)]

mod attributes;
mod data;
mod function;
mod globals;
mod lexer;
mod marks;
mod metadata;
mod outline;
mod symbols;
mod target;
mod types;

use std::collections::HashMap;
use std::fmt::Display;

use tiedown_mir::builder::Builder;
use tiedown_mir::{Error, Module, Result};

use crate::lexer::Lexer;
use crate::target::Target;

/// How deeply types and constants may nest.
pub const MAX_NESTING: u32 = 128;
/// The widest integer that is used as a value.
pub const MAX_INTEGER_BITS: u32 = 1024;
/// The most scalars and vectors in a struct or array that is used as a value. Those in memory have no such limit.
pub const MAX_AGGREGATE_PARTS: u32 = 1024;
/// The most zeros that a module's initialisers may have before their last other byte. Those after it take no memory.
pub const MAX_INNER_ZEROS: u64 = 1 << 28;

/// Reads a module for the target that its triple names, or for x86-64 if it has none.
///
/// What would change the program's meaning is honoured or refused. Hardening and instrumentation that Tiedown does not
/// add are listed in [`Module::warnings`].
pub fn read(text: &str) -> Result<Module> {
    Reader::read(text, None)
}

/// Reads a module for `target`, which is `x86_64`, `aarch64` or `hexagon`. It is an error if the triple names another.
pub fn read_for(text: &str, target: &str) -> Result<Module> {
    let wanted =
        Target::from_name(target).ok_or_else(|| Error::unsupported(format!("there is no target `{target}`")))?;
    Reader::read(text, Some(wanted))
}

/// A file's bytes as text, or an error that says what they are instead.
pub fn text_of(bytes: &[u8]) -> Result<&str> {
    if bytes.starts_with(b"BC\xC0\xDE") || bytes.starts_with(b"\xDE\xC0\x17\x0B") {
        return Err(Error::syntax("this is LLVM bitcode; turn it into text with `llvm-dis`, or pass `-S` to clang"));
    }
    str::from_utf8(bytes).map_err(|error| {
        let line = 1 + bytes[..error.valid_up_to()].iter().filter(|&&byte| byte == b'\n').count();
        Error::syntax(format!("line {line} is not UTF-8 text"))
    })
}

struct Reader<'a> {
    lex: Lexer<'a>,
    target: Target,
    /// A variadic call passes no unnamed argument in a register.
    stacks_unnamed: bool,
    types: types::Types<'a>,
    globals: globals::Globals<'a>,
    groups: attributes::Groups<'a>,
    /// What each warning so far is about.
    warned: Vec<&'a [u8]>,
    /// Whether the module names a routine with this prefix.
    instrumented: HashMap<&'static str, bool>,
    /// Where each numbered metadata node is, in order of number.
    metadata: Vec<(u64, usize)>,
    marks: marks::Marks,
    /// A definition that is not `dso_local` may be replaced by one that behaves otherwise.
    is_interposable: bool,
    /// How much of [`MAX_INNER_ZEROS`] is used.
    inner_zeros: u64,
    nesting: u32,
    module: Module,
    b: Builder,
    body: function::Body<'a>,
}

impl<'a> Reader<'a> {
    fn read(text: &'a str, wanted: Option<Target>) -> Result<Module> {
        let outline = outline::Outline::scan(text)?;
        let target = Target::choose(&outline, wanted)?;
        let mut reader = Reader {
            lex: Lexer::new(text),
            target,
            stacks_unnamed: target.stacks_unnamed(&outline),
            types: types::Types::new(target, target.check_layout(outline.layout)?),
            globals: globals::Globals::new(outline.undeduplicated),
            groups: attributes::Groups::default(),
            warned: Vec::new(),
            instrumented: HashMap::new(),
            metadata: outline.metadata,
            marks: marks::Marks::default(),
            is_interposable: false,
            inner_zeros: 0,
            nesting: 0,
            module: Module::new(target.name(), target.word()),
            b: Builder::new(target.word()),
            body: function::Body::default(),
        };
        reader.named_types(&outline.types)?;
        outline.groups.iter().try_for_each(|item| reader.attribute_group(item))?;
        outline.globals.iter().try_for_each(|item| reader.declare(item))?;
        outline.named_metadata.iter().try_for_each(|&position| reader.named_metadata(position))?;
        reader.define_all()?;
        Ok(reader.module)
    }

    /// Runs `parse` one level deeper.
    fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.nesting == MAX_NESTING {
            return Err(self.too_deep());
        }
        self.nesting += 1;
        let result = parse(self);
        self.nesting -= 1;
        result
    }

    /// An error in what is being parsed, which may have ended with the line before.
    #[cold]
    fn error(&self, message: impl Display) -> Error {
        self.lex.on_same_line().error(message)
    }

    #[cold]
    fn past_limit(&self, message: impl Display) -> Error {
        self.lex.on_same_line().past_limit(message)
    }

    #[cold]
    fn unsupported(&self, what: impl Display) -> Error {
        self.lex.on_same_line().unsupported(what)
    }

    fn too_deep(&self) -> Error {
        self.past_limit(format_args!("types and constants may nest only {MAX_NESTING} deep"))
    }

    /// Runs `parse` on the text at `position`, then comes back.
    fn parse_at<T>(&mut self, position: usize, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let here = self.lex;
        self.lex.seek(position);
        let result = parse(self);
        self.lex = here;
        result
    }
}
