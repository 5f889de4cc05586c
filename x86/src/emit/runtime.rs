//! Code that a runtime takes part in: faults that continue, patches, invalidation and the stack limit.

use tiedown_codegen::{Mark, Window};
use tiedown_mir::code::{PatchKind, PatchSite};
use tiedown_mir::{
    Block, Flags, Inst, MachineFunction, Opcode, Operand, PReg, Reach, Result, Scalar, SourcePos, StackLimit, Type,
    VmField,
};

use super::branch::JMP;
use super::frame::Unwinding;
use super::{Emit, at, flags, reg};
use crate::abi::{ABI, reloc};
use crate::registers::{RAX, RCX, RSP};
use crate::table::{Cond, Op, Width, Width::*};

const NOP: u8 = 0x90;
/// `test eax, imm32`, which one byte turns into a jump and back.
const IDLE_JUMP: u8 = 0xA9;

/// What is still to be done for the function at hand.
#[derive(Default)]
pub(super) struct Pending {
    /// The traps of the stack limit, with no frame and with one.
    overflows: [Option<Mark>; 2],
    /// The last offset that invalidating will patch. At first that is the entry.
    pub(super) patched: u32,
}

impl Pending {
    #[inline]
    pub(super) fn clear(&mut self) {
        *self = Pending::default();
    }
}

fn continues(f: &MachineFunction, inst: Inst) -> bool {
    let is_address = |operand: &Operand| matches!(operand, Operand::Address { .. });
    f[inst].flags.trap == Some(Flags::CONTINUES) && f.operands(inst).iter().any(is_address)
}

