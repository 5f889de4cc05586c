//! The operations that combine lanes. Each is rewritten here if the target lacks it, since a lane alone will not do.

use tiedown_mir::target::Optional;
use tiedown_mir::{IntCond, Opcode, Operand, Type};

use super::Splitter;
use super::pieces::{Split, chunks, piece_type};

impl Splitter<'_> {
    /// Whether the target has `sdot`, `udot` or `usad` for each piece of a `ty`.
    pub(super) fn selects_groups(&self, opcode: Opcode, ty: Type, from: Type) -> bool {
        let group = from.lanes() / ty.lanes();
        chunks(ty.lanes(), self.step(ty)).all(|(_, lanes)| {
            let piece = Optional::new(opcode, piece_type(ty, lanes), piece_type(from, lanes * group));
            lanes > 1 && self.target.selects(piece)
        })
    }

    /// `sdot`, `udot` or `usad`.
    pub(super) fn by_groups(&mut self, opcode: Opcode, ty: Type, uses: [Split; 2]) -> Split {
        let from = uses[0].ty;
        let group = from.lanes() / ty.lanes();
        if self.selects_groups(opcode, ty, from) {
            return self.collect(ty, self.step(ty), |this, first, piece| {
                match uses.map(|value| this.slice(value, first * group, piece.lanes() * group)) {
                    [Operand::Const(_, 0), Operand::Const(_, 0)] => Operand::Const(piece, 0),
                    uses => this.op(opcode, piece, &uses),
                }
            });
        }
        // Each term takes one narrow lane from every lane of `wide`. Failing that, from every lane of the result.
        let halves = Type::int(self.f.bits(ty) / 2).map(|half| half.vector(2 * ty.lanes() as u16));
        let wide = halves.filter(|&halves| group > 2 && self.selects_groups(opcode, ty, halves)).unwrap_or(ty);
        let (uses, width) = (uses.map(|value| self.reinterpret(wide, value)), self.f.bits(from));
        let term = |this: &mut Self, index: u32| {
            let [a, b] = uses.map(|value| this.field(value, index * width, width, opcode == Opcode::SDOT));
            match opcode {
                _ if wide != ty => this.by_groups(opcode, ty, [a, b]),
                Opcode::USAD => this.distance([Opcode::UMAX, Opcode::UMIN], [a, b]),
                _ => this.lanewise(Opcode::MUL, ty, &[a, b]),
            }
        };
        (1..self.f.bits(wide) / width).fold(term(self, 0), |sum, index| {
            let term = term(self, index);
            self.lanewise(Opcode::ADD, ty, &[sum, term])
        })
    }

    /// The `width` bits from bit `at` of each lane, extended.
    fn field(&mut self, value: Split, at: u32, width: u32, signed: bool) -> Split {
        let spare = i64::from(self.f.bits(value.ty) - width);
        let top = if spare == at.into() { value } else { self.with(Opcode::SHL, value, spare - i64::from(at)) };
        self.with(if signed { Opcode::ASHR } else { Opcode::LSHR }, top, spare)
    }

    /// The distance between unsigned lanes.
    pub(super) fn distance(&mut self, extremes: [Opcode; 2], values: [Split; 2]) -> Split {
        let ends = extremes.map(|opcode| self.lanewise(opcode, values[0].ty, &values));
        self.lanewise(Opcode::SUB, values[0].ty, &ends)
    }

    pub(super) fn sum(&mut self, vector: Operand) -> Split {
        let vector = self.split_of(vector);
        let mut total = None;
        for (first, lanes) in vector.chunks() {
            let piece = self.slice(vector, first, lanes);
            total = Some(total.map_or(piece, |total| {
                let total = self.fold_halves(total, lanes);
                self.op(Opcode::ADD, self.f.type_of(piece), &[total, piece])
            }));
        }
        let total = self.fold_halves(total.unwrap_or(Operand::None), 1);
        self.single(total)
    }

    /// Adds the halves of a piece until it has `lanes` lanes.
    fn fold_halves(&mut self, mut piece: Operand, lanes: u32) -> Operand {
        while self.f.type_of(piece).lanes() > lanes {
            let ty = self.f.type_of(piece);
            let (whole, half) = (self.collect(ty, ty.lanes(), |_, _, _| piece), ty.lanes() / 2);
            let halves = [0, half].map(|first| self.slice(whole, first, half));
            piece = self.op(Opcode::ADD, piece_type(ty, half), &halves);
        }
        piece
    }

    pub(super) fn bitmask(&mut self, ty: Type, vector: Operand) -> Split {
        let vector = self.split_of(vector);
        let selects = |(_, lanes)| {
            lanes == 1 || self.target.selects(Optional::new(Opcode::BITMASK, Type::I32, piece_type(vector.ty, lanes)))
        };
        let step = if vector.chunks().all(selects) { self.step(vector.ty) } else { 1 };
        let joined = chunks(vector.ty.lanes(), step).fold(Operand::Const(ty, 0), |joined, (first, lanes)| {
            let piece = self.slice(vector, first, lanes);
            let bits = match self.f.type_of(piece) {
                Type::I1 => piece,
                _ if lanes > 1 => self.op(Opcode::BITMASK, Type::I32, &[piece]),
                own => {
                    self.op(Opcode::ICMP, Type::I1, &[piece, Operand::Const(own, 0), Operand::IntCond(IntCond::Slt)])
                }
            };
            self.place_bits(joined, bits, first)
        });
        self.single(joined)
    }
}
