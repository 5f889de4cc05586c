//! The blocks' lists of instructions, all in one array, so that copying a function copies them at once.

use std::ops::Range;

use crate::Inst;

/// One block's part of the array.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct List {
    start: u32,
    len: u32,
    capacity: u32,
}

impl List {
    #[inline]
    fn range(self) -> Range<usize> {
        self.start as usize..self.start as usize + self.len as usize
    }

    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len as u32);
    }
}

/// The array. A list that outgrows its room moves to the end, with enough to spare that the waste stays linear.
#[derive(Clone, Debug, Default)]
pub(crate) struct Lists(Vec<Inst>);

impl Lists {
    pub fn copy_from(&mut self, other: &Lists) {
        self.0.clone_from(&other.0);
    }

    /// A list from another function may read as empty, which the verifier reports.
    #[inline]
    pub fn get(&self, list: List) -> &[Inst] {
        self.0.get(list.range()).unwrap_or_default()
    }

    #[inline]
    pub fn get_mut(&mut self, list: List) -> &mut [Inst] {
        &mut self.0[list.range()]
    }

    #[inline]
    pub fn push(&mut self, list: &mut List, inst: Inst) {
        if list.len == list.capacity {
            self.grow(list, list.len + 1);
        }
        self.0[list.range().end] = inst;
        list.len += 1;
    }

    /// Makes room for `len` instructions in place of those that the list has, and gives it.
    #[inline]
    pub fn resize(&mut self, list: &mut List, len: usize) -> &mut [Inst] {
        if len > list.capacity as usize {
            list.len = 0;
            self.grow(list, len as u32);
        }
        list.len = len as u32;
        self.get_mut(*list)
    }

    fn grow(&mut self, list: &mut List, len: u32) {
        if (list.start + list.capacity) as usize != self.0.len() {
            let start = self.0.len() as u32;
            self.0.extend_from_within(list.range());
            list.start = start;
        }
        list.capacity = len + len / 2 + 7;
        self.0.resize((list.start + list.capacity) as usize, Inst::NONE);
    }
}
