//! The JIT's API against a model: any sequence of declaring, defining, patching, invalidating, freeing and loading.
//!
//! Every function first calls `@visit`, which goes on with the steps. So they also happen while frames of what they
//! change are on the stack.

mod code;
mod model;
mod session;

use tiedown::{OptLevel, Result};

use crate::choices::Choices;

/// How many names functions share.
const NAMES: usize = 5;
const MAX_STEPS: usize = 200;

/// Counts back from the latest symbol, definition or module, and wraps. What has gone counts too.
type Recent = usize;

#[derive(Clone, Copy, Debug)]
pub enum Step {
    DeclareFunction {
        name: usize,
    },
    DeclareLazy {
        name: usize,
    },
    DeclareHost {
        name: usize,
    },
    MakeFinal {
        symbol: Recent,
    },
    Define {
        symbol: Recent,
        callee: Recent,
        style: Style,
    },
    DefineWithAnotherSignature {
        symbol: Recent,
    },
    Free {
        symbol: Recent,
    },
    Forget {
        symbol: Recent,
    },
    Patch {
        definition: Recent,
        callee: Recent,
    },
    SetConstant {
        definition: Recent,
        bits: u64,
    },
    Invalidate {
        definition: Recent,
    },
    DropHandle {
        definition: Recent,
    },
    Load {
        name: usize,
        callee_name: usize,
        style: Style,
    },
    Unload {
        module: Recent,
    },
    Reclaim,
    Call {
        symbol: Recent,
    },
    /// The innermost function leaves `@visit` and calls its callee.
    Descend,
    /// It returns instead.
    Return,
}

/// How a function is made.
#[derive(Clone, Copy, Debug)]
pub struct Style {
    level: OptLevel,
    is_patchable: bool,
    /// A handle keeps the memory, so without one a mistake in freeing shows.
    keeps_handle: bool,
}

impl Step {
    fn choose(choose: &mut Choices<'_>) -> Step {
        let kind = choose.within(0..=31);
        let [first, second] = [(); 2].map(|()| choose.count(2, 15));
        let (name, symbol, definition) = (first % NAMES, first, first);
        let style = Style {
            level: choose.pick(&[OptLevel::O0, OptLevel::O2]),
            is_patchable: choose.one_in(2),
            keeps_handle: !choose.one_in(3),
        };
        match kind {
            0 | 1 => Step::DeclareFunction { name },
            2 | 3 => Step::DeclareLazy { name },
            4 => Step::DeclareHost { name },
            5 => Step::MakeFinal { symbol },
            6..=10 => Step::Define { symbol, callee: second, style },
            11 if choose.one_in(2) => Step::DefineWithAnotherSignature { symbol },
            11 => Step::DropHandle { definition },
            12 => Step::Free { symbol },
            13 => Step::Forget { symbol },
            14 | 15 => Step::Patch { definition, callee: second },
            16 => Step::SetConstant { definition, bits: choose.number() as u64 },
            17 | 18 => Step::Invalidate { definition },
            19 => Step::Load { name, callee_name: second % NAMES, style },
            20 => Step::Unload { module: first },
            21 => Step::Reclaim,
            22..=25 => Step::Call { symbol },
            26..=29 => Step::Descend,
            _ => Step::Return,
        }
    }
}

/// The steps that `bytes` describe.
pub fn steps(bytes: &[u8]) -> Vec<Step> {
    let of_part = |mut choose: Choices<'_>| {
        std::iter::from_fn(|| (!choose.is_used_up()).then(|| Step::choose(&mut choose)))
            .take(MAX_STEPS)
            .collect::<Vec<_>>()
    };
    crate::input::parts(bytes).flat_map(of_part).take(MAX_STEPS).collect()
}

/// Takes the steps with a new JIT. Each must succeed or fail as the model says, each call must reach the model's
/// definitions and give its result, and the memory must come back at the end.
pub fn check(steps: &[Step]) -> Result<()> {
    session::run(steps)
}
