//! The interface of a target.

use crate::code::Reloc;
use crate::{
    Code, Conv, Inst, InstDesc, Libcall, MachineFunction, Opcode, OptLevel, PReg, Pass, PassContext, RegClass, RegSet,
    RegisterFile, Result, RmwOp, Symbols, Type,
};

/// Where one calling convention puts things.
#[derive(Clone, Copy, Debug)]
pub struct Convention {
    /// For integer and pointer arguments, in order. A value of two words takes an even register and the next.
    pub int_args: &'static [PReg],
    /// For float and vector arguments. With none they travel as integers.
    pub float_args: &'static [PReg],
    /// For integer and pointer results. Results that do not fit come back in the stack argument area.
    pub int_results: &'static [PReg],
    /// For float and vector results.
    pub float_results: &'static [PReg],
    /// What the callee preserves, apart from its results. A pair is here if both of its halves are. Every convention
    /// preserves the frame pointer.
    pub preserved: RegSet,
    /// How many low bytes it preserves of each float or vector register among those.
    pub preserved_bytes: u8,
    /// Whether the callee pops its stack arguments.
    pub callee_pops: bool,
}

/// What the C ABI fixes, whatever the convention.
#[derive(Clone, Copy, Debug)]
pub struct Abi {
    /// The integer type as wide as a pointer.
    pub word: Type,
    /// The stack pointer.
    pub stack_pointer: PReg,
    /// The frame pointer, in functions that keep one.
    pub frame_pointer: PReg,
    /// Addresses the frame of a function whose stack is both dynamic and over-aligned.
    pub base_pointer: PReg,
    /// Registers that an embedder may pin, in order. C preserves them.
    pub pinned: &'static [PReg],
    /// Where a landing pad finds the exception and the selector.
    pub exception: [PReg; 2],
    /// Where a [`ResultAddress`](crate::Passing::ResultAddress) goes, unless it is an argument like any other.
    pub result_address: Option<PReg>,
    /// The alignment of the stack pointer at a call.
    pub stack_align: u32,
    /// Whether a later argument may take a register that an earlier one, sent to the stack, left free.
    pub back_fills: bool,
    /// Whether a [`Split`](crate::Passing::Split) integer starts in an even register.
    pub aligns_halves: bool,
    /// Whether native callers rely on an `i8` or `i16` result being extended.
    pub extends_results: bool,
    /// The least alignment of a by-value argument on the stack. Its size is padded to this, and is at least 8.
    pub by_value_align: u32,
    /// The DWARF column of the return address.
    pub return_column: u16,
    /// The bytes that a call instruction pushes.
    pub return_address_bytes: u32,
    /// `e_machine` in ELF.
    pub elf_machine: u16,
    /// `e_flags` in ELF.
    pub elf_flags: u32,
    /// The ELF symbols that mark the start of instructions, and of data among them.
    pub mapping_symbols: Option<[&'static str; 2]>,
    /// The ELF relocation type of a pointer in data.
    pub pointer_reloc: u32,
    /// The ELF relocation type of a 32-bit pc-relative address in data.
    pub relative_reloc: u32,
}

/// What legalising does with a generic operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Legality {
    /// Nothing: selection takes it.
    Legal,
    /// Extends its narrow integers to `i32`, and truncates the result.
    Promote,
    /// Rewrites it with other generic operations, or with a call to the C library.
    Expand,
    /// Calls this routine with its operands.
    Libcall(Libcall),
}

/// An operation that a target need not have: one on vectors, or an [optional](Opcode::is_optional) one on scalars.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Optional {
    /// What it does.
    pub opcode: Opcode,
    /// The type of its result.
    pub ty: Type,
    /// The type of its first use.
    pub from: Type,
    /// Its second use, such as the amount of a shift, is a `Const` or comes from a `splat`.
    pub uniform: bool,
}

impl Optional {
    /// The operation on operands of which only the type is known.
    pub const fn new(opcode: Opcode, ty: Type, from: Type) -> Optional {
        Optional { opcode, ty, from, uniform: false }
    }
}

/// Where in the pipeline a target's own passes go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// After legalising. These passes include `select`, and leave the function selected.
    Select,
    /// After tail duplication, just before allocation.
    BeforeAllocation,
    /// After allocation and the placing of prologues, before block layout.
    AfterAllocation,
}

