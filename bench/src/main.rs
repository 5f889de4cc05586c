//! Measures Tiedown beside Cranelift and LLVM, and judges it by its goals.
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
use crate::report::{Results, manual};

/// The instructions that every backend may use.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Cpu {
    /// Plain x86-64.
    Baseline,
    /// With SSE4.1, POPCNT, LZCNT, BMI1, BMI2 and AVX.
    Modern,
}

/// Measures Tiedown beside Cranelift and LLVM. The table of goals goes to standard output, and progress to
/// standard error. Each section saves its results in OUT/results, so processes with one OUT may take sections in turn.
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
    /// Print every section's full tables too
    #[arg(long)]
    pub tables: bool,
    /// Measure nothing, and take the results that the sections last saved
    #[arg(long)]
    pub saved: bool,
    /// Write the goals of every section that has saved its results between the markers of this page, and the charts beside it
    #[arg(long, value_name = "PAGE")]
    pub manual: Option<PathBuf>,
    /// The `tiedown` command to measure [default: the release build, made if need be]
    #[arg(long)]
    pub tiedown: Option<PathBuf>,
    /// The `pebble` example as the first release built it, to compare today's with
    #[arg(long)]
    pub first_pebble: Option<PathBuf>,
}

fn main() -> Result<()> {
    if let [_, flag, program, args @ ..] = &std::env::args_os().collect::<Vec<_>>()[..]
        && flag == measure::PEAK_MEMORY
    {
        return measure::print_peak_memory(program, args);
    }
    let bench = Bench::new(Args::parse())?;
    let (args, folder) = (&bench.args, bench.results_folder()?);
    // A page without markers is better found now than after the run.
    args.manual.as_deref().map(manual::read_page).transpose()?;
    let is_chosen = |name: &str| args.sections.is_empty() || args.sections.iter().any(|chosen| chosen == name);
    for section in sections::ALL.iter().filter(|section| is_chosen(section.name)) {
        if !args.saved {
            bench.run(section)?;
        }
        let tables = bench.tables_of(section)?;
        if args.tables && tables.exists() {
            print!("{}", std::fs::read_to_string(tables)?);
        }
    }

    let load = |names: &[&str]| -> Result<Vec<_>> {
        names.iter().filter_map(|name| Results::load(&folder, name).transpose()).collect()
    };
    let mut names: Vec<_> = sections::ALL.iter().map(|section| section.name).collect();
    if let Some(page) = &args.manual {
        let all = load(&names)?;
        ensure!(!all.is_empty(), "{} has no results", folder.display());
        for results in all.iter().filter(|results| results.commit != all[0].commit) {
            eprintln!("`{}` measured {}, and `{}` {}", results.section, results.commit, all[0].section, all[0].commit);
        }
        manual::write(page, &folder, &all, &names)?;
    }
    names.retain(|name| is_chosen(name));
    let chosen = load(&names)?;
    println!("## Goals\n\n{}", manual::summary(&chosen, &names));
    let failures: Vec<_> = chosen.into_iter().flat_map(|results| results.failures).collect();
    ensure!(failures.is_empty(), "some measurements are missing:\n{}", failures.join("\n"));
    Ok(())
}
