//! Compiling for Hexagon, and running the result under qemu.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, OnceLock};

use tempfile::TempDir;
use tiedown::hexagon::Hexagon;
use tiedown::mir::text::parse_module;
use tiedown::mir::{Module, OptLevel, Options};
use tiedown::{Compiled, Context, Pipeline};

pub const TESTBED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../testbed");

pub fn options(level: OptLevel) -> Options {
    Options { level, check: true, ..Options::default() }
}

/// Both tiers, and the optimising one short of registers.
pub fn settings() -> [Options; 3] {
    [options(OptLevel::O0), options(OptLevel::O2), Options { few_registers: true, ..options(OptLevel::O2) }]
}

pub struct Program {
    pub module: Module,
    pub compiled: Vec<Compiled>,
    /// The text of each function.
    pub assembly: Vec<String>,
}

pub fn mir(text: &str) -> Module {
    parse_module(text, &[&Hexagon]).unwrap_or_else(|error| panic!("{error}"))
}

pub fn llvm(text: &str) -> Module {
    tiedown::llvm::read(text).unwrap_or_else(|error| panic!("{error}"))
}

impl Program {
    pub fn new(module: Module, options: Options) -> Program {
        let mut cx = Context::new(&Pipeline::new(Arc::new(Hexagon), options));
        let compile = |f| {
            let compiled = cx.compile(f).unwrap_or_else(|error| panic!("{error}")).clone();
            (compiled, cx.assembly(&module.symbols).unwrap())
        };
        let (compiled, assembly) = module.functions.iter().map(compile).unzip();
        Program { module, compiled, assembly }
    }

    pub fn object(&self) -> Vec<u8> {
        tiedown::elf::write(&Hexagon, &self.module, &self.compiled).unwrap()
    }
}

/// A temporary folder in which tools run. A failing test leaves it behind.
pub struct Folder(TempDir);

impl Drop for Folder {
    fn drop(&mut self) {
        self.0.disable_cleanup(std::thread::panicking());
        println!("files: {}", self.0.path().display());
    }
}

impl Folder {
    pub fn new() -> Folder {
        Folder(tempfile::tempdir().unwrap())
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        std::fs::write(self.0.path().join(name), bytes).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.0.path().join(name)).unwrap()
    }

    /// What a tool prints. It must succeed.
    pub fn run(&self, tool: impl AsRef<Path>, args: &[&str]) -> String {
        let tool = tool.as_ref();
        let output = Command::new(tool).args(args).current_dir(&self.0).output();
        let output = output.unwrap_or_else(|error| panic!("{}: {error}", tool.display()));
        let [printed, complaint] =
            [output.stdout, output.stderr].map(|text| String::from_utf8_lossy(&text).into_owned());
        assert!(output.status.success(), "{} {args:?}: {}\n{printed}{complaint}", tool.display(), output.status);
        printed
    }

    pub fn clang(&self, args: &[&str]) -> String {
        self.run(format!("{TESTBED}/hexagon/cc"), args)
    }

    /// The optimised IR of a C program.
    pub fn ir_of(&self, source: &str) -> String {
        self.write("source.c", source);
        self.clang(&["-O2", "-fno-vectorize", "-fno-slp-vectorize", "-S", "-emit-llvm", "source.c", "-o", "-"])
    }

    /// Links `inputs` with the runtime, as `program`.
    pub fn link(&self, inputs: &[&str]) {
        static RUNTIME: OnceLock<Vec<u8>> = OnceLock::new();
        let runtime = RUNTIME.get_or_init(|| {
            self.clang(&["-O1", "-ffreestanding", "-c", &format!("{TESTBED}/hexagon/runtime.c"), "-o", "runtime.o"]);
            self.read("runtime.o")
        });
        self.write("runtime.o", runtime);
        self.run("ld.lld-19", &[inputs, &["runtime.o", "-static", "--threads=1", "-o", "program"]].concat());
    }

    /// What `program` prints when it is linked with `others`.
    pub fn execute(&self, program: &Program, others: &[&str]) -> String {
        self.write("program.o", program.object());
        self.link(&[&["program.o"], others].concat());
        self.qemu()
    }

    pub fn qemu(&self) -> String {
        let qemu = std::env::var_os("QEMU_HEXAGON").map_or(PathBuf::from("qemu-hexagon"), PathBuf::from);
        self.run("sh", &["-c", "ulimit -c 0; ulimit -t 20; exec \"$0\" program", qemu.to_str().unwrap()])
    }
}
