//! What must hold whatever Tiedown is given. The tests, the `soak` program and the fuzz targets all call [`Property`].

mod case;
mod choices;
mod generate;
mod mutate;
mod narrow;
pub mod run;
mod setup;
mod shuffle;

pub use case::{Case, Check};
pub use setup::Setup;

use choices::Choices;
use tiedown::mir::text::{parse_module, print_module};
use tiedown::mir::{Module, Target, verify};
use tiedown::{Context, Error};

/// A property, which turns any bytes into a case and checks it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Property {
    /// On every target and in any legal order, each pass leaves valid MIR, and each generic pass keeps the meaning.
    Passes,
    /// The text of every stage reads back, and then compiles to the same bytes.
    RoundTrip,
    /// x86-64 code does what the interpreter does.
    X86,
    /// The same with references, under a collector that moves everything at every safepoint.
    Gc,
    /// On every target allocation passes its checkers and packets are legal, with as few registers as can be.
    Allocation,
    /// Hexagon code does under qemu what the interpreter does.
    Hexagon,
    /// So does AArch64 code.
    #[value(name = "aarch64")]
    AArch64,
    /// Whatever the verifier accepts of a damaged function compiles or is refused, without a panic.
    Mutants,
    /// The MIR parser takes any text without a panic, and what it and the verifier accept compiles without one.
    MirText,
    /// The same for the reader of LLVM IR.
    LlvmText,
}

/// A case for which a property does not hold.
pub struct Failure {
    /// What went wrong.
    pub error: Error,
    /// The input, unless it is a text that could not be read.
    pub case: Option<Case>,
    /// The input as a file, with the error in comments.
    pub text: String,
}

impl std::fmt::Debug for Failure {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{}\n{}", self.error, self.text)
    }
}

/// Bytes for a property, the same for a seed on every run.
pub fn bytes_from_seed(seed: u64) -> Vec<u8> {
    let mut bytes = vec![0; 1 << (9 + seed % 6)];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// The program for a seed, which has references if the seed is odd.
pub fn sample_program(seed: u64, target: &dyn Target) -> Module {
    generate::program(&mut Choices::new(&bytes_from_seed(seed / 2)), target, seed % 2 == 1, false)
}

impl Property {
    /// Checks the case that `bytes` describe.
    pub fn check(self, bytes: &[u8]) -> Result<(), Box<Failure>> {
        let choose = &mut Choices::new(bytes);
        let (target, check) = match self {
            Property::X86 | Property::Gc => ("x86_64", Check::Run),
            Property::Hexagon => ("hexagon", Check::Run),
            Property::AArch64 => ("aarch64", Check::Run),
            Property::Passes => (choose.pick(tiedown::TARGETS), Check::Passes),
            Property::RoundTrip => (choose.pick(tiedown::TARGETS), Check::RoundTrip),
            Property::Allocation => (choose.pick(tiedown::TARGETS), Check::Compile),
            Property::Mutants | Property::MirText | Property::LlvmText => {
                (choose.pick(tiedown::TARGETS), Check::Survive)
            }
        };
        let reorder = self == Property::Passes || check == Check::Run && choose.one_in(4);
        let references = self == Property::Gc || self != Property::X86 && choose.one_in(2);
        let polls = references && matches!(check, Check::Run | Check::Passes) && choose.one_in(3);
        let mut setup = Setup::choose(choose, target, reorder, polls);
        if self == Property::Allocation && !setup.0.iter().any(|word| word == "few-registers") {
            setup.0.push("few-registers".into());
        }
        // Decisions made after the program's would find the bytes used up.
        let later = bytes_from_seed(choose.number() as u64);
        let later = &mut Choices::new(&later);
        let module = match self {
            Property::MirText | Property::LlvmText => return self.check_text(choose, later, setup, bytes),
            Property::Mutants => {
                let mut module = at_any_stage(choose, &setup);
                let (target, index) = (target_of(&setup), later.within(0..=module.functions.len() - 1));
                (0..later.within(1..=3)).for_each(|_| {
                    if verify::verify_function(&module.functions[index], Some(&*target)).is_ok() {
                        mutate::function(later, &mut module.functions[index], &*target);
                    }
                });
                module
            }
            _ => generate::program(choose, &*target_of(&setup), references, polls),
        };
        Case { check, setup, module }.into_outcome()
    }

    fn check_text(
        self,
        choose: &mut Choices<'_>,
        later: &mut Choices<'_>,
        setup: Setup,
        bytes: &[u8],
    ) -> Result<(), Box<Failure>> {
        let target = target_of(&setup);
        // A fuzzer's corpus may hold real files, and only those are all UTF-8.
        let text = match std::str::from_utf8(bytes) {
            Ok(text) => text.to_owned(),
            Err(_) if self == Property::LlvmText => mutate::text(later, choose.pick(LLVM_SAMPLES)),
            Err(_) => mutate::text(later, &print_module(&at_any_stage(choose, &setup), Some(&*target))),
        };
        let read = case::without_panic(|| match self {
            Property::LlvmText => Ok(tiedown::llvm::read(&text).ok()),
            _ => Ok(parse_module(&text, &[&*target]).ok()),
        });
        match read {
            Ok(None) => Ok(()),
            Ok(Some(module)) => {
                let setup = Setup::choose(later, &module.target, false, false);
                Case { check: Check::Survive, setup, module }.into_outcome()
            }
            Err(error) => Err(Box::new(Failure { error, case: None, text })),
        }
    }
}

const LLVM_SAMPLES: &[&str] = &[
    include_str!("../samples/x86_64.ll"),
    include_str!("../samples/hexagon.ll"),
    include_str!("../samples/statepoints.ll"),
];

fn target_of(setup: &Setup) -> std::sync::Arc<dyn Target> {
    setup.target().expect("a chosen setup names a target")
}

/// A program as it is written, or as it is after some pass.
fn at_any_stage(choose: &mut Choices<'_>, setup: &Setup) -> Module {
    let (pass, references) = (choose.one_in(2).then(|| choose.within(0..=255)), choose.one_in(2));
    let module = generate::program(choose, &*target_of(setup), references, false);
    let later = pass.and_then(|pass| {
        let snapshots =
            case::without_panic(|| crate::run::snapshots(&mut Context::new(&setup.pipeline_for(&module)?), &module));
        snapshots.ok().map(|mut snapshots| snapshots.swap_remove(pass % snapshots.len()).1)
    });
    later.unwrap_or(module)
}
