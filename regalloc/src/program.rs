//! The function as spilling reads it: flat arrays of regions, nodes and operands over densely numbered SSA values.

use std::ops::Range;

use regalloc2::Block;
use tiedown_mir::collections::Groups;
use tiedown_mir::{self as mir, PReg, RegSet};

/// Stands for no region, node, value or name.
pub const NONE: u32 = u32::MAX;

/// When an operand is written or read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timing {
    Def,
    /// Written before the uses are read.
    EarlyDef,
    Use,
    /// Read after the defs are written.
    LateUse,
    /// The same, because a later step of the node reads it.
    LaterStep,
}

/// One instruction of a node.
#[derive(Clone, Copy, Debug)]
pub struct Step {
    pub inst: mir::Inst,
    /// Its def and first use have no operands: they are both in the register of the node's def.
    pub is_chained: bool,
}

impl From<mir::Inst> for Step {
    #[inline]
    fn from(inst: mir::Inst) -> Step {
        Step { inst, is_chained: false }
    }
}

/// Where an operand must be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// In a register or a slot.
    Any,
    Reg,
    Fixed(PReg),
    /// In the register of this operand of its node.
    Reuse(u8),
}

/// An operand of a node.
#[derive(Clone, Copy, Debug)]
pub struct Access {
    pub value: u32,
    pub bank: u8,
    pub timing: Timing,
    pub need: Need,
}

impl Access {
    #[inline]
    pub fn index(self) -> usize {
        self.value as usize
    }

    #[inline]
    pub fn is_def(self) -> bool {
        matches!(self.timing, Timing::Def | Timing::EarlyDef)
    }

    #[inline]
    pub fn fixed(self) -> Option<PReg> {
        if let Need::Fixed(preg) = self.need { Some(preg) } else { None }
    }

    /// Whether it is read after the node's defs are written.
    #[inline]
    pub fn is_late(self) -> bool {
        matches!(self.timing, Timing::LateUse | Timing::LaterStep)
    }

    /// Whether a plain node may have it.
    #[inline]
    pub fn is_plain(self) -> bool {
        matches!((self.timing, self.need), (Timing::Def | Timing::Use, Need::Any | Need::Reg | Need::Reuse(1)))
    }

    /// Whether it only shows its value to the runtime, and so is no reason to keep it in a register.
    #[inline]
    pub fn is_shown(self) -> bool {
        self.timing == Timing::LateUse && matches!(self.need, Need::Any)
    }
}

/// A run of instructions that allocation sees as one. Their virtual registers are its first operands, in order.
#[derive(Clone, Copy, Debug, Default)]
pub struct Node {
    /// The start of its instructions in [`Program::steps`].
    pub steps: u32,
    /// The start of its operands.
    pub operands: u32,
    /// An index into [`Program::clobbers`].
    pub clobbers: u16,
    /// How many of its operands are defs, which come first.
    pub defs: u16,
    /// It has no clobber and at most one def, nothing is fixed, early or shown, and only its first use may be reused.
    pub is_plain: bool,
    /// It is a call that destroys most registers.
    pub is_call: bool,
    /// Nothing else can be in the registers of its fixed uses, so they may be filled without regalloc2 knowing.
    pub is_open: bool,
}

/// A block of the function, or one on an edge. Its last node is its terminator.
#[derive(Clone, Debug)]
pub struct Region {
    /// The block, or the edge's destination.
    pub block: mir::Block,
    pub is_edge: bool,
    pub cold: bool,
    pub is_header: bool,
    /// The header of the innermost loop around it, not counting one that it heads.
    pub within: u32,
    /// How many loops hold it.
    pub depth: u32,
    pub frequency: f32,
    pub nodes: Range<u32>,
    pub succs: Range<u32>,
    /// Its parameters, and the values that it gives to those of its one successor, in [`Program::lists`].
    pub params: Range<u32>,
    pub args: Range<u32>,
}

/// What is known of a value.
#[derive(Clone, Copy, Debug)]
pub struct ValueData {
    pub bank: u8,
    /// It is a GC reference.
    pub is_ref: bool,
}

/// The roots of one statepoint.
#[derive(Clone, Debug)]
pub struct Statepoint {
    pub node: u32,
    /// Its derived pointers, in [`Program::derived`].
    pub derived: Range<u32>,
}

