//! Hexagon: executed packets, code size and compile time beside `llc -O2`.

use std::path::Path;
use std::process::Command;

use anyhow::{Context as _, Result, ensure};
use tiedown::{Batch, Context, Options, Pipeline};

use super::compile;
use crate::backend::{self, Backend::*};
use crate::harness::{Bench, repository};
use crate::measure;
use crate::report::{Comparison, Goal};

/// Millions of packets, KiB and milliseconds, each for Tiedown and for `llc`.
type Figures = [[f64; 2]; 3];

pub fn run(bench: &Bench) -> Result<()> {
    let mut tables = [(); 3].map(|()| Comparison { backends: vec![O2, LlcO2], rows: Vec::new() });
    for program in bench.programs()? {
        // Only the programs that need no C library are built for Hexagon.
        let source = bench.source(&program, "hexagon")?;
        if source.exists()
            && let Some(figures) = bench.attempt(&program.name, compare(bench, &program.name, &source))
        {
            for (table, pair) in tables.iter_mut().zip(figures) {
                table.rows.push((program.clone(), pair.map(Some).to_vec()));
            }
        }
    }
    let [packets, bytes, times] = tables;
    packets.print("Packets, millions", &[(O2, LlcO2)]);
    bytes.print("KiB", &[(O2, LlcO2)]);
    times.print("Compile, ms", &[(LlcO2, O2)]);
    bench.goal("Hexagon `-O2` packets against `llc -O2`", Goal::AtMost(1.25), packets.mean(O2, LlcO2));
    bench.goal("Hexagon `-O2` code size against `llc -O2`", Goal::AtMost(1.3), bytes.mean(O2, LlcO2));
    bench.goal("Hexagon `-O2` compile speed against `llc -O2`", Goal::AtLeast(20.0), times.mean(LlcO2, O2));
    Ok(())
}

fn compare(bench: &Bench, name: &str, source: &Path) -> Result<Figures> {
    eprintln!("measuring {name} on Hexagon");
    let folder = bench.folder("hexagon")?;
    let [ours, theirs] = ["tiedown", "llc"].map(|backend| folder.join(format!("{name}-{backend}.o")));

    let module = bench.module(source)?;
    let mut pipeline = Pipeline::new(tiedown::target("hexagon")?, Options { verify: false, ..Options::default() });
    bench.args.disable.iter().try_for_each(|pass| pipeline.disable(pass))?;
    let functions = pipeline.compile_module(&module, Batch::default())?;
    let our_bytes = backend::write_object(&**pipeline.target(), &module, &functions, &ours)?;
    let mut cx = Context::new(&pipeline);
    let compile_all = || Ok(module.functions.iter().try_for_each(|f| cx.compile(f).map(drop))?);
    let our_time = measure::least(bench.args.repeats + 1, compile_all)?;

    let mut llc = Command::new(repository().join("testbed/hexagon/with-llvm"));
    let their_time = measure::least_command(bench.args.repeats, llc.arg(source).arg(&theirs))?;
    let their_time = their_time - compile::llc_overhead(bench, source)?;

    let ((printed, our_packets), (expected, their_packets)) = (execute(&ours)?, execute(&theirs)?);
    ensure!(printed == expected, "it printed {printed:?}, and llc's build printed {expected:?}");
    let sizes = [our_bytes, backend::llc_code_bytes(&theirs)?].map(|bytes| bytes as f64 / 1024.0);
    Ok([[our_packets / 1e6, their_packets / 1e6], sizes, [our_time, their_time]])
}

/// What a program prints, and how many packets it takes.
fn execute(object: &Path) -> Result<(String, f64)> {
    let executable = object.with_extension("");
    measure::output(Command::new(repository().join("testbed/hexagon/link")).arg(object).arg(&executable))?;
    let output = measure::output(Command::new("sh").args(["-c", "exec qemu-hexagon \"$0\" 2>&1"]).arg(&executable))?;
    let (printed, packets) = output.rsplit_once("packets=").context("the program did not count its packets")?;
    Ok((printed.to_owned(), packets.trim().parse()?))
}
