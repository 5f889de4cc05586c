//! Mapping pages. None is ever both writable and executable, and none becomes executable later.

use std::ffi::c_int;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::FromRawFd;
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;

use super::areas::Area;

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
        Mapping::new(0, len, libc::PROT_NONE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1)
    }

    /// The same at `start`, unless something is there.
    pub(super) fn reserve_at(start: usize, len: usize) -> io::Result<Mapping> {
        let mapping = Mapping::new(start, len, libc::PROT_NONE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1)?;
        if mapping.0.start == start { Ok(mapping) } else { Err(io::ErrorKind::AddrInUse.into()) }
    }

    fn new(hint: usize, len: usize, protection: c_int, flags: c_int, file: c_int) -> io::Result<Mapping> {
        // SAFETY: without MAP_FIXED the kernel picks unused addresses.
        Mapping::of(unsafe { libc::mmap(hint as _, len, protection, flags | libc::MAP_NORESERVE, file, 0) }, len)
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

impl Purpose {
    /// Whether a mirror of `len` bytes is made of a file. Only such a one can grow. Valgrind and qemu cannot map
    /// anonymous memory twice, so a file serves wherever it can.
    pub(crate) fn uses_file(self, len: usize) -> bool {
        !self.profiled && len as u64 <= super::process::file_size_limit()
    }
}

/// Memory that appears twice: in a *view* that cannot be written, and in a writable *window*.
pub(crate) struct Mirror {
    pub(crate) view: Area,
    window: Area,
    purpose: Purpose,
}

impl Mirror {
    /// The two areas are new, and of one size.
    pub(crate) fn new(view: Area, window: Area, purpose: Purpose) -> io::Result<Mirror> {
        let mirror = Mirror { view, window, purpose };
        // SAFETY: nothing uses the pages.
        unsafe { mirror.map(None) }.map(|()| mirror)
    }

    /// The address in the window of what the view has at `address`.
    pub(crate) fn writable(&self, address: usize) -> *mut u8 {
        (address - self.view.all.start + self.window.all.start) as *mut u8
    }

    /// See [`Area::grow`].
    pub(crate) fn grow(&self, len: usize) -> io::Result<()> {
        self.window.grow(len).and_then(|()| self.view.grow(len))
    }

    /// Moves to new memory that has a copy of the `kept` pages. Threads may be running in the view.
    ///
    /// # Safety
    /// Nothing is using the window, and nothing needs the other pages' contents.
    pub(crate) unsafe fn renew(&self, mut kept: impl Iterator<Item = Range<usize>>) -> io::Result<()> {
        // SAFETY: the new memory is as large as the old, and the view shows the same bytes throughout.
        unsafe {
            self.map(Some(&mut |window| {
                for pages in &mut kept {
                    window.add(pages.start - self.view.all.start).copy_from(self.writable(pages.start), pages.len());
                }
            }))
        }
    }

    /// Makes new memory, lets `fill` write it, and puts it in the view in one step, and then in the window.
    ///
    /// # Safety
    /// Nothing is using the window, nor the view if there is no `fill`.
    unsafe fn map(&self, fill: Option<&mut dyn FnMut(*mut u8)>) -> io::Result<()> {
        let (Mirror { view, window, purpose }, whole) = (self, self.view.all.len());
        let protection = libc::PROT_READ | if purpose.code { libc::PROT_EXEC } else { 0 };
        // SAFETY: each call changes only the mirror's areas and the mappings made here.
        unsafe {
            let place = |area: &Area, protection, flags: c_int, file| {
                let (pages, flags) = (area.mapped(), flags | libc::MAP_FIXED | libc::MAP_NORESERVE);
                require(libc::mmap(pages.start as _, pages.len(), protection, flags, file, 0) != libc::MAP_FAILED)
            };
            if purpose.uses_file(whole) {
                let file = libc::memfd_create(c"tiedown".as_ptr(), libc::MFD_CLOEXEC);
                require(file >= 0)?;
                let owner = File::from_raw_fd(file);
                owner.set_len(whole as u64)?;
                if let Some(fill) = fill {
                    fill(Mapping::new(0, view.mapped().len(), WRITABLE, libc::MAP_SHARED, file)?.0.start as _);
                }
                place(view, protection, if purpose.debugged { libc::MAP_PRIVATE } else { libc::MAP_SHARED }, file)?;
                return place(window, WRITABLE, libc::MAP_SHARED, file);
            }
            let move_to = |area: &Area, mapping: Mapping| {
                let (from, flags) = (mapping.0.start as _, libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED);
                require(libc::mremap(from, whole, whole, flags, area.all.start) != libc::MAP_FAILED)
                    .map(|()| std::mem::forget(mapping))
            };
            self.grow(whole)?;
            let flags = libc::MAP_SHARED | libc::MAP_ANONYMOUS;
            // perf sees pages being mapped but not being moved, so the first ones are mapped in place.
            let staged = fill.as_ref().map(|_| Mapping::new(0, whole, protection, flags, -1)).transpose()?;
            let origin = match &staged {
                Some(staged) => staged.0.start,
                None => place(view, protection, flags, -1).map(|()| view.all.start)?,
            };
            let second = Mapping::of(libc::mremap(origin as _, 0, whole, libc::MREMAP_MAYMOVE), whole)?;
            allow_writes(second.range())?;
            if let Some((fill, staged)) = fill.zip(staged) {
                fill(second.0.start as _);
                move_to(view, staged)?;
            }
            move_to(window, second)
        }
    }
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
