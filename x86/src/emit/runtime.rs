//! Code that a runtime takes part in: faults that continue, patches, invalidation and the stack limit.
//!
//! An access that continues is an ordinary instruction. Allocation may have put moves between it and the `faulted` that
//! asks about it, so what lies between, its *window*, is repeated out of line. A fault goes on there.

use std::ops::Range;

use tiedown_codegen::{Assembler, Mark};
use tiedown_mir::code::{PatchKind, PatchSite};
use tiedown_mir::{
    Block, Code, Error, Flags, Inst, Opcode, Operand, PReg, Reach, Result, Scalar, SourcePos, StackLimit, Type, VmField,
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
    windows: Vec<Window>,
    /// Where each access that continues goes on, in order.
    continuations: Vec<Mark>,
    /// The traps of the stack limit, with no frame and with one.
    overflows: [Option<Mark>; 2],
    /// The last offset that invalidating will patch. At first that is the entry.
    pub(super) patched: u32,
}

struct Window {
    block: Block,
    insts: Range<usize>,
    framed: bool,
    /// The register to set, if any, and where to go then.
    end: (Option<Operand>, Mark),
}

impl Pending {
    #[inline]
    pub(super) fn clear(&mut self) {
        self.windows.clear();
        self.continuations.clear();
        (self.overflows, self.patched) = Default::default();
    }

    /// Lists the continuations, once offsets are final.
    #[inline]
    pub(super) fn finish(&self, assembler: &Assembler, code: &mut Code) {
        let accesses = code.traps.iter().filter(|trap| trap.1 == Flags::CONTINUES);
        let pairs = self.continuations.iter().zip(accesses);
        code.continuations.extend(pairs.filter_map(|(&mark, &(access, _))| Some((access, assembler.offset(mark)?))));
    }
}

impl Emit<'_> {
    fn continues(&self, inst: Inst) -> bool {
        let is_address = |operand: &Operand| matches!(operand, Operand::Address { .. });
        self.f[inst].flags.trap == Some(Flags::CONTINUES) && self.f.operands(inst).iter().any(is_address)
    }

    /// Notes what a fault since the last such instruction must do on reaching `inst`.
    fn close_window(&mut self, inst: Inst, end: (Option<Operand>, Mark)) {
        let block = self.f[inst].block();
        let before = &self.f.insts(block)[..self.f.insts(block).len() - self.rest.len() - 1];
        let start = before.iter().rposition(|&inst| self.f.opcode(inst) == Op::SET_FAULTED.at(W32)).unwrap_or(0);
        if let Some(first) = (start..before.len()).find(|&index| self.continues(before[index])) {
            let framed = self.unwinding == Unwinding::Framed;
            self.pending.windows.push(Window { block, insts: first..before.len(), framed, end });
        }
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
        if !self.pending.windows.is_empty() {
            self.repeat_windows()?;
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
    fn repeat_windows(&mut self) -> Result<()> {
        let (f, accesses) = (self.f, self.code.traps.iter().filter(|trap| trap.1 == Flags::CONTINUES).count());
        for Window { block, insts, framed, end: (flag, next) } in std::mem::take(&mut self.pending.windows) {
            self.begin_out_of_line(framed);
            self.rest = &f.insts(block)[insts];
            while let Some((&inst, rest)) = self.rest.split_first() {
                (self.rest, self.trap) = (rest, f[inst].flags.trap);
                if !self.continues(inst) {
                    self.inst(inst)?;
                    continue;
                }
                let mark = self.here();
                self.pending.continuations.push(mark);
                self.forget_flags();
                if let Some(loaded) = f.defs(inst).first().and_then(|def| def.preg()) {
                    self.number(loaded, Type::I64, 0);
                }
            }
            flag.into_iter().for_each(|d| self.put(Op::MOV_RI, W32, &[d, Operand::Imm(1)]));
            self.jump_to(next);
        }
        if self.pending.continuations.len() != accesses {
            return Err(Error::invalid_ir("an access that continues has no `faulted` in its block").in_function(f));
        }
        Ok(())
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
