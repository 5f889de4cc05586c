//! Placing polls.

use tiedown::mir::Conv;
use tiedown::statepoint::{PollFlag, Polls};
use tiedown::{Context, Options};

use crate::collector;
use crate::support::{Case, pipeline};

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

#[test]
fn the_flag_may_be_a_thread_local_or_behind_a_pinned_register() {
    let text = |set| {
        format!(
            "local thread_data @asked size(8) align(4) writable {{}}
             function @count(%n: i64) -> i64 pinned(1) {{
             entry:
                 {LOOP}
             }}
             function @test(%n: i64) -> i64 pinned(1) {{
                 %flags:ptr = thread_address @asked
                 store i32 {set}, %flags
                 store i32 {set}, %flags, 4
                 %old:ptr = get_pinned 0
                 set_pinned %flags, 0
                 %r:i64 = call @count(%n)
                 set_pinned %old, 0
                 ret %r
             }}"
        )
    };
    for (set, pinned) in [(0, false), (1, false), (0, true), (1, true)] {
        let mut case = Case::module(&text(set));
        let (asked, handler) = (case.module.symbols.find("asked").unwrap(), case.import("gc_poll"));
        let flag = if pinned { PollFlag::Pinned { register: 0, offset: 4 } } else { PollFlag::Symbol(asked) };
        let options = Options { check: true, ..Options::default() };
        // Only `@count` gets polls, since `@test` has not set the register on entry.
        let mut polling = pipeline(options);
        polling.place_polls(Polls { flag, handler, conv: Conv::C }).unwrap();
        polling.stop_after("place-polls").unwrap();
        let mut cx = Context::new(&polling);
        case.module.functions[0] = cx.transform(&case.module.functions[0], &mut |_, _| {}).unwrap().clone();
        case.gives(4, 10);
        assert_eq!(collector::counts().collections, 1 + 6 * set);
    }
}
