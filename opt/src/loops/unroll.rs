//! Replaces a small innermost loop that runs a few times, by constants, with that many copies of its body.
//!
//! Needs generic MIR with preheaders. It leaves the loop behind the copies, for `simplify` to find unreachable. Indices
//! become constants, so an array that the loop walks may then be kept in registers.

use tiedown_mir::analysis::{Flow, Loop};
use tiedown_mir::eval::fold;
use tiedown_mir::{Block, Changed, MachineFunction, Opcode, Operand, Pass, PassContext, Result, Stage, Type};

use super::{Exit, has_loops, is_innermost, latches, preheader, spine};
use crate::checks::{Counter, comparison, offset};
use crate::flow::{Duplicator, size_of_copy};

const MAX_TRIPS: usize = 17;
/// The most instructions in all the copies, apart from the step, the test and the branch, which fold.
const MAX_SIZE: usize = 200;
const CONTROL_SIZE: usize = 3;

/// The `unroll-loops` pass.
#[derive(Default)]
pub struct UnrollLoops(Duplicator);

impl Pass for UnrollLoops {
    fn name(&self) -> &'static str {
        "unroll-loops"
    }

    fn stages(&self) -> &'static [Stage] {
        &[Stage::Generic]
    }

    fn run(&mut self, f: &mut MachineFunction, cx: &mut PassContext<'_>) -> Result<Changed> {
        if !has_loops(f, cx) {
            return Ok(Changed::Nothing);
        }
        let (flow, mut budget) = (cx.analyses.frequencies(f), 2 * MAX_SIZE + f.num_insts() / 2);
        let chosen = flow.loops.iter().filter_map(|this| {
            let (entry, size) = (preheader(f, flow, this)?, size_of_copy(f, flow.loops.blocks(this), MAX_SIZE)?);
            (is_innermost(flow, this) && !flow.frequencies.is_cold(entry)).then_some(())?;
            let trips = spine(flow, this).find_map(|block| trips(f, flow, this, entry, block))?;
            let total = (trips - 1) * size.saturating_sub(CONTROL_SIZE);
            budget = budget.checked_sub(total).filter(|_| total <= MAX_SIZE)?;
            Some((this, entry, trips))
        });
        let chosen: Vec<_> = chosen.collect();
        self.0.begin(f);
        for (this, entry, trips) in chosen {
            let (blocks, mut entries) = (flow.loops.blocks(this), vec![entry]);
            for _ in 0..trips {
                let copy = self.0.copy(f, blocks);
                entries.drain(..).for_each(|entry| f.retarget(entry, blocks[0], copy));
                entries.extend(latches(flow, this).map(|latch| self.0.latest(latch)));
            }
            // It never runs, so peeling should leave it alone.
            f.blocks[blocks[0]].cold = true;
        }
        Ok(if self.0.finish(f, cx.analyses) { Changed::Instructions } else { Changed::Nothing })
    }
}

/// How often the test that ends `block` runs, if it leaves the loop when a counter passes a constant.
fn trips(f: &MachineFunction, flow: &Flow, this: Loop, entry: Block, block: Block) -> Option<usize> {
    let exit = Exit::of(f, flow, this, block)?;
    let (tested, limit, cond) = comparison(f, f.vregs[exit.condition.vreg()?].def)?;
    let (counter, ahead) = offset(f, tested).unwrap_or((tested, 0));
    let phi = f.vregs[counter.vreg()?].def;
    (f.opcode(phi) == Opcode::PHI && f[phi].block() == flow.loops.header(this)).then_some(())?;
    let step = Counter::of(f, &flow.dominators, phi)?.step;
    let first = f.incoming(phi).find(|incoming| incoming.1 == entry)?.0.number()?.wrapping_add(ahead);
    (0..MAX_TRIPS)
        .map_while(|trip| {
            let value = f.constant(f.type_of(tested), first.wrapping_add(step.wrapping_mul(trip as i64)));
            fold(Opcode::ICMP, Type::I1, &[value, limit, Operand::IntCond(cond)], f.word)?.0.number()
        })
        .position(|outcome| outcome != i64::from(exit.stays_if))
        .map(|trip| trip + 1)
}
