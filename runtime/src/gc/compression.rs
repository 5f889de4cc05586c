//! References in 32 bits.

/// How a `ref32` stands for an object: as its distance from `base`, shifted right. Zero is null.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Compression {
    /// An address below every object.
    pub base: usize,
    /// Every object's distance is a multiple of two to this power.
    pub shift: u8,
}

impl Compression {
    /// What `compress` gives.
    #[inline]
    pub fn compress(self, object: usize) -> u32 {
        if object == 0 { 0 } else { (object.wrapping_sub(self.base) >> self.shift) as u32 }
    }

    /// What `decompress` gives.
    #[inline]
    pub fn decompress(self, compressed: u32) -> usize {
        if compressed == 0 { 0 } else { self.base.wrapping_add((compressed as usize) << self.shift) }
    }
}
