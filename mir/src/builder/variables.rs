//! Mutable variables, explicit phis, and values that are used before they are made.

use super::{Builder, IntoValue, Value, Variable};
use crate::entities::{EntityRef, Table};
use crate::ssa::{Read, Ssa};
use crate::{Block, FastMap, Flags, Inst, Opcode, Operand, Type, VReg};

/// What a register that no instruction defines stands for.
#[derive(Clone, Copy)]
pub(super) enum Standin {
    Nothing,
    Read(Read),
    Promised,
    Value(Value),
}

#[derive(Clone, Copy)]
struct Local {
    ty: Type,
    /// The visit to a block in which `value` was read or written.
    visit: u32,
    written: bool,
    value: Value,
}

#[derive(Default)]
pub(super) struct Variables {
    pub ssa: Ssa,
    /// By register, up to the last one that stands for something.
    pub standins: Table<VReg, Standin>,
    locals: Vec<Local>,
    visit: u32,
    /// The variables written in this visit.
    written: Vec<Variable>,
    /// What variables hold in blocks that were left unfinished.
    parked: FastMap<Block, Vec<(Variable, Value)>>,
}

impl Variables {
    pub fn clear(&mut self) {
        self.ssa.clear();
        self.standins.reset(0, Standin::Nothing);
        self.locals.clear();
        self.written.clear();
        self.parked.clear();
        self.visit = 0;
    }

    pub fn count(&self) -> usize {
        self.locals.len()
    }

    pub fn resume(&mut self, block: Block) {
        for (variable, value) in self.parked.remove(&block).unwrap_or_default() {
            self.write(variable, value);
        }
    }

    pub fn define(&mut self, variable: Variable, block: Block, value: Value) {
        match value.vreg().and_then(|vreg| self.standins.get(vreg)) {
            Some(&Standin::Read(read)) => self.ssa.define_as(variable, block, read),
            _ => self.ssa.define(variable, block, value),
        }
    }

    #[inline]
    fn write(&mut self, variable: Variable, value: Value) {
        let local = &mut self.locals[variable.index()];
        if local.visit != self.visit || !local.written {
            self.written.push(variable);
        }
        *local = Local { ty: local.ty, visit: self.visit, written: true, value };
    }
}

impl Builder {
    /// A new mutable variable. It is undefined until it is set. The builder makes whatever phis it needs, and blocks
    /// may be built in any order.
    pub fn variable(&mut self, ty: Type) -> Variable {
        self.variables.locals.push(Local { ty, visit: u32::MAX, written: false, value: Operand::None });
        self.variables.ssa.variable(ty, None)
    }

    /// Assigns to a variable. After a terminator, such as an invoke, the assignment holds on all of the block's edges.
    #[inline]
    pub fn set(&mut self, variable: Variable, value: impl IntoValue) {
        let Some(local) = self.local(variable) else { return };
        let value = self.typed(value, local.ty, "the value of a variable");
        if self.check_value(value) {
            self.variables.write(variable, value);
        }
    }

    /// What a variable holds here.
    #[inline]
    pub fn get(&mut self, variable: Variable) -> Value {
        let Some(local) = self.local(variable) else { return Operand::None };
        if local.visit == self.variables.visit {
            return local.value;
        }
        let read = self.variables.ssa.read_on_entry(variable, self.current);
        let value = self.standin(local.ty, Standin::Read(read));
        self.variables.locals[variable.index()] = Local { visit: self.variables.visit, written: false, value, ..local };
        value
    }

    /// An explicit phi in the current block, for front ends that are in SSA form already. It needs an
    /// [`add_incoming`](Self::add_incoming) for each predecessor, at any time before the function is finished.
    pub fn phi(&mut self, ty: Type) -> Value {
        let result = self.f.new_vreg(ty);
        if self.check_block(self.current) {
            let phi = self.f.new_inst(Opcode::PHI, &[Operand::def(result)], Flags::NONE, self.pos);
            match self.f.insts(self.current).last() {
                Some(&last) if self.f.opcode(last) != Opcode::PHI => self.f.insert(self.current, 0, phi),
                _ => self.f.push(self.current, phi),
            }
        }
        result.into()
    }

    /// Says what `phi` is when control comes from the block `from`. Only the first word for each block counts.
    pub fn add_incoming(&mut self, phi: Value, value: impl IntoValue, from: Block) {
        let inst = phi.vreg().and_then(|vreg| self.f.vregs.get(vreg)).map_or(Inst::NONE, |data| data.def);
        if inst == Inst::NONE || self.f.opcode(inst) != Opcode::PHI {
            return self.fail(format_args!("an incoming value is added to something that is not a phi"));
        }
        let value = self.typed(value, self.type_of(phi), "a phi's incoming value");
        if self.check_value(value) && self.check_block(from) {
            self.incoming.push((inst, value, from));
        }
    }

    /// A value that may be used now, and that [`fulfil`](Self::fulfil) will supply later.
    pub fn promise(&mut self, ty: Type) -> Value {
        self.standin(ty, Standin::Promised)
    }

    /// Makes every use of a [`promise`](Self::promise), past or future, a use of `value`.
    pub fn fulfil(&mut self, promise: Value, value: Value) {
        let open = |vreg: &VReg| matches!(self.variables.standins.get(*vreg), Some(Standin::Promised));
        let Some(vreg) = promise.vreg().filter(open) else {
            return self.fail(format_args!("something is fulfilled that is not an open promise"));
        };
        let value = self.typed(value, self.f.vregs[vreg].ty, "a value that was used before its definition");
        if self.check_value(value) {
            self.variables.standins[vreg] = Standin::Value(value);
        }
    }

    #[inline]
    pub(super) fn standin(&mut self, ty: Type, standin: Standin) -> Value {
        let vreg = self.f.new_vreg(ty);
        self.variables.standins.grow(self.f.vregs.len(), Standin::Nothing);
        self.variables.standins[vreg] = standin;
        vreg.into()
    }

    /// Records what the variables hold at the end of the current block.
    pub(super) fn leave_block(&mut self) {
        let variables = &mut self.variables;
        while let Some(variable) = variables.written.pop() {
            let value = variables.locals[variable.index()].value;
            variables.define(variable, self.current, value);
            if self.open {
                variables.parked.entry(self.current).or_default().push((variable, value));
            }
        }
        variables.visit += 1;
    }

    #[inline]
    fn local(&mut self, variable: Variable) -> Option<Local> {
        let local = self.variables.locals.get(variable.index()).copied().filter(|_| self.building);
        if local.is_none() {
            self.fail(format_args!("a variable of another function is used"));
        }
        local
    }
}
