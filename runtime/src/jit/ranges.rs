//! A best-fit allocator of addresses.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// Free addresses, in runs that do not touch.
#[derive(Default)]
pub(super) struct Ranges {
    /// The end of each run, by its start.
    ends: BTreeMap<usize, usize>,
    /// The length and start of each run.
    by_len: BTreeSet<(usize, usize)>,
}

impl Ranges {
    pub(super) fn new(all: Range<usize>) -> Ranges {
        let mut ranges = Ranges::default();
        ranges.insert(all);
        ranges
    }

    pub(super) fn take(&mut self, len: usize, align: usize) -> Option<Range<usize>> {
        let fit = |least: usize| {
            let &(have, start) = self.by_len.range((least, 0)..).next()?;
            let aligned = start.checked_next_multiple_of(align)?;
            (aligned - start <= have - len).then_some((start, aligned))
        };
        let (start, aligned) = fit(len).or_else(|| fit(len.checked_add(align)?))?;
        Some(self.carve(start, aligned..aligned + len))
    }

    /// Takes the highest addresses, where what is never given back does not split the runs.
    pub(super) fn take_last(&mut self, len: usize) -> Option<Range<usize>> {
        let (&start, &end) = self.ends.last_key_value().filter(|&(start, end)| end - start >= len)?;
        Some(self.carve(start, end - len..end))
    }

    pub(super) fn give(&mut self, Range { mut start, mut end }: Range<usize>) {
        end = self.remove(end).unwrap_or(end);
        if let Some((&before, _)) = self.ends.range(..start).next_back().filter(|&(_, &until)| until == start) {
            self.remove(before);
            start = before;
        }
        self.insert(start..end);
    }

    fn carve(&mut self, start: usize, taken: Range<usize>) -> Range<usize> {
        let end = self.remove(start).expect("it is the start of a run");
        self.insert(start..taken.start);
        self.insert(taken.end..end);
        taken
    }

    fn insert(&mut self, run: Range<usize>) {
        if !run.is_empty() {
            self.ends.insert(run.start, run.end);
            self.by_len.insert((run.len(), run.start));
        }
    }

    fn remove(&mut self, start: usize) -> Option<usize> {
        self.ends.remove(&start).inspect(|end| _ = self.by_len.remove(&(end - start, start)))
    }
}
