//! Turns a call whose results are only returned into a tail call.
//!
//! LLVM's optimiser merges a function's returns, so the `ret` is as often in the next block as in the call's own.

use tiedown_mir::{Block, Inst, MachineFunction, Opcode, Operand};

/// `candidates` are the calls that may leave the frame early, each as its block and its index there.
pub fn convert(f: &mut MachineFunction, candidates: &[(Block, usize)]) {
    let mut bypassed = Vec::new();
    for &(block, index) in candidates {
        let &[call, terminator] = &f.insts(block)[index..] else { continue };
        let exit = match (f.opcode(terminator), f.uses(terminator)) {
            (Opcode::RET, _) => block,
            (Opcode::JUMP, &[Operand::Block(next, _)]) if returns_at_once(f, next) => next,
            _ => continue,
        };
        let returned = f.uses(f.terminator(exit));
        let from_call =
            |(&value, def): (&Operand, &Operand)| value == def.plain() || merges(f, value, exit, (def.plain(), block));
        if returned.len() > f.defs(call).len() || !returned.iter().zip(f.defs(call)).all(from_call) {
            continue;
        }
        let operands = f.uses(call).to_vec();
        f.replace(call, Opcode::TAIL_CALL, &operands);
        f.remove(terminator);
        f.sweep(block);
        bypassed.extend((exit != block).then_some(exit));
    }
    bypassed.sort_unstable();
    bypassed.dedup();
    for exit in bypassed {
        let preds = f.phis(exit).first().into_iter().flat_map(|&phi| f.incoming(phi).map(|entry| entry.1));
        let mut gone: Vec<_> = preds.filter(|&pred| f.opcode(f.terminator(pred)) == Opcode::TAIL_CALL).collect();
        gone.sort_unstable();
        f.retain_predecessors(exit, |pred| gone.binary_search(&pred).is_err());
    }
}

/// Beyond this many predecessors, searching a phi for each would take too long.
const MAX_MERGED: usize = 256;

fn returns_at_once(f: &MachineFunction, block: Block) -> bool {
    let is_small_phi = |&inst: &Inst| f.opcode(inst) == Opcode::PHI && f.uses(inst).len() <= 2 * MAX_MERGED;
    matches!(f.insts(block), [phis @ .., last] if f.opcode(*last) == Opcode::RET && phis.len() <= 2 && phis.iter().all(is_small_phi))
}

/// Whether `value` is a phi of `block` with this entry.
fn merges(f: &MachineFunction, value: Operand, block: Block, entry: (Operand, Block)) -> bool {
    let mut phis = f.phis(block).iter();
    block != entry.1
        && phis.any(|&phi| value.vreg() == Some(f.result(phi)) && f.incoming(phi).any(|found| found == entry))
}
