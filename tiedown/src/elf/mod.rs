//! Writes a compiled module as a relocatable ELF object.

mod file;
mod frames;
mod sections;
mod sparse;

use std::collections::BTreeMap;

use object::elf;
use tiedown_codegen::check_module;
use tiedown_codegen::maps::{LlvmSection, SectionBytes};
use tiedown_mir::entities::EntityRef;
use tiedown_mir::module::{Alias, Initializer};
use tiedown_mir::{Data, Error, Linkage, Module, Result, Symbol, SymbolKind, Target, Type};

use crate::Compiled;
use file::{File, Home, Reloc, SectionId, SymbolId};
use sections::{CODE, Sections, WRITE};
pub use sparse::Sparse;

/// The most zeros that [`write()`] puts in a vector.
const MAX_ZEROS: u64 = 1 << 30;

/// The bytes of an object file that holds `module`, whose functions were compiled for `target` into `functions`.
///
/// The object is position-independent where the target's code is, and the same input gives the same bytes. One with
/// more than 1 GiB of zeros in it is refused: [`write_sparse`] takes that.
pub fn write(target: &dyn Target, module: &Module, functions: &[Compiled]) -> Result<Vec<u8>> {
    let bytes = write_sparse(target, module, functions)?;
    if bytes.hole_bytes() > MAX_ZEROS {
        let zeros = bytes.hole_bytes();
        return Err(Error::limit(format!(
            "the object has {zeros} bytes of zeros; past {MAX_ZEROS}, use `write_sparse`"
        )));
    }
    Ok(bytes.into_vec())
}

/// The same as [`write()`], in a form whose zeros take no memory.
pub fn write_sparse(target: &dyn Target, module: &Module, functions: &[Compiled]) -> Result<Sparse> {
    check_module(module, functions, target)?;
    let mut writer = Writer {
        file: File::default(),
        target,
        module,
        ids: vec![None; module.symbols.iter().len()],
        places: vec![None; module.symbols.iter().len()],
        sections: Sections::default(),
        cells: BTreeMap::new(),
        default_personality: None,
    };
    writer.file.add_section(".note.GNU-stack", elf::SHT_PROGBITS, elf::SectionFlags(0));

    // Everything is placed before anything is relocated, as definitions refer to each other in any order.
    let code = functions.iter().map(|f| writer.place_function(f)).collect::<Result<Vec<_>>>()?;
    module.data.iter().try_for_each(|data| writer.place_data(data))?;
    module.aliases.iter().for_each(|alias| writer.place_alias(alias));
    for (f, place) in functions.iter().zip(&code) {
        for reloc in &f.code.relocs {
            let symbol = writer.symbol(reloc.symbol);
            writer.relocate(place.at(reloc.offset.into()), reloc.kind, symbol, reloc.addend);
        }
    }
    module.data.iter().for_each(|data| writer.relocate_data(data));
    writer.initializers(".init_array", &module.constructors);
    writer.initializers(".fini_array", &module.destructors);
    writer.frames(functions, &code);
    writer.stack_maps(functions)?;
    writer.groups();
    if module.word == Type::I32 && writer.file.largest_section() > u32::MAX.into() {
        return Err(Error::limit(format!("the module's data does not fit the 4 GiB that {} has", target.name())));
    }
    writer.file.write(target.abi()).map_err(|error| Error::limit(format!("cannot write the object: {error}")))
}

/// An offset in a section.
type Spot = (SectionId, u64);

/// Bytes in a section.
#[derive(Clone, Copy)]
struct Place<'a> {
    section: SectionId,
    offset: u64,
    size: u64,
    /// The section's group.
    group: Option<&'a str>,
    /// For a function, the offset of each label.
    labels: &'a [u32],
}

impl Place<'_> {
    fn at(&self, offset: u64) -> Spot {
        (self.section, self.offset.wrapping_add(offset))
    }
}

