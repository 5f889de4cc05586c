//! Accesses to tables. A table whose limits are equal cannot grow, so its length is a constant and its elements stay
//! where they are.

use std::mem::offset_of;

use tiedown::mir::builder::Value;
use tiedown::mir::{IntCond, Type};

use super::Translator;
use crate::Trap;
use crate::state::{Field, TableSlot, region};
use crate::table::{Reference, Table};

impl Translator<'_> {
    pub(super) fn table_get(&mut self, table: u32) -> Value {
        let element = self.element(table, Trap::TableBounds);
        self.b.in_region(region::ELEMENTS).load(Type::PTR, element, 0)
    }

    pub(super) fn table_set(&mut self, table: u32) {
        let (reference, element) = (self.pop(), self.element(table, Trap::TableBounds));
        self.b.in_region(region::ELEMENTS).store(reference, element, 0);
    }

    pub(super) fn table_len(&mut self, table: u32) -> Value {
        match self.fixed_len(table) {
            Some(len) => self.b.constant(Type::I32, len as i64),
            None => self.shape(table, Type::I32, offset_of!(Table, len)),
        }
    }

    /// Takes an index from the stack, checks it, and gives the address of that element.
    pub(super) fn element(&mut self, table: u32, trap: Trap) -> Value {
        let (index, len) = (self.pop(), self.table_len(table));
        let outside = self.b.icmp(IntCond::Uge, index, len);
        self.b.trap_if(outside, trap.code());
        let elements = match self.fixed_len(table) {
            Some(_) => self.fixed(Type::PTR, Field::Table(table), offset_of!(TableSlot, elements)),
            None => self.shape(table, Type::PTR, offset_of!(Table, elements)),
        };
        let index = self.widen(index);
        let offset = self.b.shl(index, i64::from(size_of::<Reference>().ilog2()));
        self.b.ptr_add(elements, offset)
    }

    fn fixed_len(&self, table: u32) -> Option<u64> {
        let ty = &self.info.tables[table as usize];
        ty.maximum.filter(|&maximum| maximum == ty.initial)
    }

    fn shape(&mut self, table: u32, ty: Type, offset: usize) -> Value {
        let table = self.fixed(Type::PTR, Field::Table(table), offset_of!(TableSlot, table));
        self.b.in_region(region::TABLE_SHAPE).load(ty, table, offset as i32)
    }
}
