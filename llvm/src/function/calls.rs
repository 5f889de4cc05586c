//! Calls and invokes, and how values cross them.

use std::ops::Range;

use tiedown_mir::builder::{Call, Value};
use tiedown_mir::limits::{MAX_ARGUMENTS, MAX_CALL_OPERANDS};
use tiedown_mir::{Block, Conv, Operand, Ordering, Param, Passing, Result, Type};

use super::locals::{Def, Made, NOTHING};
use crate::Reader;
use crate::attributes::{Extension, FunctionAttributes, ValueAttributes};
use crate::globals::Role;
use crate::lexer::{Kind, Lexer};
use crate::target::Target;
use crate::types::Ty;

/// LLVM's id for a statepoint that was given none.
const DEFAULT_STATEPOINT_ID: u64 = 0xABCD_EF00;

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
    pub conv: Conv,
    pub result: Ty,
    pub result_attributes: ValueAttributes,
    pub variadic: bool,
    pub attributes: FunctionAttributes,
    /// The global that is called, if the call is direct.
    pub global: Option<usize>,
    pub callee: Value,
    /// Ranges of the stack.
    pub args: Range<usize>,
    pub deopt: Option<Range<usize>>,
    pub gc_live: Range<usize>,
    pub gc_transition: bool,
    /// It is a safepoint whatever the function and the callee say.
    pub explicit: bool,
    pub destinations: Option<(Block, Block)>,
}

