//! An instance: a loaded copy of a module's code and state, with the memories and tables that it uses.

use std::cell::Cell;
use std::rc::Rc;

use tiedown::mir::SourcePos;
use tiedown::{Jit, Loaded, traps};
use wasmparser::{ExternalKind, FuncType, GlobalType};

use crate::memory::{Memory, range};
use crate::parse::{Constant, Info};
use crate::state::{Field, FunctionRecord, Header, MemorySlot, STATE, TableSlot, TypeId};
use crate::store::{HostFunction, StoreId};
use crate::table::{Reference, Table};
use crate::translate::entry_name;
use crate::value::{Slot, Val, read_slots, write_slots};
use crate::{Error, Frame, Module, Result, Trap};

/// The stack that compiled code leaves for host functions and for unwinding.
const SPARE_STACK_BYTES: usize = 128 << 10;

/// What can be imported. Addresses lead into instances, which last as long as their store.
#[derive(Clone)]
pub enum Extern {
    Host(FuncType, Rc<HostFunction>),
    Function(FuncType, FunctionRecord),
    Table(Rc<Table>),
    Memory(Rc<Memory>),
    Global(GlobalType, *mut Slot),
}

pub struct InstanceData {
    pub module: Module,
    pub memories: Vec<Rc<Memory>>,
    pub tables: Vec<Rc<Table>>,
    pub dropped_data: Vec<Cell<bool>>,
    pub dropped_elements: Vec<Cell<bool>>,
    /// The error of a host function, on its way out through compiled code. The store's instances share it.
    pub failure: Rc<Cell<Option<Error>>>,
    /// By the index of the imported function.
    hosts: Vec<Option<Rc<HostFunction>>>,
    /// Where each global's value is.
    globals: Vec<*mut Slot>,
    store: StoreId,
    state: *mut u8,
    code: Loaded,
    jit: Jit,
}

impl InstanceData {
    /// Loads the code and fills in its state. The imports have been checked against the module's declarations.
    pub fn new(
        (jit, store, failure): (&Jit, StoreId, &Rc<Cell<Option<Error>>>),
        module: &Module,
        imports: Vec<Extern>,
        type_ids: &[TypeId],
    ) -> Result<Rc<InstanceData>> {
        let (info, stack_limit) = (&*module.info, traps::stack_limit(SPARE_STACK_BYTES)?);
        let code = jit.load_compiled(&module.code)?;
        let mut instance = InstanceData {
            module: module.clone(),
            memories: Vec::new(),
            tables: Vec::new(),
            dropped_data: vec![Cell::new(false); info.data.len()],
            dropped_elements: vec![Cell::new(false); info.elements.len()],
            failure: failure.clone(),
            hosts: Vec::new(),
            globals: Vec::new(),
            store,
            state: jit.address(code.find(STATE).expect("every module has a state"))?.cast_mut(),
            code,
            jit: jit.clone(),
        };
        imports.into_iter().for_each(|import| instance.import(import));
        instance.create_own()?;
        for (index, &id) in (0..).zip(type_ids) {
            instance.set(Field::Type(index), id);
        }
        for (index, function) in (0..).zip(&info.functions) {
            let record = FunctionRecord { type_id: type_ids[function.ty as usize], ..instance.record(index) };
            instance.set(Field::Function(index), record);
        }
        // A store never leaves its thread, so the limit is set once.
        let instance = Rc::new(instance);
        instance.set(Field::Header, Header { stack_limit, instance: Rc::as_ptr(&instance) });
        Ok(instance)
    }

    /// Copies the active segments.
    pub fn initialise(&self) -> Result<()> {
        let info = self.info();
        for (index, segment) in (0..).zip(&info.elements) {
            if let Some((table, to)) = segment.target {
                let (to, count) = (self.evaluate(to) as u32, segment.items.len() as u32);
                self.init_table(table, index, to, 0, count).ok_or(Trap::TableBounds)?;
                self.dropped_elements[index as usize].set(true);
            }
        }
        for (index, segment) in (0..).zip(&info.data) {
            if let Some((memory, to)) = segment.target {
                let (to, count) = (self.evaluate(to) as u32, segment.items.len() as u32);
                self.init_memory(memory, index, to, 0, count).ok_or(Trap::MemoryBounds)?;
                self.dropped_data[index as usize].set(true);
            }
        }
        Ok(())
    }

    pub fn info(&self) -> &Info {
        &self.module.info
    }

    pub fn export(&self, kind: ExternalKind, index: u32) -> Extern {
        match kind {
            ExternalKind::Table => Extern::Table(self.tables[index as usize].clone()),
            ExternalKind::Memory => Extern::Memory(self.memories[index as usize].clone()),
            ExternalKind::Global => {
                Extern::Global(self.info().globals[index as usize].ty, self.globals[index as usize])
            }
            _ => Extern::Function(self.info().function_type(index).clone(), self.record(index)),
        }
    }

    pub fn global(&self, index: u32) -> Val {
        let ty = self.info().globals[index as usize].ty.content_type;
        Val::from_slot(self.evaluate(Constant::Global(index)), ty, self.store)
    }

