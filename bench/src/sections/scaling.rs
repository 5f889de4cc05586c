//! How time and memory grow: with the size of a function, and with threads.

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::Result;
use tiedown::mir::{Module, text};
use tiedown::{Batch, OptLevel, Pipeline, Stats};

use super::shapes;
use crate::backend::{self, Backend, Family};
use crate::corpus::{Group, Input};
use crate::harness::Bench;
use crate::measure;
use crate::report::{Goal, Table, geometric_mean, number};

const FACTOR: usize = 10;
/// Caches alone explain a ratio up to this.
const NEARLY_LINEAR: f64 = 12.0;

const INTERPRETER_HANDLERS: usize = 2560;

struct Cost {
    module: Module,
    /// The peak of the whole command, in MiB, less that of compiling one small function.
    memory: f64,
    stats: Stats,
}

pub fn size(bench: &Bench) -> Result<()> {
    for backend in bench.backends(&[Backend::O3, Backend::O2, Backend::O0]) {
        let Family::Tiedown(level) = backend.family() else { continue };
        let header = [
            backend.title(),
            "n",
            "ms at n",
            "at 10n",
            "ratio",
            "MiB at n",
            "at 10n",
            "ratio",
            "Code ratio",
            "Most superlinear pass",
        ];
        let (mut table, mut worst) = (Table::new(header), [0.0f64; 3]);
        let floor = cost(bench, level, &shapes::diamonds(1))?.memory;
        for shape in shapes::ALL {
            eprintln!("scaling {}", shape.name);
            let [small, large] = [1, FACTOR].map(|factor| cost(bench, level, &(shape.text)(factor * shape.size)));
            let (small, large) = (small?, large?);
            let (least, most) = (small.memory - floor, large.memory - floor);
            let code = large.stats.code_bytes as f64 / small.stats.code_bytes as f64;
            let [short, long] = times(bench, level, &small.module, &large.module)?;
            let figures = [short, long, long / short, least, most, most / least, code];
            let passes = small.stats.passes.iter().zip(&large.stats.passes);
            let excess =
                passes.map(|(&(name, little), &(_, much))| (much.saturating_sub(little * FACTOR as u32), name));
            let culprit = excess.max().filter(|_| figures[2] > NEARLY_LINEAR).map(|(_, name)| format!("`{name}`"));
            let cells = [shape.name.into(), shape.size.to_string()].into_iter().chain(figures.map(number));
            table.row(cells.chain([culprit.unwrap_or_default()]));
            worst = [worst[0].max(figures[2]), worst[1].max(figures[5]), worst[2].max(code)];
        }
        println!("{table}");
        let goal = |what| format!("{} {what} for ten times the size, worst shape", backend.title());
        for (what, worst) in ["time", "memory", "code"].into_iter().zip(worst) {
            bench.goal(&goal(what), Goal::AtMost(15.0), [Some(worst), None]);
        }
    }
    let interpreter = shapes::interpreter_with_locals(INTERPRETER_HANDLERS);
    let [optimised, quick] = [OptLevel::O2, OptLevel::O0].map(|level| cost(bench, level, &interpreter));
    let ratio = optimised?.stats.code_bytes as f64 / quick?.stats.code_bytes as f64;
    bench.goal("`-O2` code size against `-O0`, interpreter with many locals", Goal::AtMost(1.0), [Some(ratio), None]);
    Ok(())
}

fn cost(bench: &Bench, level: OptLevel, text: &str) -> Result<Cost> {
    let (pipeline, module) = (bench.pipeline(level)?, text::parse_module(text, &[&*bench.args.cpu.target()])?);
    let mut stats = Stats::default();
    compile(&pipeline, &module, Batch { stats: Some(&mut stats), ..Batch::default() })?;
    let source = bench.folder("scaling")?.join("shape.mir");
    std::fs::write(&source, text)?;
    Ok(Cost { module, memory: measure::peak_memory(&tiedown_command(bench, level, &source)?)?, stats })
}

