//! Putting the callee-saved registers where a walk can reach them, and going on with others.

use std::arch::naked_asm;

use super::CALLEE_SAVED;

/// The frame of [`with_saved`].
#[repr(C)]
pub(crate) struct Saved {
    /// In the order of [`CALLEE_SAVED`].
    pub(crate) registers: [usize; CALLEE_SAVED.len()],
    _padding: usize,
    _return_address: usize,
}

/// Calls `enter` with this function's frame, and then loads the registers from there again.
#[unsafe(naked)]
pub(crate) unsafe extern "C-unwind" fn with_saved(
    state: *mut (),
    enter: unsafe extern "C-unwind" fn(*mut (), *mut Saved),
) {
    naked_asm!(
        ".cfi_startproc",
        "sub rsp, 8",
        ".cfi_adjust_cfa_offset 8",
        ".irp saved, r15, r14, r13, r12, rbp, rbx",
        r"push \saved",
        ".cfi_adjust_cfa_offset 8",
        r".cfi_rel_offset \saved, 0",
        ".endr",
        "mov rax, rsi",
        "mov rsi, rsp",
        "call rax",
        ".irp saved, rbx, rbp, r12, r13, r14, r15",
        r"pop \saved",
        ".cfi_adjust_cfa_offset -8",
        r".cfi_restore \saved",
        ".endr",
        "add rsp, 8",
        ".cfi_adjust_cfa_offset -8",
        "ret",
        ".cfi_endproc",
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
    naked_asm!(
        "mov rbx, [rdi]",
        "mov rbp, [rdi + 8]",
        "mov r12, [rdi + 16]",
        "mov r13, [rdi + 24]",
        "mov r14, [rdi + 32]",
        "mov r15, [rdi + 40]",
        "mov rax, r8",
        "mov rsp, rsi",
        "jmp rcx",
    )
}

/// Calls `run` from a frame that a walk knows by its return address.
#[unsafe(naked)]
pub(crate) unsafe extern "C-unwind" fn catching(state: *mut (), run: unsafe extern "C-unwind" fn(*mut ())) {
    naked_asm!(
        ".cfi_startproc",
        "push rax",
        ".cfi_adjust_cfa_offset 8",
        "call rsi",
        "pop rax",
        ".cfi_adjust_cfa_offset -8",
        "ret",
        ".cfi_endproc",
    )
}

/// The return address of the call in [`catching`].
pub(crate) fn catching_pc() -> usize {
    const PUSH_AND_CALL_BYTES: usize = 3;
    catching as *const () as usize + PUSH_AND_CALL_BYTES
}

/// The caller's stack pointer. A local's address would not do, since a sanitizer may keep locals elsewhere.
#[unsafe(naked)]
pub(crate) extern "C" fn stack_pointer() -> usize {
    naked_asm!(".cfi_startproc", "lea rax, [rsp + 8]", "ret", ".cfi_endproc")
}
