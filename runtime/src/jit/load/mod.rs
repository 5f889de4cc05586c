//! Loads a whole module, as the system's loader would a shared library.

mod bind;
mod layout;
mod unload;

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use bind::{Binder, Role, check_common};
use layout::in_order;
use tiedown_codegen::{Compiled, CompiledModule};
use tiedown_mir::module::Initializer;
use tiedown_mir::{Error, Libcall, Linkage, Module, Reach, Result, Symbol, SymbolData, SymbolKind};

use super::contract::Party;
use super::exits::{Handle, Kept, Tenant};
use super::heap::Slot;
use super::hold::{Hold, Holds, Unit};
use super::link::{Needs, Owner, runnable};
use super::table::{Meaning, Table};
use super::{Function, Jit, JitOptions};

/// A module in a [`Jit`]. Like a [`Function`], it keeps the code's memory.
#[derive(Clone, Debug)]
pub struct Loaded {
    id: Weak<()>,
    names: HashMap<String, Symbol>,
    functions: Vec<Function>,
    constructors: Vec<Symbol>,
    destructors: Vec<Symbol>,
}

impl Loaded {
    /// The JIT's symbol for something that the module defines, local or not.
    pub fn find(&self, name: &str) -> Option<Symbol> {
        self.names.get(name).copied()
    }

    /// The definitions, in the module's order.
    pub fn functions(&self) -> &[Function] {
        &self.functions
    }

    /// The functions to call before any other, in order. Loading does not call them.
    pub fn constructors(&self) -> &[Symbol] {
        &self.constructors
    }

    /// The functions to call after every other, in order. Unloading does not call them.
    pub fn destructors(&self) -> &[Symbol] {
        &self.destructors
    }
}

/// A module, as its JIT knows it.
pub(super) struct Resident {
    _tenant: Tenant,
    id: Arc<()>,
    unit: Arc<Unit>,
    symbols: Vec<Symbol>,
    pub(super) functions: Vec<Function>,
}

impl Jit {
    /// Loads `module`, whose functions were compiled into `functions`, as a shared library would be.
    ///
    /// Its functions call each other directly, so they cannot be replaced. Its exports become the JIT's names. An import
    /// is what the JIT has under that name, or else what the process has, and a weak or common definition gives way to
    /// either. It fails if the module replaces something, such as `operator new`, of a library that it uses.
    pub fn load(&self, module: &Module, functions: &[Compiled]) -> Result<Loaded> {
        CompiledModule::check(module, functions)?;
        self.load_as(Role::Library, module, functions)
    }

    /// The same as [`load`](Self::load) for a module that stands for an executable. Of its weak definitions, only those
    /// in a comdat give way to the process's.
    pub fn load_program(&self, module: &Module, functions: &[Compiled]) -> Result<Loaded> {
        CompiledModule::check(module, functions)?;
        self.load_as(Role::Program, module, functions)
    }

    /// The same as [`load`](Self::load), for a module that has no IR any more.
    pub fn load_compiled(&self, module: &CompiledModule) -> Result<Loaded> {
        self.load_as(Role::Library, module.outline(), module.functions())
    }

    /// The same for [`load_program`](Self::load_program).
    pub fn load_compiled_program(&self, module: &CompiledModule) -> Result<Loaded> {
        self.load_as(Role::Program, module.outline(), module.functions())
    }

    fn load_as(&self, role: Role, module: &Module, functions: &[Compiled]) -> Result<Loaded> {
        let (unit, id) = (Arc::new(Unit::new()), Arc::new(()));
        let tenant = Tenant::new(self.shared(), Kept::Module(unit.clone()));
        let (table, count) = (&mut *self.table(), module.symbols.iter().len());
        let (mut symbols, options) = (Vec::new(), &self.shared().options);
        let loaded = table.atomically(|table| {
            let (own, defined, handle, symbols) = (vec![None; count], vec![None; count], tenant.handle(), &mut symbols);
            let loader = Loader { table, module, unit: &unit, handle, own, defined, symbols, parts: Holds::default() };
            loader.load(role, functions, options, Arc::downgrade(&id))
        });
        match &loaded {
            Ok(Loaded { functions, .. }) => {
                table.modules.push(Resident { _tenant: tenant, id, unit, symbols, functions: functions.clone() });
            }
            Err(_) => symbols.into_iter().for_each(|symbol| _ = table.remove(symbol)),
        }
        loaded
    }
}

struct Loader<'a> {
    table: &'a mut Table,
    module: &'a Module,
    unit: &'a Arc<Unit>,
    handle: Handle,
    /// The JIT's symbol for each of the module's.
    own: Vec<Option<Symbol>>,
    /// That of the module's own definition, even where another takes its place.
    defined: Vec<Option<Symbol>>,
    /// Every record that has been added.
    symbols: &'a mut Vec<Symbol>,
    parts: Holds,
}

