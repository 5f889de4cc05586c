//! Spilling for the single-pass allocator, in two walks with no analysis.
//!
//! A *run* is a stretch of code with no call in it that is entered only at its top. A value that is used outside its
//! def's run gets a slot of its own and is stored at its def; phis always live in theirs. Within a run a value is
//! reloaded at most once. So regalloc2 gets one straight block with no calls, and does no work at joins.

use regalloc2::{OperandConstraint, OperandKind, VReg};
use tiedown_mir::refill;

use crate::problem::{Binding, Problem, fixed, is_shown, renamed};
use crate::program::{NONE, Program, span};

#[derive(Clone, Copy)]
struct Value {
    /// The run in which `name` holds it. In the first walk, that of its def.
    run: u32,
    name: VReg,
    /// A use in its def's run wants it in a register.
    used_nearby: bool,
    /// The last region that gives this phi a new value.
    overwritten: u32,
}

/// The spiller of the quick tier.
#[derive(Default)]
pub struct QuickSpiller {
    values: Vec<Value>,
    run: u32,
}

/// Whether `region` is reached only from the one before it.
fn continues(program: &Program, region: usize) -> bool {
    matches!(program.preds_of(region), [pred] if pred.index() + 1 == region)
}

impl QuickSpiller {
    /// Fills `problem`, which is reset.
    pub fn run(&mut self, program: &Program, problem: &mut Problem) {
        let blank = Value { run: NONE, name: VReg::invalid(), used_nearby: false, overwritten: NONE };
        refill(&mut self.values, program.values.len(), blank);
        self.run = 0;
        self.find_homes(program, problem);
        for region in 0..program.regions.len() {
            self.run += u32::from(!continues(program, region));
            let nodes = span(&program.regions[region].nodes);
            for node in nodes.clone() {
                if node + 1 == nodes.end {
                    self.give(program, region, problem);
                }
                self.write_node(program, node, node + 1 == nodes.end, problem);
            }
            problem.end_stretch(program, 0, 0);
        }
    }

    fn find_homes(&mut self, program: &Program, problem: &mut Problem) {
        let mut home = |value: usize| {
            if problem.homes[value] == NONE {
                problem.homes[value] = problem.new_home(program.values[value].bank);
            }
        };
        for region in 0..program.regions.len() {
            self.run += u32::from(!continues(program, region));
            let nodes = span(&program.regions[region].nodes);
            for node in nodes.clone() {
                for &operand in
                    program.operands_of(node).iter().rev().take_while(|operand| operand.kind() == OperandKind::Use)
                {
                    let value = &mut self.values[operand.vreg().vreg()];
                    if value.run == self.run && !is_shown(operand) {
                        value.used_nearby = true
                    } else {
                        home(operand.vreg().vreg())
                    }
                }
                self.run += u32::from(program.nodes[node].is_call || program.nodes[node].is_open);
                for def in program.operands_of(node).iter().take_while(|operand| operand.kind() == OperandKind::Def) {
                    // What a terminator defines is stored on its edges, before anything is moved.
                    self.values[def.vreg().vreg()].run = if node + 1 == nodes.end { NONE } else { self.run };
                }
            }
            for (param, arg) in program.given_by(region) {
                home(param);
                if self.values[arg].run == self.run { self.values[arg].used_nearby = true } else { home(arg) }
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

    /// Stores what a region gives to phis. All read at once, so one that is given to another is read first.
    fn give(&mut self, program: &Program, region: usize, problem: &mut Problem) {
        let given = program.given_by(region).filter(|(param, arg)| param != arg);
        given.clone().for_each(|(param, _)| self.values[param].overwritten = region as u32);
        for (_, arg) in given.clone() {
            if self.values[arg].overwritten == region as u32 {
                self.name(program, arg, problem);
            }
        }
        for (param, arg) in given {
            let name = self.name(program, arg, problem);
            problem.store(param, name);
        }
    }

    #[inline]
    fn write_node(&mut self, program: &Program, node: usize, is_last: bool, problem: &mut Problem) {
        let (operands, data) = (program.operand_span(node), program.nodes[node]);
        for at in operands.clone().rev().take_while(|&at| program.operands[at].kind() == OperandKind::Use) {
            let operand = program.operands[at];
            let value = operand.vreg().vreg();
            if self.values[value].run != self.run || is_shown(operand) {
                match operand.constraint() {
                    OperandConstraint::Any => problem.bindings[at] = Binding::HOME,
                    OperandConstraint::FixedReg(_) if data.is_open => {
                        problem.bindings[at] = Binding::HOME | Binding::LOOSE
                    }
                    _ => _ = self.name(program, value, problem),
                }
            }
        }
        let ends_run = data.is_call || data.is_open;
        for at in operands {
            let operand = program.operands[at];
            let (value, mut constraint) = (&mut self.values[operand.vreg().vreg()], operand.constraint());
            if operand.kind() == OperandKind::Def {
                if problem.homes[operand.vreg().vreg()] != NONE {
                    if !value.used_nearby && program.can_loosen(node, operand) {
                        problem.bindings[at] = Binding::HOME | Binding::LOOSE;
                        continue;
                    }
                    problem.bindings[at] |= Binding::HOME;
                }
                if fixed(operand).is_none() && constraint == OperandConstraint::Any {
                    constraint = OperandConstraint::Reg;
                }
                value.run = if is_last { NONE } else { self.run + u32::from(ends_run) };
                value.name = problem.new_name(operand.class() as u8);
            }
            if problem.bindings[at].contains(Binding::NAMED) {
                problem.push_operand(renamed(operand, value.name, constraint));
            }
        }
        self.run += u32::from(ends_run);
        problem.push_node(program, node, if ends_run { 0 } else { data.clobbers });
    }
}
