//! Addresses that a mapping may grow into.
//!
//! Addresses that are reserved count against a process's limit, though they have no memory. So large areas are not
//! reserved. They are put in a *lot* far from where the system maps anything, and only their used part is mapped.

use std::io;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::memory::{Mapping, page_size, require};

/// What an area in a lot has at first.
const FIRST_BYTES: usize = 256 << 10;
const LOT_BYTES: usize = 1 << 32;

/// Addresses whose first part is mapped, until this is dropped.
pub(crate) struct Area {
    pub(crate) all: Range<usize>,
    mapped: AtomicUsize,
}

impl Area {
    /// Areas of these sizes that follow each other, and are reserved whole.
    pub(crate) fn reserve<const N: usize>(sizes: [usize; N]) -> io::Result<[Area; N]> {
        let start = ManuallyDrop::new(Mapping::reserve(sizes.iter().sum())?).range().start;
        Ok(in_a_row(start, sizes).map(|all| Area { mapped: all.len().into(), all }))
    }

    /// Reserves the first part of `all`, unless something is there.
    fn begin(all: Range<usize>) -> io::Result<Area> {
        let len = all.len().min(FIRST_BYTES);
        std::mem::forget(Mapping::reserve_at(all.start, len)?);
        Ok(Area { all, mapped: len.into() })
    }

    pub(crate) fn mapped(&self) -> Range<usize> {
        self.all.start..self.all.start + self.mapped.load(Relaxed)
    }

    /// Lengthens the mapping to at least `len` bytes. One thread at a time does this.
    pub(crate) fn grow(&self, len: usize) -> io::Result<()> {
        let (old, page) = (self.mapped(), page_size());
        if len > old.len() {
            let len = len.next_power_of_two().min(self.all.len());
            // SAFETY: it cannot move, and takes only addresses that are unused.
            let last = unsafe { libc::mremap((old.end - page) as _, page, page + len - old.len(), 0) };
            require(last != libc::MAP_FAILED)?;
            self.mapped.store(len, Relaxed);
        }
        Ok(())
    }
}

impl Drop for Area {
    fn drop(&mut self) {
        // SAFETY: whatever points into the pages holds their owner.
        unsafe { libc::munmap(self.all.start as _, self.mapped().len()) };
    }
}

fn in_a_row<const N: usize>(mut start: usize, sizes: [usize; N]) -> [Range<usize>; N] {
    sizes.map(|size| {
        start += size;
        start - size..start
    })
}

/// The number of the first lot that may be free.
static NEXT_LOT: AtomicUsize = AtomicUsize::new(0);

/// Addresses that belong to whoever has mapped their first page.
pub(crate) struct Lot {
    claim: Mapping,
    number: usize,
    /// As random as the system's own addresses.
    seed: usize,
}

impl Lot {
    /// A free one, unless the address space has no room for any.
    pub(crate) fn claim() -> Option<Lot> {
        static USUAL: LazyLock<usize> = LazyLock::new(|| Mapping::reserve(1).map_or(0, |probe| probe.range().start));
        let (first, end) = ((*USUAL / 4).div_ceil(LOT_BYTES), *USUAL / 2 / LOT_BYTES);
        let mut numbers = std::iter::repeat_with(|| NEXT_LOT.fetch_add(1, Relaxed)).take_while(|&n| first + n < end);
        numbers.find_map(|number| {
            let claim = Mapping::reserve_at((first + number) * LOT_BYTES, page_size()).ok()?;
            Some(Lot { claim, number, seed: *USUAL / page_size() })
        })
    }

    /// Areas of these sizes that follow each other in the first or second half of the lot, and fill less than that.
    pub(crate) fn areas<const N: usize>(&self, half: usize, sizes: [usize; N]) -> io::Result<[Area; N]> {
        let spare_pages = (LOT_BYTES / 2 - sizes.iter().sum::<usize>()) / page_size();
        let start = self.claim.range().start + half * LOT_BYTES / 2 + (1 + self.seed % spare_pages) * page_size();
        let areas: Vec<_> = in_a_row(start, sizes).into_iter().map(Area::begin).collect::<io::Result<_>>()?;
        Ok(areas.try_into().unwrap_or_else(|_| unreachable!("there is one for each size")))
    }
}

impl Drop for Lot {
    fn drop(&mut self) {
        NEXT_LOT.fetch_min(self.number, Relaxed);
    }
}
