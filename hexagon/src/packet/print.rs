//! Assembly text in LLVM's syntax, read from the finished bytes.

use std::fmt::Write;

use tiedown_mir::code::Reloc;
use tiedown_mir::{Code, Symbols};

use super::{Op, Packet, packets};
use crate::isa::{self, Letter, Shape, Token, Tokens};
use crate::reloc;

/// The text of `op`. `operand` replaces the number in its field `i`.
pub(super) fn instruction(op: &Op, operand: Option<&str>) -> String {
    let (mut text, mut tokens) = (String::new(), Tokens::new(op.row().text));
    let not = if op.negated { "!" } else { "" };
    while let Some(token) = tokens.next() {
        text += &match token {
            Token::Literal(byte) => char::from(byte).to_string(),
            Token::Negation => not.to_string(),
            Token::Hint => (if op.likely { ":t" } else { ":nt" }).to_string(),
            Token::Field(field) => {
                let (value, extendable) = (op.get(field.letter), field.letter == Letter::I);
                let prefix = match field.shape {
                    _ if extendable && op.extended => "##",
                    Shape::Target => "",
                    _ => "#",
                };
                match (field.shape, operand.filter(|_| extendable)) {
                    (_, Some(operand)) => format!("{prefix}{operand}"),
                    (Shape::Single, _) => format!("r{value}"),
                    (Shape::Pair, _) => format!("r{}:{value}", value + 1),
                    (Shape::New, _) => format!("r{value}.new"),
                    (Shape::Predicate, _) if field.letter == Letter::G => {
                        format!("{not}p{value}{}", if op.dot_new { ".new" } else { "" })
                    }
                    (Shape::Predicate, _) => format!("p{value}"),
                    (Shape::Signed | Shape::Target, _) => format!("{prefix}{value}"),
                    (Shape::Unsigned | Shape::Absolute, _) => format!("{prefix}{}", value as u32),
                }
            }
        };
    }
    text
}

/// A name as the assembler must see it. Quotes keep it apart from registers and keywords.
fn quoted(name: &str) -> String {
    let plain = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let is_clear = name.chars().all(plain) && name.contains('_') && !name.starts_with(|c: char| c.is_ascii_digit());
    if is_clear {
        name.to_string()
    } else {
        format!("\"{}\"", name.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
    }
}

fn symbolic(reloc: &Reloc, symbols: &Symbols) -> String {
    let suffix = if reloc.kind == reloc::R_HEX_TPREL_16_X { "@TPREL" } else { "" };
    let name = quoted(&symbols[reloc.symbol].name);
    // The addend of a call makes up for the place of its word in the packet, as the assembler will again.
    if reloc.addend == 0 || reloc::is_relative(reloc.kind) {
        format!("{name}{suffix}")
    } else {
        format!("{name}{suffix}{:+}", reloc.addend)
    }
}

/// The packets of a function, one to a line. `number` keeps its labels apart from those of other functions.
pub(crate) fn assembly(code: &Code, symbols: &Symbols, number: usize) -> String {
    let packets: Vec<Packet> = packets(&code.bytes).map_while(Result::ok).collect();
    let reloc_at =
        |offset| code.relocs.binary_search_by_key(&offset, |reloc| reloc.offset).ok().map(|at| &code.relocs[at]);
    let target = |packet: &Packet, index: usize| {
        let op = &packet.ops[index];
        let relative =
            op.opcode == isa::ADD_PC || op.row().extendable.is_some_and(|field| field.shape == Shape::Target);
        (relative && reloc_at(packet.offsets[index]).is_none())
            .then(|| packet.start.wrapping_add_signed(op.get(Letter::I)))
    };
    let mut labels: Vec<u32> =
        packets.iter().flat_map(|packet| (0..packet.ops.len()).filter_map(|index| target(packet, index))).collect();
    labels.extend(code.calls.iter().filter_map(|call| call.pad).chain(code.labels.iter().copied()));
    labels.sort_unstable();

    let label = |offset| format!(".L{number}_{offset:x}");
    let mut text = String::new();
    for packet in &packets {
        if labels.binary_search(&packet.start).is_ok() {
            let _ = writeln!(text, "{}:", label(packet.start));
        }
        let ops = packet.ops.iter().enumerate().map(|(index, op)| {
            let operand = match target(packet, index) {
                Some(offset) if op.opcode == isa::ADD_PC => Some(label(offset) + "@PCREL"),
                Some(offset) => Some(label(offset)),
                None => reloc_at(packet.offsets[index]).map(|reloc| symbolic(reloc, symbols)),
            };
            instruction(op, operand.as_deref())
        });
        let suffix = if packet.ends_loop { ":endloop0" } else { "" };
        let _ = writeln!(text, "\t{{ {} }}{suffix}", ops.collect::<Vec<_>>().join("; "));
    }
    text
}