impl<'a> Reader<'a> {
    pub(super) fn call(&mut self, form: Form) -> Result<Made> {
        let (conv, result_attributes) = self.result_attributes()?;
        let result = self.ty()?;
        let variadic = self.function_type()?;
        let token = self.lex;
        let mut call = Parsed {
            form,
            conv,
            result,
            result_attributes,
            variadic,
            attributes: FunctionAttributes::default(),
            global: None,
            callee: Operand::None,
            args: 0..0,
            deopt: None,
            gc_live: 0..0,
            gc_transition: false,
            explicit: false,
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
        call.args = 0..self.body.stack.len();
        self.after_arguments(call, false)
    }

    fn check_count(&self, limit: usize, what: &str) -> Result<()> {
        if self.body.stack.len() <= limit {
            return Ok(());
        }
        Err(self.error(format_args!("a call may have at most {limit} {what}")))
    }

    /// Parses attributes, operand bundles and an invoke's blocks.
    pub(super) fn after_arguments(&mut self, call: &mut Parsed, ignore_bundles: bool) -> Result<()> {
        loop {
            match (self.lex.kind, self.lex.name) {
                (Kind::Word, b"to" | b"ret" | b"br" | b"unreachable" | b"store" | b"call" | b"tail") => break,
                (Kind::Hash | Kind::Word | Kind::Text, _) if !self.lex.starts_line() => {
                    self.function_attribute(&mut call.attributes)?;
                }
                _ => break,
            }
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

    /// Inline assembly with no instructions, which programs use to hide values and memory from an optimiser.
    fn empty_assembly(&mut self, call: &mut Parsed, token: &Lexer<'a>) -> Result<Made> {
        while self.lex.advance_if(self.lex.kind == Kind::Word) {}
        let template = self.lex.take(Kind::Text, "assembly")?;
        self.lex.expect(b',')?;
        let constraints = self.lex.take(Kind::Text, "constraints")?;
        if !template.trim_ascii().is_empty() {
            return Err(token.unsupported("inline assembly"));
        }
        self.rest_of_call(call)?;
        let mut constraints = constraints.split(|&byte| byte == b',');
        if constraints.clone().any(|constraint| constraint == b"~{memory}") {
            self.b.fence(Ordering::AcqRel);
        }
        match self.body.arguments[..] {
            _ if call.result == Ty::VOID => Ok(NOTHING),
            [only] if only.ty == call.result && constraints.any(|constraint| constraint == b"0") => {
                self.pop_result(call.result, 0)
            }
            _ => Err(token.unsupported("inline assembly")),
        }
    }

    /// The type in which a part crosses a call.
    #[inline]
    fn boundary_type(&self, machine: Type, extension: Extension) -> Type {
        match machine {
            Type::I1 | Type::I8 | Type::I16 if extension != Extension::Any => Type::I32,
            // Only bit zero is defined in what LLVM's code passes.
            Type::I1 => Type::I8,
            // clang's form of a struct of two floats, which travels in the low half of a vector register.
            _ if machine == Type::F32.vector(2) && self.target == Target::X86 => Type::F64,
            _ => machine,
        }
    }

    /// Sets the parameters and results of `Body::signature`.
    pub(super) fn fill_signature(
        &mut self,
        params: impl Iterator<Item = (Ty, ValueAttributes)>,
        result: Ty,
        result_attributes: ValueAttributes,
    ) -> Result<()> {
        self.body.signature.params.clear();
        self.body.signature.results.clear();
        let mut sret = false;
        for (ty, attributes) in params {
            sret |= attributes.sret;
            let passing = attributes.byval.map_or(Passing::Value, |pointee| Passing::ByVal {
                size: self.types[pointee].size.try_into().unwrap_or(u32::MAX),
                align: if attributes.align == 0 { self.types[pointee].align } else { attributes.align },
            });
            self.each_part(ty, |this, _, machine, _| {
                let ty = this.boundary_type(machine, attributes.extension);
                this.body.signature.params.push(Param { ty, passing });
                Ok(())
            })?;
            if self.body.signature.params.len() > MAX_ARGUMENTS {
                return Err(self.error(format_args!("a function may have at most {MAX_ARGUMENTS} parameters")));
            }
        }
        if sret && result == Ty::VOID && self.target == Target::X86 {
            self.body.signature.results.push(Type::PTR);
        }
        self.each_part(result, |this, _, machine, _| {
            let ty = this.boundary_type(machine, result_attributes.extension);
            this.body.signature.results.push(ty);
            Ok(())
        })
    }

    /// Turns the parts of a `ty` on the stack into what crosses a call.
    #[inline]
    pub(super) fn send(&mut self, ty: Ty, attributes: ValueAttributes, mut at: usize) -> Result<()> {
        self.each_part(ty, |this, part, machine, _| {
            let (value, boundary) = (this.body.stack[at], this.boundary_type(machine, attributes.extension));
            if machine.is_int() && (boundary != machine || attributes.extension != Extension::Any) {
                let signed = attributes.extension == Extension::Sign;
                this.body.stack[at] = this.resize(value, this.types[part].bits, boundary, signed);
            } else if boundary != machine {
                this.body.stack[at] = this.bitcast(boundary, value);
            }
            at += 1;
            Ok(())
        })
    }

    /// The `ty` that has crossed a call as the values that `next` gives.
    #[inline]
    pub(super) fn receive(&mut self, ty: Ty, mut next: impl FnMut(&mut Self) -> Value) -> Result<Made> {
        self.gather(ty, |this, _, machine, _| {
            let value = next(this);
            let narrower = machine.is_int() && this.b.type_of(value) != machine;
            Ok(if narrower { this.b.trunc(machine, value) } else { this.bitcast(machine, value) })
        })
    }

    /// Adds what the callee's declaration says to what the call says.
    fn consult_declaration(&mut self, call: &mut Parsed) {
        let global = call.global.map(|index| &self.globals.all[index]);
        // LLVM's own callees in these conventions preserve a little less than ours do.
        if call.conv == Conv::PreserveAll && global.is_none_or(|global| global.definition.is_none()) {
            call.conv = Conv::C;
        }
        let Some(Role::Function(header)) = global.map(|global| &global.role) else { return };
        call.attributes.merge(header.attributes);
        call.variadic |= header.variadic;
        if header.result == call.result && header.result_attributes.changes_call() {
            call.result_attributes = header.result_attributes;
        }
        for (argument, param) in self.body.arguments.iter_mut().zip(&header.params) {
            if param.attributes.changes_call() && !argument.attributes.changes_call() && argument.ty == param.ty {
                argument.attributes = param.attributes;
            }
        }
    }

    /// Refuses a call that the callee would not understand.
    fn check_convention(&self, call: &Parsed) -> Result<()> {
        if let Some(attribute) = call.attributes.refused.filter(|attribute| !attribute.contains("stack")) {
            return Err(self.unsupported(format_args!("the attribute `{attribute}`")));
        }
        let signature = &self.body.signature;
        let mut types = signature.params.iter().map(|param| param.ty).chain(signature.results.iter().copied());
        let has_no_abi = |ty: Type| ty.is_vector() && (self.target != Target::X86 || ty.bytes(self.b.word()) != 16);
        if types.any(has_no_abi) && call.global.is_some_and(|index| self.globals.all[index].definition.is_none()) {
            return Err(
                self.unsupported("passing a vector of this size to or from a function that is defined elsewhere")
            );
        }
        Ok(())
    }

    /// A short `bcmp` costs less as loads than as a call.
    fn inline_library_call(&mut self, call: &Parsed) -> Option<Made> {
        let global = &self.globals.all[call.global?];
        let &[a, b, Operand::Const(_, bytes @ 1..=32)] = &self.body.stack[..] else { return None };
        let applies = global.name == b"bcmp" && global.definition.is_none() && call.result == Ty::I32;
        (applies && self.target == Target::X86).then(|| (Ty::I32, Def::Value(self.compare_bytes(a, b, bytes as u32))))
    }

    pub(super) fn emit_call(&mut self, call: &mut Parsed) -> Result<Made> {
        if let Some(made) = self.inline_library_call(call) {
            return Ok(made);
        }
        self.consult_declaration(call);
        let arguments = std::mem::take(&mut self.body.arguments);
        self.fill_signature(arguments.iter().map(|arg| (arg.ty, arg.attributes)), call.result, call.result_attributes)?;
        arguments.iter().try_for_each(|arg| self.send(arg.ty, arg.attributes, arg.start))?;
        self.body.arguments = arguments;
        (self.body.signature.conv, self.body.signature.variadic) = (call.conv, call.variadic);
        self.check_convention(call)?;
        // A second return comes by no edge.
        self.body.lifetimes.unknown |= call.attributes.returns_twice;
        if call.attributes.cold {
            self.mark_cold();
        }

        let (body, attributes) = (&self.body, call.attributes);
        let mut built = Call::new(call.callee, &body.signature, &body.stack[call.args.clone()]);
        // What LLVM wants extended is an `i32` by now.
        built = built.extend(tiedown_mir::Extension::Any);
        let safepoint = call.explicit || !attributes.gc_leaf && (body.gc || call.deopt.is_some());
        if safepoint {
            built = built.id(attributes.statepoint_id.unwrap_or(DEFAULT_STATEPOINT_ID));
            built = built.deopt(&body.stack[call.deopt.clone().unwrap_or(0..0)]);
            built = built.keep_alive(&body.stack[call.gc_live.clone()]);
            built = if call.gc_transition { built.gc_transition() } else { built };
            built = if attributes.deopt_live_in { built.deopt_live_in() } else { built };
        } else {
            built = built.leaf();
        }
        built = if attributes.returns_twice { built.returns_twice() } else { built };

        let (results, after) = match call.destinations.take() {
            Some((normal, pad)) => {
                // A result that must be converted gets a block of its own on the normal edge.
                let converted = body.signature.results.iter().any(|&ty| Some(ty) != self.types[call.result].machine);
                let next = if converted && call.result != Ty::VOID { self.b.block() } else { normal };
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
                self.note_tail_call(call, safepoint);
                (results, None)
            }
        };
        let mut results = results.iter();
        let made = self.receive(call.result, |_| results.next().unwrap_or(Operand::None))?;
        if let Some(normal) = after {
            self.b.jump(normal);
        }
        Ok(made)
    }

    /// Remembers the call that was just built, if it may be a tail call should nothing but a return follow it.
    fn note_tail_call(&mut self, call: &Parsed, safepoint: bool) {
        let (f, body) = (self.b.function(), &self.body);
        let allowed = call.form == Form::Tail && !safepoint && !body.gc && !body.attributes.no_tail_calls;
        let fits = match call.conv {
            _ if call.conv != f.signature.conv => false,
            Conv::C => self.target.fits_registers(&body.signature.params),
            Conv::Tail | Conv::PreserveNone => true,
            Conv::PreserveAll => false,
        };
        let in_registers = body.signature.results.len() <= 1 && self.types[call.result].size <= 8;
        if allowed && fits && in_registers && !call.attributes.returns_twice {
            let block = self.b.current_block();
            let index = f.insts(block).len().saturating_sub(1);
            self.body.tail_calls.push((block, index));
        }
    }
}
