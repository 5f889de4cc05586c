//! Cranelift as a backend for generic MIR.
//!
//! Its code goes into objects through Tiedown's writer, beside Tiedown's code for the functions that it cannot express.

mod control;
mod operations;
mod stack_maps;
mod translate;

use std::any::Any;
use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, anyhow, bail};
use cranelift_codegen::binemit::Reloc as Kind;
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::ir::{ExternalName, LibCall};
use cranelift_codegen::isa::{self, OwnedTargetIsa};
use cranelift_codegen::settings::{self, Configurable};
use cranelift_codegen::{Context, FinalizedMachReloc, FinalizedRelocTarget, timing};
use cranelift_frontend::FunctionBuilderContext;
use object::elf;
use tiedown::mir::analysis::Analyses;
use tiedown::mir::code::{Reloc, Via};
use tiedown::mir::{Code, Libcall, MachineFunction, Module, Reach, Symbol};
use tiedown::{Compiled, Image, Pipeline};

use crate::Cpu;
use crate::backend::Backend;

thread_local! {
    static IN_REGALLOC: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

/// Replaces Cranelift's own profiler, which reads the clock in every pass, with one that times only regalloc2.
struct RegallocProfiler;

struct RegallocTimer(Instant);

impl timing::Profiler for RegallocProfiler {
    fn start_pass(&self, pass: timing::Pass) -> Box<dyn Any> {
        if pass == timing::Pass::regalloc { Box::new(RegallocTimer(Instant::now())) } else { Box::new(()) }
    }
}

impl Drop for RegallocTimer {
    fn drop(&mut self) {
        IN_REGALLOC.set(IN_REGALLOC.get() + self.0.elapsed());
    }
}

/// One setting of Cranelift, with a context that is reused.
pub struct Cranelift {
    isa: OwnedTargetIsa,
    context: Context,
    builder: FunctionBuilderContext,
    analyses: Analyses,
}

impl Cranelift {
    pub fn new(backend: Backend, cpu: Cpu) -> Result<Cranelift> {
        timing::set_thread_profiler(Box::new(RegallocProfiler));
        let mut flags = settings::builder();
        flags.set("opt_level", if backend == Backend::Speed { "speed" } else { "none" })?;
        let single_pass = backend == Backend::NoneSinglePass;
        flags.set("regalloc_algorithm", if single_pass { "single_pass" } else { "backtracking" })?;
        flags.set("enable_verifier", "false")?;
        flags.enable("is_pic")?;
        // Reading the frame address needs this, and it keeps a frame pointer on x86-64 either way.
        flags.enable("preserve_frame_pointers")?;
        flags.enable("enable_llvm_abi_extensions")?;
        let mut isa = isa::lookup_by_name("x86_64-unknown-linux-gnu")?;
        for &name in cpu.extensions() {
            isa.enable(&format!("has_{}", if name == "bmi" { "bmi1" } else { name }).replace('.', ""))?;
        }
        let isa = isa.finish(settings::Flags::new(flags))?;
        Ok(Cranelift { isa, context: Context::new(), builder: Default::default(), analyses: Analyses::default() })
    }

    /// Makes `f` the function to compile, or says why Cranelift cannot express it.
    pub fn translate(&mut self, f: &MachineFunction) -> Result<()> {
        self.context.clear();
        self.analyses.invalidate();
        let flow = self.analyses.frequencies(f);
        let translated = translate::function(f, flow, &mut self.context.func, &mut self.builder, &*self.isa);
        // A builder that stops halfway leaves its context unusable.
        translated.inspect_err(|_| self.builder = FunctionBuilderContext::new())
    }

    /// Compiles the function that was last translated.
    pub fn compile(&mut self) -> Result<()> {
        let compiled = self.context.compile(&*self.isa, &mut ControlPlane::default());
        compiled.map(drop).map_err(|error| anyhow!("Cranelift failed: {:?}", error.inner))
    }

    /// The wall time to compile those of `functions` that it can express, and the part of that inside regalloc2.
    pub fn profile<'a>(
        &mut self,
        functions: impl Iterator<Item = &'a MachineFunction>,
    ) -> Result<(Duration, Duration)> {
        let mut total = Duration::ZERO;
        IN_REGALLOC.take();
        for f in functions {
            if self.translate(f).is_ok() {
                let start = Instant::now();
                self.compile()?;
                total += start.elapsed();
            }
        }
        Ok((total, IN_REGALLOC.take()))
    }

    /// Compiles every function, with `fallback` where Cranelift cannot, and turns the addresses of Cranelift's labels
    /// in the module's data into the numbers that stand for them.
    pub fn compile_module(&mut self, module: &mut Module, fallback: &Pipeline) -> Result<Vec<Compiled>> {
        let (mut tiedown, mut functions) = (tiedown::Context::new(fallback), Vec::new());
        let mut translated = vec![false; module.symbols.iter().len()];
        for f in &module.functions {
            translated[f.symbol.index()] = self.translate(f).is_ok();
            if translated[f.symbol.index()] {
                self.context.verify(&*self.isa).map_err(|errors| anyhow!("translating {}: {errors}", f.name))?;
                self.compile().with_context(|| f.name.clone())?;
                let target = fallback.target().name();
                functions.push(Compiled::foreign(Image {
                    symbol: f.symbol,
                    target,
                    code: self.code()?,
                    ..Image::default()
                }));
            } else {
                functions.push(tiedown.compile(f)?.clone());
            }
        }
        for data in &mut module.data {
            data.relocs.retain(|reloc| {
                let Some(label) = reloc.label.filter(|_| translated[reloc.symbol.index()]) else { return true };
                let at = reloc.offset as usize;
                data.bytes.resize(data.bytes.len().max(at + 8), 0);
                data.bytes[at..at + 8].copy_from_slice(&(translate::label_number(label) + reloc.addend).to_le_bytes());
                false
            });
        }
        Ok(functions)
    }

    fn code(&self) -> Result<Code> {
        let buffer = &self.context.compiled_code().context("nothing was compiled")?.buffer;
        Ok(Code {
            bytes: buffer.data().to_vec(),
            text_len: buffer.total_size(),
            align: buffer.alignment.max(self.isa.function_alignment().preferred),
            relocs: buffer.relocs().iter().map(|reloc| self.reloc(reloc)).collect::<Result<_>>()?,
            ..Code::default()
        })
    }

    fn reloc(&self, reloc: &FinalizedMachReloc) -> Result<Reloc> {
        let symbol = match &reloc.target {
            FinalizedRelocTarget::ExternalName(ExternalName::User(name)) => {
                let name = &self.context.func.params.user_named_funcs()[*name];
                Symbol::new(name.index as usize, Reach::ALL[name.namespace as usize])
            }
            FinalizedRelocTarget::ExternalName(ExternalName::LibCall(call)) => libcall(*call)?.symbol(),
            other => bail!("Cranelift refers to {other:?}"),
        };
        let (kind, via) = match reloc.kind {
            Kind::X86PCRel4 => (elf::R_X86_64_PC32, Via::Direct),
            Kind::X86CallPCRel4 | Kind::X86CallPLTRel4 => (elf::R_X86_64_PLT32, Via::Call),
            Kind::X86GOTPCRel4 => (elf::R_X86_64_GOTPCREL, Via::Table),
            other => bail!("Cranelift made a relocation of kind {other}"),
        };
        Ok(Reloc { offset: reloc.offset, kind: kind.0, via, symbol, addend: reloc.addend })
    }
}

fn libcall(call: LibCall) -> Result<Libcall> {
    Ok(match call {
        LibCall::CeilF32 => Libcall::Ceilf,
        LibCall::CeilF64 => Libcall::Ceil,
        LibCall::FloorF32 => Libcall::Floorf,
        LibCall::FloorF64 => Libcall::Floor,
        LibCall::TruncF32 => Libcall::Truncf,
        LibCall::TruncF64 => Libcall::Trunc,
        LibCall::NearestF32 => Libcall::Nearbyintf,
        LibCall::NearestF64 => Libcall::Nearbyint,
        LibCall::FmaF32 => Libcall::Fmaf,
        LibCall::FmaF64 => Libcall::Fma,
        LibCall::Memcpy => Libcall::Memcpy,
        LibCall::Memmove => Libcall::Memmove,
        LibCall::Memset => Libcall::Memset,
        other => bail!("Cranelift calls {other}"),
    })
}
