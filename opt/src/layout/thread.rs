//! Removes the blocks that only jump, which edge splitting leaves wherever allocation needed no move.

use tiedown_mir::entities::Table;
use tiedown_mir::{Block, Inst, InstDesc, MachineFunction, Opcode, Operand, Traits};

/// What to do with an empty cold block that leads to a warm one.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Cold {
    Keep,
    Remove,
}

#[derive(Default)]
pub(super) struct Threaded {
    pub changed: bool,
    pub kept_cold: bool,
}

#[derive(Debug, Default)]
pub(super) struct Threader {
    /// Where control goes in place of each block, or `NONE` if the block stays.
    forward: Table<Block, Block>,
    empty: Vec<Block>,
    pads: Vec<Block>,
    path: Vec<Block>,
}

impl Threader {
    pub fn run(&mut self, f: &mut MachineFunction, table: &[InstDesc], cold: Cold) -> Threaded {
        let mut outcome = Threaded::default();
        self.forward.reset(f.blocks.len(), Block::NONE);
        self.empty.clear();
        for &block in &f.layout {
            let terminator = f.terminator(block);
            match (f.opcode(terminator), f.uses(terminator)) {
                (Opcode::JUMP, &[Operand::Block(to, _)]) if f.insts(block).len() == 1 && block != f.entry() => {
                    if cold == Cold::Keep && f.blocks[block].cold && !f.blocks[to].cold {
                        outcome.kept_cold = true;
                    } else {
                        self.forward[block] = to;
                        self.empty.push(block);
                    }
                }
                (Opcode::INVOKE, &[.., Operand::Block(pad, _)]) => self.pads.push(pad),
                _ => {}
            }
        }
        // A pad stays apart from the normal successor, so that an emitter can give it code of its own.
        for pad in self.pads.drain(..) {
            self.forward[pad] = Block::NONE;
        }
        if self.empty.is_empty() {
            return outcome;
        }
        self.shorten_paths();

        let forward = &self.forward;
        let resolve = |block| if forward[block] == Block::NONE { block } else { forward[block] };
        f.layout.retain(|&block| forward[block] == Block::NONE);
        f.labels.values_mut().for_each(|block| *block = resolve(*block));
        f.tables.values_mut().flatten().for_each(|block| *block = resolve(*block));
        for index in 0..f.layout.len() {
            let terminator = f.terminator(f.layout[index]);
            for operand in f.uses_mut(terminator) {
                if let Operand::Block(block, _) = operand {
                    *block = resolve(*block);
                }
            }
            drop_needless_choice(f, table, terminator);
        }
        outcome.changed = true;
        outcome
    }

    /// Points each empty block at the end of its path. Of a cycle of empty blocks, one stays.
    fn shorten_paths(&mut self) {
        for &start in &self.empty {
            let mut end = start;
            // Unlinking on the way makes a cycle end at the first block that is met twice.
            while self.forward[end] != Block::NONE {
                self.path.push(end);
                end = std::mem::replace(&mut self.forward[end], Block::NONE);
            }
            for block in self.path.drain(..).filter(|&block| block != end) {
                self.forward[block] = end;
            }
        }
    }
}

/// Turns a branch whose two successors are the same block into a jump.
fn drop_needless_choice(f: &mut MachineFunction, table: &[InstDesc], terminator: Inst) {
    if let &[.., Operand::Block(first, _), Operand::Block(second, _)] = f.uses(terminator)
        && first == second
        && f.defs(terminator).is_empty()
        && (Traits::TERMINATOR | Traits::READS_FLAGS | Traits::SETS_FLAGS)
            .contains(f.opcode(terminator).desc(table).traits)
    {
        f.replace(terminator, Opcode::JUMP, &[Operand::block(first)]);
    }
}
