//! The instruction table. Each row yields its description, its encoding and its test against a disassembler.
//!
//! A name is the mnemonic, then the width, then a form: `RI` takes an immediate, `MR` and `MI` write memory, and `M`
//! has only a memory operand. Operands are in Intel's order, with a tied use after its def.

mod cond;
mod row;
mod vector;

pub(crate) use cond::Cond;
pub(crate) use row::{ABSENT, Arg, Family, Field, Kind, Row, Sizing, Width};

use tiedown_mir::{InstDesc, Opcode, RegSet, Role, Scalar, Spec, Traits};

use crate::abi;
use crate::registers::*;
use Width::*;
use tiedown_codegen::RowText;
use vector::*;

const SRC: Arg = Arg::new(Field::Reg, Kind::Register, Role::empty());
const DST: Arg = SRC.role(Role::DEF);
const TIED_DST: Arg = DST.role(Role::TIED);
const TIED_RM: Arg = TIED_DST.field(Field::Rm);
const TIED: Arg = SRC.role(Role::TIED).field(Field::Implied);
const EARLY: Arg = DST.role(Role::EARLY);
const VVVV: Arg = SRC.field(Field::Vvvv);
const RM: Arg = Arg::new(Field::Rm, Kind::Either, Role::empty());
const RM_REG: Arg = SRC.field(Field::Rm);
const MEM: Arg = Arg::new(Field::Rm, Kind::Memory, Role::empty());
const IMM: Arg = Arg::other(Field::Imm, Spec::Constant);
const SHORT_IMM: Arg = IMM.field(Field::ShortImm);
const COUNT: Arg = IMM.field(Field::Count);
const BYTE: Arg = Arg::other(Field::Byte, Spec::Imm(0, 63));
const PREDICATE: Arg = Arg::other(Field::Byte, Spec::Imm(0, 7));
const COND: Arg = Arg::other(Field::Cond, Spec::Imm(0, 15));
const ANY_COND: Arg = Arg::other(Field::Implied, Spec::Imm(0, 17));
const BLOCK: Arg = Arg::other(Field::Implied, Spec::Block);
const ID: Arg = Arg::other(Field::Implied, Spec::Imm(i64::MIN, i64::MAX));
const TABLE: Arg = Arg::other(Field::Implied, Spec::Table);

const fn number(high: i64) -> Arg {
    Arg::other(Field::Implied, Spec::Imm(0, high))
}

const ALL: (Width, Width) = (W8, W64);
const WIDE: (Width, Width) = (W32, W64);
const ONLY_32: (Width, Width) = (W32, W32);
const ONLY_64: (Width, Width) = (W64, W64);
const LOCK: u8 = 0xF0;

const fn int(widths: (Width, Width), opcode: u32, args: &'static [Arg]) -> Family {
    Family::new(Sizing::Int, widths, opcode, args)
}

const fn fixed(widths: (Width, Width), opcode: u32, args: &'static [Arg]) -> Family {
    Family::new(Sizing::Fixed, widths, opcode, args)
}

const fn scalar(opcode: u32, args: &'static [Arg]) -> Family {
    Family::new(Sizing::Scalar, WIDE, opcode, args)
}

const fn pseudo(widths: (Width, Width), args: &'static [Arg]) -> Family {
    Family::new(Sizing::Pseudo, widths, 0, args)
}

// The classic operations share their forms, and differ in one digit.

const fn alu(digit: u8) -> Family {
    int(ALL, digit as u32 * 8 + 3, &[TIED_DST, TIED, RM]).tests_result()
}

const fn alu_ri(digit: u8) -> Family {
    int(ALL, 0x81, &[TIED_RM, TIED, SHORT_IMM]).digit(digit).accumulator(digit * 8 + 5).tests_result()
}

const fn alu_mr(digit: u8) -> Family {
    int(ALL, digit as u32 * 8 + 1, &[MEM, SRC]).flags().writes()
}

const fn alu_mi(digit: u8) -> Family {
    int(ALL, 0x81, &[MEM, SHORT_IMM]).digit(digit).flags().writes()
}

const fn unary(opcode: u32, digit: u8) -> Family {
    int(ALL, opcode, &[TIED_RM, TIED]).digit(digit)
}

