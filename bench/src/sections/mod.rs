//! The parts of the report.

mod breadth;
mod checks;
mod code;
mod compile;
mod emulated;
mod features;
mod gc;
mod heap;
mod jit;
mod pressure;
mod runtime;
mod scaling;
mod shapes;
mod top_tier;
mod vectors;
mod wasm;

use anyhow::Result;

use crate::harness::Bench;

pub struct Section {
    /// The name on the command line.
    pub name: &'static str,
    pub title: &'static str,
    /// Prints the section's tables.
    pub run: fn(&Bench) -> Result<()>,
}

#[rustfmt::skip]
pub const ALL: &[Section] = &[
    Section { name: "compile", title: "Compile time", run: compile::times },
    Section { name: "passes", title: "Where compile time goes", run: compile::passes },
    Section { name: "run", title: "Run time", run: code::run_times },
    Section { name: "unoptimised", title: "Run time on unoptimised input", run: code::unoptimised },
    Section { name: "O3", title: "The top tier, on raw input", run: top_tier::run },
    Section { name: "checks", title: "The top tier, on checked loops", run: checks::run },
    Section { name: "loops", title: "Vectorised loops", run: vectors::loops },
    Section { name: "vectorised", title: "Run time on input from `clang -O3`", run: vectors::corpus },
    Section { name: "size", title: "Code size", run: code::sizes },
    Section { name: "accesses", title: "Executed instructions, loads and stores", run: code::accesses },
    Section { name: "duplication", title: "Tail duplication on and off", run: code::duplication },
    Section { name: "resources", title: "Reading, threads and memory", run: scaling::resources },
    Section { name: "heap", title: "Requests to the heap", run: heap::run },
    Section { name: "scaling", title: "Ten times the size", run: scaling::size },
    Section { name: "breadth", title: "Each step, on tiny and huge inputs", run: breadth::run },
    Section { name: "features", title: "Each feature, in a small function and a large one", run: features::run },
    Section { name: "pressure", title: "Register pressure", run: pressure::run },
    Section { name: "hexagon", title: "Hexagon", run: emulated::hexagon },
    Section { name: "aarch64", title: "AArch64", run: emulated::aarch64 },
    Section { name: "jit", title: "The JIT", run: jit::latency },
    Section { name: "runtime", title: "Speculation, other stacks and the code cache", run: runtime::run },
    Section { name: "wasm", title: "WebAssembly, beside Wasmtime", run: wasm::run },
    Section { name: "pebble", title: "The example language", run: jit::pebble },
    Section { name: "build", title: "Building the library", run: jit::build_times },
    Section { name: "gc", title: "Moving collection", run: gc::run },
];
