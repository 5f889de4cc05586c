//! The one function that is defined again and again, and what it gives.

use std::cell::RefCell;

use tiedown::gc::{Invalidated, Results, Throw};
use tiedown::mir::builder::{Builder, Call};
use tiedown::mir::{IntCond, MachineFunction, Signature, Symbol, Type};
use tiedown::{Compiled, Context, OptLevel, Pipeline, Result};

use super::Style;
use super::model::{Definition, DefinitionId};

pub const CALL_ID: u64 = 1;
pub const CONSTANT_ID: u64 = 2;
pub const HOST_RESULT: u64 = 77;

/// `(if visit(id) { callee() } else { 0 }) * 31 + id + constant`, where both calls can be invalidated.
pub fn function(id: DefinitionId, [own, visit, callee]: [Symbol; 3], style: Style) -> Result<MachineFunction> {
    let (mut b, signature) = (Builder::new(Type::I64), Signature::new(&[], &[Type::I64]));
    b.start("model", own, &signature);
    let (state, inner) = ([b.constant(Type::I64, id as i64)], b.variable(Type::I64));
    let (descend, done, of_visit) = (b.block(), b.block(), Signature::new(&[Type::I64], &[Type::I64]));
    let answer = b.call_with(Call::new(visit, &of_visit, &state).deopt(&state).invalidatable()).value();
    b.set(inner, answer);
    let goes_on = b.icmp(IntCond::Ne, answer, 0);
    b.branch(goes_on, descend, done);

    b.switch_to(descend);
    let call = Call::new(callee, &signature, &[]).deopt(&state).invalidatable().id(CALL_ID);
    let result = b.call_with(if style.is_patchable { call.patchable() } else { call }).value();
    b.set(inner, result);
    b.jump(done);

    b.switch_to(done);
    let (inner, constant) = (b.get(inner), b.patchable_const(Type::I64, CONSTANT_ID));
    let (scaled, own_part) = (b.mul(inner, 31), b.add(constant, id as i64));
    let sum = b.add(scaled, own_part);
    b.ret(&[sum]);
    b.finish().cloned()
}

/// One that takes a float.
pub fn stranger(own: Symbol) -> Result<MachineFunction> {
    let mut b = Builder::new(Type::I64);
    b.start("stranger", own, &Signature::new(&[Type::F64], &[]));
    b.ret(&[]);
    b.finish().cloned()
}

pub fn compile(f: &MachineFunction, level: OptLevel) -> Result<Compiled> {
    thread_local! {
        static CONTEXTS: RefCell<[Context; 2]> =
            RefCell::new([OptLevel::O0, OptLevel::O2].map(|level| Context::new(&Pipeline::host(level))));
    }
    CONTEXTS.with_borrow_mut(|contexts| contexts[usize::from(level != OptLevel::O0)].compile(f).cloned())
}

/// What a frame returns, when its last call gave `inner`.
pub fn result(id: DefinitionId, definition: &Definition, inner: u64) -> u64 {
    match definition.is_invalid {
        true => result_if_invalid(id as u64, inner),
        false => inner.wrapping_mul(31).wrapping_add(id as u64).wrapping_add(definition.constant),
    }
}

fn result_if_invalid(id: u64, inner: u64) -> u64 {
    inner.rotate_left(9) ^ !id
}

pub fn finish_invalidated(invalidated: &Invalidated<'_>) -> Result<Results, Throw> {
    let id = invalidated.frame().deopt_value(0).map_or(u64::MAX, |value| value.bits as u64);
    invalidated.outcome().map(|results| Results::of_ints(&[result_if_invalid(id, results.int(0))]))
}

pub extern "C-unwind" fn host() -> u64 {
    HOST_RESULT
}
