//! x86-64, with the System V ABI.

mod interrupted;
mod registers;
mod resume;
pub(crate) mod stubs;
mod trampoline;

pub(crate) use interrupted::Interrupted;
pub(crate) use registers::{Saved, catching, catching_pc, jump, stack_pointer, with_saved};
pub(crate) use resume::{FLOAT_RESULTS, INT_RESULTS, Machine};
use tiedown_codegen::maps::Register;
use tiedown_codegen::unwind::OnEntry;
use trampoline::each_register;
pub(super) use trampoline::resume_call;
pub(crate) use trampoline::trampoline;

/// The name of the target whose code runs here.
pub(crate) const TARGET: &str = "x86_64";
#[cfg(feature = "gdb")]
pub(crate) const ARCHITECTURE: object::Architecture = object::Architecture::X86_64;
pub(crate) const VENDOR: gimli::Vendor = gimli::Vendor::Default;
/// How far code reaches its data.
pub(crate) const REACH: usize = 1 << 31;
/// How far a call reaches without a stub.
pub(crate) const CALL_REACH: usize = REACH;

pub(crate) const STACK_POINTER: Register = 7;
pub(crate) const RETURN_ADDRESS: Register = 16;
/// The general registers, the return address and the vector registers.
pub(crate) const REGISTERS: usize = 33;
pub(super) const FIRST_VECTOR: Register = 17;
/// How many general registers the trampoline has room for.
pub(super) const GENERAL: usize = 16;
pub(super) const VECTORS: usize = 16;
/// The size of a direct call.
pub(super) const CALL_BYTES: usize = 5;
/// A bit for each register.
pub(crate) type RegisterBits = u64;
/// `rbx`, `rbp` and `r12` to `r15`.
pub(crate) const CALLEE_SAVED: [Register; 6] = [3, 6, 12, 13, 14, 15];
/// Where a pad takes the exception and the selector.
pub(crate) const EXCEPTION: [Register; 2] = [0, 1];
/// Where every frame has its return address, from its CFA.
pub(crate) const RETURN_ADDRESS_OFFSET: i32 = -8;

pub(crate) const ON_ENTRY: OnEntry =
    OnEntry { stack_pointer: STACK_POINTER, return_column: RETURN_ADDRESS, return_address_bytes: 8 };

/// Code that other threads may be running changes by one aligned store of this. A processor fetches it whole, so it
/// runs either the old instruction or the new one.
pub(crate) type PatchWord = std::sync::atomic::AtomicU64;
/// An instruction of one byte that raises `SIGILL`.
pub(crate) const INVALID: [u8; 1] = [0x06];
/// The bytes of a [`PatchWord`].
pub(crate) const PATCH: usize = size_of::<PatchWord>();

/// Whether taking a page away interrupts each processor that runs a thread.
pub(crate) const UNMAPPING_INTERRUPTS: bool = true;

/// Whether an access that faulted at `address` did so because the stack has grown into its guard. Code uses the red
/// zone below the stack pointer, and moves that at most a page past its last access.
pub(crate) fn is_at_stack_top(address: usize, sp: usize) -> bool {
    (sp.saturating_sub(128)..sp.saturating_add(4096)).contains(&address)
}

/// Whether compiled code may keep a value in this general register.
pub(super) fn holds_values(register: Register) -> bool {
    register != STACK_POINTER
}

/// A return address as the address of an instruction.
#[inline]
pub(crate) fn plain_address(address: usize) -> usize {
    address
}

/// Does nothing, since the instruction cache follows stores.
pub(crate) unsafe fn synchronise(_code: std::ops::Range<usize>) {}

/// The routine that starts each thread-local's descriptor. There is none: code calls `__tls_get_addr`.
pub(crate) fn thread_resolver() -> usize {
    0
}
