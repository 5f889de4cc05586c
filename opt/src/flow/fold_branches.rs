//! Makes the control flow graph smaller: threads jumps past branches whose outcome they know, skips empty blocks, and
//! merges a block into its only predecessor.
//!
//! Needs generic MIR. Blocks whose address is taken stay, and so do the edges of invokes and indirect branches.

use tiedown_mir::entities::Table;

use tiedown_mir::{Block, Changed, Inst, MachineFunction, Opcode, Operand, Pass, PassContext, Result, Stage};

use super::constant_phis::Threader;
use super::edges::EdgeMoves;
use crate::scalar::aliases::Aliases;

/// The `fold-branches` pass.
#[derive(Default)]
pub struct FoldBranches {
    edges: EdgeMoves,
    threader: Threader,
    aliases: Aliases,
    /// How many edges enter each block. A label counts as two.
    entries: Table<Block, u32>,
    /// Where an edge to each block can go instead.
    forward: Table<Block, Block>,
    /// The blocks that merge into their predecessors.
    absorbed: Table<Block, bool>,
    blocks: Vec<Block>,
    insts: Vec<Inst>,
    /// The phis of absorbed blocks.
    phis: Vec<Inst>,
}

impl Pass for FoldBranches {
    fn name(&self) -> &'static str {
        "fold-branches"
    }

    fn stages(&self) -> &'static [Stage] {
        &[Stage::Generic]
    }

    fn run(&mut self, f: &mut MachineFunction, _: &mut PassContext<'_>) -> Result<Changed> {
        if f.layout.len() == 1 {
            return Ok(Changed::Nothing);
        }
        let changed = self.threader.run(f) | self.skip_empty(f) | self.merge(f);
        Ok(if changed { Changed::ControlFlow } else { Changed::Nothing })
    }
}

/// Whether the successors of `block` can be exchanged for others.
fn can_retarget(f: &MachineFunction, block: Block) -> bool {
    matches!(f.opcode(f.terminator(block)), Opcode::JUMP | Opcode::BRANCH | Opcode::SWITCH)
}

fn has_phis(f: &MachineFunction, block: Block) -> bool {
    f.opcode(f.insts(block)[0]) == Opcode::PHI
}

impl FoldBranches {
    /// Sends edges to a block that only jumps on to where it goes. Where that has phis the block stays, as the place
    /// for their moves.
    fn skip_empty(&mut self, f: &mut MachineFunction) -> bool {
        self.forward.reset(f.blocks.len(), Block::NONE);
        let mut any = false;
        // Backwards, so that a chain that runs with the layout is resolved in one step.
        for &block in f.layout[1..].iter().rev() {
            if let &[only] = f.insts(block)
                && let (Opcode::JUMP, &[Operand::Block(to, _)]) = (f.opcode(only), f.uses(only))
                && !has_phis(f, to)
                && (f.blocks[to].cold || !f.blocks[block].cold)
            {
                self.forward[block] = if self.forward[to] == Block::NONE { to } else { self.forward[to] };
                any = true;
            }
        }
        for index in 0..f.layout.len() {
            let block = f.layout[index];
            if any && can_retarget(f, block) {
                let forward = &self.forward;
                f.map_successors(f.terminator(block), |to| if forward[to] == Block::NONE { to } else { forward[to] });
            }
            self.edges.fold_terminator(f, block);
        }
        self.edges.apply(f) | any
    }

    /// Drops unreachable blocks and joins each chain of jumps into one block.
    pub(crate) fn merge(&mut self, f: &mut MachineFunction) -> bool {
        let (entries, work) = (&mut self.entries, &mut self.blocks);
        entries.reset(f.blocks.len(), 0);
        entries[f.entry()] = 2;
        work.push(f.entry());
        while let Some(block) = work.pop() {
            f.successors(block).for_each(|succ| {
                entries[succ] += 1;
                if entries[succ] == 1 {
                    work.push(succ);
                }
            });
        }
        let before = f.layout.len();
        for &block in f.layout.iter().filter(|&&block| entries[block] == 0) {
            f.successors(block).for_each(|succ| self.edges.cut(block, succ));
        }
        self.edges.apply(f);
        for &block in f.labels.values() {
            entries[block] = 2 * entries[block].min(1);
        }

        // A chain starts at a block that nothing absorbs, so that each instruction is moved once.
        let follower = |f: &MachineFunction, entries: &Table<Block, u32>, block: Block| {
            let terminator = f.terminator(block);
            let (Opcode::JUMP, &[Operand::Block(to, _)]) = (f.opcode(terminator), f.uses(terminator)) else {
                return None;
            };
            (entries[to] == 1 && (f.blocks[block].cold || !f.blocks[to].cold)).then_some(to)
        };
        self.absorbed.reset(f.blocks.len(), false);
        for &block in f.layout.iter().filter(|&&block| entries[block] != 0) {
            if let Some(next) = follower(f, entries, block) {
                self.absorbed[next] = true;
                work.push(block);
            }
        }
        for head in work.drain(..).filter(|&head| !self.absorbed[head]) {
            f.insts(head).clone_into(&mut self.insts);
            let mut tail = head;
            while let Some(next) = follower(f, entries, tail) {
                self.insts.pop();
                self.insts.extend_from_slice(f.insts(next));
                self.phis.extend_from_slice(f.phis(next));
                tail = next;
            }
            f.set_insts(head, &self.insts);
            f.successors(head).for_each(|succ| self.edges.add(tail, succ, head));
        }
        self.edges.apply(f);
        f.layout.retain(|&block| entries[block] != 0 && !self.absorbed[block]);
        self.dissolve_phis(f);
        f.layout.len() != before
    }

    /// Turns the phis of absorbed blocks into copies, and has their readers look through them.
    fn dissolve_phis(&mut self, f: &mut MachineFunction) {
        if self.phis.is_empty() {
            return;
        }
        let relocates = f.has_statepoints();
        self.aliases.clear();
        for phi in self.phis.drain(..) {
            self.aliases.apply(f, phi);
            let (result, value) = (f.result(phi), f.uses(phi)[0]);
            f.replace(phi, Opcode::COPY, &[Operand::def(result), value]);
            if !(relocates && f.vregs[result].ty.is_ref()) {
                self.aliases.set(result, value);
            }
        }
        self.aliases.apply_everywhere(f);
    }
}
