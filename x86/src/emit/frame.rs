//! Prologues, epilogues, stack probes and their unwind information.
//!
//! A prologue may come anywhere, so it leaves every register but the stack and frame pointers as it found it. The
//! stack never moves more than a page past its last access, so it cannot step over a guard page.

use tiedown_mir::code::Unwind;
use tiedown_mir::{Opcode, Operand, PReg};

use super::{Emit, at, reg};
use crate::abi::ABI;
use crate::registers::{GENERAL, RAX, RBP, RBX, RSP};
use crate::table::{Cond, Op, Width::*};

const PAGE: i32 = 4096;
/// A frame of more pages is probed in a loop.
const UNROLLED_PAGES: i32 = 4;

/// What the unwind information says so far.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Unwinding {
    Bare,
    Framed,
    /// The frame is gone, but registers are still said to be saved in it: they are, until the stack grows again.
    Leaving,
    /// Nothing that later code can rely on.
    Moved,
}

impl Emit<'_> {
    pub(super) fn unwind(&mut self, change: Unwind) {
        self.code.unwind.push((self.offset(), change));
    }

    /// Makes the unwind information say that the whole frame exists here, or none of it.
    #[inline]
    pub(super) fn describe_frame(&mut self, framed: bool) {
        let wanted = if framed { Unwinding::Framed } else { Unwinding::Bare };
        if self.unwinding != wanted {
            let changes =
                if (self.unwinding, wanted) == (Unwinding::Leaving, Unwinding::Framed) { 1 } else { usize::MAX };
            let offset = self.offset();
            let state = self.code.frame.unwind_state(&ABI, framed).take(changes);
            self.code.unwind.extend(state.map(|change| (offset, change)));
            self.unwinding = wanted;
        }
    }

    /// Notes that the stack pointer is now `depth` below the CFA, if that is what locates the CFA.
    fn moved_to(&mut self, depth: i32) {
        if !self.f.frame_pointer {
            self.unwind(Unwind::Cfa(RSP, depth));
        }
    }

    /// The address that is `offset` from the CFA, while the whole frame exists.
    pub(super) fn in_frame(&self, offset: i32) -> [Operand; 3] {
        let (base, cfa) = self.code.frame.cfa;
        [at(cfa + offset), reg(base), Operand::None]
    }

    /// How many of the saved registers are pushed. The others are SSE registers.
    fn pushed(&self) -> usize {
        self.code.frame.saved.iter().take_while(|(reg, _)| GENERAL.contains(*reg)).count()
    }

    pub(super) fn prologue(&mut self) {
        if let Some(limit) = self.f.stack_limit {
            self.check_stack(limit, RSP, self.code.frame.size + self.code.frame.realign.unwrap_or(0), false);
        }
        let (pushed, mut depth) = (self.pushed(), 8);
        for index in 0..pushed + self.code.frame.saved_pinned.len() {
            let frame = &self.code.frame;
            let (saved, offset) = if index < pushed { frame.saved[index] } else { frame.saved_pinned[index - pushed] };
            self.put(Op::PUSH, W64, &[reg(saved)]);
            depth = -offset;
            if index == 0 || !self.f.frame_pointer {
                self.unwind(Unwind::Cfa(RSP, depth));
            }
            self.unwind(Unwind::Saved(saved, offset));
            if index == 0 && self.f.frame_pointer {
                self.move_register(RBP, RSP);
                self.unwind(Unwind::Cfa(RBP, depth));
            }
        }
        self.grow(depth, self.code.frame.size as i32);
        for index in pushed..self.code.frame.saved.len() {
            let (saved, offset) = self.code.frame.saved[index];
            let [address, base, none] = self.in_frame(offset);
            self.put(Op::MOVUPS_MR, W32, &[address, base, none, reg(saved)]);
            self.unwind(Unwind::Saved(saved, offset));
        }
        if let Some(align) = self.code.frame.realign {
            self.realign(align as i32);
        }
        if self.code.frame.base == ABI.base_pointer {
            self.move_register(ABI.base_pointer, RSP);
        }
        self.unwinding = Unwinding::Framed;
    }

    pub(super) fn lower_stack(&mut self, bytes: i32) {
        self.put(Op::SUB_RI, W64, &[reg(RSP), reg(RSP), Operand::Imm(bytes.into())]);
    }

    /// Reads the top of the stack, which faults in a guard page.
    fn probe(&mut self) {
        self.put(Op::TEST, W32, &[at(0), reg(RSP), Operand::None, reg(RAX)]);
    }

    /// Moves the stack pointer from `depth` below the CFA to `size` below it.
    fn grow(&mut self, mut depth: i32, size: i32) {
        if size - depth > UNROLLED_PAGES * PAGE {
            // The loop's bound locates the CFA if a probe faults, so it is in a register that unwinders restore.
            let is_saved = self.code.frame.saved.iter().any(|&(saved, _)| saved == RBX);
            self.put(Op::PUSH, W64, &[reg(RBX)]);
            self.moved_to(depth + 8);
            if !is_saved {
                self.unwind(Unwind::Saved(RBX, -depth - 8));
            }
            let span = (size - depth - 8) / PAGE * PAGE;
            depth += 8 + span;
            self.put(Op::LEA, W64, &[reg(RBX), at(-span), reg(RSP), Operand::None]);
            if !self.f.frame_pointer {
                self.unwind(Unwind::Cfa(RBX, depth));
            }
            let again = self.here();
            self.lower_stack(PAGE);
            self.probe();
            self.put(Op::CMP, W64, &[reg(RSP), reg(RBX)]);
            self.jump_if(Cond::NE, again);
            self.moved_to(depth);
            self.put(Op::MOV, W64, &[reg(RBX), at(span), reg(RSP), Operand::None]);
            if !is_saved {
                self.unwind(Unwind::Restored(RBX));
            }
        }
        while depth < size {
            let step = (size - depth).min(PAGE);
            if step == 8 {
                self.put(Op::PUSH, W64, &[reg(RAX)])
            } else {
                self.lower_stack(step)
            }
            depth += step;
            self.moved_to(depth);
            if step == PAGE {
                self.probe();
            }
        }
    }

    fn realign(&mut self, align: i32) {
        let (step, far) = (align.min(PAGE), self.code.frame.size as i32 + align >= PAGE);
        if far {
            self.probe();
        }
        self.put(Op::AND_RI, W64, &[reg(RSP), reg(RSP), Operand::Imm((-step).into())]);
        if far {
            let again = self.here();
            self.probe();
            self.put(Op::TEST_RI, W32, &[reg(RSP), Operand::Imm((align - 1).into())]);
            self.unless(Cond::E, |this| {
                this.lower_stack(PAGE);
                this.jump_to(again);
            });
        }
    }

    /// Puts the stack pointer back in a landing pad, where a callee that pops may have left it `popped` too high, or
    /// lower after tail calls of its own.
    pub(super) fn settle_stack(&mut self, popped: Option<u32>) {
        if let Some(popped) = popped {
            return self.lower_stack(popped as i32);
        }
        let [address, base, none] = self.in_frame(-(self.code.frame.size as i32));
        self.put(Op::LEA, W64, &[reg(RSP), address, base, none]);
        if let Some(align) = self.code.frame.realign {
            self.realign(align as i32);
        }
    }

    /// Loads a saved register back from the frame.
    pub(super) fn reload_saved(&mut self, (saved, offset): (PReg, i32)) {
        let [address, base, none] = self.in_frame(offset);
        let (op, width) = if GENERAL.contains(saved) { (Op::MOV, W64) } else { (Op::MOVUPS, W32) };
        self.put(op, width, &[reg(saved), address, base, none]);
        self.unwind(Unwind::Restored(saved));
    }

    pub(super) fn epilogue(&mut self) {
        let (pushed, saved) = (self.pushed(), self.code.frame.saved.len());
        (pushed..saved).for_each(|index| self.reload_saved(self.code.frame.saved[index]));
        let depth = 8 + 8 * pushed as i32;
        if self.f.dynamic_stack || self.code.frame.realign.is_some() {
            let [address, base, none] = self.in_frame(-depth);
            self.put(Op::LEA, W64, &[reg(RSP), address, base, none]);
        } else if self.code.frame.size as i32 > depth {
            self.add_number(W64, reg(RSP), reg(RSP), (self.code.frame.size as i32 - depth).into());
            self.moved_to(depth);
        }
        // The red zone keeps what was popped intact for as long as it takes to leave.
        for index in (0..pushed).rev() {
            let (saved, offset) = self.code.frame.saved[index];
            self.put(Op::POP, W64, &[reg(saved)]);
            if index == 0 || !self.f.frame_pointer {
                self.unwind(Unwind::Cfa(RSP, -offset - 8));
            }
        }
        self.unwinding = if pushed == saved { Unwinding::Leaving } else { Unwinding::Moved };
        if !self.rest.first().is_none_or(|&next| matches!(self.f.opcode(next), Opcode::RET | Opcode::TAIL_CALL)) {
            self.describe_frame(false);
        }
    }

    /// Defines `d` as `bytes` of new stack, just above the outgoing arguments.
    pub(super) fn alloca(&mut self, d: Operand, bytes: Operand, align_log2: i64) {
        let (rsp, outgoing) = (reg(RSP), i64::from(self.code.frame.outgoing));
        let align = (1 << align_log2).max(self.code.frame.realign.unwrap_or(ABI.stack_align).into());
        // Padding keeps both the memory and the arguments below it aligned.
        let below = (outgoing as u64).next_multiple_of(self.code.frame.realign.unwrap_or(1).into()) as i64;
        self.put(Op::LEA, W64, &[d, at(outgoing as i32), rsp, Operand::None]);
        self.put(Op::SUB, W64, &[d, d, bytes]);
        match self.f.stack_limit {
            Some(_) => self.overflow_if_below(true),
            None => self.unless(Cond::AE, |this| this.put(Op::UD2, W32, &[])),
        }
        self.put(Op::AND_RI, W64, &[d, d, Operand::Imm(-align)]);
        if below > 0 {
            self.add_number(W64, d, d, -below);
        }
        if let Some((limit, top)) = self.f.stack_limit.zip(d.preg()) {
            self.check_stack(limit, top, 0, true);
        }
        let again = self.here();
        self.probe();
        self.lower_stack(PAGE);
        self.put(Op::CMP, W64, &[rsp, d]);
        self.jump_if(Cond::A, again);
        self.put(Op::MOV, W64, &[rsp, d]);
        self.probe();
        if below > 0 {
            self.add_number(W64, d, d, below);
        }
    }
}
