//! Compiles small programs in every mode, and runs them with a collector that moves everything at every chance.

use std::cell::RefCell;

use tiedown::mir::text::{parse_module, print_function};
use tiedown::mir::{
    Conv, Linkage, MachineFunction, Module, Opcode, Safepoint, Signature, Symbol, SymbolData, SymbolKind, Type,
};
use tiedown::statepoint::{Polls, StackMaps, thunk};
use tiedown::{Batch, Context, Jit, OptLevel, Options, Pipeline, gc};

use crate::collector;

/// The words in an object that `@box` makes.
pub const BOX_WORDS: usize = 64;

/// An object whose n-th word is `first + n`.
pub extern "C-unwind" fn new_box(first: i64) -> usize {
    let object = collector::gc_alloc(0, 8 * BOX_WORDS as u32);
    let words = std::array::from_fn(|n| first.wrapping_add(n as i64));
    // SAFETY: the object is that large, and nothing has collected since.
    unsafe { std::ptr::with_exposed_provenance_mut::<[i64; BOX_WORDS]>(object).write(words) };
    object
}

type Captured = Vec<Result<(Type, u64), String>>;

thread_local! {
    static CAPTURED: RefCell<Captured> = RefCell::default();
}

/// Collects, then keeps the deopt state of the innermost frame that has any.
extern "C-unwind" fn capture() {
    collector::gc_collect();
    CAPTURED.set(gc::walk(|stack| {
        let frame = stack.frames().map(Result::unwrap).find(|frame| frame.deopt_values().next().is_some()).unwrap();
        let values = frame.deopt_values();
        values
            .map(|value| value.map(|value| (value.ty, value.bits as u64)).map_err(|error| error.to_string()))
            .collect()
    }));
}

pub fn captured() -> Captured {
    CAPTURED.take()
}

/// Both tiers, then each with few registers and every tail duplicated. All check every step.
pub fn modes() -> impl Iterator<Item = Options> {
    [(OptLevel::O0, true), (OptLevel::O2, true), (OptLevel::O0, false), (OptLevel::O2, false)].into_iter().map(
        |(level, stress)| Options {
            level,
            check: true,
            few_registers: stress,
            duplicate_every_tail: stress,
            ..Options::default()
        },
    )
}

pub fn pipeline(options: Options) -> Pipeline {
    Pipeline::new(tiedown::target(std::env::consts::ARCH).unwrap(), options)
}

/// Loads `module` with an empty heap, and calls its function `name`.
pub fn run(module: &Module, pipeline: &Pipeline, hosts: &[(&str, *const ())], name: &str, n: i64) -> i64 {
    let jit = Jit::new().unwrap();
    let own = [("box", new_box as *const ()), ("capture", capture as *const ())];
    let imported =
        |name| module.symbols.find(name).is_some_and(|symbol| module.symbols[symbol].linkage == Linkage::Import);
    let offered = collector::symbols().into_iter().chain(own).chain(hosts.iter().copied());
    for (name, address) in offered.filter(|&(name, _)| imported(name)) {
        jit.declare_host(name, address).unwrap();
    }
    let compiled = pipeline.compile_module(module, Batch::default()).unwrap_or_else(|error| panic!("{error}"));
    let loaded = jit.load(module, &compiled).unwrap();
    collector::reset(1 << 22, 1);
    let scope = jit.enter();
    // SAFETY: every program here has this signature, and keeps to its objects.
    let function = unsafe { scope.get::<extern "C-unwind" fn(i64) -> i64>(loaded.find(name).unwrap()) }.unwrap();
    function(n)
}

pub fn printed(f: &MachineFunction) -> String {
    print_function(f, None, Some(&*tiedown::target(std::env::consts::ARCH).unwrap()))
}

fn rewrite(f: &MachineFunction, passes: &[&str]) -> tiedown::Result<MachineFunction> {
    let options = Options { check: true, ..Options::default() };
    let pipeline = Pipeline::only(tiedown::target(std::env::consts::ARCH)?, options, passes.iter().copied())?;
    Context::new(&pipeline).transform(f, &mut |_, _| {}).cloned()
}

/// Why a module's first function cannot be rewritten.
pub fn error_of(text: &str) -> String {
    rewrite(&parse_module(text, &[]).unwrap().functions[0], &["statepoints"]).unwrap_err().to_string()
}

