//! Loads a whole module, as the system's loader would a shared library, and unloads it.

use std::alloc::Layout;
use std::collections::HashMap;
use std::sync::{Arc, Weak};

use tiedown_codegen::{Compiled, check_module};

use tiedown_mir::module::Initializer;
use tiedown_mir::{Error, FastSet, Libcall, Linkage, Module, Reach, Result, Symbol, SymbolData, SymbolKind};

use super::bind::{Binder, Role, check_common};
use super::contract::{Contract, Party};
use super::data::{Data, Home};
use super::exits::{Handle, Kept, Tenant};
use super::heap::Slot;
use super::hold::{Hold, Holds, Unit};
use super::link::{Needs, Owner, runnable};
use super::scope::Retired;
use super::table::{Meaning, Table};
use super::{Function, Jit, JitOptions, Storage};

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
        self.load_as(Role::Library, module, functions)
    }

    /// The same as [`load`](Self::load) for a module that stands for an executable. Of its weak definitions, only those
    /// in a comdat give way to the process's.
    pub fn load_program(&self, module: &Module, functions: &[Compiled]) -> Result<Loaded> {
        self.load_as(Role::Program, module, functions)
    }

    fn load_as(&self, role: Role, module: &Module, functions: &[Compiled]) -> Result<Loaded> {
        match functions.first() {
            Some(first) => check_module(module, functions, &**runnable(first)?.target())?,
            None if module.functions.is_empty() => tiedown_mir::verify::module_outline(module)?,
            None => return Err(Error::new("the code is not that of the module's functions")),
        }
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

    /// Withdraws a module's symbols. Once the scopes that are open now have closed, the exit handlers that its code has
    /// registered run, and its memory goes. It fails while a definition, data or another module refers to it.
    pub fn unload(&self, module: &Loaded) -> Result<()> {
        let mut table = self.table();
        let index = table.modules.iter().rposition(|resident| Arc::as_ptr(&resident.id) == module.id.as_ptr());
        let index = index.ok_or_else(|| Error::new("the module is not loaded in this JIT"))?;
        table.check_unneeded(index)?;
        let resident = table.modules.remove(index);
        resident.symbols.iter().for_each(|&symbol| _ = table.remove(symbol));
        drop(table);
        self.shared().retire(Retired::Module(Box::new(resident)));
        Ok(())
    }
}

