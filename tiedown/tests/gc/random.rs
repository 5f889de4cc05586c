//! Seeded random programs, which must give the interpreter's answer while every object moves at every safepoint.
//!
//! Each pointer has a companion that tracks its distance from its object, so it can stray anywhere and still be read.
//! Blocks branch to one another at random, which makes irreducible loops and shared pads.

use tiedown::mir::builder::{Builder, Call, Value, Variable};
use tiedown::mir::interpret::{self, Interpreter, Stop};
use tiedown::mir::{Block, Conv, Handler, IntCond, Linkage, Module, Signature, Symbol, SymbolKind, Type};

use crate::support::{BOX_WORDS, Case};

const LAST_WORD: i64 = 8 * (BOX_WORDS as i64 - 1);

#[derive(Clone, Copy)]
struct Pointer {
    value: Variable,
    distance: Variable,
}

struct Generator {
    state: u64,
    b: Builder,
    pointers: Vec<Pointer>,
    sum: Variable,
    /// An object in the frame.
    local: Value,
    /// `@box`, `@gc_collect`, `@saving` and `@gc_collect_and_throw_if`.
    symbols: [Symbol; 4],
}

impl Generator {
    fn below(&mut self, bound: usize) -> usize {
        self.state = self.state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.state >> 33) as usize % bound
    }

    fn pointer(&mut self) -> Pointer {
        let index = self.below(self.pointers.len());
        self.pointers[index]
    }

    fn get(&mut self) -> (Value, Value) {
        let pointer = self.pointer();
        (self.b.get(pointer.value), self.b.get(pointer.distance))
    }

    fn set(&mut self, to: Pointer, value: Value, distance: Value) {
        self.b.set(to.value, value);
        self.b.set(to.distance, distance);
    }

    /// Some bits of the sum.
    fn bits(&mut self, mask: i64) -> Value {
        let (sum, shift) = (self.b.get(self.sum), self.below(40) as i64);
        let shifted = self.b.lshr(sum, shift);
        self.b.and(shifted, mask)
    }

    fn condition(&mut self) -> Value {
        let bit = self.bits(1);
        self.b.icmp(IntCond::Ne, bit, 0)
    }

    fn mix(&mut self, value: Value) {
        let sum = self.b.get(self.sum);
        let product = self.b.mul(sum, 0x9e37_79b9_7f4a_7c15u64 as i64);
        let sum = self.b.add(product, value);
        self.b.set(self.sum, sum);
    }

    fn allocate(&mut self, to: Pointer) {
        let seed = self.bits(0xffff);
        let object = self.b.call(self.symbols[0], &Signature::new(&[Type::I64], &[Type::REF]), &[seed]).value();
        self.set(to, object, self.b.constant(Type::I64, 0));
    }

    /// Reads through a pointer: directly if it is in its object, and otherwise from the object's start.
    fn read(&mut self, pointer: Pointer) {
        let (value, distance) = (self.b.get(pointer.value), self.b.get(pointer.distance));
        let (near, far, join) = (self.b.block(), self.b.block(), self.b.block());
        let inside = self.b.icmp(IntCond::Ult, distance, LAST_WORD);
        self.b.branch(inside, near, far);
        for block in [near, far] {
            self.b.switch_to(block);
            let back = self.b.neg(distance);
            let address = if block == near { value } else { self.b.ptr_add(value, back) };
            let word = self.b.load(Type::I64, address, 8);
            self.mix(word);
            let sum = self.b.get(self.sum);
            self.b.store(sum, address, 8);
            self.b.jump(join);
        }
        self.b.switch_to(join);
    }

    fn step(&mut self) {
        let (to, (value, distance)) = (self.pointer(), self.get());
        match self.below(16) {
            0 | 1 => self.allocate(to),
            2 => self.set(to, value, distance),
            kind @ 3..=6 => {
                let bytes = if kind < 6 {
                    let words = [0, 1, 1, 2, -1, -300][self.below(6)];
                    self.b.constant(Type::I64, 8 * words)
                } else {
                    let words = self.bits(7);
                    self.b.shl(words, 3)
                };
                let (value, distance) = (self.b.ptr_add(value, bytes), self.b.add(distance, bytes));
                self.set(to, value, distance);
            }
            7 => {
                let (condition, other) = (self.condition(), self.get());
                let chosen = (self.b.select(condition, value, other.0), self.b.select(condition, distance, other.1));
                self.set(to, chosen.0, chosen.1);
            }
            8 if self.below(3) == 0 => {
                let address = self.b.bitcast(Type::I64, self.local);
                let local = self.b.ptr_add(self.b.constant(Type::REF, 0), address);
                self.set(to, local, self.b.constant(Type::I64, 0));
            }
            8 => {
                let bits = self.b.bitcast(Type::I64, value);
                let cast = self.b.bitcast(Type::REF, bits);
                let derived = self.b.derive(cast, value);
                self.set(to, derived, distance);
            }
            9..=11 => self.read(to),
            12 => _ = self.b.call(self.symbols[2], &Signature::default().with_conv(Conv::PreserveAll), &[]),
            _ => {
                let (signature, state, kept) = (Signature::default(), [value, distance], [self.get().0]);
                let call = Call::new(self.symbols[1], &signature, &[]);
                let call = match self.below(6) {
                    0 => call.deopt(&state),
                    1 => call.deopt(&state).deopt_live_in(),
                    2 => call.keep_alive(&kept),
                    3 => call.gc_transition(),
                    _ => call,
                };
                self.b.call_with(call);
            }
        }
    }

    fn body(&mut self) {
        let zero = self.b.constant(Type::I8, 0);
        self.b.memset(self.local, zero, 8 * BOX_WORDS as i64);
        for _ in 0..2 + self.below(5) * self.below(5) {
            let pointer = Pointer { value: self.b.variable(Type::REF), distance: self.b.variable(Type::I64) };
            self.pointers.push(pointer);
            self.allocate(pointer);
        }
        let (fuel, exit) = (self.b.variable(Type::I64), self.b.block());
        self.b.set(fuel, 30);
        let blocks: Vec<Block> = (0..1 + self.below(8)).map(|_| self.b.block()).collect();
        self.b.jump(blocks[0]);
        for (index, &block) in blocks.iter().enumerate() {
            self.b.switch_to(block);
            let (left, go_on) = (self.b.get(fuel), self.b.block());
            let left = self.b.sub(left, 1);
            self.b.set(fuel, left);
            let empty = self.b.icmp(IntCond::Eq, left, 0);
            self.b.branch(empty, exit, go_on);
            self.b.switch_to(go_on);
            (0..self.below(7)).for_each(|_| self.step());
            let (next, other) = (blocks.get(index + 1).copied().unwrap_or(exit), blocks[self.below(blocks.len())]);
            if next != other && self.below(3) == 0 {
                let (signature, args) = (Signature::new(&[Type::I64], &[]), [self.bits(1)]);
                self.b.invoke(
                    Call::new(self.symbols[3], &signature, &args).handlers(vec![Handler::Cleanup]),
                    next,
                    other,
                );
            } else {
                let condition = self.condition();
                self.b.branch(condition, next, other);
            }
        }
        self.b.switch_to(exit);
        for _ in 0..self.pointers.len() {
            let pointer = self.pointer();
            self.read(pointer);
        }
        let sum = self.b.get(self.sum);
        self.b.ret(&[sum]);
    }
}

