//! A definition in JIT memory, and the tables that lead from its addresses back to the front end.

use std::fmt;
use std::sync::{Arc, Mutex};

use tiedown_mir::code::Reloc;
use tiedown_mir::entities::EntityRef;
use tiedown_mir::{Label, SourcePos, Symbol, TrapCode};
use tiedown_statepoint::StackMaps;

use super::heap::{Cell, Heap, Slot};

pub(super) struct Body {
    // Declared before the slot, so that the debugger forgets the code before its memory is reused.
    #[cfg(feature = "gdb")]
    pub(super) _debugger: Option<super::gdb::Registration>,
    pub(super) slot: Slot,
    pub(super) target: std::panic::AssertUnwindSafe<Arc<dyn tiedown_mir::Target>>,
    pub(super) len: usize,
    pub(super) name: Box<str>,
    pub(super) symbol: Symbol,
    pub(super) stack_maps: StackMaps,
    pub(super) traps: Box<[(u32, TrapCode)]>,
    pub(super) positions: Box<[(u32, SourcePos)]>,
    pub(super) labels: Box<[u32]>,
    /// The offset that each invoke returns to, with its pad's.
    pub(super) pads: Box<[(u32, u32)]>,
    pub(super) patchpoints: Box<[Patchpoint]>,
    /// The unwinder has its address.
    pub(super) _exception_table: Vec<u8>,
    /// The stubs that the code refers to.
    pub(super) _stubs: Vec<Arc<Cell>>,
}

pub(super) struct Patchpoint {
    pub(super) id: u64,
    pub(super) reloc: Reloc,
    /// The stub that it was last pointed at.
    pub(super) stub: Mutex<Option<Arc<Cell>>>,
}

/// One definition of a function. The handle keeps the code's memory and tables, also after the function is freed or
/// replaced, so drop it when you are done with it.
#[derive(Clone)]
pub struct Function(pub(super) Arc<Body>);

impl Function {
    /// The function whose code holds `address`, in any JIT of this process.
    ///
    /// It allocates nothing, and takes only read locks that are never held while JIT code runs. So the handler of a
    /// signal that JIT code raised may call it; the handler of a timer's signal may not.
    pub fn at(address: usize) -> Option<Function> {
        Heap::with_owner(address, |body| body.upgrade()).map(Function).filter(|f| f.contains(address))
    }

    /// The name that it was built with.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The symbol that it was defined for.
    pub fn symbol(&self) -> Symbol {
        self.0.symbol
    }

    /// The address of its first instruction.
    pub fn start(&self) -> usize {
        self.0.slot.address
    }

    /// The bytes of its instructions, constants and jump tables.
    pub fn size(&self) -> usize {
        self.0.len
    }

    /// Whether `address` is in its code.
    pub fn contains(&self, address: usize) -> bool {
        self.offset(address).is_some()
    }

    /// The trap code of the instruction at `address`: the program counter of a fault.
    pub fn trap_at(&self, address: usize) -> Option<TrapCode> {
        let index = self.0.traps.binary_search_by_key(&self.offset(address)?, |&(offset, _)| offset).ok()?;
        Some(self.0.traps[index].1)
    }

    /// The source position of the instruction that holds `address`. For a call, pass its return address less one.
    pub fn position_at(&self, address: usize) -> Option<SourcePos> {
        let offset = self.offset(address)?;
        let index = self.0.positions.partition_point(|&(start, _)| start <= offset).checked_sub(1)?;
        Some(self.0.positions[index].1).filter(|&pos| pos != SourcePos::default())
    }

    /// The address of a block whose address was taken.
    pub fn label(&self, label: Label) -> Option<usize> {
        Some(self.start() + *self.0.labels.get(label.index())? as usize)
    }

    /// Its frame and safepoints.
    pub fn stack_maps(&self) -> &StackMaps {
        &self.0.stack_maps
    }

    pub(super) fn pad_for(&self, return_address: usize) -> Option<usize> {
        let offset = (return_address - self.start()) as u32;
        let index = self.0.pads.binary_search_by_key(&offset, |&(end, _)| end).ok()?;
        Some(self.start() + self.0.pads[index].1 as usize)
    }

    fn offset(&self, address: usize) -> Option<u32> {
        address.checked_sub(self.start()).filter(|&offset| offset < self.0.len).map(|offset| offset as u32)
    }
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Function {}

impl fmt::Debug for Function {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "@{} at {:#x}", self.name(), self.start())
    }
}

/// The start and the stack maps of the function that `pc` is in.
///
/// # Safety
/// If `pc` is in JIT memory, its function stays loaded for `'a`, as it does while a frame of it is on a stack.
pub(crate) unsafe fn stack_maps_at<'a>(pc: usize) -> Option<(usize, &'a StackMaps, &'a dyn tiedown_mir::Target)> {
    let body = Heap::with_owner(pc, |body| (body.strong_count() > 0).then_some(body.as_ptr()))?;
    // SAFETY: as the caller promises.
    let body = unsafe { &*body };
    Some((body.slot.address, &body.stack_maps, &**body.target))
}
