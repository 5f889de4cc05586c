//! Two instructions in one word: duplexes of half-size forms, and compounds of a jump with what precedes it.

use tiedown_mir::Opcode;

use super::{Op, Referent, is_low};
use crate::isa::{self, Kind, Letter, Shape};
use crate::registers::{LR, SP};

/// The groups in slot 0 and slot 1 of each class of duplex.
pub(super) const CLASSES: [(Kind, Kind); 15] = {
    use Kind::{Load1 as L1, Load2 as L2, Simple as A, Store1 as S1, Store2 as S2};
    [
        (L1, L1),
        (L2, L1),
        (L2, L2),
        (A, A),
        (L1, A),
        (L2, A),
        (S1, A),
        (S2, A),
        (S1, L1),
        (S1, L2),
        (S1, S1),
        (S2, S1),
        (S2, L1),
        (S2, L2),
        (S2, S2),
    ]
};

/// `op` under `opcode`, if its fields fit that row with no extender.
fn fitted(op: Op, opcode: Opcode) -> Option<Op> {
    let fits = isa::row(opcode).fields().iter().all(|field| match field.shape {
        Shape::Single | Shape::Pair => is_low(op.reg(field.letter)),
        _ => field.holds(op.get(field.letter)),
    });
    fits.then(|| op.becomes(opcode))
}

/// The half-size form of `op`, if it has one.
pub(crate) fn half(op: &Op) -> Option<Op> {
    use Letter::{D, I, J, K, S, T, X};
    if op.extended || op.guarded {
        return None;
    }
    let (number, on_stack, in_place) = (op.get(I), op.reg(S) == SP.0, op.reg(D) == op.reg(S));
    let opcode = match (op.opcode, number) {
        (isa::LOADW, _) if on_stack => isa::HALF_LOADW_SP,
        (isa::LOADD, _) if on_stack => isa::HALF_LOADD_SP,
        (isa::STOREW, _) if on_stack => isa::HALF_STOREW_SP,
        (isa::STORED, _) if on_stack => isa::HALF_STORED_SP,
        (isa::LOADW, _) => isa::HALF_LOADW,
        (isa::LOADUB, _) => isa::HALF_LOADUB,
        (isa::LOADH, _) => isa::HALF_LOADH,
        (isa::LOADUH, _) => isa::HALF_LOADUH,
        (isa::LOADB, _) => isa::HALF_LOADB,
        (isa::STOREW, _) => isa::HALF_STOREW,
        (isa::STOREB, _) => isa::HALF_STOREB,
        (isa::STOREH, _) => isa::HALF_STOREH,
        (isa::STOREW_IMM, 0) => return fitted(*op, isa::HALF_STOREW_ZERO),
        (isa::STOREW_IMM, 1) => return fitted(*op, isa::HALF_STOREW_ONE),
        (isa::STOREB_IMM, 0) => return fitted(*op, isa::HALF_STOREB_ZERO),
        (isa::STOREB_IMM, 1) => return fitted(*op, isa::HALF_STOREB_ONE),
        (isa::ALLOCFRAME, _) => return fitted(*op, isa::HALF_ALLOCFRAME),
        (isa::DEALLOCFRAME, _) => isa::HALF_DEALLOCFRAME,
        (isa::DEALLOC_RETURN, _) => isa::HALF_DEALLOC_RETURN,
        (isa::GOTO_REG, _) if op.reg(S) == LR.0 => isa::HALF_RETURN,
        (isa::ADDI, _) if on_stack => isa::HALF_ADD_SP,
        (isa::ADDI, _) if in_place => isa::HALF_ADDI,
        (isa::ADDI, 1) => isa::HALF_INCREMENT,
        (isa::ADDI, -1) => isa::HALF_DECREMENT,
        (isa::SET, -1) => isa::HALF_MINUS_ONE,
        (isa::SET, _) => isa::HALF_SET,
        (isa::MOVE, _) => isa::HALF_MOVE,
        (isa::ANDI, 1) => isa::HALF_LOW_BIT,
        (isa::ZXTB, _) => isa::HALF_ZXTB,
        (isa::ZXTH, _) => isa::HALF_ZXTH,
        (isa::SXTB, _) => isa::HALF_SXTB,
        (isa::SXTH, _) => isa::HALF_SXTH,
        (isa::ADD, _) if in_place => return fitted(op.with(X, op.get(D)).with(S, op.get(T)), isa::HALF_ADD),
        (isa::ADD, _) if op.reg(D) == op.reg(T) => isa::HALF_ADD,
        (isa::CMPEQI, _) if op.reg(D) == 0 => isa::HALF_CMPEQI,
        (isa::COMBINE_II, _) => return fitted(op.with(K, op.get(J)).with(J, number), isa::HALF_COMBINE_II),
        (isa::COMBINE_IR, 0) => isa::HALF_COMBINE_ZR,
        (isa::COMBINE_RI, 0) => isa::HALF_COMBINE_RZ,
        _ => return None,
    };
    fitted(op.with(J, number).with(X, op.get(D)), opcode)
}

