//! The properties on a few seeds each, and the tools and limits around them.

mod addresses;
mod exchanges;
mod growth;
mod limits;
mod reach;
mod views;

use tiedown::mir::text::parse_module;
use tiedown::mir::{Module, Opcode};
use tiedown_properties::{Case, Property, bytes_from_seed, short_bytes_from_seed};

macro_rules! properties {
    ($($(#[$meta:meta])* $name:ident: $property:ident, $seeds:literal;)*) => {$(
        #[test]
        $(#[$meta])*
        fn $name() {
            for seed in 0..$seeds {
                let short = (seed % 2 == 0).then(|| ("short ", short_bytes_from_seed(seed)));
                for (kind, bytes) in short.into_iter().chain([("", bytes_from_seed(seed))]) {
                    Property::$property.check(&bytes).unwrap_or_else(|failure| panic!("{kind}seed {seed}: {failure:?}"));
                }
            }
        }
    )*};
}

properties! {
    passes_keep_validity_and_meaning: Passes, 120;
    text_reads_back_at_every_stage: RoundTrip, 30;
    x86_agrees_with_the_interpreter: X86, 200;
    x86_agrees_under_a_moving_collector: Gc, 150;
    allocation_passes_its_checkers: Allocation, 100;
    #[ignore = "needs clang-19, lld-19 and qemu-hexagon"]
    hexagon_agrees_with_the_interpreter: Hexagon, 60;
    #[ignore = "needs clang-19, lld-19, g++-aarch64-linux-gnu and qemu-aarch64"]
    aarch64_agrees_with_the_interpreter: AArch64, 60;
    what_the_verifier_accepts_compiles: Mutants, 150;
    damaged_mir_is_no_panic: MirText, 200;
    damaged_llvm_ir_is_no_panic: LlvmText, 600;
    a_jit_agrees_with_its_model: Jit, 300;
    damaged_stack_maps_are_refused_or_read_whole: StackMaps, 2000;
    damaged_cached_code_is_refused: Cache, 1000;
}

#[test]
fn a_case_reads_back_from_its_file() {
    let text = "; Case run x86_64 O0 few-registers\n; why\nmir 1\ntarget x86_64\n\nfunction @test() {\nbb0:\n    params\n    ret\n}\n";
    let case = Case::from_text(text).unwrap();
    case.run().unwrap();
    assert_eq!(case.text(&tiedown::Error::new("why")), text);
}

fn opcodes(module: &Module) -> Vec<Opcode> {
    let of = |f: &tiedown::mir::MachineFunction| {
        let mut analyses = tiedown::mir::analysis::Analyses::default();
        let reachable = analyses.cfg(f).rpo().iter();
        reachable.flat_map(|&block| f.insts(block)).map(|&inst| f.opcode(inst)).collect::<Vec<_>>()
    };
    module.functions.iter().flat_map(of).collect()
}

#[test]
fn the_reducer_keeps_only_what_matters() {
    let target = tiedown::target("x86_64").unwrap();
    let divides = |module: &Module| opcodes(module).contains(&Opcode::SDIV);
    let programs = (0..).map(|seed| tiedown_properties::sample_program(seed, &*target));
    for module in programs.filter(|module| divides(module) && opcodes(module).len() > 300).take(3) {
        let reduced = tiedown::mir::reduce::reduce(&module, Some(&*target), &mut { divides });
        let text = tiedown::mir::text::print_module(&reduced, None);
        assert_eq!(opcodes(&reduced), [Opcode::PARAMS, Opcode::SDIV, Opcode::RET], "{text}");
        assert!(reduced.data.is_empty() && reduced.functions[0].signature.params.is_empty());
    }
}

#[test]
fn a_program_that_reads_what_is_left_open_is_noticed() {
    for body in ["s = stack 8\n%x:i64 = load s", "%n:f64 = fdiv 0, 0\n%x:i64 = bitcast %n", "%x:i64 = bitcast @test"] {
        let module = parse_module(&format!("function @test() {{\n{body}\ncall @observe(%x)\nret\n}}"), &[]).unwrap();
        assert!(
            tiedown_properties::run::interpret(&module).is_ok()
                && tiedown_properties::run::interpret_strictly(&module).is_err()
        );
    }
}

#[test]
fn the_manual_s_examples_compile() {
    let pipeline = tiedown::Pipeline::new(tiedown::target("x86_64").unwrap(), tiedown::Options::default());
    let examples: Vec<_> =
        include_str!("../../../../docs/mir.md").split("```").filter_map(|part| part.strip_prefix("mir\n")).collect();
    assert_eq!(examples.len(), 2);
    for example in examples {
        let module = parse_module(example, &[&**pipeline.target()]).unwrap();
        pipeline.compile_module(&module, tiedown::Batch::default()).unwrap();
    }
}

/// Replays the reduced failures whose names start with `hexagon-` or `aarch64-`, which run under qemu, or else the others.
fn replay_findings(under_qemu: bool) {
    let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/all/findings")).unwrap();
    let wanted = |entry: &std::fs::DirEntry| {
        ["hexagon-", "aarch64-"].iter().any(|target| entry.file_name().to_string_lossy().starts_with(target))
            == under_qemu
    };
    for path in files.map(Result::unwrap).filter(wanted).map(|entry| entry.path()) {
        let outcome = Case::from_text(&std::fs::read_to_string(&path).unwrap()).and_then(|case| case.run());
        outcome.unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    }
}

#[test]
fn reduced_findings_stay_fixed() {
    replay_findings(false);
}

#[test]
#[ignore = "needs clang-19, lld-19 and qemu-hexagon"]
fn reduced_findings_stay_fixed_under_qemu() {
    replay_findings(true);
}
