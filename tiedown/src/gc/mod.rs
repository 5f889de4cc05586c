//! What a runtime needs while JIT code waits in a call: its roots, its deopt state, and a way to throw.
//!
//! Any `extern "C-unwind"` function that JIT code calls may [`walk`] its thread's stack. There is no entry or exit
//! stub: JIT frames are stepped with their [stack maps](crate::statepoint::maps), and native frames with their own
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
// The walker reads and writes the stack frames of other functions.
#![allow(unsafe_code)]

mod frame;
mod machine;
mod native;
mod throw;

use std::marker::PhantomData;

pub use frame::{Frame, Root, Value};
use machine::Cursor;
pub use throw::{Throw, catch, or_throw};
use tiedown_mir::{Error, Result};
use tiedown_statepoint::maps::{StackMap, Table};

/// Calls `visit` with the frames that are on this thread's stack.
#[inline]
pub fn walk<R>(visit: impl FnOnce(&Stack<'_>) -> R) -> R {
    machine::with_cursor(|top| visit(&Stack { top, frames: PhantomData }))
}

/// The frames of a thread that is inside [`walk`].
#[derive(Debug)]
pub struct Stack<'a> {
    top: Cursor,
    frames: PhantomData<&'a ()>,
}

// SAFETY: the frames stay as they are until `walk` returns, and only unsafe methods write to them. So a thread may stop
// inside `walk` and lend its stack to a collector's thread.
unsafe impl Sync for Stack<'_> {}

impl Stack<'_> {
    /// The frames of JIT functions, innermost first. Native frames between them are passed through.
    ///
    /// It ends with an error at a frame that it cannot get past: native code with no unwind information, or a signal
    /// handler. There may be roots beyond that.
    pub fn frames(&self) -> Frames<'_> {
        Frames { cursor: self.top, rules: native::Rules::default(), site: None, jit_only: false, stack: PhantomData }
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
        while let Some(site) = frames.advance()? {
            for root in frame::roots(&frames.cursor, &site)? {
                // SAFETY: the caller's promise.
                unsafe { root.set(forward(root.get())) };
            }
        }
        Ok(())
    }
}

/// A call in a JIT function.
#[derive(Clone, Debug)]
struct Site<'a> {
    return_address: usize,
    start: usize,
    table: Table<'a>,
    map: Option<StackMap<'a>>,
}

/// See [`Stack::frames`].
#[derive(Debug)]
pub struct Frames<'a> {
    cursor: Cursor,
    rules: native::Rules,
    /// The call that the cursor is at, if it is in a JIT frame that has been yielded.
    site: Option<Site<'a>>,
    /// Ends at the first native frame beyond a JIT frame.
    jit_only: bool,
    stack: PhantomData<&'a Stack<'a>>,
}

impl<'a> Frames<'a> {
    /// Moves the cursor to the next JIT frame.
    #[inline]
    fn advance(&mut self) -> Result<Option<Site<'a>>> {
        let previous = self.site.take();
        let stop_at_native = self.jit_only && previous.is_some();
        if let Some(site) = previous {
            self.cursor.leave(&site.table.frame);
            // Recursion is what makes stacks deep.
            if site.return_address == self.cursor.pc() {
                return Ok(Some(self.site.insert(site).clone()));
            }
        }
        while self.cursor.pc() != 0 {
            let return_address = self.cursor.pc();
            // SAFETY: the function has a frame on a stack that `walk` is holding still, so it stays loaded.
            // The byte before a return address is in the call, even if that is its function's last instruction.
            let step = match unsafe { crate::jit::stack_maps_at(return_address - 1) } {
                Some((start, maps)) => match maps.table() {
                    Some(table) => {
                        let map = table.find((return_address - start) as u32);
                        return Ok(Some(self.site.insert(Site { return_address, start, table, map }).clone()));
                    }
                    None => Err(Error::new(format!("the JIT code at {return_address:#x} has no record of its frame"))),
                },
                None if stop_at_native => break,
                None => self.rules.leave(&mut self.cursor),
            };
            step.inspect_err(|_| self.cursor.finish())?;
        }
        self.cursor.finish();
        Ok(None)
    }
}

impl<'a> Iterator for Frames<'a> {
    type Item = Result<Frame<'a>>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        self.advance().map(|site| Some(Frame::new(self.cursor, site?))).transpose()
    }
}
