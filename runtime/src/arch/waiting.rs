//! What is the same on every processor about a call that the trampoline holds.

use std::cell::Cell;

use tiedown_codegen::maps::Register;

use super::{WaitingCall, homes, stubs};

impl WaitingCall {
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
