//! What the first release wrote opens whole: MIR text 1 at every stage, and stack maps of version 1.
//!
//! That release made everything in `files`, from programs of its generator. Never write them again.

mod describe;

use std::sync::Arc;

use tiedown::mir::text::{parse_module, print_module};
use tiedown::mir::verify::verify_module;
use tiedown::mir::{Module, Stage, Target};
use tiedown::statepoint::StackMaps;
use tiedown::{Batch, OptLevel, Options, Pipeline};
use tiedown_properties::run::{execute, first_difference, interpret};

const TARGETS: [&str; 2] = ["x86_64", "hexagon"];
const STAGES: [Stage; 3] = [Stage::Generic, Stage::Selected, Stage::Allocated];
/// Their allocated files are from after `allocate`, after `frame`, and after the last pass.
const PROGRAMS: [u32; 3] = [1, 2, 3];

fn stored(name: &str) -> String {
    std::fs::read_to_string(format!("{}/tests/stored/files/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn open(target: &Arc<dyn Target>, program: u32, stage: Stage) -> Module {
    let name = format!("{}-{program}.{stage}.mir", target.name());
    let text = stored(&name);
    let module = parse_module(&text, &[&**target]).unwrap_or_else(|error| panic!("{name}: {error}"));
    verify_module(&module, Some(&**target)).unwrap_or_else(|error| panic!("{name}: {error}"));
    assert!(text.starts_with("mir 1\n") && module.functions.iter().all(|f| f.stage == stage), "{name}");
    // Nothing was passed over.
    assert_eq!(first_difference(&text, &print_module(&module, Some(&**target))), None, "{name}");
    module
}

fn compile_every_stage(target: &str, runs: bool) {
    let target = tiedown::target(target).unwrap();
    for program in PROGRAMS {
        let expected = interpret(&open(&target, program, Stage::Generic)).unwrap();
        assert!(!expected.observed.is_empty());
        for module in STAGES.map(|stage| open(&target, program, stage)) {
            for level in [OptLevel::O0, OptLevel::O2, OptLevel::O3] {
                let what = format!("program {program}, {}, at {level:?}", module.functions[0].stage);
                let pipeline = Pipeline::new(target.clone(), Options { level, check: true, ..Options::default() });
                let compiled = pipeline.compile_module(&module, Batch::default());
                let compiled = compiled.unwrap_or_else(|error| panic!("{what}: {error}"));
                if runs {
                    assert_eq!(execute(&module, &compiled).as_ref(), Ok(&expected), "{what}");
                }
            }
        }
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn mir_for_x86_runs_from_every_stage() {
    compile_every_stage("x86_64", true);
}

#[test]
fn mir_for_hexagon_compiles_from_every_stage() {
    compile_every_stage("hexagon", false);
}

#[test]
#[ignore = "needs clang-19, lld-19 and qemu-hexagon"]
fn mir_for_hexagon_runs_from_every_stage() {
    compile_every_stage("hexagon", true);
}

#[test]
fn every_instruction_keeps_its_name() {
    for name in TARGETS {
        let (target, names) = (tiedown::target(name).unwrap(), stored(&format!("{name}.rows")));
        let is_gone = |name: &&str| target.instructions().iter().all(|row| row.name != *name);
        assert_eq!(names.split_whitespace().filter(is_gone).collect::<Vec<_>>(), [""; 0], "{name}");
    }
}

/// Each table is a line of hex, and then what its release read from it.
#[test]
fn stack_maps_read_as_they_did() {
    for file in TARGETS.map(|name| stored(&format!("{name}.maps"))) {
        for table in file.split("\n\n") {
            let (hex, expected) = table.split_once('\n').unwrap();
            let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
            let bytes: Vec<_> = (0..hex.len()).step_by(2).map(byte).collect();
            let maps = StackMaps::from_bytes(&bytes).unwrap_or_else(|error| panic!("{hex}: {error}"));
            assert_eq!((bytes[0], first_difference(expected, &describe::describe(&maps))), (1, None), "{hex}");
        }
    }
}
