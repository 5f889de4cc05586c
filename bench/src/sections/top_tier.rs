//! `-O3` on clang's raw output, against all of LLVM on the same file.

use anyhow::Result;
use tiedown::{Batch, OptLevel};

use crate::backend::{self, Backend::*};
use crate::corpus::Input::Raw;
use crate::harness::Bench;
use crate::measure;
use crate::report::{Comparison, Goal};

pub fn run(bench: &Bench) -> Result<()> {
    let (programs, backends) = (bench.programs()?, bench.backends(&[O3, O2, ClangO2]));
    let ratios = [(O3, ClangO2), (O2, ClangO2)];

    let times = Comparison::new(programs.clone(), backends.clone(), |program, all| bench.run_times(program, Raw, all))?;
    times.print("Run time, ms", &ratios);
    bench.goal("Raw input: `-O3` run time against `clang -O2`", Goal::AtMost(1.05), times.mean(O3, ClangO2));

    let compiling = Comparison::new(programs.clone(), backends.clone(), |program, backends| {
        let source = bench.source(program, Raw.variant())?;
        let time = |backend| {
            if backend == ClangO2 {
                let object = bench.path(program, Raw, backend)?.with_extension("o");
                return measure::least_command(1, &mut backend::clang(bench.args.cpu, &source, &object));
            }
            // clang's time includes reading, so this does too.
            let pipeline = bench.pipeline(if backend == O3 { OptLevel::O3 } else { OptLevel::O2 })?;
            let text = std::fs::read_to_string(&source)?;
            let compile = || Ok(pipeline.compile_module(&tiedown::llvm::read(&text)?, Batch::default())?);
            measure::least(bench.args.repeats, compile)
        };
        Ok(backends.iter().map(|&backend| bench.attempt(&program.name, time(backend))).collect())
    })?;
    compiling.print("Reading and compiling, ms", &[(ClangO2, O3), (O3, O2)]);
    bench.goal("Raw input: `clang -O2` compile time against `-O3`", Goal::AtLeast(20.0), compiling.mean(ClangO2, O3));

    let sizes = Comparison::new(programs, backends, |program, backends| {
        let build = |&backend| bench.attempt(&program.name, bench.build(program, Raw, backend));
        Ok(backends.iter().map(|backend| Some(build(backend)?.code_bytes as f64 / 1024.0)).collect())
    })?;
    sizes.print("Code, KiB", &ratios);
    bench.goal("Raw input: `-O3` code size against `clang -O2`", Goal::None, sizes.mean(O3, ClangO2));
    Ok(())
}
