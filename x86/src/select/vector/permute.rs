//! Whole shuffles: what their operands are made of, and how bytes cross between the halves of 256 bits.

use arrayvec::ArrayVec;
use tiedown_mir::{Opcode, Operand, SharedSort, Type};

use super::convert::pack;
use super::lanes::BROADCASTS;
use super::picks::{HALF, Pick, Picks, Side, Side::*, WHOLE, control};
use super::{Unit, imm, size};
use crate::table::{Op::*, Width, Width::*};

impl Unit<'_, '_, '_> {
    pub(super) fn select_shuffle(&mut self, ty: Type, a: Operand, b: Operand) -> Operand {
        let (lanes, bytes) = (self.type_of(a).lanes() as usize, size(self.type_of(a)) as usize);
        let pick = |pick: &Operand| match pick.number().map(usize::try_from) {
            Some(Ok(lane)) => Pick::From(Side::BOTH[lane / lanes], lane % lanes),
            _ => Pick::Any,
        };
        let picks = Picks::of_groups(Width::of(ty), self.lower.cx.f.uses(self.lower.inst)[2..].iter().map(pick));
        let joins = picks.sources().all(|(at, side, byte)| at == side as usize * bytes + byte);
        for opcode in [Opcode::SNARROW, Opcode::UNARROW, Opcode::TRUNC] {
            let wide = |value| self.lower.sole(value, opcode).map(|uses| uses.0).filter(|wide| wide.vreg().is_some());
            let Some((x, y)) = wide(a).zip(wide(b)).filter(|&(x, y)| self.type_of(x) == self.type_of(y)) else {
                continue;
            };
            let (lane, whole) = (1 << Width::of(ty) as usize, size(self.type_of(x)));
            if opcode == Opcode::TRUNC && whole as usize == 2 * bytes {
                return self.shuffle(
                    x,
                    y,
                    picks.map(|_, side, byte| Pick::From(side, byte / lane * 2 * lane + byte % lane)),
                );
            }
            if opcode != Opcode::TRUNC && joins && whole as usize == self.bytes {
                let packed = self.op(pack(opcode, self.lower.width(x)), &[x, y]);
                return if self.is_wide() { self.op(PERMQ, &[packed, imm(0b11_01_10_00)]) } else { packed };
            }
        }
        self.shuffle(a, b, picks)
    }

    /// Any shuffle, in the narrowest unit that will do.
    pub(super) fn shuffle(&mut self, a: Operand, b: Operand, picks: Picks) -> Operand {
        let picks = picks.map(|_, side, byte| match [a, b][side as usize] {
            Operand::Undef(_) => Pick::Any,
            Operand::Const(_, 0) => Pick::Zero,
            source => Pick::From(if source == a { First } else { side }, byte),
        });
        let (low, high) = picks.0.split_at(HALF);
        if high.iter().all(|pick| pick.source().is_none()) && high.contains(&Pick::Zero) {
            let low = self.shuffle(a, b, Picks::of_groups(W8, low.iter().copied()));
            return self.half().op(MOVDQU_LOW, &[low]);
        }
        let mut halves = ArrayVec::<_, 4>::new();
        for (_, side, byte) in picks.sources() {
            if !halves.contains(&(side, byte / HALF)) {
                halves.push((side, byte / HALF));
            }
        }
        let is_permutation = matches!(halves[..], [(x, _), (y, _)] if x == y) && picks.before_groups(4).is_some();
        if high.iter().any(|&pick| pick != Pick::Any) || halves.len() > 2 || is_permutation {
            return self.lower.unit(32).across_halves(a, b, picks);
        }
        if self.is_padded_load(a, &picks) {
            return a;
        }
        halves.order_by_key(|&(side, half)| (side as usize, half));
        let sources: ArrayVec<_, 2> =
            halves.iter().map(|&(side, half)| self.half_of([a, b][side as usize], half == 1)).collect();
        let picks = picks
            .map(|_, side, byte| Pick::From(Side::BOTH[usize::from((side, byte / HALF) != halves[0])], byte % HALF));
        self.half().within_halves(*sources.first().unwrap_or(&a), *sources.last().unwrap_or(&a), picks)
    }

    /// Whether the picks only add the zeros that the load of a short vector leaves after it.
    fn is_padded_load(&self, value: Operand, picks: &Picks) -> bool {
        let bytes = size(self.type_of(value)) as usize;
        self.lower.inst_of(value).is_some_and(|def| self.lower.cx.f.opcode(def) == Opcode::LOAD)
            && bytes < HALF
            && picks.sources().all(|(at, side, byte)| (side, byte) == (First, at))
            && !picks.0[..bytes].contains(&Pick::Zero)
    }

    fn across_halves(&mut self, a: Operand, b: Operand, picks: Picks) -> Operand {
        if picks.stays_within(HALF) {
            return self.within_halves(a, b, picks);
        }
        if !picks.reads(First) {
            return self.across_halves(b, b, picks.only(Second, Pick::Any));
        }
        if let Some(value) = self.one_permutation(a, b, picks) {
            return value;
        }
        let is_binary = picks.reads(Second);
        if let Some(value) =
            (!picks.has_zeros()).then(|| self.window(a, if is_binary { b } else { a }, picks)).flatten()
        {
            return value;
        }
        let blend = picks.blend_of_sources().filter(|blend| is_binary && self.has_immediate_blend(blend));
        if let Some(blend) = blend.filter(|_| picks.groups(4).is_some()) {
            let blended = self.within_halves(a, b, blend);
            return self.across_halves(blended, blended, picks.map(|_, _, byte| Pick::From(First, byte)));
        }
        let both_cross = Side::BOTH.iter().all(|&side| !picks.only(side, Pick::Any).stays_within(HALF));
        let value = (self.then_groups(a, b, picks, 8))
            .or_else(|| both_cross.then(|| self.then_halves(a, b, picks)).flatten())
            .or_else(|| self.after_quadwords(a, b, picks))
            .or_else(|| self.then_groups(a, b, picks, 4));
        if let Some(value) = value {
            return value;
        }
        if is_binary {
            let [a, b] = [(a, First), (b, Second)]
                .map(|(value, side)| self.across_halves(value, value, picks.only(side, Pick::Any).without_zeros()));
            return self.within_halves(a, b, picks.map(|at, side, _| Pick::From(side, at)));
        }
        let swapped = self.op(PERMQ, &[a, imm(0b01_00_11_10)]);
        let picks = picks.map(|at, _, byte| match at / HALF == byte / HALF {
            true => Pick::From(First, byte),
            false => Pick::From(Second, byte ^ HALF),
        });
        self.within_halves(a, swapped, picks)
    }

    /// 32 consecutive bytes of one source followed by the other. The two middle halves are joined first.
    fn window(&mut self, a: Operand, b: Operand, picks: Picks) -> Option<Operand> {
        let (at, side, byte) = picks.sources().next()?;
        let (low, start) = if byte >= at { (side, byte - at) } else { (side.other(), WHOLE + byte - at) };
        let [low_source, high_source] = if low == First { [a, b] } else { [b, a] };
        let is_window = picks.sources().all(|(at, side, byte)| {
            let source = if at + start < WHOLE { low_source } else { high_source };
            [a, b][side as usize] == source && byte == (at + start) % WHOLE
        });
        (is_window && start % HALF != 0).then(|| {
            let middle = self.op(PERM2I128, &[low_source, high_source, imm(0x21)]);
            let [low, high] = if start < HALF { [low_source, middle] } else { [middle, high_source] };
            self.op(PALIGNR, &[high, low, imm(start % HALF)])
        })
    }

    fn one_permutation(&mut self, a: Operand, b: Operand, picks: Picks) -> Option<Operand> {
        let source = |side: Side| [a, b][side as usize];
        if let Some(halves) = picks.groups(HALF) {
            if let [Pick::From(low, 0), Pick::From(high, 0)] = halves[..] {
                return Some(self.op(INSERTI128, &[source(low), source(high), imm(1)]));
            }
            const CLEARS: usize = 8;
            let field = |pick: Pick| pick.source().map_or(CLEARS, |(side, half)| 2 * side as usize + half);
            let b = if picks.reads(Second) { b } else { a };
            return Some(self.op(PERM2I128, &[a, b, imm(field(halves[0]) | field(halves[1]) << 4)]));
        }
        if picks.reads(Second) || picks.has_zeros() {
            return None;
        }
        let repeats_first = |&lane: &usize| picks.sources().all(|(at, _, byte)| byte == at % (1 << lane));
        if let Some(lane) = (0..BROADCASTS.len()).find(repeats_first) {
            return Some(self.op(BROADCASTS[lane], &[a]));
        }
        if let Some(quadwords) = picks.groups(8) {
            return Some(self.op(PERMQ, &[a, imm(control(&quadwords))]));
        }
        let dwords = picks.groups(4)?;
        let indices = self
            .byte_constant(|at| dwords[at / 4].source().filter(|_| at % 4 == 0).map_or(0, |(_, index)| index as i8));
        Some(self.op(PERMD, &[indices, a]))
    }

    /// Makes each group of `size` bytes within the half that it comes from, and then moves them.
    fn then_groups(&mut self, a: Operand, b: Operand, picks: Picks, size: usize) -> Option<Operand> {
        let (first, order) = picks.before_groups(size)?;
        let made = self.within_halves(a, b, first);
        Some(self.across_halves(made, made, order))
    }

    /// Makes each half of the result by a shuffle of its own, within the half that it comes from.
    fn then_halves(&mut self, a: Operand, b: Operand, picks: Picks) -> Option<Operand> {
        let part =
            |half: usize| Picks(std::array::from_fn(|at| if at / HALF == half { picks.0[at] } else { Pick::Any }));
        let parts = [part(0).before_groups(HALF)?, part(1).before_groups(HALF)?];
        let [low, high] = parts.map(|(first, _)| self.within_halves(a, b, first));
        let order = |at: usize| {
            parts[at / HALF].1.0[at].source().map_or(Pick::Any, |(_, byte)| Pick::From(Side::BOTH[at / HALF], byte))
        };
        Some(self.across_halves(low, high, Picks(std::array::from_fn(order))))
    }

    /// Brings the eight bytes that each half needs into it first.
    fn after_quadwords(&mut self, a: Operand, b: Operand, mut picks: Picks) -> Option<Operand> {
        let mut orders = [None, None];
        for side in Side::BOTH {
            if !picks.only(side, Pick::Any).stays_within(HALF) {
                let (order, rest) = picks.through_groups(8, HALF, side)?;
                (orders[side as usize], picks) = (Picks::of_lanes(W64, order).groups(8), rest);
            }
        }
        let [a, b] = [(a, &orders[0]), (b, &orders[1])]
            .map(|(value, order)| order.as_ref().map_or(value, |order| self.op(PERMQ, &[value, imm(control(order))])));
        Some(self.within_halves(a, b, picks))
    }
}
