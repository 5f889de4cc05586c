//! Estimates how much code a body comes to at one call, once the constant arguments have been folded into it.

use arrayvec::ArrayVec;
use tiedown_mir::collections::{SparseMap, SparseSet};
use tiedown_mir::eval::fold;
use tiedown_mir::{Block, Inst, MachineFunction, Opcode, Operand, VReg};

use crate::edges::taken_successor;

/// What a call costs besides its arguments.
const CALL_COST: u32 = 5;
/// How many instructions are looked at for each that is allowed. The others would have to be free.
const MAX_FREE_SHARE: usize = 16;

#[derive(Default)]
pub(super) struct Estimator {
    constants: SparseMap<VReg, Operand>,
    reached: SparseSet<Block>,
    work: Vec<Block>,
}

impl Estimator {
    /// Whether `body` costs at most `allowance` more than the call `inst` of `f` does.
    pub fn fits(&mut self, f: &MachineFunction, inst: Inst, body: &MachineFunction, allowance: u32) -> bool {
        let Some(call) = f.call_parts(inst) else { return false };
        self.constants.clear();
        for (param, (value, _)) in body.defs(body.insts(body.entry())[0]).iter().zip(call.arguments()) {
            if let Some(param) = param.vreg().filter(|_| matches!(value, Operand::Const(..) | Operand::Stack(..))) {
                self.constants.insert(param, value);
            }
        }
        let mut left = allowance + CALL_COST + call.args.len() as u32;
        let mut steps = MAX_FREE_SHARE * left as usize;
        self.reached.reset(body.blocks.len());
        self.work.clear();
        self.work.push(body.entry());
        while let Some(block) = self.work.pop() {
            let (insts, terminator) = (body.insts(block), body.terminator(block));
            let cost: u32 = insts.iter().take(steps).map(|&inst| self.cost(body, inst)).sum();
            // Cold code takes room, but no time and few registers.
            let is_cold =
                body.blocks[block].cold || matches!(body.opcode(terminator), Opcode::TRAP | Opcode::UNREACHABLE);
            match (left.checked_sub(if is_cold { cost / 4 } else { cost }), steps.checked_sub(insts.len())) {
                (Some(rest), Some(more)) => (left, steps) = (rest, more),
                _ => return false,
            }
            let tested = body.uses(terminator).first().map_or(Operand::None, |&value| self.known(value));
            let taken = taken_successor(body, terminator, tested);
            let successors = body.successors(block).filter(|&to| taken.is_none_or(|taken| taken == to));
            self.work.extend(successors.filter(|&to| self.reached.insert(to)));
        }
        true
    }

    fn known(&self, value: Operand) -> Operand {
        value.vreg().and_then(|vreg| self.constants.get(vreg)).copied().unwrap_or(value)
    }

    fn cost(&mut self, body: &MachineFunction, inst: Inst) -> u32 {
        use Opcode as O;
        let opcode = body.opcode(inst);
        let uses: ArrayVec<Operand, 3> = body.uses(inst).iter().take(3).map(|&value| self.known(value)).collect();
        match (opcode, &uses[..]) {
            (O::PARAMS | O::PHI | O::JUMP | O::RET | O::UNREACHABLE, _) => 0,
            (O::BRANCH | O::SWITCH, [Operand::Const(..), ..]) => 0,
            (O::SWITCH, _) => body.uses(inst).len() as u32 / 2,
            (O::CALL | O::INVOKE | O::TAIL_CALL, _) => {
                CALL_COST + body.call_parts(inst).map_or(0, |call| call.args.len() as u32)
            }
            // Either function's stack object is likely to end up in registers.
            (O::LOAD, [Operand::Stack(..), _]) | (O::STORE, [_, Operand::Stack(..), _]) => 0,
            (_, [Operand::Const(..), ..])
                if body[inst].num_defs() == 1
                    && let Some((value, _)) = fold(opcode, body.type_of(body.defs(inst)[0]), &uses, body.word) =>
            {
                self.constants.insert(body.result(inst), value);
                0
            }
            (O::COPY | O::TRUNC | O::ZEXT | O::BITCAST | O::FREEZE, _) | (O::PTR_ADD, [_, Operand::Const(..)]) => 0,
            _ => 1,
        }
    }
}
