//! Holding a call, in any convention, while its callee is defined or once it has returned to invalidated code.

use std::arch::naked_asm;
use std::mem::offset_of;

use crate::arch::waiting::{WaitingCall, hold};

/// Assembles `$line` for each general register, as `\name` with its number in `slot`.
macro_rules! each_register {
    ($line:literal) => {
        concat!(
            ".set slot, 0\n",
            ".irp name, rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, r8, r9, r10, r11, r12, r13, r14, r15\n",
            ".if slot != 7\n",
            $line,
            "\n.endif\n",
            ".set slot, slot + 1\n",
            ".endr"
        )
    };
}

pub(super) use each_register;

/// Entered in place of a function, with an address in its stub pushed. Saves every register.
#[unsafe(naked)]
pub(crate) unsafe extern "C-unwind" fn trampoline() {
    naked_asm!(
        ".cfi_startproc",
        ".cfi_def_cfa_offset 16",
        "sub rsp, {saved}",
        ".cfi_adjust_cfa_offset {saved}",
        each_register!(r"mov [rsp + {general} + 8 * slot], \name"),
        "mov qword ptr [rsp + {general} + 8 * 7], 0",
        ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15",
        r"movups [rsp + 16 * \n], xmm\n",
        ".endr",
        "mov rdi, rsp",
        "jmp {resume}",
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
        ".irp number, 3, 6, 12, 13, 14, 15",
        r".cfi_rel_offset \number, {general} + 8 * \number",
        ".endr",
        "call {hold}",
        "mov [rsp + {saved}], rax",
        ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15",
        r"movups xmm\n, [rsp + 16 * \n]",
        ".endr",
        each_register!(r"mov \name, [rsp + {general} + 8 * slot]"),
        ".irp number, 3, 6, 12, 13, 14, 15",
        r".cfi_restore \number",
        ".endr",
        "add rsp, {saved} + 8",
        ".cfi_def_cfa_offset 8",
        // The word is in the red zone, which signal handlers leave alone.
        "jmp [rsp - 8]",
        ".cfi_endproc",
        saved = const offset_of!(WaitingCall, in_stub),
        general = const offset_of!(WaitingCall, general),
        hold = sym hold,
    )
}
