//! The library as an embedder uses it: the pipeline, contexts and the JIT.

mod agreement;
mod binding;
mod cache;
mod calls;
mod constants;
mod continuing;
mod data;
mod errors;
mod everything;
mod exits;
mod faults;
mod invalidation;
mod lazy;
mod lifetime;
mod pipeline;
mod process;
mod speculation;
mod stacks;
mod stress;
mod traps;
mod unloading;
mod unwinding;

use std::process::{Command, Output};
use std::sync::Arc;

use tiedown::Host;
use tiedown::mir::builder::{Builder, Value};
use tiedown::mir::text::parse_module;
use tiedown::mir::{Module, Signature, Symbol, Type};
use tiedown::{Batch, Context, Function, Jit, Loaded, OptLevel, Options, Pipeline, Result};

const TIERS: [OptLevel; 2] = [OptLevel::O0, OptLevel::O2];

/// What starts this program, if that is an emulator.
const RUNNER: &str = "TIEDOWN_TEST_RUNNER";

/// How often a long test repeats itself: less under an emulator.
fn repeats(count: i64) -> i64 {
    if std::env::var_os(RUNNER).is_some() { count / 20 } else { count }
}

/// The first for x86-64, and the second for AArch64.
fn by_processor<T>(x86_64: T, aarch64: T) -> T {
    if cfg!(target_arch = "x86_64") { x86_64 } else { aarch64 }
}

type Unary = extern "C-unwind" fn(i64) -> i64;

fn unary() -> Signature {
    Signature::new(&[Type::I64], &[Type::I64])
}

fn checked(level: OptLevel) -> Pipeline {
    Pipeline::new(Arc::new(Host::host()), Options { level, check: true, ..Options::default() })
}

fn parse(text: &str) -> Module {
    parse_module(text, &[&Host::host()]).unwrap_or_else(|error| panic!("{error}"))
}

fn load(jit: &Jit, level: OptLevel, text: &str) -> Result<Loaded> {
    let module = parse(text);
    jit.load(&module, &checked(level).compile_module(&module, Batch::default())?)
}

/// Calls a function from `i64` to `i64`.
fn call(jit: &Jit, symbol: Symbol, argument: i64) -> i64 {
    // SAFETY: the tests pass only functions of this type.
    unsafe { jit.enter().get::<Unary>(symbol).unwrap()(argument) }
}

/// One thread's tools for defining functions from `i64` to `i64`.
struct Compiler {
    jit: Jit,
    cx: Context,
    builder: Builder,
}

impl Compiler {
    fn new(jit: &Jit, pipeline: &Pipeline) -> Compiler {
        Compiler { jit: jit.clone(), cx: Context::new(pipeline), builder: Builder::new(Type::I64) }
    }

    fn try_define(&mut self, symbol: Symbol, body: impl FnOnce(&mut Builder, Value) -> Value) -> Result<Function> {
        self.builder.start("test", symbol, &unary());
        let argument = self.builder.param(0);
        let result = body(&mut self.builder, argument);
        self.builder.ret(&[result]);
        self.jit.define(&mut self.cx, self.builder.finish()?)
    }

    fn define(&mut self, symbol: Symbol, body: impl FnOnce(&mut Builder, Value) -> Value) -> Function {
        self.try_define(symbol, body).unwrap_or_else(|error| panic!("{error}"))
    }

    /// Declares a function and defines it.
    fn add(&mut self, body: impl FnOnce(&mut Builder, Value) -> Value) -> (Symbol, Function) {
        let symbol = self.jit.declare_anonymous().unwrap();
        (symbol, self.define(symbol, body))
    }
}

/// Runs `test` with a new JIT in each tier.
fn in_each_tier(test: impl Fn(&Jit, &mut Compiler)) {
    for level in TIERS {
        let jit = Jit::new().unwrap();
        test(&jit, &mut Compiler::new(&jit, &checked(level)));
    }
}

#[track_caller]
fn assert_fails<T>(result: Result<T>, expected: &str) {
    let message = result.err().expect("it should fail").to_string();
    assert!(message.contains(expected), "{message:?} lacks {expected:?}");
}

