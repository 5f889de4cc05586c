//! Lowers a `switch` to a search tree over its clusters, balanced by weight.

use std::cmp::Reverse;

use arrayvec::ArrayVec;
use tiedown_mir::{Block, Inst, IntCond, Opcode, Operand, SharedSort, Type};

use super::Legaliser;
use super::clusters::{Cluster, Clusters, Kind, Range};

/// This many clusters are tested one after another.
const LEAF_CLUSTERS: usize = 3;
/// The weight of an edge that has none, unless it leads to a cold block.
const GUESSED_WEIGHT: u64 = 256;

#[derive(Default)]
pub(super) struct Buffers {
    cases: Clusters,
    /// The weight of all clusters before each.
    before: Vec<u64>,
    pending: Vec<Subtree>,
}

/// The clusters `start..end`, to be searched in `block`.
struct Subtree {
    block: Block,
    start: usize,
    end: usize,
    /// What the value is known to lie within, inclusive.
    bounds: (i64, i64),
    default_weight: u64,
}

#[derive(Clone, Copy)]
struct Switch {
    value: Operand,
    default: Block,
    /// The default is never taken.
    exhaustive: bool,
    /// The branches get weights. A lone test of unweighted cases is better left to the heuristics.
    weighted: bool,
}

impl Legaliser<'_> {
    pub(super) fn switch(&mut self, inst: Inst) {
        let mut buffers = std::mem::take(&mut self.buffers.switch);
        self.lower_switch(inst, &mut buffers);
        self.buffers.switch = buffers;
    }

    fn lower_switch(&mut self, inst: Inst, buffers: &mut Buffers) {
        let f = &*self.f;
        let &[value, Operand::Block(default, default_weight), ref cases @ ..] = f.uses(inst) else { return };
        let value = if let Operand::Undef(ty) = value { Operand::Const(ty, 0) } else { value };
        let ty = f.type_of(value);
        let (mask, bounds) = match f.bits(ty) {
            narrow @ ..32 => ((1 << narrow) - 1, (0, (1 << narrow) - 1)),
            32 => (-1, (i32::MIN.into(), i32::MAX.into())),
            _ => (-1, (i64::MIN, i64::MAX)),
        };
        let profiled = f.uses(inst).iter().any(|operand| matches!(operand, Operand::Block(_, 1..)));
        let weigh = |to: Block, weight: u32| match (profiled, f.blocks[to].cold) {
            (false, false) => GUESSED_WEIGHT,
            _ => u64::from(weight).max(1),
        };
        let mut default_weight = weigh(default, default_weight);
        buffers.cases.ranges.clear();
        for case in cases.chunks_exact(2) {
            match *case {
                [_, Operand::Block(to, weight)] if to == default => default_weight += weigh(to, weight),
                [Operand::Const(_, bits) | Operand::Imm(bits), Operand::Block(to, weight)] => {
                    let at = bits & mask;
                    buffers.cases.ranges.push(Range { low: at, high: at, to, weight: weigh(to, weight) });
                }
                _ => {}
            }
        }
        let exhaustive = f.opcode(f.insts(default)[f.phis(default).len()]) == Opcode::UNREACHABLE;
        buffers.cases.group(self.has(Opcode::BR_TABLE, f.word), f.bits(f.word));
        let weighted = profiled || buffers.cases.ranges.len() > 1;
        let mut switch = Switch { value, default, exhaustive, weighted };

        if ty == Type::I128 {
            let (low, high) = self.split(value);
            let sign = self.with(Opcode::ASHR, low, 63);
            let beyond_cases = self.compare(IntCond::Ne, high, sign);
            self.leave_if(Switch { weighted: false, ..switch }, beyond_cases, default, 0, 0);
            switch.value = low;
        } else if ty.is_pointer() {
            switch.value = self.cast(self.f.word, value);
        } else if mask != -1 {
            switch.value = self.resize(Opcode::ZEXT, Type::I32, value);
        }

        // A case that takes most of the weight goes first, and stays in the search, where it is never found.
        let Clusters { ranges, clusters, .. } = &mut buffers.cases;
        let total = default_weight + clusters.iter().map(|cluster| cluster.weight).sum::<u64>();
        if let Some(index) = ranges.iter().position(|range| profiled && 3 * range.weight > 2 * total)
            && !matches!(clusters[..], [Cluster { kind: Kind::Range, .. }])
        {
            let hot = ranges[index];
            let inside = self.within(switch.value, hot.low, hot.high, bounds);
            self.leave_if(switch, inside, hot.to, hot.weight, total - hot.weight);
            ranges[index].weight = 1;
            clusters.retain(|cluster| cluster.kind != Kind::Range || cluster.start != index);
            if let Some(holder) = clusters.iter_mut().find(|cluster| (cluster.start..cluster.end).contains(&index)) {
                holder.weight -= hot.weight - 1;
            }
        }
        self.search(switch, buffers, bounds, if exhaustive { 0 } else { default_weight });
    }

    fn search(&mut self, switch: Switch, buffers: &mut Buffers, bounds: (i64, i64), default_weight: u64) {
        let Buffers { cases: Clusters { ranges, clusters, .. }, before, pending } = buffers;
        before.clear();
        before.push(0);
        for cluster in &*clusters {
            before.push(before[before.len() - 1] + cluster.weight);
        }
        pending.push(Subtree { block: self.block, start: 0, end: clusters.len(), bounds, default_weight });
        while let Some(Subtree { block, start, end, bounds, default_weight }) = pending.pop() {
            if block != self.block {
                self.start(block);
            }
            if end - start <= LEAF_CLUSTERS {
                self.test_in_turn(switch, ranges, &mut clusters[start..end], bounds, default_weight);
                continue;
            }
            let middle = before[start].midpoint(before[end]);
            let pivot = start + 1 + before[start + 1..end - 1].partition_point(|&weight| weight < middle);
            let first_right = ranges[clusters[pivot].start].low;
            let default_weight = default_weight / 2;
            let left = Subtree {
                block: self.new_block(),
                start,
                end: pivot,
                bounds: (bounds.0, first_right - 1),
                default_weight,
            };
            let right =
                Subtree { block: self.new_block(), start: pivot, end, bounds: (first_right, bounds.1), default_weight };
            let below = self.compare_with(IntCond::Slt, switch.value, first_right.into());
            let edge = |side: &Subtree| (side.block, before[side.end] - before[side.start] + default_weight);
            self.branch(switch, below, edge(&left), edge(&right));
            pending.extend([right, left]);
        }
    }

    fn test_in_turn(
        &mut self,
        switch: Switch,
        ranges: &[Range],
        clusters: &mut [Cluster],
        mut bounds: (i64, i64),
        default_weight: u64,
    ) {
        clusters.order_by_key(|cluster| Reverse(cluster.weight));
        let mut remaining = default_weight + clusters.iter().map(|cluster| cluster.weight).sum::<u64>();
        if clusters.is_empty() {
            self.effect(Opcode::JUMP, &[Operand::block(switch.default)]);
        }
        for (index, cluster) in clusters.iter().enumerate() {
            let members = &ranges[cluster.start..cluster.end];
            let (low, high) = (members[0].low, members[members.len() - 1].high);
            let last = index + 1 == clusters.len();
            let certain = last && (switch.exhaustive || (low, high) == bounds);
            remaining -= cluster.weight;
            let next = if last { switch.default } else { self.new_block() };
            let miss = (!certain).then_some((next, remaining));
            match (cluster.kind, miss) {
                (Kind::Range, None) => drop(self.effect(Opcode::JUMP, &[Operand::block(members[0].to)])),
                (Kind::Range, Some(miss)) => {
                    let inside = self.within(switch.value, low, high, bounds);
                    self.branch(switch, inside, (members[0].to, cluster.weight), miss);
                }
                _ => self.dispatch(switch, cluster, members, miss),
            }
            if !last {
                self.start(next);
                if low == bounds.0 {
                    bounds.0 = high + 1;
                } else if high == bounds.1 {
                    bounds.1 = low - 1;
                }
            }
        }
    }

    /// Ends the block with a jump table or bit tests. A value outside the cluster goes to `miss`, if there can be one.
    fn dispatch(&mut self, switch: Switch, cluster: &Cluster, members: &[Range], miss: Option<(Block, u64)>) {
        let (mut base, high) = (members[0].low, members[members.len() - 1].high);
        let word = self.f.word;
        // Starting from zero saves the subtraction, if no other cluster has the values between.
        let alone = cluster.start == 0 && base > 0;
        let fits = if cluster.kind == Kind::Bits { high < self.f.bits(word).into() } else { base <= 4 };
        if alone && fits {
            base = 0;
        }
        let offset = self.with(Opcode::ADD, switch.value, -i128::from(base));
        if let Some((miss, weight)) = miss {
            let outside = self.compare_with(IntCond::Ugt, offset, (high - base).into());
            // Some of the default's weight belongs to the holes.
            self.leave_if(switch, outside, miss, weight.div_ceil(2), cluster.weight);
        }
        let index = self.resize(Opcode::ZEXT, word, offset);
        let positions = |range: &Range| (range.low - base) as usize..=(range.high - base) as usize;
        if cluster.kind == Kind::Table {
            let hole = if switch.exhaustive { members[0].to } else { switch.default };
            let mut table = vec![hole; (high - base) as usize + 1];
            members.iter().for_each(|range| table[positions(range)].fill(range.to));
            let table = self.f.tables.push(table);
            self.effect(Opcode::BR_TABLE, &[index, Operand::Table(table)]);
            return;
        }

        let mut tests = ArrayVec::<(Block, u64, u64), 3>::new();
        for range in members {
            let mask = positions(range).fold(0, |mask, bit| mask | 1 << bit);
            match tests.iter_mut().find(|test| test.0 == range.to) {
                Some(test) => (test.1, test.2) = (test.1 | mask, test.2 + range.weight),
                None => tests.push((range.to, mask, range.weight)),
            }
        }
        tests.order_by_key(|test| Reverse(test.2));
        let covered = tests.iter().map(|test| test.1.count_ones()).sum::<u32>() == (high - base) as u32 + 1;
        let holes = (switch.default, 0, miss.map_or(1, |miss| miss.1 / 2));
        let otherwise = if switch.exhaustive || covered { tests.pop().unwrap_or(holes) } else { holes };
        if tests.is_empty() {
            self.effect(Opcode::JUMP, &[Operand::block(otherwise.0)]);
        }
        let mut remaining = otherwise.2 + tests.iter().map(|test| test.2).sum::<u64>();
        for (position, &(to, mask, weight)) in tests.iter().enumerate() {
            let shifted = self.unchecked(Opcode::LSHR, word, &[self.f.constant(word, mask as i64), index]);
            let bit = self.with(Opcode::AND, shifted, 1);
            let set = self.compare_with(IntCond::Ne, bit, 0);
            remaining -= weight;
            if position + 1 == tests.len() {
                self.branch(switch, set, (to, weight), (otherwise.0, remaining));
            } else {
                self.leave_if(switch, set, to, weight, remaining);
            }
        }
    }

    /// Whether `value`, known to be within `bounds`, is from `low` to `high`.
    fn within(&mut self, value: Operand, low: i64, high: i64, bounds: (i64, i64)) -> Operand {
        if low == high {
            self.compare_with(IntCond::Eq, value, low.into())
        } else if low == bounds.0 {
            self.compare_with(IntCond::Sle, value, high.into())
        } else if high == bounds.1 {
            self.compare_with(IntCond::Sge, value, low.into())
        } else {
            let offset = self.with(Opcode::ADD, value, -i128::from(low));
            self.compare_with(IntCond::Ule, offset, i128::from(high) - i128::from(low))
        }
    }

    fn branch(&mut self, switch: Switch, condition: Operand, taken: (Block, u64), other: (Block, u64)) {
        let excess = (taken.1 | other.1 | 1).ilog2().saturating_sub(30);
        let edge = |(to, weight): (Block, u64)| {
            Operand::Block(to, if switch.weighted { ((weight >> excess) as u32).max(1) } else { 0 })
        };
        self.effect(Opcode::BRANCH, &[condition, edge(taken), edge(other)]);
    }

    /// Branches to `to` if `condition` holds, and goes on in a new block.
    fn leave_if(&mut self, switch: Switch, condition: Operand, to: Block, weight: u64, staying: u64) {
        let rest = self.new_block();
        self.branch(switch, condition, (to, weight), (rest, staying));
        self.start(rest);
    }
}
