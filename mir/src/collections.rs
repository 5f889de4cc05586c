//! Dense containers that keep their allocations between functions.

use std::marker::PhantomData;
use std::ops::Index;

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

/// A set of ids that is cleared and listed in the time of its own size.
#[derive(Clone, Debug)]
pub struct SparseSet<K> {
    members: Vec<K>,
    /// Where each id is in `members`, if it is there at all.
    places: Vec<u32>,
}

impl<K> Default for SparseSet<K> {
    fn default() -> Self {
        SparseSet { members: Vec::new(), places: Vec::new() }
    }
}

impl<K: EntityRef> SparseSet<K> {
    /// Empties the set and makes room for the ids below `universe`.
    #[inline]
    pub fn reset(&mut self, universe: usize) {
        self.members.clear();
        self.grow(universe);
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
        self.position(key).is_some()
    }

    #[inline]
    fn position(&self, key: K) -> Option<usize> {
        let place = *self.places.get(key.index())? as usize;
        (self.members.get(place) == Some(&key)).then_some(place)
    }

    /// Adds `key`, and tells whether it is new.
    #[inline]
    pub fn insert(&mut self, key: K) -> bool {
        let new = !self.contains(key);
        if new {
            self.places[key.index()] = self.members.len() as u32;
            self.members.push(key);
        }
        new
    }

    /// Takes `key` out, and tells whether it was there.
    #[inline]
    pub fn remove(&mut self, key: K) -> bool {
        let found = self.contains(key);
        if found {
            let place = self.places[key.index()];
            self.members.swap_remove(place as usize);
            if let Some(moved) = self.members.get(place as usize) {
                self.places[moved.index()] = place;
            }
        }
        found
    }

    /// The members, in no particular order.
    #[inline]
    pub fn as_slice(&self) -> &[K] {
        &self.members
    }
}

/// A [`SparseSet`] with a value for each member. It makes room for any id.
#[derive(Clone, Debug)]
pub struct SparseMap<K, V> {
    keys: SparseSet<K>,
    values: Vec<V>,
}

impl<K, V> Default for SparseMap<K, V> {
    fn default() -> Self {
        SparseMap { keys: SparseSet::default(), values: Vec::new() }
    }
}

impl<K: EntityRef, V> SparseMap<K, V> {
    /// Empties the map.
    #[inline]
    pub fn clear(&mut self) {
        self.keys.reset(0);
        self.values.clear();
    }

    /// Whether no key has a value.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    /// The value of `key`.
    #[inline]
    pub fn get(&self, key: K) -> Option<&V> {
        self.keys.position(key).map(|place| &self.values[place])
    }

    /// Gives `key` this value, in place of any other.
    #[inline]
    pub fn insert(&mut self, key: K, value: V) {
        match self.keys.position(key) {
            Some(place) => self.values[place] = value,
            None => {
                self.keys.grow(key.index() + 1);
                self.keys.insert(key);
                self.values.push(value);
            }
        }
    }
}
