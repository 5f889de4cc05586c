//! The System V ABI, and the conventions built on it.

use tiedown_mir::target::Abi;
use tiedown_mir::{Conv, Convention, RegSet, Type};

use crate::registers::*;

/// The ELF relocation types that the target uses.
pub mod reloc {
    /// `R_X86_64_64`.
    pub const ABSOLUTE: u32 = 1;
    /// `R_X86_64_PC32`.
    pub const PC32: u32 = 2;
    /// `R_X86_64_PLT32`.
    pub const PLT32: u32 = 4;
    /// `R_X86_64_GOTPCREL`.
    pub const GOTPCREL: u32 = 9;
    /// `R_X86_64_TLSGD`.
    pub const TLSGD: u32 = 19;
    /// `R_X86_64_REX_GOTPCRELX`, which lets a linker turn the load into a `lea`.
    pub const REX_GOTPCRELX: u32 = 42;
}

pub(crate) static ABI: Abi = Abi {
    word: Type::I64,
    stack_pointer: RSP,
    frame_pointer: RBP,
    base_pointer: RBX,
    pinned: &[R15, R14, R13],
    exception: [RAX, RDX],
    result_address: None,
    stack_align: 16,
    back_fills: true,
    aligns_halves: false,
    extends_results: false,
    by_value_align: 8,
    return_column: 16,
    return_address_bytes: 8,
    elf_machine: 62,
    elf_flags: 0,
    mapping_symbols: None,
    pointer_reloc: reloc::ABSOLUTE,
    relative_reloc: reloc::PC32,
};

pub(crate) const C: Convention = Convention {
    int_args: &[RDI, RSI, RDX, RCX, R8, R9],
    float_args: &[XMM0, XMM1, XMM2, XMM3, XMM4, XMM5, XMM6, XMM7],
    // C has only the first two of each.
    int_results: &[RAX, RDX, RCX, RSI, RDI, R8],
    float_results: &[XMM0, XMM1, XMM2, XMM3],
    preserved: RegSet::of(&[RBX, RBP, R12, R13, R14, R15]),
    preserved_bytes: 16,
    callee_pops: false,
};

pub(crate) fn convention(conv: Conv) -> &'static Convention {
    const PRESERVE_ALL: Convention = Convention { preserved: GENERAL.union(XMM).without(RegSet::of(&[RSP])), ..C };
    const PRESERVE_NONE: Convention = Convention {
        // The first survives a handler's calls into C.
        int_args: &[R12, RDI, RSI, RDX, RCX, R8, R9, R10],
        // The caller may address its frame from it.
        preserved: RegSet::of(&[RBP]),
        callee_pops: true,
        ..C
    };
    match conv {
        Conv::C => &C,
        Conv::Tail => &Convention { callee_pops: true, ..C },
        Conv::PreserveAll => &PRESERVE_ALL,
        Conv::PreserveNone => &PRESERVE_NONE,
    }
}
