//! The ways in which a program can trap. Each is a trap code in the IR, which Tiedown's handler reports back.

use std::fmt;

use tiedown::mir::TrapCode;
use tiedown::traps::Cause;

use crate::Error;

/// Why a program trapped. The messages are those of the specification's tests.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs)]
pub enum Trap {
    #[error("unreachable")]
    Unreachable,
    #[error("out of bounds memory access")]
    MemoryBounds,
    #[error("out of bounds table access")]
    TableBounds,
    #[error("undefined element")]
    UndefinedElement,
    #[error("uninitialized element")]
    NullElement,
    #[error("indirect call type mismatch")]
    WrongType,
    #[error("integer divide by zero")]
    ZeroDivisor,
    #[error("integer overflow")]
    Overflow,
    #[error("invalid conversion to integer")]
    NotANumber,
    #[error("call stack exhausted")]
    StackExhausted,
}

impl Trap {
    const ALL: [Trap; 10] = {
        use Trap::*;
        [
            Unreachable,
            MemoryBounds,
            TableBounds,
            UndefinedElement,
            NullElement,
            WrongType,
            ZeroDivisor,
            Overflow,
            NotANumber,
            StackExhausted,
        ]
    };

    /// The code with which a host function's error leaves compiled code. The error itself waits in the store.
    pub(crate) const HOST_FAILED: TrapCode = TrapCode::MAX;

    pub(crate) fn of(cause: Cause) -> Trap {
        let Cause::Trap(code) = cause else { return Trap::StackExhausted };
        Trap::ALL.into_iter().find(|trap| Some(trap.code()) == code).expect("whatever can trap is given a code")
    }

    pub(crate) const fn code(self) -> TrapCode {
        TrapCode::MIN.saturating_add(self as u16)
    }
}

/// A function that was running when a program trapped.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    /// Its index, and its name if the module has one for it.
    pub function: String,
    /// Where its current instruction is in the module's bytes.
    pub offset: u32,
}

impl fmt::Display for Frame {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "function {} at offset {:#x}", self.function, self.offset)
    }
}

impl From<Trap> for Error {
    fn from(trap: Trap) -> Error {
        Error::Trap { trap, backtrace: Vec::new() }
    }
}
