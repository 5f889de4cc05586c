//! Reshapes generic code so that selection and allocation do better on it.
//!
//! A branch on the `and` or `or` of comparisons becomes a branch on each, which needs no truth value in a register. The
//! step of a loop variable moves down to where it is first needed, so that the old and the new value can share a
//! register. It needs legal generic code, and leaves that.

use tiedown_mir::{Block, Changed, Inst, MachineFunction, Opcode, Operand, Pass, PassContext, Result, Stage, Type};

/// How deep a tree of conditions is taken apart.
const MAX_NESTING: u32 = 3;
/// Phis with more entries are left alone, so that the work stays linear.
const MAX_ENTRIES: usize = 32;
/// How far a step may move.
const MAX_DISTANCE: usize = 64;

#[derive(Default)]
pub(crate) struct Prepare {
    layout: Vec<Block>,
    pending: Vec<Block>,
    operands: Vec<Operand>,
    insts: Vec<Inst>,
}

impl Pass for Prepare {
    fn name(&self) -> &'static str {
        "x86-prepare"
    }

    fn stages(&self) -> &'static [Stage] {
        &[Stage::Generic]
    }

    fn run(&mut self, f: &mut MachineFunction, _: &mut PassContext<'_>) -> Result<Changed> {
        let count = f.layout.len();
        self.layout.clear();
        for index in 0..count {
            let first = f.layout[index];
            self.sink_steps(f, first);
            self.pending.push(first);
            while let Some(block) = self.pending.pop() {
                match self.split_branch(f, block) {
                    Some(second) => self.pending.extend([second, block]),
                    None => self.layout.push(block),
                }
            }
        }
        if f.layout.len() == count {
            return Ok(Changed::Instructions);
        }
        f.layout.clone_from(&self.layout);
        Ok(Changed::ControlFlow)
    }
}

fn def_of(f: &MachineFunction, value: Operand) -> Option<Inst> {
    value.vreg().map(|vreg| f.vregs[vreg].def).filter(|&def| def != Inst::NONE)
}

/// The two sides of a conjunction (`true`) or a disjunction.
fn junction(f: &MachineFunction, value: Operand) -> Option<(bool, Operand, Operand)> {
    let def = def_of(f, value)?;
    match (f.opcode(def), f.uses(def)) {
        (Opcode::AND, &[a, b]) | (Opcode::SELECT, &[a, b, Operand::Const(Type::I1, 0)]) => Some((true, a, b)),
        (Opcode::OR, &[a, b]) | (Opcode::SELECT, &[a, Operand::Const(Type::I1, 1), b]) => Some((false, a, b)),
        _ => None,
    }
}

/// Whether selection can branch on `value` in another block by making comparisons again.
fn is_comparison(f: &MachineFunction, value: Operand, depth: u32) -> bool {
    let Some(def) = def_of(f, value) else { return false };
    match junction(f, value) {
        Some((_, a, b)) => depth > 0 && is_comparison(f, a, depth - 1) && is_comparison(f, b, depth - 1),
        None => matches!(f.opcode(def), Opcode::ICMP | Opcode::FCMP) && !f.type_of(f.uses(def)[0]).is_ref(),
    }
}

impl Prepare {
    /// Makes the branch of `block` test one side of its condition, and gives the new block that tests the other.
    fn split_branch(&mut self, f: &mut MachineFunction, block: Block) -> Option<Block> {
        let branch = f.terminator(block);
        let (Opcode::BRANCH, &[condition, Operand::Block(yes, yes_weight), Operand::Block(no, no_weight)]) =
            (f.opcode(branch), f.uses(branch))
        else {
            return None;
        };
        let (both, mut first, mut second) = junction(f, condition)?;
        // `shared` is reached from both tests, and `other` only from the second.
        let ((shared, shared_weight), (other, other_weight)) =
            if both { ((no, no_weight), (yes, yes_weight)) } else { ((yes, yes_weight), (no, no_weight)) };
        let few = |block| f.phis(block).first().is_none_or(|&phi| f.uses(phi).len() <= 2 * MAX_ENTRIES);
        if !is_comparison(f, second, MAX_NESTING) {
            (first, second) = (second, first);
        }
        if yes == no || !is_comparison(f, second, MAX_NESTING) || !few(yes) || !few(no) {
            return None;
        }

        let middle = f.new_block();
        f.blocks[middle].cold = f.blocks[block].cold;
        // Each test is taken to send half of the shared successor's traffic.
        let half = shared_weight.div_ceil(2);
        let operands = |condition, onward: Operand| {
            let away = Operand::Block(shared, half);
            if both { [condition, onward, away] } else { [condition, away, onward] }
        };
        f.replace(branch, Opcode::BRANCH, &operands(first, Operand::Block(middle, other_weight.saturating_add(half))));
        let (flags, pos) = (f[branch].flags, f[branch].pos);
        let test = f.new_inst(Opcode::BRANCH, &operands(second, Operand::Block(other, other_weight)), flags, pos);
        f.push(middle, test);
        f.rename_predecessor(other, block, middle);
        for index in 0..f.phis(shared).len() {
            let phi = f.insts(shared)[index];
            f.operands(phi).clone_into(&mut self.operands);
            let entry = f.incoming(phi).find(|&(_, pred)| pred == block);
            self.operands.extend(entry.into_iter().flat_map(|(value, _)| [value, Operand::block(middle)]));
            f.replace(phi, Opcode::PHI, &self.operands);
        }
        Some(middle)
    }

    /// Moves each `next = add phi, step` that feeds a phi of `header` down its block, past the last use of the phi.
    fn sink_steps(&mut self, f: &mut MachineFunction, header: Block) {
        for index in 0..f.phis(header).len().min(MAX_ENTRIES) {
            let phi = f.insts(header)[index];
            let old = Operand::reg(f.result(phi));
            let is_step = |&def: &Inst| matches!(f.opcode(def), Opcode::ADD | Opcode::PTR_ADD) && f.uses(def)[0] == old;
            let Some(step) = f.incoming(phi).take(4).filter_map(|(value, _)| def_of(f, value)).find(is_step) else {
                continue;
            };
            let (block, new) = (f[step].block(), Operand::reg(f.result(step)));
            let insts = f.insts(block);
            let Some(from) = insts.iter().take(4 * MAX_DISTANCE).position(|&inst| inst == step) else { continue };
            // A call may move what a reference points into.
            let passes = |&&inst: &&Inst| !f.uses(inst).contains(&new) && !f.opcode(inst).is_call();
            let passable = insts[from + 1..insts.len() - 1].iter().take(MAX_DISTANCE).take_while(passes);
            let last_use = passable.enumerate().filter(|&(_, &inst)| f.uses(inst).contains(&old)).last();
            if let Some((distance, _)) = last_use {
                insts.clone_into(&mut self.insts);
                self.insts[from..=from + 1 + distance].rotate_left(1);
                f.set_insts(block, &self.insts);
            }
        }
    }
}
