//! `-O3` on clang's raw output, against all of LLVM on the same file.

use std::process::Command;

use anyhow::Result;
use tiedown::{OptLevel, llvm};

use super::compile::llc_overhead;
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
    let header = [
        "Compile time, ms",
        "Reading",
        "`-O3`",
        "`-O2`",
        "LLVM reading",
        "opt and llc",
        "those / `-O3`",
        "with reading",
    ];
    let (mut table, mut ratios) = (Table::new(header), Vec::new());
    for program in programs {
        eprintln!("compiling {}", program.name);
        let text = std::fs::read_to_string(bench.source(program, Raw.variant())?)?;
        let (read, module) = (measure::least(bench.args.repeats, || Ok(llvm::read(&text)?))?, llvm::read(&text)?);
        let time = |level| {
            (0..bench.args.repeats).try_fold(f64::INFINITY, |least, _| {
                let (pipeline, mut module) = (bench.pipeline(level)?, module.clone());
                let (outcome, time) = measure::timed(|| compile_whole(pipeline, &mut module));
                outcome.map(|_| least.min(time))
            })
        };
        let (top, middle, (their_read, theirs)) =
            (time(OptLevel::O3)?, time(OptLevel::O2)?, llvm_times(bench, program)?);
        let pair = [theirs / top, (their_read + theirs) / (read + top)];
        table.figures(&program.name, [read, top, middle, their_read, theirs].into_iter().chain(pair));
        ratios.push((program.group, pair));
    }
    println!("{table}");
    for (column, how) in ["", ", with starting and reading"].into_iter().enumerate() {
        let mean = |group| geometric_mean(ratios.iter().filter(|it| it.0 == group).map(|it| Some(it.1[column])));
        let measure = format!("Raw input: `-O3` compile speed against `opt -O2` and `llc -O2`{how}");
        bench.goal(&measure, Goal::AtLeast(20.0), Group::JUDGED.map(mean));
    }
    Ok(())
}

/// The time that `opt -O2` and then `llc -O2` take to start and to read, and the rest of their time. Neither verifies.
/// That is minutes in all, so each runs once.
fn llvm_times(bench: &Bench, program: &Program) -> Result<(f64, f64)> {
    let (source, path) = (bench.source(program, Raw.variant())?, bench.path(program, Raw, LlcO2)?);
    let [bitcode, object, record] = ["opt.bc", "opt.o", "opt.ms"].map(|extension| path.with_extension(extension));
    let total = match std::fs::read_to_string(&record) {
        Ok(cached) if bench.args.cached => cached.parse()?,
        _ => {
            let mut opt = Command::new("opt-19");
            measure::least_command(1, opt.args(["-O2", "-disable-verify"]).arg(&source).arg("-o").arg(&bitcode))?
                + measure::least_command(1, &mut backend::llc(bench.args.cpu, "-O2", &bitcode, &object))?
        }
    };
    std::fs::write(record, total.to_string())?;
    let reading = llc_overhead(bench, &source)? + llc_overhead(bench, &bitcode)?;
    Ok((reading, total - reading))
}
