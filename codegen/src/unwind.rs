//! The tables that an unwinder reads: call frame information as in `.eh_frame`, and the language-specific data of
//! `.gcc_except_table`. Objects and the JIT share these encoders, and differ only in how they write addresses.
//!
//! They write straight into the caller's buffer: the JIT makes an entry for every function, and cannot afford to build
//! a table of objects for each.

use gimli::leb128::write::Leb128;
use tiedown_mir::code::Unwind;
use tiedown_mir::target::Abi;
use tiedown_mir::{Conv, Handler, PReg, Symbol, Target};

use crate::Image;

/// Values of `DW_EH_PE_*`.
pub mod encoding {
    /// A whole pointer.
    pub const ABSOLUTE: u8 = 0x00;
    pub(super) const UNSIGNED_32: u8 = 0x03;
    pub(super) const OMITTED: u8 = 0xff;
}

/// Values of `DW_CFA_*`.
mod op {
    pub(super) const ADVANCE: u8 = 0x40;
    pub(super) const OFFSET: u8 = 0x80;
    pub(super) const ADVANCE_8: u8 = 0x02;
    pub(super) const ADVANCE_16: u8 = 0x03;
    pub(super) const ADVANCE_32: u8 = 0x04;
    pub(super) const RESTORE_EXTENDED: u8 = 0x06;
    pub(super) const DEF_CFA: u8 = 0x0c;
    pub(super) const DEF_CFA_OFFSET: u8 = 0x0e;
    pub(super) const OFFSET_SIGNED: u8 = 0x11;
    pub(super) const DEF_CFA_SIGNED: u8 = 0x12;
}

/// Every saved register lies at a multiple of this from the CFA.
pub const DATA_FACTOR: i32 = -4;

/// How to unwind from a function's first instruction, in DWARF's register numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OnEntry {
    /// The stack pointer.
    pub stack_pointer: u16,
    /// The column of the return address.
    pub return_column: u16,
    /// The bytes that a call instruction pushes.
    pub return_address_bytes: u32,
}

impl OnEntry {
    /// What the target's ABI says.
    pub fn of(target: &dyn Target) -> OnEntry {
        let &Abi { stack_pointer, return_column, return_address_bytes, .. } = target.abi();
        OnEntry { stack_pointer: target.registers().register(stack_pointer).dwarf, return_column, return_address_bytes }
    }
}

/// Appends an entry of `.eh_frame`: its length, what `body` writes, and padding.
pub fn entry(out: &mut Vec<u8>, body: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.extend([0; 4]);
    body(out);
    out.resize(start + (out.len() - start).next_multiple_of(8), 0);
    let length = (out.len() - start - 4) as u32;
    out[start..start + 4].copy_from_slice(&length.to_le_bytes());
}

/// Appends a common information entry whose FDEs write addresses in `addresses`. With a personality, which is an
/// encoding and the bytes of the address, they also point to language-specific data. Gives the place of those bytes.
pub fn common_entry(out: &mut Vec<u8>, abi: OnEntry, addresses: u8, personality: Option<(u8, &[u8])>) -> usize {
    let mut place = 0;
    entry(out, |out| {
        out.extend([0, 0, 0, 0, 1]);
        out.extend(if personality.is_some() { &b"zPLR\0"[..] } else { b"zR\0" });
        unsigned(out, 1);
        signed(out, DATA_FACTOR.into());
        out.push(abi.return_column as u8);
        if let Some((encoding, address)) = personality {
            out.extend([3 + address.len() as u8, encoding]);
            place = out.len();
            out.extend(address);
            out.extend([addresses, addresses]);
        } else {
            out.extend([1, addresses]);
        }
        out.push(op::DEF_CFA);
        unsigned(out, abi.stack_pointer.into());
        unsigned(out, abi.return_address_bytes.into());
        if abi.return_address_bytes != 0 {
            saved(out, abi.return_column, -(abi.return_address_bytes as i32));
        }
    });
    place
}

/// Appends the call frame instructions for a function's changes, and gives the offset that they advance to.
pub fn instructions(out: &mut Vec<u8>, target: &dyn Target, changes: &[(u32, Unwind)]) -> u32 {
    let (file, word) = (target.registers(), target.abi().word);
    let column = |reg: PReg| file.register(reg).dwarf;
    let (mut reached, mut cfa) = (0, target.abi().stack_pointer);
    // LLVM's unwinder fails on a register that it does not restore.
    let known = file.banks[0].members | target.convention(Conv::C).preserved;
    for &(offset, change) in changes {
        if matches!(change, Unwind::Saved(reg, _) | Unwind::Restored(reg) if !known.contains(reg)) {
            continue;
        }
        advance(out, offset - std::mem::replace(&mut reached, offset));
        match change {
            Unwind::Cfa(reg, offset @ 0..) if reg == cfa => {
                out.push(op::DEF_CFA_OFFSET);
                unsigned(out, offset as u64);
            }
            Unwind::Cfa(reg, offset) => {
                cfa = reg;
                out.push(if offset < 0 { op::DEF_CFA_SIGNED } else { op::DEF_CFA });
                unsigned(out, column(reg).into());
                if offset < 0 { signed(out, (offset / DATA_FACTOR).into()) } else { unsigned(out, offset as u64) }
            }
            // An unwinder knows only the halves of a pair.
            Unwind::Saved(reg, offset) => {
                for (index, part) in file.units(reg).iter().enumerate() {
                    saved(out, column(part), offset + index as i32 * word.bytes(word) as i32);
                }
            }
            Unwind::Restored(reg) => {
                for part in file.units(reg).iter() {
                    out.push(op::RESTORE_EXTENDED);
                    unsigned(out, column(part).into());
                }
            }
        }
    }
    reached
}

