//! ELF relocation types, and applying them at any address.

use tiedown_mir::code::Reloc;
use tiedown_mir::{Error, Result};

use crate::isa;
use crate::packet::{PARSE_BITS, extender, identify, stored, word_at};

pub(crate) const R_HEX_B22_PCREL: u32 = 1;
pub(crate) const R_HEX_32: u32 = 6;
pub(crate) const R_HEX_B32_PCREL_X: u32 = 16;
pub(crate) const R_HEX_32_6_X: u32 = 17;
pub(crate) const R_HEX_B22_PCREL_X: u32 = 18;
pub(crate) const R_HEX_16_X: u32 = 23;
pub(crate) const R_HEX_12_X: u32 = 24;
pub(crate) const R_HEX_6_X: u32 = 30;
pub(crate) const R_HEX_32_PCREL: u32 = 31;
pub(crate) const R_HEX_TPREL_32_6_X: u32 = 83;
pub(crate) const R_HEX_TPREL_16_X: u32 = 84;

pub(crate) fn is_relative(kind: u32) -> bool {
    matches!(kind, R_HEX_B22_PCREL | R_HEX_B32_PCREL_X | R_HEX_B22_PCREL_X | R_HEX_32_PCREL)
}

/// For a thread-local, `address` is its offset from the thread pointer.
pub(crate) fn apply(bytes: &mut [u8], base: u64, reloc: &Reloc, address: u64) -> Result<()> {
    let refuse = |why: String| Error::link(format!("the relocation at {:#x} {why}", reloc.offset));
    let word = word_at(bytes, reloc.offset).ok_or_else(|| refuse("is outside the code".into()))?;
    let is_offset = matches!(reloc.kind, R_HEX_TPREL_32_6_X | R_HEX_TPREL_16_X);
    let place = base.saturating_add(reloc.offset.into());
    if let Some(wide) = [place, if is_offset { 0 } else { address }].into_iter().find(|&wide| wide > u32::MAX.into()) {
        return Err(refuse(format!("involves {wide:#x}, which is not a 32-bit address")));
    }
    let from = if is_relative(reloc.kind) { place as i32 } else { 0 };
    let value = (address as i32).wrapping_add(reloc.addend as i32).wrapping_sub(from);
    let word = match reloc.kind {
        R_HEX_32 | R_HEX_32_PCREL => value as u32,
        R_HEX_32_6_X | R_HEX_B32_PCREL_X | R_HEX_TPREL_32_6_X => word & PARSE_BITS | extender(value),
        R_HEX_B22_PCREL | R_HEX_B22_PCREL_X | R_HEX_16_X | R_HEX_12_X | R_HEX_6_X | R_HEX_TPREL_16_X => {
            let field = identify(word, None).and_then(|opcode| isa::row(opcode).extendable);
            let field = field.ok_or_else(|| refuse("is not on an instruction that takes an address".into()))?;
            let extended = reloc.kind != R_HEX_B22_PCREL;
            if !extended && !field.holds(value) {
                return Err(refuse(format!(
                    "cannot reach {address:#x}: a near function must be aligned and within 8 MiB"
                )));
            }
            word & !field.mask | field.deposit(stored(field, value, extended))
        }
        kind => return Err(refuse(format!("has the unknown type {kind}"))),
    };
    bytes[reloc.offset as usize..][..4].copy_from_slice(&word.to_le_bytes());
    Ok(())
}
