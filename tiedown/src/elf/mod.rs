//! Writes a compiled module as a relocatable ELF object.

mod frames;
mod sections;

use std::collections::BTreeMap;

use object::write::{self, Object, Relocation, SectionId, SymbolId, SymbolSection};
use object::{Architecture, BinaryFormat, Endianness, FileFlags, RelocationFlags, SectionKind, SymbolScope, elf};
use tiedown_codegen::check_module;
use tiedown_mir::entities::EntityRef;
use tiedown_mir::module::Initializer;
use tiedown_mir::{Data, Error, Linkage, Module, Result, Symbol, SymbolKind, Target};
use tiedown_statepoint::{LlvmSection, SectionBytes};

use crate::Compiled;
use sections::Sections;

/// The bytes of an object file that holds `module`, whose functions were compiled for `target` into `functions`.
///
/// The object is position-independent where the target's code is, and the same input gives the same bytes.
pub fn write(target: &dyn Target, module: &Module, functions: &[Compiled]) -> Result<Vec<u8>> {
    check_module(module, functions, target)?;
    let mut writer = Writer {
        object: empty_object(target)?,
        target,
        module,
        ids: vec![None; module.symbols.iter().len()],
        places: vec![None; module.symbols.iter().len()],
        sections: Sections::default(),
        cells: BTreeMap::new(),
    };
    writer.object.add_section(Vec::new(), b".note.GNU-stack".to_vec(), SectionKind::Other);

    // Everything is placed before anything is relocated, as definitions refer to each other in any order.
    let code: Vec<_> = functions.iter().map(|f| writer.place_function(f)).collect();
    let data: Vec<_> = module.data.iter().map(|data| writer.place_data(data)).collect();
    for alias in &module.aliases {
        let target = writer.place_of(alias.target);
        let size = if alias.offset == 0 { target.size } else { 0 };
        writer.define(alias.symbol, Place { offset: target.offset.wrapping_add_signed(alias.offset), size, ..target });
    }
    for (f, place) in functions.iter().zip(&code) {
        for reloc in &f.code.relocs {
            let symbol = writer.symbol(reloc.symbol);
            writer.relocate(place.at(reloc.offset.into()), reloc.kind, symbol, reloc.addend)?;
        }
    }
    for (data, place) in module.data.iter().zip(data) {
        writer.relocate_data(data, place)?;
    }
    writer.initializers(".init_array", &module.constructors)?;
    writer.initializers(".fini_array", &module.destructors)?;
    writer.frames(functions, &code)?;
    writer.stack_maps(functions)?;
    writer.groups();
    writer.object.write().map_err(failed)
}

/// An object for `target` with nothing in it.
pub(crate) fn empty_object(target: &dyn Target) -> Result<Object<'static>> {
    let abi = target.abi();
    let architecture = match elf::Machine(abi.elf_machine) {
        elf::EM_X86_64 => Architecture::X86_64,
        elf::EM_HEXAGON => Architecture::Hexagon,
        _ => return Err(Error::new(format!("object files for {} cannot be written", target.name()))),
    };
    let mut object = Object::new(BinaryFormat::Elf, architecture, Endianness::Little);
    object.flags =
        FileFlags::Elf { os_abi: elf::ELFOSABI_NONE, abi_version: 0, e_flags: elf::FileFlags(abi.elf_flags) };
    Ok(object)
}

pub(crate) fn failed(error: write::Error) -> Error {
    Error::new(format!("cannot write the object: {error}"))
}

/// An offset in a section.
type Spot = (SectionId, u64);

/// Bytes in a section.
#[derive(Clone, Copy)]
struct Place<'a> {
    section: SectionId,
    offset: u64,
    size: u64,
    /// For a function, the offset of each label.
    labels: &'a [u32],
}

impl Place<'_> {
    fn at(&self, offset: u64) -> Spot {
        (self.section, self.offset + offset)
    }
}

struct Writer<'a> {
    object: Object<'static>,
    target: &'a dyn Target,
    module: &'a Module,
    /// By [`Symbol::index`]. An import that nothing uses stays out of the object.
    ids: Vec<Option<SymbolId>>,
    /// By [`Symbol::index`].
    places: Vec<Option<Place<'a>>>,
    sections: Sections<'a>,
    /// The pointers that unwind tables reach symbols through.
    cells: BTreeMap<SymbolId, Spot>,
}

