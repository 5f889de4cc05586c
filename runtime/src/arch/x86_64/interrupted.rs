//! The registers of a thread that a signal has interrupted.

use std::ffi::{c_int, c_void};

use libc::{REG_RAX, REG_RBP, REG_RBX, REG_RCX, REG_RDI, REG_RDX, REG_RIP, REG_RSI, REG_RSP};
use tiedown_codegen::maps::Register;

use super::CALLEE_SAVED;

/// A signal handler's context. The thread goes on with what is written here.
pub(crate) struct Interrupted<'a>(&'a mut [i64]);

fn index(register: Register) -> usize {
    const LOW: [c_int; 8] = [REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI, REG_RBP, REG_RSP];
    LOW.get(usize::from(register)).map_or_else(|| libc::REG_R8 + c_int::from(register) - 8, |&low| low) as usize
}

impl Interrupted<'_> {
    /// # Safety
    /// `context` is the third argument of a handler that is still running.
    pub(crate) unsafe fn new(context: *mut c_void) -> Self {
        // SAFETY: as the caller promises.
        Interrupted(unsafe { &mut (*context.cast::<libc::ucontext_t>()).uc_mcontext.gregs })
    }

    pub(crate) fn pc(&self) -> usize {
        self.0[REG_RIP as usize] as usize
    }

    pub(crate) fn sp(&self) -> usize {
        self.0[REG_RSP as usize] as usize
    }

    /// Where each callee-saved register is.
    pub(crate) fn homes(&self) -> impl Iterator<Item = (Register, usize)> {
        CALLEE_SAVED.into_iter().map(|register| (register, (&raw const self.0[index(register)]).expose_provenance()))
    }

    pub(crate) fn jump(&mut self, pc: usize) {
        self.0[REG_RIP as usize] = pc as i64;
    }

    /// Goes on in `routine`, as if the instruction had called it with its own address.
    ///
    /// # Safety
    /// The thread is in JIT code, which never goes on.
    pub(crate) unsafe fn call(&mut self, routine: usize) {
        /// Takes the return address in `rsi`, and aligns the stack.
        #[unsafe(naked)]
        unsafe extern "C-unwind" fn aligning() {
            std::arch::naked_asm!(
                ".cfi_startproc",
                ".cfi_def_cfa_offset 0",
                ".cfi_register rip, rsi",
                "push rsi",
                "push rbp",
                ".cfi_def_cfa_offset 16",
                ".cfi_offset rip, -8",
                ".cfi_offset rbp, -16",
                "mov rbp, rsp",
                ".cfi_def_cfa_register rbp",
                "and rsp, -16",
                "call rax",
                "ud2",
                ".cfi_endproc",
            )
        }
        for (register, value) in [(REG_RDI, self.pc()), (REG_RSI, self.pc() + 1), (REG_RAX, routine)] {
            self.0[register as usize] = value as i64;
        }
        self.jump(aligning as *const () as usize);
    }

    /// Turns a call that has returned into a [`WaitingCall`](crate::arch::WaitingCall).
    ///
    /// # Safety
    /// The thread is at the call's return address, and has run nothing since.
    pub(crate) unsafe fn undo_return(&mut self) {
        self.0[REG_RSP as usize] -= 16;
        // SAFETY: the return address was in these aligned bytes, so they are mapped.
        unsafe { std::ptr::with_exposed_provenance_mut::<[usize; 2]>(self.sp()).write_volatile([0, self.pc()]) };
        self.jump(super::trampoline as *const () as usize);
    }

    /// Goes on in `routine`, as if that were the callee of the call with this CFA and return address. `registers` are
    /// the caller's, in the order of [`CALLEE_SAVED`].
    pub(crate) fn replace_callee(
        &mut self,
        (cfa, _return_address): (usize, usize),
        registers: [usize; CALLEE_SAVED.len()],
        routine: usize,
        argument: usize,
    ) {
        CALLEE_SAVED.into_iter().zip(registers).for_each(|(register, value)| self.0[index(register)] = value as i64);
        (self.0[REG_RSP as usize], self.0[REG_RDI as usize]) = (cfa as i64 - 8, argument as i64);
        self.jump(routine);
    }
}
