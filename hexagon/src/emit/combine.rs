//! Merges that only become visible once registers are known.

use super::moves::combine_numbers;
use crate::isa::{self, Kind, Letter, Variant};
use crate::packet::{Guard, Op, Order, Referent};

/// How far back a partner is sought.
const WINDOW: usize = 8;

/// Makes one of `earlier`, the instructions before `op` in its piece, do the work of `op` too, if it can.
#[inline]
pub(super) fn absorb(earlier: &mut [Op], op: &Op) -> bool {
    if !matches!(op.opcode, isa::ADDI | isa::MOVE | isa::SET)
        || op.order != Order::Free
        || op.referent != Referent::Nothing
    {
        return false;
    }
    for other in earlier.iter_mut().rev().take(WINDOW) {
        if other.kind.branches() || other.writes & op.reads != 0 {
            return false;
        }
        if let Some(merged) = if op.opcode == isa::ADDI { post_increment(other, op) } else { pair_move(other, op) } {
            *other = merged;
            return true;
        }
        if (other.reads | other.writes) & op.writes != 0 {
            return false;
        }
    }
    false
}

/// An access at a register, and a later addition to that register, as one instruction.
fn post_increment(access: &Op, add: &Op) -> Option<Op> {
    let (opcode, pointer, step) = (access.row().variant(Variant::Post)?, add.get(Letter::S), add.get(Letter::I));
    let stores_pointer = access.kind == Kind::Store
        && access.with(Letter::S, access.get(Letter::T)).becomes(access.opcode).reads & add.writes != 0;
    let applies = (add.get(Letter::D), access.get(Letter::S), access.get(Letter::I)) == (pointer, pointer, 0)
        && access.order == Order::Memory
        && !stores_pointer
        && isa::row(opcode).field(Letter::J)?.holds(step);
    applies.then(|| access.with(Letter::X, pointer).with(Letter::J, step).becomes(opcode))
}

/// Moves into the two halves of a pair as one `combine`.
fn pair_move(first: &Op, second: &Op) -> Option<Op> {
    let plain = matches!(first.opcode, isa::MOVE | isa::SET)
        && first.order == Order::Free
        && first.referent == Referent::Nothing;
    if !plain || first.reg(Letter::D) ^ second.reg(Letter::D) != 1 {
        return None;
    }
    let (low, high) = if first.reg(Letter::D) < second.reg(Letter::D) { (first, second) } else { (second, first) };
    let value = |op: &Op| op.get(if op.opcode == isa::MOVE { Letter::S } else { Letter::I });
    let values = [low.get(Letter::D), value(high), value(low)];
    let merged = match (high.opcode, low.opcode) {
        (isa::MOVE, isa::MOVE) => Op::new(isa::COMBINE, &values),
        (isa::MOVE, _) => Op::new(isa::COMBINE_RI, &values),
        (_, isa::MOVE) => Op::new(isa::COMBINE_IR, &values),
        _ => combine_numbers(values[0], values[1], values[2])?,
    };
    (merged.words() < first.words() + second.words()).then_some(Op { inst: first.inst, ..merged })
}

/// A `mux` as a predicated move for each of its values. Unlike it, they can share a packet with their comparison.
#[inline]
pub(super) fn arms(mux: &Op) -> Option<[Op; 2]> {
    use Letter::{D, I, J, S, T, U};
    let letters = match mux.opcode {
        isa::MUX => [S, T],
        isa::MUX_RI => [S, I],
        isa::MUX_IR => [I, S],
        isa::MUX_II => [I, J],
        _ => return None,
    };
    let arm = |letter, negated| {
        let op = Op::new(if matches!(letter, I | J) { isa::SET } else { isa::MOVE }, &[mux.get(D), mux.get(letter)]);
        Op { inst: mux.inst, ..op }.under(Guard { predicate: mux.reg(U), negated })
    };
    Some([arm(letters[0], false)?, arm(letters[1], true)?])
}

/// A `mux` that leaves its destination alone in one case, as a predicated move for the other.
#[inline]
pub(super) fn conditional_move(mux: &Op) -> Option<Op> {
    let idle = |arm: &Op| arm.opcode == isa::MOVE_IF && arm.reg(Letter::D) == arm.reg(Letter::S);
    match arms(mux)? {
        [first, second] if idle(&first) => Some(second),
        [first, second] if idle(&second) => Some(first),
        _ => None,
    }
}
