//! Data: its memory, its first value, and when that may still be written.

use std::alloc::Layout;
use std::sync::{Arc, OnceLock};

use tiedown_mir::code::Via;
use tiedown_mir::limits::MAX_DATA_BYTES;
use tiedown_mir::{DataReloc, Error, FastMap, Reach, Result, Symbol};

use super::heap::Block;
use super::hold::{Hold, Holds};
use super::link::Needs;
use super::table::{Meaning, Table};
use super::threads::{Source, Variable};
use super::{Function, Jit};
use crate::lock;

/// Where data lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Storage {
    /// In memory that code can only read.
    Constant,
    /// In memory that code can write.
    Writable,
    /// In a writable copy for each thread, made when the thread first uses it.
    Thread,
}

#[derive(Clone)]
pub(super) enum Home {
    /// At this address in the block.
    Block(Arc<Block>, usize),
    Thread(Arc<Variable>),
}

pub(super) struct Data {
    pub(super) home: Home,
    pub(super) size: usize,
    defined: bool,
    /// Code that leads to it has begun to run, or its address has gone where the JIT cannot follow.
    used: bool,
    /// The data that it points to and that may yet be written.
    unsettled: Vec<Symbol>,
    /// What it points to.
    pub(super) holds: Holds,
    /// The definitions whose blocks it points to.
    pub(super) labelled: Vec<Function>,
}

impl Data {
    pub(super) fn new(home: Home, size: usize) -> Data {
        let (defined, used, unsettled, holds, labelled) = Default::default();
        Data { home, size, defined, used, unsettled, holds, labelled }
    }

    /// Data that its module's loader writes.
    pub(super) fn of_module(home: Home, size: usize) -> Data {
        Data { defined: true, ..Data::new(home, size) }
    }

    pub(super) fn address(&self) -> Option<usize> {
        if let Home::Block(_, address) = self.home { Some(address) } else { None }
    }

    pub(super) fn hold(&self) -> Hold {
        match &self.home {
            Home::Block(block, _) => Hold::Block(block.clone()),
            Home::Thread(variable) => Hold::Variable(variable.clone()),
        }
    }

    /// Whether nobody needs to know when code begins to use it.
    pub(super) fn is_settled(&self) -> bool {
        self.used || self.defined && self.unsettled.is_empty()
    }
}

/// A first value, with its addresses worked out.
pub(super) struct Contents<'a> {
    home: Home,
    bytes: &'a [u8],
    /// The offset, value and width of each address.
    fields: Vec<(usize, [u8; 8], usize)>,
}

impl Contents<'_> {
    /// Gives whether it was in time, which a thread-local that has a copy is not.
    ///
    /// # Safety
    /// The caller holds the table's lock, and no code is using the data.
    pub(super) unsafe fn write(&self) -> Result<bool> {
        let fields = self.fields.iter().map(|(offset, value, width)| (*offset, &value[..*width]));
        let mut parts = [(0, self.bytes)].into_iter().chain(fields);
        match &self.home {
            Home::Block(block, start) => {
                // SAFETY: as the caller promises.
                parts.try_for_each(|(offset, bytes)| unsafe { block.write(start + offset, bytes) }).map(|()| true)
            }
            Home::Thread(variable) => {
                let mut all = vec![0; parts.clone().map(|(offset, bytes)| offset + bytes.len()).max().unwrap_or(0)];
                parts.for_each(|(offset, bytes)| all[offset..][..bytes.len()].copy_from_slice(bytes));
                Ok(variable.first_bytes().is_some_and(|first| first.set(all).is_ok()))
            }
        }
    }
}

