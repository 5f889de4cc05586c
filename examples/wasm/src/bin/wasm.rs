//! The `wasm` command.

use std::io::{stderr, stdin, stdout};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, ValueEnum};
use tiedown::{OptLevel, Pipeline};
use tiedown_wasm::wasi::{self, Process};
use tiedown_wasm::{Engine, Error, Store, Val, ValType};

/// Runs a WebAssembly module: a WASI command, or one of its exports.
#[derive(Parser)]
struct Args {
    /// The tier
    #[arg(short = 'O', default_value = "2")]
    level: Level,
    /// Keep compiled code in this folder, which only you may write
    #[arg(long, value_name = "DIR")]
    cache: Option<PathBuf>,
    /// Call this export with the arguments, and print its results
    #[arg(long, value_name = "EXPORT")]
    invoke: Option<String>,
    /// The module, in the binary format
    file: PathBuf,
    /// The program's arguments
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Level {
    #[value(name = "0")]
    O0,
    #[value(name = "2")]
    O2,
    #[value(name = "3")]
    O3,
}

fn parse(text: &str, ty: ValType) -> Result<Val, Error> {
    let value = match ty {
        ValType::I32 => text.parse().ok().map(Val::I32),
        ValType::I64 => text.parse().ok().map(Val::I64),
        ValType::F32 => text.parse().ok().map(Val::F32),
        ValType::F64 => text.parse().ok().map(Val::F64),
        ValType::V128 => text.parse().ok().map(Val::V128),
        ValType::Ref(_) => None,
    };
    value.ok_or_else(|| Error::Usage(format!("{text:?} is not a value of type {ty}")))
}

fn run(args: &Args) -> Result<(), Error> {
    let bytes = std::fs::read(&args.file).map_err(|error| Error::Usage(error.to_string()))?;
    let level = match args.level {
        Level::O0 => OptLevel::O0,
        Level::O2 => OptLevel::O2,
        Level::O3 => OptLevel::O3,
    };
    let mut engine = Engine::new(Pipeline::host(level))?;
    if let Some(folder) = &args.cache {
        // SAFETY: the user vouches for the folder.
        engine = unsafe { engine.with_cache(folder) };
    }
    let (module, mut store) = (engine.compile(&bytes)?, Store::new(&engine));
    let arguments = [args.file.display().to_string()].into_iter().chain(args.arguments.iter().cloned()).collect();
    let process = Process { arguments, input: Box::new(stdin()), outputs: [Box::new(stdout()), Box::new(stderr())] };
    wasi::define(&mut store, &module, process);
    let instance = store.instantiate(&module)?;

    let Some(export) = &args.invoke else { return store.call(instance, "_start", &[]).map(drop) };
    let ty = store.function_type(instance, export)?;
    if ty.params().len() != args.arguments.len() {
        return Err(Error::Usage(format!("{export:?} has the type {ty}, and got {} arguments", args.arguments.len())));
    }
    let values = args.arguments.iter().zip(ty.params()).map(|(text, &ty)| parse(text, ty));
    let results = store.call(instance, export, &values.collect::<Result<Vec<_>, _>>()?)?;
    results.iter().for_each(|result| println!("{result:?}"));
    Ok(())
}

fn main() -> ExitCode {
    let args = Args::parse();
    match run(&args) {
        Ok(()) => ExitCode::SUCCESS,
        Err(Error::Exit(status)) => ExitCode::from(status as u8),
        Err(error) => {
            eprintln!("{}: {error}", args.file.display());
            ExitCode::FAILURE
        }
    }
}
