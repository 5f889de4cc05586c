//! What happens to a frame whose function has been invalidated, when its callee returns or throws.
//!
//! The byte that the call returns to traps, and the signal handler makes the call wait instead. The frame is then as it
//! was during the call, so the runtime's handler can read it and collect. Afterwards it is dropped.

use std::cell::Cell;

use tiedown_mir::limits::MAX_INVALIDATED_RESULTS as RESULTS;

use super::cursor::{Cursor, read};
use super::{Frame, Frames, Stack, Throw, Until, catch, throw};
use crate::Function;
use crate::arch::{self, EXCEPTION, FLOAT_RESULTS, INT_RESULTS, WaitingCall};

/// Finishes the work of an invalidated frame. What it gives is what the frame's function returns, or throws.
pub type InvalidationHandler = fn(&Invalidated<'_>) -> Result<Results, Throw>;

/// The bits of a call's results. Floats are counted apart from the rest, and bits beyond a result's type are undefined.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Results {
    ints: [u64; RESULTS],
    floats: [u64; RESULTS],
}

impl Results {
    /// These integers, pointers and references.
    ///
    /// # Panics
    /// If there are more than [`MAX_INVALIDATED_RESULTS`](tiedown_mir::limits::MAX_INVALIDATED_RESULTS).
    pub fn of_ints(ints: &[u64]) -> Results {
        let mut results = Results::default();
        results.ints[..ints.len()].copy_from_slice(ints);
        results
    }

    /// The same with floats of these bits too.
    pub fn with_floats(mut self, floats: &[u64]) -> Results {
        self.floats[..floats.len()].copy_from_slice(floats);
        self
    }

    /// The integer, pointer or reference that has `index` such results before it.
    pub fn int(&self, index: usize) -> u64 {
        self.ints[index]
    }

    /// The float that has `index` floats before it.
    pub fn float(&self, index: usize) -> u64 {
        self.floats[index]
    }
}

/// A frame of an invalidated function, whose call has just ended.
#[derive(Debug)]
pub struct Invalidated<'a> {
    frames: Vec<Frame<'a>>,
    function: Function,
    outcome: Result<Results, Throw>,
}

impl<'a> Invalidated<'a> {
    /// The frame, with the call's id and deopt values. It is on the stack until the handler returns, so its references
    /// stay alive and current.
    pub fn frame(&self) -> &Frame<'a> {
        &self.frames[0]
    }

    /// That frame, and then each that it was [inlined](Frame::is_inlined) into. The handler finishes all of them.
    pub fn frames(&self) -> &[Frame<'a>] {
        &self.frames
    }

    /// The function.
    pub fn function(&self) -> &Function {
        &self.function
    }

    /// What the callee returned or threw. A reference in it is no root, so take it before anything can collect.
    pub fn outcome(&self) -> Result<Results, Throw> {
        self.outcome
    }
}

thread_local! {
    static THROWN: Cell<bool> = const { Cell::new(false) };
}

/// Says that this thread is about to reach an invalidated return address with an exception, as it would a pad.
pub(crate) fn arrive_by_throwing() {
    THROWN.set(true);
}

/// Runs the handler for the frame that `call` has returned to, and then leaves that frame.
///
/// # Safety
/// The signal handler made the call wait, and no native frame since has anything to drop.
pub(crate) unsafe fn divert(call: &WaitingCall) -> ! {
    let stack = Stack::at(Cursor::above(call.cfa(), call.registers()));
    let value = |register| stack.top.register(register) as u64;
    let outcome = match THROWN.take() {
        true => Err(Throw { exception: value(EXCEPTION[0]) as usize, selector: value(EXCEPTION[1]) as i32 }),
        false => Ok(Results { ints: INT_RESULTS.map(value), floats: FLOAT_RESULTS.map(value) }),
    };
    let mut frames = Frames::new(&stack, Until::Native { passed_below: usize::MAX });
    let mut inlined = Vec::new();
    while inlined.last().is_none_or(Frame::is_inlined) {
        inlined.push(frames.next().and_then(Result::ok).expect("a call returns to a frame"));
    }
    let function = Function::at(inlined[0].function()).expect("a function stays while it has a frame");
    let (handler, popped) = (function.invalidation_handler().expect("it was invalidated"), function.popped_bytes());
    let finished = catch(|| handler(&Invalidated { frames: inlined, function, outcome })).flatten();

    _ = frames.advance();
    let (mut machine, cfa) = (frames.cursor().machine(), frames.cursor().sp());
    // SAFETY: the caller waits in its call, and the runtime has promised that these are the function's results.
    unsafe {
        match finished {
            Ok(Results { ints, floats }) => {
                let results = INT_RESULTS.into_iter().zip(ints).chain(FLOAT_RESULTS.into_iter().zip(floats));
                results.for_each(|(register, bits)| machine.words(register)[0] = bits as usize);
                machine.resume(cfa + popped, read(cfa.wrapping_add_signed(arch::RETURN_ADDRESS_OFFSET as isize)))
            }
            Err(Throw { exception, selector }) => {
                machine.replace_callee(cfa, throw::from_callee as *const () as usize, [exception, selector as usize])
            }
        }
    }
}
