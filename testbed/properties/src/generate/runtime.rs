//! What takes a runtime's help: compressed references, patchable constants, faults that continue and invalidation.

use tiedown::mir::builder::{Call, Value};
use tiedown::mir::{Conv, Flags, IntCond, Linkage, Opcode, Signature, Symbol, SymbolKind, Type};

use super::{Callee, Generator, declare};
use crate::input;
use crate::run::COMPRESSION_SHIFT;

/// Where an object's plain data starts.
const DATA: i32 = 16;

impl<'a> Generator<'a> {
    pub(super) fn import(&mut self, name: &str, kind: SymbolKind) -> Symbol {
        declare(&mut self.module, name, kind, Linkage::Import)
    }

    /// `compress` or `decompress`, of something that may be null unless `is_object`.
    fn convert(&mut self, value: Value, is_object: bool) -> Value {
        let base = self.import("compression_base", SymbolKind::Data).into();
        let flags = if is_object && self.choose.one_in(3) { Flags::UNCHECKED } else { Flags::NONE };
        match self.b.type_of(value) {
            Type::REF => self.b.with(flags).compress(value, base, COMPRESSION_SHIFT),
            _ => self.b.with(flags).decompress(value, base, COMPRESSION_SHIFT),
        }
    }

    fn object_or_null(&mut self) -> Value {
        let holder = self.object(Type::REF, 1);
        if self.choose.one_in(3) { holder } else { self.b.load(Type::REF, holder, 0) }
    }

    fn keep_unless_null(&mut self, reference: Value) {
        let present = self.b.icmp(IntCond::Ne, reference, 0);
        self.only_if(present, |this| {
            let data = this.b.load(Type::I64, reference, DATA);
            this.keep(data);
            if this.choose.one_in(2) {
                this.keep(reference);
            }
        });
    }

    /// Takes compressed references through merges, memory and safepoints.
    pub(super) fn carry_compressed(&mut self) {
        let mut variables = Vec::new();
        for _ in 0..=self.choose.count(2, 16) {
            let is_object = self.choose.one_in(2);
            let reference = if is_object { self.object(Type::REF, 1) } else { self.object_or_null() };
            let (variable, compressed) = (self.b.variable(Type::REF32), self.convert(reference, is_object));
            self.b.set(variable, compressed);
            variables.push(variable);
        }
        let stir = |this: &mut Self| {
            let [a, b] = [(); 2].map(|()| this.choose.pick(&variables));
            let (first, second) = (this.b.get(a), this.b.get(b));
            let stirred = match this.choose.within(0..=3) {
                0 => {
                    let same = this.b.icmp(IntCond::Eq, first, second);
                    this.keep(same);
                    second
                }
                1 => {
                    let condition = this.condition_for(Type::I1, 0);
                    this.b.select(condition, first, second)
                }
                2 => {
                    let slot = this.b.stack_object(4, 4);
                    this.b.store(first, slot, 0);
                    this.collect();
                    this.b.load(Type::REF32, slot, 0)
                }
                _ => this.b.constant(Type::REF32, 0),
            };
            this.b.set(a, stirred);
            this.b.set(b, first);
            this.statements(1);
            this.scope.collects = true;
            this.b.call_with(Call::new(this.hosts.collect, &Signature::default(), &[]).deopt(&[second]));
        };
        if self.choose.one_in(2) {
            self.repeat(stir)
        } else {
            stir(self)
        }
        for variable in variables {
            let compressed = self.b.get(variable);
            let reference = self.convert(compressed, false);
            self.keep_unless_null(reference);
        }
    }

