//! Which of a JIT's memory is free.
//!
//! Registering each function with libgcc would cost a lock, an allocation, and a list that every throw and every free
//! searches from the start. So code lives in *slabs* of equal slots, and a slab is registered once, with an FDE for
//! each slot. Defining a function just writes the rest of its slot's FDE.
//!
//! Another processor may still hold instructions from code that was freed (Intel SDM, "Handling Self- and
//! Cross-Modifying Code"). So such memory waits in *quarantine* until all threads have been serialised, which is one
//! system call for many functions.

use std::alloc::Layout;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use tiedown_mir::{Error, Result};

use super::directory::Listing;
use super::memory::Memory;
use super::personality::personality;
use super::ranges::Ranges;
use crate::arch::stubs;
use crate::os::memory::page_size;
use crate::os::process::serialise_threads;
use crate::os::unwinder::{FDE_HEAD, FrameTable, Unwinder};

/// Slots are multiples of a cache line.
const LINE: usize = 64;
/// A size's slabs double up to this, so that there are few for libgcc to search.
const LARGEST_SLAB: usize = 1 << 20;
/// The quarantine is emptied when it has this many slots and stubs, or this many bytes.
const QUARANTINE: (usize, usize) = (256, 256 << 10);
/// Data takes multiples of this, so that alignment leaves few gaps.
const GRANULE: usize = 16;

pub(super) struct Pool {
    unwinder: Unwinder,
    pages: Ranges,
    constants: Ranges,
    data: Ranges,
    /// By address.
    slabs: BTreeMap<usize, Slab>,
    /// The slot size and address of each slab that has a free slot.
    open: BTreeSet<(usize, usize)>,
    stubs: Vec<usize>,
    quarantine: Vec<Range<usize>>,
    quarantined_bytes: usize,
    /// What was freed while the memory was forked, and so could not be cleared.
    uncleared: Vec<Range<usize>>,
    /// The bytes in slots and stubs.
    pub(super) used: usize,
    /// The JIT is gone, so nothing will be used again.
    pub(super) closed: bool,
}

struct Slab {
    len: usize,
    slot: usize,
    frames: FrameTable,
    free: Vec<u32>,
    _listing: Listing,
}

/// The bytes of the FDE for a slot of this size.
fn fde_bytes(slot: usize) -> usize {
    (LINE + slot / 4).next_multiple_of(8)
}

/// The size of slot that has room for this much code, and this much of an FDE after its head.
pub(super) fn slot_size(code: usize, align: usize, fde_tail: usize) -> usize {
    let bytes = code.max((FDE_HEAD + fde_tail).saturating_sub(LINE) * 4).max(1);
    // There are four sizes to each doubling.
    let size = bytes.next_multiple_of((bytes.next_power_of_two() / 8).max(LINE));
    if align > LINE { size.max(align).next_power_of_two() } else { size }
}

/// Maps what was `taken` from `free`, or else gives it back.
fn mapped(taken: Option<Range<usize>>, free: &mut Ranges, memory: &Memory) -> Result<Option<Range<usize>>> {
    taken.iter().try_for_each(|range| memory.extend(range).inspect_err(|_| free.give(range.clone())))?;
    Ok(taken)
}

impl Slab {
    fn new(unwinder: Unwinder, pages: Range<usize>, slot: usize) -> Slab {
        let (len, count) = (pages.len(), pages.len() / slot);
        let frames = FrameTable::new(unwinder, personality as *const () as usize, pages.clone(), slot, fde_bytes(slot));
        Slab { len, slot, frames, free: (0..count as u32).rev().collect(), _listing: Listing::new(pages, slot) }
    }

    fn is_empty(&self) -> bool {
        self.free.len() == self.len / self.slot
    }
}

impl Pool {
    pub(super) fn new(memory: &Memory, unwinder: Unwinder) -> Pool {
        let [pages, constants, data] =
            [&memory.code, &memory.constants, &memory.data].map(|all| Ranges::new(all.clone()));
        let (slabs, open, stubs, quarantine, quarantined_bytes, uncleared, used, closed) = Default::default();
        Pool {
            unwinder,
            pages,
            constants,
            data,
            slabs,
            open,
            stubs,
            quarantine,
            quarantined_bytes,
            uncleared,
            used,
            closed,
        }
    }

    /// Makes the memory this process's own, if it is not.
    pub(super) fn unshare(&mut self, memory: &Memory) -> Result<()> {
        if memory.is_forked() {
            // SAFETY: nothing writes forked memory, and only the holder of the pool clears any.
            unsafe { memory.unshare() }?;
            std::mem::take(&mut self.uncleared).into_iter().for_each(|range| self.give(range, memory));
        }
        Ok(())
    }

