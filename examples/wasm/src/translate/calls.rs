//! Calls: direct, through a table, in tail position, and into the runtime.
//!
//! There is no collector, so every call is a leaf and needs no stack map.

use std::mem::offset_of;

use tiedown::mir::builder::{Call, Results, Value};
use tiedown::mir::{Conv, IntCond, Signature, Type};

use super::{Translator, signature};
use crate::Trap;
use crate::builtins::Builtin;
use crate::state::{Field, FunctionRecord, Header, region};

/// The convention of whatever another module may call. It allows a tail call between any two types.
pub const SHARED_CONVENTION: Conv = Conv::Tail;

pub struct Callee {
    address: Value,
    signature: Signature,
}

impl Translator<'_> {
    /// A call in the shared convention costs its caller a frame pointer, so it is used only where it is needed.
    pub(super) fn convention(&self, function: u32) -> Conv {
        if self.has_tail_calls || self.info.functions[function as usize].escapes { SHARED_CONVENTION } else { Conv::C }
    }

    pub(super) fn function_callee(&mut self, function: u32) -> Callee {
        let address = if self.info.functions[function as usize].is_imported {
            self.fixed(Type::PTR, Field::Function(function), offset_of!(FunctionRecord, code))
        } else {
            self.functions[function as usize].into()
        };
        Callee { address, signature: signature(self.info.function_type(function), self.convention(function)) }
    }

    /// Takes an index from the stack, and checks the function that the table has there.
    pub(super) fn table_callee(&mut self, table: u32, ty: u32) -> Callee {
        let element = self.element(table, Trap::UndefinedElement);
        let record = self.b.in_region(region::ELEMENTS).load(Type::PTR, element, 0);
        // The load of the type is also the test for null.
        let (offset, null) = (offset_of!(FunctionRecord, type_id) as i32, Trap::NullElement.code());
        let found = self.b.in_region(region::FIXED).trapping_load(Type::I32, record, offset, null);
        let expected = self.fixed(Type::I32, Field::Type(ty), 0);
        let differs = self.b.icmp(IntCond::Ne, found, expected);
        self.b.trap_if(differs, Trap::WrongType.code());
        let address = self.b.in_region(region::FIXED).load(Type::PTR, record, offset_of!(FunctionRecord, code) as i32);
        Callee { address, signature: signature(&self.info.types[ty as usize], SHARED_CONVENTION) }
    }

    pub(super) fn call(&mut self, Callee { address, signature }: Callee) {
        let arguments = self.pop_many(signature.params.len());
        let results = self.b.call_with(Call::new(address, &signature, &arguments).leaf());
        self.stack.extend(results.iter());
    }

    pub(super) fn tail_call(&mut self, Callee { address, signature }: Callee) {
        let arguments = self.pop_many(signature.params.len());
        self.b.tail_call(Call::new(address, &signature, &arguments));
    }

    /// Leaves an instruction to the runtime, with its indices and this many operands from the stack.
    pub(super) fn builtin(&mut self, builtin: Builtin, indices: &[u32], operands: usize, results: &[Type]) {
        let mut arguments: Vec<_> = indices.iter().map(|&index| self.b.constant(Type::I32, i64::from(index))).collect();
        arguments.extend(self.pop_many(operands));
        let results = self.call_runtime(builtin, &arguments, results);
        self.stack.extend(results.iter());
    }

    pub(super) fn call_runtime(&mut self, builtin: Builtin, arguments: &[Value], results: &[Type]) -> Results {
        let instance = self.fixed(Type::PTR, Field::Header, offset_of!(Header, instance));
        let arguments = [&[instance], arguments].concat();
        let params: Vec<_> = arguments.iter().map(|&argument| self.b.type_of(argument)).collect();
        self.b
            .call_with(Call::new(self.builtins[builtin as usize], &Signature::new(&params, results), &arguments).leaf())
    }
}
