//! A tree of `or`, `shl` and `zext` over loads of neighbouring bytes.

use arrayvec::ArrayVec;
use tiedown_mir::{Flags, Inst, MachineFunction, Opcode, Operand};

use super::{MergeAccesses, def, integer, whole_bytes};

/// How many instructions before its root a tree's loads may be.
const WINDOW: usize = 48;

/// For each byte of a value, lowest first, the offset that it was loaded from. `None` is a zero byte.
type Bytes = [Option<i32>; 8];

/// What has been seen of a tree.
#[derive(Default)]
struct Tree {
    address: Option<Operand>,
    /// Every instruction below the root. Its capacity bounds the recursion.
    nodes: ArrayVec<Inst, 32>,
}

impl Tree {
    fn bytes_of(&mut self, f: &MachineFunction, value: Operand) -> Option<Bytes> {
        let inst = def(f, value)?;
        self.nodes.try_push(inst).ok()?;
        self.bytes_from(f, inst)
    }

    fn bytes_from(&mut self, f: &MachineFunction, inst: Inst) -> Option<Bytes> {
        let ty = f.vregs[Some(f.result(inst)).filter(|_| f[inst].num_defs() == 1)?].ty;
        let len = ty.bytes(f.word) as usize;
        integer(f, len as u32).filter(|&int| int == ty)?;
        let mut bytes = Bytes::default();
        match (f.opcode(inst), f.uses(inst)) {
            (Opcode::LOAD, &[address, Operand::Imm(offset)]) if f.effects(inst).is_movable() => {
                (*self.address.get_or_insert(address) == address).then_some(())?;
                for (byte, offset) in bytes[..len].iter_mut().zip(offset..) {
                    *byte = Some(offset.try_into().ok()?);
                }
            }
            (Opcode::ZEXT, &[narrow]) => bytes = self.bytes_of(f, narrow)?,
            (Opcode::BSWAP, &[value]) => {
                bytes = self.bytes_of(f, value)?;
                bytes[..len].reverse();
            }
            (Opcode::SHL, &[value, amount]) => {
                let by = whole_bytes(amount, len as u32)? as usize;
                bytes[by..len].copy_from_slice(&self.bytes_of(f, value)?[..len - by]);
            }
            (Opcode::OR, &[a, b]) => {
                bytes = self.bytes_of(f, a)?;
                for (byte, other) in bytes.iter_mut().zip(self.bytes_of(f, b)?) {
                    *byte = if other.is_none() { *byte } else { Some(byte.xor(other)?) };
                }
            }
            _ => return None,
        }
        Some(bytes)
    }
}

impl MergeAccesses {
    /// Replaces `root` with one wide load, if that is what it computes.
    pub(super) fn merge_loads(&mut self, f: &mut MachineFunction, root: Inst) -> Option<()> {
        let mut tree = Tree::default();
        let bytes = tree.bytes_from(f, root)?;
        let start = bytes.iter().position(Option::is_some)?;
        let run: ArrayVec<i64, 8> = bytes[start..].iter().map_while(|&byte| byte.map(i64::from)).collect();
        let ty =
            integer(f, run.len() as u32).filter(|_| run.len() > 1 && run.len() == bytes.iter().flatten().count())?;
        let step = run[1] - run[0];
        (step.abs() == 1 && run.windows(2).all(|pair| pair[1] - pair[0] == step)).then_some(())?;

        let read = tree.nodes.iter().map(|&node| f.effects(node).reads).collect();
        let before = || self.out.insts.iter().rev().take(WINDOW);
        let unwritten = || before().take_while(|&&inst| !f.effects(inst).writes.intersects(read));
        tree.nodes.iter().all(|node| unwritten().any(|inst| inst == node)).then_some(())?;
        if !std::mem::replace(&mut self.counted, true) {
            self.uses.compute(f);
        }
        tree.nodes.iter().all(|&node| self.uses.of(f.result(node).into()) <= 1).then_some(())?;

        self.out.pos = f[root].pos;
        let (result, first_new) = (f.result(root), f.vregs.len());
        let wide = f.vregs[result].ty;
        let uses = [tree.address?, Operand::Imm(run[0].min(run[run.len() - 1]))];
        let mut value = self.out.value(f, Opcode::LOAD, ty, &uses, Flags::NONE);
        if step < 0 {
            value = self.op(f, Opcode::BSWAP, ty, &[value]);
        }
        if ty != wide {
            value = self.op(f, Opcode::ZEXT, wide, &[value]);
        }
        if start > 0 {
            value = self.op(f, Opcode::SHL, wide, &[value, Operand::Const(wide, 8 * start as i64)]);
        }
        f.remove(root);
        self.out.define(f, result, value, first_new);

        Some(())
    }
}
