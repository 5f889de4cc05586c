//! Each command and option does what its help says.

use super::*;

const ECHO: &str = r#"
function @main(%count: i32, %words: ptr) -> i32 {
    %second:ptr = load %words, 8
    %printed:i32 = call @puts(%second)
    %real:f64 = sitofp %count
    %power:f64 = call @pow(%real, f64 2.0)
    %status:i32 = fptosi %power
    ret %status
}"#;

#[test]
fn run_passes_arguments_and_exits_with_the_status() {
    let desk = Desk::new();
    desk.write("écho.mir", ECHO.replace('\n', "\r\n"));
    for tier in TIERS {
        let outcome = desk.run_with(&format!("tiedown run écho.mir {tier} -- --größe two"), "");
        assert_eq!((outcome.status, &*outcome.out), (Some(9), "--größe\n"));
    }
}

#[test]
fn standard_input_may_hold_either_form() {
    for text in ["function @main() -> i32 {\n ret 7\n}", "; é\r\ndefine i32 @main() {\r\n ret i32 7\r\n}"] {
        assert_eq!(Desk::new().run_with("tiedown run -", text).status, Some(7));
    }
}

#[test]
fn the_example_programs_run() {
    let examples = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/programs");
    assert_eq!(Desk::new().ok(&format!("tiedown run {examples}/collatz.mir")), "27 takes 111 steps\n");
    assert_eq!(Desk::new().ok(&format!("tiedown run {examples}/collatz.mir -O0 -- 97")), "97 takes 118 steps\n");
}

#[test]
fn machine_ir_from_any_pass_reads_back_and_runs() {
    let desk = Desk::new();
    desk.write("echo.mir", ECHO);
    for pass in desk.ok("tiedown passes").lines() {
        desk.ok(&format!("tiedown compile echo.mir --stop-after {pass} -o later.mir"));
        assert_eq!(desk.run_with("tiedown run later.mir -- x", "").status, Some(4), "after {pass}");
    }
}

#[test]
fn opt_runs_only_the_named_passes() {
    let desk = Desk::new();
    desk.write("f.mir", "function @f(%x: i32) -> i32 {\n %unused = mul %x, %x\n %y = add i32 2, 3\n ret %y\n}");
    let folded = desk.ok("tiedown opt f.mir --passes simplify,dead-code");
    assert!(folded.contains("ret 5") && !folded.contains("mul"), "{folded}");
    assert_has(
        &desk.ok("tiedown opt f.mir --passes legalise,select --target hexagon"),
        &["target hexagon", "selected"],
    );
    desk.fails("tiedown opt f.mir --passes allocate", 1, "pass allocate does not take generic functions");
}

#[test]
fn selection_alone_gets_legal_instructions() {
    let desk = Desk::new();
    desk.write("f.mir", "function @f(%p: ptr) {\n store i128 1, %p\n ret\n}");
    for target in ["x86_64", "aarch64", "hexagon"] {
        let selected = desk.ok(&format!("tiedown opt f.mir --passes select --target {target}"));
        assert!(selected.contains("selected") && !selected.contains("i128"), "{selected}");
    }
}

#[test]
fn each_kind_of_output_is_written() {
    let desk = Desk::new();
    desk.write("two.mir", format!("{ECHO}\nfunction @bits(%x: i64) -> i64 {{\n %n = popcnt %x\n ret %n\n}}"));
    let emit = |options: &str| desk.ok(&format!("tiedown compile two.mir -o - {options}"));
    assert_has(&emit("--emit asm"), &["main:", "puts", "bits:"]);
    assert_has(&emit("--emit mir"), &["allocated", "$rdi"]);
    assert_has(&emit("--emit html"), &["<!doctype html>", "allocate", "bits"]);
    assert_has(&emit("--emit dot"), &["digraph", "main"]);
    assert!(!emit("--emit asm").contains("popcnt"));
    let one = emit("--emit asm --cpu v3 --function bits");
    assert!(one.contains("popcnt") && !one.contains("main"), "{one}");
}

#[test]
fn statistics_name_the_passes_that_ran() {
    let desk = Desk::new();
    let stats = |options: &str| -> serde_json::Value {
        desk.ok(&format!("tiedown compile $FILES/linkage.mir -o x.o --stats s.json {options}"));
        serde_json::from_slice(&desk.read("s.json")).unwrap()
    };
    let (usual, other) = (stats(""), stats("--disable tail-duplicate --no-verify"));
    for name in ["read_ms", "compile_ms", "code_bytes", "stack_map_bytes", "moves"] {
        assert!(usual[name].as_f64().unwrap() > 0.0, "{name} in {usual}");
    }
    assert!(usual["spills"].is_u64() && usual["reloads"].is_u64());
    for name in ["tail-duplicate", "verify"] {
        assert!(usual["passes"][name].is_number() && other["passes"][name].is_null());
    }
}

#[test]
fn any_number_of_jobs_gives_the_same_bytes() {
    let desk = Desk::new();
    for tier in TIERS {
        let objects = [1, 1, 2, 7].map(|jobs| {
            desk.ok(&format!("tiedown compile $FILES/linkage.mir {tier} --jobs {jobs} -o x.o"));
            desk.read("x.o")
        });
        assert!(objects.iter().all(|object| *object == objects[0]));
    }
}

#[test]
fn reduce_keeps_what_a_command_looks_for() {
    let desk = Desk::new();
    desk.write("echo.mir", ECHO);
    let reduced = desk.ok("tiedown reduce echo.mir -- grep -q 'call @pow'");
    assert!(reduced.contains("call @pow") && !reduced.contains("call @puts"), "{reduced}");
    desk.fails("tiedown reduce echo.mir", 1, "the module compiles");
    desk.fails("tiedown reduce echo.mir -- false", 1, "does not exit with 0");
}

#[test]
fn run_takes_compressed_references() {
    let text = "function @main() -> i32 {\n %status:i32 = call @is_null(ref32 0)\n ret %status\n}\n\
        function @is_null(%r: ref32) -> i32 {\n %null = icmp %r, 0, eq\n %status:i32 = select %null, 7, 8\n ret %status\n}";
    assert_eq!(Desk::new().run_with("tiedown run -", text).status, Some(7));
}
