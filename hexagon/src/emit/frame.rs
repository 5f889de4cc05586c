//! Prologues, epilogues, calls and returns.
//!
//! Every frame starts with `allocframe`, which pushes the link register and the frame pointer. The stack never moves
//! more than a page past its last access, so it cannot step over a guard page.

use tiedown_codegen::{emitter_makes_epilogue, incoming_bytes, to_preserve};
use tiedown_mir::{Error, Opcode, Operand, PReg, RegSet, Result};

use super::expand::{Expander, STACK, TEMP, number};
use super::listing::{Exit, piece_of};
use crate::Hexagon;
use crate::abi::{ABI, convention};
use crate::isa::{self, Letter};
use crate::packet::{Op, Order, Referent, Units, units};
use crate::registers::{FP, LR, PREDICATES, SINGLES};

const FRAME: i32 = FP.0 as i32;
/// The bytes that `allocframe` pushes.
const RECORD: i32 = 8;
/// Frames up to this size need no probes, and reach their saved registers from the stack pointer with no extender.
const PAGE: u32 = 4096;
/// The least size of a packet that a patchable call has to itself, and its alignment.
pub(super) const PATCH_BYTES: u32 = 8;

/// The units of the single registers in `regs`.
pub(super) fn singles(regs: RegSet) -> Units {
    (regs & SINGLES).0
}

fn registers_in(operands: &[Operand]) -> Units {
    operands.iter().filter_map(|operand| operand.preg()).fold(0, |all, reg| all | units(reg))
}

