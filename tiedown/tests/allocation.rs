//! What the register files answer, what allocation reports of its work, and calls with more results than registers.

use std::fmt::Write;

use tiedown::hexagon::registers::{ARGUMENT, HI, LO, LOW_PAIR, LOW_SINGLE, PAIR, PREDICATE, SINGLE};
use tiedown::mir::text::parse_module;
use tiedown::mir::{MachineFunction, Module, RegClass, RegisterFile, SubReg};
use tiedown::regalloc::{SpillCounts, count_spills, peak_pressure};
use tiedown::x86::registers::{FR64, GR8, GR32, GR32_ABCD, GR32_NOREX, GR64, GR64_NOREX, SUB8, SUB16, SUB32};
use tiedown::{Context, OptLevel, Options, Pipeline, TARGETS};
use tiedown_properties::run::{compile, execute, interpret};

const TIERS: [OptLevel; 2] = [OptLevel::O0, OptLevel::O2];

fn with_file(target: &str, test: impl FnOnce(&RegisterFile)) {
    test(tiedown::target(target).unwrap().registers());
}

fn parse(target: &str, text: &str) -> Module {
    parse_module(text, &[&*tiedown::target(target).unwrap()]).unwrap_or_else(|error| panic!("{error}\n{text}"))
}

fn context(target: &str, level: OptLevel) -> Context {
    let options = Options { level, check: true, ..Options::default() };
    Context::new(&Pipeline::new(tiedown::target(target).unwrap(), options))
}

/// A line for each number below `count`.
fn lines(count: usize, line: impl Fn(usize) -> String) -> String {
    (0..count).map(|index| line(index) + "\n").collect()
}

#[test]
fn a_common_subclass_is_the_largest_in_both() {
    with_file("x86_64", |file| {
        assert_eq!(file.common_subclass(GR32, GR32_NOREX), Some(GR32_NOREX));
        assert_eq!(file.common_subclass(GR32_ABCD, GR32_NOREX), Some(GR32_ABCD));
        assert_eq!(file.common_subclass(GR64, GR32), None, "the widths differ");
        assert_eq!(file.common_subclass(GR64, FR64), None, "the banks differ");
    });
    with_file("hexagon", |file| {
        assert_eq!(file.common_subclass(LOW_SINGLE, ARGUMENT), Some(ARGUMENT));
        assert_eq!(file.common_subclass(PAIR, LOW_PAIR), Some(LOW_PAIR));
        assert_eq!(file.common_subclass(SINGLE, PREDICATE), None);
    });
}

#[test]
fn a_matching_super_class_has_its_parts_where_they_are_needed() {
    with_file("x86_64", |file| {
        assert_eq!(file.matching_super_class(GR64, GR32, SUB32), Some(GR64));
        assert_eq!(file.matching_super_class(GR64, GR32_NOREX, SUB32), Some(GR64_NOREX));
        assert_eq!(file.matching_super_class(GR64, GR32_ABCD, SUB32), None, "no 64-bit class is so narrow");
        assert_eq!(file.matching_super_class(GR64, GR32, SUB8), None, "the part has another width");
        assert_eq!(file.class_of_part(GR32, SUB8), Some(GR8));
    });
    with_file("hexagon", |file| {
        assert_eq!(file.matching_super_class(PAIR, LOW_SINGLE, HI), Some(LOW_PAIR));
        assert_eq!(file.matching_super_class(PAIR, ARGUMENT, LO), None);
        assert_eq!(file.matching_super_class(SINGLE, SINGLE, LO), None, "a single has no parts");
        assert_eq!(file.class_of_part(LOW_PAIR, LO), Some(LOW_SINGLE));
    });
}

#[test]
fn indices_compose_only_inwards() {
    with_file("x86_64", |file| {
        assert_eq!(file.compose(SUB32, SUB8), Some(SUB8));
        assert_eq!(file.compose(SUB16, SubReg::WHOLE), Some(SUB16));
        assert_eq!(file.compose(SUB8, SUB32), None);
    });
    with_file("hexagon", |file| {
        assert_eq!(file.compose(SubReg::WHOLE, HI), Some(HI));
        assert_eq!(file.compose(LO, HI), None);
    });
}

