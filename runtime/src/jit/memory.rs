//! The JIT's address space.
//!
//! Code, constants and writable data follow each other, so that all are within reach. The first two are shared memory
//! with a second, writable mapping elsewhere, so writing needs no system call. Large areas are mapped as they fill.
//!
//! ```text
//! views:        | code r-x | constants r-- | data rw- |
//! windows:      | code rw- | constants rw- |
//! ```
//!
//! A `fork` leaves two processes with that memory. Neither writes it again: each moves to a copy before its next change.

use std::io;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use tiedown_mir::{Error, Result};

use super::JitOptions;
use crate::arch::{self, PATCH, PatchWord};
use crate::lock;
use crate::os::areas::{Area, Lot};
use crate::os::memory::{self, Debugged, Mirror, Purpose, page_size};

/// Limits that come to no more than this are reserved whole. That puts code near the libraries that it calls.
const MOST_RESERVED: usize = 128 << 20;

pub(super) struct Memory {
    pub(super) code: Range<usize>,
    pub(super) constants: Range<usize>,
    pub(super) data: Range<usize>,
    /// Of the code and of the constants.
    mirrors: [Mirror; 2],
    data_area: Area,
    /// Where the areas are, unless they are reserved whole. It is declared after them, so that they go first.
    lot: Option<Lot>,
    /// A bit for each mirrored page that may not be all zero. Even reading the others would give them memory.
    written: Box<[AtomicU64]>,
    forked: AtomicBool,
    /// If a debugger may write breakpoints. See [`Memory::flush`].
    debugged: Option<Mutex<Debugged>>,
}

fn mebibytes(bytes: usize) -> String {
    format!("{} MiB", bytes.div_ceil(1 << 20))
}

impl Memory {
    pub(super) fn new(options: &JitOptions) -> Result<Memory> {
        let sizes = [options.code_bytes, options.constant_bytes, options.data_bytes];
        let limits = || {
            let [code, constants, data] = sizes.map(mebibytes);
            format!("`code_bytes` ({code}), `constant_bytes` ({constants}) or `data_bytes` ({data}) in `JitOptions`")
        };
        let [code, constants, data] = sizes.map(|bytes| bytes.clamp(1, arch::REACH).next_multiple_of(page_size()));
        // A stub is one branch, which must reach all of the code.
        let code = code.min(arch::CALL_REACH);
        let (mirrored, total) = (code + constants, code + constants + data);
        if total >= arch::REACH {
            let message = "the JIT's code, constants and data together must stay under 2 GiB";
            return Err(Error::misuse(format!("{message}: lower {}", limits())));
        }
        let failed = |error: io::Error| {
            let advice = (error.kind() == io::ErrorKind::OutOfMemory).then(|| format!(": lower {}", limits()));
            let asked = mebibytes(total + mirrored);
            Error::system(format!("cannot map the JIT's {asked} of addresses: {error}{}", advice.unwrap_or_default()))
        };
        let purpose = |code| Purpose { code, profiled: options.perf_map && code, debugged: options.gdb && code };
        let grows = total + mirrored > MOST_RESERVED && purpose(true).uses_file(code.max(constants));
        let (lot, views, windows) = (grows.then(Lot::claim).flatten(), [code, constants, data], [code, constants]);
        let (views, windows) = match &lot {
            Some(lot) => (lot.areas(0, views), lot.areas(1, windows)),
            None => (Area::reserve(views), Area::reserve(windows)),
        };
        let ([code, constants, data_area], [for_code, for_constants]) =
            (views.map_err(failed)?, windows.map_err(failed)?);
        // SAFETY: the pages were just reserved.
        unsafe { memory::allow_writes(data_area.mapped()) }.map_err(failed)?;
        let mirror = |view, window, code| Mirror::new(view, window, purpose(code)).map_err(failed);
        let mirrors = [mirror(code, for_code, true)?, mirror(constants, for_constants, false)?];
        let [code, constants, data] = [&mirrors[0].view, &mirrors[1].view, &data_area].map(|area| area.all.clone());
        let written = (0..(mirrored / page_size()).div_ceil(64)).map(|_| AtomicU64::new(0)).collect();
        let debugged = options.gdb.then(open_for_debugger).transpose()?.map(Mutex::new);
        Ok(Memory { code, constants, data, mirrors, data_area, lot, written, forked: false.into(), debugged })
    }

    /// Whether only the lowest addresses for code are mapped.
    pub(super) fn grows(&self) -> bool {
        self.lot.is_some() && self.mirrors[0].view.mapped() != self.code
    }

    /// Maps an area up to the end of `range`. The caller holds the pool, and has unshared the memory.
    pub(super) fn extend(&self, range: &Range<usize>) -> Result<()> {
        let grown = match self.mirror(range.start) {
            Some(mirror) => mirror.grow(range.end - mirror.view.all.start),
            None => self.data_area.grow(range.end - self.data.start),
        };
        grown.map_err(|error| Error::out_of_memory(format!("cannot map more of the JIT's addresses: {error}")))
    }

    /// Whether another process may have the same code and constants.
    pub(super) fn is_forked(&self) -> bool {
        self.forked.load(Ordering::Acquire)
    }

