//! The C library's ways to have a function called later. It files each under the *handle* of a library, which a linker
//! supplies, so JIT code gets these routines in their place.

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::Mutex;

use libc::pthread_key_t;

use tiedown_mir::{FastHasher, FastMap};

use crate::jit::exits::{self, Handle};
use crate::lock;

type Pointer = *mut c_void;
pub(crate) type Destructor = unsafe extern "C" fn(Pointer);

unsafe extern "C" {
    fn __cxa_atexit(handler: Pointer, argument: Pointer, handle: Handle) -> c_int;
    fn __cxa_at_quick_exit(handler: Pointer, handle: Handle) -> c_int;
    fn __cxa_thread_atexit_impl(handler: Destructor, argument: Pointer, library: Pointer) -> c_int;
    fn __register_atfork(before: Pointer, in_parent: Pointer, in_child: Pointer, handle: Handle) -> c_int;
    fn __cxa_finalize(handle: Handle);
}

/// The POSIX keys whose destructors are JIT code.
pub(crate) static KEYS: Mutex<FastMap<pthread_key_t, Handle>> = Mutex::new(FastMap::with_hasher(FastHasher::new()));

/// What JIT code with this handle gets for a name, if not the C library's own.
pub(crate) fn substitute(name: &str, handle: Handle) -> Option<usize> {
    let routine = match name {
        "__dso_handle" => return Some(handle.address()),
        "__cxa_atexit" => at_exit_with as *const (),
        "atexit" => at_exit as *const (),
        "on_exit" => on_exit as *const (),
        "at_quick_exit" => at_quick_exit as *const (),
        "pthread_atfork" => at_fork as *const (),
        "__cxa_thread_atexit" | "__cxa_thread_atexit_impl" => at_thread_exit as *const (),
        "pthread_key_create" => create_key as *const (),
        "pthread_key_delete" => delete_key as *const (),
        _ => return None,
    };
    Some(routine as usize)
}

/// Runs the exit handlers that are filed under `handle`, and withdraws all its other functions.
///
/// # Safety
/// Their code can still run.
pub(crate) unsafe fn finalise(handle: Handle) {
    // SAFETY: as the caller promises.
    unsafe { __cxa_finalize(handle) };
    for (key, _) in lock(&KEYS).extract_if(|_, owner| *owner == handle) {
        // SAFETY: it has not been deleted.
        unsafe { libc::pthread_key_delete(key) };
    }
}

/// Has `notify` called when this thread ends or calls `exit`.
pub(crate) fn when_thread_ends(notify: extern "C" fn(Pointer)) {
    // SAFETY: the last argument is an address in the library that must stay loaded.
    unsafe { __cxa_thread_atexit_impl(notify, ptr::null_mut(), notify as Pointer) };
}

// Each of the following is as safe as the routine that it stands for.

unsafe extern "C" fn at_exit_with(handler: Pointer, argument: Pointer, handle: Handle) -> c_int {
    // SAFETY: see above.
    unsafe { __cxa_atexit(handler, argument, handle.or_of(&[handler])) }
}

unsafe extern "C" fn at_exit(handler: Pointer) -> c_int {
    // SAFETY: see above.
    unsafe { at_exit_with(handler, ptr::null_mut(), Handle::NONE) }
}

unsafe extern "C" fn on_exit(handler: unsafe extern "C" fn(c_int, Pointer), argument: Pointer) -> c_int {
    /// glibc gives every handler the status.
    unsafe extern "C" fn swapped(call: Box<(unsafe extern "C" fn(c_int, Pointer), Pointer)>, status: c_int) {
        // SAFETY: see above.
        unsafe { call.0(status, call.1) }
    }
    let call = Box::into_raw(Box::new((handler, argument)));
    // SAFETY: see above.
    unsafe { __cxa_atexit(swapped as Pointer, call.cast(), Handle::NONE.or_of(&[handler as Pointer])) }
}

unsafe extern "C" fn at_quick_exit(handler: Pointer) -> c_int {
    // SAFETY: see above.
    unsafe { __cxa_at_quick_exit(handler, Handle::NONE.or_of(&[handler])) }
}

unsafe extern "C" fn at_fork(before: Pointer, in_parent: Pointer, in_child: Pointer) -> c_int {
    // SAFETY: see above.
    unsafe { __register_atfork(before, in_parent, in_child, Handle::NONE.or_of(&[before, in_parent, in_child])) }
}

unsafe extern "C" fn at_thread_exit(destructor: Destructor, object: Pointer, handle: Handle) -> c_int {
    // SAFETY: see above.
    unsafe { exits::at_thread_exit(destructor, object, handle.or_of(&[destructor as Pointer])) };
    0
}

unsafe extern "C" fn create_key(key: *mut pthread_key_t, destructor: Option<Destructor>) -> c_int {
    let handle = Handle::NONE.or_of(destructor.map(|destructor| destructor as Pointer).as_slice());
    // SAFETY: see above.
    unsafe {
        let status = libc::pthread_key_create(key, destructor);
        if status == 0 && handle != Handle::NONE {
            lock(&KEYS).insert(*key, handle);
        }
        status
    }
}

unsafe extern "C" fn delete_key(key: pthread_key_t) -> c_int {
    lock(&KEYS).remove(&key);
    // SAFETY: see above.
    unsafe { libc::pthread_key_delete(key) }
}