/// A selected function with its copies and ties gone. Loops are runs of regions, and defs come before their uses.
#[derive(Default)]
pub struct Program {
    pub regions: Vec<Region>,
    /// With one more at the end, whose starts are the ends of the arrays.
    pub nodes: Vec<Node>,
    pub steps: Vec<Step>,
    pub operands: Vec<Access>,
    pub succs: Vec<Block>,
    preds: Groups<mir::Block, Block>,
    pub lists: Vec<u32>,
    /// The distinct sets of clobbered registers, the empty one first.
    pub clobbers: Vec<RegSet>,
    pub values: Vec<ValueData>,
    /// In node order.
    pub statepoints: Vec<Statepoint>,
    /// Derived pointers with their bases. One with no base does not move.
    pub derived: Vec<(u32, Option<u32>)>,
    /// Some cycle is not a loop.
    pub is_irreducible: bool,
}

#[inline]
pub fn span(range: &Range<u32>) -> Range<usize> {
    range.start as usize..range.end as usize
}

/// The place of `set` in `sets`, where it is added if it is new.
#[inline]
pub fn intern(sets: &mut Vec<RegSet>, set: RegSet) -> u16 {
    let index = sets.iter().position(|&known| known == set).unwrap_or_else(|| {
        sets.push(set);
        sets.len() - 1
    });
    index as u16
}

impl Program {
    pub fn clear(&mut self) {
        self.regions.clear();
        mir::refill(&mut self.nodes, 1, Node::default());
        self.steps.clear();
        self.operands.clear();
        self.succs.clear();
        self.lists.clear();
        mir::refill(&mut self.clobbers, 1, RegSet::EMPTY);
        self.values.clear();
        self.statepoints.clear();
        self.derived.clear();
        self.is_irreducible = false;
    }

    /// Derives the predecessors from the successors.
    pub fn link(&mut self) {
        let edges = self.regions.iter().enumerate().flat_map(|(from, region)| {
            self.succs[span(&region.succs)].iter().map(move |to| (mir::Block::from_u32(to.raw_u32()), Block::new(from)))
        });
        self.preds.fill(self.regions.len(), edges);
    }

    #[inline]
    pub fn succs_of(&self, region: usize) -> &[Block] {
        &self.succs[span(&self.regions[region].succs)]
    }

    /// In region order.
    #[inline]
    pub fn preds_of(&self, region: usize) -> &[Block] {
        &self.preds[mir::Block::from_u32(region as u32)]
    }

    #[inline]
    pub fn params_of(&self, region: usize) -> &[u32] {
        &self.lists[span(&self.regions[region].params)]
    }

    /// Each parameter of the region's successor, with the value that the region gives it.
    #[inline(always)]
    pub fn given_by(&self, region: usize) -> impl DoubleEndedIterator<Item = (usize, usize)> + Clone {
        let args = &self.lists[span(&self.regions[region].args)];
        let params = if args.is_empty() { args } else { self.params_of(self.succs_of(region)[0].index()) };
        params.iter().zip(args).map(|(&param, &arg)| (param as usize, arg as usize))
    }

    /// Whether a def is fixed, and the value may be moved out of its register after the node without regalloc2 knowing.
    #[inline]
    pub fn can_loosen(&self, node: usize, def: Access) -> bool {
        def.fixed().is_some() && self.defs_of(node).iter().all(|def| def.timing == Timing::Def)
    }

    /// Whether the region is an edge with nothing to do.
    #[inline]
    pub fn is_bare(&self, region: usize) -> bool {
        self.regions[region].is_edge && self.regions[region].args.is_empty()
    }

    #[inline]
    pub fn steps_of(&self, node: usize) -> &[Step] {
        &self.steps[self.nodes[node].steps as usize..self.nodes[node + 1].steps as usize]
    }

    #[inline]
    pub fn operand_span(&self, node: usize) -> Range<usize> {
        self.nodes[node].operands as usize..self.nodes[node + 1].operands as usize
    }

    #[inline]
    pub fn operands_of(&self, node: usize) -> &[Access] {
        &self.operands[self.operand_span(node)]
    }

    #[inline]
    pub fn defs_of(&self, node: usize) -> &[Access] {
        &self.operands[self.nodes[node].operands as usize..][..self.nodes[node].defs.into()]
    }

    /// The nodes of a region, each with its number and the places of its operands.
    #[inline]
    pub fn nodes_of(&self, region: usize) -> impl DoubleEndedIterator<Item = (usize, Node, Range<usize>)> {
        let nodes = span(&self.regions[region].nodes);
        let pairs = self.nodes[nodes.start..=nodes.end].windows(2);
        nodes.zip(pairs).map(|(node, pair)| (node, pair[0], pair[0].operands as usize..pair[1].operands as usize))
    }
}