    /// Has the runtime set a constant in every function, and reads it some time later.
    pub(super) fn patch_a_constant(&mut self) {
        let kinds = [Type::I1, Type::I32, Type::I64, Type::REF, Type::REF32];
        let kind = self.choose.within(0..=if self.references { 4 } else { 2 });
        let (ty, id) = (kinds[kind], 2 * kind as u64 + u64::from(self.choose.one_in(2)));
        let early = self.choose.one_in(3).then(|| self.b.patchable_const(ty, id));
        let mut value = if ty.is_ref() { self.object(Type::REF, 1) } else { self.expression(ty, 1) };
        value = if ty == Type::REF32 { self.convert(value, true) } else { value };
        value = if ty.is_ref() { self.b.bitcast(ty.as_int(self.word), value) } else { value };
        let (set, args) = (
            self.import("set_constant", SymbolKind::Function),
            [self.b.constant(Type::I64, id as i64), self.low_bits(value)],
        );
        self.b.call_with(Call::new(set, &Signature::new(&[Type::I64; 2], &[]), &args).leaf());
        self.statements(1);
        let constant = early.unwrap_or_else(|| self.b.patchable_const(ty, id));
        match ty {
            Type::I1 if self.choose.one_in(4) => self.keep(constant),
            Type::I1 => self.only_if(constant, |this| this.statements(2)),
            Type::REF32 => {
                let reference = self.convert(constant, false);
                self.keep_unless_null(reference);
            }
            Type::REF => self.keep_unless_null(constant),
            _ => self.keep(constant),
        }
    }

    /// An access through what may be null, which then continues.
    pub(super) fn check_by_fault(&mut self) {
        let mut object = self.object_or_null();
        if self.choose.one_in(2) {
            let compressed = self.convert(object, false);
            self.statements(1);
            object = self.convert(compressed, false);
        }
        let ty = Some(self.number_type())
            .filter(|ty| ty.lane() != Type::I1 && ty.bytes(self.word) <= 32)
            .unwrap_or(Type::I64);
        let stored = self.choose.one_in(3).then(|| self.expression(ty, 1)).map(|value| self.settled(value));
        let is_branch = !self.choose.one_in(3);
        let access = self.b.with(Flags { trap: (!is_branch).then_some(Flags::CONTINUES), ..Flags::aligned(8) });
        let loaded = match stored {
            Some(value) => (access.store(value, object, DATA), None).1,
            None => Some(access.load(ty, object, DATA)),
        };
        if !is_branch {
            let faulted = self.b.operation(Opcode::FAULTED, Type::I1, &[]);
            return loaded.into_iter().chain([faulted]).for_each(|value| self.keep(value));
        }
        let (handler, next, recent) = (self.any_block(), self.b.block(), self.scope.recent.len());
        self.b.on_fault(handler);
        loaded.into_iter().for_each(|value| self.keep(value));
        self.b.jump(next);
        self.scope.recent.truncate(recent);
        self.arm(handler, next, |this| this.statements(2));
        self.b.switch_to(next);
    }

    /// Adds a function that is invalidated as it is about to return. It may be called only once.
    pub(super) fn doomed_function(&mut self, input: input::Function<'a>) -> Option<Callee> {
        self.is_doomed = true;
        self.function("doomed", input, |signature, choose| {
            let conv = choose.pick(&[Conv::C, Conv::Tail, Conv::PreserveNone]);
            Signature { results: vec![Type::I64], conv, variadic: false, ..signature }
        });
        self.is_doomed = false;
        self.callees.pop()
    }

    /// Returns a hash of some values. In the JIT the runtime's handler does that, from the deopt state.
    pub(super) fn leave_by_invalidation(&mut self) {
        let ((values, hash), signature) = (self.deopt_state(), Signature::new(&[Type::I64], &[Type::I64]));
        let [invalidate, never] = ["invalidate", "not_in_the_jit"].map(|name| self.import(name, SymbolKind::Function));
        let result =
            self.b.call_with(Call::new(invalidate, &signature, &[hash]).deopt(&values).invalidatable()).value();
        self.b.call(never, &Signature::default(), &[]);
        self.b.ret(&[result]);
    }
}
