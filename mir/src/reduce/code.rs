//! Edits within a function. They need not leave it valid: the verifier sees every candidate.

use std::ops::Range;

use crate::analysis::Cfg;
use crate::entities::Table;
use crate::{Block, Flags, Inst, MachineFunction, Module, Opcode, Operand, Role, Stage, Target, Traits, VReg};

#[derive(Clone, Copy)]
pub(super) enum Change {
    /// A terminator becomes a return of zeros.
    Return,
    /// A branch becomes a jump to this successor, or to its last.
    Take(usize),
    /// An instruction with results that nothing uses goes.
    Unused,
    /// An instruction goes, and its results become this number.
    Delete(i64),
    /// An instruction's result becomes this one of the operands that have its type.
    Forward(usize),
    /// An invoke becomes a call.
    Call,
    /// A block with one predecessor joins it.
    Merge,
    /// An instruction loses its flags, its weights and its deopt values.
    Plain,
}

pub(super) const CHANGES: &[Change] = {
    use Change::*;
    &[
        Return,
        Take(0),
        Take(1),
        Take(usize::MAX),
        Call,
        Merge,
        Unused,
        Delete(0),
        Forward(0),
        Forward(1),
        Delete(1),
        Plain,
    ]
};

struct Editor<'a> {
    f: &'a mut MachineFunction,
    target: Option<&'a dyn Target>,
    replacements: Table<VReg, Option<Operand>>,
    used: Table<VReg, bool>,
    cfg: Cfg,
}

pub(super) fn edit(
    module: &mut Module,
    target: Option<&dyn Target>,
    change: Change,
    range: Range<usize>,
) -> (usize, bool) {
    let (mut places, mut changed) = (0, false);
    for f in &mut module.functions {
        let all: Vec<_> = f.layout.iter().flat_map(|&block| f.insts(block)).copied().collect();
        let mut editor =
            Editor { f, target, replacements: Table::default(), used: Table::default(), cfg: Cfg::default() };
        editor.prepare(&all);
        let candidates: Vec<_> = all.into_iter().filter(|&inst| editor.applies(change, inst)).collect();
        let [start, end] = [range.start, range.end].map(|place| place.saturating_sub(places).min(candidates.len()));
        if start < end {
            candidates[start..end].iter().for_each(|&inst| editor.apply(change, inst));
            editor.finish();
            changed = true;
        }
        places += candidates.len();
    }
    (places, changed)
}

