//! `.eh_frame` and `.gcc_except_table`.

use std::collections::BTreeMap;

use object::elf;
use tiedown_codegen::unwind;
use tiedown_mir::Symbol;

use super::file::{self, Home, SymbolId};
use super::sections::{READ, WRITE};
use super::{Place, Spot, Writer};
use crate::Compiled;

/// `DW_EH_PE_pcrel | DW_EH_PE_sdata4`, so that the tables need no relocating when loaded.
const RELATIVE: u8 = 0x1b;
/// The same with `DW_EH_PE_indirect`: the place of a pointer, for what may be in another library.
const THROUGH_CELL: u8 = 0x9b;

/// Serves functions with invokes and no personality: it is the one common routine that can catch everything.
const DEFAULT_PERSONALITY: &str = "__gxx_personality_v0";

impl<'a> Writer<'a> {
    pub(super) fn frames(&mut self, functions: &[Compiled], places: &[Place<'a>]) {
        if functions.is_empty() {
            return;
        }
        let abi = self.target.abi();
        let ty =
            if elf::Machine(abi.elf_machine) == elf::EM_X86_64 { elf::SHT_X86_64_UNWIND } else { elf::SHT_PROGBITS };
        let section = self.file.add_section(".eh_frame", ty, READ);
        let (mut out, mut common, mut pointers) = (Vec::new(), BTreeMap::new(), Vec::new());
        for (f, place) in functions.iter().zip(places) {
            let (personality, table) = self.exception_table(f, place.group).unzip();
            let common = *common.entry(personality).or_insert_with(|| {
                let start = out.len();
                let field = personality.map(|_| (THROUGH_CELL, &[0; 4][..]));
                let field = unwind::common_entry(&mut out, unwind::OnEntry::of(self.target), RELATIVE, field);
                pointers.extend(personality.map(|cell| (field, cell)));
                start
            });
            unwind::entry(&mut out, |out| {
                out.extend(((out.len() - common) as u32).to_le_bytes());
                pointers.push((out.len(), place.at(0)));
                out.extend([0, f.code.text_len].into_iter().flat_map(u32::to_le_bytes));
                pointers.extend(table.map(|table| (out.len() + 1, table)));
                out.extend(if table.is_some() { &[4, 0, 0, 0, 0][..] } else { &[0] });
                unwind::instructions(out, self.target, &f.code.unwind);
            });
        }
        self.file[section].append_bytes(&out, 8);
        pointers
            .into_iter()
            .for_each(|(offset, place)| self.point((section, offset as u64), abi.relative_reloc, place));
    }

    /// Writes the table of a function with invokes, and gives the places of its personality's cell and of the table.
    fn exception_table(&mut self, f: &Compiled, group: Option<&'a str>) -> Option<(Spot, Spot)> {
        if f.handlers.is_empty() {
            return None;
        }
        let mut table = Vec::new();
        let types = unwind::exception_table(&mut table, f, THROUGH_CELL, 4);
        let section = self.section(".gcc_except_table", READ, group);
        let start = self.file[section].append_bytes(&table, 4);
        for (offset, ty) in types {
            let cell = self.cell_for(ty);
            self.point((section, start + offset as u64), self.target.abi().relative_reloc, cell);
        }
        let personality = match f.personality.or_else(|| self.module.symbols.find(DEFAULT_PERSONALITY)) {
            Some(symbol) => self.cell_for(symbol),
            None => {
                let import = file::Symbol::new(DEFAULT_PERSONALITY, elf::STB_GLOBAL | elf::STT_NOTYPE, Home::Undefined);
                let symbol = *self.default_personality.get_or_insert_with(|| self.file.add_symbol(import));
                self.cell(symbol, None)
            }
        };
        Some((personality, (section, start)))
    }

    fn cell_for(&mut self, symbol: Symbol) -> Spot {
        let id = self.symbol(symbol);
        self.cell(id, self.group_that_owns(symbol))
    }

    fn cell(&mut self, symbol: SymbolId, group: Option<&'a str>) -> Spot {
        if let Some(&cell) = self.cells.get(&symbol) {
            return cell;
        }
        let section = self.section(".data.rel.ro", WRITE, group);
        let cell = self.append_pointer(section, symbol);
        self.cells.insert(symbol, cell);
        cell
    }
}
