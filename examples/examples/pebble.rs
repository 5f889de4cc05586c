//! The `pebble` command.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use clap::{Parser, ValueEnum};
use pebble::Settings;
use tiedown::OptLevel;

/// Runs a Pebble program.
#[derive(Parser)]
struct Args {
    /// The program
    file: PathBuf,
    /// What runs it
    #[arg(long, default_value = "tiered")]
    mode: Mode,
    /// Move every object at every allocation
    #[arg(long)]
    collect_always: bool,
    /// Make every N-th guard fail
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    fail_every: Option<u64>,
    /// Say how often it compiled, deoptimised and collected
    #[arg(long)]
    counts: bool,
    /// Time every mode, compiling included, and check that they print the same
    #[arg(long, conflicts_with_all = ["mode", "collect_always", "fail_every", "counts"])]
    benchmark: bool,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Mode {
    /// No JIT
    Interpreter,
    /// -O0 from the first call
    Baseline,
    /// -O3 from the first call
    Optimised,
    /// As tiered, with -O2 in place of -O3
    TieredO2,
    /// Each in turn, as a function gets hot
    Tiered,
}

impl Mode {
    fn settings(self) -> Settings {
        match self {
            Mode::Interpreter => Settings::INTERPRETER,
            Mode::Baseline => Settings::BASELINE,
            Mode::Optimised => Settings::OPTIMISED,
            Mode::TieredO2 => Settings { optimiser: OptLevel::O2, ..Settings::default() },
            Mode::Tiered => Settings::default(),
        }
    }
}

fn benchmark(source: &str) -> Result<(), Box<dyn std::error::Error>> {
    let mut reference = None;
    for &mode in Mode::value_variants() {
        let (mut best, mut output) = (f64::INFINITY, Vec::new());
        for _ in 0..3 {
            output.clear();
            let start = Instant::now();
            pebble::run(source, mode.settings(), &mut output)?;
            best = best.min(start.elapsed().as_secs_f64());
        }
        let (interpreted, expected) = reference.get_or_insert((best, output.clone()));
        if output != *expected {
            return Err(format!("{mode:?} prints something else than the interpreter").into());
        }
        println!("{:<12}{:>9.1} ms{:>7.1}x", format!("{mode:?}"), best * 1e3, *interpreted / best);
    }
    Ok(())
}

fn run(args: &Args) -> Result<(), Box<dyn std::error::Error>> {
    let source = std::fs::read_to_string(&args.file)?;
    if args.benchmark {
        return benchmark(&source);
    }
    let settings =
        Settings { collect_always: args.collect_always, fail_every: args.fail_every, ..args.mode.settings() };
    let counts = pebble::run(&source, settings, &mut std::io::stdout())?;
    if args.counts {
        eprintln!("{counts:?}");
    }
    Ok(())
}

fn main() -> ExitCode {
    let args = Args::parse();
    run(&args).map_or_else(
        |error| {
            eprintln!("{}: {error}", args.file.display());
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