impl Emit<'_> {
    fn close_window(&mut self, inst: Inst, end: (Option<Operand>, Mark)) {
        let (f, framed) = (self.f, self.unwinding == Unwinding::Framed);
        self.asm.close_window(f, (inst, self.rest.len()), framed, end, |inst| continues(f, inst));
    }

    pub(super) fn jump_if_faulted(&mut self, inst: Inst, faulted: Block, otherwise: Block) {
        self.close_window(inst, (None, faulted.into()));
        self.jump(otherwise);
    }

    pub(super) fn set_if_faulted(&mut self, inst: Inst, d: Operand) {
        self.clear(d);
        let after = self.here();
        self.forget_flags();
        self.close_window(inst, (Some(d), after));
    }

    /// Emits what comes after the last block.
    #[inline]
    pub(super) fn out_of_line(&mut self) -> Result<()> {
        let windows = self.asm.take_windows();
        if !windows.is_empty() {
            self.repeat_windows(&windows)?;
        }
        let Some(limit) = self.f.stack_limit else { return Ok(()) };
        for (mark, framed) in self.pending.overflows.into_iter().zip([false, true]) {
            let Some(mark) = mark else { continue };
            self.begin_out_of_line(framed);
            self.asm.bind(mark, self.code);
            self.trap = Some(limit.code);
            self.put(Op::UD2, W32, &[]);
        }
        Ok(())
    }

    fn begin_out_of_line(&mut self, framed: bool) {
        self.describe_frame(framed);
        if self.code.positions.last().is_some_and(|last| last.1 != SourcePos::default()) {
            self.code.positions.push((self.offset(), SourcePos::default()));
        }
    }

    #[cold]
    fn repeat_windows(&mut self, windows: &[Window]) -> Result<()> {
        let f = self.f;
        for window in windows {
            self.begin_out_of_line(window.framed);
            self.rest = window.insts(f);
            while let Some((&inst, rest)) = self.rest.split_first() {
                (self.rest, self.trap) = (rest, f[inst].flags.trap);
                if !continues(f, inst) {
                    self.inst(inst)?;
                    continue;
                }
                self.asm.continue_here(self.code);
                self.forget_flags();
                if let Some(loaded) = f.defs(inst).first().and_then(|def| def.preg()) {
                    self.number(loaded, Type::I64, 0);
                }
            }
            window.flag.into_iter().for_each(|d| self.put(Op::MOV_RI, W32, &[d, Operand::Imm(1)]));
            self.jump_to(window.next);
        }
        self.asm.check_windows(f, self.code)
    }

    pub(super) fn load_patched(&mut self, width: Width, d: Operand, id: i64, scalar: i64) {
        let slot = self.asm.patchable(id as u64, Type::of(Scalar::ALL[scalar as usize]));
        // Any symbol gives the form that is relative to the next instruction.
        self.put(Op::MOV, width, &[d, at(0), Operand::Symbol(self.f.symbol, 0), Operand::None]);
        if let Some(reloc) = self.code.relocs.pop() {
            self.fixup(reloc.offset, slot, reloc.addend as i32);
        }
    }

    pub(super) fn jump_patched(&mut self, id: i64, set: Block, unset: Block) {
        let if_set = Some(set) != self.next;
        let (taken, other) = if if_set { (set, unset) } else { (unset, set) };
        self.code.patch_sites.push(PatchSite {
            id: id as u64,
            offset: self.offset(),
            kind: PatchKind::Jump { if_set },
        });
        self.code.bytes.extend_from_slice(&[if if_set { IDLE_JUMP } else { JMP }, 0, 0, 0, 0]);
        self.fixup(self.offset() - 4, taken.into(), -4);
        self.forget_flags();
        self.jump(other);
    }

    /// Invalidating patches the next byte, which is the start of the block at `index`. No branch may lead to that.
    #[cold]
    pub(super) fn keep_apart_from_patch(&mut self, index: usize) {
        let (f, block) = (self.f, self.f.layout[index]);
        if self.offset() == 0 && !f.sites.values().any(|site| site.invalidatable) {
            return;
        }
        if self.entries.get(block).is_none() {
            flags::count_edges(f, self.entries);
        }
        let last = f.terminator(f.layout[index - 1]);
        let falls_in = match (f.opcode(last), f.uses(last)) {
            (Opcode::INVOKE, &[.., normal, _]) | (_, &[.., normal]) => normal.as_block() == Some(block),
            _ => false,
        };
        if !falls_in || self.entries[block].edges > 1 {
            self.code.bytes.push(NOP);
        }
    }

    /// Traps if the stack would pass its limit by reaching `bytes` below `top`. It changes only the flags.
    #[cold]
    pub(super) fn check_stack(&mut self, limit: StackLimit, top: PReg, bytes: u32, framed: bool) {
        let (scratch, red_zone) = (reg(if top == RAX { RCX } else { RAX }), [at(-8), reg(RSP), Operand::None]);
        let (offset, base, far) = match limit.field {
            VmField::Pinned { register, offset } => (offset, reg(ABI.pinned[usize::from(register)]), None),
            VmField::Symbol(symbol) if symbol.reach() == Reach::Near => (0, Operand::Symbol(symbol, 0), None),
            VmField::Symbol(symbol) => (0, scratch, Some(symbol)),
        };
        if far.is_none() && bytes <= StackLimit::SLACK {
            self.put(Op::CMP, W64, &[reg(top), at(offset), base, Operand::None]);
            return self.overflow_if_below(framed);
        }
        let [address, sp, none] = red_zone;
        self.put(Op::MOV_MR, W64, &[address, sp, none, scratch]);
        far.into_iter().for_each(|symbol| self.through_table(Op::MOV, &[scratch], reloc::REX_GOTPCRELX, symbol));
        self.put(Op::MOV, W64, &[scratch, at(offset), base, none]);
        self.put(Op::ADD_RI, W64, &[scratch, scratch, Operand::Imm(bytes.into())]);
        self.overflow_if_below(framed);
        self.put(Op::CMP, W64, &[reg(top), scratch]);
        self.put(Op::MOV, W64, &[scratch, address, sp, none]);
        self.overflow_if_below(framed);
    }

    pub(super) fn overflow_if_below(&mut self, framed: bool) {
        let overflow = *self.pending.overflows[usize::from(framed)].get_or_insert_with(|| self.asm.new_mark());
        self.jump_if(Cond::B, overflow);
    }
}
