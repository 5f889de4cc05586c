//! Bad input exits with 1 and says where; bad usage exits with 2; neither harms a file.

use super::*;

const GOOD: &str = "function @main() -> i32 {\n ret 0\n}";

#[test]
fn a_diagnostic_shows_the_line_at_fault() {
    let desk = Desk::new();
    for (name, text, place, excerpt) in [
        ("syntax.mir", "; é\r\nfunction @f() {\r\n\tfrob\r\n}", "syntax.mir:3:2", "frob"),
        (
            "types.mir",
            "function @f(%a: i32) -> i64 {\n %größe = add %a, 1\n ret %größe\n}",
            "types.mir:3:2",
            "ret %größe",
        ),
        ("cut.mir", "function @f() {\n ret\n\n", "cut.mir:2:", "ret"),
        ("asm.ll", "define void @f() {\n  call void asm \"cpuid\", \"\"()\n  ret void\n}", "asm.ll:2:", "cpuid"),
    ] {
        desk.write(name, text);
        assert_has(&desk.fails(&format!("tiedown compile {name} -o x.o"), 1, place), &["error", excerpt, "^"]);
    }
}

#[test]
fn files_that_cannot_be_used_are_named() {
    let desk = Desk::new();
    desk.write("good.mir", GOOD);
    desk.write("bit.ll", b"BC\xc0\xde\x35\x14");
    desk.write("empty.mir", "");
    desk.write("hexagon.mir", format!("target hexagon\n{GOOD}"));
    desk.write("lonely.mir", "function @main() {\n call @nowhere()\n ret\n}");
    desk.write("float.mir", "function @main() -> f64 {\n ret 1.0\n}");
    desk.fails("tiedown run missing.mir", 1, "cannot read missing.mir: No such file");
    desk.fails("tiedown run .", 1, "cannot read .: Is a directory");
    desk.fails("tiedown run bit.ll", 1, "bitcode");
    desk.fails("tiedown run empty.mir", 1, "empty.mir: there is no function @main");
    desk.fails("tiedown run hexagon.mir", 1, "is for hexagon, not for x86_64");
    desk.fails("tiedown run lonely.mir", 1, "@nowhere is used");
    desk.fails("tiedown run float.mir", 1, "must be a C function");
    desk.fails("tiedown run good.mir --load libnothing.so", 1, "cannot load libnothing.so");
    desk.fails("tiedown compile good.mir -o no/folder.o", 1, "cannot write no/folder.o");
    desk.fails("tiedown compile good.mir -o /dev/full", 1, "No space left");
    desk.ok("tiedown compile empty.mir -o empty.o");
}

#[test]
fn bad_usage_exits_with_two() {
    let desk = Desk::new();
    desk.write("good.mir", GOOD);
    for (options, cause) in [
        ("-O1", "possible values: 0, 2"),
        ("--target arm", "x86_64, hexagon"),
        ("--jobs 0", "not in 1"),
        ("--disable nothing", "no pass named \"nothing\""),
        ("--disable allocate", "cannot be disabled"),
        ("--stop-after nothing", "no pass named"),
        ("--stop-after select --emit obj", "no machine code"),
        ("--target hexagon --cpu host", "does not apply"),
        ("--emit asm --function nothing", "no function named"),
    ] {
        desk.fails(&format!("tiedown compile good.mir -o x.o {options}"), 2, cause);
    }
    assert!(!desk.path("x.o").exists());
}

#[test]
fn a_failure_leaves_the_output_as_it_was() {
    let desk = Desk::new();
    desk.write("good.mir", GOOD);
    desk.write("bad.mir", format!("{GOOD}\nfunction @f() -> i32 {{\n ret\n}}"));
    desk.write("x.o", "precious");
    desk.fails("tiedown compile bad.mir -o x.o", 1, "@f");
    desk.fails("tiedown compile good.mir -o x.o --stats no/s.json", 1, "cannot write no/s.json");
    assert_eq!((desk.read("x.o"), desk.ok("ls -A")), (b"precious".to_vec(), "bad.mir\ngood.mir\nx.o\n".to_owned()));
}

