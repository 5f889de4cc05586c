//! Turns a branch on the `and` or `or` of two comparisons into two branches, where the target's branches are cheaper
//! than making and combining truth values.
//!
//! Needs generic MIR. It leaves the second comparison for `sink` to move below the first branch.

use tiedown_mir::{
    Block, BlockData, Changed, Inst, MachineFunction, Opcode, Operand, Pass, PassContext, Result, Stage, UseCounts,
};

use super::edges::EdgeMoves;

/// Making two truth values and combining them takes this many instructions.
const COMBINING_COST: u32 = 3;
/// How deep a tree of `and` and `or` is searched for comparisons.
const MAX_DEPTH: u32 = 4;

/// The `split-branches` pass.
#[derive(Default)]
pub struct SplitBranches {
    uses: UseCounts,
    edges: EdgeMoves,
    layout: Vec<Block>,
    pending: Vec<Block>,
}

impl Pass for SplitBranches {
    fn name(&self) -> &'static str {
        "split-branches"
    }

    fn stages(&self) -> &'static [Stage] {
        &[Stage::Generic]
    }

    fn run(&mut self, f: &mut MachineFunction, cx: &mut PassContext<'_>) -> Result<Changed> {
        if cx.target.branch_cost() > COMBINING_COST || !f.layout.iter().any(|&block| combination(f, block).is_some()) {
            return Ok(Changed::Nothing);
        }
        self.uses.compute(f);
        self.layout.clear();
        for index in 0..f.layout.len() {
            let (original, first) = (f.layout[index], self.layout.len());
            let old_blocks = f.blocks.next_key();
            self.pending.push(original);
            while let Some(&block) = self.pending.last() {
                if let Some(second) = self.split(f, block, original) {
                    self.pending.insert(self.pending.len() - 1, second);
                } else {
                    self.layout.extend(self.pending.pop());
                }
            }
            if self.layout.len() > first + 1 {
                f.sweep(original);
                for &piece in &self.layout[first..] {
                    let outside = f.successors(piece).filter(|&to| to < old_blocks);
                    outside.for_each(|to| self.edges.add(original, to, piece));
                }
            }
        }
        std::mem::swap(&mut self.layout, &mut f.layout);
        Ok(if self.edges.apply(f) { Changed::ControlFlow } else { Changed::Nothing })
    }
}

/// The `and` or `or` that `block` branches on.
fn combination(f: &MachineFunction, block: Block) -> Option<Inst> {
    let branch = f.terminator(block);
    let (Opcode::BRANCH, Some(Operand::Reg(flag))) = (f.opcode(branch), f.uses(branch).first()) else { return None };
    Some(f.vregs[flag.vreg].def).filter(|&def| matches!(f.opcode(def), Opcode::AND | Opcode::OR))
}

impl SplitBranches {
    /// Whether a branch on `flag` needs no truth value in a register.
    fn has_comparison(&self, f: &MachineFunction, flag: Operand, depth: u32) -> bool {
        flag.vreg().map(|vreg| f.vregs[vreg].def).is_some_and(|def| match f.opcode(def) {
            Opcode::ICMP | Opcode::FCMP => true,
            Opcode::AND | Opcode::OR if depth > 0 && self.uses.of(flag) == 1 => {
                f.uses(def).iter().any(|&part| self.has_comparison(f, part, depth - 1))
            }
            _ => false,
        })
    }

    /// Makes `block` branch on the first half of its condition, and gives the new block that tests the second.
    fn split(&mut self, f: &mut MachineFunction, block: Block, original: Block) -> Option<Block> {
        let (combined, branch) = (combination(f, block)?, f.terminator(block));
        let &[flag, Operand::Block(yes, yes_weight), Operand::Block(no, no_weight)] = f.uses(branch) else {
            return None;
        };
        if yes == no || f[combined].block() != original || !self.has_comparison(f, flag, MAX_DEPTH) {
            return None;
        }
        let &[first, second] = f.uses(combined) else { return None };
        let rest = f.blocks.push(BlockData::default());
        f.blocks[rest].cold = f.blocks[block].cold;
        // Each half takes half of the edge that either can decide.
        let (head, tail) = if f.opcode(combined) == Opcode::AND {
            let (half, no) = (no_weight.div_ceil(2), Operand::Block(no, no_weight.div_ceil(2)));
            (
                [first, Operand::Block(rest, yes_weight.saturating_add(half)), no],
                [second, Operand::Block(yes, yes_weight), no],
            )
        } else {
            let (half, yes) = (yes_weight.div_ceil(2), Operand::Block(yes, yes_weight.div_ceil(2)));
            (
                [first, yes, Operand::Block(rest, no_weight.saturating_add(half))],
                [second, yes, Operand::Block(no, no_weight)],
            )
        };
        f.remove(combined);
        f.replace(branch, Opcode::BRANCH, &head);
        let tail = f.new_inst(Opcode::BRANCH, &tail, f[branch].flags, f[branch].pos);
        f.push(rest, tail);
        Some(rest)
    }
}
