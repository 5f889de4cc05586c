//! Stacks that are walked from outside: those of suspended coroutines, of blocked threads and of interrupted ones.
//!
//! Each entry to JIT code and each exit from it links a record into a list, and a walk goes from one run of JIT frames
//! to the next along that. So it reads no unwind information of native code, and takes no lock.

use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, Ordering};

use tiedown_mir::{Error, Result};

use super::cursor::{self, Cursor};
use super::frames::Stop;
use super::native::Rules;
use super::{Frames, Stack, Until};
use crate::arch::{Interrupted, WaitingCall, stack_pointer};
use crate::jit::Body;

/// The entry and exit frames of one stack: a thread's or a coroutine's.
#[derive(Debug, Default)]
pub struct Anchor {
    innermost: AtomicPtr<Link>,
    /// The stack pointer of the innermost entry, which is above the frames within it.
    entry: AtomicUsize,
    /// Whether the innermost link is an entry.
    is_entered: AtomicBool,
}

#[derive(Debug)]
struct Link {
    outer: *const Link,
    kind: Kind,
}

#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "links are made on the stack")]
enum Kind {
    Entry,
    /// At the JIT frame that made the call, if there is one.
    Exit(Result<Option<Cursor>>),
}

/// Puts an anchor back as it was.
struct Restore<'a> {
    anchor: &'a Anchor,
    innermost: *mut Link,
    entry: usize,
    is_entered: bool,
}

impl Drop for Restore<'_> {
    fn drop(&mut self) {
        self.anchor.innermost.store(self.innermost, Ordering::Release);
        self.anchor.entry.store(self.entry, Ordering::Relaxed);
        self.anchor.is_entered.store(self.is_entered, Ordering::Relaxed);
    }
}

impl Anchor {
    /// For a stack that has no JIT frame yet.
    pub const fn new() -> Anchor {
        Anchor {
            innermost: AtomicPtr::new(ptr::null_mut()),
            entry: AtomicUsize::new(0),
            is_entered: AtomicBool::new(false),
        }
    }

    /// Runs `body`, which calls JIT code, in an entry frame.
    pub fn enter<R>(&self, body: impl FnOnce() -> R) -> R {
        if self.is_entered.load(Ordering::Relaxed) {
            return self.exit(|| self.linked(Kind::Entry, body));
        }
        self.linked(Kind::Entry, body)
    }

    /// Runs `body` in an exit frame, for a function that JIT code has called. `body` may block, switch to another stack,
    /// or run code that has no unwind information. Only that of the frames back to JIT code is read, now.
    pub fn exit<R>(&self, body: impl FnOnce() -> R) -> R {
        let entry = self.entry.load(Ordering::Relaxed);
        cursor::with_cursor(|top| self.linked(Kind::Exit(innermost_jit_frame(top, entry)), body))
    }

    /// It is never inlined, so that its frame is below the frames of outer JIT code and above those of inner.
    #[inline(never)]
    fn linked<R>(&self, kind: Kind, body: impl FnOnce() -> R) -> R {
        let (outer, entry) = (self.innermost.load(Ordering::Relaxed), self.entry.load(Ordering::Relaxed));
        let link = Link { outer, kind };
        let _restore =
            Restore { anchor: self, innermost: outer, entry, is_entered: self.is_entered.load(Ordering::Relaxed) };
        let is_entry = matches!(link.kind, Kind::Entry);
        if is_entry {
            self.entry.store(stack_pointer(), Ordering::Relaxed);
        }
        self.is_entered.store(is_entry, Ordering::Relaxed);
        self.innermost.store((&raw const link).cast_mut(), Ordering::Release);
        body()
    }

    /// Calls `visit` with the stack's JIT frames, from any thread. It fails if the stack has been entered and not exited.
    ///
    /// # Safety
    /// The anchor serves one stack, which stays in its innermost frame of either kind meanwhile. Native code on it calls
    /// JIT code only through [`enter`](Self::enter).
    pub unsafe fn walk<R>(&self, visit: impl FnOnce(&Stack<'_>) -> R) -> Result<R> {
        let innermost = self.innermost.load(Ordering::Acquire);
        // SAFETY: as the caller promises.
        if let Some(Link { kind: Kind::Entry, .. }) = unsafe { innermost.as_ref() } {
            return Err(Error::misuse("the stack is in no exit frame, so its innermost JIT frames cannot be found"));
        }
        Ok(visit(&Stack::along(Cursor::END, Exits::from(innermost))))
    }
}

/// Steps over native frames, but not past the address `entry`.
fn innermost_jit_frame(mut cursor: Cursor, entry: usize) -> Result<Option<Cursor>> {
    let mut rules = Rules::default();
    while cursor.pc() != 0 && cursor.sp() <= entry {
        // SAFETY: the code has a frame on this stack.
        if cursor.pc() == WaitingCall::pc() || unsafe { Body::at(cursor.pc() - 1) }.is_some() {
            return Ok(Some(cursor));
        }
        let Some(rule) = rules.at(&cursor)? else { break };
        rule.leave(&mut cursor);
    }
    Ok(None)
}

/// The exit frames that a walk has yet to come to, on a stack that stays still.
#[derive(Clone, Copy, Debug)]
pub(super) struct Exits {
    link: usize,
    /// The stack pointer of the last one's JIT frame. An exit within an exit has the same.
    last: usize,
}

impl Exits {
    fn from(link: *const Link) -> Exits {
        Exits { link: link.expose_provenance(), last: 0 }
    }

    pub(super) fn next<'a>(&mut self) -> Option<Result<Cursor, &'a Error>> {
        loop {
            // SAFETY: a link is listed only while its frame lives.
            let link: &Link = unsafe { ptr::with_exposed_provenance::<Link>(self.link).as_ref() }?;
            self.link = link.outer.expose_provenance();
            match &link.kind {
                Kind::Exit(Ok(Some(cursor))) if std::mem::replace(&mut self.last, cursor.sp()) != cursor.sp() => {
                    return Some(Ok(*cursor));
                }
                Kind::Exit(Err(error)) => return Some(Err(error)),
                _ => {}
            }
        }
    }
}

/// Fills `addresses` with one in each JIT frame of a thread that a signal has interrupted anywhere, innermost first,
/// and gives how many. It takes no lock and does not allocate, so a sampling profiler's handler may call it.
/// [`Function::at`](crate::Function::at) names them later.
///
/// Frames that have native code below them are found only through the exit frames of `anchor`.
///
/// # Safety
/// `context` is the third argument of a running handler that has `SA_SIGINFO`. `anchor` serves one stack, which is
/// this thread's or a suspended one.
pub unsafe fn sample(context: *mut c_void, anchor: Option<&Anchor>, addresses: &mut [usize]) -> usize {
    // SAFETY: as the caller promises.
    let thread = unsafe { Interrupted::new(context) };
    let exits = Exits::from(anchor.map_or(ptr::null(), |anchor| anchor.innermost.load(Ordering::Acquire)));
    let stack = Stack::along(Cursor::interrupted(&thread), exits);
    let (mut frames, mut count) = (Frames::new(&stack, Until::Sampled), 0);
    while let (Some(address), Ok(Some((_, site)))) = (addresses.get_mut(count), frames.advance()) {
        // While a tail call moves its arguments, the word that was the return address may be one of those.
        if count > 0 && matches!(site.stop, Stop::Fault { .. }) {
            break;
        }
        (*address, count) = (site.return_address - 1, count + 1);
    }
    count
}