struct Writer<'a> {
    file: File<'a>,
    target: &'a dyn Target,
    module: &'a Module,
    /// By [`Symbol::index`]. An import that nothing uses stays out of the object.
    ids: Vec<Option<SymbolId>>,
    /// By [`Symbol::index`].
    places: Vec<Option<Place<'a>>>,
    sections: Sections<'a>,
    /// The pointers that unwind tables reach symbols through.
    cells: BTreeMap<SymbolId, Spot>,
    default_personality: Option<SymbolId>,
}

impl<'a> Writer<'a> {
    fn place_function(&mut self, f: &'a Compiled) -> Result<Place<'a>> {
        let declared = &self.module.symbols[f.symbol];
        let section = self.section_of(declared, declared.section.as_deref().unwrap_or(".text"), CODE, false)?;
        let offset = self.file[section].append_bytes(&f.code.bytes, f.code.align.max(1).into());
        let (size, group) = (f.code.bytes.len() as u64, declared.comdat.as_deref());
        for (&name, start) in self.target.abi().mapping_symbols.iter().flatten().zip([0, f.code.text_len.into()]) {
            if start < size {
                self.file.add_symbol(file::Symbol::new(
                    name,
                    elf::STB_LOCAL | elf::STT_NOTYPE,
                    Home::At(section, offset + start),
                ));
            }
        }
        Ok(self.define(f.symbol, Place { section, offset, size, group, labels: &f.code.labels }))
    }

    fn place_data(&mut self, data: &'a Data) -> Result<()> {
        let declared = &self.module.symbols[data.symbol];
        // Distinct objects have distinct addresses. A named section is often an array, which must have no gaps.
        let size = if data.section.is_some() { data.size } else { data.size.max(1) };
        if declared.linkage == Linkage::Common {
            let id = self.symbol(data.symbol);
            let symbol = self.file.symbol_mut(id);
            (symbol.home, symbol.size) = (Home::Common(data.align.into()), size);
            return Ok(());
        }
        let section = self.section_for(data, declared)?;
        let offset = self.file[section].append(&data.bytes, size, data.align.into());
        let group = declared.comdat.as_deref();
        self.define(data.symbol, Place { section, offset, size: data.size, group, labels: &[] });
        Ok(())
    }

    fn place_alias(&mut self, alias: &Alias) {
        let target = self.place_of(alias.target);
        let (offset, size) = (target.at(alias.offset as u64).1, target.size.saturating_sub(alias.offset as u64));
        self.define(alias.symbol, Place { offset, size, ..target });
    }

    fn relocate_data(&mut self, data: &Data) {
        let abi = self.target.abi();
        for reloc in &data.relocs {
            let kind = if reloc.relative { abi.relative_reloc } else { abi.pointer_reloc };
            let at = self.place_of(data.symbol).at(reloc.offset);
            if let Some(label) = reloc.label {
                let function = self.place_of(reloc.symbol);
                let block = u64::from(function.labels[label.index()]);
                self.point(at, kind, function.at(block.wrapping_add_signed(reloc.addend)));
            } else {
                let symbol = self.symbol(reloc.symbol);
                self.relocate(at, kind, symbol, reloc.addend);
            }
        }
    }

    fn initializers(&mut self, array: &str, functions: &[Initializer]) {
        for &Initializer { function, priority, key } in functions {
            // The linker sorts by the suffix, and puts the plain section last.
            let name = if priority >= 65535 { array.to_owned() } else { format!("{array}.{priority:05}") };
            let group = self.group_that_owns(function).or_else(|| self.places[key?.index()]?.group);
            let (section, symbol) = (self.section(&name, WRITE, group), self.symbol(function));
            self.append_pointer(section, symbol);
        }
    }

    /// A group has maps of its own, which go when the linker takes another object's copy of its code.
    fn stack_maps(&mut self, functions: &[Compiled]) -> Result<()> {
        let mut by_group = BTreeMap::new();
        for f in functions.iter().filter(|f| !f.stack_maps.as_bytes().is_empty()) {
            let maps = by_group.entry(self.place_of(f.symbol).group).or_insert_with(|| LlvmSection::new(self.target));
            let name = &self.module.symbols[f.symbol].name;
            maps.add(f.symbol, &f.stack_maps).map_err(|error| error.context(format_args!("in @{name}")))?;
        }
        let pointer = self.target.abi().pointer_reloc;
        for (group, maps) in by_group {
            let Some(SectionBytes { bytes, relocs }) = maps.finish() else { continue };
            // It is writable so that a position-independent program needs no relocations in its text.
            let section = self.section(".llvm_stackmaps", WRITE, group);
            let start = self.file[section].append_bytes(&bytes, 8);
            let label =
                file::Symbol::new("__LLVM_StackMaps", elf::STB_LOCAL | elf::STT_OBJECT, Home::At(section, start));
            self.file.add_symbol(file::Symbol { size: bytes.len() as u64, ..label });
            for reloc in relocs {
                let at = (section, start + reloc.offset);
                if reloc.own_code {
                    self.point(at, pointer, self.place_of(reloc.symbol).at(reloc.addend as u64));
                } else {
                    let symbol = self.symbol(reloc.symbol);
                    self.relocate(at, pointer, symbol, reloc.addend);
                }
            }
        }
        Ok(())
    }

    fn append_pointer(&mut self, section: SectionId, symbol: SymbolId) -> Spot {
        let abi = self.target.abi();
        let bytes = abi.word.bytes(abi.word).into();
        let offset = self.file[section].append(&[], bytes, bytes);
        self.relocate((section, offset), abi.pointer_reloc, symbol, 0);
        (section, offset)
    }

    /// The group of a local symbol. Nothing outside may refer to that, since the linker may drop it.
    fn group_that_owns(&self, symbol: Symbol) -> Option<&'a str> {
        self.places[symbol.index()].filter(|_| self.module.symbols[symbol].linkage == Linkage::Local)?.group
    }

