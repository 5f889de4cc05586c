//! The instruction table. Each line gives the rows of one operation, and from those follow the operand constraints, the
//! text form and the encoding.
//!
//! A row's name has its size before the first underscore, as in `ADD64_RI`. A vector instruction's starts with `V`,
//! and has the size of its lanes.

mod cond;
mod row;

pub(crate) use cond::{Cond, Extend, Shift};
pub(crate) use row::{Arg, Family, Field, Kind, Row, Size, View};
use tiedown_codegen::RowText;
use tiedown_mir::{InstDesc, Opcode, RegSet, Role, Scalar, Spec, Traits};

use self::Size::*;
use self::View::*;
use crate::registers::{GPR64, x};

const fn d(view: View) -> Arg {
    t(view).role(Role::DEF)
}

/// A use in the place of the destination.
const fn t(view: View) -> Arg {
    Arg::new(Field::Reg(view, 0))
}

const fn n(view: View) -> Arg {
    Arg::new(Field::Reg(view, 5))
}

const fn a(view: View) -> Arg {
    Arg::new(Field::Reg(view, 10))
}

const fn m(view: View) -> Arg {
    Arg::new(Field::Reg(view, 16))
}

/// A destination that is also read, as [`old`].
const fn updated(view: View) -> Arg {
    d(view).role(Role::TIED)
}

const fn old(view: View) -> Arg {
    used(view).role(Role::TIED)
}

const fn used(view: View) -> Arg {
    Arg::new(Field::Implied(view))
}

const fn made(view: View) -> Arg {
    used(view).role(Role::DEF)
}

const fn is(field: Field) -> Arg {
    Arg::new(field)
}

const fn other(spec: Spec) -> Arg {
    is(Field::Other(spec))
}

const BLOCK: Arg = other(Spec::Block);
const ADDRESS: Arg = other(Spec::Address(GPR64));
const SIGNED: Arg = other(Spec::Imm(0, 1));
const BASE: Arg = n(Base).or_sp();
const COND: Arg = is(Field::Cond(12));
const FLAGS: Arg = is(Field::Number(0, 4));
const AMOUNT: Arg = is(Field::Position(10));
const SHIFT: Arg = is(Field::Shift(Shift::Asr as u8));
const ANY_SHIFT: Arg = is(Field::Shift(Shift::Ror as u8));
const LANE: Arg = is(Field::Lane);
const ORDER: Arg = other(Spec::Imm(0, 3));
const RESERVED: Arg = other(Spec::Imm(19, 31));

const INT_1: &[Arg] = &[d(Int), n(Int)];
const INT_2: &[Arg] = &[d(Int), n(Int), m(Int)];
const INT_3: &[Arg] = &[d(Int), n(Int), m(Int), a(Int)];
const LONG_3: &[Arg] = &[d(X), n(W), m(W), a(X)];
const SHIFTED: &[Arg] = &[d(Int), n(Int), m(Int), SHIFT, AMOUNT];
const ROTATED: &[Arg] = &[d(Int), n(Int), m(Int), ANY_SHIFT, AMOUNT];
const EXTENDED: &[Arg] = &[d(Int).or_sp(), n(Int).or_sp(), m(W), is(Field::Extend), is(Field::Scale)];
const ARITHMETIC: &[Arg] = &[d(Int).or_sp(), n(Int).or_sp(), is(Field::Arithmetic)];
const FLAGGED: &[Arg] = &[d(Int), n(Int).or_sp(), is(Field::Arithmetic)];
const COMPARED: &[Arg] = &[n(Int).or_sp(), is(Field::Arithmetic)];
const LOGICAL: &[Arg] = &[d(Int).or_sp(), n(Int), is(Field::Logical)];
const BIT_FIELD: &[Arg] = &[d(Int), n(Int), is(Field::Position(16)), AMOUNT];
const SELECTION: &[Arg] = &[d(Int), n(Int), m(Int), COND];
const CHAINED: &[Arg] = &[n(Int), is(Field::Number(16, 5)), FLAGS, COND];
const UPDATE: &[Arg] = &[d(Int), m(Int), BASE, is(Field::Order(23, 22))];
const FLOAT_1: &[Arg] = &[d(Float), n(Float)];
const FLOAT_2: &[Arg] = &[d(Float), n(Float), m(Float)];
const FLOAT_3: &[Arg] = &[d(Float), n(Float), m(Float), a(Float)];
const LANES_1: &[Arg] = &[d(Lanes), n(Lanes)];
const LANES_2: &[Arg] = &[d(Lanes), n(Lanes), m(Lanes)];
const BYTES_2: &[Arg] = &[d(Bytes), n(Bytes), m(Bytes)];
const NARROWING: &[Arg] = &[d(Half), n(Wide)];