#[test]
fn constraining_narrows_a_register_or_leaves_it_alone() {
    let text = "function @f(i64) selected {\n%0:gr64 in $rdi = params\nret\n}";
    let mut f = parse("x86_64", text).functions.remove(0);
    let vreg = f.result(f.insts(f.layout[0])[0]);
    with_file("x86_64", |file| {
        let mut constrain = |sub, needed: RegClass| (f.constrain(vreg, sub, needed, file), f.vregs[vreg].class);
        assert_eq!(constrain(SUB32, GR32_ABCD), (None, Some(GR64)));
        assert_eq!(constrain(SUB32, GR32_NOREX), (Some(GR64_NOREX), Some(GR64_NOREX)));
        assert_eq!(constrain(SubReg::WHOLE, GR64), (Some(GR64_NOREX), Some(GR64_NOREX)), "it never widens");
    });
}

/// A function that loads `count` words, and stores them when it has them all.
fn holding(count: usize) -> String {
    let loads = lines(count, |index| format!("%v{index}:i32 = load %p, {} !align(4) !volatile", index * 4));
    let stores = lines(count, |index| format!("store %v{index}, %p !align(4) !volatile"));
    format!("function @f(%p: ptr) {{\n{loads}{stores}ret\n}}")
}

#[test]
fn pressure_and_spills_follow_the_values_held() {
    for (target, level) in TARGETS.iter().flat_map(|target| TIERS.map(|level| (target, level))) {
        for (count, least_spills) in [(3, 0), (40, 10)] {
            let (module, mut cx) = (parse(target, &holding(count)), context(target, level));
            let mut selected = MachineFunction::clone(&module.functions[0]);
            let keep = &mut |pass, f: &MachineFunction| {
                if pass == "select" {
                    selected.clone_from(f);
                }
            };
            let counts = count_spills(cx.transform(&module.functions[0], keep).unwrap());
            with_file(target, |file| assert_eq!(peak_pressure(&selected, file), [count as u32 + 1, 0, 0]));
            let context = format!("{target} {level:?} with {count} values: {counts:?}");
            assert!(counts.spills >= least_spills && counts.reloads >= least_spills, "{context}");
            assert!(least_spills > 0 || counts.spills + counts.reloads == 0, "{context}");

            cx.record_stats();
            cx.compile(&module.functions[0]).unwrap();
            let stats = cx.stats().unwrap();
            let totals = [stats.spills, stats.reloads, stats.moves];
            assert_eq!(totals, [counts.spills, counts.reloads, counts.moves].map(u64::from), "{context}");
        }
    }
}

#[test]
fn each_kind_of_copy_is_counted_as_itself() {
    let text = "function @f(i64) -> i64 allocated spill(8) {
        $rdi = params
        slot(0, 8) = copy $rdi
        $rcx = copy slot(0, 8)
        $rdx = copy slot(0, 8)
        $rsi = copy $rcx
        $r8 = copy $rsi
        $rax = copy $r8
        ret $rax
    }";
    assert_eq!(count_spills(&parse("x86_64", text).functions[0]), SpillCounts { spills: 1, reloads: 2, moves: 3 });
}

