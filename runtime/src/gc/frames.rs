//! Going from one JIT frame to the next.

use tiedown_codegen::maps::{Register, StackMap, Table};
use tiedown_mir::{Error, Result};

use super::anchor::Exits;
use super::cursor::Cursor;
use super::native::{self, Rule, Rules};
use super::{Frame, Stack};
use crate::arch::{self, CALLEE_SAVED, WaitingCall};
use crate::jit::{Body, Callee, lazy};

/// How many calls a walk remembers. Each takes about 300 bytes of the walking thread's stack.
const REMEMBERED_SITES: usize = 8;

/// A place in a JIT function where a frame has stopped.
#[derive(Clone, Debug)]
pub(super) struct Site<'a> {
    pub(super) return_address: usize,
    pub(super) start: usize,
    pub(super) stop: Stop<'a>,
}

#[derive(Clone, Debug)]
#[expect(clippy::large_enum_variant, reason = "the large one is the usual one, and a walk does not allocate")]
pub(super) enum Stop<'a> {
    Call {
        body: &'a Body,
        table: Table<'a>,
        map: Option<StackMap<'a>>,
    },
    /// A signal handler has made an instruction appear to be a call. It may come before the prologue, where the table's
    /// frame does not exist yet.
    Fault {
        body: &'a Body,
        rule: Rule,
    },
    /// Before the first instruction, while the function is defined.
    Waiting(&'a Callee),
}

impl<'a> Site<'a> {
    #[inline]
    pub(super) fn map(&self) -> Option<&StackMap<'a>> {
        if let Stop::Call { map, .. } = &self.stop { map.as_ref() } else { None }
    }

    /// The same place as the inlined call around it sees it.
    fn caller(&self) -> Option<Site<'a>> {
        let &Stop::Call { body, table, ref map } = &self.stop else { return None };
        Some(Site { stop: Stop::Call { body, table, map: Some(map.as_ref()?.caller()?) }, ..*self })
    }

    /// How its function compresses references.
    pub(super) fn compression(&self) -> Option<super::Compression> {
        match self.stop {
            Stop::Call { body, .. } | Stop::Fault { body, .. } => body.compression(),
            Stop::Waiting(callee) => callee.compression(),
        }
    }

    /// Whether the call goes to the runtime's handler when it ends.
    pub(super) fn is_invalidated(&self) -> bool {
        matches!(self.stop, Stop::Call { body, .. } if body.diverts_at(self.return_address))
    }

    pub(super) fn pins(&self, register: Register) -> bool {
        matches!(self.stop, Stop::Call { body, .. } | Stop::Fault { body, .. } if body.pinned.contains(register))
    }
}

/// Where a walk ends.
#[derive(Clone, Copy, Debug)]
pub(super) enum Until {
    End,
    /// At the end of the stack's own frames, or at an exit that would be an error.
    Sampled,
    /// At the innermost [`catch`](crate::traps::catch).
    Catch,
    /// At the first native frame beyond a JIT frame, or that lies above `passed_below` and has landing pads.
    Native {
        passed_below: usize,
    },
}

/// What a walk visits once it has left the outermost frame.
#[derive(Debug)]
enum Later {
    /// The [`WaitingCall`] at this address.
    Call(usize),
    Stack(Box<Cursor>),
}

/// See [`Stack::frames`].
#[derive(Debug)]
pub struct Frames<'a> {
    cursor: Cursor,
    rules: Rules,
    /// The latest calls, and their return addresses. Recursion is what makes stacks deep.
    sites: [Option<Site<'a>>; REMEMBERED_SITES],
    addresses: [usize; REMEMBERED_SITES],
    oldest: usize,
    /// The entry of `sites` that the cursor is at, once its frame has been yielded.
    current: Option<usize>,
    until: Until,
    later: Vec<Later>,
    /// The inlined call that the last frame lay in.
    caller: Option<Site<'a>>,
    /// What leads past native frames, in place of their unwind information.
    exits: Option<Exits>,
    /// The return address into the native frame that `until` names, once the walk has ended there.
    pub(super) reached_at: Option<usize>,
}

impl<'a> Frames<'a> {
    pub(super) fn new(stack: &'a Stack<'_>, until: Until) -> Self {
        let (rules, addresses, oldest, current, later, reached_at) = Default::default();
        let (cursor, exits, sites) = (stack.top, stack.exits, [const { None }; _]);
        Frames { cursor, rules, sites, addresses, oldest, current, until, later, caller: None, exits, reached_at }
    }

