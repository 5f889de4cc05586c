//! The interpreter's memory: separate objects, of which every access must lie within one.

use std::collections::BTreeMap;

use super::Stop;

/// Functions and labels have addresses below this, where there are no objects.
const HEAP: u64 = 0x2000_0000;
const STACK: u64 = 0xc000_0000;
const END: u64 = 0xffff_0000;
/// Unused addresses after each object, so that a small overrun reaches no other.
const GAP: u64 = 64;
/// The most bytes that may be in use at once.
const CAPACITY: u64 = 1 << 28;

/// Objects at addresses that fit in 32 bits.
#[derive(Clone, Debug)]
pub struct Memory {
    /// What each `patchable_const` gives, by its id in any function. One that is missing is zero.
    pub patchable: BTreeMap<u64, u64>,
    objects: BTreeMap<u64, Object>,
    heap: u64,
    /// The stack grows upwards, which no valid program can tell.
    pub(super) stack: u64,
    used: u64,
    /// Every byte that nothing has written.
    pub(super) undefined: u8,
}

#[derive(Clone, Debug)]
struct Object {
    bytes: Vec<u8>,
    writable: bool,
}

impl Memory {
    pub(super) fn new(shift: u64, undefined: u8) -> Self {
        let (patchable, objects) = Default::default();
        Memory { patchable, objects, heap: HEAP + shift, stack: STACK + shift, used: 0, undefined }
    }

    /// The address of a new object of zeros. `align` is a power of two.
    pub fn allocate(&mut self, size: u64, align: u32) -> Result<u64, Stop> {
        let address = self.place(self.heap..STACK, size, align, 0)?;
        self.heap = address + size + GAP;
        Ok(address)
    }

    /// A new object on the stack. It is not zeros, so that a program which counts on that shows it.
    pub(super) fn push(&mut self, size: u64, align: u32) -> Result<u64, Stop> {
        let address = self.place(self.stack..END, size, align, self.undefined)?;
        self.stack = address + size + GAP;
        Ok(address)
    }

    fn place(&mut self, room: std::ops::Range<u64>, size: u64, align: u32, fill: u8) -> Result<u64, Stop> {
        let address = room.start.next_multiple_of(align.max(1).into());
        if size > CAPACITY - self.used || address + size + GAP > room.end {
            return Err(Stop::OutOfMemory);
        }
        self.used += size;
        self.objects.insert(address, Object { bytes: vec![fill; size as usize], writable: true });
        Ok(address)
    }

    /// Frees the object that starts at `address`. Its addresses are not used again.
    pub fn free(&mut self, address: u64) -> Result<(), Stop> {
        let object = self.objects.remove(&address).ok_or(Stop::BadAccess(address))?;
        self.used -= object.bytes.len() as u64;
        Ok(())
    }

    /// Frees what was pushed since [`stack`](Self::stack) was `mark`.
    pub(super) fn pop_to(&mut self, mark: u64) {
        while let Some(last) = self.objects.last_entry().filter(|last| *last.key() >= mark) {
            self.used -= last.remove().bytes.len() as u64;
        }
        self.stack = mark;
    }

    pub(super) fn protect(&mut self, address: u64) {
        self.objects.entry(address).and_modify(|object| object.writable = false);
    }

    /// The `len` bytes at `address`.
    pub fn bytes(&self, address: u64, len: u64) -> Result<&[u8], Stop> {
        let (start, object) = self.objects.range(..=address).next_back().ok_or(Stop::BadAccess(address))?;
        let rest = object.bytes.get((address - start) as usize..);
        rest.and_then(|rest| rest.get(..len as usize)).ok_or(Stop::BadAccess(address))
    }

    /// The same, to write.
    pub(crate) fn bytes_mut(&mut self, address: u64, len: u64) -> Result<&mut [u8], Stop> {
        let found = self.objects.range_mut(..=address).next_back().filter(|(_, object)| object.writable);
        let rest = found.and_then(|(start, object)| object.bytes.get_mut((address - start) as usize..));
        rest.and_then(|rest| rest.get_mut(..len as usize)).ok_or(Stop::BadAccess(address))
    }

    /// Writes `bytes` at `address`.
    pub fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), Stop> {
        self.bytes_mut(address, bytes.len() as u64).map(|place| place.copy_from_slice(bytes))
    }

    /// Copies `len` bytes between ranges that may overlap.
    pub fn copy(&mut self, to: u64, from: u64, len: u64) -> Result<(), Stop> {
        if len == 0 {
            return Ok(());
        }
        let bytes = self.bytes(from, len)?.to_vec();
        self.write(to, &bytes)
    }

    /// Sets `len` bytes to `byte`.
    pub fn fill(&mut self, to: u64, byte: u8, len: u64) -> Result<(), Stop> {
        if len == 0 { Ok(()) } else { self.bytes_mut(to, len).map(|place| place.fill(byte)) }
    }
}
