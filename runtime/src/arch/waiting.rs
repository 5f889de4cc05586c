//! What is the same on every processor about a call that the trampoline holds.

use std::cell::Cell;

use tiedown_codegen::maps::Register;

use super::{CALL_BYTES, FIRST_VECTOR, GENERAL, VECTORS, holds_values, resume_call, stubs};

/// The frame of the [`trampoline`](super::trampoline()).
#[derive(Debug)]
#[repr(C)]
pub(crate) struct WaitingCall {
    vectors: [Cell<[usize; 2]>; VECTORS],
    /// The registers as the caller's stack map knows them.
    pub(super) general: [Cell<usize>; GENERAL],
    /// The same as arguments. One register may be a root in both ways, and must move only once.
    pub(super) arguments: [Cell<usize>; GENERAL],
    /// An address in the stub that was called, or zero if the call has returned.
    pub(super) in_stub: usize,
    _return_address: usize,
}

fn homes(words: &[Cell<usize>]) -> impl Iterator<Item = (Register, usize)> {
    (0..)
        .zip(words.iter().map(|home| home.as_ptr().expose_provenance()))
        .filter(|&(register, _)| holds_values(register))
}

impl WaitingCall {
    /// The return address of a frame that is a `WaitingCall`.
    pub(crate) fn pc() -> usize {
        resume_call as *const () as usize + CALL_BYTES
    }

    /// Where each of the caller's registers is.
    pub(crate) fn registers(&self) -> impl Iterator<Item = (Register, usize)> {
        let vectors = self.vectors.iter().map(|home| home.as_ptr().expose_provenance());
        homes(&self.general).chain((FIRST_VECTOR..).zip(vectors))
    }

    /// Whether the call is over, and waits only to return. It then has no stub and no arguments.
    pub(crate) fn has_returned(&self) -> bool {
        self.in_stub == 0
    }

    /// The owner of the stub that was called.
    pub(crate) fn owner(&self) -> *const () {
        // SAFETY: a stub stays while a call is in it.
        unsafe { *((self.in_stub & !(stubs::BYTES - 1) | stubs::OWNER) as *const *const ()) }
    }

    /// The caller's stack pointer, where its stack arguments begin.
    pub(crate) fn cfa(&self) -> usize {
        (&raw const *self).expose_provenance() + size_of::<Self>()
    }

    /// Where each register is as an argument.
    pub(crate) fn arguments(&self) -> impl Iterator<Item = (Register, usize)> {
        homes(&self.arguments)
    }
}

/// Gives the address at which the call starts again.
pub(super) extern "C-unwind" fn hold(call: &WaitingCall) -> usize {
    if call.has_returned() {
        // SAFETY: only the signal handler makes such a call, and this frame owns nothing.
        unsafe { crate::gc::divert(call) }
    }
    let before = call.general.each_ref().map(Cell::get);
    call.arguments.iter().zip(before).for_each(|(argument, value)| argument.set(value));
    // SAFETY: only stubs lead here.
    unsafe { crate::jit::resolve(call) };
    for ((register, argument), before) in call.general.iter().zip(&call.arguments).zip(before) {
        if argument.get() != before {
            register.set(argument.get());
        }
    }
    call.in_stub & !(stubs::BYTES - 1)
}
