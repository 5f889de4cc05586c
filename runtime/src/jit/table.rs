//! What each of a JIT's symbols stands for, and the memory of its data.

use std::alloc::Layout;
use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::{Arc, Mutex};

use tiedown_mir::code::Via;
use tiedown_mir::{Error, Libcall, Reach, Result, Symbol};

use super::heap::{Cell, Heap};
use super::threads::Locals;
use super::{Function, Jit, Storage, host, stub};

/// Defines a function when it is first called. The lock makes other callers wait.
pub(super) type Lazy = Mutex<dyn FnMut(&Jit, Symbol) -> Result<()> + Send>;

pub(super) enum Meaning {
    /// A function that is reached through its stub, so that its definition can change.
    Replaceable { current: Option<Function>, lazy: Option<Arc<Lazy>> },
    /// Something at an address that never changes: the host's, or part of a module.
    Fixed(usize),
    /// Data of the JIT's own. For a thread-local, the memory is its first value.
    Data { memory: Range<usize>, defined: bool },
    /// A routine of the host that no code has needed yet.
    Libcall(Libcall),
    /// Nothing any more.
    Forgotten,
}

pub(super) struct Record {
    pub(super) name: Arc<str>,
    pub(super) reach: Reach,
    pub(super) meaning: Meaning,
    /// A replaceable function or a thread-local always has one. Anything else gets one when code needs it.
    pub(super) stub: Option<Arc<Cell>>,
    /// How many times it has been defined.
    pub(super) definitions: u64,
}

pub(super) struct Table {
    pub(super) heap: Arc<Heap>,
    /// By [`Symbol::index`].
    pub(super) records: Vec<Record>,
    pub(super) names: HashMap<Arc<str>, Symbol>,
    /// Forgotten records, oldest first.
    pub(super) unused: VecDeque<usize>,
    /// What stays as long as the JIT, because data or a module refers to it.
    pub(super) kept_stubs: Vec<Arc<Cell>>,
    pub(super) kept_code: Vec<Function>,
    /// The memory that is still free.
    constants: Range<usize>,
    data: Range<usize>,
    locals: Option<Locals>,
    /// A buffer for call frame instructions.
    pub(super) scratch: Vec<u8>,
}

impl Table {
    pub(super) fn new(heap: Arc<Heap>) -> Table {
        let record = |&call: &Libcall| Record::new(call.name(), Reach::Far, Meaning::Libcall(call));
        Table {
            records: Libcall::ALL.iter().map(record).collect(),
            names: HashMap::new(),
            unused: VecDeque::new(),
            kept_stubs: Vec::new(),
            kept_code: Vec::new(),
            constants: heap.memory.constants.clone(),
            data: heap.memory.data.clone(),
            locals: None,
            scratch: Vec::new(),
            heap,
        }
    }

    pub(super) fn get(&mut self, symbol: Symbol) -> Result<&mut Record> {
        let record =
            self.records.get_mut(symbol.index()).filter(|record| !matches!(record.meaning, Meaning::Forgotten));
        record.ok_or_else(|| {
            Error::new(format!("symbol {} was not declared in this JIT, or was forgotten", symbol.index()))
        })
    }

    /// Fails if something has this name.
    pub(super) fn check_unused(&self, name: &str) -> Result<()> {
        if self.names.contains_key(name) { Err(Error::new(format!("@{name} is already declared"))) } else { Ok(()) }
    }

    /// Adds a record that no name leads to.
    pub(super) fn push(&mut self, record: Record) -> Symbol {
        let symbol = Symbol::new(self.records.len(), record.reach);
        self.records.push(record);
        symbol
    }

    /// Makes a record's name lead to it.
    pub(super) fn publish(&mut self, symbol: Symbol) -> Symbol {
        self.names.insert(self.records[symbol.index()].name.clone(), symbol);
        symbol
    }

    /// A record for zeroed data.
    pub(super) fn new_data(&mut self, name: &str, layout: Layout, storage: Storage) -> Result<Record> {
        let memory = self.allocate(layout, storage).map_err(|error| error.context(format_args!("@{name}")))?;
        let (reach, stub) = match storage {
            Storage::Thread => (Reach::Thread, Some(self.thread_local(memory.start, Some(layout))?)),
            _ => (Reach::Near, None),
        };
        Ok(Record { stub, ..Record::new(name, reach, Meaning::Data { memory, defined: false }) })
    }

    /// A record for one of the host's thread-locals.
    pub(super) fn new_host_local(&mut self, name: &str) -> Result<Record> {
        let text = self.allocate(Layout::for_value(&*format!("{name}\0")), Storage::Constant)?;
        // SAFETY: it was just allocated.
        unsafe { self.heap.memory.bytes(text.start, name.len()) }.copy_from_slice(name.as_bytes());
        let stub = Some(self.thread_local(text.start, None)?);
        Ok(Record { stub, ..Record::new(name, Reach::Thread, Meaning::Fixed(0)) })
    }

