//! Copies, atomic updates, empty assembly and `freeze`, run on the interpreter.

use tiedown_mir::interpret::Interpreter;
use tiedown_mir::text::print_module;

use crate::refusals::refused;
use crate::{call, read, run};

/// The first 16 bytes of a buffer that counts from zero, after `body`. `%b2` points two bytes in, and `%n` is given.
fn buffer_after(body: &str, n: u128) -> [u8; 16] {
    let bytes: String = (0..64).map(|byte| format!("\\{byte:02x}")).collect();
    let text = format!(
        "@b = global [64 x i8] c\"{bytes}\", align 16
         define i128 @f(i64 %n) {{
           %b2 = getelementptr i8, ptr @b, i64 2
           %b32 = getelementptr i8, ptr @b, i64 32
           {body}
           %r = load i128, ptr @b
           ret i128 %r
         }}"
    );
    assert!(!body.contains(".inline") || !print_module(&read(&text), None).contains(" mem"));
    run(&text, &[n]).to_le_bytes()
}

#[test]
fn inline_and_atomic_copies_and_fills_move_the_right_bytes() {
    for (call, n, expected) in [
        ("memcpy.inline.p0.p0.i64(ptr %b2, ptr %b32, i64 %n, i1 false)", 3, [0, 1, 32, 33, 34, 5, 6, 7]),
        ("memcpy.inline.p0.p0.i64(ptr %b2, ptr %b32, i64 4, i1 true)", 0, [0, 1, 32, 33, 34, 35, 6, 7]),
        ("memset.inline.p0.i64(ptr %b2, i8 -2, i64 34, i1 false)", 0, [0, 1, 254, 254, 254, 254, 254, 254]),
        ("memset.element.unordered.atomic.p0.i64(ptr align 2 %b2, i8 9, i64 %n, i32 2)", 4, [0, 1, 9, 9, 9, 9, 6, 7]),
        (
            "memcpy.element.unordered.atomic.p0.p0.i64(ptr align 4 @b, ptr align 4 %b32, i64 %n, i32 4)",
            4,
            [32, 33, 34, 35, 4, 5, 6, 7],
        ),
        (
            "memmove.element.unordered.atomic.p0.p0.i64(ptr align 2 %b2, ptr align 2 @b, i64 %n, i32 2)",
            4,
            [0, 1, 0, 1, 2, 3, 6, 7],
        ),
        (
            "memmove.element.unordered.atomic.p0.p0.i64(ptr align 2 @b, ptr align 2 %b2, i64 %n, i32 2)",
            4,
            [2, 3, 4, 5, 4, 5, 6, 7],
        ),
        (
            "memmove.element.unordered.atomic.p0.p0.i64(ptr align 2 %b2, ptr align 2 @b, i64 %n, i32 2)",
            0,
            [0, 1, 2, 3, 4, 5, 6, 7],
        ),
    ] {
        assert_eq!(buffer_after(&format!("call void @llvm.{call}"), n)[..8], expected, "{call}");
    }
}

#[test]
fn the_rarer_atomic_updates_store_what_llvm_says() {
    for (operation, cases) in [
        ("uinc_wrap", [(3, 3), (2, 0), (0, 0)]),
        ("udec_wrap", [(2, 1), (1, 1), (0, 0)]),
        ("usub_cond", [(1, 1), (2, 0), (3, 2)]),
        ("usub_sat", [(1, 1), (2, 0), (3, 0)]),
    ] {
        for (operand, expected) in cases {
            let stored = buffer_after(&format!("atomicrmw {operation} ptr %b2, i8 {operand} seq_cst"), 0)[2];
            assert_eq!(stored, expected, "{operation} of 2 and {operand}");
        }
    }
    assert_eq!(buffer_after("atomicrmw udec_wrap ptr @b, i8 7 monotonic", 0)[0], 7);
}

#[test]
fn empty_assembly_gives_back_its_tied_operands() {
    let body = r#"%pair = call { i8, i8 } asm "\0A\09", "=r,=&{ax},1,0"(i8 50, i8 60)
        %first = extractvalue { i8, i8 } %pair, 0
        %second = extractvalue { i8, i8 } %pair, 1
        store i8 %first, ptr @b
        call void asm sideeffect "/* $0 */", "=*r|m,0|0,~{memory}"(ptr elementtype(i8) %b2, i8 %second)"#;
    assert_eq!(buffer_after(body, 0)[..3], [60, 1, 50]);
    for (assembly, message) in [
        (r#"call i64 asm "", "={rsp}"()"#, "reads the register `{rsp}`"),
        (r#"call i64 asm "", "=r,3"(i64 1)"#, "do not match"),
        (r#"call void asm "/* a */ nop /* b */", ""()"#, "inline assembly is not supported"),
    ] {
        refused(&format!("define void @f() {{ {assembly} ret void }}"), 1, message);
    }
}

#[test]
fn a_frozen_value_is_one_value() {
    let module = read(
        "define i32 @f(i1 %c) {
           %x = select i1 %c, { i32, i8 } undef, { i32, i8 } zeroinitializer
           %fixed = freeze { i32, i8 } %x
           %y = extractvalue { i32, i8 } %fixed, 0
           %r = sub i32 %y, %y
           ret i32 %r
         }",
    );
    assert_eq!(print_module(&module, None).matches("freeze").count(), 2);
    assert_eq!(call(&module, &mut Interpreter::contrary(&module).unwrap(), &[1]), 0);
}

#[test]
fn zeros_in_an_initialiser_are_not_stored_or_are_limited() {
    let global = |fields: &str| format!("@g = global {{ i8, [1000000000 x i8], i8 }} {{ {fields} }}");
    assert_eq!(read(&global("i8 1, [1000000000 x i8] zeroinitializer, i8 0")).data[0].bytes, [1]);
    refused(&global("i8 1, [1000000000 x i8] undef, i8 1"), 1, "268435456 zeros in all");
    let bytes = &read(&global("i8 1, [1000000000 x i8] undef, i8 2").replace("1000000000", "10000")).data[0].bytes;
    assert_eq!((bytes.len(), bytes[0], bytes[10001], bytes.iter().sum::<u8>()), (10002, 1, 2, 3));
}
