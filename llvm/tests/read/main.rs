//! What the reader makes of small modules, run on the interpreter or looked at.

mod arithmetic;
mod attributes;
mod marks;
mod memory;
mod modules;
mod refusals;

use tiedown_mir::Module;
use tiedown_mir::interpret::{Interpreter, Value};
use tiedown_mir::verify::verify_module;

#[track_caller]
fn read(text: &str) -> Module {
    let module = tiedown_llvm::read(text).unwrap_or_else(|error| panic!("{error}\n{text}"));
    verify_module(&module, None).unwrap_or_else(|error| panic!("{error}\n{text}"));
    module
}

/// The first result of `@f`, given the bits of its arguments.
#[track_caller]
fn call(module: &Module, interpreter: &mut Interpreter<'_>, args: &[u128]) -> u128 {
    let params = &module.functions.iter().find(|f| f.name == "f").unwrap().signature.params;
    let args: Vec<_> = params.iter().zip(args).map(|(param, &bits)| Value::new(param.ty, bits, module.word)).collect();
    interpreter.call("f", &args).unwrap_or_else(|stopped| panic!("{} on {args:?}", stopped.error))[0].bits()
}

#[track_caller]
fn run(text: &str, args: &[u128]) -> u128 {
    let module = read(text);
    call(&module, &mut Interpreter::new(&module).unwrap(), args)
}
