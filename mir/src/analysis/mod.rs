//! Analyses of a function, computed on demand.

/// The cached analyses of one function.
#[derive(Debug, Default)]
pub struct Analyses;
