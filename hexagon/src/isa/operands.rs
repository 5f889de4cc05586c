//! How a row looks in MIR: its defs, then its other fields in the order of the text. A memory operand is an
//! [`Address`](Spec::Address) in any mode, and a register that is read and written is a tied def and a tied use.

use tiedown_mir::{Role, Spec, Traits};

use super::row::{Field, Kind, Letter, Row, Shape, Variant};
use crate::registers::{PAIR, PREDICATE, SINGLE};

/// A row's operands in MIR, each with the field that it fills.
#[derive(Clone, Copy)]
pub(crate) struct Operands {
    len: usize,
    specs: [Spec; 5],
    letters: [Letter; 5],
}

impl Operands {
    pub(super) const NONE: Operands = Operands { len: 0, specs: [Spec::Constant; 5], letters: [Letter::K; 5] };

    pub(super) const fn of(row: &Row) -> Operands {
        let mut operands = Operands::NONE;
        if !row.is_selectable() {
            return operands;
        }
        let (fields, mut index) = (row.fields(), 0);
        while index < fields.len() {
            match fields[index].letter {
                Letter::D | Letter::E => operands.push(fields[index], Role::DEF),
                Letter::X => operands.push(fields[index], Role::DEF.union(Role::TIED)),
                _ => {}
            }
            index += 1;
        }
        index = 0;
        while index < fields.len() {
            match fields[index].letter {
                Letter::D | Letter::E => {}
                Letter::X => operands.push(fields[index], Role::TIED),
                Letter::S if row.bytes != 0 => {
                    operands.push(fields[index], Role::empty());
                    operands.specs[operands.len - 1] = Spec::Address(SINGLE);
                    index += 1;
                }
                _ => operands.push(fields[index], Role::empty()),
            }
            index += 1;
        }
        operands
    }

    const fn push(&mut self, field: Field, role: Role) {
        self.letters[self.len] = field.letter;
        self.specs[self.len] = match (field.shape, field.letter) {
            (Shape::Single, _) => Spec::Reg(SINGLE, role, None),
            (Shape::Pair, _) => Spec::Reg(PAIR, role, None),
            (Shape::Predicate, _) => Spec::Reg(PREDICATE, role, None),
            // The relocations of a symbol suit these fields.
            (_, Letter::I) if field.width == 16 => Spec::Constant,
            (_, Letter::I) => Spec::Imm(i32::MIN as i64, i32::MAX as i64),
            _ => Spec::Imm(field.range().0 as i64, field.range().1 as i64),
        };
        self.len += 1;
    }

    pub(super) const fn specs(&self) -> &[Spec] {
        self.specs.split_at(self.len).0
    }

    pub(crate) fn letters(&self) -> &[Letter] {
        &self.letters[..self.len]
    }
}

impl Row {
    /// Whether MIR may hold the row. The others are forms that only the emitter chooses.
    pub(crate) const fn is_selectable(&self) -> bool {
        if self.field(Letter::G).is_some() {
            return false;
        }
        match self.kind {
            Kind::Alu | Kind::Wide | Kind::Float | Kind::Update => true,
            Kind::Load => self.variant(Variant::Indexed).is_some(),
            Kind::Store => self.variant(Variant::Indexed).is_some() || self.field(Letter::T).is_none(),
            Kind::Solo => self.bytes == 0,
            _ => false,
        }
    }

    pub(super) const fn traits(&self) -> Traits {
        let reads = if self.kind.loads() { Traits::READS } else { Traits::empty() };
        if self.kind.stores() { reads.union(Traits::WRITES) } else { reads }
    }
}