/// Tied defs are results that may be anywhere, and regalloc2 cannot count more than 32 reused inputs.
#[test]
fn a_call_has_many_unconstrained_results_and_a_fixed_argument() {
    const COUNT: usize = 40;
    let mut text = "function @test() {\n".to_owned();
    text += &lines(COUNT, |index| format!("%r{index}:ref = call @new()\nstore i64 {index}, %r{index}, 16 !align(8)"));
    writeln!(text, "%same:ref, %seven:i64 = call @pass(%r0, i64 7)\ncall @observe(%seven) !leaf").unwrap();
    text += &lines(COUNT, |index| {
        let object = if index == 0 { "%same".into() } else { format!("%r{index}") };
        format!("%v{index}:i64 = load {object}, 16 !align(8)\ncall @observe(%v{index}) !leaf")
    });
    text += "ret\n}\nlocal function @pass(%r: ref, %n: i64) -> ref, i64 {\ncall @collect()\nret %r, %n\n}";
    for (&target, level) in TARGETS.iter().flat_map(|target| TIERS.map(|level| (target, level))) {
        let module = parse(target, &text);
        let compiled = compile(&mut context(target, level), &module).unwrap();
        let expected = interpret(&module).unwrap();
        assert!(expected.observed.iter().copied().eq([7].into_iter().chain(0..COUNT as u64)));
        if target == "x86_64" {
            assert_eq!(execute(&module, &compiled).unwrap(), expected, "{level:?}");
        }
    }
}

fn spills(text: &str, level: OptLevel) -> SpillCounts {
    count_spills(context("x86_64", level).transform(&parse("x86_64", text).functions[0], &mut |_, _| {}).unwrap())
}

#[test]
fn the_quick_tier_keeps_the_variables_of_successive_loops_in_registers() {
    let loops = lines(4, |index| {
        format!(
            "before{index}:\njump loop{index}\nloop{index}:
             %i{index}:i64 = phi [0, before{index}], [%next{index}, loop{index}]
             %x{index}:i64 = phi [1, before{index}], [%y{index}, loop{index}]
             %y{index}:i64 = call @step(%x{index}) !leaf\n%next{index} = add %i{index}, 1
             %more{index} = icmp %next{index}, %n, ult\nbranch %more{index}, loop{index}, before{}",
            index + 1
        )
    });
    let counts = spills(&format!("function @f(%n: i64) {{\n{loops}before4:\nret\n}}"), OptLevel::O0);
    assert_eq!((counts.spills, counts.reloads), (0, 0));
}

/// Each state copies one variable into another, which must not cost the variables their own slots.
#[test]
fn the_phis_of_a_state_machine_stay_in_their_slots() {
    const VARIABLES: usize = 24;
    const STATES: usize = 30;
    let mut text = "function @f(%p: ptr) {\njoin0:\n".to_owned();
    text += &lines(VARIABLES, |at| format!("%v0_{at}:i64 = load %p, {} !volatile", 8 * at));
    for state in 1..=STATES {
        let (last, copied) = (state - 1, state % VARIABLES);
        writeln!(text, "%c{state}:i1 = call @decide() !leaf\nbranch %c{state}, work{state}, join{state}").unwrap();
        writeln!(text, "work{state}:\ncall @work() !leaf\njump join{state}\njoin{state}:").unwrap();
        text += &lines(VARIABLES, |at| {
            let source = if at == copied { (at + 1) % VARIABLES } else { at };
            format!("%v{state}_{at}:i64 = phi [%v{last}_{at}, join{last}], [%v{last}_{source}, work{state}]")
        });
    }
    text += &lines(VARIABLES, |at| format!("store %v{STATES}_{at}, %p, {} !volatile", 8 * at));
    let module = parse("x86_64", &(text + "ret\n}"));
    let options = Options { check: true, ..Options::default() };
    let mut pipeline = Pipeline::new(tiedown::target("x86_64").unwrap(), options);
    pipeline.disable("simplify").unwrap();
    let counts = count_spills(Context::new(&pipeline).transform(&module.functions[0], &mut |_, _| {}).unwrap());
    assert!(counts.spills as usize <= VARIABLES + 4 * STATES, "{counts:?}");
}

