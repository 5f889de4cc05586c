//! Turns a row and its allocated operands into bytes, choosing the shortest form.

use tiedown_mir::code::Frame;
use tiedown_mir::{Operand, PReg};

use crate::table::{ABSENT, Field, Row, Width};

/// More than the longest instruction, so that every field can be written as a whole word.
const ROOM: usize = 32;

/// Writes an instruction's fields one after another, each as a whole word that the next overwrites.
struct Fields<'a> {
    room: &'a mut [u8; ROOM],
    len: usize,
}

impl Fields<'_> {
    /// Adds the first `len` of `bytes`.
    #[inline(always)]
    fn push<const N: usize>(&mut self, bytes: [u8; N], len: u8) {
        self.room[self.len & 15..][..N].copy_from_slice(&bytes);
        self.len += usize::from(len);
    }
}

/// In a SIB byte, the number of `rsp` as an index means none.
const NO_INDEX: u8 = 4;
/// With no displacement, the number of `rbp` as a base means none, or `rip` if there is no SIB byte.
const NO_BASE: u8 = 5;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    /// There is no ModRM byte.
    Absent,
    Register,
    Based,
    Absolute,
    Rip,
}

/// What ModRM's `rm` names.
#[derive(Clone, Copy)]
struct Rm {
    mode: Mode,
    base: u8,
    index: u8,
    scale: u8,
    displacement: i32,
}

impl Rm {
    #[inline]
    const fn new(mode: Mode, base: u8, displacement: i32) -> Rm {
        Rm { mode, base, index: NO_INDEX, scale: 1, displacement }
    }

    #[inline]
    fn based((base, displacement): (PReg, i32)) -> Rm {
        Rm::new(Mode::Based, base.0, displacement)
    }

    #[inline]
    fn address(scale: u8, offset: i32, base: Operand, index: Operand, frame: &Frame) -> Rm {
        let mut rm = match base {
            Operand::Phys(reg, _) => Rm::based((reg, offset)),
            Operand::Stack(object, within) => {
                let (reg, start) = frame.object(object);
                Rm::based((reg, start.wrapping_add(within).wrapping_add(offset)))
            }
            Operand::None => Rm::new(Mode::Absolute, NO_BASE, offset),
            _ => return Rm::new(Mode::Rip, NO_BASE, 0),
        };
        if let Operand::Phys(index, _) = index {
            (rm.index, rm.scale) = (index.0, scale);
            // `rbp` and `r13` cost a byte as a base, and nothing as an index.
            if rm.base & 7 == NO_BASE && rm.mode == Mode::Based && scale == 1 && rm.displacement == 0 {
                (rm.base, rm.index) = (rm.index, rm.base);
            }
        }
        rm
    }

    /// Adds the ModRM and SIB bytes and the displacement.
    #[inline(always)]
    fn write(self, reg: u8, fields: &mut Fields<'_>) {
        let (reg, base) = ((reg & 7) << 3, self.base & 7);
        let (mode, len) = match self.mode {
            Mode::Absent => return,
            Mode::Register => return fields.push([0xC0 | reg | base], 1),
            Mode::Rip | Mode::Absolute => (0, 4),
            Mode::Based if self.displacement == 0 && base != NO_BASE => (0, 0),
            Mode::Based if i8::try_from(self.displacement).is_ok() => (0x40, 1),
            Mode::Based => (0x80, 4),
        };
        if self.index != NO_INDEX || base == 4 || self.mode == Mode::Absolute {
            let sib = (self.scale.trailing_zeros() as u8) << 6 | (self.index & 7) << 3 | base;
            fields.push([mode | reg | 4, sib], 2);
        } else {
            fields.push([mode | reg | base], 1);
        }
        fields.push(self.displacement.to_le_bytes(), len);
    }
}