    /// Calls an export or the start function, through the entry stub for its type.
    pub fn call(&self, function: u32, arguments: &[Val], explain: impl Fn(traps::Trap) -> Error) -> Result<Vec<Val>> {
        let ty = self.info().function_type(function);
        let mut slots = vec![0; ty.params().len().max(ty.results().len())];
        write_slots(&mut slots, arguments, ty.params(), self.store)?;

        let entry = self.code.find(&entry_name(self.info().functions[function as usize].ty));
        let (scope, entry) = (self.jit.enter(), entry.expect("the type of each export has an entry stub"));
        // SAFETY: this is the stub's signature, and validated code is sound to run on checked values.
        let entry = unsafe { scope.get::<extern "C-unwind" fn(*const u8, *mut Slot)>(entry) }?;
        traps::catch(|| entry(self.record(function).code, slots.as_mut_ptr())).map_err(explain)?;
        Ok(read_slots(&slots, ty.results(), self.store))
    }

    /// The functions that were running at a place in this instance's code: those that were inlined, and then the one
    /// that they are in. A stub has no position, and gives none.
    pub fn frames_at(&self, at: &traps::Location) -> Option<impl Iterator<Item = Frame>> {
        let positions = at.position().into_iter().chain(at.function.inlined_at(at.address).map(|(_, call)| call));
        let frame = |SourcePos(offset)| {
            Some(Frame { function: self.info().function_name(self.info().function_at(offset)?), offset })
        };
        (self.code.find(at.function.name()) == Some(at.function.symbol())).then(|| positions.filter_map(frame))
    }

    /// Calls the host function behind an import. The slots bring the arguments, and take the results.
    pub fn call_host(&self, function: u32, slots: &mut [Slot]) -> Result<()> {
        let host = self.hosts[function as usize].as_ref().expect("any other import has replaced its stub");
        let (ty, memory) = (self.info().function_type(function), self.memories.first());
        let results = host(memory.map_or(&[], |it| it.contents()), &read_slots(slots, ty.params(), self.store))?;
        write_slots(slots, &results, ty.results(), self.store)
    }

    pub fn init_memory(&self, memory: u32, segment: u32, to: u32, from: u32, count: u32) -> Option<()> {
        let segment = segment as usize;
        let bytes = if self.dropped_data[segment].get() { &[][..] } else { &self.info().data[segment].items };
        let (from, to) = (range(bytes, from, count)?, range(self.memories[memory as usize].contents(), to, count)?);
        to.iter().zip(from).for_each(|(to, &from)| to.set(from));
        Some(())
    }

    pub fn init_table(&self, table: u32, segment: u32, to: u32, from: u32, count: u32) -> Option<()> {
        let segment = segment as usize;
        let items = if self.dropped_elements[segment].get() { &[][..] } else { &self.info().elements[segment].items };
        let references = range(items, from, count)?.iter().map(|&item| self.evaluate(item) as Reference);
        self.tables[table as usize].write(to, references)
    }

    fn import(&mut self, import: Extern) {
        match import {
            // Its record leads to its stub already.
            Extern::Host(_, function) => self.hosts.push(Some(function)),
            Extern::Function(_, record) => {
                self.set(Field::Function(self.hosts.len() as u32), record);
                self.hosts.push(None);
            }
            Extern::Table(table) => self.add_table(table),
            Extern::Memory(memory) => self.add_memory(memory),
            Extern::Global(ty, place) => {
                let index = self.globals.len() as u32;
                self.globals.push(place);
                let contents = if ty.mutable { place as Slot } else { self.evaluate(Constant::Global(index)) };
                self.set(Field::Global(index), contents);
            }
        }
    }

    fn create_own(&mut self) -> Result<()> {
        let info = self.module.info.clone();
        for ty in &info.tables[self.tables.len()..] {
            self.add_table(Rc::new(Table::new(ty)?));
        }
        for ty in &info.memories[self.memories.len()..] {
            self.add_memory(Rc::new(Memory::new(ty)?));
        }
        for initial in info.globals.iter().filter_map(|global| global.initial) {
            let field = Field::Global(self.globals.len() as u32);
            self.set(field, self.evaluate(initial));
            self.globals.push(self.place(field));
        }
        Ok(())
    }

    fn add_table(&mut self, table: Rc<Table>) {
        let slot = TableSlot { elements: table.elements.get(), table: Rc::as_ptr(&table) };
        self.set(Field::Table(self.tables.len() as u32), slot);
        self.tables.push(table);
    }

    fn add_memory(&mut self, memory: Rc<Memory>) {
        let slot = MemorySlot { base: memory.base, memory: Rc::as_ptr(&memory) };
        self.set(Field::Memory(self.memories.len() as u32), slot);
        self.memories.push(memory);
    }

    fn evaluate(&self, constant: Constant) -> Slot {
        match constant {
            Constant::Bits(bits) => bits,
            // SAFETY: the global is in this instance or in an earlier one of the store.
            Constant::Global(index) => unsafe { self.globals[index as usize].read() },
            Constant::Function(index) => self.place::<FunctionRecord>(Field::Function(index)) as Slot,
        }
    }

    fn record(&self, function: u32) -> FunctionRecord {
        // SAFETY: the slot is in the state, and any bits make a record.
        unsafe { self.place::<FunctionRecord>(Field::Function(function)).read() }
    }

    fn set<T>(&self, field: Field, contents: T) {
        // SAFETY: the slot is in the state, and no code is running.
        unsafe { self.place::<T>(field).write(contents) }
    }

    fn place<T>(&self, field: Field) -> *mut T {
        const { assert!(size_of::<T>() <= size_of::<Slot>()) };
        self.state.wrapping_add(field.offset(self.info())).cast()
    }
}

impl Drop for InstanceData {
    fn drop(&mut self) {
        self.jit.unload(&self.code).expect("no module imports a symbol from another");
    }
}
