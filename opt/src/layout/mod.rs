//! Block layout: orders the blocks so that likely paths fall through, with as few jumps as it can.
//!
//! It needs an allocated function with its prologues and epilogues placed. It leaves no unreachable block and no block
//! that only jumps, apart from the entry and landing pads. Each loop's warm blocks lie together, rotated so that an
//! exit test comes last, and cold blocks follow all others. A conditional branch still names both of its successors:
//! the emitter picks the polarity, and drops a jump to the next block.

mod merge;
mod order;
mod thread;

use tiedown_mir::{Changed, MachineFunction, Pass, PassContext, Result, Stage};

/// The `layout` pass.
#[derive(Debug, Default)]
pub struct Layout {
    threader: thread::Threader,
    orderer: order::Orderer,
    merger: merge::Merger,
}

impl Pass for Layout {
    fn name(&self) -> &'static str {
        "layout"
    }

    fn stages(&self) -> &'static [Stage] {
        &[Stage::Allocated]
    }

    fn run(&mut self, f: &mut MachineFunction, cx: &mut PassContext<'_>) -> Result<Changed> {
        if f.layout.len() == 1 {
            return Ok(Changed::Nothing);
        }
        let table = cx.target.instructions();
        // Threading comes first so that the analyses see fewer blocks. Cold marks must last until they have run.
        let threaded = self.threader.run(f, table, thread::Cold::Keep);
        if threaded.changed {
            cx.analyses.invalidate();
        }
        let flow = cx.analyses.estimates(f);
        self.orderer.run(f, flow);
        // Merging comes last, when it is known which blocks end in a jump anyway.
        if self.merger.run(f, table, flow) || threaded.kept_cold {
            self.threader.run(f, table, thread::Cold::Remove);
        }
        Ok(Changed::ControlFlow)
    }
}
