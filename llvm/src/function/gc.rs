//! Reads explicit statepoints back into ordinary calls, for Tiedown's own rewriting to relocate again.
//!
//! A `gc.relocate` is just its operand, with a `derive` before the call for the base that it declares.

use tiedown_mir::builder::Value;
use tiedown_mir::{Block, Operand, Result};

use super::calls::{Argument, Parsed};
use super::locals::{Def, Made};
use crate::Reader;
use crate::lexer::{Kind, Lexer};
use crate::types::Ty;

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
        if patch != 0 {
            return Err(token.unsupported("a statepoint with bytes to patch"));
        }
        let valid = count == args.len() as i64 && callee.ty == Ty::PTR;
        (call.result, call.variadic) = callee.attributes.callee.filter(|_| valid).ok_or_else(malformed)?;
        call.callee = self.body.stack[callee.start];
        call.args = args.first().unwrap_or(transition).start..transition.start;
        call.global = self.global_at(call.callee);
        (call.explicit, call.attributes.statepoint_id) = (true, Some(id as u64));
        call.gc_transition |= flags & 1 != 0;
        call.attributes.deopt_live_in |= flags & 2 != 0;
        self.body.arguments.truncate(5 + count as usize);
        self.body.arguments.drain(..5);

        let mut live = Vec::new();
        for at in call.gc_live.clone() {
            let value = self.body.stack[at];
            self.body.stack[at] = self.b.promise(self.b.type_of(value));
            live.push(Live { value, promise: self.body.stack[at], settled: false });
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

    /// `llvm.experimental.deoptimize`, which is a call to a routine of the runtime.
    pub(super) fn deoptimize(&mut self, call: &mut Parsed) -> Result<Made> {
        self.rest_of_call(call)?;
        (call.callee, call.variadic, call.explicit) = (self.routine("__llvm_deoptimize")?.into(), false, true);
        call.attributes.cold = true;
        self.emit_call(call)
    }
}
