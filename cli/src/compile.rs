//! The commands that write what they compile.

use std::path::Path;

use tiedown::elf::Sparse;
use tiedown::mir::text::{Printer, print_module};
use tiedown::mir::{MachineFunction, Module, view};
use tiedown::{Context, Options, Pipeline};

use crate::args::{Compile, Emit, Opt, Passes};
use crate::input::Input;
use crate::job::{self, Job};
use crate::output::{write_all, write_sparse};
use crate::{Failure, usage};

pub fn compile(args: &Compile) -> Result<(), Failure> {
    let emit = args.emit.unwrap_or(if args.stop_after.is_some() { Emit::Mir } else { Emit::Obj });
    if args.stop_after.is_some() && matches!(emit, Emit::Obj | Emit::Asm) {
        return Err(Failure::Usage("--stop-after leaves no machine code, so it cannot emit obj or asm".into()));
    }
    if emit == Emit::Obj && !args.function.is_empty() {
        return Err(Failure::Usage("an object holds every function, so --function needs another --emit".into()));
    }
    if args.build.stats.is_some() && !matches!(emit, Emit::Obj | Emit::Asm | Emit::Mir) {
        return Err(Failure::Usage("--stats needs --emit obj, asm or mir".into()));
    }
    let input = Input::read(&args.source.file, args.machine.target.as_deref())?;
    let mut job = Job::standard(input, &args.source, &args.build, args.machine.cpu)?;
    job.inline(args.function.is_empty())?;
    keep_only(&mut job.input.module, &args.function)?;
    if let Some(pass) = &args.stop_after {
        job.pipeline.stop_after(pass).map_err(usage)?;
    }
    let bytes = match emit {
        Emit::Obj => object(&mut job)?,
        Emit::Asm => assembly(&mut job)?.into_bytes().into(),
        Emit::Mir => machine_ir(&mut job)?.into_bytes().into(),
        Emit::Html => page(&job, &args.source.file.to_string_lossy())?.into_bytes().into(),
        Emit::Dot => graph(&mut job)?.into_bytes().into(),
    };
    let stats = args.build.stats.as_deref().zip(job.stats().map(|stats| stats.into_bytes().into()));
    // Freeing a large module takes longer than writing its object.
    std::mem::forget(job);
    write_sparse(stats.into_iter().chain([(&*args.output, bytes)]))
}

pub fn opt(args: &Opt) -> Result<(), Failure> {
    let input = Input::read(&args.source.file, args.machine.target.as_deref())?;
    let (target, options) =
        (job::target(&input.module.target, args.machine.cpu)?, job::options(&args.source, args.level));
    let names = args.passes.iter().map(|name| name.trim()).filter(|name| !name.is_empty());
    let pipeline = Pipeline::only(target, options, names).map_err(usage)?;
    print(&machine_ir(&mut Job::new(input, pipeline))?)
}

pub fn passes(args: &Passes) -> Result<(), Failure> {
    let target = job::target(args.machine.target.as_deref().unwrap_or(tiedown::TARGETS[0]), args.machine.cpu)?;
    let pipeline = Pipeline::new(target, Options { level: args.level.into(), ..Options::default() });
    print(&pipeline.passes().flat_map(|name| [name, "\n"]).collect::<String>())
}

fn keep_only(module: &mut Module, names: &[String]) -> Result<(), Failure> {
    if let Some(name) = names.iter().find(|name| module.functions.iter().all(|f| f.name != **name)) {
        return Err(Failure::Usage(format!("the module defines no function named {name:?}")));
    }
    module.functions.retain(|f| names.is_empty() || names.contains(&f.name));
    Ok(())
}

fn print(text: &str) -> Result<(), Failure> {
    write_all(&[(Path::new("-"), text.as_bytes())])
}

fn object(job: &mut Job) -> Result<Sparse, Failure> {
    let functions = job.each(|cx, f, _| cx.compile(f).cloned())?;
    tiedown::elf::write_sparse(&**job.pipeline.target(), &job.input.module, &functions)
        .map_err(|error| job.input.report(error))
}

fn assembly(job: &mut Job) -> Result<String, Failure> {
    let listings = job.each(|cx, f, symbols| {
        cx.compile(f)?;
        Ok(cx.assembly(symbols).unwrap_or_default())
    })?;
    tiedown::mir::verify::native_boundaries(&job.input.module, &**job.pipeline.target())
        .map_err(|error| job.input.report(error))?;
    Ok(listings.join("\n"))
}

fn transformed(job: &mut Job) -> Result<Vec<MachineFunction>, Failure> {
    job.each(|cx, f, _| cx.transform(f, &mut |_, _| {}).cloned())
}

fn graph(job: &mut Job) -> Result<String, Failure> {
    let functions = transformed(job)?;
    Ok(view::dot(
        &functions,
        Printer { symbols: Some(&job.input.module.symbols), target: Some(&**job.pipeline.target()) },
    ))
}

fn page(job: &Job, title: &str) -> Result<String, Failure> {
    let (module, target) = (&job.input.module, &**job.pipeline.target());
    let (mut page, mut cx) = (view::Page::new(title, &module.symbols, target), Context::new(&job.pipeline));
    for f in &module.functions {
        // The page takes only valid functions.
        tiedown::mir::verify::verify_function(f, Some(target)).map_err(|error| job.input.report(error))?;
        page.function(f);
        cx.transform(f, &mut |name, f| page.pass(name, f)).map_err(|error| job.input.report(error))?;
    }
    Ok(page.finish())
}

fn machine_ir(job: &mut Job) -> Result<String, Failure> {
    job.input.module.functions = transformed(job)?;
    Ok(print_module(&job.input.module, Some(&**job.pipeline.target())))
}
