//! Keeping both processes' JITs whole across a `fork`.
//!
//! The forking thread takes every lock, so that the child inherits none that is held and no change that is half made.

use std::any::Any;
use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::sync::{Arc, LazyLock, Mutex, Weak};

use tiedown_mir::{Error, Result};

use super::heap::{HEAPS, write};
use super::{Shared, exits, lazy, threads};
use crate::{lock, os};

static JITS: Mutex<Vec<Weak<Shared>>> = Mutex::new(Vec::new());

thread_local! {
    /// Guards, each after what it borrows from. It has no destructor, since a thread may fork as it ends.
    static HELD: RefCell<ManuallyDrop<Vec<Box<dyn Any>>>> = const { RefCell::new(ManuallyDrop::new(Vec::new())) };
}

pub(super) fn register(jit: &Arc<Shared>) -> Result<()> {
    static HANDLERS: LazyLock<std::io::Result<()>> = LazyLock::new(|| os::process::on_fork(before, after, in_child));
    HANDLERS.as_ref().map_err(|error| Error::system(format!("cannot watch for forks: {error}")))?;
    let jits = &mut *lock(&JITS);
    jits.retain(|jit| jit.strong_count() > 0);
    jits.push(Arc::downgrade(jit));
    Ok(())
}

/// The locks are taken in the order in which they nest elsewhere.
extern "C" fn before() {
    /// Gives references that last until [`after`] drops the owners, which is after the guards.
    fn keep<T: 'static>(owners: Vec<Arc<T>>, held: &mut Vec<Box<dyn Any>>) -> Vec<&'static T> {
        // SAFETY: as above.
        let kept = owners.iter().map(|owner| unsafe { &*Arc::as_ptr(owner) }).collect();
        held.push(Box::new(owners));
        kept
    }
    let (mut owners, mut guards) = (Vec::new(), Vec::<Box<dyn Any>>::new());
    let all = lock(&JITS);
    let jits = keep(all.iter().filter_map(Weak::upgrade).collect(), &mut owners);
    guards.push(Box::new(all));
    guards.extend(jits.iter().map(|jit| Box::new((lock(&jit.table), lock(&jit.epochs))) as _));
    guards.push(Box::new((lock(&lazy::TURNS), lock(&threads::THREADS), lock(&exits::OWNERS))));
    guards.push(Box::new((lock(&os::exit::KEYS), lock(&os::perf::MAP))));
    #[cfg(feature = "gdb")]
    guards.push(Box::new(lock(&super::gdb::LIST)));
    let all = write(&HEAPS);
    for heap in keep(all.iter().filter_map(|(_, heap)| heap.upgrade()).collect(), &mut owners) {
        guards.push(Box::new(write(&heap.pool)));
        heap.memory.note_fork();
    }
    guards.push(Box::new(all));
    owners.append(&mut guards);
    HELD.with_borrow_mut(|held| **held = owners);
}

extern "C" fn after() {
    HELD.with_borrow_mut(|held| std::mem::take(&mut **held)).into_iter().rev().for_each(drop);
}

extern "C" fn in_child() {
    after();
    lazy::forget_other_threads();
}
