//! Keeps in registers the fields of stack objects that are only loaded and stored, for front ends that put their locals
//! in memory.
//!
//! Needs generic MIR, and changes no edge. Each field becomes a value with phis, and its loads become copies, for
//! `simplify` to remove. An object of which nothing is left in memory loses its size.

use tiedown_mir::analysis::{Cfg, Dominators, Field, StackAccess, StackFields, Touch};
use tiedown_mir::entities::{EntityRef, Table};
use tiedown_mir::ssa::{Ssa, Variable};
use tiedown_mir::{
    Block, Changed, FastSet, Flags, MachineFunction, Opcode, Operand, Pass, PassContext, Result, SharedSort,
    StackObject, Stage, Type,
};

/// This many fields may have phis at any join, since about as many can stay in registers.
const ALWAYS_CARRIED: usize = 12;
const PHI_ENTRIES_FOR_EACH_INST: usize = 2;

/// The `promote-stack` pass.
#[derive(Default)]
pub struct PromoteStack(Promoter);

/// The `promote-references` pass, which promotes only references. It runs in every tier, because no collector could
/// find them in an object whose address goes nowhere.
#[derive(Default)]
pub struct PromoteReferences(Promoter);

#[derive(Default)]
struct Promoter {
    survey: StackFields,
    fields: Vec<Field>,
    /// For each field, the last block that stored to it and what that stored.
    latest: Vec<(Block, Operand)>,
    /// Whether some access to each object is left.
    in_memory: Table<StackObject, bool>,
    ssa: Ssa,
}

impl Pass for PromoteStack {
    fn name(&self) -> &'static str {
        "promote-stack"
    }

    fn stages(&self) -> &'static [Stage] {
        &[Stage::Generic]
    }

    fn run(&mut self, f: &mut MachineFunction, cx: &mut PassContext<'_>) -> Result<Changed> {
        if f.stack.is_empty() {
            return Ok(Changed::Nothing);
        }
        self.0.choose(f, false, |ty| !ty.is_vector());
        if self.0.fields.len() > ALWAYS_CARRIED {
            self.0.spare_wide_join(f, cx.analyses.dominators(f));
        }
        Ok(self.0.promote(f))
    }
}

impl Pass for PromoteReferences {
    fn name(&self) -> &'static str {
        "promote-references"
    }

    fn stages(&self) -> &'static [Stage] {
        &[Stage::Generic]
    }

    fn run(&mut self, f: &mut MachineFunction, _: &mut PassContext<'_>) -> Result<Changed> {
        if f.stack.is_empty() || !f.has_references() {
            return Ok(Changed::Nothing);
        }
        self.0.choose(f, true, Type::is_ref);
        Ok(self.0.promote(f))
    }
}

impl Promoter {
    fn choose(&mut self, f: &MachineFunction, thorough: bool, wanted: impl Fn(Type) -> bool) {
        self.survey.compute(f, thorough);
        self.fields.clear();
        self.fields.extend(self.survey.fields().iter().filter(|field| wanted(field.ty)));
    }

    /// Leaves in memory the least used of the fields that may need a phi at the widest join, such as an interpreter's
    /// dispatch, if their entries would outgrow the function. Allocation would put most of them back there.
    fn spare_wide_join(&mut self, f: &MachineFunction, (cfg, dominators): (&Cfg, &Dominators)) {
        let Some(&join) = cfg.rpo().iter().max_by_key(|&&block| cfg.preds(block).len()) else { return };
        let room = (PHI_ENTRIES_FOR_EACH_INST * f.num_insts() / cfg.preds(join).len().max(1)).max(ALWAYS_CARRIED);
        if self.fields.len() <= room {
            return;
        }
        let index_of = |access: &StackAccess| access.field_among(&self.fields);
        let reachable = self.survey.accesses().iter().filter(|access| cfg.is_reachable(f[access.inst].block()));
        let mut places: Vec<_> =
            reachable.filter_map(|it| Some((index_of(it)?, f[it.inst].block(), it.writes))).collect();
        places.order_by_key(|&(index, block, _)| (index, cfg.rpo_index(block)));
        let is_carried = |places: &&[(usize, Block, bool)]| {
            let first = places[0].1;
            let encloses = places.iter().all(|place| dominators.dominates(first, place.1));
            places.iter().filter(|place| place.2).count() > 1 && (!encloses || dominators.dominates(first, join))
        };
        let mut carried: Vec<_> = places.chunk_by(|a, b| a.0 == b.0).filter(is_carried).collect();
        carried.order_by_key(|places| std::cmp::Reverse(places.len()));
        let left: FastSet<_> = carried.iter().skip(room).map(|places| self.fields[places[0].0]).collect();
        self.fields.retain(|field| !left.contains(field));
    }

    fn promote(&mut self, f: &mut MachineFunction) -> Changed {
        let Promoter { survey, fields, latest, in_memory, ssa } = self;
        if fields.is_empty() {
            return Changed::Nothing;
        }
        ssa.clear();
        fields.iter().for_each(|field| _ = ssa.variable(field.ty, None));
        tiedown_mir::refill(latest, fields.len(), (Block::NONE, Operand::None));
        in_memory.reset(f.stack.len(), false);
        for access in survey.accesses() {
            let (inst, block) = (access.inst, f[access.inst].block());
            let mut define = |index: usize, value: Operand| {
                latest[index] = (block, value);
                ssa.define(Variable::new(index), block, value);
            };
            if access.touch == Touch::Clear {
                let first = fields.partition_point(|field| field.object < access.object);
                let own = (first..).zip(&fields[first..]).take_while(|(_, field)| field.object == access.object);
                own.for_each(|(index, field)| define(index, Operand::Const(field.ty, 0)));
                continue;
            }
            let Some(index) = access.field_among(fields) else {
                in_memory[access.object] = true;
                continue;
            };
            let (first, ty) = (f.operands(inst)[0], fields[index].ty);
            let opcode = if f.type_of(first) == ty { Opcode::COPY } else { Opcode::BITCAST };
            f[inst].flags = Flags::NONE;
            if access.writes {
                if opcode == Opcode::COPY {
                    define(index, first);
                    f.remove(inst);
                } else {
                    let cast = f.new_vreg(ty);
                    define(index, cast.into());
                    f.replace(inst, opcode, &[Operand::def(cast), first]);
                }
                continue;
            }
            let (stored_in, value) = latest[index];
            f.replace(inst, opcode, &[first, if stored_in == block { value } else { Operand::Undef(ty) }]);
            if stored_in != block {
                ssa.rewrite_use(f, Variable::new(index), inst, 1);
            }
        }
        for access in survey.accesses().iter().filter(|access| !in_memory[access.object]) {
            (f.stack[access.object].size, f.stack[access.object].align) = (0, 1);
            if access.touch == Touch::Clear {
                f.remove(access.inst);
            }
        }
        (0..f.layout.len()).for_each(|index| f.sweep(f.layout[index]));
        ssa.solve(f);
        Changed::Instructions
    }
}
