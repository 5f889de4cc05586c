//! The 32-bit ids of a function's parts, and dense tables keyed by them.

use std::marker::PhantomData;
use std::ops::{Index, IndexMut};

use cranelift_entity::entity_impl;
pub use cranelift_entity::{EntityRef, PrimaryMap};

macro_rules! entities {
    ($($(#[$meta:meta])* $name:ident $prefix:literal;)*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
        pub struct $name(u32);
        entity_impl!($name, $prefix);

        impl $name {
            /// Names nothing, in a table where an `Option` would double the size.
            pub const NONE: Self = Self(u32::MAX);
        }
    )*};
}

entities! {
    /// A virtual register.
    VReg "%";
    /// An instruction. The id stays the same when the instruction moves.
    Inst "inst";
    /// A basic block.
    Block "bb";
    /// A list of blocks that several branches may share.
    JumpTable "table";
    /// The taken address of a block. It follows the block when passes rename or split it.
    Label "label";
    /// The record of a call.
    Site "site";
    /// Memory in the function's frame.
    StackObject "stack";
    /// A constant in the function's pool.
    PoolEntry "pool";
}

/// A position in the front end's source, with whatever meaning the front end gives it. Zero means none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct SourcePos(pub u32);

/// A side table with an entry for every id below its length, which keeps its allocation between functions.
#[derive(Clone, Debug, PartialEq)]
pub struct Table<K, V> {
    values: Vec<V>,
    key: PhantomData<K>,
}

impl<K, V> Default for Table<K, V> {
    fn default() -> Self {
        Self { values: Vec::new(), key: PhantomData }
    }
}

impl<K: EntityRef, V: Clone> Table<K, V> {
    /// Makes the table hold `len` copies of `value`.
    pub fn reset(&mut self, len: usize, value: V) {
        crate::refill(&mut self.values, len, value);
    }

    /// Makes the table hold what `value` gives for each of the first `len` ids.
    pub fn fill_with(&mut self, len: usize, value: impl FnMut(K) -> V) {
        self.values.clear();
        self.values.extend((0..len).map(K::new).map(value));
    }

    /// Adds copies of `value` until the table has at least `len` entries.
    #[inline]
    pub fn grow(&mut self, len: usize, value: V) {
        if len > self.values.len() {
            self.values.resize(len, value);
        }
    }

    /// The entry, unless the id was made after the table was sized.
    #[inline]
    pub fn get(&self, key: K) -> Option<&V> {
        self.values.get(key.index())
    }

    /// The same, to change.
    #[inline]
    pub fn get_mut(&mut self, key: K) -> Option<&mut V> {
        self.values.get_mut(key.index())
    }

    /// Every entry, in id order.
    #[inline]
    pub fn values(&self) -> &[V] {
        &self.values
    }

    /// The same, to change.
    #[inline]
    pub fn values_mut(&mut self) -> &mut [V] {
        &mut self.values
    }
}

impl<K: EntityRef, V> Index<K> for Table<K, V> {
    type Output = V;
    #[inline]
    fn index(&self, key: K) -> &V {
        &self.values[key.index()]
    }
}

impl<K: EntityRef, V> IndexMut<K> for Table<K, V> {
    #[inline]
    fn index_mut(&mut self, key: K) -> &mut V {
        &mut self.values[key.index()]
    }
}
