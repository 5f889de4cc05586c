//! Thread-local data. The system's loader knows nothing of JIT code, so the JIT stands in for `__tls_get_addr`.
//!
//! A copy is freed with its variable, or once its thread is gone. Until then any destructor may use it.

use std::alloc::Layout;
use std::cell::Cell;
use std::ffi::c_void;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use tiedown_mir::{Error, FastHasher, FastMap, Result};

use super::heap::{Block, Heap};
use crate::lock;
use crate::os::loader;
use crate::os::process::{Task, ThreadEnd};

/// What code hands to [`address`], in place of the loader's words.
#[repr(C)]
pub(crate) struct Descriptor {
    /// What code calls, on a processor where it does not name a routine itself.
    _resolver: usize,
    index: usize,
    variable: *const Variable,
}

pub(super) struct Variable {
    /// Its number among those of every JIT.
    index: usize,
    descriptor: Block,
    source: Source,
}

pub(super) enum Source {
    /// The first bytes are fixed by a definition, or as none by the first copy.
    Own { layout: Layout, first_bytes: OnceLock<Vec<u8>> },
    /// The name of one of the process's.
    Host(String),
}

#[derive(Default)]
struct Copies {
    /// By variable, or zero. Only its thread replaces the table.
    addresses: Box<[AtomicUsize]>,
    memory: FastMap<usize, Vec<u8>>,
}

pub(super) struct Threads {
    /// By [`NUMBER`].
    copies: FastMap<u64, Copies>,
    started: u64,
    ending: Vec<(u64, Task)>,
    on_end: Option<ThreadEnd>,
    indices: usize,
    unused: Vec<usize>,
}

pub(super) static THREADS: Mutex<Threads> = Mutex::new(Threads {
    copies: FastMap::with_hasher(FastHasher::new()),
    started: 0,
    ending: Vec::new(),
    on_end: None,
    indices: 0,
    unused: Vec::new(),
});

thread_local! {
    // Neither has a destructor, so that both last as long as the thread.
    static NUMBER: Cell<u64> = const { Cell::new(0) };
    static ADDRESSES: Cell<*const [AtomicUsize]> = const { Cell::new(&[]) };
}

impl Threads {
    fn free_ended(&mut self) {
        for (number, _) in self.ending.extract_if(.., |(number, task)| *number != NUMBER.get() && task.is_gone()) {
            self.copies.remove(&number);
        }
    }
}

extern "C" fn thread_ends(_: *mut c_void) {
    let threads = &mut *lock(&THREADS);
    threads.free_ended();
    threads.ending.push((NUMBER.get(), Task::current()));
}

impl Variable {
    /// The caller holds the table's lock.
    pub(super) fn new(heap: &Arc<Heap>, source: Source) -> Result<Arc<Variable>> {
        let descriptor = heap.block(Layout::new::<Descriptor>(), false)?;
        let mut threads = lock(&THREADS);
        if threads.on_end.is_none() {
            let failed = |error| Error::system(format!("cannot make thread-locals: {error}"));
            threads.on_end = Some(ThreadEnd::new(thread_ends).map_err(failed)?);
        }
        let index = threads.unused.pop().unwrap_or(threads.indices);
        threads.indices = threads.indices.max(index + 1);
        drop(threads);
        let variable = Arc::new(Variable { index, descriptor, source });
        let words =
            [crate::arch::thread_resolver(), index, Arc::as_ptr(&variable).expose_provenance()].map(usize::to_ne_bytes);
        // SAFETY: the block is new.
        unsafe { variable.descriptor.write(variable.descriptor(), words.as_flattened()) }.map(|()| variable)
    }

    /// The address of its [`Descriptor`].
    pub(super) fn descriptor(&self) -> usize {
        self.descriptor.start()
    }

    /// Its first bytes, unless it is the host's.
    pub(super) fn first_bytes(&self) -> Option<&OnceLock<Vec<u8>>> {
        if let Source::Own { first_bytes, .. } = &self.source { Some(first_bytes) } else { None }
    }

    #[cold]
    fn make_copy(&self) -> usize {
        let (address, memory) = match &self.source {
            Source::Host(name) => (loader::find(name).unwrap_or(0), Vec::new()),
            Source::Own { layout, first_bytes } => {
                // Asked for like this, large zeros take no memory until they are used.
                let (mut memory, bytes) =
                    (vec![0u8; layout.size() + layout.align()], first_bytes.get_or_init(Vec::new));
                let padding = memory.as_ptr().align_offset(layout.align());
                memory[padding..][..bytes.len()].copy_from_slice(bytes);
                (memory.as_mut_ptr().expose_provenance() + padding, memory)
            }
        };
        let threads = &mut *lock(&THREADS);
        if NUMBER.get() == 0 {
            threads.free_ended();
            threads.started += 1;
            NUMBER.set(threads.started);
            threads.on_end.inspect(|on_end| on_end.ask());
        }
        let copies = threads.copies.entry(NUMBER.get()).or_default();
        if copies.addresses.len() <= self.index {
            let known = |index| copies.addresses.get(index).map_or(0, |address: &AtomicUsize| address.load(Relaxed));
            copies.addresses = (0..(self.index + 1).next_power_of_two()).map(|index| known(index).into()).collect();
            ADDRESSES.set(&raw const *copies.addresses);
        }
        copies.addresses[self.index].store(address, Relaxed);
        copies.memory.insert(self.index, memory);
        address
    }
}

impl Drop for Variable {
    fn drop(&mut self) {
        let threads = &mut *lock(&THREADS);
        threads.free_ended();
        for copies in threads.copies.values_mut() {
            if copies.memory.remove(&self.index).is_some() {
                copies.addresses[self.index].store(0, Relaxed);
            }
        }
        threads.unused.push(self.index);
    }
}

/// The address of this thread's copy of a variable, which is made on first use.
///
/// # Safety
/// The descriptor's variable is alive.
pub(crate) unsafe extern "C" fn address(descriptor: &Descriptor) -> usize {
    // SAFETY: the table stays until the thread is gone, and the caller answers for the variable.
    unsafe {
        match (&*ADDRESSES.get()).get(descriptor.index).map(|address| address.load(Relaxed)) {
            None | Some(0) => (*descriptor.variable).make_copy(),
            Some(address) => address,
        }
    }
}
