//! Joins the intervals that leave their block or cross a call into live ranges, each of which is to get one register.
//!
//! Intervals of one web never overlap, so an edge joins them with no test. Ties, and phis that take a value of another
//! web, are coalesced afterwards if their ranges turn out to be disjoint. The one rule that keeps ranges apart is that of
//! [`Zone`]s; the copies that it leaves are made on edges.

use cranelift_entity::packed_option::PackedOption;
use tiedown_mir::entities::Table;
use tiedown_mir::{Bank, PReg};

use crate::ids::{Arena, find, ids};
use crate::input::{Block, Demanding, Node, Program};
use crate::liveness::{Liveness, Zone};
use crate::spill::{Interval, IntervalData, Plan, Point};

/// Two ranges are not coalesced if that would take more steps than this, which keeps coalescing linear.
const MOST_STEPS: usize = 256;

ids! {
    /// A live range.
    Range;
    /// A stretch of a range with no hole. Segments are numbered in the order of their starts.
    Segment;
}

#[derive(Clone, Copy)]
pub struct RangeData {
    pub bank: Bank,
    /// A register that would save a move, and how often that would run.
    pub hint: Option<(PReg, f32)>,
    /// The highest zone that it is live in, and in which it crosses a call.
    zone: Zone,
    pub call_zone: Option<Zone>,
    /// It crosses a call, a statepoint or a join. Any other lies in a tree of blocks, where the register that it starts
    /// in serves every branch.
    pub is_global: bool,
    /// Its last segment while they are being made, and its first while it is being coalesced.
    segment: PackedOption<Segment>,
}

impl RangeData {
    /// Its hint, unless a call rules that out.
    #[inline]
    pub fn wish(&self) -> Option<(PReg, f32)> {
        self.hint.filter(|_| self.call_zone.is_none())
    }

    /// Takes on what `other` asks.
    #[inline]
    fn absorb(&mut self, other: &RangeData) {
        let weight = |hint: Option<(PReg, f32)>| hint.map_or(0.0, |(_, weight)| weight);
        self.hint = if weight(other.hint) > weight(self.hint) { other.hint } else { self.hint };
        (self.zone, self.call_zone) = (self.zone.max(other.zone), self.call_zone.max(other.call_zone));
        self.is_global |= other.is_global;
    }

    /// Whether one range for both would be in a callee-saved register only for the sake of a lower zone.
    fn is_spoilt_by(&self, other: &RangeData) -> bool {
        self.call_zone.max(other.call_zone).is_some_and(|calls| calls < self.zone.max(other.zone))
    }
}

#[derive(Clone, Copy)]
pub struct SegmentData {
    pub range: Range,
    pub start: Point,
    pub end: Point,
    /// The next of its range.
    next: PackedOption<Segment>,
}

/// Two ranges that a move connects.
#[derive(Clone, Copy)]
struct Affinity {
    ranges: [Range; 2],
    frequency: f32,
}

#[derive(Default)]
pub struct Ranges {
    pub ranges: Arena<Range, RangeData>,
    pub segments: Arena<Segment, SegmentData>,
    /// An interval with none is *local*.
    pub segment_of: Table<Interval, PackedOption<Segment>>,
    /// Each reference that is in a register during a statepoint, in order. These are the tied defs.
    pub roots: Vec<(Demanding, Interval)>,
    /// The first statepoint of each that is such a reference. Empty if there are none.
    first_statepoints: Table<Interval, PackedOption<Node>>,
    /// The segments that start in the block at hand, each with whether it crosses a call.
    starts: Vec<(Point, Interval, bool)>,
    /// A union-find forest.
    parents: Arena<Range, Range>,
    /// Those within a web that cross from one zone into another, and those between webs.
    borders: Vec<Affinity>,
    affinities: Vec<Affinity>,
}

