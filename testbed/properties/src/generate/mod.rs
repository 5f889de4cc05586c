//! Generates test programs, in the sense of [`crate::run`], that are valid, end, and depend on nothing that MIR
//! leaves open.
//!
//! A function is a random graph of blocks that assign to variables, from which the builder makes phis. Every backward
//! edge spends fuel, and a function calls only earlier ones. Each program uses its own subset of types and statements,
//! so that rare ones meet each other.

mod addresses;
mod calls;
mod checks;
mod control;
mod expressions;
mod memory;
mod patterns;
mod references;
mod runtime;
mod statements;
mod vectors;

use tiedown::mir::builder::{Builder, Value, Variable};
use tiedown::mir::{
    Conv, Data, DataReloc, Inline, Linkage, Module, Param, Passing, Signature, Symbol, SymbolData, SymbolKind, Target,
    Type,
};

use crate::choices::Choices;
use crate::input;
use memory::REGION_BYTES;
use statements::Statement;

/// A function that later ones may call.
#[derive(Clone)]
struct Callee {
    symbol: Symbol,
    signature: Signature,
    /// A bound on the statements that one call runs.
    cost: usize,
    collects: bool,
}

/// The symbols of what [`crate::run`] provides.
#[derive(Clone, Copy)]
struct Hosts {
    observe: Symbol,
    observe_bytes: Symbol,
    new: Symbol,
    collect: Symbol,
    inspect: Symbol,
    throw: Symbol,
    take_signed: Symbol,
    take_unsigned: Symbol,
    heap: Symbol,
    throw_new: Symbol,
    expect_moved: Symbol,
    fenced: Symbol,
}

/// What belongs to the function being made.
#[derive(Default)]
struct Scope {
    signature: Signature,
    /// A `ptr` here points at a region, and a `ref` at an object.
    variables: Vec<(Type, Variable)>,
    derived: Vec<references::Derived>,
    /// Variables that may be unset, each with an `i1` that says whether it is set.
    partial: Vec<(Type, Variable, Variable)>,
    /// Values that may be used here: the entry block's, then the current block's.
    recent: Vec<Value>,
    stack_regions: Vec<Value>,
    cost: usize,
    /// How often the current statement may run in one call.
    repeats: usize,
    collects: bool,
    allocates_on_stack: bool,
    over_aligned: bool,
    nesting: usize,
}

struct Generator<'a> {
    /// The part of the input that decides what is being made now.
    choose: Choices<'a>,
    /// The program has references, safepoints and deopt state.
    references: bool,
    /// Any function may collect at its entry and in its loops.
    polls: bool,
    /// The program may use what only the JIT and the interpreter provide.
    has_jit: bool,
    is_aarch64: bool,
    word: Type,
    b: Builder,
    module: Module,
    hosts: Hosts,
    /// The types of this program's arithmetic.
    types: Vec<Type>,
    statements: Vec<Option<Statement>>,
    regions: Vec<Symbol>,
    constants: Symbol,
    /// A thread-local region.
    thread_region: Option<Symbol>,
    pins: bool,
    /// The function being made ends by being invalidated.
    is_doomed: bool,
    callees: Vec<Callee>,
    scope: Scope,
}

const SCALARS: [Type; 8] = [Type::I32, Type::I64, Type::I1, Type::I8, Type::I16, Type::F64, Type::F32, Type::I128];

