//! The range of each integer at each place, from how it is computed, the tests above, and the loop that steps it.
//!
//! One walk down the dominator tree gives each register the range that it has at its def. A question about a later
//! place narrows that by the [facts](super::facts) there, and looks a step or two into the operands again.

use arrayvec::ArrayVec;
use tiedown_mir::analysis::{Cfg, Dominators};
use tiedown_mir::entities::Table;
use tiedown_mir::{Block, Inst, MachineFunction, Opcode, Operand, VReg};

use super::facts::{At, Claim, Facts};
use super::range::{Range, Sign, arithmetic, promised};

/// How many steps a question looks into operands and into the other sides of comparisons.
pub(super) const DEPTH: u32 = 2;
/// How many of a value's nearest facts it does that for.
const MAX_FOLLOWED: usize = 3;
/// A phi with more entries may be anything.
pub(super) const MAX_ENTRIES: usize = 8;
/// The low bits that a loop is tried for keeping, and how far back from the next value that looks.
const TAG_BITS: u64 = 0b111;
const TAG_DEPTH: u32 = 3;

/// The analysis, which keeps its buffers between functions.
#[derive(Default)]
pub(crate) struct Ranges {
    facts: Facts,
    at_def: Table<VReg, Option<Range>>,
}

/// Answers questions about the reachable blocks of a function.
pub(crate) struct Query<'a> {
    pub(super) f: &'a MachineFunction,
    pub(super) cfg: &'a Cfg,
    pub(super) dominators: &'a Dominators,
    tables: &'a mut Ranges,
}

/// A phi to which every back edge gives itself plus one constant.
#[derive(Clone, Copy)]
pub(crate) struct Counter {
    /// What adds the constant.
    pub next: Inst,
    pub step: i64,
}

impl Counter {
    pub fn of(f: &MachineFunction, dominators: &Dominators, phi: Inst) -> Option<Counter> {
        let is_back = |entry: &(Operand, Block)| dominators.dominates(f[phi].block(), entry.1);
        let mut values = f.incoming(phi).filter(is_back).map(|entry| entry.0);
        let value = values.next().filter(|&first| values.all(|other| other == first))?;
        let (from, step) = offset(f, value)?;
        (from.vreg() == Some(f.result(phi)) && step != 0).then_some(Counter { next: f.vregs[value.vreg()?].def, step })
    }
}

/// The operand and the constant, if `value` is their sum.
pub(crate) fn offset(f: &MachineFunction, value: Operand) -> Option<(Operand, i64)> {
    let inst = f.vregs[value.vreg()?].def;
    let &[from, Operand::Const(ty, constant)] = f.uses(inst) else { return None };
    Range::of_type(f, ty).filter(|_| value.vreg() == Some(f.result(inst)))?;
    match arithmetic(f.opcode(inst))? {
        (Opcode::ADD, _) => Some((from, constant)),
        (Opcode::SUB, _) => Some((from, constant.checked_neg()?)),
        _ => None,
    }
}

impl Ranges {
    /// Finds only what the tests say, which is quick.
    pub fn of_tests<'a>(&'a mut self, f: &'a MachineFunction, cfg: &'a Cfg, dominators: &'a Dominators) -> Query<'a> {
        self.facts.compute(f, cfg, dominators);
        self.at_def.reset(0, None);
        Query { f, cfg, dominators, tables: self }
    }

    /// Also finds the range of each register at its def.
    pub fn compute<'a>(&'a mut self, f: &'a MachineFunction, cfg: &'a Cfg, dominators: &'a Dominators) -> Query<'a> {
        self.of_blocks(f, cfg, dominators, |_| true)
    }