impl Ranges {
    pub fn build(&mut self, program: &Program, liveness: &Liveness, plan: &Plan) {
        self.ranges.clear();
        self.segments.clear();
        self.parents.clear();
        self.segment_of.reset(plan.intervals.len(), None.into());
        self.find_roots(program, plan);
        for block in program.blocks.keys() {
            self.add_block(program, liveness, plan, block);
        }
        self.join_along_edges(program, liveness, plan);
        let by_frequency = |a: &Affinity, b: &Affinity| b.frequency.total_cmp(&a.frequency);
        self.borders.sort_by(by_frequency);
        for index in 0..self.borders.len() {
            let [a, b] = self.leaders(self.borders[index].ranges);
            if !self.ranges[a].is_spoilt_by(&self.ranges[b]) {
                self.unite(a, b);
            }
        }
        self.borders.clear();
        if !self.affinities.is_empty() {
            self.list_segments();
            self.affinities.sort_by(by_frequency);
            (0..self.affinities.len()).for_each(|index| self.coalesce(self.affinities[index].ranges));
            self.affinities.clear();
        }
        self.segments.values_mut().for_each(|segment| segment.range = find(&mut self.parents, segment.range));
    }

    #[inline]
    pub fn range_of(&self, interval: Interval) -> Option<Range> {
        self.segment_of[interval].map(|segment| self.segments[segment].range)
    }

    fn find_roots(&mut self, program: &Program, plan: &Plan) {
        self.roots.clear();
        self.first_statepoints.reset(0, None.into());
        for (statepoint, demands) in program.demands.iter().filter(|(_, demands)| !demands.bases.is_empty()) {
            self.first_statepoints.grow(plan.intervals.len(), None.into());
            for interval in program.roots(demands).within(&plan.bindings).iter().filter_map(|binding| binding.expand())
            {
                if plan.intervals[interval].end >= Point::write(demands.node) {
                    self.roots.push((statepoint, interval));
                    let first = &mut self.first_statepoints[interval];
                    *first = first.expand().unwrap_or(demands.node).into();
                }
            }
        }
    }

    fn add_block(&mut self, program: &Program, liveness: &Liveness, plan: &Plan, block: Block) {
        let (intervals, zone, frequency) =
            (plan.blocks[block], liveness.zones.of[block], program.blocks[block].frequency);
        let sole_edge = match program.preds[block] {
            [edge] if program.blocks[block].phis.is_empty() && liveness.zones.of[program.edges[edge].from] == zone => {
                Some(edge)
            }
            _ => None,
        };
        let sources = sole_edge.map_or(&[][..], |edge| &plan.sources[plan.couplings[edge].sources]);
        self.find_starts(program, liveness, plan, block);
        for at in 0..self.starts.len() {
            let (start, interval, crosses_call) = self.starts[at];
            let data @ IntervalData { end, bank, .. } = plan.intervals[interval];
            let (hint, call_zone) = (data.hint.map(|reg| (reg, frequency)), crosses_call.then_some(zone));
            let is_root = self.first_statepoints.get(interval).is_some_and(|first| first.is_some());
            let is_global = crosses_call | is_root | (sole_edge.is_none() && intervals.entering.contains(interval));
            let own = RangeData { bank, hint, zone, call_zone, is_global, segment: None.into() };
            let source = intervals.entering.position(interval).and_then(|index| sources.get(index));
            let range = match source.and_then(|source| self.range_of(source.expand()?)) {
                Some(range) => {
                    self.ranges[range].absorb(&own);
                    range
                }
                None => self.parents.push(self.ranges.push(own)),
            };
            let segment = match self.ranges[range].segment.expand() {
                Some(last) if self.segments[last].end.next() == start => {
                    self.segments[last].end = end;
                    last
                }
                _ => self.segments.push(SegmentData { range, start, end, next: None.into() }),
            };
            (self.ranges[range].segment, self.segment_of[interval]) = (segment.into(), segment.into());
            if data.follows.is_some() {
                let mut followed =
                    std::iter::successors(data.follows.expand(), |&it| plan.intervals[it].follows.expand());
                let input = followed.find_map(|input| self.range_of(input));
                self.affinities.extend(input.map(|input| Affinity { ranges: [input, range], frequency }));
            }
        }
    }

