//! What an instruction does besides computing its results.
//!
//! This is the one place that knows. Whatever moves, merges, rebuilds, folds or drops an instruction asks
//! [`MachineFunction::effects`], and has no rules of its own about memory, traps or references. The design is B3's.
//!
//! A moving collector is modelled as a writer. Every safepoint writes [`Regions::ADDRESSES`], and whatever would give
//! other bits once objects have moved reads it. So between two safepoints casts and comparisons of references merge and
//! cancel like any other operation, and none crosses one. [`Epochs`](crate::analysis::Epochs) tells whether one lies
//! between two places.

mod place;
mod region;

pub use place::Place;
pub use region::{CallEffects, Region, RegionSet};

use crate::opcode::GENERIC;
use crate::{Flags, Inst, InstData, InstDesc, IntCond, MachineFunction, Opcode, Operand, Ordering, Safepoint, Traits};

bitflags::bitflags! {
    /// A set of abstract regions. Two instructions are independent unless one writes a region that the other touches.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Regions: u32 {
        /// Where the collector's objects are.
        const ADDRESSES = 1;
        /// Which references are valid: after a safepoint, only those that it relocated.
        const ROOTS = 1 << 1;
        /// The stack pointer.
        const STACK_POINTER = 1 << 2;
        /// The pinned registers.
        const PINNED = 1 << 3;
        /// Which thread runs the function. A call that suspends it may change that.
        const THREAD = 1 << 4;
        /// Which memory exists. A call may free some, and so may another thread after an atomic access.
        const LIFETIMES = 1 << 5;
        /// All that loads and stores reach. It has many bits so that it can be divided, and is tested with `intersects`.
        const MEMORY = u32::MAX << 6;

        /// What only a safepoint writes.
        const COLLECTOR = Self::ADDRESSES.bits() | Self::ROOTS.bits();
    }
}

/// What one instruction does besides computing its results.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Effects {
    /// What it reads.
    pub reads: Regions,
    /// What it may change.
    pub writes: Regions,
    /// Control may not reach the next instruction: it branches, traps, throws or never returns.
    pub exits: bool,
    /// It is only valid on the paths where it stands, because a branch above it may be what makes it safe.
    pub control_dependent: bool,
    /// Its place is part of its meaning, so it is never moved or merged.
    pub anchored: bool,
}

impl Effects {
    /// Those of arithmetic.
    pub const NONE: Effects = Effects {
        reads: Regions::empty(),
        writes: Regions::empty(),
        exits: false,
        control_dependent: false,
        anchored: false,
    };

    /// What others may have changed by the time that an ordered access is done.
    const SYNCHRONISED: Regions = Regions::MEMORY.union(Regions::LIFETIMES);

    /// Those of a call that is no safepoint.
    const LEAF_CALL: Effects = Effects {
        reads: Regions::all(),
        writes: Regions::all().difference(Regions::COLLECTOR),
        exits: true,
        control_dependent: true,
        anchored: true,
    };

    /// Whether it stays even if nothing reads its results.
    #[inline]
    pub const fn must_stay(self) -> bool {
        self.exits || !self.writes.is_empty()
    }

    /// Whether it may be made later than it stands, past whatever does not write what it reads.
    #[inline]
    pub const fn is_movable(self) -> bool {
        !self.must_stay() && !self.anchored
    }

    /// Whether it is movable, and its results follow from its operands and at most from where objects are.
    #[inline]
    pub const fn is_computation(self) -> bool {
        self.is_movable() && Regions::COLLECTOR.contains(self.reads)
    }

    /// Whether it is movable, and may also run on paths where it did not.
    #[inline]
    pub const fn is_speculatable(self) -> bool {
        self.is_movable() && !self.control_dependent
    }

    /// Whether it may move down past instructions that write `written`.
    #[inline]
    pub const fn may_sink_past(self, written: Regions) -> bool {
        self.is_movable() && !self.reads.intersects(written)
    }

    /// What its results depend on. It reads the rest only to be valid: it must run before they change, but an earlier
    /// result holds beyond.
    #[inline]
    pub const fn inputs(self) -> Regions {
        self.reads.difference(Regions::ROOTS.union(Regions::LIFETIMES))
    }

