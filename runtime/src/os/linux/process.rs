//! The process and its threads.

use std::ffi::c_void;
use std::io;

use super::memory::{Mapping, page_size};

/// Has these called around every `fork`.
pub(crate) fn on_fork(
    before: extern "C" fn(),
    in_parent: extern "C" fn(),
    in_child: extern "C" fn(),
) -> io::Result<()> {
    // SAFETY: it only records the functions.
    status(unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) })
}

pub(super) fn status(code: libc::c_int) -> io::Result<()> {
    if code == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(code)) }
}

/// The size of the largest file that the process may make. Trying for more kills it.
pub(super) fn file_size_limit() -> u64 {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
    // SAFETY: it only writes the record.
    unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) };
    limit.rlim_cur
}

/// Makes every thread drop the instructions that it has fetched, before it runs any more.
pub(crate) fn serialise_threads() -> io::Result<()> {
    // SAFETY: it touches no memory.
    let ask = |command: libc::c_int| unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) } == 0;
    let barrier = || ask(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED_SYNC_CORE);
    if barrier() || ask(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED_SYNC_CORE) && barrier() {
        return Ok(());
    }
    if !crate::arch::UNMAPPING_INTERRUPTS {
        return Err(io::Error::last_os_error());
    }
    // Sandboxes and old kernels lack it, and taking away a written page serves too.
    let page = Mapping::reserve(page_size())?;
    // SAFETY: the page is this function's own.
    unsafe {
        super::memory::allow_writes(page.range())?;
        (page.range().start as *mut u8).write_volatile(1);
    }
    Ok(())
}

/// A thread, as it is also known in the child of its `fork`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Thread(libc::pthread_t);

impl Thread {
    pub(crate) fn current() -> Thread {
        // SAFETY: it cannot fail.
        Thread(unsafe { libc::pthread_self() })
    }
}

/// A thread that can be asked about after it has ended.
#[derive(Clone, Copy)]
pub(crate) struct Task(libc::pid_t);

impl Task {
    pub(crate) fn current() -> Task {
        // SAFETY: it cannot fail.
        Task(unsafe { libc::gettid() })
    }

    /// Whether it has run its last instruction. A new thread with its number only puts off the answer.
    pub(crate) fn is_gone(self) -> bool {
        // SAFETY: signal zero is not sent.
        let failed = unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), self.0, 0) } != 0;
        failed && io::Error::last_os_error().raw_os_error() == Some(libc::ESRCH)
    }
}

/// A function to call in each thread that asks for it, when that thread begins to end.
#[derive(Clone, Copy)]
pub(crate) struct ThreadEnd(libc::pthread_key_t);

impl ThreadEnd {
    pub(crate) fn new(notify: extern "C" fn(*mut c_void)) -> io::Result<ThreadEnd> {
        let mut key = 0;
        // SAFETY: it only writes the key.
        status(unsafe { libc::pthread_key_create(&mut key, Some(notify)) }).map(|()| ThreadEnd(key))
    }

    pub(crate) fn ask(self) {
        // SAFETY: the key is never deleted, and nothing reads the value.
        unsafe { libc::pthread_setspecific(self.0, std::ptr::dangling()) };
    }
}
