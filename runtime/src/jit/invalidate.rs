//! Invalidating a function whose assumptions no longer hold.
//!
//! One byte at its entry, and one after each call that can be invalidated, becomes an instruction that traps. No branch
//! leads to those bytes, and one store changes each. So no stack is touched, and no thread need stop.

use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use tiedown_mir::{Error, Result};

use super::table::Meaning;
use super::{Body, Function, Jit};
use crate::arch::{self, Interrupted};
use crate::gc::InvalidationHandler;
use crate::os::process::serialise_threads;

/// A function's calls that can be invalidated.
#[derive(Default)]
pub(super) struct Invalidation {
    /// The offsets that they return to, in order.
    points: Box<[u32]>,
    /// The bytes of stack arguments that the function pops.
    popped: u32,
    /// Set before the first byte is patched.
    handler: OnceLock<InvalidationHandler>,
    /// Every thread sees every patch.
    is_complete: AtomicBool,
}

impl Invalidation {
    pub(super) fn new(points: &[u32], popped: u32) -> Invalidation {
        Invalidation { points: points.into(), popped, ..Invalidation::default() }
    }
}

impl Jit {
    /// Stops all use of `function`'s code past its [invalidatable](tiedown_mir::builder::Call::invalidatable) calls.
    ///
    /// Each of its frames, on any thread or coroutine, goes to `handler` when such a call returns or throws. Walks work
    /// as before until then. A frame that is running, or is in another call, goes on to its next such call: stop the
    /// threads first where that matters. Invalidating a function again changes nothing.
    ///
    /// If it is its symbol's definition it is [freed](Self::free), even if it was final. A new call of a module's
    /// function ends the process.
    ///
    /// # Safety
    /// What `handler` returns are valid results of the function.
    pub unsafe fn invalidate(&self, function: &Function, handler: InvalidationHandler) -> Result<()> {
        let (table, body) = (&mut *self.table(), &*function.0);
        self.check_own(table, function)?;
        let invalidation = body.rare.as_ref().map(|rare| &rare.invalidation).filter(|it| !it.points.is_empty());
        let declared = match table.get_mut(body.symbol).map(|record| &mut record.meaning) {
            Ok(Meaning::Function(declared)) => Some(declared).filter(|it| it.current.as_ref() == Some(function)),
            _ => None,
        };
        match invalidation {
            Some(_) => crate::traps::install()?,
            None if body.callee.is_none() || declared.as_ref().is_some_and(|declared| declared.is_final) => {
                let why = "it is called directly, and has no call that can be";
                return Err(Error::misuse(format!("@{} cannot be invalidated: {why}", function.name())));
            }
            None => {}
        }
        if let Some(declared) = declared {
            self.set_definition(declared, None, Vec::new())?;
            declared.is_final = false;
        }
        let Some(invalidation) = invalidation.filter(|it| !it.is_complete.load(Ordering::Relaxed)) else {
            return Ok(());
        };
        invalidation.handler.get_or_init(|| handler);
        for &offset in [0].iter().chain(&invalidation.points) {
            // SAFETY: the table's lock is held, and the signal handler knows what to do there.
            unsafe { body.slot.patch(offset, &arch::INVALID) }?;
        }
        serialise_threads().map_err(|error| Error::system(format!("cannot reach the other threads: {error}")))?;
        invalidation.is_complete.store(true, Ordering::Release);
        Ok(())
    }

    pub(super) fn check_own(&self, table: &super::Table, function: &Function) -> Result<()> {
        let is_own = Arc::ptr_eq(&function.0.slot.heap, &table.heap);
        if is_own { Ok(()) } else { Err(Error::misuse(format!("@{} is another JIT's", function.name()))) }
    }
}

impl Body {
    fn invalidated(&self) -> Option<&Invalidation> {
        self.rare.as_ref().map(|rare| &rare.invalidation).filter(|invalidation| invalidation.handler.get().is_some())
    }

    /// Whether invalidating has patched the byte at `offset`, or is about to.
    pub(super) fn traps_for_invalidation(&self, offset: u32) -> bool {
        self.invalidated().is_some_and(|it| offset == 0 || it.points.binary_search(&offset).is_ok())
    }

    /// Whether a call that returns to `address` now goes to the runtime's handler.
    #[inline]
    pub(crate) fn diverts_at(&self, address: usize) -> bool {
        self.invalidated().is_some_and(|it| it.is_complete.load(Ordering::Acquire))
            && self.traps_for_invalidation((address - self.start()) as u32)
    }

    /// Sends on a thread that has trapped at a patched byte, and tells whether it has.
    pub(crate) fn divert(&self, thread: &mut Interrupted<'_>) -> bool {
        extern "C" fn refuse() -> ! {
            _ = writeln!(std::io::stderr(), "a function of a module was called after it was invalidated");
            std::process::abort()
        }
        match (thread.pc() - self.start()) as u32 {
            offset if !self.traps_for_invalidation(offset) => return false,
            0 => thread.jump(self.callee.as_ref().map_or(refuse as *const () as usize, |stub| stub.address())),
            // SAFETY: only a return leads there.
            _ => unsafe { thread.undo_return() },
        }
        true
    }
}

impl Function {
    pub(crate) fn invalidation_handler(&self) -> Option<InvalidationHandler> {
        self.0.invalidated()?.handler.get().copied()
    }

    pub(crate) fn popped_bytes(&self) -> usize {
        self.0.rare.as_ref().map_or(0, |rare| rare.invalidation.popped as usize)
    }
}
