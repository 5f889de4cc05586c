//! The rows of the vector instructions.
//!
//! A line gives the operands of the VEX form, and yields a row for each encoding that exists: `PADDD`, whose first source
//! is tied, `VPADDD` and `VPADDD_Y`. The class [`VR256`] stands for a vector of the row's own size.

use tiedown_mir::{Role, Spec};

use super::row::{Arg, Family, Field, Row, Sizing, Width::*};
use super::{ABSENT, DST, MEM, Op, RM, RM_REG, SRC, TIED, TIED_DST, VVVV};
use crate::registers::{VR128, VR256};

pub(super) const V_DST: Arg = DST.class(VR256);
pub(super) const V_SRC: Arg = SRC.class(VR256);
pub(super) const V_VVVV: Arg = VVVV.class(VR256);
pub(super) const V_RM: Arg = RM.class(VR256);
pub(super) const X_DST: Arg = DST.class(VR128);
pub(super) const X_SRC: Arg = SRC.class(VR128);
pub(super) const X_RM: Arg = RM.class(VR128);
pub(super) const CONTROL: Arg = Arg::other(Field::Byte, Spec::Imm(0, 255));

pub(super) const UNARY: &[Arg] = &[V_DST, V_RM];
pub(super) const BINARY: &[Arg] = &[V_DST, V_VVVV, V_RM];
pub(super) const UNARY_CONTROLLED: &[Arg] = &[V_DST, V_RM, CONTROL];
pub(super) const BINARY_CONTROLLED: &[Arg] = &[V_DST, V_VVVV, V_RM, CONTROL];

/// An instruction with the prefix 66 that reads a whole vector.
pub(super) const fn packed(opcode: u32, args: &'static [Arg]) -> Family {
    Family::new(Sizing::Vector, (Sse, V256), opcode, args).prefix(0x66).reading(16, 32)
}

pub(super) const fn binary(opcode: u32) -> Family {
    packed(opcode, BINARY)
}

/// The form for `f32`, which has no prefix.
pub(super) const fn singles(opcode: u32, args: &'static [Arg]) -> Family {
    packed(opcode, args).prefix(0)
}

/// Its source fills one part in `ratio` of a vector.
pub(super) const fn widening(opcode: u32, ratio: u8) -> Family {
    packed(opcode, &[V_DST, X_RM]).reading(16 / ratio, 32 / ratio)
}

pub(super) const fn shift_all(opcode: u32) -> Family {
    packed(opcode, &[V_DST, V_VVVV, X_RM]).reading(16, 16)
}

pub(super) const fn shift_all_ri(opcode: u32, digit: u8) -> Family {
    packed(opcode, const { &[V_DST.field(Field::Vvvv), RM_REG.class(VR256), CONTROL] }).digit(digit)
}

/// An instruction on the low 128 bits, which reads or writes `bytes` of memory.
pub(super) const fn short(opcode: u32, bytes: u8, args: &'static [Arg]) -> Family {
    packed(opcode, args).only(Sse, V128).reading(bytes, bytes)
}

pub(super) const fn broadcast(opcode: u32, bytes: u8) -> Family {
    packed(opcode, &[V_DST, X_RM]).only(V128, V256).reading(bytes, bytes)
}

pub(super) const fn fused(opcode: u32) -> Family {
    packed(opcode, const { &[TIED_DST.class(VR256), TIED.class(VR256), V_VVVV, V_RM] }).only(V128, V256)
}

/// An access of the 32-bit lanes that a mask picks, which serves for 64-bit ones too.
pub(super) const fn masked(opcode: u32, args: &'static [Arg]) -> Family {
    packed(opcode, args).only(V128, V256)
}

pub(super) const MASKED_LOAD: &[Arg] = &[V_DST, V_VVVV, MEM];
/// Unlike in Intel's order the address is last, since only one operand may follow it.
pub(super) const MASKED_STORE: &[Arg] = &[V_VVVV, V_SRC, MEM];
pub(super) const LOAD: &[Arg] = &[X_DST, MEM];
pub(super) const STORE: &[Arg] = &[MEM, X_SRC];
pub(super) const SIGNS: &[Arg] = &[DST.width(W32), RM_REG.class(VR256)];
pub(super) const INSERT: &[Arg] = &[X_DST, V_VVVV, RM.width(W32), CONTROL];
pub(super) const EXTRACT: &[Arg] = &[DST.field(Field::Rm).width(W32), X_SRC, CONTROL];

