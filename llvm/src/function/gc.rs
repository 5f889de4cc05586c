//! Reads explicit statepoints back into ordinary calls, for Tiedown's own rewriting to relocate again.
//!
//! A `gc.relocate` is just its operand, with a `derive` before the call for the base that it declares.

use std::collections::HashSet;
use std::ops::Range;

use tiedown_mir::builder::Value;
use tiedown_mir::limits::MAX_CALL_OPERANDS;
use tiedown_mir::{Block, Operand, Result, StackObject, Type};

use super::calls::{Argument, Parsed};
use super::locals::{Def, Made};
use crate::lexer::{Kind, Lexer};
use crate::types::{Shape, Ty};
use crate::{MAX_AGGREGATE_PARTS, Reader};

struct Statepoint {
    result: Made,
    live: Vec<Live>,
    /// A block whose end is just before the call.
    before: Block,
}

/// An entry of the `gc-live` bundle.
#[derive(Clone, Copy)]
struct Live {
    value: Value,
    /// What the call keeps alive: `value`, once its base is known.
    promise: Value,
    settled: bool,
}

/// A `gc.result` or a `gc.relocate`. It may come before its statepoint in the text.
struct Projection {
    token: u32,
    /// The base's and the derived pointer's place in the bundle.
    indices: Option<[usize; 2]>,
    promise: Made,
    position: usize,
}

#[derive(Default)]
pub struct Statepoints {
    all: Vec<Statepoint>,
    projections: Vec<Projection>,
}

impl Statepoints {
    pub fn clear(&mut self) {
        self.all.clear();
        self.projections.clear();
    }
}

