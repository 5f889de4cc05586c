//! What sections share: the settings, the programs, and their builds, each made once in a run.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use nix::unistd::{dup, dup2_stdout};
use tiedown::mir::{Module, Target};
use tiedown::{Batch, Compiled, OptLevel, Options, Pipeline};

use crate::backend::{self, Backend, Family};
use crate::corpus::{self, Input, Program};
use crate::cranelift::Cranelift;
use crate::report::{Axis, Comparison, Goal, Point, Results, Row};
use crate::sections::Section;
use crate::{Args, measure};

/// No program runs this long unless it was miscompiled.
const TIME_LIMIT: &str = "120";

/// The root of the checkout.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the crate is in a folder of the repository")
}

/// Whether `object` is missing, or older than `source`.
pub fn is_stale(object: &Path, source: &Path) -> bool {
    let modified = |path: &Path| path.metadata().and_then(|data| data.modified()).ok();
    modified(object) <= modified(source)
}

/// Compiles a whole program as the command does, with no code for the local functions that inlining makes needless.
pub fn compile_whole(mut pipeline: Pipeline, module: &mut Module) -> Result<Vec<Compiled>> {
    if pipeline.inlines() {
        pipeline.inline_module(module)?;
        tiedown::empty_unused_functions(module);
        pipeline.disable("inline")?;
    }
    Ok(pipeline.compile_module(module, Batch::default())?)
}

/// One backend's build of one program.
#[derive(Clone)]
pub struct Build {
    pub object: PathBuf,
    pub executable: PathBuf,
    /// Instructions, jump tables and, but for `llc`, constant pools.
    pub code_bytes: u64,
}

pub struct Bench {
    pub args: Args,
    modules: RefCell<HashMap<PathBuf, Rc<Module>>>,
    builds: RefCell<HashMap<(String, Input, Backend), Build>>,
    command_line: OnceCell<PathBuf>,
    /// Those of the section that is running.
    results: RefCell<Results>,
}

impl Bench {
    pub fn new(mut args: Args) -> Result<Bench> {
        std::fs::create_dir_all(&args.out).with_context(|| format!("cannot make {}", args.out.display()))?;
        args.out = args.out.canonicalize()?;
        Ok(Bench {
            args,
            command_line: OnceCell::new(),
            modules: RefCell::default(),
            builds: RefCell::default(),
            results: RefCell::default(),
        })
    }

    /// The hardware and the settings.
    fn method(&self) -> Result<String> {
        let info = std::fs::read_to_string("/proc/cpuinfo")?;
        let model = info.lines().find_map(|line| line.strip_prefix("model name")?.split(": ").nth(1));
        let Args { cpu, repeats, work, disable, programs, backends, .. } = &self.args;
        let mut method = format!(
            "{}, {} cores. Instructions: {cpu:?}. Processor time, the least of {repeats}; work {work}. CL is Cranelift {}.",
            model.unwrap_or("An unnamed processor"),
            std::thread::available_parallelism()?,
            cranelift_codegen::VERSION,
        );
        method.extend(disable.iter().map(|pass| format!(" The pass `{pass}` is off.")));
        method.extend((!programs.is_empty()).then(|| format!(" Only {}.", programs.join(", "))));
        method.extend((!backends.is_empty()).then_some(" Only some backends."));
        Ok(method)
    }

    /// Where each section leaves its results, its tables and its charts.
    pub fn results_folder(&self) -> Result<PathBuf> {
        self.folder("results")
    }

    /// The file with a section's full tables.
    pub fn tables_of(&self, section: &Section) -> Result<PathBuf> {
        Ok(self.results_folder()?.join(format!("{}.md", section.name)))
    }

    /// Runs a section, and saves what it finds. What it prints goes to [`tables_of`](Self::tables_of).
    pub fn run(&self, section: &Section) -> Result<()> {
        let commit = measure::output(Command::new("git").args(["describe", "--always"]).current_dir(repository()));
        let (method, commit) = (self.method()?, commit.unwrap_or_default().trim().to_owned());
        // If this process dies, an earlier run's figures must not pass for this one's.
        let failures = vec![format!("{}: it did not finish", section.name)];
        let unfinished = Results { section: section.name.into(), method, commit, failures, ..Results::default() };
        unfinished.save(&self.results_folder()?)?;
        self.results.replace(Results { failures: Vec::new(), ..unfinished });

        let terminal = dup(std::io::stdout())?;
        dup2_stdout(File::create(self.tables_of(section)?)?)?;
        println!("## {}\n", section.title);
        self.attempt(section.name, (section.run)(self));
        std::io::stdout().flush()?;
        dup2_stdout(terminal)?;
        self.results.take().save(&self.results_folder()?)
    }