#[test]
fn links_and_devices_are_written_through() {
    let desk = Desk::new();
    desk.write("good.mir", GOOD);
    desk.ok("touch real.o && ln -s real.o link.o && tiedown compile good.mir -o link.o");
    assert!(desk.path("link.o").is_symlink() && desk.read("real.o").starts_with(b"\x7fELF"));
    assert_has(&desk.ok("tiedown compile good.mir --emit asm -o /dev/stdout"), &["main:"]);
    assert_eq!(desk.ok("umask 022; tiedown compile good.mir -o new.o; stat -c %a new.o"), "644\n");
}

#[test]
fn an_output_that_is_an_input_is_refused_under_any_name() {
    let desk = Desk::new();
    desk.write("good.mir", GOOD);
    desk.ok("ln -s good.mir soft && ln good.mir hard && mkdir folder");
    for line in [
        "compile good.mir -o good.mir",
        "compile good.mir -o folder/../soft",
        "compile soft -o hard",
        "compile - -o good.mir < hard",
        "compile good.mir -o - >> hard",
        "compile good.mir -o x.o --stats soft",
        "run good.mir --stats hard",
        "opt good.mir --passes select >> good.mir",
        "reduce good.mir -o soft -- true",
    ] {
        desk.fails(&format!("tiedown {line}"), 2, "is the same file as the input");
        assert_eq!(desk.read("good.mir"), GOOD.as_bytes(), "{line}");
    }
    desk.fails("tiedown compile good.mir -o x.o --stats folder/../x.o", 2, "same file as the output x.o");
    desk.ok("tiedown compile good.mir -o /dev/null --stats /dev/null");
}

#[test]
fn a_failed_write_is_no_crash() {
    let desk = Desk::new();
    desk.write("good.mir", GOOD);
    for (line, status) in [
        ("tiedown compile missing.mir -o x.o 2> /dev/full", 1),
        ("tiedown compile --nonsense 2> /dev/full", 2),
        ("tiedown compile good.mir -o - > /dev/full 2> /dev/full", 1),
        ("tiedown passes > /dev/full", 1),
    ] {
        assert_eq!(desk.run_with(line, "").status, Some(status), "{line}");
    }
    desk.fails("ulimit -f 0; tiedown compile good.mir -o x.o", 1, "cannot write x.o: File too large");
    assert_eq!(desk.ok("ls -A"), "good.mir\n");
}

#[test]
fn a_lone_carriage_return_ends_a_line() {
    let desk = Desk::new();
    desk.write("a.mir", "; first\rfunction @main() -> i32 {\r ret 42 // second\r}\r");
    assert_eq!(desk.run_with("tiedown run a.mir", "").status, Some(42));
    desk.write("a", "; first\rdefine i32 @main() sspreq {\r ret i32 42 ; second\r}\r");
    assert_has(&desk.fails("tiedown run a", 42, "warning: `sspreq` asks for a stack protector"), &["a:2:20"]);
    assert_eq!(desk.run_with("tiedown run a 2> /dev/full", "").status, Some(42));
    desk.write("bad.mir", "; first\rfunction @f() {\r frob\r}\r");
    desk.fails("tiedown compile bad.mir -o x.o", 1, "bad.mir:3:2");
}

#[test]
fn lanes_count_towards_the_limits() {
    let desk = Desk::new();
    for (line, count, limit) in [
        ("store i32x1024 0, %p\n", 2048, "limit of 2097152"),
        (&format!("call @g({})\n", ["i32x1024 0"; 5].join(", ")), 1, "limit of 4096"),
        (&format!("call @g() deopt({})\n", ["i32x1024 0"; 59].join(", ")), 1, "limit of 60000"),
    ] {
        desk.write("wide.mir", format!("function @f(%p: ptr) {{\n{}ret\n}}", line.repeat(count)));
        desk.fails("tiedown compile wide.mir -o x.o", 1, limit);
    }
}
