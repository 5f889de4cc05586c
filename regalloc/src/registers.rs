//! The target's registers, by bank.

use std::ops::{Index, IndexMut};

use tiedown_mir::{Bank, MachineFunction, PReg, RegClass, RegSet, RegisterFile, SubReg, VReg};

/// An instruction may need this many registers of one bank at once, besides fixed ones.
const MOST_AT_ONCE: usize = 5;
/// The quick tier keeps half of each bank for short lives, or this many if that is more. It may give the rest to long ones.
const LEAST_FOR_LOCALS: usize = 6;

pub const BANKS: [Bank; 3] = [Bank(0), Bank(1), Bank(2)];

/// Something for each bank.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ByBank<T>(pub [T; 3]);

impl<T> ByBank<T> {
    #[inline]
    pub fn from_fn(mut item: impl FnMut(Bank) -> T) -> Self {
        ByBank([item(Bank(0)), item(Bank(1)), item(Bank(2))])
    }
}

impl ByBank<i32> {
    #[inline]
    pub fn max(self, other: Self) -> Self {
        Self::from_fn(|bank| self[bank].max(other[bank]))
    }
}

impl<T> Index<Bank> for ByBank<T> {
    type Output = T;
    #[inline]
    fn index(&self, bank: Bank) -> &T {
        &self.0[usize::from(bank.0)]
    }
}

impl<T> IndexMut<Bank> for ByBank<T> {
    #[inline]
    fn index_mut(&mut self, bank: Bank) -> &mut T {
        &mut self.0[usize::from(bank.0)]
    }
}

/// The registers on offer to one function.
#[derive(Clone, Copy, Default)]
pub struct Supply {
    pub banks: ByBank<RegSet>,
    /// Those that the function must save before it uses them.
    pub preserved: RegSet,
}

impl Supply {
    #[inline]
    pub fn all(&self) -> RegSet {
        self.banks.0.into_iter().fold(RegSet::EMPTY, RegSet::union)
    }

    /// How many registers of each bank are not among `taken`.
    #[inline]
    pub fn without(&self, taken: RegSet) -> ByBank<i32> {
        ByBank::from_fn(|bank| (self.banks[bank] - taken).len() as i32)
    }
}

/// The set of just `reg`.
#[inline]
pub fn only(reg: PReg) -> RegSet {
    RegSet::EMPTY.with(reg)
}

#[derive(Clone, Copy)]
pub struct Class {
    pub bank: Bank,
    pub bytes: u8,
    /// Its members, unless they are all of the bank.
    pub narrow: Option<RegSet>,
}

/// Answers about the target's registers, from small tables.
pub struct Registers {
    pub file: &'static RegisterFile,
    classes: Vec<Class>,
    /// For each subregister index that names a register of its own, that register's bank.
    half_banks: Vec<Option<Bank>>,
    /// The bank that is made of pairs.
    pub pairs: Option<Bank>,
}

/// What a function asks of the registers.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    /// The registers that some operand is fixed in.
    pub fixed: RegSet,
    /// The widest value of each bank in bytes, or zero if it has none.
    pub bytes: ByBank<u8>,
}

impl Registers {
    pub fn new(file: &'static RegisterFile) -> Self {
        let class = |class: &tiedown_mir::registers::ClassDesc| Class {
            bank: class.bank,
            bytes: class.bits.div_ceil(8) as u8,
            narrow: Some(class.members).filter(|&members| members != file.banks[usize::from(class.bank.0)].members),
        };
        let half_bank = |index: usize| {
            let whole = file.subreg(SubReg(index as u8))?.within.iter().next()?;
            file.bank_of(*file.register(whole).parts.first()?)
        };
        let pair = file.pairs().iter().next();
        Registers {
            file,
            classes: file.classes.iter().map(class).collect(),
            half_banks: (0..=file.subregs.len()).map(half_bank).collect(),
            pairs: pair.and_then(|pair| file.bank_of(pair)),
        }
    }

