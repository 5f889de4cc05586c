//! Turns bytecode into machine IR.
//!
//! Each register becomes a variable of the builder: an `i64` if only integers are ever written to it, and otherwise a
//! `ref`, which Tiedown keeps up to date when objects move. Both hold the same tagged bits. Whatever the code assumes
//! it checks with a guard, or else leaves to invalidation.

mod calls;
mod operators;

use std::cell::Cell;
use std::collections::{BTreeSet, VecDeque};

use tiedown::Result;
use tiedown::mir::builder::{Builder, Value, Variable};
use tiedown::mir::{Block, IntCond, MachineFunction, Region, Signature, SourcePos, Symbol, Type};

use self::operators::is_inline;
use crate::bytecode::{Function, MAX_PARAMS, Op, Operator, Reg};
use crate::heap::{self, ELEMENTS};
use crate::profile::{Assumption, Seen};
use crate::runtime::Vm;

/// What is set when an object is made, and holds no reference: its header, its length and a closure's code.
const SHAPES: Region = Region::ANY.child(0).invariant().plain();
const CAPTURES: Region = Region::ANY.child(1).invariant();
const ITEMS: Region = Region::ANY.child(2);
/// It has a child for each global.
const GLOBALS: Region = Region::ANY.child(3);
const COUNTERS: Region = Region::ANY.child(4).plain();

/// The runtime's functions.
pub struct Host {
    pub apply: Symbol,
    pub assign: Symbol,
    pub interpret: Symbol,
    pub guard_failed: Symbol,
    pub optimise: Symbol,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tier {
    /// The code only calls the interpreter.
    Interpreted,
    /// It counts calls and iterations, and assumes only that each op meets what it has met so far.
    Baseline,
    /// It also assumes that globals are constant and that calls keep their callees.
    Optimised,
}

/// How the code of a function starts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Entry {
    Call,
    /// As a call, in a caller that has checked the stack.
    Inlined,
    /// At this op, from the interpreter's registers.
    Loop(usize),
}

pub struct Translation {
    pub function: MachineFunction,
    pub assumptions: BTreeSet<Assumption>,
    /// The functions that it calls directly.
    pub callees: VecDeque<usize>,
}

/// Builds an entry of function `number`, as the definition of `symbol`.
pub fn function(
    b: &mut Builder,
    vm: &Vm<'_>,
    symbol: Symbol,
    number: usize,
    entry: Entry,
    tier: Tier,
) -> Result<Translation> {
    let function = &vm.program.functions[number];
    let params: &[_] = if let Entry::Loop(_) = entry { &[Type::PTR] } else { &[Type::REF; 1 + MAX_PARAMS] };
    b.start(&function.name, symbol, &Signature::new(params, &[Type::REF]));
    // Moving an object keeps its tag, so what a check has found holds across calls too.
    b.set_tag_bits(1);
    let (registers, assumptions, callees) = Default::default();
    let mut t =
        Translator { b, vm, host: vm.tiers.host(), number, function, tier, registers, assumptions, callees, pc: 0 };
    if tier == Tier::Interpreted {
        t.call_interpreter();
    } else {
        t.make_registers();
        t.body(entry);
    }
    Ok(Translation { function: t.b.finish()?.clone(), assumptions: t.assumptions, callees: t.callees })
}

#[derive(Clone, Copy)]
struct Register {
    ty: Type,
    variable: Variable,
    /// The value of the constant global that it is read from. Nothing else writes such a register.
    constant: Option<heap::Value>,
}

struct Translator<'a, 'vm> {
    b: &'a mut Builder,
    vm: &'a Vm<'vm>,
    host: &'a Host,
    number: usize,
    function: &'a Function,
    tier: Tier,
    registers: Vec<Register>,
    assumptions: BTreeSet<Assumption>,
    callees: VecDeque<usize>,
    /// The op being translated.
    pc: usize,
}

