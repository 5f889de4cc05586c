//! Finds the merges of a flow graph where different values really meet.
//!
//! Values start at sources and flow through merges. A merge needs a value of its own unless everything that reaches
//! it passes through one other node, that is, unless a node dominates it. A node's *leader* is its highest dominator.

use cranelift_entity::entity_impl;

use super::semi_nca::SemiNca;
use crate::collections::Groups;
use crate::entities::{EntityRef, Table};

/// A source, which has no input, or a merge. Some source reaches each merge.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Node(u32);
entity_impl!(Node, "node");

impl Node {
    /// Stands above the sources, and is no node of the graph.
    pub const ROOT: Node = Node(0);
}

const UNSEEN: u32 = u32::MAX;

/// The solver, which keeps its buffers between graphs.
#[derive(Debug, Default)]
pub struct Merges {
    inputs: Groups<Node, Node>,
    outputs: Groups<Node, Node>,
    /// The nodes in the order that a search from the root finds them, each with its parent's place here.
    preorder: Vec<(Node, u32)>,
    places: Table<Node, u32>,
    stack: Vec<(Node, u32)>,
    dominators: SemiNca,
    leaders: Table<Node, Node>,
}

impl Merges {
    /// Solves the graph of `nodes` nodes, the root included, with these (merge, input) edges.
    pub fn solve(&mut self, nodes: usize, edges: impl Iterator<Item = (Node, Node)> + Clone) {
        let Merges { inputs, outputs, preorder, places, stack, dominators, leaders } = self;
        inputs.fill(nodes, edges.clone());
        outputs.fill(nodes, edges.map(|(merge, input)| (input, merge)));
        places.reset(nodes, UNSEEN);
        preorder.clear();
        preorder.push((Node::ROOT, 0));
        stack.extend((1..nodes).map(Node::new).filter(|&node| inputs[node].is_empty()).map(|source| (source, 0)));
        while let Some((node, parent)) = stack.pop() {
            if places[node] == UNSEEN {
                places[node] = preorder.len() as u32;
                preorder.push((node, parent));
                stack.extend(outputs[node].iter().map(|&merge| (merge, places[node])));
            }
        }
        let preds = |place: usize| inputs[preorder[place].0].iter().map(|&input| places[input]);
        leaders.fill_with(nodes, |node| node);
        for (&(node, _), idom) in preorder.iter().zip(dominators.solve(preorder.iter().map(|found| found.1), preds)) {
            if idom != 0 {
                leaders[node] = leaders[preorder[idom].0];
            }
        }
    }

    /// The source or real merge whose value `node` has.
    #[inline]
    pub fn leader(&self, node: Node) -> Node {
        self.leaders[node]
    }
}
