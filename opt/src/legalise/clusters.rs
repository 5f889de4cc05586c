//! Groups a switch's cases into ranges, jump tables and bit tests, in O(n log n).

use arrayvec::ArrayVec;
use tiedown_mir::{Block, SharedSort};

/// A jump table has at most this many entries for each case in it.
const SPARSENESS: i128 = 10;
/// Fewer ranges than this are quicker to compare than to jump through a table.
const MIN_TABLE_RANGES: usize = 4;
/// By the number of destinations less one, the comparisons that bit tests must replace to pay.
const MIN_BIT_TEST_COMPARES: [usize; 3] = [3, 5, 6];

/// Consecutive case values with one destination.
#[derive(Clone, Copy)]
pub(super) struct Range {
    pub low: i64,
    pub high: i64,
    pub to: Block,
    pub weight: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Range,
    Table,
    Bits,
}

/// The ranges `start..end`, which one test dispatches.
#[derive(Clone, Copy)]
pub(super) struct Cluster {
    pub kind: Kind,
    pub start: usize,
    pub end: usize,
    pub weight: u64,
}

#[derive(Default)]
pub(super) struct Clusters {
    /// The cases on entry to [`group`](Self::group), and sorted ranges after it.
    pub ranges: Vec<Range>,
    pub clusters: Vec<Cluster>,
    /// For each range, the greatest slack of it and all later ones.
    slack: Vec<i128>,
}

impl Clusters {
    pub fn group(&mut self, tables: bool, word_bits: u32) {
        let ranges = &mut self.ranges;
        ranges.order_by_key(|range| range.low);
        ranges.dedup_by(|next, range| {
            let joins = next.to == range.to && next.low - 1 == range.high;
            if joins {
                (range.high, range.weight) = (next.high, range.weight + next.weight);
            }
            joins
        });

        // With `credit` counting SPARSENESS for each case so far, ranges i to j are dense enough exactly when
        // credit after j - high of j > credit before i - low of i. The left side is the slack of j. Its suffix maxima
        // descend, so a binary search finds the last j for each i.
        let credit_of = |range: &Range| SPARSENESS * (i128::from(range.high) - i128::from(range.low) + 1);
        let mut credit = 0;
        self.slack.clear();
        self.slack.extend(ranges.iter().map(|range| {
            credit += credit_of(range);
            credit - i128::from(range.high)
        }));
        for index in (1..ranges.len()).rev() {
            self.slack[index - 1] = self.slack[index - 1].max(self.slack[index]);
        }

        self.clusters.clear();
        let (mut start, mut credit) = (0, 0);
        while start < ranges.len() {
            let dense = self.slack[start..].partition_point(|&slack| slack > credit - i128::from(ranges[start].low));
            let dense = if tables && dense >= MIN_TABLE_RANGES { dense } else { 0 };
            let (kind, count) = match bit_test_run(&ranges[start..], word_bits) {
                0 if dense == 0 => (Kind::Range, 1),
                run if run >= dense => (Kind::Bits, run),
                _ => (Kind::Table, dense),
            };
            let members = &ranges[start..start + count];
            let weight = members.iter().map(|range| range.weight).sum();
            self.clusters.push(Cluster { kind, start, end: start + count, weight });
            credit += members.iter().map(credit_of).sum::<i128>();
            start += count;
        }
    }
}

/// How many of the first ranges are worth testing with bit masks.
fn bit_test_run(ranges: &[Range], word_bits: u32) -> usize {
    let mut destinations = ArrayVec::<Block, 3>::new();
    let (mut compares, mut best) = (0, 0);
    for (index, range) in ranges.iter().enumerate() {
        if range.high.abs_diff(ranges[0].low) >= word_bits.into()
            || (!destinations.contains(&range.to) && destinations.try_push(range.to).is_err())
        {
            break;
        }
        compares += if range.low == range.high { 1 } else { 2 };
        if compares >= MIN_BIT_TEST_COMPARES[destinations.len() - 1] {
            best = index + 1;
        }
    }
    best
}
