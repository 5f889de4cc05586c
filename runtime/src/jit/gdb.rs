//! gdb's JIT interface: a list of small object files in memory, and a function that the debugger breaks on.

use std::ptr;
use std::sync::Mutex;

use object::elf::{FileHeader64, SectionHeader64};
use object::write::{Object, StandardSection, Symbol, SymbolSection};
use object::{BinaryFormat, Endianness, SymbolFlags, SymbolKind, SymbolScope, pod};
use tiedown_codegen::unwind;
use tiedown_mir::{Code, Error, Result, Target};

use crate::{arch, lock};

#[repr(C)]
struct Node {
    next: *mut Node,
    previous: *mut Node,
    file: *const u8,
    size: u64,
}

#[repr(C)]
struct Descriptor {
    version: u32,
    action: u32,
    relevant: *mut Node,
    first: *mut Node,
}

const ADDED: u32 = 1;
const REMOVED: u32 = 2;

/// gdb finds this and the next by their names. This crate's tests link it twice, and leave the names to the other copy.
#[cfg_attr(not(test), unsafe(no_mangle))]
#[allow(non_upper_case_globals)]
static mut __jit_debug_descriptor: Descriptor =
    Descriptor { version: 1, action: 0, relevant: ptr::null_mut(), first: ptr::null_mut() };

#[cfg_attr(not(test), unsafe(no_mangle))]
#[inline(never)]
extern "C" fn __jit_debug_register_code() {
    // Keeps the call, and the stores before it.
    std::hint::black_box(&raw const __jit_debug_descriptor);
}

/// Guards the descriptor and its list.
pub(super) static LIST: Mutex<()> = Mutex::new(());

/// A function that gdb knows, until this is dropped.
pub(super) struct Registration {
    node: *mut Node,
    _file: Vec<u8>,
}

// SAFETY: the node is touched only under `LIST`.
unsafe impl Send for Registration {}
// SAFETY: as above.
unsafe impl Sync for Registration {}

pub(super) fn register(name: &str, start: usize, code: &Code, target: &dyn Target) -> Result<Registration> {
    let file = object_file(name, start, code, target)?;
    let _list = lock(&LIST);
    // SAFETY: the lock is held, and every node in the list is alive.
    unsafe {
        let next = __jit_debug_descriptor.first;
        let node = Node { next, previous: ptr::null_mut(), file: file.as_ptr(), size: file.len() as u64 };
        let node = Box::into_raw(Box::new(node));
        if let Some(next) = next.as_mut() {
            next.previous = node;
        }
        __jit_debug_descriptor = Descriptor { version: 1, action: ADDED, relevant: node, first: node };
        __jit_debug_register_code();
        Ok(Registration { node, _file: file })
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let _list = lock(&LIST);
        // SAFETY: as in `register`.
        unsafe {
            let Node { next, previous, .. } = *self.node;
            match previous.as_mut() {
                Some(previous) => previous.next = next,
                None => __jit_debug_descriptor.first = next,
            }
            if let Some(next) = next.as_mut() {
                next.previous = previous;
            }
            (__jit_debug_descriptor.action, __jit_debug_descriptor.relevant) = (REMOVED, self.node);
            __jit_debug_register_code();
            drop(Box::from_raw(self.node));
        }
    }
}

/// An object with the function's name, extent and unwind information.
fn object_file(name: &str, start: usize, code: &Code, target: &dyn Target) -> Result<Vec<u8>> {
    let mut object = Object::new(BinaryFormat::Elf, arch::ARCHITECTURE, Endianness::Little);
    let (text, frames) = (object.section_id(StandardSection::Text), object.section_id(StandardSection::EhFrame));
    let symbol = object.add_symbol(Symbol {
        name: name.replace('\0', "?").into(),
        value: 0,
        size: 0,
        kind: SymbolKind::Text,
        scope: SymbolScope::Dynamic,
        weak: false,
        section: SymbolSection::Undefined,
        flags: SymbolFlags::None,
    });
    object.add_symbol_data(symbol, text, &code.bytes, 1);
    let mut entries = Vec::new();
    unwind::common_entry(&mut entries, arch::ON_ENTRY, unwind::encoding::ABSOLUTE, None);
    unwind::entry(&mut entries, |out| {
        out.extend((out.len() as u32).to_le_bytes());
        out.extend([start, code.text_len as usize].into_iter().flat_map(usize::to_le_bytes).chain([0]));
        unwind::instructions(out, target, &code.unwind);
    });
    object.set_section_data(frames, entries, 8);
    let mut file =
        object.write().map_err(|error| Error::internal(format!("cannot describe @{name} to gdb: {error}")))?;

    // The writer cannot give sections addresses. The two above have the first headers after the null one.
    let (endian, base) = (Endianness::Little, file.as_ptr() as u64);
    let (header, _) = pod::from_bytes::<FileHeader64<Endianness>>(&file).expect("the writer made a header");
    let table = header.e_shoff.get(endian) as usize;
    let headers = pod::from_bytes_mut::<[SectionHeader64<Endianness>; 3]>(&mut file[table..]);
    let ([_, text, frames], _) = headers.expect("the writer made both sections");
    text.sh_addr.set(endian, start as u64);
    frames.sh_addr.set(endian, base + frames.sh_offset.get(endian));
    Ok(file)
}
