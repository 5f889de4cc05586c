//! What each of a JIT's symbols stands for.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use tiedown_mir::{Error, Libcall, Reach, Result, Symbol, SymbolKind, Target};

use super::callee::PlainPointers;
use super::constants::ObjectHolders;
use super::contract::Contract;
use super::data::{Data, Home, Orphans};
use super::exits::Handle;
use super::heap::{Heap, Stub};
use super::hold::{Hold, Unit};
use super::lazy::{AroundWait, Callback};
use super::load::Resident;
use super::threads::{self, Source, Variable};
use super::{Callee, Function};
use crate::os::loader::{self, Definition};
use crate::{arch, os};

/// The numbers of forgotten symbols are used again under a new stamp, this many at a time. So stamps do not run out.
const NUMBERS_FOR_A_STAMP: usize = 1024;
/// A [`Symbol`] has room for no more.
const MAX_SYMBOLS: usize = 1 << 30;

pub(super) enum Meaning {
    /// A function that is reached through its stub, so that its definition can change.
    Function(Declared),
    /// Code of a module.
    Routine(usize),
    /// A function or data of the host, or null.
    Host(usize),
    Data(Data),
    /// A routine of the host that no code has needed yet.
    Libcall(Libcall),
}

pub(super) struct Declared {
    pub(super) callee: Arc<Callee>,
    pub(super) current: Option<Function>,
    pub(super) lazy: Option<Arc<Callback>>,
    /// How many times it has been defined.
    pub(super) definitions: u64,
    /// It is defined only once.
    pub(super) is_final: bool,
    /// Data that the definition leads to and that may yet be written. While there is any, the stub leads to the
    /// resolver, so that the first call is noticed.
    pub(super) gate: Vec<Symbol>,
}

pub(super) struct Record {
    pub(super) symbol: Symbol,
    pub(super) name: Arc<str>,
    pub(super) meaning: Meaning,
    pub(super) contract: Contract,
    /// For code that cannot reach it directly, or that loads its address.
    pub(super) stub: Option<Arc<Stub>>,
    /// The module that it goes with.
    pub(super) unit: Option<Arc<Unit>>,
}

pub(super) struct Table {
    pub(super) heap: Arc<Heap>,
    /// By [`Symbol::index`].
    records: Vec<Option<Record>>,
    /// For new symbols. No number is used twice with one stamp, and no two JITs have the same stamp.
    stamp: u32,
    /// Numbers that were freed before this stamp was taken, and since.
    reusable: Vec<usize>,
    freed: Vec<usize>,
    pub(super) names: HashMap<Arc<str>, Symbol>,
    /// In the order of loading.
    pub(super) modules: Vec<Resident>,
    pub(super) orphans: Orphans,
    pub(super) object_holders: ObjectHolders,
    /// What `perf` has been told of. It cannot learn that an address has a new owner.
    pub(super) profiled: Vec<Function>,
    /// Where stubs lead while they have no definition.
    pub(super) resolver: Option<Stub>,
    pub(super) around_wait: Option<Arc<AroundWait>>,
    /// That of the first function to be seen.
    pub(super) target: Option<Arc<dyn Target>>,
    /// To any function.
    pub(super) plain: PlainPointers,
    pub(super) has_tail_calls: bool,
    /// The contracts that the change under way has narrowed, as they were.
    pub(super) undo: Vec<(Symbol, Contract)>,
    /// A buffer for call frame instructions.
    pub(super) scratch: Vec<u8>,
}

fn new_stamp() -> Result<u32> {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    NEXT.try_update(Relaxed, Relaxed, |next| next.checked_add(1))
        .map_err(|_| Error::limit("this process is out of symbols"))
}

