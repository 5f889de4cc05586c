//! Turns bytecode into machine IR.
//!
//! Each register becomes a variable of the builder: an `i64` if only integers are ever written to it, and otherwise a
//! `ref`, which Tiedown keeps up to date when objects move. Both hold the same tagged bits. Whatever the code assumes
//! it checks with a guard, whose deopt state is the live registers.

use std::cell::Cell;

use tiedown::mir::builder::{Builder, Call, Value, Variable};
use tiedown::mir::{Block, IntCond, MachineFunction, Signature, SourcePos, Symbol, Type};
use tiedown::{OptLevel, Result};

use crate::bytecode::{Function, MAX_PARAMS, Op, Operator, Reg};
use crate::heap::{self, ARRAY, ELEMENTS, HEADER, LENGTH};
use crate::runtime::Vm;

/// The runtime's functions.
pub struct Host {
    pub apply: Symbol,
    pub interpret: Symbol,
    pub deoptimise: Symbol,
    pub optimise: Symbol,
}

/// Whether compiled code does an operator's usual case itself.
pub fn is_inline(operator: Operator) -> bool {
    !matches!(operator, Operator::Array | Operator::Text | Operator::Print | Operator::Closure)
}

/// Builds function `number` for a tier. With none, the function just calls the interpreter.
pub fn function<'b>(
    b: &'b mut Builder,
    vm: &Vm<'_>,
    host: &Host,
    number: usize,
    tier: Option<OptLevel>,
) -> Result<&'b MachineFunction> {
    let (function, profile) = (&vm.program.functions[number], &vm.tiers.functions[number]);
    b.start(&function.name, profile.symbol, &Signature::new(&[Type::REF; 1 + MAX_PARAMS], &[Type::REF]));
    let types = register_types(function, &profile.unusual);
    let variables = types.iter().map(|&ty| b.variable(ty)).collect();
    let mut translator = Translator { b, vm, host, number, function, types, variables, pc: 0 };
    match tier {
        Some(tier) => translator.body(tier),
        None => translator.call_interpreter(),
    }
    b.finish().map(|f| &*f)
}

/// Takes every register for an integer, until something else is seen to reach it.
fn register_types(function: &Function, unusual: &[Cell<bool>]) -> Vec<Type> {
    let (mut types, mut changed) = (vec![Type::I64; function.registers], true);
    types[..=function.params].fill(Type::REF);
    while std::mem::take(&mut changed) {
        for (op, unusual) in function.code.iter().zip(unusual) {
            let is_integer = match *op {
                Op::Int { .. } => true,
                Op::Move { from, .. } => types[usize::from(from)] == Type::I64,
                Op::Apply { operator, .. } => is_inline(operator) && operator != Operator::Index && !unusual.get(),
                _ => false,
            };
            if let Some(to) = op.registers().0.filter(|_| !is_integer) {
                changed |= std::mem::replace(&mut types[usize::from(to)], Type::REF) != Type::REF;
            }
        }
    }
    types
}

struct Translator<'a, 'vm> {
    b: &'a mut Builder,
    vm: &'a Vm<'vm>,
    host: &'a Host,
    number: usize,
    function: &'a Function,
    types: Vec<Type>,
    variables: Vec<Variable>,
    /// The op being translated.
    pc: usize,
}

impl Translator<'_, '_> {
    fn call_interpreter(&mut self) {
        let mut arguments: Vec<_> = (0..=MAX_PARAMS).map(|index| self.b.param(index)).collect();
        arguments.push(self.address(self.vm));
        let result = self.call(self.host.interpret, &arguments, &[Type::REF]);
        self.b.ret(&[result]);
    }

    fn body(&mut self, tier: OptLevel) {
        for index in 0..=self.function.params {
            self.b.set(self.variables[index], self.b.param(index));
        }
        if let Some(limit) = self.vm.settings.optimise_after.filter(|_| tier == OptLevel::O0) {
            self.count_call(limit);
        }
        // When the stack runs out, the interpreter reports it.
        let local = self.b.stack_object(1, 1);
        let has_stack = self.b.icmp(IntCond::Ugt, local, self.vm.stack_limit as i64);
        self.guard(has_stack);

        let mut blocks: Vec<Option<Block>> = vec![None; self.function.code.len()];
        for target in self.function.code.iter().filter_map(|op| op.target()) {
            blocks[target].get_or_insert_with(|| self.b.block());
        }
        for (pc, &op) in self.function.code.iter().enumerate() {
            if let Some(block) = blocks[pc] {
                if !self.b.is_terminated() {
                    self.b.jump(block);
                }
                self.b.switch_to(block);
            } else if self.b.is_terminated() {
                let unreachable = self.b.block();
                self.b.switch_to(unreachable);
            }
            self.pc = pc;
            self.b.set_position(SourcePos(self.function.lines[pc]));
            self.op(op, |target| blocks[target as usize].expect("every target has a block"));
        }
    }

