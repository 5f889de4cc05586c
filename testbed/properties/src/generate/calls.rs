//! Calls, invokes, tail calls and returns.

use tiedown::mir::builder::{Call, Value};
use tiedown::mir::{Block, Conv, Extension, IntCond, Opcode, Passing, Signature, Symbol, Type};

use super::{Callee, Generator};

/// The most statements that one call of a function may run.
const MAX_COST: usize = 5000;

/// How many pointer-sized integers a variadic function reads after its named arguments.
const UNNAMED: usize = 3;

impl Generator<'_> {
    /// Does what `va_arg` does. On every target an argument is in the saved registers or else on the stack.
    pub(super) fn read_unnamed_arguments(&mut self) {
        if !self.scope.signature.variadic {
            return;
        }
        let (list, step) = (self.b.stack_object(32, 8), i64::from(self.word.bytes(self.word)));
        self.b.va_start(list);
        let stack_field = if self.is_aarch64 { 0 } else { 8 };
        for _ in 0..UNNAMED {
            let (saved, in_register) = if self.is_aarch64 {
                let (left, top) = (self.b.load(Type::I32, list, 24), self.b.load(Type::PTR, list, 8));
                let (next, offset) = (self.b.add(left, 8), self.b.operation(Opcode::SEXT, Type::I64, &[left]));
                self.b.store(next, list, 24);
                (self.b.ptr_add(top, offset), self.b.icmp(IntCond::Slt, left, 0))
            } else if self.word == Type::I64 {
                let (used, area) = (self.b.load(Type::I32, list, 0), self.b.load(Type::PTR, list, 16));
                let (next, offset) = (self.b.add(used, 8), self.b.operation(Opcode::ZEXT, Type::I64, &[used]));
                self.b.store(next, list, 0);
                (self.b.ptr_add(area, offset), self.b.icmp(IntCond::Ult, used, 48))
            } else {
                let (saved, end) = (self.b.load(Type::PTR, list, 0), self.b.load(Type::PTR, list, 4));
                let next = self.b.ptr_add(saved, step);
                self.b.store(next, list, 0);
                (saved, self.b.icmp(IntCond::Ult, saved, end))
            };
            let stacked = self.b.load(Type::PTR, list, stack_field);
            let taken = self.b.select(in_register, self.b.constant(self.word, 0), step);
            let (next, address) = (self.b.ptr_add(stacked, taken), self.b.select(in_register, saved, stacked));
            self.b.store(next, list, stack_field);
            let value = self.b.load(self.word, address, 0);
            self.keep(value);
        }
    }

    pub(super) fn spend(&mut self, cost: usize) {
        self.scope.cost += cost * self.scope.repeats;
    }

    pub(super) fn can_afford(&self, cost: usize) -> bool {
        self.scope.cost + cost * self.scope.repeats <= MAX_COST
    }

    fn callee(&mut self, accept: impl Fn(&Callee) -> bool) -> Option<Callee> {
        // An over-aligned frame needs a register which such a callee does not preserve.
        let possible = |callee: &&Callee| !self.scope.over_aligned || callee.signature.conv != Conv::PreserveNone;
        let callees =
            self.callees.iter().filter(possible).filter(|callee| self.can_afford(callee.cost) && accept(callee));
        let callees: Vec<_> = callees.cloned().collect();
        self.choose.pick_any(callees)
    }

    /// The callee as a value, and arguments for it.
    fn prepare(&mut self, callee: &Callee, leaves_frame: bool) -> (Value, Vec<Value>) {
        self.spend(callee.cost);
        self.scope.collects |= callee.collects;
        let mut args = Vec::new();
        for param in &callee.signature.params {
            let depth = self.choose.within(0..=1);
            args.push(match param.ty {
                Type::PTR if leaves_frame && param.passing == Passing::Value => self.lasting_region(),
                ty => self.expression(ty, depth),
            });
        }
        if callee.signature.variadic {
            let read = std::iter::repeat_n(self.word, UNNAMED);
            let others: Vec<_> =
                (0..self.choose.count(3, 12)).map(|_| self.choose.pick(&[Type::I32, Type::I64, Type::F64])).collect();
            args.extend(read.chain(others).map(|ty| self.expression(ty, 0)));
        }
        if !self.choose.one_in(4) {
            return (callee.symbol.into(), args);
        }
        let table = self.address_table([(callee.symbol, None)].into_iter());
        (self.b.load(Type::PTR, table.into(), 0), args)
    }

    /// Makes a call with random options, as an invoke if there are `edges`, and gives its results.
    fn make_call(&mut self, callee: &Callee, edges: Option<(Block, Block)>) -> Vec<Value> {
        let (target, args) = self.prepare(callee, false);
        let (mut deopt, mut alive) = (Vec::new(), Vec::new());
        if self.references && self.choose.one_in(4) {
            for _ in 0..self.choose.count(3, 12) {
                let ty = self.any_type().lane();
                deopt.push(if self.choose.one_in(8) { self.b.undefined(ty) } else { self.expression(ty, 0) });
            }
            alive.extend(self.choose.one_in(3).then(|| self.object(Type::REF, 1)));
        }
        let is_checked = self.references && self.choose.one_in(4);
        if is_checked {
            let number = self.expression(Type::I32, 0);
            deopt.splice(..0, [number, self.b.not(number)]);
        }
        let call = Call::new(target, &callee.signature, &args).extend(Extension::Zero).deopt(&deopt).keep_alive(&alive);
        let call = match self.choose.within(0..=11) {
            _ if is_checked => call.id(crate::run::CHECKED_CALL),
            5..=8 if !callee.collects && deopt.is_empty() && alive.is_empty() => call.leaf(),
            9 => call.deopt_live_in().id(7),
            10 => call.gc_transition(),
            11 if target.vreg().is_none() => call.patchable(),
            _ => call,
        };
        match edges {
            Some((normal, pad)) => {
                let invoked = self.b.invoke(call, normal, pad);
                invoked.results.iter().chain([invoked.selector]).collect()
            }
            None => self.b.call_with(call).iter().collect(),
        }
    }

    pub(super) fn call(&mut self) {
        if let Some(callee) = self.callee(|_| true) {
            self.make_call(&callee, None).into_iter().for_each(|result| self.keep(result));
        }
    }

    /// Passes narrow integers to native code, in a register and on the stack.
    pub(super) fn pass_narrow_values(&mut self) {
        let (callee, extension, types) = match self.choose.one_in(2) {
            true => (self.hosts.take_signed, Extension::Sign, &[Type::I8, Type::I16][..]),
            false => (self.hosts.take_unsigned, Extension::Zero, &[Type::I1, Type::I8, Type::I16][..]),
        };
        let mut args = [self.b.constant(Type::I32, 0); 9];
        for index in [0, 8] {
            let (ty, wide) = (self.choose.pick(types), self.expression(Type::I32, 1));
            args[index] = if self.choose.one_in(2) { self.b.trunc(ty, wide) } else { self.expression(ty, 1) };
        }
        let signature = Signature::new(&args.map(|arg| self.b.type_of(arg)), &[]);
        self.b.call_with(Call::new(callee, &signature, &args).extend(extension).leaf());
    }

    fn host(&self, symbol: Symbol, params: &[Type]) -> Callee {
        Callee { symbol, signature: Signature::new(params, &[]), cost: 1, collects: true }
    }

    pub(super) fn call_host(&mut self, symbol: Symbol, params: &[Type]) {
        self.make_call(&self.host(symbol, params), None);
    }

    /// Calls `@throw`, with a selector that is usually zero, as an invoke if there are `edges`.
    pub(super) fn perhaps_throw(&mut self, edges: Option<(Block, Block)>) {
        let (number, first, second) = (self.expression(Type::I32, 0), self.truth(Type::I1, 0), self.truth(Type::I1, 0));
        let both = self.b.and(first, second);
        let selector = self.b.select(if edges.is_some() { first } else { both }, number, self.b.constant(Type::I32, 0));
        self.scope.collects = true;
        let (signature, args) = (Signature::new(&[Type::I32], &[]), [selector]);
        let call = Call::new(self.hosts.throw, &signature, &args);
        match edges {
            Some((normal, pad)) => _ = self.b.invoke(call, normal, pad),
            None => _ = self.b.call_with(call),
        }
    }

    /// Ends the block with an invoke. Its successors may have other predecessors, unless its results are used.
    pub(super) fn invoke(&mut self, normal: Block, pad: Block) {
        let Some(callee) = self.callee(|_| true).filter(|_| !self.choose.one_in(3)) else {
            let own = if normal == pad { self.b.block() } else { pad };
            self.perhaps_throw(Some((normal, own)));
            return self.forward(own, pad, &[]);
        };
        let own = |this: &mut Self, to, shared| if shared && this.choose.one_in(2) { to } else { this.b.block() };
        let edges = (own(self, normal, true), own(self, pad, normal != pad));
        let results = self.make_call(&callee, Some(edges));
        let (results, selector) = results.split_at(results.len() - 1);
        self.forward(edges.0, normal, results);
        self.forward(edges.1, pad, selector);
    }

    /// Fills `block`, unless it is `to`, with the keeping of `values` and a jump to `to`.
    fn forward(&mut self, block: Block, to: Block, values: &[Value]) {
        if block != to {
            self.b.switch_to(block);
            let recent = self.scope.recent.len();
            values.iter().for_each(|&value| self.keep(value));
            self.scope.recent.truncate(recent);
            self.b.jump(to);
        }
    }

    /// Calls a function from `@test`, catches whatever it throws, and observes the outcome.
    pub(super) fn call_and_observe(&mut self, callee: &Callee) {
        let (normal, pad, next) = (self.b.block(), self.b.block(), self.b.block());
        let results = self.make_call(callee, Some((normal, pad)));
        let (results, selector) = results.split_at(results.len() - 1);
        for (block, values) in [(normal, results), (pad, selector)] {
            self.b.switch_to(block);
            values.iter().for_each(|&value| self.observe(value));
            self.b.jump(next);
        }
        self.b.switch_to(next);
        if let Some(object) = self.existing(Type::REF) {
            self.observe(object);
        }
    }

    /// Ends the function, after observing its variables, so that all are live until here.
    pub(super) fn leave(&mut self) {
        let values: Vec<_> = self.scope.variables.iter().map(|&(_, variable)| self.b.get(variable)).collect();
        let mut hash = self.b.constant(Type::I64, 0);
        let forgetful = self.choose.one_in(4);
        for value in values.into_iter().chain(self.derived_contents()) {
            if !forgetful || self.choose.one_in(3) {
                let (turned, number) = (self.b.rotl(hash, 5), self.summary(value, false));
                hash = self.b.xor(turned, number);
            }
        }
        // Through memory, so that the function may be a leaf.
        let region = self.lasting_region();
        let old = self.b.load(Type::I64, region, 56);
        let new = self.b.add(old, hash);
        self.b.store(new, region, 56);

        if self.is_doomed {
            return self.leave_by_invalidation();
        }
        let own = self.scope.signature.clone();
        let pops = matches!(own.conv, Conv::Tail | Conv::PreserveNone);
        let callee = self.callee(|Callee { signature: other, .. }| {
            let in_register =
                |param: &tiedown::mir::Param| param.passing == Passing::Value && param.ty.bytes(Type::I64) <= 8;
            let few =
                other.params.len() <= 2 && other.params.iter().all(|param| in_register(param) && !param.ty.is_vector());
            let simple = few && own.conv == Conv::C && !other.variadic && super::returns_in_registers(other);
            other.results == own.results && other.conv == own.conv && (pops || simple)
        });
        if let Some(callee) = callee.filter(|_| self.choose.one_in(2)) {
            let (target, args) = self.prepare(&callee, true);
            let call = Call::new(target, &callee.signature, &args).extend(Extension::Sign);
            let is_patchable = self.has_jit && target.vreg().is_none() && self.choose.one_in(4);
            return self.b.tail_call(if is_patchable { call.patchable() } else { call });
        }
        let result = |&ty: &Type| if ty == Type::PTR { self.lasting_region() } else { self.expression(ty, 1) };
        let results: Vec<_> = own.results.iter().map(result).collect();
        self.b.ret(&results);
    }
}
