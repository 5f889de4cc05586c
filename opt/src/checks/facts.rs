//! What each branch and switch says about values on its edges, listed by value.

use tiedown_mir::analysis::{Cfg, Dominators};
use tiedown_mir::collections::Groups;
use tiedown_mir::entities::Table;
use tiedown_mir::{Block, IntCond, MachineFunction, Opcode, Operand, Type, VReg};

use super::range::{Sign, comparison, tag_mask};

/// How many facts about a value are searched for those that hold at a place.
const MAX_SEARCHED: usize = 24;
/// How deep a tree of `and` and `or` is searched for comparisons.
const MAX_DEPTH: u32 = 4;

/// A value, read as a number.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Term {
    pub value: Operand,
    pub sign: Sign,
}

/// What a fact says of its value.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Claim {
    /// Read with this sign, it is at most the term less the gap.
    Below(Sign, Term, u8),
    /// Read with this sign, it is at least the term plus the gap.
    Above(Sign, Term, u8),
    Is(Operand),
    IsNot(Operand),
    Bits {
        zeros: u64,
        ones: u64,
    },
}

/// The start of a block, or one of its edges.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct At {
    pub block: Block,
    pub towards: Option<Block>,
}

impl From<Block> for At {
    fn from(block: Block) -> At {
        At { block, towards: None }
    }
}

/// A claim that holds on an edge, or in all that a block dominates.
#[derive(Clone, Copy)]
struct Fact {
    claim: Claim,
    at: At,
    /// The place of that block in the dominator tree's preorder.
    order: u32,
}

#[derive(Default)]
pub(crate) struct Facts {
    /// Each value's, in preorder.
    by_value: Groups<VReg, Fact>,
    found: Vec<(VReg, Fact)>,
    /// Each block's one predecessor that it does not dominate.
    entered_from: Table<Block, Block>,
    /// The one case that leads to each block.
    cases: Table<Block, Option<Operand>>,
}

impl Facts {
    pub fn compute(&mut self, f: &MachineFunction, cfg: &Cfg, dominators: &Dominators) {
        self.found.clear();
        self.entered_from.reset(f.blocks.len(), Block::NONE);
        self.cases.reset(f.blocks.len(), None);
        for &block in cfg.rpo() {
            let mut entries =
                cfg.preds(block).iter().filter(|&&it| cfg.is_reachable(it) && !dominators.dominates(block, it));
            if let (Some(&pred), None) = (entries.next(), entries.next()) {
                self.entered_from[block] = pred;
            }
        }
        for (order, &block) in (0..).zip(dominators.preorder()) {
            if self.entered_from[block] != Block::NONE {
                self.add_edge(f, (self.entered_from[block], block), order);
            }
            let terminator = f.terminator(block);
            if f.opcode(terminator) == Opcode::SWITCH {
                self.note_cases(block, f.uses(terminator));
            } else if f.opcode(terminator) == Opcode::BRANCH {
                for &to in cfg.succs(block) {
                    if self.entered_from[to] != block {
                        self.add_edge(f, (block, to), order);
                    }
                }
            }
        }
        self.by_value.fill(f.vregs.len(), self.found.iter().copied());
    }

    fn note_cases(&mut self, block: Block, uses: &[Operand]) {
        let cases = uses[2..].chunks_exact(2).map(|case| (case[0], case[1])).chain([(Operand::None, uses[1])]);
        for (value, to) in cases.filter_map(|(value, to)| Some((value, to.as_block()?))) {
            if self.entered_from[to] == block {
                self.cases[to] = Some(if self.cases[to].is_none() { value } else { Operand::None });
            }
        }
    }

    /// Where the facts of an edge hold.
    pub fn edge(&self, from: Block, to: Block) -> At {
        if self.entered_from[to] == from { to.into() } else { At { block: from, towards: Some(to) } }
    }

    fn add_edge(&mut self, f: &MachineFunction, (from, to): (Block, Block), order: u32) {
        let (at, terminator, found) = (self.edge(from, to), f.terminator(from), &mut self.found);
        let mut add = |value: Operand, claim| found.extend(value.vreg().map(|vreg| (vreg, Fact { claim, at, order })));
        match (f.opcode(terminator), f.uses(terminator), self.cases[to]) {
            (Opcode::BRANCH, &[flag, Operand::Block(yes, _), Operand::Block(no, _)], _) if yes != no => {
                claims_of_flag(f, flag, to == yes, MAX_DEPTH, &mut add);
            }
            (Opcode::SWITCH, &[value, ..], Some(case @ Operand::Const(ty, _))) if ty != Type::I128 => {
                claims_of_comparison(f, value, case, IntCond::Eq, &mut add);
            }
            _ => {}
        }
    }

