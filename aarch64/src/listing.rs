//! Assembly listings, decoded from the finished bytes so that they show what will run.

use tiedown_codegen::Assembler;
use tiedown_codegen::listing::Names;
use tiedown_mir::{Code, MachineFunction, Symbols};

use crate::reloc;

pub(crate) fn listing(f: &MachineFunction, code: &Code, symbols: &Symbols, assembler: &Assembler) -> String {
    tiedown_codegen::listing::listing(f, code, assembler, "//", |names| {
        let mut relocs = code.relocs.iter().peekable();
        let words = (0..).step_by(4).zip(code.bytes[..code.text_len as usize].as_chunks().0);
        let lines = words.map(|(offset, &word)| {
            let mut text = instruction(u32::from_le_bytes(word), offset, names);
            if let Some(reloc) = relocs.next_if(|reloc| reloc.offset == offset) {
                let name = symbols.get(reloc.symbol).map_or("?", |symbol| &symbol.name);
                let addend = if reloc.addend == 0 { String::new() } else { format!("{:+}", reloc.addend) };
                text = format!("{text}  // {}{name}{addend}", operator(reloc.kind));
            }
            (offset, text)
        });
        lines.collect()
    })
}

/// How an assembler writes a relocation.
fn operator(kind: u32) -> &'static str {
    match kind {
        reloc::ADD_ABS_LO12_NC => ":lo12:",
        reloc::ADR_GOT_PAGE => ":got:",
        reloc::LD64_GOT_LO12_NC => ":got_lo12:",
        reloc::TLSDESC_ADR_PAGE21 | reloc::TLSDESC_CALL => ":tlsdesc:",
        reloc::TLSDESC_LD64_LO12 | reloc::TLSDESC_ADD_LO12 => ":tlsdesc_lo12:",
        _ => "",
    }
}

#[cfg(not(feature = "asm"))]
fn instruction(word: u32, _: u32, _: &mut Names) -> String {
    format!(".inst {word:#010x}")
}

/// One instruction. Adds a name for the place that it refers to.
#[cfg(feature = "asm")]
fn instruction(word: u32, offset: u32, names: &mut Names) -> String {
    use yaxpeax_arch::{Decoder, U8Reader};
    use yaxpeax_arm::armv8::a64::{InstDecoder, Opcode, Operand};

    let Ok(decoded) = InstDecoder::default().decode(&mut U8Reader::new(&word.to_le_bytes())) else {
        return format!(".inst {word:#010x}");
    };
    let text = decoded.to_string();
    let distance = decoded.operands.iter().find_map(|operand| match operand {
        Operand::PCOffset(distance) if *distance != 0 && decoded.opcode != Opcode::ADRP => Some(*distance),
        _ => None,
    });
    match distance.zip(text.rfind('$')) {
        Some((distance, start)) => {
            let target = offset.wrapping_add(distance as u32);
            format!("{}{}", &text[..start], names.entry(target).or_insert_with(|| format!(".L{target:x}")))
        }
        None => text,
    }
}
