//! The compilers that are compared, each as a way from LLVM IR to an x86-64 object.

use std::collections::HashSet;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use anyhow::Result;
use clap::ValueEnum;
use object::{Object, ObjectSection, ObjectSymbol, RelocationTarget, SectionKind, SymbolKind};
use tiedown::mir::{Module, Target};
use tiedown::x86::{Features, X86};
use tiedown::{Compiled, OptLevel};

use crate::Cpu;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, ValueEnum)]
pub enum Backend {
    /// Tiedown -O3
    #[value(name = "O3")]
    O3,
    /// Tiedown -O2
    #[value(name = "O2")]
    O2,
    /// Tiedown -O0
    #[value(name = "O0")]
    O0,
    /// Tiedown -O2 without tail duplication
    NoDuplication,
    /// Cranelift with opt_level=speed
    Speed,
    /// Cranelift with opt_level=none and the backtracking allocator
    NoneBacktracking,
    /// Cranelift with opt_level=none and the single-pass allocator
    NoneSinglePass,
    /// llc -O2
    #[value(name = "llc-O2")]
    LlcO2,
    /// llc -O0
    #[value(name = "llc-O0")]
    LlcO0,
    /// LLVM's optimiser and backend at -O2, without vectorising
    #[value(name = "clang-O2")]
    ClangO2,
}

/// Whose backend it is.
#[derive(Clone, Copy, PartialEq)]
pub enum Family {
    Tiedown(OptLevel),
    Cranelift,
    Llvm(&'static str),
    Clang,
}

impl Backend {
    /// Tiedown's two tiers and their rivals.
    pub const RIVALS: [Backend; 7] =
        [Self::O2, Self::Speed, Self::NoneBacktracking, Self::LlcO2, Self::O0, Self::NoneSinglePass, Self::LlcO0];

    pub fn family(self) -> Family {
        match self {
            Self::O2 | Self::NoDuplication => Family::Tiedown(OptLevel::O2),
            Self::O3 => Family::Tiedown(OptLevel::O3),
            Self::ClangO2 => Family::Clang,
            Self::O0 => Family::Tiedown(OptLevel::O0),
            Self::Speed | Self::NoneBacktracking | Self::NoneSinglePass => Family::Cranelift,
            Self::LlcO2 => Family::Llvm("-O2"),
            Self::LlcO0 => Family::Llvm("-O0"),
        }
    }

    /// The name in tables.
    pub fn title(self) -> &'static str {
        match self {
            Self::O2 => "`-O2`",
            Self::O3 => "`-O3`",
            Self::ClangO2 => "clang -O2",
            Self::O0 => "`-O0`",
            Self::NoDuplication => "pass off",
            Self::Speed => "CL speed",
            Self::NoneBacktracking => "CL none",
            Self::NoneSinglePass => "CL single-pass",
            Self::LlcO2 => "llc -O2",
            Self::LlcO0 => "llc -O0",
        }
    }
}

impl Cpu {
    /// The extensions, by LLVM's names. FMA is left out because `llc` would fuse with it and print other digits.
    pub fn extensions(self) -> &'static [&'static str] {
        match self {
            Cpu::Baseline => &[],
            Cpu::Modern => &["sse3", "ssse3", "sse4.1", "sse4.2", "popcnt", "lzcnt", "bmi", "bmi2", "avx"],
        }
    }

    pub fn target(self) -> Arc<dyn Target> {
        Arc::new(match self {
            Cpu::Baseline => X86::baseline(),
            Cpu::Modern => X86::with_features(Features { fma: false, avx2: false, ..Features::V3 }),
        })
    }
}

/// The command with which `llc` makes an object, without verifying.
pub fn llc(cpu: Cpu, level: &str, source: &Path, object: &Path) -> Command {
    let mut command = Command::new("llc-19");
    command
        .args([level, "-disable-verify", "-relocation-model=pic", "-filetype=obj"])
        .arg(source)
        .arg("-o")
        .arg(object);
    command.args(cpu.extensions().iter().map(|name| format!("-mattr=+{name}")));
    command
}

/// The command with which clang optimises LLVM IR and makes an object, as `opt -O2` and `llc -O2` do between them.
pub fn clang(cpu: Cpu, source: &Path, object: &Path) -> Command {
    let mut command = Command::new("clang-19");
    command.args(["-O2", "-fno-vectorize", "-fno-slp-vectorize", "-fPIE", "-c"]).arg(source).arg("-o").arg(object);
    command.args(cpu.extensions().iter().map(|name| format!("-m{name}")));
    command
}

/// Writes functions that Tiedown or Cranelift compiled as an object, and gives their size with their tables.
pub fn write_object(target: &dyn Target, module: &Module, functions: &[Compiled], path: &Path) -> Result<u64> {
    std::fs::write(path, tiedown::elf::write(target, module, functions)?)?;
    Ok(functions.iter().map(|function| function.code.bytes.len() as u64).sum())
}

/// The size of the functions in one of `llc`'s objects, with their jump tables.
pub fn llc_code_bytes(path: &Path) -> Result<u64> {
    let bytes = std::fs::read(path)?;
    let file = object::File::parse(&*bytes)?;
    let symbols = || file.symbols().filter(|it| it.kind() == SymbolKind::Text);
    let functions: u64 = symbols().map(|it| it.size()).sum();
    // With a section for each function, its jump tables have one too.
    let names: HashSet<_> = symbols().filter_map(|it| Some(format!(".rodata.{}", it.name().ok()?))).collect();
    let own_tables = file.sections().filter(|section| section.name().is_ok_and(|name| names.contains(name)));
    let functions = functions + own_tables.map(|section| section.size()).sum::<u64>();
    // Otherwise a jump table is read-only data whose every entry is the distance to a place in the text.
    let into_text = |target| {
        let RelocationTarget::Symbol(index) = target else { return None };
        let section = file.section_by_index(file.symbol_by_index(index).ok()?.section_index()?).ok()?;
        Some(section.kind() == SectionKind::Text)
    };
    let tables = file.sections().filter(|section| section.name().is_ok_and(|name| name.starts_with(".rodata")));
    let entries: usize = tables
        .map(|section| section.relocations().filter(|(_, reloc)| into_text(reloc.target()) == Some(true)).count())
        .sum();
    Ok(functions + 4 * entries as u64)
}
