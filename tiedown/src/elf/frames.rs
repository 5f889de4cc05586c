//! `.eh_frame` and `.gcc_except_table`.

use std::collections::BTreeMap;

use object::write::{StandardSection, SymbolId};
use object::{SectionKind, SymbolScope};
use tiedown_codegen::unwind;
use tiedown_mir::Result;

use super::{Place, Spot, Writer, undefined};
use crate::Compiled;

/// `DW_EH_PE_pcrel | DW_EH_PE_sdata4`, so that the tables need no relocating when loaded.
const RELATIVE: u8 = 0x1b;
/// The same with `DW_EH_PE_indirect`: the place of a pointer, for what may be in another library.
const THROUGH_CELL: u8 = 0x9b;

/// Serves functions with invokes and no personality: it is the one common routine that can catch everything.
const DEFAULT_PERSONALITY: &str = "__gxx_personality_v0";

impl Writer<'_> {
    pub(super) fn frames(&mut self, functions: &[Compiled], places: &[Place<'_>]) -> Result<()> {
        if functions.is_empty() {
            return Ok(());
        }
        let (section, relative) = (self.object.section_id(StandardSection::EhFrame), self.target.abi().relative_reloc);
        let (mut out, mut common, mut pointers) = (Vec::new(), BTreeMap::new(), Vec::new());
        for (f, place) in functions.iter().zip(places) {
            let (personality, table) = self.exception_table(f)?.unzip();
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
        self.object.set_section_data(section, out, 8);
        pointers.into_iter().try_for_each(|(offset, place)| self.point((section, offset as u64), relative, place))
    }

    /// Writes the table of a function with invokes, and gives the places of its personality's cell and of the table.
    fn exception_table(&mut self, f: &Compiled) -> Result<Option<(Spot, Spot)>> {
        if f.handlers.is_empty() {
            return Ok(None);
        }
        let mut table = Vec::new();
        let types = unwind::exception_table(&mut table, f, THROUGH_CELL, 4);
        let section = self.section(".gcc_except_table", SectionKind::ReadOnlyData, self.group_of(f.symbol));
        let start = self.object.append_section_data(section, &table, 4);
        for (offset, ty) in types {
            let ty = self.symbol(ty);
            let cell = self.cell(ty)?;
            self.point((section, start + offset as u64), self.target.abi().relative_reloc, cell)?;
        }
        let personality = match f.personality.or_else(|| self.module.symbols.find(DEFAULT_PERSONALITY)) {
            Some(symbol) => self.symbol(symbol),
            None => self.object.symbol_id(DEFAULT_PERSONALITY.as_bytes()).unwrap_or_else(|| {
                self.object.add_symbol(undefined(DEFAULT_PERSONALITY, object::SymbolKind::Text, SymbolScope::Dynamic))
            }),
        };
        Ok(Some((self.cell(personality)?, (section, start))))
    }

    fn cell(&mut self, symbol: SymbolId) -> Result<Spot> {
        if let Some(&cell) = self.cells.get(&symbol) {
            return Ok(cell);
        }
        let section = self.section(".data.rel.ro", SectionKind::ReadOnlyDataWithRel, None);
        let cell = self.append_pointer(section, symbol)?;
        self.cells.insert(symbol, cell);
        Ok(cell)
    }
}
