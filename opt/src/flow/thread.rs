//! Gives an edge its own copy of a short block whose branch or switch it decides.
//!
//! Needs generic MIR. An edge decides by the values that it gives the block's phis, or by the tests that lie behind it.
//! No loop's header is copied, so no loop gains an entry.

use arrayvec::ArrayVec;
use tiedown_mir::analysis::Cfg;
use tiedown_mir::collections::SparseMap;
use tiedown_mir::{
    Block, Changed, MachineFunction, Opcode, Operand, Pass, PassContext, Result, SharedSort, Stage, VReg,
};

use super::edges::taken_successor;
use super::{Duplicator, can_retarget, size_of_copy};
use crate::checks::{Query, Range, Ranges};

/// The most instructions in a block that is copied, its test included.
const MAX_SIZE: usize = 10;
const MAX_PHIS: usize = 12;
/// A join with more predecessors is left alone, since each question searches its phis.
const MAX_PREDS: usize = 32;
/// Each round takes an edge past one more block.
const MAX_ROUNDS: usize = 3;

/// The `thread-jumps` pass.
#[derive(Default)]
pub struct ThreadJumps {
    ranges: Ranges,
    duplicator: Duplicator,
    /// What is known of the results of the blocks on the way.
    known: Known,
    /// The blocks to try: at first all, and then those that the last round gave new predecessors.
    due: Vec<Block>,
    /// A block, where it leads from one of its predecessors, and that predecessor.
    decided: Vec<(Block, Block, Block)>,
}

#[derive(Default)]
struct Known {
    ranges: SparseMap<VReg, Range>,
    /// Those of a block's phis, which all take their values at once.
    entering: Vec<(VReg, Range)>,
}

impl Pass for ThreadJumps {
    fn name(&self) -> &'static str {
        "thread-jumps"
    }

    fn stages(&self) -> &'static [Stage] {
        &[Stage::Generic]
    }

    fn run(&mut self, f: &mut MachineFunction, cx: &mut PassContext<'_>) -> Result<Changed> {
        let (mut budget, mut changed) = (100 + f.num_insts() / 2, Changed::Nothing);
        self.due.clone_from(&f.layout);
        for _ in 0..if f.layout.len() > 2 && !f.has_statepoints() { MAX_ROUNDS } else { 0 } {
            let (cfg, loops) = cx.analyses.bare_loops(f);
            let is_join = |block| cfg.is_reachable(block) && (2..=MAX_PREDS).contains(&cfg.preds(block).len());
            let ways = self.due.drain(..).filter(|&block| is_join(block)).filter_map(|block| way(f, block));
            let ways: Vec<_> = ways.filter(|way| way.iter().all(|&block| loops.headed_by(block).is_none())).collect();
            if ways.is_empty() {
                break;
            }
            let (cfg, dominators) = cx.analyses.dominators(f);
            let ranges = self.ranges.of_tests(f, cfg, dominators);
            self.decided.clear();
            for way in ways {
                for &pred in cfg.preds(way[0]).iter().filter(|&&pred| cfg.is_reachable(pred) && can_retarget(f, pred)) {
                    let outcome = follow(f, cfg, &ranges, &mut self.known, pred, &way);
                    self.decided.extend(outcome.map(|to| (way[0], to, pred)));
                }
            }
            self.decided.order();
            self.duplicator.begin(f);
            for edges in self.decided.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1)) {
                let (block, to, _) = edges[0];
                let only_jumps = f.opcode(f.terminator(block)) == Opcode::JUMP;
                // An earlier copy may have taken the place of a successor.
                let still_leads = only_jumps || f.successors(block).any(|succ| succ == to);
                if budget < MAX_SIZE || !still_leads || only_jumps && edges.len() == cfg.preds(block).len() {
                    continue;
                }
                budget -= f.insts(block).len().min(MAX_SIZE);
                let copy = self.duplicator.copy(f, &[block]);
                if !only_jumps {
                    f.replace(f.terminator(copy), Opcode::JUMP, &[Operand::block(to)]);
                }
                edges.iter().for_each(|&(.., pred)| f.retarget(pred, block, copy));
                self.due.extend(f.successors(copy));
            }
            if !self.duplicator.finish(f, cx.analyses) {
                break;
            }
            changed = Changed::Instructions;
            self.due.order();
            self.due.dedup();
        }
        Ok(changed)
    }
}

