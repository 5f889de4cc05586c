//! Thread-local data. The system's loader knows nothing of JIT code, so the JIT stands in for `__tls_get_addr`.

use std::alloc::{self, Layout};
use std::ffi::c_void;
use std::sync::Arc;

use tiedown_mir::{Error, Result};

use super::heap::{CELL, Cell, Heap};

/// What code hands to [`address`], in place of the loader's two words.
#[repr(C)]
#[derive(Clone, Copy)]
pub(super) struct Variable {
    key: libc::pthread_key_t,
    /// Zero for a variable of the host, whose `image` is its name as a C string.
    align: u32,
    index: usize,
    image: usize,
    size: usize,
}

/// One thread's copies, by [`Variable::index`], each with its layout if this thread allocated it.
#[derive(Default)]
struct Copies(Vec<(*mut u8, Option<Layout>)>);

impl Drop for Copies {
    fn drop(&mut self) {
        for &(copy, layout) in &self.0 {
            // SAFETY: `address` allocated it with this layout.
            layout.inspect(|&layout| unsafe { alloc::dealloc(copy, layout) });
        }
    }
}

/// One JIT's thread-locals. They hang from a POSIX key, which outlasts the destructors of C++ and Rust thread-locals,
/// and `exit`'s handlers.
pub(super) struct Locals {
    key: libc::pthread_key_t,
    count: usize,
}

unsafe extern "C" fn destroy(copies: *mut c_void) {
    // SAFETY: the key's values are boxes that `address` made.
    drop(unsafe { Box::from_raw(copies.cast::<Copies>()) });
}

impl Locals {
    pub(super) fn new() -> Result<Locals> {
        let mut key = 0;
        // SAFETY: it only writes the key.
        match unsafe { libc::pthread_key_create(&mut key, Some(destroy)) } {
            0 => Ok(Locals { key, count: 0 }),
            code => Err(Error::new(format!("cannot make thread-locals: {}", std::io::Error::from_raw_os_error(code)))),
        }
    }

    /// The cell of a new variable whose first value is at `image`. With no layout, `image` names one of the host's.
    pub(super) fn variable(&mut self, heap: &Arc<Heap>, image: usize, layout: Option<Layout>) -> Result<Cell> {
        let (size, align) = layout.map_or((0, 0), |layout| (layout.size(), layout.align() as u32));
        let variable = Variable { key: self.key, align, index: self.count, image, size };
        self.count += 1;
        // SAFETY: it is plain numbers with no padding.
        heap.cell(|_| unsafe { std::mem::transmute::<Variable, [u8; CELL]>(variable) })
    }
}

impl Drop for Locals {
    fn drop(&mut self) {
        // SAFETY: the JIT is gone, so no code uses the key. POSIX gives no way to free other live threads' copies.
        unsafe {
            let copies = libc::pthread_getspecific(self.key);
            libc::pthread_key_delete(self.key);
            if !copies.is_null() {
                destroy(copies);
            }
        }
    }
}

/// This thread's copy of a variable, which is made on first use.
///
/// # Safety
/// `variable` is a cell of a live JIT.
pub(super) unsafe extern "C" fn address(variable: &Variable) -> *mut u8 {
    // SAFETY: the key's value is this thread's alone, and the image is as long as the variable says.
    unsafe {
        let mut copies = libc::pthread_getspecific(variable.key).cast::<Copies>();
        if copies.is_null() {
            copies = Box::into_raw(Box::default());
            libc::pthread_setspecific(variable.key, copies.cast());
        }
        let copies = &mut (*copies).0;
        if copies.len() <= variable.index {
            copies.resize(variable.index + 1, (std::ptr::null_mut(), None));
        }
        let (copy, owned) = &mut copies[variable.index];
        if copy.is_null() && variable.align == 0 {
            *copy = libc::dlsym(libc::RTLD_DEFAULT, variable.image as _).cast();
        } else if copy.is_null() {
            let layout =
                *owned.insert(Layout::from_size_align_unchecked(variable.size.max(1), variable.align as usize));
            *copy = alloc::alloc(layout);
            if copy.is_null() {
                alloc::handle_alloc_error(layout);
            }
            copy.copy_from_nonoverlapping(variable.image as _, variable.size);
        }
        *copy
    }
}
