//! Defining a function when it is called.
//!
//! One thread at a time has the *turn* to run a function's callback. The others wait inside a walk, so that a
//! collection which reaches the first thread's stack reaches theirs too.

use std::sync::{Arc, Condvar, Mutex, PoisonError};

use tiedown_mir::{Error, Result, Symbol};

use super::table::Declared;
use super::{Callee, Jit};
use crate::arch::WaitingCall;
use crate::gc::{self, Stack};
use crate::lock;
use crate::os::process::Thread;

/// Only the thread that has the turn takes this lock.
pub(super) type Callback = Mutex<dyn FnMut(&Jit, Symbol) -> Result<()> + Send>;
/// See [`Jit::around_lazy_waits`].
pub(super) type AroundWait = dyn Fn(&mut dyn FnMut()) + Send + Sync;

/// Those of every JIT, since threads can wait for each other across JITs.
pub(super) struct Turns {
    definers: Vec<Party>,
    waiters: Vec<Party>,
}

struct Party {
    /// None for a definer that did not survive a `fork`.
    thread: Option<Thread>,
    /// The addresses of its [`Callee`] and its [`WaitingCall`].
    callee: usize,
    call: usize,
    /// The address of the [`Stack`] that a waiter has lent.
    stack: Option<usize>,
}

pub(super) static TURNS: Mutex<Turns> = Mutex::new(Turns { definers: Vec::new(), waiters: Vec::new() });
static TURN_ENDED: Condvar = Condvar::new();

impl Turns {
    fn definer(&self, callee: usize) -> Option<&Party> {
        self.definers.iter().find(|party| party.callee == callee)
    }

    /// Fails if `thread` would wait for ever. A cycle can only be closed by a thread that starts to wait.
    fn check(&self, thread: Thread, mut callee: usize) -> Result<(), &'static str> {
        let mut why = "its own lazy callback called it";
        while let Some(definer) = self.definer(callee) {
            let other =
                definer.thread.ok_or("its lazy callback was running on another thread when the process forked")?;
            if other == thread {
                return Err(why);
            }
            let Some(waiter) = self.waiters.iter().find(|waiter| waiter.thread == Some(other)) else { break };
            (callee, why) = (waiter.callee, "its lazy callback, on another thread, waits for one that called it");
        }
        Ok(())
    }
}

/// The turn of the call at this address, which ends on drop.
struct Turn(usize);

impl Turn {
    fn take(callee: &Callee, call: &WaitingCall, stack: Option<&Stack<'_>>) -> Result<Turn, &'static str> {
        let (thread, callee, call) = (Thread::current(), (&raw const *callee).addr(), (&raw const *call).addr());
        let party = |stack| Party { thread: Some(thread), callee, call, stack };
        let mut turns = lock(&TURNS);
        turns.check(thread, callee)?;
        turns.waiters.push(party(stack.map(|stack| (&raw const *stack).expose_provenance())));
        turns = TURN_ENDED
            .wait_while(turns, |turns| turns.definer(callee).is_some())
            .unwrap_or_else(PoisonError::into_inner);
        turns.waiters.retain(|waiter| waiter.call != call);
        turns.definers.push(party(None));
        Ok(Turn(call))
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let turns = &mut *lock(&TURNS);
        turns.definers.retain(|definer| definer.call != self.0);
        if !turns.waiters.is_empty() {
            TURN_ENDED.notify_all();
        }
    }
}

/// Calls `found` with the stack of each thread that waits for the turn of `call` to end. None of them goes on before then.
pub(crate) fn stacks_behind(call: &WaitingCall, mut found: impl FnMut(&Stack<'_>)) {
    let turns = &*lock(&TURNS);
    let Some(definer) = turns.definers.iter().find(|definer| definer.call == (&raw const *call).addr()) else { return };
    for stack in turns.waiters.iter().filter(|waiter| waiter.callee == definer.callee).filter_map(|waiter| waiter.stack)
    {
        // SAFETY: a waiter is listed only while it is inside its walk.
        found(unsafe { &*std::ptr::with_exposed_provenance(stack) });
    }
}

/// In the child of a `fork`, where only this thread goes on.
pub(super) fn forget_other_threads() {
    let turns = &mut *lock(&TURNS);
    turns.waiters.clear();
    for definer in turns.definers.iter_mut().filter(|definer| definer.thread != Some(Thread::current())) {
        (definer.thread, definer.call) = (None, 0);
    }
}

/// What a call finds when it looks for its function.
struct Found {
    name: Arc<str>,
    is_defined: bool,
    definitions: u64,
    callback: Option<Arc<Callback>>,
}

impl Jit {
    pub(super) fn define_on_call(&self, callee: &Callee, call: &WaitingCall) -> Result<()> {
        let Found { name, is_defined, definitions, callback } = self.look_for(callee)?;
        // Definitions are counted, since another thread may free each one before this thread sees it.
        let is_missing = || self.look_for(callee).map(|now| !is_defined && now.definitions == definitions);
        // A callback that has made the definition may still have its data to define, so this waits for that too.
        if let Some(callback) = callback {
            let turn = self.take_turn(callee, call);
            if is_missing()? {
                turn.as_ref().map_err(|why| Error::misuse(format!("@{name} cannot be defined: {why}")))?;
                lock(&callback)(self, callee.symbol)?;
            }
        }
        if is_missing()? {
            return Err(Error::link(format!("@{name} was called, but it is not defined")));
        }
        self.table().open_gate(callee.symbol)
    }

    fn look_for(&self, callee: &Callee) -> Result<Found> {
        let table = &mut *self.table();
        let record =
            table.get_mut(callee.symbol).map_err(|_| Error::misuse("a function was called after it was forgotten"))?;
        let (name, Declared { current, definitions, lazy, .. }) = (record.name.clone(), record.function()?);
        Ok(Found { name, is_defined: current.is_some(), definitions: *definitions, callback: lazy.clone() })
    }

    fn take_turn(&self, callee: &Callee, call: &WaitingCall) -> Result<Turn, &'static str> {
        let Some(around) = self.table().around_wait.clone() else {
            return gc::walk(|stack| Turn::take(callee, call, Some(stack)));
        };
        let mut turn = None;
        around(&mut || _ = turn.get_or_insert_with(|| Turn::take(callee, call, None)));
        turn.unwrap_or(Err("the function given to `around_lazy_waits` did not wait"))
    }
}
