//! Calls, tail calls and returns.

use tiedown_codegen::{emitter_makes_epilogue, popped_bytes};
use tiedown_mir::code::{CallRecord, PatchKind, PatchSite, Unwind, Via};
use tiedown_mir::{Conv, Error, Inst, Opcode, Operand, Reach, Result};

use super::access::{Placed, whole};
use super::{Emit, reg};
use crate::abi::convention;
use crate::encode::branch::{B, BL, BLR, NOP, RET};
use crate::registers::{FP, IP0, IP1, SP, number, v};
use crate::reloc;
use crate::table::{Op, Size};

impl Emit<'_> {
    pub(super) fn call(&mut self, inst: Inst) -> Result<()> {
        let (f, opcode) = (self.f, self.f.opcode(inst));
        let &[Operand::Site(site), mut callee, ref rest @ ..] = f.uses(inst) else {
            return Err(Error::invalid_ir("the call's operands are malformed"));
        };
        let (site, tail) = (&f.sites[site], opcode == Opcode::TAIL_CALL);
        (self.trap, self.compared) = (None, None);
        if tail && emitter_makes_epilogue(f, self.target, inst) {
            self.replace_frame(site.stack_bytes as i32)?;
        }
        match callee {
            _ if site.patch_bytes != 0 => {}
            // Binding a symbol lazily would destroy registers that these conventions use.
            Operand::Symbol(symbol, 0)
                if matches!(site.conv, Conv::PreserveAll | Conv::PreserveNone)
                    && symbol.reach() != Reach::Near
                    && !site.patchable =>
            {
                self.address(IP0, callee);
                callee = reg(IP0);
            }
            Operand::Slot(slot, _) => {
                self.single(self.in_slot(IP0, slot, true));
                callee = reg(IP0);
            }
            _ => {}
        }
        let start = self.offset();
        if tail && site.patchable {
            self.code.patch_sites.push(PatchSite { id: site.id, offset: start, kind: PatchKind::TailCall });
        }
        match callee {
            _ if !site.patch_bytes.is_multiple_of(4) => {
                return Err(Error::unsupported("a call on AArch64 can leave only a multiple of four bytes to patch"));
            }
            _ if site.patch_bytes != 0 => (0..site.patch_bytes / 4).for_each(|_| self.word(NOP)),
            Operand::Symbol(symbol, 0) if tail => self.relocated(B, reloc::JUMP26, Via::Call, symbol, 0),
            Operand::Symbol(symbol, 0) => self.relocated(BL, reloc::CALL26, Via::Call, symbol, 0),
            _ if site.patchable => return Err(Error::invalid_ir("a patchable call must name a symbol")),
            Operand::Phys(..) if tail => self.put(Op::BR, Size::D, &[callee]),
            Operand::Phys(target, _) => self.word(BLR | number(target) << 5),
            _ => return Err(Error::invalid_ir("the callee must be a symbol, or be in a register")),
        }
        if !tail {
            self.code.calls.push(CallRecord { inst, start, end: self.offset(), pad: None });
            if site.invalidatable {
                self.word(NOP);
            }
            if convention(site.conv).callee_pops {
                self.add_number(SP, SP, -i64::from(site.stack_bytes));
            }
        }
        if let (Opcode::INVOKE, &[.., Operand::Block(normal, _), _]) = (opcode, rest) {
            self.jump(normal);
        }
        Ok(())
    }

    pub(super) fn ret(&mut self) {
        let popped = popped_bytes(self.target, &self.f.signature) as i32;
        if popped > 0 {
            self.add_number(SP, SP, popped.into());
            self.unwind(Unwind::Cfa(SP, -popped));
            self.framed = None;
        }
        self.word(RET);
    }

    /// Undoes the frame for a tail call, whose `bytes` of arguments wait in the outgoing area.
    fn replace_frame(&mut self, bytes: i32) -> Result<()> {
        let conv = self.f.signature.conv;
        // From the CFA to the callee's first argument.
        let shift =
            if convention(conv).callee_pops { popped_bytes(self.target, &self.f.signature) as i32 - bytes } else { 0 };
        // A long way needs `x16` for its offsets.
        let carrier = if bytes <= 8 << 12 { IP0 } else { v(31) };
        if convention(conv).preserved.contains(carrier) {
            return Err(Error::unsupported(format!(
                "a `{conv}` tail call on AArch64 may have at most 32 KiB of arguments"
            )));
        }
        self.add_number(IP1, FP, (16 + shift).into());
        self.unwind(Unwind::Cfa(IP1, -shift));
        // The arguments may land on the saved registers, so those come back first, and the frame pointer last.
        for index in (0..self.code.frame.saved.len()).filter(|&index| index != 1).chain([1]) {
            let (saved, offset) = self.code.frame.saved[index];
            self.single(Placed { access: self.saving(saved, true), base: FP, offset: offset + 16 });
        }
        self.forget_saved();
        // The two ranges may overlap, and the destination is the higher.
        for offset in (0..bytes).step_by(8).rev() {
            self.single(Placed { access: whole(carrier, 8, true), base: SP, offset });
            self.single(Placed { access: whole(carrier, 8, false), base: IP1, offset });
        }
        self.move_register(SP, IP1);
        self.unwind(Unwind::Cfa(SP, 0));
        self.framed = Some(false);
        Ok(())
    }
}