/// So many counters are live in so many blocks that most are demoted to memory.
#[test]
fn the_counters_of_a_deep_loop_nest_keep_their_values() {
    const DEPTH: usize = 150;
    let mut text = "function @test() {\nhead0:\n%start:i64 = call @first() !leaf\n%i0 = add %start, 0\n".to_owned();
    text += &lines(DEPTH, |outer| {
        let at = outer + 1;
        format!(
            "%from{at} = add %i{outer}, 3\njump head{at}\nhead{at}:
             %i{at}:i64 = phi [%from{at}, head{outer}], [%next{at}, latch{at}]"
        )
    });
    text += &lines(DEPTH, |inner| {
        let at = DEPTH - inner;
        let (trips, enter) = (
            1 + usize::from(at.is_multiple_of(50)),
            if inner == 0 { format!("jump latch{at}\n") } else { String::new() },
        );
        format!(
            "{enter}latch{at}:\ncall @observe(%i{at}) !leaf\n%next{at} = add %i{at}, 1\n%done{at} = sub %next{at}, %from{at}
             %more{at} = icmp %done{at}, {trips}, ult\nbranch %more{at}, head{at}, latch{}",
            at - 1
        )
    });
    let module = parse("x86_64", &(text + "latch0:\nret\n}\nlocal function @first() -> i64 {\nret 5\n}"));
    let expected = interpret(&module).unwrap();
    assert!(expected.observed.len() > DEPTH);
    for level in TIERS {
        let compiled = compile(&mut context("x86_64", level), &module).unwrap();
        assert_eq!(execute(&module, &compiled).unwrap(), expected, "{level:?}");
    }
}

/// A loop that switches to `handlers` blocks, each of which adds one of `locals` variables to another.
fn interpreter(locals: usize, handlers: usize) -> String {
    let mut text = "function @f(%p: ptr) {\nentry:\n".to_owned();
    text += &lines(locals, |at| format!("%a{at}:i64 = load %p, {} !volatile", 8 * at));
    text += "jump top\ntop:\n";
    text += &lines(locals, |at| {
        let given =
            |by: usize| if by % locals == at { format!(", [%t{by}, h{by}]") } else { format!(", [%v{at}, h{by}]") };
        format!("%v{at}:i64 = phi [%a{at}, entry]{}", (0..handlers).map(given).collect::<String>())
    });
    text += "%k:i64 = load %p !volatile\nswitch %k, out";
    text.extend((0..handlers).map(|at| format!(", {at}, h{at}")));
    text += "\n";
    text +=
        &lines(handlers, |at| format!("h{at}:\n%t{at} = add %v{}, %v{}\njump top", at % locals, (7 * at + 1) % locals));
    text += "out:\n";
    text + &lines(locals, |at| format!("store %v{at}, %p, {} !volatile", 8 * at)) + "ret\n}"
}

#[test]
fn a_handler_touches_only_the_slots_of_its_own_variables() {
    for (locals, handlers) in [(20, 40), (100, 200)] {
        let counts = spills(&interpreter(locals, handlers), OptLevel::O2);
        assert!(counts.spills as usize <= locals + handlers, "{locals} locals: {counts:?}");
        assert!(counts.reloads as usize <= locals + 2 * handlers, "{locals} locals: {counts:?}");
    }
}

#[test]
fn values_that_live_through_many_blocks_are_stored_and_reloaded_once() {
    const COUNT: usize = 120;
    for body in ["store i64 1, %p !volatile", "call @setjmp(%p) !returns_twice"] {
        let mut text = "function @f(%p: ptr) {\n".to_owned();
        text += &lines(COUNT, |at| format!("%v{at}:i64 = load %p, {} !volatile", 8 * at));
        text += &lines(COUNT, |at| {
            format!(
                "%c{at}:i1 = load %p, {at} !volatile\nbranch %c{at}, a{at}, b{at}\na{at}:\n{body}\njump b{at}\nb{at}:"
            )
        });
        text += &lines(COUNT, |at| format!("store %v{at}, %p, {} !volatile", 8 * at));
        let counts = spills(&(text + "ret\n}"), OptLevel::O2);
        assert!(counts.spills as usize <= COUNT + 1 && counts.reloads as usize <= COUNT + 1, "{body}: {counts:?}");
    }
}