    pub(super) fn cursor(&self) -> &Cursor {
        &self.cursor
    }

    /// The registers of the native frame at which the walk has ended, if it did so at the one that was asked for.
    pub(super) fn reached(&self) -> Option<&Cursor> {
        self.reached_at.map(|_| &self.cursor)
    }

    /// Moves the cursor to the next JIT frame.
    #[inline]
    pub(super) fn advance(&mut self) -> Result<Option<(&Cursor, &Site<'a>)>> {
        let left = self.current.take().and_then(|entry| self.sites[entry].as_ref());
        match left.map(|site| &site.stop) {
            Some(Stop::Call { body, table, .. }) => {
                self.cursor.leave(&table.frame);
                let (cfa, body) = (self.cursor.sp(), *body);
                if body.saved_pinned.is_empty() {
                    self.arrive(true)?;
                } else {
                    let slot = |&(register, offset)| (register, cfa.wrapping_add_signed(offset as isize));
                    self.arrive_from_pinning(body.saved_pinned.iter().map(slot))?;
                }
            }
            Some(&Stop::Fault { body, rule }) => {
                let (cfa, saved) = rule.locate(&self.cursor);
                let pc = rule.return_address(&self.cursor, cfa);
                self.cursor.step_to(pc, cfa, saved.clone().filter(|&(register, _)| !body.pinned.contains(register)));
                self.cursor.abandon();
                self.arrive_from_pinning(saved.filter(|&(register, _)| body.pinned.contains(register)))?;
            }
            Some(Stop::Waiting(_)) => {
                self.cursor.finish();
                self.arrive(true)?;
            }
            None => self.arrive(false)?,
        }
        Ok(self.site().map(|site| (&self.cursor, site)))
    }

