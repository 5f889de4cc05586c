//! The addressing modes of loads and stores.

use tiedown_mir::{PReg, Traits};

use crate::registers::number;
use crate::table::{Extend, Op, Row, Size};

/// A load into one register, or a store from it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Access {
    pub row: &'static Row,
    pub reg: PReg,
}

/// What an access does with its offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    /// Adds it to the base afterwards.
    Post = 1,
    Offset = 2,
    /// Adds it to the base first.
    Pre = 3,
}

/// Whether one access of this size can hold `offset`.
#[inline]
pub(crate) fn holds_offset(size: Size, offset: i64) -> bool {
    is_scaled(size, offset) || (-256..256).contains(&offset)
}

#[inline]
fn is_scaled(size: Size, offset: i64) -> bool {
    offset & !(0xFFF << size as u32) == 0
}

impl Access {
    #[inline]
    pub fn new(op: Op, size: Size, reg: PReg) -> Access {
        Access { row: op.row(size), reg }
    }

    #[inline]
    pub fn loads(self) -> bool {
        self.row.traits.contains(Traits::READS)
    }

    #[inline]
    pub fn bytes(self) -> i32 {
        self.row.size.bytes() as i32
    }

    #[inline]
    fn word(self, base: PReg) -> u32 {
        self.row.bits | number(base) << 5 | number(self.reg)
    }

    /// The word, if it can hold the offset. A base that changes must be another register than the one accessed.
    #[inline]
    pub fn at(self, base: PReg, offset: i32, mode: Mode) -> Option<u32> {
        if mode == Mode::Offset && is_scaled(self.row.size, offset.into()) {
            return Some(self.word(base) | 1 << 24 | (offset as u32 >> self.row.size as u32) << 10);
        }
        let update = if mode == Mode::Offset { 0 } else { mode as u32 };
        let fits = (-256..256).contains(&offset) && (update == 0 || base != self.reg);
        fits.then(|| self.word(base) | (offset as u32 & 0x1FF) << 12 | update << 10)
    }

    #[inline]
    pub fn indexed(self, base: PReg, index: PReg, extend: Extend, scaled: bool) -> u32 {
        self.word(base) | 0x20_0800 | number(index) << 16 | extend.bits() << 13 | u32::from(scaled) << 12
    }

    /// The word that also accesses `second` in the next bytes, if there is one.
    #[inline]
    pub fn paired(self, second: PReg, base: PReg, offset: i32, mode: Mode) -> Option<u32> {
        let size = self.row.size;
        let kind = match self.row.op {
            _ if size < Size::S => return None,
            Op::LDR | Op::STR => (size as u32 - 2) << 31,
            Op::LDRS_X => 1 << 30,
            _ => (size as u32 - 2) << 30 | 1 << 26,
        };
        let (steps, loads) = (offset >> size as u32, self.loads());
        let conflicts = loads && self.reg == second || mode != Mode::Offset && (base == self.reg || base == second);
        let registers = number(second) << 10 | number(base) << 5 | number(self.reg);
        (offset & (self.bytes() - 1) == 0 && (-64..64).contains(&steps) && !conflicts).then(|| {
            0x2800_0000 | kind | (mode as u32) << 23 | u32::from(loads) << 22 | (steps as u32 & 0x7F) << 15 | registers
        })
    }
}
