//! The state of a running program, and what the interpreter and compiled code both call: operators and the collector.

use std::cell::{Cell, RefCell};
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use crate::bytecode::{Operator, Program};
use crate::heap::{self, ARRAY, Heap, STRING, Value};
use crate::profile::{Global, Profile, assign};
use crate::tiers::Tiers;
use crate::{Counts, Error, Settings};

pub const NATIVE_STACK_BYTES: usize = 32 << 20;
pub const MAX_LENGTH: i64 = 1 << 26;

pub struct Vm<'a> {
    pub program: &'a Program,
    pub settings: Settings,
    pub globals: Box<[Global]>,
    pub profiles: Vec<Profile>,
    /// The registers of the interpreter's frames, of which `top` are in use.
    pub stack: Box<[Cell<Value>]>,
    pub top: Cell<usize>,
    /// A call that finds the native stack below this address is too deep.
    pub stack_limit: usize,
    pub tiers: Tiers,
    pub counts: RefCell<Counts>,
    heap: Heap,
    output: RefCell<&'a mut dyn Write>,
}

/// Ends the program. It unwinds like a panic, through interpreted and compiled frames alike.
#[cold]
pub fn fail(line: u32, message: &str) -> ! {
    resume_unwind(Box::new(Error { line, message: message.to_owned() }))
}

impl<'a> Vm<'a> {
    pub fn new(program: &'a Program, settings: Settings, output: &'a mut dyn Write) -> Vm<'a> {
        Vm {
            program,
            settings,
            globals: vec![Global::default(); program.globals.len()].into(),
            profiles: program.functions.iter().map(Profile::new).collect(),
            stack: vec![Cell::new(Value(0)); 1 << 18].into(),
            top: Cell::new(0),
            // The rest is for the compiler and the collector.
            stack_limit: &raw const settings as usize - NATIVE_STACK_BYTES / 2,
            tiers: Tiers::new(program, settings),
            counts: RefCell::default(),
            heap: Heap::default(),
            output: RefCell::new(output),
        }
    }

    pub fn run(&self) -> Result<Counts, Error> {
        let finished = catch_unwind(AssertUnwindSafe(|| {
            // One scope lasts the whole run, so `Vm::install` says itself when old code is no longer running.
            let _scope = self.tiers.jit.enter();
            self.start_tiers();
            for (index, literal) in (0..).zip(&self.program.globals) {
                literal.iter().for_each(|text| assign(self, index, self.string(text)));
            }
            let main = Value::int(self.program.functions.len() as i64 - 1);
            self.call([apply(self, Operator::Closure, main, main, 0); _]);
        }));
        match finished {
            Ok(()) => Ok(Counts { code_bytes: self.tiers.jit.code_bytes(), ..*self.counts.borrow() }),
            Err(panic) => Err(*panic.downcast().unwrap_or_else(|panic| resume_unwind(panic))),
        }
    }

    /// Makes room for an object. Objects may move, so the `held` values come back up to date.
    fn reserve<const N: usize>(&self, length: usize, mut held: [Value; N]) -> [Value; N] {
        if self.heap.has_room(length) && !self.settings.collect_always {
            return held;
        }
        self.counts.borrow_mut().collections += 1;
        self.heap.collect(length, |forward| {
            held = held.map(forward);
            for root in self.globals.iter().map(|global| &global.value).chain(&self.stack[..self.top.get()]) {
                root.set(forward(root.get()));
            }
            // SAFETY: `forward` gives each object's new place, and leaves integers alone.
            tiedown::gc::walk(|stack| unsafe { stack.relocate(|word| forward(Value(word as i64)).0 as usize) })
                .expect("every frame has unwind information");
        });
        held
    }

    fn string(&self, text: &str) -> Value {
        let characters: Vec<_> = text.chars().map(|c| Value::int(u32::from(c).into())).collect();
        self.reserve(characters.len(), []);
        self.heap.place(STRING, characters.into_iter())
    }
}

/// Applies an operator to anything. Compiled code calls it for whatever it does not do inline.
pub extern "C-unwind" fn apply(vm: &Vm<'_>, operator: Operator, a: Value, b: Value, line: u32) -> Value {
    if let Some(result) = a.as_int().zip(b.as_int()).and_then(|(a, b)| arithmetic(operator, a, b)) {
        return result;
    }
    let sequence = |value: Value| value.elements(ARRAY).or(value.elements(STRING));
    let result = match operator {
        Operator::Add => a.elements(STRING).zip(b.elements(STRING)).map(|_| vm.string(&(show(a, 0) + &show(b, 0)))),
        Operator::Equal => {
            Some(truth(a == b || a.elements(STRING).is_some_and(|text| Some(text) == b.elements(STRING))))
        }
        Operator::Index => sequence(a).and_then(|elements| element(elements, b)).map(Cell::get),
        Operator::Length => sequence(a).map(|elements| Value::int(elements.len() as i64)),
        Operator::Array => a.as_int().filter(|length| (0..MAX_LENGTH).contains(length)).map(|length| {
            let [fill] = vm.reserve(length as usize, [b]);
            vm.heap.place(ARRAY, std::iter::repeat_n(fill, length as usize))
        }),
        Operator::Text => Some(vm.string(&show(a, 0))),
        Operator::Print => {
            let printed = writeln!(vm.output.borrow_mut(), "{}", show(a, 0));
            Some(printed.map_or_else(|error| fail(line, &error.to_string()), |()| a))
        }
        Operator::Closure => a.as_int().map(|number| {
            let function = &vm.program.functions[number as usize];
            let (length, code) = (heap::CAPTURES + function.captures, vm.tiers.functions[number as usize].address);
            vm.reserve(length, []);
            let values = (0..length).map(|index| if index == heap::CODE { Value(code as i64) } else { a });
            vm.heap.place(heap::closure_header(function.params), values)
        }),
        _ => None,
    };
    result.unwrap_or_else(|| fail(line, &format!("{operator:?} cannot take {} and {}", show(a, 2), show(b, 2))))
}

/// The result of an operator that makes an integer from integers. Integers wrap at 63 bits.
#[inline]
pub fn arithmetic(operator: Operator, a: i64, b: i64) -> Option<Value> {
    Some(Value::int(match operator {
        Operator::Add => a + b,
        Operator::Sub => a - b,
        Operator::Mul => a.wrapping_mul(b),
        Operator::Div => a.checked_div(b)?,
        Operator::Rem => a.checked_rem(b)?,
        Operator::And => a & b,
        Operator::Xor => a ^ b,
        Operator::Shr => a >> (b & 63),
        Operator::Less => (a < b).into(),
        Operator::LessOrEqual => (a <= b).into(),
        Operator::Equal => (a == b).into(),
        _ => return None,
    }))
}

#[inline]
pub fn element(elements: &[Cell<Value>], index: Value) -> Option<&Cell<Value>> {
    elements.get(index.as_int()? as usize)
}

fn truth(holds: bool) -> Value {
    Value::int(holds.into())
}

/// Arrays may hold themselves, so only a few levels are shown.
fn show(value: Value, depth: usize) -> String {
    let Some((header, elements)) = value.object() else { return (value.0 >> 1).to_string() };
    let elements = elements.iter().map(Cell::get);
    match header {
        STRING => elements.filter_map(|code| char::from_u32(code.as_int()? as u32)).collect(),
        ARRAY if depth >= 2 => "[...]".to_owned(),
        ARRAY => format!("[{}]", elements.map(|element| show(element, depth + 1)).collect::<Vec<_>>().join(", ")),
        _ => "<closure>".to_owned(),
    }
}
