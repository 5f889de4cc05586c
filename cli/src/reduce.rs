//! `tiedown reduce`: shrinks a module while something stays true of it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::{Command, Stdio};

use tiedown::mir::text::print_module;
use tiedown::mir::verify::verify_module;
use tiedown::mir::{Module, Target};
use tiedown::{Batch, Options, Pipeline};

use crate::args::Reduce;
use crate::input::Input;
use crate::output::write_all;
use crate::{Failure, job};

pub fn reduce(args: &Reduce) -> Result<(), Failure> {
    let input = Input::read(&args.source.file, args.machine.target.as_deref())?;
    let (module, target) = (&input.module, job::target(&input.module.target, args.machine.cpu)?);
    verify_module(module, Some(&*target)).map_err(|error| input.report(error))?;
    let shrink = |keep: &mut dyn FnMut(&Module) -> bool| tiedown::mir::reduce::reduce(module, Some(&*target), keep);
    let reduced = if args.command.is_empty() {
        let pipeline = Pipeline::new(target.clone(), Options { check: true, ..job::options(&args.source, args.level) });
        // Every candidate that is kept may panic.
        std::panic::set_hook(Box::new(|_| {}));
        let wanted = failure(&pipeline, module).ok_or_else(|| {
            Failure::Input(
                "the module compiles, so there is nothing to keep; give a command after -- to say what is".into(),
            )
        })?;
        shrink(&mut |candidate| failure(&pipeline, candidate).as_ref() == Some(&wanted))
    } else {
        if !succeeds(args, module, &*target)
            .map_err(|error| Failure::Input(format!("cannot run the command: {error}")))?
        {
            return Err(Failure::Input("the command does not exit with 0 for the module as it is".into()));
        }
        shrink(&mut |candidate| succeeds(args, candidate, &*target).unwrap_or(false))
    };
    write_all(&[(&args.output, print_module(&reduced, Some(&*target)).as_bytes())])
}

/// The message of the error or panic that compiling ends in, without the numbers, which change as the module shrinks.
fn failure(pipeline: &Pipeline, module: &Module) -> Option<String> {
    let message = match catch_unwind(AssertUnwindSafe(|| pipeline.compile_module(module, Batch::default()))) {
        Ok(result) => result.err()?.details().message.clone(),
        Err(panic) => match panic.downcast::<String>() {
            Ok(message) => *message,
            Err(panic) => panic.downcast_ref::<&str>().unwrap_or(&"").to_string(),
        },
    };
    Some(message.replace(|c: char| c.is_ascii_digit(), ""))
}

fn succeeds(args: &Reduce, module: &Module, target: &dyn Target) -> std::io::Result<bool> {
    let file = tempfile::Builder::new().suffix(".mir").tempfile()?;
    std::fs::write(&file, print_module(module, Some(target)))?;
    let mut command = Command::new(&args.command[0]);
    command.args(&args.command[1..]).arg(file.path()).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    Ok(command.status()?.success())
}
