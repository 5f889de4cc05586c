//! Where each byte of a shuffle's result comes from.

use arrayvec::ArrayVec;

use crate::table::Width;

/// The bytes that most instructions work within.
pub(super) const HALF: usize = 16;
/// The bytes in the widest register.
pub(super) const WHOLE: usize = 32;

/// One of a shuffle's two sources.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Side {
    First,
    Second,
}

impl Side {
    pub const BOTH: [Side; 2] = [Side::First, Side::Second];

    pub fn other(self) -> Side {
        Side::BOTH[1 - self as usize]
    }
}

/// What fills a byte, or a group of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Pick {
    Any,
    Zero,
    /// This byte or group of a source.
    From(Side, usize),
}

impl Pick {
    pub fn source(self) -> Option<(Side, usize)> {
        if let Pick::From(side, index) = self { Some((side, index)) } else { None }
    }

    /// The pick that serves for both.
    fn merge(self, other: Pick) -> Option<Pick> {
        match (self, other) {
            (Pick::Any, pick) | (pick, Pick::Any) => Some(pick),
            _ => (self == other).then_some(self),
        }
    }
}

/// A pick for each byte of the widest register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Picks(pub [Pick; WHOLE]);

impl Picks {
    pub const ANY: Picks = Picks([Pick::Any; WHOLE]);

    /// From a pick for each of the first lanes.
    pub fn of_groups(lane: Width, lanes: impl IntoIterator<Item = Pick>) -> Picks {
        let (mut picks, size) = (Picks::ANY, 1 << lane as usize);
        for (bytes, pick) in picks.0.chunks_mut(size).zip(lanes) {
            for (at, byte) in bytes.iter_mut().enumerate() {
                *byte = pick.source().map_or(pick, |(side, index)| Pick::From(side, index * size + at));
            }
        }
        picks
    }

    /// The same, from lanes of the first source.
    pub fn of_lanes(lane: Width, lanes: impl IntoIterator<Item = Option<usize>>) -> Picks {
        Picks::of_groups(
            lane,
            lanes.into_iter().map(|index| index.map_or(Pick::Any, |index| Pick::From(Side::First, index))),
        )
    }

    /// The same pattern in each half of `bytes` bytes. `pick` numbers the lanes of the first source's half, and then
    /// those of the second's.
    pub fn in_each_half(bytes: usize, lane: Width, pick: impl Fn(usize) -> usize) -> Picks {
        let count = HALF >> lane as usize;
        let pick =
            |at: usize| Pick::From(Side::BOTH[pick(at % count) / count], at / count * count + pick(at % count) % count);
        Picks::of_groups(lane, (0..bytes >> lane as usize).map(pick))
    }

    /// The position, source and byte of each pick that has a source.
    pub fn sources(&self) -> impl Iterator<Item = (usize, Side, usize)> + Clone {
        self.0.iter().enumerate().filter_map(|(at, pick)| pick.source().map(|(side, byte)| (at, side, byte)))
    }

    /// With what `map` makes of each pick that has a source, given its position.
    pub fn map(&self, mut map: impl FnMut(usize, Side, usize) -> Pick) -> Picks {
        Picks(std::array::from_fn(|at| self.0[at].source().map_or(self.0[at], |(side, byte)| map(at, side, byte))))
    }

    /// What comes from one source, as if it were the first, with `others` in place of the rest.
    pub fn only(&self, kept: Side, others: Pick) -> Picks {
        self.map(|_, side, byte| if side == kept { Pick::From(Side::First, byte) } else { others })
    }

    pub fn without_zeros(&self) -> Picks {
        Picks(self.0.map(|pick| if pick == Pick::Zero { Pick::Any } else { pick }))
    }

    pub fn reads(&self, side: Side) -> bool {
        self.sources().any(|source| source.1 == side)
    }

    pub fn has_zeros(&self) -> bool {
        self.0.contains(&Pick::Zero)
    }

