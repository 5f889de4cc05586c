//! What both passes share: whether a block may be copied, what a copy costs, and the copying itself.

use tiedown_mir::{Block, Inst, InstDesc, JumpTable, MachineFunction, Opcode, Operand, Traits};

/// The size of a call or an epilogue, in ordinary instructions.
const BULKY: usize = 4;

/// The instructions that a copy of `block` adds in place of a jump to it, unless that is over `limit` or the block must
/// not be copied. Phis and copies of virtual registers cost nothing.
pub(crate) fn size(f: &MachineFunction, table: &[InstDesc], block: Block, limit: usize) -> Option<usize> {
    let mut size = 0;
    for &inst in f.insts(block) {
        let opcode = f.opcode(inst);
        size += match (opcode, f.uses(inst)) {
            (Opcode::PHI | Opcode::JUMP, _) | (Opcode::COPY, [Operand::Reg(_)]) => 0,
            (Opcode::PROLOGUE, _) => return None,
            (Opcode::EPILOGUE, _) => BULKY,
            // The embedder patches one address for such a call, and `longjmp` comes back to one.
            (_, &[Operand::Site(site), ..]) if f.sites[site].patchable || f.sites[site].returns_twice => return None,
            (_, [Operand::Site(_), ..]) => BULKY,
            _ if opcode.desc(table).traits.contains(Traits::UNIQUE) => return None,
            _ => 1,
        };
        if size > limit {
            return None;
        }
    }
    Some(size)
}

/// The instructions in the function, which growth is measured against.
pub(crate) fn function_size(f: &MachineFunction) -> usize {
    f.layout.iter().map(|&block| f.insts(block).len()).sum()
}

pub(crate) fn ends_in_jump(f: &MachineFunction, block: Block) -> bool {
    f.opcode(f.terminator(block)) == Opcode::JUMP
}

/// Whether the block ends in a jump to a computed label.
pub(crate) fn ends_in_goto(f: &MachineFunction, table: &[InstDesc], block: Block) -> bool {
    f.opcode(f.terminator(block)).desc(table).traits.contains(Traits::INDIRECT)
}

/// The table that the block branches through.
pub(crate) fn jump_table(f: &MachineFunction, block: Block) -> Option<JumpTable> {
    f.uses(f.terminator(block)).iter().rev().find_map(|operand| match *operand {
        Operand::Table(table) => Some(table),
        _ => None,
    })
}

/// Replaces `clones` with a copy of each instruction of `tail` after its phis. They keep the registers, call records
/// and jump table of the originals.
pub(crate) fn clone_body(f: &mut MachineFunction, tail: Block, clones: &mut Vec<Inst>) {
    f.insts(tail)[f.phis(tail).len()..].clone_into(clones);
    clones.iter_mut().for_each(|inst| *inst = f.clone_inst(*inst));
}

/// Puts `insts` where `block` has its jump.
pub(crate) fn replace_jump(f: &mut MachineFunction, block: Block, insts: impl IntoIterator<Item = Inst>) {
    f.remove(f.terminator(block));
    f.sweep(block);
    insts.into_iter().for_each(|inst| f.push(block, inst));
}
