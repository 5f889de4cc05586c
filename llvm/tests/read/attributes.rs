//! What is asked of a function or a module is done, refused or reported.

use tiedown_mir::text::print_module;
use tiedown_mir::{Linkage, Reach};

use crate::refusals::refused;
use crate::{read, run};

const HEXAGON: &str = "target triple = \"hexagon-unknown-linux-musl\"\n";

fn with(attributes: &str) -> String {
    format!("define void @f() #0 {{\nret void\n}}\nattributes #0 = {{ nounwind {attributes} }}\n")
}

fn flag(name: &str, value: u32) -> String {
    format!("!llvm.module.flags = !{{!0}}\n!0 = !{{i32 8, !\"{name}\", i32 {value}}}\n")
}

fn warnings(text: &str) -> Vec<String> {
    read(text).warnings.iter().map(ToString::to_string).collect()
}

fn printed(text: &str) -> String {
    print_module(&read(text), None)
}

#[test]
fn what_would_change_the_code_is_refused_by_name() {
    for (attribute, name) in [
        ("noimplicitfloat", "`noimplicitfloat`"),
        ("alignstack=32", "`alignstack=32`"),
        (r#""target-features"="+cx8,-sse2""#, "-sse2`"),
        (r#""use-soft-float"="true""#, "use-soft-float"),
        (r#""patchable-function-prefix"="4""#, "patchable-function-prefix"),
    ] {
        refused(&with(attribute), 4, name);
    }
    for attribute in
        [r#""target-cpu"="hexagonv60""#, r#""target-cpu"="hexagonv67t""#, r#""target-features"="+reserved-r19""#]
    {
        refused(&format!("{HEXAGON}{}", with(attribute)), 5, "is not supported");
    }
    refused(&flag("override-stack-alignment", 8), 2, "`override-stack-alignment` is not supported");
    for (item, name) in [
        ("target datalayout = \"E-i64:64\"", "`E` in the data layout"),
        ("target datalayout = \"e-p1:32:32\"", "`p1:32:32` in the data layout"),
        ("target datalayout = \"e-f64:32:64\"", "`f64:32:64` in the data layout"),
        ("target triple = \"x86_64-unknown-darwin\"", "for another target"),
        ("define void @f() !kcfi_type !{i32 1} { ret void }", "`kcfi_type`"),
        ("define spir_func void @f() { ret void }", "convention `spir_func`"),
        ("define cc 10 void @f() { ret void }", "convention `cc 10`"),
        ("define void @f(i32 alignstack(16) %x) { ret void }", "`alignstack`"),
        ("@g = global i8 0, partition \"other\"", "`partition`"),
        ("@g = appending global [1 x i8] zeroinitializer", "`appending`"),
        ("@g = global ptr inttoptr (i32 ptrtoint (ptr @g to i32) to ptr)", "this `inttoptr`"),
        ("define <3 x i7> @f() { ret <3 x i7> poison }", "vector `<3 x i7>` in a function that is not `internal`"),
        ("define void @f(<8 x float> %v) \"target-cpu\"=\"haswell\" { ret void }", "vector `<8 x float>`"),
        ("define [3 x float] @f() { ret [3 x float] poison }", "more than two floats"),
        ("define void @f(i256 %a, i256 %b) { ret void }", "`i256` on the stack"),
        ("define preserve_allcc void @f() \"target-features\"=\"+avx\" { ret void }", "`preserve_allcc` with AVX"),
        ("define internal ptr @f(<3 x i7> %v) { ret ptr @f }", "whose address is taken"),
        ("define void @f(ptr %p) { call void %p(<3 x i7> poison) ret void }", "may be defined elsewhere"),
        ("define void @f() \"dontcall-error\"=\"too late\" { call void @f() ret void }", "too late"),
    ] {
        refused(item, 1, name);
    }
}

#[test]
fn hardening_that_is_not_added_is_reported_once_with_its_line() {
    let twice = with("sspstrong") + "define void @g() sspreq {\nret void\n}";
    assert_eq!(warnings(&twice), ["line 4: `sspstrong` asks for a stack protector, which Tiedown does not add"]);
    for text in [
        with("safestack"),
        with("sanitize_address"),
        with("from_the_future"),
        with(r#""target-features"="+sse2,+retpoline-indirect-calls""#),
        with(r#""zero-call-used-regs"="all""#),
        with(r#""stack-probe-size"="1024""#),
        format!("{HEXAGON}{}", with(r#""probe-stack"="inline-asm""#)),
        flag("cf-protection-branch", 1),
        "define void @f() personality ptr @f {\nret void\n}".into(),
        "!llvm.dependent-libraries = !{!0}\n!0 = !{!\"m\"}".into(),
        "define internal void @f(i32 from_the_future %x) {\nret void\n}".into(),
        "define void @f(<3 x i7> %v) {\nret void\n}\ndefine void @main() {\nret void\n}".into(),
    ] {
        assert_eq!(warnings(&text).len(), 1, "{text}");
    }
    for text in [
        with(r#""probe-stack"="inline-asm" "target-features"="+avx2,-x87" "mine"="1" "naked" noredzone"#),
        with("sanitize_address") + "declare void @__asan_init()",
        flag("cf-protection-branch", 0) + "!llvm.linker.options = !{}",
        "declare void @f() naked sspstrong".into(),
    ] {
        assert_eq!(warnings(&text), [""; 0], "{text}");
    }
}

#[test]
fn what_can_be_done_is_done() {
    let calls = |attributes: &str, body: &str| {
        printed(&format!(
            "declare i32 @bcmp(ptr, ptr, i64)\ndefine void @f(ptr %p) {attributes} {{\n{body}\nret void\n}}"
        ))
    };
    let compare = "call i32 @bcmp(ptr %p, ptr %p, i64 8)";
    assert!(!calls("", compare).contains("call"));
    for (text, expected) in [
        (calls("\"no-builtins\"", compare), "call @bcmp"),
        (calls("", &format!("{compare} nobuiltin")), "call @bcmp"),
        (calls(r#""instrument-function-entry-inlined"="\01mcount""#, ""), "call @mcount()"),
        (
            calls(r#""instrument-function-exit-inlined"="__cyg_profile_func_exit""#, ""),
            "call @__cyg_profile_func_exit(@f, %",
        ),
        (calls("", "call void @llvm.trap() \"trap-func-name\"=\"die\""), "call @die()"),
        (calls("", "call void @llvm.debugtrap()"), "call @raise(i32 5)"),
        (printed("define internal void @raise() { call void @llvm.debugtrap() ret void }"), "import function @raise\n"),
        (calls("", "call void @llvm.x86.sse2.pause()"), "fence"),
        (calls("", "call float @llvm.powi.f32.i16(float 1.0, i16 -1)"), "call @__powisf2(f32 1.0, i32 -1)"),
        (calls("", "call void asm \"# note\", \"~{rbx}\"()"), "!conv(preserve_none)"),
        (calls("\"frame-pointer\"=\"reserved\"", ""), "frame_pointer"),
        (calls("section \"boot\"", ""), "section(\"boot\") function @f"),
        (printed(&with("align=64")), "!align(64)"),
        (printed("@g = global i8 1 \"bss-section\"=\"a\" \"data-section\"=\"b\""), "section(\"b\")"),
        (printed("@g = global x86_fp80 0xK3FFF8000000000000000"), r#""\00\00\00\00\00\00\00\80\ff?""#),
        (printed("@g = global ptr getelementptr (i16, ptr @g, i8 255)"), "@g-2"),
        (
            printed(&format!("{HEXAGON}define i64 @f() {{\ncall i64 @llvm.lround.i64.f32(float 1.0)\nret i64 %1\n}}")),
            "@llroundf",
        ),
    ] {
        assert!(text.contains(expected), "no {expected} in\n{text}");
    }
}

#[test]
fn linkage_and_visibility_keep_their_meaning() {
    let module = read(
        "$all = comdat nodeduplicate
         $key = comdat any
         @open = global i8 0
         @bound = dso_local global i8 0
         @own = protected global i8 0
         @merged = common global i8 0
         @listed = internal global i8 0
         @counter = private global i8 0, comdat($all)
         @key = linkonce_odr global i8 0, comdat
         @absent = external global i8
         @llvm.used = appending global [1 x ptr] [ptr @listed], section \"llvm.metadata\"
         %entry = type { i32, ptr, ptr }
         @llvm.global_ctors = appending global [2 x %entry] [%entry { i32 1, ptr @f, ptr @key }, %entry { i32 2, ptr @f, ptr @absent }]
         declare tailcc void @elsewhere()
         define preserve_nonecc void @f() {\ncall tailcc void @elsewhere()\nret void\n}",
    );
    let symbol = |name| module.symbols.find(name).unwrap_or_else(|| panic!("no @{name}"));
    assert_eq!(
        ["open", "bound", "own"].map(|name| symbol(name).reach()),
        [Reach::Preemptible, Reach::Near, Reach::Near]
    );
    assert_eq!(["open", "listed", "counter"].map(|name| module.symbols[symbol(name)].retained), [false, true, true]);
    let linkages = ["merged", "f", "f.tiedown_preserve_none", "elsewhere.tiedown_tail"]
        .map(|name| module.symbols[symbol(name)].linkage);
    assert_eq!(linkages, [Linkage::Common, Linkage::Local, Linkage::Export, Linkage::Import]);
    assert_eq!(module.constructors.iter().map(|entry| entry.key).collect::<Vec<_>>(), [Some(symbol("key"))]);
}

#[test]
fn a_tail_call_between_tailcc_functions_is_certain() {
    for ty in ["zeroext i1", "{ i64, i1, double }", "<3 x float>"] {
        let plain = ty.trim_start_matches("zeroext ");
        let text = format!("define tailcc {ty} @f() {{\n%r = tail call tailcc {ty} @f(), !dbg !0\nret {plain} %r\n}}");
        assert!(printed(&text).contains("tail_call"), "{ty}");
    }
    let other = "define tailcc i1 @f(i1 %x) {\n%r = tail call tailcc i1 @f(i1 %x)\nret i1 %x\n}";
    assert!(!printed(other).contains("tail_call"));
}

#[test]
fn rare_spellings_are_read() {
    let text = r#"source_filename = "a" target triple = "amd64-unknown-freebsd" !0 = !{} @g = dllexport addrspace(0) global i8 s0x5
        define cc 8 i8 @h() addrspace(0) #3 #1 { %p = alloca i8, addrspace(0) %v = load i8, ptr @g ret i8 %v }
        define i8 @f() {
          %v = call cc8 addrspace(0) i8 @h()
            nounwind #7 fence seq_cst
          ret i8 %v
          uselistorder i8 %v, { 0 }
        }
        attributes #1 = { sspreq }
        attributes #1 = { nounwind }"#;
    assert_eq!((run(text, &[]), warnings(text).len()), (0xFD, 1));
    assert!(printed(text).contains("fence"));
    let text = "%t = type { i8 } @n = global i8 mul (i8 xor (i8 5, i8 3), i8 7) @p = global ptr
        @n declare void @other() gc \"erlang\" define i8
        @f() personality ptr null
        !dbg !0 { br label %$next $next: %p = load ptr, ptr @p %v = load i8, ptr %p ret i8 %v } !0 = !{}";
    assert_eq!(run(text, &[]), 42);
}
