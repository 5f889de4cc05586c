//! What the targets' assembly listings share: labels, trap codes and the data after the instructions.

use std::collections::BTreeMap;
use std::fmt::Write;

use tiedown_mir::{Code, MachineFunction};

use crate::Assembler;

/// The names of offsets in a function.
pub type Names = BTreeMap<u32, String>;

/// The text of a function. `instructions` gives each with its offset, and adds names for the places that they refer
/// to. `comment` starts a comment.
pub fn listing(
    f: &MachineFunction,
    code: &Code,
    assembler: &Assembler,
    comment: &str,
    instructions: impl FnOnce(&mut Names) -> Vec<(u32, String)>,
) -> String {
    let blocks =
        f.layout.iter().skip(1).filter_map(|&block| Some((assembler.offset(block.into())?, format!(".{block}"))));
    let mut names: Names = blocks.collect();
    let lines = instructions(&mut names);
    let mut text = format!("{}:\n", f.name);
    let mut line = |offset: u32, content: &str| {
        let label = names.get(&offset).map(|name| format!("{name}:\n")).unwrap_or_default();
        let trap = code.traps.binary_search_by_key(&offset, |trap| trap.0);
        let note = trap.map(|found| format!("  {comment} trap {}", code.traps[found].1)).unwrap_or_default();
        let _ = writeln!(text, "{label}    {content}{note}");
    };
    lines.iter().for_each(|(offset, content)| line(*offset, content));
    // Constants and tables are whole 32-bit words, after any padding.
    let start = code.text_len.next_multiple_of(4);
    for (offset, word) in (start..).step_by(4).zip(code.bytes.get(start as usize..).unwrap_or(&[]).as_chunks().0) {
        line(offset, &format!(".long {:#010x}", u32::from_le_bytes(*word)));
    }
    text
}
