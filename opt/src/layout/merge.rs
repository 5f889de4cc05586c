//! Merges the identical tails of blocks that go on to the same place.
//!
//! One block of each group keeps its tail and the others jump into it. That is free where they ended in a jump anyway
//! and the keeper falls through; otherwise it costs a jump, so only rare blocks give up their tails. Warm loop blocks
//! never do: their tails may be the way to a dispatch jump that each should own.

use std::hash::{BuildHasher, Hash, Hasher};

use tiedown_mir::analysis::Estimates;
use tiedown_mir::entities::Table;
use tiedown_mir::{Block, BlockData, FastHasher, Inst, InstDesc, MachineFunction, Opcode, Operand, SharedSort, Traits};

/// A block that runs less often than this, for each entry to the function, may pay a jump to save size.
const RARE: f32 = 1.0 / 8.0;
/// The least size worth merging, in instructions, unless it is a whole block.
const MIN_SAVING: usize = 2;
/// Blocks that end in this many equal instructions are taken to be the same throughout.
const MAX_WHOLE: usize = 8;

#[derive(Clone, Copy, Debug)]
struct Candidate {
    /// Of the last two instructions.
    hash: u64,
    /// Of all of them, in a short block that shares its `hash`.
    whole: u64,
    block: Block,
    falls_through: bool,
    frequency: f32,
}

#[derive(Debug, Default)]
pub(super) struct Merger {
    candidates: Vec<Candidate>,
    /// The blocks that give up their tails to one keeper, each after the length of that tail.
    cuts: Vec<(usize, Block)>,
    /// The block that was split off the end of each block.
    sequel: Table<Block, Block>,
    insts: Vec<Inst>,
    order: Vec<Block>,
}

impl Merger {
    /// Tells whether anything was merged.
    pub fn run(&mut self, f: &mut MachineFunction, table: &[InstDesc], flow: Estimates<'_>) -> bool {
        let mut candidates = std::mem::take(&mut self.candidates);
        find_candidates(f, flow, &mut candidates);
        let mut merged = false;
        self.sequel.reset(f.blocks.len(), Block::NONE);
        for group in candidates.chunk_by_mut(|a, b| a.hash == b.hash).filter(|group| group.len() > 1) {
            // Blocks that are the same throughout merge first, since the keeper's tail may be only a part of theirs.
            let keeper = group[0];
            if group.len() > 2 {
                for candidate in &mut *group {
                    candidate.whole = hash_of_tail(f, candidate.block, MAX_WHOLE);
                }
                group.order_by_key(|candidate| (candidate.block != keeper.block, candidate.whole));
            }
            let keeper_whole = group[0].whole;
            for same in group[1..].chunk_by(|a, b| a.whole == b.whole).filter(|same| same[0].whole != keeper_whole) {
                merged |= self.merge(f, table, flow, same[0], same[1..].iter());
            }
            let rest = group[1..].chunk_by(|a, b| a.whole == b.whole);
            let rest = rest.flat_map(|same| if same[0].whole == keeper_whole { same } else { &same[..1] });
            merged |= self.merge(f, table, flow, keeper, rest);
        }
        self.candidates = candidates;
        if merged {
            std::mem::swap(&mut self.order, &mut f.layout);
            f.layout.clear();
            for &block in &self.order {
                let sequel = |&block: &Block| Some(self.sequel[block]).filter(|&next| next != Block::NONE);
                f.layout.extend(std::iter::successors(Some(block), sequel));
            }
        }
        merged
    }

    /// Sends those of `others` for which it pays into the tail of `keeper`, and tells whether there were any.
    fn merge<'a>(
        &mut self,
        f: &mut MachineFunction,
        table: &[InstDesc],
        flow: Estimates<'_>,
        keeper: Candidate,
        others: impl Iterator<Item = &'a Candidate>,
    ) -> bool {
        let free = keeper.falls_through && !flow.frequencies.is_cold(keeper.block);
        for &Candidate { block, frequency, falls_through, .. } in others {
            let fatal = matches!(f.opcode(f.terminator(block)), Opcode::TRAP | Opcode::UNREACHABLE);
            if !falls_through
                && (free || fatal || frequency < RARE || flow.frequencies.is_cold(block))
                && let Some(len) = common_tail(f, table, keeper.block, block)
                && framed_at_end(f, block) == framed_at_end(f, keeper.block)
            {
                self.cuts.push((len, block));
            }
        }
        let any = !self.cuts.is_empty();
        if any {
            self.cut(f, keeper.block);
        }
        any
    }

    /// Splits `keeper` at the start of each tail in `cuts`, and sends the other blocks there.
    fn cut(&mut self, f: &mut MachineFunction, keeper: Block) {
        self.cuts.order_by_key(|&(len, block)| (std::cmp::Reverse(len), block));
        f.insts(keeper).clone_into(&mut self.insts);
        let (mut piece, mut start) = (keeper, 0);
        for (len, block) in self.cuts.drain(..) {
            let at = self.insts.len() - len;
            if at > start || piece == f.entry() {
                let next = f.blocks.push(BlockData::default());
                f.set_insts(piece, &self.insts[start..at]);
                f.append(piece, Opcode::JUMP, &[Operand::block(next)]);
                (f.blocks[next].cold, f.blocks[next].framed) = (f.blocks[piece].cold, framed_at_end(f, piece));
                self.sequel.grow(f.blocks.len(), Block::NONE);
                self.sequel[piece] = next;
                (piece, start) = (next, at);
            }
            let (terminator, count) = (f.terminator(block), f.insts(block).len());
            for index in count - len..count - 1 {
                f.remove(f.insts(block)[index]);
            }
            f.replace(terminator, Opcode::JUMP, &[Operand::block(piece)]);
            f[terminator].flags = Default::default();
            f.sweep(block);
        }
        f.set_insts(piece, &self.insts[start..]);
    }
}

