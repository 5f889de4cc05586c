//! Hands a compiled frame back to the interpreter, when a guard fails or the code has been invalidated.
//!
//! Each guard and call has an id that says where in the bytecode it is, and deopt values: the address of the VM, and then
//! the registers that [`saved_registers`] lists. One machine frame holds one such state for each inlined function.

use tiedown::gc::{self, Invalidated, Results, Throw};

use crate::bytecode::Reg;
use crate::heap::Value;
use crate::runtime::Vm;

/// A function in mid-run, as the interpreter takes it.
pub struct Activation {
    pub pc: usize,
    pub registers: Vec<(Reg, Value)>,
}

/// When the interpreter takes over from an op.
#[derive(Clone, Copy)]
pub enum Moment {
    /// At a guard. The interpreter runs the op.
    Before,
    /// When the op's call returns. The interpreter stores the result, and goes on.
    After,
}

pub fn site_id(function: usize, pc: usize) -> u64 {
    (function as u64) << 32 | pc as u64
}

/// The registers that the interpreter will need. Each is kept alive up to that point, so there should be no more.
pub fn saved_registers(vm: &Vm<'_>, function: usize, pc: usize, moment: Moment) -> Vec<Reg> {
    let (live, written) = match moment {
        Moment::Before => (&vm.live(function)[pc], None),
        Moment::After => (&vm.live(function)[pc + 1], vm.program.functions[function].code[pc].registers().0),
    };
    live.iter().copied().filter(|&reg| Some(reg) != written).collect()
}

/// Called by a guard that has failed.
pub extern "C-unwind" fn guard_failed(vm: &Vm<'_>) -> Value {
    vm.counts.borrow_mut().deopts += 1;
    vm.tiers.countdown.set(vm.settings.fail_every.unwrap_or(0));
    finish(vm, None)
}

/// Called in place of a return into code that has been invalidated.
pub fn callee_returned(invalidated: &Invalidated<'_>) -> Result<Results, Throw> {
    let address = invalidated.frame().deopt_value(0).expect("every call has a state").bits as usize;
    // SAFETY: the VM outlives its code.
    let vm = unsafe { &*(address as *const Vm<'_>) };
    vm.counts.borrow_mut().abandoned += 1;
    let returned = Value(invalidated.outcome()?.int(0) as i64);
    Ok(Results::of_ints(&[finish(vm, Some(returned)).0 as u64]))
}

/// Finishes the functions of the innermost machine frame, from the inside out. `returned` is what the innermost one's
/// call gave, if it was in a call.
fn finish(vm: &Vm<'_>, mut returned: Option<Value>) -> Value {
    for depth in 0.. {
        // Finishing one function may move objects, so the values of the next are read only now.
        let (id, values, is_inlined, code) = gc::walk(|stack| {
            let frame = stack.frames().nth(depth).expect("compiled code is waiting")?;
            let values = frame.deopt_values().skip(1).map(|value| Ok(Value(value?.bits as i64)));
            let id = frame.map().expect("it is in a call").id;
            Ok::<_, tiedown::Error>((
                id,
                values.collect::<tiedown::Result<Vec<_>>>()?,
                frame.is_inlined(),
                frame.function(),
            ))
        })
        .expect("a frame keeps its deopt values");
        let (function, pc) = ((id >> 32) as usize, id as u32 as usize);
        let moment = if returned.is_some() { Moment::After } else { Moment::Before };
        let result = vm.program.functions[function].code[pc].registers().0.zip(returned);
        let registers = saved_registers(vm, function, pc, moment).into_iter().zip(values).chain(result).collect();
        let activation = Activation { pc: pc + usize::from(returned.is_some()), registers };

        if !is_inlined && vm.is_loop_code(function, code) {
            // The interpreter's frame is still there. A new one for each failure would fill the stack.
            vm.tiers.resumption.set(Some(activation));
            return Value::default();
        }
        vm.counts.borrow_mut().inlined_deopts += u64::from(is_inlined);
        let value = vm.interpret(function, activation.pc, activation.registers.into_iter());
        if !is_inlined {
            return value;
        }
        returned = Some(value);
    }
    unreachable!("the outermost function is not inlined")
}