    /// Lists the intervals that start in `block` and are not local, each with the start of its segment, in order.
    ///
    /// In a function with roots, a new value's segment starts only where it first needs a lasting register. Until then
    /// it is as good as local, so the result of one call may take the register of a reference that dies before the next.
    #[inline]
    fn find_starts(&mut self, program: &Program, liveness: &Liveness, plan: &Plan, block: Block) {
        let (intervals, last) = (plan.blocks[block], program.blocks[block].nodes.last());
        self.starts.clear();
        for (interval, data) in plan.intervals.each(intervals.all).filter(|(_, data)| data.is_needed()) {
            let call = Some(liveness.next_calls[data.start.next().node()]).filter(|&it| Point::write(it) <= data.end);
            let statepoint = self.first_statepoints.get(interval).and_then(|first| first.expand());
            if intervals.entering.contains(interval) {
                self.starts.push((data.start, interval, call.is_some()));
            } else if call.is_some() && !self.roots.is_empty() {
                let first = [call, statepoint].into_iter().flatten().fold(last, Node::min);
                self.starts.push((data.start.max(Point::store(first)), interval, true));
            } else if data.is_live_out || call.is_some() || statepoint.is_some() {
                self.starts.push((data.start, interval, call.is_some()));
            }
        }
        if !self.roots.is_empty() {
            self.starts.sort_unstable();
        }
    }

    fn join_along_edges(&mut self, program: &Program, liveness: &Liveness, plan: &Plan) {
        for (edge, data) in program.edges.iter() {
            let is_border = liveness.zones.of[data.from] != liveness.zones.of[data.to];
            if program.preds[data.to].len() == 1 && data.args.is_empty() && !is_border {
                continue;
            }
            for (interval, source) in plan.fed_by(edge, data.to) {
                let Some(source) = source.expand() else { continue };
                let (Some(a), Some(b)) = (self.range_of(source), self.range_of(interval)) else { continue };
                let affinity = Affinity { ranges: [a, b], frequency: data.frequency };
                if !liveness.webs.are_together(plan.intervals[source].value, plan.intervals[interval].value) {
                    self.affinities.push(affinity);
                } else if is_border {
                    self.borders.push(affinity);
                } else {
                    let [a, b] = self.leaders([a, b]);
                    self.unite(a, b);
                }
            }
        }
    }

    #[inline]
    fn leaders(&mut self, [a, b]: [Range; 2]) -> [Range; 2] {
        [find(&mut self.parents, a), find(&mut self.parents, b)]
    }

    #[inline]
    fn unite(&mut self, a: Range, b: Range) {
        if a != b {
            let other = self.ranges[b];
            self.ranges[a].absorb(&other);
            self.parents[b] = a;
        }
    }

    fn list_segments(&mut self) {
        self.ranges.values_mut().for_each(|range| range.segment = None.into());
        for (segment, data) in self.segments.iter_mut().rev() {
            let range = &mut self.ranges[find(&mut self.parents, data.range)];
            data.next = std::mem::replace(&mut range.segment, segment.into());
        }
    }

    fn coalesce(&mut self, ranges: [Range; 2]) {
        let [a, b] = self.leaders(ranges);
        let (first, second) = (self.ranges[a], self.ranges[b]);
        let disagree = first.wish().zip(second.wish()).is_some_and(|(a, b)| a.0 != b.0);
        if a == b || disagree || first.is_spoilt_by(&second) || !self.are_disjoint(first.segment, second.segment) {
            return;
        }
        // Merges the lists, whose ids are in order.
        let (mut x, mut y, mut last) = (first.segment.expand(), second.segment.expand(), None);
        while let (Some(from_x), Some(from_y)) = (x, y) {
            let (earlier, later) = (from_x.min(from_y), from_x.max(from_y));
            *last.map_or(&mut self.ranges[a].segment, |last: Segment| &mut self.segments[last].next) = earlier.into();
            (x, y, last) = (self.segments[earlier].next.expand(), Some(later), Some(earlier));
        }
        last.into_iter().for_each(|last| self.segments[last].next = y.into());
        self.unite(a, b);
    }

    fn are_disjoint(&self, mut x: PackedOption<Segment>, mut y: PackedOption<Segment>) -> bool {
        for _ in 0..MOST_STEPS {
            let (Some(a), Some(b)) = (x.map(|x| self.segments[x]), y.map(|y| self.segments[y])) else { return true };
            if a.end < b.start {
                x = a.next;
            } else if b.end < a.start {
                y = b.next;
            } else {
                break;
            }
        }
        false
    }
}
