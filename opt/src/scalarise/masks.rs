//! Vectors of `i1`.
//!
//! One is held as a *mask*: integers with every bit set or none, as wide as the lanes that were compared. Whatever needs
//! another width converts it. One that is made of scalars is held as those *truths*.

use tiedown_mir::{Flags, IntCond, Opcode, Operand, Type};

use super::Splitter;
use super::pieces::Split;

/// How far a phi's entries are followed in search of a comparison.
const MAX_DEPTH: u32 = 3;
/// How many of each instruction's operands are.
const MAX_BREADTH: usize = 4;

impl Splitter<'_> {
    /// The truths or mask `value` as a `ty`, which is one or the other.
    pub(super) fn held_as(&mut self, value: Split, ty: Type) -> Split {
        let (from, to) = (self.f.bits(value.ty), self.f.bits(ty));
        match (from, to) {
            _ if from == to => value,
            (1, _) => {
                let mut last = (Operand::None, Operand::None);
                self.collect(ty, 1, |this, lane, piece| {
                    let truth = this.slice(value, lane, 1);
                    if truth.is_constant() {
                        return Operand::Const(piece, -truth.number().unwrap_or(0));
                    }
                    if last.0 != truth {
                        last = (truth, this.op(Opcode::SEXT, piece, &[truth]));
                    }
                    last.1
                })
            }
            (_, 1) => self.lanewise(Opcode::TRUNC, ty, &[value]),
            _ if from < to => self.lanewise(Opcode::SEXT, ty, &[value]),
            _ => {
                // Both keep a mask a mask, and processors have the one for short lanes and the other for long ones.
                let (opcode, half) = (if from > 32 { Opcode::TRUNC } else { Opcode::SNARROW }, Type::int(from / 2));
                let narrower = self.lanewise(opcode, half.map_or(ty, |half| ty.with_lane(half)), &[value]);
                self.held_as(narrower, ty)
            }
        }
    }

    /// Two values of one type, held in one way.
    pub(super) fn alike(&mut self, values: [Operand; 2]) -> [Split; 2] {
        let [a, b] = values.map(|value| self.split_of(value));
        let masks = [a.ty, b.ty].into_iter().filter(|ty| ty.lane() != Type::I1);
        let ty = masks.min_by_key(|&ty| self.f.bits(ty)).unwrap_or(a.ty);
        [a, b].map(|value| self.held_as(value, ty))
    }

    /// How to hold a phi's vector of `i1`.
    pub(super) fn mask_type(&self, value: Operand) -> Type {
        let ty = self.f.type_of(value);
        if self.widest == 0 || ty.lanes() == 1 {
            return ty;
        }
        let filling = Type::int((128 / ty.lanes().next_power_of_two()).max(8)).unwrap_or(Type::I8);
        ty.with_lane(self.compared_lane(value, MAX_DEPTH).unwrap_or(filling))
    }

    fn compared_lane(&self, value: Operand, depth: u32) -> Option<Type> {
        let lane = match (*self.tables.splits.get(value.vreg()?)?, self.def(value)?) {
            (Some(split), _) => split.ty,
            (_, (Opcode::ICMP | Opcode::FCMP, uses)) => self.f.type_of(uses[0]).as_int(self.f.word),
            (_, (Opcode::PHI | Opcode::AND | Opcode::OR | Opcode::XOR | Opcode::SELECT, uses)) => {
                let depth = depth.checked_sub(1)?;
                uses.iter().take(MAX_BREADTH).find_map(|&value| self.compared_lane(value, depth))?
            }
            _ => return None,
        };
        Some(lane.lane()).filter(|&lane| self.step(lane) > 1)
    }

    pub(super) fn compare(&mut self, opcode: Opcode, ty: Type, values: [Operand; 2], condition: Operand) -> Split {
        let values = self.alike(values);
        let result = self.compare_splits(opcode, values, condition);
        if ty.lane() == Type::I1 { result } else { self.held_as(result, ty) }
    }

    fn compare_splits(&mut self, opcode: Opcode, [a, b]: [Split; 2], condition: Operand) -> Split {
        let in_registers = self.step(a.ty) > 1 && a.ty.lanes() > 1;
        let ty = if in_registers { a.ty.as_int(self.f.word) } else { a.ty.with_lane(Type::I1) };
        self.lanewise_with(opcode, ty, &[a, b], condition, Flags::NONE)
    }

    pub(super) fn select(&mut self, condition: Operand, values: [Operand; 2]) -> Split {
        let ([a, b], truths) = (self.alike(values), self.split_of(condition));
        if truths.ty.lanes() == 1 {
            let truth = self.held_as(truths, truths.ty.with_lane(Type::I1));
            let truth = self.slice(truth, 0, 1);
            return self.collect(a.ty, self.step(a.ty), |this, first, piece| {
                let [a, b] = [a, b].map(|value| this.slice(value, first, piece.lanes()));
                this.op(Opcode::SELECT, piece, &[truth, a, b])
            });
        }
        let ty = if a.ty.lane() == Type::I1 { truths.ty } else { a.ty };
        let [a, b] = [a, b].map(|value| self.held_as(value, ty));
        if self.step(ty) == 1 {
            let truths = self.held_as(truths, ty.with_lane(Type::I1));
            return self.lanewise(Opcode::SELECT, ty, &[truths, a, b]);
        }
        let mask = self.held_as(truths, ty.as_int(self.f.word));
        self.lanewise_with(Opcode::BITSELECT, ty, &[mask, a, b], Operand::None, Flags::UNCHECKED)
    }

    /// An operation that works on each bit alike, and so on masks.
    pub(super) fn logic(&mut self, opcode: Opcode, ty: Type, uses: &[Operand]) -> Split {
        let Some((&first, &last)) = uses.first().zip(uses.last()) else { return self.lanewise(opcode, ty, &[]) };
        let [a, b] = self.alike([first, last]);
        match *uses {
            [mask, if_set, if_clear] => self.select(mask, [if_set, if_clear]),
            _ => self.lanewise(opcode, a.ty, &[a, b][..uses.len()]),
        }
    }

    pub(super) fn extend_truths(&mut self, opcode: Opcode, ty: Type, value: Operand) -> Split {
        let value = self.split_of(value);
        if value.ty.lane() == Type::I1 && opcode == Opcode::ZEXT {
            return self.lanewise(opcode, ty, &[value]);
        }
        let mask = self.held_as(value, ty);
        if opcode == Opcode::ZEXT { self.with(Opcode::AND, mask, 1) } else { mask }
    }

    /// Integers truncated to `i1`.
    pub(super) fn low_bits(&mut self, value: Split) -> Split {
        if self.step(value.ty) == 1 {
            return self.lanewise(Opcode::TRUNC, value.ty.with_lane(Type::I1), &[value]);
        }
        let values = [self.with(Opcode::AND, value, 1), self.split_of(Operand::Const(value.ty, 1))];
        self.compare_splits(Opcode::ICMP, values, Operand::IntCond(IntCond::Eq))
    }
}
