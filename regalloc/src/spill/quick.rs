//! Spilling for the single-pass allocator, in two walks with no liveness analysis.
//!
//! A *run* is a stretch of code with no call in it that is entered only at its top. A value that is used outside its
//! def's run gets a home and is put there at its def; phis always live in theirs. A home is a slot, unless `residents`
//! finds it a register. Within a run a value is reloaded at most once. So regalloc2 gets one straight block with no
//! calls, and does no work at joins.

use std::ops::Range;

use regalloc2::VReg;
use tiedown_mir::{RegSet, refill};

use super::Supply;
use super::residents::{Life, Residents, weight};
use crate::problem::{Binding, Job, Problem};
use crate::program::{NONE, Need, Node, Program, Timing, span};

#[derive(Clone, Copy)]
struct Value {
    /// The run in which `name` holds it. In the first walk, that of its def.
    run: u32,
    name: VReg,
    /// In the first walk, the region of its def. In the second, the last one that overwrites this phi.
    region: u32,
    /// Its place in `lives`, if it has a home.
    life: u32,
    /// A use in its def's run wants it in a register.
    used_nearby: bool,
    /// A terminator defines it, so its home is written on edges where it is dead.
    is_late: bool,
}

/// The spiller of the quick tier.
#[derive(Default)]
pub struct QuickSpiller {
    values: Vec<Value>,
    lives: Vec<Life>,
    residents: Residents,
    run: u32,
}

/// Whether `region` is reached only from the one before it.
#[inline]
fn continues(program: &Program, region: usize) -> bool {
    matches!(program.preds_of(region), [pred] if pred.index() + 1 == region)
}

impl QuickSpiller {
    /// Fills `problem`, which is reset. Gives those of the `spare` registers that have become homes.
    pub fn run(&mut self, program: &Program, spare: Supply, problem: &mut Problem) -> RegSet {
        let blank =
            Value { run: NONE, name: VReg::invalid(), region: NONE, life: NONE, used_nearby: false, is_late: false };
        refill(&mut self.values, program.values.len(), blank);
        self.lives.clear();
        self.run = 0;
        (0..program.regions.len()).for_each(|region| self.find_lives(program, region));
        let taken = self.residents.choose(program, &self.lives, spare, problem);
        for life in &self.lives {
            let value = life.value as usize;
            if problem.homes[value].is_none() {
                problem.homes[value] = problem.new_slot(program.values[value].bank);
            }
            self.values[value].region = NONE;
        }
        for region in 0..program.regions.len() {
            self.run += u32::from(!continues(program, region));
            let last = program.regions[region].nodes.end as usize - 1;
            if !program.regions[region].args.is_empty() {
                self.aim_constants(program, region, problem);
            }
            for (node, data, operands) in program.nodes_of(region) {
                if node == last && !program.regions[region].args.is_empty() {
                    self.give(program, region, problem);
                }
                self.write_node(program, (node, data, operands), node == last, problem);
            }
            problem.end_stretch(program, 0, 0);
        }
        taken
    }

    /// Notes that `value` needs a home, which is read or written in `region`.
    #[inline]
    fn visit_home(&mut self, value: usize, region: usize, weight: f32) {
        let (data, region) = (&mut self.values[value], region as u32);
        if data.life == NONE {
            data.life = self.lives.len() as u32;
            let gain = if data.is_late { f32::NEG_INFINITY } else { 0.0 };
            let first = data.region.min(region);
            self.lives.push(Life { value: value as u32, def: data.region, first, last: region, gain });
        }
        let life = &mut self.lives[data.life as usize];
        (life.last, life.gain) = (region, life.gain + weight);
    }

    fn find_lives(&mut self, program: &Program, region: usize) {
        let (weight, last) = (weight(program, region), program.regions[region].nodes.end as usize - 1);
        self.run += u32::from(!continues(program, region));
        for &param in program.params_of(region) {
            self.visit_home(param as usize, region, 0.0);
            self.lives[self.values[param as usize].life as usize].def = region as u32;
        }
        for (node, data, operands) in program.nodes_of(region) {
            let (defs, uses) = program.operands[operands].split_at(data.defs.into());
            for operand in uses {
                let value = &mut self.values[operand.index()];
                if value.run == self.run && value.life == NONE && !operand.is_shown() {
                    value.used_nearby = true;
                } else {
                    self.visit_home(operand.index(), region, if operand.is_shown() { 0.0 } else { weight });
                }
            }
            self.run += u32::from(data.is_call | data.is_open);
            for def in defs {
                // What a terminator defines is stored on its edges, before anything is moved.
                let value = &mut self.values[def.index()];
                (value.region, value.is_late) = (region as u32, node == last);
                value.run = if node == last { NONE } else { self.run };
            }
        }
        for (param, arg) in program.given_by(region) {
            self.visit_home(param, region, weight);
            match self.values[arg].run == self.run && self.values[arg].life == NONE {
                true => self.values[arg].used_nearby = true,
                false => self.visit_home(arg, region, weight),
            }
        }
    }

    /// The name of `value` in this run, reloaded now if it has none.
    #[inline]
    fn name(&mut self, program: &Program, value: usize, problem: &mut Problem) -> VReg {
        let data = &mut self.values[value];
        if data.run != self.run {
            (data.run, data.name) = (self.run, problem.new_name(program.values[value].bank));
            problem.reload(value, data.name);
        }
        data.name
    }

