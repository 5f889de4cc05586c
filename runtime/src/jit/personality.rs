//! The personality routine of every JIT frame.

use std::ffi::{c_int, c_void};

use super::Function;

/// In place of an exception table's address: the function has pads and no personality.
pub(super) const CATCH_ALL: usize = 1;

/// The class of a Rust panic, in either byte order: Rust has used both.
const PANICS: [u64; 2] = [u64::from_be_bytes(*b"MOZ\0RUST"), u64::from_le_bytes(*b"MOZ\0RUST")];

// From the base level of the Itanium C++ ABI.
const SEARCH_PHASE: c_int = 1;
const FORCE_UNWIND: c_int = 8;
const HANDLER_FOUND: c_int = 6;
const INSTALL_CONTEXT: c_int = 7;
const CONTINUE_UNWIND: c_int = 8;

type Personality = unsafe extern "C" fn(c_int, c_int, u64, *mut c_void, *mut c_void) -> c_int;

unsafe extern "C" {
    fn _Unwind_GetLanguageSpecificData(context: *mut c_void) -> usize;
    fn _Unwind_GetIP(context: *mut c_void) -> usize;
    fn _Unwind_SetIP(context: *mut c_void, address: usize);
    fn _Unwind_SetGR(context: *mut c_void, column: c_int, value: usize);
}

/// A slab's frames all name this routine, since they share one CIE. A function's own routine is in the word before its
/// exception table.
///
/// With none, a pad gets any exception with selector one, as it does in an object file. A Rust panic and the
/// cancelling of a thread pass by, because nothing but their own runtimes may stop them.
pub(super) unsafe extern "C" fn personality(
    version: c_int,
    actions: c_int,
    class: u64,
    exception: *mut c_void,
    context: *mut c_void,
) -> c_int {
    // SAFETY: the unwinder calls this for a live JIT frame, whose function keeps its table.
    unsafe {
        match _Unwind_GetLanguageSpecificData(context) {
            0 => return CONTINUE_UNWIND,
            CATCH_ALL if actions & FORCE_UNWIND != 0 || PANICS.contains(&class) => return CONTINUE_UNWIND,
            CATCH_ALL => {}
            table => {
                let own = (table as *const Personality).sub(1).read_unaligned();
                return own(version, actions, class, exception, context);
            }
        }
        let address = _Unwind_GetIP(context);
        let Some(pad) = Function::at(address - 1).and_then(|f| f.pad_for(address)) else { return CONTINUE_UNWIND };
        if actions & SEARCH_PHASE != 0 {
            return HANDLER_FOUND;
        }
        _Unwind_SetGR(context, 0, exception as usize);
        _Unwind_SetGR(context, 1, 1);
        _Unwind_SetIP(context, pad);
        INSTALL_CONTEXT
    }
}
