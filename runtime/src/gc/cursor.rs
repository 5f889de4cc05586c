//! A place on a stack, with the registers that a frame there would see.

use std::ptr;

use tiedown_codegen::maps::{Address, FrameLayout, Place, Register};

use crate::arch::{self, CALLEE_SAVED, Interrupted, Machine, REGISTERS, RegisterBits, STACK_POINTER, Saved};

/// A set of registers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Registers(RegisterBits);

impl Registers {
    #[inline]
    pub(crate) fn contains(self, register: Register) -> bool {
        self.0 >> register & 1 != 0
    }

    pub(crate) fn is_empty(self) -> bool {
        self.0 == 0
    }
}

impl FromIterator<Register> for Registers {
    fn from_iter<I: IntoIterator<Item = Register>>(registers: I) -> Self {
        Registers(registers.into_iter().fold(0, |bits, register| bits | 1 << register))
    }
}

/// A frame that is waiting in a call.
///
/// Every cursor comes from [`with_cursor`] or a signal, and is moved only by a frame's own description. So its addresses
/// are those of live frames, which is what makes the reads here safe.
#[derive(Clone, Copy, Debug)]
pub(super) struct Cursor {
    /// The call's return address, or zero beyond the outermost frame.
    pc: usize,
    sp: usize,
    /// The address that holds each register's value for this frame, or zero if no callee saved it.
    homes: [usize; REGISTERS],
    /// The registers that this frame's direct callee saved.
    fresh: Registers,
    /// The registers that an inner function pins. Their homes are read if it is unwound, but not when it returns.
    pub(super) pinned_within: Registers,
    /// An inner function faulted, so only the registers that an unwinder restores are still needed.
    pub(super) faulted: bool,
}

/// The word at an address that a [`Cursor`] gave.
#[inline]
pub(super) fn read(address: usize) -> usize {
    // SAFETY: see `Cursor`. It is volatile because the compiler does not know that these frames are shared.
    unsafe { ptr::with_exposed_provenance::<usize>(address).read_volatile() }
}

/// # Safety
/// A [`Cursor`] gave `address`, and its frame can go on with `value` there.
#[inline]
pub(super) unsafe fn write(address: usize, value: usize) {
    // SAFETY: the caller's promise.
    unsafe { ptr::with_exposed_provenance_mut::<usize>(address).write_volatile(value) }
}

impl Cursor {
    /// Beyond the outermost frame.
    pub(super) const END: Cursor =
        Cursor { pc: 0, sp: 0, homes: [0; _], fresh: Registers(0), pinned_within: Registers(0), faulted: false };

    /// At the instruction that a thread was about to run, which appears as a call that returns to its second byte.
    pub(super) fn interrupted(thread: &Interrupted<'_>) -> Cursor {
        let mut cursor = Cursor { pc: thread.pc().wrapping_add(1), sp: thread.sp(), ..Cursor::END };
        thread.homes().for_each(|(register, home)| cursor.homes[usize::from(register)] = home);
        cursor
    }

    /// At the caller of the frame with this CFA, which has its registers in `saved`.
    pub(super) fn above(cfa: usize, saved: impl Iterator<Item = (Register, usize)>) -> Cursor {
        let mut cursor = Cursor::END;
        cursor.step(cfa, saved);
        cursor
    }

    #[inline]
    pub(super) fn pc(&self) -> usize {
        self.pc
    }

    pub(super) fn sp(&self) -> usize {
        self.sp
    }

    pub(super) fn finish(&mut self) {
        self.pc = 0;
    }

    /// A register's value plus an offset. The register is the stack pointer or is callee-saved.
    #[inline]
    pub(super) fn address(&self, Address { register, offset }: Address) -> usize {
        let base = if register == STACK_POINTER { self.sp } else { read(self.homes[usize::from(register)]) };
        base.wrapping_add_signed(offset as isize)
    }

    /// Whether [`address`](Self::address) knows this register in every frame.
    pub(super) fn always_knows(register: Register) -> bool {
        register == STACK_POINTER || CALLEE_SAVED.contains(&register)
    }

    /// The address that holds what the frame keeps in `place`, unless that is a register which no callee saved.
    #[inline]
    pub(super) fn home(&self, place: Place) -> Option<usize> {
        match place {
            Place::Memory(address) => Some(self.address(address)),
            Place::Register(register) => Some(self.homes[usize::from(register)]).filter(|&home| home != 0),
        }
    }

    /// The value of a callee-saved register.
    pub(super) fn value(&self, register: Register) -> usize {
        self.address(Address { register, offset: 0 })
    }

