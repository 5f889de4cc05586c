//! Figures that tell how hard a function was to allocate.

use tiedown_mir::analysis::{Analyses, Pressure};
use tiedown_mir::{Inst, MachineFunction, Opcode, Operand, RegisterFile};

/// What allocation added to a function, or to one instruction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SpillCounts {
    /// Instructions that write a spill slot.
    pub spills: u32,
    /// Instructions that read one, with those that fold the load.
    pub reloads: u32,
    /// Copies between registers.
    pub moves: u32,
}

impl SpillCounts {
    /// The counts of one allocated instruction. A call's slots are only shown to the runtime, so they do not count.
    pub fn of(f: &MachineFunction, inst: Inst) -> Self {
        let has_slot = |operands: &[Operand]| {
            !f.opcode(inst).is_call() && operands.iter().any(|operand| matches!(operand, Operand::Slot(..)))
        };
        let is_move =
            f.opcode(inst) == Opcode::COPY && matches!(f.operands(inst), [Operand::Phys(..), Operand::Phys(..)]);
        SpillCounts {
            spills: has_slot(f.defs(inst)).into(),
            reloads: has_slot(f.uses(inst)).into(),
            moves: is_move.into(),
        }
    }
}

impl std::ops::Add for SpillCounts {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        SpillCounts {
            spills: self.spills + other.spills,
            reloads: self.reloads + other.reloads,
            moves: self.moves + other.moves,
        }
    }
}

/// The static counts of an allocated function.
pub fn count_spills(f: &MachineFunction) -> SpillCounts {
    let insts = f.layout.iter().flat_map(|&block| f.insts(block));
    insts.fold(SpillCounts::default(), |total, &inst| total + SpillCounts::of(f, inst))
}

/// The most virtual registers of each bank that are live at once, in a function that is not yet allocated.
pub fn peak_pressure(f: &MachineFunction, file: &RegisterFile) -> Pressure {
    let (mut analyses, mut live, mut peak) = (Analyses::default(), Default::default(), Pressure::default());
    let (cfg, liveness) = analyses.liveness(f);
    for &block in cfg.rpo() {
        liveness.pressure(f, file, block, &mut live, |_, here| {
            peak = std::array::from_fn(|bank| peak[bank].max(here[bank]))
        });
    }
    peak
}

#[cfg(feature = "core-time")]
thread_local! {
    static CORE_TIME: std::cell::Cell<std::time::Duration> = Default::default();
}

/// The time that this thread has spent inside regalloc2 since it last asked.
#[cfg(feature = "core-time")]
pub fn take_core_time() -> std::time::Duration {
    CORE_TIME.take()
}

/// Runs regalloc2.
pub(crate) fn in_core<T>(run: impl FnOnce() -> T) -> T {
    #[cfg(feature = "core-time")]
    let start = std::time::Instant::now();
    let result = run();
    #[cfg(feature = "core-time")]
    CORE_TIME.set(CORE_TIME.get() + start.elapsed());
    result
}
