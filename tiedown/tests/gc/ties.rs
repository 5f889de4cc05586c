//! Tied defs, and where allocation keeps them.

use std::fmt::Write;

use tiedown::OptLevel;
use tiedown::mir::{Opcode, Operand};
use tiedown::statepoint::maps::Place;

use crate::collector;
use crate::support::{Case, printed};

#[test]
fn a_value_is_relocated_once_however_many_names_it_has() {
    Case::new(
        "%a:ref = call @box(i64 10)
         %copy = copy %a
         %same = ptr_add %copy, 0
         %declared:ref = derive %same, %a
         call @gc_collect() gc(%a, %copy)
         %x:i64 = load %a
         %y:i64 = load %declared
         %r = add %x, %y
         ret %r",
    )
    .roots("0 1")
    .gives(0, 20);
}

#[test]
fn two_registers_that_allocation_merges_move_once() {
    Case::new(
        "%a:ref = call @box(i64 10)
         %p = ptr_add %a, %n
         jump next
     next:
         %twin:ref = phi [%a, entry]
         %q:ref = phi [%p, entry]
         call @gc_collect()
         %w:i64 = load %a
         %x:i64 = load %twin
         %y:i64 = load %p
         %z:i64 = load %q
         %wx = add %w, %x
         %yz = add %y, %z
         %r = add %wx, %yz
         ret %r",
    )
    .gives(8, 42);
}

#[test]
fn relocated_values_meet_in_phis_only_where_a_safepoint_came_between() {
    Case::new(
        "%a:ref = call @box(i64 10)
         %c = icmp %n, 0, eq
         branch %c, collect, join
     collect:
         call @gc_collect()
         jump join
     join:
         branch %c, other, done
     other:
         jump done
     done:
         %r:i64 = load %a
         ret %r",
    )
    .has(1, Opcode::PHI)
    .gives(0, 10)
    .gives(1, 10);
}

#[test]
fn both_edges_of_invokes_that_share_a_pad_see_relocated_values() {
    let case = Case::new(
        "%a:ref = call @box(i64 10)
         %b:ref = call @box(i64 20)
         %one = and %n, 1
         %two = and %n, 2
         %e1:ptr, %s1:i32 = invoke @gc_collect_and_throw_if(%one) to second unwind pad !cleanup
     second:
         %e2:ptr, %s2:i32 = invoke @gc_collect_and_throw_if(%two) to fine unwind pad !cleanup
     fine:
         %x:i64 = load %a
         ret %x
     pad:
         %blamed:ref = phi [%a, entry], [%b, second]
         %thrown:ptr = phi [%e1, entry], [%e2, second]
         %y:i64 = load %blamed
         %z:i64 = load %b
         %t:i64 = bitcast %thrown
         %yz = mul %y, %z
         %r = add %yz, %t
         ret %r",
    );
    case.roots("0 1 2 2").gives(0, 10).gives(1, 201).gives(2, 402);
}

#[test]
fn constants_and_stack_addresses_reach_a_pad_unrelocated() {
    Case::new(
        "buf = stack 8 align(8)
     entry:
         store i64 77, buf
         %address:i64 = bitcast buf
         %local = ptr_add ref null, %address
         %constant:ref = copy ref 5
         %e:ptr, %s:i32 = invoke @gc_collect_and_throw_if(%n) to fine unwind pad !cleanup
     fine:
         ret 0
     pad:
         %p:ref = phi [%local, entry]
         %x:i64 = load %p
         %y:i64 = bitcast %constant
         %r = add %x, %y
         ret %r",
    )
    .roots("0")
    .gives(1, 82);
}

/// A loop of `calls` collections. It reads one hot reference after each, and `cold` others only when it is over.
fn crowd(cold: usize, calls: usize, marks: &str) -> (Case, i64) {
    let mut text = String::new();
    (0..cold).for_each(|i| writeln!(text, "%c{i}:ref = call @box(i64 {i})").unwrap());
    text += "%hot:ref = call @box(i64 1)\n jump loop\n loop:\n";
    writeln!(text, "%s0:i64 = phi [0, entry], [%s{calls}, loop]").unwrap();
    for i in 0..calls {
        writeln!(text, "call @gc_collect() {marks}\n %x{i}:i64 = load %hot\n %s{} = add %s{i}, %x{i}", i + 1).unwrap();
    }
    writeln!(text, "%more = icmp %s{calls}, 12, ult\n branch %more, loop(100), done(1)\n done:").unwrap();
    for i in calls..calls + cold {
        writeln!(text, "%x{i}:i64 = load %c{}\n %s{} = add %s{i}, %x{i}", i - calls, i + 1).unwrap();
    }
    writeln!(text, "ret %s{}", calls + cold).unwrap();
    (Case::new(&text), 12 + (0..cold as i64).sum::<i64>())
}

