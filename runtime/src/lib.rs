//! Runs Tiedown's code in this process: its memory, linking, unwinding and the stack walker.
//!
//! All of Tiedown's `unsafe` is here. What differs by processor is under `arch`, and by system under `os`. Users reach
//! this crate through `tiedown`.

mod arch;
#[cfg(feature = "cache")]
pub mod cache;
pub mod gc;
mod jit;
mod os;
pub mod traps;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use jit::{Entry, Function, Jit, JitOptions, Loaded, Scope, Storage};
pub use os::load_library;

/// No update under this crate's locks stops halfway, so a panic elsewhere in the holder leaves the contents sound.
fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