    fn place_of(&self, symbol: Symbol) -> Place<'a> {
        self.places[symbol.index()].expect("the module's outline was verified")
    }

    fn define(&mut self, symbol: Symbol, place: Place<'a>) -> Place<'a> {
        let (id, declared) = (self.symbol(symbol), &self.module.symbols[symbol]);
        let entry = self.file.symbol_mut(id);
        (entry.home, entry.size) = (Home::At(place.section, place.offset), place.size);
        if declared.retained {
            self.file[place.section].flags |= elf::SHF_GNU_RETAIN;
        }
        *self.places[symbol.index()].insert(place)
    }

    /// The symbol's entry in the object, which is made on first use.
    fn symbol(&mut self, symbol: Symbol) -> SymbolId {
        if let Some(id) = self.ids[symbol.index()] {
            return id;
        }
        let data = &self.module.symbols[symbol];
        let kind = match data.kind {
            SymbolKind::ThreadData => elf::STT_TLS,
            _ if data.linkage.is_import() => elf::STT_NOTYPE,
            SymbolKind::Function => elf::STT_FUNC,
            SymbolKind::Data => elf::STT_OBJECT,
        };
        let binding = match data.linkage {
            Linkage::Local => elf::STB_LOCAL,
            Linkage::Weak | Linkage::WeakImport => elf::STB_WEAK,
            Linkage::Import | Linkage::Export | Linkage::Common => elf::STB_GLOBAL,
        };
        let visibility = match data.linkage {
            Linkage::Local => elf::STV_DEFAULT,
            _ if data.hidden => elf::STV_HIDDEN,
            _ if data.protected => elf::STV_PROTECTED,
            _ => elf::STV_DEFAULT,
        };
        let entry = file::Symbol { visibility, ..file::Symbol::new(&data.name, binding | kind, Home::Undefined) };
        *self.ids[symbol.index()].insert(self.file.add_symbol(entry))
    }

    fn relocate(&mut self, (section, offset): Spot, kind: u32, symbol: SymbolId, addend: i64) {
        self.file[section].relocs.push(Reloc { offset, kind, symbol, addend });
    }

    /// Relocates against a place in this object, whichever definition of its symbol the linker picks.
    fn point(&mut self, at: Spot, kind: u32, (section, offset): Spot) {
        let symbol = self.file.section_symbol(section);
        self.relocate(at, kind, symbol, offset as i64);
    }
}
