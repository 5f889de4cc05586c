//! Offsets folded into accesses, redundant loads, and stores forwarded to loads.
//!
//! Each write makes a new version of memory that names the one before it, and a join names those of its two
//! predecessors. An earlier value serves if a short walk back to its version meets no write that may overlap it.

use tiedown_mir::entities::Table;
use tiedown_mir::{Block, Inst, Opcode, Operand};

use super::Simplifier;
use super::available::Key;
use crate::effects::{Place, displaced, writes};

/// How many versions one question may look at.
const MAX_STEPS: u32 = 24;

pub(super) type Version = u32;

const UNVISITED: Version = Version::MAX;

#[derive(Clone, Copy)]
enum Change {
    /// A call, a loop's header, or anything else after which nothing is known.
    Unknown,
    Store(Place, Version),
    Join(Version, Version),
}

#[derive(Default)]
pub(super) struct Memory {
    changes: Vec<Change>,
    current: Version,
    at_end: Table<Block, Version>,
}

impl Memory {
    pub fn reset(&mut self, blocks: usize) {
        self.changes.clear();
        self.at_end.reset(blocks, UNVISITED);
    }

    pub fn version(&self) -> Version {
        self.current
    }

    #[inline]
    fn advance(&mut self, change: Change) {
        self.current = self.changes.len() as Version;
        self.changes.push(change);
    }

    pub fn clobber(&mut self) {
        self.advance(Change::Unknown);
    }

    pub fn enter(&mut self, preds: &[Block]) {
        if !(1..=4).contains(&preds.len()) || preds.iter().any(|&pred| self.at_end[pred] == UNVISITED) {
            return self.clobber();
        }
        self.current = self.at_end[preds[0]];
        for &pred in &preds[1..] {
            if self.at_end[pred] != self.current {
                self.advance(Change::Join(self.current, self.at_end[pred]));
            }
        }
    }

    pub fn leave(&mut self, block: Block) {
        self.at_end[block] = self.current;
    }

    pub fn has_no_call_since(&self, version: Version) -> bool {
        self.is_unchanged(None, self.current, version, &mut { MAX_STEPS })
    }

    /// Whether every path from `since` to `at` is known, and leaves `place` alone.
    fn is_unchanged(&self, place: Option<Place>, mut at: Version, since: Version, steps: &mut u32) -> bool {
        while at > since && *steps > 0 {
            *steps -= 1;
            at = match self.changes[at as usize] {
                Change::Store(stored, before) if !place.is_some_and(|place| place.may_overlap(stored)) => before,
                Change::Join(left, right) if self.is_unchanged(place, left, since, steps) => right,
                _ => return false,
            };
        }
        at == since
    }
}

impl Simplifier<'_> {
    /// Moves a constant from the address of a load or store into its offset.
    #[inline]
    fn fold_offset(&mut self, access: Inst) {
        let &[_, address, Operand::Imm(offset)] = self.f.operands(access) else { return };
        let (base, offset) = match self.with_constant(address, Opcode::PTR_ADD) {
            Some((base, more)) => (base, offset.saturating_add(more)),
            None if address.vreg().is_some() => return,
            None => (address, offset),
        };
        let (base, offset) = displaced(self.f, base, offset).map_or((base, offset), |whole| (whole, 0));
        if i32::try_from(offset).is_ok() {
            self.tables.uses.adjust(self.f, address, -1);
            self.tables.uses.adjust(self.f, base, 1);
            self.f.operands_mut(access)[1..].copy_from_slice(&[base, Operand::Imm(offset)]);
        }
    }

    #[inline]
    fn key_of_access(&self, access: Inst, place: Place) -> Option<Key> {
        let ty = self.f.type_of(self.f.operands(access)[0]);
        let skipped = ty.is_vector() || self.is_frozen(ty);
        Key::new(Opcode::LOAD, ty, place.base, Operand::Imm(place.offset), 0).filter(|_| !skipped)
    }

    pub(super) fn load(&mut self, load: Inst) -> Option<Operand> {
        self.fold_offset(load);
        if writes(self.f, load) {
            self.tables.memory.clobber();
            return None;
        }
        let (place, flags, result) = (Place::of(self.f, load), self.f[load].flags, self.f.result(load));
        let key = self.key_of_access(load, place)?;
        let memory = &self.tables.memory;
        if let Some(found) = self.tables.available.find(key)
            && flags.trap.is_none()
            && memory
                .is_unchanged((!flags.unchecked).then_some(place), memory.current, found.version, &mut { MAX_STEPS })
        {
            return Some(found.value);
        }
        self.tables.available.insert(key, result.into(), memory.current);
        None
    }

    pub(super) fn store(&mut self, store: Inst) -> Option<Operand> {
        self.fold_offset(store);
        let (place, flags) = (Place::of(self.f, store), self.f[store].flags);
        if flags.volatile || flags.ordering != tiedown_mir::Ordering::Plain {
            self.tables.memory.clobber();
            return None;
        }
        self.tables.memory.advance(Change::Store(place, self.tables.memory.current));
        let value = self.f.uses(store)[0];
        if !matches!(value, Operand::Undef(_)) {
            let key = self.key_of_access(store, place)?;
            self.tables.available.insert(key, value, self.tables.memory.current);
        }
        None
    }
}
