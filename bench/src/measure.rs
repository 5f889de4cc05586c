//! Clocks. Times are CPU time in milliseconds, which other work on the machine disturbs less than the wall clock.

use std::ffi::{OsStr, OsString};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use nix::time::ClockId;

/// What `work` gives, and the time that this thread spent in it.
pub fn timed<T>(work: impl FnOnce() -> T) -> (T, f64) {
    let now = || ClockId::CLOCK_THREAD_CPUTIME_ID.now().expect("Linux has this clock").num_nanoseconds();
    let start = now();
    let result = work();
    (result, (now() - start) as f64 / 1e6)
}

/// The least time that `work` takes in `repeats` tries.
pub fn least<T>(repeats: u32, mut work: impl FnMut() -> Result<T>) -> Result<f64> {
    (0..repeats).try_fold(f64::INFINITY, |least, _| {
        let (result, time) = timed(&mut work);
        result.map(|_| least.min(time))
    })
}

/// Runs a command, which must succeed, and gives its standard output.
pub fn output(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(output.status.success(), "{command:?}: {}\n{}", output.status, String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// The same, with the command's user and system time.
pub fn timed_output(command: &mut Command) -> Result<(String, f64)> {
    let spent = || getrusage(UsageWho::RUSAGE_CHILDREN).map(|usage| usage.user_time() + usage.system_time());
    let start = spent()?;
    let text = output(command)?;
    Ok((text, (spent()? - start).num_microseconds() as f64 / 1e3))
}

/// The least time that a command takes in `repeats` tries.
pub fn least_command(repeats: u32, command: &mut Command) -> Result<f64> {
    (0..repeats).try_fold(f64::INFINITY, |least, _| Ok(least.min(timed_output(command)?.1)))
}

/// The argument that makes this program only run the command after it and print its peak memory.
pub const PEAK_MEMORY: &str = "--peak-memory-of";

/// A command's peak resident memory, in MiB. A child starts with its parent's peak, so a fresh process is the parent.
pub fn peak_memory(command: &Command) -> Result<f64> {
    let mut parent = Command::new(std::env::current_exe()?);
    Ok(output(parent.arg(PEAK_MEMORY).arg(command.get_program()).args(command.get_args()))?.trim().parse()?)
}

/// What that fresh process does.
pub fn print_peak_memory(program: &OsStr, args: &[OsString]) -> Result<()> {
    output(Command::new(program).args(args))?;
    println!("{}", getrusage(UsageWho::RUSAGE_CHILDREN)?.max_rss() as f64 / 1024.0);
    Ok(())
}
