//! Mapping pages. None is ever both writable and executable, and none becomes executable later.

use std::ffi::c_int;
use std::fs::File;
use std::io;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const WRITABLE: c_int = libc::PROT_READ | libc::PROT_WRITE;

pub(crate) fn page_size() -> usize {
    // SAFETY: it cannot fail.
    static BYTES: LazyLock<usize> = LazyLock::new(|| unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize);
    *BYTES
}

pub(super) fn require(succeeded: bool) -> io::Result<()> {
    if succeeded { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Pages that are unmapped on drop.
pub(crate) struct Mapping(Range<usize>);

impl Mapping {
    /// Addresses with nothing behind them.
    pub(crate) fn reserve(len: usize) -> io::Result<Mapping> {
        Mapping::new(len, libc::PROT_NONE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1)
    }

    fn new(len: usize, protection: c_int, flags: c_int, file: c_int) -> io::Result<Mapping> {
        // SAFETY: without MAP_FIXED the kernel picks unused addresses.
        Mapping::of(unsafe { libc::mmap(0 as _, len, protection, flags | libc::MAP_NORESERVE, file, 0) }, len)
    }

    fn of(start: *mut libc::c_void, len: usize) -> io::Result<Mapping> {
        require(start != libc::MAP_FAILED).map(|()| Mapping(start as usize..start as usize + len))
    }

    pub(crate) fn range(&self) -> Range<usize> {
        self.0.clone()
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: whatever points into the pages holds their owner.
        unsafe { libc::munmap(self.0.start as _, self.0.len()) };
    }
}

/// # Safety
/// The pages are the caller's.
pub(crate) unsafe fn allow_writes(pages: Range<usize>) -> io::Result<()> {
    // SAFETY: as the caller promises.
    require(unsafe { libc::mprotect(pages.start as _, pages.len(), WRITABLE) } == 0)
}

/// Gives the memory of writable pages back to the system. They read as zero afterwards.
///
/// # Safety
/// The pages are the caller's, and nothing uses them. They are `mirrored` if they are in a [`Mirror`]'s window.
pub(crate) unsafe fn discard(pages: Range<usize>, mirrored: bool) {
    let advice = if mirrored { libc::MADV_REMOVE } else { libc::MADV_DONTNEED };
    // SAFETY: as the caller promises.
    unsafe {
        // Locked pages cannot be given back.
        if libc::madvise(pages.start as _, pages.len(), advice) != 0 {
            (pages.start as *mut u8).write_bytes(0, pages.len());
        }
    }
}

/// What a [`Mirror`] is for.
#[derive(Clone, Copy)]
pub(crate) struct Purpose {
    pub(crate) code: bool,
    /// perf looks in its map file only for anonymous memory.
    pub(crate) profiled: bool,
    /// A debugger cannot write a breakpoint into a shared mapping.
    pub(crate) debugged: bool,
}

/// Memory that appears twice: in a *view* that cannot be written, and in a writable *window*.
pub(crate) struct Mirror {
    pub(crate) view: Range<usize>,
    window: AtomicUsize,
    purpose: Purpose,
}

impl Mirror {
    /// # Safety
    /// The pages of `view` are the caller's, are unused, and outlive the mirror.
    pub(crate) unsafe fn new(view: Range<usize>, purpose: Purpose) -> io::Result<Mirror> {
        // SAFETY: as the caller promises.
        let window = unsafe { map(&view, purpose, None) }?;
        Ok(Mirror { view, window: window.into(), purpose })
    }

    /// The address in the window of what the view has at `address`.
    pub(crate) fn writable(&self, address: usize) -> *mut u8 {
        (address - self.view.start + self.window.load(Relaxed)) as *mut u8
    }

    /// Moves to new memory that has a copy of the `kept` pages. Threads may be running in the view.
    ///
    /// # Safety
    /// Nothing is using the window, and nothing needs the other pages' contents.
    pub(crate) unsafe fn renew(&self, mut kept: impl Iterator<Item = Range<usize>>) -> io::Result<()> {
        // SAFETY: the new memory is as large as the old, and the view shows the same bytes throughout.
        let window = unsafe {
            map(
                &self.view,
                self.purpose,
                Some(&mut |window| {
                    for pages in &mut kept {
                        window.add(pages.start - self.view.start).copy_from(self.writable(pages.start), pages.len());
                    }
                }),
            )
        }?;
        drop(self.replace_window(window));
        Ok(())
    }

    fn replace_window(&self, window: usize) -> Mapping {
        let old = self.window.swap(window, Relaxed);
        Mapping(old..old + self.view.len())
    }
}

impl Drop for Mirror {
    fn drop(&mut self) {
        self.replace_window(0);
    }
}

/// Makes new memory, lets `fill` write it, and puts it at `view` in one step. Gives its window.
///
/// # Safety
/// The pages of `view` are the caller's, and are unused if there is no `fill`.
unsafe fn map(view: &Range<usize>, purpose: Purpose, fill: Option<&mut dyn FnMut(*mut u8)>) -> io::Result<usize> {
    let (len, protection) = (view.len(), libc::PROT_READ | if purpose.code { libc::PROT_EXEC } else { 0 });
    // SAFETY: each call changes only `view` and the mappings made here.
    let window = unsafe {
        let place = |flags: c_int, file| {
            let flags = flags | libc::MAP_FIXED | libc::MAP_NORESERVE;
            require(libc::mmap(view.start as _, len, protection, flags, file, 0) != libc::MAP_FAILED)
        };
        // Valgrind and qemu cannot map anonymous memory twice, so a file serves wherever it can.
        if purpose.profiled || len as u64 > super::process::file_size_limit() {
            let flags = libc::MAP_SHARED | libc::MAP_ANONYMOUS;
            // perf sees pages being mapped but not being moved, so the first ones are mapped in place.
            let staged = fill.as_ref().map(|_| Mapping::new(len, protection, flags, -1)).transpose()?;
            let origin =
                staged.as_ref().map_or_else(|| place(flags, -1).map(|()| view.start), |staged| Ok(staged.0.start))?;
            let window = Mapping::of(libc::mremap(origin as _, 0, len, libc::MREMAP_MAYMOVE), len)?;
            allow_writes(window.range())?;
            if let Some((fill, staged)) = fill.zip(staged) {
                fill(window.0.start as _);
                let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
                require(libc::mremap(origin as _, len, len, flags, view.start) != libc::MAP_FAILED)?;
                std::mem::forget(staged);
            }
            window
        } else {
            let file = libc::memfd_create(c"tiedown".as_ptr(), libc::MFD_CLOEXEC);
            require(file >= 0)?;
            let file = File::from_raw_fd(file);
            file.set_len(len as u64)?;
            let window = Mapping::new(len, WRITABLE, libc::MAP_SHARED, file.as_raw_fd())?;
            fill.into_iter().for_each(|fill| fill(window.0.start as _));
            place(if purpose.debugged { libc::MAP_PRIVATE } else { libc::MAP_SHARED }, file.as_raw_fd())?;
            window
        }
    };
    Ok(ManuallyDrop::new(window).0.start)
}

/// This process's memory as a debugger sees it.
pub(crate) struct Debugged(File);

impl Debugged {
    pub(crate) fn open() -> io::Result<Debugged> {
        File::options().write(true).open("/proc/self/mem").map(Debugged)
    }

    /// # Safety
    /// The bytes at `address` are the caller's.
    pub(crate) unsafe fn write(&self, address: usize, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all_at(bytes, address as u64)
    }
}
