//! Pebble: a small dynamically typed language with integers, strings, arrays and closures.
//!
//! It has an interpreter, a JIT with two tiers, and a moving collector. Compiled code speculates on types, callees and
//! globals, goes back to the interpreter when it is wrong, and is then replaced.
//! `docs/tutorial.md` walks through it.
//!
//! ```
//! let source = "fn twice(f) { return fn(x) { return f(f(x)); }; }
//!               print(twice(fn(s) { return s + \"!\"; })(\"hi\"));";
//! let mut output = Vec::new();
//! pebble::run(source, pebble::Settings::default(), &mut output)?;
//! assert_eq!(output, b"hi!!\n");
//! # Ok::<(), pebble::Error>(())
//! ```

mod bytecode;
mod deopt;
mod heap;
mod inline;
mod interpreter;
mod lexer;
mod parser;
mod profile;
mod runtime;
mod tiers;
mod translate;

use std::fmt;
use std::io::Write;

use tiedown::OptLevel;

/// The manual's examples run as this crate's tests.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../../README.md")]
    struct Readme;
    #[doc = include_str!("../../docs/first-function.md")]
    struct FirstFunction;
    #[doc = include_str!("../../docs/gc.md")]
    struct Gc;
    #[doc = include_str!("../../docs/speculation.md")]
    struct Speculation;
    #[doc = include_str!("../../docs/vectors.md")]
    struct Vectors;
    #[doc = include_str!("../../docs/shipping.md")]
    struct Shipping;
    #[doc = include_str!("../../docs/embedding.md")]
    struct Embedding;
    #[doc = include_str!("../../docs/passes.md")]
    struct Passes;
}

/// When to compile, and how hard to stress the runtime.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// A function is compiled at `-O0` once it has been called this often.
    pub baseline_after: Option<u64>,
    /// A function is optimised once it has been called this often.
    pub optimise_after: Option<u64>,
    /// A running function moves to optimised code once its loops have gone round this often.
    pub replace_after: Option<u64>,
    /// The tier that optimises. Only `-O3` inlines.
    pub optimiser: OptLevel,
    /// Moves every object at every allocation.
    pub collect_always: bool,
    /// Makes every n-th guard fail, whatever it checks.
    pub fail_every: Option<u64>,
}

impl Settings {
    /// No JIT.
    pub const INTERPRETER: Settings = Settings {
        baseline_after: None,
        optimise_after: None,
        replace_after: None,
        optimiser: OptLevel::O3,
        collect_always: false,
        fail_every: None,
    };
    /// Only `-O0`, from the first call.
    pub const BASELINE: Settings = Settings { baseline_after: Some(0), ..Settings::INTERPRETER };
    /// Only optimised code, from the first call or iteration.
    pub const OPTIMISED: Settings =
        Settings { optimise_after: Some(0), replace_after: Some(0), ..Settings::INTERPRETER };
}

impl Default for Settings {
    fn default() -> Self {
        Settings {
            baseline_after: Some(2),
            optimise_after: Some(20),
            replace_after: Some(200),
            ..Settings::INTERPRETER
        }
    }
}

/// What happened during a run.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    /// Compilations at `-O0`.
    pub baseline: u64,
    /// Compilations in the optimising tier.
    pub optimised: u64,
    /// Calls that were inlined.
    pub inlined: u64,
    /// Times that a running function moved to optimised code.
    pub replacements: u64,
    /// Guards that failed.
    pub deopts: u64,
    /// Inlined functions that the interpreter had to finish.
    pub inlined_deopts: u64,
    /// Functions whose code was thrown away, because it assumed something false.
    pub invalidations: u64,
    /// Frames that went to the interpreter because their code was thrown away.
    pub abandoned: u64,
    /// Collections.
    pub collections: u64,
    /// The code memory in use at the end.
    pub code_bytes: usize,
}

/// A mistake in a program, found when reading or running it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    /// The line, from one.
    pub line: u32,
    /// The cause.
    pub message: String,
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "line {}: {}", self.line, self.message)
    }
}

impl std::error::Error for Error {}

/// Runs a program, which prints to `output`.
pub fn run(source: &str, settings: Settings, output: &mut (dyn Write + Send)) -> Result<Counts, Error> {
    let program = parser::parse(source)?;
    // Calls use the native stack, so the program gets a thread with a stack of known size.
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(runtime::NATIVE_STACK_BYTES);
        let thread = thread.spawn_scoped(scope, || runtime::Vm::new(&program, settings, output).run());
        thread.expect("a thread can be started").join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
