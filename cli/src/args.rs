//! The command line.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::builder::PossibleValuesParser;
use clap::{Args, Parser, Subcommand, ValueEnum};

const EXAMPLES: &str = "\
Examples:
  tiedown run program.ll -- first second
  tiedown compile program.ll -o program.o && gcc program.o -lm
  tiedown compile kernel.mir --target hexagon --emit asm -o -
  tiedown opt kernel.mir --passes legalise,select

Bad input exits with 1, and bad usage with 2.";

/// Compiles machine IR or LLVM IR, and runs it or writes it out.
#[derive(Parser)]
#[command(name = "tiedown", version, after_help = EXAMPLES)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// JIT-compile a program, run its main, and exit with its status
    Run(Run),
    /// Write an object file, assembly, machine IR, or a view of the passes
    Compile(Compile),
    /// Run the named passes and print the machine IR
    Opt(Opt),
    /// Shrink a module that the compiler fails on, or that a command finds interesting
    Reduce(Reduce),
    /// List the passes that a target and tier run, in order
    Passes(Passes),
}

impl Command {
    /// The files that it reads, and those that it writes.
    pub fn files(&self) -> (Vec<&Path>, Vec<&Path>) {
        match self {
            Command::Run(args) => {
                let inputs = args.load.iter().map(Path::new).chain([&*args.source.file]);
                (inputs.collect(), args.build.stats.as_deref().into_iter().collect())
            }
            Command::Compile(args) => {
                (vec![&args.source.file], [&*args.output].into_iter().chain(args.build.stats.as_deref()).collect())
            }
            Command::Opt(args) => (vec![&args.source.file], vec![Path::new("-")]),
            Command::Reduce(args) => (vec![&args.source.file], vec![&args.output]),
            Command::Passes(_) => Default::default(),
        }
    }
}

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    pub source: Source,
    #[command(flatten)]
    pub build: Build,
    /// Load a shared library first, for the program to import from; libc and libm are always there
    #[arg(long, value_name = "LIB")]
    pub load: Vec<OsString>,
    /// The instruction sets that the code may use
    #[arg(long, default_value = "host")]
    pub cpu: Cpu,
    /// Keep the compiled code in this folder, and use it if nothing has changed
    #[arg(long, value_name = "DIR")]
    pub cache: Option<PathBuf>,
    /// List the functions in /tmp/perf-PID.map, so that perf shows their names
    #[arg(long)]
    pub perf: bool,
    /// Show the functions' names and frames to gdb
    #[arg(long)]
    pub gdb: bool,
    /// The program's arguments
    #[arg(last = true)]
    pub args: Vec<OsString>,
}

#[derive(Args)]
pub struct Compile {
    #[command(flatten)]
    pub source: Source,
    /// The file to write, or - for standard output; a failure leaves it untouched
    #[arg(short, long, value_name = "OUT")]
    pub output: PathBuf,
    #[command(flatten)]
    pub machine: Machine,
    /// What to write [default: obj, or mir with --stop-after]
    #[arg(long)]
    pub emit: Option<Emit>,
    /// Run no pass after this one
    #[arg(long, value_name = "PASS")]
    pub stop_after: Option<String>,
    /// Show only this function, in anything but an object
    #[arg(long, value_name = "NAME")]
    pub function: Vec<String>,
    #[command(flatten)]
    pub build: Build,
}

#[derive(Args)]
pub struct Opt {
    #[command(flatten)]
    pub source: Source,
    /// The passes, in order
    #[arg(long, value_name = "A,B", value_delimiter = ',', required = true)]
    pub passes: Vec<String>,
    #[command(flatten)]
    pub machine: Machine,
    /// The tier that the passes work for
    #[arg(short = 'O', default_value = "2")]
    pub level: Level,
}

#[derive(Args)]
pub struct Reduce {
    #[command(flatten)]
    pub source: Source,
    /// The .mir file to write
    #[arg(short, long, value_name = "OUT", default_value = "-")]
    pub output: PathBuf,
    #[command(flatten)]
    pub machine: Machine,
    /// The tier that fails
    #[arg(short = 'O', default_value = "2")]
    pub level: Level,
    /// Keep what makes this command exit with 0, given a .mir file as its last argument [default: keep the compiler's error]
    #[arg(last = true)]
    pub command: Vec<OsString>,
}

#[derive(Args)]
pub struct Passes {
    #[command(flatten)]
    pub machine: Machine,
    /// The tier
    #[arg(short = 'O', default_value = "2")]
    pub level: Level,
}

/// The input, and how it is checked.
#[derive(Args)]
pub struct Source {
    /// A .mir or .ll file, or - for standard input
    pub file: PathBuf,
    /// Trust the input to be valid
    #[arg(long)]
    pub no_verify: bool,
    /// Verify after every pass, and check each allocation
    #[arg(long, hide = true)]
    pub check: bool,
    /// Allocate with as few registers as possible
    #[arg(long, hide = true)]
    pub few_registers: bool,
    /// Duplicate every tail that may be duplicated
    #[arg(long, hide = true)]
    pub duplicate_every_tail: bool,
}

#[derive(Args)]
pub struct Machine {
    /// The target [default: the one that the input names, or x86_64]
    #[arg(long, value_parser = PossibleValuesParser::new(tiedown::TARGETS))]
    pub target: Option<String>,
    /// The instruction sets that the code may use
    #[arg(long, default_value = "baseline")]
    pub cpu: Cpu,
}

/// How the pipeline runs.
#[derive(Args)]
pub struct Build {
    /// The tier
    #[arg(short = 'O', default_value = "2", overrides_with = "level")]
    pub level: Level,
    /// Leave a pass out; `tiedown passes` lists them
    #[arg(long, value_name = "PASS", value_delimiter = ',')]
    pub disable: Vec<String>,
    /// Poll the i32 gc_poll_requested on entries and back edges of GC functions, and call gc_poll when it is set
    #[arg(long)]
    pub place_polls: bool,
    /// Compile on this many threads; the output is the same
    #[arg(short, long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub jobs: u16,
    /// Write times, sizes and counts as JSON
    #[arg(long, value_name = "FILE.json")]
    pub stats: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Level {
    /// Only what correctness needs, with the single-pass allocator
    #[value(name = "0")]
    O0,
    /// The passes that are cheap, with the backtracking allocator
    #[value(name = "2")]
    O2,
    /// Also inlining, and the passes that remove accesses and checks across blocks and loops
    #[value(name = "3")]
    O3,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Cpu {
    /// What every processor of the target has
    Baseline,
    /// The x86-64-v2 level
    V2,
    /// The x86-64-v3 level
    V3,
    /// Armv8.1, which has atomic instructions
    #[value(name = "armv8.1")]
    Armv81,
    /// What this processor has
    #[value(alias = "native")]
    Host,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Emit {
    /// A relocatable ELF object
    Obj,
    /// An assembly listing
    Asm,
    /// Machine IR, as the last pass leaves it
    Mir,
    /// A page with a column for each pass, and register pressure
    Html,
    /// The control flow graph for Graphviz, as the last pass leaves it
    Dot,
}
