//! What the interpreter learns about a program, and what compiled code may assume from that.

use std::cell::{Cell, OnceCell};
use std::collections::BTreeSet;

use crate::bytecode::{Function, Reg};
use crate::heap::Value;
use crate::runtime::Vm;

/// What is known about one function.
pub struct Profile {
    pub calls: Cell<u64>,
    /// Of all its loops together.
    pub iterations: Cell<u64>,
    /// For each op.
    pub seen: Vec<Cell<Seen>>,
    live: OnceCell<Vec<BTreeSet<Reg>>>,
}

/// What an op has met so far. It only ever moves down this list.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Seen {
    /// Nothing, or only integers and arrays.
    Usual,
    /// A call has only gone to closures of this function.
    Callee(usize),
    Anything,
}

#[derive(Clone, Default)]
pub struct Global {
    pub value: Cell<Value>,
    assignments: Cell<u8>,
}

/// Something that compiled code relies on. The code is invalidated once it is false.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Assumption {
    /// The op never comes to [`Seen::Anything`]. A guard checks each time, so this one only keeps the code fast.
    Op { function: usize, pc: usize },
    /// The global is not assigned again. Nothing in the code checks.
    Constant { global: u32 },
}

impl Profile {
    pub fn new(function: &Function) -> Profile {
        let (calls, iterations, live) = Default::default();
        Profile { calls, iterations, seen: vec![Cell::new(Seen::Usual); function.code.len()], live }
    }
}

impl Global {
    /// Its value, if it has been assigned exactly once.
    pub fn constant(&self) -> Option<Value> {
        (self.assignments.get() == 1).then(|| self.value.get())
    }

    /// Whether no code can assume anything about it any more.
    pub fn is_variable(&self) -> bool {
        self.assignments.get() > 1
    }
}

impl Vm<'_> {
    /// Records that an op met something besides integers and arrays.
    pub fn note_unusual(&self, function: usize, pc: usize) {
        if self.profiles[function].seen[pc].replace(Seen::Anything) != Seen::Anything {
            self.invalidate(Assumption::Op { function, pc });
        }
    }

    pub fn note_callee(&self, function: usize, pc: usize, callee: usize) {
        let seen = &self.profiles[function].seen[pc];
        match seen.get() {
            Seen::Usual => seen.set(Seen::Callee(callee)),
            earlier if earlier == Seen::Callee(callee) => {}
            _ => self.note_unusual(function, pc),
        }
    }

    /// The registers that are live before each op of a function.
    pub fn live(&self, number: usize) -> &[BTreeSet<Reg>] {
        self.profiles[number].live.get_or_init(|| self.program.functions[number].live_registers())
    }
}

/// Assigns to a global. Compiled code calls it too, unless the global is known to be a variable.
pub extern "C-unwind" fn assign(vm: &Vm<'_>, index: u32, value: Value) {
    let global = &vm.globals[index as usize];
    global.value.set(value);
    if global.assignments.replace(global.assignments.get().saturating_add(1)) == 1 {
        vm.invalidate(Assumption::Constant { global: index });
    }
}
