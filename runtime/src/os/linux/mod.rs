//! Linux, with glibc.

pub(crate) mod areas;
#[cfg(feature = "cache")]
pub(crate) mod build;
pub(crate) mod exit;
pub(crate) mod loader;
pub(crate) mod memory;
pub(crate) mod perf;
pub(crate) mod process;
pub(crate) mod signals;
pub(crate) mod unwinder;

pub use loader::load_library;
