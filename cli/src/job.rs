//! What the commands share: making the pipeline, and working through a module with progress and statistics.

use std::sync::Arc;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use serde_json::json;
use tiedown::aarch64;
use tiedown::mir::{Linkage, MachineFunction, SymbolData, SymbolKind, Target};
use tiedown::statepoint::Polls;
use tiedown::x86::{Features, X86};
use tiedown::{Batch, Context, OptLevel, Options, Pipeline, Stats};

use crate::args::{Build, Cpu, Level, Source};
use crate::input::Input;
use crate::{Failure, usage};

/// A job shorter than this shows no progress bar.
const PATIENCE: Duration = Duration::from_millis(300);

pub fn target(name: &str, cpu: Cpu) -> Result<Arc<dyn Target>, Failure> {
    match (cpu, name) {
        (Cpu::Baseline, _) => Ok(tiedown::target(name)?),
        (Cpu::V2, "x86_64") => Ok(Arc::new(X86::with_features(Features::V2))),
        (Cpu::V3, "x86_64") => Ok(Arc::new(X86::with_features(Features::V3))),
        (Cpu::Host, std::env::consts::ARCH) => Ok(Arc::new(tiedown::Host::host())),
        (Cpu::Armv81, "aarch64") => Ok(Arc::new(aarch64::AArch64::with_features(aarch64::Features::V8_1))),
        _ => Err(Failure::Usage(format!("--cpu does not apply to {name}"))),
    }
}

impl From<Level> for OptLevel {
    fn from(level: Level) -> Self {
        match level {
            Level::O0 => OptLevel::O0,
            Level::O2 => OptLevel::O2,
            Level::O3 => OptLevel::O3,
        }
    }
}

pub fn options(source: &Source, level: Level) -> Options {
    let &Source { no_verify, check, few_registers, duplicate_every_tail, .. } = source;
    Options { level: level.into(), verify: !no_verify, check, few_registers, duplicate_every_tail }
}

/// A module on its way through a pipeline.
pub struct Job {
    pub input: Input,
    pub pipeline: Pipeline,
    jobs: usize,
    stats: Option<Stats>,
    start: Instant,
}

impl Job {
    /// A job for one thread, with no statistics.
    pub fn new(input: Input, pipeline: Pipeline) -> Job {
        Job { input, pipeline, jobs: 1, stats: None, start: Instant::now() }
    }

    /// A job for the standard pipeline, as the command line changes it.
    pub fn standard(mut input: Input, source: &Source, build: &Build, cpu: Cpu) -> Result<Job, Failure> {
        let mut pipeline = Pipeline::new(target(&input.module.target, cpu)?, options(source, build.level));
        if build.place_polls {
            let mut import = |name, kind| input.module.symbols.declare(SymbolData::new(name, kind, Linkage::Import));
            let flag = import("gc_poll_requested", SymbolKind::Data)?;
            pipeline.place_polls(Polls::new(flag, import("gc_poll", SymbolKind::Function)?))?;
        }
        build.disable.iter().try_for_each(|name| pipeline.disable(name)).map_err(usage)?;
        let stats = build.stats.as_ref().map(|_| Stats::default());
        Ok(Job { jobs: build.jobs.into(), stats, ..Job::new(input, pipeline) })
    }

    /// Inlines now, if the pipeline does, so that the module has what is compiled. If it is a `whole`, its local
    /// functions that are no longer needed are emptied.
    pub fn inline(&mut self, is_whole: bool) -> Result<(), Failure> {
        if !self.pipeline.inlines() {
            return Ok(());
        }
        let start = Instant::now();
        self.pipeline.inline_module(&mut self.input.module).map_err(|error| self.input.report(error))?;
        if is_whole {
            tiedown::empty_unused_functions(&mut self.input.module);
        }
        self.stats.iter_mut().for_each(|stats| stats.passes.push(("inline", start.elapsed())));
        self.pipeline.disable("inline").map_err(usage)
    }

    /// The result of `work` for each function, in order. It is also given the module's symbols.
    pub fn each<T: Send>(
        &mut self,
        work: impl Fn(&mut Context, &MachineFunction, &tiedown::mir::Symbols) -> tiedown::Result<T> + Sync,
    ) -> Result<Vec<T>, Failure> {
        let (module, start) = (&self.input.module, self.start);
        let total = module.functions.iter().map(|f| f.num_insts() as u64).sum();
        let style = ProgressStyle::with_template("Compiling [{bar:40}] {percent}%").expect("the template is valid");
        let bar = ProgressBar::with_draw_target(Some(total), ProgressDrawTarget::hidden())
            .with_style(style.progress_chars("=> "));
        let shown = std::sync::Once::new();
        let progress = |f: &MachineFunction| {
            if start.elapsed() > PATIENCE {
                // It draws nothing unless this is a terminal.
                shown.call_once(|| bar.set_draw_target(ProgressDrawTarget::stderr()));
            }
            bar.inc(f.num_insts() as u64);
        };
        let batch = Batch { jobs: self.jobs, stats: self.stats.as_mut(), progress: Some(&progress) };
        let results = self.pipeline.map_functions(module, batch, |cx, f| work(cx, f, &module.symbols));
        bar.finish_and_clear();
        results.map_err(|error| self.input.report(error))
    }

    /// The statistics as JSON, if they were asked for. The compile time ends now.
    pub fn stats(&self) -> Option<String> {
        Some(stats_json(self.stats.as_ref()?, self.input.read_time, self.start.elapsed() + self.input.check_time))
    }
}

pub fn stats_json(stats: &Stats, read_time: Duration, compile_time: Duration) -> String {
    let ms = |time: Duration| time.as_micros() as f64 / 1e3;
    let passes: serde_json::Map<_, _> =
        stats.passes.iter().map(|&(name, time)| (name.into(), ms(time).into())).collect();
    let report = json!({
        "read_ms": ms(read_time),
        "compile_ms": ms(compile_time),
        "passes": passes,
        "functions": stats.functions,
        "code_bytes": stats.code_bytes,
        "stack_map_bytes": stats.stack_map_bytes,
        "spills": stats.spills,
        "reloads": stats.reloads,
        "moves": stats.moves,
    });
    format!("{report:#}\n")
}
