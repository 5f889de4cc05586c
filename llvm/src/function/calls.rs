//! Calls and invokes.

use std::ops::Range;

use tiedown_mir::builder::{Call, Value};
use tiedown_mir::limits::{MAX_ARGUMENTS, MAX_CALL_OPERANDS};
use tiedown_mir::{Block, Conv, Operand, Reach, Result, Symbol, Type};

use super::locals::{Def, Made};
use crate::Reader;
use crate::attributes::{Convention, FunctionAttributes, Request, ValueAttributes};
use crate::globals::Role;
use crate::lexer::{Kind, decimal};
use crate::target::Target;
use crate::types::Ty;

/// LLVM's ids for a statepoint that was given none, and for a call with deopt state outside a GC function.
const DEFAULT_STATEPOINT_ID: u64 = 0xABCD_EF00;
const DEFAULT_DEOPT_ID: u64 = 0xABCD_EF0F;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Plain,
    /// The callee does not touch this function's stack objects.
    Tail,
    MustTail,
    Invoke,
}

#[derive(Clone, Copy)]
pub struct Argument {
    pub ty: Ty,
    pub attributes: ValueAttributes,
    /// Where its parts start on the stack.
    pub start: usize,
}

/// A call that has been parsed. Its arguments are in `Body::arguments`.
pub struct Parsed {
    pub form: Form,
    pub convention: Convention,
    pub result: Ty,
    pub result_attributes: ValueAttributes,
    /// Floats may be combined in any order.
    pub reassociates: bool,
    /// How many of the arguments are named, if the callee is variadic.
    pub variadic: Option<u32>,
    pub attributes: FunctionAttributes,
    /// The global that is called, if the call is direct.
    pub global: Option<usize>,
    pub callee: Value,
    /// Ranges of the stack.
    pub deopt: Option<Range<usize>>,
    pub gc_live: Range<usize>,
    pub gc_transition: bool,
    /// It is a safepoint whatever the function and the callee say.
    pub explicit: bool,
    /// It is a call of `llvm.experimental.deoptimize`.
    pub deoptimizes: bool,
    /// What an explicit statepoint says in place of attributes.
    pub id_and_patch_bytes: Option<(u64, u64)>,
    pub destinations: Option<(Block, Block)>,
}

