//! What the JIT refuses because it would not fit what is there: signatures, symbols and code.

use std::alloc::Layout;

use tiedown::mir::builder::Call;
use tiedown::mir::{Conv, Extension, Param, Passing};
use tiedown::statepoint::Polls;
use tiedown::{Compiled, Image, Storage};

use super::*;

/// Signatures that each differ from [`unary`], with what the error says.
fn others() -> Vec<(Signature, &'static str)> {
    let by_value = Param { ty: Type::PTR, passing: Passing::ByVal { size: 24, align: 8 } };
    vec![
        (Signature::new(&[Type::F64], &[Type::I64]), "(f64) -> (i64)"),
        (Signature::new(&[Type::REF], &[Type::I64]), "(ref) -> (i64)"),
        (Signature::new(&[Type::I64; 2], &[Type::I64]), "(i64, i64) -> (i64)"),
        (Signature::new(&[Type::I64], &[Type::I32]), "(i64) -> (i32)"),
        (Signature::new(&[Type::I64], &[]), "(i64) -> ()"),
        (Signature { params: vec![by_value], ..unary() }, "(byval(24, 8)) -> (i64)"),
        (unary().with_conv(Conv::Tail), "`tail`"),
        (unary().with_conv(Conv::PreserveAll), "`preserve_all`"),
    ]
}

/// Defines a new function that pins registers and makes a patchable call with id 1.
fn caller_of(jit: &Jit, callee: Symbol, signature: &Signature, pinned: u8) -> Result<Function> {
    define_with(jit, jit.declare_anonymous()?, &Signature::default(), |b| {
        b.pin_registers(pinned);
        let arguments: Vec<_> = signature.params.iter().map(|param| b.constant(param.ty, 0)).collect();
        b.call_with(Call::new(callee, signature, &arguments).id(1).patchable());
    })
}

fn new_function(jit: &Jit, signature: &Signature, pinned: u8) -> Symbol {
    define_with(jit, jit.declare_anonymous().unwrap(), signature, |b| b.pin_registers(pinned)).unwrap().symbol()
}

#[test]
fn definitions_callers_and_patches_agree_on_the_signature() {
    let jit = &Jit::new().unwrap();
    let (defined, called) = (new_function(jit, &unary(), 0), jit.declare_function("called").unwrap());
    let (site, freed) = (caller_of(jit, called, &unary(), 0).unwrap(), new_function(jit, &unary(), 0));
    jit.free(freed).unwrap();
    let loaded = load(jit, OptLevel::O0, "function @f(%x: i64) -> i64 {\n ret %x\n}").unwrap().find("f").unwrap();
    for (other, message) in others() {
        for symbol in [defined, called, freed] {
            assert_fails(define_with(jit, symbol, &other, |_| {}), message);
        }
        for symbol in [defined, called, freed, loaded] {
            assert_fails(caller_of(jit, symbol, &other, 0), message);
        }
        assert_fails(jit.patch(&site, 1, new_function(jit, &other, 0)), message);
    }
    assert_fails(define_with(jit, defined, &Signature { variadic: true, ..unary() }, |_| {}), "(i64, ...)");
    let module = "function @g() {\n %r:i64 = call @called(f64 1.0)\n ret\n}";
    assert_fails(
        load(jit, OptLevel::O2, module),
        "@called has the signature (i64) -> (i64) elsewhere, and (f64) -> (i64) here",
    );
    define_with(jit, called, &unary(), |_| {}).unwrap();
    jit.patch(&site, 1, loaded).unwrap();
}

