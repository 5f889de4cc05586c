//! `run --cache`.

use super::*;

fn desk_with_program(number: u32) -> Desk {
    let desk = Desk::new();
    write_program(&desk, number);
    desk
}

/// It prints `number`, which it gets after a fault.
fn write_program(desk: &Desk, number: u32) {
    let text = format!(
        r#"local data @format {{ "%d\00" }}
        function @main() -> i32 {{
            %v:i32 = load ptr null !continue
            %f = faulted
            %n = select %f, i32 {number}, %v
            call @printf(@format, %n) !variadic
            ret 0
        }}"#
    );
    desk.write("p.mir", text);
}

/// What the program prints, and whether it had to be compiled.
fn run(desk: &Desk, options: &str) -> (String, bool) {
    let printed = desk.ok(&format!("tiedown run p.mir --cache deep/cache --stats s.json {options}"));
    let stats: serde_json::Value = serde_json::from_slice(&desk.read("s.json")).unwrap();
    assert_eq!(stats["functions"], 1);
    (printed, stats["passes"].get("emit").is_some())
}

#[test]
fn a_second_run_compiles_only_if_something_has_changed() {
    let desk = desk_with_program(7);
    for options in ["", "-O0", "--cpu baseline", "--disable sink"] {
        assert_eq!([(); 2].map(|()| run(&desk, options)), [("7".into(), true), ("7".into(), false)], "{options}");
    }
    assert_eq!(run(&desk, "-j2"), ("7".into(), false));
    write_program(&desk, 8);
    assert_eq!(run(&desk, ""), ("8".into(), true));
}

#[test]
fn a_damaged_or_misplaced_file_is_replaced() {
    let desk = desk_with_program(1);
    run(&desk, "");
    desk.ok("mv deep/cache/* other");
    write_program(&desk, 7);
    run(&desk, "");
    for damage in
        ["truncate -s -1 $f", ": >$f", "printf Z | dd of=$f bs=1 seek=900 conv=notrunc status=none", "cp other $f"]
    {
        desk.ok(&format!("f=$(echo deep/cache/*); {damage}"));
        assert_eq!([(); 2].map(|()| run(&desk, "")), [("7".into(), true), ("7".into(), false)], "{damage}");
    }
}

#[test]
fn processes_share_a_cache() {
    let desk = desk_with_program(7);
    assert_eq!(desk.ok("for n in 1 2 3 4 5 6; do tiedown run p.mir --cache deep/cache & done; wait"), "777777");
    assert_eq!((desk.ok("ls -A deep/cache | wc -l"), run(&desk, "").1), ("1\n".into(), false));
}

#[test]
fn a_cache_that_cannot_be_written_is_only_a_warning() {
    let desk = desk_with_program(7);
    for line in ["ulimit -f 1; tiedown run p.mir --cache full", "tiedown run p.mir --cache p.mir"] {
        let outcome = desk.run_with(line, "");
        assert_eq!((outcome.status, &*outcome.out), (Some(0), "7"), "{outcome:?}");
        assert_has(&outcome.err, &["warning", "cannot write to the cache"]);
    }
    assert_eq!(desk.ok("ls -A full"), "");
}
