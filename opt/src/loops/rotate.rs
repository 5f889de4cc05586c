//! Moves a loop's test from its top to its bottom, and repeats it once before the loop.
//!
//! Needs generic MIR with preheaders. Afterwards the body is sure to run once the loop is entered, so its loads can be
//! hoisted, and each iteration takes one branch.

use tiedown_mir::{Changed, MachineFunction, Pass, PassContext, Result, Stage};

use super::{Exit, has_loops, latches, preheader};
use crate::flow::{Duplicator, size_of_copy};

/// The most instructions in a header that is repeated.
const MAX_SIZE: usize = 16;

/// The `rotate-loops` pass.
#[derive(Default)]
pub struct RotateLoops(Duplicator);

impl Pass for RotateLoops {
    fn name(&self) -> &'static str {
        "rotate-loops"
    }

    fn stages(&self) -> &'static [Stage] {
        &[Stage::Generic]
    }

    fn run(&mut self, f: &mut MachineFunction, cx: &mut PassContext<'_>) -> Result<Changed> {
        if !has_loops(f, cx) {
            return Ok(Changed::Nothing);
        }
        let flow = cx.analyses.frequencies(f);
        let chosen = flow.loops.iter().filter_map(|this| {
            let header = flow.loops.header(this);
            // A failed check is not how a loop ends.
            let ends = |block| Exit::of(f, flow, this, block).is_some_and(|exit| !flow.frequencies.is_cold(exit.to));
            let ends_above = |latch| match (f.insts(latch), flow.cfg.preds(latch)) {
                ([_], &[pred]) => ends(latch) || ends(pred),
                _ => ends(latch),
            };
            // An inner loop's header would become this one's too.
            let leads_inward = flow.cfg.succs(header).iter().any(|&to| flow.loops.headed_by(to).is_some());
            (ends(header) && !latches(flow, this).any(ends_above) && !leads_inward).then_some(())?;
            size_of_copy(f, &[header], MAX_SIZE).and(preheader(f, flow, this)).map(|entry| (entry, header))
        });
        let chosen: Vec<_> = chosen.collect();
        self.0.begin(f);
        for (entry, header) in chosen {
            let copy = self.0.copy(f, &[header]);
            f.retarget(entry, header, copy);
        }
        Ok(if self.0.finish(f, cx.analyses) { Changed::Instructions } else { Changed::Nothing })
    }
}