impl Table {
    pub(super) fn new_home(&mut self, layout: Layout, storage: Storage) -> Result<Home> {
        if storage == Storage::Thread {
            if (layout.size() + layout.align()) as u64 > MAX_DATA_BYTES {
                return Err(Error::limit(format!("a thread-local has at most {MAX_DATA_BYTES} bytes")));
            }
            return Variable::new(&self.heap, Source::Own { layout, first_bytes: OnceLock::new() }).map(Home::Thread);
        }
        let writable = storage == Storage::Writable;
        let block = self.heap.block(layout, writable).or_else(|_| {
            self.orphans.collect();
            self.heap.block(layout, writable)
        })?;
        let start = block.start();
        Ok(Home::Block(Arc::new(block), start))
    }

    pub(super) fn add_data(&mut self, name: &str, data: Data) -> Result<Symbol> {
        let reach = if data.address().is_some() { Reach::Near } else { Reach::Thread };
        self.add(name, reach, |_, _| Ok(Meaning::Data(data)))
    }

    fn data(&mut self, symbol: Symbol) -> Result<&mut Data> {
        let record = self.get_mut(symbol)?;
        match &mut record.meaning {
            Meaning::Data(data) => Ok(data),
            _ => Err(Error::misuse(format!("@{} was not declared as data", record.name))),
        }
    }

    /// Notes that code may be using these symbols, and whatever they point to.
    pub(super) fn mark_used(&mut self, mut symbols: Vec<Symbol>) {
        while let Some(symbol) = symbols.pop() {
            if let Ok(Meaning::Data(data)) = self.get_mut(symbol).map(|record| &mut record.meaning) {
                data.used = true;
                symbols.append(&mut data.unsettled);
            }
        }
    }

    /// Lets calls go straight to a function's definition, now that one has come.
    pub(super) fn open_gate(&mut self, symbol: Symbol) -> Result<()> {
        let function = self.get_mut(symbol)?.function()?;
        if !function.gate.is_empty() {
            function.callee.redirect(function.current.as_ref())?;
            let used = std::mem::take(&mut function.gate);
            self.mark_used(used);
        }
        Ok(())
    }

    /// Works out a first value. `own` turns its symbols into the JIT's, and `label` gives the address of a block.
    pub(super) fn contents<'a>(
        &mut self,
        symbol: Symbol,
        (bytes, relocs): (&'a [u8], &[DataReloc]),
        needs: &mut Needs,
        own: impl Fn(Symbol) -> Result<Symbol>,
        mut label: impl FnMut(&mut Table, &DataReloc) -> Option<usize>,
    ) -> Result<Contents<'a>> {
        let (name, data) = (self.get(symbol)?.name.clone(), self.data(symbol)?);
        let (home, size, start) = (data.home.clone(), data.size, data.address());
        let fault = |what: &str| Error::misuse(format!("@{name} {what}"));
        let width = |reloc: &DataReloc| if reloc.relative { 4 } else { 8 };
        let ends = relocs.iter().map(|reloc| (reloc.offset as usize).saturating_add(width(reloc)));
        if ends.chain([bytes.len()]).any(|end| end > size) {
            return Err(fault(&format!("has contents past its {size} bytes")));
        }
        let mut fields = Vec::with_capacity(relocs.len());
        for reloc in relocs {
            let address = match reloc.label {
                Some(_) => label(self, reloc).ok_or_else(|| fault("names a block that is not defined"))?,
                None => self.resolve(own(reloc.symbol)?, Via::Direct, needs)?,
            };
            let origin = match (reloc.relative, start) {
                (false, _) => 0,
                (true, Some(start)) => start + reloc.offset as usize,
                (true, None) => return Err(fault("is a thread-local, so it cannot hold a distance")),
            };
            let value = (address.wrapping_sub(origin) as i64).wrapping_add(reloc.addend);
            if reloc.relative && i32::try_from(value).is_err() {
                return Err(fault("holds a 32-bit distance to something more than 2 GiB away"));
            }
            fields.push((reloc.offset as usize, value.to_le_bytes(), width(reloc)));
        }
        Ok(Contents { home, bytes, fields })
    }
}

