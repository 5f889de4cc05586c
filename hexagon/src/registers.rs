//! The register file: 32 singles, the 16 pairs made of them, and four predicates.

use tiedown_mir::registers::{BankDesc, ClassDesc, RegDesc, SubRegDesc};
use tiedown_mir::{Bank, PReg, RegClass, RegSet, RegisterFile, SubReg};

const FIRST_PAIR: u8 = 32;
const FIRST_PREDICATE: u8 = 48;

/// The single register `r<number>`.
pub const fn r(number: u8) -> PReg {
    PReg(number)
}

/// The pair whose low half is `r<low>`. The text form calls it `d<low / 2>`.
pub const fn pair(low: u8) -> PReg {
    PReg(FIRST_PAIR + low / 2)
}

/// The predicate `p<number>`.
pub const fn p(number: u8) -> PReg {
    PReg(FIRST_PREDICATE + number)
}

/// The number that instructions give a register. A pair has that of its low half.
pub const fn number(reg: PReg) -> u8 {
    match reg.0 {
        FIRST_PREDICATE.. => reg.0 - FIRST_PREDICATE,
        FIRST_PAIR.. => (reg.0 - FIRST_PAIR) * 2,
        single => single,
    }
}

/// Never allocated: the emitter moves predicates and constants to memory through it.
pub const SCRATCH: PReg = r(28);
/// The stack pointer.
pub const SP: PReg = r(29);
/// The frame pointer.
pub const FP: PReg = r(30);
/// The link register.
pub const LR: PReg = r(31);

/// Any single register. Written `r`.
pub const SINGLE: RegClass = RegClass(0);
/// Any pair. Written `d`.
pub const PAIR: RegClass = RegClass(1);
/// Any predicate. Written `p`.
pub const PREDICATE: RegClass = RegClass(2);
/// r0-r7 and r16-r23, which half-size and compound instructions can name. Written `rlow`.
pub const LOW_SINGLE: RegClass = RegClass(3);
/// The pairs of [`LOW_SINGLE`] registers. Written `dlow`.
pub const LOW_PAIR: RegClass = RegClass(4);
/// r0-r5, which allocation never pairs. Written `rarg`.
pub const ARGUMENT: RegClass = RegClass(5);

/// The low half of a pair.
pub const LO: SubReg = SubReg(1);
/// The high half of a pair.
pub const HI: SubReg = SubReg(2);

/// Every single register.
pub const SINGLES: RegSet = RegSet::range(r(0), r(31));
/// Every pair.
pub const PAIRS: RegSet = RegSet::range(pair(0), pair(30));
/// Every predicate.
pub const PREDICATES: RegSet = RegSet::range(p(0), p(3));

/// The singles from an even `first` to an odd `last`, and their pairs.
pub(crate) const fn with_pairs(first: u8, last: u8) -> RegSet {
    RegSet::range(r(first), r(last)).union(RegSet::range(pair(first), pair(last)))
}

const LOW: RegSet = with_pairs(0, 7).union(with_pairs(16, 23));

macro_rules! registers {
    ($($single:literal)*; $($pair:literal)*; $($predicate:literal)*) => {&[
        $(RegDesc { name: concat!("r", $single), dwarf: $single, parts: &[] },)*
        $(RegDesc { name: concat!("d", $pair), dwarf: 32 + 2 * $pair, parts: &[r(2 * $pair), r(2 * $pair + 1)] },)*
        $(RegDesc { name: concat!("p", $predicate), dwarf: 63 + $predicate, parts: &[] },)*
    ]};
}

/// The description that passes see.
#[allow(clippy::erasing_op)]
pub static FILE: RegisterFile = RegisterFile {
    registers: registers!(
        0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31;
        0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15;
        0 1 2 3
    ),
    banks: &[BankDesc { members: SINGLES }, BankDesc { members: PAIRS }, BankDesc { members: PREDICATES }],
    classes: &[
        ClassDesc { name: "r", bank: Bank(0), bits: 32, members: SINGLES },
        ClassDesc { name: "d", bank: Bank(1), bits: 64, members: PAIRS },
        ClassDesc { name: "p", bank: Bank(2), bits: 8, members: PREDICATES },
        ClassDesc { name: "rlow", bank: Bank(0), bits: 32, members: LOW.without(PAIRS) },
        ClassDesc { name: "dlow", bank: Bank(1), bits: 64, members: LOW.without(SINGLES) },
        ClassDesc { name: "rarg", bank: Bank(0), bits: 32, members: RegSet::range(r(0), r(5)) },
    ],
    subregs: &[
        SubRegDesc { name: "lo", offset: 0, bits: 32, within: PAIRS },
        SubRegDesc { name: "hi", offset: 32, bits: 32, within: PAIRS },
    ],
};
