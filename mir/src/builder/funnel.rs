//! Keeps the phis of a wide join from growing with its predecessors times the variables.
//!
//! Each handler of an interpreter changes a few of its locals, and yet each local's phi at the dispatch would have an
//! entry for every handler. Through a tree of narrow joins, a local needs phis only on the ways from the handlers that
//! change it. The tree's blocks only jump, so `layout` removes those that allocation leaves empty.

use crate::collections::Groups;
use crate::{Block, BlockData, MachineFunction, Opcode, Operand};

/// The predecessors of each join in a tree.
const WIDTH: usize = 8;
/// A join gets a tree if its phis could have this many entries for each instruction of the function.
const ENTRIES_FOR_EACH_INST: usize = 8;

/// Narrows the joins that are too wide for this many variables, unless they have explicit phis.
pub(super) fn narrow_joins(f: &mut MachineFunction, variables: usize) {
    let widest = (ENTRIES_FOR_EACH_INST * f.num_insts() / variables.max(1)).max(WIDTH * WIDTH);
    if f.layout.len() <= widest {
        return;
    }
    let can_move = |block: Block| matches!(f.opcode(f.terminator(block)), Opcode::JUMP | Opcode::BRANCH);
    let sources = f.layout.iter().copied().zip(0..).filter(|&(from, _)| can_move(from));
    let mut preds = Groups::<Block, (Block, usize)>::default();
    preds.fill(f.blocks.len(), sources.flat_map(|from| f.successors(from.0).map(move |to| (to, from))));
    for place in 0..f.layout.len() {
        let join = f.layout[place];
        if preds[join].len() > widest && f.phis(join).is_empty() {
            // Edges that enter a loop stay apart from those that repeat it.
            for side in preds[join].chunk_by(|a, b| (a.1 < place) == (b.1 < place)) {
                funnel(f, side.iter().map(|pred| pred.0).collect(), join);
            }
        }
    }
}

fn funnel(f: &mut MachineFunction, mut preds: Vec<Block>, join: Block) {
    preds.dedup();
    while preds.len() > WIDTH {
        let gather = |group: &[Block]| {
            let narrow = f.blocks.push(BlockData::default());
            f.layout.push(narrow);
            f.append(narrow, Opcode::JUMP, &[Operand::block(join)]);
            group.iter().for_each(|&pred| f.retarget(pred, join, narrow));
            narrow
        };
        preds = preds.chunks(WIDTH).map(gather).collect();
    }
}
