//! Input that is wrong, unsupported or past a limit.

use crate::modules::SAMPLE;

#[track_caller]
pub fn refused(text: &str, line: usize, message: &str) {
    let error = tiedown_llvm::read(text).map(drop).expect_err(text);
    assert!(error.to_string().contains(message) && error.details().line == Some(line), "{error}\n{text:.300}");
}

#[test]
fn an_instruction_at_fault_is_named_with_its_line() {
    for (instruction, message) in [
        ("call void asm \"nop\", \"\"()", "inline assembly is not supported"),
        ("%x = fpext double 1.0 to x86_fp80", "`x86_fp80` is not supported"),
        ("%x = load half, ptr %p", "`half` is not supported"),
        ("%x = load i8, ptr addrspace(256) null", "`ptr addrspace(256)` is not supported"),
        ("%x = load i8, i8* %p", "typed pointers"),
        ("%x = load atomic i128, ptr %p seq_cst, align 16", "wider than 64 bits"),
        ("%x = load <vscale x 2 x i8>, ptr %p", "scalable vector"),
        ("%x = udiv i256 1, 1", "`udiv` on `i256` is not supported"),
        ("%x = call i256 @llvm.ctpop.i256(i256 1)", "on `i256`, an integer of more than 128 bits"),
        ("%x = load <256 x i2>, ptr %p", "`<256 x i2>` in memory"),
        ("call void %p() [ \"deopt\"(), \"gc-live\"(ptr %p) ]", "neither a reference nor a static `alloca`"),
        ("call void %p() \"statepoint-num-patch-bytes\"=\"65536\" [ \"deopt\"() ]", "at most 65535 bytes to patch"),
        ("call void @llvm.x86.sse2.lfence()", "`@llvm.x86.sse2.lfence` is not supported"),
        ("call win64cc void %p()", "`win64cc` is not supported"),
        ("call void %p(i32 inreg 1)", "`inreg` is not supported"),
        ("call void %p() [ \"ptrauth\"(i32 0) ]", "\"ptrauth\" is not supported"),
        ("%x = va_arg ptr %p, i128", "`va_arg` of `i128` on x86_64 is not supported"),
        ("%x = call i8 @llvm.smax.i8(i8 1, i16 2)", "does not have these arguments"),
        ("%x = add i32 %missing, 1", "`%missing` is not defined"),
        ("%x = add i32 %p, 1", "`%p` has type `ptr`, but is used as `i32`"),
        ("%p = add i32 1, 1", "`%p` is defined twice"),
        ("%x = frobnicate i32 1", "expected an instruction, found `frobnicate`"),
        ("call void @nowhere()", "`@nowhere` is not declared"),
        ("%x = load [100000000 x i8], ptr %p", "at most 1024 members"),
        ("%x = load <5000 x i8>, ptr %p", "from 1 to 1024 lanes"),
        ("%x = alloca [4000000000 x [4000000000 x i64]]", "a stack object may have at most"),
    ] {
        refused(&format!("define void @f(ptr %p) {{\n  {instruction}\n  ret void\n}}"), 2, message);
    }
}

#[test]
fn so_is_an_item() {
    for (item, message) in [
        ("target triple = \"riscv64-linux-gnu\"", "for another target, `riscv64-linux-gnu`"),
        ("target triple = \"x86_64-pc-windows-msvc\"", "for another target"),
        ("module asm \"nop\"", "inline assembly is not supported"),
        ("%list = type { %list* }", "typed pointers"),
        ("%list = type { %list }", "contains itself"),
        ("@f = ifunc void (), ptr null", "`ifunc` is not supported"),
        ("@g = global [3000000000 x i8] zeroinitializer", "a global may have at most"),
        ("@g = global i8 trunc (i64 ptrtoint (ptr @g to i64) to i8)", "arithmetic on addresses"),
        ("define void @f() gc \"erlang\" { ret void }", "GC strategy \"erlang\""),
        ("define void @f() { ret void", "never closed"),
        ("define void @f() naked { unreachable }", "`naked` is not supported"),
        ("$c = comdat largest", "`comdat largest` is not supported"),
        ("int main(void);", "expected LLVM IR"),
        (&format!("@g = external global {}i8{}", "[1 x ".repeat(100_000), "]".repeat(100_000)), "may nest only"),
    ] {
        refused(&format!("; comment\n{item}\n"), 2, message);
    }
    assert!(tiedown_llvm::text_of(b"BC\xC0\xDE\x35").unwrap_err().to_string().contains("bitcode"));
    assert!(tiedown_llvm::read_for(SAMPLE, "hexagon").unwrap_err().to_string().contains("not for hexagon"));
}

#[test]
fn the_deepest_constant_fits_a_small_stack() {
    let depth = tiedown_llvm::MAX_NESTING as usize - 1;
    let pointer = format!("{}null{}", "getelementptr (i8, ptr ".repeat(depth), ", i64 1)".repeat(depth));
    let text = format!("@g = global ptr {pointer}\ndefine ptr @f() {{\nret ptr {pointer}\n}}");
    let read = std::thread::Builder::new().stack_size(256 << 10).spawn(move || crate::run(&text, &[]));
    assert_eq!(read.unwrap().join().unwrap(), depth as u128);
}

/// Drops each word of the sample in turn, and puts each in the place of others.
#[test]
fn damaged_text_never_panics() {
    let words: Vec<_> = SAMPLE.split_inclusive([' ', '\n', '(', '[', ',']).collect();
    let (mut refusals, mut attempts) = (0, 0);
    for at in 0..words.len() {
        for other in words.iter().copied().skip(at % 23).step_by(23).chain([""]) {
            let text = [&words[..at], &[other], &words[at + 1..]].concat().concat();
            refusals += usize::from(tiedown_llvm::read(&text).is_err());
            attempts += 1;
        }
    }
    assert!(refusals > attempts / 2);
}
