//! Arithmetic and shifts.

use tiedown_mir::{Opcode, Operand};

use super::legality::instruction;
use super::picks::{Pick, Picks, Side};
use super::{Unit, imm};
use crate::features::Level;
use crate::table::{Op, Op::*, Width, Width::*};

/// The shifts of all lanes by a register and by an immediate, for lanes of 16 bits and more.
fn shifts(opcode: Opcode, lane: Width) -> Option<(Op, Op)> {
    let forms: &[_] = match opcode {
        Opcode::SHL => &[(PSLLW, PSLLW_RI), (PSLLD, PSLLD_RI), (PSLLQ, PSLLQ_RI)],
        Opcode::LSHR => &[(PSRLW, PSRLW_RI), (PSRLD, PSRLD_RI), (PSRLQ, PSRLQ_RI)],
        _ => &[(PSRAW, PSRAW_RI), (PSRAD, PSRAD_RI)],
    };
    forms.get(lane.max(W16) as usize - 1).copied()
}

impl Unit<'_, '_, '_> {
    /// An operation on one or two operands that needs nothing but them.
    pub(super) fn arithmetic(&mut self, opcode: Opcode, d: Operand, a: Operand, b: Operand) -> Option<Operand> {
        use Opcode as O;
        let lane = self.lower.width(d);
        // `pmaddwd` is quicker than `pmulld`, and gives the same if the upper words add nothing.
        let fit_words = |a, b| self.leading_zeros(a) > 16 && self.sign_bits(b) > 16;
        let is_short = (opcode, lane) == (O::MUL, W32) && (fit_words(a, b) || fit_words(b, a));
        Some(match (is_short.then_some(PMADDWD).or(instruction(opcode, lane, self.level)), opcode, lane) {
            (Some(op), ..) if b == Operand::None => self.folding(op, &[a]),
            (Some(op), ..) if opcode.commutes() => self.folding(op, &self.commuted(op, d, a, b)),
            (Some(op), ..) => self.folding(op, &[a, b]),
            (_, O::MUL | O::UMULH, W8) => self.multiply_bytes(opcode == O::UMULH, a, b),
            (_, O::MUL | O::UMULH | O::SMULH, W32) => {
                let (op, half) = (if opcode == O::SMULH { PMULDQ } else { PMULUDQ }, usize::from(opcode != O::MUL));
                let odd = [a, b].map(|value| self.odd_dwords(value));
                let (even, odd) = (self.op(op, &[a, b]), self.op(op, &odd));
                self.within_halves(even, odd, Picks::in_each_half(self.bytes, W32, |at| at % 2 * 4 + at / 2 * 2 + half))
            }
            (_, O::MUL, W64) => self.multiply_quadwords(a, b),
            (_, O::QMUL, W16) => {
                let product = self.op(PMULHRSW, &[a, b]);
                let wrapped = self.op(PCMPEQW, &[product, self.constant(W16, 1 << 15)]);
                self.op(PXOR, &[product, wrapped])
            }
            (_, O::POPCNT, _) => self.count_bits(lane, a),
            _ => return None,
        })
    }

    /// Moves each odd 32-bit lane to where `pmuludq` reads.
    fn odd_dwords(&mut self, value: Operand) -> Operand {
        if value.number().is_some() { value } else { self.op(PSHUFD, &[value, imm(0b11_11_01_01)]) }
    }

    fn multiply_bytes(&mut self, high: bool, a: Operand, b: Operand) -> Operand {
        let [low_bytes, high_bytes] = [0x00ff, 0xff00].map(|bits| self.constant(W16, bits));
        let odd = self.op(PSRLW_RI, &[a, imm(8)]);
        let halves = if high {
            let even = [a, b].map(|value| self.op(PAND, &[value, low_bytes]));
            let other = self.op(PSRLW_RI, &[b, imm(8)]);
            let (even, odd) = (self.op(PMULLW, &even), self.op(PMULLW, &[odd, other]));
            [self.op(PSRLW_RI, &[even, imm(8)]), self.op(PAND, &[odd, high_bytes])]
        } else {
            let (even, other) = (self.op(PMULLW, &[a, b]), self.op(PAND, &[b, high_bytes]));
            [self.op(PAND, &[even, low_bytes]), self.op(PMULLW, &[odd, other])]
        };
        self.op(POR, &halves)
    }

    fn multiply_quadwords(&mut self, a: Operand, b: Operand) -> Operand {
        if self.level >= Level::Sse41 && self.sign_bits(a) > 32 && self.sign_bits(b) > 32 {
            return self.op(PMULDQ, &[a, b]);
        }
        let mut cross = None;
        for (x, y) in [(a, b), (b, a)] {
            if self.leading_zeros(x) < 32 {
                let high = x.number().map(|bits| self.constant(W64, bits >> 32));
                let high = high.unwrap_or_else(|| self.op(PSRLQ_RI, &[x, imm(32)]));
                let term = self.op(PMULUDQ, &[high, y]);
                cross = Some(cross.map_or(term, |other| self.op(PADDQ, &[other, term])));
            }
        }
        let low = self.op(PMULUDQ, &[a, b]);
        cross.map_or(low, |cross| {
            let high = self.op(PSLLQ_RI, &[cross, imm(32)]);
            self.op(PADDQ, &[low, high])
        })
    }

    /// Looks each nibble up in a table, and adds the bytes of each lane.
    fn count_bits(&mut self, lane: Width, a: Operand) -> Operand {
        let table = self.byte_constant(|at| (at % 16).count_ones() as i8);
        let counts = [a, self.op(PSRLW_RI, &[a, imm(4)])].map(|value| {
            let nibbles = self.op(PAND, &[value, self.constant(W8, 15)]);
            self.op(PSHUFB, &[table, nibbles])
        });
        let bytes = self.op(PADDB, &counts);
        match lane {
            W8 => bytes,
            W64 => self.op(PSADBW, &[bytes, self.zero()]),
            _ => {
                let words = self.op(PMADDUBSW, &[bytes, self.constant(W8, 1)]);
                if lane == W16 { words } else { self.op(PMADDWD, &[words, self.constant(W16, 1)]) }
            }
        }
    }

    pub(super) fn shift(
        &mut self,
        opcode: Opcode,
        lane: Width,
        a: Operand,
        amount: Operand,
        unchecked: bool,
    ) -> Option<Operand> {
        let last = i64::from(lane.bits()) - 1;
        if let Some(amount) = amount.number().map(|amount| amount & last) {
            if (opcode, amount) == (Opcode::SHL, 1) {
                return Some(self.op(instruction(Opcode::ADD, lane, self.level)?, &[a, a]));
            }
            let shifted = self.op(shifts(opcode, lane)?.1, &[a, imm(amount)]);
            let kept = if opcode == Opcode::SHL { 0xff << amount } else { 0xff >> amount };
            return Some(if lane == W8 { self.op(PAND, &[shifted, self.constant(W8, kept)]) } else { shifted });
        }
        let (op, by_lanes) = (shifts(opcode, lane)?.0, instruction(opcode, lane, self.level));
        let count = match (self.lower.matching(amount, Opcode::SPLAT), by_lanes) {
            (Some((count, _)), _) if self.lower.is_invariant(amount) && by_lanes.is_none() => {
                self.hoisted_count(amount, count, last)
            }
            (Some((count, _)), None) if self.is_count(count, unchecked) => self.half().op(MOVD_IN, &[count]),
            (Some((count, _)), _) if self.lower.is_sole(amount) => self.masked_count(count, last),
            (Some(_), None) => {
                let first = self.half().byte_constant(|at| if at == 0 { last as i8 } else { 0 });
                self.half().op(PAND, &[amount, first])
            }
            (None, None) => return self.shift_each(opcode, lane, a, amount),
            (_, Some(op)) => {
                let amount = if unchecked { amount } else { self.op(PAND, &[amount, self.constant(lane, last)]) };
                return Some(self.op(op, &[a, amount]));
            }
        };
        if lane != W8 {
            return Some(self.op(op, &[a, count]));
        }
        // The low bits of each byte: those that stay in it, or that are its own afterwards.
        let even = self.op(PSRLW, &[self.constant(W16, 0xff), count]);
        let kept = self.op(PMULLW, &[even, self.constant(W16, 0x0101)]);
        let (first, second) =
            if opcode == Opcode::SHL { ((PAND, kept), (op, count)) } else { ((op, count), (PAND, kept)) };
        let value = self.op(first.0, &[a, first.1]);
        Some(self.op(second.0, &[value, second.1]))
    }

    fn masked_count(&mut self, count: Operand, last: i64) -> Operand {
        let count = self.lower.compute(AND_RI, W32, &[count, imm(last)]);
        self.half().op(MOVD_IN, &[count])
    }

    /// The same, made once beside `splat`, which is outside the loop.
    fn hoisted_count(&mut self, splat: Operand, count: Operand, last: i64) -> Operand {
        if let Some(&known) = self.lower.rules.counts.get(&splat) {
            return known;
        }
        let (first, def) = (self.lower.cx.emitted(), self.lower.inst_of(splat).expect("it is a splat"));
        let made = self.masked_count(count, last);
        self.lower.cx.move_up(first, self.lower.cx.f[def].block());
        *self.lower.rules.counts.entry(splat).or_insert(made)
    }

    /// Whether the low 32 bits of the register that holds an amount are already below the width.
    fn is_count(&mut self, amount: Operand, unchecked: bool) -> bool {
        let (width, bits) = (self.lower.width(amount).bits(), self.lower.bits(amount));
        bits <= width.ilog2() || unchecked && bits.min(32) <= width
    }

    /// Shifts each lane by its own amount, without AVX2.
    fn shift_each(&mut self, opcode: Opcode, lane: Width, a: Operand, amounts: Operand) -> Option<Operand> {
        let (ty, (by_register, by_immediate)) = (self.type_of(a), shifts(opcode, lane)?);
        let last = i64::from(lane.bits()) - 1;
        let masked = amounts.vreg().map(|_| self.op(PAND, &[amounts, self.constant(lane, last)]));
        if let Some(masked) = masked.filter(|_| (opcode, lane) == (Opcode::SHL, W32) && self.level >= Level::Sse41) {
            // As an exponent, an amount makes its power of two. The conversion overflows to the right bits for 31.
            let exponents = self.op(PSLLD_RI, &[masked, imm(f32::MANTISSA_DIGITS - 1)]);
            let floats = self.op(PADDD, &[exponents, self.float(W32, 1.0)]);
            let powers = self.op(CVTTPS2DQ, &[floats]);
            return Some(self.op(PMULLD, &[powers, a]));
        }
        let mut result = None;
        for at in 0..ty.lanes() as usize {
            let shifted = if let Some(masked) = masked {
                let alone = [Pick::From(Side::First, at), Pick::Zero].into_iter().take(8 >> lane as usize);
                let count = self.within_halves(masked, masked, Picks::of_groups(lane, alone));
                self.op(by_register, &[a, count])
            } else {
                self.op(by_immediate, &[a, imm(self.lower.cx.f.constant_lane(amounts, at)? & last)])
            };
            let blend = (0..=at).map(|other| Pick::From(Side::BOTH[usize::from(other == at)], other));
            result = Some(
                result.map_or(shifted, |result| self.within_halves(result, shifted, Picks::of_groups(lane, blend))),
            );
        }
        result
    }
}
