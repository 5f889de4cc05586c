//! Times each feature through the builder, the JIT and the command, in a small function and in a large one.

mod steps;

use std::process::Command;

use anyhow::Result;
use tiedown::gc::Compression;
use tiedown::mir::builder::Builder;
use tiedown::mir::{Module, Type, text};
use tiedown::{Batch, Compiled, Jit, Options, Pipeline};

use self::steps::Feature;
use crate::harness::Bench;
use crate::measure;
use crate::report::{Goal, Table};

const SMALL: i32 = 4;
const LARGE: i32 = 10_000;
/// A small function is timed this many times as often, so that every buffer is warm.
const SMALL_REPEATS: u32 = 50;
const INTERFACES: [&str; 5] = ["Build", "Compile", "For AArch64", "Load in a new JIT", "`tiedown run`"];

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
        let tenth = times(bench, feature, LARGE / 10, bench.args.repeats)?;
        let to_jit = |[build, compile, _, load, _]: [f64; 5]| build + compile + load;
        worst = worst.max(to_jit(many) / to_jit(tenth));
    }
    println!("{small}\n{large}");
    bench.goal("Time for ten times the uses, from builder to JIT, worst feature", Goal::None, [Some(worst), None]);
    Ok(())
}

/// The time for each of [`INTERFACES`].
fn times(bench: &Bench, feature: &Feature, uses: i32, repeats: u32) -> Result<[f64; 5]> {
    let mut b = Builder::new(Type::I64);
    let x86 = bench.pipeline(feature.level)?;
    let options = Options { level: feature.level, verify: false, ..Options::default() };
    let aarch64 = Pipeline::new(tiedown::target("aarch64")?, options);
    let module = feature.build(&mut b, x86.target().name(), uses)?;
    let foreign = feature.build(&mut b, aarch64.target().name(), uses)?;
    let compiled = x86.compile_module(&module, Batch::default())?;

    let file = bench.folder("features")?.join("input.mir");
    std::fs::write(&file, text::print_module(&module, Some(&**x86.target())))?;
    let mut command = Command::new(bench.command_line()?);
    command.arg("run").arg(file).args([&format!("-{:?}", feature.level), "--jobs=1"]);
    Ok([
        measure::least(repeats, || Ok(feature.build(&mut b, x86.target().name(), uses)?))?,
        measure::least(repeats, || Ok(x86.compile_module(&module, Batch::default())?))?,
        measure::least(repeats, || Ok(aarch64.compile_module(&foreign, Batch::default())?))?,
        measure::least(repeats, || load(&module, &compiled))?,
        measure::least_command(bench.args.repeats, &mut command)?,
    ])
}

fn load(module: &Module, compiled: &[Compiled]) -> Result<()> {
    let jit = Jit::new()?;
    jit.set_compression(Compression { base: 0, shift: 3 })?;
    Ok(jit.load(module, compiled).map(drop)?)
}