#[test]
fn invokes_tail_calls_recursion_and_polls_are_checked_too() {
    let (jit, float) = (&Jit::new().unwrap(), Signature::new(&[Type::F64], &[Type::I64]));
    let (callee, f) = (new_function(jit, &unary(), 0), jit.declare_anonymous().unwrap());
    let wrong = |target: Symbol, make: &dyn Fn(&mut Builder, Call<'_>)| {
        let body = |b: &mut Builder| make(b, Call::new(target, &float, &[b.constant(Type::F64, 0)]));
        assert_fails(define_with(jit, f, &unary(), body), "(f64) -> (i64) here");
    };
    wrong(f, &|b, call| _ = b.call_with(call));
    wrong(callee, &|b, call| {
        let next = b.block();
        b.tail_call(call);
        b.switch_to(next);
    });
    wrong(callee, &|b, call| {
        let (next, pad) = (b.block(), b.block());
        b.invoke(call, next, pad);
        b.switch_to(pad);
        b.unreachable();
        b.switch_to(next);
    });
    let (flag, mut pipeline) = (jit.declare_host("flag", &() as _).unwrap(), checked(OptLevel::O0));
    let polls = Polls { conv: Conv::PreserveAll, ..Polls::new(flag, new_function(jit, &Signature::default(), 0)) };
    pipeline.place_polls(polls).unwrap();
    assert_fails(Compiler::new(jit, &pipeline).try_define(f, |_, x| x), "`preserve_all` here");
    // None of those fixed anything.
    define_with(jit, f, &float, |_| {}).unwrap();
}

#[test]
fn calls_that_differ_harmlessly_are_taken() {
    let jit = &Jit::new().unwrap();
    let variadic = |params: &[Type]| Signature { variadic: true, ..Signature::new(params, &[]) };
    let print = jit.declare_anonymous().unwrap();
    caller_of(jit, print, &variadic(&[Type::PTR, Type::F64]), 0).unwrap();
    caller_of(jit, print, &variadic(&[Type::PTR, Type::I64, Type::I64]), 0).unwrap();
    assert_fails(define_with(jit, print, &variadic(&[Type::PTR, Type::I64]), |_| {}), "(ptr, f64, ...)");
    define_with(jit, print, &variadic(&[Type::PTR]), |_| {}).unwrap();
    let extended = Signature { params: vec![Param::extended(Type::I8, Extension::Sign)], ..Signature::default() };
    caller_of(jit, new_function(jit, &Signature::new(&[Type::I8], &[]), 0), &extended, 0).unwrap();
}

#[test]
fn a_callee_pins_no_more_registers_than_its_caller() {
    let (jit, clobbering) = (&Jit::new().unwrap(), unary().with_conv(Conv::PreserveNone));
    let [none, one, two] = [0, 1, 2].map(|pinned| new_function(jit, &unary(), pinned));
    let site = caller_of(jit, one, &unary(), 1).unwrap();
    jit.patch(&site, 1, none).unwrap();
    assert_fails(jit.patch(&site, 1, two), "has 2 pinned registers elsewhere, and 1 here");
    assert_fails(caller_of(jit, one, &unary(), 0), "has 1 pinned registers elsewhere, and 0 here");
    for pinned in [0, 2] {
        assert_fails(define_with(jit, one, &unary(), |b| b.pin_registers(pinned)), "has 1 pinned registers elsewhere");
    }
    // This convention does not give back a register that the callee does not pin.
    assert_fails(caller_of(jit, new_function(jit, &clobbering, 0), &clobbering, 1), "pinned registers");
    let later = jit.declare_anonymous().unwrap();
    caller_of(jit, later, &unary(), 1).unwrap();
    assert_fails(define_with(jit, later, &unary(), |b| b.pin_registers(2)), "pinned registers");
}

#[test]
fn only_code_can_be_called_and_a_host_function_can_be_given_a_signature() {
    let jit = &Jit::new().unwrap();
    let (labs, null) = (jit.declare_import("labs").unwrap(), jit.declare_host("null", std::ptr::null()).unwrap());
    let data = jit.declare_data("data", Layout::new::<u64>(), Storage::Constant).unwrap();
    let site = caller_of(jit, labs, &unary(), 0).unwrap();
    assert_fails(jit.patch(&site, 1, data), "@data is data, not a function");
    assert_fails(caller_of(jit, data, &unary(), 0), "@data is data, not a function");
    assert_fails(jit.patch(&site, 1, null), "@null is not defined");
    let (fabs, float) = (jit.declare_import("fabs").unwrap(), Signature::new(&[Type::F64], &[Type::F64]));
    jit.declare_signature(&mut Context::new(&checked(OptLevel::O0)), fabs, &float).unwrap();
    assert_fails(jit.patch(&site, 1, fabs), "@fabs has the signature (f64) -> (f64) elsewhere");
}

