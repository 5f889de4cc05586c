//! Whole programs from clang and rustc, which must print what LLVM's builds of them print.

mod abi;
mod signatures;

use std::path::{Path, PathBuf};
use std::process::Command;

const TIEDOWN: &str = env!("CARGO_BIN_EXE_tiedown");
const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

/// What a command prints. It must succeed.
#[track_caller]
fn output(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}\n{}", output.status, String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn source(name: &str) -> PathBuf {
    Path::new(ROOT).join("cli/tests/llvm/programs").join(name)
}

/// An IR file, and what it needs to be linked.
struct Program {
    ir: PathBuf,
    libraries: Vec<String>,
    folder: tempfile::TempDir,
}

impl Program {
    fn at(ir: PathBuf) -> Program {
        Program { ir, libraries: vec!["-lm".into()], folder: tempfile::tempdir().unwrap() }
    }

    /// The IR that `compiler` writes, given the path for it.
    fn from(compiler: &mut Command) -> Program {
        let mut program = Program::at(PathBuf::new());
        program.ir = program.path("program.ll");
        output(compiler.arg("-o").arg(&program.ir));
        program
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Builds with `compiler`, links and runs.
    fn built_by(&self, compiler: &mut Command) -> String {
        let (object, binary) = (self.path("program.o"), self.path("program"));
        output(compiler.arg(&self.ir).arg("-o").arg(&object));
        output(Command::new("cc").arg(&object).args(&self.libraries).arg("-o").arg(&binary));
        output(&mut Command::new(binary))
    }

    fn by_llvm(&self, clang: &str) -> String {
        self.built_by(Command::new(clang).args(["-c", "-O0"]))
    }

    fn as_object(&self, options: &[&str]) -> String {
        self.built_by(Command::new(TIEDOWN).arg("compile").args(options))
    }

    fn in_jit(&self, options: &[&str]) -> String {
        let shared = self.libraries.iter().filter(|library| library.ends_with(".so"));
        output(
            Command::new(TIEDOWN).arg("run").arg(&self.ir).args(options).args(shared.flat_map(|path| ["--load", path])),
        )
    }

    /// Checks both tiers, in the JIT and as objects.
    #[track_caller]
    fn prints(&self, expected: &str) {
        assert!(!expected.is_empty());
        let name = self.ir.display();
        assert_eq!(self.in_jit(&["-O0"]), expected, "{name} in the JIT at -O0");
        assert_eq!(self.as_object(&["-O0"]), expected, "{name} as an object at -O0");
        assert_eq!(self.in_jit(&["-O2", "--duplicate-every-tail"]), expected, "{name} in the JIT at -O2");
        assert_eq!(self.as_object(&["-O2"]), expected, "{name} as an object at -O2");
    }
}

/// Checks programs of the corpus, whose IR is kept from run to run.
fn check_corpus(variant: &str, programs: &[&str]) {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("corpus");
    let script = Path::new(ROOT).join("testbed/corpus/build_ir.py");
    output(Command::new(script).arg(&folder).args(["--variants", variant, "--programs"]).args(programs));
    for name in programs {
        let program = Program::at(folder.join(variant).join(format!("{name}.ll")));
        program.prints(&program.by_llvm("clang-19"));
    }
}

#[test]
#[ignore = "needs clang-19, llvm-19 and the crates that bundle the programs"]
fn the_corpus_prints_what_llvm_does() {
    check_corpus("x86_64", &["stackvm", "zlib", "bzip2", "lz4", "lua", "sqlite"]);
}

#[test]
#[ignore = "needs clang-19, llvm-19 and the crates that bundle the programs"]
fn so_do_vectorised_and_unoptimised_builds_with_debug_information() {
    check_corpus("O3-g", &["zlib", "bzip2"]);
    check_corpus("O0-g", &["zlib", "lua"]);
}

#[test]
#[ignore = "needs clang-19"]
fn the_corners_of_c() {
    for level in ["-O0", "-O1", "-O3", "-Os"] {
        let program =
            Program::from(Command::new("clang-19").args([level, "-g", "-S", "-emit-llvm"]).arg(source("features.c")));
        program.prints(&program.by_llvm("clang-19"));
    }
}

#[test]
#[ignore = "needs clang-19, and a processor with AVX2"]
fn vectorised_loops() {
    for flags in [["-march=x86-64", "-ffast-math"], ["-march=x86-64-v2", "-g"], ["-march=x86-64-v3", "-ffast-math"]] {
        let mut clang = Command::new("clang-19");
        let program = Program::from(clang.args(["-O3", "-S", "-emit-llvm"]).args(flags).arg(source("vectorised.c")));
        program.prints(&program.by_llvm("clang-19"));
    }
}

#[test]
#[ignore = "needs clang-19"]
fn cpp_with_exceptions() {
    for level in ["-O0", "-O2"] {
        let mut clang = Command::new("clang++-19");
        let mut program = Program::from(clang.args([level, "-S", "-emit-llvm"]).arg(source("exceptions.cpp")));
        program.libraries.push("-lstdc++".into());
        program.prints(&program.by_llvm("clang-19"));
    }
}

#[test]
#[ignore = "needs clang-19"]
fn barriers_breakpoints_and_alignment_survive_with_a_distributions_hardening_flags() {
    let hardening = ["-fstack-protector-strong", "-fstack-clash-protection", "-fcf-protection", "-D_FORTIFY_SOURCE=2"];
    let mut clang = Command::new("clang-19");
    Program::from(clang.args(["-O2", "-S", "-emit-llvm"]).args(hardening).arg(source("barriers.c"))).prints("5 0 -1\n");
}

#[test]
#[ignore = "needs clang-19"]
fn an_invoked_call_may_return_twice() {
    let mut program =
        Program::from(Command::new("clang++-19").args(["-O2", "-S", "-emit-llvm"]).arg(source("twice.cpp")));
    program.libraries.push("-lstdc++".into());
    program.prints("21\nleft\n");
}

#[test]
fn rust_with_std() {
    let libraries = PathBuf::from(output(Command::new("rustc").args(["--print", "target-libdir"])).trim());
    let files = std::fs::read_dir(&libraries).unwrap().map(|entry| entry.unwrap().path().display().to_string());
    let std = files.into_iter().find(|path| path.contains("/libstd-") && path.ends_with(".so")).unwrap();
    let rustc = |level| {
        let mut rustc = Command::new("rustc");
        rustc.args(["--edition=2024", "-g", "-Ccodegen-units=1", "-Cprefer-dynamic", level]).arg(source("standard.rs"));
        rustc
    };
    let folder = tempfile::tempdir().unwrap();
    let reference = folder.path().join("reference");
    output(rustc("-Copt-level=0").arg("-o").arg(&reference));
    let expected = output(Command::new(reference).env("LD_LIBRARY_PATH", &libraries));
    for level in ["-Copt-level=0", "-Copt-level=3"] {
        let mut program = Program::from(rustc(level).arg("--emit=llvm-ir"));
        program.libraries.extend([std.clone(), format!("-Wl,-rpath,{}", libraries.display())]);
        program.prints(&expected);
    }
}

#[test]
#[ignore = "needs csmith, clang-19, lld-19, g++-aarch64-linux-gnu and qemu"]
fn a_few_random_programs_on_each_target() {
    for target in ["x86_64", "hexagon", "aarch64"] {
        let mut compare = Command::new(Path::new(ROOT).join("testbed/csmith/compare.py"));
        compare.args([TIEDOWN, "--target", target, "--count", "5", "--keep", env!("CARGO_TARGET_TMPDIR")]);
        assert!(output(&mut compare).contains("5 agreed"));
    }
}
