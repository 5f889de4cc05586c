//! The process's unwinder, which may be libgcc's, LLVM's or another.

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::ptr;
use std::sync::LazyLock;

use tiedown_codegen::unwind;
use tiedown_mir::{Error, Result};

use super::loader::Definition;
use crate::arch;

unsafe extern "C" {
    fn __register_frame(entries: *const u8);
    fn __deregister_frame(entries: *const u8);
    fn _Unwind_FindEnclosingFunction(pc: *const c_void) -> usize;
    /// `bases` gets the text, data and function addresses.
    fn _Unwind_Find_FDE(pc: *const c_void, bases: *mut [usize; 3]) -> *const u8;
    pub(crate) fn _Unwind_GetLanguageSpecificData(context: *mut c_void) -> usize;
    pub(crate) fn _Unwind_GetIP(context: *mut c_void) -> usize;
    pub(crate) fn _Unwind_GetCFA(context: *mut c_void) -> usize;
    pub(crate) fn _Unwind_SetIP(context: *mut c_void, address: usize);
    pub(crate) fn _Unwind_SetGR(context: *mut c_void, column: c_int, value: usize);
}

/// What `__register_frame` takes.
#[derive(Clone, Copy)]
pub(crate) enum Unwinder {
    /// An FDE and all that follow it, as in libgcc.
    Section,
    /// One FDE, as in LLVM's libunwind.
    EachEntry,
}

impl Unwinder {
    /// Finds the way that works, by registering some bytes as two functions and asking the unwinder for the second.
    pub(crate) fn of_process() -> Result<Unwinder> {
        static FOUND: LazyLock<Option<Unwinder>> = LazyLock::new(|| {
            let bytes = [0u8; 16];
            let (code, second) = (bytes.as_ptr() as usize, bytes.as_ptr() as usize + bytes.len() / 2);
            [Unwinder::Section, Unwinder::EachEntry].into_iter().find(|&unwinder| {
                let _table = FrameTable::new(unwinder, code, code..code + bytes.len(), bytes.len() / 2, 64);
                // SAFETY: it takes any address.
                unsafe { _Unwind_FindEnclosingFunction(ptr::without_provenance(second + 2)) == second }
            })
        });
        FOUND.ok_or_else(|| {
            let library = Definition::at(_Unwind_FindEnclosingFunction as *const () as usize);
            let library = library.map(|found| found.library).unwrap_or_default();
            Error::unsupported(format!(
                "this process unwinds with {library}, which cannot be told of JIT frames, so a panic or exception would \
                 abort there: link libgcc_s or LLVM's libunwind before it"
            ))
        })
    }
}

/// In an FDE: the length, the CIE pointer, the address, the range and the augmentation's length.
pub(crate) const FDE_HEAD: usize = 25;

/// Unwind information for code in equal slots, which the unwinder knows until this is dropped.
///
/// It remembers only where each FDE is and which addresses it covers. So the rest of an FDE, from its pointer to the
/// exception table on, can be written whenever its slot has no frame.
pub(crate) struct FrameTable {
    /// A CIE, an FDE for each slot, and a terminator. A raw pointer, since the unwinder reads it too.
    entries: *mut [u8],
    first_fde: usize,
    fde_bytes: usize,
    unwinder: Unwinder,
}

// SAFETY: the table owns `entries`, and does not itself touch the parts that it hands out.
unsafe impl Send for FrameTable {}
// SAFETY: as above.
unsafe impl Sync for FrameTable {}

impl FrameTable {
    pub(crate) fn new(
        unwinder: Unwinder,
        personality: usize,
        code: Range<usize>,
        slot: usize,
        fde_bytes: usize,
    ) -> FrameTable {
        let (count, mut entries, absolute) = (code.len() / slot, Vec::new(), unwind::encoding::ABSOLUTE);
        let personality = personality.to_le_bytes();
        unwind::common_entry(&mut entries, arch::ON_ENTRY, absolute, Some((absolute, &personality)));
        let first_fde = entries.len();
        entries.reserve_exact(count * fde_bytes + 4);
        for start in code.step_by(slot).take(count) {
            unwind::entry(&mut entries, |out| {
                let end = out.len() - 4 + fde_bytes;
                out.extend((out.len() as u32).to_le_bytes());
                out.extend([start, slot].into_iter().flat_map(usize::to_le_bytes).chain([size_of::<usize>() as u8]));
                out.resize(end, 0);
            });
        }
        entries.extend([0; 4]);
        let table = FrameTable { entries: Box::into_raw(entries.into_boxed_slice()), first_fde, fde_bytes, unwinder };
        // SAFETY: the entries are well formed, and stay until `drop` withdraws them.
        table.registered().for_each(|entry| unsafe { __register_frame(entry) });
        table
    }

    /// The part of a slot's FDE after its head.
    pub(crate) fn tail(&self, slot: usize) -> *mut [u8] {
        let start = self.entries.cast::<u8>().wrapping_add(self.first_fde + slot * self.fde_bytes + FDE_HEAD);
        ptr::slice_from_raw_parts_mut(start, self.fde_bytes - FDE_HEAD)
    }

    fn registered(&self) -> impl Iterator<Item = *const u8> {
        let offsets = match self.unwinder {
            Unwinder::Section => self.first_fde..self.first_fde + 1,
            Unwinder::EachEntry => self.first_fde..self.entries.len() - 4,
        };
        offsets.step_by(self.fde_bytes).map(|offset| self.entries.cast::<u8>().cast_const().wrapping_add(offset))
    }
}

impl Drop for FrameTable {
    fn drop(&mut self) {
        // SAFETY: `new` made and registered the entries, and none of their code is running.
        unsafe {
            self.registered().for_each(|entry| __deregister_frame(entry));
            drop(Box::from_raw(self.entries));
        }
    }
}

/// The bytes from a CIE to the end of the FDE that covers `pc`, and where in them the latter starts.
///
/// # Safety
/// The code at `pc` stays loaded for `'a`.
pub(crate) unsafe fn entries<'a>(pc: usize) -> Option<(&'a [u8], usize)> {
    // SAFETY: the look-up takes any address, and the rest is as the caller promises.
    unsafe { entries_up_to(_Unwind_Find_FDE(ptr::without_provenance(pc), &mut [0; 3])) }
}

/// The same for an FDE that is known, or null.
///
/// # Safety
/// The FDE and its CIE stay for `'a`.
pub(crate) unsafe fn entries_up_to<'a>(entry: *const u8) -> Option<(&'a [u8], usize)> {
    // SAFETY: an entry starts with its length, then the distance from that second field back to its CIE in the same
    // section.
    unsafe {
        let [length, back] = (!entry.is_null()).then(|| entry.cast::<[u32; 2]>().read_unaligned())?;
        let offset = (back as usize).checked_sub(4)?;
        Some((std::slice::from_raw_parts(entry.sub(offset), offset + 4 + length as usize), offset))
    }
}
