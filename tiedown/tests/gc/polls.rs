//! Placing polls.

use tiedown::mir::Conv;

use crate::collector;
use crate::support::Case;

const LOOP: &str = "
    %a:ref = call @box(i64 0)
    jump loop
loop:
    %p:ref = phi [%a, entry], [%next, loop]
    %sum:i64 = phi [0, entry], [%more, loop]
    %x:i64 = load %p
    %more = add %sum, %x
    %next = ptr_add %p, 8
    %again = icmp %x, %n, ult
    branch %again, loop, done
done:
    ret %more";

#[test]
fn the_entry_and_every_iteration_poll() {
    Case::new(LOOP).with_polls("gc_poll", Conv::C).gives(4, 10);
    assert_eq!(collector::counts().collections, 1 + 1 + 5);
}

#[test]
fn a_handler_that_preserves_every_register_still_moves_them() {
    Case::new(LOOP).with_thunk("saving", "gc_poll").with_polls("saving", Conv::PreserveAll).gives(4, 10);
    let counts = collector::counts();
    assert_eq!((counts.collections, counts.derived, counts.stack_roots), (7, 5, 0));
}

#[test]
fn an_irreducible_cycle_polls() {
    let case = Case::new(
        "%odd:i1 = trunc %n
         branch %odd, left, right
     left:
         %i:i64 = phi [%n, entry], [%j1, right]
         %i1 = sub %i, 1
         jump right
     right:
         %j:i64 = phi [%n, entry], [%i1, left]
         %j1 = sub %j, 1
         %more = icmp %j1, 0, sgt
         branch %more, left, done
     done:
         ret %j1",
    );
    case.with_polls("gc_poll", Conv::C).gives(20, -1);
    assert!((11..=12).contains(&collector::counts().collections));
}
