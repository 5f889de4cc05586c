//! Finds the addresses that a function keeps across a safepoint where no collector can update them.

mod bits;
mod slots;

use crate::analysis::Cfg;
use crate::{MachineFunction, Result};

/// The check, which keeps its buffers between functions. The verifier makes it, and so does a pass that adds safepoints.
#[derive(Debug, Default)]
pub struct StaleAddresses {
    bits: bits::StaleBits,
    slots: slots::StaleSlots,
}

impl StaleAddresses {
    /// Checks a generic function that is otherwise valid.
    pub fn check(&mut self, f: &MachineFunction, cfg: &Cfg) -> Result<()> {
        self.bits.check(f, cfg)?;
        self.slots.check(f, cfg)
    }
}
