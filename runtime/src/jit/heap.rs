//! Allocates code memory, with its unwind information.
//!
//! Registering each function with libgcc would cost a lock, an allocation, and a list that every throw and every free
//! searches from the start. So code lives in *slabs* of equal slots, and a slab is registered once, with an FDE for
//! each slot. libgcc remembers only where each FDE is and which addresses it covers, and those never change: defining
//! a function just writes the rest of its slot's FDE.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::{Arc, PoisonError, RwLock, RwLockWriteGuard, Weak};

use tiedown_mir::{Error, Result};

use super::function::Body;
use super::memory::{Memory, PAGE};
use super::{JitOptions, personality};
use tiedown_codegen::unwind;

unsafe extern "C" {
    fn __register_frame(entries: *const u8);
    fn __deregister_frame(entries: *const u8);
}

/// Slots are multiples of a cache line.
const LINE: usize = 64;
/// A size's slabs double up to this, so that there are few for libgcc to search.
const LARGEST_SLAB: usize = 1 << 20;
/// The bytes of a [`Cell`].
pub(super) const CELL: usize = 32;
/// In an FDE: the length, the CIE pointer, the address, the range and the augmentation's length come before the
/// pointer to the exception table, and then the instructions.
const TABLE_FIELD: usize = 25;
const INSTRUCTIONS: usize = TABLE_FIELD + 8;

/// Every live heap, so that an address leads to its function whichever JIT made it. Compiling and defining never
/// touch this.
static HEAPS: RwLock<Vec<(Range<usize>, Weak<Heap>)>> = RwLock::new(Vec::new());

pub(super) struct Heap {
    // Declared first, so that slabs leave libgcc before their addresses can be mapped again.
    pool: RwLock<Pool>,
    pub(super) memory: Memory,
}

#[derive(Default)]
struct Pool {
    /// The end of each run of free pages, by its start.
    free: BTreeMap<usize, usize>,
    /// By address.
    slabs: BTreeMap<usize, Slab>,
    /// The slot size and address of each slab that has a free slot.
    open: BTreeSet<(usize, usize)>,
    cells: Vec<usize>,
    used: usize,
}

struct Slab {
    len: usize,
    slot: usize,
    /// A CIE, an FDE for each slot, and a terminator. A raw pointer, since libgcc reads it too.
    entries: *mut [u8],
    first_fde: usize,
    free: Vec<u32>,
    owners: Vec<Weak<Body>>,
}

// SAFETY: `entries` is an allocation that the slab owns, and each FDE is written only by the holder of its slot.
unsafe impl Send for Slab {}
// SAFETY: as above.
unsafe impl Sync for Slab {}

/// The bytes of the FDE for a slot of this size.
fn fde_bytes(slot: usize) -> usize {
    (LINE + slot / 4).next_multiple_of(8)
}

/// The slot size for `bytes`: there are four to each doubling.
fn slot_size(bytes: usize) -> usize {
    bytes.max(1).next_multiple_of((bytes.next_power_of_two() / 8).max(LINE))
}

impl Slab {
    fn new(pages: Range<usize>, slot: usize) -> Slab {
        let (count, mut entries) = (pages.len() / slot, Vec::new());
        let personality = (personality::personality as *const () as usize).to_le_bytes();
        let absolute = unwind::encoding::ABSOLUTE;
        unwind::common_entry(&mut entries, super::ON_ENTRY, absolute, Some((absolute, &personality)));
        let first_fde = entries.len();
        entries.reserve_exact(count * fde_bytes(slot) + 4);
        for start in pages.clone().step_by(slot).take(count) {
            unwind::entry(&mut entries, |out| {
                let end = out.len() - 4 + fde_bytes(slot);
                out.extend((out.len() as u32).to_le_bytes());
                out.extend([start, slot].into_iter().flat_map(usize::to_le_bytes).chain([8]));
                out.resize(end, 0);
            });
        }
        entries.extend([0; 4]);
        let entries = Box::into_raw(entries.into_boxed_slice());
        // SAFETY: the entries are well formed, and stay until `drop` withdraws them.
        unsafe { __register_frame(entries.cast()) };
        let (free, owners) = ((0..count as u32).rev().collect(), (0..count).map(|_| Weak::new()).collect());
        Slab { len: pages.len(), slot, entries, first_fde, free, owners }
    }

    fn is_empty(&self) -> bool {
        self.free.len() == self.owners.len()
    }
}

impl Drop for Slab {
    fn drop(&mut self) {
        // SAFETY: `new` made and registered it, and no code of the slab is running.
        unsafe {
            __deregister_frame(self.entries.cast());
            drop(Box::from_raw(self.entries));
        }
    }
}