    /// Whether each byte stays in its group of `size` bytes.
    pub fn stays_within(&self, size: usize) -> bool {
        self.sources().all(|(at, _, byte)| at / size == byte / size)
    }

    /// The blend that has each source's bytes where they are in it, if the two do not collide.
    pub fn blend_of_sources(&self) -> Option<Picks> {
        self.sources().try_fold(Picks::ANY, |mut blend, (_, side, byte)| {
            blend.0[byte] = blend.0[byte].merge(Pick::From(side, byte))?;
            Some(blend)
        })
    }

    /// The same as picks of groups of `size` bytes, if it moves only whole ones.
    pub fn groups(&self, size: usize) -> Option<ArrayVec<Pick, WHOLE>> {
        let group = |bytes: &[Pick]| {
            bytes.iter().enumerate().try_fold(Pick::Any, |group, (at, &pick)| match pick {
                Pick::From(side, byte) => group.merge(Pick::From(side, (byte % size == at).then_some(byte / size)?)),
                _ => group.merge(pick),
            })
        };
        self.0.chunks(size).map(group).collect()
    }

    /// Splits the picks from one source in two: a shuffle of its groups of `size` bytes, and then one in which no byte
    /// leaves its `span` of bytes. There is none if a span needs more groups than it holds.
    pub fn through_groups(
        &self,
        size: usize,
        span: usize,
        side: Side,
    ) -> Option<(ArrayVec<Option<usize>, WHOLE>, Picks)> {
        let (mut groups, mut rest) = (ArrayVec::from_iter((0..WHOLE / size).map(|_| None)), *self);
        for (at, _, byte) in self.sources().filter(|source| source.1 == side) {
            let mut places = at / span * span / size..(at / span + 1) * span / size;
            let place = places.find(|&place| groups[place].is_none_or(|group| group == byte / size))?;
            (groups[place], rest.0[at]) = (Some(byte / size), Pick::From(side, place * size + byte % size));
        }
        Some((groups, rest))
    }

    /// Splits the picks the other way round: a shuffle in which no byte leaves its half, and then one of its groups of
    /// `size` bytes. There is none if a group draws on both halves, or a half makes more groups than it holds.
    pub fn before_groups(&self, size: usize) -> Option<(Picks, Picks)> {
        let (mut first, mut order, mut filled) = (Picks::ANY, Picks::ANY, [0, 0]);
        for (bytes, order) in self.0.chunks(size).zip(order.0.chunks_mut(size)) {
            let mut halves = bytes.iter().filter_map(|pick| pick.source()).map(|(_, byte)| byte / HALF);
            let zeros_go = || bytes.contains(&Pick::Zero).then_some(usize::from(filled[1] < filled[0]));
            let Some(half) = halves.next().or_else(zeros_go) else { continue };
            if filled[half] == HALF || halves.any(|other| other != half) {
                return None;
            }
            let start = half * HALF + filled[half];
            first.0[start..][..size].copy_from_slice(bytes);
            (start..).zip(order).for_each(|(byte, pick)| *pick = Pick::From(Side::First, byte));
            filled[half] += size;
        }
        Some((first, order))
    }

    /// The low half, if its pattern serves for the high half too. No byte leaves its half.
    pub fn repeated(&self) -> Option<Picks> {
        let (local, mut pattern) = (self.map(|_, side, byte| Pick::From(side, byte % HALF)), Picks::ANY);
        for at in 0..HALF {
            pattern.0[at] = local.0[at].merge(local.0[HALF + at])?;
        }
        Some(pattern)
    }
}

/// The immediate with two bits for each of four groups, which number their sources modulo four.
pub(super) fn control(groups: &[Pick]) -> usize {
    let field = |(at, pick): (usize, &Pick)| (pick.source().map_or(at, |source| source.1) % 4) << (2 * at);
    groups.iter().take(4).enumerate().map(field).sum()
}
