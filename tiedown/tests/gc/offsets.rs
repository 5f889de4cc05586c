//! Derived pointers that are recomputed from their relocated base.

use tiedown::mir::Opcode;

use crate::support::Case;

#[test]
fn constant_offsets_fold_into_addresses_in_any_order_and_through_chains() {
    Case::new(
        "%a:ref = call @box(i64 10)
         %third = ptr_add %a, 24
         %first = ptr_add %a, 8
         %fifth = ptr_add %third, 16
         call @gc_collect()
         store i64 1000, %fifth, 8
         %x:i64 = load %fifth
         %y:i64 = load %first, 40
         %z:i64 = load %third
         %xy = add %x, %y
         %r = add %xy, %z
         ret %r",
    )
    .roots("0 1")
    .has(0, Opcode::PTR_ADD)
    .gives(0, 15 + 1000 + 13);
}

#[test]
fn an_offset_need_not_be_in_bounds_or_fit_an_address() {
    Case::new(
        "%a:ref = call @box(i64 10)
         %before = ptr_add %a, -4096
         %beyond = ptr_add %a, 0x7000000000
         call @gc_collect()
         %x:i64 = load %before, 4104
         %back = sub 16, %n
         %inside = ptr_add %beyond, %back
         %y:i64 = load %inside
         %r = add %x, %y
         ret %r",
    )
    .roots("0 1")
    .gives(0x70_0000_0000, 23);
}

#[test]
fn a_merge_at_one_offset_leaves_only_the_merge_of_bases() {
    Case::new(
        "%a:ref = call @box(i64 100)
         %b:ref = call @box(i64 200)
         %a8 = ptr_add %a, 8
         %b8 = ptr_add %b, 8
         %c = icmp %n, 0, eq
         %p = select %c, %a8, %b8
         call @gc_collect()
         %r:i64 = load %p
         ret %r",
    )
    .roots("0 1 1")
    .has(1, Opcode::SELECT)
    .gives(0, 101)
    .gives(1, 201);
}

#[test]
fn an_index_is_used_again_only_if_it_is_live_anyway() {
    for (last, roots, result) in [("%n", "0 1", 13 + 3), ("%bytes", "0 1", 13 + 24), ("1", "0 1+1", 13 + 1)] {
        Case::new(&format!(
            "%a:ref = call @box(i64 10)
             %bytes = shl %n, 3
             %p = ptr_add %a, %bytes
             call @gc_collect()
             %x:i64 = load %p
             %r = add %x, {last}
             ret %r"
        ))
        .roots(roots)
        .gives(3, result);
    }
}

#[test]
fn a_declared_base_gives_way_to_a_known_offset() {
    Case::new(
        "%a:ref = call @box(i64 10)
         %p = ptr_add %a, 120
         %d:ref = derive %p, %a
         call @gc_collect()
         %r:i64 = load %d
         ret %r",
    )
    .roots("0 1")
    .gives(0, 25);
}

#[test]
fn a_pointer_is_recomputed_on_the_edges_of_an_invoke() {
    Case::new(
        "%a:ref = call @box(i64 10)
         %p = ptr_add %a, 8
         %q = ptr_add %a, 16
         %e:ptr, %s:i32 = invoke @gc_collect_and_throw_if(%n) to fine unwind join !cleanup
     fine:
         jump join
     join:
         %which:ref = phi [%p, fine], [%q, entry]
         %r:i64 = load %which
         ret %r",
    )
    .roots("0 1")
    .gives(0, 11)
    .gives(1, 12);
}
