//! Replaces a branch around a few instructions with predication.
//!
//! Needs entry counts and liveness. The arms stay as pieces, joined by plain exits, so that they and perhaps what
//! follows them are scheduled as one region.

use arrayvec::ArrayVec;

use super::listing::{Exit, Listing, PieceId};
use crate::packet::{Guard, Op, Order, Units, predicate_unit};

/// The most words in an arm.
const MAX_ARM: usize = 6;

type Arm = ArrayVec<Op, MAX_ARM>;

pub(super) fn run(listing: &mut Listing) {
    for index in 0..listing.layout.len() {
        let head = listing.layout[index];
        let Exit::Branch { guard, taken, other, chance } = listing[head].exit else { continue };
        let join = |id: PieceId| match listing[id].exit {
            Exit::Goto(join) if listing[id].has_one_entry() && id != head && join != id => Some(join),
            _ => None,
        };
        let (first, guard, chance, second, end) = match (join(taken), join(other)) {
            (Some(end), Some(same)) if end == same => (taken, guard, chance, Some(other), end),
            (Some(end), _) if end == other => (taken, guard, chance, None, end),
            (_, Some(end)) if end == taken => (other, guard.inverse(), 1.0 - chance, None, end),
            _ => continue,
        };
        let Some(first_ops) = arm(listing, first, guard, chance, listing[second.unwrap_or(end)].live) else { continue };
        if let Some(second) = second {
            let Some(second_ops) = arm(listing, second, guard.inverse(), 1.0 - chance, listing[end].live) else {
                continue;
            };
            install(listing, second, &second_ops, guard, end);
        }
        install(listing, first, &first_ops, guard, second.unwrap_or(end));
        listing[head].exit = Exit::Goto(first);
        listing[end].entries -= 1;
    }
}

fn install(listing: &mut Listing, id: PieceId, ops: &[Op], guard: Guard, next: PieceId) {
    let range = listing[id].range();
    listing.ops[range].copy_from_slice(ops);
    listing[id].exit = Exit::Goto(next);
    // The other path's values now pass through the arm, which matters if the layout makes it start a region.
    let passing = listing[next].live | predicate_unit(guard.predicate);
    listing[id].live |= passing;
}

/// The instructions of a piece in forms that may run on the other path too, where `live` must survive.
fn arm(listing: &Listing, id: PieceId, guard: Guard, chance: f32, live: Units) -> Option<Arm> {
    // The other path pays for the whole arm, so an unlikely one must be short.
    let limit = if chance < 0.2 {
        2
    } else if chance < 0.45 {
        4
    } else {
        MAX_ARM as u32
    };
    let (mut ops, mut words) = (Arm::new(), 0);
    for op in &listing.ops[listing[id].range()] {
        let movable = matches!(op.order, Order::Free | Order::Spill | Order::Memory) && !op.kind.branches();
        if !movable || op.writes & predicate_unit(guard.predicate) != 0 {
            return None;
        }
        let op = if op.is_harmless() && op.writes & live == 0 { *op } else { op.under(guard)? };
        words += op.words();
        if words > limit {
            return None;
        }
        ops.push(op);
    }
    Some(ops)
}
