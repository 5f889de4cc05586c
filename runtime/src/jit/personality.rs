//! The personality routine of every JIT frame.

use std::ffi::{c_int, c_void};

use super::Body;
use crate::arch::EXCEPTION;
use crate::gc;
use crate::os::unwinder::{
    _Unwind_GetCFA, _Unwind_GetIP, _Unwind_GetLanguageSpecificData, _Unwind_SetGR, _Unwind_SetIP,
};

/// The exception table of every function that has pads and no personality. LLVM's unwinder checks a table's first byte.
pub(super) fn catch_all() -> usize {
    static TABLE: u8 = 0xff;
    (&raw const TABLE).expose_provenance()
}

/// The class of a Rust panic, in either byte order: Rust has used both.
const PANICS: [u64; 2] = [u64::from_be_bytes(*b"MOZ\0RUST"), u64::from_le_bytes(*b"MOZ\0RUST")];

// From the base level of the Itanium C++ ABI.
const SEARCH_PHASE: c_int = 1;
const FORCE_UNWIND: c_int = 8;
const HANDLER_FOUND: c_int = 6;
const INSTALL_CONTEXT: c_int = 7;
const CONTINUE_UNWIND: c_int = 8;

type Personality = unsafe extern "C" fn(c_int, c_int, u64, *mut c_void, *mut c_void) -> c_int;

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
        let (table, address) = (_Unwind_GetLanguageSpecificData(context), _Unwind_GetIP(context));
        let passes = table == 0 || table == catch_all() && (actions & FORCE_UNWIND != 0 || PANICS.contains(&class));
        let Some(body) = (!passes).then(|| Body::at(address - 1)).flatten() else { return CONTINUE_UNWIND };
        let answer = match body.call_ending_at(address).flatten() {
            _ if table != catch_all() => {
                let own = (table as *const Personality).sub(1).read_unaligned();
                own(version, actions, class, exception, context)
            }
            None => CONTINUE_UNWIND,
            Some(_) if actions & SEARCH_PHASE != 0 => HANDLER_FOUND,
            Some(pad) => {
                _Unwind_SetGR(context, EXCEPTION[0].into(), exception as usize);
                _Unwind_SetGR(context, EXCEPTION[1].into(), 1);
                _Unwind_SetIP(context, pad);
                INSTALL_CONTEXT
            }
        };
        // The unwinder has undone what callees put in pinned registers, which is right only for code that pins none.
        if answer == INSTALL_CONTEXT && !body.pinned.is_empty() {
            gc::pinned_values(_Unwind_GetCFA(context), |register, value| {
                _Unwind_SetGR(context, register.into(), value)
            });
        }
        let is_catchable = actions & FORCE_UNWIND == 0 && !PANICS.contains(&class);
        if answer == INSTALL_CONTEXT && is_catchable && body.diverts_at(address) {
            gc::arrive_by_throwing();
            _Unwind_SetIP(context, address);
        }
        answer
    }
}
