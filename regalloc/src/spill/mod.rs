//! Decides which values are in registers at each point, so that they fit, and where the others wait.
//!
//! At `-O2` this follows Braun and Hack, *Register spilling and live-range splitting for SSA-form programs*:
//!
//! 1. `walk` goes forwards with the set of values in registers, and evicts the least urgent as Belady would. `joins`
//!    chooses that set at the start of each block, and couples it to each predecessor's.
//! 2. `stores` stores each web either at its defs or at its evictions, whichever runs less.
//! 3. `trim` ends each stay in a register at its last use, and drops those that have none.
//! 4. `slots` places the homes.
//!
//! At `-O0`, `homes` and `residents` do the job with no liveness analysis.

mod homes;
mod joins;
mod plan;
mod residents;
mod slots;
mod stores;
mod trim;
mod walk;

pub use homes::{Homes, NextUses};
pub use plan::*;

use crate::input::Program;
use crate::liveness::Liveness;
use crate::place::SpillArea;
use crate::registers::Supply;

/// The spiller of `-O2`.
#[derive(Default)]
pub struct Spiller {
    walk: walk::Walk,
    stores: stores::Stores,
    trim: trim::Trim,
    slots: slots::Slots,
}

impl Spiller {
    pub fn run(
        &mut self,
        program: &Program,
        liveness: &mut Liveness,
        supply: Supply,
        area: &mut SpillArea,
        plan: &mut Plan,
    ) {
        self.walk.run(program, liveness, supply, plan);
        self.stores.choose(program, liveness, plan);
        self.trim.run(program, plan);
        self.slots.place(program, liveness, area, plan);
    }
}