    pub(super) fn note_fork(&self) {
        self.forked.store(true, Ordering::Release);
    }

    /// Moves the code and constants to memory that only this process has.
    ///
    /// # Safety
    /// Nothing else is writing or discarding them.
    pub(super) unsafe fn unshare(&self) -> Result<()> {
        for mirror in &self.mirrors {
            let pages = mirror.view.mapped().step_by(page_size()).filter(|&page| self.is_written(page));
            // SAFETY: as the caller promises. The other pages are zero, as the new ones are.
            let renewed = unsafe { mirror.renew(pages.map(|page| page..page + page_size())) };
            renewed.map_err(|error| Error::system(format!("cannot copy the JIT's code after a fork: {error}")))?;
        }
        if let Some(debugged) = &self.debugged {
            *lock(debugged) = open_for_debugger()?;
        }
        self.forked.store(false, Ordering::Release);
        Ok(())
    }

    /// The bytes that appear at `address`.
    ///
    /// # Safety
    /// The memory is not forked. The caller has allocated the bytes, and nothing else uses them while the slice lives.
    #[expect(clippy::mut_from_ref, reason = "allocation divides the pages between callers")]
    pub(super) unsafe fn bytes(&self, address: usize, len: usize) -> &mut [u8] {
        if address < self.data.start {
            let first = address & !(page_size() - 1);
            for page in (first..address + len).step_by(page_size()).filter(|&page| !self.is_written(page)) {
                let (word, bit) = self.written_bit(page);
                word.fetch_or(bit, Ordering::Relaxed);
            }
        }
        // SAFETY: as the caller promises.
        unsafe { std::slice::from_raw_parts_mut(self.writable(address), len) }
    }

    /// Changes a word of code that other threads may be running.
    ///
    /// # Safety
    /// The memory is not forked. The caller has allocated and written the word, which is aligned, and is its only writer.
    pub(super) unsafe fn patch(
        &self,
        address: usize,
        change: impl FnOnce(&mut [u8; PATCH]) -> Result<()>,
    ) -> Result<()> {
        // SAFETY: as the caller promises.
        unsafe {
            let word = PatchWord::from_ptr(self.writable(address).cast());
            let mut bytes = word.load(Ordering::Relaxed).to_ne_bytes();
            change(&mut bytes)?;
            word.store(u64::from_ne_bytes(bytes), Ordering::SeqCst);
            self.flush(address, PATCH)
        }
    }

    /// Makes sure that code which was written through the window is what runs. If a debugger's breakpoint has made
    /// the kernel copy the page, the copy is written as the debugger would write it.
    ///
    /// # Safety
    /// The caller has allocated the bytes, and no other thread is writing them.
    pub(super) unsafe fn flush(&self, address: usize, len: usize) -> Result<()> {
        // SAFETY: as the caller promises.
        unsafe { arch::synchronise(address..address + len) };
        let Some(debugged) = &self.debugged else { return Ok(()) };
        // SAFETY: as the caller promises.
        unsafe {
            let [written, running] =
                [self.writable(address), address as _].map(|at| std::slice::from_raw_parts(at, len));
            let copied = if written == running { Ok(()) } else { lock(debugged).write(address, written) };
            copied.map_err(|error| Error::system(format!("cannot write code beside a breakpoint: {error}")))
        }
    }

    /// Makes bytes zero, and gives the pages that lie wholly among them back to the system.
    ///
    /// # Safety
    /// The memory is not forked, and nothing uses the bytes.
    pub(super) unsafe fn clear(&self, Range { start, end }: Range<usize>) {
        let first = start.next_multiple_of(page_size()).min(end);
        let (pages, mirrored) = (first..first.max(end & !(page_size() - 1)), start < self.data.start);
        // SAFETY: as the caller promises.
        unsafe {
            for edge in [start..pages.start, pages.end..end] {
                if !edge.is_empty() && (!mirrored || self.is_written(edge.start)) {
                    self.writable(edge.start).write_bytes(0, edge.len());
                }
            }
            if !pages.is_empty() {
                let window = self.writable(pages.start) as usize;
                memory::discard(window..window + pages.len(), mirrored);
            }
        }
        for (word, bit) in pages.step_by(page_size()).take_while(|_| mirrored).map(|page| self.written_bit(page)) {
            word.fetch_and(!bit, Ordering::Relaxed);
        }
    }

    fn written_bit(&self, address: usize) -> (&AtomicU64, u64) {
        let page = (address - self.code.start) >> page_size().trailing_zeros();
        (&self.written[page / 64], 1 << (page % 64))
    }

    fn is_written(&self, address: usize) -> bool {
        let (word, bit) = self.written_bit(address);
        word.load(Ordering::Relaxed) & bit != 0
    }

    fn writable(&self, address: usize) -> *mut u8 {
        self.mirror(address).map_or(address as _, |mirror| mirror.writable(address))
    }

    fn mirror(&self, address: usize) -> Option<&Mirror> {
        self.mirrors.iter().find(|mirror| address < mirror.view.all.end)
    }
}

fn open_for_debugger() -> Result<Debugged> {
    Debugged::open().map_err(|error| Error::system(format!("cannot open the process's memory for gdb: {error}")))
}