    /// Whether objects may move during it.
    #[inline]
    pub const fn is_safepoint(self) -> bool {
        self.writes.contains(Regions::ADDRESSES)
    }

    /// Whether it could see or change the order of writes to `regions`. Whoever catches a trap sees everything.
    #[inline]
    pub const fn observes(self, regions: Regions) -> bool {
        self.exits || self.reads.union(self.writes).intersects(regions)
    }

    /// What a row of an instruction table says, before the operands and flags are known.
    const fn of_row(desc: &InstDesc) -> Effects {
        let traits = desc.traits;
        if traits.contains(Traits::CALL) {
            return Effects::LEAF_CALL;
        }
        let (reads, writes) = (traits.contains(Traits::READS), traits.contains(Traits::WRITES));
        let exits = traits.intersects(Traits::TERMINATOR.union(Traits::MAY_TRAP));
        // A collector rewrites the fields that hold addresses, and any access may be to one of those.
        let touched = if reads || writes { Regions::COLLECTOR.union(Regions::LIFETIMES) } else { Regions::empty() };
        Effects {
            reads: if reads { touched.union(Regions::MEMORY) } else { touched },
            writes: if writes { Regions::MEMORY } else { Regions::empty() },
            exits,
            control_dependent: reads || writes || exits,
            anchored: traits.contains(Traits::TERMINATOR),
        }
    }

    const fn of_opcode(opcode: Opcode) -> Effects {
        use Opcode as O;
        let state = Effects { control_dependent: true, ..Effects::NONE };
        match opcode {
            O::PARAMS => Effects::LEAF_CALL,
            O::PHI | O::IMPLICIT_DEF | O::FRAME_ADDRESS | O::RETURN_ADDRESS => Effects { anchored: true, ..state },
            O::ALLOCA => Effects { reads: Regions::STACK_POINTER, writes: Regions::STACK_POINTER, ..state },
            O::STACK_SAVE => Effects { reads: Regions::STACK_POINTER, ..state },
            O::STACK_RESTORE => Effects { writes: Regions::STACK_POINTER.union(Effects::SYNCHRONISED), ..state },
            O::FENCE => Effects { writes: Effects::SYNCHRONISED, ..Effects::of_row(&GENERIC[opcode.index()]) },
            O::GET_PINNED => Effects { reads: Regions::PINNED, ..state },
            O::SET_PINNED => Effects { writes: Regions::PINNED, ..state },
            O::PATCHABLE_CONST => Effects { anchored: true, ..Effects::of_row(&GENERIC[opcode.index()]) },
            O::FAULTED => Effects { anchored: true, exits: true, ..state },
            // A reference may be in the heap, or not null, only behind a test.
            O::COMPRESS | O::DECOMPRESS => Effects { reads: Regions::COLLECTOR, ..state },
            O::THREAD_ADDRESS => Effects { reads: Regions::THREAD, ..state },
            _ => Effects::of_row(&GENERIC[opcode.index()]),
        }
    }

    /// With what an instruction's flags demand.
    #[inline]
    fn demanding(mut self, flags: Flags) -> Effects {
        if flags.volatile || flags.ordering != Ordering::Plain {
            self.reads |= Regions::MEMORY;
            self.writes |= Effects::SYNCHRONISED;
        }
        // A volatile access may be a probe that is meant to fault.
        self.exits |= flags.volatile || flags.trap.is_some();
        self
    }
}

const BY_OPCODE: [Effects; GENERIC.len()] = {
    let mut table = [Effects::NONE; GENERIC.len()];
    let mut index = 0;
    while index < table.len() {
        table[index] = Effects::of_opcode(Opcode::generic(index));
        index += 1;
    }
    table
};