const fn steps(unit: u32) -> [u32; 5] {
    [0, unit, 2 * unit, 3 * unit, 0]
}

const fn int(bits: u32, args: &'static [Arg]) -> Family {
    Family::new((S, D), [0, 0, 0, 1 << 31, 0], bits, args)
}

const fn bit_field(bits: u32, args: &'static [Arg]) -> Family {
    int(bits, args).double(1 << 31 | 1 << 22)
}

const fn float(bits: u32, args: &'static [Arg]) -> Family {
    int(bits, args).double(1 << 22)
}

const fn one(size: Size, bits: u32, args: &'static [Arg]) -> Family {
    Family::new((size, size), [0; 5], bits, args)
}

const fn atomic(bits: u32, args: &'static [Arg]) -> Family {
    Family::new((B, D), steps(1 << 30), bits, args).reads().writes()
}

const fn access(last: Size, bits: u32, args: &'static [Arg]) -> Family {
    Family::new((B, last), [0, 1 << 30, 2 << 30, 3 << 30, 1 << 23], bits, args).kind(Kind::Access)
}

const fn lanes(last: Size, bits: u32, args: &'static [Arg]) -> Family {
    Family::new((B, last), steps(1 << 22), bits, args)
}

/// The size is the lowest or the highest set bit of a field that starts at `at`.
const fn marked(last: Size, at: u32, bits: u32, args: &'static [Arg]) -> Family {
    Family::new((B, last), [1 << at, 2 << at, 4 << at, 8 << at, 0], bits, args)
}

const fn pseudo(first: Size, args: &'static [Arg]) -> Family {
    Family::new((first, D), [0; 5], 0, args).kind(Kind::Pseudo)
}

