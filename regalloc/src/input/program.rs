//! The function as allocation reads it: flat arrays of blocks, edges, nodes and operands over SSA values.

use cranelift_entity::packed_option::PackedOption;
use tiedown_mir::collections::Groups;
use tiedown_mir::{self as mir, Bank, PReg, RegSet};

use crate::ids::{Arena, Pool, Span, ids};

ids! {
    /// A reachable block. Blocks are numbered so that defs come before their uses and each loop is consecutive.
    Block;
    /// An edge. Edges are numbered in the order of the blocks that they leave.
    Edge;
    /// An instruction that is neither a phi nor a copy that aliasing removed. Nodes are numbered in block order.
    Node;
    /// A def or a use of a value by a node.
    Operand;
    /// An SSA value.
    Value;
    /// The operand of a `copy` that makes a constant.
    Constant;
    /// A node that has [`Demands`].
    Demanding;
}

impl Value {
    /// Stands in until a value is known.
    pub(super) const UNKNOWN: Value = Value(u32::MAX);
}

#[derive(Clone, Debug)]
pub struct BlockData {
    pub original: mir::Block,
    /// The last is its terminator.
    pub nodes: Span<Node>,
    pub succs: Span<Edge>,
    pub phis: Span<Value>,
    /// How often it runs for each call of the function. One at `-O0`.
    pub frequency: f32,
    pub is_cold: bool,
    pub is_header: bool,
    /// It has no phis, and its only edge comes from the block before it.
    pub continues_run: bool,
    /// The header of the innermost loop around it, not counting one that it heads.
    pub within: PackedOption<Block>,
    /// How many loops hold it.
    pub depth: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct EdgeData {
    pub from: Block,
    pub to: Block,
    pub frequency: f32,
    /// A value for each phi of `to`.
    pub args: Span<Value>,
}

impl EdgeData {
    #[inline]
    pub fn is_backward(&self) -> bool {
        self.to <= self.from
    }
}

#[derive(Clone, Copy, Debug)]
pub struct NodeData {
    /// Its virtual registers are the first operands, in order. Roots and the other half of a pair follow.
    pub inst: mir::Inst,
    pub defs: Span<Operand>,
    pub uses: Span<Operand>,
    /// A node with none has at most one def, and no operand that is fixed, early or late.
    pub demands: PackedOption<Demanding>,
}

impl NodeData {
    #[inline]
    pub fn operands(&self) -> Span<Operand> {
        Span::new(self.defs.first(), self.uses.at(self.uses.len()))
    }
}

/// What a node asks of particular registers.
#[derive(Clone, Copy, Debug)]
pub struct Demands {
    pub node: Node,
    /// The registers that it clobbers, and those of its fixed defs.
    pub destroyed: RegSet,
    pub fixed_defs: RegSet,
    pub fixed_uses: RegSet,
    /// It is a call that destroys most registers.
    pub is_call: bool,
    /// Nothing that lives on can be in the registers of its fixed uses, and it has no other early use.
    pub is_open: bool,
    pub is_statepoint: bool,
    /// One for each root. The roots are its last operands.
    pub bases: Span<Base>,
}

impl Demands {
    /// The registers that a value must leave if it is to live through the node.
    #[inline]
    pub fn taken(&self) -> RegSet {
        self.destroyed | self.fixed_uses
    }
}

/// What a root moves with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Base {
    /// It points to an object.
    Itself,
    /// It is a compressed reference to one.
    Compressed,
    /// It is derived from a constant, so it stays as it is.
    Null,
    /// It is derived from this root of the same statepoint.
    Root(Operand),
}

bitflags::bitflags! {
    /// How a node treats an operand. With no flag it reads it before it writes anything.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Role: u8 {
        const DEF = 1;
        /// A def that is written before the uses are read.
        const EARLY = 1 << 1;
        /// A use that is read after the defs are written.
        const LATE = 1 << 2;
        /// A late use that only shows its value to the runtime, and so is no reason to keep it in a register.
        const SHOWN = 1 << 3;
        /// A use whose register no def or clobber may take: it is late, or else its node has demands or a tie.
        const OUTLASTS = 1 << 4;
        /// The first use of a constant, where its life begins.
        const FIRST = 1 << 5;
        /// The def of a copy, which costs nothing if it has the register of its use.
        const COPIED = 1 << 6;
        /// A use of a constant whose life begins at the header of its loop. It adds nothing to the pressure.
        const INVARIANT = 1 << 7;
    }
}