impl Table {
    pub(super) fn new(heap: Arc<Heap>) -> Table {
        let record = |&call: &Libcall| Some(Record::new(call.symbol(), call.name(), Meaning::Libcall(call)));
        Table {
            heap,
            records: Libcall::ALL.iter().map(record).collect(),
            stamp: 0,
            reusable: Vec::new(),
            freed: Vec::new(),
            names: HashMap::new(),
            modules: Vec::new(),
            orphans: Orphans::default(),
            object_holders: ObjectHolders::default(),
            profiled: Vec::new(),
            resolver: None,
            around_wait: None,
            target: None,
            plain: PlainPointers::default(),
            has_tail_calls: false,
            undo: Vec::new(),
            scratch: Vec::new(),
        }
    }

    pub(super) fn get(&self, symbol: Symbol) -> Result<&Record> {
        let record = self.records.get(symbol.index()).and_then(Option::as_ref);
        record.filter(|record| record.is(symbol)).ok_or_else(|| unknown(symbol))
    }

    pub(super) fn get_mut(&mut self, symbol: Symbol) -> Result<&mut Record> {
        let record = self.records.get_mut(symbol.index()).and_then(Option::as_mut);
        record.filter(|record| record.is(symbol)).ok_or_else(|| unknown(symbol))
    }

    pub(super) fn records(&self) -> impl Iterator<Item = &Record> {
        self.records.iter().flatten()
    }

    /// Fails if something has this name.
    pub(super) fn check_unused(&self, name: &str) -> Result<()> {
        if self.names.contains_key(name) { Err(Error::link(format!("@{name} is already declared"))) } else { Ok(()) }
    }

    /// Adds a record that no name leads to.
    pub(super) fn add(
        &mut self,
        name: &str,
        reach: Reach,
        meaning: impl FnOnce(&mut Table, Symbol) -> Result<Meaning>,
    ) -> Result<Symbol> {
        if self.stamp == 0 || self.reusable.is_empty() && self.freed.len() >= NUMBERS_FOR_A_STAMP {
            self.stamp = new_stamp()?;
            std::mem::swap(&mut self.reusable, &mut self.freed);
        }
        let index = self.reusable.last().copied().unwrap_or(self.records.len());
        if index == MAX_SYMBOLS {
            return Err(Error::limit(format!("a JIT has at most {MAX_SYMBOLS} symbols")));
        }
        let symbol = Symbol::new(index, reach).stamped(self.stamp);
        let record = Some(Record::new(symbol, name, meaning(self, symbol)?));
        if self.reusable.pop().is_some() {
            self.records[index] = record
        } else {
            self.records.push(record)
        }
        Ok(symbol)
    }

    /// Makes a record's name lead to it.
    pub(super) fn publish(&mut self, symbol: Symbol) -> Result<Symbol> {
        self.names.insert(self.get(symbol)?.name.clone(), symbol);
        Ok(symbol)
    }

    pub(super) fn remove(&mut self, symbol: Symbol) -> Result<Record> {
        self.get(symbol)?;
        let record = self.records[symbol.index()].take().expect("it was just found");
        if self.names.get(&record.name) == Some(&record.symbol) {
            self.names.remove(&record.name);
        }
        self.freed.push(symbol.index());
        Ok(record)
    }

    /// The address that stands for a symbol.
    pub(super) fn address(&mut self, symbol: Symbol) -> Result<usize> {
        let record = self.get_mut(symbol)?;
        match &record.meaning {
            Meaning::Function(function) => Ok(function.callee.address()),
            Meaning::Routine(address) | Meaning::Host(address) => Ok(*address),
            Meaning::Data(data) => data
                .address()
                .ok_or_else(|| Error::misuse(format!("@{} is a thread-local, so it has no one address", record.name))),
            &Meaning::Libcall(call) => {
                let own = (call == Libcall::TlsGetAddr).then_some(threads::address as *const () as usize);
                let address = own.or_else(|| loader::find(call.name()));
                let address = address.ok_or_else(|| Error::link(format!("this process has no {call}")))?;
                record.meaning = Meaning::Host(address);
                Ok(address)
            }
        }
    }

