//! What emitting a function yields.

use crate::target::Abi;
use crate::{Inst, PReg, RegSet, SourcePos, SpillSlot, StackObject, Symbol, TrapCode, Type, entities::EntityRef};

/// What a relocation's address stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub enum Via {
    /// The symbol itself.
    Direct,
    /// The symbol, or a stub that jumps to it.
    Call,
    /// A pointer-sized table entry that holds the symbol's address.
    Table,
    /// The two words that `__tls_get_addr` takes, or a TLS descriptor.
    Thread,
}

/// A place in the code that needs a symbol's address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Reloc {
    /// Where it is in the function.
    pub offset: u32,
    /// The target's ELF relocation type.
    pub kind: u32,
    /// What the address stands for.
    pub via: Via,
    /// Whose address it is.
    pub symbol: Symbol,
    /// As in ELF.
    pub addend: i64,
}

/// A change in how to unwind, as in DWARF call frame information. On entry the canonical frame address (CFA) is the
/// stack pointer plus [`return_address_bytes`](crate::target::Abi::return_address_bytes).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub enum Unwind {
    /// The CFA is this register plus this offset.
    Cfa(PReg, i32),
    /// The caller's value of this register is at this offset from the CFA.
    Saved(PReg, i32),
    /// This register holds the caller's value again.
    Restored(PReg),
}

/// How to unwind from one instruction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnwindRow {
    /// The CFA, as a register and an offset.
    pub cfa: (PReg, i32),
    /// The registers whose caller's values are in the frame, with their offsets from the CFA.
    pub saved: Vec<(PReg, i32)>,
}

/// A `call` or `invoke` in the bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct CallRecord {
    /// The instruction, in the allocated function.
    pub inst: Inst,
    /// The offset of its first byte.
    pub start: u32,
    /// The offset that it returns to.
    pub end: u32,
    /// The offset of an invoke's pad.
    pub pad: Option<u32>,
}

/// A place in the code that a runtime may change, other than a `call` or `invoke`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct PatchSite {
    /// The front end's name for it.
    pub id: u64,
    /// Where it starts.
    pub offset: u32,
    /// What it is.
    pub kind: PatchKind,
}

/// What a [`PatchSite`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub enum PatchKind {
    /// Eight aligned bytes, whose low end is a constant of this type.
    Constant(Type),
    /// A jump that can be turned off and on.
    Jump {
        /// Whether it is on when its `i1` is true, or when that is false.
        if_set: bool,
    },
    /// A tail call, whose relocation is the next one.
    TailCall,
}

/// The finished layout of a frame, as it is between the prologue and the epilogue.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Frame {
    /// The register that locals and spill slots are addressed from.
    pub base: PReg,
    /// The register and offset of each stack object.
    pub objects: Vec<(PReg, i32)>,
    /// The offset of the spill area from `base`.
    pub spills: i32,
    /// The CFA, as a register and an offset.
    pub cfa: (PReg, i32),
    /// The registers that the prologue saves, the frame pointer included, with their offsets from the CFA.
    pub saved: Vec<(PReg, i32)>,
    /// The registers that the function pins.
    pub pinned: RegSet,
    /// Those of them that the prologue saves, just below the others of their bank. Only an unwinder restores them.
    pub saved_pinned: Vec<(PReg, i32)>,
    /// The bytes from the CFA down to the stack pointer, before any realigning or dynamic allocation.
    pub size: u32,
    /// The alignment that the prologue must force on the stack pointer, if it is more than the ABI gives.
    pub realign: Option<u32>,
    /// The bytes at the stack pointer that are kept for the stack arguments of calls.
    pub outgoing: u32,
}

impl Default for Frame {
    fn default() -> Self {
        let (objects, spills, saved, pinned, saved_pinned, size, realign, outgoing) = Default::default();
        Frame {
            base: PReg(0),
            objects,
            spills,
            cfa: (PReg(0), 0),
            saved,
            pinned,
            saved_pinned,
            size,
            realign,
            outgoing,
        }
    }
}