/// A program for `target`, with `references` or without, that stays valid if it is compiled with `polls`.
pub fn program(input: input::Program<'_>, target: &dyn Target, references: bool, polls: bool) -> Module {
    let input::Program { module: mut choose, mut functions, test } = input;
    let (word, has_jit) = (target.abi().word, target.name() == std::env::consts::ARCH);
    let mut module = Module::new(target.name(), word);
    let heap = declare(&mut module, "heap", SymbolKind::Data, Linkage::Import);
    let mut import = |name| declare(&mut module, name, SymbolKind::Function, Linkage::Import);
    let hosts = Hosts {
        observe: import("observe"),
        observe_bytes: import("observe_bytes"),
        new: import("new"),
        collect: import("collect"),
        inspect: import("inspect"),
        throw: import("throw"),
        take_signed: import("take_signed"),
        take_unsigned: import("take_unsigned"),
        heap,
        throw_new: import("throw_new"),
        expect_moved: import("expect_moved"),
        fenced: import("fenced"),
    };
    let threads = choose.one_in(6);
    let mut region = |name, kind, writable| {
        let (symbol, size) = (declare(&mut module, name, kind, Linkage::Local), REGION_BYTES);
        let mut random = fastrand::Rng::with_seed(choose.number() as u64 ^ symbol.index() as u64);
        let bytes = (0..size).map(|_| if random.u8(..4) == 0 { 0 } else { random.u8(..) }).collect();
        let (section, relocs) = Default::default();
        module.data.push(Data { symbol, size: size.into(), align: 16, writable, section, bytes, relocs });
        symbol
    };
    let regions = vec![region("first", SymbolKind::Data, true), region("second", SymbolKind::Data, true)];
    let constants = region("constants", SymbolKind::Data, false);
    if polls {
        // Its first bytes are almost never all zero, so every poll collects.
        region("polling", SymbolKind::Data, false);
    }
    let thread_region = (has_jit && threads).then(|| region("own", SymbolKind::ThreadData, true));
    let mut types: Vec<_> = SCALARS.into_iter().filter(|&ty| ty == Type::I32 || !choose.one_in(2)).collect();
    if choose.one_in(3) {
        for _ in 0..choose.within(1..=3) {
            let lane = choose.pick(&types);
            let most = 32 / lane.bytes(word);
            types.push(lane.vector(choose.pick(&[most / 2, most, 2, 4, 3, 1, 8, 16, 7, 12]).min(most) as u16));
        }
    }
    let (pins, dooms) = (choose.one_in(12), choose.one_in(2) && has_jit && references);
    let (statements, b) = (statements::subset(&mut choose, references), Builder::new(word));
    let (callees, scope) = Default::default();
    let mut generator = Generator {
        choose,
        references,
        polls,
        has_jit,
        is_aarch64: target.name() == "aarch64",
        word,
        b,
        module,
        hosts,
        types,
        statements,
        regions,
        constants,
        thread_region,
        pins,
        is_doomed: false,
        callees,
        scope,
    };
    let doomed = (dooms && functions.len() > 1).then(|| functions.pop()).flatten();
    for (index, function) in functions.into_iter().enumerate() {
        generator.function(&format!("f{index}"), function, |signature, _| signature);
    }
    let doomed = doomed.and_then(|function| generator.doomed_function(function));
    generator.choose = test;
    generator.test_function(doomed);
    generator.module
}

fn returns_in_registers(signature: &Signature) -> bool {
    matches!(
        signature.results[..],
        [] | [Type::I1 | Type::I8 | Type::I16 | Type::I32 | Type::I64 | Type::F32 | Type::F64 | Type::PTR | Type::REF]
    )
}

fn declare(module: &mut Module, name: &str, kind: SymbolKind, linkage: Linkage) -> Symbol {
    module.symbols.declare(SymbolData::new(name, kind, linkage)).expect("each name is new")
}

impl<'a> Generator<'a> {
    /// Does `work` with the decisions of another part of the input.
    fn deciding_by<T>(&mut self, part: &mut Choices<'a>, work: impl FnOnce(&mut Self) -> T) -> T {
        std::mem::swap(&mut self.choose, part);
        let result = work(self);
        std::mem::swap(&mut self.choose, part);
        result
    }

    /// A type for arithmetic.
    fn number_type(&mut self) -> Type {
        self.choose.pick(&self.types)
    }

    /// A type for a variable, a parameter or a result.
    fn any_type(&mut self) -> Type {
        match self.choose.within(0..=15) {
            9 => Type::PTR,
            10..=14 if self.references => Type::REF,
            15 if self.references && self.types.iter().any(|ty| ty.is_vector()) => Type::REF.vector(2),
            _ => self.number_type(),
        }
    }

    fn signature(&mut self) -> Signature {
        let mut signature = Signature::default();
        for _ in 0..self.choose.count(4, 18) {
            let (size, align) = (self.choose.pick(&[24, 1, 7, 8, 16, 41, 48]), self.choose.pick(&[8, 4, 1]));
            let by_value = Param { ty: Type::PTR, passing: Passing::ByVal { size, align } };
            signature.params.push(if self.choose.one_in(14) { by_value } else { self.any_type().into() });
        }
        signature.results = (0..self.choose.count(2, 12)).map(|_| self.any_type()).collect();
        signature.conv = if self.choose.one_in(3) { self.choose.pick(Conv::ALL) } else { Conv::C };
        if let Some(last) = self.callees.last().filter(|_| self.choose.one_in(3)) {
            (signature.results, signature.conv) = (last.signature.results.clone(), last.signature.conv);
        }
        signature.variadic = signature.conv == Conv::C && returns_in_registers(&signature) && self.choose.one_in(6);
        signature
    }

