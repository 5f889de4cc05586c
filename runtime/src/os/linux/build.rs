//! What tells one build of a program from another.

use std::ffi::{c_int, c_void};

/// The lengths of a note's name and contents, its type, and its name.
const NOTE_HEAD: usize = 16;
const BUILD_ID: &[u8] = b"\x03\0\0\0GNU\0";

/// Calls `found` with the build id of the file that holds this crate, or else with that file's code.
pub(crate) fn with_identity<T>(found: impl FnOnce(&[u8]) -> T) -> T {
    unsafe extern "C" fn visit(info: *mut libc::dl_phdr_info, _size: usize, identity: *mut c_void) -> c_int {
        // SAFETY: the loader passes a file's headers, whose segments are mapped. `identity` is the caller's slice.
        unsafe {
            let headers = std::slice::from_raw_parts((*info).dlpi_phdr, (*info).dlpi_phnum.into());
            let segments = |kind| {
                let range =
                    |it: &libc::Elf64_Phdr| ((*info).dlpi_addr.wrapping_add(it.p_vaddr) as usize, it.p_filesz as usize);
                headers.iter().filter(move |header| header.p_type == kind).map(range)
            };
            let bytes = |(start, len)| std::slice::from_raw_parts(start as *const u8, len);
            let here = visit as *const () as usize;
            let Some(code) = segments(libc::PT_LOAD).find(|&(start, len)| (start..start + len).contains(&here)) else {
                return 0;
            };
            *identity.cast() = segments(libc::PT_NOTE).map(bytes).find_map(build_id).unwrap_or_else(|| bytes(code));
        }
        1
    }
    let mut identity: &[u8] = &[];
    // SAFETY: `visit` writes only `identity`, with bytes that stay as long as this code does.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut identity).cast()) };
    found(identity)
}

fn build_id(mut notes: &[u8]) -> Option<&[u8]> {
    loop {
        let length = |at: usize| Some(u32::from_ne_bytes(*notes.get(at..)?.first_chunk()?) as usize);
        let (name, contents) = (length(0)?, length(4)?);
        if notes.get(8..NOTE_HEAD)? == BUILD_ID {
            return notes.get(NOTE_HEAD..NOTE_HEAD + contents);
        }
        notes = notes.get(12 + name.next_multiple_of(4) + contents.next_multiple_of(4)..)?;
    }
}
