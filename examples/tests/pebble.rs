//! Pebble's programs print the same in every tier, under every stress.

use pebble::{Counts, Settings};
use tiedown::OptLevel;

/// A `print` is followed by a comment with what it must print.
const PROGRAMS: [&str; 7] = [
    include_str!("../programs/closures.pebble"),
    include_str!("../programs/integers.pebble"),
    include_str!("../programs/polymorphic.pebble"),
    include_str!("../programs/trees.pebble"),
    include_str!("../programs/inlining.pebble"),
    include_str!("../programs/globals.pebble"),
    include_str!("../programs/loops.pebble"),
];

fn jits() -> [Settings; 4] {
    let eager =
        Settings { baseline_after: Some(1), optimise_after: Some(3), replace_after: Some(4), ..Settings::default() };
    [Settings::BASELINE, Settings::OPTIMISED, eager, Settings { optimiser: OptLevel::O2, ..eager }]
}

fn check(source: &str, settings: Settings) -> Counts {
    let expected: String =
        source.lines().filter_map(|line| Some(format!("{}\n", line.split_once(";  # ")?.1))).collect();
    let mut output = Vec::new();
    let counts =
        pebble::run(source, settings, &mut output).unwrap_or_else(|error| panic!("{error}, with {settings:?}"));
    assert_eq!(String::from_utf8(output).unwrap(), expected, "with {settings:?}");
    counts
}

#[test]
fn every_tier_agrees_with_the_interpreter_under_stress() {
    for source in PROGRAMS {
        for collect_always in [false, true] {
            let interpreted = check(source, Settings { collect_always, ..Settings::INTERPRETER });
            assert_eq!(interpreted.baseline + interpreted.optimised, 0);
            // If every guard fails, only a function's first is reached. Other periods get to the later ones.
            for fail_every in [None, Some(1), Some(2), Some(3), Some(7), Some(23)] {
                for settings in jits() {
                    let counts = check(source, Settings { collect_always, fail_every, ..settings });
                    assert!(counts.baseline + counts.optimised > 0 && (fail_every.is_none() || counts.deopts > 0));
                    assert!(!collect_always || counts.collections == interpreted.collections);
                }
            }
        }
    }
}

#[test]
fn a_hot_function_climbs_the_tiers_and_a_wrong_guess_is_made_once() {
    let integers = check(PROGRAMS[1], Settings::default());
    assert_eq!((integers.baseline, integers.deopts), (1, 0));
    // One is for a hot function, and the rest for hot loops.
    assert_eq!(integers.optimised, 1 + integers.replacements);
    let counts = check(PROGRAMS[2], Settings::default());
    assert!(counts.invalidations >= 3 && counts.deopts < 10, "{counts:?}");
}

#[test]
fn hot_calls_are_inlined_and_guards_fail_through_them() {
    let counts = check(PROGRAMS[4], Settings::default());
    assert!(counts.inlined >= 4 && counts.inlined_deopts >= 2, "{counts:?}");
    assert_eq!(check(PROGRAMS[4], Settings { optimiser: OptLevel::O2, ..Settings::default() }).inlined, 0);
}

#[test]
fn assigning_to_a_constant_global_invalidates_running_frames_with_no_guard() {
    let counts = check(PROGRAMS[5], Settings { baseline_after: None, ..Settings::default() });
    assert!(counts.deopts == 0 && counts.invalidations >= 4 && counts.abandoned >= 15, "{counts:?}");
}

#[test]
fn a_running_loop_is_replaced_and_goes_back_any_number_of_times() {
    let counts = check(PROGRAMS[6], Settings { optimise_after: None, ..Settings::default() });
    assert!(counts.replacements >= 4 && counts.invalidations >= 1, "{counts:?}");
    // A frame for each failure would be more than the interpreter has room for.
    let source = "fn f(n) { while n { n = n - 1; } return n; }\nprint(f(100000));  # 0";
    let counts = check(source, Settings { fail_every: Some(1), ..Settings::OPTIMISED });
    assert!(counts.replacements >= 99_999, "{counts:?}");
}

#[test]
fn the_benchmarks_agree_with_the_interpreter_under_stress() {
    for source in [
        include_str!("../programs/benchmarks/numbers.pebble"),
        include_str!("../programs/benchmarks/calls.pebble"),
        include_str!("../programs/benchmarks/fields.pebble"),
        include_str!("../programs/benchmarks/tagged.pebble"),
    ] {
        let (rest, _) = source.split_once("\nrun(").expect("a benchmark ends by calling `run`");
        let output = |settings| {
            let mut output = Vec::new();
            pebble::run(&format!("{rest}\nrun(2, 12);"), settings, &mut output).unwrap();
            output
        };
        let expected = output(Settings::INTERPRETER);
        for fail_every in [None, Some(1), Some(53)] {
            assert_eq!(output(Settings { collect_always: true, fail_every, ..jits()[2] }), expected);
        }
    }
}

#[test]
fn recompiling_frees_the_old_code() {
    // Each call meets strings at one more `+`.
    let cases: String = (0..40).map(|n| format!("if n == {n} {{ return s + s; }}\n")).collect();
    let source = format!("fn f(n, s) {{ {cases} }} let n = 0; while n < 40 {{ f(n, \"s\"); n = n + 1; }}");
    let once = check(&source.replace("\"s\"", "1"), Settings::OPTIMISED);
    let often = check(&source, Settings::OPTIMISED);
    assert_eq!((once.invalidations, often.invalidations), (0, 40));
    assert!(often.code_bytes < 2 * once.code_bytes, "{often:?} against {once:?}");
}

#[test]
fn errors_are_the_same_in_every_tier() {
    for (source, expected) in [
        ("fn f(a, b) {\n return a / b; }\n f(1, 0);", "line 2: Div cannot take 1 and 0"),
        ("fn f(a) {\n return a[2]; }\n f([1, 2]);", "line 2: Index cannot take [...] and 2"),
        ("fn f(a) {\n a[-1] = 0; }\n f([1]);", "line 2: there is no such element to assign"),
        ("fn f(g) {\n g(1, 2); }\n f(f);", "line 2: this is not a function of 2 arguments"),
        ("fn f() {\n return array(-1, 0); }\n f();", "line 2: Array cannot take -1 and 0"),
        ("fn f() { return f() + 1; }\n f();", "line 1: calls are nested too deeply"),
        ("let g = 1; fn set() { g = 0; }\nfn f() { set(); return 1 / g; }\n f();", "line 2: Div cannot take 1 and 0"),
        ("print(1);\nprint(y);", "line 2: `y` is not declared"),
        ("fn f(x) { return fn() { x = 1; }; }", "line 1: only an element, a global or an own variable can be assigned"),
        ("if 1 {", "line 1: expected a name or a value, not ``"),
        (&"(".repeat(10_000), "line 1: this is nested too deeply"),
    ] {
        for settings in jits().into_iter().chain([Settings::INTERPRETER]) {
            assert_eq!(pebble::run(source, settings, &mut Vec::new()).unwrap_err().to_string(), expected);
        }
    }
}