impl Reader<'_> {
    pub(super) fn statepoint(&mut self, call: &mut Parsed, token: &Lexer<'_>) -> Result<Made> {
        self.rest_of_call(call)?;
        let malformed = || {
            token.error("a statepoint takes an id, a patch size, a callee with its `elementtype`, a count, flags, that many arguments and two zeros")
        };
        let number = |argument: &Argument| self.body.stack.get(argument.start)?.number();
        let [id, patch, callee, count, flags, args @ .., transition, deopt] = &self.body.arguments[..] else {
            return Err(malformed());
        };
        let [Some(id), Some(patch), Some(count), Some(flags), Some(0), Some(0)] =
            [id, patch, count, flags, transition, deopt].map(number)
        else {
            return Err(malformed());
        };
        let valid = count == args.len() as i64 && callee.ty == Ty::PTR;
        (call.result, call.variadic) = callee.attributes.callee.filter(|_| valid).ok_or_else(malformed)?;
        call.callee = self.body.stack[callee.start];
        call.global = self.global_at(call.callee);
        (call.explicit, call.id_and_patch_bytes) = (true, Some((id as u64, patch as u64)));
        call.gc_transition |= flags & 1 != 0;
        call.attributes.deopt_live_in |= flags & 2 != 0;
        self.body.arguments.truncate(5 + count as usize);
        self.body.arguments.drain(..5);

        let mut live = Vec::new();
        for at in call.gc_live.clone() {
            let value = self.body.stack[at];
            let is_reference = self.b.type_of(value).is_ref();
            if is_reference {
                self.body.stack[at] = self.b.promise(self.b.type_of(value));
            }
            live.push(Live { value, promise: self.body.stack[at], settled: !is_reference });
        }
        let (before, index) = (self.b.current_block(), self.body.statepoints.all.len() as u32);
        match call.destinations {
            Some((_, pad)) => self.block_info(pad).statepoint = Some(index),
            None if live.len() > 1 => {
                let next = self.b.block();
                self.b.jump(next);
                self.b.switch_to(next);
            }
            None => {}
        }
        let result = self.emit_call(call)?;
        self.body.statepoints.all.push(Statepoint { result, live, before });
        Ok((Ty::TOKEN, Def::Statepoint(index)))
    }

    pub(super) fn projection(&mut self, call: &mut Parsed, relocates: bool, token: &Lexer<'_>) -> Result<Made> {
        self.lex.expect(b'(')?;
        self.expect_type(Ty::TOKEN)?;
        // The optimiser leaves these where it has found the statepoint to be unreachable.
        let slot = if self.lex.kind == Kind::Local { Some(self.slot()) } else { self.def(Ty::TOKEN).map(|_| None)? };
        let mut index = || self.next_operand().map(|index| index.1.number().unwrap_or(-1) as usize);
        let indices = if relocates { Some([index()?, index()?]) } else { None };
        self.lex.expect(b')')?;
        self.after_arguments(call, false)?;
        let Some(slot) = slot else { return self.gather(call.result, |_, _, machine, _| Ok(Operand::Undef(machine))) };
        let promise = self.gather(call.result, |this, _, machine, _| Ok(this.b.promise(machine)))?;
        self.body.statepoints.projections.push(Projection { token: slot, indices, promise, position: token.start });
        Ok(promise)
    }

    pub(super) fn resolve_projections(&mut self) -> Result<()> {
        for Projection { token, indices, promise, position } in std::mem::take(&mut self.body.statepoints.projections) {
            let index = match self.body.locals.def(token) {
                Def::Statepoint(index) => Some(index),
                Def::Pad(block) => self.block_info(block).statepoint,
                _ => None,
            };
            let found = index.and_then(|index| match indices {
                Some(indices) => self.relocated(index as usize, indices, promise.0),
                None => Some(self.body.statepoints.all[index as usize].result).filter(|result| result.0 == promise.0),
            });
            let fault = || self.lex.token_at(position).error("the token's statepoint has no such value");
            self.fulfil(promise, found.ok_or_else(fault)?.1);
        }
        for live in self.body.statepoints.all.iter().flat_map(|statepoint| &statepoint.live) {
            if !live.settled {
                self.b.fulfil(live.promise, live.value);
            }
        }
        Ok(())
    }

    fn relocated(&mut self, index: usize, [base, derived]: [usize; 2], ty: Ty) -> Option<Made> {
        let statepoint = &mut self.body.statepoints.all[index];
        let (base, live) = (statepoint.live.get(base)?.value, statepoint.live.get_mut(derived)?);
        if self.types[ty].machine != Some(self.b.type_of(live.value)) {
            return None;
        }
        if base != live.value && !std::mem::replace(&mut live.settled, true) {
            self.b.divert(Some(statepoint.before));
            let derived = self.b.derive(live.value, base);
            self.b.divert(None);
            self.b.fulfil(live.promise, derived);
        }
        Some((ty, Def::Value(live.promise)))
    }

    /// The roots that the `gc-live` bundle at `live` on the stack stands for, as another range of it. An `alloca` stands
    /// for each reference in it.
    pub(super) fn roots(&mut self, live: Range<usize>) -> Result<Range<usize>> {
        let (start, mut slots) = (self.body.stack.len(), HashSet::new());
        for at in live {
            match self.body.stack[at] {
                value if self.b.type_of(value).is_ref() => self.body.stack.push(value),
                Operand::Stack(object, offset) => {
                    // A root keeps its own memory whatever its markers say.
                    self.body.lifetimes.unknown = true;
                    let offsets = if offset == 0 { self.references_in(object)? } else { vec![offset] };
                    let new = offsets.into_iter().filter(|&offset| slots.insert((object, offset)));
                    self.body.stack.extend(new.map(|offset| Operand::Stack(object, offset)));
                    self.check_count(MAX_CALL_OPERANDS, "operands")?;
                }
                value if value.is_constant() => {}
                _ => {
                    return Err(self.unsupported("a `gc-live` value that is neither a reference nor a static `alloca`"));
                }
            }
        }
        Ok(start..self.body.stack.len())
    }

    /// Where an `alloca` holds references. One that has nothing but words is taken to have one in each.
    fn references_in(&mut self, object: StackObject) -> Result<Vec<i32>> {
        let found = self.body.allocas.binary_search_by_key(&object, |alloca| alloca.0);
        let (_, ty, count) = found.map_or((object, Ty::VOID, 0), |index| self.body.allocas[index]);
        let whole = self.types.intern(Shape::Array(ty, count));
        if self.types[whole].parts > MAX_AGGREGATE_PARTS {
            return Err(self
                .past_limit(format_args!("an `alloca` in `gc-live` may have at most {MAX_AGGREGATE_PARTS} members")));
        }
        let (parts, word) = (self.parts_of(whole)?, u64::from(self.target.word_bits() / 8));
        let only_words = parts.iter().all(|&(part, _)| part == Ty::PTR || part == self.types.word());
        let roots = parts.into_iter().filter(|&(part, _)| only_words || self.types.lane(part) == Ty::REF);
        let lanes = |(part, start): (Ty, u64)| {
            (0..u64::from(self.types[part].machine.map_or(1, Type::lanes)))
                .map(move |lane| (start + lane * word) as i32)
        };
        let offsets: Vec<_> = roots.flat_map(lanes).collect();
        if offsets.is_empty() {
            return Err(self.unsupported("an `alloca` in `gc-live` whose type shows no reference"));
        }
        Ok(offsets)
    }

    /// The object that `pointer` moves with, and how far it is from that, as a `ty`.
    pub(super) fn base_and_offset(&mut self, pointer: Value, ty: Type) -> (Value, Value) {
        let base = self.b.base_of(pointer);
        let [to, from] = [pointer, base].map(|value| self.bitcast(self.b.word(), value));
        let offset = self.b.sub(to, from);
        (base, self.resize(offset, self.target.word_bits(), ty, true))
    }

    /// `llvm.experimental.deoptimize`, which is a call to a routine of the runtime.
    pub(super) fn deoptimize(&mut self, call: &mut Parsed) -> Result<Made> {
        self.rest_of_call(call)?;
        (call.callee, call.variadic, call.explicit) = (self.routine("__llvm_deoptimize")?.into(), None, true);
        call.attributes.cold = true;
        call.deoptimizes = true;
        self.emit_call(call)
    }
}
