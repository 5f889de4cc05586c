//! Which section each definition goes in, and the groups that the linker keeps or drops whole.

use std::collections::BTreeMap;

use object::write::{Comdat, SectionId};
use object::{ComdatKind, SectionFlags, SectionKind, SymbolScope, elf};
use tiedown_mir::{Data, SymbolData, SymbolKind};

use super::{Writer, undefined};

/// The sections so far, by group and name.
pub(super) type Sections<'a> = BTreeMap<Option<&'a str>, BTreeMap<String, SectionId>>;

/// Sections whose type follows from their name.
const ARRAYS: [(&str, elf::SectionType); 3] = [
    (".init_array", elf::SHT_INIT_ARRAY),
    (".fini_array", elf::SHT_FINI_ARRAY),
    (".preinit_array", elf::SHT_PREINIT_ARRAY),
];

impl<'a> Writer<'a> {
    pub(super) fn section(&mut self, name: &str, kind: SectionKind, group: Option<&'a str>) -> SectionId {
        let known = self.sections.entry(group).or_default();
        if let Some(&section) = known.get(name) {
            return section;
        }
        let section = self.object.add_section(Vec::new(), name.into(), kind);
        known.insert(name.to_owned(), section);
        if let SectionFlags::Elf { sh_type, sh_flags } = self.object.section_flags_mut(section) {
            if let Some(&(_, array)) = ARRAYS.iter().find(|(prefix, _)| name.starts_with(prefix)) {
                *sh_type = array;
            }
            if group.is_some() {
                *sh_flags |= elf::SHF_GROUP;
            }
        }
        section
    }

    pub(super) fn section_for(&mut self, data: &Data, declared: &'a SymbolData) -> SectionId {
        let zero = data.relocs.is_empty() && data.bytes.iter().all(|&byte| byte == 0);
        let (usual, kind) = match declared.kind {
            SymbolKind::ThreadData if zero => (".tbss", SectionKind::UninitializedTls),
            SymbolKind::ThreadData => (".tdata", SectionKind::Tls),
            _ if data.writable && zero => (".bss", SectionKind::UninitializedData),
            _ if data.writable => (".data", SectionKind::Data),
            // The loader writes the addresses, and then makes it read-only.
            _ if data.relocs.iter().any(|reloc| !reloc.relative) => (".data.rel.ro", SectionKind::ReadOnlyDataWithRel),
            _ => (".rodata", SectionKind::ReadOnlyData),
        };
        let group = declared.comdat.as_deref();
        // A linker gathers `.bss.name` into `.bss`, and thread-locals work only in their own sections.
        let named = data
            .section
            .as_ref()
            .filter(|name| declared.kind != SymbolKind::ThreadData && *name != ".bss" && !name.starts_with(".bss."));
        let Some(name) = named else { return self.section(usual, kind, group) };
        // Definitions of several kinds may share a named section, which is writable if any needs that.
        let section = self.section(name, SectionKind::ReadOnlyData, group);
        if let SectionFlags::Elf { sh_flags, .. } = self.object.section_flags_mut(section)
            && kind != SectionKind::ReadOnlyData
        {
            *sh_flags |= elf::SHF_WRITE;
        }
        section
    }

    pub(super) fn groups(&mut self) {
        for (group, sections) in std::mem::take(&mut self.sections) {
            let Some(name) = group else { continue };
            let sections: Vec<_> = sections.into_values().collect();
            // A group is known by the name of a symbol, which is made up if no definition has it.
            let symbol = self.object.symbol_id(name.as_bytes()).unwrap_or_else(|| {
                let symbol = undefined(name, object::SymbolKind::Label, SymbolScope::Compilation);
                let symbol = self.object.add_symbol(symbol);
                self.object.set_symbol_data(symbol, sections[0], 0, 0);
                symbol
            });
            self.object.add_comdat(Comdat { kind: ComdatKind::Any, symbol, sections });
        }
    }
}
