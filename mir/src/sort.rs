//! Sorts that share one body.
//!
//! The standard sorts are compiled anew for each comparison, at several kilobytes each, which an embedder pays for in build time.
//! These call the comparison through a pointer, so the few sorts that run for every instruction use the standard ones.

use std::cmp::Ordering;

/// Stable sorts of a slice.
pub trait SharedSort<T> {
    /// Like `sort_by`.
    fn order_by(&mut self, compare: impl Fn(&T, &T) -> Ordering);

    /// Like `sort`.
    fn order(&mut self)
    where
        T: Ord,
    {
        self.order_by(T::cmp);
    }

    /// Like `sort_by_key`.
    fn order_by_key<K: Ord>(&mut self, key: impl Fn(&T) -> K) {
        self.order_by(|a, b| key(a).cmp(&key(b)));
    }
}

impl<T> SharedSort<T> for [T] {
    fn order_by(&mut self, compare: impl Fn(&T, &T) -> Ordering) {
        if self.len() > 1 {
            let swaps = sorting_swaps(self.len(), &|a, b| compare(&self[a], &self[b]));
            swaps.into_iter().enumerate().for_each(|(place, source)| self.swap(place, source));
        }
    }
}

/// For each place in turn, the place to swap it with.
#[inline(never)]
fn sorting_swaps(len: usize, compare: &dyn Fn(usize, usize) -> Ordering) -> Vec<usize> {
    if (1..len).all(|next| compare(next - 1, next).is_le()) {
        return Vec::new();
    }
    let mut sources: Vec<_> = (0..len).collect();
    sources.sort_by(|&a, &b| compare(a, b));
    for place in 0..len {
        // An earlier swap has moved the item on. Each swap is followed once, so this is linear.
        while sources[place] < place {
            sources[place] = sources[sources[place]];
        }
    }
    sources
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_the_standard_stable_sort() {
        let mut rng = fastrand::Rng::with_seed(1);
        for len in (0..40).chain([1000]).flat_map(|len| [len; 20]) {
            let keys = rng.u32(1..50);
            let mut items: Vec<_> = (0..len).map(|index| (rng.u32(..keys), index)).collect();
            let mut expected = items.clone();
            expected.sort_by_key(|item| item.0);
            items.order_by_key(|item| item.0);
            assert_eq!(items, expected);
        }
    }
}
