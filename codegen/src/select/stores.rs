//! Merges neighbouring stores of constants into wider ones.

use arrayvec::ArrayVec;
use tiedown_mir::effects::{Place, Regions};
use tiedown_mir::{Flags, Inst, MachineFunction, Opcode, Operand, SharedSort, Type};

use super::zeros::unsigned;

const MAX_RUN: usize = 16;

#[derive(Clone, Copy)]
struct Store {
    inst: Inst,
    place: Place,
    /// What it stores, if that is a number.
    bits: Option<u128>,
}

/// Stores through one pointer that do not overlap, with no other access among them, so that their order is free.
#[derive(Default)]
pub(super) struct Run {
    stores: ArrayVec<Store, MAX_RUN>,
}

impl Run {
    pub fn add(&mut self, f: &mut MachineFunction, inst: Inst) {
        let (value, place, effects) = (f.uses(inst)[0], Place::of(f, inst), f.effects(inst));
        if effects.exits || effects.reads.intersects(Regions::MEMORY) {
            return self.merge(f);
        }
        let conflicts = |store: &Store| store.place.base != place.base || store.place.may_overlap(place);
        if self.stores.is_full() || self.stores.iter().any(conflicts) {
            self.merge(f);
        }
        // The collector may read a reference at any time, so one is never stored in parts or with others.
        let ty = f.type_of(value);
        let bits = value.number().filter(|_| !ty.is_vector() && !ty.is_ref()).map(|bits| unsigned(ty, bits).into());
        self.stores.push(Store { inst, place, bits });
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.stores.is_empty()
    }

    /// Ends the run.
    #[inline]
    pub fn merge(&mut self, f: &mut MachineFunction) {
        if self.stores.len() > 1 {
            self.merge_sorted(f);
        }
        self.stores.clear();
    }

    fn merge_sorted(&mut self, f: &mut MachineFunction) {
        self.stores.retain(|store| store.bits.is_some());
        self.stores.order_by_key(|store| store.place.offset);
        let mut rest = &self.stores[..];
        while let [first, ..] = rest {
            let (mut bytes, mut bits, mut best) = (0, 0, None);
            for (index, store) in rest.iter().enumerate() {
                if store.place.offset != first.place.offset + i64::from(bytes) || bytes + store.place.bytes > 16 {
                    break;
                }
                (bits, bytes) = (bits | store.bits.unwrap_or(0) << (8 * bytes), bytes + store.place.bytes);
                let ty = match bytes {
                    2 => Type::I16,
                    4 => Type::I32,
                    8 if i32::try_from(bits as i64).is_ok() => Type::I64,
                    16 if bits == 0 => Type::I64.vector(2),
                    _ => continue,
                };
                best = Some((index + 1, f.constant(ty, bits as i64)));
            }
            let (count, value) = best.unwrap_or((1, Operand::None));
            if count > 1 {
                let operands = [value, f.uses(first.inst)[1], f.uses(first.inst)[2]];
                f.replace(first.inst, Opcode::STORE, &operands);
                f[first.inst].flags = Flags::NONE;
                rest[1..count].iter().for_each(|store| f.remove(store.inst));
            }
            rest = &rest[count..];
        }
    }
}