    /// A folder of its own for a section's files.
    pub fn folder(&self, name: &str) -> Result<PathBuf> {
        let folder = self.args.out.join(name);
        std::fs::create_dir_all(&folder)?;
        Ok(folder)
    }

    /// The folder that the corpus is built in.
    pub fn corpus(&self) -> PathBuf {
        self.args.corpus.clone().unwrap_or_else(|| self.args.out.join("corpus"))
    }

    /// The `tiedown` command.
    pub fn command_line(&self) -> Result<PathBuf> {
        if let Some(path) = self.args.tiedown.as_ref().or(self.command_line.get()) {
            return Ok(path.clone());
        }
        eprintln!("building the command line");
        let build = ["build", "--release", "--package=tiedown-cli", "--target-dir=target"];
        measure::output(Command::new(env!("CARGO")).args(build).current_dir(repository()))?;
        Ok(self.command_line.get_or_init(|| repository().join("target/release/tiedown")).clone())
    }

    /// The programs that were asked for, held-out ones last.
    pub fn programs(&self) -> Result<Vec<Program>> {
        let (mut programs, wanted) = (corpus::manifest(&self.corpus())?, &self.args.programs);
        for name in wanted {
            ensure!(programs.iter().any(|program| program.name == *name), "the corpus has no program named {name}");
        }
        programs.retain(|it| {
            (wanted.is_empty() || wanted.contains(&it.name))
                && !(it.group == corpus::Group::HeldOut && self.args.no_held_out)
        });
        programs.sort_by_key(|program| program.group);
        Ok(programs)
    }

    /// Those of `backends` that were asked for.
    pub fn backends(&self, backends: &[Backend]) -> Vec<Backend> {
        backends.iter().copied().filter(|it| self.args.backends.is_empty() || self.args.backends.contains(it)).collect()
    }

    /// The LLVM IR of a program, in one of the variants of `testbed/corpus/build_ir.py`.
    pub fn source(&self, program: &Program, variant: &str) -> Result<PathBuf> {
        corpus::build(&self.corpus(), variant, &program.name)
    }

    /// The generic MIR of a file of LLVM IR.
    pub fn module(&self, source: &Path) -> Result<Rc<Module>> {
        if !self.modules.borrow().contains_key(source) {
            let module = tiedown::llvm::read(&std::fs::read_to_string(source)?)?;
            self.modules.borrow_mut().insert(source.into(), Rc::new(module));
        }
        Ok(self.modules.borrow()[source].clone())
    }

    /// Tiedown's pipeline for x86-64.
    pub fn pipeline(&self, level: OptLevel) -> Result<Pipeline> {
        self.pipeline_for(self.args.cpu.target(), level)
    }

    /// Tiedown's pipeline, without the verifier and the passes of `--disable`.
    pub fn pipeline_for(&self, target: Arc<dyn Target>, level: OptLevel) -> Result<Pipeline> {
        let mut pipeline = Pipeline::new(target, Options { level, verify: false, ..Options::default() });
        self.args.disable.iter().try_for_each(|pass| pipeline.disable(pass))?;
        Ok(pipeline)
    }