impl MachineFunction {
    /// The effects of an instruction with a generic opcode.
    #[inline(always)]
    pub fn effects(&self, inst: Inst) -> Effects {
        use Opcode as O;
        let data = &self[inst];
        let mut effects = BY_OPCODE[data.opcode.index()];
        match data.opcode {
            O::LOAD => {
                if data.flags.unchecked {
                    effects.reads -= Regions::MEMORY;
                }
                // A reference that is read too early may be garbage, which the next collection would follow.
                let harmless = data.flags.dereferenceable || Place::is_in_frame(self, inst);
                effects.control_dependent = !harmless || self.type_of(self.operands(inst)[0]).is_ref();
            }
            O::UDIV | O::SDIV | O::UREM | O::SREM => effects.exits = !data.flags.unchecked,
            O::CALL | O::INVOKE | O::TAIL_CALL => effects = self.effects_of_call(inst),
            O::COPY
            | O::FREEZE
            | O::SELECT
            | O::PTR_ADD
            | O::DERIVE
            | O::BASE_OF
            | O::SPLAT
            | O::BUILD_VECTOR
            | O::EXTRACT_LANE
            | O::INSERT_LANE
            | O::SHUFFLE => {
                if self.type_of(self.operands(inst)[0]).is_ref() {
                    effects.reads = Regions::COLLECTOR;
                }
                return effects;
            }
            O::ICMP => return Effects { reads: self.read_by_comparison(inst), ..effects },
            O::BITCAST => {
                let [to, from] = [0, 1].map(|index| self.type_of(self.operands(inst)[index]).is_ref());
                // A number may be an address only behind the test of its tag.
                let reads = if to || from { Regions::COLLECTOR } else { Regions::empty() };
                return Effects { reads, control_dependent: to && !from, ..effects };
            }
            _ => {}
        }
        if data.flags.is_pinned() { effects.demanding(data.flags) } else { effects }
    }

    #[inline]
    fn effects_of_call(&self, call: Inst) -> Effects {
        let (mut effects, Some((site, _))) = (Effects::LEAF_CALL, self.callee(call)) else { return Effects::LEAF_CALL };
        if site.safepoint != Safepoint::Leaf {
            effects.writes = Regions::all();
        } else if site.effects.writes.is_empty() && self.stage == crate::Stage::Generic {
            effects.writes -= Effects::SYNCHRONISED;
            if site.effects.only_computes && self.opcode(call) == Opcode::CALL {
                let pure = site.effects.reads.is_empty().then_some(Regions::COLLECTOR | Regions::LIFETIMES);
                let reads = pure.unwrap_or(Regions::all() - Regions::STACK_POINTER);
                return Effects { reads, writes: Regions::empty(), exits: false, ..effects };
            }
        }
        effects
    }

    /// The effects of any instruction, given the target's table. Only generic opcodes tell references from numbers, so
    /// no target instruction may cross a safepoint.
    #[inline]
    pub fn effects_in(&self, inst: Inst, table: &[InstDesc]) -> Effects {
        let Some(row) = self.opcode(inst).row() else { return self.effects(inst) };
        let effects = Effects::of_row(&table[row]);
        Effects { reads: effects.reads | Regions::COLLECTOR, ..effects }.demanding(self[inst].flags)
    }

    /// Whether objects may move during `inst`: [`Effects::is_safepoint`], with no need for the target's table.
    #[inline]
    pub fn is_safepoint(&self, inst: Inst) -> bool {
        self.opcode(inst).is_call()
            && matches!(self.uses(inst), &[Operand::Site(site), ..] if self.sites[site].safepoint != Safepoint::Leaf)
    }

    /// A quick bound on [`Effects::writes`] for a generic opcode: if this is false, that is empty.
    #[inline]
    pub fn may_write(&self, inst: Inst) -> bool {
        let InstData { opcode, flags, .. } = self[inst];
        !BY_OPCODE[opcode.index()].writes.is_empty() | flags.volatile | (flags.ordering != Ordering::Plain)
    }

    /// Whether the function's safepoints list their roots already. Each reference must then keep its name, since a
    /// statepoint says which is whose base.
    pub fn has_statepoints(&self) -> bool {
        self.sites.values().any(|site| site.safepoint == Safepoint::Statepoint)
    }

    /// Moving objects changes their order, and even which derived pointers are equal, but not which are null.
    #[inline]
    fn read_by_comparison(&self, compare: Inst) -> Regions {
        match *self.uses(compare) {
            [a, ..] if !self.type_of(a).is_ref() => Regions::empty(),
            [_, Operand::Const(_, 0), Operand::IntCond(IntCond::Eq | IntCond::Ne)] => Regions::ROOTS,
            _ => Regions::COLLECTOR,
        }
    }
}
