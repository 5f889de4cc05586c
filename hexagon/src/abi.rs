//! The ABI of `hexagon-unknown-linux-musl`, and the conventions built on it.

use tiedown_mir::target::Abi;
use tiedown_mir::{Conv, Convention, PReg, RegSet, Type};

use crate::registers::{FP, LR, PREDICATES, SP, r, with_pairs};
use crate::reloc;

pub(crate) static ABI: Abi = Abi {
    word: Type::I32,
    stack_pointer: SP,
    frame_pointer: FP,
    base_pointer: r(24),
    pinned: &[r(27), r(26), r(25)],
    exception: [r(0), r(1)],
    result_address: None,
    stack_align: 8,
    back_fills: false,
    aligns_halves: false,
    extends_results: true,
    by_value_align: 1,
    return_column: LR.0 as u16,
    return_address_bytes: 0,
    elf_machine: 164,
    elf_flags: 0x67,
    mapping_symbols: None,
    pointer_reloc: reloc::R_HEX_32,
    relative_reloc: reloc::R_HEX_32_PCREL,
};

pub(crate) const ALLOCATABLE: RegSet = with_pairs(0, 27).union(PREDICATES);
const ARGUMENTS: &[PReg] = &[r(0), r(1), r(2), r(3), r(4), r(5)];

const C: Convention = Convention {
    int_args: ARGUMENTS,
    float_args: &[],
    // C itself uses only r0 and r1.
    int_results: ARGUMENTS,
    float_results: &[],
    preserved: with_pairs(16, 27),
    preserved_bytes: 0,
    callee_pops: false,
};

pub(crate) fn convention(conv: Conv) -> &'static Convention {
    const HANDLER_ARGUMENTS: &[PReg] = &[r(0), r(1), r(2), r(3), r(4), r(5), r(6), r(7), r(8), r(9), r(10), r(11)];
    match conv {
        Conv::C => &C,
        Conv::Tail => &Convention { callee_pops: true, ..C },
        Conv::PreserveAll => const { &Convention { preserved: with_pairs(0, 27), ..C } },
        Conv::PreserveNone => {
            &Convention { int_args: HANDLER_ARGUMENTS, preserved: RegSet::EMPTY, callee_pops: true, ..C }
        }
    }
}
