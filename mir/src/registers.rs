//! A target's registers, classes and subregister indices, and the questions that passes ask about them.

use std::ops::{BitAnd, BitOr, BitOrAssign, Sub};

/// A physical register: an index below 64 into the target's [`RegisterFile::registers`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct PReg(pub u8);

/// An index into the target's [`RegisterFile::classes`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct RegClass(pub u8);

/// A part of a register: the whole, or one more than an index into [`RegisterFile::subregs`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SubReg(pub u8);

/// One of at most three sets of registers that the allocator fills separately.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Bank(pub u8);

impl SubReg {
    /// No subregister.
    pub const WHOLE: SubReg = SubReg(0);

    /// Whether this is the whole register.
    #[inline]
    pub const fn is_whole(self) -> bool {
        self.0 == 0
    }
}

/// A set of physical registers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct RegSet(pub u64);

impl RegSet {
    /// No register.
    pub const EMPTY: RegSet = RegSet(0);

    /// These registers.
    pub const fn of(mut regs: &[PReg]) -> RegSet {
        let mut set = RegSet::EMPTY;
        while let [first, rest @ ..] = regs {
            (set, regs) = (set.with(*first), rest);
        }
        set
    }

    /// The registers from `first` to `last`, inclusive.
    pub const fn range(first: PReg, last: PReg) -> RegSet {
        RegSet(u64::MAX >> (63 - last.0) & u64::MAX << first.0)
    }

    /// The set with `reg` added.
    #[inline]
    pub const fn with(self, reg: PReg) -> RegSet {
        RegSet(self.0 | 1 << reg.0)
    }

    /// The registers in either set.
    #[inline]
    pub const fn union(self, other: RegSet) -> RegSet {
        RegSet(self.0 | other.0)
    }

    /// The registers that are not in `other`.
    #[inline]
    pub const fn without(self, other: RegSet) -> RegSet {
        RegSet(self.0 & !other.0)
    }

    /// Whether `reg` is in the set.
    #[inline]
    pub const fn contains(self, reg: PReg) -> bool {
        self.0 >> reg.0 & 1 != 0
    }

    /// Whether every register here is in `other`.
    #[inline]
    pub const fn is_subset(self, other: RegSet) -> bool {
        self.without(other).is_empty()
    }

    /// Whether there is no register.
    #[inline]
    pub const fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// The number of registers.
    #[inline]
    pub const fn len(self) -> usize {
        self.0.count_ones() as usize
    }

    /// The registers, lowest first.
    #[inline]
    pub fn iter(mut self) -> impl Iterator<Item = PReg> + Clone {
        std::iter::from_fn(move || {
            let lowest = (!self.is_empty()).then(|| PReg(self.0.trailing_zeros() as u8))?;
            self.0 &= self.0 - 1;
            Some(lowest)
        })
    }
}

impl BitOr for RegSet {
    type Output = RegSet;
    #[inline]
    fn bitor(self, other: RegSet) -> RegSet {
        self.union(other)
    }
}

impl BitOrAssign for RegSet {
    #[inline]
    fn bitor_assign(&mut self, other: RegSet) {
        *self = self.union(other);
    }
}

impl BitAnd for RegSet {
    type Output = RegSet;
    #[inline]
    fn bitand(self, other: RegSet) -> RegSet {
        RegSet(self.0 & other.0)
    }
}

impl Sub for RegSet {
    type Output = RegSet;
    #[inline]
    fn sub(self, other: RegSet) -> RegSet {
        self.without(other)
    }
}

impl FromIterator<PReg> for RegSet {
    fn from_iter<I: IntoIterator<Item = PReg>>(regs: I) -> RegSet {
        regs.into_iter().fold(RegSet::EMPTY, RegSet::with)
    }
}

/// A physical register.
#[derive(Clone, Copy, Debug)]
pub struct RegDesc {
    /// Its name in the text form, after `$`.
    pub name: &'static str,
    /// Its number in unwind tables and stack maps.
    pub dwarf: u16,
    /// The registers that it is made of, lowest part first. Empty unless it is a pair.
    pub parts: &'static [PReg],
}

/// The registers of one bank.
#[derive(Clone, Copy, Debug)]
pub struct BankDesc {
    /// The registers, reserved ones included. Moves and spills carry a whole register, whatever its class.
    pub members: RegSet,
}

/// Registers that are interchangeable at one width. Classes of different widths may have the same members.
#[derive(Clone, Copy, Debug)]
pub struct ClassDesc {
    /// Its name in the text form.
    pub name: &'static str,
    /// The bank that the members are in.
    pub bank: Bank,
    /// How many bits a value of the class has. A spill slot holds the widest class of its bank in the function.
    pub bits: u16,
    /// The registers that a value of the class may be in.
    pub members: RegSet,
}

/// A range of bits within a register.
#[derive(Clone, Copy, Debug)]
pub struct SubRegDesc {
    /// Its name in the text form, after `.`.
    pub name: &'static str,
    /// The lowest bit.
    pub offset: u16,
    /// The width.
    pub bits: u16,
    /// The registers that have this part. In a pair it is one of [`RegDesc::parts`]; otherwise it is the same register
    /// seen more narrowly, and starts at bit zero.
    pub within: RegSet,
}

