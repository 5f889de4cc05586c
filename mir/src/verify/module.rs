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
        ensure!(!is_import(*linkage), "@{name} is both imported and defined");
        let earlier = std::mem::replace(&mut definitions[symbol.index()], definition);
        ensure!(matches!(earlier, Definition::None), "@{name} is defined twice");
    }
    for (symbol, SymbolData { name, linkage, comdat, .. }) in module.symbols.iter() {
        let defined = !matches!(definitions[symbol.index()], Definition::None);
        ensure!(defined || is_import(*linkage), "@{name} is neither defined nor imported");
        ensure!(!name.is_empty(), "a symbol has no name");
        ensure!(!name.contains('\0') && !comdat.iter().any(|group| group.contains('\0')), "{name:?} holds a NUL");
    }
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
        ensure!(defined && alike, "@{} cannot be an alias of @{}", own.name, target.name);
    }
    for initializer in module.constructors.iter().chain(&module.destructors) {
        let SymbolData { name, kind, .. } = entry(module, initializer.function)?;
        ensure!(*kind == SymbolKind::Function, "the constructor or destructor @{name} is not a function");
    }
    Ok(())
}

fn is_import(linkage: Linkage) -> bool {
    matches!(linkage, Linkage::Import | Linkage::WeakImport)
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
        .try_for_each(|&symbol| entry(module, symbol).map(drop))
}

fn contents(module: &Module, definitions: &[Definition<'_>], data: &Data) -> Result<()> {
    ensure!(data.size <= MAX_DATA_BYTES, "{} bytes are more than the limit of {MAX_DATA_BYTES}", data.size);
    ensure!(data.bytes.len() as u64 <= data.size, "it has more bytes than its size");
    outline::alignment(data.align)?;
    ensure!(data.section.iter().all(|name| !name.is_empty() && !name.contains('\0')), "its section has no valid name");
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
