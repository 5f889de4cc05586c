//! Moves functions between the interpreter and the compiled tiers: compiling, invalidating and freeing.
//!
//! Each function has one JIT symbol for life, and closures hold its address. Changing tier is defining it again.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet};

use tiedown::mir::builder::Builder;
use tiedown::mir::{Symbol, Type};
use tiedown::{Context, Function, Jit, OptLevel, Pipeline, Result, gc};

use crate::Settings;
use crate::bytecode::Program;
use crate::deopt::{self, Activation};
use crate::heap::Value;
use crate::inline::inline;
use crate::profile::{Assumption, assign};
use crate::runtime::{Vm, apply};
use crate::translate::{self, Entry, Host, Tier};

/// Every compiled function: the closure and the arguments, of which the spare ones hold anything.
type Code = unsafe extern "C-unwind" fn(Value, Value, Value, Value, Value, Value) -> Value;
/// The rest of a function from the head of a loop. It takes the interpreter's registers.
type LoopCode = unsafe extern "C-unwind" fn(*const Cell<Value>) -> Value;

pub struct Tiers {
    pub jit: Jit,
    pub functions: Vec<Callable>,
    /// The guards that may pass before the next is made to fail.
    pub countdown: Cell<u64>,
    /// Where the interpreter goes on, if the code of a loop gave up.
    pub resumption: Cell<Option<Activation>>,
    /// The compiled code that is valid, by function and entry.
    installed: RefCell<BTreeMap<(usize, Entry), Installed>>,
    host: OnceCell<Host>,
    builder: RefCell<Builder>,
    baseline: RefCell<Context>,
    optimising: RefCell<Context>,
}

struct Installed {
    code: Function,
    assumptions: BTreeSet<Assumption>,
}

/// How a function is called.
pub struct Callable {
    pub symbol: Symbol,
    pub address: usize,
    is_compiled: Cell<bool>,
}

impl Tiers {
    pub fn new(program: &Program, settings: Settings) -> Tiers {
        let jit = Jit::new().expect("there is address space for a JIT");
        let callable = |_| {
            let symbol = jit.declare_anonymous()?;
            Ok(Callable { symbol, address: jit.address(symbol)? as usize, is_compiled: Cell::new(false) })
        };
        let functions = program.functions.iter().map(callable).collect::<Result<_>>().expect("there is code memory");
        let [baseline, optimising] =
            [OptLevel::O0, settings.optimiser].map(|level| Context::new(&Pipeline::host(level)).into());
        let (countdown, resumption, installed, host) = Default::default();
        let builder = Builder::new(Type::I64).into();
        Tiers { jit, functions, countdown, resumption, installed, host, builder, baseline, optimising }
    }

    pub fn host(&self) -> &Host {
        self.host.get().expect("the tiers have started")
    }
}