impl Loader<'_> {
    fn load(mut self, role: Role, functions: &[Compiled], options: &JitOptions, id: Weak<()>) -> Result<Loaded> {
        let module = self.module;
        self.bind(role)?;
        let slots = functions.iter().map(|f| self.place_function(f)).collect::<Result<Vec<_>>>()?;
        self.place_data()?;
        self.place_aliases()?;

        let Loader { table, own, defined, unit, handle, mut parts, .. } = self;
        let own = |symbol: Symbol| {
            let data = module.symbols.get(symbol).ok_or_else(|| Error::misuse("the code is that of another module"))?;
            let missing = || format!("@{} is used, but neither the module nor the process has it", data.name);
            own[symbol.index()].ok_or_else(|| Error::link(missing()))
        };
        let mut needs = Needs { unit: Some(unit.clone()), ..Needs::default() };
        let (owner, mut linked, mut numbers) = (Owner { options, handle, own: &own }, Vec::new(), HashMap::new());
        for (f, slot) in functions.iter().zip(slots) {
            let name = &module.symbols[f.symbol].name;
            numbers.extend((!f.code.labels.is_empty()).then_some((f.symbol.index(), linked.len())));
            let function = table.link(name, f, slot, &owner, &mut needs);
            linked.push(function.map_err(|error| error.context(format_args!("in @{name}")))?);
        }
        for data in &module.data {
            let symbol = defined[data.symbol.index()].expect("it was placed");
            let contents = table.contents(symbol, (&data.bytes, &data.relocs), &mut needs, own, |_, reloc| {
                linked[*numbers.get(&reloc.symbol.index())?].label(reloc.label?)
            })?;
            // SAFETY: the memory is new, and no name leads to the module yet.
            unsafe { contents.write() }?;
        }
        // One that serves a definition which gave way has run for the other.
        let is_needed = |key: Symbol| own(key).ok() == defined[key.index()] || defined[key.index()].is_none();
        let listed = |all: Vec<Initializer>| {
            let needed = all.into_iter().filter(|initializer| initializer.key.is_none_or(is_needed));
            needed.map(|initializer| own(initializer.function)).collect::<Result<Vec<_>>>()
        };
        let early = in_order(module, &[], ".preinit_array", None);
        let constructors =
            listed([early, in_order(module, &module.constructors, ".init_array", Some(".ctors"))].concat())?;
        let mut destructors = listed(in_order(module, &module.destructors, ".fini_array", Some(".dtors")))?;
        destructors.reverse();

        let mut names = HashMap::new();
        for (symbol, data) in module.symbols.iter().filter(|(symbol, _)| defined[symbol.index()].is_some()) {
            let symbol = own(symbol)?;
            names.insert(
                data.name.clone(),
                if data.linkage == Linkage::Local { symbol } else { table.publish(symbol)? },
            );
        }
        table.mark_used(needs.unsettled);
        parts.0.extend(linked.iter().cloned().map(Hold::Code).chain(needs.holds.0.drain(..)));
        unit.get_or_init(|| parts.deduplicated());
        Ok(Loaded { id, names, functions: linked, constructors, destructors })
    }

    /// Finds the imports, and the definitions that take the place of the module's.
    fn bind(&mut self, role: Role) -> Result<()> {
        let (module, mut binder) = (self.module, Binder::new(self.module, role));
        let mut sizes = vec![0; self.own.len()];
        module.data.iter().for_each(|data| sizes[data.symbol.index()] = data.size);
        for (symbol, data) in module.symbols.iter().filter(|(_, data)| data.linkage != Linkage::Local) {
            let (known, size) = (self.table.names.get(&*data.name).copied(), sizes[symbol.index()]);
            self.own[symbol.index()] = match (known, data.linkage) {
                (Some(_), Linkage::Export) => return self.table.check_unused(&data.name),
                (Some(known), _) => {
                    let record = self.table.get(known)?;
                    match &record.meaning {
                        _ if data.linkage != Linkage::Common => {}
                        Meaning::Data(earlier) => check_common(data, size, earlier.size as u64)?,
                        Meaning::Host(_) => {}
                        _ => return Err(Error::link(format!("the common @{} is a function already", data.name))),
                    }
                    // Without a use of its own, the module would not keep it.
                    self.parts.0.extend(record.hold().filter(|_| !data.linkage.is_import()));
                    Some(known)
                }
                (None, Linkage::Import) if symbol.index() < Libcall::ALL.len() => Some(symbol),
                (None, linkage) if linkage.is_import() || binder.gives_way(data, size)? => self.import(data)?,
                (None, _) => None,
            };
        }
        Ok(())
    }

    /// An import that cannot be found is an error only if something uses it.
    fn import(&mut self, data: &SymbolData) -> Result<Option<Symbol>> {
        let is_local = Some(data.kind == SymbolKind::ThreadData);
        let symbol = match self.table.import(&data.name, is_local, self.handle)? {
            Some(symbol) => symbol,
            None if data.linkage == Linkage::Import => return Ok(None),
            None => self.table.add(&data.name, Reach::Far, |_, _| Ok(Meaning::Host(0)))?,
        };
        self.adopt(symbol).map(Some)
    }

    /// Makes a new record go with the module.
    fn adopt(&mut self, symbol: Symbol) -> Result<Symbol> {
        self.symbols.push(symbol);
        let record = self.table.get_mut(symbol)?;
        self.parts.0.extend(record.hold());
        record.unit = Some(self.unit.clone());
        Ok(symbol)
    }

    fn define(&mut self, symbol: Symbol, meaning: Meaning) -> Result<Symbol> {
        let data = &self.module.symbols[symbol];
        let reach = if data.kind == SymbolKind::ThreadData { Reach::Thread } else { Reach::Near };
        let new = self.table.add(&data.name, reach, |_, _| Ok(meaning))?;
        self.defined[symbol.index()] = Some(new);
        self.own[symbol.index()].get_or_insert(new);
        self.adopt(new)
    }

    fn place_function(&mut self, f: &Compiled) -> Result<Slot> {
        let slot = self.table.place(f)?;
        let symbol = self.define(f.symbol, Meaning::Routine(slot.address))?;
        self.table.agree(symbol, Party::Definition(runnable(f)?)).map(|()| slot)
    }
}
