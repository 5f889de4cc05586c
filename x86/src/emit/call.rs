//! Calls, tail calls and returns.

use tiedown_codegen::{Encoding, emitter_makes_epilogue, popped_bytes};
use tiedown_mir::code::{CallRecord, PatchKind, PatchSite, Unwind, Via};
use tiedown_mir::{Conv, Error, Inst, Opcode, Operand, PReg, Reach, Result};

use super::branch::{Branches, JMP};
use super::frame::Unwinding;
use super::{Emit, at, reg};
use crate::abi::{convention, reloc};
use crate::registers::{RBP, RSP, XMM13, XMM14, XMM15};
use crate::table::{Op, Width::*};

const CALL: u8 = 0xE8;
const RET: u8 = 0xC3;
const RET_AND_POP: u8 = 0xC2;

impl Emit<'_> {
    pub(super) fn call(&mut self, inst: Inst) -> Result<()> {
        let (f, opcode) = (self.f, self.f.opcode(inst));
        let &[Operand::Site(site), callee, ref rest @ ..] = f.uses(inst) else {
            return Err(Error::invalid_ir("the call's operands are malformed"));
        };
        let (site, tail) = (&f.sites[site], opcode == Opcode::TAIL_CALL);
        if tail && emitter_makes_epilogue(f, self.target, inst) {
            self.replace_frame(site.stack_bytes as i32);
        }
        self.clear_uppers();
        if site.patchable {
            self.asm.align(self.code, 4, 1, 3);
            let tail_call = PatchSite { id: site.id, offset: self.offset(), kind: PatchKind::TailCall };
            self.code.patch_sites.extend(tail.then_some(tail_call));
        }
        let (start, indirect) = (self.offset(), if tail { Op::JMP_RM } else { Op::CALL_RM });
        match callee {
            _ if site.patch_bytes != 0 => Branches.pad(&mut self.code.bytes, site.patch_bytes.into()),
            // Binding a symbol lazily would destroy registers that these conventions use.
            Operand::Symbol(symbol, 0)
                if matches!(site.conv, Conv::PreserveAll | Conv::PreserveNone)
                    && symbol.reach() != Reach::Near
                    && !site.patchable =>
            {
                self.through_table(indirect, &[], reloc::GOTPCREL, symbol);
            }
            Operand::Symbol(symbol, 0) => {
                self.relocated(&[if tail { JMP } else { CALL }], reloc::PLT32, Via::Call, symbol)
            }
            _ if site.patchable => return Err(Error::invalid_ir("a patchable call must name a symbol")),
            Operand::Phys(..) | Operand::Slot(..) => self.put(indirect, W64, &[callee]),
            _ => return Err(Error::invalid_ir("the callee must be a symbol, or be in a register")),
        }
        self.forget_flags();
        if !tail {
            self.code.calls.push(CallRecord { inst, start, end: self.offset(), pad: None });
            if site.invalidatable {
                self.pending.patched = self.offset();
            }
            if site.stack_bytes > 0 && convention(site.conv).callee_pops {
                self.lower_stack(site.stack_bytes as i32);
            }
        }
        if let (Opcode::INVOKE, &[.., Operand::Block(normal, _), _]) = (opcode, rest) {
            self.jump(normal);
        }
        Ok(())
    }

    pub(super) fn ret(&mut self) {
        self.clear_uppers();
        match popped_bytes(self.target, &self.f.signature) {
            0 => self.code.bytes.push(RET),
            bytes @ 1..=0xFFFF => self.code.bytes.extend_from_slice(&[RET_AND_POP, bytes as u8, (bytes >> 8) as u8]),
            bytes => {
                let over_last = at(bytes as i32 - 8);
                self.put(Op::POP_M, W64, &[over_last, reg(RSP), Operand::None]);
                self.put(Op::LEA, W64, &[reg(RSP), over_last, reg(RSP), Operand::None]);
                self.code.bytes.push(RET);
            }
        }
    }

    /// Undoes the frame for a tail call, whose `bytes` of arguments wait in the outgoing area.
    fn replace_frame(&mut self, bytes: i32) {
        let pops = convention(self.f.signature.conv).callee_pops;
        // From the CFA to the callee's first argument.
        let shift = if pops { popped_bytes(self.target, &self.f.signature) as i32 - bytes } else { 0 };
        // The return address and the caller's frame pointer move with the arguments, which may land on them.
        let record = &[(XMM14, -8), (XMM13, -16)][..usize::from(shift != 0) * (1 + usize::from(self.f.frame_pointer))];
        if shift != 0 {
            for index in usize::from(self.f.frame_pointer)..self.code.frame.saved.len() {
                self.reload_saved(self.code.frame.saved[index]);
            }
            for index in 0..self.code.frame.saved_pinned.len() {
                self.unwind(Unwind::Restored(self.code.frame.saved_pinned[index].0));
            }
        }
        record.iter().for_each(|&(scratch, offset)| self.load_word(scratch, self.in_frame(offset)));
        // The two ranges may overlap, and the destination is the higher.
        for offset in (0..bytes).step_by(8).rev() {
            self.load_word(XMM15, [at(offset), reg(RSP), Operand::None]);
            self.store_word(XMM15, shift + offset);
        }
        if shift == 0 {
            return self.epilogue();
        }
        record.iter().for_each(|&(scratch, offset)| self.store_word(scratch, shift + offset));
        let [address, base, none] = self.in_frame(shift - 8 * record.len() as i32);
        self.put(Op::LEA, W64, &[reg(RSP), address, base, none]);
        if self.f.frame_pointer {
            self.unwind(Unwind::Cfa(RSP, 16));
            self.put(Op::POP, W64, &[reg(RBP)]);
        }
        self.unwinding = Unwinding::Moved;
        self.describe_frame(false);
    }

    fn load_word(&mut self, scratch: PReg, [address, base, index]: [Operand; 3]) {
        self.put(Op::MOVS, W64, &[reg(scratch), address, base, index]);
    }

    fn store_word(&mut self, scratch: PReg, from_cfa: i32) {
        let [address, base, index] = self.in_frame(from_cfa);
        self.put(Op::MOVS_MR, W64, &[address, base, index, reg(scratch)]);
    }
}
