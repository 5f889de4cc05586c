//! Inlining, which needs more than one function and so comes before the pipeline's passes.

use tiedown_mir::verify::Verifier;
use tiedown_mir::{MachineFunction, Module, Result};
use tiedown_opt::{Callees, Inliner};

use crate::{Context, Pipeline};

impl Context {
    /// A copy of `f` in which direct calls of `callees` are inlined, for [`compile`](Self::compile) or a JIT to take. It
    /// serves in any tier. [`Inlining::callees`](tiedown_mir::inlining::Inlining::callees) tells what went into it.
    pub fn inline(&mut self, f: &MachineFunction, callees: &dyn Callees) -> Result<MachineFunction> {
        let (pipeline, mut verifier, mut f) = (self.pipeline(), Verifier::default(), f.clone());
        f.summarise();
        pipeline.verify(&mut verifier, &f)?;
        Inliner::default().run(&mut f, callees, &mut |body| pipeline.verify(&mut verifier, body))?;
        Ok(f)
    }
}

impl Pipeline {
    /// Replaces the functions of `module` with what inlining makes of them, if this pipeline [inlines](Self::inlines).
    /// [`compile_module`](Self::compile_module) does that by itself, unless `inline` is [disabled](Self::disable).
    pub fn inline_module(&self, module: &mut Module) -> Result<()> {
        let mut functions = std::mem::take(&mut module.functions);
        let outcome = if self.inlines() { self.inline_among(module, &mut functions) } else { Ok(()) };
        module.functions = functions;
        outcome
    }

    pub(crate) fn inlined_functions(&self, module: &Module) -> Result<Option<Vec<MachineFunction>>> {
        let mut functions = self.inlines().then(|| module.functions.clone());
        functions.iter_mut().try_for_each(|functions| self.inline_among(module, functions))?;
        Ok(functions)
    }

    fn inline_among(&self, module: &Module, functions: &mut [MachineFunction]) -> Result<()> {
        let mut verifier = Verifier::default();
        functions.iter().try_for_each(|f| self.verify(&mut verifier, f))?;
        let mut contexts = [false, true].map(|vectors| Context::new(&self.tidying(vectors)));
        tiedown_opt::inline_module(module, functions, &mut |f| {
            let tidy = contexts[usize::from(f.contains_vectors())].transform(f, &mut |_, _| {})?;
            f.copy_from(tidy);
            Ok(())
        })
    }

    fn verify(&self, verifier: &mut Verifier, f: &MachineFunction) -> Result<()> {
        let options = self.options();
        if options.verify || options.check { verifier.function(f, Some(&**self.target())) } else { Ok(()) }
    }
}
