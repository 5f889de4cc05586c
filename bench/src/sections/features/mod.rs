//! Times each feature through the builder, the JIT and the command, in a small function and in a large one.

mod steps;

use std::process::Command;

use anyhow::Result;
use tiedown::gc::Compression;
use tiedown::mir::builder::Builder;
use tiedown::mir::{Module, Type, text};
use tiedown::{Batch, Compiled, Jit};

use self::steps::Feature;
use crate::harness::Bench;
use crate::measure;
use crate::report::{Goal, Table};

const SMALL: i32 = 4;
const LARGE: i32 = 10_000;
/// A small function is timed this many times as often, so that every buffer is warm.
const SMALL_REPEATS: u32 = 50;
const INTERFACES: [&str; 5] = ["Build", "Compile", "Load in a new JIT", "`tiedown run`", "Compile for AArch64"];

pub fn run(bench: &Bench) -> Result<()> {
    let table = |title| Table::new([title].into_iter().chain(INTERFACES));
    let (mut small, mut large) = (table(&*format!("{SMALL} uses, us")), table(&*format!("{LARGE} uses, ns each")));
    let mut worst = 0.0f64;
    for feature in steps::ALL {
        eprintln!("timing {}", feature.name);
        let few = times(bench, feature, SMALL, bench.args.repeats * SMALL_REPEATS)?;
        let many = times(bench, feature, LARGE, bench.args.repeats)?;
        small.figures(feature.name, few.map(|time| time * 1e3));
        large.figures(feature.name, many.map(|time| time * 1e6 / f64::from(LARGE)));
        let tenth = times_to_jit(bench, feature, LARGE / 10, bench.args.repeats)?;
        worst = worst.max(many[..tenth.len()].iter().sum::<f64>() / tenth.iter().sum::<f64>());
    }
    println!("{small}\n{large}");
    bench.goal("Time for ten times the uses, from builder to JIT, worst feature", Goal::None, [Some(worst), None]);
    Ok(())
}

/// The time for each of [`INTERFACES`].
fn times(bench: &Bench, feature: &Feature, uses: i32, repeats: u32) -> Result<[f64; 5]> {
    let [build, compile, load] = times_to_jit(bench, feature, uses, repeats)?;
    let mut b = Builder::new(Type::I64);

    let x86 = bench.args.cpu.target();
    let file = bench.folder("features")?.join("input.mir");
    std::fs::write(&file, text::print_module(&feature.build(&mut b, x86.name(), uses)?, Some(&*x86)))?;
    let mut command = Command::new(bench.command_line()?);
    command.arg("run").arg(file).args([&format!("-{:?}", feature.level), "--jobs=1"]);
    let run = measure::least_command(bench.args.repeats, &mut command)?;

    let aarch64 = bench.pipeline_for(tiedown::target("aarch64")?, feature.level)?;
    let module = feature.build(&mut b, aarch64.target().name(), uses)?;
    let foreign = measure::least(repeats, || Ok(aarch64.compile_module(&module, Batch::default())?))?;
    Ok([build, compile, load, run, foreign])
}

/// The times to build, to compile and to load.
fn times_to_jit(bench: &Bench, feature: &Feature, uses: i32, repeats: u32) -> Result<[f64; 3]> {
    let (mut b, x86) = (Builder::new(Type::I64), bench.pipeline(feature.level)?);
    let module = feature.build(&mut b, x86.target().name(), uses)?;
    let compiled = x86.compile_module(&module, Batch::default())?;
    Ok([
        measure::least(repeats, || Ok(feature.build(&mut b, x86.target().name(), uses)?))?,
        measure::least(repeats, || Ok(x86.compile_module(&module, Batch::default())?))?,
        measure::least(repeats, || load(&module, &compiled))?,
    ])
}

fn load(module: &Module, compiled: &[Compiled]) -> Result<()> {
    let jit = Jit::new()?;
    jit.set_compression(Compression { base: 0, shift: 3 })?;
    Ok(jit.load(module, compiled).map(drop)?)
}
