//! Runs compiled code in this process.

mod function;
#[cfg(feature = "gdb")]
mod gdb;
mod heap;
mod host;
mod link;
mod load;
mod memory;
mod perf;
mod personality;
mod scope;
mod stub;
mod table;
mod threads;

use std::alloc::Layout;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use tiedown_codegen::{Compiled, Compiler};
use tiedown_mir::code::{Reloc, Via};
use tiedown_mir::{DataReloc, Error, MachineFunction, Reach, Result, Symbol};

pub use function::Function;
pub(crate) use function::stack_maps_at;
pub use host::load_library;
pub use load::Loaded;
pub use scope::{Entry, Scope};

use heap::{Cell, Heap};
use perf::PerfMap;
use scope::{Epochs, Retired};
use table::{Meaning, Record, Table};

const TARGET: &str = "x86_64";
const ON_ENTRY: tiedown_codegen::unwind::OnEntry =
    tiedown_codegen::unwind::OnEntry { stack_pointer: 7, return_column: 16, return_address_bytes: 8 };

/// A JIT's limits and tools.
///
/// The limits reserve addresses, not memory. Together they must stay under 2 GiB.
#[derive(Clone, Debug)]
pub struct JitOptions {
    /// The most code and stubs. The default is 256 MiB.
    pub code_bytes: usize,
    /// The most read-only data. The default is 64 MiB.
    pub constant_bytes: usize,
    /// The most writable data. The default is 256 MiB.
    pub data_bytes: usize,
    /// Lists each function in `/tmp/perf-PID.map`, for `perf`. That file gives an address one name for good, so freed
    /// code then keeps its memory.
    pub perf_map: bool,
    /// Tells gdb each function's name and frames. It needs the `gdb` feature. Together with `perf_map`, only
    /// hardware breakpoints work.
    pub gdb: bool,
}

impl Default for JitOptions {
    fn default() -> Self {
        JitOptions {
            code_bytes: 256 << 20,
            constant_bytes: 64 << 20,
            data_bytes: 256 << 20,
            perf_map: false,
            gdb: false,
        }
    }
}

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

/// Code and data in this process, with their names.
///
/// It is shared between threads, by reference or by cloning the handle. Each thread compiles with its own `Context`,
/// and holds the JIT's lock only to copy finished code in. Dropping the last handle frees everything.
#[derive(Clone)]
pub struct Jit(Arc<Shared>);

struct Shared {
    #[cfg_attr(not(feature = "gdb"), expect(dead_code))]
    options: JitOptions,
    table: Mutex<Table>,
    epochs: Mutex<Epochs>,
    resolver: OnceLock<Cell>,
    perf_map: Option<PerfMap>,
}

