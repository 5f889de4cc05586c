//! Where a value can be: a register, or a slot in the frame's spill area.

use tiedown_mir::{Bank, PReg, SpillSlot};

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

/// Hands out the slots of one function. Each is whole words, and is aligned to its size.
#[derive(Default)]
pub struct SpillArea {
    word_bytes: u8,
    /// The bytes of the widest value of each bank.
    pub widest: ByBank<u8>,
    /// By word, the bytes of the slot that starts there.
    sizes: Vec<u8>,
}

impl SpillArea {
    pub fn reset(&mut self, word_bytes: u8, widest: ByBank<u8>) {
        (self.word_bytes, self.widest) = (word_bytes, widest);
        self.sizes.clear();
    }

    /// How many words hold `bytes`.
    #[inline]
    pub fn words_for(&self, bytes: u8) -> u8 {
        (bytes >> self.word_bytes.trailing_zeros()).max(1)
    }

    /// A slot that nothing else has.
    #[inline]
    pub fn new_slot(&mut self, bytes: u8) -> Place {
        let words = self.words_for(bytes);
        let first = (self.sizes.len() + usize::from(words) - 1) & usize::from(words).wrapping_neg();
        self.sizes.resize(first + usize::from(words), words * self.word_bytes);
        Place::slot(first as u32)
    }

    /// The same, for any value of `bank`.
    pub fn new_slot_for(&mut self, bank: Bank) -> Place {
        self.new_slot(self.widest[bank])
    }

    /// The slot that starts at `word`.
    #[inline]
    pub fn slot(&self, word: u32) -> SpillSlot {
        SpillSlot { offset: word.wrapping_mul(self.word_bytes.into()), bytes: self.sizes[word as usize] }
    }

    /// The size so far.
    pub fn bytes(&self) -> u32 {
        let align = self.words_for(self.widest.0.into_iter().fold(0, u8::max));
        (self.sizes.len() as u32).next_multiple_of(align.into()).saturating_mul(self.word_bytes.into())
    }

    /// One more than the highest place so far.
    pub fn places(&self) -> usize {
        REGISTERS as usize + self.sizes.len()
    }
}
