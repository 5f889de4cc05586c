//! Tail duplication's decisions: a dispatch jump for each handler, and the cost model. The tests of what a copy does
//! to registers are in `mir/tail-duplicate`.

use std::collections::HashSet;

use tiedown::mir::text::parse_module;
use tiedown::mir::{MachineFunction, Module, Operand};
use tiedown::{Context, Options, Pipeline};
use tiedown_properties::run::{compile, execute, interpret};

fn read(target: &str, text: &str) -> Module {
    parse_module(text, &[&*tiedown::target(target).unwrap()]).unwrap()
}

fn checked(target: &str) -> Pipeline {
    Pipeline::new(tiedown::target(target).unwrap(), Options { check: true, ..Options::default() })
}

fn list(count: usize, separator: &str, item: impl Fn(usize) -> String) -> String {
    (0..count).map(item).collect::<Vec<_>>().join(separator)
}

/// An interpreter whose program runs each of its handlers once, last first, and then stops.
fn interpreter(target: &str, handlers: usize, goto: bool) -> Module {
    let next = |i: usize| match (i.checked_sub(1), goto) {
        (None, true) => "&stop".into(),
        (None, false) => "-1".into(),
        (Some(next), true) => format!("&h{next}"),
        (Some(next), false) => next.to_string(),
    };
    let (ty, dispatch) = match goto {
        true => ("ptr", format!("indirect_br %op, {{stop, {}}}", list(handlers, ", ", |i| format!("h{i}")))),
        false => ("i32", format!("switch %op, stop, {}", list(handlers, ", ", |i| format!("{i}, h{i}")))),
    };
    let handler =
        |i| format!("h{i}:\n%x{i} = xor %y, {}\nstore {ty} {}, cell, 0 !align(4)\njump fetch", i + 1, next(i));
    let text = format!(
        "function @test() {{
             cell = stack 8 align(8)
         entry:
             store {ty} {}, cell, 0 !align(4)
             jump fetch
         fetch:
             %x:i32 = phi [1, entry], {}
             %y = mul %x, 3
             %op:{ty} = load cell, 0 !align(4) !volatile
             {dispatch}
         {}
         stop:
             %wide:i64 = zext %y
             call @observe(%wide)
             ret
         }}",
        next(handlers),
        list(handlers, ", ", |i| format!("[%x{i}, h{i}]")),
        list(handlers, "\n", handler),
    );
    read(target, &text.replace("ptr &", "&"))
}

/// How many branches go through a table, and through how many tables.
fn table_jumps(f: &MachineFunction) -> (usize, usize) {
    let operands = f.layout.iter().flat_map(|&block| f.uses(f.terminator(block)));
    let tables: Vec<_> = operands.filter(|operand| matches!(operand, Operand::Table(_))).collect();
    (tables.len(), tables.iter().collect::<HashSet<_>>().len())
}

fn check_dispatch(target: &str, handlers: usize, goto: bool, run: bool) {
    let (module, mut cx) = (interpreter(target, handlers, goto), Context::new(&checked(target)));
    let compiled = compile(&mut cx, &module).unwrap();
    let (jumps, tables) = table_jumps(cx.function());
    assert!(jumps >= handlers && tables == 1, "{target}: {jumps} jumps through {tables} tables");
    assert!(compiled[0].code.bytes.len() < 100 * handlers, "{target}: {} bytes", compiled[0].code.bytes.len());
    if run {
        assert_eq!(execute(&module, &compiled).unwrap(), interpret(&module).unwrap());
    }
}

#[test]
fn each_handler_gets_a_dispatch_jump() {
    for goto in [false, true] {
        check_dispatch("x86_64", 12, goto, true);
        check_dispatch("hexagon", 12, goto, false);
    }
}

#[test]
#[ignore = "needs clang-19, lld-19 and qemu-hexagon"]
fn copied_dispatch_jumps_run_under_qemu() {
    [false, true].into_iter().for_each(|goto| check_dispatch("hexagon", 12, goto, true));
}

#[test]
fn no_cap_merges_the_jumps_of_ten_thousand_handlers() {
    check_dispatch("x86_64", 10_000, true, true);
}

#[test]
fn disabling_the_pass_leaves_one_dispatch_jump() {
    let mut pipeline = checked("x86_64");
    pipeline.disable("tail-duplicate").unwrap();
    let mut cx = Context::new(&pipeline);
    compile(&mut cx, &interpreter("x86_64", 12, true)).unwrap();
    assert_eq!(table_jumps(cx.function()), (1, 1));
}

/// A loop of diamonds that each join in a tail of `size` instructions, with `live` more values live throughout.
struct Diamonds {
    count: usize,
    size: usize,
    live: usize,
    cold: bool,
}

impl Diamonds {
    /// How many of the tails the pass copies.
    fn copied(&self) -> usize {
        let diamond = |i| {
            format!(
                "d{i}:\nbranch %c, a{i}, b{i}\na{i}: {}\njump t{i}\nb{i}:\njump t{i}
                 t{i}:\n%x{}:i32 = phi [%x{i}, a{i}], [%n, b{i}]\n{}\njump d{1}",
                if self.cold { "!cold" } else { "" },
                i + 1,
                list(self.size, "\n", |_| "store %n, %p, 0".into()),
            )
        };
        let text = format!(
            "function @f(%c: i1, %n: i32, %p: ptr) -> i32 {{\nentry:\n{}\njump head\nhead:\n%x0 = add %n, 1\njump d0\n{}
             d{count}:\nbranch %c, head, done\ndone:\n{}\nret %x{count}\n}}",
            list(self.live, "\n", |i| format!("%v{i}:i32 = load %p, {i}")),
            list(self.count, "\n", diamond),
            list(self.live, "\n", |i| format!("store %v{i}, %p, {i}")),
            count = self.count,
        );
        let (f, options) = (&read("x86_64", &text).functions[0], Options { check: true, ..Options::default() });
        let pipeline = Pipeline::only(tiedown::target("x86_64").unwrap(), options, ["tail-duplicate"]).unwrap();
        f.layout.len() - Context::new(&pipeline).transform(f, &mut |_, _| {}).unwrap().layout.len()
    }
}

#[test]
fn the_cost_model_weighs_size_frequency_and_pressure_within_a_budget() {
    const SMALL: Diamonds = Diamonds { count: 1, size: 2, live: 0, cold: false };
    assert_eq!(SMALL.copied(), 1);
    assert_eq!(Diamonds { size: 12, ..SMALL }.copied(), 0);
    assert_eq!(Diamonds { cold: true, ..SMALL }.copied(), 0);
    assert_eq!(Diamonds { live: 20, ..SMALL }.copied(), 0);
    let within_budget = Diamonds { count: 20, ..SMALL }.copied();
    assert!((2..15).contains(&within_budget), "{within_budget}");
    assert_eq!(Diamonds { count: 200, ..SMALL }.copied(), 0, "a large function has no register to spare");
}