impl Translator<'_, '_> {
    /// Takes every register for an integer, until something else is seen to reach it.
    fn make_registers(&mut self) {
        let (mut types, mut changed) = (vec![Type::I64; self.function.registers], true);
        types[..=self.function.params].fill(Type::REF);
        while std::mem::take(&mut changed) {
            for (op, seen) in self.function.code.iter().zip(&self.vm.profiles[self.number].seen) {
                let is_integer = match *op {
                    Op::Int { .. } => true,
                    Op::Move { from, .. } => types[usize::from(from)] == Type::I64,
                    Op::Global { index, .. } => self.constant(index).is_some_and(|value| value.as_int().is_some()),
                    Op::Apply { operator, .. } => {
                        is_inline(operator) && operator != Operator::Index && seen.get() == Seen::Usual
                    }
                    _ => false,
                };
                if let Some(to) = op.registers().0.filter(|_| !is_integer) {
                    changed |= std::mem::replace(&mut types[usize::from(to)], Type::REF) != Type::REF;
                }
            }
        }
        self.registers =
            types.into_iter().map(|ty| Register { ty, variable: self.b.variable(ty), constant: None }).collect();
    }

    fn body(&mut self, entry: Entry) {
        let mut blocks: Vec<Option<Block>> = vec![None; self.function.code.len()];
        for target in self.function.code.iter().filter_map(|op| op.target()) {
            blocks[target].get_or_insert_with(|| self.b.block());
        }
        let block_at = |target: usize| blocks[target].expect("every target has a block");
        if let Entry::Loop(pc) = entry {
            for &reg in &self.vm.live(self.number)[pc] {
                let value = self.b.load(self.register(reg).ty, self.b.param(0), 8 * i32::from(reg));
                self.set(reg, value);
            }
            self.b.jump(block_at(pc));
        } else {
            (0..=self.function.params).for_each(|index| self.set(index as Reg, self.b.param(index)));
        }
        if entry == Entry::Call {
            self.count_call();
            // When the stack runs out, the interpreter reports it.
            let local = self.b.stack_object(1, 1);
            let has_stack = self.b.icmp(IntCond::Ugt, local, self.vm.stack_limit as i64);
            self.guard(has_stack);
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
            self.op(op, |target| block_at(target as usize));
        }
    }

