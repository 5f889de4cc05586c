//! The libraries of the process, and their symbols.

use std::ffi::{CStr, CString, OsStr, c_int, c_void};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::ptr;
use std::sync::LazyLock;

use tiedown_mir::{Error, Result, SymbolKind};

/// The address of a function or data that the process has. For a thread-local it is that of this thread's copy.
pub(crate) fn find(name: &str) -> Option<usize> {
    // A Rust program that uses no mathematics of C's is not linked with it, while compiled code may call `fmod` at any time.
    // SAFETY: that library has no constructor to fear.
    static MATHEMATICS: LazyLock<usize> =
        LazyLock::new(|| unsafe { libc::dlopen(c"libm.so.6".as_ptr(), libc::RTLD_NOW) }.expose_provenance());
    let name = CString::new(name).ok()?;
    // SAFETY: the handles are the loader's, and the name is a C string.
    let look = |library| Some(unsafe { libc::dlsym(library, name.as_ptr()) } as usize).filter(|&address| address != 0);
    look(libc::RTLD_DEFAULT).or_else(|| look(ptr::with_exposed_provenance_mut(*MATHEMATICS)))
}

/// What a library has at an address.
pub(crate) struct Definition {
    pub(crate) library: String,
    pub(crate) kind: SymbolKind,
    pub(crate) size: u64,
}

impl Definition {
    /// Describes what [`find`] gave, which is in a library unless it is a thread-local.
    pub(crate) fn of(address: usize) -> Definition {
        let unknown = Definition { library: String::new(), kind: SymbolKind::ThreadData, size: 0 };
        Definition::at(address).unwrap_or(unknown)
    }

    pub(crate) fn at(address: usize) -> Option<Definition> {
        const SYMBOL_ENTRY: c_int = 1;
        const OBJECT: u8 = 1;
        let (mut info, mut entry) = (MaybeUninit::uninit(), ptr::null_mut());
        // SAFETY: it takes any address. On success it has filled the record, and the entry is null or the symbol's.
        unsafe {
            if libc::dladdr1(ptr::without_provenance(address), info.as_mut_ptr(), &mut entry, SYMBOL_ENTRY) == 0 {
                return None;
            }
            let library = CStr::from_ptr(info.assume_init().dli_fname).to_string_lossy().into();
            Some(match entry.cast::<libc::Elf64_Sym>().as_ref().filter(|entry| entry.st_info & 15 == OBJECT) {
                Some(entry) => Definition { library, kind: SymbolKind::Data, size: entry.st_size },
                None => Definition { library, kind: SymbolKind::Function, size: 0 },
            })
        }
    }

    /// Whether the library is one that every C program has.
    pub(crate) fn is_in_c_runtime(&self) -> bool {
        let file = self.library.rsplit('/').next().unwrap_or_default();
        ["libc.so", "libm.so", "libgcc_s.so", "ld-linux"].iter().any(|start| file.starts_with(start))
    }
}

/// How many libraries have been unloaded so far.
pub(crate) fn unloaded() -> u64 {
    unsafe extern "C" fn first(info: *mut libc::dl_phdr_info, _size: usize, count: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid record, and `count` is the caller's `u64`.
        unsafe { *count.cast::<u64>() = (*info).dlpi_subs };
        1
    }
    let mut count = 0u64;
    // SAFETY: `first` writes only `count`.
    unsafe { libc::dl_iterate_phdr(Some(first), (&raw mut count).cast()) };
    count
}

/// Loads a shared library for good, so that JIT code can import its symbols. A name with no slash is sought where the
/// system's loader seeks it.
///
/// # Safety
/// The library's constructors run, and may do anything.
pub unsafe fn load_library(name: impl AsRef<OsStr>) -> Result<()> {
    let name = name.as_ref();
    let path = CString::new(name.as_bytes()).map_err(|_| Error::misuse(format!("{name:?} has a zero byte")))?;
    // SAFETY: as the caller promises. After a failure `dlerror` gives a C string.
    unsafe {
        if libc::dlopen(path.as_ptr(), libc::RTLD_NOW | libc::RTLD_GLOBAL).is_null() {
            return Err(Error::link(format!("cannot load {}", CStr::from_ptr(libc::dlerror()).to_string_lossy())));
        }
    }
    Ok(())
}
