//! The sections, symbols and groups of an object, and their layout in the file.
//!
//! `object`'s own model of a file holds each section's bytes in full, so this one feeds its lower-level writer.

use std::ops::{Index, IndexMut};

use object::write::elf::{FileHeader, Rel, SectionHeader, SectionIndex, Sym, SymbolIndex, Writer};
use object::write::{self, WritableBuffer};
use object::{Endianness, elf};
use tiedown_mir::Type;
use tiedown_mir::target::Abi;

use super::Sparse;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SectionId(usize);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SymbolId(usize);

pub(super) struct Section {
    name: String,
    pub ty: elf::SectionType,
    pub flags: elf::SectionFlags,
    align: u64,
    contents: Sparse,
    pub relocs: Vec<Reloc>,
    symbol: Option<SymbolId>,
}

pub(super) struct Reloc {
    pub offset: u64,
    pub kind: u32,
    pub symbol: SymbolId,
    pub addend: i64,
}

#[derive(Clone, Copy)]
pub(super) enum Home {
    Undefined,
    /// The linker allocates it, with this alignment.
    Common(u64),
    At(SectionId, u64),
}

pub(super) struct Symbol<'a> {
    pub name: &'a str,
    pub info: elf::SymbolInfo,
    pub visibility: elf::SymbolVisibility,
    pub home: Home,
    pub size: u64,
}

impl<'a> Symbol<'a> {
    pub fn new(name: &'a str, info: elf::SymbolInfo, home: Home) -> Self {
        Symbol { name, info, visibility: elf::STV_DEFAULT, home, size: 0 }
    }
}

#[derive(Default)]
pub(super) struct File<'a> {
    sections: Vec<Section>,
    symbols: Vec<Symbol<'a>>,
    /// Each with the symbol that names it.
    pub groups: Vec<(SymbolId, Vec<SectionId>)>,
}

impl Index<SectionId> for File<'_> {
    type Output = Section;
    fn index(&self, id: SectionId) -> &Section {
        &self.sections[id.0]
    }
}

impl IndexMut<SectionId> for File<'_> {
    fn index_mut(&mut self, id: SectionId) -> &mut Section {
        &mut self.sections[id.0]
    }
}

impl Section {
    /// Adds `size` bytes that start with `bytes` and go on as zeros, and gives their offset.
    pub fn append(&mut self, bytes: &[u8], size: u64, align: u64) -> u64 {
        self.align = self.align.max(align);
        let offset = self.contents.len().next_multiple_of(align);
        self.contents.write_zeros(offset - self.contents.len());
        self.contents.write_bytes(bytes);
        self.contents.write_zeros(size - bytes.len() as u64);
        offset
    }

    pub fn append_bytes(&mut self, bytes: &[u8], align: u64) -> u64 {
        self.append(bytes, bytes.len() as u64, align)
    }

    fn bytes_in_file(&self) -> u64 {
        if self.ty == elf::SHT_NOBITS { 0 } else { self.contents.len() }
    }
}

impl<'a> File<'a> {
    pub fn add_section(&mut self, name: &str, ty: elf::SectionType, flags: elf::SectionFlags) -> SectionId {
        let (contents, relocs) = Default::default();
        self.sections.push(Section { name: name.into(), ty, flags, align: 1, contents, relocs, symbol: None });
        SectionId(self.sections.len() - 1)
    }

    pub fn add_symbol(&mut self, symbol: Symbol<'a>) -> SymbolId {
        self.symbols.push(symbol);
        SymbolId(self.symbols.len() - 1)
    }