/// Makes the table of these rows followed by the vector ones.
macro_rules! table_with_vectors {
    ($($scalar:tt)*) => { table! { $($scalar)*
        MOVDQU = packed(0x0F6F, UNARY).prefix(0xF3);
        MOVDQU_MR = packed(0x0F7F, &[MEM, V_SRC]).prefix(0xF3).writes();
        /// Clears the upper half.
        MOVDQU_LOW = packed(0x0F6F, &[V_DST.width(V256), X_RM]).prefix(0xF3).only(V128, V128);
        PMASKMOVD = masked(0x0F388C, MASKED_LOAD);  PMASKMOVD_MR = masked(0x0F388E, MASKED_STORE).writes();
        MOVD_IN = short(0x0F6E, 4, &[X_DST, RM.width(W32)]);
        MOVQ_IN = short(0x0F6E, 8, &[X_DST, RM.width(W64)]).rex_w();
        MOVD_LOW = short(0x0F7E, 4, &[DST.field(Field::Rm).width(W32), X_SRC]);
        MOVQ_LOW = short(0x0F7E, 8, &[DST.field(Field::Rm).width(W64), X_SRC]).rex_w();
        MOVD_M = short(0x0F6E, 4, LOAD);  MOVD_MR = short(0x0F7E, 4, STORE).writes();
        MOVQ_M = short(0x0F7E, 8, LOAD).prefix(0xF3);  MOVQ_MR = short(0x0FD6, 8, STORE).writes();

        PADDB = binary(0x0FFC);  PADDW = binary(0x0FFD);  PADDD = binary(0x0FFE);  PADDQ = binary(0x0FD4);
        PSUBB = binary(0x0FF8);  PSUBW = binary(0x0FF9);  PSUBD = binary(0x0FFA);  PSUBQ = binary(0x0FFB);
        PADDSB = binary(0x0FEC);  PADDSW = binary(0x0FED);  PADDUSB = binary(0x0FDC);  PADDUSW = binary(0x0FDD);
        PSUBSB = binary(0x0FE8);  PSUBSW = binary(0x0FE9);  PSUBUSB = binary(0x0FD8);  PSUBUSW = binary(0x0FD9);
        PAVGB = binary(0x0FE0);  PAVGW = binary(0x0FE3);
        PMINSB = binary(0x0F3838);  PMINSW = binary(0x0FEA);  PMINSD = binary(0x0F3839);
        PMAXSB = binary(0x0F383C);  PMAXSW = binary(0x0FEE);  PMAXSD = binary(0x0F383D);
        PMINUB = binary(0x0FDA);  PMINUW = binary(0x0F383A);  PMINUD = binary(0x0F383B);
        PMAXUB = binary(0x0FDE);  PMAXUW = binary(0x0F383E);  PMAXUD = binary(0x0F383F);
        PABSB = packed(0x0F381C, UNARY);  PABSW = packed(0x0F381D, UNARY);  PABSD = packed(0x0F381E, UNARY);
        PMULLW = binary(0x0FD5);  PMULLD = binary(0x0F3840);  PMULUDQ = binary(0x0FF4);  PMULDQ = binary(0x0F3828);
        PMULHW = binary(0x0FE5);  PMULHUW = binary(0x0FE4);  PMULHRSW = binary(0x0F380B);
        PMADDWD = binary(0x0FF5);  PMADDUBSW = binary(0x0F3804);  PSADBW = binary(0x0FF6);
        PAND = binary(0x0FDB);  PANDN = binary(0x0FDF);  POR = binary(0x0FEB);  PXOR = binary(0x0FEF);
        PCMPEQB = binary(0x0F74);  PCMPEQW = binary(0x0F75);  PCMPEQD = binary(0x0F76);  PCMPEQQ = binary(0x0F3829);
        PCMPGTB = binary(0x0F64);  PCMPGTW = binary(0x0F65);  PCMPGTD = binary(0x0F66);  PCMPGTQ = binary(0x0F3837);

        PSLLW = shift_all(0x0FF1);  PSLLD = shift_all(0x0FF2);  PSLLQ = shift_all(0x0FF3);
        PSRLW = shift_all(0x0FD1);  PSRLD = shift_all(0x0FD2);  PSRLQ = shift_all(0x0FD3);
        PSRAW = shift_all(0x0FE1);  PSRAD = shift_all(0x0FE2);
        PSLLW_RI = shift_all_ri(0x0F71, 6);  PSLLD_RI = shift_all_ri(0x0F72, 6);  PSLLQ_RI = shift_all_ri(0x0F73, 6);
        PSRLW_RI = shift_all_ri(0x0F71, 2);  PSRLD_RI = shift_all_ri(0x0F72, 2);  PSRLQ_RI = shift_all_ri(0x0F73, 2);
        PSRAW_RI = shift_all_ri(0x0F71, 4);  PSRAD_RI = shift_all_ri(0x0F72, 4);
        PSLLDQ_RI = shift_all_ri(0x0F73, 7);  PSRLDQ_RI = shift_all_ri(0x0F73, 3);
        PSLLVD = binary(0x0F3847).only(V128, V256);  PSLLVQ = binary(0x0F3847).only(V128, V256).rex_w();
        PSRLVD = binary(0x0F3845).only(V128, V256);  PSRLVQ = binary(0x0F3845).only(V128, V256).rex_w();
        PSRAVD = binary(0x0F3846).only(V128, V256);

        ADDPS = singles(0x0F58, BINARY);  ADDPD = binary(0x0F58);  SUBPS = singles(0x0F5C, BINARY);  SUBPD = binary(0x0F5C);
        MULPS = singles(0x0F59, BINARY);  MULPD = binary(0x0F59);  DIVPS = singles(0x0F5E, BINARY);  DIVPD = binary(0x0F5E);
        MINPS = singles(0x0F5D, BINARY);  MINPD = binary(0x0F5D);  MAXPS = singles(0x0F5F, BINARY);  MAXPD = binary(0x0F5F);
        SQRTPS = singles(0x0F51, UNARY);  SQRTPD = packed(0x0F51, UNARY);
        CMPPS = singles(0x0FC2, BINARY_CONTROLLED);  CMPPD = packed(0x0FC2, BINARY_CONTROLLED);
        ROUNDPS = packed(0x0F3A08, UNARY_CONTROLLED);  ROUNDPD = packed(0x0F3A09, UNARY_CONTROLLED);
        FMADD213PS = fused(0x0F38A8);  FMADD213PD = fused(0x0F38A8).rex_w();
        FMADD231PS = fused(0x0F38B8);  FMADD231PD = fused(0x0F38B8).rex_w();
        FMSUB213PS = fused(0x0F38AA);  FMSUB213PD = fused(0x0F38AA).rex_w();
        FMSUB231PS = fused(0x0F38BA);  FMSUB231PD = fused(0x0F38BA).rex_w();
        FNMADD213PS = fused(0x0F38AC);  FNMADD213PD = fused(0x0F38AC).rex_w();
        FNMADD231PS = fused(0x0F38BC);  FNMADD231PD = fused(0x0F38BC).rex_w();
        CVTDQ2PS = singles(0x0F5B, UNARY);  CVTDQ2PD = widening(0x0FE6, 2).prefix(0xF3);
        CVTTPS2DQ = packed(0x0F5B, UNARY).prefix(0xF3);  CVTTPD2DQ = packed(0x0FE6, &[X_DST, V_RM]);
        CVTPS2PD = widening(0x0F5A, 2).prefix(0);  CVTPD2PS = packed(0x0F5A, &[X_DST, V_RM]);

        PMOVSXBW = widening(0x0F3820, 2);  PMOVSXBD = widening(0x0F3821, 4);  PMOVSXBQ = widening(0x0F3822, 8);
        PMOVSXWD = widening(0x0F3823, 2);  PMOVSXWQ = widening(0x0F3824, 4);  PMOVSXDQ = widening(0x0F3825, 2);
        PMOVZXBW = widening(0x0F3830, 2);  PMOVZXBD = widening(0x0F3831, 4);  PMOVZXBQ = widening(0x0F3832, 8);
        PMOVZXWD = widening(0x0F3833, 2);  PMOVZXWQ = widening(0x0F3834, 4);  PMOVZXDQ = widening(0x0F3835, 2);
        PACKSSWB = binary(0x0F63);  PACKSSDW = binary(0x0F6B);  PACKUSWB = binary(0x0F67);  PACKUSDW = binary(0x0F382B);
        PMOVMSKB = packed(0x0FD7, SIGNS);  MOVMSKPS = singles(0x0F50, SIGNS);  MOVMSKPD = packed(0x0F50, SIGNS);

        PINSRB = short(0x0F3A20, 1, INSERT);  PINSRW = short(0x0FC4, 2, INSERT);  PINSRD = short(0x0F3A22, 4, INSERT);
        PINSRQ = short(0x0F3A22, 8, &[X_DST, V_VVVV, RM.width(W64), CONTROL]).rex_w();
        INSERTPS = short(0x0F3A21, 4, BINARY_CONTROLLED);
        PEXTRB = short(0x0F3A14, 1, EXTRACT);  PEXTRD = short(0x0F3A16, 4, EXTRACT);
        PEXTRW = short(0x0FC5, 2, &[DST.width(W32), RM_REG.class(VR128), CONTROL]);
        PEXTRQ = short(0x0F3A16, 8, &[DST.field(Field::Rm).width(W64), X_SRC, CONTROL]).rex_w();
        PBROADCASTB = broadcast(0x0F3878, 1);  PBROADCASTW = broadcast(0x0F3879, 2);
        PBROADCASTD = broadcast(0x0F3858, 4);  PBROADCASTQ = broadcast(0x0F3859, 8);

        PUNPCKLBW = binary(0x0F60);  PUNPCKLWD = binary(0x0F61);  PUNPCKLDQ = binary(0x0F62);  PUNPCKLQDQ = binary(0x0F6C);
        PUNPCKHBW = binary(0x0F68);  PUNPCKHWD = binary(0x0F69);  PUNPCKHDQ = binary(0x0F6A);  PUNPCKHQDQ = binary(0x0F6D);
        PSHUFB = binary(0x0F3800);  PSHUFD = packed(0x0F70, UNARY_CONTROLLED);
        PSHUFLW = packed(0x0F70, UNARY_CONTROLLED).prefix(0xF2);  PSHUFHW = packed(0x0F70, UNARY_CONTROLLED).prefix(0xF3);
        SHUFPS = singles(0x0FC6, BINARY_CONTROLLED);  PALIGNR = packed(0x0F3A0F, BINARY_CONTROLLED);
        PBLENDW = packed(0x0F3A0E, BINARY_CONTROLLED);  PBLENDD = packed(0x0F3A02, BINARY_CONTROLLED).only(V128, V256);
        PBLENDVB_XMM0 = packed(0x0F3810, &[V_DST, V_VVVV, V_RM, X_SRC.fixed(XMM0)]).only(Sse, Sse);
        PBLENDVB = packed(0x0F3A4C, &[V_DST, V_VVVV, V_RM, V_SRC.field(Field::Is4)]).only(V128, V256);
        PERMQ = packed(0x0F3A00, UNARY_CONTROLLED).only(V256, V256).rex_w();  PERMD = binary(0x0F3836).only(V256, V256);
        PERM2I128 = packed(0x0F3A46, BINARY_CONTROLLED).only(V256, V256);
        INSERTI128 = packed(0x0F3A38, &[V_DST, V_VVVV, X_RM, CONTROL]).only(V256, V256).reading(16, 16);
        EXTRACTI128 = packed(0x0F3A39, &[X_DST.field(Field::Rm), V_SRC, CONTROL]).only(V256, V256);
    } };
}
pub(super) use table_with_vectors;

impl Row {
    pub fn is_vector(&self) -> bool {
        super::FAMILIES[self.op as usize].2.sizing == Sizing::Vector
    }

    /// The same in the VEX encoding, if it is a legacy instruction on SSE registers.
    pub fn with_vex(&self) -> Option<Row> {
        let family = &super::FAMILIES[self.op as usize].2;
        let is_sse = family.args.iter().any(Arg::is_xmm) && !self.vex && !self.is_vector();
        // These keep the rest of their destination, which VEX names as a source.
        let merges = family.args.iter().any(|arg| arg.role.contains(Role::TIED))
            || matches!(self.op, Op::SQRTS | Op::ROUNDS | Op::CVTSS2SD | Op::CVTSD2SS | Op::CVTSI2SS | Op::CVTSI2SD);
        let in_vex = Row::new(self.op, &family.vex(), self.width);
        is_sse.then_some(Row { vvvv: if merges { 0 } else { ABSENT }, ..in_vex })
    }
}
