//! Runs bytecode, from the start of a function or from the op where compiled code gave up.

use crate::bytecode::{MAX_PARAMS, Op, Operator, Reg};
use crate::heap::{self, ARRAY, Value};
use crate::profile::assign;
use crate::runtime::{Vm, apply, arithmetic, element, fail};

impl Vm<'_> {
    /// Calls a closure, which comes first in `values`, in whichever tier it has reached.
    pub fn call(&self, values: [Value; 1 + MAX_PARAMS]) -> Value {
        let number = values[0].function().expect("the caller has checked the closure");
        self.call_compiled(number, values).unwrap_or_else(|| {
            let count = 1 + self.program.functions[number].params;
            self.interpret(number, 0, (0..).zip(values).take(count))
        })
    }

    /// Runs function `number` from op `pc` to its end, with these values in its registers.
    pub fn interpret(&self, number: usize, mut pc: usize, values: impl Iterator<Item = (Reg, Value)>) -> Value {
        let (function, base) = (&self.program.functions[number], self.top.get());
        let frame =
            self.stack.get(base..base + function.registers).filter(|_| &raw const base as usize > self.stack_limit);
        let frame = frame.unwrap_or_else(|| fail(function.lines[0], "calls are nested too deeply"));
        frame.iter().for_each(|register| register.set(Value(0)));
        self.top.set(base + frame.len());
        let get = |reg: Reg| frame[usize::from(reg)].get();
        let set = |reg: Reg, value: Value| frame[usize::from(reg)].set(value);
        let capture = |closure: Reg, index: u16| {
            &get(closure).object().expect("it is a closure").1[heap::CAPTURES + usize::from(index)]
        };
        values.for_each(|(reg, value)| set(reg, value));
        let result = loop {
            let here = pc;
            pc += 1;
            match function.code[here] {
                Op::Int { to, value } => set(to, Value::int(value)),
                Op::Move { to, from } => set(to, get(from)),
                Op::Global { to, index } => set(to, self.globals[index as usize].value.get()),
                Op::SetGlobal { index, from } => assign(self, index, get(from)),
                Op::Capture { to, index } => set(to, capture(0, index).get()),
                Op::SetCapture { closure, index, from } => capture(closure, index).set(get(from)),
                Op::Apply { to, operator, a, b } => {
                    let (a, b) = (get(a), get(b));
                    // The cases that compiled code does inline.
                    let usual = match operator {
                        Operator::Index => {
                            a.elements(ARRAY).and_then(|elements| element(elements, b)).map(|cell| cell.get())
                        }
                        Operator::Length => a.elements(ARRAY).map(|elements| Value::int(elements.len() as i64)),
                        _ => a.as_int().zip(b.as_int()).and_then(|(a, b)| arithmetic(operator, a, b)),
                    };
                    let result = usual.unwrap_or_else(|| {
                        self.note_unusual(number, here);
                        apply(self, operator, a, b, function.lines[here])
                    });
                    set(to, result);
                }
                Op::SetIndex { array, index, from } => {
                    let place = get(array).elements(ARRAY).and_then(|elements| element(elements, get(index)));
                    place
                        .unwrap_or_else(|| fail(function.lines[here], "there is no such element to assign"))
                        .set(get(from));
                }
                Op::Call { to, count, values } => {
                    let closure = get(values[0]);
                    match closure.elements(heap::closure_header(count.into())).and(closure.function()) {
                        Some(callee) => self.note_callee(number, here, callee),
                        None => fail(function.lines[here], &format!("this is not a function of {count} arguments")),
                    }
                    set(to, self.call(values.map(get)));
                }
                Op::Jump { target } if target as usize > here => pc = target as usize,
                Op::Jump { target } => match self.loop_compiled(number, target as usize, frame) {
                    None => pc = target as usize,
                    Some(Ok(result)) => break result,
                    Some(Err(activation)) => {
                        pc = activation.pc;
                        activation.registers.into_iter().for_each(|(reg, value)| set(reg, value));
                    }
                },
                Op::JumpIfZero { value, target } if get(value) == Value(0) => pc = target as usize,
                Op::JumpIfZero { .. } => {}
                Op::Return { value } => break get(value),
            }
        };
        self.top.set(base);
        result
    }
}
