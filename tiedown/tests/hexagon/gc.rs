//! The GC programs under a collector that moves every object at every safepoint.

use tiedown::mir::OptLevel;

use crate::support::{Folder, Program, TESTBED, llvm, settings};

/// A program's IR for Hexagon. Its `long`s keep 64 bits, so that it has the same answer as on x86-64.
fn ir_of(folder: &Folder, name: &str) -> String {
    let path = format!("{TESTBED}/gc/programs/{name}");
    if name.ends_with(".ll") {
        return std::fs::read_to_string(path).unwrap().replace("x86_64-pc-linux-gnu", "hexagon-unknown-linux-musl");
    }
    let flags = ["-O2", "-Xclang", "-disable-llvm-passes", "-fno-builtin", "-Dlong=long long", "-S", "-emit-llvm"];
    let mark = |line: &str| match line.split_once(' ') {
        Some(("define", _)) => line.replace(" {", " gc \"statepoint-example\" {") + "\n",
        Some(("target", rest)) if rest.starts_with("datalayout") => format!("{}-ni:1\"\n", line.trim_end_matches('"')),
        _ => format!("{line}\n"),
    };
    folder.write(
        "plain.ll",
        folder.clang(&[&flags[..], &[&path, "-o", "-"]].concat()).lines().map(mark).collect::<String>(),
    );
    folder.run("opt-19", &["-O2", "-vectorize-loops=false", "-vectorize-slp=false", "-S", "plain.ll"])
}

#[test]
#[ignore = "needs clang-19, llvm-19, lld-19 and qemu-hexagon"]
fn programs_survive_a_collection_at_every_safepoint() {
    let (folder, script) = (Folder::new(), format!("{TESTBED}/hexagon/collector.ld"));
    let collector = format!("{TESTBED}/hexagon/collector.c");
    folder.clang(&[
        "-O2",
        "-fno-asynchronous-unwind-tables",
        "-fno-unwind-tables",
        "-c",
        &collector,
        "-o",
        "collector.o",
    ]);
    for line in std::fs::read_to_string(format!("{TESTBED}/gc/answers")).unwrap().lines() {
        let (name, answer) = line.split_once(' ').unwrap();
        let module = llvm(&ir_of(&folder, name));
        for options in settings() {
            let printed = folder.execute(&Program::new(module.clone(), options.clone()), &["collector.o", &script]);
            let (result, counts) = printed.split_once('\n').unwrap();
            assert_eq!(result, answer, "{name} with {options:?}");
            assert!(!counts.contains("collections=0"), "{name}: {counts}");
            if options.level == OptLevel::O2 && !options.few_registers && name != "deopt.ll" {
                assert!(!counts.contains("register_roots=0"), "{name} keeps no reference in a register: {counts}");
            }
        }
    }
}
