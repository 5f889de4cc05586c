//! Assembly listings, decoded from the finished bytes so that they show what will run.

use tiedown_codegen::Assembler;
use tiedown_codegen::listing::Names;
use tiedown_mir::{Code, MachineFunction, Symbols};

pub(crate) fn listing(f: &MachineFunction, code: &Code, symbols: &Symbols, assembler: &Assembler) -> String {
    tiedown_codegen::listing::listing(f, code, assembler, "#", |names| instructions(code, symbols, names))
}

/// Without the disassembler, the bytes between labels.
#[cfg(not(feature = "asm"))]
fn instructions(code: &Code, _: &Symbols, names: &mut Names) -> Vec<(u32, String)> {
    let offsets: Vec<u32> = (0..code.text_len).collect();
    let runs = offsets.chunk_by(|_, next| !names.contains_key(next)).flat_map(|run| run.chunks(16));
    let bytes = |run: &[u32]| run.iter().map(|&at| format!("{:#04x}", code.bytes[at as usize])).collect::<Vec<_>>();
    runs.map(|run| (run[0], format!(".byte {}", bytes(run).join(", ")))).collect()
}

/// Each instruction with its offset. Adds names for the places that they refer to.
#[cfg(feature = "asm")]
fn instructions(code: &Code, symbols: &Symbols, names: &mut Names) -> Vec<(u32, String)> {
    use iced_x86::{Decoder, DecoderOptions, Formatter, IntelFormatter, OpKind};
    use tiedown_mir::code::Via;

    let mut formatter = IntelFormatter::new();
    let options = formatter.options_mut();
    options.set_hex_prefix("0x");
    options.set_hex_suffix("");
    options.set_uppercase_hex(false);
    options.set_space_after_operand_separator(true);
    options.set_show_branch_size(false);
    options.set_signed_immediate_operands(true);
    options.set_first_operand_char_index(8);

    let mut relocs = code.relocs.iter().peekable();
    let mut lines = Vec::new();
    for decoded in Decoder::new(64, &code.bytes[..code.text_len as usize], DecoderOptions::NONE) {
        let (mut text, end) = (String::new(), decoded.next_ip() as u32);
        formatter.format(&decoded, &mut text);
        let branches = decoded.op0_kind() == OpKind::NearBranch64;
        let name = if let Some(reloc) = relocs.next_if(|reloc| reloc.offset < end) {
            let name = symbols.get(reloc.symbol).map_or("?", |symbol| &symbol.name);
            match (reloc.via, reloc.addend + i64::from(end - reloc.offset)) {
                (Via::Table, _) => Some(format!("{name}@GOTPCREL")),
                (Via::Thread, _) => Some(format!("{name}@TLSGD")),
                (_, 0) => Some(name.to_string()),
                (_, offset) => Some(format!("{name}{offset:+}")),
            }
        } else if branches || decoded.is_ip_rel_memory_operand() {
            let target = if branches { decoded.near_branch64() } else { decoded.ip_rel_memory_address() } as u32;
            Some(names.entry(target).or_insert_with(|| format!(".L{target:x}")).clone())
        } else {
            None
        };
        match (name, text.find('[').zip(text.find(']')), text.rfind(' ')) {
            (Some(name), Some((open, close)), _) => text.replace_range(open + 1..close, &format!("rip+{name}")),
            (Some(name), None, Some(space)) => text.replace_range(space + 1.., &name),
            _ => {}
        }
        lines.push((decoded.ip() as u32, text));
    }
    lines
}
