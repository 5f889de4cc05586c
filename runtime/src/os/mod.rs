//! What differs by operating system.

#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "linux")]
pub use linux::load_library;
#[cfg(target_os = "linux")]
pub(crate) use linux::*;
