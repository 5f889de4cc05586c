//! How soon a value will be wanted: exactly within a block, and as a chance beyond it.

use crate::input::Node;

/// Keeps the arithmetic clear of subnormal numbers, which are slow.
const LEAST: f32 = 1e-12;

/// The next use of a value in the block at hand. Sooner ones are less.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NextUse(u32);

impl NextUse {
    /// There is none in the block, but the value is live out of it.
    pub const LATER: NextUse = NextUse(u32::MAX - 2);
    /// The value is only shown to the runtime from here on.
    pub const SHOWN: NextUse = NextUse(u32::MAX - 1);
    /// The value is dead.
    pub const NEVER: NextUse = NextUse(u32::MAX);

    #[inline]
    pub fn at(node: Node) -> NextUse {
        NextUse(node.as_u32())
    }

    #[inline]
    pub fn node(self) -> Option<Node> {
        (self < NextUse::LATER).then(|| Node::from_u32(self.0))
    }
}

/// What stands for a next-use distance where paths branch: two chances of a use, each fading with distance.
#[derive(Clone, Copy, Debug, Default)]
pub struct Urgency {
    /// That the value is used at all. This fades slowly.
    pub ever: f32,
    /// That it is used before the next call. This fades quickly.
    pub soon: f32,
}

impl Urgency {
    /// At `from`, of a use at `to`, given the first call at or after `from`.
    #[inline]
    pub fn between(from: Node, to: Node, call: Node) -> Urgency {
        let nodes = (to.as_u32() - from.as_u32()) as f32;
        let soon = 1.0 / (1.0 + nodes * 0.016);
        Urgency { ever: 1.0 / (1.0 + nodes * 0.004), soon: if call < to { 0.0 } else { soon * soon } }
    }

    /// Before a stretch of code, of what has `self` after it. `stretch` is that of a use at its end.
    #[inline]
    pub fn beyond(self, stretch: Urgency) -> Urgency {
        // `f32::max` and `min` take several instructions to deal with NaN.
        let floor = |chance: f32| if chance > LEAST { chance } else { LEAST };
        Urgency { ever: floor(self.ever * stretch.ever), soon: floor(self.soon * stretch.soon) }
    }

    #[inline]
    pub fn times(self, chance: f32) -> Urgency {
        Urgency { ever: self.ever * chance, soon: self.soon * chance }
    }

    #[inline]
    pub fn plus(self, other: Urgency) -> Urgency {
        let cap = |chance: f32| if chance < 1.0 { chance } else { 1.0 };
        Urgency { ever: cap(self.ever + other.ever), soon: cap(self.soon + other.soon) }
    }

    /// One number to compare values by.
    #[inline]
    pub fn weight(self) -> f32 {
        self.ever + 3.0 * self.soon
    }
}
