//! Calls, invokes and guards.

use super::{Builder, Value};
use crate::entities::EntityRef;
use crate::{
    Block, CallEffects, CallSite, Extension, Handler, Inline, Opcode, Operand, Passing, Region, Safepoint, Section,
    SharedSort, Signature, Symbol, Type, VReg,
};

/// A call with its options. By default it is a safepoint: the collector may move objects while it runs.
///
/// A struct that C passes in memory is a `ptr` parameter with [`Passing::ByVal`]. For one that C returns in memory,
/// pass the address for it as the first argument; on x86-64 the callee also returns that address.
#[derive(Clone, Debug)]
pub struct Call<'a> {
    callee: Value,
    signature: &'a Signature,
    args: &'a [Value],
    deopt: &'a [Value],
    keep_alive: &'a [Value],
    extension: Option<Extension>,
    exception: Type,
    site: CallSite,
}

impl<'a> Call<'a> {
    /// A call of a [`Symbol`] or a `ptr`. If the signature is variadic, more arguments may follow the named ones.
    #[inline]
    pub fn new(callee: impl Into<Value>, signature: &'a Signature, args: &'a [Value]) -> Self {
        let site = CallSite { conv: signature.conv, variadic: signature.variadic, ..CallSite::default() };
        Call {
            callee: callee.into(),
            signature,
            args,
            deopt: &[],
            keep_alive: &[],
            extension: None,
            exception: Type::PTR,
            site,
        }
    }

    /// Says how to extend each `i8` and `i16` argument for which the signature [does not](crate::Param::extended).
    pub fn extend(self, extension: Extension) -> Self {
        Call { extension: Some(extension), ..self }
    }

    /// Promises that no object moves during the call, so that it needs no stack map.
    #[inline]
    pub fn leaf(mut self) -> Self {
        self.site.safepoint = Safepoint::Leaf;
        self
    }

    /// Promises that the callee reads no memory but its own frame's and these regions.
    pub fn reads(mut self, regions: &[Region]) -> Self {
        self.site.effects.reads = regions.iter().copied().collect();
        self
    }

    /// Promises that the callee changes no memory but its own frame's and these regions. A collector may still move
    /// objects, but any reference that it clears must be in one of them.
    pub fn writes(mut self, regions: &[Region]) -> Self {
        self.site.effects.writes = regions.iter().copied().collect();
        self
    }

    /// Promises that the callee is a [leaf](Self::leaf) that only computes its results, from its arguments and from what
    /// it [reads](Self::reads), and always returns. The call may then be dropped, or merged with an earlier one.
    pub fn read_only(mut self) -> Self {
        self.site.effects = CallEffects { reads: self.site.effects.reads, ..CallEffects::READ_ONLY };
        self.leaf()
    }

    /// The same as [`read_only`](Self::read_only), for a callee that reads nothing.
    pub fn pure(self) -> Self {
        self.reads(&[]).read_only()
    }

    /// Says whether to inline this call, whatever its callee says.
    pub fn inline(mut self, inline: Inline) -> Self {
        self.site.inline = inline;
        self
    }

    /// Says that the handler of a [guard](Builder::guard) also finishes each function that this one has been inlined
    /// into, and returns the results of the outermost. Compiled code then never goes on after a failed guard.
    pub fn finishes_callers(mut self) -> Self {
        self.site.finishes_callers = true;
        self
    }

    /// Values that the runtime may read by index during the call, from wherever they are. References are roots.
    pub fn deopt(self, deopt: &'a [Value]) -> Self {
        Call { deopt, ..self }
    }

    /// Promises that the deopt values are read only on entry to the callee.
    pub fn deopt_live_in(mut self) -> Self {
        self.site.deopt_live_in = true;
        self
    }

    /// References whose objects must survive the call, even if nothing uses them afterwards. An address in a
    /// [stack object](Builder::stack_object) stands for the reference that is stored there, and updated there.
    pub fn keep_alive(self, keep_alive: &'a [Value]) -> Self {
        Call { keep_alive, ..self }
    }

    /// Names the call in its stack map.
    pub fn id(mut self, id: u64) -> Self {
        self.site.id = id;
        self
    }

