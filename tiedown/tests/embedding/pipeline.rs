//! Editing the pipeline, and what a context promises.

use tiedown::mir::{Changed, Error, IntCond, MachineFunction, Opcode, Operand, Pass, PassContext, Stage};

use super::*;

/// A generic pass that does whatever a function says.
struct Custom(fn(&mut MachineFunction, &mut PassContext<'_>) -> Result<Changed>);

impl Pass for Custom {
    fn name(&self) -> &'static str {
        "custom"
    }

    fn stages(&self) -> &'static [Stage] {
        &[Stage::Generic]
    }

    fn run(&mut self, f: &mut MachineFunction, cx: &mut PassContext<'_>) -> Result<Changed> {
        (self.0)(f, cx)
    }
}

fn with_custom(run: fn(&mut MachineFunction, &mut PassContext<'_>) -> Result<Changed>) -> Pipeline {
    let mut pipeline = checked(OptLevel::O2);
    pipeline.insert_before("scalarise", move || Custom(run)).unwrap();
    pipeline
}

const CHOICE: &str = "function @f(%x: i64) -> i64 {
    %c = icmp %x, 0, slt
    branch %c, negative, other
negative:
    %y:i64 = call @labs(%x)
    ret %y
other:
    ret %x
}";

#[test]
fn an_added_pass_changes_the_code() {
    let pipeline = with_custom(|f, _| {
        for inst in f.insts(f.entry()).to_vec() {
            f[inst].opcode = if f.opcode(inst) == Opcode::ADD { Opcode::MUL } else { f.opcode(inst) };
        }
        Ok(Changed::Instructions)
    });
    let jit = Jit::new().unwrap();
    assert_eq!(call(&jit, Compiler::new(&jit, &pipeline).add(|b, x| b.add(x, 7)).0, 6), 42);
}

#[test]
fn edits_that_break_the_pipeline_are_refused_with_the_reason() {
    let mut pipeline = checked(OptLevel::O2);
    let before: Vec<_> = pipeline.passes().collect();
    assert_fails(pipeline.disable("statepoints"), "cannot be disabled: a collector would not");
    assert_fails(pipeline.disable("select"), "cannot be disabled");
    assert_fails(pipeline.disable("tail-duplication"), "it has allocate,");
    assert_fails(pipeline.move_before("legalise", "statepoints"), "statepoints must run before legalise: the calls");
    assert_fails(pipeline.move_before("allocate", "select"), "would get generic functions");
    assert_fails(pipeline.insert_after("select", || Custom(|_, _| Ok(Changed::Nothing))), "would get selected");
    assert!(pipeline.passes().eq(before));

    pipeline.disable("tail-duplicate").unwrap();
    assert!(!pipeline.passes().any(|name| name.contains("duplicate")));
    checked(OptLevel::O0).disable("tail-duplicate").unwrap();
}

#[test]
fn any_optional_pass_may_go() {
    let module = parse(CHOICE);
    for name in checked(OptLevel::O2).passes() {
        let (mut pipeline, jit) = (checked(OptLevel::O2), Jit::new().unwrap());
        if pipeline.disable(name).is_ok() {
            jit.load(&module, &pipeline.compile_module(&module, Batch::default()).unwrap()).unwrap();
            assert_eq!(call(&jit, jit.find("f").unwrap(), -5), 5, "without {name}");
        }
    }
}

#[test]
fn checking_names_a_pass_that_breaks_the_function_or_hides_a_change() {
    let f = &parse(CHOICE).functions[0];
    let breaks = with_custom(|f, _| {
        f.set_insts(f.layout[2], &[]);
        Ok(Changed::ControlFlow)
    });
    assert_fails(Context::new(&breaks).compile(f), "after pass custom");
    let hides = with_custom(|f, cx| {
        cx.analyses.cfg(f);
        f.replace(f.terminator(f.entry()), Opcode::JUMP, &[Operand::block(f.layout[1])]);
        Ok(Changed::Instructions)
    });
    assert_fails(Context::new(&hides).compile(f), "pass custom changed edges and did not say so");
}

