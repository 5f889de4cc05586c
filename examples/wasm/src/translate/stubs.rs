//! The functions between Rust and compiled code. Rust knows no signature at compile time, so values cross in slots.

use std::collections::BTreeSet;

use tiedown::mir::builder::{Call, Value};
use tiedown::mir::{Signature, Symbol, Type};
use wasmparser::{ExternalKind, ValType};

use super::calls::SHARED_CONVENTION;
use super::{Translator, signature, value_type};
use crate::builtins::Builtin;
use crate::parse::Info;
use crate::value::Slot;

const SLOT_BYTES: i32 = size_of::<Slot>() as i32;

pub fn entry_name(ty: u32) -> String {
    format!("entry.{ty}")
}

/// The types of the functions that the host may call.
pub fn entry_types(info: &Info) -> impl Iterator<Item = u32> {
    let exported = info.exports.values().filter_map(|&(kind, index)| (kind == ExternalKind::Func).then_some(index));
    let types: BTreeSet<_> = exported.chain(info.start).map(|index| info.functions[index as usize].ty).collect();
    types.into_iter()
}

impl Translator<'_> {
    /// A C function that takes the code of any function of type `ty`, and the slots for its arguments and results.
    pub(super) fn entry_stub(&mut self, name: &str, symbol: Symbol, ty: u32) {
        let ty = &self.info.types[ty as usize];
        self.b.start(name, symbol, &Signature::new(&[Type::PTR, Type::PTR], &[]));
        let (code, slots) = (self.b.param(0), self.b.param(1));
        let arguments = self.load_slots(slots, ty.params());
        let results = self.b.call_with(Call::new(code, &signature(ty, SHARED_CONVENTION), &arguments).leaf());
        self.store_slots(slots, results.iter());
        self.b.ret(&[]);
    }

    /// What an imported function's record leads to if the host supplies it.
    pub(super) fn import_stub(&mut self, name: &str, function: u32) {
        let ty = self.info.function_type(function);
        self.b.start(name, self.functions[function as usize], &signature(ty, SHARED_CONVENTION));
        let count = ty.params().len().max(ty.results().len()) as u32;
        let slots = self.b.stack_object(count.max(1) * SLOT_BYTES as u32, align_of::<Slot>() as u32);
        // Rust reads whole slots.
        self.b.memset(slots, 0, i64::from(count) * i64::from(SLOT_BYTES));
        let params: Vec<_> = (0..ty.params().len()).map(|index| self.b.param(index)).collect();
        self.store_slots(slots, params.into_iter());
        let [function, count] = [function, count].map(|number| self.b.constant(Type::I32, i64::from(number)));
        self.call_runtime(Builtin::CallHost, &[function, slots, count], &[]);
        let results = self.load_slots(slots, ty.results());
        self.b.ret(&results);
    }

    fn load_slots(&mut self, slots: Value, types: &[ValType]) -> Vec<Value> {
        (0..).zip(types).map(|(index, &ty)| self.b.load(value_type(ty), slots, index * SLOT_BYTES)).collect()
    }

    fn store_slots(&mut self, slots: Value, values: impl Iterator<Item = Value>) {
        (0..).zip(values).for_each(|(index, value)| self.b.store(value, slots, index * SLOT_BYTES));
    }
}
