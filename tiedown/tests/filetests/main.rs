//! Runs every file under `tests/mir`. `docs/testing.md` lists the directives.
//!
//! Each file is a test for each of its targets. `BLESS=1` writes the expected outputs.

mod directives;
mod runs;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use directives::{Directives, Passes};
use libtest_mimic::{Arguments, Trial};
use tiedown::mir::text::{parse_module, parse_with_map, print_module};
use tiedown::mir::verify::verify_module;
use tiedown::mir::{Module, Stage, Target};
use tiedown::{Batch, Context, Error, OptLevel, Options, Pipeline, Result};
use tiedown_properties::run::{compile, execute, first_difference, interpret, round_trip, snapshots};

fn main() -> ExitCode {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/mir");
    let mut trials = Vec::new();
    for path in files_under(&root) {
        let name = path.strip_prefix(&root).unwrap().with_extension("").display().to_string();
        let text = fs::read_to_string(&path).unwrap();
        match Directives::read(&text) {
            Ok(directives) => {
                for target in directives.targets {
                    trials.push(trial(format!("{name}::{target}"), &path, target, |file| file.check()));
                    if target != "x86_64" && !directives.runs.is_empty() {
                        // It needs clang-19, lld-19 and qemu.
                        let run =
                            trial(format!("{name}::{target}::qemu"), &path, target, |file| file.run_compiled(true));
                        trials.push(run.with_ignored_flag(true));
                    }
                }
            }
            Err(error) => trials.push(Trial::test(name, move || Err(error.into()))),
        }
    }
    assert!(!trials.is_empty(), "{} has no tests", root.display());
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

fn files_under(root: &Path) -> Vec<PathBuf> {
    let (mut paths, mut folders) = (Vec::new(), vec![root.to_owned()]);
    while let Some(folder) = folders.pop() {
        for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            if path.is_dir() { &mut folders } else { &mut paths }.push(path);
        }
    }
    paths.retain(|path| path.extension().is_some_and(|found| found == "mir"));
    paths.sort();
    paths
}

fn trial(name: String, path: &Path, target: &str, test: fn(&File<'_>) -> Result<()>) -> Trial {
    let (path, target) = (path.to_owned(), tiedown::target(target));
    Trial::test(name, move || {
        let text = &fs::read_to_string(&path)?;
        Ok(test(&File { path: &path, text, directives: &Directives::read(text)?, target: target? })?)
    })
}

/// Each tier with and without stress, with words for it.
fn modes() -> impl Iterator<Item = (String, Options)> {
    [OptLevel::O0, OptLevel::O2, OptLevel::O3].into_iter().flat_map(|level| {
        [("", false), (" under stress", true)].map(|(words, stress)| {
            let (few_registers, duplicate_every_tail) = (stress, stress);
            let options = Options { level, check: true, few_registers, duplicate_every_tail, ..Options::default() };
            (format!("at {level:?}{words}"), options)
        })
    })
}

/// One file, read for one target.
struct File<'a> {
    path: &'a Path,
    text: &'a str,
    directives: &'a Directives<'a>,
    target: Arc<dyn Target>,
}

