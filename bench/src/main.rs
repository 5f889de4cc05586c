//! Measures Tiedown beside Cranelift and LLVM, and prints Markdown tables.
//!
//! To add a section, write a `fn run(&Bench) -> Result<()>` in `sections` and give it a row in [`sections::ALL`].

mod backend;
mod corpus;
mod cranelift;
mod harness;
mod measure;
mod report;
mod sections;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::builder::PossibleValuesParser;
use clap::{Parser, ValueEnum};

use crate::backend::Backend;
use crate::harness::Bench;

/// The instructions that every backend may use.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Cpu {
    /// Plain x86-64.
    Baseline,
    /// With SSE4.1, POPCNT, LZCNT, BMI1, BMI2 and AVX.
    Modern,
}

/// Measures Tiedown beside Cranelift and LLVM. Tables go to standard output, and progress to standard error.
#[derive(Parser)]
pub struct Args {
    /// The sections to run [default: all]
    #[arg(value_parser = PossibleValuesParser::new(sections::ALL.iter().map(|section| section.name)))]
    pub sections: Vec<String>,
    /// Measure only these programs of the corpus
    #[arg(long, short, value_delimiter = ',')]
    pub programs: Vec<String>,
    /// Measure only these backends
    #[arg(long, short, value_delimiter = ',')]
    pub backends: Vec<Backend>,
    /// Leave out the held-out programs, as when tuning
    #[arg(long)]
    pub no_held_out: bool,
    /// How many times each measurement is taken; the least is kept
    #[arg(long, short, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    pub repeats: u32,
    /// The work that each program does, where 1 is about half a second
    #[arg(long, default_value_t = 0.4)]
    pub work: f64,
    /// The instructions that every backend may use
    #[arg(long, value_enum, default_value_t = Cpu::Baseline)]
    pub cpu: Cpu,
    /// Turn off these passes of Tiedown
    #[arg(long, value_delimiter = ',')]
    pub disable: Vec<String>,
    /// Take LLVM's compile times from an earlier run, if there was one
    #[arg(long)]
    pub cached: bool,
    /// Where objects and executables go
    #[arg(long, default_value_os_t = harness::repository().join("target/bench"))]
    pub out: PathBuf,
    /// Where the corpus is built, unless it is there already [default: OUT/corpus]
    #[arg(long)]
    pub corpus: Option<PathBuf>,
    /// Where charts go [default: OUT]
    #[arg(long)]
    pub charts: Option<PathBuf>,
    /// The `tiedown` command to measure [default: the release build, made if need be]
    #[arg(long)]
    pub tiedown: Option<PathBuf>,
}

fn main() -> Result<()> {
    if let [_, flag, program, args @ ..] = &std::env::args_os().collect::<Vec<_>>()[..]
        && flag == measure::PEAK_MEMORY
    {
        return measure::print_peak_memory(program, args);
    }
    let bench = Bench::new(Args::parse())?;
    bench.describe()?;
    for section in sections::ALL {
        if bench.args.sections.is_empty() || bench.args.sections.iter().any(|name| name == section.name) {
            println!("## {}\n", section.title);
            bench.attempt(section.name, (section.run)(&bench));
        }
    }
    bench.print_goals();
    let failures = bench.failures();
    ensure!(failures.is_empty(), "some measurements are missing:\n{}", failures.join("\n"));
    Ok(())
}
