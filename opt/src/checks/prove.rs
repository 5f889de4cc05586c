//! Proves one number no greater than another, by a bounded search through comparisons, definitions and phis.
//!
//! This follows Bodík, Gupta and Sarkar's ABCD, with arithmetic that wraps: a step through a sum is taken only where
//! the sum is known to be exact.

use arrayvec::ArrayVec;
use tiedown_mir::{Inst, IntCond, Opcode};

use super::facts::{At, Claim, Term};
use super::range::{Sign, comparison};
use super::ranges::{DEPTH, MAX_ENTRIES, Query, offset};

/// How many values one search may visit, and how long a chain of them may be.
const FUEL: u32 = 24;
const MAX_CHAIN: usize = 6;

/// A search for a proof that some term plus a gap is at most `goal`.
struct Search<'a> {
    query: &'a Query<'a>,
    goal: Term,
    /// The least that the goal can be where the question is asked.
    least: i128,
    /// The terms on the way here, with their gaps. Those that are phis whose entries are being tried are assumed.
    chain: ArrayVec<(Term, i128, bool), MAX_CHAIN>,
    fuel: u32,
}

impl Query<'_> {
    /// The outcome that a comparison has at a place that its operands dominate.
    pub fn decide(&self, inst: Inst, at: At) -> Option<bool> {
        use IntCond::*;
        let (a, b, cond) = comparison(self.f, inst)?;
        let (x, y) = (self.range(a, at, DEPTH)?, self.range(b, at, 1)?);
        if let Some(outcome) = x.compare(cond, y) {
            return Some(outcome);
        }
        if let Eq | Ne = cond {
            let are_equal = self.claims(a, at).find_map(|claim| match claim {
                Claim::Is(other) if other == b => Some(true),
                Claim::IsNot(other) if other == b => Some(false),
                Claim::Below(sign, term, 1) | Claim::Above(sign, term, 1) if term == Term { value: b, sign } => {
                    Some(false)
                }
                _ => None,
            });
            return are_equal.map(|are_equal| are_equal == (cond == Eq));
        }
        b.vreg()?;
        let [a, b] = [a, b].map(|value| Term { value, sign: Sign::of(cond) });
        let (low, high) = if matches!(cond, Slt | Ult | Sle | Ule) { (a, b) } else { (b, a) };
        let gap = i128::from(matches!(cond, Slt | Ult | Sgt | Ugt));
        if self.proves(low, gap, high, at) { Some(true) } else { self.proves(high, 1 - gap, low, at).then_some(false) }
    }

    /// Whether `term + gap <= goal` at a place.
    pub(super) fn proves(&self, term: Term, mut gap: i128, mut goal: Term, at: At) -> bool {
        let mut search = Search { query: self, goal, least: 0, chain: ArrayVec::new(), fuel: FUEL };
        for _ in 0..MAX_CHAIN {
            let Some(range) = self.at(goal.value, at) else { return false };
            (search.goal, search.least) = (goal, range.bounds(goal.sign).0);
            if search.reaches(term, gap, at) {
                return true;
            }
            let Some((same, by)) = self.same_number(goal, at) else { return false };
            (goal, gap) = (same, gap - by);
        }
        false
    }

    /// The operand of which `term` is a copy, an extension or an exact offset, with that offset.
    fn same_number(&self, term: Term, at: At) -> Option<(Term, i128)> {
        let inst = self.f.vregs[term.value.vreg()?].def;
        let non_negative = || self.at(term.value, at).is_some_and(|range| range.is_non_negative());
        let (value, sign, by) = match (self.f.opcode(inst), self.f.uses(inst)) {
            (Opcode::ZEXT, &[narrow]) => (narrow, Sign::Unsigned, 0),
            (Opcode::SEXT, &[narrow]) if term.sign == Sign::Signed || non_negative() => (narrow, Sign::Signed, 0),
            _ => {
                let (from, by) = offset(self.f, term.value)?;
                let is_exact = |&sign: &Sign| (sign == term.sign || non_negative()) && self.is_exact(inst, sign, at);
                (from, [term.sign, Sign::Signed].into_iter().find(is_exact)?, by)
            }
        };
        Some((Term { value, sign }, by.into()))
    }
}

