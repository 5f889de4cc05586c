//! Which section each definition goes in, and the groups that the linker keeps or drops whole.

use std::collections::BTreeMap;

use object::elf::{self, SectionFlags};
use tiedown_mir::{Data, Error, Result, SymbolData, SymbolKind};

use super::Writer;
use super::file::{Home, SectionId, Symbol};

/// The sections so far, by group and name.
pub(super) type Sections<'a> = BTreeMap<Option<&'a str>, BTreeMap<String, SectionId>>;

pub(super) const READ: SectionFlags = elf::SHF_ALLOC;
pub(super) const WRITE: SectionFlags = SectionFlags(READ.0 | elf::SHF_WRITE.0);
pub(super) const CODE: SectionFlags = SectionFlags(READ.0 | elf::SHF_EXECINSTR.0);
const THREAD: SectionFlags = SectionFlags(WRITE.0 | elf::SHF_TLS.0);

/// The names from which linkers expect a type and flags. They hold also with a suffix after a dot.
const SPECIAL: [(&str, elf::SectionType, SectionFlags); 9] = [
    (".text", elf::SHT_PROGBITS, CODE),
    (".data", elf::SHT_PROGBITS, WRITE),
    (".bss", elf::SHT_NOBITS, WRITE),
    (".tdata", elf::SHT_PROGBITS, THREAD),
    (".tbss", elf::SHT_NOBITS, THREAD),
    (".init_array", elf::SHT_INIT_ARRAY, WRITE),
    (".fini_array", elf::SHT_FINI_ARRAY, WRITE),
    (".preinit_array", elf::SHT_PREINIT_ARRAY, WRITE),
    (".note", elf::SHT_NOTE, READ),
];

impl<'a> Writer<'a> {
    /// The section with this name in the group, which is made on first use.
    pub(super) fn section(&mut self, name: &str, flags: SectionFlags, group: Option<&'a str>) -> SectionId {
        let known = self.sections.entry(group).or_default();
        if let Some(&section) = known.get(name) {
            return section;
        }
        let is_named =
            |stem| name.strip_prefix(stem).is_some_and(|rest: &str| rest.is_empty() || rest.starts_with('.'));
        let special = SPECIAL.into_iter().find(|&(stem, ..)| is_named(stem));
        let (ty, mut flags) = special.map_or((elf::SHT_PROGBITS, flags), |(_, ty, flags)| (ty, flags));
        if group.is_some() {
            flags |= elf::SHF_GROUP;
        }
        let section = self.file.add_section(name, ty, flags);
        known.insert(name.to_owned(), section);
        section
    }

    /// Definitions of several kinds may share a section, which allows whatever any of them needs.
    pub(super) fn section_of(
        &mut self,
        declared: &'a SymbolData,
        name: &str,
        needs: SectionFlags,
        is_zero: bool,
    ) -> Result<SectionId> {
        let id = self.section(name, needs, declared.comdat.as_deref());
        let section = &mut self.file[id];
        let fault = if section.flags.contains(elf::SHF_TLS) != needs.contains(elf::SHF_TLS) {
            "thread-locals share a section with nothing else"
        } else if section.ty == elf::SHT_NOBITS && !is_zero {
            "it holds only zeros"
        } else {
            section.flags |= needs;
            return Ok(id);
        };
        Err(Error::invalid_ir(format!("@{} cannot be in the section {name}: {fault}", declared.name)))
    }

    pub(super) fn section_for(&mut self, data: &Data, declared: &'a SymbolData) -> Result<SectionId> {
        let zero = data.is_zero();
        let (usual, needs) = match declared.kind {
            SymbolKind::ThreadData => (if zero { ".tbss" } else { ".tdata" }, THREAD),
            _ if data.writable => (if zero { ".bss" } else { ".data" }, WRITE),
            // The loader writes the addresses, and then makes it read-only.
            _ if data.relocs.iter().any(|reloc| !reloc.relative) => (".data.rel.ro", WRITE),
            _ => (".rodata", READ),
        };
        self.section_of(declared, data.section.as_deref().unwrap_or(usual), needs, zero)
    }

    pub(super) fn groups(&mut self) {
        for (group, sections) in std::mem::take(&mut self.sections) {
            let Some(name) = group else { continue };
            let sections: Vec<_> = sections.into_values().collect();
            // A group is known by the name of a symbol, which is made up if the object has none.
            let known = self.module.symbols.find(name).and_then(|symbol| self.ids[symbol.index()]);
            let made_up = Symbol::new(name, elf::STB_LOCAL | elf::STT_NOTYPE, Home::At(sections[0], 0));
            let symbol = known.unwrap_or_else(|| self.file.add_symbol(made_up));
            self.file.groups.push((symbol, sections));
        }
    }
}