    pub(super) fn function_named(&mut self, name: &str) -> Result<Symbol> {
        if let Some(&known) = self.names.get(name) {
            return self.get_mut(known)?.function().map(|_| known);
        }
        let symbol = self.new_function(name)?;
        self.publish(symbol)
    }

    pub(super) fn new_function(&mut self, name: &str) -> Result<Symbol> {
        self.add(name, Reach::Near, |table, symbol| {
            let resolver = match &mut table.resolver {
                Some(resolver) => resolver,
                none => none.insert(table.heap.fixed_stub(arch::trampoline as *const () as usize)?),
            };
            let (callee, (current, lazy, definitions, is_final, gate)) =
                (Callee::new(resolver, symbol)?, Default::default());
            Ok(Meaning::Function(Declared { callee, current, lazy, definitions, is_final, gate }))
        })
    }

    /// A function whose definition may still change.
    pub(super) fn replaceable(&mut self, symbol: Symbol) -> Result<&mut Declared> {
        let record = self.get_mut(symbol)?;
        if let Meaning::Function(Declared { is_final: true, current: Some(_), .. }) = record.meaning {
            return Err(Error::misuse(format!("@{} is final, so its definition cannot change", record.name)));
        }
        record.function()
    }

    /// Adds a record for what the process has under this name, as code with this handle sees it. Unless `is_local` says
    /// whether it is a thread-local, the loader is asked.
    pub(super) fn import(&mut self, name: &str, is_local: Option<bool>, handle: Handle) -> Result<Option<Symbol>> {
        let own = (name == "__tls_get_addr").then_some(threads::address as *const () as usize);
        let own = own.or_else(|| os::exit::substitute(name, handle));
        let Some(address) = own.or_else(|| loader::find(name)) else { return Ok(None) };
        if own.is_none() && is_local.unwrap_or_else(|| Definition::of(address).kind == SymbolKind::ThreadData) {
            let variable = Variable::new(&self.heap, Source::Host(name.to_owned()))?;
            return self.add_data(name, Data::of_module(Home::Thread(variable), 0)).map(Some);
        }
        self.add(name, Reach::Far, |_, _| Ok(Meaning::Host(address))).map(Some)
    }
}

fn unknown(symbol: Symbol) -> Error {
    Error::misuse(format!("symbol {} was not declared in this JIT, or was forgotten", symbol.index()))
}

impl Record {
    fn new(symbol: Symbol, name: &str, meaning: Meaning) -> Record {
        Record { symbol, name: name.into(), meaning, contract: Contract::default(), stub: None, unit: None }
    }

    fn is(&self, symbol: Symbol) -> bool {
        // A module may give a library routine any reach.
        self.symbol == symbol || self.symbol.stamp() == 0 && symbol.stamp() == 0
    }

    /// The parts of a function that was declared with [`Jit::declare_function`](super::Jit::declare_function).
    pub(super) fn function(&mut self) -> Result<&mut Declared> {
        match &mut self.meaning {
            Meaning::Function(function) => Ok(function),
            _ => Err(Error::misuse(format!("@{} was not declared as a function that the JIT defines", self.name))),
        }
    }

    /// Fails if it is known not to be code.
    pub(super) fn check_callable(&self) -> Result<()> {
        match self.meaning {
            Meaning::Data(_) => Err(Error::link(format!("@{} is data, not a function", self.name))),
            _ => Ok(()),
        }
    }

    /// What keeps its address valid.
    pub(super) fn hold(&self) -> Option<Hold> {
        match (&self.meaning, &self.unit) {
            (Meaning::Host(_) | Meaning::Libcall(_), _) | (Meaning::Routine(_), None) => None,
            (_, Some(unit)) => Some(Hold::Module(unit.clone())),
            (Meaning::Function(function), _) => Some(Hold::Callee(function.callee.clone())),
            (Meaning::Data(data), _) => Some(data.hold()),
        }
    }
}
