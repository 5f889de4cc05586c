//! The quality of the code: how long it runs, how big it is, and how often it touches memory.

use std::process::Command;

use anyhow::{Context, Result};

use crate::backend::Backend::{self, *};
use crate::corpus::{Input, Program};
use crate::harness::{Bench, repository};
use crate::measure;
use crate::report::{Axis, Comparison, Goal};

/// The work done under cachegrind, which is about fifty times slower.
const COUNTED_WORK: f64 = 0.04;

fn compare_run_times(bench: &Bench, input: Input, backends: &[Backend]) -> Result<Comparison> {
    Comparison::new(bench.programs()?, bench.backends(backends), |program, all| bench.run_times(program, input, all))
}

fn compare_sizes(bench: &Bench, backends: &[Backend]) -> Result<Comparison> {
    Comparison::new(bench.programs()?, bench.backends(backends), |program, backends| {
        let build = |&backend: &Backend| bench.attempt(&program.name, bench.build(program, Input::Optimised, backend));
        Ok(backends.iter().map(|backend| Some(build(backend)?.code_bytes as f64 / 1024.0)).collect())
    })
}

pub fn run_times(bench: &Bench) -> Result<()> {
    let times = compare_run_times(bench, Input::Optimised, &[&[O3][..], &Backend::RIVALS].concat())?;
    times.print("ms", &[(O2, LlcO2), (O2, Speed), (O0, LlcO0), (O0, NoneSinglePass)]);
    bench.goal("`-O2` run time against `llc -O2`", Goal::AtMost(0.98), times.mean(O2, LlcO2));
    bench.goal("The same, worst program", Goal::AtMost(1.05), times.worst(O2, LlcO2));
    bench.goal("`-O0` run time against `llc -O0`", Goal::AtMost(0.68), times.mean(O0, LlcO0));
    bench.goal("The same, worst program", Goal::AtMost(0.90), times.worst(O0, LlcO0));
    bench.goal("`-O2` run time against CL speed", Goal::AtMost(0.87), times.mean(O2, Speed));
    bench.goal("`-O2` run time against CL none", Goal::None, times.mean(O2, NoneBacktracking));
    bench.goal("`-O0` run time against CL single-pass", Goal::AtMost(1.0), times.mean(O0, NoneSinglePass));
    bench.goal("`-O3` run time against `llc -O2`", Goal::None, times.mean(O3, LlcO2));
    bench.plot(Axis::Run, &times, &times.backends);
    Ok(())
}

pub fn unoptimised(bench: &Bench) -> Result<()> {
    let times = compare_run_times(bench, Input::Unoptimised, &[O2, Speed, O0, NoneSinglePass])?;
    times.print("ms", &[(O2, Speed), (O0, NoneSinglePass)]);
    bench.goal("Unoptimised input: `-O2` run time against CL speed", Goal::AtMost(0.87), times.mean(O2, Speed));
    let baseline = times.mean(O0, NoneSinglePass);
    bench.goal("Unoptimised input: `-O0` run time against CL single-pass", Goal::AtMost(1.0), baseline);
    Ok(())
}

pub fn sizes(bench: &Bench) -> Result<()> {
    let sizes = compare_sizes(bench, &Backend::RIVALS)?;
    sizes.print("KiB", &[(O2, LlcO2), (O2, Speed), (O0, LlcO0)]);
    bench.goal("`-O2` code size against `llc -O2`", Goal::AtMost(1.08), sizes.mean(O2, LlcO2));
    Ok(())
}

pub fn duplication(bench: &Bench) -> Result<()> {
    let times = compare_run_times(bench, Input::Optimised, &[O2, NoDuplication])?;
    times.print("ms", &[(O2, NoDuplication)]);
    compare_sizes(bench, &[O2, NoDuplication])?.print("KiB", &[(O2, NoDuplication)]);
    bench.goal("Run time with tail duplication against without", Goal::None, times.mean(O2, NoDuplication));
    bench.goal("The same, worst program", Goal::AtMost(1.02), times.worst(O2, NoDuplication));
    Ok(())
}

pub fn accesses(bench: &Bench) -> Result<()> {
    let mut instructions = Comparison { backends: bench.backends(&[O2, Speed, LlcO2]), rows: Vec::new() };
    let accesses = Comparison::new(bench.programs()?, instructions.backends.clone(), |program, backends| {
        eprintln!("counting {}", program.name);
        let counts = backends.iter().map(|&backend| bench.attempt(&program.name, count(bench, program, backend)));
        let (executed, accessed) = counts.map(Option::unzip).unzip();
        instructions.rows.push((program.clone(), executed));
        Ok(accessed)
    })?;
    instructions.print("Instructions, millions", &[(O2, LlcO2), (O2, Speed)]);
    accesses.print("Loads and stores, millions", &[(O2, LlcO2), (O2, Speed)]);
    bench.goal("`-O2` executed loads and stores against `llc -O2`", Goal::AtMost(0.98), accesses.mean(O2, LlcO2));
    Ok(())
}

/// The millions of instructions, and of loads and stores, that a program's own functions execute.
fn count(bench: &Bench, program: &Program, backend: Backend) -> Result<(f64, f64)> {
    let build = bench.build(program, Input::Optimised, backend)?;
    let mut command = Command::new(repository().join("testbed/gc/accesses"));
    let text = measure::output(command.args([build.object, build.executable]).arg(program.argument(COUNTED_WORK)))?;
    let (instructions, accesses) = text.trim().split_once(' ').context("cachegrind counted nothing")?;
    Ok((instructions.parse::<f64>()? / 1e6, accesses.parse::<f64>()? / 1e6))
}
