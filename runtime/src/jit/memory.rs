//! The JIT's address space.
//!
//! One reservation holds code, constants and writable data, so that all are within a 32-bit displacement of each other.
//! The first two are shared memory with a second, writable mapping elsewhere. No page is ever both writable and
//! executable, and after the set-up nothing needs a system call.
//!
//! ```text
//! reservation:  | code r-x | constants r-- | data rw- |
//! window:       | code rw- | constants rw- |
//! ```

use std::ffi::c_int;
use std::fs::File;
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::ptr;
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering};

use tiedown_mir::{Error, Result};

use super::JitOptions;

pub(super) const PAGE: usize = 4096;
const REACH: usize = (1 << 31) - PAGE;

/// Pages that are unmapped on drop.
struct Mapping(Range<usize>);

impl Mapping {
    fn new(len: usize, protection: c_int, flags: c_int, file: c_int) -> Result<Mapping> {
        // SAFETY: without MAP_FIXED the kernel picks unused addresses.
        let start = unsafe { libc::mmap(ptr::null_mut(), len, protection, flags | libc::MAP_NORESERVE, file, 0) };
        require(start != libc::MAP_FAILED)?;
        Ok(Mapping(start as usize..start as usize + len))
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: everything that points into the pages holds the `Memory` that owns them.
        unsafe { libc::munmap(self.0.start as _, self.0.len()) };
    }
}

fn require(succeeded: bool) -> Result<()> {
    let failure = || Error::new(format!("cannot map memory for the JIT: {}", std::io::Error::last_os_error()));
    if succeeded { Ok(()) } else { Err(failure()) }
}

pub(super) struct Memory {
    pub(super) code: Range<usize>,
    pub(super) constants: Range<usize>,
    pub(super) data: Range<usize>,
    _reservation: Mapping,
    window: Mapping,
    /// Holds one here, and zero in the child of a `fork`.
    canary: Mapping,
    /// This process's memory as a file, if a debugger may write breakpoints. See [`Memory::flush`].
    debugged: Option<File>,
}

impl Memory {
    pub(super) fn new(options: &JitOptions) -> Result<Memory> {
        let sizes = [options.code_bytes, options.constant_bytes, options.data_bytes];
        let [code, constants, data] = sizes.map(|bytes| bytes.clamp(1, REACH).next_multiple_of(PAGE));
        let (shared, total) = (code + constants, code + constants + data);
        if total > REACH {
            return Err(Error::new("the JIT's code, constants and data together must stay under 2 GiB"));
        }
        let (private, writable) = (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, libc::PROT_READ | libc::PROT_WRITE);
        let (reservation, canary) =
            (Mapping::new(total, libc::PROT_NONE, private, -1)?, Mapping::new(PAGE, writable, private, -1)?);
        let start = reservation.0.start;
        // SAFETY: each call changes only the mappings just made, which nothing uses yet.
        let window = unsafe {
            let window = if options.perf_map {
                // perf looks in its map file only for anonymous memory. Valgrind cannot run this way of mapping twice.
                let window = Mapping::new(shared, writable, libc::MAP_SHARED | libc::MAP_ANONYMOUS, -1)?;
                let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
                require(libc::mremap(window.0.start as _, 0, shared, flags, start) != libc::MAP_FAILED)?;
                require(libc::mprotect(start as _, shared, libc::PROT_READ) == 0)?;
                window
            } else {
                let file = libc::memfd_create(c"tiedown".as_ptr(), libc::MFD_CLOEXEC);
                require(file >= 0)?;
                let file = OwnedFd::from_raw_fd(file);
                require(libc::ftruncate(file.as_raw_fd(), shared as _) == 0)?;
                // A debugger cannot write a breakpoint into a shared mapping.
                let sharing = if options.gdb { libc::MAP_PRIVATE } else { libc::MAP_SHARED };
                let flags = sharing | libc::MAP_FIXED | libc::MAP_NORESERVE;
                require(libc::mmap(start as _, shared, libc::PROT_READ, flags, file.as_raw_fd(), 0) as usize == start)?;
                Mapping::new(shared, writable, libc::MAP_SHARED, file.as_raw_fd())?
            };
            require(libc::mprotect(start as _, code, libc::PROT_READ | libc::PROT_EXEC) == 0)?;
            require(libc::mprotect((start + shared) as _, data, writable) == 0)?;
            // Emulators refuse the advice, and then a fork goes unnoticed.
            libc::madvise(canary.0.start as _, PAGE, libc::MADV_WIPEONFORK);
            *(canary.0.start as *mut u8) = 1;
            window
        };
        let (code, constants, data) =
            (start..start + code, start + code..start + shared, start + shared..start + total);
        let debugged = options.gdb.then(|| File::options().write(true).open("/proc/self/mem")).transpose();
        let debugged = debugged.map_err(|error| Error::new(format!("cannot open /proc/self/mem for gdb: {error}")))?;
        Ok(Memory { code, constants, data, _reservation: reservation, window, canary, debugged })
    }

    /// Fails in the child of a `fork`, which shares its code with the parent and so must not change it.
    pub(super) fn check_owner(&self) -> Result<()> {
        // SAFETY: the page is mapped, and only the kernel changes it.
        match unsafe { AtomicU8::from_ptr(self.canary.0.start as _) }.load(Ordering::Relaxed) {
            0 => Err(Error::new("a forked process shares its parent's JIT code, and cannot change it")),
            _ => Ok(()),
        }
    }

    /// The bytes that appear at `address`.
    ///
    /// # Safety
    /// The caller has allocated them, and nothing else reads, writes or runs them while the slice lives.
    #[expect(clippy::mut_from_ref, reason = "allocation divides the pages between callers")]
    pub(super) unsafe fn bytes(&self, address: usize, len: usize) -> &mut [u8] {
        // SAFETY: as the caller promises.
        unsafe { std::slice::from_raw_parts_mut(self.writable(address), len) }
    }

    /// The eight bytes that appear at `address`, which other threads may be running. An x86 processor fetches an
    /// aligned word whole, so it runs either the old instruction or the new one.
    ///
    /// # Safety
    /// The caller has allocated them, and `address` is a multiple of eight.
    pub(super) unsafe fn word(&self, address: usize) -> &AtomicU64 {
        // SAFETY: as the caller promises.
        unsafe { AtomicU64::from_ptr(self.writable(address).cast()) }
    }

    /// Makes sure that code which was written through the window is what runs. It is so at once, unless a debugger's
    /// breakpoint has made the kernel copy the page: then the copy is written as the debugger would write it.
    ///
    /// # Safety
    /// The caller has allocated the bytes, and no other thread is writing them.
    pub(super) unsafe fn flush(&self, address: usize, len: usize) {
        let Some(process) = &self.debugged else { return };
        // SAFETY: as the caller promises.
        let [written, running] =
            [self.writable(address), address as _].map(|start| unsafe { std::slice::from_raw_parts(start, len) });
        if written != running {
            process.write_all_at(written, address as u64).expect("a page that a debugger wrote can be written");
        }
    }

    /// Gives pages of code back to the system. They read as zero afterwards.
    ///
    /// # Safety
    /// Nothing uses them.
    pub(super) unsafe fn discard(&self, pages: Range<usize>) {
        if self.check_owner().is_ok() {
            // SAFETY: as the caller promises. If it fails, the pages just stay resident.
            unsafe { libc::madvise(self.writable(pages.start).cast(), pages.len(), libc::MADV_REMOVE) };
        }
    }

    fn writable(&self, address: usize) -> *mut u8 {
        (if address < self.data.start { address - self.code.start + self.window.0.start } else { address }) as *mut u8
    }
}
