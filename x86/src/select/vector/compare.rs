//! Comparisons, and what reads their masks.
//!
//! Half of the conditions have no instruction. Their masks are left inverted for a reader that can take them so.

use tiedown_mir::{FloatCond, IntCond, Opcode, Operand};

use super::float::by_width;
use super::legality::instruction;
use super::{Unit, imm};
use crate::features::Level;
use crate::table::{Op::*, Width, Width::*};

/// A value, and whether its complement is meant.
type Mask = (Operand, bool);

impl Unit<'_, '_, '_> {
    pub(super) fn mask(&mut self, comparison: [Operand; 3]) -> Operand {
        let mask = self.compare(comparison);
        self.plain(mask)
    }

    fn plain(&mut self, (value, inverted): Mask) -> Operand {
        if inverted { self.op(PXOR, &[value, self.constant(W64, -1)]) } else { value }
    }

    /// A vector before the cast that nothing else reads, if there is one.
    fn uncast(&self, value: Operand) -> Operand {
        let cast = self.lower.sole(value, Opcode::BITCAST).map(|cast| cast.0);
        cast.filter(|&from| self.type_of(from).is_vector()).unwrap_or(value)
    }

    fn as_mask(&mut self, value: Operand) -> Mask {
        let source = self.uncast(value);
        if let Some((inner @ Operand::Reg(_), Operand::Const(_, -1))) = self.lower.matching(source, Opcode::XOR) {
            return (inner, true);
        }
        let uses = self.lower.cx.sole_def(source).map(|def| (self.lower.cx.f.opcode(def), self.lower.uses(def)));
        match uses {
            Some((Opcode::ICMP | Opcode::FCMP, uses))
                if !uses.iter().any(|value| matches!(value, Operand::Undef(_))) =>
            {
                self.compare(uses)
            }
            _ => (value, false),
        }
    }

    pub(super) fn and(&mut self, d: Operand, a: Operand, b: Operand) -> Operand {
        match (self.as_mask(a), self.as_mask(b)) {
            ((a, false), (b, false)) => self.folding(PAND, &self.commuted(PAND, d, a, b)),
            ((inverted, true), other) | (other, (inverted, true)) => {
                let other = self.plain(other);
                self.op(PANDN, &[inverted, other])
            }
        }
    }

    pub(super) fn bitselect(&mut self, [mask, a, b]: [Operand; 3], unchecked: bool) -> Operand {
        if let Some(extreme) = self.float_extreme(mask, a, b) {
            return extreme;
        }
        let source = self.uncast(mask);
        let has_whole_bytes = unchecked || self.sign_bits(source) == self.lower.width(source).bits();
        let (mask, inverted) = self.as_mask(mask);
        let (a, b) = if inverted { (b, a) } else { (a, b) };
        match (a.number(), b.number()) {
            (_, Some(0)) => self.op(PAND, &[mask, a]),
            (Some(0), _) => self.op(PANDN, &[mask, b]),
            (Some(-1), _) => self.op(POR, &[mask, b]),
            _ if has_whole_bytes && self.level >= Level::Avx => self.op(PBLENDVB, &[b, a, mask]),
            _ if has_whole_bytes && self.level >= Level::Sse41 => self.op(PBLENDVB_XMM0, &[b, a, mask]),
            _ => {
                let parts = [self.op(PAND, &[a, mask]), self.op(PANDN, &[mask, b])];
                self.op(POR, &parts)
            }
        }
    }

    /// `a < b ? a : b` or `a > b ? a : b`, which is what the instructions for the extremes compute.
    fn float_extreme(&mut self, mask: Operand, a: Operand, b: Operand) -> Option<Operand> {
        let &[x, y, Operand::FloatCond(cond)] = self.lower.cx.matching(mask, Opcode::FCMP)? else { return None };
        let is_unordered = matches!(cond, FloatCond::Uge | FloatCond::Ule);
        let (a, b, cond) = if is_unordered { (b, a, cond.inverse()) } else { (a, b, cond) };
        let forms = match if (x, y) == (a, b) { cond } else { ((y, x) == (a, b)).then_some(cond.swapped())? } {
            FloatCond::Olt => [MINPS, MINPD],
            FloatCond::Ogt => [MAXPS, MAXPD],
            _ => return None,
        };
        Some(self.op(by_width(self.lower.width(a), forms), &[a, b]))
    }

    fn compare(&mut self, [a, b, condition]: [Operand; 3]) -> Mask {
        let lane = self.lower.width(a);
        match condition {
            Operand::IntCond(cond) if a.is_constant() => self.compare_integers(lane, b, a, cond.swapped()),
            Operand::IntCond(cond) => self.compare_integers(lane, a, b, cond),
            Operand::FloatCond(cond) => self.compare_floats(lane, a, b, cond),
            _ => unreachable!("a comparison has a condition"),
        }
    }

    fn compare_integers(&mut self, lane: Width, a: Operand, b: Operand, cond: IntCond) -> Mask {
        use IntCond::*;
        let lowest = -1 << (lane.bits() - 1);
        // The next constant may have a condition that needs no inverting.
        let (b, cond) = match (cond, b.number()) {
            (Sle, Some(bound)) if bound != !lowest => (self.constant(lane, bound + 1), Slt),
            (Sge, Some(bound)) if bound != lowest => (self.constant(lane, bound - 1), Sgt),
            (Ult, Some(bound)) if bound != 0 && lane != W64 => (self.constant(lane, bound - 1), Ule),
            (Ugt, Some(bound)) if bound != -1 && lane != W64 => (self.constant(lane, bound + 1), Uge),
            _ => (b, cond),
        };
        let extreme =
            instruction(if matches!(cond, Ule | Ugt) { Opcode::UMIN } else { Opcode::UMAX }, lane, self.level);
        match (cond, extreme) {
            (Eq | Ne, _) => (self.equal(lane, a, b), cond == Ne),
            (Sgt | Sle, _) => (self.greater(lane, a, b), cond == Sle),
            (Slt | Sge, _) => (self.greater(lane, b, a), cond == Sge),
            (_, Some(op)) => {
                let extreme = self.op(op, &[a, b]);
                (self.equal(lane, a, extreme), matches!(cond, Ugt | Ult))
            }
            _ => {
                let [a, b] = [a, b].map(|value| match value.number() {
                    Some(bits) => self.constant(lane, bits ^ lowest),
                    None => self.op(PXOR, &[value, self.constant(lane, lowest)]),
                });
                let (a, b) = if matches!(cond, Ugt | Ule) { (a, b) } else { (b, a) };
                (self.greater(lane, a, b), matches!(cond, Ule | Uge))
            }
        }
    }

    /// This and [`greater`](Self::greater) may take over the load of `b`.
    fn equal(&mut self, lane: Width, a: Operand, b: Operand) -> Operand {
        if lane != W64 || self.level >= Level::Sse41 {
            return self.folding([PCMPEQB, PCMPEQW, PCMPEQD, PCMPEQQ][lane as usize], &[a, b]);
        }
        let halves = self.op(PCMPEQD, &[a, b]);
        let swapped = self.op(PSHUFD, &[halves, imm(0b10_11_00_01)]);
        self.op(PAND, &[halves, swapped])
    }

    fn greater(&mut self, lane: Width, a: Operand, b: Operand) -> Operand {
        if lane != W64 || self.level >= Level::Sse42 {
            return self.folding([PCMPGTB, PCMPGTW, PCMPGTD, PCMPGTQ][lane as usize], &[a, b]);
        }
        // Where the high halves are equal, the borrow from the low ones fills that of the difference.
        let tied = [self.op(PCMPEQD, &[a, b]), self.op(PSUBQ, &[b, a])];
        let either = [self.op(PAND, &tied), self.op(PCMPGTD, &[a, b])];
        let high = self.op(POR, &either);
        self.op(PSHUFD, &[high, imm(0b11_11_01_01)])
    }

    pub(super) fn compare_floats(&mut self, lane: Width, a: Operand, b: Operand, cond: FloatCond) -> Mask {
        let number = |cond| super::super::float::PREDICATES.iter().position(|&known| known == cond);
        let op = by_width(lane, [CMPPS, CMPPD]);
        match (number(cond), number(cond.swapped())) {
            (Some(predicate), _) => (self.op(op, &[a, b, imm(predicate)]), false),
            (_, Some(predicate)) => (self.op(op, &[b, a, imm(predicate)]), false),
            _ => {
                let either = [FloatCond::Olt, FloatCond::Ogt].map(|cond| self.compare_floats(lane, a, b, cond).0);
                (self.op(POR, &either), cond == FloatCond::Ueq)
            }
        }
    }
}
