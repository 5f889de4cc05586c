//! Reads packets back from bytes, so that the assembly text and the validator see what the processor will.

use arrayvec::ArrayVec;
use tiedown_mir::Opcode;

use super::duplex::CLASSES;
use super::{DUPLEX, END_OF_LOOP, LAST, MAX_WORDS, Op, PARSE_BITS, word_at};
use crate::isa::{self, Kind, Letter, Shape};

/// A decoded packet.
#[derive(Debug, Default)]
pub(crate) struct Packet {
    /// The offset of its first byte.
    pub start: u32,
    /// The offset after its last.
    pub end: u32,
    /// Its instructions, highest slot first.
    pub ops: ArrayVec<Op, { MAX_WORDS + 1 }>,
    /// The offset of each instruction's word.
    pub offsets: ArrayVec<u32, { MAX_WORDS + 1 }>,
    pub ends_loop: bool,
}

/// The row of a word, or of a half in `group`.
pub(crate) fn identify(word: u32, group: Option<Kind>) -> Option<Opcode> {
    // A predicated move is an addition of zero, and the later row is the more general.
    isa::all().rfind(|&opcode| {
        let row = isa::row(opcode);
        word & row.fixed == row.bits && group.map_or(!row.kind.is_half(), |group| row.kind == group)
    })
}

impl Packet {
    /// The packet at `start`.
    pub(crate) fn decode(bytes: &[u8], start: u32) -> Result<Packet, &'static str> {
        let mut packet = Packet { start, end: start, ..Packet::default() };
        let mut upper = None;
        for index in 0..MAX_WORDS {
            let word = word_at(bytes, packet.end).ok_or("it runs past the end of the code")?;
            let parse = word & PARSE_BITS;
            if parse == END_OF_LOOP && index > 0 {
                return Err("it ends an outer loop");
            }
            packet.ends_loop |= parse == END_OF_LOOP;
            let extension = upper.take();
            if parse == DUPLEX {
                let (low, high) = *CLASSES.get((word >> 29 << 1 | word >> 13 & 1) as usize).ok_or(UNKNOWN)?;
                packet.push(word >> 16 & 0x1fff, Some(high), extension)?;
                packet.push(word & 0x1fff, Some(low), None)?;
            } else if word >> 28 == 0 && extension.is_none() {
                upper = Some((word & 0x3fff) << 6 | word >> 16 << 20);
            } else {
                packet.push(word, None, extension)?;
            }
            packet.end += 4;
            if parse == DUPLEX || parse == LAST {
                return if upper.is_none() { Ok(packet) } else { Err("it ends with an extender") };
            }
        }
        Err("it has more than four words")
    }

    fn push(&mut self, word: u32, group: Option<Kind>, upper: Option<u32>) -> Result<(), &'static str> {
        let opcode = identify(word, group).ok_or(UNKNOWN)?;
        let (row, mut op) = (isa::row(opcode), Op::blank(opcode));
        match (upper, row.extendable) {
            (Some(_), None) => return Err("an extender has nothing to extend"),
            (None, Some(field)) if field.shape == Shape::Absolute => return Err("an address lacks its extender"),
            _ => {}
        }
        for &field in row.fields() {
            let (bits, spare) = (field.extract(word) as i32, 32 - field.width);
            let value = match (field.shape, upper) {
                (_, Some(upper)) if field.letter == Letter::I => upper as i32 | bits & 63,
                (Shape::Single, _) if field.width == 4 => bits & 7 | (bits & 8) << 1,
                (Shape::Pair, _) if field.width == 3 => (bits & 3) << 1 | (bits & 4) << 2,
                (Shape::Pair, _) if bits & 1 != 0 => return Err("a pair starts at an odd register"),
                (Shape::New, _) => {
                    let producer = self.ops.len().checked_sub(bits as usize >> 1).and_then(|at| self.ops.get(at));
                    producer.and_then(Op::new_value).ok_or("a .new value has no producer")?.into()
                }
                (Shape::Signed | Shape::Target, _) => bits << spare >> spare << field.shift,
                _ => bits << field.shift,
            };
            op.set(field.letter, value);
        }
        let [negated, dot_new, likely] = [row.negate_bit, row.new_bit, row.hint_bit].map(|bit| word & bit != 0);
        self.ops.push(Op { negated, dot_new, likely, extended: upper.is_some(), ..op.becomes(opcode) });
        self.offsets.push(self.end);
        Ok(())
    }
}

const UNKNOWN: &str = "a word is no instruction of the table";

/// Every packet of `bytes`, up to the first that cannot be read, with its offset and the reason.
pub(crate) fn packets(bytes: &[u8]) -> impl Iterator<Item = Result<Packet, (u32, &'static str)>> {
    let mut next = Some(0);
    std::iter::from_fn(move || {
        let start = next.take().filter(|&start| (start as usize) < bytes.len())?;
        Some(Packet::decode(bytes, start).inspect(|packet| next = Some(packet.end)).map_err(|why| (start, why)))
    })
}