impl Jit {
    /// Makes room for data, all zero. It stays until it is [forgotten](Self::forget).
    pub fn declare_data(&self, name: &str, layout: Layout, storage: Storage) -> Result<Symbol> {
        let table = &mut *self.table();
        table.check_unused(name)?;
        let home = table.new_home(layout, storage).map_err(|error| error.context(format_args!("@{name}")))?;
        let symbol = table.add_data(name, Data::new(home, layout.size()))?;
        table.publish(symbol)
    }

    /// Gives data its first bytes and the addresses in it. A function whose block is named here is defined already, and
    /// that definition keeps its memory until the data is forgotten.
    ///
    /// It fails the second time, and whenever code could be using the data. That is so while a [`Scope`](super::Scope)
    /// is open, once a function that leads to the data has been called, a module has imported it, or its
    /// [address](Self::address) has been asked for. For a thread-local it is so once a thread has its copy.
    pub fn define_data(&self, symbol: Symbol, bytes: &[u8], relocs: &[DataReloc]) -> Result<()> {
        let table = &mut *self.table();
        let (name, mut needs, mut labelled) = (table.get(symbol)?.name.clone(), Needs::default(), Vec::new());
        let &mut Data { defined, used, .. } = table.data(symbol)?;
        if defined {
            return Err(Error::link(format!("@{name} is already defined")));
        }
        let contents = table.contents(symbol, (bytes, relocs), &mut needs, Ok, |table, reloc| {
            let function = table.get_mut(reloc.symbol).ok()?.function().ok()?.current.as_ref()?;
            labelled.extend((labelled.last() != Some(function)).then(|| function.clone()));
            function.label(reloc.label?)
        })?;
        // No scope can open while this is held.
        let epochs = lock(&self.shared().epochs);
        let may_be_in_use = used && matches!(contents.home, Home::Block(..)) && epochs.any_open();
        // SAFETY: JIT code runs only in a scope, and none that leads here has begun.
        if may_be_in_use || !unsafe { contents.write() }? {
            return Err(Error::misuse(format!("@{name} cannot be defined, as code may be using it already")));
        }
        let data = table.data(symbol)?;
        (data.defined, data.holds, data.labelled) = (true, needs.holds.deduplicated(), labelled);
        if used {
            table.mark_used(needs.unsettled)
        } else {
            data.unsettled = needs.unsettled
        }
        Ok(())
    }
}

/// Forgotten data that points to things. Such data can form cycles, which counting would never free.
#[derive(Default)]
pub(super) struct Orphans {
    all: Vec<(Hold, Holds)>,
    /// How many more changes pay for the next collection.
    wait: usize,
}

impl Orphans {
    pub(super) fn add(&mut self, data: Hold, points_to: Holds) {
        self.all.push((data, points_to));
        self.note_change();
    }

    /// Some may have become garbage.
    pub(super) fn note_change(&mut self) {
        if self.wait == 0 { self.collect() } else { self.wait -= 1 }
    }

    /// Frees those that only others of them lead to, by trial deletion.
    pub(super) fn collect(&mut self) {
        let numbers: FastMap<_, _> = self.all.iter().map(|(data, _)| data.key()).zip(0..).collect();
        let targets = |index: usize| self.all[index].1.0.iter().filter_map(|hold| numbers.get(&hold.key()).copied());
        let mut outside: Vec<_> = self.all.iter().map(|(data, _)| data.identity().1 - 1).collect();
        (0..self.all.len()).flat_map(targets).for_each(|target: usize| outside[target] -= 1);
        let mut live: Vec<_> = outside.iter().map(|&holders| holders > 0).collect();
        let mut work: Vec<_> = (0..live.len()).filter(|&index| live[index]).collect();
        while let Some(index) = work.pop() {
            work.extend(targets(index).filter(|&target| !std::mem::replace(&mut live[target], true)));
        }
        let mut live = live.into_iter();
        self.all.retain(|_| live.next().unwrap_or(true));
        self.wait = self.all.len();
    }

    pub(super) fn holds(&self) -> impl Iterator<Item = &Hold> {
        self.all.iter().flat_map(|(_, holds)| &holds.0)
    }
}
