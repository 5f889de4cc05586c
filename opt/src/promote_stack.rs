//! Keeps in registers the stack objects that are only loaded and stored, for front ends that put their locals in memory.
//!
//! Needs scalarised generic MIR, and changes no edge. An object qualifies if its address is used for nothing else, and
//! accesses that overlap have the same offset and type. Each such field becomes a value with phis. Loads become copies,
//! for `simplify` to remove, and the object is left with no size.

use tiedown_mir::entities::{EntityRef, Table};
use tiedown_mir::ssa::{Ssa, Variable};
use tiedown_mir::{
    Block, Changed, Inst, MachineFunction, Opcode, Operand, Pass, PassContext, Result, Safepoint, StackObject, Stage,
    Type,
};

use crate::effects::Place;

/// The `promote-stack` pass.
#[derive(Default)]
pub struct PromoteStack {
    escapes: Table<StackObject, bool>,
    /// Every access to an object, in layout order.
    accesses: Vec<(Field, Inst)>,
    fields: Vec<Field>,
    /// For each field, the last block that stored to it and what that stored.
    latest: Vec<(Block, Operand)>,
    ssa: Ssa,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Field {
    object: StackObject,
    offset: i64,
    ty: Type,
}

impl Pass for PromoteStack {
    fn name(&self) -> &'static str {
        "promote-stack"
    }

    fn stages(&self) -> &'static [Stage] {
        &[Stage::Generic]
    }

    fn run(&mut self, f: &mut MachineFunction, _: &mut PassContext<'_>) -> Result<Changed> {
        // A second return sees memory as it was left, and a statepoint that is already there would miss new references.
        let excluded = || f.sites.values().any(|site| site.returns_twice || site.safepoint == Safepoint::Statepoint);
        if f.stack.is_empty() || !self.find_fields(f) || excluded() {
            return Ok(Changed::Nothing);
        }
        self.ssa.clear();
        self.latest.clear();
        for field in &self.fields {
            self.ssa.variable(field.ty, None);
            self.latest.push((Block::NONE, Operand::None));
            (f.stack[field.object].size, f.stack[field.object].align) = (0, 1);
        }
        for &(field, inst) in &self.accesses {
            let Ok(index) = self.fields.binary_search(&field) else { continue };
            let (variable, block, first) = (Variable::new(index), f[inst].block(), f.operands(inst)[0]);
            if f.opcode(inst) == Opcode::STORE {
                self.latest[index] = (block, first);
                self.ssa.define(variable, block, first);
                f.remove(inst);
                continue;
            }
            let (stored_in, value) = self.latest[index];
            f.replace(inst, Opcode::COPY, &[first, if stored_in == block { value } else { Operand::Undef(field.ty) }]);
            f[inst].flags = tiedown_mir::Flags::NONE;
            if stored_in != block {
                self.ssa.rewrite_use(f, variable, inst, 1);
            }
        }
        (0..f.layout.len()).for_each(|index| f.sweep(f.layout[index]));
        self.ssa.solve(f);
        Ok(Changed::Instructions)
    }
}

impl PromoteStack {
    /// Lists the fields of the objects that qualify, in order, and tells whether there are any.
    fn find_fields(&mut self, f: &MachineFunction) -> bool {
        self.escapes.reset(f.stack.len(), false);
        self.accesses.clear();
        let mut candidates = f.stack.len();
        for &inst in f.layout.iter().flat_map(|&block| f.insts(block)) {
            for (index, &operand) in f.operands(inst).iter().enumerate() {
                let Operand::Stack(object, _) = operand else { continue };
                let (data, ty) = (&f[inst], f.type_of(f.operands(inst)[0]));
                let is_access = index == 1 && matches!(data.opcode, Opcode::LOAD | Opcode::STORE);
                let place = is_access.then(|| Place::of(f, inst)).filter(|place| place.is_readable(f));
                match place.filter(|_| !data.flags.is_pinned() && !ty.is_vector()) {
                    Some(place) => self.accesses.push((Field { object, offset: place.offset, ty }, inst)),
                    None => candidates -= usize::from(!std::mem::replace(&mut self.escapes[object], true)),
                }
                if candidates == 0 {
                    return false;
                }
            }
        }
        self.fields.clear();
        self.fields.extend(self.accesses.iter().map(|access| access.0).filter(|field| !self.escapes[field.object]));
        self.fields.sort_unstable();
        self.fields.dedup();
        for pair in self.fields.windows(2).filter(|pair| pair[0].object == pair[1].object) {
            self.escapes[pair[0].object] |= pair[0].offset + i64::from(pair[0].ty.bytes(f.word)) > pair[1].offset;
        }
        self.fields.retain(|field| !self.escapes[field.object]);
        !self.fields.is_empty()
    }
}
