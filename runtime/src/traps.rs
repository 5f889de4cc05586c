//! Traps and stack overflow as values.
//!
//! ```
//! use tiedown::mir::{Flags, Signature, TrapCode, Type, builder::Builder};
//! use tiedown::traps::{self, Cause};
//! # use tiedown::{Context, Jit, OptLevel, Pipeline};
//! # let (jit, mut b) = (Jit::new()?, Builder::new(Type::I64));
//!
//! let (divide, by_zero) = (jit.declare_function("divide")?, TrapCode::new(1));
//! b.start("divide", divide, &Signature::new(&[Type::I64; 2], &[Type::I64]));
//! let (x, y) = (b.param(0), b.param(1));
//! let quotient = b.with(Flags { trap: by_zero, ..Flags::NONE }).udiv(x, y);
//! b.ret(&[quotient]);
//! jit.define(&mut Context::new(&Pipeline::host(OptLevel::O2)), b.finish()?)?;
//!
//! let scope = jit.enter();
//! let divide = unsafe { scope.get::<extern "C-unwind" fn(u64, u64) -> u64>(divide) }?;
//! let trap = traps::catch(|| divide(1, 0)).unwrap_err();
//! assert_eq!(trap.cause, Cause::Trap(by_zero));
//! assert_eq!(trap.backtrace[0].function.name(), "divide");
//! # Ok::<(), tiedown::Error>(())
//! ```
//!
//! The signal handler is installed when something first needs it. It runs on an alternate stack, and passes every
//! signal that is not its own to the handler that was there before.

use std::ffi::{c_int, c_void};
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use tiedown_mir::{Error, Result, SourcePos, TrapCode};

use crate::Function;
use crate::arch::{self, Interrupted};
use crate::gc::{self, Stack};
use crate::jit::Body;
use crate::os::signals::{self, Fault};

/// The most frames in a [`Trap`]'s backtrace.
pub const MAX_BACKTRACE: usize = 256;

/// What ended a call within [`catch`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Trap {
    /// What happened.
    pub cause: Cause,
    /// The address that a bad access could not reach.
    pub address: Option<usize>,
    /// The innermost JIT frames within the [`catch`], innermost first.
    pub backtrace: Vec<Location>,
}

/// Why a [`Trap`] happened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// A `trap`, a division, an access with a trap code, a stack limit or [`raise`].
    Trap(Option<TrapCode>),
    /// JIT code reached the page that guards its stack.
    StackOverflow,
}

/// A place in JIT code. It keeps its function's memory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    /// The function.
    pub function: Function,
    /// An address within the instruction that trapped, or within the call.
    pub address: usize,
}

impl Location {
    /// The instruction's source position.
    pub fn position(&self) -> Option<SourcePos> {
        self.function.position_at(self.address)
    }
}

impl fmt::Display for Trap {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.cause {
            Cause::Trap(Some(code)) => write!(out, "trap with code {code}"),
            Cause::Trap(None) => out.write_str("trap"),
            Cause::StackOverflow => out.write_str("stack overflow"),
        }?;
        self.backtrace.first().map_or(Ok(()), |place| write!(out, " in @{}", place.function.name()))
    }
}

impl std::error::Error for Trap {}

/// Runs `body`, which calls JIT code through pointers that can unwind, and gives the trap that ends it, if one does.
///
/// The innermost JIT frames are dropped with no pad run. From there the trap travels as a Rust panic that prints
/// nothing. A bad access with no trap code is not caught, and nor is a stack overflow in native code.
///
/// # Panics
/// If [`prepare_thread`] fails.
pub fn catch<R, F: FnOnce() -> R>(body: F) -> Result<R, Trap> {
    unsafe extern "C-unwind" fn run<R, F: FnOnce() -> R>(state: *mut ()) {
        // SAFETY: `catch` passes a pointer to its own state, of this type.
        let (body, result) = unsafe { &mut *state.cast::<(Option<F>, Option<R>)>() };
        *result = body.take().map(|body| body());
    }
    prepare_thread().unwrap_or_else(|error| panic!("{error}"));
    let mut state = (Some(body), None::<R>);
    // SAFETY: `run` gets the state that it expects.
    match catch_unwind(AssertUnwindSafe(|| unsafe { arch::catching((&raw mut state).cast(), run::<R, F>) })) {
        Ok(()) => Ok(state.1.expect("`catching` calls `run`")),
        Err(payload) => Err(*payload.downcast().unwrap_or_else(|panic| resume_unwind(panic))),
    }
}

