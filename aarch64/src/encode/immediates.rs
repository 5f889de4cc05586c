//! The numbers that instructions can hold. Each function gives the field, if there is one for the value.

use crate::table::Size;

/// The low `bits` bits set.
#[inline]
pub(crate) const fn ones(bits: u32) -> u64 {
    if bits == 0 { 0 } else { u64::MAX >> (64 - bits) }
}

/// Twelve bits, perhaps shifted by as many.
#[inline]
pub(crate) fn arithmetic(value: u64) -> Option<u32> {
    match value {
        0..=0xFFF => Some(value as u32),
        _ => (value & !0xFF_F000 == 0).then_some(1 << 12 | (value >> 12) as u32),
    }
}

/// A rotated run of ones, repeated at a power of two.
#[inline]
pub(crate) fn logical(value: u64, size: Size) -> Option<u32> {
    let value = if size == Size::D { value } else { (value & ones(32)) * 0x1_0000_0001 };
    if value == 0 || value == u64::MAX {
        return None;
    }
    // Turned so that a run starts at bit zero, the top zeros and the bottom ones make one period.
    let rotation = (value & (value + 1)).trailing_zeros();
    let turned = value.rotate_right(rotation);
    let (run, period) = (turned.trailing_ones(), turned.trailing_ones() + turned.leading_zeros());
    let (immr, imms) = (rotation.wrapping_neg() & (period - 1), ((2 * period).wrapping_neg() | (run - 1)) & 0x3F);
    (value.rotate_right(period) == value).then_some((period >> 6) << 12 | immr << 6 | imms)
}

/// Sixteen bits at a multiple of 16.
#[inline]
pub(crate) fn piece(value: u64, size: Size) -> Option<u32> {
    let shift = value.trailing_zeros() & 0x30;
    (value >> shift <= 0xFFFF && shift < size.bits()).then_some(shift << 12 | (value >> shift) as u32)
}

/// A float with a sign, three bits of exponent and four of fraction.
pub(crate) fn float(bits: u64, size: Size) -> Option<u32> {
    let (width, zeros) = (size.bits(), if size == Size::D { 48 } else { 19 });
    let (sign, rest) = (bits >> (width - 1) & 1, bits >> zeros & 0x7F);
    // The exponent's top bit is the opposite of those that follow it.
    let top = if rest & 0x40 == 0 { 1 << (width - 2) } else { ones(width - 2) & !ones(zeros + 6) };
    (bits == sign << (width - 1) | top | rest << zeros).then_some((sign << 7 | rest) as u32)
}

/// A bit for each byte, if each is all zeros or all ones.
pub(crate) fn byte_mask(value: u64) -> Option<u32> {
    value
        .to_be_bytes()
        .into_iter()
        .try_fold(0, |bits, byte| matches!(byte, 0 | 0xFF).then_some(bits << 1 | u32::from(byte & 1)))
}
