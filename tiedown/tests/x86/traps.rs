//! Trap codes, and accesses that must stay whole.

use std::fmt::Write;

use tiedown::mir::text::parse_module;
use tiedown::x86::X86;
use tiedown::{Batch, Compiled};

use crate::{link_and_run, pipelines};

/// Calls `check` with the code of one function from each pipeline.
fn compiled(body: &str, check: impl Fn(&Compiled) -> bool) {
    let text = format!("function @f(%p: ptr, %q: ptr, %n: i32) {{\n{body}\nret\n}}");
    let module = parse_module(&text, &[&X86::baseline()]).unwrap();
    for (name, pipeline) in pipelines() {
        let compiled = pipeline.compile_module(&module, Batch::default()).unwrap();
        assert!(check(&compiled[0]), "{name}: {:?}\n{text}", compiled[0].code.traps);
    }
}

fn codes(compiled: &Compiled) -> Vec<u16> {
    compiled.code.traps.iter().map(|(_, code)| code.get()).collect()
}

#[test]
fn an_access_of_up_to_16_bytes_is_one_instruction() {
    for ty in ["i128", "i32x4", "f64x2", "i8x16", "i1x16", "f32x2", "i16x2", "i8x2", "ptrx2", "i128x1"] {
        for volatile in ["", "!volatile"] {
            let body = format!("%v:{ty} = load %p !trap(1) {volatile}\nstore %v, %q !trap(2) {volatile}");
            compiled(&body, |compiled| codes(compiled) == [1, 2]);
        }
    }
}

#[test]
fn whatever_may_fault_has_its_code() {
    for (body, sites) in [
        ("%r = atomic_rmw %p, %n, add !trap(7) !seq_cst", 1),
        ("%r = atomic_rmw %p, %n, umax !trap(7) !seq_cst", 2),
        ("%r = cmpxchg %p, %n, 1 !trap(7) !seq_cst", 1),
        ("store f64 1.5, %p !trap(7) !seq_cst", 1),
        ("%v:i8 = load %p !trap(7)\n%w:i32 = sext %v\n%s = add %w, %n\nstore %s, %q", 1),
        ("%v:i32x4 = load %p !trap(7)\n%s = add %v, i32x4 [1, 2, 3, 4]\nstore %s, %q", 1),
        ("%w:f32x4 = load %q\n%v:i32x4 = load %p !trap(7)\n%f:f32x4 = bitcast %v\n%s = fsub %w, %f\nstore %s, %q", 1),
        ("%v:i8x8 = load %p !trap(7)\n%s:i16x8 = sext %v\nstore %s, %q", 1),
        ("%v:i32 = load %p !trap(7)\n%s:i32x4 = splat %v\nstore %s, %q", 1),
        ("%b:i8 = trunc %n\n%r = srem 100, %b !trap(7)", 1),
        ("%w:i128 = load %p\n%r = udiv 100, %w !trap(7)", 1),
        ("%a = udiv 100, %n !trap(7)\n%b = urem 100, %n !trap(7)\nstore %a, %p\nstore %b, %q", 1),
    ] {
        compiled(body, |compiled| codes(compiled) == vec![7; sites]);
    }
    let update = "%v:i32 = load %p !trap(7)\n%s = add %v, 1\nstore %s, %p !trap(7)";
    compiled(update, |compiled| matches!(codes(compiled)[..], [7] | [7, 7]));
}

#[test]
fn a_division_answers_for_no_load() {
    compiled("%v:i32 = load %p\n%r = udiv %n, %v !trap(7)\nstore %r, %q", |compiled| {
        let at = compiled.code.traps[0].0 as usize;
        // `div` with a register in its ModRM byte, perhaps after a REX prefix.
        matches!(compiled.code.bytes[at..], [0xf7, 0xf0..=0xf7, ..] | [0x41, 0xf7, 0xf0..=0xf7, ..])
    });
}

#[test]
fn a_store_that_faults_writes_nothing() {
    let (mut mir, mut c) = (String::new(), include_str!("torn.c").to_owned() + "int main(void) {\n");
    for (ty, bytes) in
        [("i128", 16), ("i32x4", 16), ("i16x4", 8), ("i8x3", 3), ("i64x4", 32), ("i128x2", 32), ("i64x600", 4800)]
    {
        writeln!(mir, "function @put_{ty}(%p: ptr) {{\nstore {ty} -1, %p !trap(1)\nret\n}}").unwrap();
        writeln!(c, "void put_{ty}(char *); try(put_{ty}, {bytes});").unwrap();
    }
    link_and_run(&mir, &(c + "}"));
}