/// Everything about a target's registers.
#[derive(Debug)]
pub struct RegisterFile {
    /// By [`PReg`].
    pub registers: &'static [RegDesc],
    /// By [`Bank`]. Bank zero holds pointers.
    pub banks: &'static [BankDesc],
    /// By [`RegClass`].
    pub classes: &'static [ClassDesc],
    /// By [`SubReg`], less one.
    pub subregs: &'static [SubRegDesc],
}

impl RegisterFile {
    /// The description of a register.
    #[inline]
    pub fn register(&self, reg: PReg) -> &RegDesc {
        &self.registers[usize::from(reg.0)]
    }

    /// The description of a class.
    #[inline]
    pub fn class(&self, class: RegClass) -> &ClassDesc {
        &self.classes[usize::from(class.0)]
    }

    /// The description of a subregister index, unless it is the whole.
    #[inline]
    pub fn subreg(&self, sub: SubReg) -> Option<&SubRegDesc> {
        self.subregs.get(usize::from(sub.0).wrapping_sub(1))
    }

    /// The bank that `reg` is in, if it is in any.
    pub fn bank_of(&self, reg: PReg) -> Option<Bank> {
        self.banks.iter().position(|bank| bank.members.contains(reg)).map(|index| Bank(index as u8))
    }

    /// The physical register that holds this part of `reg`, if it has such a part.
    #[inline]
    pub fn part_of(&self, reg: PReg, sub: SubReg) -> Option<PReg> {
        let Some(part) = self.subreg(sub) else { return Some(reg) };
        let parts = self.register(reg).parts;
        part.within.contains(reg).then(|| parts.get(usize::from(part.offset / part.bits)).copied().unwrap_or(reg))
    }

    /// The registers that are made of others. They fill banks of their own.
    pub fn pairs(&self) -> RegSet {
        let is_divisible =
            |members: &RegSet| members.iter().next().is_some_and(|it| !self.register(it).parts.is_empty());
        self.banks.iter().map(|bank| bank.members).filter(is_divisible).fold(RegSet::EMPTY, RegSet::union)
    }

    /// The indivisible registers that `reg` covers.
    #[inline]
    pub fn units(&self, reg: PReg) -> RegSet {
        match self.register(reg).parts {
            [] => RegSet::EMPTY.with(reg),
            parts => RegSet::of(parts),
        }
    }

    /// Whether every register of `inner` serves where `outer` is needed.
    pub fn is_subclass(&self, inner: RegClass, outer: RegClass) -> bool {
        let (inner, outer) = (self.class(inner), self.class(outer));
        inner.bits == outer.bits && inner.members.is_subset(outer.members)
    }

    /// The largest class that is a subclass of both.
    pub fn common_subclass(&self, a: RegClass, b: RegClass) -> Option<RegClass> {
        if a == b {
            return Some(a);
        }
        self.largest_class(|class| self.is_subclass(class, a) && self.is_subclass(class, b))
    }

    /// Whether the `sub` part of every register in `class` serves where `needed` is needed.
    pub fn part_fits(&self, class: RegClass, sub: SubReg, needed: RegClass) -> bool {
        let Some(part) = self.subreg(sub) else { return self.is_subclass(class, needed) };
        let (class, needed) = (self.class(class), self.class(needed));
        part.bits == needed.bits
            && part.bits < class.bits
            && class.members.iter().all(|reg| self.part_of(reg, sub).is_some_and(|reg| needed.members.contains(reg)))
    }

    /// The largest subclass of `class` whose `sub` parts are all in `needed`.
    pub fn matching_super_class(&self, class: RegClass, needed: RegClass, sub: SubReg) -> Option<RegClass> {
        self.largest_class(|candidate| self.is_subclass(candidate, class) && self.part_fits(candidate, sub, needed))
    }

    /// The smallest class that holds the `sub` part of every register in `class`.
    pub fn class_of_part(&self, class: RegClass, sub: SubReg) -> Option<RegClass> {
        let holds = self.all_classes().filter(|&candidate| self.part_fits(class, sub, candidate));
        holds.min_by_key(|&candidate| self.class(candidate).members.len())
    }

    /// The index that names the `inner` part of the `outer` part of a register.
    pub fn compose(&self, outer: SubReg, inner: SubReg) -> Option<SubReg> {
        let (Some(a), Some(b)) = (self.subreg(outer), self.subreg(inner)) else { return Some(outer.max(inner)) };
        let composed = |sub: &SubRegDesc| sub.offset == a.offset + b.offset && sub.bits == b.bits;
        let index = self.subregs.iter().position(composed).filter(|_| b.offset + b.bits <= a.bits)?;
        Some(SubReg(index as u8 + 1))
    }

    /// Every class.
    pub fn all_classes(&self) -> impl DoubleEndedIterator<Item = RegClass> + use<> {
        (0..self.classes.len() as u8).map(RegClass)
    }

    fn largest_class(&self, accept: impl Fn(RegClass) -> bool) -> Option<RegClass> {
        self.all_classes().rev().filter(|&class| accept(class)).max_by_key(|&class| self.class(class).members.len())
    }
}