/// Where an operand must be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Constraint {
    /// In a register or a slot. Only for uses.
    Any,
    Reg,
    Fixed(PReg),
    /// In the register of the use that has this place among the node's operands.
    Reuse(u8),
}

#[derive(Clone, Copy, Debug)]
pub struct OperandData {
    pub value: Value,
    pub bank: Bank,
    pub role: Role,
    pub constraint: Constraint,
}

const _: () = assert!(size_of::<OperandData>() == 8);

impl OperandData {
    #[inline]
    pub fn is(self, role: Role) -> bool {
        self.role.intersects(role)
    }

    #[inline]
    pub fn fixed(self) -> Option<PReg> {
        if let Constraint::Fixed(reg) = self.constraint { Some(reg) } else { None }
    }
}

/// Where a value comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Def,
    Phi,
    /// It has no def, and is rematerialised wherever it is needed in a register.
    Constant(Constant),
}

#[derive(Clone, Copy, Debug)]
pub struct ValueData {
    pub origin: Origin,
    /// Where its life begins.
    pub block: Block,
    pub bank: Bank,
    /// Of the widest class that names it.
    pub bytes: u8,
    /// It is a reference that the collector may move.
    pub is_ref: bool,
}

/// A selected function with its copies and its statepoints' ties gone.
#[derive(Default)]
pub struct Program {
    pub blocks: Arena<Block, BlockData>,
    pub edges: Arena<Edge, EdgeData>,
    /// In edge order, so the forward edges come first.
    pub preds: Groups<Block, Edge>,
    pub nodes: Arena<Node, NodeData>,
    pub operands: Arena<Operand, OperandData>,
    pub values: Arena<Value, ValueData>,
    pub constants: Arena<Constant, mir::Operand>,
    /// In node order.
    pub demands: Arena<Demanding, Demands>,
    pub args: Pool<Value>,
    pub bases: Pool<Base>,
    /// Some cycle is not a loop.
    pub is_irreducible: bool,
    /// Some call returns twice, and then expects its slots to hold what they held the first time.
    pub returns_twice: bool,
}

impl Program {
    pub fn clear(&mut self) {
        self.blocks.clear();
        self.edges.clear();
        self.nodes.clear();
        self.operands.clear();
        self.values.clear();
        self.constants.clear();
        self.demands.clear();
        self.args.clear();
        self.bases.clear();
        (self.is_irreducible, self.returns_twice) = (false, false);
    }

    /// Each phi at the end of `edge`, with the value that the edge gives it.
    #[inline]
    pub fn given(&self, edge: Edge) -> impl Iterator<Item = (Value, Value)> + Clone {
        let EdgeData { to, args, .. } = self.edges[edge];
        self.blocks[to].phis.iter().zip(self.args[args].iter().copied())
    }

    /// What `value`, which is live at the end of `edge`, is called at its start.
    #[inline]
    pub fn before(&self, edge: &EdgeData, value: Value) -> Value {
        self.blocks[edge.to].phis.position(value).map_or(value, |index| self.args[edge.args][index])
    }

    #[inline]
    pub fn constant(&self, value: Value) -> Option<Constant> {
        if let Origin::Constant(constant) = self.values[value].origin { Some(constant) } else { None }
    }

    #[inline]
    pub fn demands_of(&self, node: &NodeData) -> Option<&Demands> {
        node.demands.map(|demands| &self.demands[demands])
    }

    /// The operands that are the roots of a statepoint.
    #[inline]
    pub fn roots(&self, demands: &Demands) -> Span<Operand> {
        let uses = self.nodes[demands.node].uses;
        uses.split_at(uses.len() - demands.bases.len()).1
    }
}
