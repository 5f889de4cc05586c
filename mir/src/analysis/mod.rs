//! Analyses of a function, computed on demand and cached.
//!
//! Each method of [`Analyses`] also hands back the analyses that the one asked for is built on.

mod cfg;
mod dominators;
mod epochs;
mod frequencies;
#[cfg(feature = "tools")]
mod graph;
mod known_bits;
mod liveness;
mod loops;
mod merges;
mod semi_nca;
mod stack_fields;

pub use cfg::Cfg;
pub use dominators::Dominators;
pub use epochs::{Epoch, Epochs, Start};
pub use frequencies::Frequencies;
pub use known_bits::{KnownBits, lowest_bits};
pub use liveness::{Liveness, Pressure};
pub use loops::{Loop, Loops};
pub use merges::{Merges, Node};
pub use stack_fields::{Field, StackAccess, StackFields, Touch};

use crate::{Changed, MachineFunction};

/// How much of the control flow is known. Each level is built on those before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
enum Known {
    #[default]
    Nothing,
    Cfg,
    Loops,
    Frequencies,
}

/// Every analysis of the control flow.
#[derive(Debug, Default)]
pub struct Flow {
    /// Edges and block orders.
    pub cfg: Cfg,
    /// The dominator tree.
    pub dominators: Dominators,
    /// The natural loops.
    pub loops: Loops,
    /// How often blocks and edges run.
    pub frequencies: Frequencies,
}

/// All of that but the dominators, which take as long to find as the rest and are seldom needed for it.
#[derive(Clone, Copy, Debug)]
pub struct Estimates<'a> {
    /// Edges and block orders.
    pub cfg: &'a Cfg,
    /// The natural loops.
    pub loops: &'a Loops,
    /// How often blocks and edges run.
    pub frequencies: &'a Frequencies,
}

/// The cached analyses of one function.
#[derive(Debug, Default)]
pub struct Analyses {
    flow: Flow,
    known: Known,
    dominators_known: bool,
    liveness: Liveness,
    liveness_known: bool,
}

impl Analyses {
    /// Forgets everything. A pass calls this when it wants fresh answers after its own changes.
    pub fn invalidate(&mut self) {
        self.changed(Changed::ControlFlow);
    }

    /// Forgets what `change` may have made wrong.
    pub fn changed(&mut self, change: Changed) {
        self.liveness_known &= change == Changed::Nothing;
        if change == Changed::ControlFlow {
            (self.known, self.dominators_known) = (Known::Nothing, false);
        }
    }

    /// Edges and block orders.
    pub fn cfg(&mut self, f: &MachineFunction) -> &Cfg {
        &self.up_to(f, Known::Cfg).cfg
    }

    /// The dominator tree.
    pub fn dominators(&mut self, f: &MachineFunction) -> (&Cfg, &Dominators) {
        let flow = self.with_dominators(f, Known::Cfg);
        (&flow.cfg, &flow.dominators)
    }

    /// The natural loops.
    pub fn loops(&mut self, f: &MachineFunction) -> (&Cfg, &Dominators, &Loops) {
        let flow = self.with_dominators(f, Known::Loops);
        (&flow.cfg, &flow.dominators, &flow.loops)
    }

    /// How often blocks and edges run, with all else about the control flow.
    pub fn frequencies(&mut self, f: &MachineFunction) -> &Flow {
        self.with_dominators(f, Known::Frequencies)
    }

    /// The natural loops, with no dominators.
    pub fn bare_loops(&mut self, f: &MachineFunction) -> (&Cfg, &Loops) {
        let flow = self.up_to(f, Known::Loops);
        (&flow.cfg, &flow.loops)
    }

    /// How often blocks and edges run, with no dominators.
    pub fn estimates(&mut self, f: &MachineFunction) -> Estimates<'_> {
        let Flow { cfg, loops, frequencies, .. } = self.up_to(f, Known::Frequencies);
        Estimates { cfg, loops, frequencies }
    }

    /// The virtual registers that are live at the ends of each block.
    pub fn liveness(&mut self, f: &MachineFunction) -> (&Cfg, &Liveness) {
        self.up_to(f, Known::Cfg);
        if !self.liveness_known {
            self.liveness.compute(f, &self.flow.cfg, |_| true);
            self.liveness_known = true;
        }
        (&self.flow.cfg, &self.liveness)
    }

    /// Everything at once.
    pub fn all(&mut self, f: &MachineFunction) -> (&Flow, &Liveness) {
        self.frequencies(f);
        self.liveness(f);
        (&self.flow, &self.liveness)
    }

    /// Whether the cached edges are those of `f`. They are not if a pass reported less than it changed.
    pub fn is_current(&self, f: &MachineFunction) -> bool {
        self.known == Known::Nothing || {
            let mut fresh = Cfg::default();
            fresh.compute(f);
            fresh.same_edges(&self.flow.cfg, f)
        }
    }

    fn with_dominators(&mut self, f: &MachineFunction, wanted: Known) -> &Flow {
        self.up_to(f, wanted);
        if !std::mem::replace(&mut self.dominators_known, true) {
            self.flow.dominators.compute(&self.flow.cfg);
        }
        &self.flow
    }

    fn up_to(&mut self, f: &MachineFunction, wanted: Known) -> &Flow {
        let Flow { cfg, dominators, loops, frequencies } = &mut self.flow;
        let missing = |level| self.known < level && level <= wanted;
        if missing(Known::Cfg) {
            cfg.compute(f);
        }
        if missing(Known::Loops) && !loops.compute_if_reducible(cfg) {
            if !std::mem::replace(&mut self.dominators_known, true) {
                dominators.compute(cfg);
            }
            loops.compute(cfg, dominators);
        }
        if missing(Known::Frequencies) {
            frequencies.compute(f, cfg, loops);
        }
        if self.known < wanted {
            self.known = wanted;
        }
        &self.flow
    }
}

#[cfg(test)]
mod tests;
