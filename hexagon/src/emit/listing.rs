//! A function as machine instructions in straight pieces, with the registers that are live between them.

use std::ops::Range;

use tiedown_mir::{Block, JumpTable, MachineFunction, entities::EntityRef};

use crate::packet::{Guard, Op, Units};

/// An index into [`Listing::pieces`]. A block's first piece has the block's number.
pub(super) type PieceId = u32;

/// Rounds of liveness after which everything counts as live, so that no layout makes it quadratic.
const MAX_ROUNDS: usize = 16;

/// How control leaves a piece.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Exit {
    /// By its last instruction, or never.
    #[default]
    Stop,
    Goto(PieceId),
    /// To `taken` if the guard holds, which it does with the probability `chance`.
    Branch {
        guard: Guard,
        taken: PieceId,
        other: PieceId,
        chance: f32,
    },
    /// The end of a hardware loop.
    Loop {
        again: PieceId,
        done: PieceId,
    },
    /// The piece stands for the targets of a table. If a jump indexes it, it holds a jump for each.
    Table {
        table: JumpTable,
        indexed: bool,
    },
}

#[derive(Clone, Debug, Default)]
pub(super) struct Piece {
    pub ops: Range<u32>,
    pub exit: Exit,
    /// A successor that no exit names: a landing pad, or a table.
    pub side_exit: Option<PieceId>,
    /// How many exits lead here.
    pub entries: u32,
    /// Control also arrives some other way, so the piece needs an address of its own.
    pub pinned: bool,
    pub framed: bool,
    pub cold: bool,
    /// It starts with a call that may be rewritten while it runs.
    pub patchable: bool,
    /// It starts with a call that is written as this many bytes of no-ops, unless that is zero.
    pub patch_bytes: u16,
    /// Its first packet should not straddle a multiple of this.
    pub align: u32,
    /// What it reads before writing, and then what is live on entry.
    pub live: Units,
    /// What it is sure to write.
    pub kills: Units,
}

#[derive(Default)]
pub(super) struct Listing {
    pub ops: Vec<Op>,
    pub pieces: Vec<Piece>,
    /// The pieces in the order of the layout, and then the tables.
    pub layout: Vec<PieceId>,
    /// The registers that count as live everywhere.
    pub always_live: Units,
}

impl Exit {
    pub(super) fn successors(self) -> impl Iterator<Item = PieceId> {
        let both = match self {
            Exit::Goto(only) => [Some(only), None],
            Exit::Branch { taken: first, other: second, .. } | Exit::Loop { again: first, done: second } => {
                [Some(first), Some(second)]
            }
            Exit::Stop | Exit::Table { .. } => [None; 2],
        };
        both.into_iter().flatten()
    }
}

impl Piece {
    /// Whether one exit is the only way here.
    pub(super) fn has_one_entry(&self) -> bool {
        self.entries == 1 && !self.pinned
    }

    pub(super) fn range(&self) -> Range<usize> {
        self.ops.start as usize..self.ops.end as usize
    }
}

pub(super) fn piece_of(block: Block) -> PieceId {
    block.index() as PieceId
}

impl Listing {
    /// Sends exits past empty pieces, and counts the entries of each piece.
    pub(super) fn connect(&mut self) {
        for index in 0..self.layout.len() {
            let past_empty = |start: PieceId| {
                (0..4).fold(start, |id, _| match &self[id] {
                    Piece { ops, exit: Exit::Goto(next), .. } if ops.is_empty() => *next,
                    _ => id,
                })
            };
            let id = self.layout[index];
            let exit = match self[id].exit {
                Exit::Goto(next) => Exit::Goto(past_empty(next)),
                Exit::Branch { guard, taken, other, chance } => match (past_empty(taken), past_empty(other)) {
                    (taken, other) if taken == other => Exit::Goto(taken),
                    (taken, other) => Exit::Branch { guard, taken, other, chance },
                },
                Exit::Loop { again, done } => Exit::Loop { again: past_empty(again), done: past_empty(done) },
                exit => exit,
            };
            self[id].exit = exit;
            exit.successors().for_each(|next| self[next].entries += 1);
        }
        let Listing { layout, pieces, .. } = self;
        layout.retain(|&id| {
            let Piece { entries, pinned, exit, .. } = pieces[id as usize];
            let is_dead = entries == 0 && !pinned;
            exit.successors().filter(|_| is_dead).for_each(|next| pieces[next as usize].entries -= 1);
            !is_dead
        });
    }

    /// Completes [`Piece::live`].
    pub(super) fn find_liveness(&mut self, f: &MachineFunction) {
        for _ in 0..MAX_ROUNDS {
            let mut changed = false;
            for index in (0..self.layout.len()).rev() {
                let id = self.layout[index];
                let piece = &self[id];
                let mut after =
                    piece.exit.successors().chain(piece.side_exit).fold(0, |live, next| live | self[next].live);
                if let Exit::Table { table, .. } = piece.exit {
                    after = f.tables[table].iter().fold(0, |live, &block| live | self[piece_of(block)].live);
                }
                let live = piece.live | after & !piece.kills | self.always_live;
                changed |= live != piece.live;
                self[id].live = live;
            }
            if !changed {
                return;
            }
        }
        self.pieces.iter_mut().for_each(|piece| piece.live = Units::MAX);
    }
}

impl std::ops::Index<PieceId> for Listing {
    type Output = Piece;
    #[inline]
    fn index(&self, id: PieceId) -> &Piece {
        &self.pieces[id as usize]
    }
}

impl std::ops::IndexMut<PieceId> for Listing {
    #[inline]
    fn index_mut(&mut self, id: PieceId) -> &mut Piece {
        &mut self.pieces[id as usize]
    }
}
