//! Dense containers that keep their allocations between functions.

use std::marker::PhantomData;
use std::ops::Index;

pub use cranelift_entity::SparseMapValue as Keyed;

use crate::entities::EntityRef;

/// A list of values for each key, all in one array.
#[derive(Clone, Debug, PartialEq)]
pub struct Groups<K, V> {
    starts: Vec<u32>,
    values: Vec<V>,
    key: PhantomData<K>,
}

impl<K, V> Default for Groups<K, V> {
    fn default() -> Self {
        Groups { starts: Vec::new(), values: Vec::new(), key: PhantomData }
    }
}

impl<K: EntityRef, V: Copy> Groups<K, V> {
    /// Groups `pairs`, whose keys are below `keys`. Each group keeps the order of its pairs.
    pub fn fill(&mut self, keys: usize, pairs: impl Iterator<Item = (K, V)> + Clone) {
        crate::refill(&mut self.starts, keys + 2, 0);
        self.values.clear();
        let Some((_, filler)) = pairs.clone().next() else { return };
        pairs.clone().for_each(|(key, _)| self.starts[key.index() + 2] += 1);
        let mut total = 0;
        for start in &mut self.starts {
            total += *start;
            *start = total;
        }
        self.values.resize(total as usize, filler);
        pairs.for_each(|(key, value)| {
            let next = &mut self.starts[key.index() + 1];
            self.values[*next as usize] = value;
            *next += 1;
        });
    }

    /// Where a key's group lies among all values.
    #[inline]
    pub fn range(&self, key: K) -> std::ops::Range<usize> {
        self.starts[key.index()] as usize..self.starts[key.index() + 1] as usize
    }

    /// All values, group after group.
    #[inline]
    pub fn values(&self) -> &[V] {
        &self.values
    }
}

impl<K: EntityRef, V: Copy> Index<K> for Groups<K, V> {
    type Output = [V];
    #[inline]
    fn index(&self, key: K) -> &[V] {
        &self.values[self.range(key)]
    }
}

/// A set of ids, or of records that each have one, that is cleared and listed in the time of its own size.
///
/// Unlike `cranelift_entity`'s it can add a member with no search, which is most of what liveness does.
#[derive(Clone, Debug)]
pub struct SparseSet<K, T = K> {
    members: Vec<T>,
    /// Where each id is in `members`, if it is there at all.
    places: Vec<u32>,
    key: PhantomData<K>,
}

impl<K, T> Default for SparseSet<K, T> {
    fn default() -> Self {
        SparseSet { members: Vec::new(), places: Vec::new(), key: PhantomData }
    }
}

impl<K: EntityRef, T: Keyed<K>> SparseSet<K, T> {
    /// Empties the set and makes room for the ids below `universe`.
    #[inline]
    pub fn reset(&mut self, universe: usize) {
        self.clear();
        self.grow(universe);
    }

    /// Empties the set.
    #[inline]
    pub fn clear(&mut self) {
        self.members.clear();
    }

    #[inline]
    fn grow(&mut self, universe: usize) {
        if self.places.len() < universe {
            self.places.resize(universe, 0);
        }
    }

    /// Whether `key` is in the set.
    #[inline]
    pub fn contains(&self, key: K) -> bool {
        self.get(key).is_some()
    }

    /// The member with this id.
    #[inline]
    pub fn get(&self, key: K) -> Option<&T> {
        self.members.get(*self.places.get(key.index())? as usize).filter(|member| member.key() == key)
    }

    /// The same, to change in all but its id.
    #[inline]
    pub fn get_mut(&mut self, key: K) -> Option<&mut T> {
        self.members.get_mut(*self.places.get(key.index())? as usize).filter(|member| member.key() == key)
    }

    /// Adds `member` unless its id is there, and tells whether it did.
    #[inline]
    pub fn insert(&mut self, member: T) -> bool {
        let is_new = !self.contains(member.key());
        if is_new {
            self.push(member);
        }
        is_new
    }

    /// Adds a member whose id is not there.
    #[inline]
    pub fn push(&mut self, member: T) {
        debug_assert!(!self.contains(member.key()));
        self.places[member.key().index()] = self.members.len() as u32;
        self.members.push(member);
    }

    /// Replaces the members with `members`, whose ids differ.
    #[inline]
    pub fn fill(&mut self, members: impl Iterator<Item = T>) {
        let places = &mut self.places[..];
        self.members.clear();
        self.members.extend(members.zip(0..u32::MAX).map(|(member, place)| {
            places[member.key().index()] = place;
            member
        }));
    }

    /// Takes out the member with this id. The last one takes its place.
    #[inline]
    pub fn remove(&mut self, key: K) -> Option<T> {
        self.get(key)?;
        let (place, last) = (self.places[key.index()], self.members.pop()?);
        self.places[last.key().index()] = place;
        Some(match self.members.get_mut(place as usize) {
            Some(member) => std::mem::replace(member, last),
            None => last,
        })
    }

    /// The members.
    #[inline]
    pub fn as_slice(&self) -> &[T] {
        &self.members
    }

    /// The same, to change in all but their ids.
    #[inline]
    pub fn as_mut_slice(&mut self) -> &mut [T] {
        &mut self.members
    }
}

#[derive(Clone, Debug)]
struct Entry<K, V>(K, V);

impl<K: EntityRef, V> Keyed<K> for Entry<K, V> {
    #[inline]
    fn key(&self) -> K {
        self.0
    }
}

/// A [`SparseSet`] with a value for each member. It makes room for any id.
#[derive(Clone, Debug)]
pub struct SparseMap<K, V>(SparseSet<K, Entry<K, V>>);

impl<K, V> Default for SparseMap<K, V> {
    fn default() -> Self {
        SparseMap(SparseSet::default())
    }
}

impl<K: EntityRef, V> SparseMap<K, V> {
    /// Empties the map.
    #[inline]
    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// Whether no key has a value.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.members.is_empty()
    }

    /// The value of `key`.
    #[inline]
    pub fn get(&self, key: K) -> Option<&V> {
        self.0.get(key).map(|entry| &entry.1)
    }

    /// Gives `key` this value, in place of any other.
    #[inline]
    pub fn insert(&mut self, key: K, value: V) {
        self.0.grow(key.index() + 1);
        match self.0.get_mut(key) {
            Some(entry) => entry.1 = value,
            None => self.0.push(Entry(key, value)),
        }
    }
}