/// No update under these locks stops halfway, so a panic elsewhere in the holder leaves the contents sound.
fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Jit {
    /// A JIT with the default options.
    pub fn new() -> Result<Jit> {
        Jit::with_options(JitOptions::default())
    }

    /// A JIT with these limits and tools.
    pub fn with_options(options: JitOptions) -> Result<Jit> {
        if options.gdb && cfg!(not(feature = "gdb")) {
            return Err(Error::new("showing functions to gdb needs Tiedown's `gdb` feature"));
        }
        let heap = Heap::new(&options)?;
        let perf_map = options.perf_map.then(PerfMap::open).transpose()?;
        let (table, epochs) = (Mutex::new(Table::new(heap.clone())), Mutex::default());
        let shared = Arc::new(Shared { options, table, epochs, resolver: OnceLock::new(), perf_map });
        let resolver = stub::resolver(&heap, Arc::as_ptr(&shared))?;
        shared.resolver.get_or_init(|| resolver);
        Ok(Jit(shared))
    }

    /// Declares a function that the JIT will define, or finds the one that has this name already.
    ///
    /// Code may refer to it at once, and its [address](Self::address) never changes. Calling it while it has no
    /// definition panics.
    pub fn declare_function(&self, name: &str) -> Result<Symbol> {
        let table = &mut *self.table();
        if let Some(&known) = table.names.get(name) {
            return table.get(known)?.replaceable().map(|_| known);
        }
        self.new_function(table, name).map(|symbol| table.publish(symbol))
    }

    /// Declares a function that no name leads to.
    pub fn declare_anonymous(&self) -> Result<Symbol> {
        self.new_function(&mut self.table(), "<anonymous>")
    }

    /// Declares a function that `define` must [define](Self::define) when it is called without a definition: at first,
    /// and again after it is [freed](Self::free). Other threads that call it meanwhile wait.
    ///
    /// The arguments of the waiting call are in no stack map, so `define` must not let objects move. If it fails, the
    /// call panics with its error.
    pub fn declare_lazy(
        &self,
        name: &str,
        define: impl FnMut(&Jit, Symbol) -> Result<()> + Send + 'static,
    ) -> Result<Symbol> {
        let symbol = self.declare_function(name)?;
        let earlier = self.table().get(symbol)?.replaceable()?.2.replace(Arc::new(Mutex::new(define)));
        // Outside the lock, as it may own anything.
        drop(earlier);
        Ok(symbol)
    }

    /// Names a function or data of the host, at any distance.
    pub fn declare_host(&self, name: &str, address: *const ()) -> Result<Symbol> {
        let table = &mut *self.table();
        table.check_unused(name)?;
        let symbol = table.push(Record::new(name, Reach::Far, Meaning::Fixed(address as usize)));
        Ok(table.publish(symbol))
    }

    /// Finds the symbol with this name, or else names the function or data that a library of the process exports.
    pub fn declare_import(&self, name: &str) -> Result<Symbol> {
        if let Some(known) = self.find(name) {
            return Ok(known);
        }
        let address = host::find(name).ok_or_else(|| Error::new(format!("no library of this process has @{name}")))?;
        self.declare_host(name, address as *const ()).or_else(|error| self.find(name).ok_or(error))
    }

    /// Makes room for data, all zero. It stays as long as the JIT.
    pub fn declare_data(&self, name: &str, layout: Layout, storage: Storage) -> Result<Symbol> {
        let table = &mut *self.table();
        table.check_unused(name)?;
        let symbol = table.new_data(name, layout, storage).map(|record| table.push(record))?;
        Ok(table.publish(symbol))
    }

    /// Gives data its first bytes and the addresses in it. Do so at most once, before any code uses the data. A
    /// function whose block is named here must be defined already, and that definition keeps its memory for good.
    pub fn define_data(&self, symbol: Symbol, bytes: &[u8], relocs: &[DataReloc]) -> Result<()> {
        self.table().fill(symbol, bytes, relocs, Ok, |table, function, label| {
            let function = table.get(function).ok()?.replaceable().ok()?.1.clone()?;
            let address = function.label(label)?;
            table.kept_code.push(function);
            Some(address)
        })
    }

    /// Compiles `f` and makes it the definition of its symbol.
    ///
    /// Any earlier definition is replaced at once for every caller, and [freed](Self::free). After an error it stays.
    pub fn define(&self, cx: &mut impl Compiler, f: &MachineFunction) -> Result<Function> {
        self.install(&f.name, cx.compile_function(f)?).map_err(|error| error.in_function(f))
    }

    /// The second half of [`define`](Self::define), for a function that is compiled already.
    pub fn install(&self, name: &str, compiled: &Compiled) -> Result<Function> {
        let table = &mut *self.table();
        table.get(compiled.symbol)?.replaceable()?;
        let slot = table.place(compiled)?;
        let function = table.link(&self.0, name, compiled, slot, Ok)?;
        self.set_definition(table, compiled.symbol, Some(function.clone()))?;
        Ok(function)
    }

    /// Takes away a function's definition, with its stack maps and unwind information. Calls that have begun run to
    /// their end: the memory is reused once every [`Scope`] that is open now has closed, and no [`Function`] holds it.
    pub fn free(&self, symbol: Symbol) -> Result<()> {
        self.set_definition(&mut self.table(), symbol, None)
    }

    /// [Frees](Self::free) a function and withdraws its declaration. Its name is free again, and a later declaration
    /// may get the same `Symbol`. Code that still calls it panics.
    pub fn forget(&self, symbol: Symbol) -> Result<()> {
        let mut table = self.table();
        self.set_definition(&mut table, symbol, None)?;
        let record = table.get(symbol)?;
        let (name, stub) = (record.name.clone(), record.stub.take());
        let meaning = std::mem::replace(&mut record.meaning, Meaning::Forgotten);
        if table.names.get(&name).is_some_and(|named| named.index() == symbol.index()) {
            table.names.remove(&name);
        }
        table.unused.push_back(symbol.index());
        stub.into_iter().for_each(|stub| self.retire(Retired::Stub(stub)));
        // A lazy definer may own anything, so it goes after the lock.
        drop((table, meaning));
        Ok(())
    }

    /// Points every patchable call in `function` that has this `id` at `callee`. Other threads may be running it: each
    /// makes either the old call or the new one. The callee must have the signature that the call was built for.
    pub fn patch(&self, function: &Function, id: u64, callee: Symbol) -> Result<()> {
        let (table, heap) = (&mut *self.table(), &function.0.slot.heap);
        heap.memory.check_owner()?;
        let points = function.0.patchpoints.iter().filter(|point| point.id == id);
        if points.clone().next().is_none() || !Arc::ptr_eq(heap, &table.heap) {
            return Err(Error::new(format!("@{} has no patchable call with id {id} in this JIT", function.name())));
        }
        let mut stubs = Vec::new();
        let address = table.resolve(callee, Via::Call, &mut stubs)?;
        for point in points {
            let field = function.start() + point.reloc.offset as usize;
            let start = field & !7;
            // SAFETY: the handle keeps the slot, which is whole words. The table's lock keeps other writers out.
            let word = unsafe { heap.memory.word(start) };
            let mut bytes = word.load(Ordering::Relaxed).to_le_bytes();
            let reloc = Reloc { offset: (field - start) as u32, ..point.reloc };
            function.0.target.relocate(&mut bytes, start as u64, &reloc, address as u64)?;
            word.store(u64::from_le_bytes(bytes), Ordering::SeqCst);
            // SAFETY: as above.
            unsafe { heap.memory.flush(start, bytes.len()) };
            if let Some(earlier) = std::mem::replace(&mut *lock(&point.stub), stubs.first().cloned()) {
                self.retire(Retired::Stub(earlier));
            }
        }
        Ok(())
    }

    /// The symbol with this name.
    pub fn find(&self, name: &str) -> Option<Symbol> {
        self.table().names.get(name).copied()
    }

    /// The address of data or of a function, as compiled code sees it. It never changes.
    pub fn address(&self, symbol: Symbol) -> Result<*const u8> {
        self.table().address(symbol).map(|address| address as *const u8)
    }

    /// The current definition of a function that was declared with [`declare_function`](Self::declare_function).
    pub fn definition(&self, symbol: Symbol) -> Option<Function> {
        self.table().get(symbol).ok()?.replaceable().ok()?.1.clone()
    }

    /// The bytes of code memory in use, stubs and code that waits to be freed included.
    pub fn code_bytes(&self) -> usize {
        self.table().heap.used()
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        lock(&self.0.table)
    }

    fn new_function(&self, table: &mut Table, name: &str) -> Result<Symbol> {
        let index = table.unused.front().copied().unwrap_or(table.records.len());
        let stub = Some(Arc::new(stub::replaceable(self.0.resolver.wait(), index as u32)?));
        let record =
            Record { stub, ..Record::new(name, Reach::Near, Meaning::Replaceable { current: None, lazy: None }) };
        if table.unused.pop_front().is_none() {
            return Ok(table.push(record));
        }
        table.records[index] = record;
        Ok(Symbol::new(index, Reach::Near))
    }

    fn set_definition(&self, table: &mut Table, symbol: Symbol, function: Option<Function>) -> Result<()> {
        table.heap.memory.check_owner()?;
        let record = table.get(symbol)?;
        record.definitions += u64::from(function.is_some());
        let (stub, current, _) = record.replaceable()?;
        stub::redirect(stub, function.as_ref().map(Function::start));
        if let Some(earlier) = std::mem::replace(current, function) {
            self.retire(Retired::Code(earlier));
        }
        Ok(())
    }

    /// Defines function number `index`, whose `stub` was called and led nowhere. The call then starts again.
    fn define_on_call(&self, index: usize, stub: usize) -> Result<()> {
        let symbol = Symbol::new(index, Reach::Near);
        let state = || {
            let table = &mut *self.table();
            let record =
                table.get(symbol).ok().filter(|record| record.stub.as_ref().is_some_and(|own| own.address == stub));
            let record = record.ok_or_else(|| Error::new("a function was called after it was forgotten"))?;
            let (name, definitions) = (record.name.clone(), record.definitions);
            record.replaceable().map(|(_, current, lazy)| (name, definitions, current.is_some(), lazy.clone()))
        };
        // Definitions are counted, since another thread may free each one before this thread sees it.
        let (name, before, defined, lazy) = state()?;
        if let Some(lazy) = lazy.filter(|_| !defined) {
            let mut define = lock(&lazy);
            if state()?.1 == before {
                define(self, symbol)?;
            }
        }
        if !defined && state()?.1 == before {
            return Err(Error::new(format!("@{name} was called, but it is not defined")));
        }
        Ok(())
    }
}
