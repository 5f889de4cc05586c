//! Compiled code as `serde` writes and reads it.

use std::borrow::Cow;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tiedown_mir::{Error, Module, Result, SharedSort, Symbol, SymbolData, Target, Type, module};

use crate::{Compiled, CompiledModule, Image, Interface};

/// A [`Compiled`] without its target. Nothing here can tell whether what was read is what was written.
#[derive(Serialize, Deserialize)]
pub struct StoredFunction<'a> {
    image: Cow<'a, Image>,
    interface: Cow<'a, Interface>,
}

impl<'a> StoredFunction<'a> {
    /// Fails for [foreign](Compiled::foreign) code.
    pub fn of(f: &'a Compiled) -> Result<Self> {
        let interface = f.interface().ok_or_else(|| Error::misuse("only code as Tiedown compiled it can be saved"))?;
        Ok(StoredFunction { image: Cow::Borrowed(f), interface: Cow::Borrowed(interface) })
    }

    /// The function, if `target` is the one that it was compiled for.
    pub fn restore(self, target: &Arc<dyn Target>) -> Compiled {
        let image = Image { target: target.name(), ..self.image.into_owned() };
        Compiled { image, interface: Some(self.interface.into_owned().for_target(target.clone())) }
    }

    /// Replaces each of its symbols. Those in its stack maps come last, and have no stamp.
    pub fn rename(&mut self, mut new: impl FnMut(Symbol) -> Result<Symbol>) -> Result<()> {
        let (image, interface) = (self.image.to_mut(), self.interface.to_mut());
        let symbols = (image.code.relocs.iter_mut().map(|reloc| &mut reloc.symbol))
            .chain([&mut image.symbol])
            .chain(&mut image.personality)
            .chain(image.inlined.calls.iter_mut().map(|call| &mut call.callee))
            .chain(image.catch_types.iter_mut().flatten())
            .chain(interface.calls.iter_mut().map(|call| &mut call.callee))
            .chain(&mut interface.deopt_symbols);
        for symbol in symbols {
            *symbol = new(*symbol)?;
        }
        interface.deopt_symbols.order();
        image.stack_maps.rename(new)
    }
}

/// The same for a [`CompiledModule`].
#[derive(Serialize, Deserialize)]
pub struct StoredModule<'a> {
    word: Type,
    symbols: Vec<Cow<'a, SymbolData>>,
    data: Cow<'a, [module::Data]>,
    aliases: Cow<'a, [module::Alias]>,
    initializers: [Cow<'a, [module::Initializer]>; 2],
    warnings: Vec<String>,
    functions: Vec<StoredFunction<'a>>,
}

impl<'a> StoredModule<'a> {
    /// Fails if it has [foreign](Compiled::foreign) code.
    pub fn of(module: &'a CompiledModule) -> Result<Self> {
        let Module { word, symbols, data, aliases, constructors, destructors, warnings, .. } = module.outline();
        Ok(StoredModule {
            word: *word,
            symbols: symbols.iter().map(|(_, data)| Cow::Borrowed(data)).collect(),
            data: data.into(),
            aliases: aliases.into(),
            initializers: [constructors.into(), destructors.into()],
            warnings: warnings.iter().map(Error::to_string).collect(),
            functions: module.functions().iter().map(StoredFunction::of).collect::<Result<_>>()?,
        })
    }

    /// The module, if `target` is the one that it was compiled for.
    pub fn restore(self, target: &Arc<dyn Target>) -> Result<CompiledModule> {
        let mut outline = Module::new(target.name(), self.word);
        self.symbols.into_iter().try_for_each(|data| outline.symbols.declare(data.into_owned()).map(drop))?;
        (outline.data, outline.aliases) = (self.data.into_owned(), self.aliases.into_owned());
        [outline.constructors, outline.destructors] = self.initializers.map(Cow::into_owned);
        outline.warnings = self.warnings.into_iter().map(Error::unsupported).collect();
        Ok(CompiledModule { outline, functions: self.functions.into_iter().map(|f| f.restore(target)).collect() })
    }
}
