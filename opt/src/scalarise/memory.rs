//! Loads and stores. One that is volatile or has a trap code stays one access if a piece or an integer has its size.

use tiedown_mir::{Opcode, Operand, Result, Type};

use super::Splitter;
use super::pieces::{Split, chunks};
use crate::parts::{Access, access_at, before_pieces};

impl Splitter<'_> {
    pub(super) fn load(&mut self, ty: Type, whole: Access) -> Result<Split> {
        if ty.lane() == Type::I1 {
            let bytes = self.load(ty.with_lane(Type::I8), whole)?;
            return Ok(self.low_bits(bytes));
        }
        let accessed = self.accessed_as(Opcode::LOAD, ty, whole)?;
        let value = self.load_pieces(accessed, whole);
        Ok(if accessed == ty { value } else { self.reinterpret(ty, value) })
    }

    pub(super) fn store(&mut self, value: Operand, whole: Access) -> Result<()> {
        let value = match self.f.type_of(value) {
            ty if ty.lane() == Type::I1 => self.extend_truths(Opcode::ZEXT, ty.with_lane(Type::I8), value),
            _ => self.split_of(value),
        };
        let accessed = self.accessed_as(Opcode::STORE, value.ty, whole)?;
        let value = if accessed == value.ty { value } else { self.reinterpret(accessed, value) };
        self.store_pieces(value, whole);
        Ok(())
    }

    /// The type whose pieces an access moves, having prepared for there being several.
    fn accessed_as(&mut self, opcode: Opcode, ty: Type, whole @ (.., flags): Access) -> Result<Type> {
        if chunks(ty.lanes(), self.step(ty)).nth(1).is_none() {
            return Ok(ty);
        }
        match Type::int(8 * ty.bytes(self.f.word)).filter(|_| flags.is_pinned()) {
            Some(integer) => Ok(integer),
            None => before_pieces(self.f, &mut self.tables.out, opcode, ty, whole).map(|()| ty),
        }
    }

    pub(super) fn load_pieces(&mut self, ty: Type, whole: Access) -> Split {
        let stride = ty.lane().bytes(self.f.word);
        self.collect(ty, self.step(ty), |this, first, piece| {
            let (address, offset, flags) = access_at(this.f, &mut this.tables.out, whole, first * stride);
            this.tables.out.value(this.f, Opcode::LOAD, piece, &[address, Operand::Imm(offset)], flags)
        })
    }

    pub(super) fn store_pieces(&mut self, value: Split, whole: Access) {
        let (value, stride) = (self.regroup(value), value.ty.lane().bytes(self.f.word));
        for (first, lanes) in value.chunks() {
            let piece = self.slice(value, first, lanes);
            let (address, offset, flags) = access_at(self.f, &mut self.tables.out, whole, first * stride);
            self.tables.out.emit(self.f, Opcode::STORE, &[piece, address, Operand::Imm(offset)], flags);
        }
    }
}