    fn op(&mut self, op: Op, block_at: impl Fn(u32) -> Block) {
        match op {
            Op::Int { to, value } => self.set(to, self.b.constant(Type::I64, value << 1)),
            Op::Move { to, from } => {
                let value = self.get(from, self.register(from).ty);
                self.set(to, value);
            }
            Op::Global { to, index } => self.read_global(to, index),
            Op::SetGlobal { index, from } => self.write_global(index, from),
            Op::Capture { to, index } => {
                let closure = self.get(0, Type::REF);
                let value =
                    self.b.in_region(CAPTURES).load(Type::REF, closure, slot(heap::CAPTURES + usize::from(index)));
                self.set(to, value);
            }
            Op::SetCapture { closure, index, from } => {
                let (closure, value) = (self.get(closure, Type::REF), self.get(from, Type::REF));
                self.b.in_region(CAPTURES).store(value, closure, slot(heap::CAPTURES + usize::from(index)));
            }
            Op::Apply { to, operator, a, b } => {
                let value = if is_inline(operator) && self.seen() == Seen::Usual {
                    self.assume_op();
                    self.inline(operator, a, b)
                } else {
                    self.apply(operator, a, b)
                };
                self.set(to, value);
            }
            Op::SetIndex { array, index, from } => {
                let (element, value) = (self.element(array, index), self.get(from, Type::REF));
                self.b.in_region(ITEMS).store(value, element, ELEMENTS);
            }
            Op::Call { to, count, values } => {
                let result = self.call_closure(&values[..=count.into()]);
                self.set(to, result);
            }
            Op::Jump { target } => {
                if target as usize <= self.pc {
                    self.count_iteration();
                }
                self.b.jump(block_at(target));
            }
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

    /// The value of a global, if this code may take it for a constant.
    fn constant(&self, index: u32) -> Option<heap::Value> {
        self.vm.globals[index as usize].constant().filter(|_| self.tier == Tier::Optimised)
    }

    fn read_global(&mut self, to: Reg, index: u32) {
        let (constant, address) = (self.constant(index), self.address(&self.vm.globals[index as usize].value));
        let value = match constant {
            None => self.b.in_region(GLOBALS.child(index)).load(Type::REF, address, 0),
            Some(value) if value.as_int().is_some() => self.b.constant(Type::I64, value.0),
            // An object may move, so its address is still read from the root, if anything needs it.
            Some(_) => self.b.in_region(GLOBALS.child(index).invariant()).load(Type::REF, address, 0),
        };
        self.assumptions.extend(constant.map(|_| Assumption::Constant { global: index }));
        self.registers[usize::from(to)].constant = constant;
        self.set(to, value);
    }

    fn write_global(&mut self, index: u32, from: Reg) {
        let (global, value) = (&self.vm.globals[index as usize], self.get(from, Type::REF));
        if global.is_variable() {
            let address = self.address(&global.value);
            self.b.in_region(GLOBALS.child(index)).store(value, address, 0);
        } else {
            let arguments = [self.address(self.vm), self.b.constant(Type::I32, i64::from(index)), value];
            self.call_with_state(self.host.assign.into(), &arguments, &[], &[Region::ANY]);
        }
    }

    fn count_call(&mut self) {
        let Some(limit) = self.vm.settings.optimise_after.filter(|_| self.tier == Tier::Baseline) else { return };
        let calls = self.bump(&self.vm.profiles[self.number].calls, 1);
        let (is_hot, hot, next) = (self.b.icmp(IntCond::Uge, calls, limit as i64), self.b.cold_block(), self.b.block());
        self.b.branch(is_hot, hot, next);
        self.b.switch_to(hot);
        let arguments = [self.address(self.vm), self.b.constant(Type::I64, self.number as i64)];
        self.b.call(self.host.optimise, &self.signature(&arguments, &[]), &arguments);
        self.b.jump(next);
        self.b.switch_to(next);
    }

    /// A hot loop leaves baseline code by way of the interpreter, which knows how to enter optimised code.
    fn count_iteration(&mut self) {
        let Some(limit) = self.vm.settings.replace_after.filter(|_| self.tier == Tier::Baseline) else { return };
        let iterations = self.bump(&self.vm.profiles[self.number].iterations, 1);
        let is_cool = self.b.icmp(IntCond::Ult, iterations, limit as i64);
        self.guard(is_cool);
    }

    /// Adds to a counter of the runtime, and gives its new value.
    fn bump(&mut self, counter: &Cell<u64>, step: i64) -> Value {
        let address = self.address(counter);
        let old = self.b.in_region(COUNTERS).load(Type::I64, address, 0);
        let new = self.b.add(old, step);
        self.b.in_region(COUNTERS).store(new, address, 0);
        new
    }

    /// What the current op has met.
    fn seen(&self) -> Seen {
        self.vm.profiles[self.number].seen[self.pc].get()
    }

    fn assume_op(&mut self) {
        self.assumptions.insert(Assumption::Op { function: self.number, pc: self.pc });
    }

    /// The address of something in the runtime, which outlives the code.
    fn address<T>(&self, place: &T) -> Value {
        self.b.constant(Type::PTR, std::ptr::from_ref(place) as i64)
    }

    fn register(&self, reg: Reg) -> Register {
        self.registers[usize::from(reg)]
    }

    fn get(&mut self, reg: Reg, ty: Type) -> Value {
        let value = self.b.get(self.register(reg).variable);
        self.convert(value, ty)
    }

    fn set(&mut self, reg: Reg, value: Value) {
        let Register { ty, variable, .. } = self.register(reg);
        let value = self.convert(value, ty);
        self.b.set(variable, value);
    }

    fn convert(&mut self, value: Value, ty: Type) -> Value {
        if self.b.type_of(value) == ty { value } else { self.b.bitcast(ty, value) }
    }
}

/// The offset of one of an object's values.
fn slot(index: usize) -> i32 {
    ELEMENTS + 8 * index as i32
}
