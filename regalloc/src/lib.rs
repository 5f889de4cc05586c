//! Register allocation for Tiedown: everything between MIR and regalloc2.
//!
//! A value meets the phases of [`Allocate`] in this order. `docs/allocation.md` follows an example through them.
//!
//! 1. `input` reads the function, and gives one value to the registers that copies and statepoints relate.
//! 2. `liveness` finds what is live where, and how soon it is wanted.
//! 3. `spill` decides which values are in registers at each point, so that they fit.
//! 4. `assign` has regalloc2 choose the registers.
//! 5. `rewrite` puts the answer into the function.
//! 6. In tests, `check` proves that the result reads only right and fresh values.
//!
//! [`PlaceFrame`] then decides where the frame is made and undone.
#![forbid(unsafe_code)]

mod allocate;
mod assign;
mod check;
mod frame;
mod ids;
mod input;
mod liveness;
mod place;
mod registers;
mod rewrite;
mod spill;
mod stats;

pub use allocate::Allocate;
pub use frame::PlaceFrame;
#[cfg(feature = "core-time")]
pub use stats::take_core_time;
pub use stats::{SpillCounts, count_spills, peak_pressure};
