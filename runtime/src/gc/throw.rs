//! Throwing from a runtime function to an invoke's pad.
//!
//! Across JIT frames a throw is a walk and a jump. Across native frames, which may have things to drop, it travels as
//! a Rust panic that prints nothing.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use tiedown_codegen::maps::StackMap;
use tiedown_mir::Conv;

use super::{Frames, Until};
use crate::arch::{EXCEPTION, stack_pointer};

/// The two values that a landing pad receives. They mean whatever the front end wants.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Throw {
    /// The invoke's exception result, which the invoke takes as a `ref` if it is an object. It is no root on the way, so
    /// where a destructor that the throw passes may collect, throw a handle.
    pub exception: usize,
    /// The invoke's selector result.
    pub selector: i32,
}

/// Runs `body`, which calls JIT code, and gives the throw that no pad within it took.
pub fn catch<R>(body: impl FnOnce() -> R) -> Result<R, Throw> {
    catch_unwind(AssertUnwindSafe(body)).map_err(|payload| match payload.downcast() {
        Ok(throw) => *throw,
        Err(panic) => resume_unwind(panic),
    })
}

/// Gives the value of `result`, or goes to the pad of the innermost invoke, whatever its clauses. If native code is
/// nearer than any invoke, this unwinds to a [`catch`] instead. [`runtime_function!`](crate::runtime_function) is the
/// safe way to use it.
///
/// # Safety
/// JIT code made the innermost native call, and no native frame since then has anything to drop.
#[inline]
pub unsafe fn or_throw<R>(result: Result<R, Throw>) -> R {
    // SAFETY: the caller's promise.
    result.unwrap_or_else(|throw| unsafe { deliver(throw, usize::MAX) })
}

/// As [`or_throw`], but it passes no native frame beyond its caller's that may have something to drop. Those are there
/// when JIT code reached the caller by a tail call.
///
/// # Safety
/// The caller has nothing to drop.
#[doc(hidden)]
#[inline(always)]
pub unsafe fn return_or_throw<R>(result: Result<R, Throw>) -> R {
    match result {
        Ok(value) => value,
        // SAFETY: the caller's promise. This function is always part of its caller, and has its stack pointer.
        Err(throw) => unsafe { deliver(throw, stack_pointer()) },
    }
}

/// Throws from where a callee that has been dropped was.
///
/// # Safety
/// It stands in place of a JIT function.
pub(super) unsafe extern "C-unwind" fn from_callee(exception: usize, selector: i32) {
    // SAFETY: this frame has nothing to drop.
    unsafe { return_or_throw(Err(Throw { exception, selector })) }
}

/// # Safety
/// The native frames whose stack pointer is at most `passed_below` have nothing to drop.
#[cold]
unsafe fn deliver(throw: Throw, passed_below: usize) -> ! {
    super::walk(|stack| {
        let mut frames = Frames::new(stack, Until::Native { passed_below });
        while let Ok(Some((cursor, site))) = frames.advance() {
            let is_lost = |map: &StackMap<'_>| cursor.faulted && map.pad.is_none() && map.conv() == Conv::PreserveAll;
            if site.is_invalidated() && !site.map().is_some_and(is_lost) {
                let mut machine = cursor.machine();
                let thrown = EXCEPTION.into_iter().zip([throw.exception, throw.selector as usize]);
                thrown.for_each(|(register, value)| machine.words(register)[0] = value);
                super::arrive_by_throwing();
                // SAFETY: as below. The return address traps.
                unsafe { machine.resume(cursor.sp(), site.return_address) }
            }
            if let Some(pad) = site.map().and_then(|map| map.pad) {
                // SAFETY: JIT frames own nothing, the walk owns nothing, and the caller answers for the rest.
                unsafe { cursor.land(site.start + pad as usize, throw.exception, throw.selector) }
            }
        }
    });
    resume_unwind(Box::new(throw))
}

/// Declares functions for JIT code to call, whose bodies may [`walk`](crate::gc::walk) the stack and may fail with a
/// [`Throw`](crate::gc::Throw).
///
/// The body returns, and drops what it owns, before the throw goes to the innermost invoke's pad. A throw that comes
/// out of JIT code which the body itself called is passed on in the same way.
///
/// ```
/// use tiedown::gc::Throw;
///
/// tiedown::runtime_function! {
///     /// Throws the dividend if the divisor is zero.
///     fn divide(a: u64, b: u64) -> Result<u64, Throw> {
///         a.checked_div(b).ok_or(Throw { exception: a as usize, selector: 1 })
///     }
/// }
///
/// let for_the_jit: unsafe extern "C-unwind" fn(u64, u64) -> u64 = divide;
/// ```
#[macro_export]
macro_rules! runtime_function {
    ($($(#[$meta:meta])* $vis:vis fn $name:ident($($arg:ident: $ty:ty),* $(,)?) -> Result<$ok:ty, $error:ty> $body:block)*) => {$(
        $(#[$meta])*
        ///
        /// # Safety
        /// Only JIT code may call it.
        $vis unsafe extern "C-unwind" fn $name($($arg: $ty),*) -> $ok {
            fn body($($arg: $ty),*) -> ::core::result::Result<$ok, $error> $body
            let result = $crate::gc::catch(move || body($($arg),*)).flatten();
            // SAFETY: the body has dropped all that it owned.
            unsafe { $crate::gc::return_or_throw(result) }
        }
    )*};
}
