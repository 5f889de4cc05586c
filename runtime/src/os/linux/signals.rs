//! The handler of the signals that code raises, and the stacks that it needs.

use std::cell::OnceCell;
use std::ffi::{c_int, c_void};
use std::io;
use std::mem::{MaybeUninit, zeroed};
use std::ptr::{null, null_mut};
use std::sync::{LazyLock, OnceLock};

use super::memory::{Mapping, allow_writes, page_size, require};

const SIGNALS: [c_int; 4] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE];
/// Room for a walk in a build that is not optimised.
const ALTERNATE_STACK_BYTES: usize = 256 << 10;

/// What an instruction did to raise a signal.
#[derive(Clone, Copy)]
pub(crate) enum Fault {
    /// It could not reach this address.
    Access(usize),
    Illegal,
    Arithmetic,
}

impl Fault {
    /// None for any other signal, and for one that a process sent.
    ///
    /// # Safety
    /// These are the first two arguments of a handler.
    pub(crate) unsafe fn of(signal: c_int, info: *const c_void) -> Option<Fault> {
        // SAFETY: as the caller promises.
        let info = unsafe { &*info.cast::<libc::siginfo_t>() };
        match signal {
            _ if info.si_code <= 0 => None,
            // SAFETY: the kernel gives these an address.
            libc::SIGSEGV | libc::SIGBUS => Some(Fault::Access(unsafe { info.si_addr() }.addr())),
            libc::SIGILL => Some(Fault::Illegal),
            libc::SIGFPE => Some(Fault::Arithmetic),
            _ => None,
        }
    }
}

/// The action that each of [`SIGNALS`] had before.
static EARLIER: [OnceLock<libc::sigaction>; SIGNALS.len()] = [const { OnceLock::new() }; _];

/// Installs the handler, once.
pub(crate) fn install() -> Result<(), &'static io::Error> {
    static INSTALLED: LazyLock<io::Result<()>> = LazyLock::new(|| {
        // SAFETY: all zeros is an action, and the handler passes on what is not its own.
        SIGNALS.into_iter().zip(&EARLIER).try_for_each(|(signal, earlier)| unsafe {
            let mut action: libc::sigaction = zeroed();
            require(libc::sigaction(signal, null(), &mut action) == 0)?;
            earlier.get_or_init(|| action);
            action.sa_sigaction = handler as *const () as usize;
            action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
            // The handler of another signal would go on top of this one, on a stack that may be small.
            libc::sigfillset(&mut action.sa_mask);
            require(libc::sigaction(signal, &action, null_mut()) == 0)
        })
    });
    INSTALLED.as_ref().copied()
}

/// The earlier handler may unwind it.
unsafe extern "C-unwind" fn handler(signal: c_int, info: *mut c_void, context: *mut c_void) {
    // SAFETY: these are a handler's arguments, and the earlier action is called as its flags say.
    unsafe {
        let errno = *libc::__errno_location();
        let is_handled = crate::traps::handle(signal, info, context);
        *libc::__errno_location() = errno;
        let earlier = SIGNALS.into_iter().zip(&EARLIER).find(|&(its, _)| its == signal).and_then(|(_, it)| it.get());
        let Some(&libc::sigaction { sa_sigaction: routine, sa_flags: flags, sa_mask, .. }) =
            earlier.filter(|_| !is_handled)
        else {
            return;
        };
        let was_sent = Fault::of(signal, info).is_none();
        match routine {
            libc::SIG_IGN if was_sent => {}
            // The instruction faults again, and that ends the process.
            libc::SIG_DFL | libc::SIG_IGN => {
                libc::signal(signal, libc::SIG_DFL);
                if was_sent {
                    libc::raise(signal);
                }
            }
            _ => {
                if flags & libc::SA_RESETHAND != 0 {
                    libc::signal(signal, libc::SIG_DFL);
                }
                libc::pthread_sigmask(libc::SIG_SETMASK, &(*context.cast::<libc::ucontext_t>()).uc_sigmask, null_mut());
                let mut blocked = sa_mask;
                if flags & libc::SA_NODEFER == 0 {
                    libc::sigaddset(&mut blocked, signal);
                }
                libc::pthread_sigmask(libc::SIG_BLOCK, &blocked, null_mut());
                // One that takes only the number ignores the rest.
                type Handler = unsafe extern "C-unwind" fn(c_int, *mut c_void, *mut c_void);
                std::mem::transmute::<usize, Handler>(routine)(signal, info, context)
            }
        }
    }
}

/// The stack that a thread's handlers run on, above a guard page.
struct AlternateStack(Mapping);

fn alternate_stack() -> libc::stack_t {
    let mut current = libc::stack_t { ss_sp: null_mut(), ss_flags: libc::SS_DISABLE, ss_size: 0 };
    // SAFETY: it only writes the record.
    unsafe { libc::sigaltstack(null(), &mut current) };
    current
}

/// Whether the thread's handlers have the room that [`provide_stack`] gives.
pub(crate) fn has_stack() -> bool {
    let current = alternate_stack();
    current.ss_flags & libc::SS_DISABLE == 0 && current.ss_size >= ALTERNATE_STACK_BYTES
}

impl AlternateStack {
    fn new() -> io::Result<AlternateStack> {
        let mapping = Mapping::reserve(page_size() + ALTERNATE_STACK_BYTES)?;
        let start = mapping.range().start + page_size();
        let stack = libc::stack_t { ss_sp: start as _, ss_flags: 0, ss_size: ALTERNATE_STACK_BYTES };
        // SAFETY: the pages are new, and stay until `drop` withdraws them.
        unsafe {
            allow_writes(start..mapping.range().end)?;
            require(libc::sigaltstack(&stack, null_mut()) == 0)?;
        }
        Ok(AlternateStack(mapping))
    }
}

impl Drop for AlternateStack {
    fn drop(&mut self) {
        let current = alternate_stack();
        if self.0.range().contains(&current.ss_sp.addr()) {
            // SAFETY: a thread that ends is in no handler.
            unsafe { libc::sigaltstack(&libc::stack_t { ss_flags: libc::SS_DISABLE, ..current }, null_mut()) };
        }
    }
}

/// Gives this thread an alternate stack, unless it has one that is large enough.
#[inline]
pub(crate) fn provide_stack() -> io::Result<()> {
    thread_local! {
        static OWN: OnceCell<Option<AlternateStack>> = const { OnceCell::new() };
    }
    let provide = |own: &OnceCell<_>| {
        if own.get().is_none() {
            _ = own.set((!has_stack()).then(AlternateStack::new).transpose()?);
        }
        Ok(())
    };
    OWN.try_with(provide).unwrap_or_else(|_| Err(io::Error::other("the thread is ending")))
}

/// The lowest address of this thread's stack.
pub(crate) fn stack_end() -> io::Result<usize> {
    let (mut attributes, mut lowest, mut size) = (MaybeUninit::uninit(), null_mut(), 0);
    // SAFETY: the attributes are read only once they have been filled in.
    unsafe {
        super::process::status(libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()))?;
        libc::pthread_attr_getstack(attributes.as_ptr(), &mut lowest, &mut size);
        libc::pthread_attr_destroy(attributes.as_mut_ptr());
    }
    Ok(lowest.addr())
}
