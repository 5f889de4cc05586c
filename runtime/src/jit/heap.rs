//! Pieces of a JIT's memory, which are free again on drop.
//!
//! They are written only under the JIT's table lock, which a `fork` waits for.

use std::alloc::Layout;
use std::ops::Range;
use std::sync::{Arc, OnceLock, PoisonError, RwLock, RwLockWriteGuard, Weak};

use tiedown_mir::{Error, Result};

use super::function::Body;
use super::memory::Memory;
use super::pool::{Pool, slot_size};
use super::{Shared, directory};
use crate::arch::{PATCH, stubs};
use crate::os::memory::page_size;
use crate::os::unwinder::{FDE_HEAD, Unwinder};

/// Every live heap, so that an address leads to its function whichever JIT made it. Compiling and defining never
/// touch this.
pub(super) static HEAPS: RwLock<Vec<(Range<usize>, Weak<Heap>)>> = RwLock::new(Vec::new());

pub(super) fn write<T>(lock: &RwLock<T>) -> RwLockWriteGuard<'_, T> {
    lock.write().unwrap_or_else(PoisonError::into_inner)
}

pub(super) struct Heap {
    // Declared first, so that slabs leave the unwinder before their addresses can be mapped again.
    pub(super) pool: RwLock<Pool>,
    pub(super) memory: Memory,
    pub(super) jit: Weak<Shared>,
    pub(super) compression: OnceLock<crate::gc::Compression>,
}

impl Heap {
    pub(super) fn new(memory: Memory, unwinder: Unwinder, jit: Weak<Shared>) -> Arc<Heap> {
        let pool = RwLock::new(Pool::new(&memory, unwinder));
        let heap = Arc::new(Heap { pool, memory, jit, compression: OnceLock::new() });
        write(&HEAPS).push((heap.memory.code.clone(), Arc::downgrade(&heap)));
        heap
    }

    /// The heap whose code memory holds `address`. It allocates nothing.
    pub(super) fn at(address: usize) -> Option<Arc<Heap>> {
        let heaps = HEAPS.read().unwrap_or_else(PoisonError::into_inner);
        heaps.iter().filter(|(code, _)| code.contains(&address)).find_map(|(_, heap)| heap.upgrade())
    }

    /// The owner of the slot that holds `address`, in any heap. It allocates nothing.
    pub(super) fn owner(address: usize) -> Option<Arc<Body>> {
        let heap = Heap::at(address)?;
        let _pool = heap.pool.read().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: slabs and owners go only under the pool's lock.
        unsafe { directory::owner(address) }?.upgrade()
    }

    /// A slot with room for `len` bytes of code, whose FDE has these call frame instructions.
    pub(super) fn slot(self: &Arc<Self>, len: usize, align: usize, instructions: &[u8]) -> Result<Slot> {
        if align > page_size() {
            return Err(Error::limit(format!(
                "JIT code cannot be aligned to {align} bytes, which is more than a page"
            )));
        }
        let size = slot_size(len, align, size_of::<usize>() + instructions.len());
        let (address, fde) = write(&self.pool).take_slot(size, &self.memory)?;
        let mut slot = Slot { heap: self.clone(), address, size, fde: (fde.expose_provenance(), fde.len()) };
        let (used, unused) = slot.fde()[size_of::<usize>()..].split_at_mut(instructions.len());
        used.copy_from_slice(instructions);
        unused.fill(0);
        Ok(slot)
    }

    /// Room for a stub, which is still to be written.
    pub(super) fn stub(self: &Arc<Self>) -> Result<Stub> {
        let address = write(&self.pool).take_stub(&self.memory)?;
        Ok(Stub { heap: self.clone(), address })
    }

    /// A stub that jumps to `address`, and holds it.
    pub(super) fn fixed_stub(self: &Arc<Self>, address: usize) -> Result<Stub> {
        let stub = self.stub()?;
        // SAFETY: it is new.
        unsafe { stub.fill(stubs::fixed(address)) }.map(|()| stub)
    }

    /// Zeroed memory for data.
    pub(super) fn block(self: &Arc<Self>, layout: Layout, writable: bool) -> Result<Block> {
        self.unshare()?;
        let range = write(&self.pool).take_data(layout, writable, &self.memory)?.ok_or_else(|| {
            let (what, all) = if writable { ("data", &self.memory.data) } else { ("constant", &self.memory.constants) };
            let (size, limit) = (layout.size(), all.len());
            Error::out_of_memory(format!(
                "out of {what} memory: {size} more bytes do not fit in a `{what}_bytes` of {limit}"
            ))
        })?;
        Ok(Block { heap: self.clone(), range })
    }

