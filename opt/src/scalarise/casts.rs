//! The same bits in other lanes.

use tiedown_mir::{Opcode, Operand, Type};

use super::Splitter;
use super::pieces::Split;

impl Splitter<'_> {
    pub(super) fn bitcast(&mut self, to: Type, whole: Operand) -> Split {
        let (from, value) = (self.f.type_of(whole), self.split_of(whole));
        if value.ty != from && to.is_int() && !to.is_vector() && to != Type::I1 {
            return self.bitmask(to, whole);
        }
        let value = self.held_as(value, from);
        self.reinterpret(to, value)
    }

    pub(super) fn reinterpret(&mut self, to: Type, value: Split) -> Split {
        let (from, word) = (value.ty, self.f.word);
        let halves = Type::I64.vector((to.bytes(word) / 8) as u16);
        match (self.step(from) > 1, self.step(to) > 1) {
            (true, true) => self.collect(to, self.step(to), |this, first, piece| {
                // Pieces of any type start at the same bytes.
                let [first, lanes] = [first, piece.lanes()].map(|lanes| lanes * this.f.bits(to) / this.f.bits(from));
                let source = this.slice(value, first, lanes);
                this.cast(piece, source)
            }),
            (true, _) | (_, true)
                if [from, to].iter().any(|ty| ty.lane() == Type::I128)
                    && ![from, to].contains(&halves)
                    && [from, to].iter().all(|ty| ty.lane() != Type::I1) =>
            {
                let value = self.reinterpret(halves, value);
                self.reinterpret(to, value)
            }
            _ => self.reinterpret_lanes(to, value),
        }
    }

    /// The first lane holds the lowest bits.
    fn reinterpret_lanes(&mut self, to: Type, value: Split) -> Split {
        let (to_bits, from_bits) = (self.f.bits(to), self.f.bits(value.ty));
        let [to_int, from_int] = [to, value.ty].map(|ty| ty.lane().as_int(self.f.word));
        self.collect(to, 1, |this, lane, ty| {
            let bits = if to_bits == from_bits {
                this.slice(value, lane, 1)
            } else if to_bits < from_bits {
                let source = this.slice(value, lane * to_bits / from_bits, 1);
                let source = this.cast(from_int, source);
                let shift = Operand::Const(from_int, (lane * to_bits % from_bits).into());
                let shifted = this.op(Opcode::LSHR, from_int, &[source, shift]);
                this.op(Opcode::TRUNC, to_int, &[shifted])
            } else {
                let count = to_bits / from_bits;
                (0..count).fold(Operand::Const(to_int, 0), |joined, piece| {
                    let source = this.slice(value, lane * count + piece, 1);
                    let source = this.cast(from_int, source);
                    this.place_bits(joined, source, piece * from_bits)
                })
            };
            this.cast(ty, bits)
        })
    }

    /// The integer `joined` with `bits` added from bit `at` on.
    pub(super) fn place_bits(&mut self, joined: Operand, bits: Operand, at: u32) -> Operand {
        let ty = self.f.type_of(joined);
        let bits = self.resize(ty, bits);
        if at == 0 {
            return bits;
        }
        let placed = self.op(Opcode::SHL, ty, &[bits, Operand::Const(ty, at.into())]);
        self.op(Opcode::OR, ty, &[placed, joined])
    }

    /// An unsigned scalar at another width.
    pub(super) fn resize(&mut self, to: Type, value: Operand) -> Operand {
        match self.f.bits(self.f.type_of(value)).cmp(&self.f.bits(to)) {
            std::cmp::Ordering::Less => self.op(Opcode::ZEXT, to, &[value]),
            std::cmp::Ordering::Equal => value,
            std::cmp::Ordering::Greater => self.op(Opcode::TRUNC, to, &[value]),
        }
    }

    pub(super) fn cast(&mut self, to: Type, mut value: Operand) -> Operand {
        if self.f.type_of(value).is_vector()
            && let Some((Opcode::BITCAST, &[original])) = self.def(value)
        {
            value = original;
        }
        if self.f.type_of(value) == to {
            return value;
        }
        self.f.cast_constant(to, value).unwrap_or_else(|| self.op(Opcode::BITCAST, to, &[value]))
    }
}