    fn thread_local(&mut self, image: usize, layout: Option<Layout>) -> Result<Arc<Cell>> {
        let locals = match &mut self.locals {
            Some(locals) => locals,
            none => none.insert(Locals::new()?),
        };
        locals.variable(&self.heap, image, layout).map(Arc::new)
    }

    fn allocate(&mut self, layout: Layout, storage: Storage) -> Result<Range<usize>> {
        self.heap.memory.check_owner()?;
        let (free, all, what) = match storage {
            Storage::Writable => (&mut self.data, &self.heap.memory.data, "data"),
            Storage::Constant | Storage::Thread => (&mut self.constants, &self.heap.memory.constants, "constant"),
        };
        let (start, size) = (free.start.next_multiple_of(layout.align()), layout.size());
        // Distinct objects have distinct addresses.
        free.start = start.checked_add(size.max(1)).filter(|&end| end <= free.end).ok_or_else(|| {
            Error::new(format!("out of {what} memory: {size} more bytes do not fit in the limit of {}", all.len()))
        })?;
        Ok(start..start + size)
    }

    /// The address that stands for a symbol.
    pub(super) fn address(&mut self, symbol: Symbol) -> Result<usize> {
        let record = self.get(symbol)?;
        match (&record.meaning, &record.stub) {
            _ if record.reach == Reach::Thread => {
                Err(Error::new(format!("@{} is a thread-local, so it has no one address", record.name)))
            }
            (Meaning::Fixed(address), _) => Ok(*address),
            (Meaning::Data { memory, .. }, _) => Ok(memory.start),
            (&Meaning::Libcall(call), _) => {
                let address =
                    host::find(call.name()).ok_or_else(|| Error::new(format!("this process has no {call}")))?;
                record.meaning = Meaning::Fixed(address);
                Ok(address)
            }
            (_, stub) => Ok(stub.as_ref().map_or(0, |stub| stub.address)),
        }
    }

    /// The address of a function that may be called now.
    pub(super) fn callable(&mut self, symbol: Symbol) -> Result<usize> {
        let record = self.get(symbol)?;
        match record.meaning {
            Meaning::Replaceable { current: None, lazy: None } | Meaning::Fixed(0) => {
                Err(Error::new(format!("@{} is not defined", record.name)))
            }
            Meaning::Data { .. } => Err(Error::new(format!("@{} is data, not a function", record.name))),
            _ => self.address(symbol),
        }
    }

    /// The address that a relocation in JIT code needs. Any stub that must outlive the code goes into `stubs`.
    pub(super) fn resolve(&mut self, symbol: Symbol, via: Via, stubs: &mut Vec<Arc<Cell>>) -> Result<usize> {
        let record = self.get(symbol)?;
        if via == Via::Thread {
            let cell = record.stub.as_ref().filter(|_| record.reach == Reach::Thread);
            let address = cell.map(|cell| cell.address);
            return address.ok_or_else(|| Error::new(format!("@{} is not a thread-local", record.name)));
        }
        let address = self.address(symbol)?;
        let (record, memory) = (&mut self.records[symbol.index()], &self.heap.memory);
        let reaches = |from: usize| from.abs_diff(address) < (1 << 31) - 4096;
        let direct = via == Via::Direct || via == Via::Call && reaches(memory.code.start) && reaches(memory.code.end);
        let stub = match &mut record.stub {
            None if direct => return Ok(address),
            Some(stub) => stub,
            none => none.insert(Arc::new(stub::fixed(&self.heap, address)?)),
        };
        if matches!(record.meaning, Meaning::Replaceable { .. }) {
            stubs.push(stub.clone());
        }
        Ok(if direct { address } else { stub.address + if via == Via::Table { stub::ADDRESS } else { 0 } })
    }
}

/// A function's stub, definition and lazy definer.
type Replaceable<'a> = (&'a Arc<Cell>, &'a mut Option<Function>, &'a mut Option<Arc<Lazy>>);

impl Record {
    pub(super) fn new(name: &str, reach: Reach, meaning: Meaning) -> Record {
        Record { name: name.into(), reach, meaning, stub: None, definitions: 0 }
    }

    /// The parts of a function that was declared with [`Jit::declare_function`].
    pub(super) fn replaceable(&mut self) -> Result<Replaceable<'_>> {
        match (&mut self.meaning, &self.stub) {
            (Meaning::Replaceable { current, lazy }, Some(stub)) => Ok((stub, current, lazy)),
            _ => Err(Error::new(format!("@{} was not declared as a function that the JIT defines", self.name))),
        }
    }
}
