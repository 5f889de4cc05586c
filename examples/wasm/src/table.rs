//! Tables of references.

use std::cell::{Cell, RefCell};

use wasmparser::TableType;

use crate::memory::range;
use crate::{Error, Result};

const MAX_ELEMENTS: u64 = 10_000_000;

/// Zero for null. Otherwise the address of a function's record, or one more than the host's number.
pub type Reference = usize;

pub struct Table {
    /// Where `storage` is and how long, for compiled code.
    pub elements: Cell<*const Cell<Reference>>,
    pub len: Cell<u32>,
    pub ty: TableType,
    storage: RefCell<Vec<Cell<Reference>>>,
}

impl Table {
    pub fn new(ty: &TableType) -> Result<Table> {
        let table = Table { elements: Cell::default(), len: Cell::new(0), ty: *ty, storage: RefCell::default() };
        let too_large = || Error::Resource(format!("a table has at most {MAX_ELEMENTS} elements, not {}", ty.initial));
        table.grow(ty.initial, 0).ok_or_else(too_large)?;
        Ok(table)
    }

    /// Adds elements, and gives how many there were. The elements move only if there are more of them.
    pub fn grow(&self, more: u64, fill: Reference) -> Option<u32> {
        let len = u64::from(self.len.get()) + more;
        (len <= MAX_ELEMENTS.min(self.ty.maximum.unwrap_or(MAX_ELEMENTS))).then(|| {
            let mut storage = self.storage.borrow_mut();
            storage.resize(len as usize, Cell::new(fill));
            self.elements.set(storage.as_ptr());
            self.len.replace(len as u32)
        })
    }

    pub fn read(&self, start: u32, count: u32) -> Option<Vec<Reference>> {
        Some(range(&self.storage.borrow(), start, count)?.iter().map(Cell::get).collect())
    }

    /// Writes all of the references, or none.
    pub fn write(&self, start: u32, references: impl ExactSizeIterator<Item = Reference>) -> Option<()> {
        let storage = self.storage.borrow();
        range(&storage, start, references.len() as u32)?.iter().zip(references).for_each(|(to, from)| to.set(from));
        Some(())
    }
}
