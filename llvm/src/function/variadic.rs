//! How a variadic function reads its unnamed arguments.

use tiedown_mir::builder::Value;
use tiedown_mir::{Flags, IntCond, Result, Type};

use super::locals::Made;
use crate::Reader;
use crate::target::{ARGUMENT_VECTORS, Target};

impl Reader<'_> {
    /// Without musl, Hexagon's `va_list` is only the last of its three pointers: the one into the stack.
    pub(super) fn va_start(&mut self, list: Value) {
        if !self.stacks_unnamed {
            return self.b.va_start(list);
        }
        let whole = self.b.stack_object(self.target.va_list_bytes(), 4);
        self.b.va_start(whole);
        let next = self.b.load(Type::PTR, whole, 8);
        self.b.store(next, list, 0);
    }

    pub(super) fn va_copy(&mut self, to: Value, from: Value) {
        let flags = Flags::aligned(self.target.word_bits() / 8);
        let bytes = if self.stacks_unnamed { flags.align() } else { self.target.va_list_bytes() };
        self.b.with(flags).memcpy(to, from, i64::from(bytes));
    }

    /// On x86-64 a list is two offsets into the saved registers, the next place on the stack, and the saved registers.
    pub(super) fn va_arg(&mut self) -> Result<Made> {
        let list = self.typed_operand()?.1;
        self.lex.expect(b',')?;
        let ty = self.ty()?;
        let machine = self.machine(ty)?;
        if self.target != Target::X86 || machine.is_vector() || machine == Type::I128 {
            return Err(self.unsupported(format_args!(
                "`va_arg` of `{}` on {}",
                self.types.name(ty),
                self.target.name()
            )));
        }
        let words = i64::from(8 * self.target.argument_words());
        let (field, step, end) =
            if machine.is_float() { (4, 16, words + 16 * ARGUMENT_VECTORS as i64) } else { (0, 8, words) };
        let (offset, stack, saved) =
            (self.b.load(Type::I32, list, field), self.b.load(Type::PTR, list, 8), self.b.load(Type::PTR, list, 16));
        let (is_saved, distance) = (self.b.icmp(IntCond::Ult, offset, end), self.b.zext(Type::I64, offset));
        let (next_offset, next_stack) = (self.b.add(offset, step), self.b.ptr_add(stack, 8));
        let (next_offset, next_stack) =
            (self.b.select(is_saved, next_offset, offset), self.b.select(is_saved, stack, next_stack));
        self.b.store(next_offset, list, field);
        self.b.store(next_stack, list, 8);
        let register = self.b.ptr_add(saved, distance);
        let address = self.b.select(is_saved, register, stack);
        self.load_value(ty, address, self.natural_flags(ty))
    }
}
