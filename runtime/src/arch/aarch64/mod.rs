//! AArch64, with AAPCS64. Compiled code never keeps a value in `x16` or `x17`, so stubs may use them.

mod interrupted;
mod registers;
mod resume;
pub(crate) mod stubs;
mod trampoline;

use std::arch::asm;

pub(crate) use interrupted::Interrupted;
pub(crate) use registers::{Saved, catching, catching_pc, jump, stack_pointer, with_saved};
pub(crate) use resume::{FLOAT_RESULTS, INT_RESULTS, Machine};
use tiedown_codegen::maps::Register;
use tiedown_codegen::unwind::OnEntry;
use trampoline::each_register;
pub(super) use trampoline::resume_call;
pub(crate) use trampoline::{thread_resolver, trampoline};

/// The name of the target whose code runs here.
pub(crate) const TARGET: &str = "aarch64";
#[cfg(feature = "gdb")]
pub(crate) const ARCHITECTURE: object::Architecture = object::Architecture::Aarch64;
pub(crate) const VENDOR: gimli::Vendor = gimli::Vendor::AArch64;
/// How far code reaches its data.
pub(crate) const REACH: usize = 1 << 31;
/// How far a call reaches without a stub.
pub(crate) const CALL_REACH: usize = 1 << 27;

pub(crate) const STACK_POINTER: Register = 31;
pub(crate) const RETURN_ADDRESS: Register = 30;
pub(super) const FIRST_VECTOR: Register = 64;
pub(crate) const REGISTERS: usize = 96;
/// How many general registers the trampoline has room for.
pub(super) const GENERAL: usize = 30;
pub(super) const VECTORS: usize = 32;
/// The size of a direct call.
pub(super) const CALL_BYTES: usize = 4;
/// A bit for each register.
pub(crate) type RegisterBits = u128;
/// `x19` to `x29`, and the low halves of `v8` to `v15`.
pub(crate) const CALLEE_SAVED: [Register; 19] =
    [19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 72, 73, 74, 75, 76, 77, 78, 79];
/// Where a pad takes the exception and the selector.
pub(crate) const EXCEPTION: [Register; 2] = [0, 1];
/// Where Tiedown's frames have their return address, from their CFA.
pub(crate) const RETURN_ADDRESS_OFFSET: i32 = -8;

pub(crate) const ON_ENTRY: OnEntry =
    OnEntry { stack_pointer: STACK_POINTER, return_column: RETURN_ADDRESS, return_address_bytes: 0 };

/// Code that other threads may be running changes by one aligned store of this. It changes one instruction, between
/// two of those that the architecture lets a processor run meanwhile.
pub(crate) type PatchWord = std::sync::atomic::AtomicU64;
/// `udf`, which raises `SIGILL`.
pub(crate) const INVALID: [u8; 4] = [0; 4];
/// The bytes of a [`PatchWord`].
pub(crate) const PATCH: usize = size_of::<PatchWord>();

/// Whether taking a page away interrupts each processor that runs a thread. Here the hardware tells them instead.
pub(crate) const UNMAPPING_INTERRUPTS: bool = false;

/// Whether an access that faulted at `address` did so because the stack has grown into its guard. A prologue stores
/// below the stack pointer as it lowers that, and code moves it at most a page past its last access.
pub(crate) fn is_at_stack_top(address: usize, sp: usize) -> bool {
    (sp.saturating_sub(1024)..sp.saturating_add(4096)).contains(&address)
}

/// Whether compiled code may keep a value in this general register.
pub(super) fn holds_values(register: Register) -> bool {
    !(16..=18).contains(&register)
}

/// A return address without the signature that native code may have put in its top bits.
#[inline]
pub(crate) fn plain_address(mut address: usize) -> usize {
    // SAFETY: `xpaclri` changes only `x30`, and is a no-op on a processor that does not sign.
    unsafe { asm!("hint #7", inout("x30") address, options(pure, nomem, nostack, preserves_flags)) };
    address
}

/// Makes every processor's instruction cache agree with what was written to this code.
///
/// # Safety
/// The bytes are mapped.
pub(crate) unsafe fn synchronise(code: std::ops::Range<usize>) {
    unsafe extern "C" {
        fn __clear_cache(start: usize, end: usize);
    }
    // SAFETY: as the caller promises.
    unsafe { __clear_cache(code.start, code.end) }
}
