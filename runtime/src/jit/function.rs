//! A definition in JIT memory, and the tables that lead from its addresses back to the front end.

use std::fmt;
use std::num::NonZero;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex};

use tiedown_codegen::DirectCall;
use tiedown_codegen::maps::Register;
use tiedown_codegen::maps::StackMaps;
use tiedown_mir::code::{PatchSite, Reloc};
use tiedown_mir::entities::EntityRef;
use tiedown_mir::{Conv, Label, RegSet, SourcePos, Symbol, Target, TrapCode};

use super::exits::Handle;
use super::heap::{Heap, Slot};
use super::hold::{Hold, Holds};
use super::invalidate::Invalidation;
use super::{Callee, directory};
use crate::gc::{Compression, Registers};
use crate::lock;

pub(crate) struct Body {
    // Declared before the slot, so that the debugger forgets the code before its memory is reused.
    #[cfg(feature = "gdb")]
    pub(super) _debugger: Option<super::gdb::Registration>,
    pub(super) slot: Slot,
    pub(super) len: usize,
    pub(super) name: Box<str>,
    pub(super) symbol: Symbol,
    /// Its stub, unless it is a module's.
    pub(super) callee: Option<Arc<Callee>>,
    /// That of its module or JIT.
    pub(super) handle: Handle,
    /// A target has no state that a panic could leave broken.
    pub(super) target: AssertUnwindSafe<Arc<dyn Target>>,
    pub(crate) stack_maps: StackMaps,
    pub(crate) has_references: bool,
    pub(crate) pinned: Registers,
    /// Where its prologue saves pinned registers, from the CFA. Only unwinding restores them.
    pub(crate) saved_pinned: Box<[(Register, i32)]>,
    pub(super) traps: Box<[(u32, TrapCode)]>,
    pub(super) positions: Box<[(u32, SourcePos)]>,
    pub(super) inlined: Option<Box<tiedown_mir::inlining::InlinedCode>>,
    pub(super) labels: Box<[u32]>,
    /// The offset that each call returns to, with its pad's.
    pub(super) calls: Box<[(u32, Option<NonZero<u32>>)]>,
    pub(super) patchpoints: Box<[Patchpoint]>,
    pub(super) rare: Option<Box<Rare>>,
    /// The unwinder has its address.
    pub(super) _exception_table: Vec<u8>,
    /// What the code refers to, apart from the callees of its patchpoints.
    pub(super) holds: Holds,
}

/// The tables that most functions lack.
pub(super) struct Rare {
    pub(super) continuations: Box<[(u32, u32)]>,
    pub(super) invalidation: Invalidation,
    /// Those of constants and jumps, in the order of their ids.
    pub(super) patch_sites: Box<[PatchSite]>,
}

/// The patchable calls that have one id.
pub(super) struct Patchpoint {
    pub(super) id: u64,
    pub(super) relocs: Vec<Reloc>,
    pub(super) calls: Vec<DirectCall>,
    /// How many registers their function pins.
    pub(super) pinned: u8,
    /// What they lead to now. Only the holder of the table's lock looks.
    pub(super) callees: Mutex<(Vec<Symbol>, Holds)>,
}

/// The registers of `set` in DWARF's numbers.
pub(super) fn in_dwarf(target: &dyn Target, set: RegSet) -> Registers {
    set.iter().map(|reg| target.registers().register(reg).dwarf).collect()
}

impl Body {
    /// The function that `pc` is in. It takes no lock.
    ///
    /// # Safety
    /// If `pc` is in JIT memory, its function stays loaded for `'a`, as it does while a frame of it is on a stack.
    #[inline]
    pub(crate) unsafe fn at<'a>(pc: usize) -> Option<&'a Body> {
        // SAFETY: as the caller promises.
        unsafe { directory::owner(pc).map(|body| &*body.as_ptr()) }
    }

    /// The bytes from its CIE to the end of its FDE, and where in them the latter starts.
    pub(crate) fn unwind_entries(&self) -> Option<(&[u8], usize)> {
        // SAFETY: the slot keeps its slab's entries.
        unsafe { crate::os::unwinder::entries_up_to(self.slot.unwind_entry()) }
    }

