//! Loads and stores. One that is volatile or has a trap code stays one access if a piece or an integer has its size.

use tiedown_mir::target::Optional;
use tiedown_mir::{Flags, Inst, Opcode, Operand, Result, Type};

use super::Splitter;
use super::pieces::{Split, chunks, piece_type};
use crate::legalise::parts::{Access, access_at, before_pieces};

impl Splitter<'_> {
    pub(super) fn load(&mut self, ty: Type, whole: Access) -> Result<Split> {
        if ty.lane() == Type::I1 {
            let bytes = self.load(ty.with_lane(Type::I8), whole)?;
            return Ok(self.low_bits(bytes));
        }
        let accessed = self.accessed_as(Opcode::LOAD, ty, whole)?;
        let value = self.load_pieces(accessed, self.step(accessed), whole);
        Ok(if accessed == ty { value } else { self.reinterpret(ty, value) })
    }

    /// If a load is only widened, makes it again in the pieces that are, so that no shuffle comes between. An idiom that
    /// does without the widening takes the whole one. Whichever is not read is dead.
    pub(super) fn load_for_widening(&mut self, load: Inst, whole @ (.., flags): Access) {
        let result = self.f.result(load);
        let (ty, wide) = (self.f.vregs[result].ty, self.tables.survey.only_widened(result));
        let step = wide.map(|wide| self.step(wide)).filter(|&step| step < self.step(ty) && !flags.is_pinned());
        self.tables.to_widen[result] = step.map(|step| self.load_pieces(ty, step, whole));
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

    /// A `masked_store` of `stored`, or else a `masked_load`, whose value it gives.
    pub(super) fn masked_access(&mut self, ty: Type, stored: Option<Operand>, whole: Access, mask: Operand) -> Split {
        let opcode = if stored.is_some() { Opcode::MASKED_STORE } else { Opcode::MASKED_LOAD };
        let (stored, mask, step) = (stored.map(|value| self.split_of(value)), self.split_of(mask), self.step(ty));
        let (address, stride) = (self.f.type_of(whole.0), ty.lane().bytes(self.f.word));
        let selects = |(_, lanes)| {
            let piece = piece_type(ty, lanes);
            lanes > 1
                && self.target.selects(Optional::new(opcode, piece, if stored.is_some() { piece } else { address }))
        };
        if address.is_vector() || !chunks(ty.lanes(), step).all(selects) {
            let truths = self.held_as(mask, ty.with_lane(Type::I1));
            return self.masked_lanes(ty, stored, whole, truths);
        }
        let mask = self.held_as(mask, ty.as_int(self.f.word));
        self.collect(ty, step, |this, first, piece| {
            let (address, offset, _) = access_at(this.f, &mut this.tables.out, whole, first * stride);
            let place = [address, Operand::Imm(offset), this.slice(mask, first, piece.lanes())];
            let Some(stored) = stored else { return this.op(opcode, piece, &place) };
            let value = this.slice(stored, first, piece.lanes());
            this.tables.out.emit(this.f, opcode, &[value, place[0], place[1], place[2]], Flags::NONE);
            value
        })
    }

    /// A lane that is off goes to a spare place in the frame, so that no branch is needed.
    fn masked_lanes(&mut self, ty: Type, stored: Option<Split>, (address, offset, _): Access, truths: Split) -> Split {
        let (spare, addresses, word) = (self.scratch_for(ty.lane()), self.split_of(address), self.f.word);
        self.collect(ty, 1, |this, lane, ty| {
            let (own, skip) = if addresses.ty.is_vector() { (lane, 0) } else { (0, lane * ty.bytes(word)) };
            let (start, on) = (this.slice(addresses, own, 1), this.slice(truths, lane, 1));
            let place = this.op(
                Opcode::PTR_ADD,
                addresses.ty.lane(),
                &[start, this.f.constant(word, offset + i64::from(skip))],
            );
            let place = this.cast(Type::PTR, place);
            let place = [this.op(Opcode::SELECT, Type::PTR, &[on, place, spare]), Operand::Imm(0)];
            let Some(stored) = stored else {
                let value = this.op(Opcode::LOAD, ty, &place);
                return this.op(Opcode::SELECT, ty, &[on, value, Operand::Const(ty, 0)]);
            };
            let value = this.slice(stored, lane, 1);
            this.tables.out.emit(this.f, Opcode::STORE, &[value, place[0], place[1]], Flags::NONE);
            value
        })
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

    pub(super) fn load_pieces(&mut self, ty: Type, step: u32, whole: Access) -> Split {
        let stride = ty.lane().bytes(self.f.word);
        self.collect(ty, step, |this, first, piece| {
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
