//! Follows the constant arguments of one call through a body, to find which of its blocks can run and what they cost.

use tiedown_mir::collections::{SparseMap, SparseSet};
use tiedown_mir::eval::fold;
use tiedown_mir::{Block, CallParts, Inst, MachineFunction, Opcode, Operand, Passing, VReg};

use crate::flow::edges::taken_successor;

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

/// What a call costs, which inlining it saves.
pub(super) fn cost_of_call(call: &CallParts<'_>) -> u32 {
    CALL_COST + call.args.len() as u32
}

/// Each argument of a call, if knowing it could make the body cheaper.
pub(super) fn known_arguments(call: &CallParts<'_>) -> impl Iterator<Item = Option<Operand>> {
    call.arguments().map(|(value, passing)| match value {
        Operand::Const(..) if !matches!(passing, Passing::ByVal { .. }) => Some(value),
        Operand::Stack(..) => Some(value),
        _ => None,
    })
}

impl Estimator {
    /// What `body` costs when its first parameters are `arguments`, unless that is more than `limit`.
    pub fn run(
        &mut self,
        body: &MachineFunction,
        arguments: impl Iterator<Item = Option<Operand>>,
        limit: u32,
    ) -> Option<u32> {
        self.constants.clear();
        for (param, value) in body.defs(body.insts(body.entry())[0]).iter().zip(arguments) {
            param.vreg().zip(value).into_iter().for_each(|(param, value)| self.constants.insert(param, value));
        }
        let (mut left, mut steps) = (limit, MAX_FREE_SHARE.saturating_mul(limit as usize));
        self.reached.reset(body.blocks.len());
        self.reached.insert(body.entry());
        tiedown_mir::refill(&mut self.work, 1, body.entry());
        while let Some(block) = self.work.pop() {
            let insts = body.insts(block);
            steps = steps.checked_sub(insts.len())?;
            let cost: u32 = insts.iter().map(|&inst| self.cost(body, inst)).sum();
            // Cold code takes room, but no time and few registers.
            let is_cold = body.blocks[block].cold
                || matches!(body.opcode(body.terminator(block)), Opcode::TRAP | Opcode::UNREACHABLE);
            left = left.checked_sub(if is_cold { cost / 4 } else { cost })?;
            let taken = self.taken(body, block);
            let successors = body.successors(block).filter(|&to| taken.is_none_or(|taken| taken == to));
            self.work.extend(successors.filter(|&to| self.reached.insert(to)));
        }
        Some(limit - left)
    }

    /// Whether the block can run. This and the next two answer for the last run, if that stayed within its limit.
    pub fn reaches(&self, block: Block) -> bool {
        self.reached.contains(block)
    }

    /// The only way that the test at the end of a block can go.
    pub fn taken(&self, body: &MachineFunction, block: Block) -> Option<Block> {
        let terminator = body.terminator(block);
        taken_successor(body, terminator, self.known(*body.uses(terminator).first()?))
    }

    /// The number that a register always holds.
    pub fn number(&self, vreg: VReg) -> Option<Operand> {
        self.constants.get(vreg).copied().filter(|value| matches!(value, Operand::Const(..)))
    }

    #[inline]
    fn known(&self, value: Operand) -> Operand {
        value.vreg().and_then(|vreg| self.constants.get(vreg)).copied().unwrap_or(value)
    }

    fn cost(&mut self, body: &MachineFunction, inst: Inst) -> u32 {
        use Opcode as O;
        let (opcode, uses) = (body.opcode(inst), body.uses(inst));
        let known = |index: usize| uses.get(index).map_or(Operand::None, |&value| self.known(value));
        match opcode {
            O::PARAMS | O::PHI | O::JUMP | O::RET | O::UNREACHABLE => 0,
            O::BRANCH | O::SWITCH if matches!(known(0), Operand::Const(..)) => 0,
            O::SWITCH => uses.len() as u32 / 2,
            O::CALL | O::INVOKE | O::TAIL_CALL => body.call_parts(inst).map_or(0, |call| cost_of_call(&call)),
            // Either function's stack object is likely to end up in registers.
            O::LOAD | O::STORE => (!matches!(known(uses.len() - 2), Operand::Stack(..))).into(),
            _ if let (Operand::Const(from, _), &[def], 1..=3) = (known(0), body.defs(inst), uses.len())
                && let ty = body.type_of(def)
                && ty.is_int()
                && !ty.is_vector()
                && !from.is_vector()
                && let Some((value, _)) =
                    fold(opcode, ty, &[known(0), known(1), known(2)][..uses.len()], body.word) =>
            {
                self.constants.insert(body.result(inst), value);
                0
            }
            O::COPY | O::TRUNC | O::ZEXT | O::BITCAST | O::FREEZE => 0,
            O::PTR_ADD if matches!(known(1), Operand::Const(..)) => 0,
            _ => 1,
        }
    }
}
