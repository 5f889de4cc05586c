//! The outcome of spilling at `-O2`.

use cranelift_entity::packed_option::PackedOption;
use tiedown_mir::entities::Table;
use tiedown_mir::{Bank, PReg};

use crate::ids::{Arena, Pool, Span, ids};
use crate::input::{Block, Edge, Node, Operand, Value};
use crate::place::Place;

ids! {
    /// One stay of a value in a register, within one superblock. Intervals are numbered in the order of their starts.
    Interval;
    /// The slot of a web, or of a value that is in none.
    Home;
}

/// A moment in the program. Each node has four.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Point(u32);

impl Point {
    /// When evicted values are stored. A block starts at that of its first node.
    #[inline]
    pub fn store(node: Node) -> Point {
        Point(4 * node.as_u32())
    }

    #[inline]
    pub fn reload(node: Node) -> Point {
        Point(4 * node.as_u32() + 1)
    }

    #[inline]
    pub fn read(node: Node) -> Point {
        Point(4 * node.as_u32() + 2)
    }

    /// When defs and clobbers are written, and late uses read. A block ends at that of its last node.
    #[inline]
    pub fn write(node: Node) -> Point {
        Point(4 * node.as_u32() + 3)
    }

    #[inline]
    pub fn node(self) -> Node {
        Node::from_u32(self.0 / 4)
    }

    #[inline]
    pub fn next(self) -> Point {
        Point(self.0 + 1)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct IntervalData {
    pub value: Value,
    /// Its first and last points. One that nothing needs ends before it starts.
    pub start: Point,
    pub end: Point,
    /// The interval whose register it had best take over: the input that its def is tied to or copies, if that dies.
    pub follows: PackedOption<Interval>,
    pub bank: Bank,
    /// The register that an operand of it is fixed in.
    pub hint: Option<PReg>,
    /// The value is in its home throughout, whether or not it is stored at its def.
    pub is_clean: bool,
    /// An edge out of its superblock needs it.
    pub is_live_out: bool,
}

impl IntervalData {
    #[inline]
    pub fn is_needed(&self) -> bool {
        self.end >= self.start
    }
}

/// When a store is needed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occasion {
    /// The value leaves its register. Not needed if its web is stored at every def.
    Eviction,
    /// A phi in a register takes a value of another web. Needed only if its web is stored at every def.
    Def,
    /// A phi in memory takes a value of another web.
    Always,
}

/// A store on an edge, of `from` into the home of `to`.
#[derive(Clone, Copy, Debug)]
pub struct EdgeStore {
    pub to: Value,
    pub from: Value,
    /// Where `from` is, unless that is in its own home.
    pub source: PackedOption<Interval>,
    pub occasion: Occasion,
}

/// What an edge must do, all at once.
#[derive(Clone, Copy, Default)]
pub struct Coupling {
    /// For each interval that enters the destination, the one that feeds it. With none, the value is reloaded.
    pub sources: Span<PackedOption<Interval>>,
    pub stores: Span<EdgeStore>,
}

/// A *superblock* is a run of consecutive blocks of one zone that is entered only at its head.
#[derive(Clone, Copy)]
pub struct BlockIntervals {
    pub head: Block,
    /// Those that start in the block.
    pub all: Span<Interval>,
    /// Those that start with the block, which come first. Only a head has any.
    pub entering: Span<Interval>,
}

#[derive(Clone, Copy)]
pub struct HomeData {
    pub slot: Place,
    /// Of its widest value.
    pub bytes: u8,
    pub is_stored_at_defs: bool,
}

#[derive(Default)]
pub struct Plan {
    pub intervals: Arena<Interval, IntervalData>,
    pub blocks: Arena<Block, BlockIntervals>,
    /// The interval of each operand. A use with none is read from its home. So is one whose interval is over.
    pub bindings: Table<Operand, PackedOption<Interval>>,
    /// The evictions that need a store, each with the node that it comes before, in order.
    pub stores: Vec<(Node, Interval)>,
    /// The intervals that are shown to the runtime while their homes may be out of date, each with the node.
    pub(super) shown: Vec<(Node, Interval)>,
    pub couplings: Table<Edge, Coupling>,
    pub sources: Pool<PackedOption<Interval>>,
    pub edge_stores: Pool<EdgeStore>,
    pub homes: Arena<Home, HomeData>,
    /// Empty if there are no homes.
    pub(super) home_of: Table<Value, PackedOption<Home>>,
}

impl Plan {
    #[inline]
    pub fn home(&self, value: Value) -> Option<&HomeData> {
        self.home_of.get(value)?.map(|home| &self.homes[home])
    }

    /// Whether a store into the home of `value` is made on this occasion.
    #[inline]
    pub fn stores_on(&self, occasion: Occasion, value: Value) -> bool {
        let suits = |home: &HomeData| home.is_stored_at_defs == (occasion == Occasion::Def);
        self.home(value).is_some_and(|home| occasion == Occasion::Always || suits(home))
    }

    /// The stores that `edge` makes.
    #[inline]
    pub fn stores_along(&self, edge: Edge) -> impl Iterator<Item = &EdgeStore> {
        self.edge_stores[self.couplings[edge].stores].iter().filter(|store| self.stores_on(store.occasion, store.to))
    }

    /// The needed intervals that enter the end of `edge`, which is `to`, each with its source.
    #[inline]
    pub fn fed_by(&self, edge: Edge, to: Block) -> FedBy<'_> {
        let (entering, sources) = (self.blocks[to].entering, &self.sources[self.couplings[edge].sources]);
        FedBy { first: entering.first(), intervals: &self.intervals[entering][..sources.len()], sources, next: 0 }
    }
}

/// See [`Plan::fed_by`]. As a chain of adapters it was not optimised.
pub struct FedBy<'a> {
    first: Interval,
    intervals: &'a [IntervalData],
    sources: &'a [PackedOption<Interval>],
    next: usize,
}

impl Iterator for FedBy<'_> {
    type Item = (Interval, PackedOption<Interval>);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let index = self.next;
            self.next += 1;
            if self.intervals.get(index)?.is_needed() {
                return Some((Interval::from_u32(self.first.as_u32() + index as u32), self.sources[index]));
            }
        }
    }
}
