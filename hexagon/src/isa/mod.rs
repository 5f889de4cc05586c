//! The instruction table. One row for each encoding yields its MIR description, slots, assembly text and bits.

use tiedown_mir::{InstDesc, Opcode, RegSet};

macro_rules! rows {
    (after $previous:ident; $($name:ident $kind:ident $pattern:literal $text:literal;)*) => {
        use super::{Kind, Opcode, Row};

        #[allow(non_camel_case_types, clippy::upper_case_acronyms)]
        enum Number { $($name),* }
        // Many rows are reached only as variants of others.
        $(#[allow(dead_code)]
        pub(crate) const $name: Opcode = Opcode::target(super::$previous::END + Number::$name as usize);)*
        pub(super) const ROWS: &[Row] = &[$(Row::new(stringify!($name), Kind::$kind, $pattern, $text)),*];
        pub(super) const END: usize = super::$previous::END + ROWS.len();
    };
}

mod alu;
mod control;
mod float;
mod half;
mod memory;
mod operands;
mod pseudo;
mod row;
mod xtype;

use operands::Operands;
pub(crate) use row::{Field, Kind, Letter, Row, Shape, Token, Tokens, Variant};
pub(crate) use {alu::*, control::*, float::*, half::*, memory::*, pseudo::*, xtype::*};

const FIRST: usize = pseudo::END;
const COUNT: usize = half::END - FIRST;

/// A variant lies this near after its row.
const FAMILY: usize = 20;

const fn is_named(name: &str, stem: &str, suffix: &str) -> bool {
    let (name, stem, suffix, mut at) = (name.as_bytes(), stem.as_bytes(), suffix.as_bytes(), 0);
    while at < name.len() && name[at] == if at < stem.len() { stem[at] } else { suffix[at - stem.len()] } {
        at += 1;
    }
    at == name.len()
}

static TABLE: [Row; COUNT] = {
    let files = [alu::ROWS, xtype::ROWS, float::ROWS, memory::ROWS, control::ROWS, half::ROWS];
    let (mut table, mut index, mut file, mut start) = ([alu::ROWS[0]; COUNT], 0, 0, 0);
    while index < COUNT {
        if index - start == files[file].len() {
            (file, start) = (file + 1, index);
        }
        table[index] = files[file][index - start];
        let name = table[index].name;
        let mut earlier = index.saturating_sub(FAMILY);
        while earlier < index {
            let (stem, mut variant) = (table[earlier].name, 0);
            while name.len() > stem.len() && variant < row::SUFFIXES.len() {
                let suffix = row::SUFFIXES[variant];
                if name.len() == stem.len() + suffix.len() && is_named(name, stem, suffix) {
                    table[earlier].variants[variant] = Some(Opcode::target(FIRST + index));
                }
                variant += 1;
            }
            earlier += 1;
        }
        index += 1;
    }
    table
};

static OPERANDS: [Operands; COUNT] = {
    let (mut operands, mut index) = ([Operands::NONE; COUNT], 0);
    while index < COUNT {
        operands[index] = Operands::of(&TABLE[index]);
        index += 1;
    }
    operands
};

/// The descriptions that passes see, by [`Opcode::row`].
pub(crate) static INSTRUCTIONS: [InstDesc; FIRST + COUNT] = {
    let (mut descs, mut index) = ([pseudo::DESCS[0]; FIRST + COUNT], 0);
    while index < descs.len() {
        descs[index] = match index.checked_sub(FIRST) {
            None => pseudo::DESCS[index],
            Some(at) => InstDesc {
                name: TABLE[at].name,
                traits: TABLE[at].traits(),
                operands: OPERANDS[at].specs(),
                clobbers: RegSet::EMPTY,
            },
        };
        index += 1;
    }
    descs
};

const BASE: usize = Opcode::target(FIRST).index();

/// Whether `opcode` is a row with an encoding: neither generic nor a pseudo.
#[inline]
pub(crate) fn is_encoded(opcode: Opcode) -> bool {
    opcode.index() >= BASE
}

/// The row of an encoded opcode.
#[inline]
pub(crate) fn row(opcode: Opcode) -> &'static Row {
    &TABLE[opcode.index() - BASE]
}

/// The field that each MIR operand of an encoded opcode fills.
#[inline]
pub(crate) fn letters(opcode: Opcode) -> &'static [Letter] {
    OPERANDS[opcode.index() - BASE].letters()
}

/// Every encoded opcode.
pub(crate) fn all() -> impl DoubleEndedIterator<Item = Opcode> {
    (FIRST..FIRST + COUNT).map(Opcode::target)
}