    /// Compiles a file of LLVM IR for x86-64, and gives the size of the code.
    pub fn compile(&self, source: &Path, backend: Backend, object: &Path) -> Result<u64> {
        match backend.family() {
            Family::Llvm(level) => {
                if is_stale(object, source) {
                    measure::output(&mut backend::llc(self.args.cpu, level, source, object))?;
                }
                backend::llc_code_bytes(object)
            }
            Family::Clang => {
                if is_stale(object, source) {
                    measure::output(&mut backend::clang(self.args.cpu, source, object))?;
                }
                backend::llc_code_bytes(object)
            }
            Family::Tiedown(level) => {
                let (mut pipeline, mut module) = (self.pipeline(level)?, Module::clone(&*self.module(source)?));
                if backend == Backend::NoDuplication {
                    pipeline.disable("tail-duplicate")?;
                }
                let functions = compile_whole(pipeline, &mut module)?;
                backend::write_object(&*self.args.cpu.target(), &module, &functions, object)
            }
            Family::Cranelift => {
                let level = if backend == Backend::NoneSinglePass { OptLevel::O0 } else { OptLevel::O2 };
                let (pipeline, mut module) = (self.pipeline(level)?, Module::clone(&*self.module(source)?));
                let functions = Cranelift::new(backend, self.args.cpu)?.compile_module(&mut module, &pipeline)?;
                backend::write_object(&**pipeline.target(), &module, &functions, object)
            }
        }
    }

    /// Where a build's executable goes; its object has the extension `o`.
    pub fn path(&self, program: &Program, input: Input, backend: Backend) -> Result<PathBuf> {
        let folder = self.folder(&format!("{:?}/{input:?}", self.args.cpu).to_lowercase())?;
        Ok(folder.join(format!("{}-{backend:?}", program.name)))
    }

    /// A program compiled and linked.
    pub fn build(&self, program: &Program, input: Input, backend: Backend) -> Result<Build> {
        let key = (program.name.clone(), input, backend);
        if !self.builds.borrow().contains_key(&key) {
            let executable = self.path(program, input, backend)?;
            let object = executable.with_extension("o");
            let code_bytes = self.compile(&self.source(program, input.variant())?, backend, &object)?;
            measure::output(Command::new("gcc").arg(&object).args(["-lm", "-o"]).arg(&executable))?;
            self.builds.borrow_mut().insert(key.clone(), Build { object, executable, code_bytes });
        }
        Ok(self.builds.borrow()[&key].clone())
    }

    /// The least run time of each build, over interleaved repeats. Each must print what `llc -O2`'s build prints.
    pub fn run_times(&self, program: &Program, input: Input, backends: &[Backend]) -> Result<Vec<Option<f64>>> {
        eprintln!("running {}", program.name);
        let run = |input, backend| {
            let mut command = Command::new("timeout");
            command.arg(TIME_LIMIT).arg(self.build(program, input, backend)?.executable);
            measure::timed_output(command.arg(program.argument(self.args.work)))
        };
        let (expected, _) = run(Input::Optimised, Backend::LlcO2)?;
        let mut times = vec![Some(f64::INFINITY); backends.len()];
        for _ in 0..self.args.repeats {
            for (least, &backend) in times.iter_mut().zip(backends) {
                let Some(so_far) = *least else { continue };
                let checked = run(input, backend).and_then(|(output, time)| {
                    ensure!(output == expected, "it printed {output:?}, and llc's build printed {expected:?}");
                    Ok(so_far.min(time))
                });
                *least = self.attempt(&format!("{} ({input:?}, {backend:?})", program.name), checked);
            }
        }
        Ok(times)
    }

    /// The value, or nothing after noting the failure, so that one fault does not cost every other figure.
    pub fn attempt<T>(&self, what: &str, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.results.borrow_mut().failures.push(format!("{what}: {error:#}"))).ok()
    }

    /// Adds a row to the table of goals, with the figures for the corpus and for the held-out programs.
    pub fn goal(&self, measure: &str, goal: Goal, figures: [Option<f64>; 2]) {
        if figures.iter().flatten().any(|figure| !figure.is_finite()) {
            self.results.borrow_mut().failures.push(format!("{measure}: it is {figures:?}"));
        } else if figures != [None; 2] {
            self.results.borrow_mut().goals.push(Row { measure: measure.into(), goal, figures });
        }
    }

    /// Places backends on one axis of the chart of compile time against run time.
    pub fn plot(&self, axis: Axis, times: &Comparison, backends: &[Backend]) {
        for &backend in backends {
            let [corpus, _] = times.mean(backend, Backend::O2);
            let point = |time| Point { backend: backend.full_name().into(), axis, time };
            self.results.borrow_mut().points.extend(corpus.filter(|time| time.is_finite()).map(point));
        }
    }
}
