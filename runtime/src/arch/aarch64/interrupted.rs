//! The registers of a thread that a signal has interrupted.

use std::ffi::c_void;
use std::mem::offset_of;

use tiedown_codegen::maps::Register;

use super::{CALLEE_SAVED, FIRST_VECTOR, RETURN_ADDRESS};

/// Linux's `sigcontext`, whose first extra record is always that of the vector registers.
#[repr(C)]
struct Context {
    _fault_address: usize,
    general: [usize; 31],
    sp: usize,
    pc: usize,
    _state: usize,
    _padding_and_header: [usize; 3],
    vectors: [[usize; 2]; 32],
}

const _: () =
    assert!(offset_of!(Context, pc) == offset_of!(libc::mcontext_t, pc) && offset_of!(Context, vectors) == 304);

/// A signal handler's context. The thread goes on with what is written here.
pub(crate) struct Interrupted<'a>(&'a mut Context);

impl Interrupted<'_> {
    /// # Safety
    /// `context` is the third argument of a handler that is still running.
    pub(crate) unsafe fn new(context: *mut c_void) -> Self {
        // SAFETY: as the caller promises.
        Interrupted(unsafe { &mut *context.byte_add(offset_of!(libc::ucontext_t, uc_mcontext)).cast() })
    }

    pub(crate) fn pc(&self) -> usize {
        self.0.pc
    }

    pub(crate) fn sp(&self) -> usize {
        self.0.sp
    }

    /// Where each callee-saved register is, and the link register.
    pub(crate) fn homes(&self) -> impl Iterator<Item = (Register, usize)> {
        CALLEE_SAVED.into_iter().chain([RETURN_ADDRESS]).map(|register| {
            let home = match register.checked_sub(FIRST_VECTOR) {
                Some(vector) => &raw const self.0.vectors[usize::from(vector)][0],
                None => &raw const self.0.general[usize::from(register)],
            };
            (register, home.expose_provenance())
        })
    }

    pub(crate) fn jump(&mut self, pc: usize) {
        self.0.pc = pc;
    }

    /// Goes on in `routine`, as if the instruction had called it with its own address.
    ///
    /// # Safety
    /// The thread is in JIT code, which never goes on.
    pub(crate) unsafe fn call(&mut self, routine: usize) {
        /// The function may have no frame, and its own return address in `x30`. So this one's comes in `x17`.
        #[unsafe(naked)]
        unsafe extern "C-unwind" fn keeping_link() {
            std::arch::naked_asm!(
                ".cfi_startproc",
                ".cfi_return_column 17",
                "stp x17, x30, [sp, -16]!",
                ".cfi_def_cfa_offset 16",
                ".cfi_offset 17, -16",
                ".cfi_offset 30, -8",
                "blr x16",
                "udf 0",
                ".cfi_endproc",
            )
        }
        (self.0.general[0], self.0.general[16], self.0.general[17]) = (self.pc(), routine, self.pc() + 1);
        self.jump(keeping_link as *const () as usize);
    }

    /// Turns a call that has returned into a [`WaitingCall`](crate::arch::WaitingCall).
    ///
    /// # Safety
    /// The thread is at the call's return address, and has run nothing since.
    pub(crate) unsafe fn undo_return(&mut self) {
        (self.0.general[17], self.0.general[usize::from(RETURN_ADDRESS)]) = (0, self.pc());
        self.jump(super::trampoline as *const () as usize);
    }

    /// Goes on in `routine`, as if that were the callee of the call with this CFA and return address. `registers` are
    /// the caller's, in the order of [`CALLEE_SAVED`].
    pub(crate) fn replace_callee(
        &mut self,
        (cfa, return_address): (usize, usize),
        registers: [usize; CALLEE_SAVED.len()],
        routine: usize,
        argument: usize,
    ) {
        for (register, value) in
            CALLEE_SAVED.into_iter().zip(registers).chain([(0, argument), (RETURN_ADDRESS, return_address)])
        {
            match register.checked_sub(FIRST_VECTOR) {
                Some(vector) => self.0.vectors[usize::from(vector)][0] = value,
                None => self.0.general[usize::from(register)] = value,
            }
        }
        self.0.sp = cfa;
        self.jump(routine);
    }
}
