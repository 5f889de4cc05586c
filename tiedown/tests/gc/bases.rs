//! Which references a safepoint relocates, and with which bases.

use tiedown::mir::Opcode;

use crate::support::{Case, error_of};

#[test]
fn only_live_references_are_roots() {
    Case::new(
        "%a:ref = call @box(i64 10)
         %dead:ref = call @box(i64 20)
         %b:ref = call @box(i64 30)
         %x:i64 = load %a
         call @gc_collect()
         %y:i64 = load %b
         %r = add %x, %y
         ret %r",
    )
    .roots("0 1 1 1")
    .gives(0, 40);
}

#[test]
fn a_leaf_call_is_no_safepoint() {
    Case::new(
        "%a:ref = call @box(i64 10)
         %x:i64 = call @labs(%n) !leaf
         %y:i64 = load %a
         %r = add %x, %y
         ret %r",
    )
    .roots("0")
    .gives(-5, 15);
}

#[test]
fn a_function_without_references_is_left_alone() {
    let case = Case::new("%x:i64 = call @labs(%n)\n ret %x");
    assert_eq!(case.rewritten().sites.len(), 1);
    case.roots("").gives(-5, 5);
}

#[test]
fn a_kept_alive_reference_survives_with_no_later_use() {
    let body = |list| format!("%a:ref = call @box(i64 1)\n %d = ptr_add %a, 8\n call @gc_collect() {list}\n ret 0");
    for (list, roots, survivors) in [("", "0 0", 0), ("gc(%a)", "0 1", 1), ("gc(%d, ref 0)", "0 1", 1)] {
        Case::new(&body(list)).roots(roots).gives(0, 0);
        assert_eq!(crate::collector::counts().survivors, survivors);
    }
}

#[test]
fn a_derived_pointer_keeps_its_base_and_may_lie_outside_it() {
    Case::new(
        "%a:ref = call @box(i64 10)
         %far = mul %n, 100000
         %d = ptr_add %a, %far
         call @gc_collect()
         call @gc_collect()
         %back = ptr_add %d, -299992
         %r:i64 = load %back
         ret %r",
    )
    .roots("0 1+1 1+1")
    .gives(3, 11);
}

const CHOICE: &str = "
    %a:ref = call @box(i64 100)
    %b:ref = call @box(i64 200)
    %c = icmp %n, 0, eq
    %a8 = ptr_add %a, 8
    %a16 = ptr_add %a, 16
    %b16 = ptr_add %b, 16";

/// The same choice as a select and as a phi, then a collection and a load.
fn choices(left: &str, right: &str) -> [(Case, Opcode); 2] {
    let tail = "call @gc_collect()\n %r:i64 = load %p\n ret %r";
    let phi = format!("branch %c, yes, join\n yes:\n jump join\n join:\n %p:ref = phi [{left}, yes], [{right}, entry]");
    [
        (Case::new(&format!("{CHOICE}\n %p:ref = select %c, {left}, {right}\n {tail}")), Opcode::SELECT),
        (Case::new(&format!("{CHOICE}\n {phi}\n {tail}")), Opcode::PHI),
    ]
}

#[test]
fn a_merge_of_bases_is_a_base() {
    for (case, merge) in choices("%a", "%b") {
        case.roots("0 1 1").has(1, merge).gives(0, 100).gives(1, 200);
    }
}

#[test]
fn a_merge_within_one_object_needs_no_base_merge() {
    for (case, merge) in choices("%a8", "%a16") {
        case.roots("0 1 1+1").has(1, merge).gives(0, 101).gives(1, 102);
    }
}

#[test]
fn a_merge_of_two_objects_gets_a_base_merge() {
    for (case, merge) in choices("%a8", "%b16") {
        case.roots("0 1 1+1").has(2, merge).gives(0, 101).gives(1, 202);
    }
}

#[test]
fn a_conflict_that_crosses_no_safepoint_gets_no_base_merge() {
    Case::new(&format!("{CHOICE}\n %p = select %c, %a8, %b16\n %r:i64 = load %p\n ret %r")).has(1, Opcode::SELECT);
}

#[test]
fn conflicts_share_a_base_merge_that_exists() {
    Case::new(&format!(
        "{CHOICE}
         %whole = select %c, %a, %b
         %p = select %c, %a8, %b16
         %q = select %c, %a16, %b
         call @gc_collect()
         %x:i64 = load %whole
         %y:i64 = load %p
         %z:i64 = load %q
         %xy = add %x, %y
         %r = add %xy, %z
         ret %r"
    ))
    .roots("0 1 1+2")
    .has(3, Opcode::SELECT)
    .gives(0, 303)
    .gives(1, 602);
}

#[test]
fn a_cursor_that_restarts_after_a_conflict_has_that_conflicts_base() {
    Case::new(&format!(
        "{CHOICE}
         %start = select %c, %a8, %b16
         jump loop
     loop:
         %i:i64 = phi [0, entry], [%i1, loop]
         %p:ref = phi [%start, entry], [%next, loop]
         call @gc_collect()
         %step = ptr_add %p, 8
         %again = icmp %i, 2, eq
         %next = select %again, %start, %step
         %i1 = add %i, 1
         %more = icmp %i1, 5, ult
         branch %more, loop, done
     done:
         %r:i64 = load %next
         ret %r"
    ))
    .roots("0 1 1+2")
    .has(3, Opcode::SELECT)
    .gives(0, 103)
    .gives(1, 204);
}