    fn op(&mut self, op: Op, block_at: impl Fn(u32) -> Block) {
        let slot = |index: usize| ELEMENTS + 8 * index as i32;
        match op {
            Op::Int { to, value } => self.set(to, self.b.constant(Type::I64, value << 1)),
            Op::Move { to, from } => {
                let value = self.b.get(self.variables[usize::from(from)]);
                self.set(to, value);
            }
            Op::Global { to, index } => {
                let value = self.b.load(Type::REF, self.address(&self.vm.globals[index as usize]), 0);
                self.set(to, value);
            }
            Op::SetGlobal { index, from } => {
                let value = self.get(from, Type::REF);
                self.b.store(value, self.address(&self.vm.globals[index as usize]), 0);
            }
            Op::Capture { to, index } => {
                let closure = self.get(0, Type::REF);
                let value = self.b.load(Type::REF, closure, slot(heap::CAPTURES + usize::from(index)));
                self.set(to, value);
            }
            Op::SetCapture { closure, index, from } => {
                let (closure, value) = (self.get(closure, Type::REF), self.get(from, Type::REF));
                self.b.store(value, closure, slot(heap::CAPTURES + usize::from(index)));
            }
            Op::Apply { to, operator, a, b } => {
                let unusual = self.vm.tiers.functions[self.number].unusual[self.pc].get();
                let value = if is_inline(operator) && !unusual {
                    self.inline(operator, a, b)
                } else {
                    self.apply(operator, a, b)
                };
                self.set(to, value);
            }
            Op::SetIndex { array, index, from } => {
                let (element, value) = (self.element(array, index), self.get(from, Type::REF));
                self.b.store(value, element, ELEMENTS);
            }
            Op::Call { to, count, values } => {
                let closure = self.object(values[0], heap::closure_header(count.into()));
                let mut arguments = [self.b.undefined(Type::REF); 1 + MAX_PARAMS];
                (0..=count.into()).for_each(|index| arguments[index] = self.get(values[index], Type::REF));
                let code = self.b.load(Type::PTR, closure, slot(heap::CODE));
                let result = self.call(code, &arguments, &[Type::REF]);
                self.set(to, result);
            }
            Op::Jump { target } => self.b.jump(block_at(target)),
            Op::JumpIfZero { value, target } => {
                let (bits, next) = (self.get(value, Type::I64), self.b.block());
                let is_zero = self.b.icmp(IntCond::Eq, bits, 0);
                self.b.branch(is_zero, block_at(target), next);
                self.b.switch_to(next);
            }
            Op::Return { value } => {
                let value = self.get(value, Type::REF);
                self.b.ret(&[value]);
            }
        }
    }

    /// An operator's usual case. Integers stay shifted, which most arithmetic does not mind.
    fn inline(&mut self, operator: Operator, left: Reg, right: Reg) -> Value {
        if operator == Operator::Index {
            let element = self.element(left, right);
            return self.b.load(Type::REF, element, ELEMENTS);
        } else if operator == Operator::Length {
            let array = self.object(left, ARRAY);
            return self.b.load(Type::I64, array, LENGTH);
        }
        let (x, y) = (self.integer(left), self.integer(right));
        if matches!(operator, Operator::Div | Operator::Rem) {
            let can_divide = self.b.icmp(IntCond::Ne, y, 0);
            self.guard(can_divide);
        }
        let b = &mut *self.b;
        let compare = |b: &mut Builder, condition| {
            let holds = b.icmp(condition, x, y);
            b.select(holds, b.constant(Type::I64, 2), 0)
        };
        match operator {
            Operator::Add => b.add(x, y),
            Operator::Sub => b.sub(x, y),
            Operator::And => b.and(x, y),
            Operator::Xor => b.xor(x, y),
            Operator::Rem => b.srem(x, y),
            Operator::Mul => {
                let factor = b.ashr(y, 1);
                b.mul(x, factor)
            }
            Operator::Div => {
                let quotient = b.sdiv(x, y);
                b.shl(quotient, 1)
            }
            Operator::Shr => {
                let amount = b.ashr(y, 1);
                let shifted = b.ashr(x, amount);
                b.and(shifted, -2)
            }
            Operator::Less => compare(b, IntCond::Slt),
            Operator::LessOrEqual => compare(b, IntCond::Sle),
            _ => compare(b, IntCond::Eq),
        }
    }