#[test]
fn a_forgotten_symbol_and_another_jits_are_refused_everywhere() {
    let (jit, other) = (&Jit::new().unwrap(), &Jit::new().unwrap());
    let (foreign, forgotten) = (new_function(other, &unary(), 0), new_function(jit, &unary(), 0));
    let successor = std::iter::successors(Some(forgotten), |&last| {
        jit.forget(last).unwrap();
        jit.declare_anonymous().ok()
    });
    let successor = successor.skip(1).take(10_000).find(|symbol| symbol.index() == forgotten.index());
    let (successor, mut compiler) =
        (successor.expect("numbers are reused"), Compiler::new(jit, &checked(OptLevel::O2)));
    assert_eq!(foreign.index(), successor.index());
    let site = caller_of(jit, jit.declare_import("labs").unwrap(), &unary(), 0).unwrap();
    for stale in [forgotten, foreign, successor.stamped(0)] {
        let why = "was not declared in this JIT, or was forgotten";
        assert_fails(compiler.try_define(stale, |_, x| x), why);
        assert_fails(caller_of(jit, stale, &unary(), 0), why);
        assert_fails(jit.patch(&site, 1, stale), why);
        assert_fails(jit.address(stale), why);
        assert_fails(jit.free(stale), why);
        assert_fails(jit.forget(stale), why);
        let f = jit.declare_anonymous().unwrap();
        let in_state = |b: &mut Builder, x| b.call_with(Call::new(f, &unary(), &[x]).deopt(&[stale.into()])).value();
        assert_fails(compiler.try_define(f, in_state), why);
    }
}

#[test]
fn code_that_the_compiler_did_not_make_is_refused() {
    let (jit, module) = (Jit::new().unwrap(), parse("function @f() {\n ret\n}"));
    let compiled = Context::new(&checked(OptLevel::O0)).compile(&module.functions[0]).unwrap().clone();
    let forged = Compiled::foreign(Image::clone(&compiled));
    assert_fails(jit.load(&module, std::slice::from_ref(&forged)), "only code as Tiedown compiled it");
    let f = jit.declare_anonymous().unwrap();
    assert_fails(jit.install("f", &forged.with_symbol(f)), "only code as Tiedown compiled it");
    assert_fails(jit.install("f", &compiled), "not declared in this JIT");

    let hexagon = tiedown::target("hexagon").unwrap();
    let module = parse_module("function @f() {\n ret\n}", &[&*hexagon]).unwrap();
    let mut cx = Context::new(&Pipeline::new(hexagon, Options::default()));
    let compiled = cx.compile(&module.functions[0]).unwrap().clone();
    assert_fails(jit.install("f", &compiled.clone().with_symbol(f)), "code for hexagon cannot run");
    assert_fails(jit.load(&module, &[compiled]), "code for hexagon cannot run");
}

#[test]
#[ignore = "needs qemu-user"]
fn code_for_extensions_that_the_processor_lacks_is_refused() {
    let on_an_old_processor = |command: &mut Command| {
        let mut emulator = Command::new("qemu-x86_64");
        emulator.args(["-cpu", "Nehalem"]).arg(command.get_program()).args(command.get_args());
        emulator.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
        *command = emulator;
    };
    alone(on_an_old_processor, || {
        let (jit, modern) =
            (Jit::new().unwrap(), Arc::new(tiedown::x86::X86::with_features(tiedown::x86::Features::V3)));
        let (f, _) = Compiler::new(&jit, &Pipeline::host(OptLevel::O2)).add(|b, x| b.clz(x));
        let defined = Compiler::new(&jit, &Pipeline::new(modern, Options::default())).try_define(f, |b, x| b.clz(x));
        assert_fails(defined, "for a processor with lzcnt, which this one lacks");
        assert_eq!(call(&jit, f, 1), 63);
    });
}

#[test]
fn handles_can_be_shared_and_can_cross_a_catch() {
    fn check<T: Send + Sync + std::panic::UnwindSafe + std::panic::RefUnwindSafe>() {}
    check::<(Jit, Function, Loaded, Compiled, tiedown::Scope<'_>, tiedown::gc::Frame<'_>, tiedown::gc::Stack<'_>)>();
}