/// The word for two half-size forms, if they may take slot 1 and slot 0.
pub(crate) fn duplex(high: &Op, low: &Op) -> Option<u32> {
    let class = CLASSES.iter().position(|&groups| groups == (low.kind, high.kind))? as u32;
    let only_low = matches!(high.opcode, isa::HALF_RETURN | isa::HALF_DEALLOC_RETURN | isa::HALF_ALLOCFRAME);
    let in_order = high.kind != low.kind || high.row().bits <= low.row().bits;
    // The frame's instructions are lone stores in either size.
    let clash = low.opcode == isa::HALF_ALLOCFRAME && high.kind != Kind::Simple;
    (!only_low && in_order && !clash)
        .then(|| class >> 1 << 29 | high.encode(0) << 16 | (class & 1) << 13 | low.encode(0))
}

/// One instruction that does the work of `first` and of `jump`, which share a packet.
pub(crate) fn compound(first: &Op, jump: &Op) -> Option<Op> {
    use Letter::{D, G, I, J, S, T};
    if first.extended || first.guarded || !matches!(jump.referent, Referent::Piece(_)) {
        return None;
    }
    let opcode = match (jump.opcode, first.opcode) {
        (isa::GOTO, isa::SET) => isa::SET_JUMP,
        (isa::GOTO, isa::MOVE) => isa::MOVE_JUMP,
        (isa::GOTO_IF, compare) if jump.dot_new && first.reg(D) == jump.reg(G) => {
            let by_predicate = match (compare, first.get(I)) {
                (isa::CMPEQ, _) => [isa::CMPEQ_P0_JUMP, isa::CMPEQ_P1_JUMP],
                (isa::CMPGT, _) => [isa::CMPGT_P0_JUMP, isa::CMPGT_P1_JUMP],
                (isa::CMPGTU, _) => [isa::CMPGTU_P0_JUMP, isa::CMPGTU_P1_JUMP],
                (isa::CMPEQI, -1) => [isa::EQ_MINUS1_P0_JUMP, isa::EQ_MINUS1_P1_JUMP],
                (isa::CMPGTI, -1) => [isa::GT_MINUS1_P0_JUMP, isa::GT_MINUS1_P1_JUMP],
                (isa::CMPEQI, _) => [isa::CMPEQI_P0_JUMP, isa::CMPEQI_P1_JUMP],
                (isa::CMPGTI, _) => [isa::CMPGTI_P0_JUMP, isa::CMPGTI_P1_JUMP],
                (isa::CMPGTUI, _) => [isa::CMPGTUI_P0_JUMP, isa::CMPGTUI_P1_JUMP],
                (isa::TSTBIT, _) if first.get(J) == 0 => [isa::ODD_P0_JUMP, isa::ODD_P1_JUMP],
                _ => return None,
            };
            *by_predicate.get(usize::from(jump.reg(G)))?
        }
        _ => return None,
    };
    let merged = jump.with(D, first.get(D)).with(S, first.get(S)).with(T, first.get(T)).with(J, first.get(I));
    fitted(Op { dot_new: false, ..merged }, opcode)
}
