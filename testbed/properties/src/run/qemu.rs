//! Links a program for Hexagon or AArch64 and runs it under qemu.

use std::path::Path;
use std::process::Command;
use std::sync::OnceLock;

use tiedown::mir::Module;
use tiedown::{Compiled, Error, Result};

use super::{OBJECT_BYTES, Trace, io_error, trace_of};

const TESTBED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
const FUNCTIONS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/run/qemu.c");

pub fn execute(module: &Module, compiled: &[Compiled]) -> Result<Trace> {
    static RUNTIMES: [OnceLock<Result<Vec<Vec<u8>>>>; 2] = [const { OnceLock::new() }; 2];
    let (folder, is_hexagon) = (tempfile::tempdir().map_err(io_error)?, module.target == "hexagon");
    let program = tiedown::elf::write(&*tiedown::target(&module.target)?, module, compiled)?;
    let runtime = RUNTIMES[usize::from(is_hexagon)].get_or_init(|| runtime(&module.target, folder.path()));
    let (linker, options, qemu) = match is_hexagon {
        true => ("ld.lld-19".into(), ["-static", "--threads=1"], "\"${QEMU_HEXAGON:-qemu-hexagon}\"".into()),
        false => (format!("{TESTBED}/aarch64/cc"), ["-no-pie", "-lm"], format!("'{TESTBED}/aarch64/run'")),
    };
    let mut link = Command::new(linker);
    for (index, object) in [&program].into_iter().chain(runtime.as_ref().map_err(Error::clone)?).enumerate() {
        let path = folder.path().join(format!("{index}.o"));
        std::fs::write(&path, object).map_err(io_error)?;
        link.arg(path);
    }
    let pinned = module.functions.iter().map(|f| f.pinned).max().unwrap_or(0);
    std::fs::write(folder.path().join("pinned.ld"), format!("pinned_registers = {pinned};")).map_err(io_error)?;
    link.arg(format!("{TESTBED}/hexagon/collector.ld")).arg(folder.path().join("pinned.ld"));
    tool(link.args(options).arg("-o").arg(folder.path().join("program")))?;
    let limited = format!("ulimit -c 0; ulimit -t 10; exec {qemu} program");
    let output = Command::new("sh").args(["-c", &limited]).current_dir(&folder).output().map_err(io_error)?;
    trace_of(&String::from_utf8_lossy(&output.stdout), output.status)
        .map_err(|error| Error::new(format!("{error}\n{}", String::from_utf8_lossy(&output.stderr))))
}

/// The objects of the functions that test programs call, and of Hexagon's C library.
fn runtime(target: &str, folder: &Path) -> Result<Vec<Vec<u8>>> {
    let library = (target == "hexagon").then(|| format!("{TESTBED}/hexagon/runtime.c"));
    let sources = library.into_iter().chain([FUNCTIONS.to_owned()]);
    let compile = |source| {
        let mut cc = Command::new(format!("{TESTBED}/{target}/cc"));
        cc.args(["-O2", "-ffreestanding", "-fno-pic", "-fno-asynchronous-unwind-tables", "-fno-unwind-tables"]);
        cc.args([&format!("-DOBJECT_BYTES={OBJECT_BYTES}"), "-c", "-o"]);
        tool(cc.arg(folder.join("runtime.o")).arg(source))?;
        std::fs::read(folder.join("runtime.o")).map_err(io_error)
    };
    sources.map(compile).collect()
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
