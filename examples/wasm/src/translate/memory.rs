//! Linear memory and globals.

use std::mem::offset_of;

use tiedown::mir::builder::{Builder, Value};
use tiedown::mir::{Flags, IntCond, Region, Type};
use wasmparser::{MemArg, MemArgTarget, ValType};

use super::{Translator, V128, value_type};
use crate::Trap;
use crate::memory::{Memory, PAGE_BITS};
use crate::parse::{Constant, Global};
use crate::state::{Field, MemorySlot, region};

/// An access that is out of bounds faults on a guard page. An alignment in WebAssembly is only a hint, so none is
/// promised.
const GUARDED: Flags = Flags { trap: Some(Trap::MemoryBounds.code()), ..Flags::NONE };

impl Translator<'_> {
    /// Takes an index from the stack, and reads there.
    pub(super) fn load(&mut self, memarg: MemArg, ty: Type) -> Value {
        let (address, offset) = self.address(memarg);
        self.b.with(GUARDED).in_region(region::MEMORY).load(ty, address, offset)
    }

    /// Takes a value and an index from the stack, and writes the part of the value that `part` gives.
    pub(super) fn store(&mut self, memarg: MemArg, part: impl FnOnce(&mut Builder, Value) -> Value) {
        let (value, (address, offset)) = (self.unary(part), self.address(memarg));
        self.b.with(GUARDED).in_region(region::MEMORY).store(value, address, offset);
    }

    pub(super) fn memory_size(&mut self, memory: u32) -> Value {
        let bytes = self.memory_bytes(memory);
        let pages = self.b.lshr(bytes, i64::from(PAGE_BITS));
        self.b.trunc(Type::I32, pages)
    }

    /// Tiedown does a short copy of constant length inline, and calls the C library for the rest.
    pub(super) fn memory_copy(&mut self, target: u32, source: u32) {
        let [to, from, count] = self.pop_each().map(|operand| self.widen(operand));
        let (to, from) = (self.checked_range(target, to, count), self.checked_range(source, from, count));
        self.b.in_region(region::MEMORY).memmove(to, from, count);
    }

    pub(super) fn memory_fill(&mut self, memory: u32) {
        let [to, byte, count] = self.pop_each();
        let (to, byte, count) = (self.widen(to), self.b.trunc(Type::I8, byte), self.widen(count));
        let to = self.checked_range(memory, to, count);
        self.b.in_region(region::MEMORY).memset(to, byte, count);
    }

    pub(super) fn global_get(&mut self, index: u32) -> Value {
        let Global { ty: global, initial } = self.info.globals[index as usize];
        let ty = value_type(global.content_type);
        match (global.mutable, initial, global.content_type) {
            (true, ..) => {
                let (address, region) = self.mutable_global(index);
                self.b.in_region(region).load(ty, address, 0)
            }
            (false, Some(Constant::Bits(bits)), ValType::I32 | ValType::I64) => self.b.constant(ty, bits as i64),
            (false, Some(Constant::Bits(bits)), ValType::V128) => self.b.vector_constant(V128, &bits.to_le_bytes()),
            (false, ..) => self.fixed(ty, Field::Global(index), 0),
        }
    }

    pub(super) fn global_set(&mut self, index: u32) {
        let (value, (address, region)) = (self.pop(), self.mutable_global(index));
        self.b.in_region(region).store(value, address, 0);
    }

    /// An unsigned `i32` as an `i64`. A constant stays one, so that even `-O0` can put it in an address.
    pub(super) fn widen(&mut self, value: Value) -> Value {
        match value.number() {
            Some(number) => self.b.constant(Type::I64, i64::from(number as u32)),
            None => self.b.zext(Type::I64, value),
        }
    }

    fn mutable_global(&mut self, index: u32) -> (Value, Region) {
        match self.info.globals[index as usize].initial {
            Some(_) => (self.field(Field::Global(index)), region::own_global(index)),
            None => (self.fixed(Type::PTR, Field::Global(index), 0), region::IMPORTED_GLOBALS),
        }
    }

    fn address(&mut self, memarg: MemArg) -> (Value, i32) {
        let MemArgTarget::Memory(memory) = memarg.target else { unreachable!("the validator refuses other proposals") };
        let (index, base) = (self.pop(), self.base(memory));
        let index = self.widen(index);
        let (address, offset) = match index.number() {
            Some(index) => (base, index + memarg.offset as i64),
            None => (self.b.ptr_add(base, index), memarg.offset as i64),
        };
        i32::try_from(offset).map_or_else(|_| (self.b.ptr_add(address, offset), 0), |offset| (address, offset))
    }

    /// A memory never moves, so its base is loaded once, in the entry block, when it is first needed.
    fn base(&mut self, memory: u32) -> Value {
        if let Some(base) = self.bases[memory as usize] {
            return base;
        }
        self.b.divert(Some(self.b.function().entry()));
        let base = self.fixed(Type::PTR, Field::Memory(memory), offset_of!(MemorySlot, base));
        self.b.divert(None);
        *self.bases[memory as usize].insert(base)
    }

    fn memory_bytes(&mut self, memory: u32) -> Value {
        let memory = self.fixed(Type::PTR, Field::Memory(memory), offset_of!(MemorySlot, memory));
        self.b.in_region(region::MEMORY_SIZE).load(Type::I64, memory, offset_of!(Memory, bytes) as i32)
    }

    /// The address of `count` bytes. A bulk operation must write all or nothing, so it cannot rely on a fault.
    fn checked_range(&mut self, memory: u32, start: Value, count: Value) -> Value {
        let (end, bytes) = (self.b.add(start, count), self.memory_bytes(memory));
        let (outside, base) = (self.b.icmp(IntCond::Ugt, end, bytes), self.base(memory));
        self.b.trap_if(outside, Trap::MemoryBounds.code());
        self.b.ptr_add(base, start)
    }
}
