//! The target's registers as regalloc2 sees them: each bank is one of its classes.

use regalloc2::{MachineEnv, PRegSet};
use tiedown_mir::{Bank, MachineFunction, PReg, RegClass, RegSet, RegisterFile, SubReg, VReg};

use crate::spill::Supply;

/// An instruction may need this many registers of one bank at once, besides fixed ones.
const MOST_AT_ONCE: usize = 5;
/// The quick tier keeps this many registers of each bank for short lives, and may give the rest to long ones.
const ENOUGH_FOR_LOCALS: usize = 8;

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
pub struct Demand {
    /// The registers that some operand is fixed in.
    pub fixed: RegSet,
    /// The widest value of each bank in bytes, or zero if it has none.
    pub bytes: [u8; 3],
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
        let pair = (0..file.registers.len() as u8).map(PReg).find(|&reg| !file.register(reg).parts.is_empty());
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
    pub fn overlapping(&self, regs: RegSet) -> RegSet {
        let Some(pairs) = self.pairs else { return regs };
        let units = regs.iter().fold(regs, |units, reg| units | self.file.units(reg));
        units | self.members(pairs).iter().filter(|&pair| !(self.file.units(pair) & units).is_empty()).collect()
    }

    /// `chosen`, with as many more of `available` as any instruction needs.
    pub fn topped_up(&self, chosen: RegSet, available: RegSet, demand: &Demand) -> RegSet {
        let chosen = chosen | (available & demand.fixed);
        self.file.banks.iter().fold(chosen, |kept, bank| {
            // A call with every argument register taken still needs one for its callee.
            let unfixed = usize::from(((chosen & bank.members) - demand.fixed).is_empty());
            let missing = MOST_AT_ONCE.saturating_sub((chosen & bank.members).len()).max(unfixed);
            kept | ((available & bank.members) - chosen).iter().take(missing).collect()
        })
    }

    /// As few of `available` as any instruction can work with, one callee-saved register of each bank among them.
    pub fn fewest(&self, available: RegSet, demand: &Demand, preserved: RegSet) -> RegSet {
        let saved = self.file.banks.iter().filter_map(|bank| (available & preserved & bank.members).iter().next());
        self.topped_up(RegSet::EMPTY, available, demand) | saved.collect()
    }

    /// Those of `local` that the single-pass allocator needs for the values that it sees.
    pub fn kept_for_locals(&self, local: RegSet, demand: &Demand) -> RegSet {
        self.file.banks.iter().fold(demand.fixed, |kept, bank| {
            let surplus = (local & bank.members).len().saturating_sub(ENOUGH_FOR_LOCALS);
            let unfixed = (local & bank.members) - demand.fixed;
            let spared: RegSet = unfixed.iter().take(surplus.min(unfixed.len().saturating_sub(1))).collect();
            kept | (unfixed - spared)
        })
    }

    pub fn supply(&self, regs: RegSet, preserved: RegSet) -> Supply {
        let banks = std::array::from_fn(|bank| self.file.banks.get(bank).map_or(RegSet::EMPTY, |it| it.members & regs));
        Supply { banks, preserved }
    }

    /// The description of `available` for regalloc2, which tries those that need no saving first.
    pub fn environment(&self, available: RegSet, preserved: RegSet) -> MachineEnv {
        let by_class = |regs: RegSet| {
            std::array::from_fn(|bank| {
                self.file.banks.get(bank).map_or(PRegSet::empty(), |bank| self.foreign_set(regs & bank.members))
            })
        };
        MachineEnv {
            preferred_regs_by_class: by_class(available - preserved),
            non_preferred_regs_by_class: by_class(available & preserved),
            scratch_by_class: [None; 3],
            fixed_stack_slots: Vec::new(),
        }
    }

    pub fn foreign_set(&self, regs: RegSet) -> PRegSet {
        let mut set = PRegSet::empty();
        for (index, bank) in (0..).zip(self.file.banks) {
            (regs & bank.members).iter().for_each(|reg| set.add(foreign(reg, Bank(index))));
        }
        set
    }
}

/// regalloc2's name for a bank.
#[inline]
pub fn foreign_class(bank: Bank) -> regalloc2::RegClass {
    match bank.0 {
        0 => regalloc2::RegClass::Int,
        1 => regalloc2::RegClass::Float,
        _ => regalloc2::RegClass::Vector,
    }
}

/// regalloc2's name for a register.
#[inline]
pub fn foreign(reg: PReg, bank: Bank) -> regalloc2::PReg {
    regalloc2::PReg::new(reg.0.into(), foreign_class(bank))
}

/// The register that regalloc2 means.
#[inline]
pub fn native(reg: regalloc2::PReg) -> PReg {
    PReg(reg.hw_enc() as u8)
}
