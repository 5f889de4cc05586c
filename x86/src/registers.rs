//! The registers, their classes and their subregisters.
//!
//! A general register's number is its encoding, so each narrower class is a prefix of the wider one, which is the only
//! kind of subclass that regalloc2 can express.

use tiedown_mir::registers::{BankDesc, ClassDesc, RegDesc, SubRegDesc};
use tiedown_mir::{Bank, PReg, RegClass, RegSet, RegisterFile, SubReg};

macro_rules! registers {
    ($($constant:ident $name:literal $dwarf:literal)*) => {
        #[allow(clippy::upper_case_acronyms)]
        enum Number { $($constant),* }
        $(#[doc = concat!("`", $name, "`.")] pub const $constant: PReg = PReg(Number::$constant as u8);)*
        const REGISTERS: &[RegDesc] = &[$(RegDesc { name: $name, dwarf: $dwarf, parts: &[] }),*];
    };
}

registers! {
    RAX "rax" 0  RCX "rcx" 2  RDX "rdx" 1  RBX "rbx" 3  RSP "rsp" 7  RBP "rbp" 6  RSI "rsi" 4  RDI "rdi" 5
    R8 "r8" 8  R9 "r9" 9  R10 "r10" 10  R11 "r11" 11  R12 "r12" 12  R13 "r13" 13  R14 "r14" 14  R15 "r15" 15
    XMM0 "xmm0" 17  XMM1 "xmm1" 18  XMM2 "xmm2" 19  XMM3 "xmm3" 20  XMM4 "xmm4" 21  XMM5 "xmm5" 22
    XMM6 "xmm6" 23  XMM7 "xmm7" 24  XMM8 "xmm8" 25  XMM9 "xmm9" 26  XMM10 "xmm10" 27  XMM11 "xmm11" 28
    XMM12 "xmm12" 29  XMM13 "xmm13" 30  XMM14 "xmm14" 31  XMM15 "xmm15" 32
}

/// The general registers.
pub const GENERAL: RegSet = RegSet::range(RAX, R15);
/// The SSE registers.
pub const XMM: RegSet = RegSet::range(XMM0, XMM15);

macro_rules! classes {
    ($($(#[$meta:meta])* $constant:ident $name:literal $bank:literal $bits:literal $members:expr;)*) => {
        #[allow(non_camel_case_types, clippy::upper_case_acronyms)]
        enum ClassNumber { $($constant),* }
        $($(#[$meta])* pub const $constant: RegClass = RegClass(ClassNumber::$constant as u8);)*
        pub(crate) const CLASSES: &[ClassDesc] =
            &[$(ClassDesc { name: $name, bank: Bank($bank), bits: $bits, members: $members }),*];
    };
}

classes! {
    /// 64-bit integers and pointers.
    GR64 "gr64" 0 64 GENERAL;
    /// Integers of up to 32 bits. The bits above a narrower one are undefined, but an `i1` is 0 or 1 in its low byte.
    GR32 "gr32" 0 32 GENERAL;
    /// The source of an extension from 16 bits.
    GR16 "gr16" 0 16 GENERAL;
    /// The source of an extension from 8 bits.
    GR8 "gr8" 0 8 GENERAL;
    /// The registers that need no REX prefix.
    GR64_NOREX "gr64_norex" 0 64 RegSet::range(RAX, RDI);
    /// The same at 32 bits: what an instruction that names `ah` may also name.
    GR32_NOREX "gr32_norex" 0 32 RegSet::range(RAX, RDI);
    /// The registers whose second byte has a name.
    GR32_ABCD "gr32_abcd" 0 32 RegSet::range(RAX, RBX);
    /// An `f32` or an `f64`, in the low end of an SSE register.
    FR64 "fr64" 1 64 XMM;
    /// Vectors of up to 128 bits.
    VR128 "vr128" 1 128 XMM;
    /// Vectors of 256 bits.
    VR256 "vr256" 1 256 XMM;
}

/// The low 32 bits of a general register.
pub const SUB32: SubReg = SubReg(1);
/// The low 16 bits.
pub const SUB16: SubReg = SubReg(2);
/// The low 8 bits.
pub const SUB8: SubReg = SubReg(3);

pub(crate) static FILE: RegisterFile = RegisterFile {
    registers: REGISTERS,
    banks: &[BankDesc { members: GENERAL }, BankDesc { members: XMM }],
    classes: CLASSES,
    subregs: &[
        SubRegDesc { name: "sub32", offset: 0, bits: 32, within: GENERAL },
        SubRegDesc { name: "sub16", offset: 0, bits: 16, within: GENERAL },
        SubRegDesc { name: "sub8", offset: 0, bits: 8, within: GENERAL },
    ],
};