/// Lists the blocks whose tails may merge, those that end alike together and each group's keeper first.
fn find_candidates(f: &MachineFunction, flow: Estimates<'_>, candidates: &mut Vec<Candidate>) {
    candidates.clear();
    for (index, &block) in f.layout.iter().enumerate() {
        let falls_through = match *flow.cfg.succs(block) {
            [] => false,
            [succ] if flow.cfg.preds(succ).len() > 1 && f.opcode(f.terminator(block)) == Opcode::JUMP => {
                f.layout.get(index + 1) == Some(&succ)
            }
            _ => continue,
        };
        if flow.loops.innermost(block).is_some() && !flow.frequencies.is_cold(block) {
            continue;
        }
        let (hash, frequency) = (hash_of_tail(f, block, 2), flow.frequencies.block(block));
        candidates.push(Candidate { hash, whole: 0, block, falls_through, frequency });
    }
    // Frequencies are positive, so their bits sort as they do.
    candidates.sort_unstable_by_key(|it| (it.hash, !it.falls_through, !it.frequency.to_bits(), it.block));
}

/// A hash of the last `count` instructions of `block`.
fn hash_of_tail(f: &MachineFunction, block: Block, count: usize) -> u64 {
    let mut hasher = FastHasher::default().build_hasher();
    for &inst in f.insts(block).iter().rev().take(count) {
        f.opcode(inst).hash(&mut hasher);
        for operand in f.operands(inst) {
            match *operand {
                Operand::Site(_) => {}
                Operand::Block(succ, _) => succ.hash(&mut hasher),
                other => other.hash(&mut hasher),
            }
        }
    }
    hasher.finish()
}

/// How many instructions at the end of `block` are worth replacing with a jump to the same ones in `keeper`.
fn common_tail(f: &MachineFunction, table: &[InstDesc], keeper: Block, block: Block) -> Option<usize> {
    let pairs = f.insts(keeper).iter().rev().zip(f.insts(block).iter().rev());
    let (mut best, mut size, mut reads_flags) = (None, 0, false);
    for (index, (_, &inst)) in pairs.take_while(|&(&a, &b)| interchangeable(f, a, b)).enumerate() {
        let opcode = f.opcode(inst);
        let traits = opcode.desc(table).traits;
        if traits.contains(Traits::UNIQUE) || opcode == Opcode::PROLOGUE {
            break;
        }
        size += match opcode {
            Opcode::EPILOGUE | Opcode::CALL => MIN_SAVING,
            _ => usize::from(index > 0),
        };
        // A reader of the condition flags stays in the block of their setter.
        reads_flags = traits.contains(Traits::READS_FLAGS) || (reads_flags && !traits.contains(Traits::SETS_FLAGS));
        if !reads_flags && (size >= MIN_SAVING || index + 1 == f.insts(block).len()) {
            best = Some(index + 1);
        }
    }
    best
}

/// Whether nothing that the program or its runtime can see tells the two instructions apart.
fn interchangeable(f: &MachineFunction, a: Inst, b: Inst) -> bool {
    let same = |(a, b): (&Operand, &Operand)| match (*a, *b) {
        (Operand::Site(a), Operand::Site(b)) => {
            f.sites[a] == f.sites[b] && !f.sites[a].patchable && !f.sites[a].returns_twice
        }
        (Operand::Block(a, _), Operand::Block(b, _)) => a == b,
        (a, b) => a == b,
    };
    // Stack traces and trap reports show the position.
    let reported = f[a].opcode.is_call() || f[a].flags.trap.is_some();
    (f[a].opcode, f[a].flags, f[a].num_operands()) == (f[b].opcode, f[b].flags, f[b].num_operands())
        && (!reported || f[a].pos == f[b].pos)
        && f.operands(a).iter().zip(f.operands(b)).all(same)
}

fn framed_at_end(f: &MachineFunction, block: Block) -> bool {
    let change = f.insts(block).iter().rev().find_map(|&inst| match f.opcode(inst) {
        Opcode::PROLOGUE => Some(true),
        Opcode::EPILOGUE => Some(false),
        _ => None,
    });
    change.unwrap_or(f.blocks[block].framed)
}
