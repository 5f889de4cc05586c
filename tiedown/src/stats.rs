//! Totals over many compiled functions.

use std::time::Duration;

use tiedown_mir::MachineFunction;

use crate::Compiled;

/// Totals over the functions that a [`Context`](crate::Context) has compiled.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stats {
    /// The time in each pass, in the order that they first ran. The steps around the passes are here too: `copy`,
    /// `verify`, `emit` and `stack-maps`.
    pub passes: Vec<(&'static str, Duration)>,
    /// How many functions were compiled.
    pub functions: u64,
    /// Their instructions, constants and jump tables.
    pub code_bytes: u64,
    /// Their stack maps, in the compact form.
    pub stack_map_bytes: u64,
    /// Stores to spill slots.
    pub spills: u64,
    /// Loads from spill slots.
    pub reloads: u64,
    /// Copies between registers.
    pub moves: u64,
}

impl Stats {
    /// Adds another context's totals.
    pub fn merge(&mut self, other: &Stats) {
        for &(name, time) in &other.passes {
            self.charge(name, time);
        }
        self.functions += other.functions;
        self.code_bytes += other.code_bytes;
        self.stack_map_bytes += other.stack_map_bytes;
        self.spills += other.spills;
        self.reloads += other.reloads;
        self.moves += other.moves;
    }

    pub(crate) fn charge(&mut self, name: &'static str, time: Duration) {
        match self.passes.iter_mut().find(|(known, _)| *known == name) {
            Some((_, total)) => *total += time,
            None => self.passes.push((name, time)),
        }
    }

    pub(crate) fn count(&mut self, f: &MachineFunction, compiled: &Compiled) {
        let counts = tiedown_regalloc::count_spills(f);
        self.spills += u64::from(counts.spills);
        self.reloads += u64::from(counts.reloads);
        self.moves += u64::from(counts.moves);
        self.functions += 1;
        self.code_bytes += compiled.code.bytes.len() as u64;
        self.stack_map_bytes += compiled.stack_maps.as_bytes().len() as u64;
    }
}
