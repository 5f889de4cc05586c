//! The stub of a function that the JIT defines, and what happens when it leads nowhere.

use std::fmt;
use std::io::Write;
use std::sync::{Arc, Mutex, Weak};

use tiedown_codegen::maps::Place;
use tiedown_mir::{Error, Result, Symbol};

use super::heap::Stub;
use super::{Function, Jit, Shared};
use crate::arch::{WaitingCall, stubs};
use crate::{gc, lock};

/// A function's address. It outlives the declaration for as long as anything may call it.
pub(crate) struct Callee {
    stub: Stub,
    pub(super) symbol: Symbol,
    pub(super) plain: PlainPointers,
}

impl Callee {
    /// A stub that leads to `resolver`. The caller holds the table's lock.
    pub(super) fn new(resolver: &Stub, symbol: Symbol) -> Result<Arc<Callee>> {
        let callee = Arc::new(Callee { stub: resolver.heap.stub()?, symbol, plain: PlainPointers::default() });
        let code = stubs::replaceable(callee.address(), resolver.address, Arc::as_ptr(&callee).expose_provenance());
        // SAFETY: it is new.
        unsafe { callee.stub.fill(code) }.map(|()| callee)
    }

    /// # Safety
    /// A stub made the call.
    pub(crate) unsafe fn of(call: &WaitingCall) -> &Callee {
        // SAFETY: a stub names its owner, which stays while a call is in it.
        unsafe { &*call.owner().cast() }
    }

    pub(crate) fn address(&self) -> usize {
        self.stub.address
    }

    /// Points the stub at `code`, or at the resolver. The caller holds the table's lock.
    pub(super) fn redirect(&self, code: Option<&Function>) -> Result<()> {
        let word = stubs::leading_to(self.address(), code.map(Function::start));
        let change = |old: &mut _| {
            *old = word;
            Ok(())
        };
        // SAFETY: a stub is aligned.
        unsafe { self.stub.heap.patch(self.address(), change) }
    }

    pub(crate) fn compression(&self) -> Option<gc::Compression> {
        self.stub.heap.compression.get().copied()
    }

    /// Where a call of it has references, and whether each is compressed.
    pub(crate) fn reference_arguments(&self) -> Result<Vec<(Place, bool)>> {
        let jit = self.jit();
        let table = &*lock(&jit.table);
        // The call of a forgotten function does not go on.
        let Ok(record) = table.get(self.symbol) else { return Ok(Vec::new()) };
        let why = match record.contract.reference_arguments(table.target.as_deref()) {
            Ok(places) => return Ok(places),
            Err(why) => why,
        };
        Err(Error::unsupported(format!("a call is waiting for @{}, and its roots are not known: {why}", record.name)))
    }

    fn jit(&self) -> Arc<Shared> {
        self.stub.heap.jit.upgrade().expect("a JIT outlives the calls of its code")
    }
}

impl fmt::Debug for Callee {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "the stub at {:#x}", self.address())
    }
}

/// Defines the function whose stub was called and led nowhere. The call then starts again.
///
/// # Safety
/// A stub made the call.
pub(crate) unsafe fn resolve(call: &WaitingCall) {
    // SAFETY: as the caller promises.
    let callee = unsafe { Callee::of(call) };
    let jit = Jit::of(callee.jit());
    let guard = Unwinding(callee);
    let result = jit.define_on_call(callee, call);
    std::mem::forget(guard);
    if let Err(error) = result {
        abort_unless_it_may_unwind(callee, &error);
        // The caller expects the function's results, so there is no other way to tell it.
        panic!("{error}");
    }
}

/// Is dropped when a lazy callback panics.
struct Unwinding<'a>(&'a Callee);

impl Drop for Unwinding<'_> {
    fn drop(&mut self) {
        abort_unless_it_may_unwind(self.0, &"a lazy callback panicked");
    }
}

fn abort_unless_it_may_unwind(callee: &Callee, cause: &dyn fmt::Display) {
    if !may_unwind(callee) {
        _ = writeln!(std::io::stderr(), "{cause}, and the call may have come through a pointer that cannot unwind");
        std::process::abort()
    }
}

/// Whether a panic from `callee` reaches native code that expects one.
fn may_unwind(callee: &Callee) -> bool {
    let entry = gc::innermost_entry();
    let jit = entry.as_ref().and_then(|entry| entry.0.slot.heap.jit.upgrade()).unwrap_or_else(|| callee.jit());
    let table = &*lock(&jit.table);
    let suspects = match entry.as_ref().map_or(Some(callee), |entry| entry.0.callee.as_deref()) {
        // A tail call hides the function that was called.
        Some(entry) if !table.has_tail_calls => &entry.plain,
        _ => &table.plain,
    };
    !suspects.exist()
}

/// The scopes that have given out a pointer through which nothing may unwind. Only the holder of the table's lock looks.
#[derive(Default)]
pub(super) struct PlainPointers(Mutex<Vec<Weak<()>>>);

impl PlainPointers {
    pub(super) fn add(&self, scope: &Arc<()>) {
        let scopes = &mut *lock(&self.0);
        scopes.retain(|known| known.strong_count() > 0 && known.as_ptr() != Arc::as_ptr(scope));
        scopes.push(Arc::downgrade(scope));
    }

    fn exist(&self) -> bool {
        lock(&self.0).iter().any(|scope| scope.strong_count() > 0)
    }
}