    /// The call leaves managed code, so no reference stays in a register.
    pub fn gc_transition(mut self) -> Self {
        self.site.gc_transition = true;
        self
    }

    /// The call can be redirected later, while other threads run it.
    pub fn patchable(mut self) -> Self {
        self.site.patchable = true;
        self
    }

    /// Once the function is invalidated, the runtime takes over when this call returns or throws, with its
    /// [deopt](Self::deopt) values. No flag is tested.
    pub fn invalidatable(mut self) -> Self {
        self.site.invalidatable = true;
        self
    }

    /// Makes the call a poll, with its own id and deopt values. Where polls are placed it is made only if their flag is set.
    pub fn poll(mut self) -> Self {
        self.site.poll = true;
        self
    }

    /// Leaves `bytes` of no-ops in place of the call, for a runtime to write its own there.
    pub fn patch_bytes(mut self, bytes: u16) -> Self {
        self.site.patch_bytes = bytes;
        self
    }

    /// An invoke's pad takes the exception as a `ref`, so that it is a root from the first instruction on.
    pub fn throws_reference(self) -> Self {
        Call { exception: Type::REF, ..self }
    }

    /// The callee may return a second time, as `setjmp` does.
    pub fn returns_twice(mut self) -> Self {
        self.site.returns_twice = true;
        self
    }

    /// The clauses of an invoke's pad, for the function's [personality](Builder::set_personality).
    pub fn handlers(mut self, handlers: Vec<Handler>) -> Self {
        self.site.handlers = handlers;
        self
    }
}

/// The results of a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Results {
    first: u32,
    len: u32,
}

impl Results {
    /// The first result.
    #[inline]
    pub fn value(self) -> Value {
        self.get(0)
    }

    /// One result. Using one that does not exist is a mistake that [`Builder::finish`] reports.
    #[inline]
    pub fn get(self, index: usize) -> Value {
        if index < self.len as usize { VReg::new(self.first as usize + index).into() } else { Operand::None }
    }

    /// Every result.
    pub fn iter(self) -> impl ExactSizeIterator<Item = Value> {
        (0..self.len as usize).map(move |index| self.get(index))
    }
}

/// What an invoke defines.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Invoked {
    /// The callee's results, which hold on the normal edge.
    pub results: Results,
    /// The `ptr` or [`ref`](Call::throws_reference) that was thrown, which holds on the edge to the pad.
    pub exception: Value,
    /// The `i32` that says which [`Handler`] matched, which holds on the edge to the pad.
    pub selector: Value,
}

impl Builder {
    /// Calls a [`Symbol`] or a `ptr`, as a safepoint.
    #[inline]
    pub fn call(&mut self, callee: impl Into<Value>, signature: &Signature, args: &[Value]) -> Results {
        self.call_with(Call::new(callee, signature, args))
    }

    /// Makes a call with options.
    pub fn call_with(&mut self, call: Call<'_>) -> Results {
        self.operands.clear();
        let results = self.push_results(&call.signature.results);
        self.push_call(call);
        self.emit_operands(Opcode::CALL);
        results
    }

    /// Ends the block with a call that continues in `normal`, or in `pad` if the callee throws. Where invokes share
    /// a pad, [`set`](Self::set) a variable to the exception straight after each.
    pub fn invoke(&mut self, call: Call<'_>, normal: Block, pad: Block) -> Invoked {
        self.operands.clear();
        let results = self.push_results(&call.signature.results);
        let thrown = self.push_results(&[call.exception, Type::I32]);
        self.push_call(call);
        let edges = [self.edge(normal.into()), self.edge(pad.into())];
        self.operands.extend(edges);
        self.emit_operands(Opcode::INVOKE);
        self.end_block();
        Invoked { results, exception: thrown.get(0), selector: thrown.get(1) }
    }

    /// Ends the block with a call that replaces this function's frame, and whose results are this function's. With
    /// stack arguments that needs a convention in which the callee pops them.
    pub fn tail_call(&mut self, call: Call<'_>) {
        self.check_same_results(call.signature, "a tail call");
        self.operands.clear();
        self.push_call(call.leaf());
        self.emit_operands(Opcode::TAIL_CALL);
        self.end_block();
    }

