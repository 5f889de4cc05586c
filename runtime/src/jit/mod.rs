//! Runs compiled code in this process.
//!
//! Locks nest in this order: a JIT's table, its epochs, any of the process's lists, a heap's pool. JIT code and the
//! user's callbacks run under none of them.

mod callee;
mod constants;
mod contract;
mod data;
mod directory;
pub(crate) mod exits;
mod fork;
mod function;
#[cfg(feature = "gdb")]
mod gdb;
mod heap;
mod hold;
mod invalidate;
pub(crate) mod lazy;
mod link;
mod load;
mod memory;
mod options;
mod personality;
mod pool;
mod ranges;
mod scope;
mod table;
pub(crate) mod threads;

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, Weak};

pub(crate) use callee::{Callee, resolve};
use contract::Party;
use data::Data;
pub use data::Storage;
use exits::{Handle, Kept, Tenant};
pub(crate) use function::Body;
pub use function::Function;
use heap::Heap;
use hold::Hold;
use link::{Needs, Owner, runnable};
pub use load::Loaded;
use memory::Memory;
pub use options::JitOptions;
pub use scope::{Entry, Scope};
use scope::{Epochs, Retired};
use table::{Declared, Meaning, Table};

use tiedown_codegen::{Compiled, Compiler};
use tiedown_mir::builder::Builder;
use tiedown_mir::{Error, MachineFunction, Reach, Result, Signature, Symbol, Type};

use crate::os::unwinder::Unwinder;
use crate::{lock, os};

/// Code and data in this process, with their names.
///
/// It is shared between threads, by reference or by cloning the handle. Each thread compiles with its own `Context`,
/// and holds the JIT's lock only to copy finished code in.
///
/// Dropping the last handle runs the exit handlers that its code has registered, as closing a library does, and then
/// frees everything. After a `fork`, each process has a JIT of its own.
#[derive(Clone)]
pub struct Jit(Arc<User>);

/// What the user's handles share.
struct User {
    /// None in a handle that is made for a callback while the JIT closes.
    _tenant: Option<Tenant>,
    shared: Arc<Shared>,
}

struct Shared {
    options: JitOptions,
    table: Mutex<Table>,
    epochs: Mutex<Epochs>,
    user: OnceLock<(Weak<User>, Handle)>,
}

impl Shared {
    fn handle(&self) -> Handle {
        self.user.get().map_or(Handle::NONE, |&(_, handle)| handle)
    }

    /// Lets go of the modules, latest first, while their exit handlers can still call everything.
    fn close(&self) {
        let retired = std::mem::take(&mut lock(&self.epochs).retired);
        drop(retired);
        let (next, mut functions) = (|| lock(&self.table).modules.pop(), Vec::new());
        while let Some(module) = next() {
            functions.extend(module.functions.iter().filter(|f| !f.0.patchpoints.is_empty()).cloned());
        }
        // Patches may have made modules hold each other.
        functions
            .iter()
            .flat_map(|f| &f.0.patchpoints)
            .for_each(|point| drop(std::mem::take(&mut *lock(&point.callees))));
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        heap::write(&lock(&self.table).heap.pool).closed = true;
    }
}

impl Jit {
    /// A JIT with the default options.
    pub fn new() -> Result<Jit> {
        Jit::with_options(JitOptions::default())
    }

    /// A JIT with these limits and tools. It fails if the process's unwinder is neither libgcc's nor LLVM's.
    pub fn with_options(options: JitOptions) -> Result<Jit> {
        if options.gdb && cfg!(not(feature = "gdb")) {
            return Err(Error::unsupported("showing functions to gdb needs Tiedown's `gdb` feature"));
        }
        let (unwinder, memory) = (Unwinder::of_process()?, Memory::new(&options)?);
        options.perf_map.then(os::perf::open).transpose()?;
        let shared = Arc::new_cyclic(|shared| {
            let table = Mutex::new(Table::new(Heap::new(memory, unwinder, shared.clone())));
            Shared { options, table, epochs: Mutex::default(), user: OnceLock::new() }
        });
        fork::register(&shared)?;
        let tenant = Tenant::new(&shared, Kept::Jit(shared.clone()));
        let handle = tenant.handle();
        let jit = Jit(Arc::new(User { _tenant: Some(tenant), shared }));
        jit.shared().user.get_or_init(|| (Arc::downgrade(&jit.0), handle));
        Ok(jit)
    }

    fn of(shared: Arc<Shared>) -> Jit {
        let user = shared.user.get().and_then(|(user, _)| user.upgrade());
        Jit(user.unwrap_or_else(|| Arc::new(User { _tenant: None, shared })))
    }

