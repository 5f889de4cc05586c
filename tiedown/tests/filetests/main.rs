//! Runs every file under `tests/mir`. `docs/testing.md` lists the directives.
//!
//! `FILE=text` takes only the files whose path contains the text. `BLESS=1` writes the expected outputs.

mod directives;
mod runs;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use directives::{Directives, Passes};
use tiedown::mir::text::{parse_module, parse_with_map, print_module};
use tiedown::mir::verify::verify_module;
use tiedown::mir::{Module, Stage, Target};
use tiedown::{Context, Error, OptLevel, Options, Pipeline, Result};
use tiedown_properties::run::{compile, execute, first_difference, interpret, round_trip, snapshots};

#[test]
fn files() {
    for_each_file(|file| file.check());
}

#[test]
#[ignore = "needs clang-19, lld-19 and qemu-hexagon"]
fn files_under_qemu() {
    for_each_file(|file| if file.target.name() == "hexagon" { file.run_compiled(true) } else { Ok(()) });
}

/// One file, read for one target.
struct File<'a> {
    path: &'a Path,
    text: &'a str,
    directives: &'a Directives<'a>,
    target: Arc<dyn Target>,
}

fn for_each_file(test: impl Fn(&File<'_>) -> Result<()>) {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/mir");
    let (mut paths, mut folders) = (Vec::new(), vec![root.clone()]);
    while let Some(folder) = folders.pop() {
        for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            if path.is_dir() { &mut folders } else { &mut paths }.push(path);
        }
    }
    let filter = std::env::var("FILE").unwrap_or_default();
    let name = |path: &PathBuf| path.strip_prefix(&root).unwrap().display().to_string();
    paths.retain(|path| path.extension().is_some_and(|found| found == "mir") && name(path).contains(&filter));
    paths.sort();
    assert!(!paths.is_empty(), "no file's path contains {filter:?}");
    let mut failures = Vec::new();
    for path in &paths {
        let text = fs::read_to_string(path).unwrap();
        let outcome = Directives::read(&text).and_then(|directives| {
            directives.targets.iter().try_for_each(|name| {
                let file = File { path, text: &text, directives: &directives, target: tiedown::target(name)? };
                let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| test(&file)));
                outcome.unwrap_or_else(|_| Err(Error::new("panicked"))).map_err(|error| error.context(name))
            })
        });
        failures.extend(outcome.err().map(|error| format!("{}: {}", name(path), error)));
    }
    assert!(failures.is_empty(), "{} of {} files fail:\n\n{}", failures.len(), paths.len(), failures.join("\n\n"));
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
        self.run_interpreted()?;
        self.run_compiled(self.target.name() != "hexagon")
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
        let mut cx = Context::new(&pipeline);
        let functions = module.functions.iter().map(|f| cx.transform(f, &mut |_, _| {}).cloned());
        Ok(Module { functions: functions.collect::<Result<_>>()?, ..module.clone() })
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

    /// Compiles the programs in each tier with and without stress, and from the output of each `passes` line.
    fn run_compiled(&self, run: bool) -> Result<()> {
        if self.directives.runs.is_empty() {
            return Ok(());
        }
        for (program, module) in self.programs()? {
            let mut versions = Vec::new();
            for (level, stress) in
                [OptLevel::O0, OptLevel::O2].into_iter().flat_map(|level| [(level, false), (level, true)])
            {
                let (few_registers, duplicate_every_tail) = (stress, stress);
                let options = Options { level, check: true, few_registers, duplicate_every_tail, ..Options::default() };
                versions.push((
                    format!("at {level:?}{}", if stress { " under stress" } else { "" }),
                    options,
                    module.clone(),
                ));
            }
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
                let outcome = compile(&mut self.context(options), &module)
                    .and_then(|compiled| if run { program.check(&execute(&module, &compiled)?) } else { Ok(()) });
                outcome.map_err(|error| error.context(format!("compiled {how}")))?;
            }
        }
        Ok(())
    }
}