    /// Changes a word of code that other threads may be running.
    ///
    /// # Safety
    /// The caller holds the table's lock, and the slot or stub that has this aligned word.
    pub(super) unsafe fn patch(
        &self,
        address: usize,
        change: impl FnOnce(&mut [u8; PATCH]) -> Result<()>,
    ) -> Result<()> {
        self.unshare()?;
        // SAFETY: as the caller promises.
        unsafe { self.memory.patch(address, change) }
    }

    fn unshare(&self) -> Result<()> {
        if self.memory.is_forked() { write(&self.pool).unshare(&self.memory) } else { Ok(()) }
    }
}

impl Drop for Heap {
    fn drop(&mut self) {
        write(&HEAPS).retain(|(_, heap)| heap.strong_count() > 0);
    }
}

/// The memory of one function.
pub(super) struct Slot {
    pub(super) heap: Arc<Heap>,
    pub(super) address: usize,
    size: usize,
    /// The address and length of its FDE's tail.
    fde: (usize, usize),
}

impl Slot {
    /// Copies in `code`, lets `link` change it, and makes it ready to run. Nothing knows the address yet.
    pub(super) fn fill(&mut self, code: &[u8], link: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<()> {
        assert!(code.len() <= self.size);
        // SAFETY: the slot is this value's own, and was taken under the lock that is still held.
        unsafe {
            let bytes = self.heap.memory.bytes(self.address, code.len());
            bytes.copy_from_slice(code);
            link(bytes)?;
            self.heap.memory.flush(self.address, code.len())
        }
    }

    /// Changes bytes within one aligned word, which other threads may be running or reading.
    ///
    /// # Safety
    /// The caller holds the table's lock, and the code is sound with the old bytes and with the new.
    pub(super) unsafe fn patch(&self, offset: u32, bytes: &[u8]) -> Result<()> {
        let (offset, within) = (offset as usize, offset as usize % PATCH);
        assert!(offset < self.size);
        let change = |word: &mut [u8; PATCH]| {
            word[within..][..bytes.len()].copy_from_slice(bytes);
            Ok(())
        };
        // SAFETY: as the caller promises. A slot is whole words.
        unsafe { self.heap.patch(self.address + offset - within, change) }
    }

    /// Sets the address that the personality is given.
    pub(super) fn set_exception_table(&mut self, address: usize) {
        self.fde()[..size_of::<usize>()].copy_from_slice(&address.to_le_bytes());
    }

    fn fde(&mut self) -> &mut [u8] {
        // SAFETY: the unwinder reads this part of an FDE only for a frame in its slot, and there is none yet.
        unsafe { std::slice::from_raw_parts_mut(std::ptr::with_exposed_provenance_mut(self.fde.0), self.fde.1) }
    }

    /// The start of its FDE.
    pub(super) fn unwind_entry(&self) -> *const u8 {
        std::ptr::with_exposed_provenance(self.fde.0 - FDE_HEAD)
    }

    /// Makes look-ups by address find `body`. It is called once.
    pub(super) fn publish(&self, body: Weak<Body>) {
        // SAFETY: the slot has had no owner.
        unsafe { directory::set_owner(self.address, Some(body)) }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let pool = &mut *write(&self.heap.pool);
        // SAFETY: no frame is in the slot, and whoever looks up any other address holds the pool's lock.
        unsafe { directory::set_owner(self.address, None) };
        pool.give_code(self.address..self.address + self.size, &self.heap.memory);
    }
}

/// The memory of one stub.
pub(super) struct Stub {
    pub(super) heap: Arc<Heap>,
    pub(super) address: usize,
}

impl Stub {
    /// # Safety
    /// The stub was taken under the table's lock, which is still held, and nothing knows its address yet.
    pub(super) unsafe fn fill(&self, code: [u8; stubs::BYTES]) -> Result<()> {
        // SAFETY: as the caller promises.
        unsafe {
            self.heap.memory.bytes(self.address, code.len()).copy_from_slice(&code);
            self.heap.memory.flush(self.address, code.len())
        }
    }
}

impl Drop for Stub {
    fn drop(&mut self) {
        write(&self.heap.pool).give_code(self.address..self.address + stubs::BYTES, &self.heap.memory);
    }
}

/// The memory of some data.
pub(super) struct Block {
    heap: Arc<Heap>,
    range: Range<usize>,
}

impl Block {
    pub(super) fn start(&self) -> usize {
        self.range.start
    }

    /// # Safety
    /// The caller holds the table's lock, and nothing is using those bytes of the block.
    pub(super) unsafe fn write(&self, address: usize, bytes: &[u8]) -> Result<()> {
        assert!(self.range.start <= address && address + bytes.len() <= self.range.end);
        self.heap.unshare()?;
        if !bytes.is_empty() {
            // SAFETY: as the caller promises.
            unsafe { self.heap.memory.bytes(address, bytes.len()) }.copy_from_slice(bytes);
        }
        Ok(())
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        write(&self.heap.pool).give(self.range.clone(), &self.heap.memory);
    }
}