    /// Declares a function that the JIT will define, or finds the one that has this name already.
    ///
    /// Code may refer to it at once, and its [address](Self::address) never changes. Its first definition or direct
    /// caller fixes its signature, and every later one is checked against that.
    pub fn declare_function(&self, name: &str) -> Result<Symbol> {
        self.table().function_named(name)
    }

    /// Declares a function that no name leads to.
    pub fn declare_anonymous(&self) -> Result<Symbol> {
        self.table().new_function("<anonymous>")
    }

    /// Declares a function that `define` must [define](Self::define) when it is called without a definition: at first,
    /// and again after it is [freed](Self::free). Other threads that call it meanwhile wait.
    ///
    /// Objects may move while `define` runs. A [walk](crate::gc::walk) of its thread then covers the call's arguments,
    /// and the arguments and frames of every thread that waits. That takes the function's signature: until a direct
    /// caller, a definition or [`declare_signature`](Self::declare_signature) has given it, the roots are an error.
    ///
    /// If `define` fails, the call fails as one of an undefined function does. So does a call that would wait for
    /// itself, directly or through other threads' callbacks.
    pub fn declare_lazy(
        &self,
        name: &str,
        define: impl FnMut(&Jit, Symbol) -> Result<()> + Send + 'static,
    ) -> Result<Symbol> {
        let mut table = self.table();
        let symbol = table.function_named(name)?;
        let earlier = table.get_mut(symbol)?.function()?.lazy.replace(Arc::new(Mutex::new(define)));
        // It may own anything, so it goes after the lock.
        drop((table, earlier));
        Ok(symbol)
    }

    /// Has each call of an undefined lazy function wait for its turn inside `around`, which calls its argument once.
    ///
    /// This is for a collector that stops every thread: `around` parks the thread as for any blocking call. Its stack
    /// is then the runtime's to walk, and is no longer part of the walk of the thread that it waits for.
    pub fn around_lazy_waits(&self, around: impl Fn(&mut dyn FnMut()) + Send + Sync + 'static) {
        let earlier = self.table().around_wait.replace(Arc::new(around));
        drop(earlier);
    }

    /// Fixes the signature of a function that has no definition yet, or of one of the host's. Definitions, direct calls
    /// and patches are checked against it from now on.
    pub fn declare_signature(&self, cx: &mut impl Compiler, symbol: Symbol, signature: &Signature) -> Result<()> {
        // Only compiling tells how every type travels.
        let mut b = Builder::new(Type::int(usize::BITS).expect("a pointer is as wide as an integer"));
        b.start("signature", symbol, signature);
        b.unreachable();
        let interface = runnable(cx.compile_function(b.finish()?)?)?;
        self.table().atomically(|table| table.agree(symbol, Party::Declaration(interface)))
    }

    /// Makes a function's present or next definition its last, so that it is called directly by itself and by every
    /// function that is defined after it. It can still be [forgotten](Self::forget), and then stays for those callers.
    pub fn make_final(&self, symbol: Symbol) -> Result<()> {
        self.table().get_mut(symbol)?.function().map(|function| function.is_final = true)
    }

    /// Names a function or data of the host, at any distance.
    pub fn declare_host(&self, name: &str, address: *const ()) -> Result<Symbol> {
        let table = &mut *self.table();
        table.check_unused(name)?;
        let symbol = table.add(name, Reach::Far, |_, _| Ok(Meaning::Host(address as usize)))?;
        table.publish(symbol)
    }

    /// Finds the symbol with this name, or else names the function, data or thread-local that a library of the process
    /// exports.
    pub fn declare_import(&self, name: &str) -> Result<Symbol> {
        let table = &mut *self.table();
        if let Some(&known) = table.names.get(name) {
            return Ok(known);
        }
        let symbol = table.import(name, None, self.shared().handle())?;
        table.publish(symbol.ok_or_else(|| Error::link(format!("no library of this process has @{name}")))?)
    }

    /// Compiles `f` and makes it the definition of its symbol.
    ///
    /// Any earlier definition is replaced at once for every caller, and [freed](Self::free). After an error it stays.
    ///
    /// It is an error if `f` differs from an earlier definition in its signature or in how many registers it pins. So it
    /// is if `f` and a function that it calls, or that calls it, differ in the signature, or the callee pins more.
    pub fn define(&self, cx: &mut impl Compiler, f: &MachineFunction) -> Result<Function> {
        self.install(&f.name, cx.compile_function(f)?).map_err(|error| error.in_function(f))
    }

    /// The second half of [`define`](Self::define), for a function that is compiled already.
    pub fn install(&self, name: &str, compiled: &Compiled) -> Result<Function> {
        self.install_with(name, compiled, &[])
    }

