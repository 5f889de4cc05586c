//! Pebble's programs print the same in every tier, under every stress.

use pebble::{Counts, Settings};

/// A `print` is followed by a comment with what it must print.
const PROGRAMS: [&str; 4] = [
    include_str!("../programs/closures.pebble"),
    include_str!("../programs/integers.pebble"),
    include_str!("../programs/polymorphic.pebble"),
    include_str!("../programs/trees.pebble"),
];

fn jits() -> [Settings; 3] {
    [Settings::BASELINE, Settings::OPTIMISED, Settings::default()]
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
    assert_eq!((integers.baseline, integers.optimised, integers.deopts), (1, 1, 0));
    let counts = check(PROGRAMS[2], Settings::default());
    assert!(counts.invalidations >= 3 && counts.deopts < 10, "{counts:?}");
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
