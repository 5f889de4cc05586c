//! The routines that save every register: those that hold a call, and the one that finds a thread-local.

use std::arch::naked_asm;
use std::mem::offset_of;

use crate::arch::waiting::{WaitingCall, hold};

/// Loads or stores each register that compiled code keeps values in. The vectors are at `sp`, and the others `general`
/// bytes above it.
macro_rules! each_register {
    ($access:literal) => {
        concat!(
            ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n",
            $access,
            " q\\n, [sp, 16 * \\n]\n",
            ".if \\n < 16 || (\\n > 18 && \\n < 30)\n",
            $access,
            " x\\n, [sp, {general} + 8 * \\n]\n",
            ".endif\n",
            ".endr"
        )
    };
}

pub(super) use each_register;

/// Entered in place of a function, with an address in its stub in `x17`.
#[unsafe(naked)]
pub(crate) unsafe extern "C-unwind" fn trampoline() {
    naked_asm!(
        ".cfi_startproc",
        // `bti c`, since a stub comes here through a register.
        "hint #34",
        "stp x17, x30, [sp, -16]!",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset x30, -8",
        "sub sp, sp, {saved}",
        ".cfi_adjust_cfa_offset {saved}",
        each_register!("str"),
        "mov x0, sp",
        "b {resume}",
        ".cfi_endproc",
        saved = const offset_of!(WaitingCall, in_stub),
        general = const offset_of!(WaitingCall, general),
        resume = sym resume_call,
    )
}

/// The rest of [`trampoline`]. It starts with the call, so that a walk knows the return address.
#[unsafe(naked)]
pub(in crate::arch) unsafe extern "C-unwind" fn resume_call() {
    naked_asm!(
        ".cfi_startproc",
        ".cfi_def_cfa_offset {saved} + 16",
        ".cfi_offset x30, -8",
        ".irp n, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29",
        r".cfi_offset \n, {general} + 8 * \n - {saved} - 16",
        ".endr",
        "bl {hold}",
        "mov x16, x0",
        each_register!("ldr"),
        ".irp n, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29",
        r".cfi_restore \n",
        ".endr",
        "ldr x30, [sp, {saved} + 8]",
        ".cfi_restore x30",
        "add sp, sp, {saved} + 16",
        ".cfi_def_cfa_offset 0",
        // Another thread may have written the code that is about to run.
        "isb",
        "br x16",
        ".cfi_endproc",
        saved = const offset_of!(WaitingCall, in_stub),
        general = const offset_of!(WaitingCall, general),
        hold = sym hold,
    )
}

/// The routine that starts each thread-local's descriptor.
pub(crate) fn thread_resolver() -> usize {
    distance_to_copy as *const () as usize
}

/// Takes a descriptor in `x0`, and gives there how far this thread's copy is from the thread pointer.
#[unsafe(naked)]
unsafe extern "C" fn distance_to_copy() {
    naked_asm!(
        ".cfi_startproc",
        "hint #34",
        "sub sp, sp, {size}",
        ".cfi_def_cfa_offset {size}",
        "str x30, [sp, {size} - 8]",
        ".cfi_offset x30, -8",
        each_register!("str"),
        "bl {address}",
        "mrs x1, tpidr_el0",
        "sub x16, x0, x1",
        each_register!("ldr"),
        "mov x0, x16",
        "ldr x30, [sp, {size} - 8]",
        ".cfi_restore x30",
        "add sp, sp, {size}",
        ".cfi_def_cfa_offset 0",
        "ret",
        ".cfi_endproc",
        size = const offset_of!(WaitingCall, arguments) + 16,
        general = const offset_of!(WaitingCall, general),
        address = sym crate::jit::threads::address,
    )
}