    #[inline]
    fn site(&self) -> Option<&Site<'a>> {
        self.sites[self.current?].as_ref()
    }

    /// Finds the first site from the cursor on.
    #[inline]
    fn arrive(&mut self, beyond_jit: bool) -> Result<()> {
        let known = self.remembered();
        self.current = if known.is_some() { known } else { self.search(beyond_jit)? };
        Ok(())
    }

    /// The same, after a frame that had `saved` pinned registers. A direct caller that pins one too sees what its callee
    /// put there, however the callee ends. Any other frame is given the saved value.
    #[inline(never)]
    fn arrive_from_pinning(&mut self, saved: impl Iterator<Item = (Register, usize)>) -> Result<()> {
        let (sp, mut latest) = (self.cursor.sp(), [None; CALLEE_SAVED.len()]);
        for (latest, (register, slot)) in latest.iter_mut().zip(saved) {
            *latest = Some((register, self.cursor.set_pinned_home(register, slot, true)));
        }
        self.arrive(true)?;
        for (register, home) in latest.into_iter().flatten() {
            if self.cursor.sp() == sp && self.site().is_some_and(|site| site.pins(register)) {
                self.cursor.set_pinned_home(register, home, false);
            }
        }
        Ok(())
    }

    #[inline]
    fn remembered(&self) -> Option<usize> {
        let pc = self.cursor.pc();
        self.addresses.iter().position(|&address| address == pc).filter(|_| pc != 0)
    }

    /// Moves the cursor until it is at a site, and gives that site's entry.
    fn search(&mut self, beyond_jit: bool) -> Result<Option<usize>> {
        let found = self.try_search(beyond_jit);
        if !matches!(found, Ok(Some(_))) {
            self.cursor.finish();
            self.later.clear();
            self.exits = None;
        }
        found
    }

    fn try_search(&mut self, mut beyond_jit: bool) -> Result<Option<usize>> {
        loop {
            let pc = self.cursor.pc();
            if pc == 0 && self.exits.is_some() {
                match self.exits.as_mut().and_then(Exits::next) {
                    Some(Ok(cursor)) => self.cursor = cursor,
                    Some(Err(_)) if matches!(self.until, Until::Sampled) => return Ok(None),
                    Some(Err(error)) => return Err(error.clone()),
                    None => self.exits = None,
                }
            } else if pc == 0 {
                match self.later.pop() {
                    None => return Ok(None),
                    Some(Later::Stack(top)) => self.cursor = *top,
                    Some(Later::Call(address)) => match self.visit(address) {
                        Some(site) => return Ok(Some(self.remember(0, site))),
                        None => continue,
                    },
                }
            } else if let Some(entry) = self.remembered() {
                return Ok(Some(entry));
            } else if pc == WaitingCall::pc() {
                // SAFETY: this is what a frame with that return address holds.
                let call = unsafe { waiting_call(self.cursor.sp()) };
                if matches!(self.until, Until::End) && !call.has_returned() {
                    self.later.push(Later::Call(self.cursor.sp()));
                }
                self.cursor.step(call.cfa(), call.registers());
                beyond_jit = true;
            } else if let Some(site) = self.look_up()? {
                return Ok(Some(self.remember(pc, site)));
            } else if self.exits.is_some() {
                self.cursor.finish();
            } else if beyond_jit && matches!(self.until, Until::Native { .. })
                || matches!(self.until, Until::Catch) && pc == arch::catching_pc()
            {
                self.reached_at = Some(pc);
                return Ok(None);
            } else if let Some(rule) = self.rules.at(&self.cursor)? {
                if rule.has_pads
                    && matches!(self.until, Until::Native { passed_below } if passed_below < self.cursor.sp())
                {
                    return Ok(None);
                }
                rule.leave(&mut self.cursor);
            } else {
                self.cursor.finish();
            }
        }
    }

    /// The cursor's site, if it is in a JIT function.
    fn look_up(&self) -> Result<Option<Site<'a>>> {
        let return_address = self.cursor.pc();
        // SAFETY: the function has a frame on a stack that `walk` is holding still, so it stays loaded.
        // The byte before a return address is in the call, even if that is its function's last instruction.
        let Some(body) = (unsafe { Body::at(return_address - 1) }) else { return Ok(None) };
        let (start, table) = (body.start(), body.stack_maps.table());
        let map = table.and_then(|table| table.find((return_address - start) as u32));
        let stop = match table.filter(|_| map.is_some() || body.call_ending_at(return_address).is_some()) {
            Some(table) => Stop::Call { body, table, map },
            None => {
                let rule = native::decode(&self.cursor, body.unwind_entries())?;
                let rule = rule.ok_or_else(|| Error::internal("a JIT function has no return address"))?;
                if rule.return_address(&self.cursor, rule.cfa(&self.cursor)) == 0 {
                    let why = "a signal handler has overwritten its link register: use `traps::call_from_fault`";
                    return Err(native::fault(&self.cursor, why));
                }
                Stop::Fault { body, rule }
            }
        };
        Ok(Some(Site { return_address, start, stop }))
    }

    /// Takes on the threads that wait behind a call, and moves the cursor to its arguments if they may be references.
    fn visit(&mut self, address: usize) -> Option<Site<'a>> {
        // SAFETY: the walk found it there.
        let call = unsafe { waiting_call(address) };
        lazy::stacks_behind(call, |stack| self.later.push(Later::Stack(Box::new(stack.top))));
        // SAFETY: only stubs make such frames.
        let callee = unsafe { Callee::of(call) };
        if callee.reference_arguments().is_ok_and(|places| places.is_empty()) {
            return None;
        }
        self.cursor = Cursor::above(call.cfa(), call.arguments());
        Some(Site { return_address: self.cursor.pc(), start: callee.address(), stop: Stop::Waiting(callee) })
    }

    fn remember(&mut self, address: usize, site: Site<'a>) -> usize {
        let entry = self.oldest;
        (self.addresses[entry], self.sites[entry]) = (address, Some(site));
        self.oldest = (entry + 1) % REMEMBERED_SITES;
        entry
    }
}

/// # Safety
/// There is one at `address`, on a stack that stays still for `'a`.
unsafe fn waiting_call<'a>(address: usize) -> &'a WaitingCall {
    // SAFETY: as the caller promises.
    unsafe { &*std::ptr::with_exposed_provenance(address) }
}

impl<'a> Iterator for Frames<'a> {
    type Item = Result<Frame<'a>>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let site = match self.caller.take() {
            Some(site) => site,
            None => match self.advance() {
                Ok(found) => found?.1.clone(),
                Err(error) => return Some(Err(error)),
            },
        };
        self.caller = site.caller();
        Some(Ok(Frame::new(self.cursor, site)))
    }
}
