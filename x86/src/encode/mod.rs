//! Turns a row and its allocated operands into bytes, choosing the shortest form.

use tiedown_mir::code::Frame;
use tiedown_mir::{Operand, PReg};

use crate::table::{Field, Row, Width};

/// One instruction.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Encoded {
    pub bytes: [u8; 16],
    pub len: u8,
    /// Where a displacement from `rip` waits to be filled, or zero.
    pub displacement_at: u8,
    /// The index of the `Address` operand that the displacement stands for.
    pub address: u8,
}

impl Encoded {
    #[inline]
    fn push(&mut self, byte: u8) {
        self.push_if(true, byte);
    }

    #[inline]
    fn push_if(&mut self, wanted: bool, byte: u8) {
        self.bytes[usize::from(self.len & 15)] = byte;
        self.len += u8::from(wanted);
    }

    /// Adds the low `len` bytes of `value`.
    #[inline]
    fn number(&mut self, value: i32, len: u8) {
        let at = usize::from(self.len).min(12);
        self.bytes[at..at + 4].copy_from_slice(&value.to_le_bytes());
        self.len += len;
    }

    #[cfg(test)]
    pub fn as_slice(&self) -> &[u8] {
        &self.bytes[..usize::from(self.len)]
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

    #[inline]
    fn write(self, reg: u8, out: &mut Encoded) {
        let (reg, base) = ((reg & 7) << 3, self.base & 7);
        let (mode, len) = match self.mode {
            Mode::Absent => return,
            Mode::Register => return out.push(0xC0 | reg | base),
            Mode::Rip => {
                out.displacement_at = out.len + 1;
                (0, 4)
            }
            Mode::Absolute => (0, 4),
            Mode::Based if self.displacement == 0 && base != NO_BASE => (0, 0),
            Mode::Based if i8::try_from(self.displacement).is_ok() => (0x40, 1),
            Mode::Based => (0x80, 4),
        };
        let sib = self.index != NO_INDEX || base == 4 || self.mode == Mode::Absolute;
        out.push(mode | reg | if sib { 4 } else { base });
        out.push_if(sib, (self.scale.trailing_zeros() as u8) << 6 | (self.index & 7) << 3 | base);
        out.number(self.displacement, len);
    }
}

#[inline]
fn number_of(operand: Operand) -> u8 {
    operand.preg().map_or(0, |reg| reg.0 & 15)
}

/// Encodes a row that is not a pseudo-instruction. An address whose base is a symbol, a label or a float or vector
/// constant is relative to `rip`, and the caller fills it.
#[inline]
pub(crate) fn encode(row: &Row, operands: &[Operand], frame: &Frame) -> Encoded {
    let mut out = Encoded { bytes: [0; 16], len: 0, displacement_at: 0, address: 0 };
    let (mut opcode, mut reg, mut vvvv, mut rm) = (row.opcode, row.digit, 0, Rm::new(Mode::Absent, 0, 0));
    let (mut immediate, mut immediate_len) = (0, 0);
    let mut at = 0;
    for &field in &row.fields[..usize::from(row.len)] {
        let Some(&operand) = operands.get(at) else { break };
        at += 1;
        match (field, operand) {
            (Field::Reg, _) => reg = number_of(operand),
            (Field::Vvvv, _) => vvvv = number_of(operand),
            (Field::Opcode, _) => {
                rm.base = number_of(operand);
                opcode += rm.base & 7;
            }
            (Field::Rm, Operand::Address { scale, offset }) => {
                rm = Rm::address(scale, offset, operands[at], operands[at + 1], frame);
                out.address = at as u8 - 1;
                at += 2;
            }
            (Field::Rm, Operand::Slot(slot, _)) => rm = Rm::based(frame.slot(slot)),
            (Field::Rm, _) => rm = Rm::new(Mode::Register, number_of(operand), 0),
            (Field::Implied, _) => {}
            (Field::Cond, Operand::Imm(cond)) => opcode += cond as u8,
            (Field::Count, Operand::Imm(1)) => opcode += 0x10,
            (_, _) => {
                immediate = operand.number().unwrap_or(0);
                immediate_len = match field {
                    Field::Byte | Field::Count => 1,
                    Field::WholeImm => 1 << row.width as u8,
                    Field::ShortImm if row.width != Width::W8 && i8::try_from(immediate).is_ok() => {
                        opcode |= 2;
                        1
                    }
                    _ => {
                        if row.accumulator != 0 && rm.mode == Mode::Register && rm.base == 0 {
                            (opcode, rm.mode) = (row.accumulator, Mode::Absent);
                        }
                        1 << row.width.min(Width::W32) as u8
                    }
                };
            }
        }
    }

    let extensions = (reg >> 3) << 2 | (rm.index >> 3) << 1 | rm.base >> 3;
    if row.vex {
        let implied = match row.prefixes[1] {
            0 => 0,
            0x66 => 1,
            0xF3 => 2,
            _ => 3,
        };
        let last = (!vvvv & 15) << 3 | implied;
        if row.map == 1 && !row.rex_w && extensions & 3 == 0 {
            out.push(0xC5);
            out.push((!extensions & 4) << 5 | last);
        } else {
            out.push(0xC4);
            out.push(!extensions << 5 | row.map);
            out.push(u8::from(row.rex_w) << 7 | last);
        }
    } else {
        out.push_if(row.prefixes[0] != 0, row.prefixes[0]);
        out.push_if(row.prefixes[1] != 0, row.prefixes[1]);
        let rex = u8::from(row.rex_w) << 3 | extensions;
        // With no REX prefix, byte registers 4 to 7 are `ah` to `bh`.
        let low_byte = (row.byte_reg && reg >= 4) | (row.byte_rm && rm.mode == Mode::Register && rm.base >= 4);
        out.push_if(rex != 0 || low_byte, 0x40 | rex);
        out.push_if(row.map != 0, 0x0F);
        out.push_if(row.map > 1, 0x34 + row.map * 2);
    }
    out.push(opcode);
    rm.write(reg, &mut out);
    out.number(immediate as i32, immediate_len.min(4));
    if immediate_len == 8 {
        out.number((immediate >> 32) as i32, 4);
    }
    out
}

#[cfg(test)]
mod tests;
