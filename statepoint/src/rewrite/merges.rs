//! Finds the merges of a flow graph where different values really meet.
//!
//! Values start at sources and flow through merges. A merge needs a value of its own unless everything that reaches
//! it passes through one other node, that is, unless a node dominates it. So this is Cooper, Harvey and Kennedy's
//! dominator algorithm, and a node's *leader* is its highest dominator.

use cranelift_entity::entity_impl;
use tiedown_mir::collections::Groups;
use tiedown_mir::entities::{EntityRef, Table};

/// A source or a merge. Each merge has an input with a lower number, as it does in reverse postorder.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Node(u32);
entity_impl!(Node);

impl Node {
    /// Stands above the sources, and is no node of the graph.
    pub(super) const ROOT: Node = Node(0);
    const UNSEEN: Node = Node(u32::MAX);
}

#[derive(Default)]
pub(super) struct Merges {
    inputs: Groups<Node, Node>,
    /// Immediate dominators while solving, then leaders.
    above: Table<Node, Node>,
}

impl Merges {
    /// Solves the graph of `nodes` nodes, the root included, with these (merge, input) edges.
    pub(super) fn solve(&mut self, nodes: usize, edges: impl Iterator<Item = (Node, Node)> + Clone) {
        self.inputs.fill(nodes, edges);
        self.above.reset(nodes, Node::UNSEEN);
        let mut changed = true;
        while std::mem::take(&mut changed) {
            for node in (1..nodes).map(Node::new) {
                let seen = self.inputs[node].iter().copied().filter(|&input| self.above[input] != Node::UNSEEN);
                let dominator = seen.reduce(|a, b| self.common_dominator(a, b)).unwrap_or(Node::ROOT);
                changed |= std::mem::replace(&mut self.above[node], dominator) != dominator;
            }
        }
        for node in (1..nodes).map(Node::new) {
            let above = self.above[node];
            self.above[node] = if above == Node::ROOT { node } else { self.above[above] };
        }
    }

    fn common_dominator(&self, mut a: Node, mut b: Node) -> Node {
        while a != b && a.min(b) != Node::ROOT {
            (a, b) = (a.min(b), self.above[a.max(b)]);
        }
        a.min(b)
    }

    /// The source or real merge whose value `node` has.
    #[inline]
    pub(super) fn leader(&self, node: Node) -> Node {
        self.above[node]
    }
}