    /// Ends the block by calling a handler, which finishes the function's work from the call's
    /// [deopt](Call::deopt) values, and returning what the handler returns.
    pub fn deoptimize(&mut self, handler: Call<'_>) {
        self.check_same_results(handler.signature, "a deoptimisation handler");
        let results = self.call_with(handler);
        self.operands.clear();
        self.operands.extend(results.iter());
        self.emit_operands(Opcode::RET);
        self.end_block();
    }

    /// [Deoptimises](Self::deoptimize), out of line, unless the `i1` is true. The hot path pays for one branch.
    /// Building continues in a new block.
    pub fn guard(&mut self, holds: Value, handler: Call<'_>) {
        let (next, exit) = (self.block(), self.cold_block());
        self.branch(holds, next, exit);
        self.switch_to(exit);
        self.deoptimize(handler);
        self.switch_to(next);
    }

    /// Says how to extend the function's `i8` and `i16` results. On Hexagon, one that native code can call needs this.
    pub fn extend_results(&mut self, extension: Extension) {
        self.f.result_extension = Some(extension);
    }

    /// Says whether to inline the calls of this function.
    pub fn set_inline(&mut self, inline: Inline) {
        self.f.inline = inline;
    }

    /// Sets the routine that the unwinder asks about this function's invokes. With none, a pad catches everything.
    pub fn set_personality(&mut self, personality: Symbol) {
        self.f.personality = Some(personality);
    }

    /// The number for a [`Handler`] that names this type, where `None` is any type.
    pub fn catch_type(&mut self, ty: Option<Symbol>) -> u32 {
        let types = &mut self.f.catch_types;
        let index = types.iter().position(|&known| known == ty).unwrap_or_else(|| {
            types.push(ty);
            types.len() - 1
        });
        index as u32
    }

    fn check_same_results(&mut self, signature: &Signature, what: &str) {
        if signature.results != self.f.signature.results {
            let (expected, found) = (self.f.signature.results.clone(), &signature.results);
            self.fail(format_args!("{what} must return {expected:?} as the function does, not {found:?}"));
        }
    }

    fn push_results(&mut self, types: &[Type]) -> Results {
        let first = self.f.vregs.len() as u32;
        self.operands.extend(types.iter().map(|&ty| Operand::def(self.f.new_vreg(ty))));
        Results { first, len: types.len() as u32 }
    }

    fn push_call(&mut self, call: Call<'_>) {
        let Call { callee, signature, args, deopt, keep_alive, extension, site, .. } = call;
        let named = signature.params.len();
        if args.len() < named || args.len() > named && !signature.variadic {
            self.fail(format_args!("the callee takes {named} arguments, not {}", args.len()));
        }
        let site = match self.f.sites.last() {
            Some((last, data)) if *data == site => last,
            _ => self.f.sites.push(site),
        };
        self.operands.push(Operand::Site(site));
        self.typed(callee, Type::PTR, "a callee");
        self.push_values(&[callee]);
        for (index, &arg) in args.iter().enumerate() {
            let mut passing = Passing::Value;
            if let Some(param) = signature.params.get(index) {
                self.typed(arg, param.ty, format_args!("argument {index}"));
                passing = param.passing;
            }
            if passing != Passing::Value {
                self.operands.push(Operand::Pass(passing));
            } else if let Some(extension) = extension.filter(|_| self.type_of(arg).is_narrow()) {
                self.operands.push(Operand::Pass(Passing::Extended(extension)));
            }
            self.push_values(&[arg]);
        }
        for (section, values) in [(Section::Deopt, deopt), (Section::Gc, keep_alive)] {
            if !values.is_empty() {
                self.operands.push(Operand::Section(section));
                self.push_values(values);
            }
        }
        if !keep_alive.is_empty() {
            let start = self.operands.len().saturating_sub(keep_alive.len());
            self.operands[start..].order_by_key(|root| !matches!(root, Operand::Stack(..)));
        }
    }
}
