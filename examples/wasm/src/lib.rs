//! A WebAssembly engine on Tiedown's public API, written as a reference for front ends. `docs/webassembly.md` walks
//! through it.
//!
//! An [`Engine`] compiles a [`Module`] once. A [`Store`] loads a copy of the code for each [`Instance`], links
//! instances by name, and unloads them all when it is dropped.

mod builtins;
mod instance;
mod memory;
mod module;
mod parse;
mod state;
mod store;
mod table;
mod translate;
mod trap;
mod value;
pub mod wasi;

pub use module::{Engine, Module};
pub use store::{Instance, Store};
pub use trap::{Frame, Trap};
pub use value::{FuncRef, Val};
pub use wasmparser::{FuncType, ValType, WasmFeatures};

/// The manual's example runs as this crate's test.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/webassembly.md")]
struct Manual;

/// A result with this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a module could not be compiled, instantiated or run.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The module is malformed or invalid, or uses a proposal that is off.
    #[error(transparent)]
    Invalid(#[from] wasmparser::Error),
    /// Tiedown could not compile or load it.
    #[error(transparent)]
    Backend(#[from] tiedown::Error),
    /// An import is missing, or is not what the module declares.
    #[error("{0}")]
    Link(String),
    /// There is no room for a memory or a table.
    #[error("{0}")]
    Resource(String),
    /// An export is missing, or values do not suit a function's type.
    #[error("{0}")]
    Usage(String),
    /// The program trapped.
    #[error("{trap}{}", backtrace.iter().map(|frame| format!("\n  in {frame}")).collect::<String>())]
    Trap {
        /// The cause.
        trap: Trap,
        /// The functions that were running, innermost first.
        backtrace: Vec<Frame>,
    },
    /// The program asked to end with this status.
    #[error("the program exited with status {0}")]
    Exit(i32),
}
