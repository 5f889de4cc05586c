//! `-O3` on clang's raw output, against all of LLVM on the same file.

use std::process::Command;

use anyhow::Result;
use tiedown::OptLevel;

use crate::backend::{self, Backend::*};
use crate::corpus::Input::Raw;
use crate::corpus::{Group, Program};
use crate::harness::{Bench, compile_whole};
use crate::measure;
use crate::report::{Comparison, Goal, Table, geometric_mean};

pub fn run(bench: &Bench) -> Result<()> {
    let (programs, backends) = (bench.programs()?, bench.backends(&[O3, O2, ClangO2]));
    let ratios = [(O3, ClangO2), (O2, ClangO2)];

    let times = Comparison::new(programs.clone(), backends.clone(), |program, all| bench.run_times(program, Raw, all))?;
    times.print("Run time, ms", &ratios);
    bench.goal("Raw input: `-O3` run time against `clang -O2`", Goal::AtMost(1.05), times.mean(O3, ClangO2));

    compile_times(bench, &programs)?;

    let sizes = Comparison::new(programs, backends, |program, backends| {
        let build = |&backend| bench.attempt(&program.name, bench.build(program, Raw, backend));
        Ok(backends.iter().map(|backend| Some(build(backend)?.code_bytes as f64 / 1024.0)).collect())
    })?;
    sizes.print("Code, KiB", &ratios);
    bench.goal("Raw input: `-O3` code size against `clang -O2`", Goal::None, sizes.mean(O3, ClangO2));
    Ok(())
}

fn compile_times(bench: &Bench, programs: &[Program]) -> Result<()> {
    let header = ["Reading and compiling, ms", "`-O3`", "`-O2`", "opt and llc -O2", "those / `-O3`", "`-O3` / `-O2`"];
    let (mut table, mut ratios) = (Table::new(header), Vec::new());
    for program in programs {
        eprintln!("compiling {}", program.name);
        let text = std::fs::read_to_string(bench.source(program, Raw.variant())?)?;
        // LLVM's time includes reading, so this does too.
        let time = |level| {
            let pipeline = bench.pipeline(level)?;
            measure::least(bench.args.repeats, || compile_whole(pipeline.clone(), &mut tiedown::llvm::read(&text)?))
        };
        let (top, middle, llvm) = (time(OptLevel::O3)?, time(OptLevel::O2)?, llvm_time(bench, program)?);
        table.figures(&program.name, [top, middle, llvm, llvm / top, top / middle]);
        ratios.push((program.group, llvm / top));
    }
    println!("{table}");
    let mean = |group| geometric_mean(ratios.iter().filter(|it| it.0 == group).map(|it| Some(it.1)));
    let measure = "Raw input: `-O3` compile speed against `opt -O2` with `llc -O2`";
    bench.goal(measure, Goal::AtLeast(20.0), Group::JUDGED.map(mean));
    Ok(())
}

/// The time that `opt -O2` and then `llc -O2` take, neither verifying. That is minutes in all, so each runs once.
fn llvm_time(bench: &Bench, program: &Program) -> Result<f64> {
    let path = bench.path(program, Raw, LlcO2)?;
    let [bitcode, object, record] = ["opt.bc", "opt.o", "opt.ms"].map(|extension| path.with_extension(extension));
    if bench.args.cached
        && let Ok(cached) = std::fs::read_to_string(&record)
    {
        return Ok(cached.parse()?);
    }
    let mut opt = Command::new("opt-19");
    opt.args(["-O2", "-disable-verify"]).arg(bench.source(program, Raw.variant())?).arg("-o").arg(&bitcode);
    let time = measure::least_command(1, &mut opt)?
        + measure::least_command(1, &mut backend::llc(bench.args.cpu, "-O2", &bitcode, &object))?;
    std::fs::write(record, time.to_string())?;
    Ok(time)
}
