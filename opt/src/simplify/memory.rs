//! Offsets folded into accesses, redundant loads, and stores forwarded to loads.
//!
//! Each write makes a new version of memory that names the one before it, and a join names those of its two
//! predecessors. An earlier value serves if a short walk back to its version meets no write that may overlap it.

use tiedown_mir::analysis::Epoch;
use tiedown_mir::effects::{Place, Regions};
use tiedown_mir::entities::Table;
use tiedown_mir::{Block, Flags, Inst, MachineFunction, Opcode, Operand, Reach};

use super::Simplifier;
use super::available::Key;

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

    /// Whether every path from `since` to `at` is known, and leaves `place` alone.
    fn is_unchanged(&self, place: Place, mut at: Version, since: Version, steps: &mut u32) -> bool {
        while at > since && *steps > 0 {
            *steps -= 1;
            at = match self.changes[at as usize] {
                Change::Store(stored, before) if !place.may_overlap(stored) => before,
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
            self.tables.uses.remove(self.f, &[address]);
            self.tables.uses.add(self.f, &[base]);
            self.f.operands_mut(access)[1..].copy_from_slice(&[base, Operand::Imm(offset)]);
        }
    }

    #[inline]
    fn key_of_access(&self, access: Inst, place: Place) -> Option<Key> {
        let ty = self.f.type_of(self.f.operands(access)[0]);
        let shape = u64::from(ty.lanes()) << 1 | u64::from(ty.is_vector());
        Key::new(Opcode::LOAD, ty, place.base, Operand::Imm(place.offset), shape).filter(|_| !self.is_frozen(ty))
    }

    pub(super) fn load(&mut self, load: Inst) -> Option<Operand> {
        self.fold_offset(load);
        let effects = self.f.effects(load);
        if !effects.writes.is_empty() {
            self.tables.memory.clobber();
            return None;
        }
        if self.f[load].flags.trap == Some(Flags::CONTINUES) {
            return None;
        }
        let (place, result) = (Place::of(self.f, load), self.f.result(load));
        let key = self.key_of_access(load, place)?;
        // Safepoints write memory too, so only a load that no store can change needs its epoch.
        let epoch = if effects.inputs().intersects(Regions::MEMORY) { Epoch::NONE } else { self.epoch() };
        // A load that may fault merges too: had it faulted, so would the earlier access.
        let memory = &self.tables.memory;
        if let Some(found) = self.tables.available.find(key)
            && (epoch != Epoch::NONE && found.epoch == epoch && !effects.exits
                || memory.is_unchanged(place, memory.current, found.version, &mut { MAX_STEPS }))
        {
            return Some(found.value);
        }
        self.tables.available.insert(key, result.into(), memory.current, epoch);
        None
    }

    pub(super) fn store(&mut self, store: Inst) -> Option<Operand> {
        self.fold_offset(store);
        let may_not_happen = self.f[store].flags.trap == Some(Flags::CONTINUES);
        if may_not_happen || self.f.effects(store).writes != Regions::MEMORY {
            self.tables.memory.clobber();
            return None;
        }
        let (place, value) = (Place::of(self.f, store), self.f.uses(store)[0]);
        self.tables.memory.advance(Change::Store(place, self.tables.memory.current));
        // A load gives one value, and a base if that is a reference.
        if !matches!(value, Operand::Undef(_)) && (!self.f.type_of(value).is_ref() || self.is_base(value)) {
            let key = self.key_of_access(store, place)?;
            self.tables.available.insert(key, value, self.tables.memory.current, Epoch::NONE);
        }
        None
    }
}

/// `address` moved by `offset` bytes, if it is a constant that can hold the sum.
pub(super) fn displaced(f: &MachineFunction, address: Operand, offset: i64) -> Option<Operand> {
    // A larger offset could take a symbol out of a pc-relative displacement's reach.
    let add =
        |skip: i32| i32::try_from(offset.checked_add(skip.into())?).ok().filter(|sum| sum.unsigned_abs() < 1 << 24);
    match address {
        Operand::Symbol(symbol, skip) if symbol.reach() == Reach::Near => Some(Operand::Symbol(symbol, add(skip)?)),
        Operand::Stack(object, skip) => add(skip)
            .filter(|&sum| (0..=i64::from(f.stack[object].size)).contains(&sum.into()))
            .map(|sum| Operand::Stack(object, sum)),
        _ => None,
    }
}
