//! What takes a runtime's help: faults that continue, compressed references, patchable constants and the stack limit.

use super::{Builder, Call, Value};
use crate::{Block, Flags, Opcode, Operand, StackLimit, TrapCode, Type, VmField};

impl Builder {
    /// Makes the load or store that was just built continue in `block` if it faults, which costs it no instruction.
    /// Otherwise building continues in a new block.
    pub fn on_fault(&mut self, block: Block) {
        let access = self.f.blocks.is_valid(self.current).then(|| self.f.insts(self.current).last()).flatten();
        let Some(&access) = access.filter(|&&access| matches!(self.f.opcode(access), Opcode::LOAD | Opcode::STORE))
        else {
            return self.fail(format_args!("`on_fault` must come straight after a load or a store"));
        };
        self.f[access].flags.trap = Some(Flags::CONTINUES);
        let (faulted, next) = (self.operation(Opcode::FAULTED, Type::I1, &[]), self.block());
        self.branch(faulted, (block, 1), (next, u32::MAX));
        self.switch_to(next);
    }

    /// [Deoptimises](Self::deoptimize) if the load or store that was just built [faults](Self::on_fault).
    pub fn deoptimize_on_fault(&mut self, handler: Call<'_>) {
        let exit = self.cold_block();
        self.on_fault(exit);
        let next = self.current;
        self.switch_to(exit);
        self.deoptimize(handler);
        self.switch_to(next);
    }

    /// The `ref32` for an object or null: its distance from the `ptr` `base`, shifted right.
    pub fn compress(&mut self, reference: Value, base: Value, shift: u8) -> Value {
        self.define(Opcode::COMPRESS, Type::REF32, &[reference, base], &[Operand::Imm(shift.into())])
    }

    /// The `ref` for a [`ref32`](Self::compress). An access through it does the arithmetic in its address.
    pub fn decompress(&mut self, compressed: Value, base: Value, shift: u8) -> Value {
        self.define(Opcode::DECOMPRESS, Type::REF, &[compressed, base], &[Operand::Imm(shift.into())])
    }

    /// A constant in the code, which is zero until the runtime sets it by its `id`. A reference is an object in the
    /// code, which a collector updates.
    pub fn patchable_const(&mut self, ty: Type, id: u64) -> Value {
        self.define(Opcode::PATCHABLE_CONST, ty, &[], &[Operand::Imm(id as i64)])
    }

    /// Continues in `unset` until the runtime sets the [constant](Self::patchable_const) `id`, and then in `set`.
    /// It reads no memory: the jump itself is patched.
    pub fn patchable_jump(&mut self, id: u64, set: Block, unset: Block) {
        let is_set = self.patchable_const(Type::I1, id);
        self.branch(is_set, set, unset);
    }

    /// Makes the function trap with `code` in place of growing the stack below the address that `field` holds.
    pub fn limit_stack(&mut self, field: VmField, code: TrapCode) {
        if let VmField::Pinned { register, .. } = field {
            self.pin_registers(register.saturating_add(1));
        }
        self.f.stack_limit = Some(StackLimit { field, code });
    }
}