impl Expander<'_> {
    fn move_stack(&mut self, opcode: Opcode, values: &[i32]) {
        self.push(Op::new(opcode, values).ordered(Order::Frame));
    }

    pub(super) fn prologue(&mut self) {
        let frame = self.frame;
        let (below, align) = (frame.size as i32 - RECORD, frame.realign.unwrap_or(0));
        let is_probed = frame.size + align > PAGE;
        let saves = frame.all_saved().map(|(_, at)| -at - RECORD).max().unwrap_or(0);
        self.move_stack(isa::ALLOCFRAME, &[if is_probed { (saves + 7) & -8 } else { below }]);
        for saved in [&frame.saved, &frame.saved_pinned] {
            self.saved_registers(saved, [isa::STOREW, isa::STORED], Letter::T);
        }
        self.framed = true;
        if is_probed {
            self.emit(isa::ADDI, &[TEMP, FRAME, -below]);
            if align != 0 {
                self.emit(isa::ANDI, &[TEMP, TEMP, -(align as i32)]);
            }
            self.descend();
        } else if align != 0 {
            self.move_stack(isa::ANDI, &[STACK, STACK, -(align as i32)]);
        }
        if self.frame.base == ABI.base_pointer {
            self.move_stack(isa::MOVE, &[ABI.base_pointer.0.into(), STACK]);
        }
    }

    /// Touches the top of the stack, which faults in a guard page.
    fn probe(&mut self) {
        self.push(Op::new(isa::MEMW_ADDI, &[STACK, 0, 0]).ordered(Order::Strict));
    }

    /// Lowers the stack pointer to the address in the scratch register, a page at a time. The frame holds the link
    /// register, so that is free to keep the predicate which the loop uses.
    fn descend(&mut self) {
        let (link, far, page) = (LR.0.into(), 0, PAGE as i32);
        let [again, step, done] = [(); 3].map(|()| self.new_piece());
        self.emit(isa::SUB, &[TEMP, STACK, TEMP]);
        self.emit(isa::FROM_PREDICATE, &[link, far]);
        self.piece().exit = Exit::Goto(again);
        self.begin(again);
        self.probe();
        self.emit(isa::CMPGTUI, &[far, TEMP, page]);
        self.branch(far, step, done, 0.3);
        self.begin(step);
        self.move_stack(isa::ADDI, &[STACK, STACK, -page]);
        self.emit(isa::ADDI, &[TEMP, TEMP, -page]);
        self.piece().exit = Exit::Goto(again);
        self.begin(done);
        self.move_stack(isa::SUB, &[STACK, STACK, TEMP]);
        self.probe();
        self.emit(isa::TO_PREDICATE, &[far, link]);
    }

    /// Lists the pads that need [`settle_stack`](Self::settle_stack). Gives whether there are any in a frame that grows.
    pub(super) fn find_unsettled_pads(&mut self) -> bool {
        let (f, pads) = (self.f, &mut self.buffers.unsettled_pads);
        pads.clear();
        for call in f.layout.iter().filter_map(|&block| f.call_parts(f.terminator(block))) {
            let site = &f.sites[call.site];
            if let Some((_, pad)) = call.successors.filter(|_| convention(site.conv).callee_pops) {
                let most = pads.entry(piece_of(pad)).or_default();
                *most = site.stack_bytes.max(*most);
            }
        }
        let mut insts = f.layout.iter().flat_map(|&block| f.insts(block));
        !pads.is_empty() && insts.any(|&inst| f.opcode(inst) == isa::GROW_STACK)
    }

    /// Puts the stack pointer back in a pad, where a callee's tail calls may have left it up to `popped` too high.
    /// Without that bound, it is computed afresh.
    pub(super) fn settle_stack(&mut self, popped: Option<u32>) {
        if let Some(popped) = popped {
            return self.move_stack(isa::ADDI, &[STACK, STACK, -(popped as i32)]);
        }
        self.move_stack(isa::ADDI, &[STACK, FRAME, RECORD - self.frame.size as i32]);
        if let Some(align) = self.frame.realign {
            self.move_stack(isa::ANDI, &[STACK, STACK, (align as i32).wrapping_neg()]);
        }
    }

    /// Saves or restores each register, with the opcodes for a single and a pair.
    fn saved_registers(&mut self, saved: &[(PReg, i32)], opcodes: [Opcode; 2], letter: Letter) {
        let frame = self.frame;
        let from_stack = !self.f.dynamic_stack && frame.realign.is_none() && frame.size <= PAGE;
        let (base, cfa) = if from_stack { (STACK, frame.size as i32) } else { (FRAME, RECORD) };
        let mut rest = saved.iter().rev().filter(|(reg, _)| ![FP, LR].contains(reg)).peekable();
        while let Some(&(reg, at)) = rest.next() {
            let is_high_half = |&&(next, above): &&(_, _)| (next, above) == (crate::registers::r(reg.0 + 1), at + 4);
            let paired = reg.0 % 2 == 0 && at % 8 == 0 && rest.next_if(is_high_half).is_some();
            let opcode = opcodes[usize::from(paired)];
            let mut op = Op::blank(opcode).with(letter, reg.0.into()).with(Letter::S, base).with(Letter::I, cfa + at);
            op = op.becomes(opcode).ordered(Order::Spill);
            // The slot is safe from signals only while the stack pointer is below it.
            op.reads |= 1 << STACK;
            self.push(op);
        }
    }

    pub(super) fn epilogue(&mut self) {
        self.saved_registers(&self.frame.saved, [isa::LOADW, isa::LOADD], Letter::D);
        self.move_stack(isa::DEALLOCFRAME, &[]);
        self.framed = false;
    }

    /// The bytes of its own arguments that the function pops.
    fn popped(&self) -> i32 {
        let signature = &self.f.signature;
        if convention(signature.conv).callee_pops { incoming_bytes(&Hexagon, signature) as i32 } else { 0 }
    }

    pub(super) fn ret(&mut self) {
        let live = registers_in(self.f.uses(self.inst)) | singles(to_preserve(self.f, &Hexagon));
        let (popped, range) = (self.popped(), self.piece().range());
        let mut op = Op::new(isa::GOTO_REG, &[LR.0.into()]);
        if popped != 0 {
            self.move_stack(isa::ADDI, &[STACK, STACK, popped]);
        } else if self.listing.ops[range].last().is_some_and(|last| last.opcode == isa::DEALLOCFRAME) {
            self.listing.ops.pop();
            self.piece().ops.end -= 1;
            op = Op::new(isa::DEALLOC_RETURN, &[]);
        }
        self.push(Op { reads: op.reads | live, ..op });
    }

    pub(super) fn call(&mut self) -> Result<()> {
        let (f, inst) = (self.f, self.inst);
        let call = f.call_parts(inst).ok_or_else(|| Error::invalid_ir("the call's operands are malformed"))?;
        let (site, is_tail) = (&f.sites[call.site], f.opcode(inst) == Opcode::TAIL_CALL);
        let [direct, indirect] = if is_tail { [isa::GOTO, isa::GOTO_REG] } else { [isa::CALL_DIRECT, isa::CALL_REG] };
        let mut op = match call.callee {
            Operand::Symbol(symbol, offset) => Op::new(direct, &[offset]).referring(Referent::Symbol(symbol)),
            Operand::Phys(..) => Op::new(indirect, &[number(call.callee)]),
            _ if is_tail => return Err(Error::invalid_ir("a tail call needs its callee in a register")),
            callee => {
                self.copy(Operand::Phys(crate::registers::SCRATCH, tiedown_mir::Role::DEF), callee)?;
                Op::new(indirect, &[TEMP])
            }
        };
        op.reads |= registers_in(f.uses(inst));
        if is_tail {
            if site.patchable {
                return Err(Error::unsupported("on Hexagon a tail call cannot be `patchable`"));
            }
            if emitter_makes_epilogue(f, &Hexagon, inst) {
                self.replace_frame(site.stack_bytes as i32, convention(site.conv).callee_pops);
            }
            op.reads |= singles(to_preserve(f, &Hexagon));
            self.push(op);
            return Ok(());
        }

        if site.patchable && op.opcode != direct {
            return Err(Error::invalid_ir("a patchable call must name its callee"));
        }
        if !site.patch_bytes.is_multiple_of(4) {
            return Err(Error::unsupported("on Hexagon `patch_bytes` is a multiple of 4"));
        }
        if site.patchable || site.patch_bytes != 0 {
            let alone = self.new_piece();
            self.piece().exit = Exit::Goto(alone);
            self.begin(alone);
            let piece = self.piece();
            (piece.pinned, piece.patchable, piece.patch_bytes) = (true, site.patchable, site.patch_bytes);
            // An extender and a call in one aligned double word, so that one store sends it anywhere.
            op.extended |= site.patchable;
        }
        let convention = convention(site.conv);
        let predicates = PREDICATES.iter().fold(0, |all, reg| all | units(reg));
        op.writes |= singles(SINGLES - convention.preserved) | predicates | registers_in(call.results);
        self.push(op);
        if convention.callee_pops && site.stack_bytes != 0 {
            self.move_stack(isa::ADDI, &[STACK, STACK, -(site.stack_bytes as i32)]);
        }
        if let Some((normal, pad)) = call.successors {
            self.listing[piece_of(pad)].pinned = true;
            (self.piece().exit, self.piece().side_exit) = (Exit::Goto(piece_of(normal)), Some(piece_of(pad)));
        }
        Ok(())
    }

    /// Undoes the frame for a tail call, and moves `bytes` of arguments up from the outgoing area.
    fn replace_frame(&mut self, bytes: i32, callee_pops: bool) {
        let new_stack = if callee_pops { self.popped() - bytes } else { 0 };
        if !self.framed {
            return self.move_stack(isa::ADDI, &[STACK, STACK, new_stack]);
        }
        self.saved_registers(&self.frame.saved, [isa::LOADW, isa::LOADD], Letter::D);
        // The arguments may land on the frame record, so that waits below them while its registers carry them.
        let mut step = |opcode, values: &[i32]| self.push(Op::new(opcode, values).ordered(Order::Strict));
        step(isa::MOVE, &[TEMP, FRAME]);
        step(isa::ADDI, &[STACK, STACK, -RECORD]);
        // If the stack overflows, it does so while the frame can still be unwound.
        step(isa::STOREW, &[STACK, 0, TEMP]);
        step(isa::LOADD, &[FRAME, TEMP, 0]);
        step(isa::STORED, &[STACK, 0, FRAME]);
        for offset in (0..bytes / 8).rev().map(|index| 8 * index) {
            step(isa::LOADD, &[FRAME, STACK, RECORD + offset]);
            step(isa::STORED, &[TEMP, RECORD + new_stack + offset, FRAME]);
        }
        step(isa::LOADD, &[FRAME, STACK, 0]);
        self.move_stack(isa::ADDI, &[STACK, TEMP, RECORD + new_stack]);
    }

    /// The new memory lies just above the outgoing arguments, which move down with the stack pointer.
    pub(super) fn grow_stack(&mut self, result: i32, bytes: i32, align: i32) {
        let outgoing = self.frame.outgoing as i32;
        let stack_align = self.frame.realign.unwrap_or(ABI.stack_align) as i32;
        self.emit(isa::SUB, &[result, STACK, bytes]);
        if outgoing != 0 {
            self.emit(isa::ADDI, &[result, result, outgoing]);
        }
        self.emit(isa::ANDI, &[result, result, align.max(stack_align).wrapping_neg()]);
        let below = (outgoing as u32).next_multiple_of(stack_align as u32) as i32;
        self.emit(isa::ADDI, &[TEMP, result, -below]);
        self.descend();
    }
}