/// The message of the panic that `body` must end in.
fn panic_of<T>(body: impl FnOnce() -> T) -> String {
    let payload = std::panic::catch_unwind(std::panic::AssertUnwindSafe(body)).err().expect("it should panic");
    *payload.downcast().unwrap()
}

/// Runs the calling test again in a process of its own, which `prepare` sets up. There this runs `body` and exits.
fn in_own_process(prepare: impl FnOnce(&mut Command), body: impl FnOnce()) -> Output {
    const MARK: &str = "TIEDOWN_TEST_IS_ALONE";
    if std::env::var_os(MARK).is_some() {
        body();
        println!("the body has returned");
        std::process::exit(0);
    }
    let mut words = std::env::var_os(RUNNER).into_iter().chain([std::env::current_exe().unwrap().into()]);
    let mut command = Command::new(words.next().unwrap());
    command.args(words);
    prepare(
        command
            .args([std::thread::current().name().unwrap(), "--exact", "--nocapture", "--include-ignored"])
            .env(MARK, "1"),
    );
    command.output().unwrap()
}

/// Throws as another language would.
extern "C-unwind" fn throw_foreign() {
    unsafe extern "C-unwind" {
        fn _Unwind_RaiseException(exception: *mut [u128; 2]) -> i32;
    }
    thread_local!(static HEADER: std::cell::Cell<[u128; 2]> = const { std::cell::Cell::new([0; 2]) });
    HEADER.set([1, 0]);
    // SAFETY: it is a header of a class that nobody knows, with no clean-up.
    unsafe { _Unwind_RaiseException(HEADER.with(std::cell::Cell::as_ptr)) };
}

/// Runs `body` in a process of its own, and expects it to return.
fn alone(prepare: impl FnOnce(&mut Command), body: impl FnOnce()) {
    let output = in_own_process(prepare, body);
    let returned = String::from_utf8_lossy(&output.stdout).contains("the body has returned");
    assert!(output.status.success() && returned, "{}: {}", output.status, String::from_utf8_lossy(&output.stderr));
}

/// The memory that this process is using, apart from the pages of its files, which come in as any code first runs.
fn resident_bytes() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let sizes = status.lines().filter_map(|line| line.strip_prefix("RssAnon:").or(line.strip_prefix("RssShmem:")));
    sizes.map(|size| size.trim_end_matches("kB").trim().parse::<usize>().unwrap() << 10).sum()
}

/// The memory that must stay flat while code comes and goes. An emulator's own grows with each translation.
fn held_bytes() -> usize {
    if std::env::var_os(RUNNER).is_some() { stress::LIVE.get() as usize } else { resident_bytes() }
}

/// Makes each of these signals in JIT code appear to be a call of `$routine`.
macro_rules! call_on_fault {
    ($signals:expr, $routine:ident) => {{
        extern "C" fn on_fault(signal: libc::c_int, _: *mut libc::siginfo_t, context: *mut libc::c_void) {
            // SAFETY: this is the handler, and the routine does not return.
            unsafe {
                if !tiedown::traps::call_from_fault(context, $routine) {
                    libc::signal(signal, libc::SIG_DFL);
                }
            }
        }
        for signal in $signals {
            // SAFETY: the handler passes on whatever is not in JIT code.
            unsafe {
                let mut action: libc::sigaction = std::mem::zeroed();
                (action.sa_sigaction, action.sa_flags) = (on_fault as *const () as usize, libc::SA_SIGINFO);
                libc::sigaction(signal, &action, std::ptr::null_mut());
            }
        }
    }};
}
use call_on_fault;

/// Defines `symbol` as a function with this signature whose results are zero.
fn define_with(jit: &Jit, symbol: Symbol, signature: &Signature, body: impl FnOnce(&mut Builder)) -> Result<Function> {
    let mut b = Builder::new(Type::I64);
    b.start("test", symbol, signature);
    body(&mut b);
    let results: Vec<_> = signature.results.iter().map(|&ty| b.constant(ty, 0)).collect();
    b.ret(&results);
    jit.define(&mut Context::new(&checked(OptLevel::O0)), b.finish()?)
}
