//! The ELF relocation types that the target uses.

use tiedown_mir::code::Reloc;
use tiedown_mir::{Error, Result};

use crate::encode::branch;

/// `R_AARCH64_ABS64`.
pub const ABS64: u32 = 257;
/// `R_AARCH64_PREL32`.
pub const PREL32: u32 = 261;
/// `R_AARCH64_ADR_PREL_PG_HI21`.
pub const ADR_PREL_PG_HI21: u32 = 275;
/// `R_AARCH64_ADD_ABS_LO12_NC`.
pub const ADD_ABS_LO12_NC: u32 = 277;
/// `R_AARCH64_JUMP26`.
pub const JUMP26: u32 = 282;
/// `R_AARCH64_CALL26`.
pub const CALL26: u32 = 283;
/// `R_AARCH64_ADR_GOT_PAGE`.
pub const ADR_GOT_PAGE: u32 = 311;
/// `R_AARCH64_LD64_GOT_LO12_NC`.
pub const LD64_GOT_LO12_NC: u32 = 312;
/// `R_AARCH64_TLSDESC_ADR_PAGE21`.
pub const TLSDESC_ADR_PAGE21: u32 = 562;
/// `R_AARCH64_TLSDESC_LD64_LO12`.
pub const TLSDESC_LD64_LO12: u32 = 563;
/// `R_AARCH64_TLSDESC_ADD_LO12`.
pub const TLSDESC_ADD_LO12: u32 = 564;
/// `R_AARCH64_TLSDESC_CALL`.
pub const TLSDESC_CALL: u32 = 569;

pub(crate) fn apply(bytes: &mut [u8], base: u64, reloc: &Reloc, address: u64) -> Result<()> {
    let field = bytes.get_mut(reloc.offset as usize..).and_then(|rest| rest.first_chunk_mut());
    let field = field.ok_or_else(|| Error::misuse("a relocation lies outside its function"))?;
    let (place, address) = (base.wrapping_add(reloc.offset.into()), address.wrapping_add_signed(reloc.addend));
    let (word, low) = (u32::from_le_bytes(*field), address as u32 & 0xFFF);
    let with_low = |low: u32| word & !(0xFFF << 10) | low << 10;
    let (word, need) = match reloc.kind {
        JUMP26 | CALL26 => {
            (branch::with_distance(word, address.wrapping_sub(place) as i64), "an instruction within 128 MiB")
        }
        ADR_PREL_PG_HI21 | ADR_GOT_PAGE | TLSDESC_ADR_PAGE21 => {
            (branch::with_distance(word, (address >> 12).wrapping_sub(place >> 12) as i64), "within 4 GiB")
        }
        ADD_ABS_LO12_NC | TLSDESC_ADD_LO12 => (Some(with_low(low)), ""),
        LD64_GOT_LO12_NC | TLSDESC_LD64_LO12 => (low.is_multiple_of(8).then(|| with_low(low / 8)), "aligned"),
        TLSDESC_CALL => (Some(word), ""),
        kind => return Err(Error::link(format!("the relocation at {:#x} has the unknown type {kind}", reloc.offset))),
    };
    let word =
        word.ok_or_else(|| Error::link(format!("address {address:#x} is not {need} for the code at {place:#x}")))?;
    *field = word.to_le_bytes();
    Ok(())
}