    /// The same, with these ids' [constants](Self::set_constant) set to these bits before any thread can call it.
    pub fn install_with(&self, name: &str, compiled: &Compiled, constants: &[(u64, u64)]) -> Result<Function> {
        let (shared, symbol) = (self.shared(), compiled.symbol);
        self.table().atomically(|table| {
            table.replaceable(symbol)?;
            table.agree(symbol, Party::Definition(runnable(compiled)?))?;
            let (slot, mut needs) = (table.place(compiled)?, Needs::default());
            let owner = Owner { options: &shared.options, handle: shared.handle(), own: &Ok };
            let function = table.link(name, compiled, slot, &owner, &mut needs)?;
            // SAFETY: the table's lock is held.
            constants.iter().try_for_each(|&(id, bits)| unsafe { function.0.set_constant(id, bits) }.map(drop))?;
            self.set_definition(table.replaceable(symbol)?, Some(function.clone()), needs.unsettled)?;
            Ok(function)
        })
    }

    /// Takes away a function's definition, with its stack maps and unwind information. Calls that have begun run to
    /// their end: the memory is reused once every [`Scope`] that is open now has closed, and no [`Function`] holds it.
    pub fn free(&self, symbol: Symbol) -> Result<()> {
        self.set_definition(self.table().replaceable(symbol)?, None, Vec::new())
    }

    /// Withdraws the declaration of a function, data or host symbol. Its name is free again, and its `Symbol` is refused
    /// from now on.
    ///
    /// A function is [freed](Self::free), and a call of it fails. Data stays for as long as code or other data refers to
    /// it, so data that is forgotten once its function is defined goes with that definition.
    pub fn forget(&self, symbol: Symbol) -> Result<()> {
        let mut table = self.table();
        let record = table.get_mut(symbol)?;
        if record.unit.is_some() || symbol.stamp() == 0 {
            return Err(Error::misuse(format!("@{} is part of a module or of the JIT itself", record.name)));
        }
        if let Meaning::Function(function) = &mut record.meaning {
            self.set_definition(function, None, Vec::new())?;
        } else {
            table.mark_used(vec![symbol]);
        }
        let mut record = table.remove(symbol)?;
        let retire = |hold| self.shared().retire(Retired::Memory(hold));
        record.hold().into_iter().chain(record.stub.take().map(Hold::Stub)).for_each(retire);
        match record.meaning {
            Meaning::Data(data) => {
                let (hold, Data { home, holds, labelled, .. }) = (data.hold(), data);
                labelled.into_iter().map(Hold::Code).for_each(retire);
                drop(home);
                if !holds.0.is_empty() {
                    table.orphans.add(hold, holds);
                }
            }
            // A lazy callback may own anything, so it goes after the lock.
            meaning => drop((table, meaning)),
        }
        Ok(())
    }

    /// The symbol with this name.
    pub fn find(&self, name: &str) -> Option<Symbol> {
        self.table().names.get(name).copied()
    }

    /// The address of data or of a function, as compiled code sees it. It never changes.
    pub fn address(&self, symbol: Symbol) -> Result<*const u8> {
        let table = &mut *self.table();
        let address = table.address(symbol)?;
        if matches!(&table.get(symbol)?.meaning, Meaning::Data(data) if !data.is_settled()) {
            table.mark_used(vec![symbol]);
        }
        Ok(address as *const u8)
    }

    /// The current definition of a function that was declared with [`declare_function`](Self::declare_function).
    pub fn definition(&self, symbol: Symbol) -> Option<Function> {
        self.table().get_mut(symbol).ok()?.function().ok()?.current.clone()
    }

    /// The bytes of code memory in use, stubs and code that waits for a scope included.
    pub fn code_bytes(&self) -> usize {
        heap::write(&self.table().heap.pool).used
    }

    /// The name that leads to `symbol`.
    #[cfg(feature = "cache")]
    pub(crate) fn public_name(&self, symbol: Symbol) -> Result<String> {
        let table = self.table();
        let name = &table.get(symbol)?.name;
        let is_public = table.names.get(name) == Some(&symbol);
        if is_public { Ok(name.to_string()) } else { Err(Error::link(format!("no name leads to @{name}"))) }
    }

    fn shared(&self) -> &Arc<Shared> {
        &self.0.shared
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        lock(&self.shared().table)
    }

    fn set_definition(&self, declared: &mut Declared, function: Option<Function>, gate: Vec<Symbol>) -> Result<()> {
        declared.callee.redirect(function.as_ref().filter(|_| gate.is_empty()))?;
        declared.definitions += u64::from(function.is_some());
        declared.gate = gate;
        if let Some(earlier) = std::mem::replace(&mut declared.current, function) {
            self.shared().retire(Retired::Memory(Hold::Code(earlier)));
        }
        Ok(())
    }
}
