//! What compiling yields, between the passes that make it and the object files and JITs that take it.
#![forbid(unsafe_code)]

mod compiled;
mod finish;
mod interface;
pub mod unwind;

pub use compiled::{Compiled, Compiler, Image, check_module};
pub use finish::{Emitted, Finisher};
pub use interface::{DirectCall, Interface};