impl Editor<'_> {
    fn prepare(&mut self, all: &[Inst]) {
        self.replacements.reset(self.f.vregs.len(), None);
        self.used.reset(self.f.vregs.len(), false);
        all.iter()
            .flat_map(|&inst| self.f.uses(inst))
            .filter_map(|used| used.vreg())
            .for_each(|vreg| self.used[vreg] = true);
        self.cfg.compute(self.f);
    }

    fn traits(&self, inst: Inst) -> Traits {
        self.f.opcode(inst).desc(self.target.map_or(&[], |target| target.instructions())).traits
    }

    /// The operands of `inst` that could stand for its result.
    fn alike(&self, inst: Inst) -> impl Iterator<Item = Operand> {
        let (f, result) = (&*self.f, self.f.defs(inst).first().and_then(|def| def.vreg()));
        let fits = move |value: &Operand| {
            let is_value = value.is_constant() || value.vreg().is_some_and(|vreg| Some(vreg) != result);
            is_value && result.is_some_and(|result| f.vregs[result].ty == f.type_of(*value))
        };
        f.uses(inst).iter().copied().filter(fits)
    }

    fn applies(&self, change: Change, inst: Inst) -> bool {
        let (f, opcode, traits) = (&*self.f, self.f.opcode(inst), self.traits(inst));
        let (ends, succs) = (traits.contains(Traits::TERMINATOR), self.cfg.succs(f[inst].block()));
        let removable = !ends && opcode != Opcode::PARAMS;
        let is_used = || f.defs(inst).iter().any(|def| def.vreg().is_none_or(|vreg| self.used[vreg]));
        let is_constant = opcode == Opcode::COPY && f.uses(inst)[0].is_constant() && f.stage != Stage::Generic;
        match change {
            Change::Return => ends && opcode != Opcode::RET && f.stage == Stage::Generic,
            Change::Take(choice) => ends && opcode != Opcode::JUMP && succs.len() > choice.min(2),
            Change::Unused => removable && !is_used() && !traits.contains(Traits::WRITES),
            Change::Delete(number) => removable && !is_constant && (number == 0 || is_used()),
            Change::Forward(choice) => removable && self.alike(inst).nth(choice).is_some(),
            Change::Call => opcode == Opcode::INVOKE && f.stage == Stage::Generic,
            Change::Merge => {
                opcode == Opcode::JUMP && self.cfg.preds(succs[0]).len() == 1 && f.phis(succs[0]).is_empty()
            }
            Change::Plain => {
                let deopt = f.call_parts(inst).is_some_and(|parts| !parts.deopt.is_empty());
                let weighed = f.uses(inst).iter().any(|operand| matches!(operand, Operand::Block(_, 1..)));
                f[inst].flags != Flags::NONE || f[inst].pos.0 != 0 || deopt || weighed
            }
        }
    }

    fn apply(&mut self, change: Change, inst: Inst) {
        let block = self.f[inst].block();
        match change {
            Change::Return => {
                let zeros: Vec<_> = self.f.signature.results.iter().map(|&ty| Operand::Const(ty, 0)).collect();
                self.set_results(inst, 0, 0);
                self.f.replace(inst, Opcode::RET, &zeros);
            }
            Change::Take(choice) => {
                let succs = self.cfg.succs(block);
                let to = succs[choice.min(succs.len() - 1)];
                self.set_results(inst, 0, 0);
                self.f.replace(inst, Opcode::JUMP, &[Operand::block(to)]);
            }
            Change::Delete(number) if self.f.stage == Stage::Selected && self.f[inst].num_defs() == 1 => {
                let def = self.f.defs(inst)[0];
                let constant = self.f.constant(self.f.type_of(def), number);
                self.f.replace(inst, Opcode::COPY, &[def.plain().with_role(Role::DEF), constant]);
            }
            Change::Unused | Change::Delete(_) => {
                self.set_results(inst, 0, matches!(change, Change::Delete(1)).into());
                self.f.remove(inst);
            }
            Change::Forward(choice) => {
                self.set_results(inst, 1, 0);
                let operand = self.alike(inst).nth(choice);
                self.replacements[self.f.result(inst)] = operand;
                self.f.remove(inst);
            }
            Change::Call => {
                let mut operands = self.f.operands(inst).to_vec();
                let results = operands.iter().take_while(|def| def.is_def() && !def.is_tied()).count();
                operands.drain(results - 2..results);
                let edges = operands.split_off(operands.len() - 2);
                self.f.replace(inst, Opcode::CALL, &operands);
                self.f.append(block, Opcode::JUMP, &edges[..1]);
            }
            Change::Merge => self.merge(block, inst),
            Change::Plain => {
                let deopt = self.f.call_parts(inst).map_or(0, |parts| parts.deopt.len());
                let mut operands = self.f.operands(inst).to_vec();
                if let Some(at) =
                    operands.iter().position(|&operand| operand == Operand::Section(crate::Section::Deopt))
                {
                    operands.drain(at..=at + deopt);
                }
                operands.iter_mut().for_each(|operand| *operand = operand.as_block().map_or(*operand, Operand::block));
                self.f.replace(inst, self.f.opcode(inst), &operands);
                (self.f[inst].flags, self.f[inst].pos) = Default::default();
            }
        }
    }

    fn merge(&mut self, block: Block, jump: Inst) {
        let Some(next) = self.f.uses(jump)[0].as_block().filter(|&next| next != block) else { return };
        for succ in self.f.successors(next).collect::<Vec<_>>() {
            self.f.rename_predecessor(succ, next, block);
        }
        let insts = [&self.f.insts(block)[..self.f.insts(block).len() - 1], self.f.insts(next)].concat();
        self.f.set_insts(block, &insts);
        self.f.layout.retain(|&other| other != next);
    }

    /// Replaces the results of `inst`, from `first` on, with a number.
    fn set_results(&mut self, inst: Inst, first: usize, number: i64) {
        for vreg in self.f.defs(inst).iter().skip(first).filter_map(|def| def.vreg()) {
            self.replacements[vreg] = Some(self.f.constant(self.f.vregs[vreg].ty, number));
        }
    }

    fn finish(&mut self) {
        let f = &mut *self.f;
        for operand in f.operands.iter_mut().filter(|operand| !operand.is_def()) {
            // Phis may forward to each other in a ring.
            for _ in 0..self.replacements.values().len() {
                let Some(value) = operand.vreg().and_then(|vreg| self.replacements[vreg]) else { break };
                *operand = match (*operand, value) {
                    (Operand::Reg(old), Operand::Reg(new)) => Operand::Reg(crate::RegOperand { vreg: new.vreg, ..old }),
                    _ => value,
                };
            }
        }
        f.layout.clone().into_iter().for_each(|block| f.sweep(block));
        self.cfg.compute(f);
        for &block in self.cfg.rpo() {
            f.retain_predecessors(block, |pred| self.cfg.preds(block).contains(&pred));
        }
        self.cfg.remove_unreachable(f);
    }
}

/// The function with its registers and stack objects numbered in order, and without the objects that it does not use.
/// It keeps its labels if it or the module's data uses any.
pub(super) fn renumbered(old: &MachineFunction, mut uses_labels: bool) -> MachineFunction {
    let mut f = MachineFunction { vregs: Default::default(), stack: Default::default(), ..old.clone() };
    let (mut vregs, mut objects) = (crate::FastMap::default(), crate::FastMap::default());
    for &inst in old.layout.iter().flat_map(|&block| old.insts(block)) {
        let renamed = old.operands(inst).iter().map(|&operand| match operand {
            Operand::Reg(reg) => {
                let vreg = *vregs.entry(reg.vreg).or_insert_with(|| f.vregs.push(old.vregs[reg.vreg]));
                Operand::Reg(crate::RegOperand { vreg, ..reg })
            }
            Operand::Stack(object, offset) => {
                Operand::Stack(*objects.entry(object).or_insert_with(|| f.stack.push(old.stack[object])), offset)
            }
            other => other,
        });
        let renamed: Vec<_> = renamed.collect();
        f.operands_mut(inst).copy_from_slice(&renamed);
        uses_labels |= renamed.iter().any(|operand| matches!(operand, Operand::Label(_)));
    }
    if !uses_labels {
        f.labels.clear();
    }
    f
}