    /// The same for the registers of some blocks. Questions about the others look only a step or two into their defs.
    pub fn of_blocks<'a>(
        &'a mut self,
        f: &'a MachineFunction,
        cfg: &'a Cfg,
        dominators: &'a Dominators,
        is_wanted: impl Fn(Block) -> bool,
    ) -> Query<'a> {
        let mut query = self.of_tests(f, cfg, dominators);
        query.tables.at_def.reset(f.vregs.len(), None);
        for &block in dominators.preorder().iter().filter(|&&block| is_wanted(block)) {
            // A phi that trails another of its block is known only when that one is.
            let is_sibling = |value: Operand| {
                value.vreg().is_some_and(|it| {
                    let def = f[f.vregs[it].def];
                    def.opcode == Opcode::PHI && def.block() == block
                })
            };
            let (phis, rest) = f.insts(block).split_at(f.phis(block).len());
            let trailing =
                phis.iter().filter(|&&phi| f.incoming(phi).take(MAX_ENTRIES).any(|entry| is_sibling(entry.0)));
            for &inst in phis.iter().chain(trailing).chain(rest) {
                let range = match f.opcode(inst) {
                    Opcode::PHI => query.of_phi(inst),
                    _ => Range::of_result(f, inst, |value| query.range(value, block.into(), 0)),
                };
                range.into_iter().for_each(|range| query.tables.at_def[f.result(inst)] = Some(range));
            }
        }
        query
    }
}

