//! The registers of x86-64 as a walk sees them, and the two routines that must be written in assembly.

use std::arch::naked_asm;
use std::ptr;

use tiedown_statepoint::maps::{Address, FrameLayout, Place, Register};

/// DWARF's numbers for `rbx`, `rbp` and `r12` to `r15`, in the order of [`Saved`].
pub(super) const CALLEE_SAVED: [Register; 6] = [3, 6, 12, 13, 14, 15];
pub(super) const RETURN_ADDRESS: Register = 16;
const STACK_POINTER: Register = 7;
/// The general registers, the return address and the vector registers.
const REGISTERS: usize = 33;
const WORD: usize = size_of::<usize>();

/// The callee-saved registers in memory.
type Saved = [usize; CALLEE_SAVED.len()];

/// A frame that is waiting in a call.
///
/// Every cursor comes from [`with_cursor`] and is moved only by a frame's own description. So its addresses are those
/// of live frames, which is what makes the reads here safe.
#[derive(Clone, Copy, Debug)]
pub(super) struct Cursor {
    /// The call's return address, or zero beyond the outermost frame.
    pc: usize,
    sp: usize,
    /// The address that holds each register's value for this frame, or zero if no callee saved it.
    homes: [usize; REGISTERS],
    /// The registers that this frame's direct callee saved.
    fresh: u64,
}

/// The word at an address that a [`Cursor`] gave.
#[inline]
pub(super) fn read(address: usize) -> usize {
    // SAFETY: see `Cursor`. It is volatile because the compiler does not know that these frames are shared.
    unsafe { ptr::with_exposed_provenance::<usize>(address).read_volatile() }
}

/// # Safety
/// A [`Cursor`] gave `address`, and its frame can go on with `value` there.
#[inline]
pub(super) unsafe fn write(address: usize, value: usize) {
    // SAFETY: the caller's promise.
    unsafe { ptr::with_exposed_provenance_mut::<usize>(address).write_volatile(value) }
}

impl Cursor {
    #[inline]
    pub(super) fn pc(&self) -> usize {
        self.pc
    }

    pub(super) fn finish(&mut self) {
        self.pc = 0;
    }

    /// A register's value plus an offset. The register is the stack pointer or is callee-saved.
    #[inline]
    pub(super) fn address(&self, Address { register, offset }: Address) -> usize {
        let base = if register == STACK_POINTER { self.sp } else { read(self.home(Place::Register(register))) };
        base.wrapping_add_signed(offset as isize)
    }

    /// Whether [`address`](Self::address) knows this register in every frame.
    pub(super) fn always_knows(register: Register) -> bool {
        register == STACK_POINTER || CALLEE_SAVED.contains(&register)
    }

    /// The address that holds what the frame keeps in `place`. A register must be one that its call preserves.
    #[inline]
    pub(super) fn home(&self, place: Place) -> usize {
        match place {
            Place::Memory(address) => self.address(address),
            Place::Register(register) => {
                let home = self.homes[usize::from(register)];
                assert!(home != 0, "no callee saved DWARF register {register}: one was called in the wrong convention");
                home
            }
        }
    }

    /// Whether the direct callee saved this register.
    pub(super) fn is_fresh(&self, register: Register) -> bool {
        self.fresh >> register & 1 != 0
    }

    /// Moves to the caller, given this frame's CFA and the addresses where it saved registers.
    #[inline]
    pub(super) fn step(&mut self, cfa: usize, saved: impl Iterator<Item = (Register, usize)>) {
        self.fresh = 0;
        for (register, home) in saved {
            self.homes[usize::from(register)] = home;
            self.fresh |= 1 << register;
        }
        (self.sp, self.pc) = (cfa, read(cfa - WORD));
    }

    /// Moves from a JIT frame to its caller.
    #[inline]
    pub(super) fn leave(&mut self, frame: &FrameLayout<'_>) {
        let cfa = self.address(frame.cfa);
        self.step(cfa, frame.saved().map(|(register, offset)| (register, cfa.wrapping_add_signed(offset as isize))));
    }

    /// Abandons the frames inside this one, and goes on at its landing pad.
    ///
    /// # Safety
    /// `pad` is the pad of this frame's call, and the abandoned frames have nothing to drop.
    pub(super) unsafe fn land(&self, pad: usize, exception: usize, selector: i32) -> ! {
        let saved = CALLEE_SAVED.map(|register| read(self.home(Place::Register(register))));
        // SAFETY: the caller's promise.
        unsafe { jump(&saved, self.sp, selector, pad, exception) }
    }
}

/// Calls `visit` with a cursor at this function's own frame. Whatever it writes to a register's home takes effect.
#[inline]
pub(super) fn with_cursor<R, F: FnOnce(Cursor) -> R>(visit: F) -> R {
    unsafe extern "C-unwind" fn enter<R, F: FnOnce(Cursor) -> R>(state: *mut (), saved: usize) {
        // SAFETY: `with_cursor` passes a pointer to its own state, of this type.
        let (visit, result) = unsafe { &mut *state.cast::<(Option<F>, Option<R>)>() };
        let mut cursor = Cursor { pc: 0, sp: 0, homes: [0; REGISTERS], fresh: 0 };
        let homes = CALLEE_SAVED.into_iter().zip((saved..).step_by(WORD));
        cursor.step(saved + size_of::<Saved>() + 2 * WORD, homes);
        *result = visit.take().map(|visit| visit(cursor));
    }
    let mut state = (Some(visit), None::<R>);
    // SAFETY: `enter` gets the state that it expects.
    unsafe { with_saved((&raw mut state).cast(), enter::<R, F>) };
    state.1.expect("`with_saved` calls `enter`")
}

/// Calls `enter` with the address of a [`Saved`], which one word of padding and the return address follow.
/// Then it loads the registers from there again.
#[unsafe(naked)]
unsafe extern "C-unwind" fn with_saved(state: *mut (), enter: unsafe extern "C-unwind" fn(*mut (), usize)) {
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

/// A pad takes the exception in `rax` and the selector in `rdx`.
#[unsafe(naked)]
unsafe extern "C" fn jump(saved: &Saved, sp: usize, selector: i32, pad: usize, exception: usize) -> ! {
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
