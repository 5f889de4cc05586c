//! Links a program for Hexagon and runs it under qemu.

use std::path::Path;
use std::process::Command;
use std::sync::OnceLock;

use tiedown::mir::Module;
use tiedown::{Compiled, Error, Result};

use super::{OBJECT_BYTES, Trace, io_error, trace_of};

const TESTBED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../hexagon");

pub fn execute(module: &Module, compiled: &[Compiled]) -> Result<Trace> {
    static RUNTIME: OnceLock<Result<Vec<Vec<u8>>>> = OnceLock::new();
    let folder = tempfile::tempdir().map_err(io_error)?;
    let program = tiedown::elf::write(&tiedown::hexagon::Hexagon, module, compiled)?;
    let runtime = RUNTIME.get_or_init(|| runtime(folder.path())).as_ref().map_err(Error::clone)?;
    let mut link = Command::new("ld.lld-19");
    for (index, object) in [&program].into_iter().chain(runtime).enumerate() {
        let path = folder.path().join(format!("{index}.o"));
        std::fs::write(&path, object).map_err(io_error)?;
        link.arg(path);
    }
    link.arg(format!("{TESTBED}/collector.ld"));
    let pinned = module.functions.iter().map(|f| f.pinned).max().unwrap_or(0);
    link.arg(format!("--defsym=pinned_registers={pinned}"));
    tool(link.args(["-static", "--threads=1", "-o"]).arg(folder.path().join("program")))?;
    let limited = "ulimit -c 0; ulimit -t 10; exec \"${QEMU_HEXAGON:-qemu-hexagon}\" program";
    let output = Command::new("sh").args(["-c", limited]).current_dir(&folder).output().map_err(io_error)?;
    trace_of(&String::from_utf8_lossy(&output.stdout), output.status)
        .map_err(|error| Error::new(format!("{error}\n{}", String::from_utf8_lossy(&output.stderr))))
}

/// The objects of the C library and of the functions that test programs call.
fn runtime(folder: &Path) -> Result<Vec<Vec<u8>>> {
    let sources =
        [format!("{TESTBED}/runtime.c"), concat!(env!("CARGO_MANIFEST_DIR"), "/src/run/hexagon.c").to_owned()];
    let compile = |source| {
        let mut cc = Command::new(format!("{TESTBED}/cc"));
        cc.args(["-O2", "-ffreestanding", "-fno-asynchronous-unwind-tables", "-fno-unwind-tables"]);
        cc.args([&format!("-DOBJECT_BYTES={OBJECT_BYTES}"), "-c", "-o"]);
        tool(cc.arg(folder.join("runtime.o")).arg(source))?;
        std::fs::read(folder.join("runtime.o")).map_err(io_error)
    };
    sources.into_iter().map(compile).collect()
}

fn tool(command: &mut Command) -> Result<()> {
    let name = command.get_program().display().to_string();
    let output = command.output().map_err(|error| io_error(error).context(&name))?;
    if output.status.success() {
        Ok(())
    } else {
        Err(Error::new(String::from_utf8_lossy(&output.stderr)).context(name))
    }
}
