//! The front end's tree of memory regions, and what a call says that it touches.

use std::fmt;

/// The bits of a region's number at each level of the tree, from the top down.
const LEVELS: [u16; 3] = [0b1111 << 10, 0b11111 << 5, 0b11111];
const PATH: u16 = LEVELS[0] | LEVELS[1] | LEVELS[2];
const INVARIANT: u16 = 1 << 15;
const PLAIN: u16 = 1 << 14;

/// A node in a tree that divides memory. Two accesses are promised to touch different bytes unless the region of one
/// is that of the other, or an ancestor of it.
///
/// A region is its own path from the root, so it needs no table and means the same in every function:
///
/// ```
/// use tiedown_mir::Region;
///
/// const HEAP: Region = Region::ANY.child(0);
/// const LENGTHS: Region = HEAP.child(0).invariant().plain();
/// const ELEMENTS: Region = HEAP.child(1);
///
/// assert!(HEAP.overlaps(LENGTHS) && !LENGTHS.overlaps(ELEMENTS));
/// ```
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Region(u16);

impl Region {
    /// All of memory: the root, and the region of an access with no mark.
    pub const ANY: Region = Region(0);

    /// A part of this region, which inherits its promises. The root has 15 children, and each of the next two levels 31.
    /// Larger numbers wrap, and a region of the third level is its own child. Either only makes more accesses overlap.
    pub const fn child(self, index: u32) -> Region {
        let mut level = 0;
        while level < LEVELS.len() {
            let (mask, shift) = (LEVELS[level], LEVELS[level].trailing_zeros());
            if self.0 & mask == 0 {
                return Region(self.0 | ((index % (mask >> shift) as u32) as u16 + 1) << shift);
            }
            level += 1;
        }
        self
    }

    /// The same region, with a promise that bytes which have been loaded through it stay readable, and that the program
    /// does not change them again. It does not say that a load may run early.
    pub const fn invariant(self) -> Region {
        Region(self.0 | INVARIANT)
    }

    /// The same region, with a promise that it holds no address in the form of a number. So no collector rewrites it, and
    /// what was loaded from it outlasts a safepoint.
    pub const fn plain(self) -> Region {
        Region(self.0 | PLAIN)
    }

    /// Whether it has the promise of [`invariant`](Self::invariant).
    #[inline]
    pub const fn is_invariant(self) -> bool {
        self.0 & INVARIANT != 0
    }

    /// Whether it has the promise of [`plain`](Self::plain).
    #[inline]
    pub const fn is_plain(self) -> bool {
        self.0 & PLAIN != 0
    }

    /// The same place in the tree, with no promise.
    #[inline]
    pub const fn bare(self) -> Region {
        Region(self.0 & PATH)
    }

    /// Whether one of the two holds the other.
    #[inline]
    pub fn overlaps(self, other: Region) -> bool {
        LEVELS.iter().all(|&mask| self.0 & mask == 0 || other.0 & mask == 0 || (self.0 ^ other.0) & mask == 0)
    }

    /// The smallest region that holds both.
    pub fn union(self, other: Region) -> Region {
        let shared = LEVELS.iter().take_while(|&&mask| (self.0 ^ other.0) & mask == 0);
        Region(shared.fold(0, |path, &mask| path | self.0 & mask))
    }

    /// Which child it is at each level.
    pub fn path(self) -> impl Iterator<Item = u32> + Clone {
        LEVELS.into_iter().map_while(move |mask| u32::from((self.0 & mask) >> mask.trailing_zeros()).checked_sub(1))
    }
}

impl fmt::Display for Region {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut path = self.path();
        match path.next() {
            Some(first) => write!(out, "{first}")?,
            None => out.write_str("any")?,
        }
        path.try_for_each(|index| write!(out, ":{index}"))?;
        out.write_str(if self.is_invariant() { ", invariant" } else { "" })?;
        out.write_str(if self.is_plain() { ", plain" } else { "" })
    }
}