#[test]
fn derive_declares_a_base_that_cannot_be_inferred() {
    Case::new(
        "%a:ref = call @box(i64 10)
         %bits:i64 = bitcast %a
         %sum = add %bits, %n
         %cast:ref = bitcast %sum
         %d:ref = derive %cast, %a
         call @gc_collect()
         %r:i64 = load %d
         ret %r",
    )
    .roots("0 1+1")
    .has(0, Opcode::DERIVE)
    .gives(24, 13);
}

#[test]
fn an_offset_from_null_has_no_base() {
    Case::new(
        "%fixed:ref = ptr_add ref 0, 24
         %varying:ref = ptr_add ref 0, %n
         call @gc_collect()
         %x:i64 = bitcast %fixed
         %y:i64 = bitcast %varying
         %r = add %x, %y
         ret %r",
    )
    .roots("0")
    .gives(5, 29);
}

#[test]
fn a_stack_address_added_to_null_has_no_base() {
    Case::new(
        "buf = stack 32 align(8)
     entry:
         store i64 77, buf+16
         %address:i64 = bitcast buf
         %whole = ptr_add ref null, %address
         %part = ptr_add %whole, %n
         call @gc_collect()
         %x:i64 = load %part
         %y:i64 = load %whole, 16
         %r = add %x, %y
         ret %r",
    )
    .roots("0")
    .gives(16, 154);
}

#[test]
fn a_merge_of_an_object_with_a_stack_address_moves_only_the_object() {
    Case::new(
        "buf = stack 8 align(8)
     entry:
         store i64 77, buf
         %address:i64 = bitcast buf
         %local = ptr_add ref null, %address
         %a:ref = call @box(i64 10)
         %c = icmp %n, 0, eq
         %p = select %c, %a, %local
         call @gc_collect()
         %r:i64 = load %p
         ret %r",
    )
    .roots("0 1+1")
    .gives(0, 10)
    .gives(1, 77);
}

#[test]
fn an_undefined_reference_is_null() {
    Case::new(
        "%c = icmp %n, 0, eq
         branch %c, make, join
     make:
         %a:ref = call @box(i64 10)
         jump join
     join:
         %p:ref = phi [%a, make], [ref undef, entry]
         %r:i64 = call @gc_collect_and_read_deopt(i32 0) deopt(ref undef, %p)
         ret %r",
    )
    .roots("0 1")
    .gives(0, 0)
    .gives(1, 0);
}

#[test]
fn a_reference_that_only_the_back_edge_needs_stays_live() {
    Case::new(
        "%a:ref = call @box(i64 10)
         jump loop
     loop:
         %sum:i64 = phi [0, entry], [%more, loop]
         %x:i64 = load %a !volatile
         call @gc_collect()
         %more = add %sum, %x
         %again = icmp %more, %n, ult
         branch %again, loop, done
     done:
         ret %more",
    )
    .roots("0 1")
    .gives(35, 40);
}

#[test]
fn vectors_of_references_are_relocated_lane_by_lane() {
    Case::new(
        "%a:ref = call @box(i64 100)
         %b:ref = call @box(i64 200)
         %half:refx2 = insert_lane refx2 undef, %a, i32 0
         %both:refx2 = insert_lane %half, %b, i32 1
         %bytes = mul %n, 8
         %offsets:i64x2 = build_vector %bytes, i64 16
         %fields:refx2 = ptr_add %both, %offsets
         call @gc_collect()
         %mixed:refx4 = shuffle %both, %fields, 3, 0, 2, 1
         call @gc_collect()
         %lane:ref = extract_lane %mixed, %n
         call @gc_collect()
         %r:i64 = load %lane
         ret %r",
    )
    .gives(0, 202)
    .gives(1, 100)
    .gives(2, 102)
    .gives(3, 200);
}

#[test]
fn a_lane_that_reaches_a_loop_by_two_paths_has_a_scalar_base() {
    Case::module(
        "function @pair(%n: i64) -> refx2 {
             %a:ref = call @box(%n)
             %b:ref = call @box(i64 500)
             %v:refx2 = build_vector %a, %b
             ret %v
         }
         function @test(%n: i64) -> i64 {
         entry:
             %first:ref = call @box(i64 0)
             jump loop
         loop:
             %i:i64 = phi [0, entry], [%i1, latch]
             %old:ref = phi [%first, entry], [%joined, latch]
             %v:refx2 = call @pair(%i)
             %lane:ref = extract_lane %v, i32 0
             %field = ptr_add %lane, 8
             %odd:i1 = trunc %i
             branch %odd, detour, latch
         detour:
             call @gc_collect()
             jump latch
         latch:
             %joined:ref = phi [%lane, loop], [%field, detour]
             %i1 = add %i, 1
             %more = icmp %i1, %n, ult
             branch %more, loop, done
         done:
             %r:i64 = load %old
             ret %r
         }",
    )
    .gives(4, 2)
    .gives(5, 4);
}

#[test]
fn what_cannot_be_rewritten_is_an_error_with_its_place() {
    for (body, message) in [
        ("%v:refx2 = load @g\n call @f()\n store %v, @g", "is a vector of references"),
        ("%v:refx2 = build_vector %p, %p\n %x:ref = extract_lane %v, i32 0", "cannot be known"),
        ("tied %q = call @f() gc(tied %p)\n store %p, @g", "used after this statepoint, which relocates it"),
        ("call @f() !statepoint\n store %p, @g", "used after this statepoint, which does not relocate it"),
        ("tied %q = call @f() gc(tied %p)\n call @f()\n store %q, @g", "cannot be mixed with statepoints"),
    ] {
        let error = error_of(&format!("function @test(%p: ref) {{\n{body}\n ret\n}}"));
        assert!(error.contains("function @test") && error.contains(message), "{error}");
    }
}
