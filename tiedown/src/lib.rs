//! A compiler backend for JITs, with precise moving GC and deoptimisation.
//!
//! ```
//! use tiedown::mir::{IntCond, Signature, Type, builder::Builder};
//! use tiedown::{Context, Jit, OptLevel, Pipeline};
//!
//! fn main() -> tiedown::Result<()> {
//!     let jit = Jit::new()?;
//!     let symbol = jit.declare_function("distance")?;
//!
//!     let mut b = Builder::new(Type::I64);
//!     b.start("distance", symbol, &Signature::new(&[Type::I64, Type::I64], &[Type::I64]));
//!     let (x, y) = (b.param(0), b.param(1));
//!     let (less, up, down) = (b.icmp(IntCond::Slt, x, y), b.sub(y, x), b.sub(x, y));
//!     let distance = b.select(less, up, down);
//!     b.ret(&[distance]);
//!     jit.define(&mut Context::new(&Pipeline::host(OptLevel::O2)), b.finish()?)?;
//!
//!     let scope = jit.enter();
//!     let distance = unsafe { scope.get::<extern "C" fn(i64, i64) -> i64>(symbol) }?;
//!     assert_eq!(distance(3, 45), 42);
//!     Ok(())
//! }
//! ```
//!
//! | To | See |
//! |---|---|
//! | Build a function | [`mir::builder`] |
//! | Choose a target, a tier and passes | [`Pipeline`] |
//! | Compile, with one for each thread | [`Context`] |
//! | Run, replace, patch and free code | `Jit`, with the default feature `jit` |
//! | Find roots and deopt values on the stack | `gc`, with the same |
//! | Catch a trap or a stack overflow | `traps`, with the same |
//! | Write a pass or a target | [`mir::Pass`], [`mir::Target`] and [`codegen`] |
//! | Tell errors apart | [`ErrorKind`] |
//! | Keep compiled code between runs | `cache`, with the feature of that name |
//! | Write an object file | `elf`, with the feature `object` |
//! | Parse or interpret MIR | `mir::text` and `mir::interpret`, with the feature `tools` |
//! | Read LLVM IR | `llvm`, with the feature `llvm` |
//!
//! The other features are the targets `x86`, `aarch64` and `hexagon`, `asm` for listings, `parallel` for [`Batch`], `gdb`, and
//! `full` for all of them.
#![forbid(unsafe_code)]

mod batch;
mod context;
#[cfg(feature = "object")]
pub mod elf;
mod inline;
mod pipeline;
mod stats;

use std::sync::Arc;

pub use batch::Batch;
pub use context::{Context, Observer};
pub use pipeline::Pipeline;
pub use stats::Stats;
pub use tiedown_codegen::{Compiled, CompiledModule, Compiler, Image};
#[cfg(feature = "llvm")]
pub use tiedown_llvm as llvm;
pub use tiedown_mir as mir;
pub use tiedown_mir::{Error, ErrorKind, OptLevel, Options, Result};
pub use tiedown_opt::{Callees, Candidate, empty_unused_functions};
#[cfg(feature = "cache")]
pub use tiedown_runtime::cache;
#[cfg(feature = "jit")]
pub use tiedown_runtime::{
    Entry, Function, Jit, JitOptions, Loaded, Scope, Storage, gc, load_library, runtime_function, traps,
};

/// Polls, and the stack maps that say where references are. A front end gives values the type `ref` and writes ordinary
/// calls; a runtime reads the compact [`StackMaps`](statepoint::StackMaps), or the section that LLVM would write.
pub mod statepoint {
    pub use tiedown_codegen::maps;
    pub use tiedown_codegen::maps::{LlvmSection, MapBuilder, SectionBytes, SectionReloc, StackMaps, UNDEFINED};
    pub use tiedown_statepoint::{MAX_ROOTS, PollFlag, Polls, thunk};
}

/// What every target shares: the selection driver, the places of arguments, frames and the assembler.
pub mod codegen {
    pub use tiedown_codegen::{
        Assembler, Assigner, Encoding, Fixup, FrameStyle, Mark, Place, Relaxable, Rules, Select, Selector, Unnamed,
        clobbers, emitter_makes_epilogue, incoming_bytes, lay_out_frame, pinned_to_save, reserved, to_preserve,
    };
}

/// The passes that tidy generic MIR, to [insert](Pipeline::insert_after) again after a pass of your own. The pipeline
/// knows the others by name.
pub mod opt {
    pub use tiedown_opt::{DeadCode, FoldBranches, Simplify};
}

/// Measures of register pressure, and of what allocation made of it.
pub mod regalloc {
    pub use tiedown_regalloc::{SpillCounts, count_spills, peak_pressure};
}

/// The x86-64 target.
#[cfg(feature = "x86")]
pub mod x86 {
    pub use tiedown_x86::{Features, X86, registers, reloc};
}

/// The AArch64 target.
#[cfg(any(feature = "aarch64", target_arch = "aarch64"))]
pub mod aarch64 {
    pub use tiedown_aarch64::{AArch64, Features, registers, reloc};
}

/// The Hexagon target.
#[cfg(feature = "hexagon")]
pub mod hexagon {
    pub use tiedown_hexagon::{Hexagon, registers, validate_packets};
}

/// The target whose code a JIT in this process runs.
#[cfg(all(feature = "x86", not(target_arch = "aarch64")))]
pub type Host = x86::X86;
/// The target whose code a JIT in this process runs.
#[cfg(target_arch = "aarch64")]
pub type Host = aarch64::AArch64;

/// The names of the targets that this build has.
pub const TARGETS: &[&str] = &[
    #[cfg(feature = "x86")]
    "x86_64",
    #[cfg(feature = "hexagon")]
    "hexagon",
    #[cfg(any(feature = "aarch64", target_arch = "aarch64"))]
    "aarch64",
];

/// The target with this name, using no optional instruction set.
pub fn target(name: &str) -> Result<Arc<dyn mir::Target>> {
    match name {
        #[cfg(feature = "x86")]
        "x86_64" => Ok(Arc::new(x86::X86::baseline())),
        #[cfg(feature = "hexagon")]
        "hexagon" => Ok(Arc::new(hexagon::Hexagon)),
        #[cfg(any(feature = "aarch64", target_arch = "aarch64"))]
        "aarch64" => Ok(Arc::new(aarch64::AArch64::baseline())),
        _ => {
            Err(Error::unsupported(format!("there is no target named {name:?}; this build has {}", TARGETS.join(", "))))
        }
    }
}