    /// Lets the constants that end a region be made straight in the homes of their phis, unless an old value is needed.
    fn aim_constants(&mut self, program: &Program, region: usize, problem: &mut Problem) {
        let given = program.given_by(region).filter(|(param, arg)| param != arg);
        given.clone().for_each(|(param, _)| self.values[param].region = region as u32);
        if given.clone().any(|(_, arg)| self.is_overwritten(arg, region)) {
            return;
        }
        let mut nodes = span(&program.regions[region].nodes).rev().skip(1).peekable();
        for (param, arg) in given.rev() {
            let makes_arg = |&node: &usize| matches!(program.operands_of(node), [def] if def.index() == arg && def.is_def() && def.need == Need::Any);
            if self.values[arg].life == NONE && nodes.next_if(makes_arg).is_some() {
                (problem.homes[arg], self.values[arg].used_nearby) = (problem.homes[param], false);
            }
        }
    }

    #[inline]
    fn is_overwritten(&self, value: usize, region: usize) -> bool {
        self.values[value].life != NONE && self.values[value].region == region as u32
    }

    /// Stores what a region gives to phis. All read at once, so one that is given to another is read first.
    fn give(&mut self, program: &Program, region: usize, problem: &mut Problem) {
        let given = program.given_by(region).filter(|(param, arg)| param != arg);
        for (_, arg) in given.clone() {
            if self.is_overwritten(arg, region) {
                self.name(program, arg, problem);
            }
        }
        // Names outlive the jump if the run goes on. Otherwise any register is free once the named values are stored.
        let goes_on = continues(program, program.succs_of(region)[0].index());
        for (param, arg) in given.clone() {
            if goes_on || self.values[arg].run == self.run {
                let name = self.name(program, arg, problem);
                problem.store(param, name);
            }
        }
        for (param, arg) in given.filter(|&(_, arg)| self.values[arg].run != self.run) {
            problem.push_job(Job::Transfer(param as u32, arg as u32), 0);
        }
    }

    /// Reloads the uses that must have a name before the node, and binds those that it takes from their homes.
    #[inline]
    fn fetch(&mut self, program: &Program, data: Node, operands: Range<usize>, problem: &mut Problem) {
        let (defs, uses) = program.operands[operands.clone()].split_at(data.defs.into());
        let is_reused = |at: usize| defs.iter().any(|def| def.need == Need::Reuse((at - operands.start) as u8));
        for (at, &operand) in (operands.start + defs.len()..).zip(uses) {
            if self.values[operand.index()].run == self.run && !operand.is_shown() {
                continue;
            }
            problem.bindings[at] = match operand.need {
                Need::Any => Binding::HOME,
                Need::Fixed(_) if data.is_open => Binding::HOME | Binding::LOOSE,
                Need::Reg if !is_reused(at) && problem.homes[operand.index()].is_reg() => Binding::HOME,
                Need::Reg if !is_reused(at) && data.is_plain => Binding::NAMED | Binding::FILLED,
                _ => {
                    self.name(program, operand.index(), problem);
                    Binding::NAMED
                }
            };
        }
    }

    #[inline]
    fn write_node(
        &mut self,
        program: &Program,
        (node, data, operands): (usize, Node, Range<usize>),
        is_last: bool,
        problem: &mut Problem,
    ) {
        self.fetch(program, data, operands.clone(), problem);
        let ends_run = data.is_call | data.is_open;
        for (at, &operand) in operands.clone().zip(&program.operands[operands]) {
            let (value, mut need) = (&mut self.values[operand.index()], operand.need);
            if !operand.is_def() {
                let binding = problem.bindings[at];
                if binding == Binding::NAMED {
                    problem.push_operand(value.name, operand.timing, need);
                } else if binding.contains(Binding::FILLED) {
                    let name = problem.new_name(operand.bank);
                    problem.push_operand(name, Timing::EarlyDef, need);
                    // Another use in this node may have the name that it had before.
                    if value.run != self.run {
                        (value.run, value.name) = (self.run, name);
                    }
                }
                continue;
            }
            let home = problem.homes[operand.index()];
            if home.is_some() {
                let is_enough = home.is_reg() || !value.used_nearby;
                problem.bindings[at] = match need {
                    Need::Reg if home.is_reg() => Binding::HOME,
                    Need::Any if is_enough => Binding::HOME,
                    Need::Fixed(_) if is_enough && program.can_loosen(node, operand) => Binding::HOME | Binding::LOOSE,
                    _ => Binding::HOME | Binding::NAMED,
                };
                if !problem.bindings[at].contains(Binding::NAMED) {
                    value.run = NONE;
                    continue;
                }
            }
            need = if need == Need::Any { Need::Reg } else { need };
            value.run = if is_last { NONE } else { self.run + u32::from(ends_run) };
            value.name = problem.new_name(operand.bank);
            problem.push_operand(value.name, operand.timing, need);
        }
        self.run += u32::from(ends_run);
        match data.is_plain {
            true => problem.push_job(Job::Node(node as u32), 0),
            false => problem.push_demanding_node(program, node, ends_run),
        }
    }
}