/// The short blocks from `block` to a test: itself, and its successor if it only jumps.
fn way(f: &MachineFunction, block: Block) -> Option<ArrayVec<Block, 2>> {
    let mut way = ArrayVec::from_iter([block]);
    if let (Opcode::JUMP, &[Operand::Block(next, _)]) = (f.opcode(f.terminator(block)), f.uses(f.terminator(block))) {
        way.extend((!f.phis(block).is_empty() && !f.phis(next).is_empty()).then_some(next));
    }
    let ends_in_test = matches!(f.opcode(f.terminator(way[way.len() - 1])), Opcode::BRANCH | Opcode::SWITCH);
    let is_short = |block: &Block| {
        f.insts(*block).len() <= MAX_SIZE + MAX_PHIS
            && size_of_copy(f, &[*block], MAX_SIZE + f.phis(*block).len()).is_some()
    };
    (ends_in_test && way.iter().all(is_short)).then_some(way)
}

/// Where the test at the end of `way` leads whenever that is entered from `pred`.
fn follow(
    f: &MachineFunction,
    cfg: &Cfg,
    ranges: &Query<'_>,
    Known { ranges: known, entering: entered }: &mut Known,
    mut pred: Block,
    way: &[Block],
) -> Option<Block> {
    let (at, mut last) = (ranges.edge(pred, way[0]), None);
    known.clear();
    for &block in way.iter().take_while(|&&block| cfg.preds(block).len() <= MAX_PREDS) {
        let (phis, rest) = f.insts(block).split_at(f.phis(block).len());
        let range = |known: &SparseMap<VReg, Range>, value: Operand| {
            value.vreg().and_then(|vreg| known.get(vreg)).copied().or_else(|| ranges.at(value, at))
        };
        let entering = |&phi| {
            let (value, _) = f.incoming(phi).find(|entry| entry.1 == pred)?;
            // An earlier round may have left a phi with one value.
            let earlier = value.vreg().map(|vreg| f.vregs[vreg].def).filter(|&def| f.opcode(def) == Opcode::PHI);
            let sole =
                earlier.filter(|&def| f[def].block() == pred).and_then(|def| f.sole_incoming(def, |value| value));
            Some((f.result(phi), range(known, sole.filter(|_| block == way[0]).unwrap_or(value))?))
        };
        entered.extend(phis.iter().filter_map(entering));
        entered.drain(..).for_each(|(vreg, range)| known.insert(vreg, range));
        for &inst in rest {
            // In a cycle, what is known on the edge may be of an earlier value of the same register.
            for vreg in f.defs(inst).iter().filter_map(|def| def.vreg()) {
                Range::of_type(f, f.vregs[vreg].ty).into_iter().for_each(|any| known.insert(vreg, any));
            }
            let is_older = |value: &Operand| value.vreg().is_none_or(|vreg| known.get(vreg).is_none());
            let is_old_comparison = f.opcode(inst) == Opcode::ICMP && f.uses(inst).iter().all(is_older);
            let result = match is_old_comparison {
                true => ranges.decide(inst, at).map(Range::truth),
                false => Range::of_result(f, inst, |value| range(known, value)),
            };
            result.into_iter().for_each(|range| known.insert(f.result(inst), range));
        }
        let terminator = f.terminator(block);
        last = (f.opcode(terminator) != Opcode::JUMP).then(|| (terminator, range(known, f.uses(terminator)[0])));
        pred = block;
    }
    let (terminator, tested) = last?;
    taken_successor(f, terminator, tested?.constant(f, f.type_of(f.uses(terminator)[0]))?)
}