impl<'a> Writer<'a> {
    fn place_function(&mut self, f: &'a Compiled) -> Place<'a> {
        let section = self.section(".text", SectionKind::Text, self.group_of(f.symbol));
        let offset = self.object.append_section_data(section, &f.code.bytes, f.code.align.max(1).into());
        self.define(f.symbol, Place { section, offset, size: f.code.bytes.len() as u64, labels: &f.code.labels })
    }

    fn place_data(&mut self, data: &'a Data) -> Place<'a> {
        let declared = &self.module.symbols[data.symbol];
        let (section, align) = (self.section_for(data, declared), u64::from(data.align));
        // Distinct objects have distinct addresses.
        let size = data.size.max(1);
        let offset = if self.object.section(section).is_bss() {
            self.object.append_section_bss(section, size, align)
        } else {
            let offset = self.object.append_section_data(section, &data.bytes, align);
            let stored = if data.section.is_some() { data.size } else { size };
            self.object.append_section_data(section, &vec![0; stored as usize - data.bytes.len()], 1);
            offset
        };
        self.define(data.symbol, Place { section, offset, size: data.size, labels: &[] })
    }

    fn relocate_data(&mut self, data: &Data, place: Place<'_>) -> Result<()> {
        let abi = self.target.abi();
        for reloc in &data.relocs {
            let kind = if reloc.relative { abi.relative_reloc } else { abi.pointer_reloc };
            let Some(label) = reloc.label else {
                let symbol = self.symbol(reloc.symbol);
                self.relocate(place.at(reloc.offset), kind, symbol, reloc.addend)?;
                continue;
            };
            let function = self.place_of(reloc.symbol);
            let block = &function.labels[label.index()];
            self.point(place.at(reloc.offset), kind, function.at(u64::from(*block).wrapping_add_signed(reloc.addend)))?;
        }
        Ok(())
    }

    fn initializers(&mut self, array: &str, functions: &[Initializer]) -> Result<()> {
        for Initializer { function, priority, .. } in functions {
            // The linker sorts by the suffix, and puts the plain section last.
            let name = if *priority >= 65535 { array.to_owned() } else { format!("{array}.{priority:05}") };
            let (section, symbol) = (self.section(&name, SectionKind::Data, None), self.symbol(*function));
            self.append_pointer(section, symbol)?;
        }
        Ok(())
    }

    fn stack_maps(&mut self, functions: &[Compiled]) -> Result<()> {
        let mut maps = LlvmSection::new(self.target);
        functions.iter().try_for_each(|f| maps.add(f.symbol, &f.stack_maps))?;
        let Some(SectionBytes { bytes, relocs }) = maps.finish() else { return Ok(()) };
        // It is writable so that a position-independent program needs no relocations in its text.
        let section = self.section(".llvm_stackmaps", SectionKind::Data, None);
        let start = undefined("__LLVM_StackMaps", object::SymbolKind::Data, SymbolScope::Compilation);
        let start = self.object.add_symbol(start);
        let start = self.object.add_symbol_data(start, section, &bytes, 8);
        relocs.into_iter().try_for_each(|reloc| {
            let symbol = self.symbol(reloc.symbol);
            self.relocate((section, start + reloc.offset), self.target.abi().pointer_reloc, symbol, reloc.addend)
        })
    }

    fn append_pointer(&mut self, section: SectionId, symbol: SymbolId) -> Result<Spot> {
        let abi = self.target.abi();
        let bytes = abi.word.bytes(abi.word);
        let offset = self.object.append_section_data(section, &[0; 8][..bytes as usize], bytes.into());
        self.relocate((section, offset), abi.pointer_reloc, symbol, 0)?;
        Ok((section, offset))
    }

    fn group_of(&self, symbol: Symbol) -> Option<&'a str> {
        self.module.symbols[symbol].comdat.as_deref()
    }

    fn place_of(&self, symbol: Symbol) -> Place<'a> {
        self.places[symbol.index()].expect("the module's outline was verified")
    }

    fn define(&mut self, symbol: Symbol, place: Place<'a>) -> Place<'a> {
        let id = self.symbol(symbol);
        self.object.set_symbol_data(id, place.section, place.offset, place.size);
        *self.places[symbol.index()].insert(place)
    }

    /// The symbol's entry in the object, which is made on first use.
    fn symbol(&mut self, symbol: Symbol) -> SymbolId {
        if let Some(id) = self.ids[symbol.index()] {
            return id;
        }
        let data = &self.module.symbols[symbol];
        let kind = match data.kind {
            SymbolKind::Function => object::SymbolKind::Text,
            SymbolKind::Data => object::SymbolKind::Data,
            SymbolKind::ThreadData => object::SymbolKind::Tls,
        };
        let scope = match data.linkage {
            Linkage::Local => SymbolScope::Compilation,
            _ if data.hidden => SymbolScope::Linkage,
            _ => SymbolScope::Dynamic,
        };
        let weak = matches!(data.linkage, Linkage::Weak | Linkage::WeakImport);
        let id = self.object.add_symbol(write::Symbol { weak, ..undefined(&data.name, kind, scope) });
        *self.ids[symbol.index()].insert(id)
    }

    fn relocate(&mut self, (section, offset): Spot, kind: u32, symbol: SymbolId, addend: i64) -> Result<()> {
        let flags = RelocationFlags::Elf { r_type: elf::RelocationType(kind) };
        self.object.add_relocation(section, Relocation { offset, symbol, addend, flags }).map_err(failed)
    }

    /// Relocates against a place in this object, whichever definition of its symbol the linker picks.
    fn point(&mut self, at: Spot, kind: u32, (section, offset): Spot) -> Result<()> {
        let symbol = self.object.section_symbol(section);
        self.relocate(at, kind, symbol, offset as i64)
    }
}

/// A symbol that has no place yet.
pub(crate) fn undefined(name: &str, kind: object::SymbolKind, scope: SymbolScope) -> write::Symbol {
    let (section, flags) = (SymbolSection::Undefined, object::SymbolFlags::None);
    write::Symbol { name: name.into(), value: 0, size: 0, kind, scope, weak: false, section, flags }
}
