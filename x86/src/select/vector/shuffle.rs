//! Shuffles in which no byte leaves its 16-byte half, which is all of those of 128 bits.
//!
//! A shuffle is matched as bytes, so the types of its lanes do not matter. If no one instruction does it, it is taken
//! apart into simpler shuffles.

use tiedown_mir::{Opcode, Operand};

use super::convert::pack;
use super::picks::{HALF, Pick, Picks, Side, Side::*, control};
use super::{Unit, imm};
use crate::features::Level;
use crate::table::{Op, Op::*, Width, Width::*};

pub(super) const LOW_UNPACKS: [Op; 4] = [PUNPCKLBW, PUNPCKLWD, PUNPCKLDQ, PUNPCKLQDQ];
pub(super) const HIGH_UNPACKS: [Op; 4] = [PUNPCKHBW, PUNPCKHWD, PUNPCKHDQ, PUNPCKHQDQ];
const LANES: [Width; 4] = [W8, W16, W32, W64];

/// The picks of one half, with the sources. The second is the first again, or zero, if it has no picks of its own.
#[derive(Clone, Copy)]
struct Pattern {
    picks: Picks,
    sources: [Operand; 2],
}

impl Pattern {
    /// Whether an instruction that fills byte `n` with `filler(n)` does the shuffle.
    fn is(&self, filler: impl Fn(usize) -> Pick) -> bool {
        let source = |side: Side| self.sources[side as usize];
        (0..HALF).all(|at| match (self.picks.0[at], filler(at)) {
            (Pick::Any, _) | (Pick::Zero, Pick::Zero) => true,
            (Pick::Zero, Pick::From(side, _)) => side == Second,
            (Pick::From(wanted, byte), Pick::From(side, found)) => source(wanted) == source(side) && byte == found,
            _ => false,
        })
    }

    /// The same for one that takes the lanes of `first`'s half followed by those of the other's.
    fn picks_lanes(&self, first: Side, lane: Width, pick: impl Fn(usize) -> usize) -> bool {
        let picks = Picks::in_each_half(HALF, lane, pick);
        let picks = picks.map(|_, side, byte| Pick::From(if side == First { first } else { first.other() }, byte));
        self.is(|at| picks.0[at])
    }

    fn starting_with(&self, first: Side) -> [Operand; 2] {
        [self.sources[first as usize], self.sources[first.other() as usize]]
    }
}

