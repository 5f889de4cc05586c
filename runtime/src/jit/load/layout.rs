//! Placing a module's data and aliases, and reading its sections, as a linker would.

use std::alloc::Layout;
use std::collections::HashMap;

use tiedown_mir::module::Initializer;
use tiedown_mir::{Error, Module, Result, SharedSort, SymbolData, SymbolKind};

use super::Loader;
use crate::jit::contract::Contract;
use crate::jit::data::{Data, Home, Storage};
use crate::jit::table::Meaning;

/// The name of the section whose start or end a linker gives this name to, and whether it is the end.
fn bound_of(data: &SymbolData) -> Option<(&str, bool)> {
    let start = data.name.strip_prefix("__start_").map(|section| (section, false));
    start.or(data.name.strip_prefix("__stop_").map(|section| (section, true))).filter(|_| data.linkage.is_import())
}

impl Loader<'_> {
    pub(super) fn place_data(&mut self) -> Result<()> {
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
                return Err(Error::unsupported(format!(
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
        let layout = Layout::from_size_align(size, align).map_err(|error| Error::limit(error.to_string()));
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

    pub(super) fn place_aliases(&mut self) -> Result<()> {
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
                            return Err(Error::unsupported(format!(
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
pub(super) fn in_order(module: &Module, listed: &[Initializer], array: &str, older: Option<&str>) -> Vec<Initializer> {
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
    all.order_by_key(|initializer| initializer.priority);
    all
}
