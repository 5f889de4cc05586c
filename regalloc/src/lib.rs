//! Register allocation for Tiedown: everything between MIR and regalloc2.
//!
//! regalloc2 knows three classes of registers that do not overlap. It coalesces no copies, rematerialises nothing,
//! and cannot tie a def to a use that may be on the stack. So [`Allocate`] works in steps:
//!
//! 1. `aliases` gives one name to values that may share a register: copies, subregisters and relocated references.
//! 2. `translate` builds a `Problem`, with constants made next to their uses and critical edges split.
//! 3. `registers` chooses the registers on offer, dividing the file between singles and pairs.
//! 4. regalloc2 solves it.
//! 5. `roots` finds every place that holds a reference during each statepoint, and `stale` checks that in tests.
//! 6. `rewrite` puts the answer back into the function.
//!
//! [`PlaceFrame`] then decides where the frame is made and undone.
#![forbid(unsafe_code)]

mod aliases;
mod allocate;
mod frame;
mod problem;
mod registers;
mod rewrite;
mod roots;
mod stale;
mod stats;
mod translate;

pub use allocate::Allocate;
pub use frame::PlaceFrame;
#[cfg(feature = "core-time")]
pub use stats::take_core_time;
pub use stats::{SpillCounts, count_spills, peak_pressure};
