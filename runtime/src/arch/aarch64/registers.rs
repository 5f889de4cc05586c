//! Putting the callee-saved registers where a walk can reach them, and going on with others.

use std::arch::naked_asm;

use super::CALLEE_SAVED;

/// The frame of [`with_saved`].
#[repr(C)]
pub(crate) struct Saved {
    /// In the order of [`CALLEE_SAVED`].
    pub(crate) registers: [usize; CALLEE_SAVED.len()],
    _return_address: usize,
}

/// Assembles `$line` for each of [`CALLEE_SAVED`], as `\name` with its offset in `at`.
macro_rules! each_saved {
    ($($line:literal),*) => {
        concat!(
            ".set at, 0\n",
            ".irp name, x19, x20, x21, x22, x23, x24, x25, x26, x27, x28, x29, d8, d9, d10, d11, d12, d13, d14, d15\n",
            $($line, "\n",)*
            ".set at, at + 8\n",
            ".endr"
        )
    };
}

/// Calls `enter` with this function's frame, and then loads the registers from there again.
#[unsafe(naked)]
pub(crate) unsafe extern "C-unwind" fn with_saved(
    state: *mut (),
    enter: unsafe extern "C-unwind" fn(*mut (), *mut Saved),
) {
    naked_asm!(
        ".cfi_startproc",
        "sub sp, sp, {size}",
        ".cfi_def_cfa_offset {size}",
        each_saved!(r"str \name, [sp, at]", r".cfi_offset \name, at - {size}"),
        "str x30, [sp, {size} - 8]",
        ".cfi_offset x30, -8",
        "mov x2, x1",
        "mov x1, sp",
        "blr x2",
        each_saved!(r"ldr \name, [sp, at]", r".cfi_restore \name"),
        "ldr x30, [sp, {size} - 8]",
        ".cfi_restore x30",
        "add sp, sp, {size}",
        ".cfi_def_cfa_offset 0",
        "ret",
        ".cfi_endproc",
        size = const size_of::<Saved>(),
    )
}

/// Goes to `pad` with these registers, in the order of [`CALLEE_SAVED`].
#[unsafe(naked)]
pub(crate) unsafe extern "C" fn jump(
    registers: &[usize; CALLEE_SAVED.len()],
    sp: usize,
    selector: i32,
    pad: usize,
    exception: usize,
) -> ! {
    naked_asm!(each_saved!(r"ldr \name, [x0, at]"), "mov sp, x1", "mov x0, x4", "mov w1, w2", "br x3")
}

/// Calls `run` from a frame that a walk knows by its return address.
#[unsafe(naked)]
pub(crate) unsafe extern "C-unwind" fn catching(state: *mut (), run: unsafe extern "C-unwind" fn(*mut ())) {
    naked_asm!(
        ".cfi_startproc",
        "stp x29, x30, [sp, -16]!",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset x29, -16",
        ".cfi_offset x30, -8",
        "blr x1",
        "ldp x29, x30, [sp], 16",
        ".cfi_def_cfa_offset 0",
        ".cfi_restore x29",
        ".cfi_restore x30",
        "ret",
        ".cfi_endproc",
    )
}

/// The return address of the call in [`catching`].
pub(crate) fn catching_pc() -> usize {
    const STORE_AND_CALL_BYTES: usize = 8;
    catching as *const () as usize + STORE_AND_CALL_BYTES
}

/// The caller's stack pointer. A local's address would not do, since a sanitizer may keep locals elsewhere.
#[unsafe(naked)]
pub(crate) extern "C" fn stack_pointer() -> usize {
    naked_asm!(".cfi_startproc", "mov x0, sp", "ret", ".cfi_endproc")
}