impl Table {
    /// Fails if anything that new calls can reach refers to the module at `index`.
    fn check_unneeded(&mut self, index: usize) -> Result<()> {
        self.orphans.collect();
        let Resident { unit, symbols, .. } = &self.modules[index];
        // The resident, its tenant and its records hold it.
        if Arc::strong_count(unit) == 2 + symbols.len() {
            return Ok(());
        }
        let (mut seen, wanted) = (FastSet::default(), Arc::as_ptr(unit).addr());
        let mut leads_there = |mut work: Vec<Hold>| {
            while let Some(hold) = work.pop() {
                match &hold {
                    _ if hold.key() == wanted => return true,
                    _ if !seen.insert(hold.key()) => {}
                    Hold::Code(function) => work.extend(function.0.all_holds()),
                    Hold::Module(unit) => work.extend(unit.get().into_iter().flat_map(|parts| parts.0.clone())),
                    _ => {}
                }
            }
            false
        };
        for record in self.records().filter(|record| !record.unit.as_ref().is_some_and(|its| Arc::ptr_eq(its, unit))) {
            let holds = match (&record.meaning, &record.unit) {
                (Meaning::Host(_), _) => continue,
                (_, Some(unit)) => vec![Hold::Module(unit.clone())],
                (Meaning::Function(function), _) => function.current.iter().cloned().map(Hold::Code).collect(),
                (Meaning::Data(data), _) => data.holds.0.clone(),
                _ => continue,
            };
            if leads_there(holds) {
                let user = if record.unit.is_some() { "the module of @" } else { "@" };
                return Err(Error::new(format!(
                    "the module cannot be unloaded while {user}{} refers to it",
                    record.name
                )));
            }
        }
        if leads_there(self.orphans.holds().cloned().collect()) {
            return Err(Error::new("the module cannot be unloaded while forgotten data that is in use refers to it"));
        }
        Ok(())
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

/// The name of the section whose start or end a linker gives this name to, and whether it is the end.
fn bound_of(data: &SymbolData) -> Option<(&str, bool)> {
    let start = data.name.strip_prefix("__start_").map(|section| (section, false));
    start.or(data.name.strip_prefix("__stop_").map(|section| (section, true))).filter(|_| data.linkage.is_import())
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
            let data = module.symbols.get(symbol).ok_or_else(|| Error::new("the code is that of another module"))?;
            let missing = || format!("@{} is used, but neither the module nor the process has it", data.name);
            own[symbol.index()].ok_or_else(|| Error::new(missing()))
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
                        _ => return Err(Error::new(format!("the common @{} is a function already", data.name))),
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

    fn place_data(&mut self) -> Result<()> {
        let module = self.module;
        // The objects of a section whose bounds are wanted lie together.
        let mut sections: HashMap<_, Vec<_>> =
            module.symbols.iter().filter_map(|(_, data)| Some((bound_of(data)?.0, Vec::new()))).collect();
        let (mut constant, mut writable) = (Vec::new(), Vec::new());
        for data in &module.data {
            match data.section.as_deref().and_then(|name| sections.get_mut(name)) {
                _ if module.symbols[data.symbol].kind == SymbolKind::ThreadData => {
                    _ = self.lay_out(&[data], Storage::Thread)?
                }
                Some(section) => section.push(data),
                None if data.writable => writable.push(data),
                None => constant.push(data),
            }
        }
        self.lay_out(&constant, Storage::Constant)?;
        self.lay_out(&writable, Storage::Writable)?;
        let mut bounds = HashMap::new();
        for (symbol, data) in module.symbols.iter() {
            if let Some(section) = data.section.as_ref().filter(|name| sections.contains_key(name.as_str())) {
                return Err(Error::new(format!(
                    "the JIT cannot give the bounds of {section}, which holds the function @{}",
                    data.name
                )));
            }
            let Some((section, is_end)) = bound_of(data) else { continue };
            if let Some(objects) = sections.get_mut(section).map(std::mem::take).filter(|objects| !objects.is_empty()) {
                let storage =
                    if objects.iter().any(|data| data.writable) { Storage::Writable } else { Storage::Constant };
                bounds.extend(self.lay_out(&objects, storage)?.map(|placed| (section, placed)));
            }
            if let Some((Home::Block(block, start), size)) = bounds.get(section) {
                let home = Home::Block(block.clone(), start + if is_end { *size } else { 0 });
                let bound = self.table.add_data(&data.name, Data::of_module(home, 0))?;
                self.own[symbol.index()] = Some(self.adopt(bound)?);
            }
        }
        Ok(())
    }

    /// Gives objects one piece of memory, unless there are none.
    fn lay_out(&mut self, objects: &[&tiedown_mir::Data], storage: Storage) -> Result<Option<(Home, usize)>> {
        let Some(largest) = objects.iter().max_by_key(|data| data.size) else { return Ok(None) };
        let (mut size, mut align) = (0usize, 1);
        let place = |data: &&tiedown_mir::Data| {
            let offset = size.next_multiple_of(data.align as usize);
            // Distinct objects have distinct addresses, unless they are to form an array.
            size = offset + data.size.max(data.section.is_none().into()) as usize;
            align = align.max(data.align as usize);
            offset
        };
        let offsets: Vec<_> = objects.iter().map(place).collect();
        let layout = Layout::from_size_align(size, align).map_err(|error| Error::new(error.to_string()));
        let name = &self.module.symbols[largest.symbol].name;
        let home = layout.and_then(|layout| self.table.new_home(layout, storage));
        let home = home.map_err(|error| error.context(format_args!("@{name}")))?;
        for (data, offset) in objects.iter().zip(offsets) {
            let home = match &home {
                Home::Block(block, start) => Home::Block(block.clone(), start + offset),
                local => local.clone(),
            };
            self.define(data.symbol, Meaning::Data(Data::of_module(home, data.size as usize)))?;
        }
        Ok(Some((home, size)))
    }

    fn place_aliases(&mut self) -> Result<()> {
        for alias in &self.module.aliases {
            let target = self.defined[alias.target.index()].expect("the module's outline was verified");
            let (record, moved) = (self.table.get(target)?, |at: usize| at.wrapping_add_signed(alias.offset as isize));
            let contract = if alias.offset == 0 { record.contract.clone() } else { Contract::default() };
            let meaning = match &record.meaning {
                Meaning::Data(Data { home, size, .. }) => {
                    let home = match home {
                        Home::Block(block, start) => Home::Block(block.clone(), moved(*start)),
                        Home::Thread(_) if alias.offset == 0 => home.clone(),
                        Home::Thread(_) => {
                            return Err(Error::new(format!(
                                "the JIT cannot name a place within the thread-local @{}",
                                record.name
                            )));
                        }
                    };
                    Meaning::Data(Data::of_module(home, size.saturating_sub(alias.offset as usize)))
                }
                _ => Meaning::Routine(moved(self.table.address(target)?)),
            };
            let symbol = self.define(alias.symbol, meaning)?;
            self.table.get_mut(symbol)?.contract = contract;
        }
        Ok(())
    }
}

/// The `listed` functions and those that data in the section `array` points to, lowest priority first. A linker adds
/// those in the `older` kind of section, where both order and priorities are reversed.
fn in_order(module: &Module, listed: &[Initializer], array: &str, older: Option<&str>) -> Vec<Initializer> {
    const LAST: u32 = 65535;
    let mut all = listed.to_vec();
    for data in &module.data {
        let number = |start| Some(data.section.as_ref()?.strip_prefix(start)?.trim_start_matches('.').parse().ok());
        let entries =
            |priority| data.relocs.iter().map(move |reloc| Initializer { function: reloc.symbol, priority, key: None });
        if let Some(number) = number(array) {
            all.extend(entries(number.unwrap_or(LAST)));
        } else if let Some(number) = older.and_then(number) {
            all.extend(entries(LAST.saturating_sub(number.unwrap_or(0))).rev());
        }
    }
    all.sort_by_key(|initializer| initializer.priority);
    all
}
