//! Orders the pieces into regions, and bounds the distances between them.
//!
//! A region is a chain of pieces that control enters only at the top, and is scheduled as one. A branch that might
//! not reach needs a word of its packet for an extender, so distances are bounded before anything is scheduled.

use tiedown_mir::{MachineFunction, refill};

use super::listing::{Exit, Listing, PieceId};
use crate::isa;
use crate::packet::{Op, Referent};

/// Below this many bytes no plain jump needs an extender.
const SHORT_FUNCTION: u64 = 60_000;
const UNPLACED: (u32, u32) = (u32::MAX, u32::MAX);

#[derive(Default)]
pub(super) struct Regions {
    /// The pieces in their final order, each with whether it starts a region.
    pub order: Vec<(PieceId, bool)>,
    /// For each piece, the ends of its region, in bytes that no schedule of the regions before or between exceeds.
    spans: Vec<(u32, u32)>,
    /// The pieces that are placed only after the branch to them.
    waits: Vec<bool>,
    /// At least the size of the function.
    pub bytes: u64,
}

impl Regions {
    pub(super) fn find(&mut self, f: &MachineFunction, listing: &Listing) {
        self.order.clear();
        refill(&mut self.spans, listing.pieces.len(), UNPLACED);
        self.find_stubs(listing);
        for (index, &first) in listing.layout.iter().enumerate() {
            if self.is_placed(first) || self.waits[first as usize] {
                continue;
            }
            let (mut next, mut following) = (Some(first), listing.layout[index..].iter().copied().peekable());
            while let Some(id) = next {
                self.order.push((id, id == first));
                self.spans[id as usize] = (0, 0);
                while following.next_if(|&id| self.is_placed(id) || self.waits[id as usize]).is_some() {}
                let joins = |&next: &PieceId| listing[next].has_one_entry() && !self.is_placed(next);
                next = match listing[id].exit {
                    Exit::Goto(next) => Some(next).filter(joins),
                    Exit::Branch { taken, other, .. } => {
                        let adjacent = following.peek().copied().filter(|next| [taken, other].contains(next));
                        let stub = [taken, other].into_iter().filter(joins).find(|&next| is_stub(listing, next));
                        [taken, other]
                            .into_iter()
                            .find(|&next| self.waits[next as usize])
                            .or(adjacent.filter(joins))
                            .or(stub)
                    }
                    _ => None,
                };
            }
        }
        self.measure(f, listing, 4);
        if self.bytes > SHORT_FUNCTION {
            self.measure(f, listing, 8);
        }
    }

    /// Marks the stubs that the layout puts before their branch, and that are not its unlikely side.
    fn find_stubs(&mut self, listing: &Listing) {
        refill(&mut self.waits, listing.pieces.len(), false);
        for &id in &listing.layout {
            let Exit::Branch { taken, other, chance, .. } = listing[id].exit else { continue };
            let is_before = |next: PieceId| listing[next].ops.end <= listing[id].ops.start;
            let waits = |&(next, chance): &(PieceId, f32)| chance >= 0.5 && is_stub(listing, next) && is_before(next);
            if let Some((stub, _)) = [(taken, chance), (other, 1.0 - chance)].into_iter().find(waits) {
                self.waits[stub as usize] = true;
            }
        }
    }

    fn is_placed(&self, id: PieceId) -> bool {
        self.spans[id as usize] != UNPLACED
    }

    fn measure(&mut self, f: &MachineFunction, listing: &Listing, jump_bytes: u64) {
        let (mut at, mut index) = (0u64, 0);
        for region in self.order.chunk_by(|_, &(_, starts)| !starts) {
            let start = at;
            for &(id, _) in region {
                index += 1;
                let (piece, next) = (&listing[id], self.order.get(index).map(|&(next, _)| next));
                let jumps = |to: PieceId| u64::from(Some(to) != next) * jump_bytes;
                at += u64::from(if piece.patchable { 4 } else { piece.align.saturating_sub(4).min(12) });
                at += u64::from(piece.patch_bytes);
                at += listing.ops[piece.range()].iter().map(most_bytes).sum::<u64>();
                // A new-value jump may have an extender, but then it replaces its comparison.
                at += match piece.exit {
                    Exit::Stop | Exit::Table { indexed: false, .. } => 0,
                    Exit::Goto(to) => jumps(to),
                    Exit::Branch { taken, other, .. } => jumps(taken) + jumps(other),
                    Exit::Loop { done, .. } => 8 + jumps(done),
                    Exit::Table { table, indexed: true } => 4 * f.tables[table].len() as u64,
                };
            }
            region.iter().for_each(|&(id, _)| self.spans[id as usize] = (start as u32, at as u32));
        }
        self.bytes = at;
    }

    /// A bound on the distance from anywhere in the region of `from` to `to`, which starts a region.
    pub(super) fn distance(&self, from: PieceId, to: PieceId) -> i32 {
        let ((start, end), (target, _)) = (self.spans[from as usize], self.spans[to as usize]);
        // The assembler measures from a branch's own word, which lies up to three into its packet.
        const WITHIN_PACKET: i32 = 16;
        match target {
            u32::MAX => i32::MAX,
            _ if target >= end => (target - start) as i32 + WITHIN_PACKET,
            _ => -((end - target) as i32) - WITHIN_PACKET,
        }
    }
}

/// Whether a piece is a few instructions on an edge, which the packets of the branch before it may absorb.
fn is_stub(listing: &Listing, id: PieceId) -> bool {
    let piece = &listing[id];
    let ends_region = matches!(piece.exit, Exit::Goto(next) if !listing[next].has_one_entry());
    piece.has_one_entry() && !piece.cold && ends_region && (1..=2).contains(&piece.ops.len())
}

fn most_bytes(op: &Op) -> u64 {
    let may_split = matches!(op.opcode, isa::MUX | isa::MUX_RI | isa::MUX_IR | isa::MUX_II);
    4 * u64::from(op.words() + u32::from(may_split || matches!(op.referent, Referent::Piece(_))))
}