impl Pool {
    fn take_pages(&mut self, len: usize) -> Option<Range<usize>> {
        let (&start, &end) = self.free.iter().find(|&(start, end)| end - start >= len)?;
        self.free.remove(&start);
        if start + len < end {
            self.free.insert(start + len, end);
        }
        Some(start..start + len)
    }

    /// Pages of cells are never given back, so they come from the far end, where they do not split the free runs.
    fn take_last_page(&mut self) -> Option<Range<usize>> {
        let (start, end) = self.free.pop_last()?;
        if start < end - PAGE {
            self.free.insert(start, end - PAGE);
        }
        Some(end - PAGE..end)
    }

    /// Takes pages with `take`, giving up the empty slabs before it fails.
    fn pages(&mut self, memory: &Memory, take: impl Fn(&mut Pool) -> Option<Range<usize>>) -> Result<Range<usize>> {
        if let Some(pages) = take(self) {
            return Ok(pages);
        }
        let empty: Vec<_> = self.slabs.iter().filter(|(_, slab)| slab.is_empty()).map(|(&start, _)| start).collect();
        empty.into_iter().for_each(|start| self.release(start, memory));
        take(self).ok_or_else(|| Error::new(format!("out of code memory: the limit is {} bytes", memory.code.len())))
    }

    fn release(&mut self, mut start: usize, memory: &Memory) {
        let Some(slab) = self.slabs.remove(&start) else { return };
        self.open.remove(&(slab.slot, start));
        let mut end = start + slab.len;
        // SAFETY: every slot is free.
        unsafe { memory.discard(start..end) };
        end = self.free.remove(&end).unwrap_or(end);
        if let Some((&before, _)) = self.free.range(..start).next_back().filter(|&(_, &before)| before == start) {
            start = before;
        }
        self.free.insert(start, end);
    }

    fn open_slabs(&self, slot: usize) -> impl Iterator<Item = usize> {
        self.open.range((slot, 0)..(slot + 1, 0)).map(|&(_, start)| start)
    }

    fn owner(&self, address: usize) -> Option<&Weak<Body>> {
        let (start, slab) = self.slabs.range(..=address).next_back()?;
        slab.owners.get((address - start) / slab.slot)
    }
}

impl Heap {
    pub(super) fn new(options: &JitOptions) -> Result<Arc<Heap>> {
        let memory = Memory::new(options)?;
        let pool = Pool { free: BTreeMap::from([(memory.code.start, memory.code.end)]), ..Pool::default() };
        let heap = Arc::new(Heap { pool: RwLock::new(pool), memory });
        let mut heaps = HEAPS.write().unwrap_or_else(PoisonError::into_inner);
        heaps.retain(|(_, heap)| heap.strong_count() > 0);
        heaps.push((heap.memory.code.clone(), Arc::downgrade(&heap)));
        Ok(heap)
    }

    /// Calls `found` with the owner of the slot that holds `address`, in any heap. It allocates nothing.
    pub(super) fn with_owner<T>(address: usize, found: impl FnOnce(&Weak<Body>) -> Option<T>) -> Option<T> {
        let heap = {
            let heaps = HEAPS.read().unwrap_or_else(PoisonError::into_inner);
            heaps.iter().filter(|(code, _)| code.contains(&address)).find_map(|(_, heap)| heap.upgrade())?
        };
        found(heap.pool.read().unwrap_or_else(PoisonError::into_inner).owner(address)?)
    }

    /// The bytes in slots and cells.
    pub(super) fn used(&self) -> usize {
        self.pool().used
    }

    /// Room for `bytes` of code and `unwind_bytes` of call frame instructions.
    pub(super) fn slot(self: &Arc<Self>, bytes: usize, align: usize, unwind_bytes: usize) -> Result<Slot> {
        self.memory.check_owner()?;
        if align > PAGE {
            return Err(Error::new(format!("JIT code cannot be aligned to {align} bytes, which is more than a page")));
        }
        let mut size = slot_size(bytes.max((INSTRUCTIONS + unwind_bytes).saturating_sub(LINE) * 4));
        if align > LINE {
            size = size.max(align).next_power_of_two();
        }
        let pool = &mut *self.pool();
        let open = pool.open_slabs(size).next();
        let start = match open {
            Some(start) => start,
            None => {
                let held: usize = pool.slabs.values().filter(|slab| slab.slot == size).map(|slab| slab.len).sum();
                let needed = size.next_multiple_of(PAGE);
                let largest = LARGEST_SLAB.min(self.memory.code.len() / 16);
                let wanted = (held.min(largest) / size * size).next_multiple_of(PAGE).max(needed);
                let pages =
                    pool.pages(&self.memory, |pool| pool.take_pages(wanted).or_else(|| pool.take_pages(needed)))?;
                pool.open.insert((size, pages.start));
                pool.slabs.insert(pages.start, Slab::new(pages.clone(), size));
                pages.start
            }
        };
        let slab = pool.slabs.get_mut(&start).expect("an open slab exists");
        let index = slab.free.pop().expect("an open slab has a free slot") as usize;
        if slab.free.is_empty() {
            pool.open.remove(&(size, start));
        }
        pool.used += size;
        let fde = slab.entries.cast::<u8>() as usize + slab.first_fde + index * fde_bytes(size);
        Ok(Slot { heap: self.clone(), address: start + index * size, size, slab: start, fde })
    }