#[test]
fn hot_references_stay_in_registers_and_cold_ones_in_their_slots() {
    let (case, sum) = crowd(20, 4, "");
    case.gives(0, sum);
    let (f, _) = case.compiled(OptLevel::O2);
    let calls = |block| f.insts(block).iter().filter_map(|&inst| f.call_parts(inst)).collect::<Vec<_>>();
    let body = f.layout.iter().copied().find(|&block| calls(block).len() == 4).unwrap();
    let touches_slot = |&inst: &_| f.operands(inst).iter().any(|operand| matches!(operand, Operand::Slot(..)));
    assert_eq!(
        f.insts(body).iter().filter(|&&inst| !f.opcode(inst).is_call()).copied().filter(touches_slot).count(),
        0,
        "{}",
        printed(&f)
    );
    assert!(calls(body).iter().all(|call| call.gc.len() >= 21 && call.gc.iter().any(|root| root.preg().is_some())));
}

#[test]
fn a_gc_transition_keeps_references_out_of_registers() {
    let (case, sum) = crowd(2, 2, "!gc_transition");
    case.gives(0, sum);
    for level in [OptLevel::O0, OptLevel::O2] {
        let (_, maps) = case.compiled(level);
        let transitions: Vec<_> = maps.table().unwrap().maps().filter(|map| map.gc_transition()).collect();
        assert_eq!(transitions.len(), 2);
        for map in transitions {
            assert!(map.roots().count() >= 3 && map.roots().all(|(place, _)| matches!(place, Place::Memory(_))));
        }
    }
}

#[test]
fn allocated_mir_shows_where_each_tied_def_is() {
    let (f, _) = crowd(10, 1, "").0.compiled(OptLevel::O2);
    let text = printed(&f);
    let defs = text.lines().filter(|line| line.contains("= call")).map(|line| line.split('=').next().unwrap());
    assert!(defs.into_iter().any(|defs| defs.contains("tied $") && defs.contains("tied slot(")), "{text}");
}

#[test]
fn an_invariant_reference_shares_no_place_with_a_local_one_or_a_result() {
    Case::new(
        "%kept:ref = call @box(i64 1000)
         jump loop
     loop:
         %sum:i64 = phi [0, entry], [%sum2, loop]
         %i:i64 = phi [0, entry], [%i1, loop]
         %k:i64 = load %kept !volatile
         %local:ref = call @box(%i) !gc_transition
         %result:ref = call @box(%k) !gc_transition
         %x:i64 = load %local
         %y:i64 = load %result
         %sum1 = add %sum, %x
         %sum2 = add %sum1, %y
         %i1 = add %i, 1
         %more = icmp %i1, %n, ult
         branch %more, loop, done
     done:
         ret %sum2",
    )
    .gives(4, 4006);
}

#[test]
fn a_safepoint_that_is_moved_out_of_line_has_a_map() {
    let case = Case::module(
        "function @read(%a: ref, %n: i64) -> i64 {
         entry:
             %c = icmp %n, 0, eq
             branch %c, fast(1000), slow(1)
         slow: !cold
             call @gc_collect()
             jump fast
         fast:
             %r:i64 = load %a
             ret %r
         }
         function @test(%n: i64) -> i64 {
             %a:ref = call @box(i64 10)
             %b:ref = call @box(i64 20)
             %x:i64 = call @read(%a, %n)
             %y:i64 = load %b
             %r = add %x, %y
             ret %r
         }",
    );
    case.gives(0, 30).gives(1, 30);
    assert_eq!(collector::counts().survivors, 2);
}

#[test]
fn references_that_arrive_and_return_on_the_stack_are_relocated() {
    let list = |item: &dyn Fn(usize) -> String| (0..10).map(item).collect::<Vec<_>>().join(", ");
    let (names, typed) = (list(&|i| format!("%p{i}")), list(&|i| format!("%p{i}: ref")));
    let (types, results) = (list(&|_| "ref".to_owned()), list(&|i| format!("%q{i}:ref")));
    let make: String = (0..10).map(|i| format!("%p{i}:ref = call @box(i64 {i})\n")).collect();
    let add: String = (0..10).map(|i| format!("%x{i}:i64 = load %q{i}\n %s{} = add %s{i}, %x{i}\n", i + 1)).collect();
    Case::module(&format!(
        "function @same({typed}) -> {types} {{
             call @gc_collect()
             ret {names}
         }}
         function @test(%s0: i64) -> i64 {{
             {make}
             {results} = call @same({names})
             call @gc_collect()
             {add}
             ret %s10
         }}"
    ))
    .gives(0, 45);
}
