//! Passes on natural loops.

mod counters;
mod hoist;
mod peel;
mod preheaders;
mod rotate;
pub(crate) mod steps;
mod unroll;

pub use counters::RewriteCounters;
pub use hoist::Hoist;
pub use peel::PeelLoops;
pub use preheaders::Preheaders;
pub use rotate::RotateLoops;
pub use steps::DelaySteps;
use tiedown_mir::analysis::{Flow, Loop};
use tiedown_mir::{Block, MachineFunction, Opcode, Operand, PassContext};
pub use unroll::UnrollLoops;

fn has_loops(f: &MachineFunction, cx: &mut PassContext<'_>) -> bool {
    f.layout.len() > 1 && !f.has_statepoints() && !cx.analyses.loops(f).2.is_empty()
}

/// The one block that enters a loop, if it does nothing else.
fn preheader(f: &MachineFunction, flow: &Flow, this: Loop) -> Option<Block> {
    let mut entries = flow.cfg.preds(flow.loops.header(this)).iter().filter(|&&pred| !flow.loops.contains(this, pred));
    let first = *entries.next()?;
    (entries.next().is_none() && f.opcode(f.terminator(first)) == Opcode::JUMP).then_some(first)
}

/// The blocks that go back to a loop's header.
fn latches(flow: &Flow, this: Loop) -> impl Iterator<Item = Block> + Clone {
    flow.cfg.preds(flow.loops.header(this)).iter().copied().filter(move |&pred| flow.loops.contains(this, pred))
}

/// The blocks that every way round a loop passes, from the last to the header.
fn spine(flow: &Flow, this: Loop) -> impl Iterator<Item = Block> {
    let last = latches(flow, this).reduce(|a, b| flow.dominators.common(a, b));
    std::iter::successors(last, |&block| flow.dominators.idom(block))
        .take_while(move |&it| flow.loops.contains(this, it))
}

/// A branch with one successor in a loop and one outside.
#[derive(Clone, Copy)]
struct Exit {
    condition: Operand,
    /// The value of the condition that stays in the loop.
    stays_if: bool,
    to: Block,
}

impl Exit {
    fn of(f: &MachineFunction, flow: &Flow, this: Loop, block: Block) -> Option<Exit> {
        let branch = f.terminator(block);
        let (Opcode::BRANCH, &[condition, Operand::Block(yes, _), Operand::Block(no, _)]) =
            (f.opcode(branch), f.uses(branch))
        else {
            return None;
        };
        let stays_if = flow.loops.contains(this, yes);
        (stays_if != flow.loops.contains(this, no)).then_some(Exit {
            condition,
            stays_if,
            to: if stays_if { no } else { yes },
        })
    }
}

fn is_innermost(flow: &Flow, this: Loop) -> bool {
    flow.loops.blocks(this).iter().all(|&block| flow.loops.innermost(block) == Some(this))
}
