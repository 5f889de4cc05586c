//! Lowering of `memcpy`, `memmove` and `memset`: a few loads and stores where the size is small, and a call otherwise.

use arrayvec::ArrayVec;
use tiedown_mir::{Extension, Flags, Inst, Libcall, Opcode, Operand, Result, Role, Type};

use super::{Rules, Selector};

const MAX_PIECES: usize = 16;
/// A move holds all of its pieces in registers at once.
const MAX_MOVE_PIECES: usize = 4;

type Pieces = ArrayVec<(Type, u32), MAX_PIECES>;

impl Selector<'_> {
    /// Selects a `memcpy`, `memmove` or `memset`.
    pub fn bulk_memory(&mut self, rules: &mut impl Rules, inst: Inst) -> Result<()> {
        let (opcode, flags) = (self.f.opcode(inst), self.f[inst].flags);
        let [to, from, bytes] = std::array::from_fn(|index| self.f.uses(inst)[index]);
        let (mut widest, mut most) = rules.bulk_access();
        let fill = from.number().filter(|_| opcode == Opcode::MEMSET).map(|byte| i64::from_ne_bytes([byte as u8; 8]));
        match opcode {
            Opcode::MEMMOVE => most = most.min(MAX_MOVE_PIECES),
            Opcode::MEMSET if fill.is_none() => most = 0,
            Opcode::MEMSET if widest.is_vector() && fill != Some(0) => widest = self.f.word,
            _ => {}
        }
        let Some(pieces) = bytes.number().and_then(|bytes| self.pieces(bytes, flags, widest, most)) else {
            let (routine, from) = match opcode {
                Opcode::MEMCPY => (Libcall::Memcpy, from),
                Opcode::MEMMOVE => (Libcall::Memmove, from),
                _ => (Libcall::Memset, self.extended(rules, from, Some(Extension::Zero))?),
            };
            return self.libcall(rules, routine, None, &[to, from, bytes]);
        };

        let access = |(ty, offset): (Type, u32), word| {
            let align = flags.align_log2.min((offset | ty.bytes(word)).trailing_zeros() as u8);
            (Operand::Imm(offset.into()), Flags { align_log2: align, ..flags })
        };
        let mut filler = Operand::None;
        for batch in pieces.chunks(if opcode == Opcode::MEMMOVE { MAX_PIECES } else { 2 }) {
            let mut values = ArrayVec::<_, MAX_PIECES>::new();
            for &piece @ (ty, _) in batch {
                values.push(match fill {
                    Some(_) if filler.vreg().is_some() && self.f.type_of(filler) == ty => filler,
                    Some(fill) if ty.bytes(self.f.word) > self.f.word.bytes(self.f.word) => {
                        filler = self.in_register(self.f.constant(ty, fill));
                        filler
                    }
                    Some(fill) => self.f.constant(ty, fill),
                    None => {
                        let (value, (offset, flags)) = (self.temp(ty), access(piece, self.f.word));
                        self.generic(rules, Opcode::LOAD, &[value.with_role(Role::DEF), from, offset], flags)?;
                        value
                    }
                });
            }
            for (&piece, value) in batch.iter().zip(values) {
                let (offset, flags) = access(piece, self.f.word);
                self.generic(rules, Opcode::STORE, &[value, to, offset], flags)?;
            }
        }
        Ok(())
    }

    /// The types and offsets of at most `most` accesses that cover `bytes`.
    fn pieces(&self, bytes: i64, flags: Flags, widest: Type, most: usize) -> Option<Pieces> {
        let (bytes, any_alignment) = (u32::try_from(bytes).ok()?, self.target.allows_misaligned());
        let mut width = widest.bytes(self.f.word).min(if any_alignment { u32::MAX } else { flags.align() });
        let mut pieces = Pieces::new();
        let mut offset = 0;
        while offset < bytes {
            let left = bytes - offset;
            if left < width {
                // One access that overlaps the last is cheaper than several narrow ones.
                let overlap = any_alignment && !flags.volatile && offset > 0;
                width = if overlap { left.next_power_of_two() } else { 1 << left.ilog2() };
                offset = offset.min(bytes - width);
            }
            if pieces.len() == most.min(MAX_PIECES) {
                return None;
            }
            pieces.push((if width == widest.bytes(self.f.word) { widest } else { Type::int(width * 8)? }, offset));
            offset += width;
        }
        Some(pieces)
    }
}
