//! Memory, the stack and pinned registers.

use super::{Builder, IntoValue, Value};
use crate::{Flags, Opcode, Operand, Ordering, Region, RmwOp, StackKind, StackObjectData, Symbol, TrapCode, Type};

impl Builder {
    /// The `ptr` to `size` new bytes in the frame, at a multiple of `align`. The collector does not look there.
    pub fn stack_object(&mut self, size: u32, align: u32) -> Value {
        self.check_alignment(align);
        Operand::Stack(self.f.stack.push(StackObjectData { size, align, kind: StackKind::Local }), 0)
    }

    /// `pointer` plus a pointer-sized number of bytes. From a `ref` this makes a derived pointer, which moves with the
    /// object and may lie outside it.
    #[inline]
    pub fn ptr_add(&mut self, pointer: Value, bytes: impl IntoValue) -> Value {
        let ty = self.type_of(pointer);
        let bytes = self.typed(bytes, ty.with_lane(self.f.word), "a pointer's offset");
        let moved = |offset: i32| offset.checked_add(bytes.number()?.try_into().ok()?);
        let folded = match pointer {
            Operand::Symbol(symbol, offset) => moved(offset).map(|offset| Operand::Symbol(symbol, offset)),
            Operand::Stack(object, offset) => moved(offset).map(|offset| Operand::Stack(object, offset)),
            _ => None,
        };
        folded.unwrap_or_else(|| self.operation(Opcode::PTR_ADD, ty, &[pointer, bytes]))
    }

    /// `pointer`, declared to move with the object `base`. Only needed where it was not made from `base` here.
    pub fn derive(&mut self, pointer: Value, base: Value) -> Value {
        self.operation(Opcode::DERIVE, self.type_of(pointer), &[pointer, base])
    }

    /// The object that a derived pointer moves with. A base gives itself, and a constant null.
    pub fn base_of(&mut self, pointer: Value) -> Value {
        self.operation(Opcode::BASE_OF, self.type_of(pointer), &[pointer])
    }

    /// Says that the next load, store, copy or fill lies in `region`, as in `b.in_region(LENGTHS).load(ty, array, 8)`.
    #[inline]
    pub fn in_region(&mut self, region: Region) -> &mut Self {
        self.next_region = Some(region);
        self
    }

    /// Promises that a pointer parameter is [`noalias`](crate::MachineFunction::noalias). Past the 64th that says nothing.
    pub fn set_noalias(&mut self, param: usize) {
        self.f.noalias |= if param < 64 { 1 << param } else { 0 };
    }

    /// Promises that no collector changes the lowest `count` bits of a `ref`. Up to three are put to use. Since
    /// references then carry tags, the collector must also ignore a root that is a constant within 4,096 of zero.
    pub fn set_tag_bits(&mut self, count: u8) {
        self.f.tag_bits = count;
    }

    /// Reads a `ty` at `address + offset`, which is promised to be aligned for it. For any other alignment, and for
    /// volatile, atomic or constant memory, use [`with`](Self::with).
    #[inline]
    pub fn load(&mut self, ty: Type, address: Value, offset: i32) -> Value {
        self.default_flags(self.natural(ty));
        self.define(Opcode::LOAD, ty, &[address], &[Operand::Imm(offset.into())])
    }

    /// Writes `value` at `address + offset`, with the alignment and options of [`load`](Self::load).
    #[inline]
    pub fn store(&mut self, value: Value, address: Value, offset: i32) {
        self.default_flags(self.natural(self.type_of(value)));
        self.effect(Opcode::STORE, &[value, address], &[Operand::Imm(offset.into())]);
    }

    /// A load that may fault, as a free null check. The trap table gives `code` for its address.
    pub fn trapping_load(&mut self, ty: Type, address: Value, offset: i32, code: TrapCode) -> Value {
        self.default_flags(self.natural(ty)).trap = Some(code);
        self.load(ty, address, offset)
    }

    /// A store that may fault. The trap table gives `code` for its address.
    pub fn trapping_store(&mut self, value: Value, address: Value, offset: i32, code: TrapCode) {
        self.default_flags(self.natural(self.type_of(value))).trap = Some(code);
        self.store(value, address, offset);
    }

    /// Reads an aligned value atomically.
    pub fn atomic_load(&mut self, ty: Type, address: Value, ordering: Ordering) -> Value {
        self.default_flags(self.natural(ty)).ordering = ordering;
        self.load(ty, address, 0)
    }

    /// Writes an aligned value atomically.
    pub fn atomic_store(&mut self, value: Value, address: Value, ordering: Ordering) {
        self.default_flags(self.natural(self.type_of(value))).ordering = ordering;
        self.store(value, address, 0);
    }

    /// Atomically replaces an aligned integer of up to 64 bits by `op` of it and `value`. Gives the old integer.
    pub fn atomic_rmw(&mut self, op: RmwOp, address: Value, value: Value, ordering: Ordering) -> Value {
        let ty = self.type_of(value);
        self.default_flags(self.natural(ty)).ordering = ordering;
        self.define(Opcode::ATOMIC_RMW, ty, &[address, value], &[Operand::Rmw(op)])
    }

