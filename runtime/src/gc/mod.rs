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

mod frame;
mod machine;
mod native;
mod throw;

use std::marker::PhantomData;

pub use frame::{Frame, Root, Value};
use machine::Cursor;
pub use throw::{Throw, catch, or_throw};
use tiedown_mir::Result;
use tiedown_statepoint::maps::{StackMap, Table};

/// How many calls a walk remembers. Each takes about 300 bytes of the walking thread's stack.
const REMEMBERED_SITES: usize = 8;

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
        let (rules, sites) = (native::Rules::default(), [const { None }; REMEMBERED_SITES]);
        Frames {
            cursor: self.top,
            rules,
            sites,
            addresses: [0; REMEMBERED_SITES],
            oldest: 0,
            current: None,
            jit_only: false,
        }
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
            for root in frame::roots(cursor, site)? {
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
    /// The latest calls, and their return addresses. Recursion is what makes stacks deep.
    sites: [Option<Site<'a>>; REMEMBERED_SITES],
    addresses: [usize; REMEMBERED_SITES],
    oldest: usize,
    /// The entry of `sites` that the cursor is at, once its frame has been yielded.
    current: Option<usize>,
    /// Ends at the first native frame beyond a JIT frame.
    jit_only: bool,
}

impl<'a> Frames<'a> {
    /// Moves the cursor to the next JIT frame.
    #[inline]
    fn advance(&mut self) -> Result<Option<(&Cursor, &Site<'a>)>> {
        let previous = self.current.take().and_then(|entry| self.sites[entry].as_ref());
        let stop_at_native = self.jit_only && previous.is_some();
        if let Some(site) = previous {
            self.cursor.leave(&site.table.frame);
        }
        while self.cursor.pc() != 0 {
            let known = self.addresses.iter().position(|&address| address == self.cursor.pc());
            if let Some(entry) = known.or_else(|| self.look_up()) {
                self.current = Some(entry);
                return Ok(self.sites[entry].as_ref().map(|site| (&self.cursor, site)));
            }
            if stop_at_native {
                break;
            }
            self.rules.leave(&mut self.cursor).inspect_err(|_| self.cursor.finish())?;
        }
        self.cursor.finish();
        Ok(None)
    }

    /// Puts the cursor's call in the oldest entry of `sites`, if it is in a function that has a table. A stub that the
    /// JIT wrote has none, and is passed as native code is.
    fn look_up(&mut self) -> Option<usize> {
        let return_address = self.cursor.pc();
        // SAFETY: the function has a frame on a stack that `walk` is holding still, so it stays loaded.
        // The byte before a return address is in the call, even if that is its function's last instruction.
        let (start, maps, _) = unsafe { crate::jit::stack_maps_at(return_address - 1) }?;
        let (table, entry) = (maps.table()?, self.oldest);
        let map = table.find((return_address - start) as u32);
        self.sites[entry] = Some(Site { return_address, start, table, map });
        self.addresses[entry] = return_address;
        self.oldest = (entry + 1) % REMEMBERED_SITES;
        Some(entry)
    }
}

impl<'a> Iterator for Frames<'a> {
    type Item = Result<Frame<'a>>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        self.advance().map(|found| found.map(|(cursor, site)| Frame::new(*cursor, site.clone()))).transpose()
    }
}