impl Unit<'_, '_, '_> {
    pub(super) fn within_halves(&mut self, a: Operand, b: Operand, picks: Picks) -> Operand {
        let (is_binary, has_zeros) = (picks.reads(Second), picks.has_zeros());
        match (picks.reads(First), is_binary) {
            (false, false) => return self.zero(),
            (false, true) => return self.within_halves(b, b, picks.only(Second, Pick::Any)),
            (true, true) if has_zeros => return self.then_clear(a, b, picks),
            _ => {}
        }
        let b = if has_zeros { self.zero() } else { [a, b][usize::from(is_binary)] };
        let pattern = picks.repeated().map(|picks| Pattern { picks, sources: [a, b] });
        if let Some(value) = pattern.and_then(|pattern| self.one_instruction(&pattern)) {
            return value;
        }
        if picks.stays_within(1) {
            return if is_binary { self.blend(a, b, picks) } else { self.keep(a, picks, First) };
        }
        if !is_binary && self.level >= Level::Ssse3 {
            let indices =
                self.byte_constant(|at| picks.0[at].source().map_or(i8::MIN, |(_, byte)| (byte % HALF) as i8));
            return self.op(PSHUFB, &[a, indices]);
        }
        if let Some(value) = pattern.filter(|_| !has_zeros).and_then(|pattern| self.alternate_lanes(&pattern)) {
            return value;
        }
        match (is_binary, has_zeros) {
            (true, _) => self.of_two(a, b, picks),
            (_, true) => self.then_clear(a, b, picks),
            _ => self.without_pshufb(a, picks),
        }
    }

    fn then_clear(&mut self, a: Operand, b: Operand, picks: Picks) -> Operand {
        let value = self.within_halves(a, b, picks.without_zeros());
        self.keep(value, picks.map(|at, _, _| Pick::From(First, at)), First)
    }

    /// `value` with zeros wherever the picks are not from `side`.
    fn keep(&mut self, value: Operand, picks: Picks, side: Side) -> Operand {
        let mask = self.mask_of(picks, side);
        if picks.has_zeros() || picks.reads(side.other()) { self.op(PAND, &[value, mask]) } else { value }
    }

    fn mask_of(&mut self, picks: Picks, side: Side) -> Operand {
        self.byte_constant(|at| -i8::from(picks.0[at].source().is_some_and(|source| source.0 == side)))
    }

    fn one_instruction(&mut self, pattern: &Pattern) -> Option<Operand> {
        let (picks, [a, b]) = (&pattern.picks, pattern.sources);
        if pattern.is(|at| Pick::From(First, at)) {
            return Some(a);
        }
        if a == b
            && let Some(dwords) = picks.groups(4)
        {
            return Some(self.op(PSHUFD, &[a, imm(control(&dwords))]));
        }
        if a == b
            && let Some(words) = picks.groups(2).filter(|_| picks.stays_within(8))
        {
            let is_still =
                |range: std::ops::Range<usize>| picks.sources().all(|(at, _, byte)| at == byte || !range.contains(&at));
            if is_still(8..HALF) || is_still(0..8) {
                let (op, words) = if is_still(0..8) { (PSHUFHW, &words[4..]) } else { (PSHUFLW, &words[..]) };
                return Some(self.op(op, &[a, imm(control(words))]));
            }
        }
        if picks.stays_within(1) && self.has_immediate_blend(picks) && picks.reads(Second) {
            return None;
        }
        self.as_shift(pattern).or_else(|| self.as_unpack(pattern)).or_else(|| self.as_shufps(pattern))
    }

    /// A shift of the lanes or of the whole, or `palignr`.
    fn as_shift(&mut self, pattern: &Pattern) -> Option<Operand> {
        let (at, side, byte) = pattern.picks.sources().next()?;
        let (distance, is_right) = (at.abs_diff(byte), byte > at);
        let shifts = [(2, [PSLLW_RI, PSRLW_RI]), (4, [PSLLD_RI, PSRLD_RI]), (8, [PSLLQ_RI, PSRLQ_RI])];
        for (size, ops) in shifts.into_iter().chain([(HALF, [PSLLDQ_RI, PSRLDQ_RI])]) {
            let shifted = |at: usize| if is_right { Some(at + distance) } else { at.checked_sub(distance) };
            let filler = |at| shifted(at).filter(|byte| byte / size == at / size);
            if pattern.is(|at| filler(at).map_or(Pick::Zero, |byte| Pick::From(First, byte))) {
                let amount = if size == HALF { distance } else { 8 * distance };
                return Some(self.op(ops[usize::from(is_right)], &[pattern.sources[0], imm(amount)]));
            }
        }
        let (low, distance) = if is_right { (side, distance) } else { (side.other(), HALF - distance) };
        (self.level >= Level::Ssse3 && distance < HALF && pattern.picks_lanes(low, W8, |at| at + distance)).then(|| {
            let [low, high] = pattern.starting_with(low);
            self.op(PALIGNR, &[high, low, imm(distance)])
        })
    }

    fn as_unpack(&mut self, pattern: &Pattern) -> Option<Operand> {
        for (lane, first) in LANES.into_iter().flat_map(|lane| Side::BOTH.map(|first| (lane, first))) {
            let count = HALF >> lane as usize;
            for (start, ops) in [(0, LOW_UNPACKS), (count / 2, HIGH_UNPACKS)] {
                if pattern.picks_lanes(first, lane, |at| start + at / 2 + at % 2 * count) {
                    return Some(self.op(ops[lane as usize], &pattern.starting_with(first)));
                }
            }
        }
        None
    }

    fn as_shufps(&mut self, pattern: &Pattern) -> Option<Operand> {
        let dwords = pattern.picks.groups(4)?;
        let index = |at: usize| at / 2 * 4 + (control(&dwords) >> (2 * at) & 3);
        let first = Side::BOTH.into_iter().find(|&first| pattern.picks_lanes(first, W32, index))?;
        let [low, high] = pattern.starting_with(first);
        Some(self.op(SHUFPS, &[low, high, imm(control(&dwords))]))
    }

    /// The even or the odd lanes of both sources, by packing lanes that are twice as wide.
    fn alternate_lanes(&mut self, pattern: &Pattern) -> Option<Operand> {
        let choices = [(W8, W16), (W16, W32)].into_iter().flat_map(|lanes| [0, 1].map(|odd| (lanes, odd)));
        let ((lane, wide), odd) =
            choices.into_iter().find(|&((lane, _), odd)| pattern.picks_lanes(First, lane, |at| 2 * at + odd))?;
        let is_unsigned = lane == W8 || self.level >= Level::Sse41;
        let mut isolate = |value: Operand| match (odd, is_unsigned) {
            (1, true) => self.op(if lane == W8 { PSRLW_RI } else { PSRLD_RI }, &[value, imm(lane.bits())]),
            (_, true) if self.lower.width(value) == wide && self.leading_zeros(value) >= lane.bits() => value,
            (_, true) => self.op(PAND, &[value, self.constant(wide, (1 << lane.bits()) - 1)]),
            _ => {
                let top = if odd == 1 { value } else { self.op(PSLLD_RI, &[value, imm(16)]) };
                self.op(PSRAD_RI, &[top, imm(16)])
            }
        };
        let ([a, b], low) = (pattern.sources, isolate(pattern.sources[0]));
        let high = if a == b { low } else { isolate(b) };
        Some(self.op(pack(if is_unsigned { Opcode::UNARROW } else { Opcode::SNARROW }, wide), &[low, high]))
    }

    /// The instruction that blends as the picks do, with its immediate.
    fn immediate_blend(&self, picks: &Picks) -> Option<(Op, usize)> {
        let bits = |groups: &[Pick]| {
            let is_second = |pick: &Pick| matches!(pick, Pick::From(Second, _));
            groups.iter().take(8).enumerate().map(|(at, pick)| usize::from(is_second(pick)) << at).sum()
        };
        match picks.groups(4) {
            Some(dwords) if self.level >= Level::Avx2 => Some((PBLENDD, bits(&dwords))),
            _ => Some((PBLENDW, bits(&picks.repeated()?.groups(2).filter(|_| self.level >= Level::Sse41)?))),
        }
    }

    pub(super) fn has_immediate_blend(&self, picks: &Picks) -> bool {
        self.immediate_blend(picks).is_some()
    }

    /// Takes each byte from where it is in one source or the other.
    fn blend(&mut self, a: Operand, b: Operand, picks: Picks) -> Operand {
        if let Some((op, bits)) = self.immediate_blend(&picks) {
            return self.op(op, &[a, b, imm(bits)]);
        }
        if self.level >= Level::Avx {
            let mask = self.mask_of(picks, Second);
            return self.op(PBLENDVB, &[a, b, mask]);
        }
        let parts = [self.keep(a, picks, First), self.keep(b, picks, Second)];
        self.op(POR, &parts)
    }

    /// A shuffle of two sources, as shuffles of one.
    fn of_two(&mut self, a: Operand, b: Operand, picks: Picks) -> Operand {
        let has_pshufb = self.level >= Level::Ssse3;
        let is_cheap = |blend: &Picks| !has_pshufb || self.level >= Level::Avx || self.has_immediate_blend(blend);
        let placed = picks.map(|at, side, _| Pick::From(side, at));
        let blends_last = is_cheap(&placed);
        if let Some(blend) = picks.blend_of_sources().filter(is_cheap) {
            let blended = self.within_halves(a, b, blend);
            return self.within_halves(blended, blended, picks.map(|_, _, byte| Pick::From(First, byte)));
        }
        for (quarter, ops) in [(0, LOW_UNPACKS), (1, HIGH_UNPACKS)] {
            if picks.sources().all(|(.., byte)| byte % HALF / 8 == quarter) {
                let lane =
                    [W32, W16].into_iter().find(|&lane| picks.groups(1 << lane as usize).is_some()).unwrap_or(W8);
                let (size, mixed) = (1 << lane as usize, self.op(ops[lane as usize], &[a, b]));
                let place = |side: Side, byte: usize| {
                    byte / HALF * HALF + (byte % 8 / size * 2 + side as usize) * size + byte % size
                };
                return self.within_halves(
                    mixed,
                    mixed,
                    picks.map(|_, side, byte| Pick::From(First, place(side, byte))),
                );
            }
        }
        let others = if blends_last { Pick::Any } else { Pick::Zero };
        let [a, b] =
            [(a, First), (b, Second)].map(|(value, side)| self.within_halves(value, value, picks.only(side, others)));
        if blends_last { self.within_halves(a, b, placed) } else { self.op(POR, &[a, b]) }
    }

    /// Any shuffle of one source, with SSE2 alone.
    fn without_pshufb(&mut self, a: Operand, picks: Picks) -> Operand {
        let index = |pick: &Pick| pick.source().map(|source| source.1);
        let Some(words) = picks.groups(2) else {
            let [low, high] = [PUNPCKLBW, PUNPCKHBW].map(|op| self.op(op, &[a, self.zero()]));
            let widened = |bytes: &[Pick]| {
                let word = |byte: usize| Pick::From(Side::BOTH[byte / 8], byte % 8);
                Picks::of_groups(W16, bytes.iter().map(|pick| index(pick).map_or(Pick::Any, word)))
            };
            let (first, second) = (widened(&picks.0[..8]), widened(&picks.0[8..HALF]));
            let front = self.within_halves(low, high, first);
            let back =
                if [first, Picks::ANY].contains(&second) { front } else { self.within_halves(low, high, second) };
            return self.op(PACKUSWB, &[front, back]);
        };
        // `pshufd` brings two pairs of words into each eight bytes, where they can then be put in order.
        if let Some((gathering, ordering)) = picks.through_groups(4, 8, First) {
            let gathered = self.within_halves(a, a, Picks::of_lanes(W32, gathering));
            let ordering = ordering.groups(2).unwrap_or_default();
            return [(PSHUFLW, &ordering[..4]), (PSHUFHW, &ordering[4..])].into_iter().fold(
                gathered,
                |value, (op, words)| {
                    if control(words) == control(&[Pick::Any; 4]) {
                        value
                    } else {
                        self.op(op, &[value, imm(control(words))])
                    }
                },
            );
        }
        let [even, odd] = [0, 1].map(|pair| {
            let words = words.iter().enumerate().map(|(at, pick)| index(pick).filter(|_| at / 2 % 2 == pair));
            self.within_halves(a, a, Picks::of_lanes(W16, words))
        });
        self.within_halves(even, odd, picks.map(|at, _, _| Pick::From(Side::BOTH[at / 4 % 2], at)))
    }
}
