//! Compiling: from a module's bytes to code that any number of instances can load.

use std::path::Path;
use std::sync::Arc;

use tiedown::{Batch, CompiledModule, Context, Jit, Pipeline, cache};
use wasmparser::{FuncType, TypeRef, WasmFeatures};

use crate::builtins::Builtin;
use crate::parse::{Code, Info, parse};
use crate::{Result, translate};

/// A way to compile, and the JIT that instances are loaded into. Threads may share it.
pub struct Engine {
    pub(crate) jit: Jit,
    pipeline: Pipeline,
    features: WasmFeatures,
    cache: Option<cache::Directory>,
}

/// A compiled module. Cloning it is cheap.
#[derive(Clone)]
pub struct Module {
    pub(crate) info: Arc<Info>,
    pub(crate) code: Arc<CompiledModule>,
    is_from_cache: bool,
}

impl Engine {
    /// The proposals that are implemented.
    pub const FEATURES: WasmFeatures = WasmFeatures::WASM2
        .union(WasmFeatures::TAIL_CALL)
        .union(WasmFeatures::RELAXED_SIMD)
        .union(WasmFeatures::MULTI_MEMORY);

    /// An engine that compiles with `pipeline`.
    pub fn new(pipeline: Pipeline) -> Result<Engine> {
        let jit = Jit::new()?;
        for builtin in Builtin::ALL {
            let (name, address) = builtin.symbol();
            jit.declare_host(name, address)?;
        }
        Ok(Engine { jit, pipeline, features: Engine::FEATURES, cache: None })
    }

    /// Refuses the modules that use any of these proposals.
    pub fn without(self, features: WasmFeatures) -> Engine {
        Engine { features: self.features - features, ..self }
    }

    /// Keeps compiled code in a folder, between runs. What is damaged or does not suit is compiled again.
    ///
    /// # Safety
    /// Whoever can write there is trusted, since the files are run as machine code.
    pub unsafe fn with_cache(self, folder: &Path) -> Engine {
        Engine { cache: Some(cache::Directory::new(folder)), ..self }
    }

    /// The bytes of code that are loaded.
    pub fn code_bytes(&self) -> usize {
        self.jit.code_bytes()
    }

    /// Validates and compiles a module in the binary format, unless the cache has its code.
    pub fn compile(&self, bytes: &[u8]) -> Result<Module> {
        let (info, code) = parse(bytes, self.features)?;
        let cache = self.cache.as_ref().map(|folder| (folder, self.cache_key(bytes)));
        let cached = cache.as_ref().and_then(|(folder, key)| {
            // SAFETY: as `with_cache` was promised.
            unsafe { cache::restore_module(&folder.read(key)?, key, self.pipeline.target()) }.ok()
        });
        let is_from_cache = cached.is_some();
        let code = cached.map_or_else(|| self.generate(&info, &code), Ok)?;
        if let Some((folder, key)) = cache.filter(|_| !is_from_cache) {
            // A cache that cannot be written only costs time.
            _ = folder.write(&key, &cache::save_module(&code, &key)?);
        }
        Ok(Module { info: Arc::new(info), code: Arc::new(code), is_from_cache })
    }

    fn generate(&self, info: &Info, code: &Code<'_>) -> Result<CompiledModule> {
        let (pipeline, mut functions) = (&self.pipeline, Vec::new());
        if pipeline.inlines() {
            let mut bodies = Vec::new();
            let mut module = translate::module(info, code, &**pipeline.target(), |f| {
                bodies.push(f.clone());
                Ok(())
            })?;
            module.functions = bodies;
            return Ok(CompiledModule::new(&module, pipeline.compile_module(&module, Batch::default())?)?);
        }
        // With no inlining, each function is compiled while it is still in the builder, and no IR is kept.
        let mut cx = Context::new(pipeline);
        let module = translate::module(info, code, &**pipeline.target(), |f| {
            functions.push(cx.compile(f)?.clone());
            Ok(())
        })?;
        Ok(CompiledModule::new(&module, functions)?)
    }

    /// What the code depends on, besides this program and the processor, which the cache checks itself.
    fn cache_key(&self, bytes: &[u8]) -> Vec<u8> {
        let passes: Vec<_> = self.pipeline.passes().collect();
        let settings = (self.pipeline.options(), self.pipeline.inlines(), passes, self.features.bits());
        [&cache::digest(bytes), format!("{settings:?}").as_bytes()].concat()
    }
}

impl Module {
    /// Whether its code was found in the cache.
    pub fn is_from_cache(&self) -> bool {
        self.is_from_cache
    }

    /// The module name, name and type of each function that it imports.
    pub fn imported_functions(&self) -> impl Iterator<Item = (&str, &str, &FuncType)> {
        self.info.imports.iter().filter_map(|import| match import.ty {
            TypeRef::Func(ty) => Some((&*import.module, &*import.name, &self.info.types[ty as usize])),
            _ => None,
        })
    }
}