/// Turns allocated functions into bytes, keeping its buffers between them.
pub trait Emitter {
    /// Fills `code`, which is empty, with `f` in its layout order. The calls of `f` are left as they are.
    fn emit(&mut self, f: &mut MachineFunction, cx: &mut PassContext<'_>, code: &mut Code) -> Result<()>;

    /// Assembly text for the function that was emitted last.
    fn assembly(&self, f: &MachineFunction, code: &Code, symbols: &Symbols) -> String;
}

/// A processor with its ABI. Passes know a target only through this.
pub trait Target: Send + Sync {
    /// The name on the command line and in the text form.
    fn name(&self) -> &'static str;

    /// An optional instruction set that the code may use and this process's processor lacks. A JIT refuses such code.
    fn missing_on_host(&self) -> Option<&'static str> {
        None
    }

    /// The optional instruction sets that the code may use, in any words. Cached code serves only where these are the same.
    fn extensions(&self) -> String {
        String::new()
    }

    /// What the C ABI fixes.
    fn abi(&self) -> &'static Abi;

    /// Where a convention puts things.
    fn convention(&self, conv: Conv) -> &'static Convention;

    /// The registers, classes and subregisters.
    fn registers(&self) -> &'static RegisterFile;

    /// The instruction table, by [`Opcode::row`].
    fn instructions(&self) -> &'static [InstDesc];

    /// The class of a value of a legal type, or `None` if legalising must split it. Without
    /// [`vector_bytes`](Self::vector_bytes), a vector type with a class is only loaded, stored, copied, passed and returned.
    fn class_for(&self, ty: Type) -> Option<RegClass>;

    /// The size of the widest vector that it computes with, at most 32, or zero if it works lane by lane.
    ///
    /// Each vector up to that size has a class if its lanes are numbers of 8 to 64 bits or `ptr`, and their count is a
    /// power of two above one. On those it selects `load`, `store`, `bitcast`, `select` by one condition, and the
    /// operations from `splat` on, with constant indices.
    fn vector_bytes(&self) -> u32 {
        0
    }

    /// Whether a vector is one argument or result. If not, each of its lanes is.
    fn passes_whole(&self, vector: Type) -> bool {
        self.class_for(vector).is_some()
    }

    /// Whether selection takes `operation`, whose types have classes. If not, legalising rewrites it.
    fn selects(&self, _operation: Optional) -> bool {
        false
    }

    /// What legalising does with `opcode`. `ty` is the type of its result, or of its first use if it has none or is a
    /// comparison; `from` is the type of its first use, or `ty`. Both have a class.
    fn legality(&self, opcode: Opcode, ty: Type, from: Type) -> Legality;

    /// Whether selection takes this `atomic_rmw`. If not, legalising makes it a loop around `cmpxchg`.
    fn updates_atomically(&self, update: RmwOp) -> bool {
        matches!(update, RmwOp::Xchg | RmwOp::Add | RmwOp::Sub)
    }

    /// Whether a load or store may have less than its natural alignment. If not, legalising splits it.
    fn allows_misaligned(&self) -> bool;

    /// How many simple instructions are worth running to avoid one branch.
    fn branch_cost(&self) -> u32 {
        3
    }

    /// The registers that allocation may use in `f`, before pinned ones and frame pointers are taken out. Pairs and
    /// their halves may both be here: allocation divides them.
    fn allocatable(&self, f: &MachineFunction) -> RegSet;

    /// Checks what the instruction table cannot say about a target instruction.
    fn verify(&self, _f: &MachineFunction, _inst: Inst) -> Result<()> {
        Ok(())
    }

    /// The target's own passes.
    fn passes(&self, phase: Phase, level: OptLevel) -> Vec<Box<dyn Pass>>;

    /// A new emitter.
    fn emitter(&self) -> Box<dyn Emitter>;

    /// Applies `reloc` to a function's `bytes`, which will run at `base`. `address` is that of the symbol, or of its
    /// table entry or stub where the relocation goes through one. Fails if that is out of reach.
    fn relocate(&self, bytes: &mut [u8], base: u64, reloc: &Reloc, address: u64) -> Result<()>;
}
