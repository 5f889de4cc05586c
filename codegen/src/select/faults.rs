//! Lets a load with a trap code fold into the instruction that reads it, which then reports the code.
//!
//! Nothing between the two may write or trap, so the same fault still comes first. Should the folded access not be
//! plain to see, the load stays as well.

use std::cell::Cell;

use tiedown_mir::{Flags, Inst, Opcode, Operand, Spec, Traits, TrapCode};

use super::Selector;

#[derive(Default)]
pub(super) struct Faults {
    /// The load that the rules have been offered for the current instruction.
    offered: Cell<Option<Inst>>,
    /// The last such load, and the one instruction that can have taken it.
    taken: Option<(Inst, Inst)>,
}

impl Selector<'_> {
    /// The same as [`foldable_load`](Self::foldable_load), for a load with a trap code. It must be read whole.
    #[inline]
    pub fn foldable_trapping_load(&self, value: Operand) -> Option<Inst> {
        let load = self.nearby_load(value)?;
        let flags = self.f[load].flags;
        let is_plain =
            !Flags { trap: None, ..flags }.is_pinned() && flags.trap.is_some_and(|code| code != TrapCode::MAX);
        is_plain.then(|| self.state.faults.offered.set(Some(load))).map(|()| load)
    }

    /// Looks for an offered load among what was emitted from `start` on.
    #[inline]
    pub(super) fn note_folded_fault(&mut self, start: usize) {
        let Some(load) = self.state.faults.offered.take() else { return };
        let accesses = |&&inst: &&Inst| {
            let desc = self.f.opcode(inst).desc(self.table);
            let reads = desc.traits.contains(Traits::READS)
                || desc.operands.iter().any(|it| matches!(it, Spec::RegOrAddress(..)));
            // A constant operand is read from memory too.
            let is_address = |pair: &[Operand]| match *pair {
                [Operand::Address { .. }, Operand::Const(ty, _)] => !ty.is_float() && !ty.is_vector(),
                [_, Operand::Pooled(..)] => false,
                _ => matches!(pair[0], Operand::Address { .. }),
            };
            reads && self.f.operands(inst).windows(2).any(is_address)
        };
        let mut accesses = self.state.out[start..].iter().filter(accesses);
        self.state.faults.taken = accesses.next().filter(|_| accesses.next().is_none()).map(|&inst| (load, inst));
    }

    /// Whether `load` was folded and has no other use. The instruction that took it then takes its code and position.
    #[inline]
    pub(super) fn hand_on_fault(&mut self, load: Inst) -> bool {
        let Some((_, taker)) = self.state.faults.taken.take_if(|taken| taken.0 == load) else { return false };
        let (own, data) = (self.f[load], self.f[taker]);
        let agrees = data.flags.trap.is_none() || (data.flags.trap, data.pos) == (own.flags.trap, own.pos);
        let is_folded = agrees && self.use_count(self.f.defs(load)[0]) == 0;
        if is_folded {
            (self.f[taker].flags.trap, self.f[taker].pos) = (own.flags.trap, own.pos);
        }
        is_folded
    }
}

/// Whether `inst` may trap, so that no earlier trapping load can be made after it or in it.
#[inline]
pub(super) fn is_barrier(opcode: Opcode, flags: Flags) -> bool {
    flags.trap.is_some() && opcode != Opcode::STORE
        || matches!(opcode, Opcode::UDIV | Opcode::SDIV | Opcode::UREM | Opcode::SREM)
}
