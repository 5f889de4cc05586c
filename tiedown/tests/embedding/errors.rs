//! Each error has the kind that an embedder would act on.

use tiedown::mir::interpret::Interpreter;
use tiedown::mir::text::{parse_module, parse_with_map};
use tiedown::mir::verify::verify_module;
use tiedown::mir::{Changed, MachineFunction, Pass, PassContext, Stage};
use tiedown::{Batch, Context, Error, ErrorKind, Jit, JitOptions, OptLevel, Result};

use crate::{checked, load, parse};

const EMPTY: &str = "function @f() {\nret\n}";

fn kind<T>(result: Result<T>) -> ErrorKind {
    result.err().expect("it fails").kind()
}

#[test]
fn of_reading() {
    assert_eq!(kind(parse_module("function f", &[])), ErrorKind::Syntax);
    for (text, expected) in [
        ("define void @f( {", ErrorKind::Syntax),
        ("declare void @f(i8*)", ErrorKind::Unsupported),
        ("@v = global <100000 x i8> zeroinitializer", ErrorKind::Limit),
    ] {
        assert_eq!(kind(tiedown::llvm::read(text)), expected, "{text}");
    }
    assert_eq!(kind(tiedown::target("vax")), ErrorKind::Unsupported);
}

#[test]
fn of_compiling() {
    for (body, expected) in [
        ("ret i32 1", ErrorKind::InvalidIr),
        ("a = stack 1000000000\nb = stack 1000000000\nret", ErrorKind::Limit),
        ("%v:i64x8 = load %p !volatile\nret", ErrorKind::Unsupported),
    ] {
        let module = parse(&format!("function @f(%p: ptr) {{\n{body}\n}}"));
        assert_eq!(kind(checked(OptLevel::O0).compile_module(&module, Batch::default())), expected, "{body}");
    }
    assert_eq!(kind(checked(OptLevel::O2).disable("legalise")), ErrorKind::Pipeline);
}

#[test]
fn a_kind_survives_being_placed_in_the_text() {
    let text = "function @f() {\nret i32 1\n}";
    let (module, map) = parse_with_map(text, &[]).unwrap();
    assert_eq!(kind(verify_module(&module, None).map_err(|error| map.locate(text, error))), ErrorKind::InvalidIr);
}

#[test]
fn of_the_jit() {
    let jit = Jit::with_options(JitOptions { data_bytes: 1 << 20, ..JitOptions::default() }).unwrap();
    let data = std::alloc::Layout::new::<[u8; 2 << 20]>();
    assert_eq!(kind(jit.declare_data("large", data, tiedown::Storage::Writable)), ErrorKind::OutOfMemory);
    assert_eq!(kind(load(&jit, OptLevel::O0, "function @f() {\ncall @is_nowhere()\nret\n}")), ErrorKind::Link);
    assert_eq!(kind(jit.load(&parse(EMPTY), &[])), ErrorKind::Misuse);
}

#[test]
fn of_the_interpreter() {
    let module = parse("function @f() {\ntrap\n}");
    assert_eq!(Interpreter::new(&module).unwrap().call("f", &[]).unwrap_err().error.kind(), ErrorKind::Stopped);
}

struct Own(fn(&mut MachineFunction) -> Result<Changed>);

impl Pass for Own {
    fn name(&self) -> &'static str {
        "own"
    }

    fn stages(&self) -> &'static [Stage] {
        &[Stage::Generic]
    }

    fn run(&mut self, f: &mut MachineFunction, _: &mut PassContext<'_>) -> Result<Changed> {
        self.0(f)
    }
}

fn adds_an_empty_block(f: &mut MachineFunction) -> Result<Changed> {
    f.new_block();
    Ok(Changed::ControlFlow)
}

#[test]
fn of_an_embedder_s_pass() {
    let kind_with = |make: fn() -> Own| {
        let mut pipeline = checked(OptLevel::O0);
        pipeline.insert_before("legalise", make).unwrap();
        kind(Context::new(&pipeline).compile(&parse(EMPTY).functions[0]))
    };
    assert_eq!(kind_with(|| Own(|_| Err(Error::new("no")))), ErrorKind::Custom);
    assert_eq!(kind_with(|| Own(adds_an_empty_block)), ErrorKind::Internal);
}
