//! What differs by processor. Registers have their DWARF numbers.

#[cfg(target_arch = "aarch64")]
mod aarch64;
mod waiting;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "aarch64")]
pub(crate) use aarch64::*;
pub(crate) use waiting::WaitingCall;
#[cfg(target_arch = "x86_64")]
pub(crate) use x86_64::*;
