//! Where a value can be: a register, or a slot in the frame's spill area.

use tiedown_mir::{Bank, PReg};

use crate::ids::ids;
use crate::registers::ByBank;

const REGISTERS: u32 = 64;

ids! {
    /// A register, or the slot that starts at some word of the spill area.
    Place;
}

impl Place {
    #[inline]
    pub fn slot(word: u32) -> Place {
        Place(REGISTERS + word)
    }

    #[inline]
    pub fn as_reg(self) -> Option<PReg> {
        (self.0 < REGISTERS).then_some(PReg(self.0 as u8))
    }

    #[inline]
    pub fn as_slot(self) -> Option<u32> {
        self.0.checked_sub(REGISTERS)
    }
}

impl From<PReg> for Place {
    #[inline]
    fn from(reg: PReg) -> Place {
        Place(reg.0.into())
    }
}

/// Hands out the slots of one function.
#[derive(Clone, Copy, Default)]
pub struct SpillArea {
    /// The size of each bank's slots, in words. They are aligned to it.
    pub slot_words: ByBank<u8>,
    words: u32,
}

impl SpillArea {
    pub fn new(slot_words: ByBank<u8>) -> Self {
        SpillArea { slot_words, words: 0 }
    }

    /// A slot that nothing else has.
    pub fn new_slot(&mut self, bank: Bank) -> Place {
        let size = u32::from(self.slot_words[bank]);
        let word = self.words.next_multiple_of(size);
        self.words = word + size;
        Place::slot(word)
    }

    /// Sets aside `words` that are aligned for any bank, and gives the first.
    pub fn reserve(&mut self, words: u32) -> u32 {
        let first = self.words();
        self.words = first + words;
        first
    }

    /// The size so far.
    pub fn words(&self) -> u32 {
        self.words.next_multiple_of(self.slot_words.0.into_iter().fold(1, u8::max).into())
    }

    /// One more than the highest place so far.
    pub fn places(&self) -> usize {
        (REGISTERS + self.words) as usize
    }
}
