//! The numbers in a table: LEB128, zigzag and little-endian.

use gimli::leb128::{read, write::Leb128};
use gimli::{EndianSlice, LittleEndian};

pub(super) fn put(out: &mut Vec<u8>, value: impl Into<u64>) {
    out.extend_from_slice(Leb128::unsigned(value.into()).bytes());
}

pub(super) fn put_signed(out: &mut Vec<u8>, value: impl Into<i64>) {
    let value = value.into();
    put(out, (value << 1 ^ value >> 63) as u64);
}

#[inline]
pub(super) fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

/// The bytes that are left to read. Each method gives `None` at their end, or for a number that does not fit.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Reader<'a>(pub(super) &'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    pub(super) fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    #[inline]
    pub(super) fn take(&mut self, len: usize) -> Option<&'a [u8]> {
        self.0.split_off(..len)
    }

    #[inline]
    pub(super) fn get<T: TryFrom<u64>>(&mut self) -> Option<T> {
        let mut rest = EndianSlice::new(self.0, LittleEndian);
        let value = read::unsigned(&mut rest).ok()?;
        self.0 = rest.slice();
        value.try_into().ok()
    }

    #[inline]
    pub(super) fn get_signed<T: TryFrom<i64>>(&mut self) -> Option<T> {
        let value: u64 = self.get()?;
        ((value >> 1) as i64 ^ -((value & 1) as i64)).try_into().ok()
    }
}