const fn shift(digit: u8) -> Family {
    int(ALL, 0xD3, const { &[TIED_RM, TIED, SRC.width(W32).fixed(RCX)] }).digit(digit).flags()
}

const fn shift_ri(digit: u8) -> Family {
    int(ALL, 0xC1, &[TIED_RM, TIED, COUNT]).digit(digit).flags()
}

const fn shiftx(prefix: u8) -> Family {
    int(WIDE, 0x0F38F7, const { &[DST, RM, VVVV.class(GR32)] }).prefix(prefix).vex()
}

const fn bit_ri(digit: u8) -> Family {
    int(WIDE, 0x0FBA, &[TIED_RM, TIED, BYTE]).digit(digit).flags()
}

const fn count(opcode: u32) -> Family {
    int(WIDE, opcode, &[DST, RM]).flags()
}

const BIT_UPDATE: &[Arg] = &[TIED_RM, TIED, SRC.class(GR32)];
const WIDE_PRODUCT: &[Arg] = &[DST.fixed(RAX), DST.fixed(RDX), SRC.fixed(RAX), RM];
const DIVISION: &[Arg] = &[DST.fixed(RAX), DST.fixed(RDX), SRC.fixed(RAX), SRC.fixed(RDX), RM];
const WHOLE_DIVISION: &[Arg] = &[DST.fixed(RAX), EARLY.fixed(RDX), SRC.fixed(RAX), RM];
const FLOAT_UNARY: &[Arg] = &[DST.xmm(), RM.xmm()];
const FLOAT_TIED: &[Arg] = &[TIED_DST.xmm(), TIED.xmm(), RM.xmm()];
const FLOAT_THREE: &[Arg] = &[DST.xmm(), VVVV.xmm(), RM.xmm()];
// These read 16 bytes, so a scalar in memory will not do.
const BITS_TIED: &[Arg] = &[TIED_DST.xmm(), TIED.xmm(), RM_REG.xmm()];
const BITS_THREE: &[Arg] = &[DST.xmm(), VVVV.xmm(), RM_REG.xmm()];
const TO_INT: &[Arg] = &[DST, RM.xmm()];
const FROM_INT: &[Arg] = &[DST.xmm(), RM];

const READS_FLAGS: Traits = Traits::READS_FLAGS;
const ENDS: Traits = Traits::TERMINATOR;
const FRAME: Traits = Traits::FRAME;