/// A module with a function `@test(i64) -> i64`.
pub struct Case {
    pub module: Module,
    polls: Option<Polls>,
    hosts: Vec<(&'static str, *const ())>,
}

impl Case {
    /// The function with this body, whose parameter is `%n` and whose first block is `entry`.
    pub fn new(body: &str) -> Case {
        let entry = if body.contains("entry:") { "" } else { "entry:" };
        Case::module(&format!("function @test(%n: i64) -> i64 {{\n{entry}\n{body}\n}}"))
    }

    pub fn module(text: &str) -> Case {
        let target = tiedown::target(std::env::consts::ARCH).unwrap();
        Case::of(parse_module(text, &[&*target]).unwrap_or_else(|error| panic!("{error}")))
    }

    pub fn of(module: Module) -> Case {
        Case { module, polls: None, hosts: Vec::new() }
    }

    pub fn declare(&mut self, name: &str, kind: SymbolKind, linkage: Linkage) -> Symbol {
        self.module.symbols.declare(SymbolData::new(name, kind, linkage)).unwrap()
    }

    pub fn import(&mut self, name: &str) -> Symbol {
        self.declare(name, SymbolKind::Function, Linkage::Import)
    }

    pub fn with_host(mut self, name: &'static str, address: *const ()) -> Case {
        self.hosts.push((name, address));
        self
    }

    /// Adds a function `name` that preserves every register around a call of `callee`.
    pub fn with_thunk(mut self, name: &str, callee: &str) -> Case {
        let symbol = self.declare(name, SymbolKind::Function, Linkage::Local);
        let callee = self.import(callee);
        let signature = Signature::default().with_conv(Conv::PreserveAll);
        self.module.functions.push(thunk(name, symbol, signature, callee, Type::I64));
        self
    }

    pub fn with_polls(mut self, handler: &str, conv: Conv) -> Case {
        let flag = self.declare("gc_poll_requested", SymbolKind::Data, Linkage::Import);
        let handler = self.import(handler);
        Case { polls: Some(Polls { conv, ..Polls::new(flag, handler) }), ..self }
    }

    fn test(&self) -> &MachineFunction {
        self.module.functions.iter().find(|f| f.name == "test").unwrap()
    }

    pub fn rewritten(&self) -> MachineFunction {
        rewrite(self.test(), &["scalarise", "statepoints"]).unwrap_or_else(|error| panic!("{error}"))
    }

    /// Checks each statepoint's count of bases, and of derived pointers if it has any: "0 2 1+3".
    #[track_caller]
    pub fn roots(&self, expected: &str) -> &Self {
        let f = self.rewritten();
        let calls = f.layout.iter().flat_map(|&block| f.insts(block)).filter_map(|&inst| f.call_parts(inst));
        let counts =
            calls.filter(|call| f.sites[call.site].safepoint == Safepoint::Statepoint).map(|call| {
                match call.roots().filter(|root| root.base.is_some()).count() {
                    0 => call.relocated.len().to_string(),
                    derived => format!("{}+{derived}", call.relocated.len() - derived),
                }
            });
        assert_eq!(counts.collect::<Vec<_>>().join(" "), expected, "{}", printed(&f));
        self
    }

    /// Checks how many such instructions rewriting leaves.
    #[track_caller]
    pub fn has(&self, expected: usize, opcode: Opcode) -> &Self {
        let f = self.rewritten();
        let count = f.layout.iter().flat_map(|&block| f.insts(block)).filter(|&&inst| f.opcode(inst) == opcode).count();
        assert_eq!(count, expected, "{}", printed(&f));
        self
    }

    fn pipeline(&self, options: Options) -> Pipeline {
        let mut pipeline = pipeline(options);
        if let Some(polls) = self.polls {
            pipeline.place_polls(polls).unwrap();
        }
        pipeline
    }

    /// The allocated function with its maps.
    pub fn compiled(&self, level: OptLevel) -> (MachineFunction, StackMaps) {
        let mut cx = Context::new(&self.pipeline(Options { level, check: true, ..Options::default() }));
        let maps = cx.compile(self.test()).unwrap_or_else(|error| panic!("{error}")).stack_maps.clone();
        (cx.function().clone(), maps)
    }

    /// The result in each of the [`modes`], of which plain -O2 is the last.
    pub fn runs(&self, n: i64) -> impl Iterator<Item = i64> {
        modes().map(move |options| run(&self.module, &self.pipeline(options), &self.hosts, "test", n))
    }

    #[track_caller]
    pub fn gives(&self, n: i64, expected: i64) -> &Self {
        assert_eq!(self.runs(n).collect::<Vec<_>>(), [expected; 4], "for {n}");
        self
    }
}
