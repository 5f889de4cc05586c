//! The register bytecode that both the interpreter and the JIT take.

use std::collections::BTreeSet;

/// A register of a function. Zero holds the running closure, and the parameters follow.
pub type Reg = u16;

/// With the closure, the arguments just fill the C convention's registers, so every function has one signature.
pub const MAX_PARAMS: usize = 5;

/// What makes a value from two others. One that needs a single value is given it twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Operator {
    Add,
    Sub,
    Mul,
    Div,
    Rem,
    And,
    Xor,
    Shr,
    Less,
    LessOrEqual,
    Equal,
    Index,
    Length,
    Array,
    Text,
    Print,
    /// A closure with no captures yet, of the function whose number is the operand.
    Closure,
}

#[derive(Clone, Copy, Debug)]
pub enum Op {
    Int {
        to: Reg,
        value: i64,
    },
    Move {
        to: Reg,
        from: Reg,
    },
    Global {
        to: Reg,
        index: u32,
    },
    SetGlobal {
        index: u32,
        from: Reg,
    },
    Capture {
        to: Reg,
        index: u16,
    },
    SetCapture {
        closure: Reg,
        index: u16,
        from: Reg,
    },
    Apply {
        to: Reg,
        operator: Operator,
        a: Reg,
        b: Reg,
    },
    SetIndex {
        array: Reg,
        index: Reg,
        from: Reg,
    },
    /// `values` holds the callee, then `count` arguments.
    Call {
        to: Reg,
        count: u8,
        values: [Reg; 1 + MAX_PARAMS],
    },
    Jump {
        target: u32,
    },
    JumpIfZero {
        value: Reg,
        target: u32,
    },
    Return {
        value: Reg,
    },
}

impl Op {
    /// The register that it writes, and those that it reads.
    pub fn registers(self) -> (Option<Reg>, Vec<Reg>) {
        match self {
            Op::Int { to, .. } | Op::Global { to, .. } => (Some(to), vec![]),
            Op::Move { to, from } => (Some(to), vec![from]),
            Op::Capture { to, .. } => (Some(to), vec![0]),
            Op::Apply { to, a, b, .. } => (Some(to), vec![a, b]),
            Op::Call { to, count, values } => (Some(to), values[..=count.into()].to_vec()),
            Op::SetGlobal { from: value, .. } | Op::JumpIfZero { value, .. } | Op::Return { value } => {
                (None, vec![value])
            }
            Op::SetCapture { closure, from, .. } => (None, vec![closure, from]),
            Op::SetIndex { array, index, from } => (None, vec![array, index, from]),
            Op::Jump { .. } => (None, vec![]),
        }
    }

    /// Where it may jump.
    pub fn target(self) -> Option<usize> {
        if let Op::Jump { target } | Op::JumpIfZero { target, .. } = self { Some(target as usize) } else { None }
    }

    pub fn falls_through(self) -> bool {
        !matches!(self, Op::Jump { .. } | Op::Return { .. })
    }
}

#[derive(Debug, Default)]
pub struct Function {
    pub name: String,
    pub params: usize,
    pub captures: usize,
    pub registers: usize,
    pub code: Vec<Op>,
    /// The source line of each op.
    pub lines: Vec<u32>,
}

impl Function {
    /// For each op, the registers that the interpreter needs in order to go on from there.
    pub fn live_registers(&self) -> Vec<BTreeSet<Reg>> {
        let (mut live, mut changed) = (vec![BTreeSet::new(); self.code.len()], true);
        while std::mem::take(&mut changed) {
            for (pc, op) in self.code.iter().enumerate().rev() {
                let (written, read) = op.registers();
                let next = op.target().into_iter().chain(op.falls_through().then_some(pc + 1));
                let later = next.flat_map(|next| &live[next]).copied().filter(|&reg| Some(reg) != written);
                let here: BTreeSet<Reg> = later.chain(read).collect();
                changed |= here != live[pc];
                live[pc] = here;
            }
        }
        live
    }
}

#[derive(Debug, Default)]
pub struct Program {
    /// The last one is the top level.
    pub functions: Vec<Function>,
    /// Each global's first value: a string literal, or else zero.
    pub globals: Vec<Option<String>>,
}
