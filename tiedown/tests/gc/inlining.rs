//! Inlined calls as the walker, the stack maps and the positions show them.

use std::cell::RefCell;
use std::collections::HashMap;

use tiedown::mir::text::parse_module;
use tiedown::mir::{Inline, MachineFunction, Module, Symbol};
use tiedown::statepoint::{LlvmSection, StackMaps};
use tiedown::{Batch, Callees, Candidate, Context, Function, OptLevel, Options, gc};

use crate::collector;
use crate::support::{pipeline, run};

const NESTED: &str = "
function @inner(%object: ref, %x: i64) -> i64 inline(always) {
    call @look() deopt(%x, i32 3) !id(30) !pos(33)
    %word:i64 = load %object
    ret %word
}
function @middle(%x: i64) -> i64 inline(always) {
    %object:ref = call @box(i64 500)
    %y = add %x, 1
    %r:i64 = call @inner(%object, %y) !id(20) !pos(22)
    ret %r
}
function @test(%n: i64) -> i64 {
    %kept:ref = call @box(i64 100)
    %r:i64 = call @middle(%n) deopt(i32 1, %kept) !id(10) !pos(11)
    %word:i64 = load %kept
    %sum = add %r, %word
    ret %sum
}";

/// A frame's id, whether it is inlined, and its deopt values, where a reference counts as its first word.
type Seen = (u64, bool, Vec<u64>);

thread_local! {
    static FRAMES: RefCell<Vec<Seen>> = RefCell::default();
    static POSITIONS: RefCell<Vec<u32>> = RefCell::default();
}

extern "C-unwind" fn look() {
    collector::gc_collect();
    gc::walk(|stack| {
        let number = |value: gc::Value| match value.ty.is_ref() {
            // SAFETY: it is an object that `@box` made, and has been relocated.
            true => unsafe { *std::ptr::with_exposed_provenance(value.bits as usize) },
            false => value.bits as u64,
        };
        let seen = |frame: gc::Frame<'_>| {
            (frame.map().unwrap().id, frame.is_inlined(), frame.deopt_values().map(|it| number(it.unwrap())).collect())
        };
        FRAMES.set(stack.frames().map(|frame| seen(frame.unwrap())).collect());
        let address = stack.frames().next().unwrap().unwrap().return_address() - 1;
        let function = Function::at(address).unwrap();
        let calls = function.inlined_at(address).map(|(_, pos)| pos);
        POSITIONS.set(function.position_at(address).into_iter().chain(calls).map(|pos| pos.0).collect());
    });
}

fn at(level: OptLevel) -> tiedown::Pipeline {
    pipeline(Options { level, check: true, ..Options::default() })
}

fn parse(text: &str) -> Module {
    parse_module(text, &[&tiedown::Host::baseline()]).unwrap_or_else(|error| panic!("{error}"))
}

#[test]
fn a_walk_finds_the_same_frames_whether_or_not_they_are_inlined() {
    for (level, inlined, positions) in [(OptLevel::O2, false, &[33][..]), (OptLevel::O3, true, &[33, 22, 11])] {
        assert_eq!(run(&parse(NESTED), &at(level), &[("look", look as *const ())], "test", 7), 600);
        assert_eq!(FRAMES.take(), [(30, inlined, vec![8, 3]), (20, inlined, vec![]), (10, false, vec![1, 100])]);
        assert_eq!(POSITIONS.take(), positions);
    }
}

#[test]
fn stored_maps_keep_their_callers_and_llvm_lists_the_outermost_first() {
    let text = "function @inner() {\n call @look() deopt(i32 3) !id(30)\n ret\n}
                function @outer() {\n call @inner() deopt(i32 1, i32 2) !id(10)\n ret\n}";
    let compiled = at(OptLevel::O3).compile_module(&parse(text), Batch::default()).unwrap();
    let bytes = compiled[1].stack_maps.as_bytes();
    assert_eq!((compiled[0].stack_maps.as_bytes()[0], bytes[0]), (1, 3));
    assert!((1..bytes.len()).all(|len| StackMaps::from_bytes(&bytes[..len]).is_err()));
    let maps = StackMaps::from_bytes(bytes).unwrap();
    let chain = std::iter::successors(maps.table().unwrap().maps().next(), |map| map.caller());
    assert_eq!(chain.map(|map| (map.id, map.deopt_values().len())).collect::<Vec<_>>(), [(30, 1), (10, 2)]);

    let mut section = LlvmSection::new(&*tiedown::target(std::env::consts::ARCH).unwrap());
    section.add(compiled[1].symbol, &maps).unwrap();
    // After the header, the function and the record's own header come locations, each ending in its constant.
    let bytes = section.finish().unwrap().bytes;
    assert_eq!(bytes[56..].chunks(12).take(6).map(|location| location[8]).collect::<Vec<_>>(), [0, 0, 3, 1, 2, 3]);
}

#[test]
fn a_failed_guard_finishes_its_own_function_unless_it_says_more() {
    extern "C-unwind" fn resume() -> i64 {
        1000
    }
    for (mark, expected) in [("", 1001), ("!finishes_callers", 1000)] {
        let text = format!(
            "function @callee(%n: i64) -> i64 {{
                 %small = icmp %n, 10, slt
                 branch %small, fast, slow
             fast:
                 ret %n
             slow: !cold
                 %r:i64 = call @resume() deopt(%n) {mark}
                 ret %r
             }}
             function @test(%n: i64) -> i64 {{
                 %r:i64 = call @callee(%n) deopt(i32 1)
                 %more = add %r, 1
                 ret %more
             }}"
        );
        let run = |n| run(&parse(&text), &at(OptLevel::O3), &[("resume", resume as *const ())], "test", n);
        assert_eq!([run(4), run(40)], [5, expected]);
    }
}

#[test]
fn an_embedder_supplies_bodies_and_decides() {
    struct Shallow(HashMap<Symbol, MachineFunction>);
    impl Callees for Shallow {
        fn body(&self, symbol: Symbol) -> Option<&MachineFunction> {
            self.0.get(&symbol)
        }

        fn decide(&self, call: &Candidate) -> Inline {
            if call.depth == 0 { Inline::Always } else { Inline::Never }
        }
    }
    let module = parse(NESTED);
    let [inner, middle, test] = &module.functions[..] else { panic!() };
    let bodies: HashMap<_, _> = [inner, middle].map(|f| (f.symbol, f.clone())).into();
    let mut cx = Context::new(&at(OptLevel::O0));
    let mut inlined =
        |callees: &dyn Callees| cx.inline(test, callees).map(|f| f.inlining.callees().collect::<Vec<_>>());
    assert_eq!(inlined(&bodies).unwrap(), [middle.symbol, inner.symbol]);
    assert_eq!(inlined(&Shallow(bodies)).unwrap(), [middle.symbol]);
    let mut broken = middle.clone();
    broken.layout.clear();
    assert!(inlined(&vec![broken]).unwrap_err().to_string().contains("no blocks"));
}
