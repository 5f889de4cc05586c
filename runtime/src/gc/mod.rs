//! What a runtime needs while JIT code waits in a call: its roots, its deopt state, and a way to throw.
//!
//! Any `extern "C-unwind"` function that JIT code calls may [`walk`] its thread's stack. There is no entry or exit
//! stub: JIT frames are stepped with their stack maps, and native frames with their own
//! unwind information, so references in callee-saved registers are found wherever a callee has put them.
//!
//! ```
//! use tiedown::gc;
//! # fn forward(object: usize) -> usize { object }
//!
//! extern "C-unwind" fn collect() {
//!     // SAFETY: `forward` gives the address that the object has from now on.
//!     gc::walk(|stack| unsafe { stack.relocate(forward) }).expect("every frame has unwind information");
//! }
//! # collect();
//! ```

mod anchor;
mod compression;
mod cursor;
mod frame;
mod frames;
mod invalidated;
mod native;
mod throw;

use std::marker::PhantomData;

use anchor::Exits;
pub use anchor::{Anchor, sample};
pub use compression::Compression;
use cursor::Cursor;
pub(crate) use cursor::Registers;
pub use frame::{Frame, Root, Value};
pub use frames::Frames;
use frames::Until;
pub use invalidated::{Invalidated, InvalidationHandler, Results};
pub(crate) use invalidated::{arrive_by_throwing, divert};
pub use throw::{Throw, catch, or_throw, return_or_throw};
use tiedown_codegen::maps::Register;
use tiedown_mir::Result;

use crate::Function;
use crate::arch::{CALLEE_SAVED, Interrupted};

/// Calls `visit` with the frames that are on this thread's stack.
#[inline]
pub fn walk<R>(visit: impl FnOnce(&Stack<'_>) -> R) -> R {
    cursor::with_cursor(|top| visit(&Stack::at(top)))
}

/// The frames of a thread that is inside [`walk`], or those of an [`Anchor`].
///
/// They stay as they are until `walk` returns, and only unsafe methods write to them. So a thread may stop inside `walk`
/// and lend its stack to a collector's thread.
#[derive(Debug)]
pub struct Stack<'a> {
    top: Cursor,
    exits: Option<Exits>,
    frames: PhantomData<&'a ()>,
}

impl<'a> Stack<'a> {
    #[inline]
    fn at(top: Cursor) -> Self {
        Stack { top, exits: None, frames: PhantomData }
    }

    fn along(top: Cursor, exits: Exits) -> Self {
        Stack { top, exits: Some(exits), frames: PhantomData }
    }

    /// That of a thread which a signal has interrupted in JIT code.
    pub(crate) fn interrupted(thread: &'a Interrupted<'_>) -> Self {
        Stack::at(Cursor::interrupted(thread))
    }

    /// The stack pointer, return address and callee-saved registers of the native caller of the innermost JIT frames.
    pub(crate) fn native_caller(&self) -> Option<((usize, usize), [usize; CALLEE_SAVED.len()])> {
        let mut frames = Frames::new(self, Until::Native { passed_below: usize::MAX });
        while frames.advance().ok()?.is_some() {}
        frames.reached().zip(frames.reached_at).map(|(cursor, pc)| ((cursor.sp(), pc), cursor.callee_saved()))
    }

    /// Calls `found` with an address in each JIT frame up to the innermost `traps::catch`. Gives whether there is one.
    pub(crate) fn within_catch(&self, mut found: impl FnMut(usize)) -> bool {
        let mut frames = Frames::new(self, Until::Catch);
        while let Ok(Some((_, site))) = frames.advance() {
            found(site.return_address - 1);
        }
        frames.reached().is_some()
    }

    /// The frames of JIT functions, innermost first. Native frames between them are passed through.
    ///
    /// Within the callback of a [lazy](crate::Jit::declare_lazy) function more follow: one for the arguments of each call
    /// that waits for it, if they may be references, and the frames of every thread that waits.
    ///
    /// It ends with an error at a frame that it cannot get past: native code with no unwind information, a signal
    /// handler, or code from another copy of this crate. There may be roots beyond that.
    pub fn frames(&self) -> Frames<'_> {
        Frames::new(self, Until::End)
    }

    /// Calls `forward` with each reference to an object, and stores the answer in its place. Derived pointers move
    /// with their bases. An object comes once for each place that holds it, always with its old address.
    ///
    /// After an error some roots have not been seen, so no object may be freed.
    ///
    /// # Safety
    /// As for [`Root::set`].
    pub unsafe fn relocate(&self, mut forward: impl FnMut(usize) -> usize) -> Result<()> {
        let mut frames = self.frames();
        while let Some((cursor, site)) = frames.advance()? {
            for root in frame::Roots::new(cursor, site)? {
                // SAFETY: the caller's promise.
                unsafe { root.set(forward(root.get())) };
            }
        }
        Ok(())
    }
}

/// The function through which native code entered the innermost JIT frames. A call that waits counts as one, and then
/// there may be no function.
pub(crate) fn innermost_entry() -> Option<Function> {
    let outermost = walk(|stack| {
        Frames::new(stack, Until::Native { passed_below: usize::MAX }).last()?.ok().map(|frame| frame.function())
    });
    Function::at(outermost?)
}

/// Calls `found` with each register that the JIT frame with this stack pointer pins, and its latest value.
pub(crate) fn pinned_values(sp: usize, mut found: impl FnMut(Register, usize)) {
    walk(|stack| {
        let mut frames = stack.frames();
        while let Ok(Some((cursor, site))) = frames.advance() {
            if cursor.sp() == sp {
                let pinned = CALLEE_SAVED.into_iter().filter(|&register| site.pins(register));
                return pinned.for_each(|register| found(register, cursor.value(register)));
            }
        }
    })
}

#[cfg(test)]
mod tests {
    use tiedown::mir::{Signature, Type, builder::Builder};
    use tiedown::{Context, Jit, OptLevel, Pipeline};

    /// A crate's own tests are a second copy of it, beside the one that `tiedown` links.
    #[test]
    fn a_walk_fails_at_frames_from_another_copy_of_the_crate() {
        extern "C-unwind" fn walk() {
            // SAFETY: nothing moves.
            let walked = super::walk(|stack| unsafe { stack.relocate(|object| object) });
            assert!(walked.unwrap_err().to_string().contains("another copy of Tiedown"));
            assert_eq!(tiedown::gc::walk(|stack| stack.frames().map(Result::unwrap).count()), 1);
        }
        let (jit, mut b) = (Jit::new().unwrap(), Builder::new(Type::I64));
        let (f, walk) = (jit.declare_anonymous().unwrap(), jit.declare_host("walk", walk as _).unwrap());
        b.start("f", f, &Signature::default());
        b.call(walk, &Signature::default(), &[]);
        b.ret(&[]);
        jit.define(&mut Context::new(&Pipeline::host(OptLevel::O0)), b.finish().unwrap()).unwrap();
        // SAFETY: that is its type.
        unsafe { jit.enter().get::<extern "C-unwind" fn()>(f).unwrap()() };
    }
}