impl File<'_> {
    fn read(&self, text: &str) -> Result<Module> {
        let (module, map) = parse_with_map(text, &[&*self.target])?;
        verify_module(&module, Some(&*self.target)).map_err(|error| map.locate(text, error))?;
        Ok(module)
    }

    fn context(&self, options: Options) -> Context {
        Context::new(&Pipeline::new(self.target.clone(), options))
    }

    fn check(&self) -> Result<()> {
        if let Some(expected) = self.directives.error {
            return match self.read(self.text).and_then(|module| self.fail_to_compile(&module)) {
                Err(error) if error.to_string().contains(expected) => Ok(()),
                Err(error) => Err(Error::new(format!("expected the error {expected:?}, found: {error}"))),
                Ok(()) => Err(Error::new(format!("expected the error {expected:?}, found none"))),
            };
        }
        let module = self.read(self.text)?;
        round_trip(&module, &self.target)?;
        self.compare_outputs(&module)?;
        if self.directives.runs.is_empty() {
            return modes().try_for_each(|(how, options)| {
                let outcome = compile(&mut self.context(options), &module);
                outcome.map(drop).map_err(|error| error.context(format!("compiled {how}")))
            });
        }
        self.run_interpreted()?;
        self.run_compiled(self.target.name() == "x86_64")
    }

    fn fail_to_compile(&self, module: &Module) -> Result<()> {
        if self.directives.passes.is_empty() {
            compile(&mut self.context(self.directives.options.clone()), module)?;
        }
        self.directives.passes.iter().try_for_each(|passes| self.transform(module, passes).map(drop))
    }

    fn transform(&self, module: &Module, passes: &Passes<'_>) -> Result<Module> {
        let (target, options) = (self.target.clone(), self.directives.options.clone());
        let pipeline = match passes.until {
            Some(last) => {
                let mut pipeline = Pipeline::new(target, options);
                pipeline.stop_after(last).map(|()| pipeline)?
            }
            None => Pipeline::only(target, options, passes.names.iter().copied())?,
        };
        let functions =
            pipeline.map_functions(module, Batch::default(), |cx, f| cx.transform(f, &mut |_, _| {}).cloned());
        Ok(Module { functions: functions?, ..module.clone() })
    }

    fn compare_outputs(&self, module: &Module) -> Result<()> {
        let mut blessed = String::new();
        for passes in &self.directives.passes {
            let result = self.transform(module, passes)?;
            round_trip(&result, &self.target)?;
            let text = print_module(&result, Some(&*self.target));
            if let Some((wanted, piece)) = passes.pieces.iter().find(|(wanted, piece)| text.contains(piece) != *wanted)
            {
                let verb = if *wanted { "lacks" } else { "has" };
                return Err(Error::new(format!("after `{}` the output {verb} {piece:?}:\n{text}", passes.line)));
            }
            if passes.pieces.is_empty() {
                blessed += &format!("; {}\n{text}", passes.line);
            }
        }
        let several = self.directives.targets.len() > 1;
        let path = self.path.with_extension(if several { format!("{}.out", self.target.name()) } else { "out".into() });
        let expected = fs::read_to_string(&path).unwrap_or_default();
        match first_difference(&expected, &blessed) {
            None => Ok(()),
            Some(_) if std::env::var_os("BLESS").is_some() => {
                let written = if blessed.is_empty() { fs::remove_file(path) } else { fs::write(path, blessed) };
                written.map_err(|error| Error::new(error.to_string()))
            }
            Some(difference) => Err(Error::new(format!("the output differs (BLESS=1 accepts it) at {difference}"))),
        }
    }

    /// Each program that the `run` lines make: one for those that return, and one for each that traps.
    fn programs(&self) -> Result<Vec<(runs::Program<'_>, Module)>> {
        let module = parse_module(self.text, &[&*self.target])?;
        let read = |program: runs::Program<'_>| self.read(&format!("{}\n{}", self.text, program.text));
        let programs = runs::programs(&module, &self.directives.runs)?;
        programs.into_iter().map(|program| Ok((program.clone(), read(program)?))).collect()
    }

    /// Interprets the programs as they are written, and after each generic pass.
    fn run_interpreted(&self) -> Result<()> {
        let generic = |module: &Module| module.functions.iter().all(|f| f.stage == Stage::Generic);
        for (program, module) in self.programs()?.into_iter().filter(|(_, module)| generic(module)) {
            let mut pipeline = Pipeline::new(self.target.clone(), self.directives.options.clone());
            pipeline.stop_after("legalise")?;
            let mut versions = vec![("reading", module.clone())];
            versions.extend(snapshots(&mut Context::new(&pipeline), &module)?);
            for passes in &self.directives.passes {
                versions.push((passes.line, self.transform(&module, passes)?));
            }
            for (after, module) in versions.iter().filter(|(_, module)| generic(module)) {
                let outcome = interpret(module).and_then(|trace| program.check(&trace));
                outcome.map_err(|error| error.context(format!("interpreted after {after}")))?;
            }
        }
        Ok(())
    }

    /// Compiles the programs in each of the [`modes`], and from the output of each `passes` line.
    fn run_compiled(&self, run: bool) -> Result<()> {
        for (program, module) in self.programs()? {
            let mut versions: Vec<_> = modes().map(|(how, options)| (how, options, module.clone())).collect();
            for passes in &self.directives.passes {
                let mut written = module.clone();
                let driver = written.functions.pop();
                let mut result = self.transform(&written, passes)?;
                result.functions.extend(driver);
                if result.functions.iter().all(|f| f.stage != Stage::Allocated) {
                    let options = Options { level: OptLevel::O0, check: true, ..Options::default() };
                    versions.push((format!("after `{}`", passes.line), options, result));
                }
            }
            for (how, options, module) in versions {
                let outcome = Pipeline::new(self.target.clone(), options)
                    .compile_module(&module, Batch::default())
                    .and_then(|compiled| if run { program.check(&execute(&module, &compiled)?) } else { Ok(()) });
                outcome.map_err(|error| error.context(format!("compiled {how}")))?;
            }
        }
        Ok(())
    }
}
