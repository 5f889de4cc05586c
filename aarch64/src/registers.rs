//! The registers and their classes.
//!
//! `x18` belongs to the platform, so it has no entry. The zero register takes its number.

use tiedown_mir::registers::{BankDesc, ClassDesc, RegDesc, SubRegDesc};
use tiedown_mir::{Bank, PReg, RegClass, RegSet, RegisterFile, SubReg};

/// The general register `x<number>`.
pub const fn x(number: u8) -> PReg {
    assert!(number < 31 && number != XZR.0);
    PReg(number)
}

/// The vector register `v<number>`.
pub const fn v(number: u8) -> PReg {
    PReg(32 + number)
}

/// The number that instructions give a register.
#[inline]
pub const fn number(reg: PReg) -> u32 {
    if reg.0 == XZR.0 { 31 } else { reg.0 as u32 & 31 }
}

/// Never allocated: the emitter and the linker's veneers use it.
pub const IP0: PReg = x(16);
/// The same.
pub const IP1: PReg = x(17);
/// Reads as zero.
pub const XZR: PReg = PReg(18);
/// The frame pointer.
pub const FP: PReg = x(29);
/// The link register.
pub const LR: PReg = x(30);
/// The stack pointer.
pub const SP: PReg = PReg(31);

/// The general registers.
pub const GENERAL: RegSet = RegSet::range(x(0), LR).without(RegSet::of(&[XZR]));
/// The float and vector registers.
pub const VECTORS: RegSet = RegSet::range(v(0), v(31));

/// 64-bit integers and pointers. Written `x`.
pub const GPR64: RegClass = RegClass(0);
/// Integers of up to 32 bits. The bits above a narrower one, `i1` included, are undefined. Written `w`.
pub const GPR32: RegClass = RegClass(1);
/// An `f32` or an `f64`, in the low end of a vector register. Written `d`.
pub const FPR64: RegClass = RegClass(2);
/// Vectors. The bits above one of less than 16 bytes are undefined. Written `q`.
pub const FPR128: RegClass = RegClass(3);

/// The low 32 bits of a general register.
pub const SUB32: SubReg = SubReg(1);

macro_rules! registers {
    ($($low:literal)*; $($high:literal)*; $($vector:literal)*) => {&[
        $(RegDesc { name: concat!("x", $low), dwarf: $low, parts: &[] },)*
        RegDesc { name: "xzr", dwarf: 31, parts: &[] },
        $(RegDesc { name: concat!("x", $high), dwarf: $high, parts: &[] },)*
        RegDesc { name: "sp", dwarf: 31, parts: &[] },
        $(RegDesc { name: concat!("v", $vector), dwarf: 64 + $vector, parts: &[] },)*
    ]};
}

pub(crate) static FILE: RegisterFile = RegisterFile {
    registers: registers!(
        0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17;
        19 20 21 22 23 24 25 26 27 28 29 30;
        0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31
    ),
    banks: &[BankDesc { members: GENERAL }, BankDesc { members: VECTORS }],
    classes: &[
        ClassDesc { name: "x", bank: Bank(0), bits: 64, members: GENERAL },
        ClassDesc { name: "w", bank: Bank(0), bits: 32, members: GENERAL },
        ClassDesc { name: "d", bank: Bank(1), bits: 64, members: VECTORS },
        ClassDesc { name: "q", bank: Bank(1), bits: 128, members: VECTORS },
    ],
    subregs: &[SubRegDesc { name: "sub32", offset: 0, bits: 32, within: GENERAL }],
};
