//! Shares a register file between singles and the pairs made of them, since regalloc2's classes must not overlap.
//!
//! Each function gets the division with the least expected spilling, made apart for caller-saved and callee-saved
//! registers. Every division on offer has enough of each kind for any one instruction, and keeps the registers that an
//! operand is fixed in on their side.

use tiedown_mir::{Bank, Convention, RegSet};

use crate::input::{Constraint, OperandData, Program};
use crate::liveness::Liveness;
use crate::registers::{Registers, Usage};

/// What a register that nothing calls for is worth, so that spare ones still go where the pressure is.
const SLACK_COST: f32 = 0.02;

/// The choices for one function.
pub struct Division<'a> {
    registers: &'a Registers,
    bank: Bank,
    available: RegSet,
    preserved: RegSet,
    /// The pairs that there must be, and the others that there may be.
    required: RegSet,
    optional: RegSet,
    /// The most pairs that one instruction needs.
    least: usize,
}

impl<'a> Division<'a> {
    pub fn new(
        registers: &'a Registers,
        bank: Bank,
        program: &Program,
        usage: &Usage,
        available: RegSet,
        c: &Convention,
    ) -> Self {
        let pairs = registers.members(bank);
        let mut singles = registers.overlapping(usage.fixed - pairs);
        let required = usage.fixed & ((available & pairs) - singles);
        // A call with every argument register taken still needs one for its callee.
        if usage.fixed.len() >= c.int_args.len() {
            singles |= ((available & pairs) - singles - required).iter().last().into_iter().collect();
        }
        let needs_register = |operand: &&OperandData| {
            operand.bank == bank && matches!(operand.constraint, Constraint::Reg | Constraint::Fixed(_))
        };
        let at_once =
            program.nodes.values().map(|node| program.operands[node.operands()].iter().filter(needs_register).count());
        let least = at_once.max().unwrap_or(0).max(usize::from(usage.bytes[bank] > 0));
        let optional = (available & pairs) - singles - required;
        Division { registers, bank, available, preserved: c.preserved, required, optional, least }
    }

    /// The file with as few pairs as will do.
    pub fn least(&self) -> RegSet {
        self.with_pairs(
            self.required | self.optional.iter().take(self.least.saturating_sub(self.required.len())).collect(),
        )
    }

    /// The best file, given liveness for no registers at all, whose excesses are therefore pressures.
    pub fn best(&self, program: &Program, liveness: &Liveness) -> RegSet {
        const LEVELS: usize = 40;
        // How often each pressure is met: of singles and of pairs, overall and across calls.
        let mut met = [[0.0f32; LEVELS]; 4];
        for (block, facts) in program.blocks.values().zip(liveness.facts.values()) {
            let (frequency, overall, across) = (block.frequency, facts.excess, facts.across_calls);
            for (met, pressure) in
                met.iter_mut().zip([overall[Bank(0)], overall[self.bank], across[Bank(0)], across[self.bank]])
            {
                met[(pressure.max(0) as usize).min(LEVELS - 1)] += frequency;
            }
        }
        let cost = |met: &[f32; LEVELS], registers: usize| -> f32 {
            let over = |pressure: usize| {
                pressure.saturating_sub(registers) as f32 + SLACK_COST * pressure as f32 / (registers + 1) as f32
            };
            met.iter().enumerate().map(|(pressure, frequency)| frequency * over(pressure)).sum()
        };
        let (scratch, saved) = (self.optional - self.preserved, self.optional & self.preserved);
        let (singles, mut best) = (self.registers.members(Bank(0)), (f32::INFINITY, self.least()));
        for (scratch_pairs, saved_pairs) in (0..=scratch.len()).flat_map(|a| (0..=saved.len()).map(move |b| (a, b))) {
            let pairs =
                self.required | scratch.iter().take(scratch_pairs).chain(saved.iter().take(saved_pairs)).collect();
            if pairs.len() < self.least || (self.least == 0 && pairs != self.required) {
                continue;
            }
            let file = self.with_pairs(pairs);
            let supplies = [file & singles, pairs, file & singles & self.preserved, pairs & self.preserved];
            // A pair that must be saved costs a little even where there is no shortage.
            let total = met.iter().zip(supplies).map(|(met, supply)| cost(met, supply.len())).sum::<f32>()
                + self.least.saturating_sub((pairs - self.preserved).len()) as f32;
            if total < best.0 {
                best = (total, file);
            }
        }
        best.1
    }

    fn with_pairs(&self, pairs: RegSet) -> RegSet {
        let units = pairs.iter().fold(RegSet::EMPTY, |units, pair| units | self.registers.file.units(pair));
        (self.available - units - self.registers.members(self.bank)) | pairs
    }
}
