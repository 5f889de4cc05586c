//! Chooses the busiest homes of `-O0` to be registers for the whole of their lives, as many as fit.
//!
//! A life is one interval of blocks: from the def to the last use, and on to the end of each loop that is entered
//! between the two.

use cranelift_entity::EntityRef;
use tiedown_mir::entities::Table;
use tiedown_mir::{Bank, RegSet, refill};

use crate::ids::{Arena, ids};
use crate::input::{Block, BlockData, Program, Value};
use crate::registers::{BANKS, ByBank, Supply};

/// How much more often a loop's code is taken to run than the code around it, by depth.
const WEIGHTS: [f32; 5] = [1.0, 6.0, 36.0, 216.0, 1296.0];
/// The accesses that a value must save to get a register, and to get one that must be saved first.
const LEAST_GAIN: f32 = 2.0;
const SAVING_COST: f32 = 4.0;
/// The search looks at this many blocks for each that the function has, which keeps it linear.
const EFFORT: usize = 64;

/// More than any bank has registers.
const BARRED: u8 = 128;

ids! {
    /// A value that has a home.
    Life;
}

#[derive(Clone, Copy)]
pub struct LifeData {
    pub value: Value,
    pub bank: Bank,
    /// The first and last block that touch its home.
    pub first: Block,
    pub last: Block,
    /// The accesses to memory that a register would save.
    pub gain: f32,
    pub is_resident: bool,
}

/// The buffers of the choice.
#[derive(Default)]
pub struct Residents {
    /// The complement of the bits of each gain, which sorts the greatest first.
    ranked: Vec<(u32, Life)>,
    /// By bank and block, how many homes are registers there, or [`BARRED`].
    crowds: ByBank<Vec<u8>>,
    /// In the order of their starts.
    pub chosen: Vec<LifeData>,
    /// By header, the last block of its loop.
    ends: Table<Block, Block>,
}

/// How often a block is taken to run.
#[inline]
pub fn weight(block: &BlockData) -> f32 {
    WEIGHTS[(block.depth as usize).min(WEIGHTS.len() - 1)]
}

/// The header of the innermost loop that holds `block`.
fn innermost(program: &Program, block: Block) -> Option<Block> {
    if program.blocks[block].is_header { Some(block) } else { program.blocks[block].within.expand() }
}

/// Starts `crowds` with no homes, and no room for any in the blocks that destroy one of `regs`.
fn bar_calls(program: &Program, regs: RegSet, crowds: &mut Vec<u8>) {
    refill(crowds, program.blocks.len(), 0);
    let mut block = Block::new(0);
    for demands in program.demands.values().take_while(|_| !regs.is_empty()) {
        while !program.blocks[block].nodes.contains(demands.node) {
            block = Block::new(block.index() + 1);
        }
        if !(demands.destroyed & regs).is_empty() {
            crowds[block.index()] = BARRED;
        }
    }
}

impl Residents {
    /// Chooses among `lives`, and gives as many of the `spare` registers as those need.
    pub fn choose(&mut self, program: &Program, lives: &mut Arena<Life, LifeData>, spare: Supply) -> RegSet {
        self.chosen.clear();
        self.ranked.clear();
        for (life, data) in lives.iter() {
            let gain = data.gain + weight(&program.blocks[program.values[data.value].block]);
            if gain >= LEAST_GAIN {
                self.ranked.push((!gain.to_bits(), life));
            }
        }
        if self.ranked.is_empty() {
            return RegSet::EMPTY;
        }
        self.ranked.sort_unstable_by_key(|&(rank, life)| u64::from(rank) << 32 | u64::from(life.as_u32()));
        self.find_ends(program);
        let destroyed = program.demands.values().fold(RegSet::EMPTY, |all, demands| all | demands.destroyed);
        // Where no register of a bank survives every call, its homes keep to the blocks that make none.
        let pools = ByBank::from_fn(|bank| match spare.banks[bank] - destroyed {
            RegSet::EMPTY => spare.banks[bank],
            safe => safe,
        });
        // How many of each pool are in use or need no saving, and how many are in use.
        let mut paid = ByBank::from_fn(|bank| (pools[bank] - spare.preserved).len() as u8);
        let (mut peaks, sizes) = (ByBank::<u8>::default(), ByBank::from_fn(|bank| pools[bank].len() as u8));
        let mut effort = EFFORT * program.blocks.len();
        self.crowds.0.iter_mut().for_each(Vec::clear);
        for &(rank, life) in &self.ranked {
            let (life, gain) = (&mut lives[life], f32::from_bits(!rank));
            let (bank, crowds) = (life.bank, &mut self.crowds[life.bank]);
            if crowds.is_empty() {
                bar_calls(program, pools[bank] & destroyed, crowds);
            }
            let (mut last, mut around) = (life.last, innermost(program, life.last));
            while let Some(header) = around.filter(|&header| header > program.values[life.value].block && effort > 0) {
                (last, around, effort) = (self.ends[header], program.blocks[header].within.expand(), effort - 1);
            }
            // A cycle that is no loop may lead anywhere.
            let last = if program.is_irreducible { Block::new(program.blocks.len() - 1) } else { last };
            let interval = &mut crowds[life.first.index()..=last.index()];
            let (room, mut most) = (if gain >= SAVING_COST { sizes[bank] } else { paid[bank] }, 0);
            for some in interval.chunks(32) {
                most = some.iter().fold(most, |most, &crowd| most.max(crowd));
                effort = effort.saturating_sub(some.len().div_ceil(2));
                if most >= room {
                    break;
                }
            }
            if effort == 0 {
                break;
            }
            if most < room {
                interval.iter_mut().for_each(|crowd| *crowd += 1);
                (peaks[bank], paid[bank]) = (peaks[bank].max(most + 1), paid[bank].max(most + 1));
                life.is_resident = true;
                self.chosen.push(LifeData { last, ..*life });
            }
        }
        self.chosen.sort_unstable_by_key(|life| u64::from(life.first.as_u32()) << 32 | u64::from(life.value.as_u32()));
        let needed = |bank: Bank| {
            let (scratch, saved) = (pools[bank] - spare.preserved, pools[bank] & spare.preserved);
            scratch.iter().chain(saved.iter()).take(peaks[bank].into()).collect()
        };
        BANKS.into_iter().map(needed).fold(RegSet::EMPTY, RegSet::union)
    }

    fn find_ends(&mut self, program: &Program) {
        self.ends.fill_with(program.blocks.len(), |block| block);
        for (block, data) in program.blocks.iter().rev() {
            if let Some(header) = data.within.expand() {
                self.ends[header] = self.ends[header].max(self.ends[block]);
            }
        }
    }
}