macro_rules! table {
    ($($(#[$meta:meta])* $name:ident = $family:expr;)*) => {
        /// An operation, which has a row for each of its widths.
        #[allow(non_camel_case_types, clippy::upper_case_acronyms)]
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Op { $($(#[$meta])* $name),* }

        pub(crate) const FAMILIES: &[(Op, &str, Family)] = &[$((Op::$name, stringify!($name), $family)),*];
    };
}

table_with_vectors! {
    MOV = int(WIDE, 0x8B, &[DST, RM]);
    MOV_MR = int(ALL, 0x89, &[MEM, SRC]).writes();
    MOV_MI = int(ALL, 0xC7, &[MEM, IMM]).writes();
    MOV_RI = int(WIDE, 0xB8, &[DST.field(Field::Opcode), IMM.field(Field::WholeImm)]);
    MOV_SIGNED = int(ONLY_64, 0xC7, &[DST.field(Field::Rm), IMM]);
    MOVZX_8 = int(ONLY_32, 0x0FB6, &[DST, RM.part(W8)]);
    MOVZX_16 = int(ONLY_32, 0x0FB7, &[DST, RM.part(W16)]);
    MOVSX_8 = int(WIDE, 0x0FBE, &[DST, RM.part(W8)]);
    MOVSX_16 = int(WIDE, 0x0FBF, &[DST, RM.part(W16)]);
    MOVSXD = int(ONLY_64, 0x63, &[DST, RM.part(W32)]);
    LEA = int(WIDE, 0x8D, &[DST, Arg::new(Field::Rm, Kind::Sum, Role::empty())]);
    CMOV = int(WIDE, 0x0F40, &[TIED_DST, TIED, RM, COND]).with(READS_FLAGS);
    SET = int((W8, W8), 0x0F90, &[DST.field(Field::Rm), COND]).with(READS_FLAGS);

    ADD = alu(0);  ADD_RI = alu_ri(0);  ADD_MR = alu_mr(0);  ADD_MI = alu_mi(0);
    OR = alu(1);   OR_RI = alu_ri(1);   OR_MR = alu_mr(1);   OR_MI = alu_mi(1);
    AND = alu(4);  AND_RI = alu_ri(4);  AND_MR = alu_mr(4);  AND_MI = alu_mi(4);
    SUB = alu(5);  SUB_RI = alu_ri(5);  SUB_MR = alu_mr(5);  SUB_MI = alu_mi(5);
    XOR = alu(6);  XOR_RI = alu_ri(6);  XOR_MR = alu_mr(6);  XOR_MI = alu_mi(6);
    ADC_RI = alu_ri(2).with(READS_FLAGS);
    SBB_RI = alu_ri(3).with(READS_FLAGS);
    NOT = unary(0xF7, 2);
    NEG = unary(0xF7, 3).tests_result();
    INC = unary(0xFF, 0).tests_result();
    DEC = unary(0xFF, 1).tests_result();
    INC_M = int(ALL, 0xFF, &[MEM]).flags().writes();
    DEC_M = int(ALL, 0xFF, &[MEM]).digit(1).flags().writes();

    CMP = int(ALL, 0x3B, &[SRC, RM]).flags();
    CMP_MR = int(ALL, 0x39, &[RM, SRC]).flags();
    CMP_RI = int(ALL, 0x81, &[RM, SHORT_IMM]).digit(7).accumulator(0x3D).flags();
    TEST = int(ALL, 0x85, &[RM, SRC]).flags();
    TEST_RI = int(ALL, 0xF7, &[RM, IMM]).accumulator(0xA9).flags();
    /// Registers only: in memory the index would not wrap.
    BT = int(WIDE, 0x0FA3, &[RM_REG, SRC.class(GR32)]).flags();
    BT_RI = int(WIDE, 0x0FBA, &[RM, BYTE]).digit(4).flags();
    BTS = int(WIDE, 0x0FAB, BIT_UPDATE).flags();
    BTC = int(WIDE, 0x0FBB, BIT_UPDATE).flags();
    BTS_RI = bit_ri(5);
    BTR_RI = bit_ri(6);
    BTC_RI = bit_ri(7);

    ROL = shift(0);  ROL_RI = shift_ri(0);
    ROR = shift(1);  ROR_RI = shift_ri(1);
    SHL = shift(4);  SHL_RI = shift_ri(4);  SHLX = shiftx(0x66);
    SHR = shift(5);  SHR_RI = shift_ri(5);  SHRX = shiftx(0xF2);
    SAR = shift(7);  SAR_RI = shift_ri(7);  SARX = shiftx(0xF3);
    RORX = int(WIDE, 0x0F3AF0, &[DST, RM, BYTE]).prefix(0xF2).vex();
    ANDN = int(WIDE, 0x0F38F2, &[DST, VVVV, RM]).vex().tests_result();
    BLSR = int(WIDE, 0x0F38F3, &[DST.field(Field::Vvvv), RM]).digit(1).vex().tests_result();
    BZHI = int(WIDE, 0x0F38F5, &[DST, RM, VVVV.class(GR32)]).vex().tests_result();
    BSF = count(0x0FBC);
    BSR = count(0x0FBD);
    TZCNT = count(0x0FBC).prefix(0xF3);
    LZCNT = count(0x0FBD).prefix(0xF3);
    POPCNT = count(0x0FB8).prefix(0xF3);
    BSWAP = int(WIDE, 0x0FC8, &[TIED_DST.field(Field::Opcode), TIED]);

    IMUL = int(WIDE, 0x0FAF, &[TIED_DST, TIED, RM]).flags();
    IMUL_RI = int(WIDE, 0x69, &[DST, RM, SHORT_IMM]).flags();
    MUL_WIDE = int(WIDE, 0xF7, WIDE_PRODUCT).digit(4).flags();
    IMUL_WIDE = int(WIDE, 0xF7, WIDE_PRODUCT).digit(5).flags();
    DIV = int(WIDE, 0xF7, DIVISION).digit(6).flags().with(Traits::MAY_TRAP);
    IDIV = int(WIDE, 0xF7, DIVISION).digit(7).flags().with(Traits::MAY_TRAP);
    CDQ = int(ONLY_32, 0x99, &[DST.fixed(RDX), SRC.fixed(RAX)]);
    CQO = int(ONLY_64, 0x99, &[DST.fixed(RDX), SRC.fixed(RAX)]);
    CDQE = int(ONLY_64, 0x98, &[DST.fixed(RAX), SRC.width(W32).fixed(RAX)]);

    XCHG = int(ALL, 0x87, &[TIED_DST, TIED, MEM]).writes();
    XADD = int(ALL, 0x0FC1, &[TIED_DST, TIED, MEM]).prefix(LOCK).flags().writes();
    CMPXCHG = int(ALL, 0x0FB1, &[DST.fixed(RAX), SRC.fixed(RAX), MEM, SRC]).prefix(LOCK).flags().writes();
    OR_LOCKED = alu_mi(1).prefix(LOCK);

    PUSH = fixed(ONLY_64, 0x50, &[SRC.field(Field::Opcode)]).writes();
    POP = fixed(ONLY_64, 0x58, &[DST.field(Field::Opcode)]).writes();
    POP_M = fixed(ONLY_64, 0x8F, &[MEM]).writes();
    CALL_RM = fixed(ONLY_64, 0xFF, &[RM]).digit(2).flags().writes();
    JMP_RM = fixed(ONLY_64, 0xFF, &[RM, TABLE]).digit(4).with(ENDS).with(Traits::INDIRECT);
    UD2 = fixed(ONLY_32, 0x0F0B, &[]).writes();

    MOVS = scalar(0x0F10, &[DST.xmm(), MEM]);
    MOVS_MR = scalar(0x0F11, &[MEM, SRC.xmm()]).writes();
    MOVAPS = fixed(ONLY_32, 0x0F28, &[DST.xmm(), RM_REG.xmm()]);
    MOVUPS = fixed(ONLY_32, 0x0F10, &[DST.class(VR128), MEM.class(VR128)]);
    MOVUPS_MR = fixed(ONLY_32, 0x0F11, &[MEM.class(VR128), SRC.class(VR128)]).writes();
    MOVD = int(ONLY_32, 0x0F6E, FROM_INT).prefix(0x66);
    MOVQ = int(ONLY_64, 0x0F6E, FROM_INT).prefix(0x66);
    MOVD_OUT = int(ONLY_32, 0x0F7E, &[DST.field(Field::Rm), SRC.xmm()]).prefix(0x66);
    MOVQ_OUT = int(ONLY_64, 0x0F7E, &[DST.field(Field::Rm), SRC.xmm()]).prefix(0x66);
    ADDS = scalar(0x0F58, FLOAT_TIED);  VADDS = scalar(0x0F58, FLOAT_THREE).vex();
    MULS = scalar(0x0F59, FLOAT_TIED);  VMULS = scalar(0x0F59, FLOAT_THREE).vex();
    SUBS = scalar(0x0F5C, FLOAT_TIED);  VSUBS = scalar(0x0F5C, FLOAT_THREE).vex();
    MINS = scalar(0x0F5D, FLOAT_TIED);  VMINS = scalar(0x0F5D, FLOAT_THREE).vex();
    DIVS = scalar(0x0F5E, FLOAT_TIED);  VDIVS = scalar(0x0F5E, FLOAT_THREE).vex();
    MAXS = scalar(0x0F5F, FLOAT_TIED);  VMAXS = scalar(0x0F5F, FLOAT_THREE).vex();
    ANDPS = fixed(ONLY_32, 0x0F54, BITS_TIED);  VANDPS = fixed(ONLY_32, 0x0F54, BITS_THREE).vex();
    ANDNPS = fixed(ONLY_32, 0x0F55, BITS_TIED); VANDNPS = fixed(ONLY_32, 0x0F55, BITS_THREE).vex();
    ORPS = fixed(ONLY_32, 0x0F56, BITS_TIED);   VORPS = fixed(ONLY_32, 0x0F56, BITS_THREE).vex();
    XORPS = fixed(ONLY_32, 0x0F57, BITS_TIED);  VXORPS = fixed(ONLY_32, 0x0F57, BITS_THREE).vex();
    VFMADD213S = Family::new(Sizing::Fused, WIDE, 0x0F38A9, &[TIED_DST.xmm(), TIED.xmm(), VVVV.xmm(), RM.xmm()])
        .prefix(0x66).vex();
    VFMADD231S = Family::new(Sizing::Fused, WIDE, 0x0F38B9, &[TIED_DST.xmm(), TIED.xmm(), VVVV.xmm(), RM.xmm()])
        .prefix(0x66).vex();
    UCOMIS = Family::new(Sizing::Packed, WIDE, 0x0F2E, &[SRC.xmm(), RM.xmm()]).flags();
    CMPS = scalar(0x0FC2, &[TIED_DST.xmm(), TIED.xmm(), RM.xmm(), PREDICATE]);
    VCMPS = scalar(0x0FC2, &[DST.xmm(), VVVV.xmm(), RM.xmm(), PREDICATE]).vex();
    SQRTS = scalar(0x0F51, FLOAT_UNARY);
    ROUNDS = Family::new(Sizing::Next, WIDE, 0x0F3A0A, &[DST.xmm(), RM.xmm(), BYTE]).prefix(0x66);
    CVTSS2SD = fixed(ONLY_32, 0x0F5A, FLOAT_UNARY).prefix(0xF3);
    CVTSD2SS = fixed(ONLY_64, 0x0F5A, FLOAT_UNARY).prefix(0xF2);
    CVTSI2SS = int(WIDE, 0x0F2A, FROM_INT).prefix(0xF3);
    CVTSI2SD = int(WIDE, 0x0F2A, FROM_INT).prefix(0xF2);
    CVTTSS2SI = int(WIDE, 0x0F2C, TO_INT).prefix(0xF3);
    CVTTSD2SI = int(WIDE, 0x0F2C, TO_INT).prefix(0xF2);

    /// `d = a + b`, as `add` or `lea`, whichever suits the registers. The flags mean nothing afterwards.
    SUM = pseudo(WIDE, &[DST, SRC, RM]).flags();
    SUM_RI = pseudo(WIDE, &[DST, SRC, IMM]).flags();
    /// `test r, r`, or `cmp` with zero in memory, or nothing if the flags already describe the register.
    TEST_ZERO = pseudo(ALL, &[RM]).flags();
    /// `set` into a whole register.
    SET_WIDE = pseudo(ONLY_32, &[DST, COND]).with(READS_FLAGS);
    /// The second byte of a register, zero-extended.
    MOVZX_HIGH = pseudo(ONLY_32, &[DST.class(GR32_NOREX), SRC.class(GR32_ABCD)]);
    /// The quotient and the remainder. It fills `rdx` itself.
    UDIVREM = pseudo(WIDE, WHOLE_DIVISION).flags().with(Traits::MAY_TRAP);
    SDIVREM = pseudo(WIDE, WHOLE_DIVISION).flags().with(Traits::MAY_TRAP);
    /// A conditional move of a float, as a branch over a move.
    FCMOV = pseudo(ONLY_64, &[TIED_DST.xmm(), TIED.xmm(), SRC.xmm(), ANY_COND]).with(READS_FLAGS);
    VCMOV = pseudo(ONLY_64, &[TIED_DST.class(VR128), TIED.class(VR128), SRC.class(VR128), ANY_COND]).with(READS_FLAGS);
    VCMOV_Y = pseudo(ONLY_64, &[TIED_DST.class(VR256), TIED.class(VR256), SRC.class(VR256), ANY_COND]).with(READS_FLAGS);
    /// `d = bytes, log2 of the alignment`.
    ALLOCA = pseudo(ONLY_64, &[EARLY, SRC, number(31)]).flags().writes().with(FRAME);
    /// Reads the reserved register with this number.
    GET_RESERVED = pseudo(ONLY_64, &[DST, number(15)]).with(Traits::READS);
    SET_RESERVED = pseudo(ONLY_64, &[SRC, number(15)]).writes().with(Traits::SETS_PINNED);
    /// The same for the stack and frame pointers.
    GET_FRAME = pseudo(ONLY_64, &[DST, number(15)]).with(Traits::READS).with(FRAME);
    SET_FRAME = pseudo(ONLY_64, &[SRC, number(15)]).writes().with(FRAME);
    /// The general dynamic sequence, which a linker may shorten.
    THREAD_LOCAL = pseudo(ONLY_64, &[DST.fixed(RAX), Arg::other(Field::Implied, Spec::Constant)])
        .flags().with(Traits::READS).with(FRAME)
        .clobbers(GENERAL.union(XMM).without(abi::C.preserved).without(RegSet::of(&[RAX, RSP])));
    /// `condition, if_true, if_false`.
    JCC = pseudo(ONLY_32, &[ANY_COND, BLOCK, BLOCK]).with(READS_FLAGS).with(ENDS);
    /// `if_faulted, otherwise`. It is at most a jump to the second.
    JMP_FAULTED = pseudo(ONLY_32, &[BLOCK, BLOCK]).flags().writes().with(ENDS);
    /// The same as a value. It is unique so that it stays in the block of its accesses.
    SET_FAULTED = pseudo(ONLY_32, &[DST]).flags().writes().with(Traits::UNIQUE);
    /// `id, if_set, otherwise`.
    JMP_PATCHED = pseudo(ONLY_32, &[ID, BLOCK, BLOCK]).flags().with(ENDS);
    /// `d = id, the number of its scalar type`.
    MOV_PATCHED = pseudo(WIDE, &[DST, ID, number(Scalar::ALL.len() as i64 - 1)]).with(Traits::READS);
    JMP_TABLE = pseudo(ONLY_64, &[SRC, TABLE]).flags().with(ENDS).clobbers(RegSet::of(&[R10, R11]));
}

/// Each family's first row, less its first width, and then the number of rows.
const BASES: [u16; FAMILIES.len() + 1] = {
    let (mut bases, mut index, mut rows) = ([0; FAMILIES.len() + 1], 0, 0);
    while index < FAMILIES.len() {
        bases[index] = (rows as u16).wrapping_sub(FAMILIES[index].2.widths.0 as u16);
        rows += FAMILIES[index].2.len();
        index += 1;
    }
    bases[index] = rows as u16;
    bases
};
const COUNT_OF_ROWS: usize = BASES[FAMILIES.len()] as usize;

/// An array with an entry for each row, made from its family's index and its width.
macro_rules! for_each_row {
    (|$family:ident, $width:ident| $entry:expr) => {{
        let (mut $family, mut $width) = (0, FAMILIES[0].2.widths.0);
        let (mut entries, mut row) = ([$entry; COUNT_OF_ROWS], 1);
        while row < COUNT_OF_ROWS {
            if $width as u8 == FAMILIES[$family].2.widths.1 as u8 {
                $family += 1;
                $width = FAMILIES[$family].2.widths.0;
            } else {
                $width = Width::ALL[$width as usize + 1];
            }
            entries[row] = $entry;
            row += 1;
        }
        entries
    }};
}

pub(crate) static ROWS: [Row; COUNT_OF_ROWS] =
    for_each_row!(|family, width| Row::new(FAMILIES[family].0, &FAMILIES[family].2, width));

static TEXTS: [RowText; COUNT_OF_ROWS] =
    for_each_row!(|family, width| row::text(FAMILIES[family].1, &FAMILIES[family].2, width));

pub(crate) static DESCS: [InstDesc; COUNT_OF_ROWS] = for_each_row!(|family, width| {
    let row = FAMILIES[family].0.index(width);
    TEXTS[row].desc(ROWS[row].traits, FAMILIES[family].2.clobbers)
});

impl Op {
    #[inline]
    const fn index(self, width: Width) -> usize {
        let index = BASES[self as usize].wrapping_add(width as u16) as usize;
        debug_assert!(ROWS[index].op as usize == self as usize, "the operation has no row of this width");
        index
    }

    #[inline]
    pub const fn at(self, width: Width) -> Opcode {
        Opcode::target(self.index(width))
    }

    #[inline]
    pub const fn row(self, width: Width) -> &'static Row {
        &ROWS[self.index(width)]
    }
}
