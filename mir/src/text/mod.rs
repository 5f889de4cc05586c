//! The text form of MIR, at every stage and for every target. `docs/mir.md` has the syntax.
//!
//! Parsing checks the syntax and the names. Whether the result makes sense is for the [verifier](crate::verify).

mod body;
mod implied;
mod items;
mod lexer;
mod operands;
mod print;
mod print_inst;
mod source_map;

pub(crate) use lexer::names_in;
pub use print::Printer;
pub use source_map::SourceMap;

use crate::{MachineFunction, Module, Result, Symbols, Target};

/// The version of the text form, which a file may state in its first line: `mir 1`.
pub const VERSION: u32 = 1;

/// Reads a module. Its `target` line picks one of `targets`, and with no such line the first is taken. With no
/// targets at all only generic functions can be read.
pub fn parse_module(text: &str, targets: &[&dyn Target]) -> Result<Module> {
    Ok(parse_with_map(text, targets)?.0)
}

/// Like [`parse_module`], with a map that places the verifier's errors in the text.
pub fn parse_with_map(text: &str, targets: &[&dyn Target]) -> Result<(Module, SourceMap)> {
    items::parse(text, targets)
}

/// The text of a module. Past the generic stage it can be read back only if `target` is given.
pub fn print_module(module: &Module, target: Option<&dyn Target>) -> String {
    Printer { symbols: Some(&module.symbols), target }.module(module)
}

/// The text of a function. Without `symbols`, symbols are shown by number.
pub fn print_function(f: &MachineFunction, symbols: Option<&Symbols>, target: Option<&dyn Target>) -> String {
    Printer { symbols, target }.function(f)
}