impl Search<'_> {
    /// Whether `term + gap` is at most the goal.
    fn reaches(&mut self, term: Term, gap: i128, at: At) -> bool {
        let Some(range) = self.query.at(term.value, at) else { return false };
        if range.bounds(term.sign).1 + gap <= self.least {
            return true;
        }
        // Bits read as a signed number are never more than when read as an unsigned one.
        let is_within = |other: Term| {
            term.value == other.value
                && (term.sign == other.sign || term.sign == Sign::Signed || range.is_non_negative())
        };
        if term.value.vreg().is_none() {
            return false;
        } else if is_within(self.goal) {
            return gap <= 0;
        } else if self.chain.iter().any(|&(assumed, most, is_assumed)| is_assumed && is_within(assumed) && gap <= most)
        {
            return true;
        }
        let mut here = self.chain.iter().rev().take_while(|&&(.., is_assumed)| !is_assumed);
        let is_repeated = here.any(|&(earlier, same, _)| (earlier, same) == (term, gap));
        if is_repeated || self.fuel == 0 || self.chain.try_push((term, gap, false)).is_err() {
            return false;
        }
        self.fuel -= 1;
        let found = self.by_claims(term, gap, at, range.is_non_negative()) || self.by_definition(term, gap, at);
        self.chain.pop();
        found
    }

    fn by_claims(&mut self, term: Term, gap: i128, at: At, is_non_negative: bool) -> bool {
        let query = self.query;
        query.claims(term.value, at).any(|claim| match claim {
            Claim::Below(sign, bound, by) if sign == term.sign || term.sign == Sign::Signed || is_non_negative => {
                self.reaches(bound, gap - i128::from(by), at)
            }
            Claim::Is(value) => self.reaches(Term { value, ..term }, gap, at),
            // What is at most the goal and differs from it is less.
            Claim::IsNot(other) if gap == 1 && self.goal == Term { value: other, ..term } => self.reaches(term, 0, at),
            _ => false,
        })
    }

    fn by_definition(&mut self, term: Term, gap: i128, at: At) -> bool {
        use Opcode as O;
        let (query, f) = (self.query, self.query.f);
        if let Some((same, by)) = query.same_number(term, at) {
            return self.reaches(same, gap + by, at);
        }
        // Wrapping upwards only makes a sum smaller.
        if let Some((value, by @ 0..)) = offset(f, term.value) {
            return self.reaches(Term { value, ..term }, gap + i128::from(by), at);
        }
        let Some(inst) = term.value.vreg().map(|vreg| f.vregs[vreg].def) else { return false };
        let non_negative = |value| query.at(value, at).is_some_and(|range| range.is_non_negative());
        let mut unsigned = |value, gap| self.reaches(Term { value, sign: Sign::Unsigned }, gap, at);
        match (f.opcode(inst), f.uses(inst)) {
            (O::AND | O::UMIN, &[a, b]) => unsigned(a, gap) || unsigned(b, gap),
            (O::LSHR | O::UDIV, &[a, _]) => unsigned(a, gap),
            (O::UREM, &[_, b]) => unsigned(b, gap - 1),
            (O::SMIN, &[a, b]) if term.sign == Sign::Signed || non_negative(term.value) => {
                [a, b].into_iter().any(|value| self.reaches(Term { value, sign: Sign::Signed }, gap, at))
            }
            (O::PHI, _) => {
                let sign = if non_negative(term.value) { Sign::Signed } else { term.sign };
                self.by_induction(inst, Term { sign, ..term }, gap)
            }
            _ => false,
        }
    }

    /// Tries each entry of a phi, assuming the claim of the phi's earlier values. The goal must not change meanwhile.
    fn by_induction(&mut self, phi: Inst, term: Term, gap: i128) -> bool {
        let (query, f, block) = (self.query, self.query.f, self.query.f[phi].block());
        let home = self.goal.value.vreg().map(|vreg| f[f.vregs[vreg].def].block());
        let is_fixed = home.is_none_or(|home| home != block && query.dominators.dominates(home, block));
        let is_under_way = self.chain.iter().any(|&(assumed, _, is_assumed)| is_assumed && assumed.value == term.value);
        if !is_fixed || is_under_way || f.uses(phi).len() > 2 * MAX_ENTRIES {
            return false;
        }
        let (last, least) = (self.chain.len() - 1, self.least);
        self.chain[last] = (term, gap, true);
        let holds = f.incoming(phi).filter(|entry| query.cfg.is_reachable(entry.1)).all(|(value, pred)| {
            let at = query.edge(pred, block);
            self.least = query.at(self.goal.value, at).map_or(least, |range| least.max(range.bounds(self.goal.sign).0));
            self.reaches(Term { value, ..term }, gap, at)
        });
        self.least = least;
        holds
    }
}
