//! The order that a region's memory accesses must keep.

use arrayvec::ArrayVec;

use crate::isa::{self, Kind, Letter, Shape};
use crate::packet::{Op, Order, Referent};
use crate::registers::{FP, SP};

/// How many accesses are told apart. Older ones count as touching everything.
const REMEMBERED: usize = 16;

/// What an address is an offset from.
#[derive(Clone, Copy, PartialEq)]
enum Base {
    Unknown,
    /// A register, and the version of its value.
    Register(u8, u32),
    Constant(Referent),
}

#[derive(Clone, Copy)]
struct Access {
    spill: bool,
    stores: bool,
    base: Base,
    offset: i32,
    bytes: u8,
    packet: u32,
}

#[derive(Default)]
pub(super) struct Accesses {
    recent: ArrayVec<Access, REMEMBERED>,
    /// The entry of `recent` to forget next.
    oldest: usize,
    /// The earliest packets for a load and for a store, whatever they touch.
    floors: [u32; 2],
    /// The packet after the latest access or change of the frame.
    end: u32,
}

impl Access {
    #[inline]
    fn of(op: &Op, version: impl Fn(u8) -> u32, packet: u32) -> Access {
        let (row, register) = (op.row(), |letter| Base::Register(op.reg(letter), version(op.reg(letter))));
        let skipped = usize::from(op.guarded) + usize::from(op.kind == Kind::Load);
        let (base, offset) = match row.fields()[skipped..] {
            [isa::Field { letter: Letter::X, .. }, ..] => (register(Letter::X), 0),
            [isa::Field { letter: Letter::S, .. }, isa::Field { letter: offset @ (Letter::I | Letter::J), .. }, ..] => {
                (register(Letter::S), op.get(offset))
            }
            [isa::Field { shape: Shape::Absolute, .. }, ..] => (Base::Constant(op.referent), op.get(Letter::I)),
            _ => (Base::Unknown, 0),
        };
        Access { spill: op.order == Order::Spill, stores: op.kind.stores(), base, offset, bytes: row.bytes, packet }
    }

    #[inline]
    fn may_overlap(&self, other: &Access) -> bool {
        let in_frame = |reg| reg == SP.0 || reg == FP.0;
        self.spill == other.spill
            && match (self.base, other.base) {
                (Base::Unknown, _) => true,
                (first, second) if first == second => {
                    let gap = other.offset.wrapping_sub(self.offset);
                    -i32::from(other.bytes) < gap && gap < self.bytes.into()
                }
                (Base::Register(reg, _), Base::Constant(Referent::Symbol(_)))
                | (Base::Constant(Referent::Symbol(_)), Base::Register(reg, _)) => !in_frame(reg),
                _ => true,
            }
    }

    /// The earliest packets for a later load and a later store of the same memory. A packet's loads come before its
    /// stores, and its stores keep their order.
    #[inline]
    fn floors(&self) -> [u32; 2] {
        [if self.stores { self.packet + 1 } else { 0 }, self.packet]
    }
}

impl Accesses {
    pub(super) fn clear(&mut self) {
        self.recent.clear();
        (self.oldest, self.floors, self.end) = (0, [0; 2], 0);
    }

    /// The earliest packet that the accesses so far allow `op`. `version` tells the values of a register apart.
    #[inline]
    pub(super) fn earliest(&self, op: &Op, version: impl Fn(u8) -> u32) -> u32 {
        match op.order {
            Order::Free => 0,
            Order::Strict => self.end,
            Order::Frame => self.end.saturating_sub(1).max(self.floors[0]),
            Order::Spill | Order::Memory => {
                let (access, which) = (Access::of(op, version, 0), usize::from(!op.kind.loads()));
                let floor = |floors: [u32; 2]| floors[which].max(if access.stores { floors[1] } else { 0 });
                self.recent.iter().fold(floor(self.floors), |packet, earlier| {
                    let after = floor(earlier.floors());
                    if after > packet && earlier.may_overlap(&access) { after } else { packet }
                })
            }
        }
    }

    #[inline]
    pub(super) fn record(&mut self, op: &Op, version: impl Fn(u8) -> u32, packet: u32) {
        self.end = self.end.max(packet + 1);
        let floors = match op.order {
            Order::Free | Order::Frame => return,
            Order::Strict => [packet + 1; 2],
            Order::Spill | Order::Memory => {
                let Err(full) = self.recent.try_push(Access::of(op, version, packet)) else { return };
                let forgotten = std::mem::replace(&mut self.recent[self.oldest], full.element());
                self.oldest = (self.oldest + 1) % REMEMBERED;
                forgotten.floors()
            }
        };
        self.floors = [0, 1].map(|which| self.floors[which].max(floors[which]));
    }
}
