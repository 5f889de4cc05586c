//! The example WebAssembly engine beside Wasmtime, on the corpus built for WASI. Both compile for this processor on one
//! thread, and both are timed from the module's bytes to an instance.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use tiedown::OptLevel;
use tiedown::x86::X86;
use tiedown_wasm::wasi::{self, Process};
use tiedown_wasm::{Engine, Store};

use crate::corpus::{Group, Program};
use crate::harness::{Bench, repository};
use crate::measure::{output, timed};
use crate::report::{Goal, Table, geometric_mean};

/// Its makers' build, which is quicker to get than to compile.
const WASMTIME: &str = "wasmtime==50.0.1";
const LEVELS: [OptLevel; 3] = [OptLevel::O0, OptLevel::O2, OptLevel::O3];

/// The milliseconds of compiling, and of running.
type Times = [f64; 2];

struct Row {
    program: Program,
    wasmtime: Times,
    levels: [Times; LEVELS.len()],
}

pub fn run(bench: &Bench) -> Result<()> {
    output(Command::new(repository().join("scripts/install-tools")).arg("python3-venv"))?;
    let (folder, corpus) = (bench.folder("wasm")?, bench.corpus());
    let python = folder.join("python/bin/python");
    if !python.exists() {
        output(Command::new("python3").args(["-m", "venv"]).arg(folder.join("python")))?;
    }
    output(Command::new(&python).args(["-m", "pip", "install", "--quiet", WASMTIME]))?;
    let build = |programs: &[Program]| {
        let mut command = Command::new(repository().join("testbed/corpus/build_wasm.py"));
        output(command.arg(&corpus).arg("--programs").args(programs.iter().map(|program| &program.name)))
    };
    build(&[])?;
    let buildable = fs::read_to_string(corpus.join("wasm.txt"))?;
    let (programs, left_out): (Vec<_>, _) =
        bench.programs()?.into_iter().partition(|program| buildable.lines().any(|name| name == program.name));
    build(&programs)?;
    println!("Against {WASMTIME}, with its defaults.");
    left_out.iter().for_each(|program| println!("{} cannot be built for WASI.", program.name));

    for (variant, title) in [("wasm", "without SIMD"), ("wasm-simd", "with SIMD")] {
        let measure = |program: &Program| {
            let path = corpus.join(variant).join(format!("{}.wasm", program.name));
            bench.attempt(&format!("{} {title}", program.name), measure(bench, program, &path, &python))
        };
        let rows: Vec<_> = programs.iter().filter_map(measure).collect();
        let compile = print(&format!("Compiling {title}, ms"), &rows, 0);
        let run = print(&format!("Running {title}, ms"), &rows, 1);
        for (index, level) in LEVELS.into_iter().enumerate().skip(1) {
            let quickly = if level == OptLevel::O2 { Goal::AtMost(0.5) } else { Goal::None };
            let name = format!("WebAssembly {title}: `-{level:?}`");
            bench.goal(&format!("{name} compile time against Wasmtime"), quickly, compile[index]);
            bench.goal(&format!("{name} run time against Wasmtime"), Goal::AtMost(0.9), run[index]);
        }
    }
    Ok(())
}

/// The least times over interleaved repeats. Each tier must print what Wasmtime prints.
fn measure(bench: &Bench, program: &Program, path: &Path, python: &Path) -> Result<Row> {
    eprintln!("running {}", path.display());
    let (argument, bytes) = (program.argument(bench.args.work), fs::read(path)?);
    let mut row = Row { program: program.clone(), wasmtime: [f64::INFINITY; 2], levels: [[f64::INFINITY; 2]; _] };
    let keep_least = |least: &mut Times, times: Times| *least = [least[0].min(times[0]), least[1].min(times[1])];
    for _ in 0..bench.args.repeats {
        let text =
            output(Command::new(python).arg(repository().join("bench/wasmtime_run.py")).arg(path).arg(&argument))?;
        let (expected, times) = text.trim_end().rsplit_once('\n').context("Wasmtime printed nothing")?;
        let (compile, run) = times.split_once(' ').context("Wasmtime gave no times")?;
        keep_least(&mut row.wasmtime, [compile.parse()?, run.parse()?]);
        for (least, level) in row.levels.iter_mut().zip(LEVELS) {
            let (printed, times) = run_ours(bench, &bytes, level, &argument)?;
            ensure!(printed.trim_end() == expected, "{level:?} printed {printed:?}, and Wasmtime {expected:?}");
            keep_least(least, times);
        }
    }
    Ok(row)
}

fn run_ours(bench: &Bench, bytes: &[u8], level: OptLevel, argument: &str) -> Result<(String, Times)> {
    let engine = Engine::new(bench.pipeline_for(std::sync::Arc::new(X86::host()), level)?)?;
    let (mut store, printed) = (Store::new(&engine), bench.folder("wasm")?.join("output"));
    let process = Process {
        arguments: vec!["program".into(), argument.into()],
        input: Box::new(std::io::empty()),
        outputs: [Box::new(File::create(&printed)?), Box::new(std::io::stderr())],
    };
    let (instance, compile) = timed(|| {
        let module = engine.compile(bytes)?;
        wasi::define(&mut store, &module, process);
        store.instantiate(&module)
    });
    let instance = instance?;
    let (outcome, run) = timed(|| store.call(instance, "_start", &[]));
    outcome?;
    Ok((fs::read_to_string(printed)?, [compile, run]))
}

/// Prints one of the two times. Gives each tier's mean ratio to Wasmtime, for the corpus and the held-out programs.
fn print(title: &str, rows: &[Row], time: usize) -> [[Option<f64>; 2]; LEVELS.len()] {
    let tiers = LEVELS.map(|level| format!("`-{level:?}`"));
    let ratio_titles = tiers.clone().map(|tier| format!("{tier} / Wasmtime"));
    let mut table = Table::new([title.into(), "Wasmtime".into()].into_iter().chain(tiers).chain(ratio_titles));
    let ratio = |row: &Row, level: usize| row.levels[level][time] / row.wasmtime[time];
    for row in rows {
        let times = [row.wasmtime].into_iter().chain(row.levels).map(|times| times[time]);
        table.figures(&row.program.name, times.chain((0..LEVELS.len()).map(|level| ratio(row, level))));
    }
    let mean = |level, group| {
        geometric_mean(rows.iter().filter(|row| row.program.group == group).map(|row| Some(ratio(row, level))))
    };
    let means = std::array::from_fn(|level| Group::JUDGED.map(|group| mean(level, group)));
    for (index, name) in ["**corpus mean**", "**held-out mean**"].into_iter().enumerate() {
        table.figures(name, [None; 1 + LEVELS.len()].into_iter().chain(means.map(|mean| mean[index])));
    }
    println!("\n{table}");
    means
}
