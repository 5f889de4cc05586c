//! What must hold whatever Tiedown is given. The tests, the `soak` program and the fuzz targets all call [`Property`].

mod api;
mod case;
mod changes;
mod choices;
mod exchange;
mod generate;
mod input;
mod mutate;
mod narrow;
pub mod run;
mod setup;
mod shuffle;
mod stored;

pub use case::{Case, Check};
pub use exchange::exchanges;
pub use input::{bytes_from_seed, short_bytes_from_seed};
pub use setup::Setup;

use choices::Choices;
use input::Input;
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
    /// A JIT does what a model of it does, for any sequence of calls of its API.
    Jit,
    /// Any bytes are refused as stack maps, or can be read to their end.
    StackMaps,
    /// Damaged bytes of the code cache are refused, and none make its decoder panic.
    Cache,
}

/// A case for which a property does not hold.
pub struct Failure {
    /// What went wrong.
    pub error: Error,
    /// The input, if it is a module.
    pub case: Option<Case>,
    /// The input as a file.
    pub text: String,
}

impl std::fmt::Debug for Failure {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{}\n{}", self.error, self.text)
    }
}

/// The program that `bytes` describe.
pub fn program(bytes: &[u8], target: &dyn Target, references: bool) -> Module {
    generate::program(Input::new(bytes).program, target, references, false)
}

/// The program for a seed, which has references if the seed is odd.
pub fn sample_program(seed: u64, target: &dyn Target) -> Module {
    program(&bytes_from_seed(seed / 2), target, seed % 2 == 1)
}

/// Makes a check whose input is no module, and which `text` describes.
fn check_plain(check: impl FnOnce() -> tiedown::Result<()>, text: impl FnOnce() -> String) -> Result<(), Box<Failure>> {
    case::without_panic(check).map_err(|error| Box::new(Failure { error, case: None, text: text() }))
}

impl Property {
    /// Checks the case that `bytes` describe.
    pub fn check(self, bytes: &[u8]) -> Result<(), Box<Failure>> {
        let mut input = Input::new(bytes);
        let choose = &mut input.setup;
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
            Property::Jit => {
                let steps = api::steps(bytes);
                return check_plain(|| api::check(&steps), || steps.iter().map(|step| format!("{step:?}\n")).collect());
            }
            Property::StackMaps => {
                let table = stored::stack_maps_from(input, bytes);
                return check_plain(|| stored::check_stack_maps(&table), || format!("{table:02x?}"));
            }
            Property::Cache => {
                let [saved, damaged] = stored::cached_from(choose, &mut input.damage);
                return check_plain(|| stored::check_cached(&saved, &damaged), || format!("{damaged:02x?}"));
            }
        };
        let reorder = choose.one_in(4) && check == Check::Run || self == Property::Passes;
        let references = choose.one_in(2) && self != Property::X86 || self == Property::Gc;
        let polls = choose.one_in(3) && references && matches!(check, Check::Run | Check::Passes);
        let mut setup = Setup::choose(choose, target, reorder, polls);
        if self == Property::Allocation && !setup.has("few-registers") {
            setup.0.push("few-registers".into());
        }
        // The checks would refuse a pass's wrong output before a later pass could panic on it.
        if check == Check::Survive && choose.one_in(2) {
            setup.0.push("unchecked".into());
        }
        let module = match self {
            Property::MirText | Property::LlvmText => return self.check_text(input, setup, references, bytes),
            Property::Mutants => {
                let (target, damage) = (target_of(&setup), &mut input.damage);
                let mut module = at_any_stage(input.program, damage, &setup, references);
                let index = damage.within(0..=module.functions.len() - 1);
                (0..damage.within(1..=3)).for_each(|_| {
                    if verify::verify_function(&module.functions[index], Some(&*target)).is_ok() {
                        mutate::function(damage, &mut module.functions[index], &*target);
                    }
                });
                module
            }
            _ => generate::program(input.program, &*target_of(&setup), references, polls),
        };
        Case { check, setup, module }.into_outcome()
    }

    fn check_text(
        self,
        mut input: Input<'_>,
        setup: Setup,
        references: bool,
        bytes: &[u8],
    ) -> Result<(), Box<Failure>> {
        let (target, damage) = (target_of(&setup), &mut input.damage);
        // A fuzzer's corpus may hold real files, and only those are all UTF-8.
        let text = match std::str::from_utf8(bytes) {
            Ok(text) => text.to_owned(),
            Err(_) if self == Property::LlvmText => mutate::text(damage, input.program.module.pick(LLVM_SAMPLES)),
            Err(_) => {
                let text = print_module(&at_any_stage(input.program, damage, &setup, references), Some(&*target));
                mutate::text(damage, &text)
            }
        };
        let read = case::without_panic(|| match self {
            Property::LlvmText => Ok(tiedown::llvm::read(&text).ok()),
            _ => Ok(parse_module(&text, &[&*target]).ok()),
        });
        match read {
            Ok(None) => Ok(()),
            Ok(Some(module)) => {
                let unchecked = setup.has("unchecked");
                let mut setup = Setup::choose(damage, &module.target, false, false);
                setup.0.extend(unchecked.then(|| "unchecked".into()));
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
fn at_any_stage(program: input::Program<'_>, choose: &mut Choices<'_>, setup: &Setup, references: bool) -> Module {
    let module = generate::program(program, &*target_of(setup), references, false);
    let later = choose.one_in(2).then(|| {
        case::without_panic(|| {
            let mut pipeline = setup.pipeline_for(&module)?;
            let last = choose.pick_any(pipeline.passes()).unwrap_or_default();
            pipeline.stop_after(last)?;
            let mut cx = Context::new(&pipeline);
            module.functions.iter().map(|f| cx.transform(f, &mut |_, _| {}).cloned()).collect()
        })
    });
    match later {
        Some(Ok(functions)) => Module { functions, ..module },
        _ => module,
    }
}
