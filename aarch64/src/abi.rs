//! AAPCS64, and the conventions built on it.

use tiedown_mir::target::Abi;
use tiedown_mir::{Conv, Convention, PReg, RegSet, Type};

use crate::registers::{FP, LR, SP, VECTORS, v, x};
use crate::reloc;

pub(crate) static ABI: Abi = Abi {
    word: Type::I64,
    stack_pointer: SP,
    frame_pointer: FP,
    base_pointer: x(19),
    pinned: &[x(28), x(27), x(26)],
    exception: [x(0), x(1)],
    result_address: Some(x(8)),
    stack_align: 16,
    back_fills: false,
    aligns_halves: true,
    extends_results: false,
    by_value_align: 8,
    return_column: LR.0 as u16,
    return_address_bytes: 0,
    elf_machine: 183,
    elf_flags: 0,
    mapping_symbols: Some(["$x", "$d"]),
    pointer_reloc: reloc::ABS64,
    relative_reloc: reloc::PREL32,
};

pub(crate) const ALLOCATABLE: RegSet = RegSet::range(x(0), x(15)).union(RegSet::range(x(19), x(28))).union(VECTORS);

const INTS: &[PReg] = &[x(0), x(1), x(2), x(3), x(4), x(5), x(6), x(7)];
const FLOATS: &[PReg] = &[v(0), v(1), v(2), v(3), v(4), v(5), v(6), v(7)];

const C: Convention = Convention {
    int_args: INTS,
    float_args: FLOATS,
    int_results: INTS,
    float_results: FLOATS,
    preserved: RegSet::range(x(19), FP).union(RegSet::range(v(8), v(15))),
    preserved_bytes: 8,
    callee_pops: false,
};

pub(crate) fn convention(conv: Conv) -> &'static Convention {
    const PRESERVE_ALL: Convention = Convention { preserved: ALLOCATABLE.with(FP), preserved_bytes: 16, ..C };
    const PRESERVE_NONE: Convention = Convention {
        // The first six survive a handler's calls into C.
        int_args: &[x(20), x(21), x(22), x(23), x(24), x(25), x(0), x(1), x(2), x(3), x(4), x(5), x(6), x(7)],
        preserved: RegSet::of(&[FP]),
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