/// Appends the instruction that moves `bytes` further into the function.
pub fn advance(out: &mut Vec<u8>, bytes: u32) {
    let [a, b, c, d] = bytes.to_le_bytes();
    match bytes {
        0 => {}
        1..0x40 => out.push(op::ADVANCE | a),
        0x40..0x100 => out.extend([op::ADVANCE_8, a]),
        0x100..0x1_0000 => out.extend([op::ADVANCE_16, a, b]),
        _ => out.extend([op::ADVANCE_32, a, b, c, d]),
    }
}

fn saved(out: &mut Vec<u8>, column: u16, offset: i32) {
    let factored = offset / DATA_FACTOR;
    if column < 0x40 && factored >= 0 {
        out.push(op::OFFSET | column as u8);
        unsigned(out, factored as u64);
    } else {
        out.push(op::OFFSET_SIGNED);
        unsigned(out, column.into());
        signed(out, factored.into());
    }
}

/// Appends a function's language-specific data, in the form that C++ and Rust personalities read. Types take `width`
/// bytes in `encoding` and are left zero; the result says where each must be written.
///
/// Without a personality, each pad is given one clause that catches everything.
pub fn exception_table(out: &mut Vec<u8>, f: &Image, encoding: u8, width: usize) -> Vec<(usize, Symbol)> {
    let types = if f.personality.is_some() { &f.catch_types[..] } else { &[None] };
    let (mut sites, mut actions, mut filters) = (Vec::new(), Vec::new(), Vec::new());
    let mut site = |start: u32, end: u32, pad: u32, action: usize| {
        if start < end {
            sites.extend([start, end - start, pad].into_iter().flat_map(u32::to_le_bytes));
            unsigned(&mut sites, action as u64);
        }
    };
    let invokes = f.code.calls.iter().filter_map(|call| Some((call, call.pad?)));
    let mut covered = 0;
    for ((call, pad), handlers) in invokes.zip(&f.handlers) {
        let handlers = if f.personality.is_some() { &handlers[..] } else { &[Handler::Catch(0)] };
        // An address in no entry means "terminate" to C++, so the code between invokes has entries too.
        site(covered, call.start, 0, 0);
        site(call.start, call.end, pad, action_chain(handlers, &mut actions, &mut filters));
        covered = call.end;
    }
    site(covered, f.code.text_len, 0, 0);

    let mut middle = vec![encoding::UNSIGNED_32];
    unsigned(&mut middle, sites.len() as u64);
    middle.extend(sites.into_iter().chain(actions));
    out.extend([encoding::OMITTED, encoding]);
    unsigned(out, (middle.len() + types.len() * width) as u64);
    out.extend(middle);
    // Types are numbered backwards from the end of their table, and filters forwards from the same place.
    let end = out.len() + types.len() * width;
    out.resize(end, 0);
    out.extend(filters);
    types.iter().enumerate().filter_map(|(index, &ty)| Some((end - (index + 1) * width, ty?))).collect()
}

/// Appends the action records of one pad, and gives the call site's action number.
fn action_chain(handlers: &[Handler], actions: &mut Vec<u8>, filters: &mut Vec<u8>) -> usize {
    if handlers.iter().all(|handler| *handler == Handler::Cleanup) {
        return 0;
    }
    let first = actions.len() + 1;
    for (index, handler) in handlers.iter().enumerate() {
        let selector = match handler {
            Handler::Cleanup => 0,
            Handler::Catch(ty) => i64::from(*ty) + 1,
            Handler::Filter(types) => {
                let selector = -1 - filters.len() as i64;
                types.iter().for_each(|&ty| unsigned(filters, u64::from(ty) + 1));
                filters.push(0);
                selector
            }
        };
        signed(actions, selector);
        // The distance from this byte to the next record, or zero for none.
        actions.push(u8::from(index + 1 < handlers.len()));
    }
    first
}

fn unsigned(out: &mut Vec<u8>, value: u64) {
    out.extend_from_slice(Leb128::unsigned(value).bytes());
}

fn signed(out: &mut Vec<u8>, value: i64) {
    out.extend_from_slice(Leb128::signed(value).bytes());
}
