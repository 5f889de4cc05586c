//! Typed ids, runs of them, and lists that share one array.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut, Index, IndexMut};

use cranelift_entity::{EntityRef, PrimaryMap};
use tiedown_mir::entities::Table;

/// Declares entity types.
macro_rules! ids {
    ($($(#[$meta:meta])* $name:ident;)*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub struct $name(u32);
        cranelift_entity::entity_impl!($name);
    )*};
}
pub(crate) use ids;

/// Consecutive ids, or consecutive items of a [`Pool`].
#[derive(Debug)]
pub struct Span<K> {
    start: u32,
    end: u32,
    of: PhantomData<K>,
}

impl<K> Clone for Span<K> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<K> Copy for Span<K> {}

impl<K> Default for Span<K> {
    fn default() -> Self {
        Span::of(0, 0)
    }
}

impl<K> Span<K> {
    #[inline]
    fn of(start: usize, end: usize) -> Self {
        debug_assert!(start <= end);
        Span { start: start as u32, end: end as u32, of: PhantomData }
    }

    #[inline]
    fn indices(self) -> std::ops::Range<usize> {
        self.start as usize..self.end as usize
    }

    #[inline]
    pub fn len(self) -> usize {
        (self.end - self.start) as usize
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.start == self.end
    }

    /// The first `count`, and the rest.
    #[inline]
    pub fn split_at(self, count: usize) -> (Self, Self) {
        let middle = self.start as usize + count;
        (Span::of(self.start as usize, middle), Span::of(middle, self.end as usize))
    }
}

impl<K: EntityRef> Span<K> {
    /// From `start` up to, but not including, `end`.
    #[inline]
    pub fn new(start: K, end: K) -> Self {
        Span::of(start.index(), end.index())
    }

    #[inline]
    pub fn iter(self) -> impl DoubleEndedIterator<Item = K> + ExactSizeIterator + Clone {
        self.indices().map(K::new)
    }

    #[inline]
    pub fn at(self, index: usize) -> K {
        K::new(self.start as usize + index)
    }

    #[inline]
    pub fn first(self) -> K {
        self.at(0)
    }

    #[inline]
    pub fn last(self) -> K {
        K::new(self.end as usize - 1)
    }

    /// Their entries in a side table.
    #[inline]
    pub fn within<V: Clone>(self, table: &Table<K, V>) -> &[V] {
        &table.values()[self.indices()]
    }

    /// How many ids come before `id`, if it is here.
    #[inline]
    pub fn position(self, id: K) -> Option<usize> {
        Some(id.index().wrapping_sub(self.start as usize)).filter(|&index| index < self.len())
    }

    #[inline]
    pub fn contains(self, id: K) -> bool {
        self.position(id).is_some()
    }
}

/// A [`PrimaryMap`] that a [`Span`] indexes too.
pub struct Arena<K: EntityRef, V>(PrimaryMap<K, V>);

impl<K: EntityRef, V> Default for Arena<K, V> {
    fn default() -> Self {
        Arena(PrimaryMap::new())
    }
}

impl<K: EntityRef, V> Arena<K, V> {
    /// Each id of `span` with its entry.
    #[inline]
    pub fn each(&self, span: Span<K>) -> Each<'_, K, V> {
        Each { entries: self[span].iter(), span }
    }
}

/// A `zip` of ids and entries, which costs half as much.
pub struct Each<'a, K, V> {
    entries: std::slice::Iter<'a, V>,
    span: Span<K>,
}

impl<'a, K: EntityRef, V> Iterator for Each<'a, K, V> {
    type Item = (K, &'a V);
    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let entry = self.entries.next()?;
        self.span.start += 1;
        Some((K::new(self.span.start as usize - 1), entry))
    }
}

impl<K: EntityRef, V> DoubleEndedIterator for Each<'_, K, V> {
    #[inline]
    fn next_back(&mut self) -> Option<Self::Item> {
        let entry = self.entries.next_back()?;
        self.span.end -= 1;
        Some((K::new(self.span.end as usize), entry))
    }
}

impl<K: EntityRef, V> Deref for Arena<K, V> {
    type Target = PrimaryMap<K, V>;
    #[inline]
    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<K: EntityRef, V> DerefMut for Arena<K, V> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

impl<K: EntityRef, V> Index<K> for Arena<K, V> {
    type Output = V;
    #[inline]
    fn index(&self, id: K) -> &V {
        &self.0[id]
    }
}

impl<K: EntityRef, V> IndexMut<K> for Arena<K, V> {
    #[inline]
    fn index_mut(&mut self, id: K) -> &mut V {
        &mut self.0[id]
    }
}

impl<K: EntityRef, V> Index<Span<K>> for Arena<K, V> {
    type Output = [V];
    #[inline]
    fn index(&self, span: Span<K>) -> &[V] {
        &self.as_values_slice()[span.indices()]
    }
}

impl<K: EntityRef, V> IndexMut<Span<K>> for Arena<K, V> {
    #[inline]
    fn index_mut(&mut self, span: Span<K>) -> &mut [V] {
        &mut self.values_mut().into_slice()[span.indices()]
    }
}

/// Many lists, written one after another.
pub struct Pool<T> {
    items: Vec<T>,
    /// Where the list that is being written starts.
    open: usize,
}

impl<T> Default for Pool<T> {
    fn default() -> Self {
        Pool { items: Vec::new(), open: 0 }
    }
}

impl<T> Pool<T> {
    pub fn clear(&mut self) {
        self.items.clear();
        self.open = 0;
    }

    #[inline]
    pub fn push(&mut self, item: T) {
        self.items.push(item);
    }

    /// Ends the list that is being written with `items`, and gives it.
    #[inline]
    pub fn close_with(&mut self, items: impl IntoIterator<Item = T>) -> Span<T> {
        self.items.extend(items);
        self.close()
    }

    #[inline]
    pub fn close(&mut self) -> Span<T> {
        Span::of(std::mem::replace(&mut self.open, self.items.len()), self.items.len())
    }

    /// The items of all lists.
    pub fn all(&self) -> &[T] {
        &self.items
    }
}

impl<T> Index<Span<T>> for Pool<T> {
    type Output = [T];
    #[inline]
    fn index(&self, list: Span<T>) -> &[T] {
        &self.items[list.indices()]
    }
}

impl<T> IndexMut<Span<T>> for Pool<T> {
    #[inline]
    fn index_mut(&mut self, list: Span<T>) -> &mut [T] {
        &mut self.items[list.indices()]
    }
}

/// The root of `member` in a union-find forest.
#[inline]
pub fn find<K: EntityRef>(parents: &mut impl IndexMut<K, Output = K>, mut member: K) -> K {
    while parents[member] != member {
        let grandparent = parents[parents[member]];
        parents[member] = grandparent;
        member = grandparent;
    }
    member
}
