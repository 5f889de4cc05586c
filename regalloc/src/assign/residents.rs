//! Has regalloc2's single-pass allocator assign the homes of `-O0` that are registers.
//!
//! These are all the values that stay in a register across a call, a join or a statepoint. Spilling has seen to it that
//! they fit, so regalloc2 gets one straight block with a def where each life starts and a use where it ends.

use cranelift_entity::packed_option::ReservedValue;
use regalloc2::{Algorithm, OperandConstraint, OperandKind, OperandPos, VReg};
use tiedown_mir::{Error, RegSet, Result};

use super::problem::{Problem, Request, Solver, class, register};
use crate::input::Block;
use crate::spill::Homes;

/// The buffers of the problem.
#[derive(Default)]
pub struct Residents {
    /// The def of each resident, in order.
    pub defs: Vec<Request>,
    /// The lives that have started, each with its last block.
    open: Vec<(Block, VReg)>,
}

impl Residents {
    /// Gives each resident of `homes` one of the `offered` registers.
    pub fn assign(&mut self, homes: &mut Homes, offered: RegSet, solver: &mut Solver) -> Result<()> {
        self.defs.clear();
        if homes.residents().is_empty() {
            return Ok(());
        }
        let problem = &mut solver.problem;
        let room = problem.supply().without(RegSet(!offered.0));
        for life in homes.residents() {
            // Each closing costs a use of every open life, so it waits until a register is needed.
            let rivals = self.open.iter().filter(|open| open.1.class() == class(life.bank)).count();
            if rivals >= room[life.bank] as usize {
                self.close_before(life.first, problem);
            }
            let register = problem.new_register(life.bank);
            self.defs.push(problem.request(register, OperandConstraint::Reg, OperandKind::Def, OperandPos::Late));
            self.open.push((life.last, register));
        }
        self.close_before(Block::reserved_value(), problem);
        solver.solve(offered, Algorithm::Fastalloc)?;
        if solver.has_moves() {
            return Err(Error::internal("regalloc2 split the life of a home"));
        }
        homes.seat_residents(
            self.defs.iter().map(|&def| register(solver.answer(def)).expect("it asked for a register")),
        );
        Ok(())
    }

    /// Starts an instruction that ends the lives that are over before `block`. It uses the others too, and first, since
    /// regalloc2 takes the register that was touched the longest ago, whether or not that is free.
    fn close_before(&mut self, block: Block, problem: &mut Problem) {
        problem.end_instruction(RegSet::EMPTY);
        for ends in [false, true] {
            for &(_, register) in self.open.iter().filter(|&&(last, _)| (last < block) == ends) {
                problem.request(register, OperandConstraint::Reg, OperandKind::Use, OperandPos::Early);
            }
        }
        self.open.retain(|&(last, _)| last >= block);
    }
}
