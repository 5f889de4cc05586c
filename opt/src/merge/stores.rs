//! Stores of constants, or of one number's parts, to neighbouring bytes. The earlier store moves down to the later.

use arrayvec::ArrayVec;
use tiedown_mir::effects::{Place, Regions};
use tiedown_mir::{Flags, Inst, MachineFunction, Opcode, Operand, Region, Type};

use super::{MergeAccesses, def, integer, whole_bytes};

/// The latest stores, since which nothing has read memory.
pub(super) type Recent = ArrayVec<Stored, 8>;

#[derive(Clone, Copy)]
pub(super) struct Stored {
    inst: Inst,
    place: Place,
    content: Option<Content>,
}

#[derive(Clone, Copy)]
enum Content {
    Constant(u64),
    /// The bytes of `source` from `start` up, perhaps in reverse order.
    Part {
        source: Operand,
        start: u32,
        reversed: bool,
    },
}

impl Content {
    fn of(f: &MachineFunction, value: Operand, bytes: u32) -> Option<Content> {
        let ty = f.type_of(value);
        if ty.is_vector() || ty.is_ref() || ty == Type::I1 || bytes >= 8 {
            return None;
        }
        if let Operand::Const(_, bits) = value {
            return Some(Content::Constant(bits as u64 & !(u64::MAX << (8 * bytes))));
        }
        let truncation = def(f, value).filter(|&inst| f.opcode(inst) == Opcode::TRUNC)?;
        let source = f.uses(truncation)[0];
        let len = f.type_of(source).bytes(f.word);
        let shifted = def(f, source).filter(|&inst| matches!(f.opcode(inst), Opcode::LSHR | Opcode::ASHR));
        let part = shifted.and_then(|inst| Some((f.uses(inst)[0], whole_bytes(f.uses(inst)[1], len - bytes + 1)?)));
        let (source, start) = part.unwrap_or((source, 0));
        source.vreg().map(|_| Content::Part { source, start, reversed: false })
    }

    /// What `low` and then `high`, each of `bytes` bytes, are together.
    fn join(low: Content, high: Content, bytes: u32) -> Option<Content> {
        match (low, high) {
            // A wider constant would need a register.
            (Content::Constant(low), Content::Constant(high)) => Some(high << (8 * bytes) | low)
                .filter(|&bits| bytes < 4 || i32::try_from(bits as i64).is_ok())
                .map(Content::Constant),
            (
                Content::Part { source, start, reversed: was },
                Content::Part { source: other, start: next, reversed: too },
            ) => {
                let reversed = next < start;
                let fits =
                    source == other && start.abs_diff(next) == bytes && (bytes == 1 || [was, too] == [reversed; 2]);
                fits.then_some(Content::Part { source, start: start.min(next), reversed })
            }
            _ => None,
        }
    }
}

impl MergeAccesses {
    /// Widens `store` over the earlier stores beside it, which it removes.
    pub(super) fn merge_stores(&mut self, f: &mut MachineFunction, store: Inst) -> bool {
        let effects = f.effects(store);
        if effects.exits || effects.reads.intersects(Regions::MEMORY) {
            self.recent.clear();
            return false;
        }
        // Memory may be reused for another region, so stores keep their order whatever theirs are.
        let place = Place { region: Region::ANY, ..Place::of(f, store) };
        let mut current = Stored { inst: store, place, content: Content::of(f, f.uses(store)[0], place.bytes) };
        while let Some((index, joined)) = self.partner(f, current) {
            f.remove(self.recent.remove(index).inst);
            current = joined;
        }
        if self.recent.is_full() {
            self.recent.remove(0);
        }
        self.recent.push(current);
        let (Some(content), Some(ty)) = (current.content, integer(f, current.place.bytes)) else { return false };
        if current.place.bytes == place.bytes {
            return false;
        }

        self.out.pos = f[store].pos;
        let value = match content {
            Content::Constant(bits) => f.constant(ty, bits as i64),
            Content::Part { source: mut value, start, reversed } => {
                let wide = f.type_of(value);
                if start > 0 {
                    value = self.op(f, Opcode::LSHR, wide, &[value, Operand::Const(wide, (8 * start).into())]);
                }
                if wide != ty {
                    value = self.op(f, Opcode::TRUNC, ty, &[value]);
                }
                if reversed { self.op(f, Opcode::BSWAP, ty, &[value]) } else { value }
            }
        };
        f.replace(store, Opcode::STORE, &[value, current.place.base, Operand::Imm(current.place.offset)]);
        f[store].flags = Flags::NONE;
        true
    }

    /// The recent store that `current` can take in, and the two together.
    fn partner(&self, f: &MachineFunction, current: Stored) -> Option<(usize, Stored)> {
        let (content, place) = (current.content?, current.place);
        integer(f, 2 * place.bytes)?;
        let index = self.recent.iter().rposition(|Stored { place: other, .. }| {
            (other.base, other.bytes, other.offset.abs_diff(place.offset))
                == (place.base, place.bytes, place.bytes.into())
        })?;
        let other = self.recent[index];
        let offset = i32::try_from(place.offset.min(other.place.offset)).ok()?.into();
        let (low, high) = if offset == place.offset { (content, other.content?) } else { (other.content?, content) };
        let content = Some(Content::join(low, high, place.bytes)?);
        let free = !self.recent[index + 1..].iter().any(|later| later.place.may_overlap(other.place));
        free.then_some((index, Stored { content, place: Place { offset, bytes: 2 * place.bytes, ..place }, ..current }))
    }
}
