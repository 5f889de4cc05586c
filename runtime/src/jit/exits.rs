//! Functions that JIT code has asked to have called when the process or a thread ends.
//!
//! A JIT and each of its modules stands to the C library as a shared library does, and goes as one is closed: its exit
//! handlers run first, and it stays while another thread has a destructor of its to run.

use std::cell::{Cell, RefCell};
use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Weak};

use tiedown_mir::{FastHasher, FastMap};

use super::heap::Heap;
use super::hold::Unit;
use super::{Function, Shared};
use crate::lock;
use crate::os::exit::{self, Destructor};

/// Names a JIT or a module to the C library.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub(crate) struct Handle(usize);

impl Handle {
    pub(crate) const NONE: Handle = Handle(0);

    pub(crate) fn address(self) -> usize {
        self.0
    }

    /// This handle, or else that of the first of `functions` that is JIT code.
    pub(crate) fn or_of(self, functions: &[*mut c_void]) -> Handle {
        let of_stub = |address| Some(Heap::at(address)?.jit.upgrade()?.handle());
        let of = |address: usize| Function::at(address).map(|f| f.0.handle).or_else(|| of_stub(address));
        if self == Handle::NONE { functions.iter().find_map(|f| of(f.addr())).unwrap_or(self) } else { self }
    }
}

pub(super) static OWNERS: Mutex<FastMap<Handle, Weak<Exits>>> = Mutex::new(FastMap::with_hasher(FastHasher::new()));

/// A JIT or module that is in use. Dropping it runs JIT code, so no lock may be held.
pub(super) struct Tenant(Arc<Exits>);

/// Runs the exit handlers of a JIT or module on drop. Its address is the handle.
pub(super) struct Exits {
    jit: Weak<Shared>,
    kept: Kept,
    vacated: AtomicBool,
}

/// What stays until the handlers have run.
pub(super) enum Kept {
    Jit(Arc<Shared>),
    Module(#[expect(dead_code, reason = "held to keep its memory")] Arc<Unit>),
}

impl Tenant {
    pub(super) fn new(jit: &Arc<Shared>, kept: Kept) -> Tenant {
        let tenant = Tenant(Arc::new(Exits { jit: Arc::downgrade(jit), kept, vacated: false.into() }));
        lock(&OWNERS).insert(tenant.handle(), Arc::downgrade(&tenant.0));
        tenant
    }

    pub(super) fn handle(&self) -> Handle {
        Handle(Arc::as_ptr(&self.0).addr())
    }
}

impl Drop for Tenant {
    fn drop(&mut self) {
        self.0.vacated.store(true, SeqCst);
        run_pending(Pending::is_orphan);
    }
}

impl Drop for Exits {
    fn drop(&mut self) {
        let (handle, jit) = (Handle((&raw const *self).addr()), self.jit.upgrade());
        let scope = jit.as_deref().map(Shared::enter);
        // SAFETY: `kept` holds the code, and whoever ran it answers for the handlers that it registered.
        unsafe { exit::finalise(handle) };
        drop(scope);
        lock(&OWNERS).remove(&handle);
        if let Kept::Jit(jit) = &self.kept {
            jit.close();
        }
    }
}

/// The destructor of a thread-local object.
struct Pending {
    destructor: Destructor,
    object: *mut c_void,
    /// Its owner, and then that one's JIT.
    owners: Vec<Arc<Exits>>,
}

impl Pending {
    fn is_orphan(&self) -> bool {
        self.owners.iter().any(|owner| owner.vacated.load(SeqCst))
    }
}

thread_local! {
    // Neither has a destructor, so that both last as long as the thread.
    static PENDING: RefCell<ManuallyDrop<Vec<Pending>>> = const { RefCell::new(ManuallyDrop::new(Vec::new())) };
    static WATCHING: Cell<bool> = const { Cell::new(false) };
}

/// Has `destructor` called on this thread: when it ends, or once it finds that the owner of `handle` was dropped.
///
/// # Safety
/// That call is sound.
pub(crate) unsafe fn at_thread_exit(destructor: Destructor, object: *mut c_void, handle: Handle) {
    extern "C" fn thread_ends(_: *mut c_void) {
        run_pending(|_| true);
        WATCHING.set(false);
    }
    let owner = |handle| lock(&OWNERS).get(&handle).and_then(Weak::upgrade);
    let own = owner(handle);
    if own.is_none() && lock(&OWNERS).contains_key(&handle) {
        // An exit handler made the object, and its code is about to go.
        return;
    }
    let jit = own.as_ref().and_then(|own| own.jit.upgrade()).and_then(|jit| owner(jit.handle()));
    let new = Pending { destructor, object, owners: own.into_iter().chain(jit).collect() };
    // A thread that serves one JIT after another lets go of the earlier ones here.
    if !new.is_orphan() {
        run_pending(Pending::is_orphan);
    }
    PENDING.with_borrow_mut(|pending| pending.push(new));
    if !WATCHING.replace(true) {
        exit::when_thread_ends(thread_ends);
    }
}

/// Runs this thread's destructors that are `due`, latest first.
fn run_pending(due: impl Fn(&Pending) -> bool) {
    let next = |all: &mut ManuallyDrop<Vec<Pending>>| {
        let taken = all.iter().rposition(&due).map(|index| all.remove(index));
        if all.is_empty() {
            all.shrink_to_fit();
        }
        taken
    };
    while let Some(Pending { destructor, object, owners }) = PENDING.with_borrow_mut(next) {
        let jit = owners.first().and_then(|owner| owner.jit.upgrade());
        let _scope = jit.as_deref().map(Shared::enter);
        // SAFETY: as `at_thread_exit` was promised. The owners keep the code and the thread-locals.
        unsafe { destructor(object) };
    }
}