/// Every edge is one parallel move, whose cycle runs through registers and slots alike.
#[test]
fn variables_that_rotate_keep_their_values() {
    for count in [2, 5, 14, 15, 40] {
        let mut text = "function @test() {\nentry:\njump top\ntop:\n%i:i64 = phi [0, entry], [%j, top]\n".to_owned();
        text += &lines(count, |at| format!("%v{at}:i64 = phi [{}, entry], [%v{}, top]", 100 + at, (at + 1) % count));
        text += "%j = add %i, 1\n%more = icmp %j, 4, ult\nbranch %more, top, out\nout:\n";
        text += &lines(count, |at| format!("call @observe(%v{at}) !leaf"));
        let module = parse("x86_64", &(text + "ret\n}"));
        let expected = (0..count).map(|at| 100 + ((at + 3) % count) as u64);
        for level in TIERS {
            let compiled = compile(&mut context("x86_64", level), &module).unwrap();
            assert!(
                execute(&module, &compiled).unwrap().observed.into_iter().eq(expected.clone()),
                "{count} {level:?}"
            );
        }
    }
}

#[test]
fn a_loop_holds_its_constant_only_if_a_register_is_free() {
    const CONSTANT: i64 = 0x1234_5678_9abc_def1;
    for (crowd, is_hoisted) in [(0, true), (14, false)] {
        let mut text = "function @f(%p: ptr) {\nentry:\njump top\ntop:\n".to_owned();
        text += &lines(crowd, |at| format!("%v{at}:i64 = load %p, {} !volatile", 8 * at));
        text += &format!("%x:i64 = load %p !volatile\n%y = xor %x, {CONSTANT}\nstore %y, %p !volatile\n");
        text += &lines(crowd, |at| format!("store %v{at}, %p !volatile"));
        text += "%more:i1 = load %p !volatile\nbranch %more, top, out\nout:\nret\n}";
        let mut cx = context("x86_64", OptLevel::O2);
        let f = cx.transform(&parse("x86_64", &text).functions[0], &mut |_, _| {}).unwrap();
        let makes = |&inst: &_| f.uses(inst).iter().any(|operand| operand.number() == Some(CONSTANT));
        let makers: Vec<_> = f.layout.iter().filter(|&&block| f.insts(block).iter().any(makes)).collect();
        assert_eq!((makers.len(), *makers[0] == f.entry()), (1, is_hoisted), "beside {crowd} values");
    }
}

/// Each new object takes the register of one that dies between its call and the next.
#[test]
fn a_window_of_references_is_not_shuffled_between_statepoints() {
    const CALLS: usize = 60;
    for window in [4, 6, 8] {
        let step = |at: usize| match at.checked_sub(window) {
            None => format!("%r{at}:ref = call @allocate()"),
            Some(old) => format!("%r{at}:ref = call @allocate()\nstore %r{at}, %r{old}, 8"),
        };
        let counts = spills(&format!("function @f() {{\n{}ret\n}}", lines(CALLS, step)), OptLevel::O2);
        assert!(counts.moves as usize <= CALLS, "{window} references: {counts:?}");
    }
}

#[test]
fn a_function_that_was_saved_with_its_prologue_gets_no_second() {
    let text = "function @f(%x: i32) -> i32 {\n%c = icmp %x, 0, eq\nbranch %c, out, on\non:\ncall @g()\nret %x\nout:\nret i32 1\n}";
    for (target, level) in TARGETS.iter().flat_map(|target| TIERS.map(|level| (target, level))) {
        let (f, mut cx) = (&parse(target, text).functions[0], context(target, level));
        let mut saved = None;
        let mut save = |pass: &str, f: &MachineFunction| saved = (pass == "frame").then(|| f.clone()).or(saved.take());
        let direct = cx.compile_observed(f, &mut save).unwrap().code.clone();
        assert_eq!(cx.compile(&saved.unwrap()).unwrap().code, direct, "{target} {level:?}");
    }
}
