//! The interface of a pass.

use crate::analysis::Analyses;
use crate::{MachineFunction, Result, Stage, Target};

/// Which tier compiles.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OptLevel {
    /// Only what correctness needs, with the single-pass allocator.
    O0,
    /// The passes that are cheap, with the backtracking allocator.
    #[default]
    O2,
    /// Also inlining, and the passes that remove accesses and checks across blocks and loops.
    O3,
}

/// Settings that passes read.
#[derive(Clone, Debug)]
pub struct Options {
    /// The tier.
    pub level: OptLevel,
    /// Verify each function that is handed in.
    pub verify: bool,
    /// Also verify after every pass, and check each allocation, its stack maps and each packet. For tests.
    pub check: bool,
    /// Allocate with as few registers as the target can work with. For tests.
    pub few_registers: bool,
    /// Duplicate every tail that may be duplicated. For tests.
    pub duplicate_every_tail: bool,
}

impl Default for Options {
    fn default() -> Self {
        Options { level: OptLevel::O2, verify: true, check: false, few_registers: false, duplicate_every_tail: false }
    }
}

/// The most that a pass changed, which decides the analyses that are kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Changed {
    /// Nothing.
    Nothing,
    /// Instructions, but no block, edge, weight or cold mark.
    Instructions,
    /// Anything.
    ControlFlow,
}

/// What a pass has besides the function.
pub struct PassContext<'a> {
    /// The target.
    pub target: &'a dyn Target,
    /// The settings.
    pub options: &'a Options,
    /// Analyses of the function, computed on demand and kept until a pass changes what they describe.
    pub analyses: &'a mut Analyses,
}

/// One step of the pipeline. A pass is made once for each thread and keeps its buffers between functions.
pub trait Pass {
    /// The name on the command line and in statistics.
    fn name(&self) -> &'static str;

    /// The stages of the functions that it takes.
    fn stages(&self) -> &'static [Stage];

    /// Changes `f`, which is valid, into another valid function. It may meet and leave unreachable blocks.
    fn run(&mut self, f: &mut MachineFunction, cx: &mut PassContext<'_>) -> Result<Changed>;
}
