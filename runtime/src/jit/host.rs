//! Symbols of the process that the JIT is in.

use std::ffi::{CStr, CString, OsStr};
use std::os::unix::ffi::OsStrExt;

use tiedown_mir::{Error, Result};

/// C++ passes this symbol's address to `__cxa_atexit`, to say whose destructor it registers.
static DSO_HANDLE: usize = 0;

/// The address of a function or data that the process has.
pub(super) fn find(name: &str) -> Option<usize> {
    // A linker supplies these from static archives, so no shared library has them.
    let linked = match name {
        "__tls_get_addr" => super::threads::address as *const (),
        "__dso_handle" => (&raw const DSO_HANDLE).cast(),
        "atexit" => libc::atexit as *const (),
        "pthread_atfork" => libc::pthread_atfork as *const (),
        "at_quick_exit" => at_quick_exit as *const (),
        _ => std::ptr::null(),
    };
    if !linked.is_null() {
        return Some(linked as usize);
    }
    let name = CString::new(name).ok()?;
    // SAFETY: the names are C strings, and the C library's mathematics has no constructor to fear. A Rust program that
    // uses none of that library is not linked with it, while compiled code may call `fmod` at any time.
    let address = unsafe {
        let found = libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
        if found.is_null() {
            libc::dlsym(libc::dlopen(c"libm.so.6".as_ptr(), libc::RTLD_NOW), name.as_ptr())
        } else {
            found
        }
    };
    (!address.is_null()).then_some(address as usize)
}

unsafe extern "C" {
    fn at_quick_exit(handler: extern "C" fn()) -> std::ffi::c_int;
}

/// Loads a shared library for good, so that JIT code can import its symbols. A name with no slash is sought where the
/// system's loader seeks it.
///
/// # Safety
/// The library's constructors run, and may do anything.
pub unsafe fn load_library(name: impl AsRef<OsStr>) -> Result<()> {
    let name = name.as_ref();
    let path = CString::new(name.as_bytes()).map_err(|_| Error::new(format!("{name:?} has a zero byte")))?;
    // SAFETY: as the caller promises. After a failure `dlerror` gives a C string.
    unsafe {
        if libc::dlopen(path.as_ptr(), libc::RTLD_NOW | libc::RTLD_GLOBAL).is_null() {
            return Err(Error::new(format!("cannot load {}", CStr::from_ptr(libc::dlerror()).to_string_lossy())));
        }
    }
    Ok(())
}