impl Frame {
    /// Where a stack object starts.
    #[inline]
    pub fn object(&self, object: StackObject) -> (PReg, i32) {
        self.objects[object.index()]
    }

    /// Where a spill slot starts.
    #[inline]
    pub fn slot(&self, slot: SpillSlot) -> (PReg, i32) {
        (self.base, self.spills + slot.offset as i32)
    }

    /// Every register that the prologue saves, with its offset from the CFA.
    pub fn all_saved(&self) -> impl DoubleEndedIterator<Item = (PReg, i32)> + Clone {
        self.saved.iter().chain(&self.saved_pinned).copied()
    }

    /// The unwind changes that say that the whole frame exists, or that none of it does, whatever was said before.
    pub fn unwind_state(&self, abi: &Abi, framed: bool) -> impl Iterator<Item = Unwind> {
        let (reg, offset) = if framed { self.cfa } else { (abi.stack_pointer, abi.return_address_bytes as i32) };
        let saved =
            self.all_saved().map(move |(reg, at)| if framed { Unwind::Saved(reg, at) } else { Unwind::Restored(reg) });
        std::iter::once(Unwind::Cfa(reg, offset)).chain(saved)
    }
}

/// One function's machine code. Its constants and jump tables follow its instructions, so it moves as a whole.
/// Every list with offsets is in their order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Code {
    /// The instructions, then the constants and tables.
    pub bytes: Vec<u8>,
    /// How many of the bytes are instructions.
    pub text_len: u32,
    /// The alignment that the bytes need.
    pub align: u32,
    /// The places that need addresses.
    pub relocs: Vec<Reloc>,
    /// The offset of each [`Label`](crate::Label).
    pub labels: Vec<u32>,
    /// How to unwind, each change with the offset from which it holds.
    pub unwind: Vec<(u32, Unwind)>,
    /// Every call and invoke.
    pub calls: Vec<CallRecord>,
    /// The instructions that may fault, by offset.
    pub traps: Vec<(u32, TrapCode)>,
    /// Each access that [continues](crate::Flags::CONTINUES) after a fault, with the offset at which it does.
    pub continuations: Vec<(u32, u32)>,
    /// The constants, jumps and tail calls that can be patched.
    pub patch_sites: Vec<PatchSite>,
    /// Source positions, each with the offset from which it holds.
    pub positions: Vec<(u32, SourcePos)>,
    /// The frame.
    pub frame: Frame,
}

impl Code {
    /// How to unwind from the instruction at `offset` if it faults. [`frame`](Self::frame) holds only at calls.
    pub fn unwind_at(&self, offset: u32, abi: &Abi) -> UnwindRow {
        let mut row = UnwindRow { cfa: (abi.stack_pointer, abi.return_address_bytes as i32), saved: Vec::new() };
        for &(_, change) in self.unwind.iter().take_while(|&&(from, _)| from <= offset) {
            if let Unwind::Saved(reg, _) | Unwind::Restored(reg) = change {
                row.saved.retain(|&(saved, _)| saved != reg);
            }
            match change {
                Unwind::Cfa(reg, offset) => row.cfa = (reg, offset),
                Unwind::Saved(reg, offset) => row.saved.push((reg, offset)),
                Unwind::Restored(_) => {}
            }
        }
        row
    }

    /// Says that what is appended from now on comes from `pos`.
    #[inline]
    pub fn note_position(&mut self, pos: SourcePos) {
        let offset = self.bytes.len() as u32;
        self.positions.pop_if(|last| last.0 == offset);
        self.positions.push((offset, pos));
    }

    /// Empties it, keeping the buffers.
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.relocs.clear();
        self.labels.clear();
        self.unwind.clear();
        self.calls.clear();
        self.traps.clear();
        self.continuations.clear();
        self.patch_sites.clear();
        self.positions.clear();
    }
}