fn generate(seed: u64) -> Case {
    let mut case = Case::of(Module::new("x86_64", Type::I64)).with_thunk("saving", "gc_collect");
    let names = ["box", "gc_collect", "saving", "gc_collect_and_throw_if"];
    let symbols = names.map(|name| case.import(name));
    let (mut b, symbol) = (Builder::new(Type::I64), case.declare("test", SymbolKind::Function, Linkage::Export));
    b.start("test", symbol, &Signature::new(&[Type::I64], &[Type::I64]));
    let (sum, local) = (b.variable(Type::I64), b.stack_object(8 * BOX_WORDS as u32, 8));
    b.set(sum, b.param(0));
    let mut generator = Generator { state: seed, b, pointers: Vec::new(), sum, local, symbols };
    generator.body();
    case.module.functions.push(generator.b.finish().unwrap().clone());
    case
}

fn interpret(module: &Module, n: i64) -> i64 {
    let mut interpreter = Interpreter::new(module).unwrap();
    interpreter.define("gc_collect", |_, _| Ok(Vec::new()));
    interpreter.define("gc_collect_and_throw_if", |_, args| match args[0].address() {
        0 => Ok(Vec::new()),
        exception => Err(Stop::Throw { exception, selector: 1 }),
    });
    interpreter.define("box", |memory, args| {
        let object = memory.allocate(8 * BOX_WORDS as u64, 8)?;
        let words: Vec<_> = (args[0].address()..).take(BOX_WORDS).flat_map(u64::to_le_bytes).collect();
        memory.write(object, &words)?;
        Ok(vec![interpret::Value::new(Type::REF, object.into(), Type::I64)])
    });
    interpreter.call("test", &[n.into()]).unwrap()[0].bits() as i64
}

/// `GC_SEEDS=5000` tries more.
#[test]
fn random_programs_agree_with_the_interpreter() {
    for seed in 0..std::env::var("GC_SEEDS").map_or(150, |count| count.parse().unwrap()) {
        println!("seed {seed}");
        let (case, n) = (generate(seed), (seed as i64).wrapping_mul(0x0123_4567_89ab_cdef));
        let expected = interpret(&case.module, n);
        let mut rewritten = case.module.clone();
        rewritten.functions[1] = case.rewritten();
        assert_eq!(interpret(&rewritten, n), expected);
        case.gives(n, expected);
    }
}