    /// [`CELL`] bytes of code memory, holding what `contents` gives for their address.
    pub(super) fn cell(self: &Arc<Self>, contents: impl FnOnce(usize) -> [u8; CELL]) -> Result<Cell> {
        self.memory.check_owner()?;
        let pool = &mut *self.pool();
        if pool.cells.is_empty() {
            let page = pool.pages(&self.memory, Pool::take_last_page)?;
            pool.cells.extend(page.step_by(CELL).rev());
        }
        let address = pool.cells.pop().expect("the list was just filled");
        pool.used += CELL;
        // SAFETY: the cell was free.
        unsafe {
            self.memory.bytes(address, CELL).copy_from_slice(&contents(address));
            self.memory.flush(address, CELL);
        }
        Ok(Cell { heap: self.clone(), address })
    }

    fn pool(&self) -> RwLockWriteGuard<'_, Pool> {
        self.pool.write().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The memory of one function. It is free again on drop.
pub(super) struct Slot {
    pub(super) heap: Arc<Heap>,
    pub(super) address: usize,
    size: usize,
    slab: usize,
    fde: usize,
}

impl Slot {
    /// The first `len` bytes, to fill before anything learns the address.
    pub(super) fn bytes(&mut self, len: usize) -> &mut [u8] {
        // SAFETY: the slot is this value's own.
        unsafe { self.heap.memory.bytes(self.address, len.min(self.size)) }
    }

    /// Makes the first `len` bytes ready to run.
    pub(super) fn flush(&mut self, len: usize) {
        // SAFETY: the slot is this value's own.
        unsafe { self.heap.memory.flush(self.address, len.min(self.size)) }
    }

    /// Sets the call frame instructions.
    pub(super) fn set_instructions(&mut self, instructions: &[u8]) {
        let (used, unused) = self.fde_tail()[INSTRUCTIONS - TABLE_FIELD..].split_at_mut(instructions.len());
        used.copy_from_slice(instructions);
        unused.fill(0);
    }

    /// Sets the address that the personality is given.
    pub(super) fn set_exception_table(&mut self, address: usize) {
        self.fde_tail()[..INSTRUCTIONS - TABLE_FIELD].copy_from_slice(&address.to_le_bytes());
    }

    fn fde_tail(&mut self) -> &mut [u8] {
        let len = fde_bytes(self.size) - TABLE_FIELD;
        // SAFETY: libgcc reads this part of an FDE only to unwind a frame in its slot, and there is none yet.
        unsafe { std::slice::from_raw_parts_mut((self.fde + TABLE_FIELD) as *mut u8, len) }
    }

    /// Makes look-ups by address find `body`.
    pub(super) fn publish(&self, body: Weak<Body>) {
        if let Some(slab) = self.heap.pool().slabs.get_mut(&self.slab) {
            slab.owners[(self.address - self.slab) / self.size] = body;
        }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let pool = &mut *self.heap.pool();
        let Some(slab) = pool.slabs.get_mut(&self.slab) else { return };
        let index = (self.address - self.slab) / self.size;
        slab.owners[index] = Weak::new();
        slab.free.push(index as u32);
        pool.used -= self.size;
        pool.open.insert((self.size, self.slab));
        // One empty slab of a size is kept, so that defining and freeing in turn makes no system call.
        if slab.is_empty() {
            let other = pool.open_slabs(self.size).find(|&start| start != self.slab && pool.slabs[&start].is_empty());
            if let Some(other) = other {
                pool.release(other.max(self.slab), &self.heap.memory);
            }
        }
    }
}

/// A few bytes of code memory, for a stub. They are free again on drop.
pub(super) struct Cell {
    pub(super) heap: Arc<Heap>,
    pub(super) address: usize,
}

impl Drop for Cell {
    fn drop(&mut self) {
        let mut pool = self.heap.pool();
        pool.cells.push(self.address);
        pool.used -= CELL;
    }
}
