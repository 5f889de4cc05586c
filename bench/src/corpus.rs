//! The programs that are measured, as `testbed/corpus` builds them.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};

use crate::harness::repository;
use crate::measure;

/// What the front end did to a program before the backends get it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Input {
    /// `clang -O2`, without vectorising.
    Optimised,
    /// `clang -O0`, then only `sroa`.
    Unoptimised,
    /// What `clang -O2` hands its optimiser.
    Raw,
    /// Plain `clang -O3`, which vectorises.
    Vectorised,
}

impl Input {
    pub fn variant(self) -> &'static str {
        match self {
            Input::Optimised => "x86_64",
            Input::Unoptimised => "unoptimised",
            Input::Raw => "raw",
            Input::Vectorised => "O3",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Program {
    pub name: String,
    /// The argument that asks for about half a second of work.
    scale: u32,
    pub group: Group,
}

/// The programs whose figures are averaged together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Group {
    Corpus,
    /// Nothing is tuned on these.
    HeldOut,
    /// Written for Tiedown, and small enough to flatter a mean.
    Own,
}

impl Group {
    /// Those that goals are set for.
    pub const JUDGED: [Group; 2] = [Group::Corpus, Group::HeldOut];
}

impl Program {
    /// The argument that asks for this share of half a second of work.
    pub fn argument(&self, work: f64) -> String {
        (f64::from(self.scale) * work).ceil().to_string()
    }
}

/// Builds one variant of a program in `folder`, unless it is there already, and gives its path.
pub fn build(folder: &Path, variant: &str, name: &str) -> Result<PathBuf> {
    let path = folder.join(variant).join(format!("{name}.ll"));
    if !path.exists() {
        eprintln!("building {}", path.display());
        let script = repository().join("testbed/corpus/build_ir.py");
        measure::output(Command::new(script).arg(folder).args(["--variants", variant, "--programs", name]))?;
    }
    Ok(path)
}

/// Every program.
pub fn manifest(folder: &Path) -> Result<Vec<Program>> {
    // Building any program writes the manifest, and this one is the smallest.
    build(folder, Input::Optimised.variant(), "stackvm")?;
    let path = folder.join("manifest.tsv");
    let text = std::fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
    let row = |line: &str| match line.split('\t').collect::<Vec<_>>()[..] {
        [name, scale, kind] => {
            let group = match kind {
                "held-out" => Group::HeldOut,
                "own" => Group::Own,
                _ => Group::Corpus,
            };
            Ok(Program { name: name.into(), scale: scale.parse()?, group })
        }
        _ => bail!("{} has the row {line:?}", path.display()),
    };
    text.lines().map(row).collect()
}
