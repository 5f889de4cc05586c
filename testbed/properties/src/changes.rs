//! What each pass does to a module. Most passes leave a small one as it is, and it need not then be checked again.

use tiedown::mir::{Block, Inst, MachineFunction, Module, Stage};
use tiedown::{Context, Result};

/// A function as one step of the pipeline left it.
struct Change {
    step: usize,
    pass: &'static str,
    index: usize,
    function: MachineFunction,
}

/// Compiles `module`, and shows it to `check` as it was after each pass that changed it, up to the stage `last`.
pub fn after_each_change(
    cx: &mut Context,
    module: &Module,
    last: Stage,
    check: impl Fn(&Module) -> Result<()>,
) -> Result<()> {
    let mut changes: Vec<Change> = Vec::new();
    for (index, f) in module.functions.iter().enumerate() {
        let (mut step, own) = (0, changes.len());
        cx.compile_observed(f, &mut |pass, now| {
            step += 1;
            if now.stage <= last && !has_same_code(changes[own..].last().map_or(f, |change| &change.function), now) {
                changes.push(Change { step, pass, index, function: now.clone() });
            }
        })?;
    }
    changes.sort_by_key(|change| change.step);
    let mut current = module.clone();
    for step in changes.chunk_by(|a, b| a.step == b.step) {
        step.iter().for_each(|change| current.functions[change.index].copy_from(&change.function));
        check(&current).map_err(|error| error.context(format!("after {}", step[0].pass)))?;
    }
    Ok(())
}

fn has_same_code(a: &MachineFunction, b: &MachineFunction) -> bool {
    let same_inst = |&inst: &Inst| {
        (a.opcode(inst), a[inst].flags, a.operands(inst)) == (b.opcode(inst), b[inst].flags, b.operands(inst))
    };
    let same_block = |&block: &Block| a.insts(block) == b.insts(block) && a.insts(block).iter().all(same_inst);
    (a.stage, &a.layout, &a.sites, &a.tables, &a.labels) == (b.stage, &b.layout, &b.sites, &b.tables, &b.labels)
        && a.layout.iter().all(same_block)
}