    /// The low word of a register, or zero if it is not known.
    pub(super) fn register(&self, register: Register) -> usize {
        self.home(Place::Register(register)).map_or(0, read)
    }

    /// Every register that is known.
    pub(super) fn machine(&self) -> Machine {
        let mut machine = Machine::default();
        for (register, &home) in (0..).zip(&self.homes).filter(|&(_, &home)| home != 0) {
            let addresses = (home..).step_by(size_of::<usize>());
            machine.words(register).iter_mut().zip(addresses).for_each(|(word, address)| *word = read(address));
        }
        machine
    }

    /// The values of [`CALLEE_SAVED`].
    pub(super) fn callee_saved(&self) -> [usize; CALLEE_SAVED.len()] {
        CALLEE_SAVED.map(|register| self.value(register))
    }

    /// Whether the direct callee saved this register.
    pub(super) fn is_fresh(&self, register: Register) -> bool {
        self.fresh.contains(register)
    }

    /// Moves to the caller, given this frame's CFA and the addresses where it saved registers.
    #[inline]
    pub(super) fn step(&mut self, cfa: usize, saved: impl Iterator<Item = (Register, usize)>) {
        self.step_to(read(cfa.wrapping_add_signed(arch::RETURN_ADDRESS_OFFSET as isize)), cfa, saved);
    }

    /// The same for a frame that may keep its return address elsewhere.
    #[inline]
    pub(super) fn step_to(&mut self, pc: usize, cfa: usize, saved: impl Iterator<Item = (Register, usize)>) {
        let moved = saved.map(|(register, home)| {
            self.homes[usize::from(register)] = home;
            register
        });
        self.fresh = moved.collect();
        // A link register holds no caller's return address.
        self.homes[usize::from(arch::RETURN_ADDRESS)] = 0;
        self.pinned_within.0 &= !self.fresh.0;
        (self.sp, self.pc) = (cfa, pc);
    }

    /// Moves from a JIT frame at a call to its caller.
    #[inline]
    pub(super) fn leave(&mut self, frame: &FrameLayout<'_>) {
        let cfa = self.address(frame.cfa);
        self.step(cfa, frame.saved().map(|(register, offset)| (register, cfa.wrapping_add_signed(offset as isize))));
    }

    /// Says where the link register of a frame that was interrupted is.
    pub(super) fn set_link_home(&mut self, home: usize) {
        self.homes[usize::from(arch::RETURN_ADDRESS)] = home;
    }

    /// Says where a register is, and whether only an unwinder would take it from there. Gives where it was.
    pub(super) fn set_pinned_home(&mut self, register: Register, home: usize, only_unwinding: bool) -> usize {
        self.pinned_within.0 = self.pinned_within.0 & !(1 << register) | RegisterBits::from(only_unwinding) << register;
        std::mem::replace(&mut self.homes[usize::from(register)], home)
    }

    /// Forgets the registers that no unwinder restores.
    pub(super) fn abandon(&mut self) {
        let others = (0..).zip(&mut self.homes).filter(|(register, _)| !CALLEE_SAVED.contains(register));
        others.for_each(|(_, home)| *home = 0);
        self.faulted = true;
    }

    /// Abandons the frames inside this one, and goes on at its landing pad.
    ///
    /// # Safety
    /// `pad` is the pad of this frame's call, and the abandoned frames have nothing to drop.
    pub(super) unsafe fn land(&self, pad: usize, exception: usize, selector: i32) -> ! {
        // SAFETY: the caller's promise.
        unsafe { arch::jump(&self.callee_saved(), self.sp, selector, pad, exception) }
    }
}

/// Calls `visit` with a cursor at this function's own frame. Whatever it writes to a register's home takes effect.
#[inline]
pub(super) fn with_cursor<R, F: FnOnce(Cursor) -> R>(visit: F) -> R {
    unsafe extern "C-unwind" fn enter<R, F: FnOnce(Cursor) -> R>(state: *mut (), saved: *mut Saved) {
        // SAFETY: `with_cursor` passes a pointer to its own state, of this type.
        let (visit, result) = unsafe { &mut *state.cast::<(Option<F>, Option<R>)>() };
        let first = saved.expose_provenance() + std::mem::offset_of!(Saved, registers);
        let homes = CALLEE_SAVED.into_iter().zip((first..).step_by(size_of::<usize>()));
        *result = visit.take().map(|visit| visit(Cursor::above(saved.addr() + size_of::<Saved>(), homes)));
    }
    let mut state = (Some(visit), None::<R>);
    // SAFETY: `enter` gets the state that it expects.
    unsafe { arch::with_saved((&raw mut state).cast(), enter::<R, F>) };
    state.1.expect("`with_saved` calls `enter`")
}
