//! The target's registers as regalloc2 sees them, and the choice of those that a function may use.
//!
//! Each bank is one of regalloc2's classes, which must not overlap. Where a bank is made of pairs from another, each
//! function gets a division of the file that suits its pressure, made apart for caller-saved and callee-saved
//! registers. Registers that an operand is fixed in stay on their side.

use regalloc2::{MachineEnv, PRegSet};
use tiedown_mir::analysis::{Liveness, Pressure};
use tiedown_mir::collections::SparseSet;
use tiedown_mir::{
    Bank, Block, Conv, MachineFunction, PReg, RegClass, RegSet, RegisterFile, SubReg, Target, VReg, lower,
};

/// An instruction may need this many registers of one bank at once, besides fixed ones.
const MOST_AT_ONCE: usize = 4;

#[derive(Clone, Copy)]
struct Class {
    bank: Bank,
    bytes: u8,
    /// Its members, unless they are all of the bank.
    narrow: Option<RegSet>,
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
    /// The members of the narrow classes in use.
    pub narrow: RegSet,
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
    fn class(&self, f: &MachineFunction, vreg: VReg) -> Class {
        self.classes[usize::from(f.vregs[vreg].class.unwrap_or(RegClass(0)).0)]
    }

    #[inline]
    pub fn bank(&self, f: &MachineFunction, vreg: VReg) -> Bank {
        self.class(f, vreg).bank
    }

    #[inline]
    pub fn bytes(&self, f: &MachineFunction, vreg: VReg) -> u8 {
        self.class(f, vreg).bytes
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

    /// The registers that `f` may use, no two of which overlap.
    pub fn available(&self, f: &MachineFunction, target: &dyn Target, peaks: impl FnOnce() -> Peaks) -> RegSet {
        let all = target.allocatable(f) - self.overlapping(lower::reserved(f, target.abi()));
        let Some(bank) = self.pairs else { return all };
        let (peaks, pair_regs) = (peaks(), self.members(bank));
        let pairs = usize::from(bank.0);
        let convention = target.convention(Conv::C);
        let singles_only = self.overlapping((peaks.fixed | RegSet::of(convention.int_args)) - pair_regs);
        let mut chosen = (peaks.fixed | peaks.narrow) & ((all & pair_regs) - singles_only);
        let mut divide = |pool: RegSet, singles: u32, wanted: u32, least: usize| {
            // Spare registers are shared out evenly, and so is a shortage.
            let units = (pool & self.members(Bank(0))).len() as u32;
            let count = (units * wanted + singles / 2).checked_div(singles + 2 * wanted).unwrap_or(0);
            let free = (pool & pair_regs) - singles_only;
            chosen |= free.iter().take((count as usize).max(least)).collect();
        };
        let (saved, any_pairs) = (all & convention.preserved, peaks.overall[pairs] > 0);
        // Values that no call crosses overflow into the callee-saved registers.
        let spare_singles = peaks.overall[0].saturating_sub(8).max(peaks.across_calls[0]);
        let spare_pairs = peaks.overall[pairs].saturating_sub(MOST_AT_ONCE as u32).max(peaks.across_calls[pairs]);
        divide(saved, spare_singles, spare_pairs, 0);
        let least = if any_pairs { (peaks.at_once as usize).max(1) } else { 0 };
        let scratch = all - saved;
        divide(scratch, peaks.overall[0] + 2, peaks.overall[pairs], least);
        let mut others = ((all & pair_regs) - singles_only - chosen).iter();
        while chosen.len() < least
            && let Some(pair) = others.next()
        {
            chosen = chosen.with(pair);
        }
        // A call with every argument register taken still needs one for its callee.
        let mut spare = (chosen - peaks.fixed).iter().last();
        if (all & self.members(Bank(0))) - self.overlapping(chosen) - singles_only != RegSet::EMPTY {
            spare = None;
        }
        chosen = chosen - spare.into_iter().collect();
        (all - self.overlapping(chosen) - pair_regs) | chosen
    }

    /// As few of `available` as any instruction can work with.
    pub fn fewest(&self, available: RegSet, demand: &Demand, preserved: RegSet) -> RegSet {
        let needed = available & (demand.fixed | demand.narrow);
        self.file.banks.iter().fold(needed, |kept, bank| {
            let rest = (available & bank.members) - needed;
            let extra = MOST_AT_ONCE.saturating_sub((needed & bank.members).len()).max(1);
            let saved: RegSet = (rest & preserved).iter().take(1).collect();
            let scratch = (rest - preserved).iter().chain(((rest & preserved) - saved).iter());
            kept | saved | scratch.take(extra).collect()
        })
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
    [regalloc2::RegClass::Int, regalloc2::RegClass::Float, regalloc2::RegClass::Vector][usize::from(bank.0)]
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

/// What decides a function's division between singles and pairs.
#[derive(Clone, Copy, Debug, Default)]
pub struct Peaks {
    overall: Pressure,
    across_calls: Pressure,
    /// The most pairs that one instruction names.
    at_once: u32,
    fixed: RegSet,
    narrow: RegSet,
}

impl Peaks {
    pub fn of(
        f: &MachineFunction,
        registers: &Registers,
        blocks: &[Block],
        liveness: &Liveness,
        live: &mut SparseSet<VReg>,
    ) -> Self {
        let mut peaks = Peaks::default();
        let raise = |peak: &mut Pressure, pressure: Pressure| {
            *peak = std::array::from_fn(|bank| peak[bank].max(pressure[bank]))
        };
        for &block in blocks {
            liveness.pressure(f, registers.file, block, live, |inst, mut pressure| {
                let mut pairs = 0;
                for operand in f.operands(inst) {
                    let tiedown_mir::Operand::Reg(reg) = operand else { continue };
                    let bank = registers.bank(f, reg.vreg);
                    pairs += u32::from(Some(bank) == registers.pairs);
                    peaks.fixed |= reg.fixed.into_iter().collect();
                    peaks.narrow |= registers.narrow(f, reg.vreg).unwrap_or_default();
                    peaks.overall[usize::from(bank.0)] = peaks.overall[usize::from(bank.0)].max(1);
                }
                raise(&mut peaks.overall, pressure);
                if f.opcode(inst).is_call() {
                    let results = f.defs(inst).iter().filter(|def| !def.is_tied()).count() as u32;
                    pressure[0] = pressure[0].saturating_sub(results);
                    raise(&mut peaks.across_calls, pressure);
                }
                peaks.at_once = peaks.at_once.max(pairs);
            });
        }
        // Any use of a single may turn out to be the half of a pair.
        peaks.at_once = (peaks.at_once + 2)
            .max(peaks.overall[registers.pairs.map_or(0, |bank| bank.0.into())] + 1)
            .min(MOST_AT_ONCE as u32);
        peaks
    }
}
