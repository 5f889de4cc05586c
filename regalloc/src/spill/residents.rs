//! Gives the busiest homes of `-O0` a register each for the whole of their lives.
//!
//! A life is one interval of blocks: from the def to the last use, and on to the end of each loop that is entered
//! between the two. Values whose intervals are apart share a register, which regalloc2 then does not get.

use cranelift_entity::EntityRef;
use tiedown_mir::entities::Table;
use tiedown_mir::{PReg, RegSet, refill};

use crate::ids::{Arena, ids};
use crate::input::{Block, BlockData, Program, Value};
use crate::registers::Supply;

/// How much more often a loop's code is taken to run than the code around it, by depth.
const WEIGHTS: [f32; 5] = [1.0, 6.0, 36.0, 216.0, 1296.0];
/// The accesses that a value must save to get a register, and to get one that must be saved first.
const LEAST_GAIN: f32 = 2.0;
const SAVING_COST: f32 = 4.0;
/// The search looks at this many blocks for each that the function has, which keeps it linear.
const EFFORT: usize = 64;

ids! {
    /// A value that has a home.
    Life;
}

#[derive(Clone, Copy)]
pub struct LifeData {
    pub value: Value,
    /// The first and last block that touch its home.
    pub first: Block,
    pub last: Block,
    /// The accesses to memory that a register would save.
    pub gain: f32,
    pub register: Option<PReg>,
}

/// The buffers of the choice.
#[derive(Default)]
pub struct Residents {
    /// The complement of the bits of each gain, which sorts the greatest first.
    ranked: Vec<(u32, Life)>,
    /// By block, the registers that are homes there.
    taken: Vec<RegSet>,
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

impl Residents {
    /// Makes some of the `spare` registers the homes of some of `lives`, and gives those registers.
    pub fn choose(&mut self, program: &Program, lives: &mut Arena<Life, LifeData>, spare: Supply) -> RegSet {
        let destroyed = program.demands.values().fold(RegSet::EMPTY, |all, demands| all | demands.destroyed);
        let offer = |life: &LifeData| spare.banks[program.values[life.value].bank] - destroyed;
        self.ranked.clear();
        for (life, data) in lives.iter() {
            let gain = data.gain + weight(&program.blocks[program.values[data.value].block]);
            if gain >= LEAST_GAIN && !offer(data).is_empty() {
                self.ranked.push((!gain.to_bits(), life));
            }
        }
        if self.ranked.is_empty() {
            return RegSet::EMPTY;
        }
        self.ranked.sort_unstable_by_key(|&(rank, life)| u64::from(rank) << 32 | u64::from(life.as_u32()));
        self.find_ends(program);
        let blocks = program.blocks.len();
        refill(&mut self.taken, blocks, RegSet::EMPTY);
        let (mut used, mut effort) = (RegSet::EMPTY, EFFORT * blocks);
        for &(rank, life) in &self.ranked {
            let (life, gain) = (&mut lives[life], f32::from_bits(!rank));
            let paid = used | (offer(life) - spare.preserved);
            let mut free = if gain >= SAVING_COST { offer(life) } else { offer(life) & paid };
            let (mut last, mut around) = (life.last, innermost(program, life.last));
            while let Some(header) = around.filter(|&header| header > program.values[life.value].block && effort > 0) {
                (last, around, effort) = (self.ends[header], program.blocks[header].within.expand(), effort - 1);
            }
            // A cycle that is no loop may lead anywhere.
            let last = if program.is_irreducible { blocks - 1 } else { last.index() };
            let interval = &mut self.taken[life.first.index()..=last];
            for some in interval.chunks(16) {
                free = some.iter().fold(free, |free, &taken| free - taken);
                effort = effort.saturating_sub(some.len());
                if free.is_empty() {
                    break;
                }
            }
            if effort == 0 {
                break;
            }
            let Some(reg) = (free & paid).iter().chain(free.iter()).next() else { continue };
            interval.iter_mut().for_each(|taken| *taken = taken.with(reg));
            (life.register, used) = (Some(reg), used.with(reg));
        }
        used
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
