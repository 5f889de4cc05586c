//! What metadata and attributes promise becomes marks, and what is not understood promises nothing.

use tiedown_mir::{Flags, Inline, Opcode};

use crate::read;

const TYPES: &str = r#"
!0 = !{!"Simple C/C++ TBAA"}
!1 = !{!"omnipotent char", !0, i64 0}
!2 = !{!"int", !1, i64 0}
!3 = !{!"float", !1, i64 0}
!4 = !{!"pair", !2, i64 0, !2, i64 4}
!5 = !{!"another language"}
!6 = !{!"number", !5, i64 0}
"#;

/// The flags of a load with each of these attachments, which name nodes in `nodes`.
fn loads(attachments: &[&str], nodes: &str) -> Vec<Flags> {
    let body: String = attachments.iter().map(|attached| format!("load i32, ptr %p, {attached}\n")).collect();
    let module = read(&format!("define void @f(ptr %p) {{\n{body}ret void\n}}\n{TYPES}{nodes}\n"));
    let f = &module.functions[0];
    f.insts(f.entry()).iter().filter(|&&inst| f.opcode(inst) == Opcode::LOAD).map(|&inst| f[inst].flags).collect()
}

#[test]
fn types_and_fields_are_told_apart_as_llvm_does() {
    let (int, float, char, foreign) = ("!2, !2, i64 0", "!3, !3, i64 0", "!1, !1, i64 0", "!6, !6, i64 0");
    let (first, second) = ("!4, !2, i64 0", "!4, !2, i64 4");
    for (a, b, may_overlap) in [
        (int, int, true),
        (int, float, false),
        (int, char, true),
        (int, first, true),
        (first, second, false),
        (second, float, false),
        (int, foreign, true),
    ] {
        let flags = loads(&["!tbaa !10", "!tbaa !11"], &format!("!10 = !{{{a}}}\n!11 = !{{{b}}}"));
        assert_eq!(flags[0].region.overlaps(flags[1].region), may_overlap, "{a} and {b}");
    }
}

#[test]
fn a_range_gives_a_width_unless_it_wraps() {
    for (range, bits) in
        [("i32 0, i32 2", 1), ("i32 0, i32 -2147483648", 31), ("i32 5, i32 257", 9), ("i32 -1, i32 2", 0)]
    {
        assert_eq!(loads(&["!range !10"], &format!("!10 = !{{{range}}}"))[0].value_bits, bits, "{range}");
    }
}

#[test]
fn a_function_keeps_its_promises_and_wishes() {
    for (attribute, inline) in [("", Inline::Auto), ("noinline", Inline::Never), ("alwaysinline", Inline::Always)] {
        let module = read(&format!("define void @f(ptr %p, ptr noalias %q) {attribute} {{\nret void\n}}\n"));
        assert_eq!((module.functions[0].noalias, module.functions[0].inline), (0b10, inline));
    }
}
