//! Register allocation for Tiedown: everything between MIR and regalloc2.
//!
//! regalloc2 knows three classes of registers that do not overlap. It coalesces no copies, rematerialises nothing,
//! and cannot tie a def to a use that may be on the stack. So [`Allocate`] works in steps:
//!
//! 1. `aliases` gives one name to values that may share a register: copies, subregisters and relocated references.
//! 2. `translate` builds a `Program`, with constants made next to their uses and critical edges split.
//! 3. `division` shares the registers between singles and pairs, on a target that has both.
//! 4. `spill` decides which values wait in memory, and leaves a `Problem` that fits in the registers.
//! 5. regalloc2 assigns the registers.
//! 6. `rewrite` puts the answer back into the function.
//! 7. `roots` finds every place that holds a reference during each statepoint.
//! 8. In tests, `check` proves that the result reads only right and fresh values.
//!
//! [`PlaceFrame`] then decides where the frame is made and undone.
#![forbid(unsafe_code)]

mod aliases;
mod allocate;
mod check;
mod division;
mod frame;
mod problem;
mod program;
mod registers;
mod rewrite;
mod roots;
mod spill;
mod stats;
mod trace;
mod translate;

pub use allocate::Allocate;
pub use frame::PlaceFrame;
#[cfg(feature = "core-time")]
pub use stats::take_core_time;
pub use stats::{SpillCounts, count_spills, peak_pressure};
