//! A pass that puts the blocks in any order, since the standard layout shows an emitter few of the legal ones.

use tiedown::Result;
use tiedown::mir::{Changed, MachineFunction, Pass, PassContext, Stage};

#[derive(Clone, Copy, PartialEq)]
pub enum Shuffle {
    /// Swaps some of the blocks.
    Some,
    /// Puts every block before those that lead to it.
    Reverse,
}

impl Pass for Shuffle {
    fn name(&self) -> &'static str {
        "shuffle"
    }

    fn stages(&self) -> &'static [Stage] {
        &[Stage::Allocated]
    }

    fn run(&mut self, f: &mut MachineFunction, _: &mut PassContext<'_>) -> Result<Changed> {
        let blocks = &mut f.layout[1..];
        if *self == Shuffle::Reverse {
            blocks.reverse();
            return Ok(Changed::ControlFlow);
        }
        let mut random = fastrand::Rng::with_seed(blocks.len() as u64);
        for _ in 0..blocks.len().div_ceil(3) {
            blocks.swap(random.usize(..blocks.len()), random.usize(..blocks.len()));
        }
        Ok(Changed::ControlFlow)
    }
}