    /// The claims about `vreg` that hold at a reachable place, nearest first.
    #[inline]
    pub fn about<'a>(&'a self, dominators: &'a Dominators, vreg: VReg, at: At) -> impl Iterator<Item = Claim> + 'a {
        let (facts, order) = (&self.by_value[vreg], dominators.subtree(at.block).start as u32);
        let earlier = facts[..facts.partition_point(|fact| fact.order <= order)].iter().rev().take(MAX_SEARCHED);
        let holds = move |fact: &&Fact| match fact.at.towards {
            None => dominators.dominates(fact.at.block, at.block),
            Some(_) => fact.at == at,
        };
        earlier.filter(holds).map(|fact| fact.claim)
    }
}

fn def(f: &MachineFunction, value: Operand) -> Option<(Opcode, &[Operand])> {
    let inst = f.vregs[value.vreg()?].def;
    Some((f.opcode(inst), f.uses(inst)))
}

/// Says that `value` has these bits, and that so has what it was cut from, or the tag of the `ref` that it was read from.
fn claim_bits(f: &MachineFunction, value: Operand, zeros: u64, ones: u64, add: &mut impl FnMut(Operand, Claim)) {
    add(value, Claim::Bits { zeros, ones });
    let (source, kept) = match def(f, value) {
        Some((Opcode::BITCAST, &[source])) if f.type_of(source) == Type::REF => (source, tag_mask(f)),
        Some((Opcode::TRUNC, &[source])) if f.type_of(value) == Type::I32 => (source, u32::MAX.into()),
        _ => return,
    };
    if (zeros | ones) & kept != 0 {
        claim_bits(f, source, zeros & kept, ones & kept, add);
    }
}

fn claims_of_flag(f: &MachineFunction, flag: Operand, holds: bool, depth: u32, add: &mut impl FnMut(Operand, Claim)) {
    add(flag, Claim::Is(Operand::Const(Type::I1, holds.into())));
    match (def(f, flag).filter(|_| depth > 0), holds) {
        (Some((Opcode::AND, &[a, b])), true) | (Some((Opcode::OR, &[a, b])), false) => {
            [a, b].into_iter().for_each(|part| claims_of_flag(f, part, holds, depth - 1, add));
        }
        (Some((Opcode::XOR, &[a, Operand::Const(_, 1)])), _) => claims_of_flag(f, a, !holds, depth - 1, add),
        (Some((Opcode::TRUNC, &[wide])), _) => claim_bits(f, wide, (!holds).into(), holds.into(), add),
        _ => {
            if let Some((a, b, cond)) = flag.vreg().and_then(|vreg| comparison(f, f.vregs[vreg].def)) {
                claims_of_comparison(f, a, b, if holds { cond } else { cond.inverse() }, add);
            }
        }
    }
}

fn claims_of_comparison(
    f: &MachineFunction,
    a: Operand,
    b: Operand,
    cond: IntCond,
    add: &mut impl FnMut(Operand, Claim),
) {
    use IntCond::*;
    if matches!(a, Operand::Undef(_)) || matches!(b, Operand::Undef(_)) {
        return;
    }
    for (value, other, cond) in [(a, b, cond), (b, a, cond.swapped())] {
        let order = |own: Sign| {
            let (term, gap) =
                (Term { value: other, sign: Sign::of(cond) }, matches!(cond, Slt | Ult | Sgt | Ugt).into());
            if matches!(cond, Slt | Ult | Sle | Ule) {
                Claim::Below(own, term, gap)
            } else {
                Claim::Above(own, term, gap)
            }
        };
        match cond {
            Eq => add(value, Claim::Is(other)),
            Ne => add(value, Claim::IsNot(other)),
            _ => add(value, order(Sign::of(cond))),
        }
        match (def(f, value), cond, other) {
            (Some((Opcode::AND, &[x, Operand::Const(_, mask)])), Eq, Operand::Const(_, bits)) => {
                claim_bits(f, x, (mask & !bits) as u64, (mask & bits) as u64, add);
            }
            (Some((Opcode::AND, &[x, Operand::Const(_, bit)])), Ne, Operand::Const(_, bits))
                if bit.count_ones() == 1 =>
            {
                let known = if bits == 0 { (0, bit) } else { (if bits == bit { bit } else { 0 }, 0) };
                claim_bits(f, x, known.0 as u64, known.1 as u64, add);
            }
            (_, Eq | Ne, _) => {}
            (Some((Opcode::ZEXT, &[narrow])), ..) => add(narrow, order(Sign::Unsigned)),
            (Some((Opcode::SEXT, &[narrow])), ..) if cond.is_signed() => add(narrow, order(Sign::Signed)),
            _ => {}
        }
    }
}