impl fmt::Debug for Region {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "region({self})")
    }
}

/// A few [`Region`]s. One more than it has room for is merged with its nearest relative.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RegionSet {
    len: u8,
    regions: [Region; 4],
}

impl RegionSet {
    /// No memory.
    pub const EMPTY: RegionSet = RegionSet { len: 0, regions: [Region::ANY; 4] };
    /// All of memory.
    pub const ALL: RegionSet = RegionSet { len: 1, ..RegionSet::EMPTY };

    /// The regions.
    #[inline]
    pub fn as_slice(&self) -> &[Region] {
        &self.regions[..self.len.into()]
    }

    /// Whether it holds no memory.
    #[inline]
    pub fn is_empty(self) -> bool {
        self.len == 0
    }

    /// Whether any of its regions overlaps `region`.
    #[inline]
    pub fn overlaps(self, region: Region) -> bool {
        self.as_slice().iter().any(|own| own.overlaps(region))
    }

    /// Adds a region.
    pub fn insert(&mut self, region: Region) {
        let (len, room) = (usize::from(self.len), self.regions.len());
        match self.regions[..len].iter_mut().max_by_key(|own| (own.overlaps(region), own.union(region).path().count()))
        {
            Some(nearest) if len == room || nearest.overlaps(region) => *nearest = nearest.union(region),
            _ => (self.regions[len], self.len) = (region.bare(), self.len + 1),
        }
    }
}

impl FromIterator<Region> for RegionSet {
    fn from_iter<I: IntoIterator<Item = Region>>(regions: I) -> Self {
        let mut set = RegionSet::EMPTY;
        regions.into_iter().for_each(|region| set.insert(region));
        set
    }
}

/// What a call promises of its callee, apart from what a collector does. The default promises nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CallEffects {
    /// The memory that it may read.
    pub reads: RegionSet,
    /// The memory that it may change or free.
    pub writes: RegionSet,
    /// It does nothing but compute its results from its arguments and from what it reads, and it always returns. So it
    /// is a leaf that writes nothing, and may be dropped or merged.
    pub only_computes: bool,
}

impl CallEffects {
    /// Those of a call with no mark.
    pub const UNKNOWN: CallEffects =
        CallEffects { reads: RegionSet::ALL, writes: RegionSet::ALL, only_computes: false };
    /// It only computes, and may read anything.
    pub const READ_ONLY: CallEffects =
        CallEffects { reads: RegionSet::ALL, writes: RegionSet::EMPTY, only_computes: true };
    /// It only computes, from its arguments alone.
    pub const PURE: CallEffects = CallEffects { reads: RegionSet::EMPTY, ..CallEffects::READ_ONLY };
}

impl Default for CallEffects {
    fn default() -> Self {
        CallEffects::UNKNOWN
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_ancestors_overlap() {
        let paths: [&[u32]; 8] = [&[], &[0], &[14], &[0, 0], &[0, 30], &[14, 0], &[0, 0, 0], &[0, 0, 30]];
        let region = |path: &[u32]| path.iter().fold(Region::ANY, |parent, &index| parent.child(index));
        for a in paths {
            assert!(region(a).path().eq(a.iter().copied()));
            for b in paths {
                let (x, y) = (region(a).invariant(), region(b).plain());
                assert_eq!(x.overlaps(y), a.starts_with(b) || b.starts_with(a), "{x:?} and {y:?}");
                assert!(x.union(y).path().eq(a.iter().zip(b).map_while(|(x, y)| (x == y).then_some(*x))));
            }
        }
    }

    #[test]
    fn a_full_set_loses_nothing() {
        let regions = (0..12).map(|index| Region::ANY.child(index % 3).child(index));
        let set: RegionSet = regions.clone().collect();
        assert!(regions.into_iter().all(|region| set.overlaps(region)));
        assert!(!set.overlaps(Region::ANY.child(3)));
    }
}
