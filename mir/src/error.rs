//! The error of every stage.

use std::fmt;
use std::ops::Range;

use crate::{Block, Inst, MachineFunction, SourcePos};

/// A result with Tiedown's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why and where something failed. Boxed, so that a `Result` stays small.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(Box<Inner>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Inner {
    kind: ErrorKind,
    details: Details,
}

// By hand, so that the default build needs no procedural macro.
impl std::error::Error for Error {}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.details.fmt(out)
    }
}

/// Declares the kinds, each with a constructor.
macro_rules! kinds {
    ($($(#[$meta:meta])* $kind:ident => $constructor:ident,)*) => {
        /// What sort of thing went wrong, for a program to act on. The message is for people, and may change.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum ErrorKind { $($(#[$meta])* $kind,)* }

        impl Error {$(
            #[doc = concat!("An error of the kind [`", stringify!($kind), "`](ErrorKind::", stringify!($kind), ").")]
            #[cold]
            pub fn $constructor(message: impl Into<String>) -> Self {
                Error::of(ErrorKind::$kind, message)
            }
        )*}
    };
}

kinds! {
    /// MIR text, LLVM IR or serialised stack maps cannot be read.
    Syntax => syntax,
    /// A function or a module breaks a rule of MIR, or was built wrongly.
    InvalidIr => invalid_ir,
    /// It makes sense, but Tiedown, the target or this processor cannot do it.
    Unsupported => unsupported,
    /// The input is past a fixed limit.
    Limit => limit,
    /// A pass is unknown, required, or out of order.
    Pipeline => pipeline,
    /// A symbol is missing, defined twice, of the wrong sort or out of reach, or a call does not suit its callee.
    Link => link,
    /// The JIT's memory is full. Freeing code or data may help.
    OutOfMemory => out_of_memory,
    /// The operating system refused something.
    System => system,
    /// A call of the API has the wrong arguments, or comes at the wrong time.
    Misuse => misuse,
    /// The interpreter stopped the program.
    Stopped => stopped,
    /// A check found a pass's output wrong. Unless the pass is your own, that is a bug in Tiedown.
    Internal => internal,
    /// It comes from your own pass or callback. Tiedown makes none.
    Custom => new,
}

/// The cause and the place of an [`Error`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Details {
    /// The cause.
    pub message: String,
    /// The bytes of the input text at fault.
    pub span: Option<Range<usize>>,
    /// The line of the input text at fault, from one.
    pub line: Option<usize>,
    /// The function at fault.
    pub function: Option<String>,
    /// The block at fault.
    pub block: Option<Block>,
    /// The instruction at fault, as its index in the block.
    pub index: Option<usize>,
    /// That instruction's source position.
    pub pos: SourcePos,
}

impl Error {
    /// An error with no place yet.
    #[cold]
    pub fn of(kind: ErrorKind, message: impl Into<String>) -> Self {
        Error(Box::new(Inner { kind, details: Details { message: message.into(), ..Details::default() } }))
    }

    /// The error as one of another kind.
    #[cold]
    pub fn with_kind(mut self, kind: ErrorKind) -> Self {
        self.0.kind = kind;
        self
    }

    /// What sort of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The error placed at `span` in `text`.
    #[cold]
    pub fn in_text(mut self, text: &str, span: Range<usize>) -> Self {
        let bytes = text.as_bytes();
        let ends_line = |&at: &usize| bytes[at] == b'\n' || bytes[at] == b'\r' && bytes.get(at + 1) != Some(&b'\n');
        self.0.details.line = Some(1 + (0..span.start.min(bytes.len())).filter(ends_line).count());
        self.0.details.span = Some(span);
        self
    }

    /// The error placed in a function.
    #[cold]
    pub fn in_function(mut self, f: &MachineFunction) -> Self {
        self.0.details.function = Some(f.name.clone());
        self
    }

    /// The error placed in a block.
    #[cold]
    pub fn in_block(mut self, f: &MachineFunction, block: Block) -> Self {
        self.0.details.block = Some(block);
        self.in_function(f)
    }

    /// The error placed at an instruction.
    #[cold]
    pub fn at(mut self, f: &MachineFunction, inst: Inst) -> Self {
        self.0.details.pos = f.inlining.position(f[inst].pos).pos;
        let block = f[inst].block();
        if block == Block::NONE {
            return self.in_function(f);
        }
        self.0.details.index = f.insts(block).iter().position(|&other| other == inst);
        self.in_block(f, block)
    }

    /// The error with `context` before its message.
    #[cold]
    pub fn context(mut self, context: impl fmt::Display) -> Self {
        self.0.details.message = format!("{context}: {}", self.0.details.message);
        self
    }

    /// The cause and the place.
    pub fn details(&self) -> &Details {
        &self.0.details
    }
}

impl fmt::Display for Details {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let places = [
            self.line.map(|line| format!("line {line}")),
            self.function.as_ref().map(|name| format!("function @{name}")),
            self.block.map(|block| block.to_string()),
            self.index.map(|index| format!("instruction {index}")),
        ];
        let place = places.into_iter().flatten().collect::<Vec<_>>().join(", ");
        if place.is_empty() { out.write_str(&self.message) } else { write!(out, "{place}: {}", self.message) }
    }
}
