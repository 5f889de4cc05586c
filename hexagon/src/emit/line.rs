//! One region as a straight line of instructions, and the renaming of registers within it.
//!
//! In the line a branch reads everything that is live where it leads, so liveness is one backward walk.

use super::listing::{Exit, Listing, PieceId};
use super::regions::Regions;
use crate::isa::{self, Letter, Shape};
use crate::packet::{Op, Order, Referent, Units};
use crate::registers::LR;

/// How far a value may live and still be renamed.
const MAX_RANGE: usize = 24;

#[derive(Default)]
pub(super) struct Line {
    pub ops: Vec<Op>,
    /// What is live after each instruction.
    pub live: Vec<Units>,
    /// How many of the instructions come before the end of a hardware loop, if there is one.
    pub loop_end: Option<usize>,
    always_live: Units,
}

impl Line {
    /// Takes the pieces of one region. `after` is the piece that follows it in the code.
    pub(super) fn fill(
        &mut self,
        listing: &Listing,
        regions: &Regions,
        pieces: &[(PieceId, bool)],
        after: Option<PieceId>,
    ) {
        self.ops.clear();
        (self.loop_end, self.always_live) = (None, listing.always_live);
        let mut live = listing.always_live;
        for (index, &(id, _)) in pieces.iter().enumerate() {
            let (piece, next) = (&listing[id], pieces.get(index + 1).map(|&(next, _)| next).or(after));
            let aimed = |op: Op, to| {
                Op { referent: Referent::Piece(to), ..op }.with(Letter::I, regions.distance(id, to)).becomes(op.opcode)
            };
            let start = self.ops.len();
            self.ops.extend_from_slice(&listing.ops[piece.range()]);
            for op in &mut self.ops[start..] {
                match (op.referent, piece.side_exit) {
                    (Referent::Piece(to), _) => *op = aimed(*op, to),
                    (_, Some(side)) if op.kind.branches() => op.reads |= listing[side].live,
                    _ => {}
                }
            }
            live = piece.exit.successors().fold(listing.always_live, |live, next| live | listing[next].live);
            let rest = match piece.exit {
                Exit::Stop | Exit::Table { .. } => None,
                Exit::Goto(to) => Some(to),
                Exit::Loop { done, .. } => {
                    self.loop_end = Some(self.ops.len());
                    Some(done)
                }
                Exit::Branch { mut guard, mut taken, mut other, mut chance } => {
                    let other_is_likelier = chance < 0.5 || chance == 0.5 && regions.distance(id, other) < 0;
                    if next == Some(taken) || next != Some(other) && other_is_likelier {
                        (guard, taken, other, chance) = (guard.inverse(), other, taken, 1.0 - chance);
                    }
                    let mut jump = aimed(Op::new(isa::GOTO_IF, &[guard.predicate.into(), 0]), taken);
                    // A return cannot share its packet with a second jump. It keeps its target for a new-value jump.
                    if let [only] = &listing.ops[listing[taken].range()]
                        && (only.opcode, only.reg(Letter::S), next) == (isa::GOTO_REG, LR.0, Some(other))
                    {
                        jump = jump.with(Letter::S, LR.0.into()).becomes(isa::GOTO_REG_IF);
                    }
                    let likely = chance > 0.5 || chance == 0.5 && jump.get(Letter::I) < 0;
                    self.ops.push(Op { negated: guard.negated, likely, reads: listing[taken].live, ..jump });
                    live = listing[other].live;
                    Some(other)
                }
            };
            self.ops.extend(rest.filter(|&to| Some(to) != next).map(|to| aimed(Op::new(isa::GOTO, &[0]), to)));
        }
        self.live.resize(self.ops.len(), 0);
        for (op, after) in self.ops.iter().zip(&mut self.live).rev() {
            *after = live;
            live = match op.guard() {
                Some(guard) => live | op.reads | 1 << guard.unit(),
                None => live & !op.writes | op.reads | listing.always_live,
            };
        }
    }

    /// The last instruction that reads the single register that `ops[first]` defines, and the registers that are
    /// busy up to there, if every instruction on the way names the register by a field of its own.
    pub(super) fn range_of(&self, first: usize) -> Option<(usize, Units)> {
        let number = self.ops[first].reg(Letter::D);
        let (unit, mut busy): (Units, Units) = (1 << number, 0);
        if unit & self.always_live != 0 {
            return None;
        }
        for index in first..self.ops.len().min(first + MAX_RANGE) {
            let op = &self.ops[index];
            if (op.reads | op.writes) & unit != 0 {
                let in_pair = |field: &isa::Field| field.shape == Shape::Pair && op.reg(field.letter) == number & !1;
                if op.kind.branches() || op.order == Order::Frame || op.row().fields().iter().any(in_pair) {
                    return None;
                }
                if index > first && self.redefines(index, number) {
                    return Some((index, busy));
                }
            }
            busy |= self.live[index] | op.writes;
            if self.live[index] & unit == 0 {
                return Some((index, busy));
            }
        }
        None
    }

    fn redefines(&self, index: usize, number: u8) -> bool {
        let op = &self.ops[index];
        !op.guarded
            && op.reg(Letter::D) == number
            && op.row().field(Letter::D).is_some_and(|field| field.shape == Shape::Single)
    }

    /// Moves the value that `ops[first]` defines, which lives until `last`, to the register `to`.
    pub(super) fn rename(&mut self, first: usize, last: usize, to: u8) {
        let from = self.ops[first].reg(Letter::D);
        self.ops[first] = self.ops[first].replacing(from, to, |letter| letter == Letter::D);
        for index in first + 1..=last {
            let redefines = self.redefines(index, from);
            let op = &mut self.ops[index];
            if (op.reads | op.writes) >> from & 1 != 0 {
                *op = op.replacing(from, to, |letter| !(redefines && letter == Letter::D));
            }
        }
        self.live[first..last].iter_mut().for_each(|live| *live = *live & !(1 << from) | 1 << to);
    }
}
