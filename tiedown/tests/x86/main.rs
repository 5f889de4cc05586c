//! Runs x86-64 code against the interpreter, and against the system's unwinder and C compiler.

mod floats;
mod folding;
mod traps;
mod vectors;

use std::process::Command;
use std::sync::Arc;

use tiedown::mir::text::parse_module;
use tiedown::x86::X86;
use tiedown::{Batch, OptLevel, Options, Pipeline};

/// Drops the passes that would tidy away the shapes under test.
fn bare(mut pipeline: Pipeline) -> Pipeline {
    let tidying: Vec<_> = pipeline.passes().take_while(|&pass| pass != "select").collect();
    let required: Vec<_> = Pipeline::host(OptLevel::O0).passes().collect();
    for pass in tidying.into_iter().filter(|pass| !required.contains(pass)) {
        pipeline.disable(pass).unwrap();
    }
    pipeline
}

fn pipelines() -> Vec<(String, Pipeline)> {
    let mut all = Vec::new();
    for (name, target) in [("baseline", X86::baseline()), ("host", X86::host())] {
        let pipeline = |level, few_registers| {
            Pipeline::new(Arc::new(target), Options { level, check: true, few_registers, ..Options::default() })
        };
        all.push((format!("{name} -O0"), pipeline(OptLevel::O0, false)));
        all.push((format!("{name} -O2"), pipeline(OptLevel::O2, false)));
        all.push((format!("{name} bare"), bare(pipeline(OptLevel::O2, name == "host"))));
    }
    all
}

/// Links `mir` with `c` in each tier, and runs the program.
fn link_and_run(mir: &str, c: &str) {
    let target = Arc::new(X86::baseline());
    let module = parse_module(mir, &[&*target]).unwrap_or_else(|error| panic!("{error}"));
    let folder = tempfile::tempdir().unwrap();
    let run = |program: &str, args: &[&str]| {
        let output = Command::new(program).args(args).current_dir(&folder).output().unwrap();
        let printed = [output.stdout, output.stderr].concat();
        assert!(output.status.success(), "{program}: {}\n{}", output.status, String::from_utf8_lossy(&printed));
    };
    std::fs::write(folder.path().join("main.c"), c).unwrap();
    run("cc", &["-c", "main.c"]);
    for level in [OptLevel::O0, OptLevel::O2] {
        let pipeline = Pipeline::new(target.clone(), Options { level, check: true, ..Options::default() });
        let compiled = pipeline.compile_module(&module, Batch::default()).unwrap_or_else(|error| panic!("{error}"));
        let object = tiedown::elf::write(&*target, &module, &compiled).unwrap();
        std::fs::write(folder.path().join("ours.o"), object).unwrap();
        run("cc", &["main.o", "ours.o", "-pthread", "-o", "program"]);
        run(folder.path().join("program").to_str().unwrap(), &[]);
    }
}

#[test]
fn frames_unwind_at_every_instruction_and_skip_no_page() {
    link_and_run(include_str!("frames.mir"), include_str!("frames.c"));
}

#[test]
fn native_code_finds_narrow_values_extended() {
    link_and_run(include_str!("../narrow/narrow.mir"), include_str!("../narrow/narrow.c"));
}

#[test]
fn an_invoke_may_return_twice() {
    link_and_run(include_str!("setjmp.mir"), "void __gxx_personality_v0(void) {}");
}

#[test]
fn patch_bytes_stand_in_place_of_the_call() {
    let text = "function @f(%a: i64) -> i64 {\ncall @g(i64 1) !patch_bytes(23)\n%b = add %a, 1\nret %b\n}";
    let module = parse_module(text, &[&X86::baseline()]).unwrap();
    for (name, pipeline) in pipelines() {
        let compiled = pipeline.compile_module(&module, Batch::default()).unwrap();
        let code = &compiled[0].code;
        assert_eq!((code.calls[0].end - code.calls[0].start, code.relocs.len()), (23, 0), "{name}");
        assert!(compiled[0].stack_maps.find(code.calls[0].end).is_some(), "{name}");
    }
    link_and_run(text, "long f(long); int main(void) { return f(41) != 42; }");
}

#[test]
fn a_function_is_aligned_as_its_entry_asks() {
    let module = parse_module("function @f() {\nentry: !align(256)\nret\n}", &[&X86::baseline()]).unwrap();
    for (name, pipeline) in pipelines() {
        assert_eq!(pipeline.compile_module(&module, Batch::default()).unwrap()[0].code.align, 256, "{name}");
    }
}

#[test]
fn c_agrees_about_the_abi() {
    link_and_run(include_str!("abi.mir"), include_str!("abi.c"));
}
