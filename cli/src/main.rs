//! The `tiedown` command.
#![deny(unsafe_code)]

mod args;
mod cache;
mod compile;
mod input;
mod job;
mod output;
mod reduce;
mod run;

use std::io::Write;
use std::process::ExitCode;

use annotate_snippets::{Group, Level, Renderer};
use clap::Parser;

use args::{Cli, Command};

/// Why a command failed.
enum Failure {
    /// The command line asks for something impossible.
    Usage(String),
    /// A file could not be read, compiled or written.
    Input(String),
    /// The same, as a finished report with an excerpt.
    Report(String),
}

impl From<tiedown::Error> for Failure {
    fn from(error: tiedown::Error) -> Self {
        Failure::Input(error.to_string())
    }
}

fn usage(error: tiedown::Error) -> Failure {
    Failure::Usage(error.to_string())
}

fn renderer() -> Renderer {
    use std::io::IsTerminal;
    let colour = std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    if colour { Renderer::styled() } else { Renderer::plain() }
}

/// With standard error broken there is nobody left to tell, and the exit status still says what happened.
fn tell(report: &str) {
    _ = writeln!(std::io::stderr(), "{report}");
}

fn execute(command: Command) -> Result<(), Failure> {
    let (inputs, outputs) = command.files();
    output::check_distinct(&inputs, &outputs)?;
    match command {
        Command::Run(args) => run::run(&args),
        Command::Compile(args) => compile::compile(&args),
        Command::Opt(args) => compile::opt(&args),
        Command::Reduce(args) => reduce::reduce(&args),
        Command::Passes(args) => compile::passes(&args),
    }
}

fn main() -> ExitCode {
    let plain = |message| renderer().render(&[Group::with_title(Level::ERROR.primary_title(message))]);
    let (report, status) = match execute(Cli::parse().command) {
        Ok(()) => return ExitCode::SUCCESS,
        Err(Failure::Usage(message)) => (plain(message), 2),
        Err(Failure::Input(message)) => (plain(message), 1),
        Err(Failure::Report(report)) => (report, 1),
    };
    tell(&report);
    ExitCode::from(status)
}