    pub fn symbol_mut(&mut self, id: SymbolId) -> &mut Symbol<'a> {
        &mut self.symbols[id.0]
    }

    /// The symbol at a section's start.
    pub fn section_symbol(&mut self, section: SectionId) -> SymbolId {
        let start = Symbol::new("", elf::STB_LOCAL | elf::STT_SECTION, Home::At(section, 0));
        let id = self[section].symbol.unwrap_or_else(|| self.add_symbol(start));
        *self[section].symbol.insert(id)
    }

    pub fn write(&self, abi: &Abi) -> write::Result<Sparse> {
        let reloc_names: Vec<_> = self.sections.iter().map(|section| format!(".rela{}", section.name)).collect();
        let mut bytes = Sparse::default();
        let mut out = Writer::new(Endianness::Little, abi.word == Type::I64, &mut bytes);

        // The writer wants everything reserved, and then written in the same order.
        out.reserve_file_header();
        let mut groups = Vec::new();
        for (_, members) in &self.groups {
            out.reserve_section_index();
            let relocated = members.iter().filter(|&&member| !self[member].relocs.is_empty()).count();
            let count = members.len() + relocated;
            groups.push((out.add_section_name(b".group"), out.reserve_comdat(count), count));
        }
        let (mut indices, mut headers) = (Vec::new(), Vec::new());
        for (section, reloc_name) in self.sections.iter().zip(&reloc_names) {
            indices.push(out.reserve_section_index());
            let offset = out.reserve(section.bytes_in_file(), section.align);
            let relocs = (!section.relocs.is_empty()).then(|| {
                out.reserve_section_index();
                (out.add_section_name(reloc_name.as_bytes()), out.reserve_relocations(section.relocs.len(), true))
            });
            headers.push((out.add_section_name(section.name.as_bytes()), offset, relocs));
        }
        let section_of =
            |symbol: &Symbol<'_>| if let Home::At(id, _) = symbol.home { Some(indices[id.0]) } else { None };
        let is_global = |&index: &usize| self.symbols[index].info.st_bind() != elf::STB_LOCAL;
        let mut order: Vec<_> = (0..self.symbols.len()).collect();
        order.sort_by_key(is_global);
        let mut numbers = vec![SymbolIndex(0); order.len()];
        let mut names = Vec::new();
        out.reserve_null_symbol_index();
        for &index in &order {
            let symbol = &self.symbols[index];
            numbers[index] = out.reserve_symbol_index(section_of(symbol));
            names.push((!symbol.name.is_empty()).then(|| out.add_string(symbol.name.as_bytes())));
        }
        let table = out.reserve_symtab_section_index();
        out.reserve_symtab();
        if out.symtab_shndx_needed() {
            out.reserve_symtab_shndx_section_index();
        }
        out.reserve_symtab_shndx();
        out.reserve_strtab_section_index();
        out.reserve_strtab()?;
        out.reserve_shstrtab_section_index();
        out.reserve_shstrtab()?;
        out.reserve_section_headers();

        // GNU ld heeds the flag only in an object that is marked as GNU's.
        let retains = self.sections.iter().any(|section| section.flags.contains(elf::SHF_GNU_RETAIN));
        out.write_file_header(&FileHeader {
            os_abi: if retains { elf::ELFOSABI_GNU } else { elf::ELFOSABI_NONE },
            abi_version: 0,
            e_type: elf::ET_REL,
            e_machine: elf::Machine(abi.elf_machine),
            e_entry: 0,
            e_flags: elf::FileFlags(abi.elf_flags),
        })?;
        for (_, members) in &self.groups {
            out.write_comdat_header();
            for &member in members {
                let index = indices[member.0];
                out.write_comdat_entry(index);
                if !self[member].relocs.is_empty() {
                    out.write_comdat_entry(SectionIndex(index.0 + 1));
                }
            }
        }
        for section in &self.sections {
            out.write_align(section.align);
            for (bytes, zeros) in section.contents.runs().filter(|_| section.ty != elf::SHT_NOBITS) {
                out.write(bytes);
                out.pad_until(out.offset() + zeros);
            }
            if !section.relocs.is_empty() {
                out.write_align_relocation();
            }
            for &Reloc { offset, kind, symbol, addend } in &section.relocs {
                let (r_sym, r_type) = (numbers[symbol.0].0, elf::RelocationType(kind));
                out.write_relocation(true, &Rel { r_offset: offset, r_sym, r_type, r_addend: addend });
            }
        }
        out.write_null_symbol();
        for (symbol, name) in order.iter().map(|&index| &self.symbols[index]).zip(names) {
            let (st_shndx, st_value) = match symbol.home {
                Home::Undefined => (elf::SHN_UNDEF, 0),
                Home::Common(align) => (elf::SHN_COMMON, align),
                Home::At(_, offset) => (elf::SHN_UNDEF, offset),
            };
            out.write_symbol(&Sym {
                st_name: out.string_offset(name),
                section: section_of(symbol).map(|index| index.0),
                st_info: symbol.info,
                st_other: symbol.visibility.into(),
                st_shndx,
                st_value,
                st_size: symbol.size,
            });
        }
        out.write_symtab_shndx();
        out.write_strtab();
        out.write_shstrtab();

        out.write_null_section_header();
        for (&(symbol, _), (name, offset, count)) in self.groups.iter().zip(groups) {
            out.write_comdat_section_header(name, table, numbers[symbol.0], offset, count);
        }
        let word = u64::from(abi.word.bytes(abi.word));
        for ((section, index), (name, offset, relocs)) in self.sections.iter().zip(&indices).zip(headers) {
            let header = SectionHeader {
                sh_name: out.section_name_offset(Some(name)),
                sh_type: section.ty,
                sh_flags: section.flags,
                sh_addr: 0,
                sh_offset: offset,
                sh_size: section.contents.len(),
                sh_link: 0,
                sh_info: 0,
                sh_addralign: section.align,
                sh_entsize: 0,
            };
            out.write_section_header(&header);
            if let Some((name, offset)) = relocs {
                out.write_section_header(&SectionHeader {
                    sh_name: out.section_name_offset(Some(name)),
                    sh_type: elf::SHT_RELA,
                    sh_flags: elf::SHF_INFO_LINK | section.flags & elf::SHF_GROUP,
                    sh_offset: offset,
                    sh_size: 3 * word * section.relocs.len() as u64,
                    sh_link: table.0,
                    sh_info: index.0,
                    sh_addralign: word,
                    sh_entsize: 3 * word,
                    ..header
                });
            }
        }
        out.write_symtab_section_header(1 + order.partition_point(|index| !is_global(index)) as u32);
        out.write_symtab_shndx_section_header();
        out.write_strtab_section_header();
        out.write_shstrtab_section_header();
        Ok(bytes)
    }

    /// The size of the largest section.
    pub fn largest_section(&self) -> u64 {
        self.sections.iter().map(|section| section.contents.len()).max().unwrap_or(0)
    }
}
