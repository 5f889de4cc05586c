//! The instructions that name a place by its distance, and others that have no row.

pub(crate) const B: u32 = 0x1400_0000;
pub(crate) const BL: u32 = 0x9400_0000;
pub(crate) const ADR: u32 = 0x1000_0000;
pub(crate) const ADRP: u32 = 0x9000_0000;
/// `ldr` of a literal into a `w` and an `x` register.
pub(crate) const LDR_LITERAL: [u32; 2] = [0x1800_0000, 0x5800_0000];
/// The same into an `s`, a `d` and a `q` register.
pub(crate) const LDR_FP_LITERAL: [u32; 3] = [0x1C00_0000, 0x5C00_0000, 0x9C00_0000];
pub(crate) const BLR: u32 = 0xD63F_0000;
pub(crate) const RET: u32 = 0xD65F_03C0;
pub(crate) const NOP: u32 = 0xD503_201F;
pub(crate) const UDF: u32 = 0;

/// How many bits a word has for its distance, and the lowest of them. `adr` has two more, higher up.
#[inline]
fn field(word: u32) -> (u32, u32) {
    match word {
        _ if word & 0x7C00_0000 == B => (26, 0),
        _ if word & 0x7E00_0000 == 0x3600_0000 => (14, 5),
        _ => (19, 5),
    }
}

/// The least and greatest distance that a word can hold.
#[inline]
pub(crate) fn reach(word: u32) -> (i32, i32) {
    let limit = 2 << field(word).0;
    (-limit, limit - 1)
}

/// `word` with this distance, which is in pages for `adrp` and otherwise in bytes, if it can hold that.
#[inline]
pub(crate) fn with_distance(mut word: u32, distance: i64) -> Option<u32> {
    let ((bits, at), (least, greatest)) = (field(word), reach(word));
    if word & 0x1F00_0000 == ADR {
        word = word & !(3 << 29) | (distance as u32 & 3) << 29;
    } else if distance & 3 != 0 {
        return None;
    }
    let mask = ((1 << bits) - 1) << at;
    (least.into()..=greatest.into()).contains(&distance).then_some(word & !mask | ((distance >> 2) as u32) << at & mask)
}

/// The conditional branch that is taken exactly when `word` is not.
#[inline]
pub(crate) fn inverse(word: u32) -> u32 {
    word ^ if word >> 24 == 0x54 { 1 } else { 1 << 24 }
}