    fn start(&mut self, name: &str, linkage: Linkage, signature: Signature) -> Symbol {
        let symbol = declare(&mut self.module, name, SymbolKind::Function, linkage);
        self.b.start(name, symbol, &signature);
        self.b.extend_results(tiedown::mir::Extension::Any);
        self.scope = Scope { signature, repeats: 1, collects: self.polls, ..Scope::default() };
        if self.pins {
            self.b.pin_registers(1);
        }
        self.b.set_inline(self.choose.pick(&[Inline::Auto, Inline::Always, Inline::Always, Inline::Hint]));
        if self.has_jit && self.choose.one_in(8) {
            let limit = self.import("stack_limit", SymbolKind::Data);
            self.b.limit_stack(tiedown::mir::VmField::Symbol(limit), tiedown::mir::TrapCode::MIN);
        }
        if self.choose.one_in(8) {
            self.b.keep_frame_pointer();
        }
        symbol
    }

    fn finish(&mut self) {
        let f = self.b.finish().unwrap_or_else(|error| panic!("the generator misused the builder: {error}"));
        self.module.functions.push(f.clone());
    }

    fn add_variable(&mut self, value: Value) {
        let ty = self.b.type_of(value);
        let variable = self.b.variable(ty);
        self.b.set(variable, value);
        self.scope.variables.push((ty, variable));
    }

    /// Adds a function, whose signature `adjust` may change.
    fn function(
        &mut self,
        name: &str,
        input: input::Function<'a>,
        adjust: impl FnOnce(Signature, &mut Choices<'a>) -> Signature,
    ) {
        self.choose = input.head;
        let signature = adjust(self.signature(), &mut self.choose);
        let linkage = self.choose.pick(&[Linkage::Local, Linkage::Export, Linkage::Weak]);
        let symbol = self.start(name, linkage, signature.clone());
        for (index, param) in signature.params.iter().enumerate() {
            match param.passing {
                Passing::ByVal { size, .. } => self.take_copy(self.b.param(index), size),
                _ => self.add_variable(self.b.param(index)),
            }
        }
        self.make_stack_regions();
        self.need_an_object();
        for mut variable in input.variables {
            self.deciding_by(&mut variable, |this| {
                let ty = this.any_type();
                let value = this.expression(ty, 1);
                this.add_variable(value);
            });
        }
        self.make_derived_variables();
        self.make_partial_variables();
        self.read_unnamed_arguments();
        self.graph(symbol, input.blocks);
        self.finish();
        self.callees.push(Callee { symbol, signature, cost: self.scope.cost, collects: self.scope.collects });
    }

    /// `@test`, which calls the other functions and observes what they give and what they leave in memory.
    fn test_function(&mut self, doomed: Option<Callee>) {
        self.start("test", Linkage::Export, Signature::default());
        let hosts_register = self.pins.then(|| self.b.get_pinned(self.word, 0));
        if self.pins {
            self.b.set_pinned(self.b.constant(self.word, 7), 0);
        }
        self.need_an_object();
        for callee in self.callees.clone().iter().rev() {
            for _ in 0..self.choose.within(1..=3) {
                self.call_and_observe(callee);
            }
        }
        doomed.iter().for_each(|callee| self.call_and_observe(callee));
        self.observe_regions();
        if let Some(value) = hosts_register {
            self.b.set_pinned(value, 0);
        }
        self.b.ret(&[]);
        self.finish();
    }

    /// Adds constant data that holds these addresses.
    fn address_table(&mut self, entries: impl Iterator<Item = (Symbol, Option<tiedown::mir::Label>)>) -> Symbol {
        let name = format!("table{}", self.module.data.len());
        let symbol = declare(&mut self.module, &name, SymbolKind::Data, Linkage::Local);
        let step = self.word.bytes(self.word);
        let reloc = |((symbol, label), offset)| DataReloc { offset, symbol, label, addend: 0, relative: false };
        let relocs: Vec<_> = entries.zip((0..).step_by(step as usize)).map(reloc).collect();
        let (size, section, bytes) = (relocs.len() as u64 * u64::from(step), None, Vec::new());
        self.module.data.push(Data { symbol, size, align: step, writable: false, section, bytes, relocs });
        symbol
    }
}
