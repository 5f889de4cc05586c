//! Loads a whole module, as the system's loader would a shared library.

use std::alloc::Layout;
use std::collections::HashMap;

use tiedown_mir::entities::EntityRef;
use tiedown_mir::module::Initializer;
use tiedown_mir::{Error, Linkage, Module, Reach, Result, Symbol, SymbolData, SymbolKind};

use super::table::{Meaning, Record, Table};
use super::{Function, Jit, Shared, Storage, host, lock};
use tiedown_codegen::{Compiled, check_module};

/// A module in a [`Jit`].
#[derive(Clone, Debug)]
pub struct Loaded {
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

    /// The functions to call after every other, in order.
    pub fn destructors(&self) -> &[Symbol] {
        &self.destructors
    }
}

impl Jit {
    /// Loads `module`, whose functions were compiled into `functions`.
    ///
    /// Its functions call each other directly, so they cannot be replaced, and they stay as long as the JIT. Its exports
    /// become the JIT's names. An import is what the JIT has under that name, or else what the process has.
    pub fn load(&self, module: &Module, functions: &[Compiled]) -> Result<Loaded> {
        match functions.iter().find_map(Compiled::interface) {
            Some(interface) => check_module(module, functions, &**interface.target())?,
            None if module.functions.is_empty() && functions.is_empty() => tiedown_mir::verify::module_outline(module)?,
            None => return Err(Error::new("the code is not that of the module's functions, as Tiedown compiled them")),
        }
        let table = &mut *lock(&self.0.table);
        let before = table.records.len();
        let loader = Loader { table, module, own: vec![None; module.symbols.iter().len()] };
        loader.load(&self.0, functions).inspect_err(|_| table.records.truncate(before))
    }
}

struct Loader<'a> {
    table: &'a mut Table,
    module: &'a Module,
    /// The JIT's symbol for each of the module's.
    own: Vec<Option<Symbol>>,
}

impl Loader<'_> {
    fn load(mut self, shared: &Shared, functions: &[Compiled]) -> Result<Loaded> {
        let module = self.module;
        for (symbol, data) in module.symbols.iter() {
            match data.linkage {
                Linkage::Export => self.table.check_unused(&data.name)?,
                Linkage::Import | Linkage::WeakImport => self.own[symbol.index()] = self.import(data)?,
                Linkage::Local | Linkage::Weak | Linkage::Common => {}
            }
        }
        // What a name leads to may be another module's weak definition. This is always the module's own.
        let mut defined = vec![None; self.own.len()];
        let mut slots = Vec::with_capacity(functions.len());
        for f in functions {
            let (name, slot) = (&module.symbols[f.symbol].name, self.table.place(f)?);
            self.define(f.symbol, Record::new(name, Reach::Near, Meaning::Fixed(slot.address)), &mut defined);
            slots.push(slot);
        }
        for data in &module.data {
            let declared = &module.symbols[data.symbol];
            let storage = match declared.kind {
                SymbolKind::ThreadData => Storage::Thread,
                _ if data.writable => Storage::Writable,
                _ => Storage::Constant,
            };
            let layout = Layout::from_size_align(data.size as usize, data.align as usize)
                .map_err(|_| Error::new(format!("@{} has an impossible size or alignment", declared.name)))?;
            let record = self.table.new_data(&declared.name, layout, storage)?;
            self.define(data.symbol, record, &mut defined);
        }
        for alias in &module.aliases {
            let name = &module.symbols[alias.symbol].name;
            let target = defined[alias.target.index()].expect("the module's outline was verified");
            let record = if target.reach() == Reach::Thread && alias.offset == 0 {
                Record {
                    stub: self.table.get(target)?.stub.clone(),
                    ..Record::new(name, Reach::Thread, Meaning::Fixed(0))
                }
            } else {
                let address = self.table.address(target)?.wrapping_add_signed(alias.offset as isize);
                Record::new(name, Reach::Near, Meaning::Fixed(address))
            };
            self.define(alias.symbol, record, &mut defined);
        }

        let Loader { table, own, .. } = self;
        let own = |symbol: Symbol| {
            let missing =
                || format!("@{} is used, but neither the module nor the process has it", module.symbols[symbol].name);
            own[symbol.index()].ok_or_else(|| Error::new(missing()))
        };
        let (mut linked, mut labels) = (Vec::with_capacity(functions.len()), HashMap::new());
        for (f, slot) in functions.iter().zip(slots) {
            let name = &module.symbols[f.symbol].name;
            if !f.code.labels.is_empty() {
                labels.insert(own(f.symbol)?, (slot.address, &f.code.labels));
            }
            let function = table.link(shared, name, f, slot, own);
            linked.push(function.map_err(|error| error.context(format_args!("in @{name}")))?);
        }
        for data in &module.data {
            let symbol = defined[data.symbol.index()].expect("it was defined above");
            table.fill(symbol, &data.bytes, &data.relocs, own, |_, function, label| {
                let (start, offsets) = labels.get(&function)?;
                Some(start + *offsets.get(label.index())? as usize)
            })?;
        }
        let constructors = in_order(module, &module.constructors, ".init_array").map(own).collect::<Result<_>>()?;
        let destructors = in_order(module, &module.destructors, ".fini_array").rev().map(own).collect::<Result<_>>()?;

        let mut names = HashMap::new();
        for (symbol, data) in module.symbols.iter().filter(|(symbol, _)| defined[symbol.index()].is_some()) {
            let symbol = own(symbol)?;
            names
                .insert(data.name.clone(), if data.linkage == Linkage::Local { symbol } else { table.publish(symbol) });
        }
        table.kept_code.extend_from_slice(&linked);
        Ok(Loaded { names, functions: linked, constructors, destructors })
    }

    /// An import that cannot be found is an error only if something uses it.
    fn import(&mut self, data: &SymbolData) -> Result<Option<Symbol>> {
        if let Some(&known) = self.table.names.get(&*data.name) {
            return Ok(Some(known));
        }
        let record = match host::find(&data.name) {
            Some(_) if data.kind == SymbolKind::ThreadData => self.table.new_host_local(&data.name)?,
            None if data.linkage == Linkage::Import => return Ok(None),
            address => Record::new(&data.name, Reach::Far, Meaning::Fixed(address.unwrap_or(0))),
        };
        Ok(Some(self.table.push(record)))
    }

    fn define(&mut self, symbol: Symbol, record: Record, defined: &mut [Option<Symbol>]) {
        let data = &self.module.symbols[symbol];
        let new = *defined[symbol.index()].insert(self.table.push(record));
        let earlier =
            self.table.names.get(&*data.name).filter(|_| matches!(data.linkage, Linkage::Weak | Linkage::Common));
        self.own[symbol.index()] = Some(earlier.copied().unwrap_or(new));
    }
}

/// The `listed` functions and those that data in the section `array` points to, lowest priority first.
fn in_order(module: &Module, listed: &[Initializer], array: &str) -> impl DoubleEndedIterator<Item = Symbol> + use<> {
    let mut all = listed.to_vec();
    for data in &module.data {
        if let Some(suffix) = data.section.as_ref().and_then(|name| name.strip_prefix(array)) {
            let priority = suffix.trim_start_matches('.').parse().unwrap_or(65535);
            all.extend(data.relocs.iter().map(|reloc| Initializer { function: reloc.symbol, priority, key: None }));
        }
    }
    all.sort_by_key(|initializer| initializer.priority);
    all.into_iter().map(|initializer| initializer.function)
}