    #[inline]
    pub fn class(&self, f: &MachineFunction, vreg: VReg) -> Class {
        self.classes[usize::from(f.vregs[vreg].class.unwrap_or(RegClass(0)).0)]
    }

    #[inline]
    pub fn bank(&self, f: &MachineFunction, vreg: VReg) -> Bank {
        self.class(f, vreg).bank
    }

    /// The members of the class of `vreg`, unless they are all of its bank.
    #[inline]
    pub fn narrow(&self, f: &MachineFunction, vreg: VReg) -> Option<RegSet> {
        self.class(f, vreg).narrow
    }

    #[inline]
    pub fn is_narrow(&self, f: &MachineFunction, vreg: VReg) -> bool {
        self.narrow(f, vreg).is_some()
    }

    /// Whether `sub` names a register of its own, and not a narrower view of the same one.
    #[inline]
    pub fn is_half(&self, sub: SubReg) -> bool {
        !sub.is_whole() && self.half_banks[usize::from(sub.0)].is_some()
    }

    #[inline]
    pub fn bank_of_part(&self, f: &MachineFunction, vreg: VReg, sub: SubReg) -> Bank {
        self.half_banks[usize::from(sub.0)].unwrap_or_else(|| self.bank(f, vreg))
    }

    pub fn members(&self, bank: Bank) -> RegSet {
        self.file.banks[usize::from(bank.0)].members
    }

    /// The class with every register of `bank`, at its full width.
    pub fn widest_class(&self, bank: Bank) -> RegClass {
        let whole = (0..).zip(&self.classes).filter(|(_, class)| class.bank == bank && class.narrow.is_none());
        RegClass(whole.max_by_key(|(_, class)| class.bytes).map_or(0, |(index, _)| index))
    }

    /// `regs` with every register that overlaps one of them.
    #[inline]
    pub fn overlapping(&self, regs: RegSet) -> RegSet {
        let Some(pairs) = self.pairs else { return regs };
        let units = regs.iter().fold(regs, |units, reg| units | self.file.units(reg));
        units | self.members(pairs).iter().filter(|&pair| !(self.file.units(pair) & units).is_empty()).collect()
    }

    /// `chosen`, with as many more of `available` as any instruction needs.
    pub fn topped_up(&self, chosen: RegSet, available: RegSet, usage: &Usage) -> RegSet {
        let chosen = chosen | (available & usage.fixed);
        self.file.banks.iter().fold(chosen, |kept, bank| {
            // A call with every argument register taken still needs one for its callee.
            let unfixed = usize::from(((chosen & bank.members) - usage.fixed).is_empty());
            let missing = MOST_AT_ONCE.saturating_sub((chosen & bank.members).len()).max(unfixed);
            kept | ((available & bank.members) - chosen).iter().take(missing).collect()
        })
    }

    /// As few of `available` as any instruction can work with, one callee-saved register of each bank among them.
    pub fn fewest(&self, available: RegSet, usage: &Usage, preserved: RegSet) -> RegSet {
        let saved = self.file.banks.iter().filter_map(|bank| (available & preserved & bank.members).iter().next());
        self.topped_up(RegSet::EMPTY, available, usage) | saved.collect()
    }

    /// Those of `local` that runs need for their own values.
    pub fn kept_for_locals(&self, local: RegSet, usage: &Usage) -> RegSet {
        self.file.banks.iter().fold(usage.fixed, |kept, bank| {
            let count = (local & bank.members).len();
            let surplus = count.saturating_sub(LEAST_FOR_LOCALS.max(count / 2));
            let unfixed = (local & bank.members) - usage.fixed;
            let spared: RegSet = unfixed.iter().take(surplus.min(unfixed.len().saturating_sub(1))).collect();
            kept | (unfixed - spared)
        })
    }

    pub fn supply(&self, regs: RegSet, preserved: RegSet) -> Supply {
        let members = |bank: Bank| self.file.banks.get(usize::from(bank.0)).map_or(RegSet::EMPTY, |it| it.members);
        Supply { banks: ByBank::from_fn(|bank| members(bank) & regs), preserved }
    }
}