    /// Atomically stores `new` exactly when the memory holds `expected`. Gives what it held.
    pub fn cmpxchg(&mut self, address: Value, expected: Value, new: impl IntoValue, ordering: Ordering) -> Value {
        let ty = self.type_of(expected);
        let new = self.typed(new, ty, "the new value of `cmpxchg`");
        self.default_flags(self.natural(ty)).ordering = ordering;
        self.operation(Opcode::CMPXCHG, ty, &[address, expected, new])
    }

    /// A fence, as in C11.
    pub fn fence(&mut self, ordering: Ordering) {
        self.with(Flags { ordering, ..Flags::NONE }).effect(Opcode::FENCE, &[], &[]);
    }

    /// Copies a pointer-sized number of bytes between ranges that are the same or apart.
    pub fn memcpy(&mut self, to: Value, from: Value, bytes: impl IntoValue) {
        self.fill(Opcode::MEMCPY, to, from, bytes);
    }

    /// Copies bytes between ranges that may overlap.
    pub fn memmove(&mut self, to: Value, from: Value, bytes: impl IntoValue) {
        self.fill(Opcode::MEMMOVE, to, from, bytes);
    }

    /// Fills a range with an `i8`.
    pub fn memset(&mut self, to: Value, byte: impl IntoValue, bytes: impl IntoValue) {
        let byte = self.typed(byte, Type::I8, "the byte of `memset`");
        self.fill(Opcode::MEMSET, to, byte, bytes);
    }

    /// The `ptr` to new stack memory, whose size is known only at run time. It lasts until the function returns.
    pub fn alloca(&mut self, bytes: impl IntoValue, align: u32) -> Value {
        self.check_alignment(align);
        let bytes = self.typed(bytes, self.f.word, "a number of bytes");
        self.with(Flags::aligned(align)).operation(Opcode::ALLOCA, Type::PTR, &[bytes])
    }

    /// A mark for [`stack_restore`](Self::stack_restore).
    pub fn stack_save(&mut self) -> Value {
        self.operation(Opcode::STACK_SAVE, Type::PTR, &[])
    }

    /// Frees what [`alloca`](Self::alloca) made since the mark.
    pub fn stack_restore(&mut self, mark: Value) {
        self.effect(Opcode::STACK_RESTORE, &[mark], &[]);
    }

    /// This function's frame pointer.
    pub fn frame_address(&mut self) -> Value {
        self.operation(Opcode::FRAME_ADDRESS, Type::PTR, &[])
    }

    /// Where this function returns to.
    pub fn return_address(&mut self) -> Value {
        self.operation(Opcode::RETURN_ADDRESS, Type::PTR, &[])
    }

    /// Fills the target's `va_list` at `list` for this function's unnamed arguments.
    pub fn va_start(&mut self, list: Value) {
        if !self.f.signature.variadic {
            self.fail(format_args!("`va_start` is used in a function that is not variadic"));
        }
        self.effect(Opcode::VA_START, &[list], &[]);
    }

    /// The address of this thread's copy of a thread-local.
    pub fn thread_address(&mut self, symbol: Symbol) -> Value {
        self.operation(Opcode::THREAD_ADDRESS, Type::PTR, &[symbol.into()])
    }

    /// Keeps the target's first `count` pinned registers for the embedder: the function never allocates them, and
    /// only an unwinder that leaves it restores them. Every function that runs while they are in use needs this, whether or not it reads them.
    pub fn pin_registers(&mut self, count: u8) {
        self.f.pinned = self.f.pinned.max(count);
    }

    /// The pointer-sized value in a pinned register, which this also [pins](Self::pin_registers).
    pub fn get_pinned(&mut self, ty: Type, index: u8) -> Value {
        self.pin_registers(index.saturating_add(1));
        self.define(Opcode::GET_PINNED, ty, &[], &[Operand::Imm(index.into())])
    }

    /// Puts a pointer-sized value in a pinned register, where callees and the caller see it.
    pub fn set_pinned(&mut self, value: Value, index: u8) {
        self.pin_registers(index.saturating_add(1));
        self.effect(Opcode::SET_PINNED, &[value], &[Operand::Imm(index.into())]);
    }

    fn fill(&mut self, opcode: Opcode, to: Value, source: Value, bytes: impl IntoValue) {
        let bytes = self.typed(bytes, self.f.word, "a number of bytes");
        self.default_flags(Flags::NONE);
        self.effect(opcode, &[to, source, bytes], &[]);
    }

    #[inline]
    fn natural(&self, ty: Type) -> Flags {
        Flags::aligned(ty.lane().bytes(self.f.word).min(8))
    }

    #[inline]
    fn default_flags(&mut self, flags: Flags) -> &mut Flags {
        let flags = self.next_flags.get_or_insert(flags);
        flags.region = self.next_region.take().unwrap_or(flags.region);
        flags
    }

    fn check_alignment(&mut self, align: u32) {
        if !align.is_power_of_two() {
            self.fail(format_args!("the alignment {align} is not a power of two"));
        }
    }
}
