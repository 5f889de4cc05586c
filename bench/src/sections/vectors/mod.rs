//! Code that clang has vectorised, against `llc -O2` on the same IR.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use anyhow::{Result, ensure};
use tiedown::x86::{Features, X86};
use tiedown::{Batch, Options, Pipeline};

use crate::backend::{self, Backend::*};
use crate::corpus::Input::Vectorised;
use crate::harness::{Bench, repository};
use crate::measure;
use crate::report::{self, Comparison, Goal, Table};

/// Each level of x86-64 by clang's name, with its goal.
const LEVELS: [(&str, Features, f64); 2] = [("x86-64-v2", Features::V2, 1.10), ("x86-64-v3", Features::V3, 1.20)];
/// How often the driver calls a loop, for the usual amount of work.
const CALLS: f64 = 400_000.0;

pub fn corpus(bench: &Bench) -> Result<()> {
    let times = Comparison::new(bench.programs()?, bench.backends(&[O2, LlcO2]), |program, all| {
        bench.run_times(program, Vectorised, all)
    })?;
    times.print("Run time, ms", &[(O2, LlcO2)]);
    bench.goal("Input from `clang -O3`: `-O2` run time against `llc -O2`", Goal::AtMost(1.0), times.mean(O2, LlcO2));
    Ok(())
}

pub fn loops(bench: &Bench) -> Result<()> {
    let lines = include_str!("loops.c").lines();
    let names: Vec<&str> = lines.filter_map(|line| line.strip_prefix("LOOP(")?.split(',').next()).collect();
    for (level, features, goal) in LEVELS {
        let Some(drivers) = bench.attempt(level, build(bench, level, features)) else { continue };
        let mut table = Table::new([&format!("`-march={level}`, ms"), "`-O2`", "llc -O2", "`-O2` / llc -O2"]);
        let mut ratios = Vec::new();
        for &name in &names {
            let times = bench.attempt(&format!("{name} ({level})"), run_times(bench, &drivers, name));
            let [ours, theirs] = times.map_or([None; 2], |times| times.map(Some));
            let ratio = times.map(|[ours, theirs]| ours / theirs);
            table.figures(name, [ours, theirs, ratio]);
            ratios.push(ratio);
        }
        let mean = report::geometric_mean(ratios);
        table.row(["**mean**".into(), String::new(), String::new(), report::number(mean)]);
        println!("{table}");
        bench.goal(&format!("Loops for {level}: `-O2` run time against `llc -O2`"), Goal::AtMost(goal), [mean, None]);
    }
    Ok(())
}

/// Links the driver with Tiedown's loops, and with `llc`'s.
fn build(bench: &Bench, level: &str, features: Features) -> Result<[PathBuf; 2]> {
    let (sources, folder) = (repository().join("bench/src/sections/vectors"), bench.folder(&format!("loops/{level}"))?);
    let [ir, ours, theirs] = ["loops.ll", "tiedown.o", "llc.o"].map(|name| folder.join(name));
    let mut clang = Command::new("clang-19");
    clang.args(["-O3", &format!("-march={level}"), "-S", "-emit-llvm"]).arg(sources.join("loops.c"));
    measure::output(clang.arg("-o").arg(&ir))?;
    // The IR names the processor for each function.
    measure::output(&mut backend::llc(crate::Cpu::Baseline, "-O2", &ir, &theirs))?;

    let pipeline = Pipeline::new(Arc::new(X86::with_features(features)), Options::default());
    let module = bench.module(&ir)?;
    backend::write_object(&**pipeline.target(), &module, &pipeline.compile_module(&module, Batch::default())?, &ours)?;

    let link = |object: &Path| {
        let (mut gcc, executable) = (Command::new("gcc"), object.with_extension(""));
        gcc.args(["-O2", "-rdynamic"]).arg(sources.join("driver.c")).arg(object).args(["-lm", "-o"]).arg(&executable);
        measure::output(&mut gcc).map(|_| executable)
    };
    Ok([link(&ours)?, link(&theirs)?])
}

/// The least time that each driver takes over a loop. Both must print the same checksum.
fn run_times(bench: &Bench, drivers: &[PathBuf; 2], name: &str) -> Result<[f64; 2]> {
    let calls = (CALLS * bench.args.work).ceil().to_string();
    let run = |driver| measure::timed_output(Command::new(driver).args([name, &calls]));
    (0..bench.args.repeats).try_fold([f64::INFINITY; 2], |least, _| {
        let ((checksum, ours), (expected, theirs)) = (run(&drivers[0])?, run(&drivers[1])?);
        ensure!(checksum == expected, "it printed {checksum:?}, and llc's build printed {expected:?}");
        Ok([least[0].min(ours), least[1].min(theirs)])
    })
}