/// The least time for each module. They take turns that are equally long, since a machine's speed drifts and a short turn
/// would more often escape a slow spell.
fn times(bench: &Bench, level: OptLevel, small: &Module, large: &Module) -> Result<[f64; 2]> {
    let (pipeline, mut least) = (bench.pipeline(level)?, [f64::INFINITY; 2]);
    for _ in 0..bench.args.repeats {
        for (least, (module, count)) in least.iter_mut().zip([(small, FACTOR), (large, 1)]) {
            let turn = || (0..count).try_for_each(|_| compile(&pipeline, module, Batch::default()));
            *least = least.min(measure::least(1, turn)? / count as f64);
        }
    }
    Ok(least)
}

pub fn compile(pipeline: &Pipeline, module: &Module, batch: Batch<'_>) -> Result<()> {
    Ok(pipeline.map_functions(module, batch, |cx, f| cx.compile(f).map(drop)).map(drop)?)
}

/// The command that compiles a file to an object on one thread.
pub fn tiedown_command(bench: &Bench, level: OptLevel, source: &Path) -> Result<Command> {
    let mut command = Command::new(bench.command_line()?);
    command.arg("compile").arg(source).args([&format!("-{level:?}"), "--jobs=1", "--no-verify", "-o"]);
    command.arg(bench.folder("scaling")?.join("out.o"));
    Ok(command)
}

/// Reading speed against LLVM's, two threads against one, and peak memory.
pub fn resources(bench: &Bench) -> Result<()> {
    let folder = bench.folder("scaling")?;
    let mut table = Table::new([
        "Program",
        "Read, ms",
        "LLVM's",
        "ratio",
        "1 thread, wall ms",
        "2 threads",
        "ratio",
        "Peak, MiB",
        "llc -O2's",
    ]);
    let mut ratios = Vec::new();
    for program in bench.programs()? {
        eprintln!("reading {}", program.name);
        let source = bench.source(&program, Input::Optimised.variant())?;
        let read = measure::least(bench.args.repeats, || Ok(tiedown::llvm::read(&std::fs::read_to_string(&source)?)?))?;
        let llvm = super::compile::llvm_read_time(bench, &source)?;

        let (pipeline, module) = (bench.pipeline(OptLevel::O2)?, bench.module(&source)?);
        let mut walls = [f64::INFINITY; 2];
        for jobs in (0..bench.args.repeats).flat_map(|_| [1, 2]) {
            let start = Instant::now();
            pipeline.compile_module(&module, Batch { jobs, ..Batch::default() })?;
            walls[jobs - 1] = walls[jobs - 1].min(start.elapsed().as_secs_f64() * 1e3);
        }

        let peak = measure::peak_memory(&tiedown_command(bench, OptLevel::O2, &source)?)?;
        let mut rival = None;
        if program.name == "sqlite" {
            rival = Some(measure::peak_memory(&backend::llc(bench.args.cpu, "-O2", &source, &folder.join("out.o")))?);
            bench.goal("Peak memory compiling SQLite, MiB", Goal::AtMost(120.0), [Some(peak), None]);
        }
        let figures = [read, llvm, llvm / read, walls[0], walls[1], walls[0] / walls[1], peak];
        table.figures(&program.name, figures.map(Some).into_iter().chain([rival]));
        ratios.push((program.group, [figures[2], figures[5]]));
    }
    println!("{table}");
    let mean = |column: usize| {
        Group::JUDGED.map(|group| geometric_mean(ratios.iter().filter(|it| it.0 == group).map(|it| Some(it.1[column]))))
    };
    bench.goal("Reading speed against LLVM's parser", Goal::AtLeast(3.0), mean(0));
    bench.goal("Compile speed with two threads against one", Goal::AtLeast(1.8), mean(1));
    Ok(())
}
