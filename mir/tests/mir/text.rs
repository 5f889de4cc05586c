//! The text form of generic MIR. The later stages are covered by the file tests, which have targets.

use tiedown_mir::text::{parse_module, print_module};

const EVERYTHING: &str = r#"mir 1
target x86_64

import function @puts
weak_import hidden data @"odd name\00"
import thread_data @errno
local function @second = @größe+4
constructor @größe priority(7)

weak comdat("g") data @table size(32) align(8) writable section(".x") {
    "a\"\\\n\ff"
    at(8) @größe&label0+1
    at(16) relative @puts-4
}

function @größe(i32, ptr byval(24, 8), ref, ...) -> i32, f64 conv(tail) personality(@puts) catches(any, @table) pinned(1) {
    stack0 = stack 16 align(32)
    label0 = label bb7
    label1 = label
    table2 = table {bb7, bb7}
bb0:
    %0:i32, %1:ptr, %9:ref = params
    %2:i32 = load stack0+4, -4 !align(4) !acquire !volatile !trap(3) !pos(12)
    %3:f32x4 = fadd f32x4 undef, 0x7fc00001
    %4:i1 = fcmp f64 -inf, f64 1e-7, ult
    %5:i32 = atomic_rmw %1, -0x80000000, add !seq_cst
    tied %6:ref = call near @puts(byval(8, 8) %1, i8 -1) deopt() gc(tied %9) !statepoint !id(5) !variadic
    %7:ptr, %8:i32 = invoke %1(label0) to bb3(9) unwind bb7(1) !leaf !cleanup !catch(0) !filter(0, 1)
bb3: !cold !align(16)
    br_table 0, table2
bb7:
    %10:i32 = phi [%2, bb0], [7, bb3]
    ret %10, -0.0
}
"#;

fn reprint(text: &str) -> String {
    print_module(&parse_module(text, &[]).unwrap_or_else(|error| panic!("{error}")), None)
}

#[test]
fn printed_text_reads_back() {
    assert_eq!(reprint(EVERYTHING), EVERYTHING);
}

#[test]
fn files_as_editors_save_them_read_alike() {
    let saved =
        format!("\u{feff}// é\r\n{}", EVERYTHING.trim_end().replace("    ", "\t").replace('\n', " ; \"ü\r\n\r\n"));
    assert_eq!(reprint(&saved), EVERYTHING);
}

#[test]
fn names_types_and_offsets_may_be_left_out() {
    let short =
        "function @f(%p: ptr) -> i8 {\n %x:i8 = load %p\n %c = icmp %x, 255, eq\n branch %c, eq, eq\neq:\n ret 1 }";
    let body =
        "bb1:\n    %0:ptr = params\n    %1:i8 = load %0, 0\n    %2:i1 = icmp %1, -1, eq\n    branch %2, bb0, bb0\n";
    assert!(reprint(short).contains(body), "{}", reprint(short));
}

#[test]
fn a_brace_may_start_its_own_line() {
    let module = parse_module("function @f()\n{\n ret\n}\nlocal data @d {}", &[]).unwrap();
    tiedown_mir::verify::verify_module(&module, None).unwrap();
}

#[test]
fn errors_point_at_their_cause() {
    for (body, cause, message) in [
        ("ret %y", "%y", "%y is never defined"),
        ("%x:i8 = add 256, 1", "256", "256 does not fit in i8"),
        ("%x = load @g", "%x", "%x needs a type"),
        ("call @g(1)", "1", "needs a type"),
        ("jump away", "away", "nothing here is named"),
        ("frob", "frob", "there is no instruction"),
        ("%x:i32 = copy 1\n%x:i32 = copy 2", "%x", "defined twice"),
        ("ret ?", "?", "unexpected character"),
    ] {
        let text = format!("function @f() {{\n{body}\n}}");
        let error = parse_module(&text, &[]).unwrap_err();
        assert_eq!(&text[error.details().span.clone().unwrap()], cause, "{error}");
        assert!(error.to_string().contains(message), "{error}");
    }
    assert!(parse_module("mir 2", &[]).unwrap_err().to_string().contains("version 2"));
}

#[test]
fn a_cut_file_is_an_error_or_a_smaller_module() {
    for (end, _) in EVERYTHING.char_indices() {
        if let Ok(module) = parse_module(&EVERYTHING[..end], &[]) {
            assert!(module.functions.is_empty() || end == EVERYTHING.len() - 1);
        }
    }
}