    pub(crate) fn start(&self) -> usize {
        self.slot.address
    }

    pub(crate) fn trap_at(&self, address: usize) -> Option<TrapCode> {
        let index = self.traps.binary_search_by_key(&self.offset(address)?, |&(offset, _)| offset).ok()?;
        Some(self.traps[index].1)
    }

    /// Where the access at `address` continues if it faults.
    pub(crate) fn continuation_at(&self, address: usize) -> Option<usize> {
        let continuations = &self.rare.as_ref()?.continuations;
        let index = continuations.binary_search_by_key(&self.offset(address)?, |&(access, _)| access).ok()?;
        Some(self.start() + continuations[index].1 as usize)
    }

    pub(crate) fn compression(&self) -> Option<Compression> {
        self.slot.heap.compression.get().copied()
    }

    /// If a call returns to `address`, its pad if it has one.
    pub(crate) fn call_ending_at(&self, address: usize) -> Option<Option<usize>> {
        let index = self.calls.binary_search_by_key(&(address - self.start()), |&(end, _)| end as usize).ok()?;
        Some(self.calls[index].1.map(|pad| self.start() + pad.get() as usize))
    }

    pub(crate) fn preserved_by(&self, conv: Conv) -> Registers {
        in_dwarf(&**self.target, self.target.convention(conv).preserved)
    }

    /// All that it refers to.
    pub(super) fn all_holds(&self) -> impl Iterator<Item = Hold> {
        self.holds.0.iter().cloned().chain(self.patchpoints.iter().flat_map(|point| lock(&point.callees).1.0.clone()))
    }

    pub(super) fn take_holds(&mut self) -> Vec<Hold> {
        let mut holds = std::mem::take(&mut self.holds.0);
        self.patchpoints.iter().for_each(|point| holds.append(&mut lock(&point.callees).1.0));
        holds
    }

    fn offset(&self, address: usize) -> Option<u32> {
        address.checked_sub(self.start()).filter(|&offset| offset < self.len).map(|offset| offset as u32)
    }
}

impl fmt::Debug for Body {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "@{} at {:#x}", self.name, self.start())
    }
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
        Heap::owner(address).map(Function).filter(|f| f.contains(address))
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
        self.0.start()
    }

    /// The bytes of its instructions, constants and jump tables.
    pub fn size(&self) -> usize {
        self.0.len
    }

    /// Whether `address` is in its code.
    pub fn contains(&self, address: usize) -> bool {
        self.0.offset(address).is_some()
    }

    /// The trap code of the instruction at `address`: the program counter of a fault.
    pub fn trap_at(&self, address: usize) -> Option<TrapCode> {
        self.0.trap_at(address)
    }

    /// The source position of the instruction that holds `address`. For a call, pass its return address less one.
    pub fn position_at(&self, address: usize) -> Option<SourcePos> {
        let offset = self.0.offset(address)?;
        let index = self.0.positions.partition_point(|&(start, _)| start <= offset).checked_sub(1)?;
        Some(self.0.positions[index].1).filter(|&pos| pos != SourcePos::default())
    }

    /// The inlined calls that the instruction at `address` lies in, innermost first: each one's callee, and its source
    /// position. A callee has the symbol that its caller was built with.
    pub fn inlined_at(&self, address: usize) -> impl Iterator<Item = (Symbol, SourcePos)> {
        let place = self.0.inlined.as_deref().zip(self.0.offset(address));
        place.into_iter().flat_map(|(code, offset)| code.at(offset)).map(|call| (call.callee, call.at.pos))
    }

    /// The address of a block whose address was taken.
    pub fn label(&self, label: Label) -> Option<usize> {
        Some(self.start() + *self.0.labels.get(label.index())? as usize)
    }

    /// Its frame and safepoints.
    pub fn stack_maps(&self) -> &StackMaps {
        &self.0.stack_maps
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
        self.0.fmt(out)
    }
}
