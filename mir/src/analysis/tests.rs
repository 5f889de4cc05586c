use petgraph::algo::dominators::simple_fast;

use super::*;
use crate::{Block, Libcall, Opcode, Operand, Signature, Type};

/// A function whose block `n` branches to `edges[n]`.
fn graph(edges: &[Vec<u32>]) -> MachineFunction {
    let mut f = MachineFunction::new("graph", Libcall::Memcpy.symbol(), Signature::default(), Type::I64);
    for succs in edges {
        let block = f.new_block();
        let succs: Vec<_> = succs.iter().map(|&succ| Operand::block(Block::from_u32(succ))).collect();
        f.append(block, if succs.is_empty() { Opcode::RET } else { Opcode::SWITCH }, &succs);
    }
    f
}

fn random_graphs() -> impl Iterator<Item = MachineFunction> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut below = move |bound: u32| random.u32(..bound);
    (0..2000).map(move |_| {
        let blocks = 2 + below(14);
        graph(&(0..blocks).map(|_| (0..below(4)).map(|_| 1 + below(blocks - 1)).collect()).collect::<Vec<_>>())
    })
}

#[test]
fn dominators_agree_with_petgraph() {
    let mut analyses = Analyses::default();
    for f in random_graphs() {
        analyses.invalidate();
        let (cfg, ours) = analyses.dominators(&f);
        let oracle = simple_fast(cfg, f.entry());
        for &b in &f.layout {
            assert_eq!(ours.idom(b), oracle.immediate_dominator(b));
            assert!(ours.children(b).all(|child| ours.idom(child) == Some(b)));
            for &a in &f.layout {
                assert_eq!(ours.dominates(a, b), oracle.dominators(b).is_some_and(|mut all| all.any(|x| x == a)));
            }
        }
    }
}

#[test]
fn a_loop_is_what_reaches_a_latch_without_passing_the_header() {
    let mut analyses = Analyses::default();
    for f in random_graphs() {
        analyses.invalidate();
        let (cfg, dominators, loops) = analyses.loops(&f);
        let edges = || cfg.rpo().iter().flat_map(|&from| cfg.succs(from).iter().map(move |&to| (from, to)));
        let retreating = || edges().filter(|&(from, to)| cfg.rpo_index(to) <= cfg.rpo_index(from));
        assert_eq!(cfg.has_cycles(), retreating().next().is_some());
        assert_eq!(loops.is_irreducible(), retreating().any(|(from, to)| !dominators.dominates(to, from)));
        for &header in cfg.rpo() {
            let mut work: Vec<_> = cfg.preds(header).iter().filter(|&&p| dominators.dominates(header, p)).collect();
            assert_eq!(loops.headed_by(header).is_some(), !work.is_empty());
            assert!(dominators.idom(header).is_none_or(|idom| loops.place(idom) < loops.place(header)));
            let Some(this) = loops.headed_by(header) else { continue };
            let mut body = std::collections::BTreeSet::from([header]);
            while let Some(&block) = work.pop() {
                if cfg.is_reachable(block) && body.insert(block) {
                    work.extend(cfg.preds(block));
                }
            }
            assert_eq!(body, loops.blocks(this).iter().copied().collect());
            assert!(f.layout.iter().all(|block| loops.contains(this, *block) == body.contains(block)));
        }
    }
}

#[test]
fn what_enters_a_nest_of_loops_leaves_it() {
    let mut f = graph(&[vec![1], vec![2], vec![2, 3], vec![1, 4, 5], vec![], vec![]]);
    f.blocks[Block::from_u32(5)].cold = true;
    let mut analyses = Analyses::default();
    let frequencies = &analyses.frequencies(&f).frequencies;
    let rounded: Vec<_> = f.layout.iter().map(|&block| frequencies.block(block).round() as u32).collect();
    assert_eq!(rounded, [1, 16, 255, 16, 1, 0]);
    let cold: Vec<_> = f.layout.iter().map(|&block| frequencies.is_cold(block)).collect();
    assert_eq!(cold, [false, false, false, false, false, true]);
}

#[test]
fn a_value_used_in_a_loop_is_live_around_it() {
    let mut f = graph(&[vec![1], vec![2], vec![1, 3], vec![]]);
    let [value, copy] = [f.new_vreg(Type::I64), f.new_vreg(Type::I64)];
    for (block, operands) in
        [(0, [Operand::def(value), Operand::Const(Type::I64, 1)]), (1, [Operand::def(copy), value.into()])]
    {
        let inst = f.new_inst(Opcode::COPY, &operands, crate::Flags::NONE, crate::SourcePos(0));
        f.insert(Block::from_u32(block), 0, inst);
    }
    let mut analyses = Analyses::default();
    let (_, liveness) = analyses.liveness(&f);
    let live: Vec<_> = f.layout.iter().map(|&b| (liveness.live_in(b).len(), liveness.live_out(b).len())).collect();
    assert_eq!(live, [(0, 1), (1, 1), (1, 1), (0, 0)]);
}