macro_rules! table {
    ($($(#[$meta:meta])* $name:ident = $family:expr;)*) => {
        /// An operation, which has a row for each of its sizes.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[allow(non_camel_case_types, clippy::upper_case_acronyms)]
        pub(crate) enum Op { $($(#[$meta])* $name),* }

        pub(crate) const FAMILIES: &[(Op, &str, Family)] = &[$((Op::$name, stringify!($name), $family)),*];
    };
}

table! {
    ADD = int(0x0B00_0000, INT_2);
    ADD_SHIFTED = int(0x0B00_0000, SHIFTED);
    ADD_EXTENDED = int(0x0B20_0000, EXTENDED);
    ADD_RI = int(0x1100_0000, ARITHMETIC);
    ADD_SP = one(D, 0x8B20_6000, &[d(X).or_sp(), n(X).or_sp(), m(X)]);
    SUB = int(0x4B00_0000, INT_2);
    SUB_SHIFTED = int(0x4B00_0000, SHIFTED);
    SUB_EXTENDED = int(0x4B20_0000, EXTENDED);
    SUB_RI = int(0x5100_0000, ARITHMETIC);
    ADDS = int(0x2B00_0000, INT_2).sets_flags();
    ADDS_RI = int(0x3100_0000, FLAGGED).sets_flags();
    SUBS = int(0x6B00_0000, INT_2).sets_flags();
    SUBS_RI = int(0x7100_0000, FLAGGED).sets_flags();
    CMP = int(0x6B00_001F, &[n(Int), m(Int)]).compares();
    CMP_SHIFTED = int(0x6B00_001F, &[n(Int), m(Int), SHIFT, AMOUNT]).compares();
    CMP_EXTENDED = int(0x6B20_001F, &[n(Int).or_sp(), m(W), is(Field::Extend), is(Field::Scale)]).compares();
    CMP_RI = int(0x7100_001F, COMPARED).compares();
    CMP_SP = one(D, 0xEB20_601F, &[n(X).or_sp(), m(X)]).compares();
    CMN_RI = int(0x3100_001F, COMPARED).compares();
    TST = int(0x6A00_001F, &[n(Int), m(Int)]).compares();
    TST_RI = int(0x7200_001F, &[n(Int), is(Field::Logical)]).compares();
    CCMP = int(0x7A40_0000, &[n(Int), m(Int), FLAGS, COND]).sets_flags().reads_flags();
    CCMP_RI = int(0x7A40_0800, CHAINED).sets_flags().reads_flags();
    CCMN_RI = int(0x3A40_0800, CHAINED).sets_flags().reads_flags();
    CSEL = int(0x1A80_0000, SELECTION).reads_flags();
    CSINC = int(0x1A80_0400, SELECTION).reads_flags();
    CSINV = int(0x5A80_0000, SELECTION).reads_flags();
    CSNEG = int(0x5A80_0400, SELECTION).reads_flags();

    AND = int(0x0A00_0000, INT_2);
    AND_SHIFTED = int(0x0A00_0000, ROTATED);
    AND_RI = int(0x1200_0000, LOGICAL);
    BIC = int(0x0A20_0000, INT_2);
    BIC_SHIFTED = int(0x0A20_0000, ROTATED);
    ORR = int(0x2A00_0000, INT_2);
    ORR_SHIFTED = int(0x2A00_0000, ROTATED);
    ORR_RI = int(0x3200_0000, LOGICAL);
    ORN = int(0x2A20_0000, INT_2);
    ORN_SHIFTED = int(0x2A20_0000, ROTATED);
    EOR = int(0x4A00_0000, INT_2);
    EOR_SHIFTED = int(0x4A00_0000, ROTATED);
    EOR_RI = int(0x5200_0000, LOGICAL);
    EON = int(0x4A20_0000, INT_2);
    EON_SHIFTED = int(0x4A20_0000, ROTATED);
    MOV = int(0x2A00_03E0, &[d(Int), m(Int)]);
    MOVN = int(0x1280_0000, &[d(Int), is(Field::Piece)]);
    MOVZ = int(0x5280_0000, &[d(Int), is(Field::Piece)]);
    MOVK = int(0x7280_0000, &[updated(Int), old(Int), is(Field::Piece)]);

    LSLV = int(0x1AC0_2000, INT_2);
    LSRV = int(0x1AC0_2400, INT_2);
    ASRV = int(0x1AC0_2800, INT_2);
    RORV = int(0x1AC0_2C00, INT_2);
    SBFM = bit_field(0x1300_0000, BIT_FIELD);
    UBFM = bit_field(0x5300_0000, BIT_FIELD);
    BFM = bit_field(0x3300_0000, &[updated(Int), old(Int), n(Int), is(Field::Position(16)), AMOUNT]);
    EXTR = bit_field(0x1380_0000, &[d(Int), n(Int), m(Int), AMOUNT]);
    RBIT = int(0x5AC0_0000, INT_1);
    REV = int(0x5AC0_0800, INT_1).double(1 << 31 | 1 << 10);
    CLZ = int(0x5AC0_1000, INT_1);

    MADD = int(0x1B00_0000, INT_3);
    MSUB = int(0x1B00_8000, INT_3);
    SMADDL = one(D, 0x9B20_0000, LONG_3);
    SMSUBL = one(D, 0x9B20_8000, LONG_3);
    UMADDL = one(D, 0x9BA0_0000, LONG_3);
    UMSUBL = one(D, 0x9BA0_8000, LONG_3);
    SMULH = one(D, 0x9B40_7C00, INT_2);
    UMULH = one(D, 0x9BC0_7C00, INT_2);
    UDIV = int(0x1AC0_0800, INT_2);
    SDIV = int(0x1AC0_0C00, INT_2);

    // An `_EXTENDED` access reads 32 bits of its index, with their sign if the last operand is one.
    LDR = access(D, 0x3840_0000, &[d(Int), ADDRESS]).reads();
    LDR_EXTENDED = access(D, 0x3840_0000, &[d(Int), ADDRESS, SIGNED]).reads();
    LDRS_W = access(H, 0x38C0_0000, &[d(W), ADDRESS]).reads();
    LDRS_W_EXTENDED = access(H, 0x38C0_0000, &[d(W), ADDRESS, SIGNED]).reads();
    LDRS_X = access(S, 0x3880_0000, &[d(X), ADDRESS]).reads();
    LDRS_X_EXTENDED = access(S, 0x3880_0000, &[d(X), ADDRESS, SIGNED]).reads();
    LDR_FP = access(Q, 0x3C40_0000, &[d(Float), ADDRESS]).reads();
    LDR_FP_EXTENDED = access(Q, 0x3C40_0000, &[d(Float), ADDRESS, SIGNED]).reads();
    STR = access(D, 0x3800_0000, &[t(Int), ADDRESS]).writes();
    STR_EXTENDED = access(D, 0x3800_0000, &[t(Int), ADDRESS, SIGNED]).writes();
    STR_FP = access(Q, 0x3C00_0000, &[t(Float), ADDRESS]).writes();
    STR_FP_EXTENDED = access(Q, 0x3C00_0000, &[t(Float), ADDRESS, SIGNED]).writes();

    LDAR = atomic(0x08DF_FC00, &[d(Int), BASE]);
    STLR = atomic(0x089F_FC00, &[t(Int), BASE]);
    LDXR = atomic(0x085F_7C00, &[d(Int), BASE]);
    LDAXR = atomic(0x085F_FC00, &[d(Int), BASE]);
    STXR = atomic(0x0800_7C00, &[m(W).role(Role::DEF.union(Role::EARLY)), t(Int), BASE]);
    STLXR = atomic(0x0800_FC00, &[m(W).role(Role::DEF.union(Role::EARLY)), t(Int), BASE]);
    CAS = atomic(0x08A0_7C00, &[m(Int).role(Role::DEF.union(Role::TIED)), old(Int), t(Int), BASE, is(Field::Order(22, 15))]);
    SWP = atomic(0x3820_8000, UPDATE);
    LDADD = atomic(0x3820_0000, UPDATE);
    LDCLR = atomic(0x3820_1000, UPDATE);
    LDEOR = atomic(0x3820_2000, UPDATE);
    LDSET = atomic(0x3820_3000, UPDATE);
    LDSMAX = atomic(0x3820_4000, UPDATE);
    LDSMIN = atomic(0x3820_5000, UPDATE);
    LDUMAX = atomic(0x3820_6000, UPDATE);
    LDUMIN = atomic(0x3820_7000, UPDATE);
    DMB_ISH = one(D, 0xD503_3BBF, &[]).reads().writes();
    DMB_ISHLD = one(D, 0xD503_39BF, &[]).reads().writes();

    B_COND = one(D, 0x5400_0000, &[is(Field::Cond(0)), BLOCK, BLOCK]).branches().reads_flags();
    CBZ = int(0x3400_0000, &[t(Int), BLOCK, BLOCK]).branches();
    TBZ = int(0x3600_0000, &[t(Int), is(Field::TestedBit), BLOCK, BLOCK]).double(0).branches();
    BR = one(D, 0xD61F_0000, &[n(X), other(Spec::Table)]).with(Traits::TERMINATOR.union(Traits::INDIRECT));
    MRS_TPIDR = one(D, 0xD53B_D040, &[d(X)]).reads();

    FADD = float(0x1E20_2800, FLOAT_2);
    FSUB = float(0x1E20_3800, FLOAT_2);
    FMUL = float(0x1E20_0800, FLOAT_2);
    FNMUL = float(0x1E20_8800, FLOAT_2);
    FDIV = float(0x1E20_1800, FLOAT_2);
    FMAX = float(0x1E20_4800, FLOAT_2);
    FMIN = float(0x1E20_5800, FLOAT_2);
    FMAXNM = float(0x1E20_6800, FLOAT_2);
    FMINNM = float(0x1E20_7800, FLOAT_2);
    FMADD = float(0x1F00_0000, FLOAT_3);
    FMSUB = float(0x1F00_8000, FLOAT_3);
    FNMADD = float(0x1F20_0000, FLOAT_3);
    FNMSUB = float(0x1F20_8000, FLOAT_3);
    FABS = float(0x1E20_C000, FLOAT_1);
    FNEG = float(0x1E21_4000, FLOAT_1);
    FSQRT = float(0x1E21_C000, FLOAT_1);
    FRINTN = float(0x1E24_4000, FLOAT_1);
    FRINTP = float(0x1E24_C000, FLOAT_1);
    FRINTM = float(0x1E25_4000, FLOAT_1);
    FRINTZ = float(0x1E25_C000, FLOAT_1);
    FCMP = float(0x1E20_2000, &[n(Float), m(Float)]).compares();
    FCMP_ZERO = float(0x1E20_2008, &[n(Float)]).compares();
    FCCMP = float(0x1E20_0400, &[n(Float), m(Float), FLAGS, COND]).sets_flags().reads_flags();
    FCSEL = float(0x1E20_0C00, &[d(Float), n(Float), m(Float), COND]).reads_flags();
    FMOV_RI = float(0x1E20_1000, &[d(Float), is(Field::FloatBits)]);
    FMOV_IN = bit_field(0x1E27_0000, &[d(Float), n(Int)]);
    FMOV_OUT = bit_field(0x1E26_0000, &[d(Int), n(Float)]);
    FCVT_UP = one(S, 0x1E22_C000, &[d(Double), n(Single)]);
    FCVT_DOWN = one(S, 0x1E62_4000, &[d(Single), n(Double)]);
    // Conversions have the size of their integer.
    SCVTF_S = int(0x1E22_0000, &[d(Single), n(Int)]);
    SCVTF_D = int(0x1E62_0000, &[d(Double), n(Int)]);
    UCVTF_S = int(0x1E23_0000, &[d(Single), n(Int)]);
    UCVTF_D = int(0x1E63_0000, &[d(Double), n(Int)]);
    FCVTZS_S = int(0x1E38_0000, &[d(Int), n(Single)]);
    FCVTZS_D = int(0x1E78_0000, &[d(Int), n(Double)]);
    FCVTZU_S = int(0x1E39_0000, &[d(Int), n(Single)]);
    FCVTZU_D = int(0x1E79_0000, &[d(Int), n(Double)]);
    // These serve scalars, and so make no vector.
    BIT = one(B, 0x2EA0_1C00, &[updated(LowBytes), old(LowBytes), n(LowBytes), m(LowBytes)]);
    CNT = one(B, 0x0E20_5800, &[d(LowBytes), n(LowBytes)]);
    ADDV = one(B, 0x0E31_B800, &[d(Float), n(LowBytes)]);

    VADD = lanes(D, 0x4E20_8400, LANES_2);
    VSUB = lanes(D, 0x6E20_8400, LANES_2);
    VMUL = lanes(S, 0x4E20_9C00, LANES_2);
    VSMAX = lanes(S, 0x4E20_6400, LANES_2);
    VSMIN = lanes(S, 0x4E20_6C00, LANES_2);
    VUMAX = lanes(S, 0x6E20_6400, LANES_2);
    VUMIN = lanes(S, 0x6E20_6C00, LANES_2);
    VSQADD = lanes(D, 0x4E20_0C00, LANES_2);
    VUQADD = lanes(D, 0x6E20_0C00, LANES_2);
    VSQSUB = lanes(D, 0x4E20_2C00, LANES_2);
    VUQSUB = lanes(D, 0x6E20_2C00, LANES_2);
    VURHADD = lanes(S, 0x6E20_1400, LANES_2);
    VSQRDMULH = lanes(S, 0x6E20_B400, LANES_2).sizes(H, S);
    VUABD = lanes(S, 0x6E20_7400, LANES_2);
    VADDP = lanes(D, 0x4E20_BC00, LANES_2);
    VCMEQ = lanes(D, 0x6E20_8C00, LANES_2);
    VCMGT = lanes(D, 0x4E20_3400, LANES_2);
    VCMGE = lanes(D, 0x4E20_3C00, LANES_2);
    VCMHI = lanes(D, 0x6E20_3400, LANES_2);
    VCMHS = lanes(D, 0x6E20_3C00, LANES_2);
    VSSHL = lanes(D, 0x4E20_4400, LANES_2);
    VUSHL = lanes(D, 0x6E20_4400, LANES_2);
    VSHL = marked(D, 19, 0x4F00_5400, &[d(Lanes), n(Lanes), is(Field::LeftShift)]);
    VSSHR = marked(D, 19, 0x4F00_0400, &[d(Lanes), n(Lanes), is(Field::RightShift)]);
    VUSHR = marked(D, 19, 0x6F00_0400, &[d(Lanes), n(Lanes), is(Field::RightShift)]);
    VAND = one(B, 0x4E20_1C00, BYTES_2);
    VBIC = one(B, 0x4E60_1C00, BYTES_2);
    VORR = one(B, 0x4EA0_1C00, BYTES_2);
    VEOR = one(B, 0x6E20_1C00, BYTES_2);
    VBSL = one(B, 0x6E60_1C00, &[updated(Bytes), old(Bytes), n(Bytes), m(Bytes)]);
    VNOT = one(B, 0x6E20_5800, LANES_1);
    VCNT = one(B, 0x4E20_5800, LANES_1);
    VABS = lanes(D, 0x4E20_B800, LANES_1);
    VNEG = lanes(D, 0x6E20_B800, LANES_1);
    VCLZ = lanes(S, 0x6E20_4800, LANES_1);
    VADDV = lanes(S, 0x4E31_B800, &[d(Low), n(Lanes)]);
    // What widens or narrows has the size of its narrower lanes.
    VSADDLP = lanes(S, 0x4E20_2800, &[d(Wide), n(Lanes)]);
    VUADDLP = lanes(S, 0x6E20_2800, &[d(Wide), n(Lanes)]);
    VSMULL = lanes(S, 0x0E20_C000, &[d(Wide), n(Half), m(Half)]);
    VUMULL = lanes(S, 0x2E20_C000, &[d(Wide), n(Half), m(Half)]);
    VSMULL2 = lanes(S, 0x4E20_C000, &[d(Wide), n(Lanes), m(Lanes)]);
    VUMULL2 = lanes(S, 0x6E20_C000, &[d(Wide), n(Lanes), m(Lanes)]);
    VSXTL = marked(S, 19, 0x0F00_A400, &[d(Wide), n(Half)]);
    VUXTL = marked(S, 19, 0x2F00_A400, &[d(Wide), n(Half)]);
    VSXTL2 = marked(S, 19, 0x4F00_A400, &[d(Wide), n(Lanes)]);
    VUXTL2 = marked(S, 19, 0x6F00_A400, &[d(Wide), n(Lanes)]);
    VXTN = lanes(S, 0x0E21_2800, NARROWING);
    VSQXTN = lanes(S, 0x0E21_4800, NARROWING);
    VUQXTN = lanes(S, 0x2E21_4800, NARROWING);
    VSQXTUN = lanes(S, 0x2E21_2800, NARROWING);

    VZIP1 = lanes(D, 0x4E00_3800, LANES_2);
    VZIP2 = lanes(D, 0x4E00_7800, LANES_2);
    VUZP1 = lanes(D, 0x4E00_1800, LANES_2);
    VUZP2 = lanes(D, 0x4E00_5800, LANES_2);
    VTRN1 = lanes(D, 0x4E00_2800, LANES_2);
    VTRN2 = lanes(D, 0x4E00_6800, LANES_2);
    VREV16 = one(B, 0x4E20_1800, LANES_1);
    VREV32 = lanes(H, 0x6E20_0800, LANES_1);
    VREV64 = lanes(S, 0x4E20_0800, LANES_1);
    VEXT = one(B, 0x6E00_0000, &[d(Bytes), n(Bytes), m(Bytes), is(Field::Number(11, 4))]);
    VTBL = one(B, 0x4E00_0000, &[d(Bytes), n(Table), m(Bytes)]);
    VTBX = one(B, 0x4E00_1000, &[updated(Bytes), old(Bytes), n(Table), m(Bytes)]);
    VDUP = marked(D, 16, 0x4E00_0C00, &[d(Lanes), n(Int)]);
    VDUP_LANE = marked(D, 16, 0x4E00_0400, &[d(Lanes), n(Element), LANE]);
    VINS = marked(D, 16, 0x4E00_1C00, &[updated(Element), old(Bytes), LANE, n(Int)]);
    VINS_LANE = marked(D, 16, 0x6E00_0400, &[updated(Element), old(Bytes), LANE, n(Element), is(Field::SourceLane)]);
    VUMOV = Family::new((B, D), [1 << 16, 2 << 16, 4 << 16, 8 << 16 | 1 << 30, 0], 0x0E00_3C00, &[d(Int), n(Element), LANE]);
    VMOVI = one(B, 0x4F00_E400, &[d(Lanes), is(Field::Byte)]);
    VMOVI_MASK = one(D, 0x6F00_E400, &[d(Lanes), is(Field::ByteMask)]);

    VFADD = float(0x4E20_D400, LANES_2);
    VFSUB = float(0x4EA0_D400, LANES_2);
    VFMUL = float(0x6E20_DC00, LANES_2);
    VFDIV = float(0x6E20_FC00, LANES_2);
    VFMLA = float(0x4E20_CC00, &[updated(Lanes), old(Lanes), n(Lanes), m(Lanes)]);
    VFMAX = float(0x4E20_F400, LANES_2);
    VFMIN = float(0x4EA0_F400, LANES_2);
    VFMAXNM = float(0x4E20_C400, LANES_2);
    VFMINNM = float(0x4EA0_C400, LANES_2);
    VFCMEQ = float(0x4E20_E400, LANES_2);
    VFCMGE = float(0x6E20_E400, LANES_2);
    VFCMGT = float(0x6EA0_E400, LANES_2);
    VFABS = float(0x4EA0_F800, LANES_1);
    VFNEG = float(0x6EA0_F800, LANES_1);
    VFSQRT = float(0x6EA1_F800, LANES_1);
    VFRINTN = float(0x4E21_8800, LANES_1);
    VFRINTM = float(0x4E21_9800, LANES_1);
    VFRINTP = float(0x4EA1_8800, LANES_1);
    VFRINTZ = float(0x4EA1_9800, LANES_1);
    VSCVTF = float(0x4E21_D800, LANES_1);
    VUCVTF = float(0x6E21_D800, LANES_1);
    VFCVTZS = float(0x4EA1_B800, LANES_1);
    VFCVTZU = float(0x6EA1_B800, LANES_1);
    VFCVTL = one(S, 0x0E61_7800, &[d(Wide), n(Half)]);
    VFCVTN = one(S, 0x0E61_6800, NARROWING);

    /// Traps if the register is zero.
    TRAP_ZERO = pseudo(S, &[used(Int)]).with(Traits::MAY_TRAP);
    /// Traps if the condition holds.
    TRAP_IF = pseudo(D, &[is(Field::Cond(0))]).with(Traits::MAY_TRAP).reads_flags();
    /// `old = address, operand, RmwOp, order`, as a loop of exclusive accesses.
    RMW_LOOP = pseudo(B, &[made(Int).role(Role::EARLY), used(X), used(Int), other(Spec::Imm(0, 6)), ORDER]).reads().writes();
    /// `old = address, expected, new, order`, likewise.
    CAS_LOOP = pseudo(B, &[made(Int).role(Role::EARLY), used(X), used(Int), used(Int), ORDER]).reads().writes().sets_flags();
    /// `if_faulted, otherwise`. It is at most a jump to the second.
    B_FAULTED = pseudo(D, &[BLOCK, BLOCK]).writes().sets_flags().with(Traits::TERMINATOR);
    /// The same as a value. It is unique so that it stays in the block of its accesses.
    SET_FAULTED = pseudo(D, &[made(W)]).writes().sets_flags().with(Traits::UNIQUE);
    /// A jump through a table of distances.
    JUMP_TABLE = pseudo(D, &[used(X), other(Spec::Table)]).with(Traits::TERMINATOR);
    /// `memory = bytes, log2 of the alignment`.
    ALLOCA = pseudo(D, &[made(X), used(X), other(Spec::Imm(0, 16))]).writes().sets_flags().with(Traits::FRAME);
    /// Reads the pinned register with this number.
    GET_PINNED = pseudo(D, &[made(X), RESERVED]).reads();
    SET_PINNED = pseudo(D, &[used(X), RESERVED]).writes().with(Traits::SETS_PINNED);
    /// Reads the stack or frame pointer.
    GET_FRAME = pseudo(D, &[made(X), RESERVED]).reads().with(Traits::FRAME);
    SET_FRAME = pseudo(D, &[used(X), RESERVED]).writes().with(Traits::FRAME);
    /// `d = id, Scalar`: loads a constant that a runtime may change.
    LDR_PATCHED = pseudo(S, &[made(Int), other(Spec::Imm(i64::MIN, i64::MAX)), other(Spec::Imm(0, Scalar::ALL.len() as i64 - 1))]).reads();
    /// A thread-local's distance from the thread pointer. Its descriptor's routine preserves all other registers.
    THREAD_OFFSET = pseudo(D, &[made(X).fixed(x(0)), other(Spec::Constant)])
        .reads().sets_flags().with(Traits::FRAME).clobbers(RegSet::of(&[x(1)]));
}

/// Each family's first row, and then the number of rows.
const STARTS: [u16; FAMILIES.len() + 1] = {
    let (mut starts, mut index) = ([0; FAMILIES.len() + 1], 0);
    while index < FAMILIES.len() {
        starts[index + 1] = starts[index] + FAMILIES[index].2.len() as u16;
        index += 1;
    }
    starts
};
const COUNT: usize = STARTS[FAMILIES.len()] as usize;

/// The row that each family would have for bytes.
static ORIGINS: [u16; FAMILIES.len()] = {
    let (mut origins, mut index) = ([0; FAMILIES.len()], 0);
    while index < FAMILIES.len() {
        origins[index] = STARTS[index].wrapping_sub(FAMILIES[index].2.sizes.0 as u16);
        index += 1;
    }
    origins
};

pub(crate) static ROWS: [Row; COUNT] = {
    let (mut family, mut index) = (0, 0);
    let mut rows =
        [Row { op: Op::ADD, size: B, kind: Kind::Plain, traits: Traits::empty(), bits: 0, args: &[] }; COUNT];
    while index < COUNT {
        family += (index == STARTS[family + 1] as usize) as usize;
        let (op, _, Family { sizes, bits, sized, args, kind, traits, .. }) = FAMILIES[family];
        let size = Size::ALL[sizes.0 as usize + index - STARTS[family] as usize];
        rows[index] = Row { op, size, kind, traits, bits: bits | sized[size as usize], args };
        index += 1;
    }
    rows
};

static TEXTS: [RowText; COUNT] = {
    let (mut texts, mut index) = ([RowText::new("", "", "", ""); COUNT], 0);
    while index < COUNT {
        let Row { op, size, args, .. } = ROWS[index];
        let (_, name, family) = &FAMILIES[op as usize];
        let ends_in_digit = name.as_bytes()[name.len() - 1].is_ascii_digit();
        let suffix = match (family.len(), ends_in_digit) {
            (1, _) => "",
            (_, true) => ["_8", "_16", "_32", "_64", "_128"][size as usize],
            (_, false) => ["8", "16", "32", "64", "128"][size as usize],
        };
        texts[index] = RowText::new("", name, suffix, "");
        let mut at = 0;
        while at < args.len() {
            texts[index].push(args[at].spec(size));
            at += 1;
        }
        index += 1;
    }
    texts
};

pub(crate) static DESCS: [InstDesc; COUNT] = {
    let (mut descs, mut index) = ([TEXTS[0].desc(Traits::empty(), RegSet::EMPTY); COUNT], 0);
    while index < COUNT {
        descs[index] = TEXTS[index].desc(ROWS[index].traits, FAMILIES[ROWS[index].op as usize].2.clobbers);
        index += 1;
    }
    descs
};

impl Op {
    #[inline]
    fn index(self, size: Size) -> usize {
        let index = usize::from(ORIGINS[self as usize].wrapping_add(size as u16));
        debug_assert!(ROWS.get(index).is_some_and(|row| row.op == self), "{self:?} has no size {size:?}");
        index
    }

    /// The opcode of its row of this size.
    #[inline]
    pub fn at(self, size: Size) -> Opcode {
        Opcode::target(self.index(size))
    }

    #[inline]
    pub fn row(self, size: Size) -> &'static Row {
        &ROWS[self.index(size)]
    }
}
