//! The source of every decision: a fuzzer's bytes, or bytes made from a seed.

use std::ops::RangeInclusive;

use arbitrary::Unstructured;

/// Decisions read from bytes. Once those run out each decision is its first alternative, which is always the simplest.
pub struct Choices<'a>(Unstructured<'a>);

impl Default for Choices<'_> {
    fn default() -> Self {
        Choices::new(&[])
    }
}

impl<'a> Choices<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Choices(Unstructured::new(bytes))
    }

    pub fn is_used_up(&self) -> bool {
        self.0.is_empty()
    }

    pub fn within(&mut self, range: RangeInclusive<usize>) -> usize {
        let first = *range.start();
        self.0.int_in_range(range).unwrap_or(first)
    }

    /// True one time in `times`.
    pub fn one_in(&mut self, times: usize) -> bool {
        self.within(1..=times) == times
    }

    pub fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.within(0..=items.len() - 1)].clone()
    }

    pub fn pick_any<T: Clone>(&mut self, items: impl IntoIterator<Item = T>) -> Option<T> {
        let items: Vec<_> = items.into_iter().collect();
        (!items.is_empty()).then(|| self.pick(&items))
    }

    /// A count that is usually at most `usual`, and now and then up to `most`.
    pub fn count(&mut self, usual: usize, most: usize) -> usize {
        let limit = if self.one_in(6) { most } else { usual };
        self.within(0..=limit)
    }

    /// A number, most often one at which some encoding or identity changes.
    pub fn number(&mut self) -> i64 {
        let number = match self.within(0..=6) {
            0 | 1 => self.within(0..=8) as i64,
            2 => self.within(0..=255) as i64,
            3 => (1i64 << self.within(0..=63)).wrapping_sub(self.within(0..=1) as i64),
            4 => (1i64 << self.pick(&[7, 8, 15, 16, 31, 32, 63, 5, 6, 9, 10, 11]))
                .wrapping_sub(self.within(0..=2) as i64),
            5 => self.0.arbitrary::<i32>().unwrap_or(0).into(),
            _ => self.0.arbitrary().unwrap_or(0),
        };
        if self.one_in(4) { number.wrapping_neg() } else { number }
    }
}
