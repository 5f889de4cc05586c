//! Makes the control flow graph smaller: threads jumps past branches whose outcome they know, skips empty blocks, and
//! merges a block into its only predecessor.
//!
//! Needs generic MIR. Blocks whose address is taken stay, and so do the edges of invokes and indirect branches.

use tiedown_mir::entities::Table;
use tiedown_mir::interpret::fold;
use tiedown_mir::{Block, Changed, Inst, MachineFunction, Opcode, Operand, Pass, PassContext, Result, Stage, Type};

use crate::edges::EdgeMoves;
use crate::uses::UseCounts;

/// The `fold-branches` pass.
#[derive(Default)]
pub struct FoldBranches {
    edges: EdgeMoves,
    uses: UseCounts,
    /// How many edges enter each block. A label counts as two.
    entries: Table<Block, u32>,
    /// Where an edge to each block can go instead.
    forward: Table<Block, Block>,
    /// The blocks whose edges threading has moved, and later those that merging absorbs.
    touched: Table<Block, bool>,
    blocks: Vec<Block>,
    insts: Vec<Inst>,
    incoming: Vec<(Operand, Block)>,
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
        let changed = self.thread(f) | self.skip_empty(f) | self.merge(f);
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

/// A block that only branches on its one phi, or on a comparison of it with a constant.
#[derive(Clone, Copy)]
struct Test {
    phi: Inst,
    compare: Option<Inst>,
    branch: Inst,
}

impl Test {
    fn of(f: &MachineFunction, block: Block) -> Option<Test> {
        let test = match *f.insts(block) {
            [phi, branch] => Test { phi, compare: None, branch },
            [phi, compare, branch] if f.opcode(compare) == Opcode::ICMP => Test { phi, compare: Some(compare), branch },
            _ => return None,
        };
        let reads = |reader: Inst, def: Inst| f.uses(reader)[0].vreg() == Some(f.result(def));
        let shaped = f.opcode(test.phi) == Opcode::PHI
            && f.opcode(test.branch) == Opcode::BRANCH
            && reads(test.branch, test.compare.unwrap_or(test.phi))
            && test.compare.is_none_or(|compare| reads(compare, test.phi));
        shaped.then_some(test)
    }

    /// Where the block goes when its phi is `value`.
    fn outcome(self, f: &MachineFunction, value: Operand) -> Option<Block> {
        let flag = match self.compare.map(|compare| f.uses(compare)) {
            Some(uses) => fold(Opcode::ICMP, Type::I1, &[value, uses[1], uses[2]], f.word)?.0,
            None => value,
        };
        f.uses(self.branch)[2 - flag.number()? as usize].as_block()
    }
}

impl FoldBranches {
    /// Sends a predecessor that gives a [`Test`] a constant straight to the outcome.
    fn thread(&mut self, f: &mut MachineFunction) -> bool {
        let mut counted = false;
        for index in 0..f.layout.len() {
            let block = f.layout[index];
            let Some(test) = Test::of(f, block) else { continue };
            if !f.incoming(test.phi).any(|(value, _)| test.outcome(f, value).is_some()) {
                continue;
            }
            if !std::mem::replace(&mut counted, true) {
                self.uses.compute(f);
                self.touched.reset(f.blocks.len(), false);
            }
            let local = [Some(test.phi), test.compare]
                .into_iter()
                .flatten()
                .all(|inst| self.uses.of(f.result(inst).into()) == 1);
            // Phis are not repaired until the end, so no edge is moved twice.
            if !local || self.touched[block] || f.successors(block).any(|succ| succ == block) {
                continue;
            }
            self.incoming.clear();
            self.incoming.extend(f.incoming(test.phi));
            for &(value, pred) in &self.incoming {
                let Some(to) = test.outcome(f, value) else { continue };
                let simple = matches!(f.opcode(f.terminator(pred)), Opcode::JUMP | Opcode::BRANCH);
                if !simple || (has_phis(f, to) && f.successors(pred).any(|succ| succ == to)) {
                    continue;
                }
                f.retarget(pred, block, to);
                self.edges.cut(pred, block);
                self.edges.add(block, to, pred);
                self.edges.add(block, to, block);
                (self.touched[pred], self.touched[to], self.touched[block]) = (true, true, true);
            }
        }
        self.edges.apply(f)
    }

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
        self.touched.reset(f.blocks.len(), false);
        for &block in f.layout.iter().filter(|&&block| entries[block] != 0) {
            if let Some(next) = follower(f, entries, block) {
                self.touched[next] = true;
                work.push(block);
            }
        }
        for head in work.drain(..).filter(|&head| !self.touched[head]) {
            f.insts(head).clone_into(&mut self.insts);
            let mut tail = head;
            while let Some(next) = follower(f, entries, tail) {
                self.insts.pop();
                append_without_phis(f, &mut self.insts, next);
                tail = next;
            }
            f.set_insts(head, &self.insts);
            f.successors(head).for_each(|succ| self.edges.add(tail, succ, head));
        }
        self.edges.apply(f);
        f.layout.retain(|&block| entries[block] != 0 && !self.touched[block]);
        f.layout.len() != before
    }
}

/// Adds the instructions of `block`, which has one predecessor, to `insts`. Its phis become copies, which the next
/// instructions look through so that a threaded test reads its comparison directly.
fn append_without_phis(f: &mut MachineFunction, insts: &mut Vec<Inst>, block: Block) {
    let start = insts.len();
    insts.extend_from_slice(f.insts(block));
    for (index, &phi) in insts.iter().enumerate().skip(start).take(f.phis(block).len()) {
        let (def, value) = (f.defs(phi)[0], f.uses(phi)[0]);
        f.replace(phi, Opcode::COPY, &[def, value]);
        let reader = insts[index + 1];
        if matches!(f.opcode(reader), Opcode::BRANCH | Opcode::ICMP) && f.uses(reader)[0] == def.plain() {
            f.uses_mut(reader)[0] = value;
        }
    }
}
