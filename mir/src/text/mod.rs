//! The text form of MIR, at every stage and for every target. `docs/mir.md` has the syntax.
//!
//! Parsing needs the feature `tools`. It checks the syntax and the names; whether the result makes sense is for the
//! [verifier](crate::verify).

#[cfg(feature = "tools")]
mod body;
mod implied;
#[cfg(feature = "tools")]
mod items;
#[cfg(feature = "tools")]
mod lexer;
#[cfg(feature = "tools")]
mod marks;
#[cfg(feature = "tools")]
mod operands;
mod print;
mod print_inst;
#[cfg(feature = "tools")]
mod source_map;

#[cfg(feature = "tools")]
pub(crate) use lexer::names_in;
pub use print::Printer;
#[cfg(feature = "tools")]
pub use source_map::SourceMap;

use crate::{MachineFunction, Module, Symbols, Target};

/// The version of the text form, which a file may state in its first line: `mir 1`.
pub const VERSION: u32 = 1;

/// Reads a module. Its `target` line picks one of `targets`, and with no such line the first is taken. With no
/// targets at all only generic functions can be read.
#[cfg(feature = "tools")]
pub fn parse_module(text: &str, targets: &[&dyn Target]) -> crate::Result<Module> {
    Ok(parse_with_map(text, targets)?.0)
}

/// Like [`parse_module`], with a map that places the verifier's errors in the text.
#[cfg(feature = "tools")]
pub fn parse_with_map(text: &str, targets: &[&dyn Target]) -> crate::Result<(Module, SourceMap)> {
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
