//! Rows and operands to words.

pub(crate) mod access;
pub(crate) mod branch;
pub(crate) mod immediates;
#[cfg(test)]
mod tests;

use tiedown_mir::{Error, Opcode, Operand, Result, RmwOp};

use crate::registers::{GENERAL, GPR32, GPR64, SP, XZR, number};
use crate::table::{DESCS, Extend, Field, Kind, Op, ROWS, Row, Size};

/// The word for `row`, unless a number does not fit its field. Blocks and addresses are left out.
#[inline]
pub(crate) fn encode(row: &Row, operands: &[Operand]) -> Option<u32> {
    let mut word = row.bits;
    for (arg, operand) in row.args.iter().zip(operands) {
        word |= match (arg.field, *operand) {
            (Field::Reg(_, at) | Field::RegOrSp(_, at), Operand::Phys(reg, _)) => number(reg) << at,
            (field, Operand::Imm(value)) => field_bits(field, row.size, value)?,
            _ => 0,
        };
    }
    Some(word)
}

/// The bits of a number that is within the range of its row's `Spec`.
#[inline]
fn field_bits(field: Field, size: Size, value: i64) -> Option<u32> {
    let low = value as u32;
    Some(match field {
        Field::Number(at, _) | Field::Position(at) | Field::Cond(at) => low << at,
        Field::TestedBit => (low & 31) << 19 | (low >> 5) << 31,
        Field::Arithmetic => immediates::arithmetic(value as u64)? << 10,
        Field::Logical => immediates::logical(value as u64, size)? << 10,
        Field::Piece => immediates::piece(value as u64, size)? << 5,
        Field::FloatBits => immediates::float(value as u64, size)? << 13,
        Field::Byte => split_byte(low),
        Field::ByteMask => split_byte(immediates::byte_mask(value as u64)?),
        Field::Shift(_) => low << 22,
        Field::Extend if low == Extend::NONE.bits() => return None,
        Field::Extend => low << 13,
        Field::Scale => low << 10,
        Field::Order(acquire, release) => (low & 1) << acquire | (low >> 1) << release,
        Field::Lane => low << (17 + size as u32),
        Field::SourceLane => low << (11 + size as u32),
        Field::LeftShift => low << 16,
        Field::RightShift => (size.bits() - low) << 16,
        Field::Reg(..) | Field::RegOrSp(..) | Field::Implied(_) | Field::Other(_) => 0,
    })
}

fn split_byte(byte: u32) -> u32 {
    (byte >> 5) << 16 | (byte & 31) << 5
}

/// Checks what a row's `Spec`s cannot say.
pub(crate) fn verify(opcode: Opcode, operands: &[Operand]) -> Result<()> {
    let Some(index) = opcode.row() else { return Ok(()) };
    let (row, refuse) = (&ROWS[index], |why: &str| Err(Error::invalid_ir(format!("`{}` {why}", DESCS[index].name))));
    for (arg, operand) in row.args.iter().zip(operands) {
        let is_general = |view: crate::table::View| matches!(view.class(row.size), GPR32 | GPR64);
        match (arg.field, operand.preg()) {
            (Field::Reg(view, _), Some(XZR)) if is_general(view) => {}
            (Field::RegOrSp(..), Some(SP)) => {}
            (Field::Reg(..) | Field::RegOrSp(..) | Field::Implied(_), Some(SP | XZR)) => {
                return refuse("cannot name the stack pointer or the zero register there");
            }
            _ => {}
        }
    }
    match (row.op, operands) {
        (_, &[_, Operand::Address { scale, offset }, base, index, ref signed @ ..]) if row.kind == Kind::Access => {
            let is_register =
                |part: Operand| part.vreg().is_some() || part.preg().is_some_and(|reg| GENERAL.contains(reg));
            let has_base = is_register(base) || base.preg() == Some(SP);
            // The frame adds the object's own offset, and the sum must fit 32 bits.
            if matches!(base, Operand::Stack(_, within) if (i64::from(within) + i64::from(offset)).abs() > 1 << 30) {
                return refuse("cannot reach so far from a stack object");
            }
            let fits = match index {
                Operand::None => signed.is_empty() && (has_base || matches!(base, Operand::Stack(..))),
                _ => has_base && is_register(index) && offset == 0 && [1, row.size.bytes()].contains(&scale.into()),
            };
            if fits {
                Ok(())
            } else {
                refuse("takes a base with an offset, or with an index that only its size may scale")
            }
        }
        (Op::RMW_LOOP, &[.., Operand::Imm(update), _]) if update == RmwOp::Nand as i64 => refuse("has no `nand`"),
        (Op::THREAD_OFFSET, [_, symbol]) if !matches!(symbol, Operand::Symbol(_, 0)) => refuse("takes a symbol"),
        _ => encode(row, operands).map_or_else(|| refuse("cannot hold this number"), |_| Ok(())),
    }
}