    /// Leaves an operator to the runtime. The call is a safepoint, as any call is unless it says otherwise.
    fn apply(&mut self, operator: Operator, left: Reg, right: Reg) -> Value {
        let [operator, line] =
            [operator as i64, self.function.lines[self.pc].into()].map(|n| self.b.constant(Type::I32, n));
        let arguments = [self.address(self.vm), operator, self.get(left, Type::REF), self.get(right, Type::REF), line];
        self.call(self.host.apply, &arguments, &[Type::REF])
    }

    /// Goes on only if `holds`. Otherwise the interpreter runs the rest of the call, from the current op.
    fn guard(&mut self, mut holds: Value) {
        if self.vm.settings.fail_every.is_some() {
            let left = self.bump(&self.vm.tiers.countdown, -1);
            let spared = self.b.icmp(IntCond::Sgt, left, 0);
            holds = self.b.and(holds, spared);
        }
        let live = &self.vm.live(self.number)[self.pc];
        let state: Vec<_> = live.iter().map(|&reg| self.b.get(self.variables[usize::from(reg)])).collect();
        let [number, pc] = [self.number, self.pc].map(|n| self.b.constant(Type::I64, n as i64));
        let (signature, vm) = (Signature::new(&[Type::PTR, Type::I64, Type::I64], &[Type::REF]), self.address(self.vm));
        self.b.guard(holds, Call::new(self.host.deoptimise, &signature, &[vm, number, pc]).deopt(&state));
    }

    /// A register that must hold an integer.
    fn integer(&mut self, reg: Reg) -> Value {
        let bits = self.get(reg, Type::I64);
        if self.types[usize::from(reg)] == Type::REF {
            self.guard_tag(bits, IntCond::Eq);
        }
        bits
    }

    /// A register that must hold an object with this header.
    fn object(&mut self, reg: Reg, header: i64) -> Value {
        let (bits, object) = (self.get(reg, Type::I64), self.get(reg, Type::REF));
        self.guard_tag(bits, IntCond::Ne);
        let found = self.b.load(Type::I64, object, HEADER);
        let matches = self.b.icmp(IntCond::Eq, found, header);
        self.guard(matches);
        object
    }

    fn guard_tag(&mut self, bits: Value, against_zero: IntCond) {
        let tag = self.b.and(bits, 1);
        let holds = self.b.icmp(against_zero, tag, 0);
        self.guard(holds);
    }

    /// A pointer derived from an array, [`ELEMENTS`] bytes before one of its elements.
    fn element(&mut self, array: Reg, index: Reg) -> Value {
        let (array, index) = (self.object(array, ARRAY), self.integer(index));
        let length = self.b.load(Type::I64, array, LENGTH);
        let within = self.b.icmp(IntCond::Ult, index, length);
        self.guard(within);
        let offset = self.b.shl(index, 2);
        self.b.ptr_add(array, offset)
    }

    fn count_call(&mut self, limit: u64) {
        let calls = self.bump(&self.vm.tiers.functions[self.number].calls, 1);
        let (is_hot, hot, next) = (self.b.icmp(IntCond::Uge, calls, limit as i64), self.b.cold_block(), self.b.block());
        self.b.branch(is_hot, hot, next);
        self.b.switch_to(hot);
        self.call(self.host.optimise, &[self.address(self.vm), self.b.constant(Type::I64, self.number as i64)], &[]);
        self.b.jump(next);
        self.b.switch_to(next);
    }

    /// Adds to a counter of the runtime, and gives its new value.
    fn bump(&mut self, counter: &Cell<u64>, step: i64) -> Value {
        let old = self.b.load(Type::I64, self.address(counter), 0);
        let new = self.b.add(old, step);
        self.b.store(new, self.address(counter), 0);
        new
    }

    fn call(&mut self, callee: impl Into<Value>, arguments: &[Value], results: &[Type]) -> Value {
        let params: Vec<_> = arguments.iter().map(|&argument| self.b.type_of(argument)).collect();
        self.b.call(callee, &Signature::new(&params, results), arguments).value()
    }

    /// The address of something in the runtime, which outlives the code.
    fn address<T>(&self, place: &T) -> Value {
        self.b.constant(Type::PTR, std::ptr::from_ref(place) as i64)
    }

    fn get(&mut self, reg: Reg, ty: Type) -> Value {
        let value = self.b.get(self.variables[usize::from(reg)]);
        self.convert(value, ty)
    }

    fn set(&mut self, reg: Reg, value: Value) {
        let value = self.convert(value, self.types[usize::from(reg)]);
        self.b.set(self.variables[usize::from(reg)], value);
    }

    fn convert(&mut self, value: Value, ty: Type) -> Value {
        if self.b.type_of(value) == ty { value } else { self.b.bitcast(ty, value) }
    }
}
