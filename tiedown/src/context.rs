//! Running the pipeline over one function at a time.

use std::sync::Arc;
use std::time::Instant;

use tiedown_codegen::{Compiler, Finisher};
use tiedown_mir::analysis::Analyses;
use tiedown_mir::verify::Verifier;
use tiedown_mir::{
    Changed, Error, ErrorKind, Libcall, MachineFunction, Pass, PassContext, Result, Signature, Symbols, Target,
};

use crate::pipeline::Instance;
use crate::{Compiled, Pipeline, Stats};

/// Is shown the function after each pass, with the pass's name.
pub type Observer<'a> = &'a mut dyn FnMut(&'static str, &MachineFunction);

/// One thread's compiler. It keeps every buffer between functions, shares nothing with other contexts, and is as good
/// as new after an error.
pub struct Context {
    pipeline: Pipeline,
    passes: Vec<Box<dyn Pass>>,
    steps: Vec<Instance>,
    analyses: Analyses,
    function: MachineFunction,
    verifier: Verifier,
    finisher: Finisher,
    stats: Option<Stats>,
    /// Set while a function is under way. A pass that fails or panics may leave its buffers in any state.
    dirty: bool,
}

impl Context {
    /// A context that runs `pipeline` as it is now.
    pub fn new(pipeline: &Pipeline) -> Context {
        let word = pipeline.target().abi().word;
        let (passes, steps) = pipeline.instantiate();
        Context {
            pipeline: pipeline.clone(),
            passes,
            steps,
            analyses: Analyses::default(),
            function: MachineFunction::new("", Libcall::Memcpy.symbol(), Signature::default(), word),
            verifier: Verifier::default(),
            finisher: Finisher::new(pipeline.target().clone()),
            stats: None,
            dirty: false,
        }
    }

    /// The target.
    pub fn target(&self) -> &Arc<dyn Target> {
        self.pipeline.target()
    }

    pub(crate) fn pipeline(&self) -> &Pipeline {
        &self.pipeline
    }

    /// Compiles a copy of `f`, which may be at any stage: passes for earlier stages are skipped.
    pub fn compile(&mut self, f: &MachineFunction) -> Result<&Compiled> {
        self.compile_observed(f, &mut |_, _| {})
    }

    /// The same as [`compile`](Self::compile), showing the function to `observer` after each pass.
    pub fn compile_observed(&mut self, f: &MachineFunction, observer: Observer<'_>) -> Result<&Compiled> {
        if !self.pipeline.is_complete() {
            return Err(Error::pipeline("this pipeline stops short of machine code"));
        }
        self.run_passes(f, observer)?;
        self.emit().map_err(|error| error.in_function(f))?;
        self.dirty = false;
        Ok(self.finisher.compiled())
    }

    /// Runs the passes over a copy of `f` and gives the result, with no machine code.
    pub fn transform(&mut self, f: &MachineFunction, observer: Observer<'_>) -> Result<&MachineFunction> {
        self.run_passes(f, observer)?;
        self.dirty = false;
        Ok(&self.function)
    }

    /// The function that was last compiled or transformed, as the passes left it.
    pub fn function(&self) -> &MachineFunction {
        &self.function
    }

    /// Assembly text for the function that was last compiled, if that succeeded.
    pub fn assembly(&self, symbols: &Symbols) -> Option<String> {
        self.finisher.assembly(&self.function, symbols)
    }

    /// Starts timing the passes and counting what they make, from zero.
    pub fn record_stats(&mut self) {
        self.stats = Some(Stats::default());
    }

    /// The totals since [`record_stats`](Self::record_stats).
    pub fn stats(&self) -> Option<&Stats> {
        self.stats.as_ref()
    }

    fn run_passes(&mut self, input: &MachineFunction, observer: Observer<'_>) -> Result<()> {
        if std::mem::replace(&mut self.dirty, true) {
            (self.passes, self.steps) = self.pipeline.instantiate();
            self.finisher = Finisher::new(self.target().clone());
            (self.analyses, self.verifier) = Default::default();
        }
        self.finisher.clear();
        let (target, options) = (&**self.pipeline.target(), self.pipeline.options());
        let (f, mut clock) = (&mut self.function, Clock::start(&mut self.stats));
        if input.word != target.abi().word {
            let message = format!("its pointers are {}, which does not suit {}", input.word, target.name());
            return Err(Error::invalid_ir(message).in_function(input));
        }
        self.analyses.invalidate();
        f.copy_from(input);
        clock.lap("copy");
        if options.verify || options.check {
            f.summarise();
            self.verifier.function_sharing(f, Some(target), &mut self.analyses)?;
            clock.lap("verify");
        }
        self.finisher.begin(f);
        clock.lap("copy");
        for index in 0..self.steps.len() {
            let is_due =
                self.steps[index].after.as_ref().is_none_or(|after| after.iter().any(|&it| self.steps[it].changed));
            let Instance { pass, is_standard, changed, .. } = &mut self.steps[index];
            let pass = &mut self.passes[*pass];
            *changed = false;
            let (name, stages) = (pass.name(), pass.stages());
            if !stages.contains(&f.stage) {
                if self.pipeline.is_complete() || stages.iter().all(|&stage| stage < input.stage) {
                    continue;
                }
                return Err(Error::pipeline(format!("pass {name} does not take {} functions", f.stage)).in_function(f));
            }
            if !is_due {
                observer(name, f);
                continue;
            }
            let outcome = pass.run(f, &mut PassContext { target, options, analyses: &mut self.analyses });
            let outcome = outcome.map_err(|error| error.in_function(f))?;
            *changed = outcome != Changed::Nothing;
            self.analyses.changed(outcome);
            if !*is_standard {
                f.summarise();
            }
            clock.lap(name);
            observer(name, f);
            if options.check {
                let blame = |error: Error| error.with_kind(ErrorKind::Internal).context(format!("after pass {name}"));
                self.verifier.function(f, Some(target)).map_err(blame)?;
                if !self.analyses.is_current(f) {
                    return Err(Error::internal(format!("pass {name} changed edges and did not say so")).in_function(f));
                }
                if !f.is_summarised() {
                    return Err(Error::internal(format!("pass {name} wrote an opcode or a type unseen")).in_function(f));
                }
                clock.lap("verify");
            }
        }
        Ok(())
    }

    fn emit(&mut self) -> Result<()> {
        let (f, mut clock) = (&mut self.function, Clock::start(&mut self.stats));
        let emitted = self.finisher.emit(f, self.pipeline.options(), &mut self.analyses)?;
        clock.lap("emit");
        let compiled = emitted.finish()?;
        clock.lap("stack-maps");
        if let Some(stats) = &mut self.stats {
            stats.count(f, compiled);
        }
        Ok(())
    }
}

impl Compiler for Context {
    fn compile_function(&mut self, f: &MachineFunction) -> Result<&Compiled> {
        self.compile(f)
    }
}

/// Charges the time between laps to named passes. Without statistics it never reads the time.
struct Clock<'a>(Option<(&'a mut Stats, Instant)>);

impl<'a> Clock<'a> {
    fn start(stats: &'a mut Option<Stats>) -> Self {
        Clock(stats.as_mut().map(|stats| (stats, Instant::now())))
    }

    fn lap(&mut self, name: &'static str) {
        if let Some((stats, last)) = &mut self.0 {
            let now = Instant::now();
            stats.charge(name, now - std::mem::replace(last, now));
        }
    }
}
