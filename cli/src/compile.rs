//! The commands that write what they compile.

use std::path::Path;

use tiedown::mir::text::print_module;
use tiedown::{Options, Pipeline};

use crate::args::{Compile, Emit, Opt, Passes};
use crate::input::Input;
use crate::job::{self, Job};
use crate::output::write_all;
use crate::{Failure, usage};

pub fn compile(args: &Compile) -> Result<(), Failure> {
    let emit = args.emit.unwrap_or(if args.stop_after.is_some() { Emit::Mir } else { Emit::Obj });
    if args.stop_after.is_some() && matches!(emit, Emit::Obj | Emit::Asm) {
        return Err(Failure::Usage("--stop-after leaves no machine code, so it cannot emit obj or asm".into()));
    }
    let input = Input::read(&args.source.file, args.machine.target.as_deref())?;
    let mut job = Job::standard(input, &args.source, &args.build, args.machine.cpu)?;
    if let Some(pass) = &args.stop_after {
        job.pipeline.stop_after(pass).map_err(usage)?;
    }
    let bytes = match emit {
        Emit::Obj => object(&mut job)?,
        Emit::Asm => assembly(&mut job)?.into_bytes(),
        Emit::Mir => machine_ir(&mut job)?.into_bytes(),
    };
    let stats = job.stats();
    let stats = args.build.stats.as_deref().zip(stats.as_ref().map(String::as_bytes));
    // Freeing a large module takes longer than writing its object.
    std::mem::forget(job);
    write_all(&stats.into_iter().chain([(&*args.output, &*bytes)]).collect::<Vec<_>>())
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

fn print(text: &str) -> Result<(), Failure> {
    write_all(&[(Path::new("-"), text.as_bytes())])
}

fn object(job: &mut Job) -> Result<Vec<u8>, Failure> {
    let functions = job.each(|cx, f, _| cx.compile(f).cloned())?;
    tiedown::elf::write(&**job.pipeline.target(), &job.input.module, &functions)
        .map_err(|error| job.input.report(error))
}

fn assembly(job: &mut Job) -> Result<String, Failure> {
    let listings = job.each(|cx, f, symbols| {
        cx.compile(f)?;
        Ok(cx.assembly(symbols).unwrap_or_default())
    })?;
    Ok(listings.join("\n"))
}

fn machine_ir(job: &mut Job) -> Result<String, Failure> {
    job.input.module.functions = job.each(|cx, f, _| cx.transform(f, &mut |_, _| {}).cloned())?;
    Ok(print_module(&job.input.module, Some(&**job.pipeline.target())))
}
