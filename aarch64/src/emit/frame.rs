//! Prologues, epilogues, stack probes and their unwind information.
//!
//! Every frame starts with the record of `x30` and `x29`, to which `x29` points. A prologue may come anywhere, so it
//! changes no register that allocation uses. The stack never moves a page past its last access, so it cannot step over
//! a guard page.

use arrayvec::ArrayVec;
use tiedown_mir::code::{Frame, Unwind};
use tiedown_mir::{MachineFunction, Opcode, Operand, PReg, StackKind, VmField};

use super::access::{Placed, whole};
use super::branch::when;
use super::{Emit, imm, reg};
use crate::abi::{ABI, convention};
use crate::encode::access::{Access, Mode};
use crate::encode::branch;
use crate::registers::{FP, GENERAL, IP0, IP1, SP, XZR};
use crate::table::{Cond, Extend, Op, Size::*};

const PAGE: i32 = 4096;
/// What a frame may leave untouched. The rest of a page is for its callee's saved registers.
const UNPROBED: i32 = 3072;
/// The largest frame that a pair of accesses reaches across.
const SMALL: i32 = 512;

/// Moves the lowest saved register to the bottom of a frame that has nothing else, so that saving it makes the frame.
pub(super) fn close_gap(f: &MachineFunction, frame: &mut Frame) {
    let is_bare =
        f.spill_bytes == 0 && frame.outgoing == 0 && f.stack.values().all(|object| object.kind != StackKind::Local);
    if let Some(lowest) = frame.saved.last_mut().filter(|_| is_bare && frame.saved_pinned.is_empty()) {
        lowest.1 = -(frame.size as i32);
    }
}

/// One or two registers that one instruction saves, from the lower address.
#[derive(Clone, Copy)]
struct Group {
    low: PReg,
    high: Option<PReg>,
    offset: i32,
}

