//! Hashing for keys that the compiler makes itself.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasherDefault, Hasher};

/// Makes the hashers of [`FastMap`] and [`FastSet`].
pub type FastHasher = BuildHasherDefault<FoldedFx>;
/// A hash map that is quick on small keys.
pub type FastMap<K, V> = HashMap<K, V, FastHasher>;
/// A hash set that is quick on small keys.
pub type FastSet<K> = HashSet<K, FastHasher>;

/// Fx, with its high bits folded into the low ones. Tables take their bucket from the low bits, which in Fx depend only on the
/// key's own low bits, so keys that differ further up would all collide.
#[derive(Clone, Debug, Default)]
pub struct FoldedFx(fxhash::FxHasher);

macro_rules! forward {
    ($($method:ident: $ty:ty),*) => {$(
        #[inline]
        fn $method(&mut self, value: $ty) {
            self.0.$method(value);
        }
    )*};
}

impl Hasher for FoldedFx {
    forward!(write: &[u8], write_u8: u8, write_u16: u16, write_u32: u32, write_u64: u64, write_usize: usize);

    #[inline]
    fn finish(&self) -> u64 {
        let hash = self.0.finish();
        hash ^ hash >> 32 ^ hash >> 48
    }
}

#[cfg(test)]
mod tests {
    use std::hash::BuildHasher;

    use super::*;

    #[test]
    fn keys_that_differ_in_any_ten_bits_fill_many_buckets() {
        for shift in 0..=54 {
            let buckets: HashSet<_> =
                (0..1024u64).map(|key| FastHasher::default().hash_one(key << shift) % 65536).collect();
            assert!(buckets.len() > 512, "{} buckets for a shift of {shift}", buckets.len());
        }
    }
}