impl Vm<'_> {
    /// Tells the JIT about the runtime, which must not move from now on, and starts each function in the interpreter.
    pub fn start_tiers(&self) {
        let declare = |name, address| self.tiers.jit.declare_host(name, address).expect("each name is new");
        self.tiers.host.get_or_init(|| Host {
            apply: declare("apply", apply as *const ()),
            assign: declare("assign", assign as *const ()),
            interpret: declare("interpret", interpret as *const ()),
            guard_failed: declare("guard_failed", deopt::guard_failed as *const ()),
            optimise: declare("optimise", optimise as *const ()),
        });
        self.tiers.countdown.set(self.settings.fail_every.unwrap_or(0));
        (0..self.program.functions.len()).for_each(|number| self.install(number, Entry::Call, Tier::Interpreted));
    }

    /// Counts a call, and makes it in compiled code if the function has earned that.
    pub fn call_compiled(&self, number: usize, [closure, a, b, c, d, e]: [Value; 6]) -> Option<Value> {
        let (callable, calls) = (&self.tiers.functions[number], &self.profiles[number].calls);
        if !callable.is_compiled.get() {
            let calls = calls.replace(calls.get() + 1);
            let tiers =
                [(self.settings.optimise_after, Tier::Optimised), (self.settings.baseline_after, Tier::Baseline)];
            let (_, tier) = tiers.into_iter().find(|(after, _)| after.is_some_and(|after| calls >= after))?;
            self.install(number, Entry::Call, tier);
        }
        // SAFETY: every definition has this signature, and `Vm::run` holds a scope.
        Some(unsafe { std::mem::transmute::<usize, Code>(callable.address)(closure, a, b, c, d, e) })
    }

    /// Counts an iteration of the loop at `pc`. If it is hot, compiled code takes over from the interpreter's
    /// `registers`. That gives the function's result, or else where the interpreter must go on.
    pub fn loop_compiled(
        &self,
        number: usize,
        pc: usize,
        registers: &[Cell<Value>],
    ) -> Option<Result<Value, Activation>> {
        let (iterations, entry) = (&self.profiles[number].iterations, Entry::Loop(pc));
        self.settings.replace_after.filter(|&after| iterations.replace(iterations.get() + 1) >= after)?;
        if !self.tiers.installed.borrow().contains_key(&(number, entry)) {
            self.install(number, entry, Tier::Optimised);
        }
        let address = self.tiers.installed.borrow()[&(number, entry)].code.start();
        self.counts.borrow_mut().replacements += 1;
        // SAFETY: as for a call.
        let value = unsafe { std::mem::transmute::<usize, LoopCode>(address)(registers.as_ptr()) };
        Some(self.tiers.resumption.take().map_or(Ok(value), Err))
    }

    /// Whether the code at `address`, which is of function `number`, was entered at a loop.
    pub fn is_loop_code(&self, number: usize, address: usize) -> bool {
        Function::at(address).is_some_and(|code| code.symbol() != self.tiers.functions[number].symbol)
    }

    /// Throws away the code that made an assumption. Its frames go to the interpreter as their callees return.
    pub fn invalidate(&self, broken: Assumption) {
        let stale: Vec<_> =
            self.tiers.installed.borrow_mut().extract_if(.., |_, it| it.assumptions.contains(&broken)).collect();
        for ((number, entry), Installed { code, .. }) in stale {
            self.counts.borrow_mut().invalidations += 1;
            // SAFETY: the handler gives one value, as every function does.
            unsafe { self.tiers.jit.invalidate(&code, deopt::callee_returned) }.expect("the code is this JIT's");
            if entry == Entry::Call {
                self.profiles[number].calls.set(0);
                self.install(number, entry, Tier::Interpreted);
            } else {
                self.tiers.jit.forget(code.symbol()).expect("the symbol is this loop's own");
            }
            self.profiles[number].iterations.set(0);
        }
    }

    /// Defines an entry of a function for a tier, and frees the code that it had.
    fn install(&self, number: usize, entry: Entry, tier: Tier) {
        let installed = self.compile(number, entry, tier).unwrap_or_else(|error| panic!("{error}"));
        if entry == Entry::Call {
            self.tiers.functions[number].is_compiled.set(tier != Tier::Interpreted);
        }
        self.tiers.installed.borrow_mut().insert((number, entry), installed);
        let mut counts = self.counts.borrow_mut();
        counts.baseline += u64::from(tier == Tier::Baseline);
        counts.optimised += u64::from(tier == Tier::Optimised);

        // Replaced code may still have frames on the stack. The rest can go now.
        let running =
            gc::walk(|stack| stack.frames().map(|frame| Ok(frame?.function())).collect::<Result<BTreeSet<_>>>());
        let running = running.expect("every frame has unwind information");
        // SAFETY: no other thread runs this JIT's code.
        unsafe { self.tiers.jit.reclaim(|function| running.contains(&function.start())) };
    }

    fn compile(&self, number: usize, entry: Entry, tier: Tier) -> Result<Installed> {
        let Tiers { jit, functions, builder, baseline, optimising, .. } = &self.tiers;
        let (b, cx) = (&mut *builder.borrow_mut(), if tier == Tier::Optimised { optimising } else { baseline });
        let symbol = if entry == Entry::Call { functions[number].symbol } else { jit.declare_anonymous()? };
        let (cx, mut translation) = (&mut *cx.borrow_mut(), translate::function(b, self, symbol, number, entry, tier)?);
        if tier == Tier::Optimised && self.settings.optimiser == OptLevel::O3 {
            inline(self, b, cx, &mut translation)?;
        }
        Ok(Installed { code: jit.define(cx, &translation.function)?, assumptions: translation.assumptions })
    }
}

/// The body of a function that is not compiled.
extern "C-unwind" fn interpret(closure: Value, a: Value, b: Value, c: Value, d: Value, e: Value, vm: &Vm<'_>) -> Value {
    vm.call([closure, a, b, c, d, e])
}

/// Called by baseline code that has become hot. The next call gets the new code.
extern "C-unwind" fn optimise(vm: &Vm<'_>, number: usize) {
    vm.install(number, Entry::Call, Tier::Optimised);
}