impl Emit<'_> {
    pub(super) fn unwind(&mut self, change: Unwind) {
        self.code.unwind.push((self.offset(), change));
    }

    /// Makes the unwind information say that the whole frame exists here, or none of it.
    #[inline]
    pub(super) fn describe_frame(&mut self, framed: bool) {
        if self.framed.replace(framed) != Some(framed) {
            let offset = self.offset();
            self.code.unwind.extend(self.code.frame.unwind_state(&ABI, framed).map(|change| (offset, change)));
        }
    }

    pub(super) fn forget_saved(&mut self) {
        let offset = self.offset();
        self.code.unwind.extend(self.code.frame.all_saved().map(|(saved, _)| (offset, Unwind::Restored(saved))));
    }

    /// The access that saves or restores a register.
    pub(super) fn saving(&self, saved: PReg, loads: bool) -> Access {
        let bytes = if GENERAL.contains(saved) { 8 } else { convention(self.f.signature.conv).preserved_bytes };
        whole(saved, bytes.into(), loads)
    }

    /// The saved registers from the highest address down. Pinned ones are saved and never restored.
    fn groups(&self, loads: bool) -> ArrayVec<Group, 64> {
        let (frame, mut groups) = (&self.code.frame, ArrayVec::<Group, 64>::new());
        for &(low, offset) in frame.saved.iter().chain(if loads { &[][..] } else { &frame.saved_pinned }) {
            let is_above = |last: &&mut Group| {
                last.high.is_none()
                    && GENERAL.contains(last.low) == GENERAL.contains(low)
                    && last.offset == offset + self.saving(low, loads).bytes()
            };
            match groups.last_mut().filter(is_above) {
                Some(last) => *last = Group { low, high: Some(last.low), offset },
                None => groups.push(Group { low, high: None, offset }),
            }
        }
        groups
    }

    fn group_word(&self, group: Group, loads: bool, offset: i32, mode: Mode) -> Option<u32> {
        let access = self.saving(group.low, loads);
        group.high.map_or_else(|| access.at(SP, offset, mode), |high| access.paired(high, SP, offset, mode))
    }

    /// Saves or restores a group while the stack pointer is `depth` below the CFA.
    fn move_group(&mut self, group: Group, loads: bool, depth: i32) {
        if let Some(word) = self.group_word(group, loads, depth + group.offset, Mode::Offset) {
            return self.word(word);
        }
        for (index, saved) in (0..).zip([group.low].into_iter().chain(group.high)) {
            let access = self.saving(saved, loads);
            self.single(Placed { access, base: SP, offset: depth + group.offset + index * access.bytes() });
        }
    }

    /// How far below the CFA the stack pointer is while registers are saved and restored.
    fn saving_depth(&self) -> i32 {
        let (size, lowest) = (self.code.frame.size as i32, self.code.frame.all_saved().map(|saved| -saved.1).max());
        if size <= SMALL { size } else { (lowest.unwrap_or(0) + 15) & !15 }
    }

    /// Traps if the stack would pass its limit, if it has one, by reaching `bytes` below `top`.
    fn check_stack(&mut self, top: PReg, bytes: i64) {
        let Some(limit) = self.f.stack_limit else { return };
        self.add_number(IP1, top, -bytes);
        let (base, offset) = match limit.field {
            VmField::Pinned { register, offset } => (ABI.pinned[usize::from(register)], offset),
            VmField::Symbol(symbol) => {
                self.address(IP0, Operand::Symbol(symbol, 0));
                (IP0, 0)
            }
        };
        let load = whole(IP0, 8, true);
        let word = load.at(base, offset, Mode::Offset).unwrap_or_else(|| {
            self.number(IP0, i64::from(offset) as u64);
            load.indexed(base, IP0, Extend::NONE, false)
        });
        self.word(word);
        self.put(Op::CMP, D, &[reg(IP1), reg(IP0)]);
        self.trap_if(when(Cond::LO), Some(limit.code));
    }

    pub(super) fn prologue(&mut self) {
        self.check_stack(SP, (self.code.frame.size + self.code.frame.realign.unwrap_or(0)).into());
        let (mut groups, depth, size) = (self.groups(false), self.saving_depth(), self.code.frame.size as i32);
        let lowest = groups.last().filter(|group| group.offset == -depth);
        match lowest.and_then(|&group| self.group_word(group, false, -depth, Mode::Pre)) {
            Some(word) => {
                groups.pop();
                self.word(word);
            }
            None => self.add_number(SP, SP, (-depth).into()),
        }
        self.unwind(Unwind::Cfa(SP, depth));
        groups.into_iter().for_each(|group| self.move_group(group, false, depth));
        self.add_number(FP, SP, (depth - 16).into());
        self.describe_frame(true);
        self.place_stack(size - depth);
        if self.code.frame.base == ABI.base_pointer {
            self.move_register(ABI.base_pointer, SP);
        }
    }

    /// Lowers the stack pointer by `bytes`, and aligns it as the frame asks.
    fn place_stack(&mut self, bytes: i32) {
        let Some(align) = self.code.frame.realign.map(|align| align as i32).or((bytes > UNPROBED).then_some(16)) else {
            return self.add_number(SP, SP, (-bytes).into());
        };
        self.add_number(IP1, SP, (-bytes).into());
        let is_near = self.code.frame.size as i32 + align <= UNPROBED;
        self.put(Op::AND_RI, D, &[reg(if is_near { SP } else { IP1 }), reg(IP1), imm(-align)]);
        if !is_near {
            self.descend_to(IP1);
        }
    }

    /// Reads the top of the stack, which faults in a guard page.
    fn probe(&mut self) {
        self.single(Placed { access: Access::new(Op::LDR, D, XZR), base: SP, offset: 0 });
    }

    /// Lowers the stack pointer to `bottom` a page at a time.
    fn descend_to(&mut self, bottom: PReg) {
        let again = self.here();
        self.probe();
        self.add_number(SP, SP, (-PAGE).into());
        self.put(Op::CMP_SP, D, &[reg(SP), reg(bottom)]);
        self.jump_if(when(Cond::HI), again);
        self.move_register(SP, bottom);
        self.probe();
    }

    /// Puts the stack pointer back in a landing pad, where a callee that pops may have left it `popped` too high, or
    /// lower after tail calls of its own.
    pub(super) fn settle_stack(&mut self, popped: Option<u32>) {
        if let Some(popped) = popped {
            return self.add_number(SP, SP, -i64::from(popped));
        }
        self.add_number(IP1, FP, 16 - i64::from(self.code.frame.size));
        self.put(Op::AND_RI, D, &[reg(SP), reg(IP1), imm(-i64::from(self.code.frame.realign.unwrap_or(16)))]);
    }

    /// Ends the block with a branch to an earlier epilogue that goes on as this one does, if that is much shorter.
    pub(super) fn share_epilogue(&mut self) -> bool {
        const MOST_SAVED_IN_PLACE: usize = 2;
        let then = match *self.rest {
            _ if !self.optimises || self.code.frame.saved.len() <= MOST_SAVED_IN_PLACE => return false,
            [last] if self.f.opcode(last) == Opcode::RET => None,
            [last] if self.f.opcode(last) == Opcode::JUMP => self.f.uses(last)[0].as_block(),
            _ => return false,
        };
        let Some(&(_, earlier)) = self.epilogues.iter().find(|epilogue| epilogue.0 == then) else {
            let here = self.here();
            _ = self.epilogues.try_push((then, here));
            return false;
        };
        self.referring(branch::B, earlier);
        self.taken |= 1;
        true
    }

    pub(super) fn epilogue(&mut self) {
        let (mut groups, depth) = (self.groups(true), self.saving_depth());
        if self.f.dynamic_stack || self.code.frame.realign.is_some() || self.code.frame.size as i32 > depth {
            self.add_number(SP, FP, (16 - depth).into());
        }
        self.unwind(Unwind::Cfa(SP, depth));
        let lowest = groups.last().filter(|group| group.offset == -depth);
        let last = lowest.and_then(|&group| self.group_word(group, true, depth, Mode::Post));
        groups.truncate(groups.len() - usize::from(last.is_some()));
        groups.into_iter().for_each(|group| self.move_group(group, true, depth));
        match last {
            Some(word) => self.word(word),
            None => self.add_number(SP, SP, depth.into()),
        }
        self.describe_frame(false);
    }

    /// Defines `d` as `bytes` of new stack, just above the outgoing arguments.
    pub(super) fn alloca(&mut self, d: PReg, bytes: Operand, align_log2: i64) {
        let Frame { outgoing, realign, .. } = self.code.frame;
        let align = (1i64 << align_log2).max(realign.unwrap_or(ABI.stack_align).into());
        // Padding keeps both the memory and the arguments below it aligned.
        let below = i64::from(outgoing.next_multiple_of(realign.unwrap_or(1)));
        self.add_number(IP0, SP, outgoing.into());
        self.put(Op::SUBS, D, &[reg(d), reg(IP0), bytes]);
        self.trap_if(when(Cond::LO), self.f.stack_limit.map(|limit| limit.code).or(self.trap));
        self.put(Op::AND_RI, D, &[reg(d), reg(d), imm(-align)]);
        self.check_stack(d, below);
        self.add_number(IP1, d, -below);
        self.descend_to(IP1);
    }
}
