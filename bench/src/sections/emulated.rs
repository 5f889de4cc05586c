//! The targets that run under qemu: executed packets or instructions, code size and compile time beside `llc -O2`.

use std::path::Path;
use std::process::Command;

use anyhow::{Context as _, Result, ensure};
use tiedown::{Batch, Context, OptLevel};

use super::compile;
use crate::backend::{self, Backend::*};
use crate::harness::{Bench, is_stale, repository};
use crate::measure;
use crate::report::{Comparison, Goal};

/// Millions of steps, KiB and milliseconds, each for Tiedown and for `llc`.
type Figures = [[f64; 2]; 3];

/// A target, and its goals for steps, size and compile speed.
struct Emulated {
    name: &'static str,
    title: &'static str,
    /// What it executes.
    steps: &'static str,
    goals: [f64; 3],
}

pub fn hexagon(bench: &Bench) -> Result<()> {
    run(bench, &Emulated { name: "hexagon", title: "Hexagon", steps: "packets", goals: [1.25, 1.3, 20.0] })
}

pub fn aarch64(bench: &Bench) -> Result<()> {
    run(bench, &Emulated { name: "aarch64", title: "AArch64", steps: "instructions", goals: [1.05, 1.1, 25.0] })
}

fn run(bench: &Bench, target: &Emulated) -> Result<()> {
    let mut tables = [(); 3].map(|()| Comparison { backends: vec![O2, LlcO2], rows: Vec::new() });
    for program in bench.programs()? {
        // Only the programs that need no C library are built for Hexagon.
        let source = bench.source(&program, target.name)?;
        if source.exists()
            && let Some(figures) = bench.attempt(&program.name, compare(bench, target, &program.name, &source))
        {
            for (table, pair) in tables.iter_mut().zip(figures) {
                table.rows.push((program.clone(), pair.map(Some).to_vec()));
            }
        }
    }
    let [executed, bytes, times] = tables;
    let Emulated { title, steps, goals, .. } = target;
    executed.print(&format!("Millions of {steps}"), &[(O2, LlcO2)]);
    bytes.print("KiB", &[(O2, LlcO2)]);
    times.print("Compile, ms", &[(LlcO2, O2)]);
    bench.goal(&format!("{title} `-O2` {steps} against `llc -O2`"), Goal::AtMost(goals[0]), executed.mean(O2, LlcO2));
    bench.goal(&format!("{title} `-O2` code size against `llc -O2`"), Goal::AtMost(goals[1]), bytes.mean(O2, LlcO2));
    bench.goal(
        &format!("{title} `-O2` compile speed against `llc -O2`"),
        Goal::AtLeast(goals[2]),
        times.mean(LlcO2, O2),
    );
    Ok(())
}

fn compare(bench: &Bench, target: &Emulated, name: &str, source: &Path) -> Result<Figures> {
    eprintln!("measuring {name} on {}", target.title);
    let folder = bench.folder(target.name)?;
    let [ours, theirs] = ["tiedown", "llc"].map(|backend| folder.join(format!("{name}-{backend}.o")));

    let module = bench.module(source)?;
    let pipeline = bench.pipeline_for(tiedown::target(target.name)?, OptLevel::O2)?;
    let functions = pipeline.compile_module(&module, Batch::default())?;
    let our_bytes = backend::write_object(&**pipeline.target(), &module, &functions, &ours)?;
    let mut cx = Context::new(&pipeline);
    let compile_all = || Ok(module.functions.iter().try_for_each(|f| cx.compile(f).map(drop))?);
    let our_time = measure::least(bench.args.repeats + 1, compile_all)?;

    let llc = |input: &Path, output: &Path| {
        let mut command = Command::new(repository().join(format!("testbed/{}/with-llvm", target.name)));
        command.arg(input).arg(output);
        command
    };
    let their_time = compile::llc_time(bench, source, &theirs, llc)?;
    if is_stale(&theirs, source) {
        measure::output(&mut llc(source, &theirs))?;
    }

    let ((printed, our_steps), (expected, their_steps)) = (execute(target, &ours)?, execute(target, &theirs)?);
    ensure!(printed == expected, "it printed {printed:?}, and llc's build printed {expected:?}");
    let sizes = [our_bytes, backend::llc_code_bytes(&theirs)?].map(|bytes| bytes as f64 / 1024.0);
    Ok([[our_steps / 1e6, their_steps / 1e6], sizes, [our_time, their_time]])
}

/// What a program prints, and how many steps it takes.
fn execute(target: &Emulated, object: &Path) -> Result<(String, f64)> {
    let executable = object.with_extension("");
    let tool = |name| Command::new(repository().join("testbed").join(target.name).join(name));
    let output = if target.name == "hexagon" {
        measure::output(tool("link").arg(object).arg(&executable))?;
        measure::output(Command::new("sh").args(["-c", "exec qemu-hexagon \"$0\" 2>&1"]).arg(&executable))?
    } else {
        measure::output(tool("cc").arg(object).args(["-lm", "-o"]).arg(&executable))?;
        measure::output(tool("count").arg(&executable).arg("1"))?
    };
    let (printed, steps) = output.rsplit_once(&format!("{}=", target.steps)).context("the program gave no count")?;
    Ok((printed.to_owned(), steps.trim().parse()?))
}
