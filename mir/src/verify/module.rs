//! What a module has besides the code of its functions: symbols, data, aliases and initialisers.

use super::{fault, outline};
use crate::limits::MAX_DATA_BYTES;
use crate::{Data, Linkage, MachineFunction, Module, Operand, Reach, Result, Symbol, SymbolData, SymbolKind, Type};

/// What defines a symbol.
#[derive(Clone, Copy)]
enum Definition<'a> {
    None,
    Function(&'a MachineFunction),
    Data,
    Alias,
}

/// Checks that every symbol which a module uses is its own, that each definition is there once, and that data holds
/// together. The functions still have to be verified, each by itself.
pub fn module_outline(module: &Module) -> Result<()> {
    ensure!(matches!(module.word, Type::I32 | Type::I64), "pointers are as wide as i32 or i64, not {}", module.word);
    let mut definitions = vec![Definition::None; module.symbols.iter().len()];
    let functions = module.functions.iter().map(|f| (f.symbol, Definition::Function(f)));
    let data = module.data.iter().map(|data| (data.symbol, Definition::Data));
    let aliases = module.aliases.iter().map(|alias| (alias.symbol, Definition::Alias));
    for (symbol, definition) in functions.chain(data).chain(aliases) {
        let SymbolData { name, kind, linkage, .. } = entry(module, symbol)?;
        let fits = match definition {
            Definition::Function(_) => *kind == SymbolKind::Function,
            Definition::Data => *kind != SymbolKind::Function,
            _ => true,
        };
        ensure!(fits, "@{name} is declared as {kind} but defined as something else");
        ensure!(!linkage.is_import(), "@{name} is both imported and defined");
        let earlier = std::mem::replace(&mut definitions[symbol.index()], definition);
        ensure!(matches!(earlier, Definition::None), "@{name} is defined twice");
    }
    module.symbols.iter().try_for_each(|(symbol, data)| declaration(data, definitions[symbol.index()]))?;
    for f in &module.functions {
        function(module, f).map_err(|error| error.in_function(f))?;
    }
    for data in &module.data {
        contents(module, &definitions, data)
            .map_err(|error| error.context(format!("@{}", module.symbols[data.symbol].name)))?;
    }
    for alias in &module.aliases {
        let (own, target) = (&module.symbols[alias.symbol], entry(module, alias.target)?);
        let defined = matches!(definitions[alias.target.index()], Definition::Function(_) | Definition::Data);
        let alike = (own.reach() == Reach::Thread) == (target.reach() == Reach::Thread);
        let placed = target.linkage != Linkage::Common;
        ensure!(defined && alike && placed, "@{} cannot be an alias of @{}", own.name, target.name);
    }
    for initializer in module.constructors.iter().chain(&module.destructors) {
        let SymbolData { name, kind, .. } = entry(module, initializer.function)?;
        ensure!(*kind == SymbolKind::Function, "the constructor or destructor @{name} is not a function");
        if let Some(key) = initializer.key {
            ensure!(!entry(module, key)?.linkage.is_import(), "the key of @{name} is not defined here");
        }
    }
    Ok(())
}

fn declaration(data: &SymbolData, definition: Definition<'_>) -> Result<()> {
    let SymbolData { name, kind, linkage, comdat, section, .. } = data;
    ensure!(!matches!(definition, Definition::None) || linkage.is_import(), "@{name} is neither defined nor imported");
    ensure!(!name.is_empty(), "a symbol has no name");
    ensure!(!name.contains('\0') && !comdat.iter().any(|group| group.contains('\0')), "{name:?} holds a NUL");
    ensure!(!(data.hidden && data.protected), "@{name} is both hidden and protected");
    if let Some(section) = section {
        ensure!(*kind == SymbolKind::Function, "@{name} is data, whose section comes after its name");
        ensure!(is_section_name(section), "the section of @{name} has no valid name");
    }
    if *linkage == Linkage::Common {
        let plain = matches!(definition, Definition::Data) && *kind == SymbolKind::Data && comdat.is_none();
        ensure!(plain, "@{name} is common, so it must be data that is neither thread-local nor in a comdat");
    }
    Ok(())
}

fn is_section_name(name: &str) -> bool {
    !name.is_empty() && !name.contains('\0')
}

#[inline]
fn entry(module: &Module, symbol: Symbol) -> Result<&SymbolData> {
    let data = module.symbols.get(symbol).ok_or_else(|| fault(format_args!("a symbol is from another module")))?;
    let agrees = (symbol.reach() == Reach::Thread) == (data.kind == SymbolKind::ThreadData);
    ensure!(agrees, "@{} is thread-local in one place and not in another", data.name);
    Ok(data)
}

fn function(module: &Module, f: &MachineFunction) -> Result<()> {
    ensure!(f.word == module.word, "the function's pointers are not as wide as the module's");
    let used = f
        .operands
        .iter()
        .filter_map(|operand| if let Operand::Symbol(symbol, _) = operand { Some(symbol) } else { None });
    used.chain(f.catch_types.iter().flatten())
        .chain(&f.personality)
        .chain(f.stack_limit.as_ref().and_then(|limit| limit.symbol()))
        .try_for_each(|&symbol| entry(module, symbol).map(drop))
}

fn contents(module: &Module, definitions: &[Definition<'_>], data: &Data) -> Result<()> {
    ensure!(limit: data.size <= MAX_DATA_BYTES, "{} bytes are more than the limit of {MAX_DATA_BYTES}", data.size);
    ensure!(data.bytes.len() as u64 <= data.size, "it has more bytes than its size");
    outline::alignment(data.align)?;
    ensure!(data.section.as_deref().is_none_or(is_section_name), "its section has no valid name");
    if module.symbols[data.symbol].linkage == Linkage::Common {
        ensure!(
            data.writable && data.is_zero() && data.section.is_none(),
            "common data is writable zeros in no section"
        );
    }
    for reloc in &data.relocs {
        let bytes = if reloc.relative { 4 } else { module.word.bytes(module.word) };
        ensure!(reloc.offset.saturating_add(bytes.into()) <= data.size, "an address lies past its end");
        let SymbolData { name, kind, .. } = entry(module, reloc.symbol)?;
        ensure!(*kind != SymbolKind::ThreadData, "it cannot hold the address of the thread-local @{name}");
        if let Some(label) = reloc.label {
            let known =
                matches!(definitions[reloc.symbol.index()], Definition::Function(f) if f.labels.is_valid(label));
            ensure!(known, "@{name} has no {label}");
        }
    }
    Ok(())
}
