//! Instructions and packets: their bits, their text, and the rules that they obey.
//!
//! A packet has up to four words. All of its instructions read their registers before any writes, apart from the
//! `.new` operands, and its branches take effect last.

mod decode;
mod duplex;
mod op;
mod print;
mod rules;
#[cfg(test)]
mod tests;

pub(crate) use decode::{Packet, identify, packets};
pub(crate) use duplex::{compound, duplex, half};
pub(crate) use op::*;
pub(crate) use print::assembly;
pub(crate) use rules::{Usage, arrange, feeds, needs_low_slot};

pub(crate) const MAX_WORDS: usize = 4;

/// The bits of a word that say where its packet ends.
pub(crate) const PARSE_BITS: u32 = 0xc000;
/// The word is the packet's last, and holds two instructions.
pub(crate) const DUPLEX: u32 = 0;
/// More words follow.
pub(crate) const MORE: u32 = 0x4000;
/// In the first word: more follow, and the packet is the last of hardware loop 0.
pub(crate) const END_OF_LOOP: u32 = 0x8000;
/// The word is the packet's last.
pub(crate) const LAST: u32 = 0xc000;

pub(crate) fn word_at(bytes: &[u8], offset: u32) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(offset as usize..)?.first_chunk()?))
}

/// Checks that `bytes` are whole, legal packets of instructions that Tiedown emits.
pub fn validate_packets(bytes: &[u8]) -> tiedown_mir::Result<()> {
    let checked = |packet: Packet| rules::validate(&packet).map_err(|rule| (packet.start, rule));
    packets(bytes)
        .try_for_each(|packet| packet.and_then(checked))
        .map_err(|(offset, rule)| tiedown_mir::Error::internal(format!("the packet at {offset:#x} is illegal: {rule}")))
}
