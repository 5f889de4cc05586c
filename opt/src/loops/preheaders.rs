//! Gives each loop one block that enters it and does nothing else, where other passes can put what must run before it.
//!
//! Needs generic MIR. A loop that an indirect branch enters gets none.

use tiedown_mir::{Block, Changed, Flags, MachineFunction, Opcode, Operand, Pass, PassContext, Result, Stage};

use super::{has_loops, preheader};
use crate::flow::can_retarget;

/// The `preheaders` pass.
#[derive(Default)]
pub struct Preheaders {
    entering: Vec<Operand>,
    staying: Vec<Operand>,
    layout: Vec<Block>,
}

impl Pass for Preheaders {
    fn name(&self) -> &'static str {
        "preheaders"
    }

    fn stages(&self) -> &'static [Stage] {
        &[Stage::Generic]
    }

    fn run(&mut self, f: &mut MachineFunction, cx: &mut PassContext<'_>) -> Result<Changed> {
        if !has_loops(f, cx) {
            return Ok(Changed::Nothing);
        }
        let flow = cx.analyses.frequencies(f);
        self.layout.clear();
        for index in 0..f.layout.len() {
            let header = f.layout[index];
            if let Some(this) = flow.loops.headed_by(header).filter(|&this| preheader(f, flow, this).is_none()) {
                let enters = |pred: Block| !flow.loops.contains(this, pred);
                let entries = || flow.cfg.preds(header).iter().copied().filter(|&pred| enters(pred));
                if entries().all(|pred| can_retarget(f, pred)) {
                    let block = f.blocks.push(Default::default());
                    f.blocks[block].cold = f.blocks[header].cold;
                    self.merge_entries(f, header, block, enters);
                    f.append(block, Opcode::JUMP, &[Operand::block(header)]);
                    entries().for_each(|pred| f.retarget(pred, header, block));
                    self.layout.push(block);
                }
            }
            self.layout.push(header);
        }
        std::mem::swap(&mut f.layout, &mut self.layout);
        Ok(if f.layout.len() == self.layout.len() { Changed::Nothing } else { Changed::ControlFlow })
    }
}

impl Preheaders {
    /// Has the values that enter the phis of `header` meet in `block` first.
    fn merge_entries(&mut self, f: &mut MachineFunction, header: Block, block: Block, enters: impl Fn(Block) -> bool) {
        for index in 0..f.phis(header).len() {
            let phi = f.insts(header)[index];
            tiedown_mir::refill(&mut self.entering, 1, Operand::None);
            f.defs(phi).clone_into(&mut self.staying);
            for (value, pred) in f.incoming(phi) {
                if enters(pred) { &mut self.entering } else { &mut self.staying }.extend([value, Operand::block(pred)]);
            }
            let mut value = self.entering[1];
            if self.entering.len() > 3 {
                let merged = f.new_vreg_like(f.result(phi));
                (self.entering[0], value) = (Operand::def(merged), merged.into());
                let merge = f.new_inst(Opcode::PHI, &self.entering, Flags::NONE, f[phi].pos);
                f.push(block, merge);
            }
            self.staying.extend([value, Operand::block(block)]);
            f.replace(phi, Opcode::PHI, &self.staying);
        }
    }
}
