//! Moves functions between the interpreter and the two tiers: compiling, deoptimising and freeing.
//!
//! Each function has one JIT symbol for life, and closures hold its address. Changing tier is defining it again.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeSet;

use tiedown::mir::builder::Builder;
use tiedown::mir::{Symbol, Type};
use tiedown::{Context, Jit, OptLevel, Pipeline, gc};

use crate::bytecode::{Operator, Program, Reg};
use crate::heap::Value;
use crate::runtime::{Vm, apply};
use crate::translate::{self, Host};

/// Every compiled function: the closure and the arguments, of which the spare ones hold anything.
type Code = unsafe extern "C-unwind" fn(Value, Value, Value, Value, Value, Value) -> Value;

pub struct Tiers {
    pub jit: Jit,
    pub functions: Vec<Profile>,
    /// The guards that may pass before the next is made to fail.
    pub countdown: Cell<u64>,
    host: OnceCell<Host>,
    builder: RefCell<Builder>,
    baseline: RefCell<Context>,
    optimising: RefCell<Context>,
}

/// What is known about one function.
pub struct Profile {
    pub symbol: Symbol,
    pub address: usize,
    /// None while it is interpreted.
    pub tier: Cell<Option<OptLevel>>,
    pub calls: Cell<u64>,
    /// The ops that have met something besides integers and arrays. Compiled code assumes that the rest never will.
    pub unusual: Vec<Cell<bool>>,
    pub live: OnceCell<Vec<BTreeSet<Reg>>>,
}

impl Tiers {
    pub fn new(program: &Program) -> Tiers {
        let jit = Jit::new().expect("there is address space for a JIT");
        let profile = |function: &crate::bytecode::Function| {
            let symbol = jit.declare_anonymous()?;
            let (address, unusual) = (jit.address(symbol)? as usize, vec![Cell::new(false); function.code.len()]);
            Ok(Profile { symbol, address, tier: Cell::new(None), calls: Cell::new(0), unusual, live: OnceCell::new() })
        };
        let functions =
            program.functions.iter().map(profile).collect::<tiedown::Result<_>>().expect("there is code memory");
        let [baseline, optimising] =
            [OptLevel::O0, OptLevel::O2].map(|level| Context::new(&Pipeline::host(level)).into());
        let builder = Builder::new(Type::I64).into();
        Tiers { jit, functions, countdown: Cell::new(0), host: OnceCell::new(), builder, baseline, optimising }
    }
}

impl Vm<'_> {
    /// Tells the JIT about the runtime, which must not move from now on, and starts each function in the interpreter.
    pub fn start_tiers(&self) {
        let declare = |name, address| self.tiers.jit.declare_host(name, address).expect("each name is new");
        self.tiers.host.get_or_init(|| Host {
            apply: declare("apply", apply as *const ()),
            interpret: declare("interpret", interpret as *const ()),
            deoptimise: declare("deoptimise", deoptimise as *const ()),
            optimise: declare("optimise", optimise as *const ()),
        });
        self.tiers.countdown.set(self.settings.fail_every.unwrap_or(0));
        (0..self.program.functions.len()).for_each(|number| self.install(number, None));
    }

    /// Counts a call, and makes it in compiled code if the function has earned that.
    pub fn call_compiled(&self, number: usize, [closure, a, b, c, d, e]: [Value; 6]) -> Option<Value> {
        let profile = &self.tiers.functions[number];
        if profile.tier.get().is_none() {
            let calls = profile.calls.replace(profile.calls.get() + 1);
            let tiers = [(self.settings.optimise_after, OptLevel::O2), (self.settings.baseline_after, OptLevel::O0)];
            let (_, tier) = tiers.into_iter().find(|(after, _)| after.is_some_and(|after| calls >= after))?;
            self.install(number, Some(tier));
        }
        // SAFETY: every definition has this signature, and `Vm::run` holds a scope.
        Some(unsafe { std::mem::transmute::<usize, Code>(profile.address)(closure, a, b, c, d, e) })
    }

    /// Records that an op left its usual path. Any code that assumed otherwise is thrown away.
    pub fn note_unusual(&self, number: usize, pc: usize, operator: Operator) {
        let profile = &self.tiers.functions[number];
        if translate::is_inline(operator) && !profile.unusual[pc].replace(true) && profile.tier.get().is_some() {
            self.counts.borrow_mut().invalidations += 1;
            profile.calls.set(0);
            self.install(number, None);
        }
    }

    /// The registers that are live before each op of a function.
    pub fn live(&self, number: usize) -> &[BTreeSet<Reg>] {
        self.tiers.functions[number].live.get_or_init(|| self.program.functions[number].live_registers())
    }

    /// Defines a function for a tier, and frees the code that it had.
    fn install(&self, number: usize, tier: Option<OptLevel>) {
        let Tiers { jit, functions, host, builder, baseline, optimising, .. } = &self.tiers;
        let (builder, host) = (&mut *builder.borrow_mut(), host.get().expect("the tiers have started"));
        let context = if tier == Some(OptLevel::O2) { optimising } else { baseline };
        translate::function(builder, self, host, number, tier)
            .and_then(|f| jit.define(&mut context.borrow_mut(), f))
            .unwrap_or_else(|error| panic!("{error}"));
        functions[number].tier.set(tier);
        let mut counts = self.counts.borrow_mut();
        counts.baseline += u64::from(tier == Some(OptLevel::O0));
        counts.optimised += u64::from(tier == Some(OptLevel::O2));

        // Replaced code may still have frames on the stack. The rest can go now.
        let running = gc::walk(|stack| {
            stack.frames().map(|frame| Ok(frame?.function())).collect::<tiedown::Result<BTreeSet<_>>>()
        });
        let running = running.expect("every frame has unwind information");
        // SAFETY: no other thread runs this JIT's code.
        unsafe { jit.reclaim(|function| running.contains(&function.start())) };
    }
}

/// The body of a function that is not compiled.
extern "C-unwind" fn interpret(closure: Value, a: Value, b: Value, c: Value, d: Value, e: Value, vm: &Vm<'_>) -> Value {
    vm.call([closure, a, b, c, d, e])
}

/// Called by baseline code that has become hot. The next call gets the new code.
extern "C-unwind" fn optimise(vm: &Vm<'_>, number: usize) {
    vm.install(number, Some(OptLevel::O2));
}

/// Called by a guard that has failed. The interpreter finishes the call, starting with the op that was guarded.
extern "C-unwind" fn deoptimise(vm: &Vm<'_>, number: usize, pc: usize) -> Value {
    vm.counts.borrow_mut().deopts += 1;
    vm.tiers.countdown.set(vm.settings.fail_every.unwrap_or(0));
    let values = gc::walk(|stack| {
        let frame = stack.frames().next().expect("compiled code called this")?;
        frame.deopt_values().map(|value| Ok(Value(value?.bits as i64))).collect::<tiedown::Result<Vec<_>>>()
    });
    let values = values.expect("a guard keeps its deopt values");
    vm.interpret(number, pc, vm.live(number)[pc].iter().copied().zip(values))
}
