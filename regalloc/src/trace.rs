//! What allocated code does with the program's values, as a list of events for each region.

use tiedown_mir::{Inst, Operand, PReg, Role, SpillSlot};

const REGISTERS: u32 = 64;

/// A dense number for a register or for a word of the spill area.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place(u32);
cranelift_entity::entity_impl!(Place);

/// One thing that the code does.
#[derive(Clone, Copy, Debug)]
pub enum Event {
    /// A place gets what another holds.
    Move { to: Place, from: Place },
    /// A place gets this value of the program.
    Write(Place, u32),
    /// An instruction reads this value. Unless the code is to be checked, only references are traced.
    Read(Place, u32, Inst),
    /// These registers are destroyed.
    Clobber(tiedown_mir::RegSet),
    /// Objects may move. It is the program's n-th statepoint.
    Statepoint(u32, Inst),
}

/// The events of a function that has statepoints or is to be checked.
#[derive(Default)]
pub struct Trace {
    pub events: Vec<Event>,
    /// By region, the end of its events.
    pub ends: Vec<u32>,
    pub word_bytes: u32,
    /// The size of the spill area.
    pub spill_bytes: u32,
}

impl Trace {
    pub fn of(&self, region: usize) -> &[Event] {
        &self.events[region.checked_sub(1).map_or(0, |before| self.ends[before] as usize)..self.ends[region] as usize]
    }

    pub fn places(&self) -> usize {
        (REGISTERS + self.spill_bytes / self.word_bytes) as usize
    }

    /// The place of a register or a slot, or of its first word.
    #[inline]
    pub fn place(&self, operand: Operand) -> Option<Place> {
        match operand {
            Operand::Phys(preg, _) => Some(Place(preg.0.into())),
            Operand::Slot(slot, _) => Some(Place(REGISTERS + slot.offset / self.word_bytes)),
            _ => None,
        }
    }

    /// The register or slot of a reference in `place`.
    #[inline]
    pub fn operand(&self, place: Place, role: Role) -> Operand {
        match place.0.checked_sub(REGISTERS) {
            Some(word) => {
                Operand::Slot(SpillSlot { offset: word * self.word_bytes, bytes: self.word_bytes as u8 }, role)
            }
            None => Operand::Phys(PReg(place.0 as u8), role),
        }
    }
}