/// Appends a row that is not a pseudo-instruction. An address whose base is a symbol, a label or a float or vector
/// constant is relative to `rip`: the answer is then where its displacement waits to be filled.
#[inline(always)]
pub(crate) fn encode(row: &Row, operands: &[Operand], frame: &Frame, out: &mut Vec<u8>) -> Option<u32> {
    let last = operands.len().wrapping_sub(1);
    let number_at = |place: u8, default| match place {
        ABSENT => default,
        _ => operands[usize::from(place).min(last)].preg().map_or(0, |reg| reg.0 & 15),
    };
    let (mut opcode, reg) = (row.opcode, number_at(row.reg, row.digit));
    let mut rm = match operands.get(usize::from(row.rm)..) {
        Some(&[Operand::Phys(reg, _), ..]) if row.rm_in_opcode => {
            opcode += reg.0 & 7;
            Rm::new(Mode::Absent, reg.0, 0)
        }
        Some(&[Operand::Phys(reg, _), ..]) => Rm::new(Mode::Register, reg.0 & 15, 0),
        Some(&[Operand::Address { scale, offset }, base, index, ..]) => Rm::address(scale, offset, base, index, frame),
        Some(&[Operand::Slot(slot, _), ..]) => Rm::based(frame.slot(slot)),
        _ => Rm::new(Mode::Absent, 0, 0),
    };
    let (number, number_len) = match row.number {
        Field::Implied => (0, 0),
        Field::Is4 => (i64::from(number_at(last as u8, 0) << 4), 1),
        _ => place_number(row, operands[last].number().unwrap_or(0), &mut opcode, &mut rm),
    };

    let start = out.len();
    out.extend_from_slice(&[0; ROOM]);
    let mut fields = Fields { room: out.last_chunk_mut()?, len: 0 };
    let extensions = (reg >> 3) << 2 | (rm.index >> 3) << 1 | rm.base >> 3;
    if row.vex {
        let (map, end) = (row.escapes.bits as u8, (!number_at(row.vvvv, 0) & 15) << 3 | row.prefixes.bits as u8);
        if map == 1 && !row.rex_w && extensions & 3 == 0 {
            fields.push([0xC5, (!extensions & 4) << 5 | end], 2);
        } else {
            fields.push([0xC4, !extensions << 5 | map, u8::from(row.rex_w) << 7 | end], 3);
        }
    } else {
        fields.push(row.prefixes.bits.to_le_bytes(), row.prefixes.len);
        let rex = u8::from(row.rex_w) << 3 | extensions;
        // With no REX prefix, byte registers 4 to 7 are `ah` to `bh`.
        let low_byte = || row.byte_reg && reg >= 4 || row.byte_rm && rm.mode == Mode::Register && rm.base >= 4;
        fields.push([0x40 | rex], (rex != 0 || low_byte()).into());
        fields.push(row.escapes.bits.to_le_bytes(), row.escapes.len);
    }
    fields.push([opcode], 1);
    rm.write(reg, &mut fields);
    let displacement_end = start + fields.len;
    fields.push(number.to_le_bytes(), number_len);
    let end = start + fields.len;
    out.truncate(end);
    (rm.mode == Mode::Rip).then(|| displacement_end as u32 - 4)
}

/// Gives the immediate and its size, having chosen the shortest form for it.
#[inline(always)]
fn place_number(row: &Row, number: i64, opcode: &mut u8, rm: &mut Rm) -> (i64, u8) {
    let len = match row.number {
        Field::Cond => {
            *opcode += number as u8;
            0
        }
        Field::Count if number == 1 => {
            *opcode += 0x10;
            0
        }
        Field::Byte | Field::Count => 1,
        Field::WholeImm => 1 << row.width as u8,
        Field::ShortImm if row.width != Width::W8 && i8::try_from(number).is_ok() => {
            *opcode |= 2;
            1
        }
        Field::Imm | Field::ShortImm => {
            if row.accumulator != 0 && rm.mode == Mode::Register && rm.base == 0 {
                (*opcode, rm.mode) = (row.accumulator, Mode::Absent);
            }
            1 << row.width.min(Width::W32) as u8
        }
        _ => 0,
    };
    (number, len)
}

#[cfg(test)]
mod tests;
