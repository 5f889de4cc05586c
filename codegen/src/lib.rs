//! What Tiedown's targets share between generic MIR and bytes, and what compiling yields.
//!
//! A target writes its patterns as [`Rules`] and gets the `select` pass from [`Select`], with calls, parameters and
//! returns lowered from its [`Convention`](tiedown_mir::Convention)s. Its emitter gets a frame from [`lay_out_frame`]
//! and writes into an [`Assembler`], which resolves labels and sizes branches. A [`Finisher`] then adds the
//! [stack maps](maps) and makes the [`Compiled`] function that object files and JITs take.
#![forbid(unsafe_code)]

mod arguments;
mod assembler;
mod compiled;
mod finish;
mod frame;
mod interface;
pub mod listing;
pub mod maps;
mod rows;
mod select;
#[cfg(feature = "serde")]
pub mod stored;
pub mod unwind;

pub use arguments::{Assigner, Place, incoming_bytes, popped_bytes};
pub use assembler::{Assembler, Encoding, Fixup, Mark, Relaxable, Window, reg};
pub use compiled::{Compiled, CompiledModule, Compiler, Image, check_module};
pub use finish::{Emitted, Finisher};
pub use frame::{
    CallKind, FrameStyle, clobbers, emitter_makes_epilogue, find_unsettled_pads, lay_out_frame, pinned_to_save,
    reserved, to_preserve,
};
pub use interface::{DirectCall, Interface};
pub use rows::RowText;
pub use select::{Rules, Select, Selector, Survey, Unnamed, Usage, Zeros, unsigned};