    /// The address of a slot, and the tail of its FDE.
    pub(super) fn take_slot(&mut self, size: usize, memory: &Memory) -> Result<(usize, *mut [u8])> {
        let start = self.take_code(memory, |pool| {
            if let Some(start) = pool.open_slabs(size).next() {
                return Ok(Some(start));
            }
            let held: usize = pool.slabs.values().filter(|slab| slab.slot == size).map(|slab| slab.len).sum();
            let (page, largest) = (page_size(), LARGEST_SLAB.min(memory.code.len() / 16));
            let needed = size.next_multiple_of(page);
            let wanted = (held.min(largest) / size * size).next_multiple_of(page).max(needed);
            let pages = pool.pages.take(wanted, page).or_else(|| pool.pages.take(needed, page));
            let Some(pages) = mapped(pages, &mut pool.pages, memory)? else { return Ok(None) };
            pool.open.insert((size, pages.start));
            pool.slabs.insert(pages.start, Slab::new(pool.unwinder, pages.clone(), size));
            Ok(Some(pages.start))
        })?;
        let slab = self.slabs.get_mut(&start).expect("an open slab exists");
        let index = slab.free.pop().expect("an open slab has a free slot") as usize;
        if slab.free.is_empty() {
            self.open.remove(&(size, start));
        }
        self.used += size;
        Ok((start + index * size, slab.frames.tail(index)))
    }

    pub(super) fn take_stub(&mut self, memory: &Memory) -> Result<usize> {
        let address = self.take_code(memory, |pool| {
            if pool.stubs.is_empty() {
                let (free, size) = (&mut pool.pages, page_size());
                let page = if memory.grows() { free.take(size, size) } else { free.take_last(size) };
                pool.stubs.extend(mapped(page, free, memory)?.unwrap_or(0..0).step_by(stubs::BYTES).rev());
            }
            Ok(pool.stubs.pop())
        })?;
        self.used += stubs::BYTES;
        Ok(address)
    }

    /// Zeroed memory for data.
    pub(super) fn take_data(
        &mut self,
        layout: Layout,
        writable: bool,
        memory: &Memory,
    ) -> Result<Option<Range<usize>>> {
        let free = if writable { &mut self.data } else { &mut self.constants };
        // Distinct objects have distinct addresses.
        let size = layout.size().max(1).next_multiple_of(GRANULE);
        mapped(free.take(size, layout.align()), free, memory)
    }

    /// Takes back a slot or a stub.
    pub(super) fn give_code(&mut self, code: Range<usize>, memory: &Memory) {
        self.used -= code.len();
        self.quarantined_bytes += code.len();
        self.quarantine.push(code);
        if self.quarantine.len() >= QUARANTINE.0 || self.quarantined_bytes >= QUARANTINE.1 {
            self.empty_quarantine(memory);
        }
    }

    /// Takes back data, or pages of code.
    pub(super) fn give(&mut self, range: Range<usize>, memory: &Memory) {
        if memory.is_forked() {
            return self.uncleared.push(range);
        }
        // SAFETY: it is free, and a fork waits for the holder of the pool.
        unsafe { memory.clear(range.clone()) };
        match range.start {
            start if start < memory.constants.start => self.pages.give(range),
            start if start < memory.data.start => self.constants.give(range),
            _ => self.data.give(range),
        }
    }

    /// Takes code memory with `take`, emptying the quarantine and giving up the empty slabs before it fails.
    fn take_code<T>(&mut self, memory: &Memory, take: impl Fn(&mut Pool) -> Result<Option<T>>) -> Result<T> {
        self.unshare(memory)?;
        if let Some(taken) = take(self)? {
            return Ok(taken);
        }
        self.empty_quarantine(memory);
        let empty: Vec<_> = self.slabs.iter().filter(|(_, slab)| slab.is_empty()).map(|(&start, _)| start).collect();
        empty.into_iter().for_each(|start| self.release(start, memory));
        take(self)?
            .ok_or_else(|| Error::out_of_memory(format!("out of code memory: `code_bytes` is {}", memory.code.len())))
    }

    fn empty_quarantine(&mut self, memory: &Memory) {
        // After a failure the memory just waits longer.
        if self.quarantine.is_empty() || !self.closed && serialise_threads().is_err() {
            return;
        }
        self.quarantined_bytes = 0;
        while let Some(code) = self.quarantine.pop() {
            if code.len() == stubs::BYTES { self.stubs.push(code.start) } else { self.free_slot(code, memory) }
        }
    }

    fn free_slot(&mut self, slot: Range<usize>, memory: &Memory) {
        let (start, slab) = self.slab_of(slot.start);
        slab.free.push(((slot.start - start) / slot.len()) as u32);
        let (is_empty, was_full) = (slab.is_empty(), slab.free.len() == 1);
        if was_full {
            self.open.insert((slot.len(), start));
        }
        // One empty slab of a size is kept, so that defining and freeing in turn maps nothing.
        let is_spare = |other: &usize| *other != start && self.slabs[other].is_empty();
        if let Some(other) = is_empty.then(|| self.open_slabs(slot.len()).find(is_spare)).flatten() {
            self.release(other.max(start), memory);
        }
    }

    fn release(&mut self, start: usize, memory: &Memory) {
        if let Some((len, slot)) = self.slabs.remove(&start).map(|slab| (slab.len, slab.slot)) {
            self.open.remove(&(slot, start));
            self.give(start..start + len, memory);
        }
    }

    fn slab_of(&mut self, address: usize) -> (usize, &mut Slab) {
        let (&start, slab) = self.slabs.range_mut(..=address).next_back().expect("a slot is in a slab");
        (start, slab)
    }

    fn open_slabs(&self, slot: usize) -> impl Iterator<Item = usize> {
        self.open.range((slot, 0)..(slot + 1, 0)).map(|&(_, start)| start)
    }
}
