//! A pass that puts the blocks in any order, since the standard layout shows an emitter few of the legal ones.

use tiedown::Result;
use tiedown::mir::{Changed, FastSet, MachineFunction, Pass, PassContext, Stage};

pub enum Shuffle {
    /// Swaps some of the blocks.
    Swap,
    /// Puts one side of each branch before the branch.
    ArmsFirst,
}

impl Pass for Shuffle {
    fn name(&self) -> &'static str {
        "shuffle"
    }

    fn stages(&self) -> &'static [Stage] {
        &[Stage::Allocated]
    }

    fn run(&mut self, f: &mut MachineFunction, cx: &mut PassContext<'_>) -> Result<Changed> {
        let (count, mut random) = (f.layout.len() - 1, fastrand::Rng::with_seed(f.layout.len() as u64 - 1));
        match self {
            Shuffle::Swap => {
                (0..count.div_ceil(3)).for_each(|_| f.layout.swap(random.usize(1..=count), random.usize(1..=count)))
            }
            Shuffle::ArmsFirst => {
                let cfg = cx.analyses.cfg(f);
                let branches = f.layout.iter().map(|&block| cfg.succs(block)).filter(|sides| sides.len() == 2);
                let early: FastSet<_> = branches.map(|sides| sides[random.usize(..2)]).collect();
                f.layout[1..].sort_by_key(|block| !early.contains(block));
            }
        }
        Ok(Changed::ControlFlow)
    }
}