/// Traps from a function that JIT code has called, which can unwind. Outside a [`catch`] this is a silent panic.
pub fn raise(code: TrapCode) -> ! {
    let backtrace = gc::walk(|stack| backtrace(stack).0);
    resume_unwind(Box::new(Trap { cause: Cause::Trap(Some(code)), address: None, backtrace }))
}

/// Installs the signal handler, and gives this thread an alternate stack for it. [`catch`] does this, so only a thread
/// that resumes a coroutine within another thread's `catch` needs to.
#[inline]
pub fn prepare_thread() -> Result<()> {
    install()?;
    signals::provide_stack().map_err(|error| Error::system(format!("cannot make a stack for signals: {error}")))
}

#[inline]
pub(crate) fn install() -> Result<()> {
    signals::install().map_err(|error| Error::system(format!("cannot install the handler of traps: {error}")))
}

/// A stack limit for this thread that leaves `spare_bytes` for native code, and for the trap to travel in.
pub fn stack_limit(spare_bytes: usize) -> Result<usize> {
    let end =
        signals::stack_end().map_err(|error| Error::system(format!("cannot find the thread's stack: {error}")))?;
    Ok(end.saturating_add(spare_bytes))
}

/// What Tiedown's signal handler does, for a handler of yours that takes its place. If this gives true, return.
///
/// # Safety
/// These are the arguments of a running handler that has `SA_SIGINFO`.
pub unsafe fn handle(signal: c_int, info: *mut c_void, context: *mut c_void) -> bool {
    // SAFETY: as the caller promises. A function stays loaded while a thread is in it.
    unsafe {
        let (Some(fault), mut thread) = (Fault::of(signal, info), Interrupted::new(context)) else { return false };
        let Some(body) = Body::at(thread.pc()) else { return false };
        match fault {
            Fault::Access(_) if let Some(continuation) = body.continuation_at(thread.pc()) => {
                thread.jump(continuation);
                return true;
            }
            Fault::Illegal if body.divert(&mut thread) => return true,
            _ => {}
        }
        let cause = match (body.trap_at(thread.pc()), fault) {
            (None, Fault::Access(address)) if arch::is_at_stack_top(address, thread.sp()) => Cause::StackOverflow,
            (None, Fault::Access(_)) => return false,
            (code, _) => Cause::Trap(code),
        };
        signals::has_stack() && send_to_catch(&mut thread, cause, fault)
    }
}

/// For a signal handler of yours: if the thread is in JIT code, it goes on in `routine` as if the instruction that
/// faulted had called that with its own address. If this gives true, return.
///
/// `routine` may collect, and must throw or panic. The function that faulted has no roots, since it cannot go on.
///
/// # Safety
/// `context` is the third argument of a running handler that has `SA_SIGINFO`, for a signal that an instruction raised.
/// `routine` does not return.
pub unsafe fn call_from_fault(context: *mut c_void, routine: unsafe extern "C-unwind" fn(usize)) -> bool {
    // SAFETY: as the caller promises. A function stays loaded while a thread is in it.
    unsafe {
        let mut thread = Interrupted::new(context);
        Body::at(thread.pc()).map(|_| thread.call(routine as usize)).is_some()
    }
}

/// Has the thread drop its innermost JIT frames and start the panic, if there is a [`catch`] for it. The thread was in
/// JIT code, so it holds no lock of the allocator's or of this crate's.
#[inline(never)]
fn send_to_catch(thread: &mut Interrupted<'_>, cause: Cause, fault: Fault) -> bool {
    unsafe extern "C-unwind" fn start(trap: *mut Trap) -> ! {
        // SAFETY: it is the box from below.
        resume_unwind(unsafe { Box::from_raw(trap) })
    }
    let stack = Stack::interrupted(thread);
    let ((backtrace, true), Some((call, registers))) = (backtrace(&stack), stack.native_caller()) else { return false };
    let address = if let Fault::Access(address) = fault { Some(address) } else { None };
    let trap = Box::into_raw(Box::new(Trap { cause, address, backtrace }));
    thread.replace_callee(call, registers, start as *const () as usize, trap.expose_provenance());
    true
}

/// The frames within the innermost [`catch`], and whether there is one.
fn backtrace(stack: &Stack<'_>) -> (Vec<Location>, bool) {
    let mut backtrace = Vec::new();
    let is_caught = stack.within_catch(|address| {
        let function = (backtrace.len() < MAX_BACKTRACE).then(|| Function::at(address)).flatten();
        backtrace.extend(function.map(|function| Location { function, address }));
    });
    (backtrace, is_caught)
}
