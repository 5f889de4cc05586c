//! Runs a program in the JIT.

pub fn execute(_: &tiedown::mir::Module, _: &[tiedown::Compiled]) -> tiedown::Result<crate::Trace> {
    Err(tiedown::Error::new("this build cannot run x86-64 code"))
}