impl Query<'_> {
    /// The place that an edge is.
    pub fn edge(&self, from: Block, to: Block) -> At {
        self.tables.facts.edge(from, to)
    }

    pub(super) fn claims(&self, value: Operand, at: At) -> impl Iterator<Item = Claim> {
        value.vreg().into_iter().flat_map(move |vreg| self.tables.facts.about(self.dominators, vreg, at))
    }

    /// The range of an integer or pointer at a place that its def dominates. Of a reference it gives its tag, and if it is null.
    pub fn at(&self, value: Operand, at: At) -> Option<Range> {
        self.range(value, at, 1)
    }

    pub(super) fn range(&self, value: Operand, at: At, depth: u32) -> Option<Range> {
        let any = Range::of_type(self.f, self.f.type_of(value))?;
        let vreg = match value {
            Operand::Reg(reg) => reg.vreg,
            Operand::Const(_, bits) => return Some(any.exactly(bits as u64)),
            _ => return Some(any),
        };
        let mut range = self.tables.at_def.get(vreg).copied().flatten().unwrap_or(any);
        if let Some(again) = depth.checked_sub(1).and_then(|depth| self.computed(vreg, at, depth)) {
            range = range.intersection(again);
        }
        for (index, claim) in self.claims(value, at).enumerate() {
            let of = |other: Operand| match depth {
                _ if other.vreg().is_none() => self.range(other, at, 0),
                1.. if index < MAX_FOLLOWED => self.range(other, at, depth - 1),
                _ => self
                    .tables
                    .at_def
                    .get(other.vreg()?)
                    .copied()
                    .flatten()
                    .or(Range::of_type(self.f, self.f.type_of(other))),
            };
            let narrowed =
                match claim {
                    Claim::Below(sign, term, gap) => of(term.value)
                        .map(|it| range.within(sign, (i128::MIN, it.bounds(term.sign).1 - i128::from(gap)))),
                    Claim::Above(sign, term, gap) => of(term.value)
                        .map(|it| range.within(sign, (it.bounds(term.sign).0 + i128::from(gap), i128::MAX))),
                    Claim::Is(other) => of(other).map(|it| range.intersection(it)),
                    Claim::IsNot(other) => other.number().map(|bits| range.without(bits as u64)),
                    Claim::Bits { zeros, ones } => Some(range.with_bits(zeros, ones)),
                };
            range = narrowed.unwrap_or(range);
        }
        Some(range)
    }

    /// What the def of `vreg` gives with its operands as they are known at `at`.
    fn computed(&self, vreg: VReg, at: At, depth: u32) -> Option<Range> {
        let (f, inst) = (self.f, self.f.vregs[vreg].def);
        let of = |value| self.range(value, at, depth);
        let range = Range::of_result(f, inst, of).filter(|_| f.result(inst) == vreg)?;
        match (arithmetic(f.opcode(inst)), f.uses(inst)) {
            (Some((opcode, Some(sign))), &[a, b]) if self.is_checked(inst, sign, at) => {
                Some(range.within(sign, of(a)?.exact(opcode, sign, of(b)?)))
            }
            _ => Some(range),
        }
    }

    /// Whether `inst` reports overflow in this reading, and a branch has found none.
    fn is_checked(&self, inst: Inst, sign: Sign, at: At) -> bool {
        matches!(arithmetic(self.f.opcode(inst)), Some((_, Some(reported))) if reported == sign)
            && self.claims(self.f.defs(inst)[1].plain(), at).any(|it| matches!(it, Claim::Is(Operand::Const(_, 0))))
    }

    /// Whether the first result of `inst`, which is an operand plus an [`offset`], is that sum as a number.
    pub fn is_exact(&self, inst: Inst, sign: Sign, at: At) -> bool {
        let Some((from, by)) = offset(self.f, self.f.result(inst).into()) else { return false };
        let reads_alike = sign == Sign::Signed || self.f.uses(inst)[1].number() >= Some(0);
        sign == Sign::Signed && promised(self.f, inst).is_some()
            || reads_alike && self.is_checked(inst, sign, at)
            || self.at(from, at).is_some_and(|range| {
                let (low, high) = range.bounds(sign);
                range.can_hold(sign, (low + i128::from(by), high + i128::from(by)))
            })
    }

    /// A phi's values with their edges: those that enter its block, and those that come back to it.
    fn entries(&self, phi: Inst) -> Option<[ArrayVec<(Operand, At), MAX_ENTRIES>; 2]> {
        let (block, mut entries) = (self.f[phi].block(), [ArrayVec::new(), ArrayVec::new()]);
        for (value, pred) in self.f.incoming(phi).filter(|entry| self.cfg.is_reachable(entry.1)) {
            entries[usize::from(self.dominators.dominates(block, pred))]
                .try_push((value, self.edge(pred, block)))
                .ok()?;
        }
        Some(entries)
    }

    fn union(&self, entries: &[(Operand, At)], depth: u32) -> Option<Range> {
        entries.iter().map(|&(value, at)| self.range(value, at, depth)).reduce(|a, b| Some(a?.union(b?)))?
    }

    fn of_phi(&mut self, phi: Inst) -> Option<Range> {
        let result = self.f.result(phi);
        Range::of_type(self.f, self.f.vregs[result].ty)?;
        let [entering, returning] = self.entries(phi)?;
        let first = self.union(&entering, 1)?;
        if returning.is_empty() {
            return Some(first);
        }
        let mut range = first.union(self.union(&returning, DEPTH)?);
        for sign in Sign::BOTH {
            range = self.counted(phi, sign).map_or(range, |counted| range.intersection(counted));
        }
        // Low bits that the first value has, and that the loop keeps if it finds them, are always there.
        let mut tag = (first.zeros & TAG_BITS, first.ones & TAG_BITS);
        while tag != (0, 0) {
            self.tables.at_def[result] = Some(range.widest().with_bits(tag.0, tag.1));
            let later = self.union(&returning, TAG_DEPTH).unwrap_or(range.widest());
            let next = (tag.0 & later.zeros, tag.1 & later.ones);
            if std::mem::replace(&mut tag, next) == next {
                range = range.intersection(first.union(later));
                break;
            }
        }
        Some(range.with_bits(tag.0, tag.1))
    }

    /// The range of a [`Counter`], if in this reading it never wraps on its way round the loop.
    pub fn counted(&self, phi: Inst, sign: Sign) -> Option<Range> {
        let Counter { next, step } = Counter::of(self.f, self.dominators, phi)?;
        let [entering, returning] = self.entries(phi)?;
        let (first, later) = (self.union(&entering, 1)?, self.union(&returning, DEPTH)?);
        let (low, high) = first.union(later).bounds(sign);
        let stays_within = first.can_hold(sign, (low + i128::from(step), high + i128::from(step)));
        let is_exact = stays_within || returning.iter().all(|&(_, at)| self.is_exact(next, sign, at));
        let bounds = if step > 0 { (first.bounds(sign).0, high) } else { (low, first.bounds(sign).1) };
        is_exact.then(|| first.widest().within(sign, bounds))
    }
}
