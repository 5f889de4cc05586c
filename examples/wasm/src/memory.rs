//! Linear memories. Each reserves every address that an index and an offset can reach, so an access needs no check: one
//! that is out of bounds faults.

use std::cell::Cell;
use std::io;

use wasmparser::MemoryType;

use crate::{Error, Result};

pub const PAGE_BITS: u32 = 16;
const MAX_PAGES: u64 = 1 << (32 - PAGE_BITS);
/// An index and an offset of 32 bits each, and a page for the width of the access.
const RESERVED_BYTES: usize = (2 << 32) + (1 << PAGE_BITS);

pub struct Memory {
    /// The accessible size, which compiled code reads.
    pub bytes: Cell<usize>,
    /// It never moves.
    pub base: *mut u8,
    pub maximum: Option<u64>,
}

impl Memory {
    pub fn new(ty: &MemoryType) -> Result<Memory> {
        let refused = || Error::Resource(format!("cannot map a linear memory: {}", io::Error::last_os_error()));
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: the system chooses addresses that nothing else has.
        let base = unsafe { libc::mmap(std::ptr::null_mut(), RESERVED_BYTES, libc::PROT_NONE, flags, -1, 0) };
        if base == libc::MAP_FAILED {
            return Err(refused());
        }
        let memory = Memory { bytes: Cell::new(0), base: base.cast(), maximum: ty.maximum };
        memory.grow(ty.initial).ok_or_else(refused)?;
        Ok(memory)
    }

    pub fn pages(&self) -> u64 {
        self.bytes.get() as u64 >> PAGE_BITS
    }

    /// Adds pages of zeros, and gives how many there were.
    pub fn grow(&self, more: u64) -> Option<u64> {
        let before = self.pages();
        let after = Some(before + more).filter(|&after| after <= self.maximum.unwrap_or(MAX_PAGES))?;
        let bytes = (after as usize) << PAGE_BITS;
        // SAFETY: this is within the reservation.
        (unsafe { libc::mprotect(self.base.cast(), bytes, libc::PROT_READ | libc::PROT_WRITE) } == 0).then(|| {
            self.bytes.set(bytes);
            before
        })
    }

    pub fn contents(&self) -> &[Cell<u8>] {
        // SAFETY: these bytes are accessible, a memory never shrinks, and only one thread uses it.
        unsafe { std::slice::from_raw_parts(self.base.cast(), self.bytes.get()) }
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: the instances that had its address are gone.
        unsafe { libc::munmap(self.base.cast(), RESERVED_BYTES) };
    }
}

/// The `count` items from `start` on, if they are all there.
pub fn range<T>(items: &[T], start: u32, count: u32) -> Option<&[T]> {
    items.get(start as usize..)?.get(..count as usize)
}