impl Reader<'_> {
    pub(super) fn call(&mut self, form: Form) -> Result<Made> {
        let reassociates = matches!(self.lex.word(), b"fast" | b"reassoc");
        let (convention, result_attributes) = self.result_attributes()?;
        let result = self.ty()?;
        let variadic = self.function_type()?;
        let token = self.lex;
        let mut call = Parsed {
            form,
            convention,
            result,
            result_attributes,
            reassociates,
            variadic,
            attributes: FunctionAttributes::default(),
            global: None,
            callee: Operand::None,
            deopt: None,
            gc_live: 0..0,
            gc_transition: false,
            explicit: false,
            deoptimizes: false,
            id_and_patch_bytes: None,
            destinations: None,
        };
        let made = if self.lex.eat_word("asm") {
            self.empty_assembly(&mut call, &token)?
        } else if self.lex.kind != Kind::Global {
            call.callee = self.operand(Ty::PTR)?;
            self.rest_of_call(&mut call)?;
            self.emit_call(&mut call)?
        } else {
            let index = self.global()?;
            if let Role::Intrinsic(known) = self.globals.all[index].role {
                let unknown = || token.unsupported(format_args!("the intrinsic `{}`", token.spelling()));
                self.intrinsic(known.ok_or_else(unknown)?, &mut call, &token)?
            } else {
                (call.global, call.callee) = (Some(index), self.symbol(index)?.into());
                self.rest_of_call(&mut call)?;
                self.emit_call(&mut call)?
            }
        };
        if let Some((normal, pad)) = call.destinations {
            // What was invoked cannot throw, but the pad's phis still name this block.
            let (from, next) = (self.b.current_block(), self.b.block());
            self.block_info(self.this_block()).unwind = Some((from, pad));
            self.b.branch(Operand::Const(Type::I1, 1), next, pad);
            self.b.switch_to(next);
            self.b.jump(normal);
        }
        self.body.stack.clear();
        Ok(made)
    }

    /// Parses the arguments and all that follows them.
    pub(super) fn rest_of_call(&mut self, call: &mut Parsed) -> Result<()> {
        self.body.arguments.clear();
        self.lex.expect(b'(')?;
        while self.lex.more(b')', self.body.arguments.is_empty())? {
            if self.lex.word() == b"..." {
                return Err(self.unsupported("forwarding unnamed arguments"));
            }
            let argument =
                Argument { ty: self.ty()?, attributes: self.value_attributes()?, start: self.body.stack.len() };
            self.push_operand(argument.ty)?;
            self.body.arguments.push(argument);
            self.check_count(MAX_ARGUMENTS, "arguments")?;
        }
        self.after_arguments(call, false)
    }

    pub(super) fn check_count(&self, limit: usize, what: &str) -> Result<()> {
        if self.body.stack.len() <= limit {
            return Ok(());
        }
        Err(self.past_limit(format_args!("a call may have at most {limit} {what}")))
    }

    /// Parses attributes, operand bundles and an invoke's blocks.
    pub(super) fn after_arguments(&mut self, call: &mut Parsed, ignore_bundles: bool) -> Result<()> {
        while self.at_call_attribute() {
            self.function_attribute(&mut call.attributes)?;
        }
        if ignore_bundles && self.lex.at(b'[') {
            self.lex.skip()?;
        } else if self.lex.eat(b'[') {
            let mut first = true;
            while self.lex.more(b']', std::mem::take(&mut first))? {
                self.bundle(call)?;
            }
        }
        if call.form == Form::Invoke {
            call.destinations = Some(self.destinations()?);
        }
        Ok(())
    }

    fn bundle(&mut self, call: &mut Parsed) -> Result<()> {
        let (token, start, mut first) = (self.lex, self.body.stack.len(), true);
        self.lex.take(Kind::Text, "an operand bundle")?;
        self.lex.expect(b'(')?;
        while self.lex.more(b')', std::mem::take(&mut first))? {
            let ty = self.ty()?;
            self.push_operand(ty)?;
            self.check_count(MAX_CALL_OPERANDS, "operands")?;
        }
        match token.name {
            b"deopt" => call.deopt = Some(start..self.body.stack.len()),
            b"gc-live" => call.gc_live = start..self.body.stack.len(),
            b"gc-transition" => call.gc_transition = true,
            _ => return Err(token.unsupported(format_args!("the operand bundle {}", token.spelling()))),
        }
        Ok(())
    }

    /// Adds what the callee's declaration says to what the call says, and refuses a call that it would not understand.
    fn consult_declaration(&mut self, call: &mut Parsed) -> Result<()> {
        self.check_call_requests(call.attributes, !self.body.folds_branches)?;
        let global = call.global.map(|index| &self.globals.all[index]);
        if global.is_none_or(|global| global.definition.is_none()) {
            let (params, wide) =
                (self.body.arguments.iter().map(|argument| argument.ty), self.body.attributes.wide_vectors);
            if let Some(mismatch) = self.mismatch(call.convention, params, call.result, wide) {
                let what = self.describe_mismatch(mismatch);
                return Err(
                    self.unsupported(format_args!("{what} in a call of a function that may be defined elsewhere"))
                );
            }
        }
        let Some(Role::Function(header)) = global.map(|global| &global.role) else { return Ok(()) };
        call.attributes.merge_flags(header.attributes);
        call.variadic = call.variadic.or(header.variadic.then_some(header.params.len() as u32));
        if header.result == call.result && header.result_attributes.changes_call() {
            call.result_attributes = header.result_attributes;
        }
        for (argument, param) in self.body.arguments.iter_mut().zip(&header.params) {
            if param.attributes.changes_call() && !argument.attributes.changes_call() && argument.ty == param.ty {
                argument.attributes = param.attributes;
            }
        }
        self.check_call_requests(header.attributes, !self.body.folds_branches)
    }

    /// A short `bcmp` costs less as loads than as a call.
    fn inline_library_call(&mut self, call: &Parsed) -> Option<Made> {
        let global = &self.globals.all[call.global?];
        let &[a, b, Operand::Const(_, bytes @ 1..=32)] = &self.body.stack[..] else { return None };
        let allowed = !call.attributes.no_builtin && !self.body.attributes.no_builtin && !call.explicit;
        let applies = global.name == b"bcmp" && global.definition.is_none() && call.result == Ty::I32;
        (applies && allowed && self.target != Target::Hexagon)
            .then(|| (Ty::I32, Def::Value(self.compare_bytes(a, b, bytes as u32))))
    }

    /// Makes `call` one of a routine with no result, which never throws.
    pub(super) fn call_routine(&mut self, call: &mut Parsed, routine: Symbol, args: &[(Ty, Value)]) -> Result<()> {
        self.body.arguments.clear();
        for &(ty, value) in args {
            self.body.arguments.push(Argument {
                ty,
                attributes: ValueAttributes::default(),
                start: self.body.stack.len(),
            });
            self.body.stack.push(value);
        }
        (call.callee, call.form, call.variadic) = (routine.into(), Form::Plain, None);
        let destinations = call.destinations.take();
        self.emit_call(call)?;
        call.destinations = destinations;
        Ok(())
    }

    /// Sets `Body::signature` and `Body::pieces`, and gives the address of the result if that comes back in memory.
    fn pass_arguments(&mut self, call: &Parsed) -> Result<Option<Value>> {
        let sret = self.body.arguments.iter().any(|argument| argument.attributes.sret);
        let in_memory = self.start_signature(call.convention, (call.result, call.result_attributes), sret)?;
        let address = match self.body.sret.filter(|_| call.form == Form::MustTail) {
            _ if !in_memory => None,
            None => Some(self.b.stack_object(self.types[call.result].size as u32, self.types[call.result].align)),
            own => own,
        };
        self.body.pieces.clear();
        self.body.pieces.extend(address);
        for index in 0..self.body.arguments.len() {
            if self.stacks_unnamed && call.variadic == Some(index as u32) {
                self.use_up_registers();
            }
            let Argument { ty, attributes, start } = self.body.arguments[index];
            self.add_parameter(ty, attributes)?;
            self.send((ty, attributes), start, |this, index| this.body.signature.params[index].ty)?;
        }
        // A callee that LLVM compiled preserves less than `preserve_all` does, and may take the place of this module's.
        let is_own = matches!(call.callee, Operand::Symbol(symbol, 0) if symbol.reach() == Reach::Near);
        let conv = Some(call.convention.conv()).filter(|&conv| conv != Conv::PreserveAll || is_own);
        (self.body.signature.conv, self.body.signature.variadic) = (conv.unwrap_or(Conv::C), call.variadic.is_some());
        Ok(address)
    }

    /// LLVM heeds these attributes only on the call itself.
    fn id_and_patch_bytes(&self, call: &Parsed) -> Result<(u64, u16)> {
        let number = |request| self.groups.find(call.attributes, request).and_then(|note| decimal(note.value));
        let usual = if self.body.gc { DEFAULT_STATEPOINT_ID } else { DEFAULT_DEOPT_ID };
        let (id, bytes) = call.id_and_patch_bytes.unwrap_or_else(|| {
            (number(Request::StatepointId).unwrap_or(usual), number(Request::PatchBytes).unwrap_or(0))
        });
        let too_many = |_| self.past_limit(format_args!("a statepoint may have at most {} bytes to patch", u16::MAX));
        Ok((id, bytes.try_into().map_err(too_many)?))
    }

    pub(super) fn emit_call(&mut self, call: &mut Parsed) -> Result<Made> {
        let inline = call.attributes.inline;
        self.consult_declaration(call)?;
        if let Some(made) = self.inline_library_call(call) {
            return Ok(made);
        }
        let attributes = call.attributes;
        let safepoint = call.explicit || !attributes.gc_leaf && (self.body.gc || call.deopt.is_some());
        if call.form == Form::MustTail || !safepoint && self.is_guaranteed_tail_call(call) {
            call.form = Form::MustTail;
            self.call_hook(Request::ExitHook)?;
        }
        let address = self.pass_arguments(call)?;
        // A second return comes by no edge.
        self.body.lifetimes.unknown |= attributes.returns_twice;
        self.body.attributes.no_merge |= attributes.no_merge;
        if attributes.cold {
            self.mark_cold();
        }
        if safepoint {
            call.gc_live = self.roots(call.gc_live.clone())?;
        }

        let body = &self.body;
        // What LLVM wants extended is an `i32` by now.
        let mut built = Call::new(call.callee, &body.signature, &body.pieces).extend(tiedown_mir::Extension::Any);
        if safepoint {
            let (id, patch_bytes) = self.id_and_patch_bytes(call)?;
            built = built.id(id).patch_bytes(patch_bytes);
            built = built.deopt(&body.stack[call.deopt.clone().unwrap_or(0..0)]);
            built = built.keep_alive(&body.stack[call.gc_live.clone()]);
            built = if call.gc_transition { built.gc_transition() } else { built };
            built = if attributes.deopt_live_in { built.deopt_live_in() } else { built };
        } else {
            built = built.leaf();
            // The reader's own copies are memory that LLVM does not count.
            let copies = address.is_some() || body.arguments.iter().any(|argument| argument.attributes.byval.is_some());
            if attributes.writes_nothing && !copies && !attributes.returns_twice {
                built = if attributes.reads_nothing { built.reads(&[]) } else { built }.writes(&[]);
                built = if attributes.no_unwind && attributes.will_return { built.read_only() } else { built };
            }
        }
        built = if call.deoptimizes { built.finishes_callers() } else { built }.inline(inline);
        built = if attributes.returns_twice { built.returns_twice() } else { built };

        let (results, after) = match call.destinations.take() {
            Some((normal, pad)) => {
                // A result that must be converted gets a block of its own on the normal edge.
                let is_direct = body.signature.results.iter().copied().eq(self.types[call.result].machine);
                let converted = call.result != Ty::VOID && (!is_direct || address.is_some());
                let next = if converted { self.b.block() } else { normal };
                let invoked = self.b.invoke(built, next, pad);
                self.link_pad(invoked, pad);
                (invoked.results, (next != normal).then(|| self.b.switch_to(next)).map(|()| normal))
            }
            None if call.form == Form::MustTail => {
                self.b.tail_call(built);
                return self.gather(call.result, |_, _, machine, _| Ok(Operand::Undef(machine)));
            }
            None => {
                let results = self.b.call_with(built);
                if !safepoint && address.is_none() {
                    self.note_tail_call(call);
                }
                (results, None)
            }
        };
        let mut results = results.iter();
        let made = match address {
            Some(address) => self.load_value(call.result, address, self.natural_flags(call.result))?,
            None => self.receive(call.result, |_| results.next().unwrap_or(Operand::None))?,
        };
        if let Some(normal) = after {
            self.b.jump(normal);
        }
        Ok(made)
    }

    /// Between `tailcc` functions, LLVM promises a tail call where a `tail call` is followed by the return of its result.
    fn is_guaranteed_tail_call(&mut self, call: &Parsed) -> bool {
        let between = call.convention == Convention::Tail && self.b.function().signature.conv == Conv::Tail;
        if call.form != Form::Tail || !between || self.body.result != Some((call.result, call.result_attributes)) {
            return false;
        }
        let follows = |this: &mut Self| {
            this.attachments()?;
            let returns = this.lex.eat_word("ret") && this.ty()? == call.result;
            Ok(returns
                && (call.result == Ty::VOID || this.lex.kind == Kind::Local && Some(this.slot()) == this.body.defining))
        };
        self.parse_at(self.lex.start, follows).unwrap_or(false)
    }

    /// Remembers the call that was just built, if it may be a tail call should nothing but a return follow it.
    fn note_tail_call(&mut self, call: &Parsed) {
        let (f, body, conv) = (self.b.function(), &self.body, self.body.signature.conv);
        if call.form != Form::Tail || body.gc || body.attributes.no_tail_calls || call.attributes.returns_twice {
            return;
        }
        let in_register = body.signature.results.len() <= 1 && self.types[call.result].size <= 8;
        let fits = match conv {
            _ if conv != f.signature.conv => false,
            Conv::C => in_register && self.target.fits_registers(&body.signature.params),
            Conv::Tail | Conv::PreserveNone => in_register || body.signature.results == f.signature.results,
            Conv::PreserveAll => false,
        };
        if fits {
            let block = self.b.current_block();
            let index = f.insts(block).len().saturating_sub(1);
            self.body.tail_calls.push((block, index));
        }
    }
}