#[test]
fn a_context_is_as_good_as_new_after_an_error_or_a_panic() {
    let pipeline = with_custom(|f, _| match &*f.name {
        "error" => Err(Error::new("refused")),
        "panic" => std::panic::resume_unwind(Box::new("lost".to_owned())),
        _ => Ok(Changed::Nothing),
    });
    let named = |name: &str| parse(&CHOICE.replace("@f", &format!("@{name}"))).functions.remove(0);
    let (mut cx, fresh) = (Context::new(&pipeline), Context::new(&pipeline).compile(&named("f")).cloned());
    assert_fails(cx.compile(&named("error")), "function @error: refused");
    assert_eq!(cx.compile(&named("f")).cloned(), fresh);
    assert_eq!(panic_of(|| cx.compile(&named("panic")).is_ok()), "lost");
    assert_eq!(cx.compile(&named("f")).cloned(), fresh);
}

#[test]
fn a_function_may_come_in_at_any_stage() {
    let module = parse(CHOICE);
    for (last, stage) in [
        ("legalise", Stage::Generic),
        ("select", Stage::Selected),
        ("allocate", Stage::Allocated),
        ("layout", Stage::Allocated),
    ] {
        let (mut first_half, mut resumed, jit) = (checked(OptLevel::O2), module.clone(), Jit::new().unwrap());
        first_half.stop_after(last).unwrap();
        let (mut cx, mut seen) = (Context::new(&first_half), Vec::new());
        resumed.functions[0] = cx.transform(&module.functions[0], &mut |pass, _| seen.push(pass)).unwrap().clone();
        assert!(first_half.passes().eq(seen) && resumed.functions[0].stage == stage);
        assert_fails(cx.compile(&module.functions[0]), "stops short");
        jit.load(&resumed, &checked(OptLevel::O2).compile_module(&resumed, Batch::default()).unwrap()).unwrap();
        assert_eq!([-5, 6].map(|x| call(&jit, jit.find("f").unwrap(), x)), [5, 6], "after {last}");
    }
}

#[test]
fn threads_change_neither_the_code_nor_the_error() {
    let text: String = (0..60)
        .map(|n| CHOICE.replace("@f", &format!("@f{n}")).replace("0, slt", &format!("{n}, slt")) + "\n")
        .collect();
    let (module, pipeline) = (parse(&text), checked(OptLevel::O2));
    let mut stats = [tiedown::Stats::default(), Default::default()];
    let [one, four] = &mut stats;
    let compile = |jobs, stats| pipeline.compile_module(&module, Batch { jobs, stats: Some(stats), progress: None });
    assert_eq!(compile(1, one).unwrap(), compile(4, four).unwrap());
    assert!(stats.iter().all(|each| each.functions == 60 && each.code_bytes == stats[0].code_bytes));
    let failing = with_custom(|f, _| if f.name.len() > 2 { Err(Error::new("refused")) } else { Ok(Changed::Nothing) });
    assert_fails(failing.compile_module(&module, Batch { jobs: 4, ..Batch::default() }), "@f10:");
}

#[test]
fn a_chain_of_a_hundred_thousand_blocks_compiles_on_a_small_stack() {
    for level in TIERS {
        let work = move || {
            let jit = Jit::new().unwrap();
            let (f, _) = Compiler::new(&jit, &Pipeline::host(level)).add(|b, x| {
                let (exit, reached) = (b.block(), b.variable(Type::I64));
                for n in 0..100_000 {
                    let (next, stop) = (b.block(), b.icmp(IntCond::Eq, x, n));
                    b.set(reached, n % 7);
                    b.branch(stop, exit, next);
                    b.switch_to(next);
                }
                b.jump(exit);
                b.switch_to(exit);
                b.get(reached)
            });
            (jit, f)
        };
        let (jit, f) = std::thread::Builder::new().stack_size(256 << 10).spawn(work).unwrap().join().unwrap();
        assert_eq!(call(&jit, f, 99_990), 99_990 % 7);
    }
}
