//! Gives a phi the register that a branch has just found equal to a constant, in place of that constant.
//!
//! Needs generic MIR, and changes no edge. The register and the phi can then be one, and the edge needs no code. This
//! undoes what an optimiser's constant propagation did, so it runs after `simplify`.

use tiedown_mir::analysis::Cfg;
use tiedown_mir::{Block, Changed, IntCond, MachineFunction, Opcode, Operand, Pass, PassContext, Result, Stage};

/// How many of a phi's other values are searched for the register.
const MAX_SEARCHED: usize = 8;

/// The `reuse-compared` pass.
#[derive(Default)]
pub struct ReuseCompared;

impl Pass for ReuseCompared {
    fn name(&self) -> &'static str {
        "reuse-compared"
    }

    fn stages(&self) -> &'static [Stage] {
        &[Stage::Generic]
    }

    fn run(&mut self, f: &mut MachineFunction, cx: &mut PassContext<'_>) -> Result<Changed> {
        if f.layout.len() == 1 {
            return Ok(Changed::Nothing);
        }
        let (cfg, mut changed) = (cx.analyses.cfg(f), Changed::Nothing);
        for &block in cfg.rpo() {
            for index in 0..f.phis(block).len() {
                let phi = f.insts(block)[index];
                for at in (0..f.uses(phi).len()).step_by(2) {
                    if let [constant @ Operand::Const(ty, _), Operand::Block(pred, _)] = f.uses(phi)[at..at + 2]
                        && !ty.is_ref()
                        && let Some(value @ Operand::Reg(reg)) = equal_to(f, cfg, pred, block, constant)
                        && (f.opcode(f.vregs[reg.vreg].def) == Opcode::PHI
                            || f.incoming(phi).take(MAX_SEARCHED).any(|entry| entry.0 == value))
                    {
                        f.uses_mut(phi)[at] = value;
                        changed = Changed::Instructions;
                    }
                }
            }
        }
        Ok(changed)
    }
}

/// A value that equals `constant` on the edge from `from` to `to`.
fn equal_to(f: &MachineFunction, cfg: &Cfg, from: Block, to: Block, constant: Operand) -> Option<Operand> {
    let (from, to) = match (f.insts(from), cfg.preds(from)) {
        (&[only], &[pred]) if f.opcode(only) == Opcode::JUMP => (pred, from),
        _ => (from, to),
    };
    let branch = f.terminator(from);
    let (Opcode::BRANCH, &[Operand::Reg(flag), Operand::Block(yes, _), Operand::Block(no, _)]) =
        (f.opcode(branch), f.uses(branch))
    else {
        return None;
    };
    let compare = f.vregs[flag.vreg].def;
    let &[value, compared, Operand::IntCond(cond)] = f.uses(compare) else { return None };
    let cond = if yes == to { cond } else { cond.inverse() };
    (yes != no && cond == IntCond::Eq && compared == constant).then_some(value)
}
