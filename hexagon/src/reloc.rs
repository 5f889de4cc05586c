//! ELF relocation types.

pub(crate) const R_HEX_32: u32 = 6;
pub(crate) const R_HEX_32_PCREL: u32 = 31;
